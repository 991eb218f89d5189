//! What each message is. Both of its ends work that out from its tag, and so need no other word of it.

use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// The context of receives that name their source, and that of receives for any source and tag.
pub const NAMED: u32 = 0;
pub const WILDCARD: u32 = 1;

/// The longest message in each context, and the longest that is copied.
const LONGEST_NAMED: usize = 2 << 20;
pub const LONGEST_WILDCARD: usize = 128 << 10;
pub const LONGEST_COPY: usize = 64 << 10;

/// The bits of a tag that number the messages of a stream. The others tell its sender's incarnation.
pub const NUMBER: u64 = u32::MAX as u64;

/// Each payload is a slice of this, from an offset of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * LONGEST_NAMED];
    Pcg64Mcg::seed_from_u64(0).fill_bytes(&mut noise);
    noise
});

pub fn tag(sender: u64, number: u64) -> u64 {
    sender << 32 | number
}

#[derive(Clone, Copy)]
pub enum Sending {
    Standard,
    Synchronous,
    Copied,
}

/// How a message in [`NAMED`] is taken. The last two wait until it has come, so it is unexpected.
#[derive(Clone, Copy, PartialEq)]
pub enum Taking {
    ByTag,
    ByOrder,
    Probed,
    Claimed,
}

pub struct Plan {
    pub payload: &'static [u8],
    pub data: Option<u64>,
    pub sending: Sending,
    pub taking: Taking,
}

impl Plan {
    /// `receiver` is an incarnation.
    pub fn of(receiver: u64, context: u32, tag: u64) -> Self {
        use {Sending::*, Taking::*};
        let stream = Pcg64Mcg::seed_from_u64(receiver + u64::from(context)).next_u64();
        let rng_for = |tag| Pcg64Mcg::seed_from_u64(stream ^ tag);
        // Runs of messages are taken alike, so that receives can be posted well ahead.
        let taking =
            *[ByTag, ByOrder, ByOrder, Probed, Claimed].choose(&mut rng_for(!(tag | 15))).unwrap();
        let mut rng = rng_for(tag);
        let sending = *[Standard, Standard, Synchronous, Copied].choose(&mut rng).unwrap();
        let longest = match rng.random_range(0..200) {
            0 => LONGEST_NAMED,
            1..24 => LONGEST_WILDCARD,
            24..80 => 16 << 10,
            _ => 100,
        };
        let longest = match sending {
            Copied => longest.min(LONGEST_COPY),
            _ if context == WILDCARD => longest.min(LONGEST_WILDCARD),
            _ => longest,
        };
        let payload = &NOISE[rng.random_range(0..LONGEST_NAMED)..][..rng.random_range(0..=longest)];
        Self { payload, data: rng.random_ratio(1, 4).then(|| rng.next_u64()), sending, taking }
    }
}

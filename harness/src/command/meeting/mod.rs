//! The swap of address cards at the port of `--listen` and `--to`.
//!
//! The listener greets with a challenge. The caller sends its card and a challenge of its own,
//! and the listener replies with a verdict and its card. Each signs both challenges with the job
//! key, the caller first, so a stranger learns neither a card nor a MAC from the listener.

mod caller;
mod listener;

use anyhow::Context;
use rerail_drivers::{Card, Endpoint, JobKey, PeerId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use caller::call;
pub use listener::listen;

const MAGIC: [u8; 6] = *b"rerail";
/// Covers what the two commands say to each other after the swap, too.
const VERSION: u8 = 1;

type Challenge = [u8; 16];

/// What the two ends meet for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Transfer = 1,
    Bench = 2,
}

impl Purpose {
    /// What the end that calls, and the one that listens, are called.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Transfer => ("sender", "receiver"),
            Self::Bench => ("calling benchmark", "listening benchmark"),
        }
    }
}

/// The first thing that each end says.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 6],
    version: u8,
    purpose: u8,
    challenge: Challenge,
}

impl Greeting {
    fn new(purpose: Purpose) -> std::io::Result<Self> {
        let mut challenge = Challenge::default();
        getrandom::fill(&mut challenge).map_err(std::io::Error::other)?;
        Ok(Self { magic: MAGIC, version: VERSION, purpose: purpose as u8, challenge })
    }

    /// Why the end that said `other` is not one to meet.
    fn mismatch(&self, other: &Self) -> Option<&'static str> {
        if other.magic != self.magic {
            Some("is not the port of a rerail command")
        } else if other.version != self.version {
            Some("runs another version of rerail")
        } else if other.purpose != self.purpose {
            Some("runs another rerail command")
        } else {
            None
        }
    }
}

/// The values of [`SignedCard::verdict`].
mod verdict {
    /// From the caller.
    pub const CALL: u8 = 0;
    pub const WELCOME: u8 = 1;
    /// Comes with no card and no MAC.
    pub const WRONG_KEY: u8 = 2;
    /// The listener has met another caller.
    pub const TAKEN: u8 = 3;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SignedCard {
    verdict: u8,
    card: [u8; 64],
    mac: [u8; 32],
}

/// What the caller says once it has been greeted.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Call {
    greeting: Greeting,
    signed: SignedCard,
}

/// The two greetings of one connection, which every MAC on it covers.
struct Greetings<'a> {
    listener: &'a Greeting,
    caller: &'a Greeting,
}

impl Greetings<'_> {
    fn parts<'a>(&'a self, verdict: &'a u8, card: &'a [u8]) -> [&'a [u8]; 5] {
        [b"card swap", self.listener.as_bytes(), self.caller.as_bytes(), verdict.as_bytes(), card]
    }

    fn sign(&self, key: &JobKey, verdict: u8, card: [u8; 64]) -> SignedCard {
        SignedCard { verdict, card, mac: key.sign(&self.parts(&verdict, &card)) }
    }

    fn verify(&self, key: &JobKey, signed: &SignedCard) -> bool {
        key.verify(&self.parts(&signed.verdict, &signed.card), &signed.mac)
    }
}

/// Makes the owner of `card` known to `endpoint`.
pub fn add_peer(endpoint: &mut Endpoint, card: &[u8]) -> anyhow::Result<PeerId> {
    Card::from_bytes(card)
        .and_then(|card| endpoint.add_peer(&card))
        .context("cannot use the other end's address card")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signed_card_holds_only_for_its_key_challenges_and_verdict() {
        let [listener, caller, later] = [(); 3].map(|()| Greeting::new(Purpose::Transfer).unwrap());
        let (key, greetings) =
            (JobKey::new(b"key"), Greetings { listener: &listener, caller: &caller });
        let signed = greetings.sign(&key, verdict::CALL, [7; 64]);
        assert!(greetings.verify(&key, &signed));
        assert!(!greetings.verify(&JobKey::default(), &signed));
        assert!(!Greetings { listener: &later, ..greetings }.verify(&key, &signed));
        assert!(!Greetings { caller: &later, ..greetings }.verify(&key, &signed));
        assert!(!greetings.verify(&key, &SignedCard { verdict: verdict::WELCOME, ..signed }));
        assert!(!greetings.verify(&key, &SignedCard { card: [8; 64], ..signed }));
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let greeting = |purpose, letter| Greeting {
            challenge: [letter; _],
            ..Greeting::new(purpose).unwrap()
        };
        assert_eq!(greeting(Purpose::Bench, b'L').as_bytes(), b"rerail\x01\x02LLLLLLLLLLLLLLLL");
        let [listener, caller] = [b'L', b'C'].map(|letter| greeting(Purpose::Transfer, letter));
        let greetings = Greetings { listener: &listener, caller: &caller };
        let signed = greetings.sign(&JobKey::new(b"key"), verdict::CALL, [7; 64]);
        let sample: [&[u8]; 5] = [
            b"rerail\x01\x01CCCCCCCCCCCCCCCC",
            b"\0",
            &[7; 64],
            b"\x4b\xe0\x37\x71\x77\x5a\x22\x4d\x20\xd3\x3e\x0e\x32\x40\xc9\x0d",
            b"\x48\x7f\x58\xec\xe6\x9e\xd2\x85\x7c\x78\x13\xb8\xff\xcf\xdc\xd1",
        ];
        assert_eq!(Call { greeting: caller, signed }.as_bytes(), sample.concat());
        assert_eq!([verdict::WELCOME, verdict::WRONG_KEY, verdict::TAKEN], [1, 2, 3]);
    }
}

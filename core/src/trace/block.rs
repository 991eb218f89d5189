//! The outer form of a trace: a preamble, then blocks with checksums. See `docs/scenarios.md`.

/// How each end's trace begins. The version of the format follows, in one byte.
pub const MAGIC: [u8; 7] = *b"\x89RERAIL";

/// The version of everything in a trace but the snapshot, which has a
/// [`LAYOUT`](crate::snapshot::schema::LAYOUT). Format 1 lacks inline sends and the states of links.
pub const FORMAT: u8 = 2;

/// The length of a block's header, and of the preamble.
pub const BLOCK_HEADER: usize = 8;

/// The length of the longest block, with its header.
pub(super) const MAX_BLOCK: usize = 8 << 10;

pub(super) const PREAMBLE: [u8; BLOCK_HEADER] = {
    let [a, b, c, d, e, f, g] = MAGIC;
    [a, b, c, d, e, f, g, FORMAT]
};

/// What a block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    /// A [`Head`](super::record::Head).
    Head = 1,
    /// The next part of the snapshot.
    State = 2,
    /// Whole records. No record depends on one in another block.
    Records = 3,
    /// Nothing: the recording was ended in good order.
    End = 4,
    /// The number of the end that the next blocks belong to, in the order of their preambles.
    Switch = 5,
}

/// The start of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockHeader {
    /// What the block holds.
    pub kind: BlockKind,
    /// The length of its body.
    pub len: usize,
    checksum: u32,
}

/// Guards the length, so that damage to it is not taken for a trace that was cut short.
fn check(kind: u8, [low, high]: [u8; 2]) -> u8 {
    !(kind ^ low.rotate_left(3) ^ high.rotate_left(5))
}

impl BlockHeader {
    /// The header of a block with this body, which must fit in one.
    pub fn of(kind: BlockKind, body: &[u8]) -> [u8; BLOCK_HEADER] {
        let len = (body.len() as u16).to_le_bytes();
        let [a, b, c, d] = crc32fast::hash(body).to_le_bytes();
        [kind as u8, len[0], len[1], check(kind as u8, len), a, b, c, d]
    }

    /// `None` if it is damaged.
    pub fn parse(bytes: [u8; BLOCK_HEADER]) -> Option<Self> {
        use BlockKind::{End, Head, Records, State, Switch};
        let [tag, low, high, checked, checksum @ ..] = bytes;
        let kind = [Head, State, Records, End, Switch].into_iter().find(|&k| k as u8 == tag)?;
        let len = usize::from(u16::from_le_bytes([low, high]));
        let sound = checked == check(tag, [low, high]) && len <= MAX_BLOCK - BLOCK_HEADER;
        sound.then(|| Self { kind, len, checksum: u32::from_le_bytes(checksum) })
    }

    /// Whether `body` is what was written.
    pub fn covers(&self, body: &[u8]) -> bool {
        crc32fast::hash(body) == self.checksum
    }
}

/// The block that gives the following ones to another end.
pub fn switch_block(end: u32) -> [u8; BLOCK_HEADER + 4] {
    let (mut block, body) = ([0; BLOCK_HEADER + 4], end.to_le_bytes());
    block[..BLOCK_HEADER].copy_from_slice(&BlockHeader::of(BlockKind::Switch, &body));
    block[BLOCK_HEADER..].copy_from_slice(&body);
    block
}

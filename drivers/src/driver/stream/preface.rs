//! The message that follows each end's challenge on a stream. It says whether that end wants
//! checksums, and it is as long as the transport's largest packet. So no link comes up on a path
//! that carries only small packets, where it would fail at its first large message.
//!
//! It follows its length and the guard of that. All its bytes are the same, so that damage cannot turn one wish into the other.

use super::framing::{Damaged, Framing, GUARDED, guarded, unguard};

const PLAIN: u8 = 0;
const CHECKED: u8 = 0xa5;

const SHORTEST: usize = 8;
const LONGEST: usize = 64 << 10;

/// What a [`Stream`](super::Stream) must know of its transport. The default suits any that may leave the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Medium {
    /// Bytes cannot change on the way: they stay in this host, or the transport has a strong check
    /// from end to end. TCP's is too weak. Frames carry a CRC unless both ends say so. Default false.
    pub is_intact: bool,
    /// The size of the transport's largest packet. So many bytes, up to 64 KiB, must cross in each
    /// direction before a link comes up. Default 0.
    pub largest_packet: usize,
}

impl Default for Medium {
    fn default() -> Self {
        Self::new(false, 0)
    }
}

impl Medium {
    /// A medium with these fields.
    pub fn new(is_intact: bool, largest_packet: usize) -> Self {
        Self { is_intact, largest_packet }
    }

    /// Returns the preface, after its length.
    pub(super) fn preface(self) -> Vec<u8> {
        let fill = if self.is_intact { PLAIN } else { CHECKED };
        let len = self.largest_packet.clamp(SHORTEST, LONGEST);
        guarded(len).into_iter().chain(std::iter::repeat_n(fill, len)).collect()
    }
}

/// The far end's preface, while it comes. None of it is kept.
#[derive(Debug, Default)]
pub(super) struct Preface {
    len: Vec<u8>,
    came: usize,
    fill: Option<u8>,
}

impl Preface {
    /// Takes what belongs to it from the front of `bytes`. At its end, returns the stream's framing.
    pub fn receive(&mut self, bytes: &mut &[u8], ours: Medium) -> Result<Option<Framing>, Damaged> {
        self.len.extend(take(bytes, GUARDED - self.len.len()));
        let Some(&len) = self.len.first_chunk() else { return Ok(None) };
        let len = unguard(len)?;
        let part = take(bytes, len - self.came);
        self.came += part.len();
        self.fill = self.fill.or(part.first().copied());
        if !(SHORTEST..=LONGEST).contains(&len) || part.iter().any(|&it| Some(it) != self.fill) {
            return Err(Damaged);
        }
        match self.fill.filter(|_| self.came == len) {
            None => Ok(None),
            Some(PLAIN) if ours.is_intact => Ok(Some(Framing::Plain)),
            Some(PLAIN | CHECKED) => Ok(Some(Framing::Checked)),
            Some(_) => Err(Damaged),
        }
    }
}

/// Takes up to `most` bytes off the front.
#[inline]
pub(super) fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let part;
    (part, *bytes) = bytes.split_at(bytes.len().min(most));
    part
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives it the bytes one by one, and returns the first outcome.
    fn framing(bytes: &[u8], ours: Medium) -> Result<Option<Framing>, Damaged> {
        let mut preface = Preface::default();
        let mut outcomes = bytes.chunks(1).map(|mut byte| preface.receive(&mut byte, ours));
        outcomes.find(|outcome| *outcome != Ok(None)).unwrap_or(Ok(None))
    }

    #[test]
    fn frames_are_checked_unless_both_ends_do_without() {
        let [intact, not] = [true, false].map(|is_intact| Medium::new(is_intact, 20));
        for (theirs, ours) in [(intact, not), (not, intact), (not, not)] {
            assert_eq!(framing(&theirs.preface(), ours), Ok(Some(Framing::Checked)));
        }
        assert_eq!(framing(&intact.preface(), intact), Ok(Some(Framing::Plain)));
    }

    #[test]
    fn a_changed_byte_is_damage() {
        for at in 0..GUARDED + SHORTEST {
            let mut bytes = Medium::default().preface();
            bytes[at] ^= CHECKED;
            assert_eq!(framing(&bytes, Medium::new(true, 0)), Err(Damaged));
        }
    }
}

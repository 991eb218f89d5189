//! How a stream delimits its frames, and checks them.
//!
//! ```text
//! plain                   length │ frame
//! checked   CRC │ guard │ length │ head of the frame │ rest of the frame │ CRC of the rest
//! ```
//!
//! The first CRC covers all up to the end of the *head*, which is as long as the longest header. So a
//! header can be trusted before its payload has come, and a chunk can land as it arrives. A frame
//! that ends within its head has no second CRC. Each number has 4 little-endian bytes.
//!
//! The *guard* is a hash of the length. Without it, a length that damage has raised would have the
//! reader wait for bytes that may never come, before it could check the CRC.

use rerail_core::MAX_HEADER;

/// The size of a length, of one with its guard, and of a CRC.
pub(super) const LENGTH: usize = 4;
pub(super) const GUARDED: usize = 8;
pub(super) const CRC: usize = 4;

pub(super) const HEAD: usize = MAX_HEADER;

/// A CRC does not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Damaged;

pub(super) fn check(crc: u32, stated: &[u8]) -> Result<(), Damaged> {
    if stated == crc.to_le_bytes() { Ok(()) } else { Err(Damaged) }
}

/// Returns a length after its guard.
#[inline]
pub(super) fn guarded(len: usize) -> [u8; GUARDED] {
    // No two lengths have the same guard.
    let guard = !(len as u32).wrapping_mul(0x9e37_79b1);
    (u64::from(len as u32) << 32 | u64::from(guard)).to_le_bytes()
}

/// Returns the length that `bytes` hold with its guard.
pub(super) fn unguard(bytes: [u8; GUARDED]) -> Result<usize, Damaged> {
    let len = (u64::from_le_bytes(bytes) >> 32) as usize;
    if guarded(len) == bytes { Ok(len) } else { Err(Damaged) }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Framing {
    #[default]
    Plain,
    Checked,
}

/// As much of one frame as has come and can be passed on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part<'a> {
    pub bytes: &'a [u8],
    /// The length of the whole frame.
    pub len: usize,
}

impl Framing {
    /// Returns how many bytes come before each frame.
    #[inline]
    pub fn prefix(self) -> usize {
        match self {
            Self::Plain => LENGTH,
            Self::Checked => CRC + GUARDED,
        }
    }

    /// Returns the length of the frame whose prefix `bytes` begin with.
    #[inline]
    pub fn len(self, bytes: &[u8]) -> Option<usize> {
        Some(u32::from_le_bytes(*bytes.get(..self.prefix())?.last_chunk()?) as usize)
    }

    /// Returns how many bytes the first frame of `bytes` takes in all, as far as they tell.
    #[inline]
    pub fn extent(self, bytes: &[u8]) -> usize {
        let len = self.len(bytes).unwrap_or(0);
        let trailer = if self == Self::Checked && len > HEAD { CRC } else { 0 };
        (self.prefix() + trailer).saturating_add(len)
    }

    /// Appends the prefix of a frame, which [`Self::seal`] completes.
    #[inline]
    pub fn begin(self, out: &mut Vec<u8>, len: usize) {
        match self {
            Self::Plain => out.extend_from_slice(&(len as u32).to_le_bytes()),
            Self::Checked => {
                out.extend_from_slice(&[0; CRC]);
                out.extend_from_slice(&guarded(len));
            }
        }
    }

    /// Completes the frame that was begun at `start`. `out` has either all of it, or just its head.
    #[inline]
    pub fn seal(self, out: &mut Vec<u8>, start: usize) {
        if self == Self::Checked {
            seal(out, start);
        }
    }

    /// Checks as much of one frame as has come, and returns what can be passed on, if anything.
    /// The last byte of a checked frame is held back until all of the frame has been checked.
    #[inline]
    pub fn open(self, bytes: &[u8]) -> Result<Option<Part<'_>>, Damaged> {
        match (self.len(bytes), self) {
            (None, _) => Ok(None),
            (Some(len), Self::Plain) => Ok(Some(Part { bytes: &bytes[LENGTH..], len })),
            (Some(len), Self::Checked) => open(bytes, len),
        }
    }
}

#[inline(never)]
fn seal(out: &mut Vec<u8>, start: usize) {
    let (crc, framed) = out[start..].split_at_mut(CRC);
    let (head, rest) = framed.split_at(framed.len().min(GUARDED + HEAD));
    crc.copy_from_slice(&crc32fast::hash(head).to_le_bytes());
    if !rest.is_empty() {
        let crc = crc32fast::hash(rest);
        out.extend_from_slice(&crc.to_le_bytes());
    }
}

#[inline(never)]
fn open(bytes: &[u8], len: usize) -> Result<Option<Part<'_>>, Damaged> {
    let (crc, framed) = bytes.split_at(CRC);
    let Some(head) = framed.get(..GUARDED + len.min(HEAD)) else {
        if let Some(&guarded) = framed.first_chunk() {
            unguard(guarded)?;
        }
        return Ok(None);
    };
    check(crc32fast::hash(head), crc)?;
    let came = &framed[GUARDED..];
    let trusted = match came.split_at_checked(len) {
        _ if len <= HEAD => len,
        Some((frame, crc)) if crc.len() == CRC => {
            check(crc32fast::hash(&frame[HEAD..]), crc).map(|()| len)?
        }
        _ => came.len().min(len - 1),
    };
    Ok(Some(Part { bytes: &came[..trusted], len }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(frame: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        Framing::Checked.begin(&mut out, frame.len());
        out.extend(frame);
        Framing::Checked.seal(&mut out, 0);
        out
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        assert_eq!(checked(b"abc"), b"\x0a\xc1\x1c\x17\xec\x92\x59\x25\x03\0\0\0abc");
        assert_eq!(checked(&[b'a'; HEAD + 1])[CRC + GUARDED + HEAD..], *b"a\x43\xbe\xb7\xe8");
    }

    #[test]
    fn a_frame_is_whole_only_when_all_of_it_is_checked() {
        for len in [0, 1, HEAD, HEAD + 1, 2 * HEAD] {
            let frame: Vec<_> = (0..len).map(|at| at as u8).collect();
            let bytes = checked(&frame);
            assert_eq!(Framing::Checked.extent(&bytes), bytes.len());
            assert_eq!(Framing::Checked.open(&bytes), Ok(Some(Part { bytes: &frame, len })));
            for came in 0..bytes.len() {
                let part = Framing::Checked.open(&bytes[..came]).unwrap();
                assert!(part.is_none_or(|part| (HEAD..len).contains(&part.bytes.len())));
            }
        }
    }

    #[test]
    fn a_damaged_length_is_found_with_no_further_byte() {
        for (at, change) in (CRC..CRC + GUARDED).flat_map(|at| (1..=255).map(move |it| (at, it))) {
            let mut bytes = checked(b"a short frame");
            bytes[at] ^= change;
            bytes.truncate(Framing::Checked.extent(&bytes));
            assert_eq!(Framing::Checked.open(&bytes), Err(Damaged), "{at}: {change}");
        }
    }

    #[test]
    fn no_frame_with_a_damaged_bit_is_passed_on() {
        for len in [6, HEAD, HEAD + 40] {
            let bytes = [checked(&vec![7; len]), checked(&[9; 2 * HEAD])].concat();
            for bit in 0..8 * Framing::Checked.extent(&bytes) {
                let mut bytes = bytes.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                bytes.truncate(Framing::Checked.extent(&bytes));
                assert_eq!(Framing::Checked.open(&bytes), Err(Damaged), "{len}: {bit}");
            }
        }
    }
}

//! Memory that is reached by its address.
//!
//! An adapter or another process may be writing one part of a buffer while we copy to another, and
//! a caller's buffer for a receive need not be initialised. So no reference is ever made to more
//! than the bytes that are being read.

use std::ptr::{self, NonNull};

/// A stretch of the caller's memory. It is laid out as C's `struct iovec` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    /// Its first byte. This may be null if `len` is 0.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
}

impl Piece {
    #[inline]
    pub(crate) fn total_len(pieces: &[Self]) -> usize {
        match pieces {
            [piece] => piece.len,
            _ => pieces.iter().fold(0, |sum, piece| sum.saturating_add(piece.len)),
        }
    }
}

/// One stretch of memory, which is ours to use until its operation ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the promise made to `Plain::new` holds on every thread.
unsafe impl Send for Plain {}

/// The most bytes that [`copy_short`] takes.
pub(crate) const SHORT: usize = 64;

/// Copies up to [`SHORT`] bytes with no call, as two moves that may overlap each other.
///
/// # Safety
/// As [`ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: with `size` at most `len`, both moves lie within the bytes that the caller vouches for.
    let ends = |size: usize| unsafe {
        ptr::copy_nonoverlapping(from, to, size);
        ptr::copy_nonoverlapping(from.add(len - size), to.add(len - size), size);
    };
    if (8..=16).contains(&len) {
        return ends(8);
    }
    match len {
        33.. => ends(32),
        17.. => ends(16),
        4.. => ends(4),
        2.. => ends(2),
        1 => ends(1),
        0 => {}
    }
}

impl Plain {
    pub const EMPTY: Self = Self { start: NonNull::dangling(), len: 0, writable: true };

    /// # Safety
    /// The piece must stay valid for as long as the result, or any copy of it, is used. If it is
    /// `writable`, nothing else may use it meanwhile but to receive into it. Otherwise it must be
    /// initialised, and nothing may write it.
    #[inline]
    pub unsafe fn new(Piece { start, len }: Piece, writable: bool) -> Self {
        Self { start: NonNull::new(start).unwrap_or(NonNull::dangling()), len, writable }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns where some of its bytes are, if it has them and allows what is asked.
    #[inline]
    pub fn part(&self, offset: usize, len: usize, write: bool) -> Option<NonNull<[u8]>> {
        let allowed = offset <= self.len && len <= self.len - offset && (self.writable || !write);
        // SAFETY: the offset lies within the piece, or at its end.
        allowed.then(|| NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, len))
    }

    /// Returns up to `len` bytes from `offset` on, unless it is for receiving into.
    #[inline]
    pub fn read(&self, offset: usize, len: usize) -> &[u8] {
        let part = self.part(offset, len.min(self.len.saturating_sub(offset)), false);
        // SAFETY: bytes that are not writable are initialised, and nothing writes them.
        part.filter(|_| !self.writable).map_or(&[], |part| unsafe { part.as_ref() })
    }

    /// # Panics
    /// If it is not writable, or too short.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let to = self.part(offset, bytes.len(), true).expect("a span lies within its buffer");
        // SAFETY: the part is ours to write, and no reference such as `bytes` covers a writable piece.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to.cast().as_ptr(), bytes.len()) };
    }

    /// Writes `bytes` at its start if they are few and fit, and says whether it did.
    #[inline]
    pub fn write_short(&mut self, bytes: &[u8]) -> bool {
        let fits = self.writable && bytes.len() <= self.len && bytes.len() <= SHORT;
        if fits {
            // SAFETY: as in `write`.
            unsafe { copy_short(bytes.as_ptr(), self.start.as_ptr(), bytes.len()) };
        }
        fits
    }
}

/// A buffer of several stretches.
#[derive(Debug)]
pub(crate) struct Pieces {
    /// Each piece, with the offset of the byte that follows it.
    pieces: Vec<(Plain, usize)>,
}

impl Pieces {
    /// # Safety
    /// As [`Plain::new`], for each piece.
    pub unsafe fn new(pieces: &[Piece], writable: bool) -> Self {
        let mut end = 0usize;
        let advance = |&piece| {
            // SAFETY: the caller's promise.
            let plain = unsafe { Plain::new(piece, writable) };
            end = end.saturating_add(plain.len);
            (plain, end)
        };
        Self { pieces: pieces.iter().map(advance).collect() }
    }

    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |&(_, end)| end)
    }

    /// Returns the piece that has the byte at `offset`, and that byte's offset in it.
    pub fn locate(&self, offset: usize) -> (&Plain, usize) {
        let place = self.pieces.partition_point(|&(_, end)| end <= offset);
        let found = self.pieces.get(place).map(|(plain, end)| (plain, plain.len - (end - offset)));
        found.unwrap_or((&Plain::EMPTY, 0))
    }

    pub fn pack(&self, mut offset: usize, mut out: &mut [u8]) {
        while !out.is_empty() {
            let (plain, within) = self.locate(offset);
            let run = plain.read(within, out.len());
            let part;
            (part, out) = out.split_at_mut(run.len().max(1));
            part.copy_from_slice(run);
            offset += run.len();
        }
    }

    pub fn unpack(&mut self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (&(mut plain), within) = self.locate(offset);
            let part;
            (part, bytes) = bytes.split_at((plain.len - within).clamp(1, bytes.len()));
            plain.write(within, part);
            offset += part.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;

    use super::*;

    #[test]
    fn a_short_copy_of_any_length_moves_just_its_bytes() {
        let from: [u8; SHORT] = std::array::from_fn(|at| at as u8 + 1);
        for len in 0..=SHORT {
            let mut to = [0; SHORT + 1];
            // SAFETY: both arrays have `len` bytes.
            unsafe { copy_short(from.as_ptr(), to.as_mut_ptr(), len) };
            assert!(to[..len] == from[..len] && to[len..].iter().all(|&byte| byte == 0), "{len}");
        }
    }

    #[test]
    fn pieces_that_were_never_initialised_are_written_and_then_read() {
        let mut memory = [MaybeUninit::<u8>::uninit(); 24];
        let start = memory.as_mut_ptr().cast::<u8>();
        let list = [(0, 3), (3, 0), (8, 9), (20, 4)]
            .map(|(at, len)| Piece { start: start.wrapping_add(at), len });
        let (message, mut out): ([u8; 16], _) = (std::array::from_fn(|at| at as u8), [0; 14]);
        // SAFETY: the pieces lie in `memory`, and are all written before they are read.
        let (mut target, source) = unsafe { (Pieces::new(&list, true), Pieces::new(&list, false)) };
        target.unpack(0, &message[..2]);
        target.unpack(2, &message[2..]);
        source.pack(1, &mut out);
        assert_eq!((source.len(), &out[..]), (16, &message[1..15]));
        assert!(target.locate(0).0.read(0, 3).is_empty());
    }
}

//! The program's buffers, as lists of pieces.

use rerail_drivers::Layout;

use crate::boundary::{Errno, Result, array, require};
use crate::sys::*;

pub const MOST_PIECES: usize = 1024;

/// The length of a buffer, if it can have these pieces.
#[inline(always)]
pub fn total_len(pieces: &[iovec]) -> Result<usize> {
    if let [piece] = pieces {
        return Ok(piece.iov_len);
    }
    require(pieces.len() <= MOST_PIECES, FI_EINVAL)?;
    let sum = pieces.iter().try_fold(0usize, |sum, piece| sum.checked_add(piece.iov_len));
    sum.ok_or(Errno(FI_EMSGSIZE))
}

/// Where a buffer starts, unless it has several pieces.
#[inline(always)]
pub fn whole(pieces: &[iovec]) -> Option<*mut u8> {
    match pieces {
        [] => Some(std::ptr::null_mut()),
        [piece] => Some(piece.iov_base.cast()),
        _ => None,
    }
}

/// A buffer of several pieces. The list is our own copy, as the program may reuse its own at once.
#[derive(Debug)]
pub struct Pieces {
    /// Each with the offset after it.
    pieces: Vec<(iovec, usize)>,
}

// SAFETY: the memory is lent to the operation, whichever thread carries it out.
unsafe impl Send for Pieces {}

impl Pieces {
    /// # Safety
    /// [`total_len`] must have accepted the pieces. For as long as the result is used, they must be
    /// valid, writable if it is written to, and otherwise left alone.
    pub unsafe fn new(pieces: &[iovec]) -> Self {
        let mut end = 0;
        let advance = |&piece: &iovec| {
            end += piece.iov_len;
            (piece, end)
        };
        Self { pieces: pieces.iter().map(advance).collect() }
    }

    /// The rest of the piece with the byte at `offset`.
    fn locate(&self, offset: usize) -> (*mut u8, usize) {
        match self.pieces.get(self.pieces.partition_point(|&(_, end)| end <= offset)) {
            Some(&(piece, end)) => {
                let left = end - offset;
                (piece.iov_base.cast::<u8>().wrapping_add(piece.iov_len - left), left)
            }
            None => (std::ptr::dangling_mut(), 0),
        }
    }
}

impl Layout for Pieces {
    fn packed_len(&self) -> usize {
        self.pieces.last().map_or(0, |&(_, end)| end)
    }

    fn pack(&self, offset: usize, out: &mut [u8]) {
        let mut done = 0;
        while done < out.len() {
            let run = self.run(offset + done);
            let len = run.len().clamp(1, out.len() - done);
            out[done..][..len].copy_from_slice(&run[..len]);
            done += len;
        }
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        let mut done = 0;
        while done < bytes.len() {
            let run = self.run_mut(offset + done);
            let len = run.len().clamp(1, bytes.len() - done);
            run[..len].copy_from_slice(&bytes[done..][..len]);
            done += len;
        }
    }

    fn run(&self, offset: usize) -> &[u8] {
        let (start, len) = self.locate(offset);
        // SAFETY: it lies within one piece, for which the caller of `new` vouches.
        unsafe { array(start, len) }
    }

    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        let (start, len) = self.locate(offset);
        // SAFETY: as in `run`, and one piece is lent at a time.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

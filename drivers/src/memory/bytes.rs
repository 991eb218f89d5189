//! The kinds of buffer that an operation can have.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;

use super::plain::{Piece, Pieces, Plain};
use crate::Layout;

/// Who holds a buffer, other than by its address.
#[derive(Default)]
pub(super) enum Holder {
    /// The caller does, or nobody.
    #[default]
    Lent,
    /// The caller's vector, which goes back to it.
    Vector(Vec<u8>),
    /// Our copy of a message, in a block of the pool.
    Copied(Vec<u8>),
    /// Our copy of a message, in the attached buffer.
    Buffered(Range<usize>),
    Layout(Box<dyn Layout>),
    Pieces(Pieces),
}

/// The bytes of an operation.
pub(crate) struct Bytes {
    /// All of them, unless the holder is a layout or pieces.
    plain: Plain,
    holder: Holder,
}

/// Turns a value into `To` if that is its type. The test is decided at compile time.
#[inline]
pub(crate) fn cast<From: Any, To: Any>(value: From) -> Result<To, Option<From>> {
    let mut value = Some(value);
    (&mut value as &mut dyn Any).downcast_mut().and_then(Option::take).ok_or(value)
}

impl Default for Bytes {
    #[inline]
    fn default() -> Self {
        Self { plain: Plain::EMPTY, holder: Holder::Lent }
    }
}

impl Bytes {
    /// # Safety
    /// As [`Plain::new`], for each piece, until the operation ends.
    #[inline]
    pub unsafe fn lent(pieces: &[Piece], writable: bool) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match *pieces {
                [] => Self::default(),
                [piece] => Self { plain: Plain::new(piece, writable), holder: Holder::Lent },
                _ => Self {
                    plain: Plain::EMPTY,
                    holder: Holder::Pieces(Pieces::new(pieces, writable)),
                },
            }
        }
    }

    #[inline]
    fn of_vector(mut vector: Vec<u8>, writable: bool, hold: fn(Vec<u8>) -> Holder) -> Self {
        // SAFETY: the vector's bytes do not move with it, and are reached only by this address
        // until `into_holder` ends the use of that.
        let plain = unsafe {
            Plain::new(Piece { start: vector.as_mut_ptr(), len: vector.len() }, writable)
        };
        Self { plain, holder: hold(vector) }
    }

    /// Takes a caller's buffer. A plain vector needs no box.
    #[inline]
    pub fn of<B: Layout>(buffer: B, writable: bool) -> Self {
        match cast(buffer) {
            Err(Some(layout)) => {
                Self { plain: Plain::EMPTY, holder: Holder::Layout(Box::new(layout)) }
            }
            vector => Self::of_vector(vector.unwrap_or_default(), writable, Holder::Vector),
        }
    }

    pub(super) fn copied(block: Vec<u8>) -> Self {
        Self::of_vector(block, false, Holder::Copied)
    }

    pub(super) fn buffered(plain: Plain, range: Range<usize>) -> Self {
        Self { plain, holder: Holder::Buffered(range) }
    }

    /// Whether it is only an address, with nothing to drop or give back.
    #[inline]
    pub(super) fn is_lent(&self) -> bool {
        matches!(self.holder, Holder::Lent)
    }

    #[inline]
    pub(super) fn into_holder(self) -> Holder {
        self.holder
    }

    /// Returns what was given to [`Bytes::of`], and is left lent. For any other kind, `B` is an empty vector.
    #[inline]
    pub(super) fn give_back<B: Layout>(&mut self) -> B {
        let buffer = if self.is_lent() { cast(Vec::<u8>::new()).ok() } else { self.take_buffer() };
        buffer.expect("a request's type says what its buffer is")
    }

    fn take_buffer<B: Layout>(&mut self) -> Option<B> {
        match std::mem::take(self).holder {
            Holder::Vector(vector) => cast(vector).ok(),
            Holder::Layout(layout) => (layout as Box<dyn Any>).downcast().ok().map(|it| *it),
            _ => None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.holder {
            Holder::Layout(layout) => layout.packed_len(),
            Holder::Pieces(pieces) => pieces.len(),
            _ => self.plain.len(),
        }
    }

    /// Returns up to `len` bytes of a send from `offset` on, as far as they lie in one piece.
    #[inline]
    pub fn run(&self, offset: usize, len: usize) -> &[u8] {
        match &self.holder {
            Holder::Layout(layout) => {
                let run = layout.run(offset);
                &run[..run.len().min(len)]
            }
            Holder::Pieces(pieces) => {
                let (plain, within) = pieces.locate(offset);
                plain.read(within, len)
            }
            _ => self.plain.read(offset, len),
        }
    }

    /// Returns where up to `len` bytes of a receive from `offset` on go, as far as they lie in one
    /// piece. The address is valid until the next call on these bytes.
    pub fn place(&mut self, offset: usize, len: usize) -> Option<NonNull<[u8]>> {
        let (plain, offset) = match &mut self.holder {
            Holder::Layout(layout) => {
                let run = layout.run_mut(offset);
                return run.get_mut(..run.len().min(len)).map(NonNull::from);
            }
            Holder::Pieces(pieces) => pieces.locate(offset),
            _ => (&self.plain, offset),
        };
        plain.part(offset, len.min(plain.len().checked_sub(offset)?), true)
    }

    /// Returns where some bytes are for as long as the operation lasts, if it is all in one piece.
    /// Nothing holds a layout to stay where it is.
    pub fn address(&self, offset: usize, len: usize, write: bool) -> Option<NonNull<u8>> {
        let is_plain = !matches!(self.holder, Holder::Layout(_) | Holder::Pieces(_));
        self.plain.part(offset, len, write).filter(|_| is_plain).map(NonNull::cast)
    }

    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        match &self.holder {
            Holder::Layout(layout) => layout.pack(offset, out),
            Holder::Pieces(pieces) => pieces.pack(offset, out),
            _ => out.copy_from_slice(self.plain.read(offset, out.len())),
        }
    }

    /// As [`Plain::write_short`].
    #[inline]
    pub(super) fn write_short(&mut self, bytes: &[u8]) -> bool {
        self.plain.write_short(bytes)
    }

    pub fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        match &mut self.holder {
            Holder::Layout(layout) => layout.unpack(offset, bytes),
            Holder::Pieces(pieces) => pieces.unpack(offset, bytes),
            _ => self.plain.write(offset, bytes),
        }
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

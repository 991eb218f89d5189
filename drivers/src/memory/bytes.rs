//! The kinds of buffer that a request can have.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;

use crate::Layout;

/// The longest copy that needs no block.
pub(super) const SMALL: usize = 24;

/// The bytes of a request.
#[repr(u8)]
pub(crate) enum Bytes {
    /// No request has this slot.
    Vacant,
    /// The caller's vector, which goes back to it.
    Owned(Vec<u8>),
    /// Any other layout of the caller's.
    Laid(Box<dyn Layout>),
    Lent(Loan),
    /// Our copy of a short message, with its length. It moves with its slot.
    Small(u8, [u8; SMALL]),
    /// Our copy of a message, in a block of the pool.
    Copied(Vec<u8>),
    /// Our copy of a message, in the attached buffer.
    Buffered(Range<usize>),
}

/// Memory that the caller has promised to leave to us until its request completes.
pub(crate) struct Loan {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the lender's promise holds on every thread.
unsafe impl Send for Loan {}

impl Loan {
    /// # Safety
    /// Unless `len` is 0, the bytes must be initialised and stay valid for as long as the loan
    /// is used. Nothing else may write them meanwhile, nor read them if they are `writable`.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize, writable: bool) -> Self {
        let start = NonNull::new(start.cast_mut()).filter(|_| len > 0);
        Self {
            start: start.unwrap_or(NonNull::dangling()),
            len: if start.is_some() { len } else { 0 },
            writable,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the promise made to `Loan::new`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// Empty if the bytes are not ours to write.
    #[inline]
    fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the promise made to `Loan::new`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.as_ptr(),
                if self.writable { self.len } else { 0 },
            )
        }
    }
}

/// Turns a value into `To` if that is its type. The test is decided at compile time.
#[inline(always)]
pub(super) fn cast<From: Any, To: Any>(value: From) -> Result<To, Option<From>> {
    let mut value = Some(value);
    (&mut value as &mut dyn Any).downcast_mut().and_then(Option::take).ok_or(value)
}

/// As `copy_from_slice`, but with no call for one or two words.
#[inline(always)]
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    let len = from.len();
    if (8..=16).contains(&len) {
        to[..8].copy_from_slice(&from[..8]);
        to[len - 8..].copy_from_slice(&from[len - 8..]);
    } else {
        to.copy_from_slice(from);
    }
}

impl Bytes {
    /// A plain vector needs no box.
    #[inline(always)]
    pub fn of<B: Layout>(buffer: B) -> Self {
        match cast(buffer) {
            Err(Some(layout)) => Self::Laid(Box::new(layout)),
            plain => Self::Owned(plain.unwrap_or_default()),
        }
    }

    /// What was given to [`Bytes::of`]. For any other kind, `B` is an empty vector.
    #[inline(always)]
    pub fn give_back<B: Layout>(self) -> B {
        let buffer = match self {
            Self::Laid(layout) => (layout as Box<dyn Any>).downcast().ok().map(|layout| *layout),
            Self::Owned(bytes) | Self::Copied(bytes) => cast(bytes).ok(),
            other => {
                // There is nothing to drop.
                std::mem::forget(other);
                cast(Vec::<u8>::new()).ok()
            }
        };
        buffer.expect("a request's type says what its buffer is")
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Owned(bytes) | Self::Copied(bytes) => bytes.len(),
            Self::Laid(layout) => layout.packed_len(),
            Self::Lent(loan) => loan.len,
            Self::Vacant => 0,
            Self::Small(len, _) => usize::from(*len),
            Self::Buffered(range) => range.len(),
        }
    }

    /// As [`Layout::run`], given the attached buffer.
    #[inline(always)]
    pub fn run<'a>(&'a self, attached: &'a [u8], offset: usize) -> &'a [u8] {
        match self {
            Self::Owned(bytes) | Self::Copied(bytes) => &bytes[offset..],
            Self::Laid(layout) => layout.run(offset),
            Self::Lent(loan) => &loan.as_slice()[offset..],
            Self::Buffered(range) => &attached[range.clone()][offset..],
            Self::Small(len, bytes) => &bytes[offset..usize::from(*len)],
            Self::Vacant => &[],
        }
    }

    #[inline(always)]
    pub fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        match self {
            Self::Owned(bytes) => &mut bytes[offset..],
            Self::Laid(layout) => layout.run_mut(offset),
            Self::Lent(loan) => &mut loan.as_mut_slice()[offset..],
            Self::Vacant | Self::Small(..) | Self::Copied(_) | Self::Buffered(_) => &mut [],
        }
    }

    /// All its bytes, if they are one piece that cannot move. Nothing holds a layout to that.
    pub fn whole(&mut self, attached: &mut Vec<u8>, writable: bool) -> Option<NonNull<[u8]>> {
        let (start, len) = match self {
            Self::Owned(bytes) => (bytes.as_mut_ptr(), bytes.len()),
            Self::Lent(loan) if loan.writable || !writable => (loan.start.as_ptr(), loan.len),
            Self::Copied(bytes) if !writable => (bytes.as_mut_ptr(), bytes.len()),
            Self::Buffered(range) if !writable => {
                (attached.as_mut_ptr().wrapping_add(range.start), range.len())
            }
            _ => return None,
        };
        NonNull::new(std::ptr::slice_from_raw_parts_mut(start, len))
    }

    #[inline(always)]
    pub fn pack(&self, attached: &[u8], offset: usize, out: &mut [u8]) {
        match self {
            Self::Small(_, bytes) => copy(&bytes[offset..][..out.len()], out),
            _ => self.pack_any(attached, offset, out),
        }
    }

    fn pack_any(&self, attached: &[u8], offset: usize, out: &mut [u8]) {
        match self {
            Self::Laid(layout) => layout.pack(offset, out),
            _ => out.copy_from_slice(&self.run(attached, offset)[..out.len()]),
        }
    }

    #[inline(always)]
    pub fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        let whole = match self {
            Self::Lent(loan) => loan.as_mut_slice(),
            Self::Owned(own) => own,
            Self::Laid(layout) => return layout.unpack(offset, bytes),
            _ => &mut [],
        };
        copy(bytes, &mut whole[offset..][..bytes.len()]);
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

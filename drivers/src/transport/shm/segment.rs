//! The memory that the two ends of one connection share: a head with two rings, and then their two areas.
//!
//! It is a file with no name, sealed at its size, so neither end can make the other's accesses fault.
//! No reference to an area is ever made, as the far end can change it at any time.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::ring::Ring;
use crate::private::Private;

pub(super) const SLOTS: usize = 256;

/// Enough for both ends to copy chunks at once. The largest holds two frames of the highest eager limit.
const LEAST_AREA: usize = 128 << 10;
const MOST_AREA: usize = 4 << 20;

/// With this much, the two copiers seldom wait for each other.
pub(super) const ROOMY_AREA: usize = 512 << 10;

/// The dialler's comes first in each pair.
#[repr(C)]
struct Head {
    /// Random. A process that has it at the far end's address is the far end.
    mark: [AtomicU64; 2],
    mapped_at: [AtomicU64; 2],
    rings: [Ring<SLOTS>; 2],
}

const HEAD_LEN: usize = size_of::<Head>().next_multiple_of(4096);

/// A ring of bytes, in which places wrap.
#[derive(Clone, Copy)]
pub(super) struct Area<'a> {
    start: NonNull<u8>,
    len: usize,
    segment: PhantomData<&'a Segment>,
}

/// Copies `bytes` with non-temporal stores, and orders those before any later store.
///
/// # Safety
/// As [`ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
unsafe fn stream(bytes: &[u8], to: *mut u8) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    let (head, rest) = bytes.split_at(to.align_offset(16).min(bytes.len()));
    let (words, tail) = rest.as_chunks::<16>();
    // SAFETY: the three parts make up the caller's bytes, and the words begin at an aligned address.
    unsafe {
        ptr::copy_nonoverlapping(head.as_ptr(), to, head.len());
        let aligned = to.add(head.len()).cast::<__m128i>();
        for (place, word) in words.iter().enumerate() {
            _mm_stream_si128(aligned.add(place), _mm_loadu_si128(word.as_ptr().cast()));
        }
        ptr::copy_nonoverlapping(tail.as_ptr(), aligned.add(words.len()).cast(), tail.len());
        _mm_sfence();
    }
}

/// # Safety
/// As [`ptr::copy_nonoverlapping`].
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream(bytes: &[u8], to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
}

impl Area<'_> {
    /// Where `len` bytes at a place begin, and how many of them come before the wrap.
    #[inline]
    fn locate(self, at: usize, len: usize) -> (*mut u8, usize) {
        assert!(len <= self.len);
        let offset = at & (self.len - 1);
        (self.start.as_ptr().wrapping_add(offset), len.min(self.len - offset))
    }

    /// If it `streams`, it uses non-temporal stores where the processor has them.
    #[inline]
    pub fn write(self, at: usize, bytes: &[u8], streams: bool) {
        let (to, fitting) = self.locate(at, bytes.len());
        let (first, rest) = bytes.split_at(fitting);
        for (bytes, to) in [(first, to), (rest, self.start.as_ptr())] {
            // SAFETY: both parts lie in the area, which no reference covers.
            unsafe {
                match bytes.len() {
                    0 => {}
                    _ if streams => stream(bytes, to),
                    len => ptr::copy_nonoverlapping(bytes.as_ptr(), to, len),
                }
            }
        }
    }

    /// Returns where `len` bytes at a place are: before the wrap, and after it.
    #[inline]
    pub fn parts(self, at: usize, len: usize) -> [NonNull<[u8]>; 2] {
        let (start, fitting) = self.locate(at, len);
        let first = NonNull::new(start).unwrap_or(self.start);
        [(first, fitting), (self.start, len - fitting)]
            .map(|(start, len)| NonNull::slice_from_raw_parts(start, len))
    }

    #[inline]
    pub fn read(self, at: usize, out: &mut [u8]) {
        let (from, fitting) = self.locate(at, out.len());
        let (first, rest) = out.split_at_mut(fitting);
        // SAFETY: as in `write`. If another process writes meanwhile, the copy holds some mix of bytes.
        unsafe {
            ptr::copy_nonoverlapping(from, first.as_mut_ptr(), first.len());
            if !rest.is_empty() {
                ptr::copy_nonoverlapping(self.start.as_ptr(), rest.as_mut_ptr(), rest.len());
            }
        }
    }
}

/// Dropping it fences this end.
#[derive(Debug)]
pub(super) struct Segment {
    head: NonNull<Head>,
    pub area_len: usize,
    /// 0 at the dialler, and 1 at the other end.
    side: usize,
    /// The outgoing ring and area, and then the incoming ones.
    halves: [(NonNull<Ring<SLOTS>>, NonNull<u8>); 2],
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Segment {}

impl Segment {
    /// For the dialler. Also returns the file, for the other end.
    pub fn create(least_area: usize) -> io::Result<(Self, Private<OwnedFd>)> {
        let area_len = least_area.next_power_of_two().clamp(LEAST_AREA, MOST_AREA);
        let len = (HEAD_LEN + 2 * area_len) as u64;
        // Going beyond it would raise a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len) {
            return Err(io::Error::other("the limit on file size (`ulimit -f`) is too low"));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = Private::new(rustix::fs::memfd_create("rerail", flags)?);
        rustix::fs::ftruncate(&file, len)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let segment = Self::map(&file, area_len, 0)?;
        for word in &segment.head().mark {
            let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
            word.store(random, Relaxed);
        }
        Ok((segment, file))
    }

    /// For the other end.
    pub fn adopt(file: impl AsFd) -> io::Result<Self> {
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        let len = usize::try_from(rustix::fs::fstat(&file)?.st_size).unwrap_or(0);
        let area_len = len.saturating_sub(HEAD_LEN) / 2;
        if sealed && area_len.is_power_of_two() && (LEAST_AREA..=MOST_AREA).contains(&area_len) {
            Self::map(file, area_len, 1)
        } else {
            Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the file is not a sealed pair of rings",
            ))
        }
    }

    fn map(file: impl AsFd, area_len: usize, side: usize) -> io::Result<Self> {
        let (len, access) = (HEAD_LEN + 2 * area_len, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks a free address.
        let start =
            unsafe { rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }?;
        let head = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        // SAFETY: both rings and both areas are in the mapping.
        let half = |side: usize| unsafe {
            let ring = head.byte_add(std::mem::offset_of!(Head, rings)).cast::<Ring<SLOTS>>();
            (ring.add(side), head.cast::<u8>().add(HEAD_LEN + side * area_len))
        };
        let segment = Self { head, area_len, side, halves: [half(side), half(side ^ 1)] };
        // SAFETY: the mapping is ours, and the child of a fork neither uses nor drops a driver.
        unsafe { rustix::mm::madvise(start, len, Advice::LinuxDontFork) }?;
        segment.head().mapped_at[side].store(start.addr() as u64, Relaxed);
        Ok(segment)
    }

    #[inline]
    fn head(&self) -> &Head {
        // SAFETY: it is mapped until we are dropped, and is all atomics, for which any bits will do.
        unsafe { self.head.as_ref() }
    }

    #[inline]
    fn half(&self, place: usize) -> (&Ring<SLOTS>, Area<'_>) {
        let (ring, start) = self.halves[place];
        // SAFETY: as in `head`.
        (unsafe { ring.as_ref() }, Area { start, len: self.area_len, segment: PhantomData })
    }

    #[inline]
    pub fn outgoing(&self) -> (&Ring<SLOTS>, Area<'_>) {
        self.half(0)
    }

    #[inline]
    pub fn incoming(&self) -> (&Ring<SLOTS>, Area<'_>) {
        self.half(1)
    }

    /// The mark, and its address in the far end's process.
    pub fn mark(&self) -> ([u64; 2], u64) {
        let Head { mark, mapped_at, .. } = self.head();
        (mark.each_ref().map(|word| word.load(Relaxed)), mapped_at[self.side ^ 1].load(Relaxed))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.outgoing().0.close();
        // SAFETY: the mapping is ours, and nothing borrows it.
        let _ =
            unsafe { rustix::mm::munmap(self.head.as_ptr().cast(), HEAD_LEN + 2 * self.area_len) };
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_write_of_either_kind_lands_whole_at_any_alignment_and_across_the_wrap() {
        let (segment, _file) = Segment::create(128 << 10).unwrap();
        let area = segment.outgoing().1;
        for (streams, len) in
            [false, true].into_iter().flat_map(|it| [0, 7, 16, 100].map(|len| (it, len)))
        {
            for at in area.len - 120..area.len {
                let (bytes, mut copy) = (
                    Vec::from_iter((1..=len).map(|it| it ^ at as u8)),
                    vec![0; usize::from(len) + 2],
                );
                area.write(at - 1, &copy, false);
                area.write(at, &bytes, streams);
                area.read(at - 1, &mut copy);
                assert_eq!(copy, [&[0], &bytes[..], &[0]].concat());
            }
        }
    }

    #[test]
    fn version_2_keeps_its_layout() {
        let rings = std::mem::offset_of!(Head, rings);
        assert_eq!((rings, size_of::<Ring<SLOTS>>(), HEAD_LEN), (128, 640 + (16 << 10), 36 << 10));
    }

    #[test]
    fn only_a_sealed_file_of_a_right_size_is_mapped() {
        let (_, file) = Segment::create(0).unwrap();
        assert!(Segment::adopt(&file).is_ok() && rustix::fs::ftruncate(&file, 0).is_err());
        let right = HEAD_LEN + 2 * LEAST_AREA;
        let (sealed, unsealed) = (SealFlags::SHRINK, SealFlags::GROW);
        for (len, seals) in [(right, unsealed), (right - 1, sealed), (0, sealed), (1 << 40, sealed)]
        {
            let file = rustix::fs::memfd_create("other", MemfdFlags::ALLOW_SEALING).unwrap();
            rustix::fs::ftruncate(&file, len as u64).unwrap();
            rustix::fs::fcntl_add_seals(&file, seals).unwrap();
            assert_eq!(Segment::adopt(&file).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }

    #[test]
    fn version_2_keeps_its_head_and_its_areas() {
        let (dialler, file) = Segment::create(0).unwrap();
        let acceptor = Segment::adopt(&file).unwrap();
        let word_at = |offset| {
            let mut bytes = [0; 8];
            assert_eq!(rustix::io::pread(&file, &mut bytes, offset), Ok(8));
            u64::from_ne_bytes(bytes)
        };
        assert_eq!(acceptor.mark(), ([word_at(0), word_at(8)], word_at(16)));
        assert_eq!(dialler.mark().1, word_at(24));
        for (end, ring, area) in [(&dialler, 128, 36 << 10), (&acceptor, 17_152, 164 << 10)] {
            end.outgoing().0.beat();
            end.outgoing().1.write(0, &7u64.to_ne_bytes(), false);
            assert_eq!([word_at(ring + 512), word_at(area)], [1, 7]);
        }
    }
}

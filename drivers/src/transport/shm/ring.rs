//! One direction of a link: a lock-free ring with one writer and one reader.
//!
//! A frame takes one *slot*, which is a cache line. What does not fit there goes in the *area*, a ring of
//! bytes. The reader polls the stamp in its next slot, so a small frame moves one line between the cores
//! and nothing else. It hands room back a quarter of the ring at a time.
//!
//! The far end may write anything anywhere. So each end keeps its own place, and trusts no shared word.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, loom)))]
use std::sync::atomic::{AtomicU64, fence};

#[cfg(all(test, loom))]
use loom::sync::atomic::{AtomicU64, fence};

#[cfg(not(all(test, loom)))]
use crate::memory::{SHORT, copy_short};

/// The bytes of a frame that a slot holds.
pub(super) const SLOT_BYTES: usize = 56;
const LINE: usize = 64;

/// A word that shares its cache line, and the one that is fetched with it, with nothing.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Alone(AtomicU64);

/// What the reader tells the writer about waking it.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Wakefulness {
    /// This is not 0 while the reader wants the doorbell for a frame.
    sleeps: AtomicU64,
    /// While this is not 0, the reader promises a barrier on the whole host before it sleeps.
    spins: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(C, align(64))]
struct Slot {
    /// The low 16 bits of the frame's place, counted from 1; its header's length (16); its payload's (32).
    stamp: AtomicU64,
    bytes: [AtomicU64; SLOT_BYTES / 8],
}

impl Slot {
    /// Returns the place and the lengths in its stamp.
    #[inline]
    fn shape(&self) -> (u16, Shape) {
        let stamp = self.stamp.load(Acquire);
        (
            stamp as u16,
            Shape { header: usize::from((stamp >> 16) as u16), payload: (stamp >> 32) as _ },
        )
    }

    #[inline]
    fn publish(&self, place: u16, shape: Shape) {
        let lengths = (shape.header as u64) << 16 | (shape.payload as u64) << 32;
        self.stamp.store(u64::from(place) | lengths, Release);
    }

    /// Writes all of `head`, and then `tail` at the offset `at`.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline]
    #[cfg(not(all(test, loom)))]
    fn write<const N: usize>(&self, head: &[u8; N], at: usize, tail: &[u8]) {
        assert!(N <= SLOT_BYTES && at <= SLOT_BYTES && tail.len() <= SLOT_BYTES - at);
        const { assert!(SLOT_BYTES <= SHORT) };
        let start = self.bytes.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: both lie within the words, which are cells. Only the far end reads them.
        unsafe {
            start.copy_from_nonoverlapping(head.as_ptr(), N);
            copy_short(tail.as_ptr(), start.add(at), tail.len());
        }
    }

    #[inline]
    #[cfg(not(all(test, loom)))]
    fn read(&self) -> [u8; SLOT_BYTES] {
        let (from, mut bytes) = (self.bytes.as_ptr().cast::<u8>(), [0; SLOT_BYTES]);
        // No field of a small message straddles two of these moves. A load that did would have to
        // wait until both had reached the cache.
        for (at, len) in [(0, 4), (4, 16), (20, 16), (36, 16), (52, 4)] {
            // SAFETY: both sides have these bytes. If the far end writes meanwhile, the copy holds some mix.
            unsafe { bytes.as_mut_ptr().add(at).copy_from_nonoverlapping(from.add(at), len) };
        }
        bytes
    }
}

/// loom sees only what goes through its atomics.
#[cfg(all(test, loom))]
impl Slot {
    fn write<const N: usize>(&self, head: &[u8; N], at: usize, tail: &[u8]) {
        let mut bytes = [0; SLOT_BYTES];
        bytes[..N].copy_from_slice(head);
        bytes[at..][..tail.len()].copy_from_slice(tail);
        for (word, bytes) in self.bytes.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }

    fn read(&self) -> [u8; SLOT_BYTES] {
        let words = self.bytes.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
        std::array::from_fn(|at| words[at / 8][at % 8])
    }
}

/// The shared part of a ring, without its area. It begins as zeros.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Ring<const SLOTS: usize> {
    /// The reader's [`Place`], as far as it has handed room back.
    freed: Alone,
    reader: Wakefulness,
    /// This is not 0 while the writer wants the doorbell for room.
    writer_sleeps: Alone,
    /// This is not 0 once the writer has fenced the link.
    closed: Alone,
    /// This changes while the writer's process polls.
    pulse: Alone,
    slots: [Slot; SLOTS],
}

#[cfg(all(test, loom))]
impl<const SLOTS: usize> Default for Ring<SLOTS> {
    fn default() -> Self {
        let (freed, reader, writer_sleeps, closed, pulse) = Default::default();
        let slots = std::array::from_fn(|_| Slot::default());
        Self { freed, reader, writer_sleeps, closed, pulse, slots }
    }
}

/// Says whether to ring a sleeper's doorbell, after a store that it waits for. It is rung once.
#[inline]
fn must_wake(sleeps: &AtomicU64) -> bool {
    // With the fence in `fall_asleep`: the sleeper sees our store, or we see its flag.
    fence(SeqCst);
    sleeps.load(Relaxed) != 0 && sleeps.swap(0, Relaxed) != 0
}

/// Asks for the doorbell, before a sleeper's last look.
fn fall_asleep(sleeps: &AtomicU64) {
    sleeps.swap(1, Relaxed);
    fence(SeqCst);
}

impl<const SLOTS: usize> Ring<SLOTS> {
    /// For the writer, before it lets go of any buffer that the far end may be reading.
    pub fn close(&self) {
        self.closed.0.store(1, Relaxed);
        fence(SeqCst);
    }

    /// If not, all that was read from the writer's buffers before this call is good.
    pub fn is_closed(&self) -> bool {
        fence(SeqCst);
        self.closed.0.load(Relaxed) != 0
    }

    #[inline]
    pub fn beat(&self) {
        self.pulse.0.store(self.pulse().wrapping_add(1), Relaxed);
    }

    #[inline]
    pub fn pulse(&self) -> u64 {
        self.pulse.0.load(Relaxed)
    }
}

/// The lengths of a frame, which decide where its parts go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub header: usize,
    pub payload: usize,
}

impl Shape {
    #[inline]
    pub fn len(self) -> usize {
        self.header + self.payload
    }

    #[inline]
    pub fn fits_slot(self) -> bool {
        self.len() <= SLOT_BYTES
    }

    /// Where the payload of a frame that does not fit its slot begins in its part of the area.
    /// If that is not 0, the header is before it, and otherwise in the slot.
    #[inline]
    pub fn payload_offset(self) -> usize {
        if self.header <= SLOT_BYTES { 0 } else { self.header.next_multiple_of(LINE) }
    }

    #[inline]
    pub fn area_len(self) -> usize {
        if self.fits_slot() {
            0
        } else {
            self.payload_offset() + self.payload.next_multiple_of(LINE)
        }
    }
}

/// Running totals of frames and of bytes of the area. Both wrap.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    frames: u32,
    bytes: u32,
}

impl Place {
    #[inline]
    fn pass(&mut self, shape: Shape) {
        self.frames = self.frames.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(shape.area_len() as u32);
    }

    #[inline]
    fn since(self, earlier: Self) -> (usize, usize) {
        let frames = self.frames.wrapping_sub(earlier.frames);
        (frames as usize, self.bytes.wrapping_sub(earlier.bytes) as usize)
    }

    #[inline]
    fn slot<const SLOTS: usize>(self, ring: &Ring<SLOTS>) -> (&Slot, u16) {
        (&ring.slots[self.frames as usize % SLOTS], (self.frames as u16).wrapping_add(1))
    }
}

/// One end's own record of a ring.
#[derive(Debug)]
struct Cursor {
    next: Place,
    freed: Place,
    /// A power of two. A frame takes at most three quarters of it.
    area_len: usize,
}

#[derive(Debug)]
pub(super) struct Writer(Cursor);

impl Writer {
    pub fn new(area_len: usize) -> Self {
        Self(Cursor { next: Place::default(), freed: Place::default(), area_len })
    }

    /// Where a frame's part of the area begins, if there is room for it.
    #[inline]
    pub fn room<const SLOTS: usize>(&mut self, ring: &Ring<SLOTS>, shape: Shape) -> Option<usize> {
        let fits = |cursor: &Cursor| {
            let (frames, bytes) = cursor.next.since(cursor.freed);
            frames < SLOTS && bytes.saturating_add(shape.area_len()) <= cursor.area_len
        };
        if !fits(&self.0) {
            let freed = ring.freed.0.load(Acquire);
            self.0.freed = Place { frames: freed as u32, bytes: (freed >> 32) as u32 };
        }
        fits(&self.0).then_some(self.0.next.bytes as usize)
    }

    /// Whether the writer knows of a free slot, without a look at what the reader has freed.
    #[inline]
    pub fn has_slot<const SLOTS: usize>(&self, _: &Ring<SLOTS>) -> bool {
        self.0.next.since(self.0.freed).0 < SLOTS
    }

    /// Publishes a frame that has room, and whose part of the area is written.
    #[inline]
    pub fn push<const SLOTS: usize>(
        &mut self,
        ring: &Ring<SLOTS>,
        shape: Shape,
        inline: &[u8; SLOT_BYTES],
    ) {
        let (slot, place) = self.0.next.slot(ring);
        slot.write(inline, 0, &[]);
        slot.publish(place, shape);
        self.0.next.pass(shape);
    }

    /// Publishes a frame that fits its slot, and has one. Its header is the first `header` bytes of `padded`.
    #[inline]
    pub fn push_short<const SLOTS: usize, const N: usize>(
        &mut self,
        ring: &Ring<SLOTS>,
        (padded, header): (&[u8; N], usize),
        payload: &[u8],
    ) {
        let (slot, place) = self.0.next.slot(ring);
        self.0.next.frames = self.0.next.frames.wrapping_add(1);
        slot.write(padded, header, payload);
        slot.publish(place, Shape { header, payload: payload.len() });
    }

    /// Whether the reader is sure to see what has been pushed, with no fence and no doorbell. That
    /// holds only if barriers on the whole host reach this process.
    #[inline]
    pub fn is_reader_spinning<const SLOTS: usize>(&self, ring: &Ring<SLOTS>) -> bool {
        // With the barrier that follows `Reader::set_spinning`: it sees our push, or we see its flag cleared.
        std::sync::atomic::compiler_fence(SeqCst);
        ring.reader.spins.load(Relaxed) != 0
    }

    /// Returns the slot that the next frame takes.
    #[inline]
    pub fn next_slot<const SLOTS: usize>(&self, _: &Ring<SLOTS>) -> usize {
        self.0.next.frames as usize % SLOTS
    }

    /// Shows `each` the frames that the reader may not have taken, newest first: how many came after
    /// it, its slot, its shape, the slot's bytes, and where its part of the area begins.
    pub fn for_each_unfreed<const SLOTS: usize>(
        &self,
        ring: &Ring<SLOTS>,
        mut each: impl FnMut(u64, usize, Shape, &[u8; SLOT_BYTES], usize),
    ) {
        let mut place = self.0.next;
        for age in 0..self.0.next.since(self.0.freed).0.min(SLOTS) as u64 {
            place.frames = place.frames.wrapping_sub(1);
            let slot = place.slot(ring).0;
            let shape = slot.shape().1;
            place.bytes = place.bytes.wrapping_sub(shape.area_len() as u32);
            each(age, place.frames as usize % SLOTS, shape, &slot.read(), place.bytes as usize);
        }
    }

    /// Says whether to ring the reader's doorbell, after some pushes.
    #[inline]
    pub fn must_wake<const SLOTS: usize>(&self, ring: &Ring<SLOTS>) -> bool {
        must_wake(&ring.reader.sleeps)
    }

    /// Asks for the doorbell when room comes, and says whether this frame still has none.
    pub fn arm<const SLOTS: usize>(&mut self, ring: &Ring<SLOTS>, shape: Shape) -> bool {
        fall_asleep(&ring.writer_sleeps.0);
        self.room(ring, shape).is_none()
    }
}

#[derive(Debug)]
pub(super) struct Reader(Cursor);

impl Reader {
    pub fn new(area_len: usize) -> Self {
        Self(Cursor { next: Place::default(), freed: Place::default(), area_len })
    }

    /// The next frame, if it has come. Its lengths can be anything.
    #[inline]
    pub fn peek<const SLOTS: usize>(&self, ring: &Ring<SLOTS>) -> Option<Shape> {
        let (slot, place) = self.0.next.slot(ring);
        let (stamped, shape) = slot.shape();
        (stamped == place).then_some(shape)
    }

    /// Copies that frame's slot, and returns where its part of the area begins.
    #[inline]
    pub fn open<const SLOTS: usize>(
        &self,
        ring: &Ring<SLOTS>,
        inline: &mut [u8; SLOT_BYTES],
    ) -> usize {
        *inline = self.0.next.slot(ring).0.read();
        self.0.next.bytes as usize
    }

    /// Shows `take` the frames that have come, for as long as they fit their slots and it takes them.
    /// It stops at the frame after which room must be handed back, as that is for [`Self::pop`].
    /// Says whether a frame is left.
    #[inline]
    pub fn take_short<const SLOTS: usize>(
        &mut self,
        ring: &Ring<SLOTS>,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> bool {
        let mut next = self.0.next;
        let is_left = loop {
            let (slot, place) = next.slot(ring);
            let (stamped, shape) = slot.shape();
            if stamped != place {
                break false;
            }
            if next.since(self.0.freed).0 + 1 >= SLOTS / 4
                || !shape.fits_slot()
                || !take(&slot.read()[..shape.len()])
            {
                break true;
            }
            next.frames = next.frames.wrapping_add(1);
        };
        self.0.next.frames = next.frames;
        is_left
    }

    /// Finishes with that frame, and says whether to ring the writer's doorbell.
    #[inline]
    pub fn pop<const SLOTS: usize>(&mut self, ring: &Ring<SLOTS>, shape: Shape) -> bool {
        let Cursor { next, freed, area_len } = &mut self.0;
        next.pass(shape);
        let (frames, bytes) = next.since(*freed);
        if frames < SLOTS / 4 && bytes < *area_len / 4 {
            return false;
        }
        *freed = *next;
        ring.freed.0.store(u64::from(next.frames) | u64::from(next.bytes) << 32, Release);
        must_wake(&ring.writer_sleeps.0)
    }

    /// Asks for the doorbell when a frame comes, and says whether there is still none.
    pub fn arm<const SLOTS: usize>(&self, ring: &Ring<SLOTS>) -> bool {
        fall_asleep(&ring.reader.sleeps);
        self.peek(ring).is_none()
    }

    /// Spares the writer its fence, or with `false` stops that. Then a barrier on the whole host must
    /// come before [`Self::arm`].
    pub fn set_spinning<const SLOTS: usize>(&self, ring: &Ring<SLOTS>, spinning: bool) {
        ring.reader.spins.store(spinning.into(), Relaxed);
    }

    /// Spares the writer the doorbell.
    pub fn disarm<const SLOTS: usize>(&self, ring: &Ring<SLOTS>) {
        ring.reader.sleeps.swap(0, Relaxed);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn version_2_keeps_its_words() {
        use std::mem::offset_of;
        type Short = Ring<4>;
        let places = [
            offset_of!(Short, freed),
            offset_of!(Short, reader),
            offset_of!(Short, writer_sleeps),
            offset_of!(Short, closed),
            offset_of!(Short, pulse),
            offset_of!(Short, slots),
            offset_of!(Slot, bytes),
            size_of::<Slot>(),
        ];
        assert_eq!(places, [0, 128, 256, 384, 512, 640, 8, 64]);

        let (freed, reader, writer_sleeps, closed, pulse, slots) = Default::default();
        let ring = Short { freed, reader, writer_sleeps, closed, pulse, slots };
        let (mut writer, mut reader) = (Writer::new(4096), Reader::new(4096));
        // Each frame's lengths, its stamp, where its payload is in the area, and the room that is freed.
        for (slot, (header, payload, stamp, offset, freed)) in ring.slots.iter().zip([
            (20, 36, 0x0000_0024_0014_0001, 0, 0x0000_0000_0000_0001),
            (20, 37, 0x0000_0025_0014_0002, 0, 0x0000_0040_0000_0002),
            (57, 65, 0x0000_0041_0039_0003, 64, 0x0000_0100_0000_0003),
        ]) {
            let shape = Shape { header, payload };
            writer.push(&ring, shape, &std::array::from_fn(|at| at as u8));
            reader.pop(&ring, shape);
            assert_eq!(slot.bytes[1].load(Relaxed).to_ne_bytes(), [8, 9, 10, 11, 12, 13, 14, 15]);
            assert_eq!(
                (slot.stamp.load(Relaxed), shape.payload_offset(), ring.freed.0.load(Relaxed)),
                (stamp, offset, freed)
            );
        }
    }
}

//! The eager ring: memory into which a busy peer writes its small packets.
//!
//! Every such write has immediate data, so its completion orders it among sends and wakes a sleeper.
//! Where an adapter promises that the bytes of a write land in order, the last one is polled as
//! well, which finds the packet sooner.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use rerail_core::Access;

use super::adapter::{Adapter, Order};
use super::block::Block;
use super::packet::{RingOffer, TRAILER};

const SLOTS: usize = 16;
const SLOT: usize = 1024;

/// A peer is busy when it sends this many packets within this time, which keepalives alone do not.
const BUSY: (u32, Duration) = (16, Duration::from_secs(1));

/// Tells whether a peer deserves a ring.
#[derive(Debug, Default)]
pub(super) struct Demand {
    since: Duration,
    packets: u32,
}

impl Demand {
    /// Notes a packet. It says yes at most once a period.
    #[inline]
    pub fn note(&mut self, now: Duration) -> bool {
        if now >= self.since + BUSY.1 {
            *self = Self { since: now, packets: 0 };
        }
        self.packets = self.packets.saturating_add(1);
        self.packets == BUSY.0
    }
}

pub(super) struct Ring<A: Adapter>(Block<A::Registration>);

impl<A: Adapter> Ring<A> {
    pub fn new(adapter: &A) -> io::Result<Self> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let register = |start, len, access| adapter.register(start, len, access, Order::Strict);
        Block::new(SLOTS * SLOT, access, register).map(Self)
    }

    pub fn offer(&self) -> RingOffer {
        RingOffer {
            address: self.0.piece(0..0).address.into(),
            key: self.0.remote_key().into(),
            slots: (SLOTS as u16).into(),
            slot: (SLOT as u16).into(),
        }
    }

    /// Takes the packet with this number, if its last byte is there. It is copied to
    /// `out` before it is looked at, since the peer can write the ring at any time.
    #[inline]
    pub fn take<'a>(&self, number: u64, out: &'a mut MaybeUninit<[u8; SLOT]>) -> Option<&'a [u8]> {
        let start = number as usize % SLOTS * SLOT;
        let slot = self.0.pointer(&(start..start + SLOT));
        // SAFETY: the byte is in our block, and we have no other kind of reference to any of that.
        let last = unsafe { AtomicU8::from_ptr(slot.add(SLOT - 1)) };
        if last.load(Ordering::Acquire) == 0 {
            return None;
        }
        // SAFETY: a trailer's first two bytes are its length. Any value will do.
        let body = u16::from_le_bytes(unsafe {
            slot.add(SLOT - TRAILER).cast::<[u8; 2]>().read_volatile()
        });
        let from = (SLOT - TRAILER).saturating_sub(body.into());
        let (to, len) = (out.as_mut_ptr().cast::<u8>(), SLOT - from);
        // SAFETY: the source ends where its slot does, and `out` is as long as a whole slot.
        unsafe { slot.add(from).copy_to_nonoverlapping(to, len) };
        last.store(0, Ordering::Release);
        // SAFETY: these bytes of `out` have just been written.
        Some(unsafe { std::slice::from_raw_parts(to, len) })
    }
}

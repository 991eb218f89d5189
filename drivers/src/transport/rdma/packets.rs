//! Cutting a connection's outgoing bytes into packets, within the receives that the peer has posted.

use zerocopy::IntoBytes;

use super::adapter::{Operation, Registration, Target};
use super::counters::Counters;
use super::packet::{Parameters, RING_OFFER, RingOffer, STREAM, TRAILER, Trailer};
use super::send_queue::{SendQueue, Then};
use super::staging::Staging;

pub(super) struct Packets<R> {
    pub staging: Staging<R>,
    pub queue: SendQueue,
    /// The longest packet, and how many may be on their way. Both are 0 until the peer has said.
    slot: usize,
    window: u64,
    /// Packets that we have posted, and those whose receives the peer has posted again.
    sent: u64,
    acked: u64,
    /// How many packets we have received, and the last acknowledgement that we sent.
    pub received: u64,
    ack_sent: u64,
    /// The length of the packet that is being filled.
    open: Option<usize>,
    unsignalled_bytes: usize,
    /// Every packet asks for a completion, as the peer may not allow a [mark](SendQueue::mark) yet.
    pub signals_all: bool,
    pub far_ring: Option<RingOffer>,
    /// The next packet tells of a put. A polled ring might show it before the data has landed, so it is sent.
    pub follows_put: bool,
    /// A packet found the staging buffer full.
    pub staging_full: bool,
}

impl<R: Registration> Packets<R> {
    pub fn new(staging: Staging<R>, queue: SendQueue) -> Self {
        Self {
            staging,
            queue,
            slot: 0,
            window: 0,
            sent: 0,
            acked: 0,
            received: 0,
            ack_sent: 0,
            open: None,
            unsignalled_bytes: 0,
            signals_all: true,
            far_ring: None,
            follows_put: false,
            staging_full: false,
        }
    }

    pub fn agree(&mut self, far: Parameters) {
        // With at most a quarter in one packet, and as much unsignalled, the buffer never stays full.
        self.slot = usize::from(far.slot.get()).min(self.staging.capacity() / 4);
        self.window = far.window.get().into();
    }

    /// The most that a full window of packets holds.
    pub fn window_bytes(&self) -> usize {
        self.slot * self.window as usize
    }

    /// Takes the peer's count from a trailer, and says whether it is a possible one.
    #[inline]
    pub fn on_ack(&mut self, taken: u16) -> bool {
        let acked = self.acked + u64::from(taken.wrapping_sub(self.acked as u16));
        self.acked = acked.min(self.sent);
        acked <= self.sent
    }

    /// Opens a packet if, beyond it, `spare` receives of the peer's are left.
    #[inline]
    fn open(&mut self, spare: u64) -> bool {
        if self.sent - self.acked + spare >= self.window || self.queue.room() == 0 {
            return false;
        }
        let reserved = self.staging.reserve(self.slot);
        self.staging_full |= !reserved;
        self.open = reserved.then_some(0);
        reserved
    }

    /// Whether `len` bytes would be split only because a packet has been begun.
    #[inline]
    pub fn would_split(&self, len: usize) -> bool {
        self.open.is_some_and(|open| open + len + TRAILER > self.slot && len + TRAILER <= self.slot)
    }

    /// Up to `len` more bytes of the stream, to be filled, or none if there is no room now.
    /// The last receive is kept for an acknowledgement, so two ends never wait for each other's.
    #[inline]
    pub fn append(&mut self, len: usize, counters: &mut Counters) -> Option<&mut [u8]> {
        if self.open.is_some_and(|open| open + TRAILER == self.slot) {
            self.close(counters);
        }
        let open = self.open.or_else(|| self.open(1).then_some(0))?;
        let len = len.min(self.slot - TRAILER - open);
        self.open = Some(open + len);
        Some(self.staging.bytes(open, len))
    }

    /// Ends the packet that is being filled, if there is one.
    #[inline]
    pub fn close(&mut self, counters: &mut Counters) {
        self.close_as(STREAM, counters);
    }

    /// Whether half of our `window` is untold.
    #[inline]
    pub fn owes_count(&self, window: usize) -> bool {
        self.received - self.ack_sent >= window as u64 / 2
    }

    /// Sends our count alone if it is owed.
    #[inline]
    pub fn tell(&mut self, window: usize, counters: &mut Counters) {
        if self.owes_count(window) && self.open(0) {
            self.close(counters);
        }
    }

    /// Returns whether the peer has said that it has every packet.
    pub fn is_acked(&self) -> bool {
        self.acked == self.sent
    }

    /// Adds work that carries nothing, and says whether there was room. No packet may be open.
    pub fn add_probe(&mut self, counters: &mut Counters) -> bool {
        if !self.signals_all {
            return self.queue.try_keepalive();
        }
        // The peer may not allow a write yet.
        let opened = self.open(1);
        self.close(counters);
        opened
    }

    /// Says whether there was room for the offer. No packet may be open.
    pub fn offer(&mut self, ring: RingOffer, counters: &mut Counters) -> bool {
        let opened = self.open(1);
        if opened {
            self.staging.bytes(0, size_of::<RingOffer>()).copy_from_slice(ring.as_bytes());
            self.open = Some(size_of::<RingOffer>());
            self.close_as(RING_OFFER, counters);
        }
        opened
    }

    #[inline]
    fn close_as(&mut self, kind: u8, counters: &mut Counters) {
        let Some(body) = self.open.take() else { return };
        let trailer =
            Trailer { len: (body as u16).into(), taken: (self.received as u16).into(), kind };
        self.staging.bytes(body, TRAILER).copy_from_slice(trailer.as_bytes());
        let len = body + TRAILER;
        let must_send = std::mem::take(&mut self.follows_put);
        let operation = match self.place_in_ring(len as u64).filter(|_| !must_send) {
            Some(to) => {
                counters.ring_packets += 1;
                Operation::Write { to, immediate: true }
            }
            None => Operation::Send,
        };
        let (piece, position) = self.staging.commit(len);
        self.unsignalled_bytes += len.next_multiple_of(64);
        let signal = self.signals_all || self.unsignalled_bytes >= self.staging.capacity() / 4;
        if self.queue.push(operation, piece, Then::Staged(position), signal) {
            self.unsignalled_bytes = 0;
        }
        (self.sent, self.ack_sent) = (self.sent + 1, self.received);
        counters.packets += 1;
    }

    /// A slot is free once the peer has acknowledged the packet that was a whole turn of the ring earlier.
    #[inline]
    fn place_in_ring(&self, len: u64) -> Option<Target> {
        let ring = self.far_ring?;
        let (slots, slot) = (u64::from(ring.slots.get()), u64::from(ring.slot.get()));
        (len <= slot && self.sent - self.acked < slots).then(|| Target {
            address: ring.address.get().wrapping_add((self.sent % slots + 1) * slot - len),
            key: ring.key.get(),
        })
    }
}

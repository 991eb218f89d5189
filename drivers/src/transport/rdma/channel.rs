//! One reliable connection, from its dial to its fence.

use std::fmt::Display;
use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use rerail_core::{Connection, Event, Fault};
use zerocopy::FromBytes;

use super::adapter::Adapter;
use super::counters::Counters;
use super::outbox::Outbox;
use super::packet::{RING_OFFER, RingOffer, STREAM, Trailer};
use super::private_data::Exchange;
use super::ring::{Demand, Ring};
use crate::driver::Host;

/// How long our last packets get to leave, when they are of use to the peer.
pub(super) const LINGER: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) enum Stage {
    /// It is being connected, or swaps hellos.
    Greeting,
    Up(Connection),
    /// It sends what it has, until then at most, and takes no more frames.
    Lingering(Duration),
    /// Its queue is stopped, and is destroyed when it has drained or then.
    Fencing(Duration),
}

pub(super) struct Channel<A: Adapter> {
    /// It goes first, as it can reach the memory of the others.
    pub queue: A::Queue,
    pub pool: usize,
    pub stage: Stage,
    /// The engine's name for it, until that is restarted.
    pub connection: Option<Connection>,
    /// The restart that waits for its end.
    pub fences: Option<Connection>,
    /// A dial keeps this until it is accepted.
    pub dial: Option<Box<Exchange>>,
    /// It has been up, so it may have reached the memory of requests.
    pub trusted: bool,
    /// It will take nothing more from a shared receive queue.
    pub quiet: bool,
    /// The engine wants to know when the far adapter has acknowledged everything.
    pub checking: bool,
    /// It is on its port's list of channels to flush.
    pub listed: bool,
    pub outbox: Outbox<A>,
    pub ring: Option<Ring<A>>,
    /// Our ring, until the peer has been told of it.
    pub unoffered: Option<RingOffer>,
    pub demand: Demand,
    /// Packets that were found in the ring before their completions.
    ahead: u64,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the far end speaks another protocol")
}

impl<A: Adapter> Channel<A> {
    pub fn new(queue: A::Queue, pool: usize, outbox: Outbox<A>) -> Self {
        Self {
            queue,
            pool,
            connection: outbox.stream.connection(),
            stage: Stage::Greeting,
            fences: None,
            dial: None,
            trusted: false,
            quiet: false,
            checking: false,
            listed: false,
            outbox,
            ring: None,
            unoffered: None,
            demand: Demand::default(),
            ahead: 0,
        }
    }

    #[inline]
    pub fn live(&self) -> Option<Connection> {
        if let Stage::Up(connection) = self.stage { Some(connection) } else { None }
    }

    /// An end that accepts may post nothing until the dialler's queue is known to be ready.
    pub fn may_post(&self) -> bool {
        match self.stage {
            Stage::Greeting => self.connection.is_some() || self.outbox.packets.received > 0,
            Stage::Up(_) | Stage::Lingering(_) => true,
            Stage::Fencing(_) => false,
        }
    }

    /// Whether the arrival of a packet may have left it something to post.
    #[inline]
    pub fn has_work(&self, window: usize) -> bool {
        self.live().is_none()
            || self.outbox.is_waiting()
            || self.outbox.packets.owes_count(window)
            || self.unoffered.is_some()
    }

    /// Takes a packet that was sent or, with `None`, one that was written to the ring.
    #[inline]
    pub fn receive(
        &mut self,
        host: &mut Host,
        adapter: &mut A,
        packet: Option<&[u8]>,
    ) -> io::Result<()> {
        match (packet, self.ahead) {
            (Some(packet), 0) => self.take(host, adapter, packet)?,
            (None, 0) if self.poll_ring(host, adapter)? => self.ahead = 0,
            (None, 1..) => self.ahead -= 1,
            _ => return Err(malformed()),
        }
        self.outbox.packets.received += 1;
        Ok(())
    }

    /// Takes the next packet if it is in the ring, and says whether it was.
    #[inline]
    pub fn poll_ring(&mut self, host: &mut Host, adapter: &mut A) -> io::Result<bool> {
        let (next, mut space) = (self.outbox.packets.received + self.ahead, MaybeUninit::uninit());
        let Some(packet) = self.ring.as_ref().and_then(|ring| ring.take(next, &mut space)) else {
            return Ok(false);
        };
        self.ahead += 1;
        self.take(host, adapter, packet).map(|()| true)
    }

    #[inline]
    fn take(&mut self, host: &mut Host, adapter: &mut A, packet: &[u8]) -> io::Result<()> {
        let packets = &mut self.outbox.packets;
        let split =
            Trailer::split(packet).filter(|(_, trailer)| packets.on_ack(trailer.taken.get()));
        let (body, trailer) = split.ok_or_else(malformed)?;
        match trailer.kind {
            STREAM => {}
            RING_OFFER if self.trusted => {
                packets.far_ring =
                    RingOffer::read_from_bytes(body).ok().filter(|_| adapter.limits().immediate);
                return Ok(());
            }
            _ => return Err(malformed()),
        }
        match self.stage {
            Stage::Greeting => self.greet(host, adapter, body),
            Stage::Up(_) if !body.is_empty() => {
                // A frame shows that the far end is up too.
                self.outbox.packets.signals_all = false;
                self.outbox.stream.receive(host, body)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn greet(&mut self, host: &mut Host, adapter: &mut A, bytes: &[u8]) -> io::Result<()> {
        let stream = &mut self.outbox.stream;
        let received = stream.receive(host, bytes);
        if stream.is_refused() {
            self.stage = Stage::Lingering(host.now() + LINGER);
        } else if let Some(connection) = stream.connection().filter(|_| stream.is_up()) {
            (self.stage, self.connection) = (Stage::Up(connection), Some(connection));
            self.trusted = true;
            self.outbox.most_reads = adapter.admit(&self.queue)?.max(1) as usize;
        }
        received
    }

    /// Ends the open packet, adds those that the connection itself owes, and posts the chain.
    /// Says whether there was anything to post.
    #[inline]
    pub fn post(
        &mut self,
        adapter: &mut A,
        window: usize,
        counters: &mut Counters,
    ) -> io::Result<bool> {
        let packets = &mut self.outbox.packets;
        packets.close(counters);
        self.unoffered.take_if(|ring| packets.offer(*ring, counters));
        packets.tell(window, counters);
        if self.checking || matches!(self.stage, Stage::Lingering(_)) {
            packets.queue.mark();
        }
        let any = !packets.queue.chain.is_empty();
        counters.posts += u64::from(any);
        self.post_chain(adapter).map(|()| any)
    }

    /// Posts a [tail loss probe](super::loss), if anything could have been lost.
    pub fn probe(&mut self, adapter: &mut A, counters: &mut Counters) -> io::Result<()> {
        let is_needed = self.may_post() && self.outbox.is_in_flight();
        if is_needed && self.outbox.packets.add_probe(counters) {
            counters.loss_probes += 1;
        }
        self.post_chain(adapter)
    }

    /// Says what the channel is waiting for, if it is waiting for the far end.
    pub fn why_stuck(&self, adapter: &A) -> Option<String> {
        let is_idle = self.outbox.packets.queue.is_idle();
        match self.stage {
            Stage::Greeting if self.dial.is_some() => Some(adapter.why_unanswered(&self.queue)),
            Stage::Greeting if is_idle => {
                Some("the far end has taken the dial, but has not finished the handshake".into())
            }
            Stage::Greeting | Stage::Up(_) if !is_idle => Some(
                "the far adapter does not acknowledge; the path loses packets, or the peer has no free receives".into(),
            ),
            _ => None,
        }
    }

    #[inline]
    pub fn post_chain(&mut self, adapter: &mut A) -> io::Result<()> {
        let chain = &mut self.outbox.packets.queue.chain;
        if chain.is_empty() {
            return Ok(());
        }
        // SAFETY: staged bytes are kept until their completion. The others are a request's, which does
        // not complete until we report its work complete, or this queue destroyed.
        let result = unsafe { adapter.post(&self.queue, chain) };
        chain.clear();
        result
    }

    /// Tells the engine of a failure, unless it has done with this connection.
    pub fn report(&self, host: &mut Host, fault: Fault, cause: &dyn Display) {
        if let (Stage::Greeting | Stage::Up(_), Some(connection)) = (&self.stage, self.connection) {
            host.explain(connection, cause);
            host.report(Event::Failed(connection, fault));
        }
    }
}

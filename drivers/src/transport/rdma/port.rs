//! One open rail: its connections and their traffic.

use std::fmt::Display;
use std::io;
use std::mem::take;

use rerail_core::{Access, Connection, Event, Fault, InlineFrame, RailId, Settings, Transit};
use slab::Slab;

use super::adapter::{Adapter, Completion, Key, Order, Outcome, PortEvent};
use super::block::Block;
use super::channel::{Channel, Stage};
use super::counters::Counters;
use super::loss::LossProbes;
use super::pool::{Owner, Pool, receive_of};
use super::regions::Regions;
use super::ring::Ring;
use super::sizes::Sizes;
use crate::driver::Callers;
use crate::driver::sweep::Sweep;
use crate::driver::{ByConnection, Host};
use crate::{JobKey, RdmaSettings};

/// Its fields are dropped in order: first what can reach memory, then the memory.
pub(super) struct Port<A: Adapter> {
    pub channels: Slab<Channel<A>>,
    pub pools: Slab<Pool<A>>,
    pub regions: Regions<A>,
    pub adapter: A,
    pub id: RailId,
    pub sizes: Sizes,
    pub shares_receives: bool,
    pub keys: ByConnection<Key>,
    pub callers: Callers<Key>,
    pub job_key: JobKey,
    /// The log has told of a caller that speaks another version.
    pub has_met_other_version: bool,
    pub probes: LossProbes,
    pub sweep: Sweep,
    /// Channels that linger or are being fenced.
    pub closing: Vec<Key>,
    /// Channels whose ring is polled, and how many more may get a ring.
    pub polled: Vec<Key>,
    pub rings_left: u32,
    unflushed: Vec<Key>,
    unposted: Vec<usize>,
    pub completions: Vec<Completion>,
    events: Vec<PortEvent<A::Caller>>,
    /// One of the adapter's descriptors is ready.
    pub ready: bool,
    /// The port has returned or has another address. The driver clears this.
    pub changed: bool,
    /// Why the adapter is of no more use, if it is not.
    pub gone: Option<String>,
}

impl<A: Adapter> Port<A> {
    pub fn new(
        adapter: A,
        id: RailId,
        sizes: Sizes,
        settings: &RdmaSettings,
        protocol: &Settings,
        job_key: &JobKey,
    ) -> Self {
        // A probe must have done its work before the engine takes the link for stalled.
        // An adapter that does not acknowledge runs on TCP, which has probes of its own.
        let probe_period = adapter.limits().acknowledges.then_some(protocol.stall_timeout / 5);
        Self {
            channels: Slab::new(),
            pools: Slab::new(),
            regions: Regions::new(settings.cache_limit.min(sizes.cache)),
            adapter,
            id,
            sizes,
            shares_receives: settings.shared_receives && sizes.shared > 0,
            keys: ByConnection::default(),
            callers: Callers::default(),
            job_key: job_key.clone(),
            has_met_other_version: false,
            probes: LossProbes::new(probe_period),
            sweep: Sweep::default(),
            closing: Vec::new(),
            polled: Vec::new(),
            rings_left: if sizes.rings { settings.rings } else { 0 },
            unflushed: Vec::new(),
            unposted: Vec::new(),
            completions: Vec::new(),
            events: Vec::new(),
            ready: false,
            changed: false,
            gone: None,
        }
    }

    /// Has a channel served at the next [`flush`](Self::flush).
    #[inline]
    pub fn list(&mut self, key: Key) {
        if !std::mem::replace(&mut self.channels[key].listed, true) {
            self.unflushed.push(key);
        }
    }

    #[inline]
    pub fn pull(&mut self, key: Key) {
        self.channels[key].outbox.more = true;
        self.list(key);
    }

    /// Queues an inline frame, if its connection is one of this port's and has room.
    #[inline]
    pub fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> bool {
        let key = self.keys.get(frame.connection).filter(|&key| {
            let channel = &mut self.channels[key];
            channel.live().is_some() && channel.outbox.stream.send_inline(frame, payload)
        });
        key.map(|key| self.list(key)).is_some()
    }

    #[inline]
    pub fn flush(&mut self, host: &mut Host, counters: &mut Counters) {
        while let Some(key) = self.unflushed.pop() {
            if let Err(error) = self.serve(host, key, counters) {
                self.fail(host, key, &error);
            }
        }
    }

    /// Pulls what a channel has room for, and posts it.
    #[inline]
    fn serve(&mut self, host: &mut Host, key: Key, counters: &mut Counters) -> io::Result<()> {
        self.sweep.on_use(host.now());
        let Some(channel) = self.channels.get_mut(key) else { return Ok(()) };
        channel.listed = false;
        if !channel.may_post() {
            return Ok(());
        }
        match channel.live() {
            Some(connection) => {
                if channel.outbox.is_waiting() {
                    channel.outbox.fill(host, &self.adapter, &mut self.regions, counters)?;
                }
                channel.outbox.report(host, connection);
            }
            None => _ = channel.outbox.pack(host, counters),
        }
        if channel.post(&mut self.adapter, self.sizes.window, counters)? {
            self.probes.on_post(key, host.now());
        }
        let packets = &mut channel.outbox.packets;
        if channel.checking && packets.queue.is_idle() {
            channel.checking = false;
            channel.connection.inspect(|&it| host.report(Event::Checked(it, Transit::Delivered)));
        }
        let most = packets.window_bytes().min(self.sizes.window * self.sizes.slot);
        if take(&mut packets.staging_full) && packets.staging.capacity() < most {
            let register =
                |start, len, access| self.adapter.register(start, len, access, Order::Relaxed);
            // If this fails, the smaller one will do.
            if let Ok(block) = Block::new(2 * packets.staging.capacity(), Access::empty(), register)
            {
                packets.staging.grow(block);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn send_probes(&mut self, host: &mut Host, counters: &mut Counters) {
        for key in self.probes.take_due(host.now()) {
            let channel = self.channels.get_mut(key);
            if let Some(Err(error)) = channel.map(|it| it.probe(&mut self.adapter, counters)) {
                self.fail(host, key, &error);
            }
        }
    }

    /// Takes all input, and says whether there was any.
    #[inline]
    pub fn poll(&mut self, host: &mut Host, counters: &mut Counters) -> bool {
        // What arrived before a connection ended is taken before the event that says so.
        self.adapter.poll_events(host.now(), take(&mut self.ready), &mut self.events);
        let any =
            self.poll_rings(host, counters) | self.drain(host, counters) | !self.events.is_empty();
        if any {
            for event in take(&mut self.events) {
                self.on_event(host, event);
            }
            self.flush(host, counters);
        }
        any
    }

    #[inline]
    fn poll_rings(&mut self, host: &mut Host, counters: &mut Counters) -> bool {
        let mut any = false;
        for place in 0..self.polled.len() {
            let key = self.polled[place];
            let channel = &mut self.channels[key];
            if channel.live().is_some() {
                match channel.poll_ring(host, &mut self.adapter) {
                    Ok(found) => {
                        any |= found;
                        counters.ring_packets_early += u64::from(found);
                    }
                    Err(error) => self.fail(host, key, &error),
                }
            }
        }
        any
    }

    /// Takes completions until there are none, and says whether there were any. That ends, as no
    /// peer sends more than its window before we flush.
    #[inline]
    pub fn drain(&mut self, host: &mut Host, counters: &mut Counters) -> bool {
        let mut more = self.adapter.poll(&mut self.completions);
        let any = !self.completions.is_empty();
        if any {
            self.take_completions(host, counters);
        }
        while more {
            more = self.adapter.poll(&mut self.completions);
            self.take_completions(host, counters);
        }
        while let Some(place) = self.unposted.pop() {
            self.post_receives(host, place);
        }
        any
    }

    fn take_completions(&mut self, host: &mut Host, counters: &mut Counters) {
        let mut completions = take(&mut self.completions);
        for completion in completions.drain(..) {
            if let (Err(error), Some(key)) =
                (self.complete(host, completion, counters), completion.key)
            {
                self.fail(host, key, &error);
            }
        }
        self.completions = completions;
    }

    #[inline]
    fn complete(
        &mut self,
        host: &mut Host,
        completion: Completion,
        counters: &mut Counters,
    ) -> io::Result<()> {
        let Completion { id, key, outcome } = completion;
        let slot = receive_of(id).filter(|&(pool, _)| self.pools.contains(pool));
        let mut result = Ok(());
        if let Some((key, channel)) = key.and_then(|key| Some((key, self.channels.get_mut(key)?))) {
            let stopped = matches!(channel.stage, Stage::Fencing(_));
            let greeting = !channel.trusted;
            result = match (outcome, slot) {
                (Outcome::Done, None) => {
                    let live = channel.live();
                    channel.outbox.complete(host, id, live, counters);
                    Ok(())
                }
                (Outcome::Failed(status), None) => {
                    channel.outbox.complete(host, id, None, counters);
                    Err(io::Error::other(A::describe_status(status)))
                }
                _ if stopped => Ok(()),
                (Outcome::Written, Some(_)) => channel.receive(host, &mut self.adapter, None),
                (Outcome::Received(len), Some((pool, slot))) => {
                    // SAFETY: this is the completion of the slot's receive.
                    let packet = unsafe { self.pools[pool].packet(slot, len as usize) };
                    channel.receive(host, &mut self.adapter, Some(packet.unwrap_or_default()))
                }
                (Outcome::Failed(status), Some(_)) => {
                    Err(io::Error::other(A::describe_status(status)))
                }
                _ => Err(io::Error::other("the adapter has completed work that was not posted")),
            };
            if slot.is_some() && channel.ring.is_none() && channel.demand.note(host.now()) {
                self.offer_ring(key);
            }
            if greeting {
                self.follow_greeting(key);
            }
            if greeting || slot.is_none() || self.channels[key].has_work(self.sizes.window) {
                self.list(key);
            }
        }
        if let Some((pool, slot)) = slot
            && self.pools[pool].give_back(slot)
        {
            self.unposted.push(pool);
        }
        result
    }

    #[inline]
    fn post_receives(&mut self, host: &mut Host, place: usize) {
        let pool = &mut self.pools[place];
        let channel = if let Owner::One(key) = pool.owner { self.channels.get(key) } else { None };
        let queue = channel.filter(|channel| !matches!(channel.stage, Stage::Fencing(_)));
        if let Err(error) = pool.post(&mut self.adapter, queue.map(|channel| &channel.queue)) {
            pool.lost = usize::MAX / 2;
            self.fail_all(host, &error, |channel| channel.pool == place);
        }
    }

    #[cold]
    fn offer_ring(&mut self, key: Key) {
        let channel = &mut self.channels[key];
        if self.rings_left > 0
            && channel.live().is_some()
            && let Ok(ring) = Ring::new(&self.adapter)
        {
            self.rings_left -= 1;
            channel.unoffered = Some(ring.offer());
            channel.ring = Some(ring);
            if self.adapter.lands_in_order(&channel.queue) {
                self.polled.push(key);
            }
        }
    }

    /// Whether the next input will make a descriptor ready.
    pub fn arm(&mut self) -> bool {
        let armed = self.adapter.arm();
        self.adapter.poll(&mut self.completions);
        armed && self.completions.is_empty()
    }

    pub fn check(&mut self, host: &mut Host, connection: Connection, counters: &mut Counters) {
        if let Some(key) = self.keys.get(connection) {
            let channel = &mut self.channels[key];
            let is_up = channel.live().is_some();
            if is_up && !self.adapter.limits().acknowledges {
                return;
            }
            channel.checking = true;
            // What was acknowledged long ago says nothing of the path as it is.
            let packets = &mut channel.outbox.packets;
            if is_up && !packets.signals_all && packets.queue.is_idle() {
                packets.queue.post_keepalive();
            }
            self.list(key);
            self.flush(host, counters);
        }
    }

    /// A channel is of no more use.
    #[cold]
    pub fn fail(&mut self, host: &mut Host, key: Key, error: &io::Error) {
        let is_greeting = self.channels.get(key).is_some_and(|channel| !channel.trusted);
        let refused = is_greeting && error.kind() == io::ErrorKind::InvalidData;
        self.fail_with(host, key, if refused { Fault::Refused } else { Fault::Broken }, error);
    }

    #[cold]
    pub fn fail_with(&mut self, host: &mut Host, key: Key, fault: Fault, cause: &dyn Display) {
        if let Some(channel) = self.channels.get(key) {
            channel.report(host, fault, cause);
            self.stop(host.now(), key);
        }
    }

    #[cold]
    pub fn fail_all(
        &mut self,
        host: &mut Host,
        cause: &dyn Display,
        which: impl Fn(&Channel<A>) -> bool,
    ) {
        let keys: Vec<_> = self
            .channels
            .iter()
            .filter(|(_, channel)| which(channel))
            .map(|(key, _)| key)
            .collect();
        keys.into_iter().for_each(|key| self.fail_with(host, key, Fault::Broken, cause));
    }
}

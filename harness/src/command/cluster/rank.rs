//! One rank: an engine with MPI's settings, its driver, and its log.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail};
use rerail_core::{
    Action, Arrival, Buffer, Cause, Connection, Engine, Event, Fault, Growable, HostId, Identity,
    Instant, MAX_HEADER, MAX_HELLO, Message, PeerId, Post, Rail, RailId, Selector, SendFlags,
    Settings,
};
use rerail_drivers::{Path, PathLog};

use super::network::{End, Happening, Nanos, Network, Packet};
use super::shape::{LOCAL, Shape};

pub struct Rank {
    number: u32,
    shape: Shape,
    engine: Engine<Growable>,
    partners: Vec<PeerId>,
    ends: HashMap<Connection, End>,
    /// When its timer is set for.
    wakes_at: Option<Nanos>,
    /// The receives, and the sends that are not copied, which are not complete.
    open_requests: usize,
    frames_sent: u64,
    log: PathLog<()>,
    log_lines: u32,
}

fn identity(rank: u32) -> Identity {
    Identity { id: rank.into(), incarnation: 1 }
}

impl Rank {
    pub fn new(shape: Shape, number: u32) -> anyhow::Result<Self> {
        let mut settings = Settings::default();
        (settings.max_requests, settings.grow_unmatched) = (u32::MAX, true);
        let mut engine = Engine::new(identity(number), settings)?;
        for id in (LOCAL.0..=shape.rails).map(RailId) {
            let mut rail = Rail::default();
            rail.class = (id == LOCAL).into();
            engine.set_rail(id, rail)?;
        }
        let mut add = |rank| {
            let peer = engine.add_peer(identity(rank), true)?;
            if shape.ranks_on_a_host() > 1 {
                engine.set_host(peer, HostId(shape.host_of(rank) as u16))?;
            }
            anyhow::Ok(peer)
        };
        // A rank knows all the others. That would take gigabytes, so only those that are weighed do.
        for rank in (0..shape.ranks).filter(|_| shape.is_sampled(number)) {
            add(rank)?;
        }
        let partners = shape.partners(number).into_iter().map(add).collect::<Result<_, _>>()?;
        let (ends, log) = Default::default();
        let (wakes_at, open_requests, frames_sent, log_lines) = (None, 0, 0, 0);
        Ok(Self {
            number,
            shape,
            engine,
            partners,
            ends,
            wakes_at,
            open_requests,
            frames_sent,
            log,
            log_lines,
        })
    }

    pub fn open_requests(&self) -> usize {
        self.open_requests
    }

    pub fn connections(&self) -> usize {
        self.ends.len()
    }

    pub fn frames_sent(&self) -> u64 {
        self.frames_sent
    }

    pub fn messages_in_a_round(&self) -> usize {
        self.partners.len()
    }

    /// Returns how many lines it has logged, or is about to.
    pub fn log_lines(&mut self) -> u32 {
        self.log_lines += std::iter::from_fn(|| self.log.poll(Duration::MAX)).count() as u32;
        self.log_lines
    }

    pub fn into_engine(self) -> Engine<Growable> {
        self.engine
    }

    pub fn post_receives(&mut self, network: &mut Network) -> anyhow::Result<()> {
        self.engine.set_time(Instant::from_nanos(network.now()));
        for &peer in &self.partners {
            self.engine.receive(Selector::new(peer, 0), Buffer(0), self.shape.message_len())?;
        }
        self.open_requests += self.partners.len();
        self.finish_turn(network)
    }

    pub fn send(&mut self, network: &mut Network) -> anyhow::Result<()> {
        self.engine.set_time(Instant::from_nanos(network.now()));
        let len = self.shape.message_len();
        let is_copied = len <= self.engine.settings().eager_limit.into();
        let flags = if is_copied { SendFlags::COPIED } else { SendFlags::empty() };
        for &peer in &self.partners {
            // The buffer's name says whether the rank waits for the send.
            self.engine.send(
                Message::new(peer, 0).flags(flags),
                Buffer((!is_copied).into()),
                len,
            )?;
            self.open_requests += usize::from(!is_copied);
        }
        self.finish_turn(network)
    }

    /// Takes a turn of its loop. `zeros` stands in for payload.
    pub fn on(
        &mut self,
        network: &mut Network,
        happening: Happening,
        zeros: &mut [u8],
    ) -> anyhow::Result<()> {
        self.engine.set_time(Instant::from_nanos(network.now()));
        match happening {
            Happening::Timer => {
                self.wakes_at.take_if(|at| *at <= network.now());
                self.engine.tick();
            }
            Happening::Packet(end, packet) => self.on_packet(network, end, packet, zeros),
        }
        self.finish_turn(network)
    }

    fn on_packet(&mut self, network: &mut Network, end: End, packet: Packet, zeros: &mut [u8]) {
        let mut ours = [0; MAX_HELLO];
        match (packet, network.name(end)) {
            (Packet::Call, _) => network.send(end, Packet::Connected),
            (Packet::Hello(hello), None) => {
                let accepted = self.engine.accept(network.rail(end), &hello, &mut ours);
                network.send(end, Packet::Hello(ours[..accepted.reply].into()));
                match accepted.connection {
                    Some(name) => {
                        network.set_name(end, name);
                        self.ends.insert(name, end);
                    }
                    None => network.close(end),
                }
            }
            (_, None) => {}
            (Packet::Connected, Some(name)) => {
                self.engine.handle(Event::Reached(name));
                if let Some(len) = self.engine.hello(name, &mut ours) {
                    network.send(end, Packet::Hello(ours[..len].into()));
                }
            }
            (Packet::Hello(reply), Some(name)) => _ = self.engine.answered(name, &reply),
            (Packet::Reset, Some(name)) => self.engine.handle(Event::Failed(name, Fault::Broken)),
            (Packet::Frame { header, len }, Some(name)) => {
                zeros[..header.len()].copy_from_slice(&header);
                if let Arrival::Land { .. } = self.engine.arrive(name, &zeros[..len], len) {
                    self.engine.handle(Event::Landed(name));
                }
            }
        }
    }

    fn finish_turn(&mut self, network: &mut Network) -> anyhow::Result<()> {
        let mut header = [0; MAX_HEADER];
        loop {
            while let Some(action) = self.engine.poll() {
                self.act(network, action).with_context(|| format!("rank {}", self.number))?;
            }
            let Some(name) = self.engine.poll_ready() else { break };
            while let Some(Post::Send { number, header: len, payload }) =
                self.engine.pull(name, &mut header)
            {
                let frame =
                    Packet::Frame { header: header[..len].into(), len: len + payload.len as usize };
                network.send(self.ends[&name], frame);
                self.engine.handle(Event::Sent(name, number));
                self.frames_sent += 1;
            }
        }
        let deadline = self.engine.deadline().map(Instant::as_nanos);
        if let Some(at) = deadline.filter(|&at| self.wakes_at.is_none_or(|set| at < set)) {
            self.wakes_at = Some(at);
            network.wake(self.number, at);
        }
        Ok(())
    }

    fn rank_of(&self, peer: PeerId) -> anyhow::Result<u32> {
        Ok(self.engine.peer(peer).context("a peer is unknown")?.identity.id as u32)
    }

    fn act(&mut self, network: &mut Network, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Sent(done) => {
                self.open_requests -= done.result.map(|()| done.buffer.0 as usize)?
            }
            Action::Received(done) => self.open_requests -= done.result.map(|_| 1)?,
            Action::FirstUse(peer) => {
                for rail in self.shape.rails_between(self.number, self.rank_of(peer)?) {
                    self.engine.add_link(peer, rail, rail)?;
                }
            }
            Action::Connect { connection, peer, local, .. } => {
                let end = network.dial([self.number, self.rank_of(peer)?], local, connection);
                self.ends.insert(connection, end);
            }
            Action::Check(name) => {
                let transit = self.ends.get(&name).map(|&end| network.transit(end));
                transit.into_iter().for_each(|it| self.engine.handle(Event::Checked(name, it)));
            }
            Action::Restart(name, cause) => {
                self.ends.remove(&name).into_iter().for_each(|end| network.close(end));
                self.log_failure(name, cause, network.now());
                self.engine.handle(Event::Fenced(name));
            }
            Action::Copy { .. } | Action::Restored(_) => {}
            other => bail!("one fault has led to {other:?}"),
        }
        Ok(())
    }

    /// Logs a link that has failed, as an endpoint does.
    fn log_failure(&mut self, name: Connection, cause: Cause, now: Nanos) {
        let link =
            self.engine.link(name.link).filter(|link| link.has_been_up && cause != Cause::Dial);
        let Some(link) = link else { return };
        match self.engine.peer(link.peer).and_then(|peer| peer.host) {
            Some(host) => {
                let path = Path { host, rails: (link.local, link.remote) };
                self.log.on_down(path, link.peer.index(), Duration::from_nanos(now), || ());
            }
            None => self.log_lines += 1,
        }
    }
}

//! A hub and the far ends that it has links to, on a simulated clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, bail, ensure};
use rerail_core::{Action, Connection, Instant, MAX_HELLO, PeerId};

use super::node::{Node, RAIL, identity};
use super::wire::{Cursor, Wire};

struct Far {
    node: Node,
    hub: PeerId,
    /// Its own name for the connection, and the hub's.
    connection: Connection,
    at_hub: Connection,
    /// Its earliest entry in [`Star::alarms`].
    alarm: u64,
}

pub struct Star {
    pub hub: Node,
    pub now: u64,
    /// All that the hub has taken in since [`Self::forget_input`].
    pub input: Wire,
    taken: Cursor,
    output: Wire,
    /// By the hub's link.
    fars: Vec<Far>,
    alarms: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Star {
    /// A hub that answers each message, and knows the peers from 1 to `known`.
    pub fn new(known: usize) -> anyhow::Result<Self> {
        let mut hub = Node::new(0)?;
        hub.answers = true;
        (1..=known).try_for_each(|id| hub.engine.add_peer(identity(id), true).map(drop))?;
        Ok(Self {
            hub,
            now: 0,
            input: Wire::default(),
            taken: Cursor::default(),
            output: Wire::default(),
            fars: Vec::new(),
            alarms: BinaryHeap::new(),
        })
    }

    /// Has the hub post a receive for a peer, and brings their link up.
    pub fn connect(&mut self, id: usize) -> anyhow::Result<()> {
        let peer = self.hub.engine.add_peer(identity(id), true)?;
        let link = self.hub.engine.add_link(peer, RAIL, RAIL)?;
        ensure!(link.index() == self.fars.len(), "the hub's links are out of order");
        self.hub.receive(peer)?;
        let hub = &mut self.hub.engine;
        hub.tick();
        let Some(Action::Connect { connection: at_hub, .. }) = hub.poll() else {
            bail!("the hub does not dial");
        };
        let (mut node, mut hello, mut reply) = (Node::new(id)?, [0; MAX_HELLO], [0; MAX_HELLO]);
        let len = hub.hello(at_hub, &mut hello).context("the hub has no hello")?;
        node.engine.set_time(Instant::from_nanos(self.now));
        let accepted = node.engine.accept(RAIL, &hello[..len], &mut reply);
        let up = hub.answered(at_hub, &reply[..accepted.reply]);
        let names = accepted.peer.zip(accepted.connection).filter(|_| up);
        let (hub, connection) = names.context("a link does not come up")?;
        self.fars.push(Far { node, hub, connection, at_hub, alarm: u64::MAX });
        self.turn_far(link.index(), None)?;
        self.step(0, None)
    }

    /// Moves the clock on by `nanos`. The far ends take the hub's frames, the one at the place
    /// `asker` sends a message, and the hub takes one turn.
    pub fn step(&mut self, nanos: u64, asker: Option<usize>) -> anyhow::Result<()> {
        self.now += nanos;
        if !self.output.is_empty() {
            let mut output = std::mem::take(&mut self.output);
            for (connection, frame) in output.read(&mut Cursor::default(), self.now) {
                self.turn_far(connection.link.index(), Some(frame))?;
            }
            output.clear();
            self.output = output;
        }
        if let Some(place) = asker {
            let Far { node, hub, .. } = &mut self.fars[place];
            node.engine.set_time(Instant::from_nanos(self.now));
            node.receive(*hub)?;
            node.send(*hub)?;
            self.turn_far(place, None)?;
        }
        while let Some(&Reverse((due, place))) = self.alarms.peek()
            && due <= self.now
        {
            self.alarms.pop();
            if self.fars[place].alarm == due {
                self.fars[place].alarm = u64::MAX;
                self.turn_far(place, None)?;
            }
        }
        let Self { hub, now, input, taken, output, .. } = self;
        hub.turn(*now, input.read(taken, *now), |to, parts| output.post(*now, to, parts))
    }

    fn turn_far(&mut self, place: usize, frame: Option<&[u8]>) -> anyhow::Result<()> {
        let Far { node, connection, at_hub, alarm, .. } = &mut self.fars[place];
        let input = frame.map(|frame| (*connection, frame));
        node.turn(self.now, input, |_, parts| self.input.post(self.now, *at_hub, parts))?;
        if let Some(due) = node.engine.deadline().map(Instant::as_nanos).filter(|due| due < alarm) {
            *alarm = due;
            self.alarms.push(Reverse((due, place)));
        }
        Ok(())
    }

    /// Runs until no end has a frame or a deadline. The hub must have no receive posted.
    pub fn settle(&mut self) -> anyhow::Result<()> {
        let limit = self.now + 10 * self.hub.engine.settings().idle_timeout.as_nanos() as u64;
        while self.now < limit {
            let dues = [
                (!self.output.is_empty()).then_some(self.now),
                self.hub.engine.deadline().map(Instant::as_nanos),
                self.alarms.peek().map(|alarm| alarm.0.0),
            ];
            let Some(due) = dues.into_iter().flatten().min() else { return Ok(()) };
            self.step(due.saturating_sub(self.now).max(1), None)?;
        }
        bail!("a peer without work does not go idle")
    }

    pub fn forget_input(&mut self) {
        self.input.clear();
        self.taken = Cursor::default();
    }

    /// The messages that have reached the far ends.
    pub fn answers(&self) -> u64 {
        self.fars.iter().map(|far| far.node.received).sum()
    }
}

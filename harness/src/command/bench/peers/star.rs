//! A hub and the remote ends that it has links to, its *spokes*, on a simulated clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, bail, ensure};
use rerail_core::{Action, Connection, Instant, MAX_HELLO, PeerId};

use super::node::{Behaviour, Node, RAIL, identity};
use super::wire::{Cursor, Wire};

/// The hub of the large benchmarks knows this many peers, and exchanges messages with this many.
pub const KNOWN: usize = 100_000;
pub const ACTIVE: usize = 1000;

/// Returns the ids of the active peers, which are spread evenly over the known ones.
pub fn active_ids(known: usize, active: usize) -> impl Iterator<Item = usize> {
    (1..=active).map(move |nth| nth * known / active)
}

struct Spoke {
    node: Node,
    hub: PeerId,
    /// The spoke and the hub each have a name for their connection.
    connection: Connection,
    at_hub: Connection,
    /// This is the spoke's earliest entry in [`Star::alarms`].
    alarm: u64,
}

pub struct Star {
    hub: Node,
    now: u64,
    input: Wire,
    cursor: Cursor,
    output: Wire,
    /// Each spoke is at the index of the hub's link to it.
    spokes: Vec<Spoke>,
    alarms: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Star {
    /// Creates a hub that knows the peers from 1 to `known`.
    pub fn new(known: usize, behaviour: Behaviour) -> anyhow::Result<Self> {
        let mut hub = Node::new(0, behaviour)?;
        (1..=known).try_for_each(|id| hub.engine_mut().add_peer(identity(id), true).map(drop))?;
        Ok(Self {
            hub,
            now: 0,
            input: Wire::default(),
            cursor: Cursor::default(),
            output: Wire::default(),
            spokes: Vec::new(),
            alarms: BinaryHeap::new(),
        })
    }

    pub fn hub(&self) -> &Node {
        &self.hub
    }

    pub fn into_hub(self) -> Node {
        self.hub
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// Returns all frames that the hub has received since [`Self::forget_input`].
    pub fn input(&self) -> &Wire {
        &self.input
    }

    /// Has the hub post a receive for a peer, and brings their link up.
    pub fn connect(&mut self, id: usize) -> anyhow::Result<()> {
        let peer = self.hub.engine_mut().add_peer(identity(id), true)?;
        let link = self.hub.engine_mut().add_link(peer, RAIL, RAIL)?;
        ensure!(link.index() == self.spokes.len(), "the hub's links are out of order");
        self.hub.receive(peer)?;
        let hub = self.hub.engine_mut();
        hub.tick();
        let Some(Action::Connect { connection: at_hub, .. }) = hub.poll() else {
            bail!("the hub does not dial");
        };
        let (mut node, mut hello, mut reply) =
            (Node::new(id, Behaviour::Nothing)?, [0; MAX_HELLO], [0; MAX_HELLO]);
        let len = hub.hello(at_hub, &mut hello).context("the hub has no hello")?;
        node.engine_mut().set_time(Instant::from_nanos(self.now));
        let accepted = node.engine_mut().accept(RAIL, &hello[..len], &mut reply);
        let up = hub.answered(at_hub, &reply[..accepted.reply]);
        let names = accepted.peer.zip(accepted.connection).filter(|_| up);
        let (hub, connection) = names.context("a link does not come up")?;
        self.spokes.push(Spoke { node, hub, connection, at_hub, alarm: u64::MAX });
        self.turn_spoke(link.index(), None)?;
        self.step(0, None)
    }

    /// Moves the clock on by `nanos`. The spokes receive the hub's frames, the one at the index
    /// `asker` sends a message, and the hub takes one turn.
    pub fn step(&mut self, nanos: u64, asker: Option<usize>) -> anyhow::Result<()> {
        self.now += nanos;
        if !self.output.is_empty() {
            let mut output = std::mem::take(&mut self.output);
            for (connection, frame) in output.read(&mut Cursor::default(), self.now) {
                self.turn_spoke(connection.link.index(), Some(frame))?;
            }
            output.clear();
            self.output = output;
        }
        if let Some(index) = asker {
            let Spoke { node, hub, .. } = &mut self.spokes[index];
            node.engine_mut().set_time(Instant::from_nanos(self.now));
            node.receive(*hub)?;
            node.send(*hub)?;
            self.turn_spoke(index, None)?;
        }
        while let Some(&Reverse((due, index))) = self.alarms.peek()
            && due <= self.now
        {
            self.alarms.pop();
            if self.spokes[index].alarm == due {
                self.spokes[index].alarm = u64::MAX;
                self.turn_spoke(index, None)?;
            }
        }
        let Self { hub, now, input, cursor, output, .. } = self;
        hub.turn(*now, input.read(cursor, *now), |to, parts| output.post(*now, to, parts))
    }

    fn turn_spoke(&mut self, index: usize, frame: Option<&[u8]>) -> anyhow::Result<()> {
        let Spoke { node, connection, at_hub, alarm, .. } = &mut self.spokes[index];
        let input = frame.map(|frame| (*connection, frame));
        node.turn(self.now, input, |_, parts| self.input.post(self.now, *at_hub, parts))?;
        if let Some(due) = node.engine().deadline().map(Instant::as_nanos).filter(|due| due < alarm)
        {
            *alarm = due;
            self.alarms.push(Reverse((due, index)));
        }
        Ok(())
    }

    /// Runs until no end has a frame or a deadline. The hub must have no receive posted.
    pub fn settle(&mut self) -> anyhow::Result<()> {
        let limit = self.now + 10 * self.hub.engine().settings().idle_timeout.as_nanos() as u64;
        while self.now < limit {
            let dues = [
                (!self.output.is_empty()).then_some(self.now),
                self.hub.engine().deadline().map(Instant::as_nanos),
                self.alarms.peek().map(|alarm| alarm.0.0),
            ];
            let Some(due) = dues.into_iter().flatten().min() else { return Ok(()) };
            self.step(due.saturating_sub(self.now).max(1), None)?;
        }
        bail!("a peer without work does not go idle")
    }

    pub fn forget_input(&mut self) {
        self.input.clear();
        self.cursor = Cursor::default();
    }

    /// Counts the messages that have reached the spokes.
    pub fn answers(&self) -> u64 {
        self.spokes.iter().map(|spoke| spoke.node.received()).sum()
    }
}

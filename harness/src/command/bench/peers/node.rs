//! A bare engine, with a minimal driver and application around it.

use anyhow::{bail, ensure};
use rerail_core::{
    Action, Arrival, Buffer, Connection, Engine, Event, Growable, Identity, Instant, MAX_HEADER,
    Message, PeerId, Post, Rail, RailId, Selector, Settings,
};

pub const RAIL: RailId = RailId(0);
const TAG: u64 = 1;
const PAYLOAD: [u8; 8] = *b"8 bytes.";

/// The calls that a node makes when it has received a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Nothing,
    Reply,
    /// The node posts another receive, and replies.
    RepostAndReply,
}

#[derive(Clone, PartialEq)]
pub struct Node {
    engine: Engine<Growable>,
    behaviour: Behaviour,
    received: u64,
    inbox: [u8; PAYLOAD.len()],
    header: [u8; MAX_HEADER],
}

pub fn identity(id: usize) -> Identity {
    Identity { id: id as u64, incarnation: 1 }
}

impl Node {
    pub fn new(id: usize, behaviour: Behaviour) -> anyhow::Result<Self> {
        let mut engine = Engine::new(identity(id), Settings::default())?;
        engine.set_rail(RAIL, Rail::default())?;
        let (inbox, header) = ([0; _], [0; _]);
        Ok(Self { engine, behaviour, received: 0, inbox, header })
    }

    pub fn engine(&self) -> &Engine<Growable> {
        &self.engine
    }

    pub fn engine_mut(&mut self) -> &mut Engine<Growable> {
        &mut self.engine
    }

    /// Returns how many messages the node has received.
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn send(&mut self, peer: PeerId) -> anyhow::Result<()> {
        self.engine.send(Message::new(peer, TAG), Buffer(0), PAYLOAD.len() as u64)?;
        Ok(())
    }

    pub fn receive(&mut self, peer: PeerId) -> anyhow::Result<()> {
        self.engine.receive(Selector::new(peer, TAG), Buffer(1), PAYLOAD.len() as u64)?;
        Ok(())
    }

    /// Runs one turn of the event loop. The wire always has room, and `post` puts a header and a payload on it.
    pub fn turn<'a>(
        &mut self,
        now: u64,
        input: impl IntoIterator<Item = (Connection, &'a [u8])>,
        mut post: impl FnMut(Connection, [&[u8]; 2]),
    ) -> anyhow::Result<()> {
        self.engine.set_time(Instant::from_nanos(now));
        for (connection, frame) in input {
            match self.engine.arrive(connection, frame, frame.len()) {
                Arrival::Taken => {}
                Arrival::Deliver { header, .. } => self.inbox.copy_from_slice(&frame[header..]),
                other => bail!("a frame was not expected: {other:?}"),
            }
        }
        self.engine.tick();
        loop {
            while let Some(action) = self.engine.poll() {
                self.act(action)?;
            }
            let Some(connection) = self.engine.poll_ready() else { return Ok(()) };
            while let Some(pulled) = self.engine.pull(connection, &mut self.header) {
                let Post::Send { number, header, payload } = pulled else {
                    bail!("a rail without RDMA was given {pulled:?}");
                };
                post(connection, [&self.header[..header], &PAYLOAD[..payload.len as usize]]);
                self.engine.handle(Event::Sent(connection, number));
            }
        }
    }

    fn act(&mut self, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Sent(send) => send.result?,
            Action::Received(receive) => {
                let source = receive.result?.source;
                ensure!(std::mem::take(&mut self.inbox) == PAYLOAD, "a message arrived changed");
                self.received += 1;
                if self.behaviour == Behaviour::RepostAndReply {
                    self.receive(source)?;
                }
                if self.behaviour != Behaviour::Nothing {
                    self.send(source)?;
                }
            }
            Action::FirstUse(_) | Action::Check(_) => {}
            other => bail!("a wire without faults led to {other:?}"),
        }
        Ok(())
    }
}

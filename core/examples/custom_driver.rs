//! A whole driver and loop around the bare core, with no heap.
//!
//! Two ends are joined by two cables, each a short queue of packets in each direction. In the middle
//! of a message one cable starts to lose everything, and tells nobody. The message still arrives.
//!
//! With `RERAIL_TRACE=DIR` each end leaves a trace there, for `rerail replay` and `rerail view`.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use rerail_core::trace::{Recorder, Sink};
use rerail_core::{
    Action, Arrival, Buffer, Connection, Engine, Event, Fixed, Identity, Instant, MAX_HEADER,
    MAX_HELLO, Message, Post, Rail, RailId, Selector, Settings,
};

const PACKET: usize = 1500;
const EAGER: usize = PACKET - MAX_HEADER;
const STASHES: usize = 4;
const LEN: usize = 200_000;

#[derive(Clone, Copy)]
enum Kind {
    Hello,
    Reply,
    Frame,
}

/// Its epoch keeps a packet of an old connection out of a new one.
struct Packet {
    kind: Kind,
    epoch: u64,
    bytes: heapless::Vec<u8, PACKET>,
}

/// One end of a cable.
#[derive(Default)]
struct Port {
    connection: Option<Connection>,
    /// The engine has named the connection, and no pull has come back empty since.
    ready: bool,
    outgoing: heapless::Deque<Packet, 4>,
}

impl Port {
    /// Only a hello or a reply can find the queue full. The engine then dials again.
    fn post(&mut self, kind: Kind, epoch: u64, parts: &[&[u8]]) {
        let bytes = parts.iter().copied().flatten().copied().collect();
        let _ = self.outgoing.push_back(Packet { kind, epoch, bytes });
    }
}

/// Without an operating system, this would be a serial line or a `Flight` recorder.
struct TraceFile(File);

impl Sink for TraceFile {
    fn write(&mut self, block: &[u8]) {
        self.0.write_all(block).expect("the trace can be written");
    }
}

struct End {
    /// It is used just as the `Engine` in it would be.
    engine: Recorder<Fixed<1, 2, 32, STASHES>, TraceFile>,
    ports: [Port; 2],
    /// The buffer of its only request. With more, `Span::buffer` says which is meant.
    memory: [u8; LEN],
    stashes: [[u8; EAGER]; STASHES],
    done: bool,
}

impl End {
    fn new(id: u64, listens: bool) -> Result<Self, Box<dyn Error>> {
        let (mut settings, mut rail) = (Settings::default(), Rail::default());
        (settings.listens, settings.eager_limit) = (listens, EAGER as u32);
        rail.max_frame = PACKET as u32;
        let mut engine = Recorder::new(Engine::new(Identity { id, incarnation: 1 }, settings)?);
        if let Some(folder) = std::env::var_os("RERAIL_TRACE").map(PathBuf::from) {
            std::fs::create_dir_all(&folder)?;
            engine.start(TraceFile(File::create(folder.join(format!("end-{id}.trace")))?));
        }
        (0..2).try_for_each(|id| engine.set_rail(RailId(id), rail))?;
        let (ports, stashes) = (Default::default(), [[0; EAGER]; STASHES]);
        Ok(Self { engine, ports, memory: [0; LEN], stashes, done: false })
    }

    fn take(&mut self, rail: u8, Packet { kind, epoch, bytes }: Packet) {
        let port = &mut self.ports[usize::from(rail)];
        match (kind, port.connection.filter(|connection| connection.epoch == epoch)) {
            (Kind::Hello, _) => {
                let mut reply = [0; MAX_HELLO];
                let accepted = self.engine.accept(RailId(rail), &bytes, &mut reply);
                port.connection = accepted.connection.or(port.connection);
                port.post(Kind::Reply, epoch, &[&reply[..accepted.reply]]);
            }
            (Kind::Reply, Some(connection)) => _ = self.engine.answered(connection, &bytes),
            (Kind::Frame, Some(connection)) => self.take_frame(connection, &bytes),
            (_, None) => {}
        }
    }

    fn take_frame(&mut self, connection: Connection, frame: &[u8]) {
        match self.engine.arrive(connection, frame, frame.len()) {
            Arrival::Deliver { header, to } => {
                self.memory[to.range()].copy_from_slice(&frame[header..][..to.len as usize]);
            }
            Arrival::Stash { header, stash } => {
                self.stashes[stash.index()][..frame.len() - header]
                    .copy_from_slice(&frame[header..]);
            }
            Arrival::Land { header, to } => {
                self.memory[to.range()].copy_from_slice(&frame[header..]);
                self.engine.handle(Event::Landed(connection));
            }
            Arrival::Taken | Arrival::Incomplete | Arrival::Dead => {}
        }
    }

    fn act(&mut self, action: Action) -> Result<(), Box<dyn Error>> {
        match action {
            Action::Connect { connection, local, .. } => {
                let (port, mut hello) = (&mut self.ports[usize::from(local.0)], [0; MAX_HELLO]);
                if let Some(len) = self.engine.hello(connection, &mut hello) {
                    port.connection = Some(connection);
                    port.post(Kind::Hello, connection.epoch, &[&hello[..len]]);
                }
            }
            Action::Restart(connection, _) => {
                // Packets are copies, so to forget a connection is to fence it.
                for port in &mut self.ports {
                    port.connection.take_if(|ours| *ours == connection);
                }
                self.engine.handle(Event::Fenced(connection));
            }
            Action::Copy { from, to } => {
                let stash = &self.stashes[from.index()];
                self.memory[to.range()].copy_from_slice(&stash[..to.len as usize]);
            }
            Action::Sent(send) => self.done = send.result.map(|()| true)?,
            Action::Received(receive) => self.done = receive.result.map(|_| true)?,
            _ => {}
        }
        Ok(())
    }

    /// Judges the timers and runs the engine's output dry.
    fn turn(&mut self) -> Result<(), Box<dyn Error>> {
        self.engine.tick();
        loop {
            while let Some(action) = self.engine.poll() {
                self.act(action)?;
            }
            while let Some(ready) = self.engine.poll_ready() {
                self.ports.iter_mut().for_each(|port| port.ready |= port.connection == Some(ready));
            }
            let has_work = |port: &Port| port.ready && !port.outgoing.is_full();
            let Some(rail) = self.ports.iter().position(has_work) else { return Ok(()) };
            self.ports[rail].ready = self.pull(rail).is_some();
        }
    }

    /// Posts one frame, if there is one.
    fn pull(&mut self, rail: usize) -> Option<()> {
        let (port, mut bytes) = (&mut self.ports[rail], [0; MAX_HEADER]);
        let connection = port.connection?;
        let Post::Send { number, header, payload } = self.engine.pull(connection, &mut bytes)?
        else {
            unreachable!("a rail without RDMA only sends");
        };
        let parts = [&bytes[..header], &self.memory[payload.range()]];
        port.post(Kind::Frame, connection.epoch, &parts);
        self.engine.handle(Event::Sent(connection, number));
        Some(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // The sender does not listen, so only it dials, and a port has one connection at a time.
    let (mut sender, mut receiver) = (End::new(1, false)?, End::new(2, true)?);
    let peer = sender.engine.add_peer(receiver.engine.identity(), true)?;
    let link = sender.engine.add_link(peer, RailId(0), RailId(0))?;
    sender.engine.add_link(peer, RailId(1), RailId(1))?;
    sender.memory = std::array::from_fn(|at| (at % 251) as u8);
    sender.engine.send(Message::new(peer, 7), Buffer(0), LEN as u64)?;
    receiver.engine.receive(Selector::any_source(7), Buffer(0), LEN as u64)?;

    // In each 10 µs of a made-up clock, a cable moves one packet each way.
    for now in (0..1_000_000_000).step_by(10_000).map(Instant::from_nanos) {
        let counters = sender.engine.link(link).ok_or("the link is gone")?.counters;
        if sender.done && receiver.done {
            assert!(receiver.memory == sender.memory, "the message arrived changed");
            assert!(counters.restarts > 0 && counters.bytes_resent > 0, "the cut lost nothing");
            println!("{LEN} bytes arrived, and {} of them were sent again", counters.bytes_resent);
            return Ok(());
        }
        let cut = counters.bytes_sent > 4 * PACKET as u64;
        let turn = |end: &mut End, far: &mut End| {
            end.engine.set_time(now);
            for rail in 0..2 {
                let packet = far.ports[usize::from(rail)].outgoing.pop_front();
                if let Some(packet) = packet.filter(|_| !(cut && rail == 0)) {
                    end.take(rail, packet);
                }
            }
            end.turn()
        };
        turn(&mut sender, &mut receiver)?;
        turn(&mut receiver, &mut sender)?;
    }
    Err("the message did not arrive".into())
}

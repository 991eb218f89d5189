//! The protocol of rerail: tagged messages between peers, delivered exactly once and matched in
//! send order while rails fail and come back.
//!
//! An [`Engine`] does no I/O, reads no clock, follows no pointer and needs no allocator. Its
//! embedder feeds it calls, events and the time, and carries out what it asks for. The same inputs
//! always give the same outputs. For a ready-made loop, with or without a transport of your own,
//! see `Endpoint` in `rerail-drivers`.
//!
//! # Words
//!
//! | word | meaning |
//! | --- | --- |
//! | peer | one incarnation of a remote process |
//! | rail | one local way out: an adapter port, an address, shared memory |
//! | link | a rail of ours, paired with one of a peer's |
//! | connection | a link in one *epoch*. It carries frames in order with no gap, and may stop at any point. |
//! | frame | one unit on a connection: a header and perhaps a payload. The transport keeps its bounds. |
//! | envelope | the context, source, tag and length of a message |
//! | chunk | a range of a message that is too long for one frame |
//! | count | the receiver's word of how many frames it has taken. Only that shows delivery. |
//! | fence | to close one's end of a connection, so that nothing on it can touch memory again |
//!
//! # The turn
//!
//! Describe each rail with [`Engine::set_rail`]. One end then calls [`Engine::add_peer`] and
//! [`Engine::add_link`], and the other learns both from its hello. One turn of an event loop goes
//! like this:
//!
//! 1. Give [`Engine::set_time`] the time.
//! 2. Pass on all input: frames to [`Engine::arrive`], hellos to [`Engine::accept`] and
//!    [`Engine::answered`], and everything else to [`Engine::handle`].
//! 3. Call [`Engine::tick`]. Timers are judged after the input, as we may be the one that slept.
//! 4. Carry out each [`Action`] from [`Engine::poll`].
//! 5. For each connection from [`Engine::poll_ready`], [`Engine::pull`] while it has room. If room
//!    runs out first, pull again when it returns.
//! 6. Repeat 4 and 5 until neither has anything. Then tell the application of its completions, and
//!    sleep until there is input or [`Engine::deadline`] has come.
//!
//! After any other call, such as [`Engine::send`] or [`Engine::receive`], go on at step 4.
//!
//! # A whole loop
//!
//! Two ends share one rail, which is a list of packets. It breaks in the middle of a message.
//!
//! ```
//! use std::collections::HashMap;
//! use std::time::Duration;
//!
//! use rerail_core::*;
//!
//! enum Kind { Hello, Reply, Frame }
//!
//! /// Its epoch keeps a packet of an old connection out of a new one.
//! struct Packet { kind: Kind, epoch: u64, bytes: Vec<u8> }
//!
//! struct End {
//!     engine: Engine<Fixed<1, 1, 8, 8>>,
//!     connection: Option<Connection>,
//!     /// The buffer of its only request. With more, `Span::buffer` says which is meant.
//!     memory: Vec<u8>,
//!     stashes: HashMap<Stash, Vec<u8>>,
//!     output: Vec<Packet>,
//!     done: bool,
//! }
//!
//! impl End {
//!     fn new(id: u64, listens: bool, memory: Vec<u8>) -> Result<Self, SettingError> {
//!         let mut settings = Settings::default();
//!         settings.listens = listens;
//!         let mut engine = Engine::new(Identity { id, incarnation: 1 }, settings)?;
//!         engine.set_rail(RailId(0), Rail::default())?;
//!         let (connection, stashes, output, done) = Default::default();
//!         Ok(Self { engine, connection, memory, stashes, output, done })
//!     }
//!
//!     fn turn(&mut self, now: Instant, input: Vec<Packet>) {
//!         self.engine.set_time(now);
//!         input.into_iter().for_each(|packet| self.take(packet));
//!         self.engine.tick();
//!         while self.engine.has_output() {
//!             while let Some(action) = self.engine.poll() {
//!                 self.act(action);
//!             }
//!             while let Some(connection) = self.engine.poll_ready() {
//!                 self.pull(connection);
//!             }
//!         }
//!     }
//!
//!     fn take(&mut self, Packet { kind, epoch, bytes }: Packet) {
//!         match (kind, self.connection.filter(|ours| ours.epoch == epoch)) {
//!             (Kind::Hello, _) => {
//!                 let mut reply = [0; MAX_HELLO];
//!                 let accepted = self.engine.accept(RailId(0), &bytes, &mut reply);
//!                 self.connection = accepted.connection.or(self.connection);
//!                 let bytes = reply[..accepted.reply].to_vec();
//!                 self.output.push(Packet { kind: Kind::Reply, epoch, bytes });
//!             }
//!             (Kind::Reply, Some(connection)) => _ = self.engine.answered(connection, &bytes),
//!             (Kind::Frame, Some(connection)) => self.take_frame(connection, &bytes),
//!             (_, None) => {}
//!         }
//!     }
//!
//!     fn take_frame(&mut self, connection: Connection, frame: &[u8]) {
//!         match self.engine.arrive(connection, frame, frame.len()) {
//!             Arrival::Deliver { header, to } => self.fill(to, &frame[header..]),
//!             Arrival::Stash { header, stash } => {
//!                 self.stashes.insert(stash, frame[header..].to_vec());
//!             }
//!             Arrival::Land { header, to } => {
//!                 self.fill(to, &frame[header..]);
//!                 self.engine.handle(Event::Landed(connection));
//!             }
//!             Arrival::Taken | Arrival::Incomplete | Arrival::Dead => {}
//!         }
//!     }
//!
//!     fn fill(&mut self, to: Span, bytes: &[u8]) {
//!         self.memory[to.range()].copy_from_slice(&bytes[..to.len as usize]);
//!     }
//!
//!     fn act(&mut self, action: Action) {
//!         match action {
//!             Action::Connect { connection, .. } => {
//!                 let mut hello = [0; MAX_HELLO];
//!                 if let Some(len) = self.engine.hello(connection, &mut hello) {
//!                     self.connection = Some(connection);
//!                     let (epoch, bytes) = (connection.epoch, hello[..len].to_vec());
//!                     self.output.push(Packet { kind: Kind::Hello, epoch, bytes });
//!                 }
//!             }
//!             // Packets are copies, so to forget a connection is to fence it.
//!             Action::Restart(connection, _) => {
//!                 self.connection.take_if(|ours| *ours == connection);
//!                 self.engine.handle(Event::Fenced(connection));
//!             }
//!             Action::Copy { from, to } => {
//!                 let stash = self.stashes.remove(&from).expect("it was stashed");
//!                 self.fill(to, &stash);
//!             }
//!             Action::Sent(send) => self.done = send.result.is_ok(),
//!             Action::Received(receive) => self.done = receive.result.is_ok(),
//!             // The rest are news, or come only with RDMA or with sends to oneself.
//!             _ => {}
//!         }
//!     }
//!
//!     /// This rail always has room. As it offers no RDMA, it is given only sends.
//!     fn pull(&mut self, connection: Connection) {
//!         let mut head = [0; MAX_HEADER];
//!         while let Some(Post::Send { number, header, payload }) =
//!             self.engine.pull(connection, &mut head)
//!         {
//!             let bytes = [&head[..header], &self.memory[payload.range()]].concat();
//!             self.output.push(Packet { kind: Kind::Frame, epoch: connection.epoch, bytes });
//!             self.engine.handle(Event::Sent(connection, number));
//!         }
//!     }
//! }
//!
//! // The sender does not listen, so only it dials, and the link has one connection at a time.
//! let mut sender = End::new(1, false, (0..100_000).map(|at| (at % 251) as u8).collect())?;
//! let mut receiver = End::new(2, true, vec![0; 100_000])?;
//! let peer = sender.engine.add_peer(receiver.engine.identity(), true)?;
//! let link = sender.engine.add_link(peer, RailId(0), RailId(0))?;
//! sender.engine.send(Message::new(peer, 7), Buffer(0), 100_000)?;
//! receiver.engine.receive(Selector::any_source(7), Buffer(0), 100_000)?;
//!
//! let (mut now, mut broken) = (Instant::ZERO, false);
//! while !(sender.done && receiver.done) {
//!     sender.turn(now, std::mem::take(&mut receiver.output));
//!     if !broken && sender.output.iter().any(|packet| packet.bytes.len() > 10_000) {
//!         broken = true;
//!         sender.output.clear();
//!         sender.engine.handle(Event::Failed(sender.connection.unwrap(), Fault::Broken));
//!     }
//!     receiver.turn(now, std::mem::take(&mut sender.output));
//!     now = now + Duration::from_micros(100);
//! #   assert!(now < Instant::ZERO + Duration::from_secs(10), "{}", sender.engine.dump());
//! }
//! assert!(receiver.memory == sender.memory);
//! assert!(sender.engine.link(link).unwrap().counters.bytes_resent > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! `alloc` adds `Growable`, the [`Storage`] on the heap.
//!
//! # Compatibility
//!
//! What these pages show is kept working. Hidden items are not, nor is the text of any `Display` or
//! `Debug` form. The only other crates in this interface are `bitflags` 2 and `serde` 1. The
//! `serde` forms are there for [traces](trace), which have a version. Stored any other way, they
//! may not suit the next release.
//!
//! Rules such as H7 are those of `docs/protocol.md` in the repository.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

mod action;
mod clock;
mod delivery;
mod engine;
mod event;
mod journal;
mod limit;
mod link;
mod names;
mod observe;
mod report;
mod request;
mod services;
mod settings;
mod snapshot;
mod storage;
mod table;
mod time;
pub mod trace;
mod wire;

pub use action::{Accepted, Access, Action, Arrival, Cause, Delivered, InlineFrame, Post};
pub use engine::{Engine, Inlet};
pub use event::{Event, Fault, Transit};
pub use limit::Limit;
pub use names::{
    Buffer, Claim, Connection, HostId, Identity, LinkId, MAX_HEADER, MAX_LINKS, MAX_RAILS, PeerId,
    RailId, ReadId, ReceiveId, RegionId, RemoteKey, SendId, Span, Stash,
};
pub use observe::{Observation, Step, Waiting};
pub use report::{Credit, LinkCounters, LinkReport, LinkState, PeerReport, Suspension, Usage};
pub use request::{
    CallError, Completion, Envelope, MAX_MESSAGE, Message, PeerEnd, RequestError, Selector,
    SendFlags,
};
pub use settings::{Methods, Rail, SettingError, Settings};
#[cfg(feature = "alloc")]
pub use storage::Growable;
pub use storage::{Fixed, Storage};
pub use time::Instant;
pub use wire::MAX_HELLO;

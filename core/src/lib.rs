//! The protocol of rerail: tagged messages between peers, delivered exactly once and matched in
//! send order while rails fail and come back.
//!
//! An [`Engine`] does no I/O, reads no clock, follows no pointer and needs no allocator. Its
//! embedder feeds it calls, events and the time, and carries out what it asks for. The same
//! inputs always give the same outputs. For a ready-made loop, see `Endpoint` in `rerail-drivers`.
//!
//! One turn of an event loop goes like this:
//!
//! 1. Give [`Engine::set_time`] the time.
//! 2. Pass on all input: frames to [`Engine::arrive`], hellos to [`Engine::accept`] and
//!    [`Engine::answered`], and everything else to [`Engine::handle`].
//! 3. Call [`Engine::tick`]. Timers are judged after the input, as we may be the one that slept.
//! 4. Carry out each [`Action`] from [`Engine::poll`].
//! 5. For each connection from [`Engine::poll_ready`], [`Engine::pull`] while it has room.
//!    If room runs out first, pull again when it returns.
//! 6. Repeat 4 and 5 until neither has anything. Then tell the application of its completions,
//!    and sleep until there is input or [`Engine::deadline`] has come.
//!
//! Comments cite the numbered rules of `docs/protocol.md`.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

mod action;
mod engine;
mod event;
mod names;
mod observe;
mod report;
mod request;
mod settings;
mod state;
mod storage;
mod table;
mod time;
mod wire;

pub use action::{Accepted, Access, Action, Arrival, Cause, Post};
pub use engine::Engine;
pub use event::{Event, Fault};
pub use names::{
    Buffer, Claim, Connection, Identity, LinkId, MAX_LINKS, MAX_RAILS, PeerId, RailId, ReadId,
    ReceiveId, RegionId, RemoteKey, SendId, Span, Stash,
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
pub use wire::{MAX_HEADER, MAX_HELLO};

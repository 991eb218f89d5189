//! A run as plain data. Peers and rails are named by their places in its lists.

mod fault;

use std::time::Duration;

use rerail_core::{Rail, SendFlags, Settings};

use super::expect::Expectation;

pub use fault::{Among, Direction, Fault, FaultKind, Frame, Lie, Rails, Step, Trigger};

/// Everything that decides a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scenario {
    /// Decides where frames are cut into pieces.
    pub seed: u64,
    /// The storage of every engine.
    pub tables: Tables,
    /// The rails.
    pub rails: Vec<Network>,
    /// The peers. Any two have a link on each rail that they share.
    pub peers: Vec<Peer>,
    /// What their applications do.
    pub calls: Vec<Call>,
    /// What goes wrong.
    pub faults: Vec<Fault>,
    /// Whether drivers also pull from links that are not ready, to find lost wake-ups.
    pub audit: bool,
    /// Whether applications read observations, and ask for dumps and explanations at random moments.
    pub observe: bool,
    /// A way in which the drivers break their contract, to put the checker to the test.
    pub lie: Option<Lie>,
    /// Whether a fault that is never triggered passes [`Self::judge`].
    pub optional_faults: bool,
    pub(super) expectations: Vec<Expectation>,
}

impl Scenario {
    /// Peers with default settings, each with a port of these `terms` on every rail.
    pub fn new(peers: usize, rails: &[Network], terms: Rail) -> Self {
        let peer = Peer {
            settings: Settings::default(),
            ports: (0..rails.len()).map(|rail| Port { rail, terms }).collect(),
            reaction: Duration::from_micros(1),
        };
        Self { rails: rails.to_vec(), peers: vec![peer; peers], ..Self::default() }
    }

    /// Adds a call.
    pub fn call(&mut self, at: Duration, peer: usize, times: u32, request: Request) {
        self.calls.push(Call { at, peer, times, request });
    }
}

/// An engine's storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tables {
    /// On the heap, up to the limits in the settings.
    #[default]
    Growable,
    /// Room for 24 peers, 72 links, 8 requests of each kind and 16 messages.
    Fixed,
}

/// What one rail is like, for all peers on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Network {
    /// Like TCP, frames come in pieces, finish when they leave, and a close resets the far end.
    /// Otherwise, like verbs, they come whole and finish when the far adapter acknowledges them.
    pub stream: bool,
    /// One way.
    pub latency: Duration,
    /// Bytes a second, for each link and direction.
    pub bandwidth: u64,
    /// How many unfinished posts a driver takes for a link.
    pub room: usize,
    /// How many bytes a stream holds that its reader has not taken.
    pub socket_buffer: u64,
    /// How long a fence takes. The connection works on until it ends.
    pub fence_time: Duration,
    /// How long local completions take to be reported.
    pub completion_time: Duration,
    /// How long the transport takes to report a lost packet, if it ever does.
    pub retry_time: Option<Duration>,
    /// Whether drivers report that they reach the far host.
    pub vouches: bool,
}

impl Network {
    /// A rail like TCP.
    pub fn stream(bandwidth: u64) -> Self {
        Self {
            stream: true,
            latency: Duration::from_micros(25),
            bandwidth,
            room: 64,
            socket_buffer: 4 << 20,
            fence_time: Duration::ZERO,
            completion_time: Duration::ZERO,
            retry_time: None,
            vouches: true,
        }
    }

    /// A rail like verbs.
    pub fn verbs(bandwidth: u64) -> Self {
        Self {
            stream: false,
            latency: Duration::from_micros(2),
            fence_time: Duration::from_micros(200),
            retry_time: Some(Duration::from_secs(30)),
            vouches: false,
            ..Self::stream(bandwidth)
        }
    }
}

/// A process, through all its incarnations.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its engine's settings.
    pub settings: Settings,
    /// Its rails, in the order in which it numbers them.
    pub ports: Vec<Port>,
    /// How long its loop takes to notice input or a deadline.
    pub reaction: Duration,
}

/// A peer's way onto a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The rail.
    pub rail: usize,
    /// What the peer tells its engine about it.
    pub terms: Rail,
}

/// Something that an application does. If a table is full it tries again, keeping the order of
/// its sends and that of its receives. A call for a peer that is gone is dropped.
/// A context is added when a call is refused for lack of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// When.
    pub at: Duration,
    /// Who.
    pub peer: usize,
    /// How often.
    pub times: u32,
    /// What.
    pub request: Request,
}

/// A call of an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Send a message.
    Send(Send),
    /// Receive one.
    Receive(Receive),
    /// Close to one peer, or to all and then exit, within a timeout.
    Close(Option<usize>, Duration),
    /// Probe for the message that this receive would get.
    Probe(Receive),
    /// Claim it, and receive it this much later.
    Claim(Receive, Duration),
    /// Cancel a send, complete or not: the latest but so many.
    CancelSend(usize),
    /// The same for a receive.
    CancelReceive(usize),
    /// Remove a context.
    RemoveContext(u32),
    /// Remove a peer within a timeout. Once it has ended, the next call for it adds it again.
    Remove(usize, Duration),
    /// Add a peer again, without waiting for its removal to end.
    Add(usize),
}

/// A message. The simulator makes up its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `rerail_core::Message`")]
pub struct Send {
    pub to: usize,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub flags: SendFlags,
    pub len: u64,
}

/// A receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `rerail_core::Selector`")]
pub struct Receive {
    pub from: Option<usize>,
    pub context: u32,
    pub tag: u64,
    pub ignore: u64,
    pub no_rdma: bool,
    pub capacity: u64,
}

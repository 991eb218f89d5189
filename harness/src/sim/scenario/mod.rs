//! A run as plain data. Peers and rails are named by their indices in its lists.

mod fault;

use std::time::Duration;

use rerail_core::{Rail, RailId, SendFlags, Settings};

use super::expect::Expectation;

pub use fault::{Among, Direction, Fault, FaultKind, Lie, Part, Rails, Trigger};

/// Everything that decides a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scenario {
    /// The seed that decides where frames are cut into pieces.
    pub seed: u64,
    /// The storage of every engine.
    pub tables: Tables,
    /// The rails.
    pub rails: Vec<Network>,
    /// The peers. Any two have a link on each rail that they share.
    pub peers: Vec<Peer>,
    /// The calls that the peers' applications make.
    pub calls: Vec<Call>,
    /// The faults.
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
    /// Creates peers with default settings, each with a port of these `capabilities` on every rail.
    pub fn new(peers: usize, rails: &[Network], capabilities: Rail) -> Self {
        let ports = (0..rails.len()).map(|rail| Port { rail, capabilities });
        let peer = Peer::new(Settings::default(), ports.collect());
        Self { rails: rails.to_vec(), peers: vec![peer; peers], ..Self::default() }
    }

    /// Adds a call.
    pub fn call(&mut self, at: Duration, peer: usize, times: u32, request: Request) {
        self.calls.push(Call { at, peer, times, request });
    }

    /// Returns how many receives, and how many messages, a peer's engine can hold.
    pub(super) fn capacities(&self, peer: usize) -> (u32, u32) {
        let settings = &self.peers[peer].settings;
        let messages = if settings.grow_unmatched { 1 << 30 } else { settings.unmatched_messages };
        match self.tables {
            Tables::Growable => (settings.max_requests, messages),
            Tables::Fixed => (settings.max_requests.min(8), messages.min(16)),
        }
    }

    /// Returns the capabilities of a peer's port on a rail.
    pub(super) fn capabilities(&self, peer: usize, rail: usize) -> Rail {
        let mut ports = self.peers[peer].ports.iter();
        ports.find(|port| port.rail == rail).map(|port| port.capabilities).unwrap_or_default()
    }

    /// Returns a peer's own number for a rail, if the peer is on that rail.
    pub(super) fn port(&self, peer: usize, rail: usize) -> Option<RailId> {
        let index = self.peers[peer].ports.iter().position(|port| port.rail == rail)?;
        Some(RailId(index as u8))
    }
}

/// An engine's storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tables {
    /// The tables grow on the heap, up to the limits in the settings.
    #[default]
    Growable,
    /// The tables have room for 24 peers, 72 links, 8 requests of each kind and 16 messages.
    Fixed,
}

/// The properties of one rail, which are the same for all peers on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Network {
    /// Whether the rail is like TCP: frames arrive in pieces, a send finishes when it leaves, and a
    /// close resets the remote end. Otherwise it is like verbs: frames arrive whole, and a send
    /// finishes when the remote adapter acknowledges it.
    pub stream: bool,
    /// The one-way latency.
    pub latency: Duration,
    /// The bytes a second that each link carries in each direction.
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
    /// How long the transport takes to tell the end that dialled of a connection that has lost a
    /// packet, even an idle one, as TCP's keepalives do.
    pub keepalive_time: Option<Duration>,
    /// Whether drivers report that the path to the remote host is alive.
    pub vouches: bool,
    /// Whether drivers that vouch also tell what has [become](rerail_core::Transit) of their bytes, as TCP's does.
    pub tells_transit: bool,
    /// How many bytes of [inline frames](rerail_core::Engine::send_inline) a driver keeps for a
    /// connection. A copied send is tried inline first. With 0, drivers take none, and do not
    /// use the engine's [inlet](rerail_core::Engine::inlet) either.
    pub inline_room: u64,
    /// Whether drivers keep acknowledged inline frames until they need the room.
    pub keeps_acked: bool,
}

impl Network {
    /// Returns a rail like TCP.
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
            keepalive_time: None,
            vouches: true,
            tells_transit: false,
            inline_room: 0,
            keeps_acked: false,
        }
    }

    /// Returns a rail like verbs.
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
    /// The [host](rerail_core::Engine::set_host) that the others are told it is on. Faults still
    /// strike peers, so one of a whole host is one for each of its peers.
    pub host: Option<u16>,
    /// Whether it adds all other peers at its start, as a rank does. Otherwise each is added at its first call.
    pub adds_all: bool,
    /// With so many connections, its dials fail and it [economises](rerail_core::Engine::economise).
    pub descriptors: Option<u32>,
}

impl Peer {
    pub(super) fn new(settings: Settings, ports: Vec<Port>) -> Self {
        let reaction = Duration::from_micros(1);
        Self { settings, ports, reaction, host: None, adds_all: false, descriptors: None }
    }
}

/// A peer's attachment to a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The rail.
    pub rail: usize,
    /// The capabilities that the peer gives its engine for the rail.
    pub capabilities: Rail,
}

/// Something that an application does. If a table is full it tries again, keeping the order of
/// its sends and that of its receives. A call for a peer that is gone is dropped.
/// A context is added when a call is refused for lack of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The time of the call.
    pub at: Duration,
    /// The peer that makes it.
    pub peer: usize,
    /// How many times it is made.
    pub times: u32,
    /// The call itself.
    pub request: Request,
}

/// A call of an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Send a message.
    Send(Send),
    /// Receive a message.
    Receive(Receive),
    /// Close to one peer, or to all and then exit, within a timeout.
    Close(Option<usize>, Duration),
    /// Probe for the message that this receive would get.
    Probe(Receive),
    /// Claim such a message, and receive it this much later.
    Claim(Receive, Duration),
    /// Cancel a send, even a complete one. 0 is the latest send, and 1 the one before.
    CancelSend(usize),
    /// Cancel a receive, which is counted back in the same way.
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

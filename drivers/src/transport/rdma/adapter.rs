//! What differs between verbs and DAT: finding adapters, connecting, posting and polling.

use std::io;
use std::ptr::NonNull;
use std::time::Duration;

use rerail_core::Access;

use super::selection::Query;
use crate::driver::Host;
use crate::{Error, FoundRail, RdmaSettings};

/// The most private data that a dial, its acceptance or its rejection carries.
pub(crate) const MAX_PRIVATE: usize = 32;

/// The longest that a stopped queue is waited for. After that, the keys that it could use are revoked.
pub(crate) const STOP_LIMIT: Duration = Duration::from_secs(3);

/// The driver's name for a queue pair or a DAT endpoint. It is used again after [`Adapter::destroy`].
pub(crate) type Key = usize;

/// A rail of this host, usable or not.
pub(crate) struct Found {
    /// Its `device` is `DEVICE:PORT`, as far as those are known.
    pub rail: FoundRail,
    /// Its problem is one that an admin can repair while the job runs, such as a port that is down.
    pub may_mend: bool,
}

/// Why a rail cannot be used.
pub(crate) enum Problem {
    Lasting(String),
    Repairable(String),
}

impl Found {
    pub fn new(mut rail: FoundRail, verdict: Result<(), Problem>) -> Self {
        let may_mend = matches!(verdict, Err(Problem::Repairable(_)));
        rail.problem = verdict.err().map(|(Problem::Lasting(it) | Problem::Repairable(it))| it);
        Self { rail, may_mend }
    }
}

/// The order in which an adapter's writes must reach some registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// The memory is polled, so bytes must not land any less in order than they otherwise would.
    Strict,
    /// The memory is read only after a completion. Some hosts need this for their full bandwidth.
    Relaxed,
}

/// What an adapter says of itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most work in one send queue, and in one receive queue.
    pub depth: u32,
    /// The most work in a shared receive queue. 0 if it has none.
    pub shared_depth: u32,
    /// The longest send, RDMA write or read.
    pub max_transfer: u32,
    /// Whether it has [`Operation::Write`] with `immediate`.
    pub immediate: bool,
    /// Whether a send or a write completes only when the far adapter has it. On iWARP it need not.
    pub acknowledges: bool,
}

/// Registered bytes of our own.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Piece {
    pub address: u64,
    /// If this is 0, so are the others, and no scatter entry may be posted.
    pub len: u32,
    pub key: u32,
}

/// Registered bytes of the peer's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Target {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Send,
    /// With `immediate`, it also uses up a receive of the peer's. The immediate data means nothing.
    Write {
        to: Target,
        immediate: bool,
    },
    Read {
        from: Target,
    },
}

/// An entry of a send queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub id: u64,
    pub operation: Operation,
    pub piece: Piece,
    /// Whether its success is reported. A failure always may be.
    pub signalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Work of a send queue succeeded, and so did all before it.
    Done,
    /// A receive holds so many bytes.
    Received(u32),
    /// A receive was used up by a write with immediate data.
    Written,
    /// Work of any kind failed or was flushed, with a [status](Adapter::describe_status).
    Failed(u32),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion {
    pub id: u64,
    /// `None` if its queue has been destroyed.
    pub key: Option<Key>,
    pub outcome: Outcome,
}

/// What the far end sends with a dial or with its acceptance.
#[derive(Debug)]
pub(crate) struct Introduction {
    pub private: Vec<u8>,
    /// This is the [origin](Adapter::origin) to which our queue would be connected.
    pub origin: Vec<u8>,
}

/// Anything but a completion. None names a queue that has been destroyed. Each text is for the log.
#[derive(Debug)]
pub(crate) enum PortEvent<Caller> {
    /// Somebody dials us. The caller is accepted, rejected or dropped at once.
    Caller(Caller, Introduction),
    /// Our dial was accepted. The end that accepts hears nothing: it posts no send until one has come.
    Accepted(Key, Introduction),
    /// The process at the far end has rejected our dial, with this private data.
    Rejected(Key, Vec<u8>),
    /// The far host answered our dial, but nobody listens there.
    #[cfg_attr(
        not(feature = "udapl"),
        expect(dead_code, reason = "a datagram to nobody is just lost")
    )]
    Refused(Key),
    /// A dial or a connection has failed in any other way, or the far end has left.
    Broken(Key, &'static str),
    /// A queue that was stopped will take no more from its shared receive queue.
    #[cfg_attr(not(feature = "verbs"), expect(dead_code, reason = "DAT shares no receives"))]
    Quiet(Key),
    /// Somebody has sent us another version of the adapter's own messages.
    #[cfg_attr(not(feature = "verbs"), expect(dead_code, reason = "DAT's messages are not ours"))]
    OtherVersion { theirs: u8, ours: u8 },
    /// Every connection has failed. Whether new ones can be made is for [`Adapter::why_down`] to say.
    Down(String),
    /// The port works again, or its address has changed.
    Changed,
    /// The adapter is of no more use. It is dropped, and opened anew when it is found again.
    Gone(String),
}

/// This is the cause of a failure, and the problem of a rail, when the port is not active.
pub(crate) const PORT_DOWN: &str = "its port is down";

/// This is the cause of a failure when the far end has said that it stops.
pub(crate) const FAR_END_CLOSED: &str = "the far end has closed the connection";

/// Whether one of our rails and one of a peer's should have a link. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    /// They share a subnet. The number is the same at both ends: the exclusive or of the addresses, say.
    Subnet(u128),
    /// They have the same place in their hosts, and so are likely to be cabled to the same fabric.
    #[cfg_attr(
        not(any(feature = "verbs", test)),
        expect(dead_code, reason = "DAT's addresses do not say")
    )]
    Counterpart,
    /// Only dialling can tell.
    Unknown,
}

/// Memory that an adapter can reach, until this is dropped. It may outlive its adapter.
pub(crate) trait Registration: Send + Sync {
    fn local_key(&self) -> u32;
    fn remote_key(&self) -> u32;
}

/// Where a queue's receives are posted.
pub(crate) enum Receives<'a, A: Adapter> {
    Own(&'a A::Queue),
    Shared(&'a A::Shared),
}

/// One open port of an RDMA adapter, listening for dials.
pub(crate) trait Adapter: Sized + Send + 'static {
    /// The driver's name and its number in a rail's address.
    const NAME: &'static str;
    const NUMBER: u8;

    /// Whether a dial to a process that has died gives [`PortEvent::Refused`].
    const REFUSES: bool = true;

    /// One end of a reliable connection. Dropping it ends all its access to memory.
    type Queue: Send;
    /// A shared receive queue. It outlives the queues that use it.
    type Shared: Send;
    type Registration: Registration;
    type Caller: Send;

    /// Lists the rails of this kind, but for any that the query [skips](Query::skips).
    fn find(settings: &RdmaSettings, query: Query) -> Result<Vec<Found>, Error>;

    /// Opens a rail, at its `former` address if it can. It adds its descriptors to `host` with `token`.
    fn open(
        name: &str,
        former: Option<&[u8]>,
        settings: &RdmaSettings,
        host: &Host,
        token: u64,
    ) -> io::Result<Self>;

    /// Takes its descriptors off the poller, just before it is dropped.
    fn close(&mut self, host: &Host);

    /// A name for the rail with this address, which comes from the wire.
    fn describe(address: &[u8]) -> Option<String>;

    /// Whether two addresses, which come from the wire, are on the same port.
    fn share_port(one: &[u8], other: &[u8]) -> bool;

    /// Says what the status of [failed](Outcome::Failed) work means.
    fn describe_status(status: u32) -> String;

    /// The address of the rail. A short card has about 40 bytes for all rails.
    fn address(&self) -> Vec<u8>;

    /// `None` if this rail cannot reach that address, which comes from the wire.
    fn distance(&self, address: &[u8], same_host: bool) -> Option<Distance>;

    fn limits(&self) -> Limits;

    /// Says why the port can make no connections now, if it cannot.
    fn why_down(&self) -> Option<String>;

    /// Registers `len` bytes, at least one. The adapter touches them only when work names them,
    /// ours or, with remote `access`, a peer's.
    fn register(
        &self,
        start: NonNull<u8>,
        len: usize,
        access: Access,
        order: Order,
    ) -> io::Result<Self::Registration>;

    fn create_shared(&mut self, depth: u32) -> io::Result<Self::Shared>;

    /// A queue for so many sends and, unless it has a `shared` one, receives. There is room
    /// for a completion of each, and of each receive of `shared`.
    fn create(
        &mut self,
        key: Key,
        sends: u32,
        receives: u32,
        shared: Option<&Self::Shared>,
    ) -> io::Result<Self::Queue>;

    /// Returns the address by which the far end connects to this queue, if the adapter itself sends
    /// that. Private data is signed with it, so that a copy is of no use from another place.
    fn origin(&self, _queue: &Self::Queue) -> Vec<u8> {
        Vec::new()
    }

    /// Begins to connect. It goes on until an event tells of it or the queue is stopped.
    fn dial(&mut self, queue: &Self::Queue, address: &[u8], private: &[u8]) -> io::Result<()>;

    /// Says how far a dial has got that no event has told of.
    fn why_unanswered(&self, queue: &Self::Queue) -> String;

    /// Connects a queue whose dial has been [accepted](PortEvent::Accepted), unless the library has.
    fn establish(&mut self, _queue: &Self::Queue) -> io::Result<()> {
        Ok(())
    }

    /// Returns whether a caller can be answered yet. If not, it is dropped, and calls again by itself.
    fn can_answer(&mut self, _host: &Host, _caller: &Self::Caller) -> bool {
        true
    }

    /// After an error the caller has been rejected.
    fn accept(
        &mut self,
        queue: &Self::Queue,
        caller: Self::Caller,
        private: &[u8],
    ) -> io::Result<()>;

    fn reject(&mut self, caller: Self::Caller, private: &[u8]);

    /// The far end of a connected queue has finished the handshake, so it may now read and write by RDMA.
    /// Returns how many of our own reads may be under way at once.
    fn admit(&mut self, queue: &Self::Queue) -> io::Result<u32>;

    /// Whether the bytes of each RDMA write into this queue land in order.
    fn lands_in_order(&self, _queue: &Self::Queue) -> bool {
        false
    }

    /// Posts in order, and perhaps only the first few before an error. There is room for all.
    ///
    /// # Safety
    /// Until a piece's work is complete, its queue is dropped or its registration is, the memory must
    /// stay valid, and nothing else may use it if it is written.
    unsafe fn post(&mut self, queue: &Self::Queue, work: &[Work]) -> io::Result<()>;

    /// Posts receives, each with its id.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    unsafe fn post_receives(
        &mut self,
        to: Receives<'_, Self>,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()>;

    /// Appends a batch of completions, in order for each queue and direction, and says whether it may
    /// have left some. It is called on every turn, so finding none must cost little.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> bool;

    /// Appends its events. `ready` says that one of its descriptors is, and it must then stop being so.
    /// This too is called on every turn, and before [`poll`](Self::poll).
    fn poll_events(
        &mut self,
        now: Duration,
        ready: bool,
        events: &mut Vec<PortEvent<Self::Caller>>,
    );

    /// When [`poll_events`](Self::poll_events) next has something to do unprompted.
    fn deadline(&self) -> Option<Duration>;

    /// From now on the next completion or event makes a descriptor ready. Returns false if that cannot
    /// be promised. The driver polls once more before it sleeps.
    fn arm(&mut self) -> bool;

    /// Breaks a queue's connection or ends its dial, and flushes its work. It cannot fail.
    fn stop(&mut self, queue: &Self::Queue);

    /// Whether dropping this stopped queue would have to wait. When that ends, a descriptor becomes ready.
    fn is_stopping(&self, _queue: &Self::Queue) -> bool {
        false
    }

    /// Drops a queue that has been stopped. The driver then polls until it finds nothing, before it creates another.
    fn destroy(&mut self, queue: Self::Queue);

    /// How many destroyed queues it has yet to free.
    fn unfreed(&self) -> usize {
        0
    }
}

//! The verbs adapter: one port of an InfiniBand or RoCE device, through libibverbs.

mod address;
mod chains;
mod completions;
mod datagrams;
mod devices;
mod events;
mod manager;
mod message;
mod objects;
mod partition;
mod paths;
mod port;
mod port_state;
mod queue_pair;

use std::cell::Cell;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;
use rerail_core::Access;

use self::address::Address;
use self::chains::Chains;
use self::completions::Completions;
use self::datagrams::Datagrams;
#[cfg(feature = "udapl")]
pub(crate) use self::devices::served_devices;
use self::events::{AsyncEvent, next_async_event, next_completion_event};
use self::manager::{ConnectionManager, ConnectionRequest};
use self::objects::{Domain, Region, SharedReceiveQueue};
use self::paths::Paths;
use self::port::Port;
use self::port_state::PortState;
use self::queue_pair::QueuePair;
use crate::driver::{Host, Interest};
use crate::transport::rdma::adapter::{
    Adapter, Completion, Distance, FAR_END_CLOSED, Found, Key, Limits, Order, Piece, PortEvent,
    Receives, Work,
};
use crate::transport::rdma::selection::Query;
use crate::{Error, RdmaSettings};

/// Queue pairs ask to send this many bytes inline. More would make every work request larger.
const MAX_INLINE: u32 = 128;

/// At depth this many RDMA reads are outstanding on a connection. The adapter may allow fewer.
const MAX_READS: i32 = 16;

pub(crate) struct Queue {
    pair: Arc<QueuePair>,
    key: Key,
    /// The connection manager assigns this id when the queue dials or accepts.
    connection: Cell<Option<u64>>,
}

pub(crate) struct Verbs {
    manager: ConnectionManager,
    completions: Completions,
    chains: Chains,
    domain: Arc<Domain>,
    port: Port,
    limits: Limits,
    inline: u32,
    /// This is the error that made the adapter unusable, and whether the driver has been told.
    failure: Option<(io::Error, bool)>,
    now: Duration,
}

impl Verbs {
    /// Keeps the first error, which makes the adapter unusable.
    fn record_failure(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert((error, false));
        }
    }

    /// Reads every event and every datagram. After an error the adapter is unusable.
    #[cold]
    fn read_events(&mut self, events: &mut Vec<PortEvent<ConnectionRequest>>) -> io::Result<()> {
        while let Some(queue) = next_completion_event(&self.domain) {
            self.completions.on_event(queue);
        }
        let (own_port, mut port_changed) = (i32::from(self.port.number()), false);
        while let Some(event) = next_async_event(self.domain.context())? {
            let key = |number| self.completions.key(number);
            match event {
                AsyncEvent::QueuePairFailed(number, cause) => {
                    events.extend(key(number).map(|key| PortEvent::Broken(key, cause)))
                }
                AsyncEvent::LastReceiveTaken(number) => {
                    events.extend(key(number).map(PortEvent::Quiet))
                }
                AsyncEvent::PortFailed(port) if port == own_port => {
                    self.port.on_failure(events);
                    port_changed = true;
                }
                AsyncEvent::PortChanged(port) => port_changed |= port == own_port,
                AsyncEvent::Fatal => {
                    return Err(io::Error::other("the device has reported a fatal error"));
                }
                AsyncEvent::PortFailed(_) | AsyncEvent::Other => {}
            }
        }
        if port_changed {
            self.refresh_port(events)?;
        }
        self.manager.receive(self.now, events)
    }

    fn refresh_port(&mut self, events: &mut Vec<PortEvent<ConnectionRequest>>) -> io::Result<()> {
        if self.port.refresh(self.domain.context(), self.now, events)? {
            self.manager.set_source(self.port.source())?;
        }
        Ok(())
    }
}

impl Adapter for Verbs {
    const NAME: &'static str = "verbs";
    const NUMBER: u8 = 3;
    const REFUSES: bool = false;

    type Queue = Queue;
    type Shared = Arc<SharedReceiveQueue>;
    type Registration = Region;
    type Caller = ConnectionRequest;

    fn find(settings: &RdmaSettings, query: Query) -> Result<Vec<Found>, Error> {
        Ok(devices::find_rails(settings, query))
    }

    /// The former address cannot be kept, as it holds a queue pair number that the adapter chooses.
    fn open(
        name: &str,
        _: Option<&[u8]>,
        settings: &RdmaSettings,
        host: &Host,
        token: u64,
    ) -> io::Result<Self> {
        let (context, location) = devices::open(name)?;
        let port = location.number;
        let (device, state) = (context.attributes()?, PortState::query(&context, port, settings)?);
        let source = state.source.map_err(|problem| io::Error::other(problem.to_string()))?;
        let domain = Arc::new(Domain::new(context)?);
        let reads = MAX_READS.min(device.max_qp_rd_atom).min(device.max_qp_init_rd_atom) as u8;
        let manager = ConnectionManager::new(
            Datagrams::new(&domain, port, source.pkey_index())?,
            Paths::new(&domain, port, settings),
            source,
            location.place,
            reads,
        );
        domain.event_sources().try_for_each(|source| host.watch(source, token, Interest::READ))?;
        // One completion queue must hold a send queue and a receive queue.
        let depth = |work: i32| work.min(device.max_cqe / 2).max(0) as u32;
        Ok(Self {
            manager,
            completions: Completions::new(device.max_cqe as u32),
            chains: Chains::default(),
            domain,
            port: Port::new(location, settings, source),
            limits: Limits {
                depth: depth(device.max_qp_wr),
                shared_depth: if device.max_srq > 0 { depth(device.max_srq_wr) } else { 0 },
                max_transfer: state.max_message,
                immediate: true,
                acknowledges: true,
            },
            inline: MAX_INLINE,
            failure: None,
            now: Duration::ZERO,
        })
    }

    fn close(&mut self, host: &Host) {
        self.domain.event_sources().for_each(|source| host.unwatch(source));
    }

    fn describe(address: &[u8]) -> Option<String> {
        Address::decode(address).map(|address| format!("verbs at {}", address.route))
    }

    fn share_port(one: &[u8], other: &[u8]) -> bool {
        let route = |address| Address::decode(address).map(|address| address.route);
        route(one) == route(other)
    }

    fn describe_status(status: u32) -> String {
        completions::describe_status(status)
    }

    fn address(&self) -> Vec<u8> {
        self.manager.address().encode()
    }

    fn distance(&self, address: &[u8], same_host: bool) -> Option<Distance> {
        self.port.distance(Address::decode(address)?, same_host)
    }

    #[inline]
    fn limits(&self) -> Limits {
        self.limits
    }

    fn why_down(&self) -> Option<String> {
        self.port.problem().map(|problem| problem.to_string())
    }

    fn register(
        &self,
        start: NonNull<u8>,
        len: usize,
        access: Access,
        order: Order,
    ) -> io::Result<Region> {
        Region::new(&self.domain, start, len, access, order)
    }

    fn create_shared(&mut self, depth: u32) -> io::Result<Self::Shared> {
        SharedReceiveQueue::new(self.completions.reserve(&self.domain, depth)?).map(Arc::new)
    }

    fn create(
        &mut self,
        key: Key,
        sends: u32,
        receives: u32,
        shared: Option<&Self::Shared>,
    ) -> io::Result<Queue> {
        let receives = if shared.is_some() { 0 } else { receives };
        let reservation = self.completions.reserve(&self.domain, sends + receives)?;
        let pair = QueuePair::new(
            sys::ibv_qp_type::IBV_QPT_RC,
            reservation,
            sends,
            receives,
            shared,
            self.inline,
        )?;
        self.inline = pair.max_inline();
        pair.initialise(self.port.number(), self.port.source().pkey_index())?;
        self.completions.add_queue_pair(pair.number(), key);
        Ok(Queue { pair: Arc::new(pair), key, connection: Cell::new(None) })
    }

    fn origin(&self, queue: &Queue) -> Vec<u8> {
        message::origin(&self.address(), queue.pair.number())
    }

    fn dial(&mut self, queue: &Queue, address: &[u8], private: &[u8]) -> io::Result<()> {
        let to = Address::decode(address).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let id = self.manager.dial(self.now, queue.key, &queue.pair, to, private)?;
        queue.connection.set(Some(id));
        Ok(())
    }

    fn why_unanswered(&self, queue: &Queue) -> String {
        let why = queue.connection.get().and_then(|id| self.manager.why_unanswered(id));
        why.unwrap_or_else(|| FAR_END_CLOSED.into())
    }

    fn establish(&mut self, queue: &Queue) -> io::Result<()> {
        self.manager.establish(queue.connection.get().ok_or(io::ErrorKind::NotConnected)?)
    }

    fn can_answer(&mut self, _: &Host, request: &ConnectionRequest) -> bool {
        self.manager.path_to(self.now, request).is_some()
    }

    fn accept(
        &mut self,
        queue: &Queue,
        request: ConnectionRequest,
        private: &[u8],
    ) -> io::Result<()> {
        let id = self.manager.accept(self.now, queue.key, &queue.pair, request, private)?;
        queue.connection.set(Some(id));
        Ok(())
    }

    fn reject(&mut self, request: ConnectionRequest, private: &[u8]) {
        self.manager.reject(self.now, request, private);
    }

    fn admit(&mut self, queue: &Queue) -> io::Result<u32> {
        queue
            .pair
            .admit()
            .map(|()| queue.connection.get().map_or(0, |id| self.manager.agreed_reads(id)))
    }

    fn lands_in_order(&self, queue: &Queue) -> bool {
        queue.pair.lands_in_order()
    }

    #[inline]
    unsafe fn post(&mut self, queue: &Queue, work: &[Work]) -> io::Result<()> {
        // SAFETY: the chain has just been built, and the caller keeps the memory valid.
        unsafe { queue.pair.post(self.chains.sends(work, queue.pair.max_inline())) }
    }

    #[inline]
    unsafe fn post_receives(
        &mut self,
        to: Receives<'_, Self>,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()> {
        let chain = self.chains.receives(pieces);
        match to {
            // SAFETY: the chain has just been built, and the caller keeps the memory valid.
            Receives::Own(queue) => unsafe { queue.pair.post_receives(chain) },
            // SAFETY: the chain has just been built, and the caller keeps the memory valid.
            Receives::Shared(shared) => unsafe { shared.post(chain) },
        }
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> bool {
        self.completions.poll(completions).unwrap_or_else(|error| {
            self.record_failure(Err(error));
            false
        })
    }

    #[inline]
    fn poll_events(
        &mut self,
        now: Duration,
        ready: bool,
        events: &mut Vec<PortEvent<ConnectionRequest>>,
    ) {
        self.now = now;
        if ready {
            let result = self.read_events(events);
            self.record_failure(result);
        }
        if self.port.deadline().is_some_and(|due| now >= due) {
            let result = self.refresh_port(events);
            self.record_failure(result);
        }
        if self.manager.deadline().is_some_and(|due| now >= due) {
            self.manager.send_requests(now);
        }
        if let Some((error, reported @ false)) = &mut self.failure {
            events.push(PortEvent::Gone(error.to_string()));
            *reported = true;
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let unreported = matches!(self.failure, Some((_, false))).then_some(Duration::ZERO);
        [self.port.deadline(), self.manager.deadline(), unreported].into_iter().flatten().min()
    }

    fn arm(&mut self) -> bool {
        let armed = self.completions.arm();
        self.record_failure(armed);
        self.failure.is_none()
    }

    fn stop(&mut self, queue: &Queue) {
        queue.pair.stop();
        queue.connection.take().inspect(|&id| self.manager.disconnect(id));
    }

    fn destroy(&mut self, queue: Queue) {
        self.completions.remove_queue_pair(queue.pair.number());
    }
}

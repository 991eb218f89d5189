//! The uDAPL driver's adapter, on DAT 2.0.
//!
//! The caller's thread posts work and polls for completions. Calls that may block run elsewhere: each
//! open adapter has an [event thread](event_thread) for its connection events, and short-lived
//! workers accept connections and [tear them down](teardown).
//!
//! A [`Queue`] is one connection. It belongs to a [`Rail`], which listens on a [`Device`]. All rails
//! of a process that use the same entry of DAT's [registry] share one device.

mod address;
mod dat;
mod device;
mod discovery;
mod endpoint;
mod event_thread;
mod ia;
mod library;
mod mailbox;
mod memory;
mod private_data;
mod queue;
mod rail;
mod registry;
mod routes;
mod sockets;
mod system;
mod teardown;
mod tracker;

use std::convert::Infallible;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use rerail_core::Access;

use self::address::{Address, Provider};
use self::device::Device;
use self::mailbox::{ConnectionRequest, Notice, PortState};
use self::memory::Registration;
use self::private_data::PrivateData;
use self::queue::Queue;
use self::rail::Rail;
use self::registry::Entry;
use self::teardown::DISCONNECT_TIMEOUT;
use crate::driver::{Host, Interest};
use crate::transport::rdma::adapter::{
    Adapter, Completion, Distance, Found, Introduction, Key, Limits, Order, PORT_DOWN, Piece,
    PortEvent, Receives, Work,
};
use crate::transport::rdma::selection::Query;
use crate::{Error, RdmaSettings};

/// Closing a rail waits this long for its endpoints to be freed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The scm provider reports a refusal whenever its TCP connection fails. If the report takes longer
/// than this, the real cause was that the host did not answer.
const SLOWEST_REFUSAL: Duration = Duration::from_secs(2);

const GONE: &str = "the provider has reported that the device is dead or removed";

pub(crate) struct Udapl {
    rail: Arc<Rail>,
    address: Address,
    subnet: Option<Ipv4Net>,
    port: PortState,
}

/// A connection request that the driver has yet to accept or reject.
pub(crate) struct Caller {
    request: ConnectionRequest,
    max_reads: u8,
    arrived_at: Instant,
    /// This field comes last, so that the request is rejected before its service point is freed.
    _rail: Arc<Rail>,
}

/// The provider sends the addresses of its queue pairs itself, so the private data has no origin.
fn introduction(data: PrivateData) -> Introduction {
    Introduction { private: data.payload, origin: Vec::new() }
}

impl Udapl {
    /// Applies a notice from another thread, and returns what the driver needs to know of it.
    #[cold]
    fn on_notice(&mut self, notice: Notice) -> Option<PortEvent<Caller>> {
        let mut tracker = self.rail.tracker();
        Some(match notice {
            Notice::Request(request, data, arrived_at) => {
                let caller = Caller {
                    request,
                    max_reads: data.max_reads,
                    arrived_at,
                    _rail: self.rail.clone(),
                };
                PortEvent::Caller(caller, introduction(data))
            }
            Notice::Established(index, data) => {
                let (key, endpoint) = (tracker.key(index)?, tracker.endpoint_mut(index));
                // A peer that sends no private data is not rerail, and the driver will end the connection.
                let (data, dialled) = (data.unwrap_or_default(), endpoint.is_dialling());
                match endpoint.on_established(data.max_reads) {
                    Ok(()) => dialled.then_some(PortEvent::Accepted(key, introduction(data)))?,
                    Err(_) => {
                        PortEvent::Broken(key, "the provider takes no work for the new connection")
                    }
                }
            }
            Notice::Refused(index, at) => {
                let (key, endpoint) = (tracker.key(index)?, tracker.endpoint(index));
                let is_certain = self.address.provider != Provider::Scm
                    || at - endpoint.started_at()? < SLOWEST_REFUSAL;
                let refused = is_certain && endpoint.is_dialling();
                if refused {
                    PortEvent::Refused(key)
                } else {
                    PortEvent::Broken(key, routes::UNREACHABLE)
                }
            }
            Notice::Rejected(index, data) => {
                PortEvent::Rejected(tracker.key(index)?, data.unwrap_or_default().payload)
            }
            Notice::Disconnected(index, cause) => PortEvent::Broken(tracker.key(index)?, cause),
            Notice::Port(port) => {
                self.port = port;
                match port {
                    PortState::Up => PortEvent::Changed,
                    PortState::Down => PortEvent::Down(PORT_DOWN.into()),
                    PortState::Gone => PortEvent::Gone(GONE.into()),
                }
            }
        })
    }
}

impl Adapter for Udapl {
    const NAME: &'static str = "udapl";
    const NUMBER: u8 = 4;

    type Queue = Queue;
    /// Receive queues cannot be shared, as libdapl does not say which endpoint a receive was for.
    type Shared = Infallible;
    type Registration = Registration;
    type Caller = Caller;

    fn find(_: &RdmaSettings, query: Query) -> Result<Vec<Found>, Error> {
        discovery::find_rails(query).map_err(Error::system("read DAT's registry"))
    }

    fn open(
        name: &str,
        former: Option<&[u8]>,
        _: &RdmaSettings,
        host: &Host,
        token: u64,
    ) -> io::Result<Self> {
        let device = Device::open(&Entry::of_rail(name)?)?;
        let attributes = device.query()?;
        let ip = match (discovery::why_unusable(&attributes), attributes.host) {
            (None, Some(ip)) => ip,
            (problem, _) => return Err(io::Error::other(problem.unwrap_or_default())),
        };
        let former = former.and_then(Address::from_bytes).map(|former| former.qualifier);
        let rail = Arc::new(Rail::open(device, former)?);
        let port = rail.device().events().port_state();
        if port == PortState::Gone {
            return Err(io::Error::other(GONE));
        }
        let subnet = match attributes.provider {
            Provider::Cma => system::subnet_of_address(ip),
            _ => attributes.port.and_then(|port| system::subnet_of_port(&attributes.device, &port)),
        };
        let (provider, qualifier) = (attributes.provider, rail.qualifier());
        let address = Address { provider, host: ip, qualifier, port: subnet.map(|it| it.addr()) };
        host.watch(rail.mailbox().eventfd(), token, Interest::READ)?;
        Ok(Self { rail, address, subnet, port })
    }

    fn close(&mut self, host: &Host) {
        host.unwatch(self.rail.mailbox().eventfd());
    }

    fn describe(address: &[u8]) -> Option<String> {
        Some(format!("udapl:{}", Address::from_bytes(address)?))
    }

    fn share_port(one: &[u8], other: &[u8]) -> bool {
        let port = |address| Address::from_bytes(address).map(|it| (it.host, it.port));
        port(one) == port(other)
    }

    fn describe_status(status: u32) -> String {
        endpoint::describe_status(status)
    }

    fn address(&self) -> Vec<u8> {
        self.address.to_bytes()
    }

    fn distance(&self, address: &[u8], same_host: bool) -> Option<Distance> {
        self.address.distance(self.subnet, Address::from_bytes(address)?, same_host)
    }

    fn limits(&self) -> Limits {
        let attributes = self.rail.device().attributes();
        Limits {
            depth: attributes.depth,
            shared_depth: 0,
            max_transfer: attributes.max_transfer.min(attributes.max_region),
            immediate: attributes.has_immediate,
            acknowledges: !system::is_iwarp(&attributes.device),
        }
    }

    fn why_down(&self) -> Option<String> {
        (self.port != PortState::Up).then(|| PORT_DOWN.into())
    }

    /// DAT cannot ask for relaxed ordering.
    fn register(
        &self,
        start: NonNull<u8>,
        len: usize,
        access: Access,
        _: Order,
    ) -> io::Result<Registration> {
        self.rail.zone().register(start, len, access)
    }

    fn create_shared(&mut self, _: u32) -> io::Result<Infallible> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn create(
        &mut self,
        key: Key,
        sends: u32,
        receives: u32,
        _: Option<&Infallible>,
    ) -> io::Result<Queue> {
        Queue::new(&self.rail, key, sends, receives)
    }

    fn dial(&mut self, queue: &Queue, address: &[u8], private: &[u8]) -> io::Result<()> {
        let address =
            Address::from_bytes(address).filter(|remote| remote.provider == self.address.provider);
        queue.dial(address.ok_or(io::ErrorKind::InvalidInput)?, private)
    }

    fn why_unanswered(&self, _: &Queue) -> String {
        let network = match self.address.provider {
            Provider::Scm => "the provider's TCP network",
            _ => "the path",
        };
        format!("no answer to the connection request; {network} is cut, or the peer is busy")
    }

    /// The cma provider leaks when it accepts a withdrawn dial, and a dialler that closes withdraws
    /// after [`DISCONNECT_TIMEOUT`]. An endpoint that lingers can afford to turn an old dial away,
    /// as it sees the next one at once.
    fn can_answer(&mut self, host: &Host, caller: &Caller) -> bool {
        let may_be_withdrawn = caller.arrived_at.elapsed() >= DISCONNECT_TIMEOUT / 2;
        !(host.is_lingering && self.address.provider == Provider::Cma && may_be_withdrawn)
    }

    fn accept(&mut self, queue: &Queue, caller: Caller, private: &[u8]) -> io::Result<()> {
        queue.accept(caller.request, caller.max_reads, private)
    }

    fn reject(&mut self, caller: Caller, private: &[u8]) {
        caller
            .request
            .reject(&mut PrivateData { max_reads: 0, payload: private.into() }.to_bytes());
    }

    /// DAT allows RDMA from the moment that an endpoint is connected.
    fn admit(&mut self, queue: &Queue) -> io::Result<u32> {
        Ok(queue.agreed_reads())
    }

    #[inline]
    unsafe fn post(&mut self, queue: &Queue, work: &[Work]) -> io::Result<()> {
        // SAFETY: the caller keeps the memory valid, as this method requires.
        unsafe { queue.post(work) }
    }

    #[inline]
    unsafe fn post_receives(
        &mut self,
        to: Receives<'_, Self>,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()> {
        match to {
            // SAFETY: the caller keeps the memory valid, as this method requires.
            Receives::Own(queue) => unsafe { queue.post_receives(pieces) },
            Receives::Shared(&never) => match never {},
        }
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> bool {
        self.rail.tracker().poll(completions)
    }

    #[inline]
    fn poll_events(&mut self, _: Duration, ready: bool, events: &mut Vec<PortEvent<Caller>>) {
        if ready {
            self.rail.on_wake_up();
        }
        let notices = self.rail.mailbox().take();
        events.extend(notices.into_iter().filter_map(|notice| self.on_notice(notice)));
    }

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn arm(&mut self) -> bool {
        self.rail.tracker().set_armed(true)
    }

    fn stop(&mut self, queue: &Queue) {
        queue.stop();
    }

    fn is_stopping(&self, queue: &Queue) -> bool {
        !queue.is_quiescent()
    }

    fn destroy(&mut self, _: Queue) {}

    fn unfreed(&self) -> usize {
        self.rail.tracker().unfreed()
    }
}

impl Drop for Udapl {
    fn drop(&mut self) {
        if !library::is_inherited() {
            // An adapter that has gone is dropped in the event loop, which must not wait.
            let is_gone = self.port == PortState::Gone;
            self.rail.close(if is_gone { Duration::ZERO } else { CLOSE_TIMEOUT });
        }
    }
}

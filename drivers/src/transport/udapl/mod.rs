//! The uDAPL driver's adapter, on DAT 2.0.
//!
//! Posting and polling happen in the caller's thread. Whatever may block does not: a thread for each
//! open adapter takes its connection events, and short-lived ones accept and end connections.

mod address;
mod dat;
mod device;
mod endpoint;
mod ledger;
mod library;
mod mailbox;
mod memory;
mod news;
mod queue;
mod registry;
mod retire;
mod site;
mod sockets;
mod switchboard;
mod system;

use std::convert::Infallible;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use rerail_core::Access;
use rustix::event::epoll::EventFlags;

use self::address::{Address, Provider};
use self::device::Device;
use self::mailbox::Port;
use self::memory::Registration;
use self::news::Caller;
use self::queue::Queue;
use self::registry::Entry;
use self::site::Site;
use crate::poller::Poller;
use crate::transport::rdma::adapter::{
    Adapter, Completion, Interest, Key, Limits, Nearness, News, Piece, Receives, Work,
};
use crate::{Error, FoundRail, RdmaSettings};

/// How long closing a rail waits for its endpoints to be freed.
const CLOSING: Duration = Duration::from_secs(2);

pub(crate) struct Udapl {
    site: Arc<Site>,
    address: Address,
    subnet: Option<Ipv4Net>,
    port: Port,
}

impl Adapter for Udapl {
    const NAME: &'static str = "udapl";
    const NUMBER: u8 = 4;

    type Queue = Queue;
    /// libdapl does not say which endpoint a shared receive was for.
    type Shared = Infallible;
    type Registration = Registration;
    type Caller = Caller;

    fn find(
        _: &RdmaSettings,
        interest: &dyn Fn(&str) -> Interest,
    ) -> Result<Vec<FoundRail>, Error> {
        registry::find(interest).map_err(Error::system("read DAT's registry"))
    }

    fn open(
        name: &str,
        former: Option<&[u8]>,
        _: &RdmaSettings,
        poller: &Poller,
        token: u64,
    ) -> io::Result<Self> {
        let device = Device::open(&Entry::of_rail(name)?)?;
        let facts = device.query()?;
        let host = match (registry::unfit(&facts), facts.host) {
            (None, Some(host)) => host,
            (problem, _) => return Err(io::Error::other(problem.unwrap_or_default())),
        };
        let former = former.and_then(Address::from_bytes).map(|former| former.qualifier);
        let site = Arc::new(Site::open(device, former)?);
        let port = site.device().board.port();
        if port == Port::Gone {
            return Err(io::Error::other("its adapter has failed or gone"));
        }
        let subnet = match facts.provider {
            Provider::Cma => system::subnet_of_address(host),
            _ => facts.port.and_then(|port| system::subnet_of_port(&facts.device, &port)),
        };
        let (provider, qualifier) = (facts.provider, site.qualifier);
        let address = Address { provider, host, qualifier, port: subnet.map(|it| it.addr()) };
        poller.add(&site.mailbox.bell, token, EventFlags::IN)?;
        Ok(Self { site, address, subnet, port })
    }

    fn close(&mut self, poller: &Poller) {
        poller.remove(&self.site.mailbox.bell);
    }

    fn describe(address: &[u8]) -> Option<String> {
        Some(format!("udapl:{}", Address::from_bytes(address)?))
    }

    fn address(&self) -> Vec<u8> {
        self.address.to_bytes()
    }

    fn nearness(&self, address: &[u8], same_host: bool) -> Option<Nearness> {
        self.address.nearness(self.subnet, Address::from_bytes(address)?, same_host)
    }

    fn limits(&self) -> Limits {
        let facts = &self.site.device().facts;
        let max_transfer = facts.max_transfer.min(facts.max_region);
        Limits {
            depth: facts.depth,
            shared_depth: 0,
            max_transfer,
            immediate: facts.immediate,
            acknowledges: !system::is_iwarp(&facts.device),
        }
    }

    fn is_up(&self) -> bool {
        self.port == Port::Up
    }

    fn register(&self, start: NonNull<u8>, len: usize, access: Access) -> io::Result<Registration> {
        self.site.zone.register(start, len, access)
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
        Queue::new(&self.site, key, sends, receives)
    }

    fn dial(&mut self, queue: &Queue, address: &[u8], private: &[u8]) -> io::Result<()> {
        let address =
            Address::from_bytes(address).filter(|far| far.provider == self.address.provider);
        queue.dial(address.ok_or(io::ErrorKind::InvalidInput)?, private)
    }

    fn accept(&mut self, queue: &Queue, caller: Caller, private: &[u8]) -> io::Result<()> {
        queue.accept(caller.request, caller.reads, private)
    }

    fn reject(&mut self, _: Caller) {}

    /// DAT cannot hold RDMA back until now. Only the keys, which a stranger is never told, keep one out.
    fn admit(&mut self, queue: &Queue) -> io::Result<u32> {
        Ok(queue.reads().min(self.site.ledger().accounts[queue.endpoint.account].far_reads))
    }

    #[inline]
    unsafe fn post(&mut self, queue: &Queue, work: &[Work]) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { queue.post(work) }
    }

    #[inline]
    unsafe fn post_receives(
        &mut self,
        to: Receives<'_, Self>,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()> {
        match to {
            // SAFETY: the caller's promise.
            Receives::Own(queue) => unsafe { queue.post_receives(pieces) },
            Receives::Shared(&never) => match never {},
        }
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> bool {
        let mut ledger = self.site.ledger();
        ledger.collect();
        let any = !ledger.ready.is_empty();
        if any {
            ledger.notify(false);
            completions.append(&mut ledger.ready);
        }
        any
    }

    #[inline]
    fn hear(&mut self, _: Duration, ready: bool, news: &mut Vec<News<Caller>>) {
        if ready {
            self.site.answer_bell();
        }
        news.extend(self.site.mailbox.take().into_iter().filter_map(|letter| self.read(letter)));
    }

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn arm(&mut self) -> bool {
        self.site.ledger().notify(true)
    }

    fn stop(&mut self, queue: &Queue) {
        queue.stop();
    }

    fn is_stopping(&self, queue: &Queue) -> bool {
        !self.site.ledger().accounts[queue.endpoint.account].quiet
    }

    fn destroy(&mut self, _: Queue) {}

    fn unfreed(&self) -> usize {
        self.site.ledger().accounts.iter().filter(|(_, account)| account.key.is_none()).count()
    }
}

impl Drop for Udapl {
    fn drop(&mut self) {
        if !library::is_inherited() {
            // An adapter that has gone is dropped in the event loop.
            self.site.close(if self.port == Port::Gone { Duration::ZERO } else { CLOSING });
        }
    }
}

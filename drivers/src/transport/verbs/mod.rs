//! The verbs adapter: one port of an InfiniBand or RoCE device, through libibverbs.

mod address;
mod chains;
mod completions;
mod datagrams;
mod devices;
mod dialling;
mod events;
mod objects;
mod paths;
mod queue_pair;

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;
use ipnet::IpNet;
use rerail_core::Access;
use rustix::event::epoll::EventFlags;

use self::address::Address;
use self::chains::Chains;
use self::completions::Completions;
use self::datagrams::Datagrams;
use self::dialling::{Caller, Dialling};
use self::objects::{Domain, Region, SharedQueue};
use self::paths::Paths;
use self::queue_pair::QueuePair;
use crate::poller::Poller;
use crate::transport::rdma::adapter::{
    Adapter, Completion, Interest, Key, Limits, Nearness, News, Piece, Receives, Work,
};
use crate::{Error, FoundRail, RdmaSettings};

/// The most that is asked to go inline. More makes every work request larger.
const INLINE: u32 = 128;

/// The most reads under way on one connection, if the adapter allows so many.
const READS: i32 = 16;

pub(crate) struct Queue {
    pair: Arc<QueuePair>,
    key: Key,
    /// The name of its end of the dial, once it has one.
    call: Cell<Option<u64>>,
}

pub(crate) struct Verbs {
    dialling: Dialling,
    completions: Completions,
    chains: Chains,
    domain: Arc<Domain>,
    port: u8,
    /// See [`Device::listing`](devices::Device::listing).
    listing: PathBuf,
    settings: RdmaSettings,
    limits: Limits,
    inline: u32,
    subnet: Option<IpNet>,
    up: bool,
    /// When to look at a port that is down.
    look_at: Option<Duration>,
    /// Why it is of no more use, and whether the driver has been told.
    failure: Option<(io::Error, bool)>,
    now: Duration,
}

impl Verbs {
    fn note(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert((error, false));
        }
    }
}

impl Adapter for Verbs {
    const NAME: &'static str = "verbs";
    const NUMBER: u8 = 3;
    const REFUSES: bool = false;

    type Queue = Queue;
    type Shared = Arc<SharedQueue>;
    type Registration = Region;
    type Caller = Caller;

    fn find(
        settings: &RdmaSettings,
        interest: &dyn Fn(&str) -> Interest,
    ) -> Result<Vec<FoundRail>, Error> {
        let is_named = &|name: &str| interest(name) == Interest::Named;
        Ok(devices::with_devices(|all| {
            all.iter().flat_map(|device| device.rails(settings, is_named)).collect()
        }))
    }

    /// Its address holds the number of a queue pair, which the adapter chooses.
    fn open(
        name: &str,
        _: Option<&[u8]>,
        settings: &RdmaSettings,
        poller: &Poller,
        token: u64,
    ) -> io::Result<Self> {
        let (context, port, listing) = devices::open(name)?;
        let (device, state) = (context.attributes()?, context.port(port, settings)?);
        let domain = Arc::new(Domain::new(context)?);
        let reads = READS.min(device.max_qp_rd_atom).min(device.max_qp_init_rd_atom) as u8;
        let source = state.source.filter(|_| state.active);
        let dialling = Dialling::new(
            Datagrams::new(&domain, port)?,
            Paths::new(&domain, port, settings),
            state.source,
            reads,
        );
        domain.event_sources().try_for_each(|source| poller.add(source, token, EventFlags::IN))?;
        // One completion queue must hold a send queue and a receive queue.
        let most = |work: i32| work.min(device.max_cqe / 2).max(0) as u32;
        Ok(Self {
            dialling,
            completions: Completions::new(device.max_cqe as u32),
            chains: Chains::default(),
            domain,
            port,
            listing,
            settings: settings.clone(),
            limits: Limits {
                depth: most(device.max_qp_wr),
                shared_depth: if device.max_srq > 0 { most(device.max_srq_wr) } else { 0 },
                max_transfer: state.max_message,
                immediate: true,
                acknowledges: true,
            },
            inline: INLINE,
            subnet: state.source.and_then(|source| source.subnet()),
            up: source.is_some(),
            look_at: source.is_none().then_some(Duration::ZERO),
            failure: None,
            now: Duration::ZERO,
        })
    }

    fn close(&mut self, poller: &Poller) {
        self.domain.event_sources().for_each(|source| poller.remove(source));
    }

    fn describe(address: &[u8]) -> Option<String> {
        Address::decode(address).map(|address| format!("verbs at {}", address.route))
    }

    fn address(&self) -> Vec<u8> {
        self.dialling.address()
    }

    fn nearness(&self, address: &[u8], same_host: bool) -> Option<Nearness> {
        self.dialling.source?.route.nearness(
            self.subnet,
            Address::decode(address)?.route,
            same_host,
        )
    }

    #[inline]
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_up(&self) -> bool {
        self.up
    }

    fn register(&self, start: NonNull<u8>, len: usize, access: Access) -> io::Result<Region> {
        Region::new(&self.domain, start, len, access)
    }

    fn create_shared(&mut self, depth: u32) -> io::Result<Self::Shared> {
        SharedQueue::new(self.completions.claim(&self.domain, depth)?).map(Arc::new)
    }

    fn create(
        &mut self,
        key: Key,
        sends: u32,
        receives: u32,
        shared: Option<&Self::Shared>,
    ) -> io::Result<Queue> {
        let receives = if shared.is_some() { 0 } else { receives };
        let room = self.completions.claim(&self.domain, sends + receives)?;
        let pair = QueuePair::new(
            sys::ibv_qp_type::IBV_QPT_RC,
            room,
            sends,
            receives,
            shared,
            self.inline,
        )?;
        self.inline = pair.inline;
        pair.initialise(self.port)?;
        self.completions.keys.insert(pair.number, key);
        Ok(Queue { pair: Arc::new(pair), key, call: Cell::new(None) })
    }

    fn dial(&mut self, queue: &Queue, address: &[u8], private: &[u8]) -> io::Result<()> {
        let to = Address::decode(address).ok_or(io::ErrorKind::AddrNotAvailable)?;
        queue.call.set(Some(self.dialling.dial(self.now, queue.key, &queue.pair, to, private)?));
        Ok(())
    }

    fn accept(&mut self, queue: &Queue, caller: Caller, private: &[u8]) -> io::Result<()> {
        queue.call.set(Some(self.dialling.accept(queue.key, &queue.pair, caller, private)?));
        Ok(())
    }

    fn reject(&mut self, caller: Caller) {
        self.dialling.reject(caller);
    }

    fn admit(&mut self, queue: &Queue) -> io::Result<u32> {
        queue.pair.admit().map(|()| queue.call.get().map_or(0, |call| self.dialling.reads(call)))
    }

    fn lands_in_order(&self, queue: &Queue) -> bool {
        queue.pair.lands_in_order()
    }

    #[inline]
    unsafe fn post(&mut self, queue: &Queue, work: &[Work]) -> io::Result<()> {
        // SAFETY: the chain has just been made, and the caller answers for the memory.
        unsafe { queue.pair.post(self.chains.sends(work, queue.pair.inline)) }
    }

    #[inline]
    unsafe fn post_receives(
        &mut self,
        to: Receives<'_, Self>,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()> {
        let chain = self.chains.receives(pieces);
        match to {
            // SAFETY: as in `post`.
            Receives::Own(queue) => unsafe { queue.pair.post_receives(chain) },
            // SAFETY: the same.
            Receives::Shared(shared) => unsafe { shared.post(chain) },
        }
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> bool {
        self.completions.poll(completions).unwrap_or_else(|error| {
            self.note(Err(error));
            false
        })
    }

    #[inline]
    fn hear(&mut self, now: Duration, ready: bool, news: &mut Vec<News<Caller>>) {
        self.now = now;
        if ready {
            let taken = self.take_events(news);
            self.note(taken);
        }
        if self.look_at.take_if(|due| now >= *due).is_some() {
            let looked = self.look_at_port(news);
            self.note(looked);
        }
        if self.dialling.due.is_some_and(|due| now >= due) {
            self.dialling.request(now);
        }
        if let Some((error, told @ false)) = &mut self.failure {
            tracing::debug!(%error, "an adapter is of no more use");
            news.push(News::Gone);
            *told = true;
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let untold = matches!(self.failure, Some((_, false))).then_some(Duration::ZERO);
        [self.look_at, self.dialling.due, untold].into_iter().flatten().min()
    }

    fn arm(&mut self) -> bool {
        let armed = self.completions.arm();
        self.note(armed);
        self.failure.is_none()
    }

    fn stop(&mut self, queue: &Queue) {
        queue.pair.stop();
        queue.call.take().inspect(|&call| self.dialling.hang_up(call));
    }

    fn destroy(&mut self, queue: Queue) {
        self.completions.keys.remove(&queue.pair.number);
    }
}

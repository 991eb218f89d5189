//! What the verbs and uDAPL drivers share: all but their [`Adapter`].
//!
//! A rail is a [`Port`], and a connection is a channel on it. Frames are copied to packets in
//! memory of our own, so an adapter touches the buffer of a request only to put or get.

pub(crate) mod adapter;
pub(crate) mod block;
mod cache;
mod channel;
mod connecting;
mod counters;
mod fencing;
mod loss;
mod outbox;
mod packet;
mod packets;
mod pairing;
mod pool;
mod port;
mod private_data;
mod rails;
mod regions;
mod ring;
mod search;
pub(crate) mod selection;
mod send_queue;
mod sizes;
mod staging;
pub(crate) mod sysfs;
mod unmaps;

use std::time::Duration;

use rerail_core::{Cause, Connection, Event, Fault, InlineFrame, PeerId, RailId, RegionId};

use self::adapter::Adapter;
use self::counters::Counters;
use self::pairing::Pairs;
use self::port::Port;
use self::rails::Rail;
use self::search::Search;
use crate::card::Routes;
use crate::driver::{Driver, Host, Inlined, Interest};
use crate::{Config, Error, FoundRail, JobKey, RailSpec, RdmaSettings};

pub(crate) struct Rdma<A: Adapter> {
    /// The place of each is its token.
    rails: Vec<Rail<A>>,
    /// How many share the limit on locked memory.
    rail_count: usize,
    settings: RdmaSettings,
    key: JobKey,
    /// How long a caller has to prove itself.
    patience: Duration,
    /// These select the rails, those that come later too.
    specs: Vec<RailSpec>,
    /// This is `None` while the driver is not open.
    search: Option<Search>,
    counters: Counters,
}

fn ports<A: Adapter>(rails: &mut [Rail<A>]) -> impl Iterator<Item = &mut Port<A>> {
    rails.iter_mut().filter_map(|rail| rail.port.as_mut())
}

impl<A: Adapter> Rdma<A> {
    /// A driver with no rails yet.
    pub fn new(config: &Config) -> Self {
        Self {
            rails: Vec::new(),
            rail_count: 0,
            settings: config.rdma.clone(),
            key: config.key.clone().unwrap_or_default(),
            patience: config.settings.patience,
            specs: Vec::new(),
            search: None,
            counters: Counters::default(),
        }
    }

    fn ports(&self) -> impl Iterator<Item = &Port<A>> {
        self.rails.iter().filter_map(|rail| rail.port.as_ref())
    }

    fn pairs(&self, host: &Host, routes: &Routes) -> Pairs {
        let same_host = host.is_near(routes);
        let candidates = self.ports().flat_map(|port| {
            host.rails_in(routes).filter_map(move |(rail, address)| {
                Some((port.adapter.distance(address, same_host)?, (port.id, rail)))
            })
        });
        pairing::pair(candidates.collect())
    }
}

impl<A: Adapter> Driver for Rdma<A> {
    fn name(&self) -> &'static str {
        A::NAME
    }

    fn number(&self) -> u8 {
        A::NUMBER
    }

    fn find(&self, specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        self.find_rails(specs)
    }

    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        self.open_rails(host, specs)
    }

    fn release(&mut self, host: &mut Host) {
        self.release_rails(host);
    }

    fn describe(&self, address: &[u8]) -> Option<String> {
        A::describe(address)
    }

    fn share_device(&self, one: &[u8], other: &[u8]) -> bool {
        A::share_port(one, other)
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        self.pairs(host, routes).chosen
    }

    fn spare_pairs(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        self.pairs(host, routes).spare
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) {
        let Some(address) = host.address_of(peer, remote).map(<[u8]>::to_vec) else {
            host.explain(connection, "the peer does not list that rail now");
            return host.report(Event::Failed(connection, Fault::Refused));
        };
        let dialled = match ports(&mut self.rails).find(|port| port.id == local) {
            Some(port) => port.connect(host, connection, peer, &address),
            None => Err("its adapter has gone".into()),
        };
        if let Err(cause) = dialled {
            host.explain(connection, cause);
            host.report(Event::Failed(connection, Fault::Broken));
        }
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if !ports(&mut self.rails)
            .any(|port| port.restart(host, connection, cause, &mut self.counters))
        {
            host.report(Event::Fenced(connection));
        }
    }

    fn check(&mut self, host: &mut Host, connection: Connection) {
        ports(&mut self.rails).for_each(|port| port.check(host, connection, &mut self.counters));
    }

    fn withdraw(&mut self, _: &mut Host, region: RegionId) {
        ports(&mut self.rails).for_each(|port| port.regions.withdraw(region));
    }

    fn pull(&mut self, _: &mut Host, connection: Connection) {
        for port in ports(&mut self.rails) {
            if let Some(key) = port.keys.get(connection) {
                return port.pull(key);
            }
        }
    }

    fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        let queued = ports(&mut self.rails).any(|port| port.send_inline(frame, payload));
        self.counters.frames += u64::from(queued);
        if queued { Inlined::Queued } else { Inlined::Refused }
    }

    fn flush(&mut self, host: &mut Host) {
        ports(&mut self.rails).for_each(|port| port.flush(host, &mut self.counters));
    }

    fn ready(&mut self, _: &mut Host, token: u64, _: Interest) {
        if let Some(port) = self.rails.get_mut(token as usize).and_then(|rail| rail.port.as_mut()) {
            port.ready = true;
        }
    }

    fn is_polled(&self) -> bool {
        self.ports().any(|port| !port.channels.is_empty())
    }

    fn poll(&mut self, host: &mut Host) -> bool {
        ports(&mut self.rails).fold(false, |any, port| port.poll(host, &mut self.counters) | any)
    }

    fn arm(&mut self, _: &mut Host) -> bool {
        ports(&mut self.rails).all(Port::arm)
    }

    fn deadline(&self) -> Option<Duration> {
        let search = self.search.as_ref().map(Search::deadline);
        self.ports().filter_map(|port| port.deadline(self.patience)).chain(search).min()
    }

    fn tick(&mut self, host: &mut Host) {
        ports(&mut self.rails).for_each(|port| port.tick(host, self.patience, &mut self.counters));
        self.follow_adapters(host);
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let sum = |of: fn(&Port<A>) -> usize| self.ports().map(of).sum::<usize>() as u64;
        let held = [
            ("queues", sum(|port| port.channels.len() + port.adapter.unfreed())),
            (
                "shared_queues",
                sum(|port| port.pools.iter().filter(|(_, pool)| pool.shared().is_some()).count()),
            ),
            (
                "rings",
                sum(|port| {
                    port.channels.iter().filter(|(_, channel)| channel.ring.is_some()).count()
                }),
            ),
            ("exposed", sum(|port| port.regions.held().0)),
            ("cached", sum(|port| port.regions.held().1)),
        ];
        [&self.counters.named()[..], &held].concat()
    }
}

//! A hub and its peers, polled in turn by one thread, with traffic that checks itself.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rerail_drivers::{
    Completed, Config, Endpoint, Envelope, LinkReport, LinkState, Message, PeerId, Request,
    Selector,
};

use crate::guest;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Inline, in a ring's slot, in one packet, in several, and by rendezvous.
const LENGTHS: [usize; 11] = [8, 70_000, 0, 900, 40, 5000, 200_000, 16, 20_000, 1, 33_000];
const WINDOW: usize = 6;

/// Bytes that differ with `seed`, up to 16 MiB.
pub fn pattern(seed: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; (1 << 20) + 13];
        rand_pcg::Pcg64Mcg::seed_from_u64(1).fill_bytes(&mut noise);
        noise.repeat(17)
    });
    &NOISE[(seed * 4099 % (1 << 20)) as usize..][..len]
}

fn payload(number: u64) -> &'static [u8] {
    pattern(number, LENGTHS[number as usize % LENGTHS.len()])
}

/// Numbered messages from one end to another.
struct Stream {
    /// The sender and the receiver, each with its name for the other.
    from: (usize, PeerId),
    to: (usize, PeerId),
    sends: VecDeque<Request<()>>,
    receives: VecDeque<Request<Envelope>>,
    started: u64,
    delivered: u64,
}

impl Stream {
    fn advance(&mut self, ends: &mut [Endpoint], flowing: bool) {
        let [from, to] = ends.get_disjoint_mut([self.from.0, self.to.0]).unwrap();
        while self.sends.front().is_some_and(|send| from.is_complete(send)) {
            assert_eq!(from.wait(self.sends.pop_front().unwrap()).result, Ok(()));
        }
        while self.receives.front().is_some_and(|receive| to.is_complete(receive)) {
            let received = to.wait(self.receives.pop_front().unwrap());
            assert_eq!(received.result.map(|envelope| envelope.tag), Ok(self.delivered));
            let (found, right) = (received.bytes(), payload(self.delivered));
            let wrong = || (0..right.len()).filter(|&at| found.get(at) != right.get(at));
            assert!(
                found == right,
                "message {} to end {} has changed from byte {:?} to {:?}, and {} of those are 0",
                self.delivered,
                self.to.0,
                wrong().next(),
                wrong().next_back(),
                wrong().filter(|&at| found.get(at) == Some(&0)).count()
            );
            self.delivered += 1;
        }
        while flowing && self.receives.len() < WINDOW {
            let (any_tag, bytes) =
                (Selector::new(self.to.1, 0).ignore(u64::MAX), payload(self.started));
            self.receives.push_back(to.receive(any_tag, vec![0; bytes.len()]).unwrap());
            self.sends.push_back(
                from.send(Message::new(self.from.1, self.started), bytes.to_vec()).unwrap(),
            );
            self.started += 1;
        }
    }
}

pub struct Job {
    /// The hub, and then its peers.
    pub ends: Vec<Endpoint>,
    /// For each peer: from the hub, and back.
    streams: Vec<Stream>,
    pub flowing: bool,
}

impl Job {
    /// With traffic flowing, and every link up.
    pub fn new(hub: Config, peers: &[Config]) -> Self {
        let mut job = Self::start(hub, peers);
        job.deliver(2);
        job.until_all_links_work();
        job
    }

    /// With traffic that will flow once a link is up.
    pub fn start(hub: Config, peers: &[Config]) -> Self {
        let (mut ends, mut streams) = (vec![Endpoint::open(hub).unwrap()], Vec::new());
        for config in peers {
            let mut peer = Endpoint::open(config.clone()).unwrap();
            let sides = [
                (0, ends[0].add_peer(&peer.card()).unwrap()),
                (ends.len(), peer.add_peer(&ends[0].card()).unwrap()),
            ];
            for [from, to] in [sides, [sides[1], sides[0]]] {
                let (sends, receives) = Default::default();
                streams.push(Stream { from, to, sends, receives, started: 0, delivered: 0 });
            }
            ends.push(peer);
        }
        Self { ends, streams, flowing: true }
    }

    /// The hub's name for its first peer, and that one's for the hub.
    pub fn names(&self) -> (PeerId, PeerId) {
        (self.streams[0].from.1, self.streams[0].to.1)
    }

    pub fn turn(&mut self) {
        self.ends.iter_mut().for_each(Endpoint::poll);
        self.streams.iter_mut().for_each(|stream| stream.advance(&mut self.ends, self.flowing));
        if !self.flowing {
            std::thread::yield_now();
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            let dump = || {
                self.ends.iter().map(|end| {
                    format!("{}{:?}\n", end.dump(), end.driver_counters().collect::<Vec<_>>())
                })
            };
            assert!(began.elapsed() < PATIENCE, "never: {what}\n{}", dump().collect::<String>());
            self.turn();
        }
    }

    /// Until each stream has delivered so many more.
    #[track_caller]
    pub fn deliver(&mut self, messages: u64) {
        let goals: Vec<_> = self.streams.iter().map(|stream| stream.delivered + messages).collect();
        self.until("messages arrive", |job| {
            job.streams.iter().zip(&goals).all(|(stream, &goal)| stream.delivered >= goal)
        });
    }

    /// Stops the traffic, and waits for what is under way. Nothing more may have come.
    #[track_caller]
    pub fn settle(&mut self) {
        self.flowing = false;
        self.until("all complete", |job| {
            job.streams.iter().all(|stream| stream.sends.is_empty() && stream.receives.is_empty())
        });
        for end in &mut self.ends {
            assert_eq!(end.probe(Selector::any_source(0).ignore(u64::MAX)), Ok(None));
        }
    }

    #[track_caller]
    pub fn finish<T: 'static>(&mut self, end: usize, request: Request<T>) -> Completed<T> {
        self.until("a request completes", |job| job.ends[end].is_complete(&request));
        self.ends[end].wait(request)
    }

    /// Makes a fault or a repair while the ends run, and says whether that succeeded.
    pub fn try_rail(&mut self, action: &str) -> bool {
        let mut child = guest::begin(action);
        self.until(action, |_| child.try_wait().unwrap().is_some());
        child.wait().unwrap().success()
    }

    pub fn rail(&mut self, action: &str) {
        assert!(self.try_rail(action), "rail {action}");
    }

    /// The hub's links on its rail whose name has `part` in it.
    pub fn links(&self, part: &str) -> Vec<LinkReport> {
        let hub = &self.ends[0];
        let links = hub.peers().flat_map(|peer| hub.links(peer));
        links.filter(|link| hub.rail_name(link.local).unwrap().contains(part)).collect()
    }

    /// The payload that those have moved.
    pub fn bytes(&self, part: &str) -> u64 {
        self.links(part)
            .iter()
            .map(|link| link.counters.bytes_sent + link.counters.bytes_received)
            .sum()
    }

    #[track_caller]
    pub fn until_all_links_work(&mut self) {
        self.until("all links work", |job| {
            let mut links =
                job.ends.iter().flat_map(|end| end.peers().flat_map(|peer| end.links(peer)));
            links.all(|link| matches!(link.state, LinkState::Carrying | LinkState::Standby))
        });
    }

    /// Waits for a link on the hub's rail whose name has `part` in it, and has that rail carry all the
    /// traffic for a while. Left to itself, the first link that has room may take everything.
    #[track_caller]
    pub fn deliver_over(&mut self, part: &str) {
        self.until("the rail has a link", |job| {
            job.links(part).iter().any(|link| link.state == LinkState::Carrying)
        });
        let others = self.ends[0].rails().filter(|(_, name)| !name.contains(part));
        let others: Vec<_> = others.map(|(rail, _)| rail).collect();
        others.iter().for_each(|&rail| self.ends[0].map_out(rail, None).unwrap());
        let before = self.bytes(part);
        self.deliver(22);
        assert!(self.bytes(part) > before + 300_000);
        others.iter().for_each(|&rail| self.ends[0].map_in(rail, None).unwrap());
    }

    /// A counter of the drivers, over all ends.
    pub fn counter(&self, name: &str) -> u64 {
        let counters = self.ends.iter().flat_map(Endpoint::driver_counters);
        counters
            .filter(|counter| counter.1 == name)
            .map(|counter| counter.2)
            .reduce(|sum, one| sum + one)
            .expect(name)
    }
}

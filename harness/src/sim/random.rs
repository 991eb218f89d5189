//! Making a scenario from a seed. Each seed draws its own mix, so that rare settings meet often.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::{MAX_HEADER, Methods, Rail, SendFlags, Settings};

use super::scenario::{
    Direction, Fault, FaultKind, Frame, Network, Peer, Port, Rails, Receive, Request, Scenario,
    Send, Step, Tables, Trigger,
};

const MEGABYTE: u64 = 1_000_000;

impl Scenario {
    /// The peers, rails, calls and faults that belong to a seed.
    pub fn random(seed: u64) -> Self {
        let scenario = Self { seed, ..Self::default() };
        Generator { rng: Pcg64Mcg::seed_from_u64(seed), scenario, bursts: Vec::new() }.generate()
    }
}

struct Generator {
    rng: Pcg64Mcg,
    scenario: Scenario,
    /// The times around which calls and faults gather.
    bursts: Vec<Duration>,
}

impl Generator {
    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.random_ratio(1, chances)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit as u32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn micros(&mut self, choices: &[u64]) -> Duration {
        Duration::from_micros(self.pick(choices))
    }

    /// Up to one of `limits`, in microseconds.
    fn up_to(&mut self, limits: &[u64]) -> Duration {
        let limit = self.pick(limits);
        Duration::from_nanos(self.rng.random_range(0..=limit * 1000))
    }

    fn moment(&mut self) -> Duration {
        let burst = self.below(self.bursts.len());
        self.bursts[burst] + self.up_to(&[0, 300, 2000, 10_000])
    }

    fn peer(&mut self) -> usize {
        self.below(self.scenario.peers.len())
    }

    fn other_than(&mut self, peer: usize) -> usize {
        let peers = self.scenario.peers.len();
        (peer + 1 + self.below(peers - 1)) % peers
    }

    fn generate(mut self) -> Scenario {
        self.scenario.tables = if self.one_in(5) { Tables::Fixed } else { Tables::Growable };
        self.scenario.audit = self.one_in(3);
        self.scenario.observe = self.one_in(3);
        let mut methods = Vec::new();
        for _ in 0..self.pick(&[1, 2, 2, 2, 3, 3]) {
            let network = self.network();
            let rdma = [Methods::empty(), Methods::PUT, Methods::GET, Methods::all()];
            let class = self.pick(&[0, 1, 1, 1]);
            methods.push((if network.stream { Methods::empty() } else { self.pick(&rdma) }, class));
            self.scenario.rails.push(network);
        }
        for _ in 0..self.pick(&[2, 2, 2, 3, 3, 4, 5]) {
            self.add_peer(&methods);
        }
        if self.one_in(8) {
            // Only a timeout tells the others when this one is gone.
            for peer in &mut self.scenario.peers {
                peer.settings.peer_timeout.get_or_insert(Duration::from_secs(20));
            }
            let peer = self.peer();
            self.scenario.peers[peer].settings.listens = false;
        }
        let mut at = Duration::ZERO;
        for _ in 0..self.pick(&[1, 2, 3]) {
            self.bursts.push(at);
            at += self.up_to(&[20_000, 20_000, 500_000, 6_000_000]);
        }
        for _ in 0..self.pick(&[1, 4, 12, 30, 60]) {
            self.add_messages();
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 1, 2]) {
            let (at, peer) = (self.moment(), self.peer());
            let to = self.one_in(2).then(|| self.other_than(peer));
            let timeout = self.micros(&[0, 2000, 100_000, 3_000_000]);
            self.scenario.call(at, peer, 1, Request::Close(to, timeout));
        }
        // One that does not listen could not be told of a new meeting.
        if self.scenario.peers.iter().all(|peer| peer.settings.listens) {
            for _ in 0..self.pick(&[0, 0, 0, 0, 0, 1, 1, 3]) {
                self.add_removal();
            }
        }
        for _ in 0..self.pick(&[0, 0, 0, 1, 2, 4]) {
            self.add_order();
        }
        for _ in 0..self.pick(&[0, 1, 2, 3, 5, 8, 12]) {
            self.add_fault();
        }
        if self.one_in(6) {
            let kind = self.pick(&[FaultKind::Kill, FaultKind::Restart, FaultKind::Restart]);
            let fault = Fault { flaps: 0, ..self.fault(kind) };
            self.scenario.faults.push(fault);
        }
        self.scenario
    }

    fn network(&mut self) -> Network {
        let stream = self.one_in(3);
        let slowest = if stream { 20 } else { 200 };
        let retry_time = self.micros(&[1000, 100_000, 5_000_000]);
        Network {
            stream,
            latency: self.micros(&[1, 5, 25, 100, 400]),
            bandwidth: self.pick(&[slowest, 200, 1000, 10_000]) * MEGABYTE,
            room: self.pick(&[1, 2, 8, 64, 1024]),
            socket_buffer: self.pick(&[64 << 10, 4 << 20]),
            fence_time: self.micros(&[0, 0, 100, 3000, 40_000]),
            completion_time: self.micros(&[0, 0, 0, 10, 300]),
            retry_time: self.one_in(2).then_some(retry_time),
            vouches: stream ^ self.one_in(5),
        }
    }

    fn settings(&mut self) -> Settings {
        let mut settings = Settings::default();
        settings.refusal_timeout = self.micros(&[3_000_000, 3_000_000, 10_000_000, 60_000_000]);
        if self.one_in(4) {
            return settings;
        }
        settings.eager_limit = self.pick(&[0, 64, 1024, 4096, 32 << 10]);
        settings.leading_bytes = self.pick(&[0, 16, 4096]);
        settings.chunk_size = self.pick(&[1000, 4096, 16 << 10, 1 << 20]);
        settings.flight_limit = settings.chunk_size * self.pick(&[1, 3, 8, 64]);
        settings.pipeline_depth = self.pick(&[1, 2, 5, 256, 256]);
        settings.max_requests = self.pick(&[2, 3, 5, 16, 1 << 20, 1 << 20]);
        settings.unmatched_messages = self.pick(&[2, 3, 8, 40, 1 << 18, 1 << 18]);
        settings.unmatched_bytes = self.pick(&[0, 100, 10_000, 200_000, 64 << 20]);
        settings.idle_timeout = self.micros(&[5000, 300_000, 2_000_000]);
        settings.patience = self.micros(&[2_000_000, 60_000_000]);
        settings.peer_timeout = self.one_in(8).then(|| self.micros(&[4_000_000, 20_000_000]));
        settings
    }

    /// `rails` has the methods and the class that most ports on each rail have.
    fn add_peer(&mut self, rails: &[(Methods, u8)]) {
        let (settings, mut ports) = (self.settings(), Vec::new());
        for (rail, &(methods, class)) in rails.iter().enumerate() {
            // All peers share the first rail.
            if rail > 0 && self.one_in(12) {
                continue;
            }
            let mut terms = Rail::default();
            terms.window = self.pick(&[4, 5, 8, 32, 256, 256]);
            let least = settings.eager_limit + MAX_HEADER as u32;
            terms.max_frame = self.pick(&[least.max(1500), least + 8192, u32::MAX]);
            terms.max_rdma = self.pick(&[3000, 64 << 10, u32::MAX]);
            terms.methods = if self.one_in(10) { methods & Methods::PUT } else { methods };
            terms.class = class;
            terms.weight = self.pick(&[1, 1, 1, 2, 10, 255]);
            let place = self.below(ports.len() + 1);
            ports.insert(place, Port { rail, terms });
        }
        let reaction = self.micros(&[1, 1, 10, 100]);
        self.scenario.peers.push(Peer { settings, ports, reaction });
    }

    /// A length that is small, large, or next to a threshold of one of two peers.
    fn length(&mut self, peers: [usize; 2]) -> u64 {
        let peer = self.pick(&peers);
        let Settings { eager_limit, leading_bytes, chunk_size, .. } =
            self.scenario.peers[peer].settings;
        let chunk = chunk_size.min(64 << 10);
        let threshold = self.pick(&[1, 1024, eager_limit, leading_bytes, chunk + leading_bytes]);
        match self.below(8) {
            0..3 => (u64::from(threshold) + self.pick(&[0, 1, 2])).saturating_sub(1),
            3..5 => self.rng.random_range(0..200),
            5..7 => self.rng.random_range(0..50_000),
            _ => self.rng.random_range(0..400_000),
        }
    }

    /// One message or a flood, and most often the receives for it.
    fn add_messages(&mut self) {
        let from = self.peer();
        let to = if self.one_in(12) { from } else { self.other_than(from) };
        let len = self.length([from, to]);
        let times = if len < 5000 && self.one_in(8) { self.pick(&[3, 20, 100]) } else { 1 };
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SYNCHRONOUS, self.one_in(5));
        flags.set(SendFlags::COPIED, self.one_in(3));
        flags.set(SendFlags::READY, self.one_in(10));
        flags.set(SendFlags::NO_RDMA, self.one_in(10));
        let (context, tag) =
            (self.pick(&[0, 0, 0, 7]), self.pick(&[0, 1, 2, 3, 1 << 40, u64::MAX]));
        let data = self.one_in(3).then(|| self.rng.random());
        let at = self.moment();
        self.scenario.call(
            at,
            from,
            times,
            Request::Send(Send { to, context, tag, data, flags, len }),
        );
        if self.one_in(8) {
            let (soon, back) = (at + self.up_to(&[0, 0, 20, 1000]), self.pick(&[0, 0, 1, 5]));
            self.scenario.call(soon, from, 1, Request::CancelSend(back));
        }
        if context != 0 && self.one_in(3) {
            let (at, peer) = (self.moment(), self.pick(&[from, to]));
            self.scenario.call(at, peer, 1, Request::RemoveContext(context));
        }
        if self.one_in(10) {
            return;
        }
        let receive = Receive {
            from: (!self.one_in(4)).then_some(from),
            context,
            tag,
            ignore: self.pick(&[0, 0, 0, 0, 0, 1, 2, 3, 1 << 40, u64::MAX]),
            no_rdma: self.one_in(10),
            capacity: match self.below(8) {
                0 => self.length([from, to]),
                1 => len.saturating_sub(1),
                2..5 => len,
                _ => 400_000,
            },
        };
        let (nearby, any) = (at + self.up_to(&[1000]), self.moment());
        if self.one_in(4) {
            let (later, hold) = (at + self.up_to(&[1000, 20_000]), self.up_to(&[0, 1000, 500_000]));
            let request = self.pick(&[Request::Probe(receive), Request::Claim(receive, hold)]);
            self.scenario.call(later, to, times.min(3), request);
        }
        let posted = self.pick(&[Duration::ZERO, at, nearby, any]);
        self.scenario.call(posted, to, times, Request::Receive(receive));
        if self.one_in(8) {
            let (soon, back) =
                (posted.max(at) + self.up_to(&[0, 50, 1000]), self.pick(&[0, 0, 1, 5]));
            self.scenario.call(soon, to, 1, Request::CancelReceive(back));
        }
    }

    /// One end removes another, or both do, and perhaps adds it again before that has ended.
    fn add_removal(&mut self) {
        let (at, one) = (self.moment(), self.peer());
        let other = if self.one_in(10) { one } else { self.other_than(one) };
        for (peer, far) in [(one, other), (other, one)].into_iter().take(self.pick(&[1, 2])) {
            let (at, timeout) = (at + self.up_to(&[0, 2000]), self.micros(&[0, 2000, 100_000]));
            self.scenario.call(at, peer, 1, Request::Remove(far, timeout));
            if self.one_in(2) {
                let later = at + self.up_to(&[0, 2000, 200_000]);
                self.scenario.call(later, peer, 1, Request::Add(far));
            }
        }
    }

    fn add_order(&mut self) {
        use FaultKind::{MapOut, RemoveRail, Suspend};
        let (far, suspend) = (self.peer(), Suspend(self.micros(&[0, 2000, 100_000, 1_000_000])));
        let kind =
            self.pick(&[MapOut(None), MapOut(Some(far)), RemoveRail, suspend, suspend, suspend]);
        let mut fault = self.fault(kind);
        if kind == suspend && self.one_in(5) {
            (fault.lasts, fault.flaps) = (self.micros(&[4_000_000, 12_000_000]), 0);
        }
        self.scenario.faults.push(fault);
        if kind == suspend && self.one_in(4) {
            self.scenario.faults.push(Fault { peer: Some(far), ..fault });
        }
    }

    fn add_fault(&mut self) {
        use FaultKind::*;
        let direction = self.pick(&[Direction::In, Direction::Out, Direction::Both]);
        let cuts =
            [Down, Reset, Error, Hole(direction), Hole(direction), Stall(direction), Corrupt];
        let others =
            [Refuse, LoseHellos, DelayHellos, FailExpose, SlowFence, LateCompletions, Sleep];
        let kinds = if self.one_in(3) { others } else { cuts };
        let kind = self.pick(&kinds);
        let fault = self.fault(kind);
        self.scenario.faults.push(fault);
    }

    fn fault(&mut self, kind: FaultKind) -> Fault {
        let delay = self.up_to(&[0, 0, 20, 500]);
        let (step, skips) = match self.below(10) {
            8.. => (Step::Part, self.pick(&[2, 10, 50])),
            0..2 => (Step::Any, self.pick(&[30, 300, 1000])),
            2..4 => (Step::Frame(self.pick(Frame::ALL)), self.pick(&[1, 4, 20])),
            4 => (
                self.pick(&[Step::Read, Step::Frame(Frame::Written), Step::Frame(Frame::Chunk)]),
                20,
            ),
            _ => (self.pick(&[Step::Expose, Step::Dial, Step::Hello, Step::Fence, Step::Fence]), 6),
        };
        let at_step = Trigger::Step { step, skip: self.below(skips) as u64, delay };
        let timed = self.one_in(3);
        let rail = Rails::One(self.below(self.scenario.rails.len()));
        let near = if timed { rail } else { Rails::Triggering };
        let flaps = self.pick(&[0, 0, 0, 0, 0, 0, 2, 6]);
        let longest = if flaps > 0 { 300_000 } else { 8_000_000 };
        Fault {
            kind,
            trigger: if timed { Trigger::At(self.moment()) } else { at_step },
            peer: (timed || self.one_in(3)).then(|| self.peer()),
            rails: self.pick(&[near, near, near, rail, Rails::All]),
            lasts: self.up_to(&[200, 5000, 30_000, 30_000, 300_000, longest]),
            flaps,
        }
    }
}

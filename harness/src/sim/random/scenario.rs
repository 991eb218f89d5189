//! The rails and peers of a random run, and its mix of calls and faults.

use std::time::Duration;

use rerail_core::{MAX_HEADER, Methods, Rail, Settings};

use super::Generator;
use crate::sim::scenario::{Fault, FaultKind, Network, Peer, Port, Request, Scenario, Tables};

const MEGABYTE: u64 = 1_000_000;

impl Scenario {
    /// Generates the peers, rails, calls and faults that belong to a seed.
    pub fn random(seed: u64) -> Self {
        Generator::new(seed, &[]).generate(&[2, 2, 2, 3, 3, 4, 5], &[1, 4, 12, 30, 60])
    }

    /// Generates a short run of two peers for a fuzzer. Each byte makes one of the choices that a seed would.
    pub fn from_choices(choices: &[u8]) -> Self {
        Generator::new(0, choices).generate(&[2], &[1, 2, 4, 8])
    }
}

impl Generator {
    /// The numbers of peers and of messages are picked from the two lists.
    fn generate(mut self, peers: &[usize], messages: &[usize]) -> Scenario {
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
        for _ in 0..self.pick(peers) {
            self.add_peer(&methods);
        }
        if self.one_in(8) {
            // Only a timeout tells the others when a peer that does not listen is gone.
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
        for _ in 0..self.pick(messages) {
            self.add_messages();
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 1, 2]) {
            let (at, peer) = (self.moment(), self.peer());
            let to = self.one_in(2).then(|| self.other_than(peer));
            let timeout = self.micros(&[0, 2000, 100_000, 3_000_000]);
            self.scenario.call(at, peer, 1, Request::Close(to, timeout));
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 0, 1, 1, 3]) {
            self.add_removal();
        }
        for _ in 0..self.pick(&[0, 0, 0, 1, 2, 4]) {
            self.add_operator_fault();
        }
        for _ in 0..self.pick(&[0, 1, 2, 3, 5, 8, 12]) {
            self.add_fault();
        }
        for _ in 0..self.pick(&[0, 0, 1, 3]) {
            self.add_cut_in_chunk();
        }
        if self.one_in(6) {
            let kind = self.pick(&[FaultKind::Kill, FaultKind::Restart, FaultKind::Restart]);
            let fault = Fault { flaps: 0, ..self.fault(kind) };
            self.scenario.faults.push(fault);
        }
        if !self.one_in(3) {
            self.use_inline_sends();
        }
        if self.one_in(3) {
            self.add_path_faults();
        }
        if self.scenario.peers.len() > 2 && !self.one_in(3) {
            self.share_hosts();
        }
        if self.one_in(2) {
            self.vary_resources();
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
            keepalive_time: None,
            vouches: stream ^ self.one_in(5),
            tells_transit: false,
            inline_room: 0,
            keeps_acked: false,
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
            let mut capabilities = Rail::default();
            capabilities.window = self.pick(&[4, 5, 8, 32, 256, 256]);
            let least = settings.eager_limit + MAX_HEADER as u32;
            capabilities.max_frame = self.pick(&[least.max(1500), least + 8192, u32::MAX]);
            capabilities.max_rdma = self.pick(&[3000, 64 << 10, u32::MAX]);
            capabilities.methods = if self.one_in(10) { methods & Methods::PUT } else { methods };
            capabilities.class = class;
            capabilities.weight = self.pick(&[1, 1, 1, 2, 10, 255]);
            let index = self.below(ports.len() + 1);
            ports.insert(index, Port { rail, capabilities });
        }
        let reaction = self.micros(&[1, 1, 10, 100]);
        self.scenario.peers.push(Peer { reaction, ..Peer::new(settings, ports) });
    }
}

//! The calls that the applications make in a random run.

use std::time::Duration;

use rand::RngExt;
use rerail_core::{SendFlags, Settings};

use super::Generator;
use crate::sim::scenario::{Receive, Request, Send};

impl Generator {
    /// Draws a length that is small, large, or next to a threshold of one of two peers.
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

    /// Adds one message or a flood of them, and usually their receives.
    pub(super) fn add_messages(&mut self) {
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

    /// Has one peer remove another, or both remove each other. A peer may be added again before its
    /// removal has ended.
    pub(super) fn add_removal(&mut self) {
        let (at, one) = (self.moment(), self.peer());
        let other = if self.one_in(10) { one } else { self.other_than(one) };
        for (peer, remote) in [(one, other), (other, one)].into_iter().take(self.pick(&[1, 2])) {
            let (at, timeout) = (at + self.up_to(&[0, 2000]), self.micros(&[0, 2000, 100_000]));
            self.scenario.call(at, peer, 1, Request::Remove(remote, timeout));
            if self.one_in(2) {
                let later = at + self.up_to(&[0, 2000, 200_000]);
                self.scenario.call(later, peer, 1, Request::Add(remote));
            }
        }
    }
}

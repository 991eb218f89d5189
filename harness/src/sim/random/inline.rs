//! The inline sends of a random run.

use std::time::Duration;

use rand::RngExt;
use rerail_core::SendFlags;

use super::Generator;
use crate::sim::scenario::{
    Among, Direction, Fault, FaultKind, Peer, Receive, Request, Send, Trigger,
};
use crate::sim::step::{Frame, Step};

impl Generator {
    /// Lets the drivers of most rails take inline frames, and adds copied sends for them.
    pub(super) fn use_inline_sends(&mut self) {
        for rail in 0..self.scenario.rails.len() {
            let room = self.pick(&[0, 300, 5000, 1 << 20, 1 << 20, 1 << 20]);
            let keeps_acked = self.one_in(2);
            let network = &mut self.scenario.rails[rail];
            (network.inline_room, network.keeps_acked) = (room, keeps_acked);
        }
        // Most peers have some limit that would keep nearly every send from going inline.
        if !self.one_in(3) {
            for Peer { settings, .. } in &mut self.scenario.peers {
                settings.eager_limit = settings.eager_limit.max(1024);
                settings.max_requests = settings.max_requests.max(16);
                settings.unmatched_messages = settings.unmatched_messages.max(1000);
                settings.unmatched_bytes = settings.unmatched_bytes.max(200_000);
            }
        }
        for _ in 0..self.pick(&[1, 2, 3]) {
            self.add_train();
        }
    }

    /// Adds a train of small sends, most of them copied, and often a fault in its midst.
    fn add_train(&mut self) {
        let from = self.peer();
        let (to, tag) = (self.other_than(from), self.pick(&[0, 1, 4]));
        // Only a link that is up takes inline frames, so one message goes well ahead.
        let first = self.moment();
        self.add_pairs(first, 1, from, Send { to, tag, ..Send::default() });
        let began = first + self.micros(&[3000, 10_000, 60_000]);
        // Inline frames change the loads by which links share the chunks of a large message.
        if self.one_in(3) {
            let large = Send { to, tag: 5, len: 60_000, ..Send::default() };
            self.add_pairs(began, 1, from, large);
        }
        let mut at = began;
        for _ in 0..self.pick(&[2, 6, 12]) {
            let (len, times) =
                (self.pick(&[0, 8, 8, 64, 64, 1000, 3000]), self.pick(&[1, 1, 3, 8]));
            let flags = if self.one_in(6) { SendFlags::empty() } else { SendFlags::COPIED };
            let data = self.one_in(3).then(|| self.rng.random());
            let (from, to) = if self.one_in(4) { (to, from) } else { (from, to) };
            let send = Send { to, tag, data, flags, len, ..Send::default() };
            self.add_pairs(at, times, from, send);
            at += self.up_to(&[20, 300, 3000]);
        }
        if self.one_in(8) {
            let timeout = self.micros(&[0, 2000, 3_000_000]);
            self.scenario.call(at, from, 1, Request::Close(Some(to), timeout));
        }
        if !self.one_in(3) {
            self.add_cut_after_envelope(from, began);
        }
    }

    /// Adds sends with their receives.
    pub(super) fn add_pairs(&mut self, at: Duration, times: u32, from: usize, send: Send) {
        let Send { to, tag, len: capacity, .. } = send;
        let receive = Receive { from: Some(from), tag, capacity, ..Receive::default() };
        let posted = at + self.up_to(&[0, 0, 2000]);
        self.scenario.call(at, from, times, Request::Send(send));
        self.scenario.call(posted, to, times, Request::Receive(receive));
    }

    fn add_cut_after_envelope(&mut self, sender: usize, since: Duration) {
        use FaultKind::{Corrupt, Down, Error, Hole, Reset};
        let direction = self.pick(&[Direction::In, Direction::Out, Direction::Both]);
        let kind = self.pick(&[Down, Reset, Error, Hole(direction), Hole(direction), Corrupt]);
        let (skip, delay) = (self.below(10) as u64, self.up_to(&[0, 20, 500]));
        let trigger = Trigger::Step { step: Step::Frame(Frame::Envelope), skip, delay };
        let among = Among { peer: Some(sender), rail: None, since };
        let fault = Fault::new(kind, trigger, self.up_to(&[200, 5000, 30_000]));
        self.scenario.faults.push(Fault { among, ..fault });
    }
}

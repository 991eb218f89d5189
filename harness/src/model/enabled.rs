//! Lists the steps that are enabled in a state.

use super::packet::{End, Packet};
use super::process::{Phase, Socket};
use super::space::Space;
use super::step::Step;
use super::world::World;

impl World {
    fn sockets(&self) -> impl Iterator<Item = (End, &Socket)> {
        self.processes.iter().zip(0..).flat_map(|(process, side)| {
            process.sockets.iter().map(move |socket| (End { name: socket.name, side }, socket))
        })
    }

    /// Returns the steps that must happen sooner or later. They are in the plain order, in which
    /// fences end last.
    pub fn due(&self, with_hellos: bool) -> impl Iterator<Item = Step> {
        let requests = |side: usize| &self.processes[side].requests;
        let sends = (0..2).filter(move |&side| requests(side).has_send()).map(Step::Send);
        let receives = (0..2).filter(move |&side| requests(side).has_receive()).map(Step::Receive);
        let landings = self.sockets().filter_map(|(end, socket)| {
            (socket.phase == Phase::Up && socket.landing.is_some()).then_some(Step::Land(end))
        });
        let deliveries = self.in_flight.chunk_by(|a, b| a.0 == b.0).filter_map(move |wire| {
            let (end, packet) = &wire[0];
            let held = match self.processes[end.side].socket(end.name) {
                Some(socket) => socket.landing.is_some(),
                None => !with_hellos && matches!(**packet, Packet::Hello(_)),
            };
            (!held).then_some(Step::Deliver(*end))
        });
        let finishes = self.sockets().filter_map(|(end, socket)| {
            (socket.phase == Phase::Up && !socket.unfinished.is_empty())
                .then_some(Step::Finish(end))
        });
        let fences = self.sockets().filter(|(_, socket)| socket.phase == Phase::Fencing);
        let fences = fences.map(|(end, _)| Step::Fence(end));
        sends.chain(landings).chain(deliveries).chain(receives).chain(finishes).chain(fences)
    }

    /// Returns the resets that can arrive. None has to, as the closed end's host may be out of reach.
    pub fn resets(&self, space: &Space) -> impl Iterator<Item = Step> {
        self.sockets().filter_map(|(end, socket)| {
            let far = end.far();
            let closed =
                self.processes[far.side].socket(end.name).is_none() && self.head(far).is_none();
            let heard = socket.phase == Phase::Up && !self.cut.contains(&end);
            (closed && heard && space.transport(end.name).is_stream()).then_some(Step::Reset(end))
        })
    }

    /// Returns a reset for a stream whose far end is closed, at the end that dialled it. The
    /// transport's keepalives bring that about in the end, even where the connection is cut.
    pub fn failed_keepalive(&self, space: &Space) -> Option<Step> {
        self.sockets().find_map(|(end, socket)| {
            let dialled = usize::from(end.name.dialler) == end.side && socket.phase == Phase::Up;
            let closed = self.processes[1 - end.side].socket(end.name).is_none();
            (dialled && closed && space.transport(end.name).is_stream()).then_some(Step::Reset(end))
        })
    }

    pub fn faults(&self) -> impl Iterator<Item = Step> {
        let open = self.sockets().filter(|(_, socket)| socket.phase != Phase::Fencing);
        open.flat_map(|(end, socket)| {
            let (near, far) = (self.is_reachable(end), self.is_reachable(end.far()));
            // The end that is dialled has no socket yet, so the dialler's stands for it.
            let dialling = socket.phase == Phase::Dialling;
            let unanswered = dialling && self.processes[1 - end.side].socket(end.name).is_none();
            [
                Some(Step::Fail(end)),
                near.then_some(Step::Cut { end, both: false }),
                (far && unanswered).then_some(Step::Cut { end: end.far(), both: false }),
                (near && far && !unanswered && end.side == 0)
                    .then_some(Step::Cut { end, both: true }),
            ]
            .into_iter()
            .flatten()
        })
    }

    pub fn timers(&self) -> impl Iterator<Item = Step> {
        let armed = (0..2).filter(|&side| self.processes[side].next_timer().is_some());
        armed.flat_map(|side| [Step::Tick(side), Step::Sleep(side)])
    }
}

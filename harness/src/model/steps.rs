//! What can happen next in a state.

use super::packet::{End, Packet};
use super::process::{Phase, Socket};
use super::space::Space;
use super::world::World;

/// One thing that happens. A number is a side: 0 for A and 1 for B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The application makes its next call of this kind.
    Send(usize),
    Receive(usize),
    Probe(usize),
    /// The oldest packet on its way to an end arrives.
    Deliver(End),
    /// The payload of a chunk follows its header.
    Land(End),
    /// The adapter is done with all that was posted.
    Finish(End),
    /// A fence ends.
    Fence(End),
    /// A stream hears that its far end is closed.
    Reset(End),
    /// A fault: the driver reports an error at this end alone.
    Fail(End),
    /// A fault: nothing reaches this end any more, or neither end, and nobody is told.
    Cut {
        end: End,
        both: bool,
    },
    /// One clock jumps to its engine's next timer, or far beyond.
    Tick(usize),
    Sleep(usize),
}

impl World {
    fn sockets(&self) -> impl Iterator<Item = (End, &Socket)> {
        self.processes.iter().zip(0..).flat_map(|(process, side)| {
            process.sockets.iter().map(move |socket| (End { name: socket.name, side }, socket))
        })
    }

    /// The steps that must happen sooner or later, in the plain order, in which fences end last.
    pub fn due(&self, with_hellos: bool) -> impl Iterator<Item = Step> {
        let ledger = |side: usize| &self.processes[side].ledger;
        let sends = (0..2).filter(move |&side| ledger(side).has_send()).map(Step::Send);
        let receives = (0..2).filter(move |&side| ledger(side).has_receive()).map(Step::Receive);
        let landings = self.sockets().filter_map(|(end, socket)| {
            (socket.phase == Phase::Up && socket.landing.is_some()).then_some(Step::Land(end))
        });
        let deliveries = self.flight.chunk_by(|a, b| a.0 == b.0).filter_map(move |wire| {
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

    /// The resets that can come. None has to, as the closed end's host may be out of reach.
    pub fn resets(&self, space: &Space) -> impl Iterator<Item = Step> {
        self.sockets().filter_map(|(end, socket)| {
            let far = end.far();
            let closed =
                self.processes[far.side].socket(end.name).is_none() && self.head(far).is_none();
            let heard = socket.phase == Phase::Up && !self.cut.contains(&end);
            (closed && heard && space.transport(end.name).is_stream()).then_some(Step::Reset(end))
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

//! The spaces that `rerail check` searches.

use super::space::Dials::{AnyTime, Last};
use super::space::Start::{Cold, Idle};
use super::space::Transport::{Get, Put, Stream};
use super::space::{Bounds, Dials, Firewall, Space, Start, Transport};

const STREAMS: &[Transport] = &[Stream, Stream];
const PUTS: &[Transport] = &[Put, Put];
const GETS: &[Transport] = &[Get, Get];

const A: usize = 0;
const B: usize = 1;

/// An eager message and then a rendezvous, in each direction.
const BOTH: [&[u8]; 2] = [&[1, 2], &[1, 2]];

/// Returns a space with every interleaving, on links that are up at the start and come back only in the fair run.
const fn space(
    name: &'static str,
    rails: &'static [Transport],
    messages: [&'static [u8]; 2],
    faults: u8,
) -> Space {
    let bounds = Bounds { faults, timers: 0, waits: 0, detours: None };
    let (start, dials) = (Start::Warm, Dials::InFairRun);
    let (late_calls, dead_rail, tight, inline) = (false, false, false, false);
    let firewall = None;
    Space {
        name,
        rails,
        messages,
        start,
        late_calls,
        dials,
        dead_rail,
        firewall,
        tight,
        inline,
        bounds,
    }
}

impl Space {
    /// The spaces that are searched unless others are named.
    pub const DEFAULT: &[Self] = &[
        // These spaces cover recovery on the other link.
        space("eager", STREAMS, [&[1], &[1]], 3).waits(1),
        space("order", STREAMS, [&[1, 1], &[]], 2).late_calls(),
        space("send", STREAMS, [&[3], &[]], 3),
        space("put", PUTS, [&[2], &[]], 3),
        space("get", GETS, [&[2], &[]], 3),
        space("send-both", STREAMS, BOTH, 3),
        space("put-both", PUTS, BOTH, 1),
        space("get-both", GETS, BOTH, 1),
        // B's message can acknowledge A's envelope, so that only B's reads keep A's send waiting.
        space("get-acked", GETS, [&[2], &[1]], 1).late_calls(),
        space("get-or-send", &[Stream, Get], [&[], &[3]], 2),
        space("dead-rail", STREAMS, [&[2], &[1]], 3).dead_rail(),
        space("tight", STREAMS, [&[1, 1], &[]], 2).tight(),
        space("window", &[Stream], [&[6], &[6]], 0).tight(),
        space("timers", STREAMS, [&[1], &[]], 2).timers(1),
        // These cover links that come up.
        space("dial", &[Stream], [&[1], &[]], 3).start(Cold).dials(AnyTime).waits(1),
        space("both-dial", &[Stream], [&[1], &[1]], 3).start(Cold).dials(AnyTime),
        space("knock", STREAMS, [&[], &[1]], 2).start(Idle).dials(Last),
        space("redial", STREAMS, [&[2], &[]], 1).dials(AnyTime),
        space("put-again", &[Put], [&[2], &[]], 3).dials(AnyTime),
        space("get-again", &[Get], [&[2], &[]], 3).dials(AnyTime),
        // These cover an end that cannot be dialled.
        space("invite", &[Stream], [&[1], &[1]], 3).start(Cold).dials(AnyTime).drops(B, 1).waits(3),
        space("invite-refused", &[Stream], [&[1], &[1]], 2)
            .start(Cold)
            .dials(AnyTime)
            .refuses(B, 1)
            .waits(2),
        space("invite-idle", &[Stream], [&[1], &[]], 3)
            .start(Idle)
            .dials(AnyTime)
            .drops(B, 1)
            .waits(2),
        space("dial-idle", &[Stream], [&[], &[1]], 3)
            .start(Idle)
            .dials(AnyTime)
            .drops(A, 1)
            .waits(2),
        space("invite-one-rail", STREAMS, [&[1], &[]], 2)
            .start(Idle)
            .dials(Last)
            .drops(B, 1)
            .waits(1),
        space("cross", &[Stream], [&[1], &[1]], 0).start(Cold).dials(AnyTime).timers(2),
        // These cover inline sends.
        space("inline", STREAMS, [&[1, 1], &[]], 2).inline().late_calls(),
        space("inline-both", STREAMS, [&[1, 2, 1], &[1]], 2).inline(),
        space("inline-again", &[Put], [&[1, 1], &[]], 2).inline().late_calls().dials(AnyTime),
        // This one has everything at once, in the plain order.
        space("mixed", &[Put, Get], [&[1, 3], &[1, 3]], 3).dials(AnyTime).detours(0),
    ];

    /// The spaces that `--deep` adds.
    pub const DEEP: &[Self] = &[
        space("deep-put", PUTS, BOTH, 2),
        space("deep-get", GETS, BOTH, 2),
        space("deep-timers", STREAMS, [&[1], &[]], 2).timers(2),
        space("deep-knock", STREAMS, [&[], &[1]], 2).start(Cold).dials(Last),
    ];

    /// Returns the default or deep space of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::DEFAULT.iter().chain(Self::DEEP).find(|space| space.name == name).copied()
    }

    const fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    const fn dials(self, dials: Dials) -> Self {
        Self { dials, ..self }
    }

    const fn late_calls(self) -> Self {
        Self { late_calls: true, ..self }
    }

    const fn dead_rail(self) -> Self {
        Self { dead_rail: true, ..self }
    }

    const fn drops(self, side: usize, rails: u8) -> Self {
        Self { firewall: Some(Firewall { side, rails, refuses: false }), ..self }
    }

    const fn refuses(self, side: usize, rails: u8) -> Self {
        Self { firewall: Some(Firewall { side, rails, refuses: true }), ..self }
    }

    const fn tight(self) -> Self {
        Self { tight: true, ..self }
    }

    const fn inline(self) -> Self {
        Self { inline: true, ..self }
    }

    const fn timers(self, timers: u8) -> Self {
        Self { bounds: Bounds { timers, ..self.bounds }, ..self }
    }

    const fn waits(self, waits: u8) -> Self {
        Self { bounds: Bounds { waits, ..self.bounds }, ..self }
    }

    const fn detours(self, detours: u8) -> Self {
        Self { bounds: Bounds { detours: Some(detours), ..self.bounds }, ..self }
    }
}

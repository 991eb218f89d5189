//! Whether either end of a session is suspended (rules O3 and O4).

use crate::report;
use crate::snapshot::stored;
use crate::time::Nanos;

/// How far this end has got in suspending a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum SuspendState {
    #[default]
    Running,
    /// We have sent Suspend, and wait to hear that it arrived.
    Notifying,
    Fencing,
    Suspended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Suspension {
    state: SuspendState,
    /// The most suspends and resumes of the peer's that we have heard of. It is odd while the peer
    /// is suspended.
    peer_generation: u32,
}

impl Suspension {
    pub fn state(&self) -> SuspendState {
        self.state
    }

    pub fn set_state(&mut self, state: SuspendState) {
        self.state = state;
    }

    pub fn is_running(&self) -> bool {
        self.state == SuspendState::Running
    }

    /// Whether the session's links may have connections.
    pub fn allows_links(&self) -> bool {
        matches!(self.state, SuspendState::Running | SuspendState::Notifying)
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.state, SuspendState::Notifying | SuspendState::Fencing)
    }

    pub fn is_peer_suspended(&self) -> bool {
        self.peer_generation & 1 == 1
    }

    /// Takes a generation that the peer has told us, and says whether it is news.
    pub fn on_peer_generation(&mut self, generation: u32) -> bool {
        let news = generation > self.peer_generation;
        self.peer_generation = self.peer_generation.max(generation);
        news
    }
}

/// This end's own suspension, across all its sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Suspender {
    /// From a suspend to the resume, this says when the peers have had their time to hear of it.
    deadline: Option<Nanos>,
    /// How often we have suspended or resumed.
    generation: u32,
    /// How many sessions have not finished suspending.
    suspending_peers: u32,
}

impl Suspender {
    pub const RUNNING: Self = Self { deadline: None, generation: 0, suspending_peers: 0 };

    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Begins to suspend so many sessions, and says whether we were running.
    pub fn suspend(&mut self, sessions: u32, deadline: Nanos) -> bool {
        let running = self.deadline.is_none();
        if running {
            let generation = self.generation.wrapping_add(1);
            *self = Self { deadline: Some(deadline), generation, suspending_peers: sessions };
        }
        running
    }

    /// Ends a suspension, and says whether there was one.
    pub fn resume(&mut self) -> bool {
        let suspended = self.deadline.is_some();
        if suspended {
            *self = Self { generation: self.generation.wrapping_add(1), ..Self::default() };
        }
        suspended
    }

    pub fn is_overdue(&self, now: Nanos) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    pub fn on_session_suspended(&mut self) {
        self.suspending_peers -= 1;
    }

    pub fn report(&self) -> report::Suspension {
        match (self.deadline, self.suspending_peers) {
            (None, _) => report::Suspension::Running,
            (Some(_), 0) => report::Suspension::Suspended,
            (Some(_), _) => report::Suspension::Suspending,
        }
    }
}

stored!(enum SuspendState as SuspendState { Running, Notifying, Fencing, Suspended });
stored!(struct Suspension as Suspension { state, peer_generation });
stored!(struct Suspender as Suspender { deadline, generation, suspending_peers });

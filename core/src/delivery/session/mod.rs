//! What is kept of a peer from its first use.

mod activity;
mod greeting;
mod life;
mod link_set;
mod order;
mod race;
mod silence;
mod suspension;
mod vigil;

pub(super) use self::activity::Activity;
pub(super) use self::greeting::Greeting;
pub(super) use self::life::{Evidence, Life, LifeStep};
pub(super) use self::link_set::LinkSet;
pub(crate) use self::link_set::Links;
pub(crate) use self::order::Order;
pub(super) use self::race::{Challenger, Heat, Race};
pub(super) use self::silence::{Silence, SilenceStep};
pub(super) use self::suspension::{SuspendState, Suspender, Suspension};
pub(super) use self::vigil::Vigil;
use super::rails::RailSet;
use crate::table::{Id, PeerIndex};

/// What this end is to the peer (rule R6).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// We dial unasked.
    Dialler,
    /// We knock, and dial in earnest only when the peer invites us to.
    #[default]
    Listener,
    /// The peer is this end itself, and has no links.
    Loopback,
}

bitflags::bitflags! {
    /// Actions about a peer that have not been polled, in the order of their delivery.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct PeerNotices: u8 {
        const FIRST_USE = 1;
        const EXHAUSTED = 2;
        const UNREACHABLE = 8;
        const ENDED = 4;
    }

    /// What has happened to a session that the services must hear of.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct SessionEvents: u8 {
        /// A link's log has entries that turned out to be delivered or lost.
        const RECOVERED = 1;
        /// The first link has come up.
        const MET = 2;
        /// The peer is gone, and all its links are fenced.
        const ENDED = 4;
    }
}

/// Hook 0 lists a session that has notices, and hook 1 a session that has events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Session {
    pub peer: Id<PeerIndex>,
    pub role: Role,
    pub links: LinkSet,
    /// Our rails that this peer must not use.
    pub mapped_out: RailSet,
    pub greeting: Greeting,
    pub order: Order,
    pub activity: Activity,
    pub vigil: Vigil,
    pub silence: Silence,
    pub race: Race,
    pub life: Life,
    pub suspension: Suspension,
    pub notices: PeerNotices,
    pub events: SessionEvents,
}

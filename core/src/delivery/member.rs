//! A link as one of a peer's.

use crate::link::Link;
use crate::report::{LinkState, Unhashed};
use crate::table::SessionIndex;

bitflags::bitflags! {
    /// Actions about a link that have not been polled, in the order of their delivery.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(super) struct LinkNotices: u8 {
        const RESEND = 32;
        const RESTART = 1;
        const END_KNOCK = 2;
        const CONNECT = 4;
        const CHECK = 8;
        const RESTORED = 16;
        const SET_ASIDE = 64;
    }
}

/// Hook 0 lists a link that is ready, and hook 1 a link that has notices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Member {
    pub link: Link,
    pub session: SessionIndex,
    pub ready: bool,
    pub notices: LinkNotices,
    /// The bytes of chunks that the link has taken since the last election, over its weight.
    pub share: u64,
    /// The peer's suspend generation in the hello of the last epoch that was up.
    pub peer_suspend_generation: u32,
    /// The link's state in the last observation, and in the last record of a trace.
    pub observed: Option<LinkState>,
    pub recorded: Unhashed<Option<LinkState>>,
}

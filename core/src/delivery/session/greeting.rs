//! What hellos have settled with a peer.

use crate::snapshot::stored;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Greeting {
    /// The peer may have had a hello of ours.
    greeted: bool,
    /// A hello must be swapped, although nothing else may need one (rule O2).
    announcing: bool,
    /// The lower of the two ends' limits, known once a link has been up.
    eager_limit: Option<u32>,
}

impl Greeting {
    pub fn on_hello_sent(&mut self) {
        self.greeted = true;
    }

    /// Notes a hello from the peer, which has one of ours or is about to.
    pub fn on_hello_received(&mut self) {
        self.announcing = false;
    }

    /// Asks for a new swap of hellos, if there may have been one and the peer can be dialled.
    pub fn announce(&mut self, peer_listens: bool) {
        self.announcing = self.greeted && peer_listens;
    }

    pub fn is_announcing(&self) -> bool {
        self.announcing
    }

    /// Whether a link to the peer has ever been up.
    pub fn has_met(&self) -> bool {
        self.eager_limit.is_some()
    }

    #[inline]
    pub fn eager_limit(&self) -> u32 {
        self.eager_limit.unwrap_or(0)
    }

    /// Agrees on a limit, and says whether it could: every hello of a session must give the same.
    pub fn agree(&mut self, eager_limit: u32) -> bool {
        *self.eager_limit.get_or_insert(eager_limit) == eager_limit
    }
}

stored!(struct Greeting as Greeting { greeted, announcing, eager_limit });

//! What hellos have settled with a peer.

use crate::snapshot::{Stored, schema};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Greeting {
    /// The peer may have had a hello of ours.
    greeted: bool,
    /// A hello must be swapped, although nothing else may need one (rule O2).
    announcing: bool,
    /// A link has been up.
    met: bool,
    /// The lower of the two ends' limits, or 0 until they have met.
    eager_limit: u32,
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
        self.met
    }

    #[inline]
    pub fn eager_limit(&self) -> u32 {
        self.eager_limit
    }

    /// Agrees on a limit, and says whether it could: every hello of a session must give the same.
    pub fn agree(&mut self, eager_limit: u32) -> bool {
        if !core::mem::replace(&mut self.met, true) {
            self.eager_limit = eager_limit;
        }
        self.eager_limit == eager_limit
    }
}

impl Stored for Greeting {
    type Form = schema::Greeting;

    fn save(&self) -> schema::Greeting {
        let Self { greeted, announcing, met, eager_limit } = *self;
        schema::Greeting { greeted, announcing, eager_limit: met.then_some(eager_limit) }
    }

    fn load(&schema::Greeting { greeted, announcing, eager_limit }: &schema::Greeting) -> Self {
        Self {
            greeted,
            announcing,
            met: eager_limit.is_some(),
            eager_limit: eager_limit.unwrap_or(0),
        }
    }
}

//! What hellos have settled with a peer.

use crate::snapshot::{Stored, schema};

/// A peer that dials unasked needs about so many of our turns to make a link.
const TURNS_TO_MEET: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Greeting {
    /// The peer may have had a hello of ours.
    greeted: bool,
    /// A hello must be swapped, although nothing else may need one (rule O2).
    announcing: bool,
    /// The turns for which a first knock has been held back (rule N7).
    turns: u8,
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

    /// Whether the peer may yet dial unasked, so that a knock would be wasted.
    pub fn expects_dial(&self) -> bool {
        !self.greeted && self.turns < TURNS_TO_MEET
    }

    /// Notes that the session's timer has fired after a pause.
    pub fn on_turn(&mut self) {
        self.turns = TURNS_TO_MEET.min(self.turns + 1);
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
        let Self { greeted, announcing, turns, met, eager_limit } = *self;
        schema::Greeting { greeted, announcing, turns, eager_limit: met.then_some(eager_limit) }
    }

    fn load(
        &schema::Greeting { greeted, announcing, turns, eager_limit }: &schema::Greeting,
    ) -> Self {
        Self {
            greeted,
            announcing,
            turns: turns.min(TURNS_TO_MEET),
            met: eager_limit.is_some(),
            eager_limit: eager_limit.unwrap_or(0),
        }
    }
}

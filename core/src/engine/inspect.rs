//! Reports on an engine's state. None of them changes it.

use core::time::Duration;

use super::{BYTES, ENVELOPES, Engine};
use crate::names::{Identity, LinkId, PeerId};
use crate::report::{Credit, LinkReport, PATH_NAMES, PeerReport, Usage};
use crate::settings::Settings;
use crate::state::{Life, Session};
use crate::storage::Storage;
use crate::table::some;

fn credit(amount: impl Fn(usize) -> u64) -> Credit {
    Credit { envelopes: amount(ENVELOPES), bytes: amount(BYTES) }
}

impl<S: Storage> Engine<S> {
    /// Who this end is.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// What it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How full the tables are.
    pub fn usage(&self) -> Usage {
        Usage {
            sends: self.sends.len(),
            receives: self.receives.len(),
            messages: self.messages.len(),
            chunks: self.chunks.len(),
            regions: self.regions.len(),
            observations_lost: self.observations.lost,
            reserved: credit(|kind| self.pools[kind].reserved()),
        }
    }

    /// All peers, ended ones included.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.peers.indices().map(|peer| PeerId(self.peers.id(peer)))
    }

    fn session_of(&self, peer: PeerId) -> Option<&Session> {
        some(self.peers.find(peer.0)?.session).map(|session| &self.sessions[session])
    }

    /// Whether a peer has been used and has not ended, and is not this end itself. Only such a peer needs links.
    pub fn is_in_use(&self, peer: PeerId) -> bool {
        self.session_of(peer).is_some_and(|session| !session.own && session.life.end().is_none())
    }

    /// The state of a peer.
    pub fn peer(&self, id: PeerId) -> Option<PeerReport> {
        let (peer, session) = (self.peers.find(id.0)?, self.session_of(id));
        let (spending, granting) =
            session.map(|session| (session.spending, session.granting)).unwrap_or_default();
        Some(PeerReport {
            identity: peer.identity,
            meeting: peer.meeting,
            end: peer
                .end
                .filter(|_| session.is_none_or(|session| matches!(session.life, Life::Ended(_)))),
            suspended: session.is_some_and(|session| session.is_peer_suspended()),
            exhausted: session.is_some_and(|session| session.exhaustion_reported),
            messages_sent: session.map_or(0, |session| session.next_sequence),
            messages_received: session.map_or(0, |session| session.expected_sequence),
            sends: session.map_or(0, |session| session.sends),
            posted: session.map_or(0, |session| session.posted),
            credit: credit(|kind| spending[kind].available),
            granted: credit(|kind| granting[kind].unused),
            stored: credit(|kind| granting[kind].stored),
            reserved: credit(|kind| granting[kind].reserved),
        })
    }

    /// The links to a peer. They stay when it has ended.
    pub fn links(&self, peer: PeerId) -> impl Iterator<Item = LinkReport> {
        let links = self.session_of(peer).map_or(&[][..], |session| &session.links);
        links.iter().filter_map(|&link| self.link(self.link_id(link)))
    }

    /// The state of a link.
    pub fn link(&self, id: LinkId) -> Option<LinkReport> {
        let link = self.links.find(id.0)?;
        Some(LinkReport {
            link: id,
            peer: self.peer_id(link.session),
            local: link.local,
            remote: link.remote,
            state: self.link_state(id.0.index),
            epoch: link.epoch,
            frames_sent: link.sent,
            frames_counted: link.counted,
            frames_taken: link.taken,
            window: link.terms.window,
            bytes_in_flight: link.pace.in_flight,
            round_trip: link.round_trip.map(Duration::from_nanos),
            counters: link.counters.0,
        })
    }

    /// How often each path off the fast one was taken, by name.
    /// For tests of coverage. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, u64)> {
        PATH_NAMES.iter().copied().zip(self.paths.0)
    }
}

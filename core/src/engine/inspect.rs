//! Reports on an engine's state, and its observations.

use core::fmt;

use super::Engine;
use crate::names::{HostId, Identity, LinkId, PeerId, ReceiveId, SendId};
use crate::observe::{Observation, Waiting};
use crate::report::{LinkReport, LinkState, PeerReport, Suspension, Usage};
use crate::settings::Settings;
use crate::storage::Storage;
use crate::time::Instant;

/// # Reports
impl<S: Storage> Engine<S> {
    /// Who this end is.
    pub fn identity(&self) -> Identity {
        self.delivery.identity()
    }

    /// What it was made with.
    pub fn settings(&self) -> &Settings {
        self.delivery.settings()
    }

    #[inline]
    pub(crate) fn time(&self) -> Instant {
        Instant::from_nanos(self.delivery.now())
    }

    /// How full the tables are.
    #[inline]
    pub fn usage(&self) -> Usage {
        self.services.usage(&self.delivery)
    }

    /// How far a [`suspend`](Self::suspend) has got.
    pub fn suspension(&self) -> Suspension {
        self.delivery.suspension()
    }

    /// All peers, ended ones included.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.delivery.peers().ids()
    }

    /// Whether a peer has been used and has not ended, and is not this end itself. Only such a peer needs links.
    pub fn is_in_use(&self, peer: PeerId) -> bool {
        self.delivery.session_in_use(peer).is_some()
    }

    /// Whether a receive from any source is posted, or such a probe has lately found nothing.
    pub fn awaits_any_source(&self) -> bool {
        self.services.awaits_any_source(self.delivery.now())
    }

    /// The state of a peer.
    pub fn peer(&self, id: PeerId) -> Option<PeerReport> {
        self.services.peer_report(&self.delivery, id)
    }

    /// The links to a peer. They stay when it has ended.
    pub fn links(&self, peer: PeerId) -> impl Iterator<Item = LinkReport> {
        let session = self.delivery.peers().find(peer).and_then(|peer| peer.session);
        let links = session.map(|session| self.delivery.links_of(session)).unwrap_or_default();
        links.into_iter().map(|link| self.delivery.link_report(link))
    }

    /// The peer whose links test the paths to a [host](Self::set_host) for all its peers (rule N1).
    /// There is none while no peer there is needed.
    pub fn sentry(&self, host: HostId) -> Option<PeerId> {
        self.delivery.sentry_report(host)
    }

    /// The state of a link.
    pub fn link(&self, id: LinkId) -> Option<LinkReport> {
        self.delivery.find_link(id).map(|link| self.delivery.link_report(link))
    }

    /// Why a send is not complete, or `None` if its completion has been polled.
    pub fn explain_send(&self, id: SendId) -> Option<Waiting> {
        self.services.explain_send(&self.delivery, id)
    }

    /// Why a receive is not complete, or `None` if its completion has been polled.
    pub fn explain_receive(&self, id: ReceiveId) -> Option<Waiting> {
        self.services.explain_receive(&self.delivery, id)
    }

    /// The peers in use with their links, and the first 1,000 sends, receives and waiting messages,
    /// with what each waits for. The text is for people, and may change.
    pub fn dump(&self) -> impl fmt::Display {
        Dump(self)
    }

    /// How often each detour from the fast path was taken, by name.
    /// For tests of coverage. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn detours(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.delivery.journal().detours()
    }

    /// Turns [observations](Self::poll_observation) on or off. They are off at first.
    pub fn set_observing(&mut self, on: bool) {
        self.delivery.journal_mut().set_observing(on);
    }

    /// The oldest observation not yet polled. Poll them all in each turn: beyond 65,536, or the
    /// storage's room for requests, new ones are lost, and counted in [`usage`](Self::usage).
    #[inline]
    pub fn poll_observation(&mut self) -> Option<Observation> {
        self.delivery.journal_mut().poll()
    }

    #[inline]
    pub(crate) fn has_observations(&self) -> bool {
        self.delivery.journal().has_observations()
    }

    #[inline]
    pub(crate) fn may_have_link_change(&self) -> bool {
        self.delivery.may_have_link_change()
    }

    /// Returns a link whose new state a trace has yet to record.
    pub(crate) fn poll_link_change(&mut self) -> Option<(LinkId, LinkState)> {
        self.delivery.poll_link_change()
    }
}

struct Dump<'a, S: Storage>(&'a Engine<S>);

impl<S: Storage> Dump<'_, S> {
    fn peer(&self, f: &mut fmt::Formatter, id: PeerId) -> fmt::Result {
        let Some(peer) = self.0.peer(id) else { return Ok(()) };
        let PeerReport { identity, messages_sent, messages_received, credit, stored, .. } = peer;
        write!(f, "peer {}: ", identity.id)?;
        write!(f, "{messages_sent} messages sent, {messages_received} received; ")?;
        write!(f, "credit for {} envelopes and {} bytes; ", credit.envelopes, credit.bytes)?;
        write!(f, "{} of its messages are here", stored.envelopes)?;
        if peer.suspended {
            write!(f, "; suspended")?;
        }
        match peer.end {
            Some(end) => writeln!(f, "; gone: {end}")?,
            None => writeln!(f)?,
        }
        self.0.links(id).try_for_each(|link| {
            let frames = link.frames_sent - link.frames_counted;
            write!(f, "  link from rail {} to rail {}: ", link.local.0, link.remote.0)?;
            write!(f, "{:?} in epoch {}, ", link.state, link.epoch)?;
            write!(f, "{frames} frames and {} bytes in flight, ", link.bytes_in_flight)?;
            writeln!(f, "{} restarts, {} dials", link.counters.restarts, link.counters.dials)
        })
    }
}

impl<S: Storage> fmt::Display for Dump<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Engine { delivery, services } = self.0;
        let Usage { sends, receives, messages, chunks, regions, .. } = self.0.usage();
        write!(f, "end {}: {sends} sends, {receives} receives, ", delivery.identity().id)?;
        writeln!(f, "{messages} arrived messages, {chunks} chunks, {regions} regions")?;
        delivery.sessions().try_for_each(|session| self.peer(f, delivery.peer_id(session)))?;
        services.dump(delivery, f)
    }
}

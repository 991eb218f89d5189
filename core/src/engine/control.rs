//! Calls about rails, peers, links and time.

use core::time::Duration;

use super::Engine;
use crate::action::Accepted;
use crate::names::{Connection, HostId, Identity, LinkId, PeerId, RailId};
use crate::request::CallError;
use crate::settings::{Rail, SettingError};
use crate::storage::Storage;
use crate::table::SessionIndex;
use crate::time::{Instant, nanos};
use crate::wire::MAX_HELLO;

/// # Rails
impl<S: Storage> Engine<S> {
    /// Describes a local rail. Links that are up keep their capabilities until they restart.
    ///
    /// # Errors
    /// If `id` or a field of `rail` is out of range.
    pub fn set_rail(&mut self, id: RailId, rail: Rail) -> Result<(), SettingError> {
        self.delivery.set_rail(id, Some(rail))
    }

    /// Fences a rail's links, and dials them no more. They keep their counts, and go on
    /// if a rail gets this number again, whatever its address.
    pub fn remove_rail(&mut self, id: RailId) {
        // The only error is a number that no rail can have, and then there is nothing to remove.
        self.delivery.set_rail(id, None).ok();
    }

    /// Takes a rail out of use for one peer, or for all, later ones included. Its links are fenced,
    /// what was in flight on them moves to others, and the peer's dials to it are turned down.
    ///
    /// # Errors
    /// If the rail or the peer is unknown, or the peer is gone.
    pub fn map_out(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.delivery.set_mapped_out(rail, peer, true, &mut self.services)
    }

    /// Undoes [`map_out`](Self::map_out).
    ///
    /// # Errors
    /// As [`map_out`](Self::map_out).
    pub fn map_in(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.delivery.set_mapped_out(rail, peer, false, &mut self.services)
    }

    /// Swaps a hello with every peer that may have had one, idle ones too. Call it when our
    /// addresses have changed, if the embedder sends them along with hellos.
    pub fn announce(&mut self) {
        self.delivery.announce();
    }

    /// Begins to suspend: posts no more data, tells the peers, and fences every link once what is in flight
    /// has been counted, or `timeout` is over. Requests and unmatched messages are kept, calls are
    /// still taken, and timeouts pause. [`suspension`](Self::suspension) says when it is done.
    pub fn suspend(&mut self, timeout: Duration) {
        self.delivery.suspend(nanos(timeout));
    }

    /// Undoes [`suspend`](Self::suspend), finished or not, and [announces](Self::announce) that.
    pub fn resume(&mut self) {
        self.delivery.resume();
    }
}

/// # Peers and links
impl<S: Storage> Engine<S> {
    /// Makes a peer known, or finds it if it is. Nothing is dialled before its first use.
    /// `listens` is its [setting](crate::Settings::listens). A lower incarnation of it is given up.
    /// Our own identity gives the peer for sends to ourselves.
    ///
    /// # Errors
    /// If the table is full, a higher incarnation is known, or we have closed.
    pub fn add_peer(&mut self, identity: Identity, listens: bool) -> Result<PeerId, CallError> {
        self.control(|delivery, services| delivery.add_peer(identity, listens, services))
    }

    /// Pairs one of our rails with one of a peer's, or finds the link if they are paired.
    /// It is enough that one end does this.
    ///
    /// The engine has no addresses. `remote` is the number that the peer gave its rail, and
    /// [`Action::Connect`](crate::Action::Connect) hands it back for the embedder to look up. A
    /// peer can have [`MAX_LINKS`](crate::MAX_LINKS).
    ///
    /// # Errors
    /// If the peer or our rail is unknown, the peer is gone, or there is no room for the link.
    pub fn add_link(
        &mut self,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) -> Result<LinkId, CallError> {
        self.delivery.add_link(peer, (local, remote), &mut self.services)
    }

    /// Says that a peer is on a host with others, which number their rails as it does. One of them
    /// then tests the paths for all. The others get one connection each until more are of use, and
    /// neither keepalives nor acknowledgements of their own (rules N1 to N6).
    ///
    /// A peer with no host is watched by itself. A wrong host costs time at a cut, and no data.
    ///
    /// # Errors
    /// If the peer is unknown or has another host, or `host` is not below the most peers there can be.
    pub fn set_host(&mut self, peer: PeerId, host: HostId) -> Result<(), CallError> {
        self.delivery.set_host(peer, host)
    }

    /// Asks the peers that hold acknowledgements back to send them now, and for a
    /// [`probe_interval`](crate::Settings::probe_interval) from now (rule L6). Call it while waiting
    /// for copied messages to be delivered. Only peers with a [host](Self::set_host) hold any back.
    /// It also sends those that this end holds.
    pub fn hurry(&mut self) {
        if self.delivery.hurry() {
            self.delivery.flush_all_acks();
        }
    }

    /// Says that connections are short, as when few descriptors are left. For 60 times the
    /// [`silence_timeout`](crate::Settings::silence_timeout), a peer is dialled only while no link to it works.
    /// With `shed`, each peer's spare links are restarted too, and kept out while some peer has
    /// none (rule N5).
    pub fn economise(&mut self, shed: bool) {
        self.delivery.economise(shed);
    }

    /// Closes to a peer: takes no new sends for it, delivers those under way, and tells it.
    /// Within `timeout`, and the time that fencing takes, [`Action::PeerEnded`](crate::Action::PeerEnded)
    /// says how that went. A peer that was never used ends at once, with no action.
    ///
    /// # Errors
    /// If the peer is unknown.
    pub fn close(&mut self, peer: PeerId, timeout: Duration) -> Result<(), CallError> {
        self.control(|delivery, services| delivery.close(peer, nanos(timeout), services))
    }

    /// [Closes](Self::close) to every peer, and takes no new ones. When all have ended, so do the receives for any source.
    pub fn close_all(&mut self, timeout: Duration) {
        self.control(|delivery, services| delivery.close_all(nanos(timeout), services));
    }

    /// [Closes](Self::close) to a peer, and when it has ended drops its unmatched messages and frees
    /// its links. Only enough is kept to refuse its dials. If both ends [add](Self::add_peer) each
    /// other again they start afresh, and the old name is void. Adding it before it has ended cuts the close short.
    ///
    /// # Errors
    /// If the peer is unknown.
    pub fn remove_peer(&mut self, peer: PeerId, timeout: Duration) -> Result<(), CallError> {
        self.control(|delivery, services| delivery.remove_peer(peer, nanos(timeout), services))
    }

    /// Writes the hello for a connection that we dial, and returns its length. `None` says that the
    /// dial is over, and will be restarted.
    ///
    /// 1. The dialler sends this hello, once, as the first thing on the connection.
    /// 2. The far end gives it to [`accept`](Self::accept), and sends the reply whatever the
    ///    outcome. If that names a connection, frames may follow the reply. Otherwise it closes.
    /// 3. The dialler gives the reply to [`answered`](Self::answered).
    ///
    /// Neither end pulls before [`poll_ready`](Self::poll_ready) names the connection.
    ///
    /// Either end may dial a link, so every end that [listens](crate::Settings::listens) must be
    /// ready for both parts.
    ///
    /// Over a network, pad both hellos to a full-sized packet. A path that drops large packets then
    /// never becomes a link, where it would otherwise come up and fail by turns. The engine ignores
    /// whatever follows a hello (rule C5).
    ///
    /// The engine believes a hello. Where strangers can connect, authenticate it first.
    pub fn hello(&self, connection: Connection, hello: &mut [u8; MAX_HELLO]) -> Option<usize> {
        self.delivery.hello(connection, hello)
    }

    /// Judges the [`hello`](Self::hello) of a connection that came in on `rail`, and writes ours to
    /// `reply`. A peer or a link that we did not know is added. Any bytes will do: junk is refused.
    pub fn accept(&mut self, rail: RailId, hello: &[u8], reply: &mut [u8; MAX_HELLO]) -> Accepted {
        self.control(|delivery, services| delivery.accept(rail, hello, reply, services))
    }

    /// Takes the reply to our [`hello`](Self::hello), and says whether the connection is now up.
    /// If not, it will be restarted.
    pub fn answered(&mut self, connection: Connection, reply: &[u8]) -> bool {
        self.control(|delivery, services| delivery.answered(connection, reply, services))
    }
}

/// # Time
impl<S: Storage> Engine<S> {
    /// Tells the engine the time, once for a batch of input. An earlier time than the last is ignored.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.delivery.set_time(now);
    }

    /// When [`tick`](Self::tick) next has something to do. That may be now, or in the past.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.delivery.deadline()
    }

    /// Judges the timers that are due. Pass on all waiting input first (rule H7).
    #[inline]
    pub fn tick(&mut self) {
        while let Some(session) = self.delivery.due_session() {
            self.on_timer(session);
        }
    }

    #[inline(never)]
    fn on_timer(&mut self, session: SessionIndex) {
        let mut firing = self.control(|delivery, services| delivery.begin_timer(session, services));
        let Self { delivery, services } = self;
        if delivery.needs_links(session) {
            let want = services.on_timer(delivery, session, firing.away);
            firing.again_by(services.exhaustion_due(delivery, session));
            delivery.service_links(&mut firing, want, services);
        }
        let released = delivery.is_removed(session) && services.on_removed(delivery, session);
        delivery.end_timer(firing, released);
    }
}

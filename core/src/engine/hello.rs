//! The swap of hellos that brings a link up (rules C1 to C4).

use super::Engine;
use crate::action::Accepted;
use crate::event::Fault;
use crate::names::{Connection, Identity, PeerId, RailId};
use crate::report::Path;
use crate::request::{CallError, PeerEnd};
use crate::settings::Rail;
use crate::state::{KNOCK, Life, Owes, PeerNotices, Phase, Probation, Rest};
use crate::storage::Storage;
use crate::table::some;
use crate::time::backoff;
use crate::wire::{Hello, MAX_HELLO, Status, Verdict, Writer};

/// The round trips that a returning link must make before it carries data.
const PROBATION_ROUND_TRIPS: u8 = 2;

/// Whom a hello of ours is for.
#[derive(Default)]
struct Addressee {
    identity: Identity,
    meeting: u32,
    session: Option<u32>,
    local: RailId,
    remote: RailId,
    epoch: u64,
}

impl<S: Storage> Engine<S> {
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
    /// The engine believes a hello. Where strangers can connect, authenticate it first.
    pub fn hello(&self, connection: Connection, hello: &mut [u8; MAX_HELLO]) -> Option<usize> {
        let link = &self.links[self.dialling(connection)?];
        let peer = &self.peers[self.sessions[link.session].peer.index];
        let to = Addressee {
            identity: peer.identity,
            meeting: peer.meeting,
            session: Some(link.session),
            local: link.local,
            remote: link.remote,
            epoch: connection.epoch,
        };
        Some(self.write_hello(Verdict::Dial, &to, hello))
    }

    fn write_hello(&self, verdict: Verdict, to: &Addressee, bytes: &mut [u8; MAX_HELLO]) -> usize {
        let status = to.session.map(|session| self.status(session)).unwrap_or_default();
        let mut out = Writer::new(bytes);
        let hello = Hello {
            verdict,
            listens: self.settings.listens,
            rests: self.rests,
            meeting: to.meeting,
            job: self.settings.job,
            from: self.identity,
            to: to.identity,
            epoch: to.epoch,
            from_rail: to.local,
            to_rail: to.remote,
            rail: self.rail(to.local).unwrap_or_default(),
            eager_limit: self.settings.eager_limit,
            status: Status(&status),
        };
        hello.write(&mut out);
        out.len()
    }

    /// Judges the [`hello`](Self::hello) of a connection that came in on `rail`, and writes ours to
    /// `reply`. A peer or a link that we did not know is added. Any bytes will do: junk is refused.
    pub fn accept(&mut self, rail: RailId, hello: &[u8], reply: &mut [u8; MAX_HELLO]) -> Accepted {
        let mut to = Addressee { local: rail, ..Addressee::default() };
        let outcome = Hello::parse(hello).map_err(|_| Verdict::Stranger).and_then(|hello| {
            (to.identity, to.remote, to.epoch) = (hello.from, hello.from_rail, hello.epoch);
            to.meeting = hello.meeting;
            let session = self.admit(rail, &hello, &mut to.session)?;
            self.take_dial(session, &hello)
        });
        if outcome.is_err_and(|verdict| verdict != Verdict::Retry) {
            self.took(Path::HelloRejected);
        }
        let live = to.session.filter(|&session| self.sessions[session].life.end().is_none());
        Accepted {
            reply: self.write_hello(outcome.err().unwrap_or(Verdict::Accepted), &to, reply),
            peer: live.map(|session| self.peer_id(session)),
            connection: outcome.ok().map(|link| self.connection(link, to.epoch)),
        }
    }

    /// Rules C1 and C2: who may connect. `known` gets the dialler's session even if it is over.
    fn admit(
        &mut self,
        rail: RailId,
        hello: &Hello,
        known: &mut Option<u32>,
    ) -> Result<u32, Verdict> {
        let for_us = hello.job == self.settings.job
            && hello.to.id == self.identity.id
            && hello.from.id != self.identity.id;
        if hello.verdict != Verdict::Dial
            || !for_us
            || hello.to.incarnation > self.identity.incarnation
        {
            return Err(Verdict::Stranger);
        }
        if hello.to.incarnation < self.identity.incarnation {
            return Err(Verdict::Replaced);
        }
        if hello.to_rail != rail {
            return Err(Verdict::Retry);
        }
        let refusal = |error| match error {
            CallError::PeerEnded(PeerEnd::ClosedHere | PeerEnd::CloseTimedOut) => Verdict::Closed,
            CallError::PeerEnded(_) => Verdict::Rejected,
            CallError::Full => Verdict::Retry,
            _ => Verdict::Stranger,
        };
        let peer: PeerId = self.meet(hello.from, hello.listens, hello.meeting).map_err(refusal)?;
        self.peers[peer.0.index].used = true;
        let session = match some(self.peers[peer.0.index].session) {
            Some(session) => session,
            None => self.open_session(peer, PeerNotices::FIRST_USE).map_err(refusal)?,
        };
        *known = Some(session);
        self.sessions[session].greeted = true;
        self.sessions[session]
            .life
            .end()
            .map_or(Ok(session), |end| Err(refusal(CallError::PeerEnded(end))))
    }

    /// Rule C3: brings the dialled link up if its epoch is the right one.
    fn take_dial(&mut self, session: u32, hello: &Hello) -> Result<u32, Verdict> {
        self.hear_status(session, hello.status).map_err(|_| Verdict::Retry)?;
        let index = self
            .link_between(session, hello.to_rail, hello.from_rail)
            .map_err(|_| Verdict::Retry)?;
        self.hear_hello(session, hello);
        if hello.epoch == KNOCK {
            // Rule R7.
            self.links[index].redial_at = 0;
            self.prompt(session);
            self.tend_now(session);
        }
        let link = &self.links[index];
        if hello.epoch < link.floor {
            self.took(Path::HelloBelowFloor);
        } else if link.phase != Phase::Idle {
            self.took(Path::HelloBeforeFence);
        } else if !self.sessions[session].dials
            && self.is_usable(index)
            && self.come_up(index, hello)
        {
            return Ok(index);
        }
        Err(Verdict::Retry)
    }

    /// Takes the reply to our [`hello`](Self::hello), and says whether the connection is now up.
    /// If not, it will be restarted.
    pub fn answered(&mut self, connection: Connection, reply: &[u8]) -> bool {
        let Some(index) = self.dialling(connection) else {
            self.took(Path::Stale);
            return false;
        };
        let session = self.links[index].session;
        let expected = self.peers[self.sessions[session].peer.index].identity;
        let from_peer = |hello: &Hello| {
            (hello.job, hello.from.id, hello.to) == (self.settings.job, expected.id, self.identity)
                && hello.from.incarnation >= expected.incarnation
                && !matches!(hello.verdict, Verdict::Dial | Verdict::Stranger)
        };
        let Some(hello) = Hello::parse(reply).ok().filter(from_peer) else {
            self.took(Path::DialFailed);
            self.end_dial(index, Some(Fault::Refused));
            return false;
        };
        if hello.from.incarnation > expected.incarnation {
            self.give_up(session, PeerEnd::Replaced);
            return false;
        }
        self.hear_hello(session, &hello);
        let heard = self.hear_status(session, hello.status).is_ok();
        let current = self.links[index].phase == Phase::Dialling && hello.epoch == connection.epoch;
        match hello.verdict {
            Verdict::Closed => self.give_up(session, PeerEnd::Closed),
            Verdict::Rejected => self.give_up(session, PeerEnd::Rejected),
            Verdict::Accepted if heard && current && self.come_up(index, &hello) => return true,
            _ => {}
        }
        self.end_dial(index, None);
        false
    }

    /// A hello from the peer shows that it is there, and that it has one of ours or is about to.
    fn hear_hello(&mut self, session: u32, hello: &Hello) {
        // Rule O4: a peer that has rested was expected to refuse.
        if hello.rests > self.sessions[session].peer_rests {
            self.links_of(session).iter().for_each(|&link| self.links[link].refusal = None);
        }
        let session = &mut self.sessions[session];
        (session.refused_for, session.announces) = (0, false);
        session.peer_rests = session.peer_rests.max(hello.rests);
    }

    /// Brings a link up in the epoch of `hello`, if both floors stand there (rule C4).
    fn come_up(&mut self, index: u32, hello: &Hello) -> bool {
        let link = &self.links[index];
        let source = link.session;
        let terms: Rail = self.rail(link.local).unwrap_or_default().meet(&hello.rail);
        let eager_limit = self.settings.eager_limit.min(hello.eager_limit);
        let settled =
            link.log_epoch.is_none() && (link.floor, link.peer_floor) == (hello.epoch, hello.epoch);
        if !settled || self.sessions[source].eager_limit.is_some_and(|agreed| agreed != eager_limit)
        {
            return false;
        }
        if link.phase == Phase::Idle {
            self.end_dial(index, None);
        }
        let link = &mut self.links[index];
        (link.phase, link.epoch, link.log_epoch, link.terms) =
            (Phase::Up, hello.epoch, Some(hello.epoch), terms);
        link.peer_rests = hello.rests;
        // Until a probe says better, the dial bounds the round trip.
        if let (None, Some(dial)) = (link.round_trip, link.dial) {
            link.measure_round_trip((self.now - dial.began).min(self.timeouts.dial / 10));
        }
        (link.dial, link.refusal, link.told) = (None, None, link.taken);
        link.leads_there = true;
        if link.up_at.replace(self.now).is_some() {
            let until =
                self.now + backoff(2 * self.timeouts.stall, link.flaps, self.timeouts.silence);
            link.probation = Some(Probation { round_trips: PROBATION_ROUND_TRIPS, until });
        } else {
            link.failures = 0;
        }
        let session = &mut self.sessions[source];
        (session.silence.round, session.silence.checked) = (0, false);
        let mut owes = Owes::PROBE;
        owes.set(Owes::CLOSE, matches!(session.life, Life::Farewell { .. }));
        owes.set(Owes::SUSPEND, session.rest == Rest::Telling);
        if session.eager_limit.replace(eager_limit).is_none() {
            for (account, pool) in session.granting.iter_mut().zip(&mut self.pools) {
                account.open(pool);
            }
            self.refill(source);
        }
        self.owe(index, owes);
        self.elect(source);
        self.heat(source);
        true
    }
}

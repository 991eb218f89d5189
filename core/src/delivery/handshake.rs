//! The swap of hellos that brings a link up (rules C1 to C4).

use super::session::{Life, SessionEvents, SuspendState};
use super::{Client, Delivery};
use crate::action::Accepted;
use crate::action::Cause;
use crate::event::Fault;
use crate::link::{Owed, Phase};
use crate::names::{Connection, Identity, KNOCK, RailId};
use crate::report::Detour;
use crate::request::{CallError, PeerEnd};
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::wire::{Hello, MAX_HELLO, Status, Verdict, Writer};

/// Whom a hello of ours is for.
#[derive(Default)]
struct Addressee {
    identity: Identity,
    session_generation: u32,
    session: Option<SessionIndex>,
    /// Our rail and the peer's.
    rails: (RailId, RailId),
    epoch: u64,
}

/// Returns what a dialler is told when it cannot be a peer.
fn refusal(error: CallError) -> Verdict {
    match error {
        CallError::PeerEnded(PeerEnd::ClosedHere | PeerEnd::CloseTimedOut) => Verdict::Closed,
        CallError::PeerEnded(_) => Verdict::Rejected,
        CallError::Full(_) => Verdict::Retry,
        _ => Verdict::Stranger,
    }
}

impl<S: Storage> Delivery<S> {
    pub fn hello(&self, connection: Connection, hello: &mut [u8; MAX_HELLO]) -> Option<usize> {
        let link = self.dialling(connection)?;
        let session = self.session_of(link);
        let peer = &self.peers[self.sessions[session].peer.index];
        let to = Addressee {
            identity: peer.identity,
            session_generation: peer.session_generation,
            session: Some(session),
            rails: self.link(link).rails(),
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
            suspend_generation: self.suspender.generation(),
            session_generation: to.session_generation,
            job: self.settings.job,
            from: self.identity,
            to: to.identity,
            epoch: to.epoch,
            from_rail: to.rails.0,
            to_rail: to.rails.1,
            rail: self.rails.get(to.rails.0).unwrap_or_default(),
            eager_limit: self.settings.eager_limit,
            status: Status(&status),
        };
        hello.write(&mut out);
        out.len()
    }

    pub fn accept(
        &mut self,
        rail: RailId,
        hello: &[u8],
        reply: &mut [u8; MAX_HELLO],
        client: &mut impl Client,
    ) -> Accepted {
        let mut to = Addressee { rails: (rail, RailId(0)), ..Addressee::default() };
        let outcome = Hello::parse(hello).map_err(|_| Verdict::Stranger).and_then(|hello| {
            (to.identity, to.session_generation) = (hello.from, hello.session_generation);
            (to.rails.1, to.epoch) = (hello.from_rail, hello.epoch);
            self.check_addressee(rail, &hello)?;
            let session = *to.session.insert(self.admit_dialler(&hello, client).map_err(refusal)?);
            match self.end(session) {
                Some(end) => Err(refusal(CallError::PeerEnded(end))),
                None => self.take_dial(session, &hello, client),
            }
        });
        if outcome.is_err_and(|verdict| !matches!(verdict, Verdict::Retry | Verdict::Invited)) {
            self.took(Detour::HelloRejected);
        }
        let live = to.session.filter(|&session| self.end(session).is_none());
        Accepted {
            reply: self.write_hello(outcome.err().unwrap_or(Verdict::Accepted), &to, reply),
            peer: live.map(|session| self.peer_id(session)),
            connection: outcome.ok().map(|link| self.connection(link)),
        }
    }

    /// Checks that a dial is meant for this job, this incarnation and this rail (rule C1).
    fn check_addressee(&self, rail: RailId, hello: &Hello) -> Result<(), Verdict> {
        let for_us = hello.verdict == Verdict::Dial
            && hello.job == self.settings.job
            && hello.to.id == self.identity.id
            && hello.from.id != self.identity.id;
        if !for_us || hello.to.incarnation > self.identity.incarnation {
            Err(Verdict::Stranger)
        } else if hello.to.incarnation < self.identity.incarnation {
            Err(Verdict::Replaced)
        } else if hello.to_rail != rail {
            Err(Verdict::Retry)
        } else {
            Ok(())
        }
    }

    /// Returns the dialler's session, even if that has ended (rule C2).
    fn admit_dialler(
        &mut self,
        hello: &Hello,
        client: &mut impl Client,
    ) -> Result<SessionIndex, CallError> {
        let peer = self.admit_peer(hello.from, hello.listens, hello.session_generation, client)?;
        self.peers.mark_used(peer.0.index);
        let known = self.peers[peer.0.index].session;
        let session = known.map_or_else(|| self.use_peer(peer, client), Ok)?;
        self.sessions[session].greeting.on_hello_sent();
        Ok(session)
    }

    /// Brings the dialled link up if its epoch is the right one (rule C3).
    fn take_dial(
        &mut self,
        session: SessionIndex,
        hello: &Hello,
        client: &mut impl Client,
    ) -> Result<LinkIndex, Verdict> {
        self.on_status(session, hello.status, client).map_err(|_| Verdict::Retry)?;
        let rails = (hello.to_rail, hello.from_rail);
        let link = self.open_link(session, rails, client).map_err(|_| Verdict::Retry)?;
        self.on_hello(session, hello);
        self.link_mut(link).dialer_mut().on_dialled_by_peer(hello.epoch);
        if hello.epoch < self.link(link).epochs().floor() {
            self.took(Detour::HelloBelowFloor);
        } else if !self.link(link).is_idle() {
            self.took(Detour::HelloBeforeFence);
        } else {
            let up = self.is_usable(link) && !self.is_kept_out(link) && self.come_up(link, hello);
            return if up { Ok(link) } else { Err(Verdict::Retry) };
        }
        let invited = self.invite(link, hello.epoch);
        if hello.epoch == KNOCK {
            if !invited {
                self.link_mut(link).dialer_mut().skip_pause();
            }
            self.prompt(session);
            self.fire_timer_now(session);
        }
        Err(if invited { Verdict::Invited } else { Verdict::Retry })
    }

    pub fn answered(
        &mut self,
        connection: Connection,
        reply: &[u8],
        client: &mut impl Client,
    ) -> bool {
        let Some(link) = self.dialling(connection) else {
            self.took(Detour::Stale);
            return false;
        };
        let session = self.session_of(link);
        let expected = self.peers[self.sessions[session].peer.index].identity;
        let from_peer = |hello: &Hello| {
            (hello.job, hello.from.id, hello.to) == (self.settings.job, expected.id, self.identity)
                && hello.from.incarnation >= expected.incarnation
                && !matches!(hello.verdict, Verdict::Dial | Verdict::Stranger)
        };
        let Some(hello) = Hello::parse(reply).ok().filter(from_peer) else {
            self.took(Detour::DialFailed);
            self.end_dial(link, Some(Fault::Refused));
            return false;
        };
        if hello.from.incarnation > expected.incarnation {
            self.give_up(session, PeerEnd::Replaced);
            return false;
        }
        self.on_hello(session, &hello);
        // A peer that has ended the session has fenced all its links, which is no failure of theirs.
        if matches!(hello.verdict, Verdict::Closed | Verdict::Rejected) {
            for other in self.links_of(session).into_iter().filter(|&other| other != link) {
                self.restart(other, Cause::PeerEnded);
            }
        }
        let current = self.on_status(session, hello.status, client).is_ok()
            && self.link(link).epochs().phase() == Phase::Dialling
            && hello.epoch == connection.epoch;
        match hello.verdict {
            Verdict::Closed => self.give_up(session, PeerEnd::Closed),
            Verdict::Rejected => self.give_up(session, PeerEnd::Rejected),
            Verdict::Accepted if current && self.come_up(link, &hello) => return true,
            _ => {}
        }
        let knock_took = self.link(link).dialer().knock_time(&self.clock);
        self.end_dial(link, None);
        self.links[link].link.dialer_mut().on_answered(knock_took, &self.clock);
        if hello.verdict == Verdict::Invited && !self.link(link).is_up() {
            self.took(Detour::Invited);
            self.links[link].link.dialer_mut().on_invited(&self.clock);
            self.fire_timer_now(session);
        }
        false
    }

    /// Notes any hello from the peer, which shows that it is there.
    fn on_hello(&mut self, session: SessionIndex, hello: &Hello) {
        let state = &mut self.sessions[session];
        state.silence.end_refusal();
        state.greeting.on_hello_received();
        // A peer that has been suspended was expected to refuse our dials (rule O4).
        if state.suspension.on_peer_generation(hello.suspend_generation) {
            for link in self.links_of(session) {
                self.link_mut(link).dialer_mut().forget_refusal();
            }
        }
    }

    /// Brings a link up in the epoch of `hello`, and says whether it could (rule C4).
    fn come_up(&mut self, link: LinkIndex, hello: &Hello) -> bool {
        let session = self.session_of(link);
        let first = !self.sessions[session].greeting.has_met();
        let eager_limit = self.settings.eager_limit.min(hello.eager_limit);
        if !(self.link(link).epochs().can_come_up(hello.epoch)
            && self.sessions[session].greeting.agree(eager_limit))
        {
            return false;
        }
        // If the peer's dial has brought the link up, our knock has done its job.
        if self.link(link).is_idle() {
            self.end_dial(link, None);
        }
        let member = &mut self.links[link];
        let local = self.rails.get(member.link.rails().0).unwrap_or_default();
        member.link.come_up(hello.epoch, local.intersect(&hello.rail), &self.clock);
        member.peer_suspend_generation = hello.suspend_generation;
        self.borrow_round_trip(link);

        // A lazy link needs no keepalive of its own, and its Status leaves with its first frames.
        let lazy = self.is_at_ease(session) && !self.link(link).health().is_on_probation();
        self.link_mut(link).set_lazy(lazy);
        let state = &mut self.sessions[session];
        state.silence.restart_round();
        let mut owed = if lazy { Owed::STATUS } else { Owed::KEEPALIVE };
        owed.set(Owed::CLOSE, matches!(state.life, Life::CloseSent { .. }));
        owed.set(Owed::SUSPEND, state.suspension.state() == SuspendState::Notifying);
        if first {
            self.raise(session, SessionEvents::MET);
            self.fire_timer_now(session);
            for link in self.links_of(session) {
                self.links[link].link.dialer_mut().postpone(&self.clock);
            }
        }
        self.owe(link, owed);
        self.elect(session);
        if self.is_carrier(link) {
            self.race_soon(session);
        }
        self.arm_timer(session);
        self.spread_news(link);
        true
    }
}

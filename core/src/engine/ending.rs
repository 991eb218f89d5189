//! Closing, and giving a peer up (rules E1 to E5).

use core::time::Duration;

use super::Engine;
use crate::action::Cause;
use crate::event::Fault;
use crate::names::PeerId;
use crate::report::Path;
use crate::request::{CallError, PeerEnd, RequestError};
use crate::state::{Life, Link, Owes, PeerNotices, Phase, Progress, Stage};
use crate::storage::Storage;
use crate::table::{List, NONE, some};
use crate::time::{Nanos, nanos};

impl<S: Storage> Engine<S> {
    /// Closes to a peer: takes no new sends for it, delivers those under way, and tells it.
    /// Within `timeout`, and the time that fencing takes, [`Action::PeerEnded`](crate::Action::PeerEnded)
    /// says how that went. A peer that was never used ends at once, with no action.
    ///
    /// # Errors
    /// If the peer is unknown.
    pub fn close(&mut self, peer: PeerId, timeout: Duration) -> Result<(), CallError> {
        self.peers.find(peer.0).ok_or(CallError::UnknownPeer)?;
        self.close_peer(peer.0.index, nanos(timeout));
        Ok(())
    }

    /// [Closes](Self::close) to every peer, and takes no new ones. When all have ended, so do the receives for any source.
    pub fn close_all(&mut self, timeout: Duration) {
        self.closed = true;
        let mut from = 0;
        while let Some(peer) = self.peers.position(from, |peer| peer.end.is_none()) {
            self.close_peer(peer, nanos(timeout));
            from = peer + 1;
        }
        self.end_last_receives();
    }

    /// Whether no message can come any more.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.closed && self.unended == 0
    }

    fn end_last_receives(&mut self) {
        while let Some(receive) = self.posted.oldest().filter(|_| self.is_over()) {
            self.unpost(receive);
            self.end_receive(receive, Err(RequestError::PeerEnded(PeerEnd::ClosedHere)));
        }
    }

    fn close_peer(&mut self, index: u32, timeout: Nanos) {
        let peer = &mut self.peers[index];
        peer.end.get_or_insert(PeerEnd::ClosedHere);
        if let Some(session) =
            some(peer.session).filter(|&session| self.sessions[session].life == Life::Live)
        {
            // The last tenth of the time is for saying so.
            let deadline = self.now + timeout;
            self.sessions[session].life =
                Life::Draining { until: deadline - timeout / 10, deadline };
            self.tend_life(session, 0);
            self.tend_now(session);
        }
    }

    pub(super) fn hear_close(&mut self, index: u32) {
        let session = &mut self.sessions[index];
        let until = self.now + self.timeouts.tick;
        match &mut session.life {
            Life::Live | Life::Draining { .. } => {
                session.life = Life::Parting { until };
                self.peers[session.peer.index].end = Some(PeerEnd::Closed);
            }
            Life::Farewell { until: farewell, .. } => *farewell = until.min(*farewell),
            _ => {}
        }
    }

    /// Moves a close on, and gives up a peer whose time has run out.
    pub(super) fn tend_life(&mut self, index: u32, elapsed: Nanos) {
        // Rule E4. Silence on a link that has led to the peer leaves room for it to be alive.
        let may_be_alive = |&link: &u32| {
            let (link, is_usable) = (&self.links[link], self.is_usable(link));
            let could_refuse = self.rail(link.local).is_some_and(|rail| rail.refuses);
            link.leads_there
                && link.refusal.is_none()
                && is_usable
                && (could_refuse || link.is_connected())
        };
        let session = &self.sessions[index];
        let links = || session.links.iter().map(|&link| &self.links[link]);
        let refusal =
            links().filter_map(|link| link.refusal).max_by_key(|&fault| fault == Fault::WrongKey);
        let refusing = refusal.is_some()
            && !session.links.iter().any(may_be_alive)
            && !session.is_peer_suspended();
        let refused = refusing && !links().any(Link::is_connected);
        let told = session.life != Life::Live
            && links().any(|link| (1..=link.peer_taken).contains(&link.close_count));
        let (now, session) = (self.now, &mut self.sessions[index]);
        let met = session.has_met();
        session.refused_for = if refusing { session.refused_for + elapsed } else { 0 };
        match session.life {
            Life::Draining { until, deadline }
                if now >= until || session.sends + session.transfers == 0 =>
            {
                let end = session.end_of_close();
                session.life =
                    Life::Farewell { until: deadline.min(now + self.timeouts.silence), end };
                for link in self.links_of(index) {
                    if self.links[link].is_up() {
                        self.owe(link, Owes::CLOSE);
                    }
                }
            }
            Life::Farewell { until, end } if now >= until || told || refused || !met => {
                self.give_up(index, end)
            }
            Life::Parting { until } if now >= until => self.give_up(index, PeerEnd::Closed),
            _ if refused && session.refused_for >= self.timeouts.refusal => {
                self.give_up(
                    index,
                    if refusal == Some(Fault::WrongKey) {
                        PeerEnd::WrongKey
                    } else {
                        PeerEnd::Refused
                    },
                );
            }
            _ if !session.heard
                && self.timeouts.peer.is_some_and(|limit| session.silence.total >= limit) =>
            {
                self.give_up(index, if refusing { PeerEnd::Refused } else { PeerEnd::Silent });
            }
            _ => {}
        }
    }

    pub(super) fn end_peer(&mut self, index: u32, end: PeerEnd) {
        let peer = &mut self.peers[index];
        peer.end.get_or_insert(end);
        if let Some(session) = some(peer.session) {
            self.give_up(session, end);
        }
    }

    /// Rule E5: fences every link. Requests end only when that is done.
    pub(super) fn give_up(&mut self, index: u32, end: PeerEnd) {
        let session = &mut self.sessions[index];
        let end = match session.life {
            Life::Ending(_) | Life::Ended(_) => return,
            Life::Farewell { end, .. } => end,
            Life::Parting { .. } => PeerEnd::Closed,
            Life::Live | Life::Draining { .. } => end,
        };
        session.life = Life::Ending(end);
        self.peers[session.peer.index].end = Some(end);
        match end {
            PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => {}
            PeerEnd::Closed => self.took(Path::PeerClosed),
            _ => self.took(Path::PeerGivenUp),
        }
        for link in self.links_of(index) {
            self.hang_up(link, Cause::PeerEnded);
        }
        self.finish_ending(index);
    }

    pub(super) fn finish_ending(&mut self, index: u32) {
        let links = self.links_of(index);
        let Life::Ending(end) = self.sessions[index].life else { return };
        if links.iter().any(|&link| self.links[link].phase != Phase::Idle) {
            return;
        }
        // What the peer is known to have taken was delivered.
        for link in links {
            self.recover(link);
        }
        let session = &mut self.sessions[index];
        (session.life, session.envelopes, session.credit_changed) =
            (Life::Ended(end), List::default(), false);
        for mut backlog in core::mem::take(&mut session.backlog) {
            while let Some(chunk) = backlog.returned.pop_front(&mut self.chunks) {
                self.remove_chunk(chunk);
            }
        }
        self.sessions[index].chunks = 0;
        self.wake_cramped();
        self.end_sends(index, end);
        self.end_receives(index, end);
        self.unended -= 1;
        self.end_last_receives();
        for (account, pool) in self.sessions[index].granting.iter_mut().zip(&mut self.pools) {
            account.close(pool);
        }
        self.refill(index);
        self.notify_peer(index, PeerNotices::ENDED);
        self.tend_now(index);
    }

    fn end_sends(&mut self, session: u32, end: PeerEnd) {
        let mut from = 0;
        while self.sessions[session].sends > 0
            && let Some(index) = self.sends.position(from, |send| {
                send.transfer.session == session && !send.progress.contains(Progress::COMPLETE)
            })
        {
            let send = &mut self.sends[index];
            let done = send.progress.contains(Progress::REPLY)
                && !send.progress.contains(Progress::AWAITS_DONE);
            send.failure = (!done).then_some(end);
            send.progress.remove(Progress::AWAITS_DONE);
            self.complete_send(index);
            from = index + 1;
        }
    }

    /// Ends what waits for bytes from a peer. Its unmatched messages stay.
    fn end_receives(&mut self, session: u32, end: PeerEnd) {
        let error = RequestError::PeerEnded(end);
        let mut from = 0;
        while (self.sessions[session].transfers > 0 || self.sessions[session].early > 0)
            && let Some(message) =
                self.messages.position(from, |message| message.label.source == session)
        {
            match self.messages[message].stage {
                Stage::Early => {
                    self.take_early(message);
                    self.copy_out(message, NONE);
                }
                Stage::Transfer => self.fail_transfer(message, error),
                Stage::Received => self.free_message(message),
                Stage::Unmatched | Stage::Claimed | Stage::Copying => {}
            }
            from = message + 1;
        }
        from = 0;
        while self.sessions[session].posted > 0
            && let Some(receive) = self.receives.position(from, |receive| {
                receive.posted && receive.pattern.source() == Some(session)
            })
        {
            self.unpost(receive);
            self.end_receive(receive, Err(error));
            from = receive + 1;
        }
    }
}

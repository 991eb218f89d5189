//! Granting peer credit, asking for it and handing it back (rules P1 to P6).

use zerocopy::little_endian::U64;

use super::pull::Header;
use super::{BYTES, ENVELOPES, Engine};
use crate::action::Post;
use crate::report::Path;
use crate::state::PeerNotices;
use crate::storage::Storage;
use crate::wire::{Body, CreditTotals, Flags, Malformed};

impl<S: Storage> Engine<S> {
    fn send_credit(&mut self, session: u32) {
        self.sessions[session].credit_changed = true;
        self.wake(session);
        self.engage(session);
    }

    /// Whether a Credit frame has yet to reach the peer, and we can do anything about it.
    pub(super) fn credit_outstanding(&self, session: u32) -> bool {
        let session = &self.sessions[session];
        let uncounted = |&link: &u32| self.links[link].credit_count > self.links[link].counted;
        (session.credit_changed || session.links.iter().any(uncounted))
            && (session.carriers != 0 || self.peers[session.peer.index].listens)
    }

    pub(super) fn pull_credit(&mut self, link: u32, header: &mut Header) -> Option<Post> {
        let session = &mut self.sessions[self.links[link].session];
        if !core::mem::take(&mut session.credit_changed) {
            return None;
        }
        let totals = CreditTotals {
            granted: session.granting.map(|account| U64::new(account.granted)),
            keep: session.granting.map(|account| U64::new(account.keep)),
            returned: session.spending.map(|account| U64::new(account.returned)),
            wanted: session.wanted.into(),
        };
        self.links[link].credit_count = self.links[link].sent + 1;
        Some(self.frame(link, Body::Credit(totals), Flags::empty(), header))
    }

    pub(super) fn hear_credit(
        &mut self,
        index: u32,
        totals: &CreditTotals,
    ) -> Result<(), Malformed> {
        let session = &mut self.sessions[index];
        for kind in [ENVELOPES, BYTES] {
            session.spending[kind].hear(totals.granted[kind].get(), totals.keep[kind].get())?;
            // Envelopes that came early have used credit that is not booked yet.
            let used = if kind == ENVELOPES { session.early.into() } else { 0 };
            session.granting[kind].take_back(
                &mut self.pools[kind],
                totals.returned[kind].get(),
                used,
            )?;
        }
        if totals.wanted.get() > session.peer_wanted {
            session.peer_wanted = totals.wanted.get();
            session.granting[ENVELOPES].raise_target(&self.pools[ENVELOPES]);
            self.refill(index);
        }
        self.serve_starved();
        self.wake(index);
        Ok(())
    }

    /// An envelope waits for credit, and the peer must know (rule P4).
    #[cold]
    pub(super) fn starve(&mut self, index: u32) {
        let session = &mut self.sessions[index];
        let wanted = session.spending[ENVELOPES].granted + 1;
        if core::mem::replace(&mut session.wanted, wanted) != wanted {
            self.took(Path::NoEnvelopeCredit);
            self.send_credit(index);
        }
    }

    /// Brings a peer's accounts up to date, and passes on what that frees.
    pub(super) fn refill(&mut self, session: u32) {
        if self.sessions[session].own {
            self.sessions[session].granting[ENVELOPES].settle(&mut self.pools[ENVELOPES]);
        } else {
            self.grant(session);
        }
        self.serve_starved();
    }

    /// Grants a peer what it lacks and may have. Says whether it still waits for credit.
    fn grant(&mut self, index: u32) -> bool {
        let session = &mut self.sessions[index];
        let probed = self.now < session.probed_until.max(self.probed_until);
        let awaited = probed || session.posted > 0 || self.posted_for_any > 0;
        let live = session.life.end().is_none();
        let wants = |granted: u64| live && session.peer_wanted > granted;
        let low = session.granting.map(|account| account.is_low());
        let pressed = awaited && wants(session.granting[ENVELOPES].granted);
        let granted = session.granting[ENVELOPES].refill(&mut self.pools[ENVELOPES], pressed)
            | session.granting[BYTES].refill(&mut self.pools[BYTES], false);
        let starved = wants(session.granting[ENVELOPES].granted);
        // Rule P3: a peer that uses credit up this fast would cost a Credit frame for every few messages.
        if granted
            && self.now < core::mem::replace(&mut session.granted_at, self.now) + self.timeouts.tick
        {
            for kind in [ENVELOPES, BYTES].into_iter().filter(|&kind| low[kind]) {
                session.granting[kind].raise_target(&self.pools[kind]);
            }
        }
        // Until the peer's last envelopes have come, it waits for the network and not for us.
        let exhausted = starved && awaited && session.granting[ENVELOPES].unused == 0;
        session.exhausted_since = exhausted.then(|| session.exhausted_since.unwrap_or(self.now));
        session.exhaustion_reported &= exhausted;
        match (core::mem::replace(&mut session.starved, starved), starved) {
            (false, true) => self.starved.push_back(&mut self.sessions, index),
            (true, false) => self.starved.remove(&mut self.sessions, index),
            _ => {}
        }
        if granted {
            self.send_credit(index);
        } else if exhausted {
            self.heat(index);
        }
        starved
    }

    /// Serves starved peers in turn, until one cannot be served.
    #[inline]
    fn serve_starved(&mut self) {
        while let Some(session) = self.starved.front()
            && self.pools[ENVELOPES].free() > 0
        {
            if self.grant(session) {
                self.starved.pop_front(&mut self.sessions);
                self.starved.push_back(&mut self.sessions, session);
                break;
            }
        }
    }

    /// A receive now waits for `source`, or for anyone (rule P5).
    #[cold]
    pub(super) fn press(&mut self, source: Option<u32>) {
        let mut next = source.or(self.starved.front());
        while let Some(session) = next {
            next = source.is_none().then(|| self.starved.after(&self.sessions, session)).flatten();
            if self.sessions[session].starved {
                self.grant(session);
            }
        }
    }

    /// Whether a peer has credit to hand back while another waits. It may have died (rule P6).
    pub(super) fn is_recalled(&self, session: u32) -> bool {
        let account = &self.sessions[session].granting[ENVELOPES];
        account.unused > account.keep && !self.starved.is_empty()
    }

    pub(super) fn tend_credit(&mut self, index: u32, active: bool) {
        if self.sessions[index].starved && self.grant(index) && self.now >= self.recall_at {
            self.recall_at = self.now + self.timeouts.idle;
            self.for_each_session(|engine, holder| {
                if engine.is_recalled(holder) {
                    engine.heat(holder);
                }
            });
        }
        let session = &mut self.sessions[index];
        // Idle peers hand credit back within the idle timeout, so only a longer wait is exhaustion.
        let overdue =
            session.exhausted_since.is_some_and(|since| self.now - since >= 2 * self.timeouts.idle);
        let idle = !active && session.envelopes.is_empty();
        let handed_back =
            idle && session.spending[ENVELOPES].hand_back() | session.spending[BYTES].hand_back();
        if overdue && !core::mem::replace(&mut session.exhaustion_reported, true) {
            self.took(Path::Exhausted);
            self.notify_peer(index, PeerNotices::EXHAUSTED);
        }
        if handed_back {
            self.took(Path::CreditHandedBack);
            self.send_credit(index);
        }
    }
}

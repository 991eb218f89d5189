//! Time. Each session has one timer, and *tending* it does whatever is due.
//!
//! The fast path never reads or sets a deadline: it only makes sure that its session is *hot*,
//! which means tended within a tick. Tending finds out what has moved by comparing counts.

use super::Engine;
use crate::state::{Life, Link, Owes, Rest};
use crate::storage::Storage;
use crate::time::{FOREVER, Instant, Nanos};

impl<S: Storage> Engine<S> {
    /// Tells the engine the time, once for a batch of input. An earlier time than the last is ignored.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now.as_nanos().min(FOREVER));
    }

    #[inline]
    pub(crate) fn time(&self) -> Instant {
        Instant::from_nanos(self.now)
    }

    /// When [`tick`](Self::tick) next has something to do. That may be now, or in the past.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| Instant::from_nanos(due))
    }

    /// Judges the timers that are due. Pass on all waiting input first (rule H7).
    #[inline]
    pub fn tick(&mut self) {
        while let Some((due, session)) = self.timers.first()
            && due <= self.now
        {
            self.sessions[session].hot = true;
            let mut due = self.tend(session).map_or(u64::MAX, |due| due.max(self.now + 1));
            self.observe_links(session);
            self.sessions[session].hot = due <= self.now + self.timeouts.tick;
            // What holds a removed session back is polled in this turn, unless it is a claim.
            if self.is_removed(session) {
                due = if self.free_session(session) {
                    u64::MAX
                } else {
                    self.now + self.timeouts.probe
                };
            }
            self.timers.set(session, due);
        }
    }

    #[inline]
    pub(super) fn heat(&mut self, session: u32) {
        if !self.sessions[session].hot {
            self.tend_by(session, self.now + self.timeouts.tick);
        }
    }

    pub(super) fn tend_now(&mut self, session: u32) {
        self.tend_by(session, self.now);
    }

    #[cold]
    fn tend_by(&mut self, session: u32, due: Nanos) {
        self.sessions[session].hot = true;
        self.timers.hasten(session, due);
    }

    /// There is new work for a peer. With no link to carry it, one is dialled at once.
    #[inline]
    pub(super) fn engage(&mut self, index: u32) {
        let session = &self.sessions[index];
        if session.carriers != 0 {
            self.heat(index);
        } else if !session.own {
            self.tend_now(index);
        }
    }

    #[inline]
    pub(super) fn note_traffic(&mut self, session: u32) {
        self.sessions[session].traffic = true;
        self.heat(session);
    }

    /// Does what is due for a session, and returns when to do so again.
    fn tend(&mut self, index: u32) -> Option<Nanos> {
        let (now, timeouts) = (self.now, self.timeouts);
        let session = &mut self.sessions[index];
        let elapsed =
            (now - core::mem::replace(&mut session.tended_at, now)).min(2 * timeouts.probe);
        if core::mem::take(&mut session.traffic) {
            session.active_until = now + timeouts.idle;
        }
        let active = now < session.active_until;
        // Rule O4: timeouts pause.
        let resting = session.rest != Rest::Awake;
        let elapsed = if resting { 0 } else { elapsed };
        self.tend_life(index, elapsed);
        self.tend_rest(index);
        let session = &mut self.sessions[index];
        if session.life.end().is_some() {
            return None;
        }
        if session.own || matches!(session.rest, Rest::Fencing | Rest::Rested) {
            (session.expecting, session.heard, session.refused_for) = (false, true, 0);
            return session.life.until().map(|until| until.min(now + timeouts.tick));
        }
        self.tend_credit(index, active);

        // Rule H2: an idle peer is neither probed nor dialled, unless it could not dial us.
        let session = &self.sessions[index];
        let closing = session.life != Life::Live || resting;
        let waits = session.is_awaited()
            || session.exhausted_since.is_some()
            || self.credit_outstanding(index)
            || self.is_recalled(index)
            || now < session.probed_until;
        let engaged = active || closing || waits || !self.settings.listens;
        let wanted = engaged || session.announces || now < session.prompted_until;
        let (mut busy, life_due) = (closing, session.life.until());
        let links = self.links_of(index);
        for &link in &links {
            busy |= self.send_delayed_count(link);
        }
        if !wanted {
            let session = &mut self.sessions[index];
            (session.expecting, session.heard, session.refused_for) = (false, true, 0);
            links.iter().for_each(|&link| self.links[link].waiting_since = None);
            let dials = links.iter().filter_map(|&link| self.time_dial_out(link, true));
            return dials.chain(busy.then_some(now + timeouts.tick)).min();
        }

        self.tend_silence(index, elapsed);
        links.iter().for_each(|&link| self.watch_for_stall(link));
        let any = |engine: &Self, test: fn(&Link) -> bool| {
            links.iter().any(|&link| test(&engine.links[link]))
        };
        let (awake, stalled) =
            (any(self, Link::is_responsive), any(self, |link| link.stalled.is_some()));
        let probe_at = &mut self.sessions[index].probe_at;
        let heartbeat = engaged && now >= *probe_at;
        if heartbeat {
            *probe_at = now + timeouts.probe;
        }
        let mut due = if engaged { *probe_at } else { now + timeouts.probe };
        due = life_due.map_or(due, |until| until.min(due));
        for &link in &links {
            if heartbeat || stalled {
                self.send_probe(link);
            }
            due = due.min(self.tend_dial(link, awake).unwrap_or(due));
            due = due.min(self.tend_probation(link).unwrap_or(due));
        }
        self.sessions[index].expecting =
            !awake || any(self, |link| link.is_up() && link.is_waiting());
        busy |= (stalled && awake) || any(self, |link| link.is_responsive() && link.is_waiting());
        Some(if busy { due.min(now + timeouts.tick) } else { due })
    }

    /// Rule L4: a count that no frame has carried for a whole tick goes alone.
    /// Says whether one is still being held back.
    fn send_delayed_count(&mut self, index: u32) -> bool {
        let link = &mut self.links[index];
        let carried = core::mem::replace(&mut link.told_before, link.told) != link.told;
        let due = link.count_due;
        if due && !carried {
            self.owe(index, Owes::COUNT);
        }
        due && carried
    }
}

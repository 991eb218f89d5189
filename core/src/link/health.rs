//! Telling a dead link from a busy peer, and trusting a link again (rules H1, H3, H6, H12 and H13).

use super::Company;
use super::rtt::RttEstimator;
use crate::action::Cause;
use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::{Nanos, backoff};
use crate::wire::Malformed;

/// A stalled link is restarted after this many reports in a row that it has moved nothing.
const STRIKES: u8 = 2;

/// A link seems lossy after this many hiccups in a row.
const HICCUPS: u8 = 3;

/// Where processes share a host, a wait for a processor now and then ends like a hiccup, and a false
/// verdict would move them all.
const HICCUPS_IN_COMPANY: u8 = 8;

/// The round trips that a returning link must make before it carries data.
const PROBATION_ROUND_TRIPS: u8 = 2;

/// A link that fails within this many silence timeouts of being trusted is flapping.
const FLAP_SPAN: u64 = 10;

/// How much of a link's traffic has reached each end. Only a change has a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Marks {
    pub at_peer: u64,
    pub here: u64,
}

/// What is known of a link that makes no progress, apart from its peer's reports (rule H13).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// Its transport explains the delay.
    Excuses,
    None,
    /// Its transport, or another link on its path, points to a cut.
    Accuses,
}

/// One of the peer's reports on a link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub marks: Marks,
    /// The peer has all our frames.
    pub has_all: bool,
    /// The peer wrote it no earlier than about this.
    pub written_at: Nanos,
}

/// What the peer's reports, which come on other links, have shown of a stalled link (rule H3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Stall {
    began: Nanos,
    marks: Option<Marks>,
    /// When a report last showed movement, or the first came.
    since: Nanos,
    /// The reports in a row that showed none.
    strikes: u8,
}

/// What a returning link has yet to show (rule H6).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Probation {
    round_trips: u8,
    until: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Health {
    rtt: RttEstimator,
    /// When the last keepalive left, and whether it has yet to be answered.
    keepalive_sent_at: Option<Nanos>,
    awaits_keepalive_ack: bool,
    /// The link's progress when the timer last fired.
    progress_before: u64,
    /// Since when the link has had work outstanding and made no progress.
    waiting_since: Option<Nanos>,
    stall: Option<Stall>,
    /// The stalls in a row that a busy peer does not explain (rule H12).
    hiccups: u8,
    /// It has lost its preference to a link that is quicker or loses less (rule S5).
    is_outdone: bool,
    probation: Option<Probation>,
    /// When the link was last trusted, or is to be, and how often in a row it has failed before
    /// that or soon after.
    trusted_at: Option<Nanos>,
    flaps: u8,
    /// Its last connection has failed, and it has no new one.
    has_failed: bool,
    /// In this round of silence, the transport has said that it reaches the far host (rule H5).
    path_alive: bool,
}

impl Health {
    #[inline]
    pub fn rtt(&self) -> Option<Nanos> {
        self.rtt.get()
    }

    /// Returns the round-trip time, or a generous guess until it is measured.
    fn rtt_or_guess(&self, clock: &Clock) -> Nanos {
        self.rtt().unwrap_or(clock.dial / 10)
    }

    /// Takes a time that the round trip cannot exceed.
    pub fn bound_rtt(&mut self, rtt: Nanos) {
        if self.rtt().is_none_or(|own| rtt < own) {
            self.rtt.update(rtt);
        }
    }

    /// Returns how long a link must make no progress before even clear evidence counts against it.
    pub fn least_wait(&self, clock: &Clock) -> Nanos {
        (2 * clock.tick).max(4 * self.rtt().unwrap_or(0))
    }

    pub fn waiting_since(&self) -> Option<Nanos> {
        self.waiting_since
    }

    pub fn stalled_since(&self) -> Option<Nanos> {
        self.stall.map(|stall| stall.began)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn is_outdone(&self) -> bool {
        self.is_outdone
    }

    pub fn set_outdone(&mut self, is_outdone: bool) {
        self.is_outdone = is_outdone;
    }

    pub fn last_keepalive(&self) -> Option<Nanos> {
        self.keepalive_sent_at
    }

    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn is_on_probation(&self) -> bool {
        self.probation.is_some()
    }

    pub fn has_been_up(&self) -> bool {
        self.trusted_at.is_some()
    }

    pub fn awaits_keepalive_ack(&self) -> bool {
        self.awaits_keepalive_ack
    }

    pub fn is_path_alive(&self) -> bool {
        self.path_alive
    }

    pub fn set_path_alive(&mut self, alive: bool) {
        self.path_alive = alive;
    }

    /// Notes that the link is up, after a dial of ours if that has a beginning.
    /// A link that has been up before goes on probation.
    pub fn on_up(&mut self, dial_began: Option<Nanos>, clock: &Clock) {
        self.has_failed = false;
        // Until a keepalive says better, the dial bounds the round trip.
        if let (None, Some(began)) = (self.rtt(), dial_began) {
            self.rtt.update((clock.now - began).min(clock.dial / 10));
        }
        if self.trusted_at.replace(clock.now).is_some() {
            let until = clock.now + backoff(2 * clock.stall, self.flaps, clock.longest_probation());
            self.trusted_at = Some(until);
            self.probation = Some(Probation { round_trips: PROBATION_ROUND_TRIPS, until });
        }
    }

    /// Forgets what was known of the connection.
    pub fn on_restart(&mut self) {
        (self.awaits_keepalive_ack, self.waiting_since) = (false, None);
        (self.stall, self.probation) = (None, None);
    }

    /// Whether the link has not been trusted for long.
    fn is_new(&self, clock: &Clock) -> bool {
        self.trusted_at.is_some_and(|at| clock.now.saturating_sub(at) < FLAP_SPAN * clock.silence)
    }

    pub fn is_flapping(&self, clock: &Clock) -> bool {
        self.flaps > 0 && self.is_new(clock)
    }

    /// Puts a link that works on probation for a time (rule H10).
    pub fn set_aside(&mut self, pause: Nanos, clock: &Clock) {
        self.probation = Some(Probation { round_trips: 0, until: clock.now + pause });
    }

    /// Notes that a connection has failed, which lengthens the next probation if it was brief.
    pub fn on_failure(&mut self, cause: Cause, clock: &Clock) {
        self.has_failed = true;
        let blamed = u8::from(cause != Cause::Silence);
        self.flaps = if self.is_new(clock) { self.flaps.saturating_add(blamed) } else { 0 };
    }

    pub fn on_keepalive_sent(&mut self, clock: &Clock) {
        (self.keepalive_sent_at, self.awaits_keepalive_ack) = (Some(clock.now), true);
    }

    /// Takes the answer to our keepalive, and returns how long that took.
    ///
    /// Behind a backlog that time is only a bound on the round trip. A longer estimate would allow
    /// a larger budget, which would lengthen the queue, and so on without end.
    pub fn on_keepalive_ack(
        &mut self,
        has_backlog: bool,
        clock: &Clock,
    ) -> Result<Nanos, Malformed> {
        let is_awaited = core::mem::take(&mut self.awaits_keepalive_ack);
        let took = clock.now - self.keepalive_sent_at.filter(|_| is_awaited).ok_or(Malformed)?;
        if has_backlog {
            self.bound_rtt(took.min(clock.dial));
        } else {
            self.rtt.update(took.min(clock.dial));
        }
        if let Some(probation) = &mut self.probation {
            probation.round_trips = probation.round_trips.saturating_sub(1);
        }
        Ok(took)
    }

    /// Whether probation needs another keepalive.
    pub fn needs_round_trip(&self) -> bool {
        self.probation.is_some_and(|probation| probation.round_trips > 0)
    }

    /// Notes that a round trip has ended on the link, and says whether that ends a stall.
    #[inline]
    pub fn on_progress(&mut self, clock: &Clock) -> bool {
        let stalled = self.stall.is_some();
        if stalled {
            self.end_stall(clock);
        }
        stalled
    }

    /// A stall is a hiccup if the peer was running meanwhile. That shows in its reports on other
    /// links, or in an answer that comes as soon as a keepalive has made the transport send again.
    #[cold]
    fn end_stall(&mut self, clock: &Clock) {
        let prompt = clock.tick / 2 + 2 * self.rtt().unwrap_or(0).min(clock.stall);
        let is_hiccup =
            |stall: Stall| stall.strikes >= STRIKES || clock.now - stall.began <= prompt;
        self.hiccups = if self.stall.take().is_some_and(is_hiccup) {
            self.hiccups.saturating_add(1)
        } else {
            0
        };
        self.waiting_since = None;
    }

    pub fn seems_lossy(&self, company: Company) -> bool {
        self.hiccups >= if company == Company::None { HICCUPS } else { HICCUPS_IN_COMPANY }
    }

    pub fn forget_hiccups(&mut self) {
        self.hiccups = 0;
    }

    /// Says whether the link seems lossy, and if so begins the count anew.
    pub fn take_lossy(&mut self, company: Company) -> bool {
        let seems_lossy = self.seems_lossy(company);
        if seems_lossy {
            self.hiccups = 0;
        }
        seems_lossy
    }

    /// Stops the time towards a stall, as nobody waits for the link.
    pub fn on_idle(&mut self) {
        self.waiting_since = None;
    }

    /// Notes the link's `progress`, which grows with each round trip, and whether it is up with work
    /// outstanding. Says whether that ends the wait that was under way.
    pub fn note_progress(&mut self, progress: u64, waiting: bool, clock: &Clock) -> bool {
        let ended = core::mem::replace(&mut self.progress_before, progress) != progress || !waiting;
        let since = self.waiting_since.filter(|_| !ended);
        self.waiting_since = since.or(waiting.then_some(clock.now));
        ended
    }

    /// Whether evidence may shorten a wait. On a link that has hiccups, a loss looks like a cut.
    fn is_accused(&self, evidence: Evidence) -> bool {
        evidence == Evidence::Accuses && self.hiccups == 0
    }

    /// Says whether the link has just stalled (rule H1).
    pub fn watch_for_stall(&mut self, evidence: Evidence, clock: &Clock) -> bool {
        // The peer may hold an acknowledgement back for two ticks.
        let usual = clock.stall.max(2 * (self.rtt_or_guess(clock) + clock.tick));
        let limit = match evidence {
            Evidence::Excuses => usual.max(clock.keepalive),
            _ if self.is_accused(evidence) => usual.min(self.least_wait(clock)),
            _ => usual,
        };
        let stalls =
            !self.is_stalled() && self.waiting_since.is_some_and(|at| clock.now - at >= limit);
        if stalls {
            self.stall = Some(Stall { began: clock.now, ..Stall::default() });
        }
        stalls
    }

    /// Weighs a report on this link that came on another, and says whether this one is dead (rule H3).
    ///
    /// Once the peer has all our frames, only its acknowledgement is missing. That may be queued
    /// behind the peer's own data, so then what arrives here also counts as movement.
    pub fn on_report(&mut self, report: Report, evidence: Evidence, clock: &Clock) -> bool {
        let Report { marks, has_all, written_at } = report;
        let least = match evidence {
            Evidence::Excuses => clock.stall.max(clock.silence / 2),
            _ if self.is_accused(evidence) => clock.tick + clock.tick / 2,
            _ => clock.stall,
        };
        let grace = least.max(4 * self.rtt_or_guess(clock));
        let Some(stall) = &mut self.stall else { return false };
        let moved = |before: Marks| {
            before.at_peer != marks.at_peer || (has_all && before.here != marks.here)
        };
        if stall.marks.replace(marks).is_none_or(moved) {
            (stall.since, stall.strikes) = (clock.now, 0);
            return false;
        }
        stall.strikes = stall.strikes.saturating_add(1);
        stall.strikes >= STRIKES && written_at >= stall.since + grace
    }

    /// Returns when probation ends, if only time is lacking (rule H6).
    pub fn probation_deadline(&self) -> Option<Nanos> {
        let served = |probation: &Probation| probation.round_trips == 0 && !self.is_stalled();
        self.probation.filter(served).map(|probation| probation.until)
    }

    pub fn end_probation(&mut self) {
        self.probation = None;
    }
}

stored!(struct Marks as Marks { at_peer, here });
stored!(struct Stall as Stall { began, marks, since, strikes });
stored!(struct Probation as Probation { round_trips, until });
stored!(struct Health as Health {
    rtt, keepalive_sent_at, awaits_keepalive_ack, progress_before, waiting_since, stall, hiccups, is_outdone,
    probation, trusted_at, flaps, has_failed, path_alive
});

#[cfg(test)]
mod tests {
    use super::*;

    const STILL: Marks = Marks { at_peer: 1, here: 1 };

    fn up() -> Health {
        let mut health = Health::default();
        health.on_up(Some(0), &Clock::at(0));
        health
    }

    /// Says whether a link that waits has just stalled.
    fn watch(health: &mut Health, progress: u64, evidence: Evidence, millis: u64) -> bool {
        health.note_progress(progress, true, &Clock::at(millis));
        health.watch_for_stall(evidence, &Clock::at(millis))
    }

    /// Returns a link with a short round trip that has been stalled since 5 ms.
    fn stalled() -> Health {
        let mut health = up();
        let stalls = [0, 4, 5].map(|millis| watch(&mut health, 0, Evidence::None, millis));
        assert_eq!(stalls, [false, false, true]);
        health
    }

    fn still(millis: u64) -> Report {
        Report { marks: STILL, has_all: false, written_at: Clock::at(millis).now }
    }

    #[test]
    fn h1_progress_puts_a_stall_off_and_ends_one() {
        let mut health = up();
        assert!((0..20).all(|step| !watch(&mut health, step, Evidence::None, 10 * step)));
        let mut health = stalled();
        assert!(health.on_progress(&Clock::at(6)));
        assert!(!health.is_stalled());
    }

    #[test]
    fn h12_three_stalls_in_a_row_that_end_at_once_show_loss_and_a_longer_one_shows_a_busy_peer() {
        let (mut health, mut began) = (up(), 0);
        let lossy = [0, 0, 2, 0, 0, 0, 0].map(|lasts| {
            began += 100;
            watch(&mut health, 0, Evidence::None, began - 5);
            assert!(watch(&mut health, 0, Evidence::None, began));
            health.on_progress(&Clock::at(began + lasts));
            health.take_lossy(Company::None)
        });
        assert_eq!(lossy, [false, false, false, false, false, true, false]);
    }

    #[test]
    fn h3_a_link_is_dead_after_two_still_reports_and_the_grace() {
        let mut health = stalled();
        let dead =
            [6, 7, 8, 11].map(|at| health.on_report(still(at), Evidence::None, &Clock::at(at)));
        assert_eq!(dead, [false, false, false, true]);
    }

    #[test]
    fn h3_a_report_that_has_waited_for_our_turn_counts_as_of_when_it_was_written() {
        let mut health = stalled();
        let dead = [(6, 6), (7, 7), (8, 200), (201, 201)].map(|(written, read)| {
            health.on_report(still(written), Evidence::None, &Clock::at(read))
        });
        assert_eq!(dead, [false, false, false, true]);
    }

    #[test]
    fn h3_arriving_data_excuses_a_link_only_if_the_peer_has_all_of_ours() {
        for has_all in [false, true] {
            let mut health = stalled();
            let dead = (1..9).any(|here| {
                let report = Report { marks: Marks { here, ..STILL }, has_all, ..still(10 * here) };
                health.on_report(report, Evidence::None, &Clock::at(10 * here))
            });
            assert_eq!(dead, !has_all);
        }
    }

    #[test]
    fn h13_evidence_brings_the_verdict_forward_or_puts_it_off() {
        let verdict = |evidence, hiccups| {
            let mut health = Health { hiccups, ..up() };
            (0..).find(|&at| {
                watch(&mut health, 0, evidence, at);
                health.on_report(still(at), evidence, &Clock::at(at))
            })
        };
        let verdicts =
            [Evidence::Accuses, Evidence::None, Evidence::Excuses].map(|it| verdict(it, 0));
        assert_eq!(verdicts, [Some(4), Some(10), Some(750)]);
        assert_eq!(verdict(Evidence::Accuses, 1), Some(10));
    }

    #[test]
    fn h6_probation_needs_two_round_trips_and_doubles_with_each_flap() {
        let (mut health, clock) = (Health::default(), Clock::at(0));
        health.on_up(None, &clock);
        assert!(!health.is_on_probation());
        for millis in [20, 40, 80] {
            health.on_restart();
            health.on_failure(Cause::Fault, &clock);
            health.on_up(None, &clock);
            for another in [true, false] {
                assert_eq!(health.probation_deadline(), None);
                health.on_keepalive_sent(&clock);
                assert_eq!(health.on_keepalive_ack(false, &clock), Ok(0));
                assert_eq!(health.needs_round_trip(), another);
            }
            assert_eq!(health.probation_deadline(), Some(Clock::at(millis).now));
        }
        assert_eq!(health.on_keepalive_ack(false, &clock), Err(Malformed));
    }

    #[test]
    fn h6_a_link_that_fails_soon_after_a_long_probation_stays_out_as_long_again() {
        let mut health = Health { flaps: 20, trusted_at: Some(0), ..Health::default() };
        health.on_up(None, &Clock::at(0));
        let flaps = [17_999, 18_000].map(|millis| {
            let mut health = health;
            health.on_failure(Cause::Fault, &Clock::at(millis));
            health.flaps
        });
        assert_eq!(flaps, [21, 0]);
    }
}

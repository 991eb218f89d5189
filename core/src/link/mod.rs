//! The link layer: one pair of rails, through all its connections.
//!
//! A [`Link`] numbers and acknowledges frames, dials, paces its payload and watches its own health.
//! It knows nothing of peers, of other links or of what its frames carry. Each of its jobs is a
//! type of its own, and `Link` holds the steps that touch several of them.

mod dialer;
mod epochs;
mod goodput;
mod health;
mod inline;
mod inquiry;
mod pacer;
mod rtt;
mod window;

use self::dialer::Dialer;
pub(crate) use self::dialer::Pace;
use self::epochs::Epochs;
pub(crate) use self::epochs::Phase;
pub(crate) use self::goodput::Rival;
use self::goodput::{Finding, Goodput, Measured};
use self::health::{Evidence, Health, Marks, Report};
use self::inline::InlineLog;
pub(crate) use self::inline::{Amount, Lost};
use self::inquiry::Inquiry;
pub(crate) use self::pacer::Load;
use self::pacer::{Pacer, Timed};
pub(crate) use self::window::DelayedAck;
use self::window::Window;
use crate::action::Cause;
use crate::clock::Clock;
use crate::event::Transit;
use crate::names::{KNOCK, RailId};
use crate::report::{LinkCounters, LinkState, Unhashed};
use crate::settings::Rail;
use crate::snapshot::stored;
use crate::time::Nanos;
use crate::wire::{Flags, Kind, LinkStatus, Prefix};

bitflags::bitflags! {
    /// Frames that this very link must carry. They are built when pulled, and never sent again.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Owed: u8 {
        const ACK = 1;
        const STATUS = 2;
        const KEEPALIVE = 4;
        const KEEPALIVE_ACK = 8;
        const CLOSE = 16;
        const SUSPEND = 64;
    }
}

/// How much a link has in flight, and so ahead of its next frame (rule H9).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Backlog {
    /// At most a few tiny frames, which delay nothing.
    Negligible,
    /// At most a few kilobytes.
    Light,
    Heavy,
}

/// What an acknowledgement has changed.
pub(crate) struct Acked {
    /// A pull had found the window full.
    pub unblocked: bool,
    pub stall_ended: bool,
    /// A timed post has finished: see [`Link::judge_goodput`].
    pub sampled: bool,
    /// The inline frames that need no keeping any more.
    pub inline: Amount,
}

/// The other links on a link's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Company {
    None,
    Sound,
    Failed,
}

/// A time in which a link has work outstanding, and makes no progress.
pub(crate) struct Lull {
    pub began: Nanos,
    /// Since when it has had frames that its transport has not vouched for.
    pub in_doubt_since: Option<Nanos>,
}

/// What a link knows once both ends have fenced its connection.
pub(crate) struct Recovered {
    /// The peer had received frames that we did not know of.
    pub acked_late: bool,
    /// The inline frames that need no keeping any more.
    pub inline: Amount,
    /// The embedder must be asked for the rest: see [`Link::take_lost`].
    pub resend: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    local: RailId,
    remote: RailId,
    /// What both rails could do in the last epoch that was up.
    capabilities: Rail,
    epochs: Epochs,
    window: Window,
    /// The peer has been told, or is about to be, that we can wait for acknowledgements (rule L6).
    is_lazy: bool,
    owed: Owed,
    pacer: Pacer,
    inline: InlineLog,
    /// The RDMA reads that have finished, which show progress as acknowledgements do.
    reads_done: u64,
    dialer: Dialer,
    health: Health,
    inquiry: Inquiry,
    goodput: Goodput,
    counters: Unhashed<LinkCounters>,
}

/// What a link is, and how it stands.
impl Link {
    pub fn new(local: RailId, remote: RailId, flight_limit: u32) -> Self {
        Self { local, remote, pacer: Pacer::new(flight_limit), ..Self::default() }
    }

    /// Returns our rail and the peer's.
    pub fn rails(&self) -> (RailId, RailId) {
        (self.local, self.remote)
    }

    #[inline]
    pub fn capabilities(&self) -> &Rail {
        &self.capabilities
    }

    #[inline]
    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }

    #[inline]
    pub fn window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    #[inline]
    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub fn dialer_mut(&mut self) -> &mut Dialer {
        &mut self.dialer
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    pub fn inquiry(&self) -> &Inquiry {
        &self.inquiry
    }

    pub fn inquiry_mut(&mut self) -> &mut Inquiry {
        &mut self.inquiry
    }

    pub fn is_lazy(&self) -> bool {
        self.is_lazy
    }

    /// Says whether that is a change.
    pub fn set_lazy(&mut self, is_lazy: bool) -> bool {
        core::mem::replace(&mut self.is_lazy, is_lazy) != is_lazy
    }

    /// Returns the inline frames that the driver keeps for this link.
    pub fn inline(&self) -> Amount {
        self.inline.held()
    }

    pub fn counters(&self) -> LinkCounters {
        self.counters.0
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.epochs.phase(), Phase::Up)
    }

    pub fn is_idle(&self) -> bool {
        self.epochs.phase() == Phase::Idle
    }

    /// Whether the link is up, or has a dial that has reached the far host.
    pub fn is_connected(&self) -> bool {
        self.is_up() || self.dialer.has_reached()
    }

    /// Whether a link that is not up has failed, or has been dialled for a while in vain.
    pub fn seems_cut(&self, clock: &Clock) -> bool {
        let is_late = |began| clock.now - began >= clock.stall;
        self.dialer.has_failed()
            || self.health.has_failed()
            || self.dialer.unreached_since().is_some_and(is_late)
    }

    /// Whether the link's connection has ended, and its log waits for the peer's fence.
    pub fn awaits_recovery(&self) -> bool {
        !self.is_up() && self.epochs.has_log()
    }

    /// Whether the transport reaches the far host, so that only the peer itself is silent (rule H5).
    pub fn leads_to_busy_peer(&self, clock: &Clock) -> bool {
        let is_reached = self.is_connected() && self.health.is_path_alive();
        (is_reached && !self.dialer.expects_refusal(clock)) || self.dialer.awaits_peer()
    }

    /// Whether the link is up, and answers as far as we know.
    pub fn is_responsive(&self) -> bool {
        self.is_up() && !self.health.is_stalled()
    }

    /// Whether the link is up with work outstanding (rule H1).
    pub fn is_waiting(&self) -> bool {
        self.is_up()
            && (self.window.awaits_ack()
                || self.health.awaits_keepalive_ack()
                || self.owed.contains(Owed::KEEPALIVE)
                || self.pacer.posts(Load::Read) > 0)
    }

    /// Returns the link's entry in a Status (rule R2).
    pub fn status(&self) -> LinkStatus {
        LinkStatus {
            writer_rail: self.local.0,
            reader_rail: self.remote.0,
            pulse: self.window.pulse().into(),
            floor: self.epochs.floor().into(),
            received: self.window.received().into(),
        }
    }

    pub fn state(&self, carries_data: bool) -> LinkState {
        match self.epochs.phase() {
            Phase::Idle | Phase::Dialling if self.dialer.epoch().is_some() => LinkState::Dialling,
            Phase::Idle | Phase::Dialling => LinkState::Down,
            Phase::Fencing(_) => LinkState::Fencing,
            Phase::Up if self.health.is_stalled() => LinkState::Stalled,
            Phase::Up if self.health.is_on_probation() => LinkState::Probation,
            Phase::Up if carries_data => LinkState::Carrying,
            Phase::Up => LinkState::Standby,
        }
    }
}

/// Frames that leave and arrive.
impl Link {
    #[inline]
    pub fn owed(&self) -> Owed {
        self.owed
    }

    #[inline]
    pub fn owe(&mut self, frames: Owed) {
        self.owed.insert(frames);
    }

    /// Takes the most pressing frame that the link owes, other than a bare Ack.
    /// Each of them carries a Status.
    pub fn take_owed(&mut self, clock: &Clock) -> Option<Kind> {
        let kinds = [
            (Owed::KEEPALIVE_ACK, Kind::KeepaliveAck),
            (Owed::KEEPALIVE, Kind::Keepalive),
            (Owed::CLOSE, Kind::Close),
            (Owed::SUSPEND, Kind::Suspend),
            (Owed::STATUS, Kind::Status),
        ];
        let (owed, kind) = kinds.into_iter().find(|&(owed, _)| self.owed.contains(owed))?;
        self.owed.remove(owed | Owed::STATUS);
        if kind == Kind::Keepalive {
            self.health.on_keepalive_sent(clock);
        }
        Some(kind)
    }

    /// Numbers the next frame, and returns its prefix.
    #[inline]
    pub fn stamp(&mut self, kind: Kind, flags: Flags) -> Prefix {
        let prefix = Prefix {
            kind: kind as u8,
            flags: flags.bits(),
            number: (self.window.sent() as u16).into(),
            ack: (self.window.received() as u16).into(),
        };
        self.window.on_frame_sent(kind.is_ack_eliciting());
        self.owed.remove(Owed::ACK);
        prefix
    }

    /// Books the payload of the next frame, and says whether that must be acknowledged promptly.
    #[inline]
    pub fn pace(&mut self, load: Load, len: u64, clock: &Clock) -> bool {
        self.counters.0.bytes_sent += len;
        self.pacer.post(load, len, Timed::Frame(self.window.sent()), clock.now)
    }

    /// Books an envelope that the driver has written as the next frame, and keeps itself.
    #[inline]
    pub fn on_inline_sent(&mut self, len: u64, urgent: bool, clock: &Clock) {
        let number = self.window.sent();
        self.inline.push(number, len);
        self.counters.0.bytes_sent += len;
        self.pacer.book(Load::Envelope, len);
        self.stamp(Kind::Envelope, Flags::empty());
        if urgent {
            self.pacer.on_urgent(Timed::Frame(number), clock.now);
        }
    }

    /// Takes an acknowledgement that [`Window::check`] returned.
    #[inline]
    pub fn on_ack(&mut self, ack: u64, clock: &Clock) -> Acked {
        let unblocked = self.window.take_blocked();
        let sampled = matches!(self.pacer.timed(), Some(Timed::Frame(number)) if number < ack);
        if sampled {
            self.adjust_pace(clock);
        }
        let stall_ended = self.health.on_progress(clock);
        Acked { unblocked, stall_ended, sampled, inline: self.on_plain_ack(ack) }
    }

    /// Whether its window, its budget, a sample or a stall waits for an acknowledgement.
    #[inline]
    pub fn is_held_up(&self) -> bool {
        self.window.is_blocked()
            || self.pacer.is_full()
            || self.pacer.timed().is_some()
            || self.health.is_stalled()
    }

    /// Does all that [`Self::on_ack`] would for a link that is not [held up](Self::is_held_up).
    #[inline]
    pub fn on_plain_ack(&mut self, ack: u64) -> Amount {
        self.window.on_ack(ack);
        self.epochs.on_peer_received(ack);
        self.release_inline(ack)
    }

    // Left to itself the compiler calls this, at 10 instructions an acknowledgement.
    #[inline(always)]
    fn release_inline(&mut self, ack: u64) -> Amount {
        let released = self.inline.on_ack(ack);
        self.pacer.release(Load::Envelope, released.frames, released.bytes);
        released
    }

    /// Returns the least time that a full budget should take to drain.
    fn pace_target(&self, clock: &Clock) -> Nanos {
        2 * (clock.tick + self.health.rtt().unwrap_or(0))
    }

    fn adjust_pace(&mut self, clock: &Clock) {
        if let Some(measured) = self.pacer.measure(clock.now) {
            let blamed = self.inquiry.blame(measured, clock).took;
            self.pacer.adjust(measured, blamed, self.pace_target(clock));
            self.health.bound_rtt(measured.took);
            self.goodput.on_sample(measured);
        }
    }

    /// Notes that a post is no longer in flight, because it has arrived.
    #[inline]
    pub fn on_delivered(&mut self, load: Load, len: u64) {
        self.pacer.release(load, 1, len);
    }

    /// Notes that a post is no longer in flight, because it must travel again.
    pub fn on_lost(&mut self, load: Load, len: u64) {
        self.pacer.release(load, 1, len);
        self.count_resent(len);
    }

    pub fn count_resent(&mut self, len: u64) {
        self.counters.0.bytes_resent += len;
    }

    #[inline]
    pub fn count_received(&mut self, len: u64) {
        self.counters.0.bytes_received += len;
    }

    /// Books an RDMA read. `read` tells it from the others in flight.
    pub fn on_read_posted(&mut self, read: u32, len: u64, clock: &Clock) {
        self.pacer.post(Load::Read, len, Timed::Read(read), clock.now);
    }

    /// Notes that a read has finished, and says whether it was the timed post.
    pub fn on_read_done(&mut self, read: u32, len: u64, clock: &Clock) -> bool {
        self.reads_done += 1;
        self.on_delivered(Load::Read, len);
        let sampled = self.pacer.timed() == Some(Timed::Read(read));
        if sampled {
            self.adjust_pace(clock);
        }
        sampled
    }
}

/// How a link compares with others.
impl Link {
    pub fn backlog(&self) -> Backlog {
        match (self.pacer.bytes_in_flight(), self.window.awaited_frames()) {
            (..=256, ..=4) => Backlog::Negligible,
            (..=4096, _) => Backlog::Light,
            _ => Backlog::Heavy,
        }
    }

    /// Describes this link to another that is compared with it, if it has had a sample.
    pub fn as_rival_of(&self, other: &Self) -> Option<Rival> {
        let round_trips = other.health.rtt().zip(self.health.rtt());
        Some(Rival {
            sample: self.goodput.last()?,
            head_start: round_trips.map_or(0, |(theirs, ours)| theirs.saturating_sub(ours)),
            lacks_work: self.pacer.is_underused(),
        })
    }

    pub fn is_set_aside(&self) -> bool {
        self.health.is_on_probation() && self.goodput.is_struck_out()
    }

    /// Weighs the link's last sample against those of other carriers, and says whether that has set
    /// it aside (rule H10).
    pub fn judge_goodput(&mut self, rivals: &[Rival], clock: &Clock) -> bool {
        let Some(sample) = self.goodput.last().map(|it| self.inquiry.blame(it, clock)) else {
            return false;
        };
        let finding = self.goodput.judge(&sample, self.pacer.is_suspect(), rivals, clock);
        if finding != Finding::Sound {
            self.pacer.cut(sample, self.pace_target(clock));
        }
        let Finding::SetAside(pause) = finding else { return false };
        self.health.set_aside(pause, clock);
        true
    }

    /// Takes an answer that came on another link. Says whether this one is stalled with a backlog
    /// that the other carriers would deliver far sooner (rule H11).
    pub fn is_shown_too_slow(&mut self, rivals: &[Rival], clock: &Clock) -> bool {
        let stuck =
            self.health.is_stalled() && self.goodput.on_report() && self.pacer.has_backlog();
        let is_slow =
            |at_best: &Measured| rivals.iter().any(|it| it.outpaces(at_best, clock.stall));
        let Some(at_best) = self.pacer.measure(clock.now).filter(|it| stuck && is_slow(it)) else {
            return false;
        };
        self.pacer.cut(at_best, self.pace_target(clock));
        self.goodput.on_given_up();
        true
    }
}

/// A link that makes no progress.
impl Link {
    fn note_progress(&mut self, clock: &Clock) {
        let progress = self.window.acked() + self.reads_done;
        if self.health.note_progress(progress, self.is_waiting(), clock) {
            self.inquiry.forget();
        }
    }

    /// Notes that its session's timer has fired, `elapsed` after it last did.
    pub fn on_timer(&mut self, elapsed: Nanos, clock: &Clock) -> DelayedAck {
        self.inquiry.on_timer(elapsed, clock);
        self.window.on_timer(elapsed, clock)
    }

    /// Returns how a lazy link stands, if it has work outstanding (rule N3).
    pub fn watch_lull(&mut self, clock: &Clock) -> Option<Lull> {
        self.note_progress(clock);
        self.pacer.discount_released();
        let began = self.health.waiting_since()?;
        let is_vouched = self.window.awaits_only(self.inquiry.delivered());
        let in_doubt_since = (!is_vouched).then(|| self.inquiry.doubt(clock));
        Some(Lull { began, in_doubt_since })
    }

    fn evidence(&self, company: Company) -> Evidence {
        let peer_has_all = self.epochs.peer_received() == self.window.sent();
        match self.inquiry.transit() {
            Some(Transit::Paced) => Evidence::Excuses,
            Some(Transit::Delivered) if peer_has_all => Evidence::Excuses,
            Some(Transit::Delivered) => Evidence::None,
            Some(Transit::Due | Transit::Stuck) => Evidence::Accuses,
            _ if company == Company::Failed => Evidence::Accuses,
            _ => Evidence::None,
        }
    }

    /// Says whether the link has just stalled (rule H1).
    pub fn watch_for_stall(&mut self, company: Company, clock: &Clock) -> bool {
        self.note_progress(clock);
        let evidence = match self.inquiry.transit() {
            // Processes that share a host often wait for a processor.
            Some(Transit::Delivered) if company == Company::Sound => Evidence::Excuses,
            Some(Transit::Due | Transit::Stuck) => Evidence::Accuses,
            _ if company == Company::Failed => Evidence::Accuses,
            _ => Evidence::None,
        };
        let stalls = self.health.watch_for_stall(evidence, clock);
        if stalls {
            self.goodput.on_stalled();
        }
        stalls
    }

    /// Whether it has waited long enough for its transport's word to count (rule H13).
    pub fn is_worth_a_check(&self, clock: &Clock) -> bool {
        self.health
            .waiting_since()
            .is_some_and(|at| clock.now - at >= self.health.least_wait(clock))
    }

    /// Weighs the peer's entry for this link in a Status, and says whether the link is dead (rule H3).
    pub fn is_shown_dead(
        &mut self,
        (entry, written_at): (&LinkStatus, Nanos),
        company: Company,
        clock: &Clock,
    ) -> bool {
        let mark = |frames: u64, pulse: u16| frames << 16 | u64::from(pulse);
        let marks = Marks {
            at_peer: mark(self.epochs.peer_received(), entry.pulse.get()),
            here: mark(self.window.received(), self.window.pulse()),
        };
        let has_all = self.epochs.peer_received() == self.window.sent();
        self.health.on_report(Report { marks, has_all, written_at }, self.evidence(company), clock)
    }
}

/// Connections that come and go.
impl Link {
    /// Begins a dial, or with `knock` asks the peer for one.
    pub fn dial(&mut self, knock: bool, clock: &Clock) {
        let epoch = if knock { KNOCK } else { self.epochs.dial() };
        self.dialer.begin(epoch, clock);
        self.counters.0.dials += 1;
    }

    /// Takes what the transport can tell of the connection of this epoch, and says whether that is news.
    pub fn on_checked(&mut self, epoch: u64, transit: Transit) -> bool {
        if transit != Transit::Stuck {
            self.health.set_path_alive(true);
            self.dialer.on_reached(epoch);
        }
        let is_current = self.is_up() && epoch == self.epochs.current();
        is_current && self.inquiry.on_answer(transit, self.window.sent())
    }

    pub fn come_up(&mut self, epoch: u64, capabilities: Rail, clock: &Clock) {
        self.capabilities = capabilities;
        self.epochs.come_up(epoch);
        self.window.open(capabilities.window);
        (self.is_lazy, self.inquiry) = (false, Inquiry::default());
        self.health.on_up(self.dialer.succeed(clock), clock);
        if !self.health.is_on_probation() {
            self.dialer.reset_backoff();
        }
    }

    pub fn end_probation(&mut self) {
        self.health.end_probation();
        self.dialer.reset_backoff();
    }

    /// Takes the peer's entry for this link in a Status (rule R2).
    pub fn on_status(&mut self, entry: &LinkStatus) {
        self.epochs.on_peer_received(entry.received.get().min(self.window.sent()));
        self.epochs.on_peer_floor(entry.floor.get());
    }

    /// Begins to fence the connection or the dial. Says whether that counts as a failure: the link
    /// was up, and neither end asked for this.
    pub fn restart(&mut self, cause: Cause, clock: &Clock) -> bool {
        let asked_for =
            matches!(cause, Cause::PeerEnded | Cause::MappedOut | Cause::Suspended | Cause::Spare);
        let failed = self.is_up() && !asked_for;
        self.epochs.begin_fence(cause);
        self.window.close();
        self.owed &= Owed::STATUS;
        self.dialer.abandon();
        self.dialer.postpone(clock);
        self.health.on_restart();
        if failed {
            self.counters.0.restarts += 1;
            self.counters.0.bytes_stranded += self.pacer.bytes_in_flight();
            self.health.on_failure(cause, clock);
        }
        failed
    }

    pub fn on_fenced(&mut self) {
        self.epochs.end_fence();
        self.window.on_fenced();
        self.pacer.restart();
    }

    /// Raises the floor of an idle link as far as it can go, and says whether it rose.
    pub fn raise_floor(&mut self) -> bool {
        self.epochs.raise_floor()
    }

    /// Goes back to the first frame that the peer has not received (rule R5).
    pub fn recover(&mut self) -> Recovered {
        let acked = self.epochs.peer_received();
        let (acked_late, inline) = (self.window.rewind(acked), self.release_inline(acked));
        let lost = self.epochs.recover().and_then(|epoch| self.inline.recover(epoch, acked));
        if let Some(lost) = lost {
            self.pacer.release(Load::Envelope, lost.frames, lost.bytes);
        }
        Recovered { acked_late, inline, resend: lost.is_some() }
    }

    /// Returns the connection whose inline frames the embedder must hand back, once.
    pub fn take_lost(&mut self) -> Option<Lost> {
        self.inline.take_lost()
    }
}

stored!(flags Owed);
stored!(enum Backlog as Backlog { Negligible, Light, Heavy });
stored!(struct Link as Link {
    local, remote, capabilities, epochs, window, is_lazy, owed, pacer, inline, reads_done, dialer, health, inquiry,
    goodput, counters
});

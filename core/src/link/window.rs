//! The numbers of a link's frames, and their acknowledgements in both directions (rules L1 to L4).

use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::Nanos;
use crate::wire::{Malformed, ensure, widen};

/// Frames are numbered from 0 through all epochs. An acknowledgement is cumulative: it is the
/// number of frames that an end has received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    /// The most frames that may be unacknowledged.
    size: u16,
    /// The number of our next frame.
    sent: u64,
    /// The highest acknowledgement that came on this link itself.
    acked: u64,
    /// The number of frames whose memory the driver has finished with.
    finished: u64,
    /// The acknowledgement that would cover our last ack-eliciting frame.
    awaited: u64,
    /// The last pull found the window full.
    blocked: bool,

    received: u64,
    /// The acknowledgement that we last sent, and what that was when the timer last fired.
    ack_sent: u64,
    ack_sent_before: u64,
    /// An ack-eliciting frame has come since we last sent an acknowledgement.
    ack_due: bool,
    /// The peer can wait for acknowledgements (rule L6), and since when it has.
    peer_is_lazy: bool,
    held_since: Option<Nanos>,
    /// This changes whenever part of a frame arrives.
    pulse: u16,
    /// While a frame's payload is still landing, this says whether the frame is urgent.
    landing: Option<bool>,
}

/// What the timer finds of an acknowledgement that waits for a frame to ride on (rule L4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DelayedAck {
    None,
    /// Frames have left lately, so the next may well carry it.
    Held,
    /// No frame has left for a whole tick, so it must go alone.
    Overdue,
    /// The peer can wait for it until then.
    Until(Nanos),
}

impl Window {
    /// Starts an epoch. The hello has carried our acknowledgement.
    pub fn open(&mut self, size: u16) {
        (self.size, self.ack_sent, self.peer_is_lazy) = (size, self.received, false);
    }

    pub fn is_peer_lazy(&self) -> bool {
        self.peer_is_lazy
    }

    /// Notes whether the peer can wait for acknowledgements, and says whether they are now due sooner.
    pub fn set_peer_lazy(&mut self, lazy: bool) -> bool {
        core::mem::replace(&mut self.peer_is_lazy, lazy) && !lazy
    }

    /// Stops acknowledging, as the connection is being restarted.
    pub fn close(&mut self) {
        self.ack_due = false;
    }

    /// Notes that the driver is done with the connection.
    pub fn on_fenced(&mut self) {
        (self.finished, self.landing) = (self.sent, None);
    }

    /// Goes back to the frame that the peer needs next (rule R5). Says whether the peer had
    /// received an ack-eliciting frame that we did not know of.
    pub fn rewind(&mut self, peer_received: u64) -> bool {
        let news = self.acked < peer_received.min(self.awaited);
        [self.sent, self.acked, self.finished, self.awaited] = [peer_received; 4];
        news
    }

    #[inline]
    pub fn sent(&self) -> u64 {
        self.sent
    }

    #[inline]
    pub fn acked(&self) -> u64 {
        self.acked
    }

    #[inline]
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn pulse(&self) -> u16 {
        self.pulse
    }

    /// Returns the number of frames that are both acknowledged and finished by the driver.
    #[inline]
    pub fn released(&self) -> u64 {
        self.acked.min(self.finished)
    }

    pub fn awaits_ack(&self) -> bool {
        self.awaited > self.acked
    }

    /// Whether all the frames that we wait to have acknowledged are among the first `frames`.
    pub fn awaits_only(&self, frames: u64) -> bool {
        self.awaited <= frames
    }

    /// Returns how many frames the peer must still acknowledge.
    pub fn awaited_frames(&self) -> u64 {
        self.awaited.saturating_sub(self.acked)
    }

    pub fn is_ack_due(&self) -> bool {
        self.ack_due
    }

    /// Whether a frame may leave. The last place in the window is kept for a frame with a new
    /// acknowledgement, so that two full windows cannot wait for each other (rule L2).
    #[inline]
    pub fn has_room(&self) -> bool {
        self.sent - self.acked + u64::from(self.received == self.ack_sent) < u64::from(self.size)
    }

    /// Whether a frame may leave without taking the last place.
    #[inline]
    pub fn has_spare_room(&self) -> bool {
        self.sent - self.acked + 1 < u64::from(self.size)
    }

    /// Notes that a pull found no room, so that the link is made ready when there may be some.
    pub fn block(&mut self) {
        self.blocked = true;
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// Numbers the next frame, which carries our acknowledgement.
    #[inline]
    pub fn on_frame_sent(&mut self, ack_eliciting: bool) {
        self.sent += 1;
        (self.ack_sent, self.ack_due) = (self.received, false);
        if ack_eliciting {
            self.awaited = self.sent;
        }
    }

    /// Notes that the driver has finished with a frame and all before it. Says whether the peer
    /// has acknowledged any of those already.
    #[inline]
    pub fn on_finished(&mut self, number: u64) -> bool {
        let before = self.finished;
        self.finished = number.saturating_add(1).clamp(before, self.sent);
        self.acked > before
    }

    /// Checks that a frame is the next one. Returns the acknowledgement on it, if that is new.
    #[inline]
    pub fn check(&self, number: u16, ack: u16) -> Result<Option<u64>, Malformed> {
        ensure(number == self.received as u16 && self.landing.is_none())?;
        if ack == self.acked as u16 {
            return Ok(None);
        }
        let ack = widen(ack, self.acked);
        ensure(ack <= self.sent).map(|()| Some(ack))
    }

    /// Takes an acknowledgement that [`Self::check`] returned.
    #[inline]
    pub fn on_ack(&mut self, ack: u64) {
        self.acked = ack;
    }

    /// Says whether a pull has waited for room, which it is now to try for again.
    pub fn take_blocked(&mut self) -> bool {
        core::mem::take(&mut self.blocked)
    }

    /// Counts a whole frame as received.
    #[inline]
    pub fn on_frame_received(&mut self, ack_eliciting: bool) {
        self.received += 1;
        self.ack_due |= ack_eliciting;
    }

    /// Whether the peer has used half of its window, with `more` frames that are yet to be counted.
    /// An acknowledgement must then leave at once.
    #[inline]
    pub fn is_half_unacked(&self, more: u64) -> bool {
        self.received + more - self.ack_sent >= u64::from(self.size / 2)
    }

    pub fn on_partial_frame(&mut self) {
        self.pulse = self.pulse.wrapping_add(1);
    }

    pub fn begin_landing(&mut self, urgent: bool) {
        self.landing = Some(urgent);
    }

    /// Ends a landing if there is one, and says whether its frame was urgent.
    pub fn end_landing(&mut self) -> Option<bool> {
        self.landing.take()
    }

    /// A frame may have come at any time in the `elapsed` since the timer last fired.
    pub fn on_timer(&mut self, elapsed: Nanos, clock: &Clock) -> DelayedAck {
        let frames_left =
            core::mem::replace(&mut self.ack_sent_before, self.ack_sent) != self.ack_sent;
        self.held_since.take_if(|_| frames_left || !self.ack_due);
        match (self.ack_due, frames_left) {
            (false, _) => DelayedAck::None,
            _ if self.peer_is_lazy => {
                let due = *self.held_since.get_or_insert(clock.now - elapsed) + clock.idle / 2;
                if clock.now < due { DelayedAck::Until(due) } else { DelayedAck::Overdue }
            }
            (true, true) => DelayedAck::Held,
            (true, false) => DelayedAck::Overdue,
        }
    }
}

stored!(struct Window as Window {
    size, sent, acked, finished, awaited, blocked, received, ack_sent, ack_sent_before, ack_due, peer_is_lazy,
    held_since, pulse, landing
});

#[cfg(test)]
mod tests {
    use super::*;

    fn open(size: u16) -> Window {
        let mut window = Window::default();
        window.open(size);
        window
    }

    #[test]
    fn l2_the_last_place_is_for_a_frame_with_a_new_acknowledgement() {
        let mut window = open(4);
        while window.has_room() {
            window.on_frame_sent(true);
        }
        assert_eq!(window.sent(), 3);
        window.on_frame_received(true);
        assert!(window.has_room());
        window.on_frame_sent(false);
        window.on_frame_received(true);
        assert!(!window.has_room());
    }

    #[test]
    fn l1_a_gap_or_an_acknowledgement_of_unsent_frames_is_malformed() {
        let mut window = open(8);
        window.on_frame_sent(true);
        assert_eq!(window.check(0, 0), Ok(None));
        assert_eq!(window.check(0, 1), Ok(Some(1)));
        assert_eq!(window.check(0, 2), Err(Malformed));
        assert_eq!(window.check(1, 0), Err(Malformed));
        window.begin_landing(false);
        assert_eq!(window.check(0, 0), Err(Malformed));
    }

    #[test]
    fn w3_an_acknowledgement_is_widened_across_the_wrap() {
        let mut window = open(8);
        window.rewind(0xffff);
        (0..3).for_each(|_| window.on_frame_sent(true));
        assert_eq!(window.check(0, 1), Ok(Some(0x1_0001)));
    }

    #[test]
    fn l4_an_acknowledgement_waits_for_half_a_window_or_a_quiet_tick() {
        let mut window = open(8);
        let prompt = [(); 4].map(|()| {
            window.on_frame_received(true);
            window.is_half_unacked(0)
        });
        assert_eq!(prompt, [false, false, false, true]);
        window.on_frame_sent(false);
        window.on_frame_received(true);
        let found = [1, 2].map(|millis| window.on_timer(0, &Clock::at(millis)));
        assert_eq!(found, [DelayedAck::Held, DelayedAck::Overdue]);
        window.on_frame_sent(false);
        assert_eq!(window.on_timer(0, &Clock::at(3)), DelayedAck::None);
    }

    #[test]
    fn l6_a_lazy_peer_waits_a_second_unless_it_changes_its_mind() {
        let mut window = open(8);
        assert!(!window.set_peer_lazy(true));
        window.on_frame_received(true);
        let mut hurried = window;
        let elapsed = Clock::at(400).now;
        let found = [401, 1000, 1001].map(|millis| window.on_timer(elapsed, &Clock::at(millis)));
        let held = DelayedAck::Until(Clock::at(1001).now);
        assert_eq!(found, [held, held, DelayedAck::Overdue]);
        assert!(hurried.set_peer_lazy(false));
        assert_eq!(hurried.on_timer(0, &Clock::at(1)), DelayedAck::Overdue);
    }

    #[test]
    fn a_frame_is_released_only_when_acknowledged_and_finished() {
        let mut window = open(8);
        (0..3).for_each(|_| window.on_frame_sent(true));
        window.on_ack(2);
        assert_eq!(window.released(), 0);
        assert!(window.on_finished(u64::MAX));
        assert_eq!(window.released(), 2);
    }
}

//! Which links carry data, which have something to pull, and which sessions need their timer
//! (rules S1 and S3).
//!
//! The fast path never reads or sets a deadline. It only makes sure that its session's timer is
//! *armed*, which means that it fires within a tick. The timer then finds out what has moved.
//!
//! While a session's own timer fires, neither arming it nor firing it has any effect. Those steps
//! return their deadlines instead.

use super::{Delivery, Links};
use crate::link::{Link, Load, Owed, Phase};
use crate::names::Connection;
use crate::observe::Step;
use crate::report::{Detour, LinkState};
use crate::settings::{Methods, Rail};
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;

impl<S: Storage> Delivery<S> {
    /// Returns the next connection that may have something to pull.
    #[inline]
    pub fn poll_ready(&mut self) -> Option<Connection> {
        loop {
            let link = self.ready.pop_front(&mut self.links)?;
            self.links[link].ready = false;
            if self.link(link).is_up() {
                return Some(self.connection(link));
            }
        }
    }

    /// Whether [`Self::poll_ready`] has anything to look at.
    #[inline]
    pub fn may_be_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub fn make_ready(&mut self, link: LinkIndex) {
        if !core::mem::replace(&mut self.links[link].ready, true) {
            self.ready.push_back(&mut self.links, link);
        }
    }

    #[inline]
    pub(super) fn owe(&mut self, link: LinkIndex, frames: Owed) {
        self.link_mut(link).owe(frames);
        self.make_ready(link);
    }

    /// Sends a keepalive on a link that is up, unless one is still unanswered.
    pub(super) fn send_keepalive(&mut self, link: LinkIndex) {
        if self.link(link).is_up() && !self.link(link).health().awaits_keepalive_ack() {
            self.owe(link, Owed::KEEPALIVE);
        }
    }

    /// Sends one on each link. The preferred link's leaves first, so that a tie goes to it (rule H9).
    pub(super) fn send_keepalives(&mut self, session: SessionIndex) {
        for &link in self.sessions[session].links.clone().by_preference() {
            self.send_keepalive(link);
        }
    }

    /// Has each link of a session that passes `test` carry a frame.
    pub(super) fn owe_on(&mut self, session: SessionIndex, frame: Owed, test: fn(&Link) -> bool) {
        for link in self.links_of(session) {
            if test(self.link(link)) {
                self.owe(link, frame);
            }
        }
    }

    /// Offers a peer's work to each link that carries data.
    #[inline]
    pub fn wake(&mut self, session: SessionIndex) {
        for link in self.sessions[session].links.carriers() {
            if !core::mem::replace(&mut self.links[link].ready, true) {
                self.ready.push_back(&mut self.links, link);
            }
        }
    }

    #[inline]
    pub fn arm_timer(&mut self, session: SessionIndex) {
        if !self.sessions[session].activity.is_armed() {
            self.fire_timer_by(session, self.clock.now + self.clock.tick);
        }
    }

    #[inline]
    pub(super) fn arm_timer_unless_it_stands_by(&mut self, session: SessionIndex) {
        if !self.sessions[session].activity.stands_by() {
            self.fire_timer_by(session, self.clock.now + self.clock.tick);
        }
    }

    pub(super) fn fire_timer_now(&mut self, session: SessionIndex) {
        self.fire_timer_by(session, self.clock.now);
    }

    #[cold]
    fn fire_timer_by(&mut self, session: SessionIndex, due: Nanos) {
        self.sessions[session].activity.set_armed(true);
        self.timers.hasten(session, due);
    }

    /// Notes that there is new work for a peer. With no link to carry it, one is dialled at once.
    #[inline]
    pub fn on_new_work(&mut self, session: SessionIndex) {
        if self.sessions[session].links.has_carrier() {
            self.arm_timer(session);
        } else if !self.is_loopback(session) {
            self.fire_timer_now(session);
        }
    }

    /// Notes that a receive waits for a peer.
    #[inline]
    pub fn on_awaited(&mut self, session: SessionIndex) {
        if self.sessions[session].links.has_carrier() {
            self.arm_timer_unless_it_stands_by(session);
        } else {
            self.on_new_work(session);
        }
    }

    /// Notes that the peer has work for us, so that we dial for it for a while.
    pub(super) fn prompt(&mut self, session: SessionIndex) {
        self.sessions[session].activity.prompt(&self.clock);
        self.arm_timer(session);
    }

    #[inline]
    pub fn is_carrier(&self, link: LinkIndex) -> bool {
        self.sessions[self.session_of(link)].links.is_carrier(link)
    }

    /// Returns what a link that is up can do.
    #[inline]
    pub fn capabilities(&self, link: LinkIndex) -> &Rail {
        self.link(link).capabilities()
    }

    /// Returns the length of the chunks that suit a link.
    pub fn chunk_size(&self, link: LinkIndex) -> u64 {
        self.link(link).pacer().chunk_size().min(self.settings.chunk_size.into())
    }

    /// Whether one more chunk would fill over half of a link's pipeline.
    pub fn is_pipeline_filling(&self, link: LinkIndex) -> bool {
        2 * (self.link(link).pacer().depth() + 1) > self.settings.pipeline_depth
    }

    /// Whether a chunk of ours is on its way to a peer.
    pub fn is_sending_chunks(&self, session: SessionIndex) -> bool {
        self.any_link(session, |link| link.pacer().posts(Load::Chunk) > 0)
    }

    /// Whether a link's connection has been restarted, and may still touch memory.
    pub fn is_fencing(&self, link: LinkIndex) -> bool {
        matches!(self.link(link).epochs().phase(), Phase::Fencing(_))
    }

    /// Whether some link that carries a peer's data has these methods.
    pub fn can_carry(&self, session: SessionIndex, methods: Methods) -> bool {
        let capable = |link| self.link(link).capabilities().methods.contains(methods);
        self.sessions[session].links.carriers().any(capable)
    }

    /// Chooses the carriers anew: all links of the best rank (rule S1).
    pub(super) fn elect(&mut self, session: SessionIndex) {
        let links = self.links_of(session);
        let class = |link| self.link(link).capabilities().class;
        let rank = |link| {
            let health = self.link(link).health();
            let rank = (!health.is_on_probation(), class(link), !health.is_stalled());
            self.link(link).is_up().then_some(rank)
        };
        let running = self.sessions[session].suspension.is_running();
        let best = links.iter().copied().filter_map(rank).max().filter(|_| running);
        let elected: Links =
            links.iter().copied().filter(|&link| best.is_some() && rank(link) == best).collect();
        let steps_in = |&&link: &&LinkIndex| {
            !self.is_carrier(link) && links.iter().any(|&other| class(other) > class(link))
        };
        for _ in 0..elected.iter().filter(steps_in).count() {
            self.took(Detour::StandbyUsed);
        }
        self.sessions[session].links.set_carriers(|link| elected.contains(&link));
        links.iter().for_each(|&link| self.links[link].share = 0);
        self.observe_links(session);
        self.wake(session);
    }

    /// Says whether this link should take a chunk now. If a less loaded carrier should, that one is
    /// made ready instead (rule S3). It must have the methods in `needs`, and be `available`.
    pub fn takes_chunk(
        &mut self,
        link: LinkIndex,
        needs: Methods,
        available: impl Fn(LinkIndex) -> bool,
    ) -> bool {
        let has_room = |link: &Link| {
            !link.pacer().is_full() && link.pacer().depth() < self.settings.pipeline_depth
        };
        let this = &self.links[link];
        if !has_room(&this.link) {
            return false;
        }
        let is_better = |&index: &LinkIndex| {
            let other = &self.links[index];
            let [weight, other_weight] = [this, other].map(|it| it.link.capabilities().weight);
            let load = other.link.pacer().compare_load(other_weight, this.link.pacer(), weight);
            load.then(other.share.cmp(&this.share)).is_lt()
                && has_room(&other.link)
                && other.link.window().has_room()
                && other.link.capabilities().methods.contains(needs)
                && available(index)
        };
        let better = self.sessions[this.session].links.carriers().find(is_better);
        better.inspect(|&other| self.make_ready(other)).is_none()
    }

    pub(super) fn link_state(&self, link: LinkIndex) -> LinkState {
        match self.link(link).state(self.is_carrier(link)) {
            LinkState::Down if !self.is_mapped_in(link) => LinkState::MappedOut,
            state => state,
        }
    }

    /// Notes that links of a session may be in new states.
    pub(super) fn observe_links(&mut self, session: SessionIndex) {
        for link in self.links_of(session) {
            let state = self.link_state(link);
            if self.links[link].recorded.0 != Some(state) {
                let (low, high) = self.changed.0.unwrap_or((session, session));
                self.changed.0 = Some((low.min(session), high.max(session)));
            }
            if self.journal.is_observing()
                && self.links[link].observed.replace(state) != Some(state)
            {
                self.observe(|delivery| Step::Link(delivery.link_id(link), state));
            }
        }
    }
}

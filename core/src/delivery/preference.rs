//! Which carrier small messages take, and which links are too slow to carry anything
//! (rules S5, H9, H10 and H12).
//!
//! The end that dials first chooses the preferred link for both, as two judges could disagree.

use super::Delivery;
use super::member::LinkNotices;
use super::session::{Challenger, Heat, Role};
use crate::event::Transit;
use crate::link::{Backlog, Company, Owed, Rival};
use crate::names::MAX_LINKS;
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;
use crate::wire::{Advice, Kind};

/// Keepalives race this many ticks after a session has gained a carrier.
const TICKS_TO_RACE: u64 = 20;

impl<S: Storage> Delivery<S> {
    /// Whether this end chooses the preferred link.
    fn chooses(&self, session: SessionIndex) -> bool {
        self.sessions[session].role == Role::Dialler
    }

    fn has_choice(&self, session: SessionIndex) -> bool {
        self.chooses(session) && self.sessions[session].links.carriers().nth(1).is_some()
    }

    /// Whether a link that is ahead of this one is stalled. A busy peer is enough for that, and if
    /// the peer followed, it would stay on the worse link after the stall.
    fn stands_in(&self, link: LinkIndex) -> bool {
        let order = self.sessions[self.session_of(link)].links.by_preference();
        let mut ahead = order.iter().take_while(|&&other| other != link);
        ahead.any(|&other| self.link(other).health().is_stalled())
    }

    /// Notes that a frame with a Status leaves on a link, and returns what it tells the peer of that link.
    pub(super) fn advise(&mut self, link: LinkIndex, kind: Kind) -> Advice {
        let (session, backlog) = (self.session_of(link), self.link(link).backlog());
        let links = &self.sessions[session].links;
        let (is_first, is_reordered) = (links.first_carrier() == Some(link), links.is_reordered());
        if kind == Kind::Keepalive && is_first && self.has_choice(session) {
            self.sessions[session].race.start(link, backlog);
        }
        let mut advice = Advice::empty();
        if self.chooses(session) {
            // Until the order has changed, the peer knows it.
            advice.set(Advice::PREFERRED, is_first && is_reordered && !self.stands_in(link));
        } else {
            let company = self.company(link);
            let is_lossy = self.link_mut(link).health_mut().take_lossy(company);
            advice.set(Advice::ASIDE, is_lossy || self.link(link).is_set_aside());
            advice.set(Advice::LIGHT, kind == Kind::KeepaliveAck && backlog == Backlog::Light);
            advice.set(Advice::QUIET, kind == Kind::KeepaliveAck && backlog == Backlog::Negligible);
        }
        advice
    }

    pub(super) fn take_advice(&mut self, link: LinkIndex, advice: Advice) {
        let session = self.session_of(link);
        if advice.contains(Advice::ASIDE) {
            self.on_outdone(link);
        } else if advice.contains(Advice::PREFERRED) && !self.chooses(session) {
            self.promote(link);
        }
    }

    /// Puts a link first in the order of preference, ahead of one that works.
    fn promote(&mut self, link: LinkIndex) {
        let session = self.session_of(link);
        if let Some(former) = self.sessions[session].links.first_carrier() {
            self.link_mut(former).health_mut().set_outdone(true);
        }
        self.link_mut(link).health_mut().set_outdone(false);
        self.sessions[session].links.move_to_front(link);
    }

    /// Notes that a link is slow or lossy, and [demotes](Self::demote) it.
    fn on_outdone(&mut self, link: LinkIndex) {
        self.link_mut(link).health_mut().set_outdone(true);
        self.demote(link);
    }

    /// Sends a link to the back of the order of preference, if that is ours to choose.
    pub(super) fn demote(&mut self, link: LinkIndex) {
        let session = self.session_of(link);
        if self.chooses(session) {
            let links = &mut self.sessions[session].links;
            let before = links.first_carrier();
            links.move_to_back(link);
            if let Some(first) = links.first_carrier().filter(|&first| Some(first) != before) {
                self.owe(first, Owed::STATUS);
            }
        }
    }

    /// Has a link lose its place if its stalls show loss (rule H12).
    pub(super) fn watch_for_loss(&mut self, link: LinkIndex) {
        // A false verdict would move all the peers of a host, and the far end judges its own direction.
        let was_delivered = self.link(link).inquiry().transit() == Some(Transit::Delivered);
        let company = self.company(link);
        if was_delivered && company != Company::None {
            self.link_mut(link).health_mut().forget_hiccups();
        }
        if !self.link(link).health().seems_lossy(company) {
            return;
        }
        self.took(Detour::Lossy);
        if self.chooses(self.session_of(link)) {
            self.link_mut(link).health_mut().forget_hiccups();
            self.on_outdone(link);
        } else {
            self.owe(link, Owed::STATUS);
        }
    }

    /// Brings the next round of keepalives forward, if a new carrier may be quicker than the preferred.
    pub(super) fn race_soon(&mut self, session: SessionIndex) {
        if self.has_choice(session) {
            let due = self.clock.now + TICKS_TO_RACE * self.clock.tick;
            self.sessions[session].activity.hasten_keepalive(due);
            self.arm_timer(session);
        }
    }

    /// Takes the time that a keepalive took, and says whether all carriers must race again at once
    /// (rule H9).
    pub(super) fn on_race_answer(&mut self, link: LinkIndex, took: Nanos, advice: Advice) -> bool {
        let session = self.session_of(link);
        let backlog = match advice {
            _ if advice.contains(Advice::QUIET) => Backlog::Negligible,
            _ if advice.contains(Advice::LIGHT) => Backlog::Light,
            _ => Backlog::Heavy,
        };
        let flapping = self.link(link).health().is_flapping(&self.clock);
        let state = &mut self.sessions[session];
        if !state.links.is_carrier(link) {
            return false;
        }
        if state.links.first_carrier() != Some(link) {
            state.race.on_challenger(Challenger { link, took, flapping });
            return false;
        }
        match state.race.on_leader(link, took, backlog) {
            Heat::Held => false,
            Heat::Lost => true,
            Heat::Outrun(winner) => {
                self.promote(winner);
                self.sessions[session].links.move_to_back(link);
                self.owe(winner, Owed::STATUS);
                self.took(Detour::Outrun);
                false
            }
        }
    }

    /// Returns the other trusted carriers that are of a link's class.
    pub(super) fn rivals(&self, link: LinkIndex) -> heapless::Vec<Rival, MAX_LINKS> {
        let class = self.capabilities(link).class;
        let carriers = self.sessions[self.session_of(link)].links.carriers();
        let others = carriers.filter(|&other| other != link).map(|other| self.link(other));
        others
            .filter(|other| {
                !other.health().is_on_probation() && other.capabilities().class == class
            })
            .filter_map(|other| other.as_rival_of(self.link(link)))
            .collect()
    }

    /// Sets a link aside if the sample that has just ended is one slow sample too many (rule H10).
    #[cold]
    pub(super) fn on_sample(&mut self, link: LinkIndex) {
        if self.link(link).health().is_on_probation() {
            return;
        }
        let (session, rivals) = (self.session_of(link), self.rivals(link));
        if self.links[link].link.judge_goodput(&rivals, &self.clock) {
            self.took(Detour::SetAside);
            self.notify_link(link, LinkNotices::SET_ASIDE);
            self.on_outdone(link);
            self.owe_on(session, Owed::STATUS, |link| link.is_up());
            self.elect(session);
            self.arm_timer(session);
        }
    }
}

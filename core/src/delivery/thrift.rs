//! Which of a peer's links are worth a connection (rules N2, N5 and N7).

use core::cmp::Reverse;

use super::Delivery;
use super::dial::Need;
use super::paths::Standing;
use super::session::Role;
use crate::action::Cause;
use crate::event::Transit;
use crate::link::Link;
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;

/// A stalled link whose transport is still in doubt is relied on for so many stall timeouts. That
/// outlasts the time for which TCP usually holds an acknowledgement back.
const STALLS_IN_DOUBT: u64 = 10;

/// Connections count as short for so many silence timeouts, which outlasts any round of dials.
const SILENCES_FRUGAL: u64 = 60;

/// Spare links stay out for so many, which outlasts the pause before a dial or a knock.
const SILENCES_SHEDDING: u64 = 2;

/// While connections are short, a link whose path is down waits until the others have failed so often.
const TURNS_BEHIND: u8 = 3;

/// With so many of a host's peers in use, they most likely all turn to each other.
const CROWD: usize = 8;

/// The links of a session that are to be dialled if they are down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    All,
    /// Those of this class or a higher one, on paths that are not down.
    ForBulk(u8),
    One(LinkIndex),
    None,
}

impl<S: Storage> Delivery<S> {
    /// Keeps to one connection for each peer, for a while. With `shed`, it also
    /// ends those that are spare (rule N5).
    pub fn economise(&mut self, shed: bool) {
        self.frugal_until = self.clock.now + SILENCES_FRUGAL * self.clock.silence;
        if shed {
            self.keep_spare_links_out();
            self.for_each_session(Self::shed_spare_links);
        }
    }

    /// Whether the embedder has said at this very instant that it has no connection left.
    pub(super) fn has_just_run_out(&self) -> bool {
        let since = |silences| self.clock.now + silences * self.clock.silence;
        (self.frugal_until, self.shedding_until)
            == (since(SILENCES_FRUGAL), since(SILENCES_SHEDDING))
    }

    fn keep_spare_links_out(&mut self) {
        self.shedding_until = self.clock.now + SILENCES_SHEDDING * self.clock.silence;
    }

    /// Whether a peer's dial would only take back a connection that was shed for another peer.
    pub(super) fn is_kept_out(&self, link: LinkIndex) -> bool {
        let links = self.sessions[self.session_of(link)].links.all();
        self.clock.now < self.shedding_until && links.iter().any(|&it| self.is_relied_on(it))
    }

    fn shed_spare_links(&mut self, session: SessionIndex) {
        let links = self.links_of(session);
        let carrier = self.sessions[session].links.first_carrier();
        let dial = || links.iter().copied().find(|&link| self.link(link).is_connected());
        let Some(kept) = carrier.or_else(dial) else { return };
        // While one is stalled, it takes another to tell why.
        if self.any_link(session, |link| link.health().is_stalled()) {
            return;
        }
        for link in links.into_iter().filter(|&link| link != kept) {
            if self.link(link).is_up() {
                self.took(Detour::Shed);
            }
            self.hang_up(link, Cause::Spare);
        }
    }

    /// Whether a link is up, and nothing says that its path has failed.
    fn is_relied_on(&self, index: LinkIndex) -> bool {
        let link = self.link(index);
        let Some(began) = link.health().stalled_since() else { return link.is_up() };
        match link.inquiry().transit() {
            Some(Transit::Delivered | Transit::Paced) => true,
            Some(Transit::Underway) => {
                self.clock.now < began + STALLS_IN_DOUBT * self.clock.stall
                    && self.standing(index) != Standing::Down
            }
            _ => false,
        }
    }

    fn local_class(&self, link: LinkIndex) -> u8 {
        self.rails.get(self.link(link).rails().0).map_or(0, |rail| rail.class)
    }

    /// Returns the link that is most likely to serve well, of those that are not up.
    fn best_to_dial(&self, session: SessionIndex) -> Option<LinkIndex> {
        let links = self.sessions[session].links.all().iter().copied();
        let merit = |&link: &LinkIndex| {
            let (standing, dialer) = (self.standing(link), self.link(link).dialer());
            // While connections are short, links that fail take turns, and none is left out.
            let handicap = if standing == Standing::Down { TURNS_BEHIND } else { 0 };
            let turn = self.is_frugal().then(|| Reverse(dialer.place_in_line(handicap)));
            let promise = (standing > Standing::Slow, self.local_class(link), standing);
            (
                standing != Standing::Down || self.is_frugal(),
                dialer.epoch().is_some(),
                turn,
                promise,
            )
        };
        // Of equals the last is taken, so this favours the first link.
        links
            .rev()
            .filter(|&link| !self.link(link).is_up() && self.is_usable(link))
            .max_by_key(merit)
    }

    fn choose_links(&self, session: SessionIndex) -> Choice {
        let state = &self.sessions[session];
        if self.wants_all_links(session) || (state.vigil.is_watched() && !self.is_frugal()) {
            return Choice::All;
        }
        let Some(best) = self.best_to_dial(session) else { return Choice::None };
        let Some(&used) = state.links.by_preference().iter().find(|&&it| self.is_relied_on(it))
        else {
            // Any other path may be the only one that works. A sentry tries them sooner, for all.
            let link = self.link(best);
            let is_doomed = link.dialer().has_failed()
                || (self.is_sentry(session) && link.seems_cut(&self.clock));
            return if is_doomed && !self.is_frugal() { Choice::All } else { Choice::One(best) };
        };
        let class = self.local_class(state.links.first_carrier().unwrap_or(used));
        let is_better = self.local_class(best) > class || self.standing(used) == Standing::Slow;
        if self.is_frugal() {
            Choice::None
        } else if state.vigil.moves_bulk(&self.clock) {
            Choice::ForBulk(class)
        } else if is_better && self.standing(best) == Standing::Preferred {
            Choice::One(best)
        } else {
            Choice::None
        }
    }

    /// Whether a first knock waits, as the peer is likely to be dialling already (rule N7).
    fn holds_knock_back(&self, session: SessionIndex) -> bool {
        let state = &self.sessions[session];
        let is_crowded = |host| self.hosts.sessions(host).nth(CROWD - 1).is_some();
        state.role != Role::Dialler
            && state.greeting.expects_dial()
            && self.hosts.of(session).is_some_and(is_crowded)
    }

    /// Dials those of a session's links that are worth it, and returns when to look again.
    pub(super) fn poll_dials(&mut self, session: SessionIndex, need: Need) -> Option<Nanos> {
        if need == Need::Contact && self.holds_knock_back(session) {
            self.sessions[session].silence.pause();
            return Some(self.clock.now + self.clock.tick);
        }
        // The connections that were shed are left for such a peer, for as long as it has no link.
        if need == Need::Contact
            && self.clock.now < self.shedding_until
            && !self.any_link(session, Link::is_up)
        {
            self.keep_spare_links_out();
        }
        let choice = self.choose_links(session);
        let is_prompted = self.sessions[session].activity.is_prompted(&self.clock);
        let mut due = None;
        for index in self.links_of(session) {
            let link = self.link(index);
            let is_chosen = match choice {
                Choice::All => true,
                // A link that is up may have to announce, and the peer has its reasons to knock.
                _ if link.is_up() => true,
                _ if is_prompted && link.dialer().was_knocked() && !self.is_frugal() => true,
                Choice::ForBulk(class) => {
                    self.local_class(index) >= class && self.standing(index) != Standing::Down
                }
                Choice::One(chosen) => chosen == index,
                Choice::None => false,
            };
            let next = self.poll_dial(index, need, is_chosen);
            due = due.into_iter().chain(next).min();
        }
        due.into_iter().chain(self.next_doubt(session, choice)).min()
    }

    /// Returns when the passing of time alone may change a choice.
    fn next_doubt(&self, session: SessionIndex, choice: Choice) -> Option<Nanos> {
        let doubt = |link: &Link| {
            let stall = link.health().stalled_since();
            let stall = stall.map(|began| began + STALLS_IN_DOUBT * self.clock.stall);
            stall.or(link.dialer().unreached_since().map(|began| began + 2 * self.clock.stall))
        };
        let links = self.sessions[session].links.all().iter().filter(|_| choice != Choice::All);
        links.filter_map(|&link| doubt(self.link(link))).filter(|&at| at > self.clock.now).min()
    }

    /// Moves a covered session's small messages off a path that its sentry has found slow.
    pub(super) fn follow_sentry(&mut self, session: SessionIndex) {
        let state = &self.sessions[session];
        let mut carriers = state.links.carriers();
        if let Some(first) = carriers.next().filter(|_| state.role == Role::Dialler)
            && self.standing(first) == Standing::Slow
            && carriers.any(|other| self.standing(other) > Standing::Unknown)
        {
            drop(carriers);
            self.demote(first);
        }
    }
}

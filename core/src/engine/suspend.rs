//! Suspend and resume (rules O3 to O5).

use core::time::Duration;

use super::Engine;
use crate::action::Cause;
use crate::report::{Path, Suspension};
use crate::state::{Link, Owes, Phase, Rest};
use crate::storage::Storage;
use crate::time::nanos;

impl<S: Storage> Engine<S> {
    /// Begins to suspend: posts no more data, tells the peers, and fences every link once what is in flight
    /// has been counted, or `timeout` is over. Requests and unmatched messages are kept, calls are
    /// still taken, and timeouts pause. [`suspension`](Self::suspension) says when it is done.
    pub fn suspend(&mut self, timeout: Duration) {
        if self.suspend_by.is_some() {
            return;
        }
        self.suspend_by = Some(self.now + nanos(timeout));
        self.rests = self.rests.wrapping_add(1);
        self.for_each_session(|engine, session| {
            engine.sessions[session].rest = Rest::Telling;
            engine.restless += 1;
            for link in engine.links_of(session) {
                if engine.links[link].is_up() {
                    engine.owe(link, Owes::SUSPEND);
                }
            }
            engine.elect(session);
            engine.tend_now(session);
        });
    }

    /// Undoes [`suspend`](Self::suspend), finished or not, and [announces](Self::announce) that.
    pub fn resume(&mut self) {
        if self.suspend_by.take().is_none() {
            return;
        }
        (self.rests, self.restless) = (self.rests.wrapping_add(1), 0);
        self.for_each_session(|engine, session| {
            // Only a new hello tells the peer.
            for link in engine.links_of(session) {
                engine.hang_up(link, Cause::Suspended);
            }
            engine.sessions[session].rest = Rest::Awake;
        });
        self.announce();
    }

    /// How far a [`suspend`](Self::suspend) has got.
    pub fn suspension(&self) -> Suspension {
        match (self.suspend_by, self.restless) {
            (None, _) => Suspension::Running,
            (Some(_), 0) => Suspension::Suspended,
            (Some(_), _) => Suspension::Suspending,
        }
    }

    /// A resume restarts every link, so a Suspend is the first since its link's hello.
    pub(super) fn hear_suspend(&mut self, link: u32) {
        let link = &self.links[link];
        let heard = &mut self.sessions[link.session].peer_rests;
        *heard = (link.peer_rests | 1).max(*heard);
    }

    /// Moves a session's suspension on.
    pub(super) fn tend_rest(&mut self, index: u32) {
        let session = &self.sessions[index];
        let links = || session.links.iter().map(|&link| &self.links[link]);
        if session.rest == Rest::Telling {
            let told = |link: &Link| (1..=link.counted).contains(&link.suspend_count);
            let up = || links().filter(|link| link.is_up());
            let quiet =
                up().next().is_some() && up().all(|link| told(link) && link.reads.is_empty());
            let nobody =
                !session.has_met() || session.life.end().is_some() || session.is_peer_suspended();
            if quiet || nobody || self.suspend_by.is_some_and(|due| self.now >= due) {
                self.sessions[index].rest = Rest::Fencing;
                self.apply_mapping(index);
            }
        }
        let session = &mut self.sessions[index];
        if session.rest == Rest::Fencing
            && session.links.iter().all(|&link| self.links[link].phase == Phase::Idle)
        {
            session.rest = Rest::Rested;
            self.restless -= 1;
            self.took(Path::Suspended);
        }
    }
}

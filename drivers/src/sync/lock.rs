//! The lock around the endpoint, and who is woken when it is released.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use super::bell::Bell;
use super::biased::{BiasedMutex, Guard};
use super::primitives::{AtomicUsize, Condvar};
use crate::endpoint::Progress;

/// Of the threads that wait, one *leads*: it sleeps on the descriptor. The others *follow*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leader {
    None,
    Asleep,
    Rung,
}

/// What the progress thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Thread {
    None,
    /// It polls whenever the descriptor is readable.
    Watching,
    /// It polls once callers have stopped doing so.
    StandingBy,
}

pub(super) struct State<E> {
    pub endpoint: E,
    polled_at: u64,
    /// How often waiters have been told to look again.
    changes: u64,
    pub leader: Leader,
    followers: usize,
    pub thread: Thread,
    /// How many other event loops watch the descriptor.
    pub pumps: usize,
    /// How many futures are pending.
    pub awaited: usize,
}

impl<E> State<E> {
    /// Whether no thread, task or event loop waits for the endpoint or watches its descriptor.
    #[inline]
    fn is_alone(&self) -> bool {
        self.leader == Leader::None
            && self.thread != Thread::Watching
            && (self.followers | self.pumps | self.awaited) == 0
    }
}

pub(super) struct Shared<E, B> {
    state: BiasedMutex<State<E>>,
    /// Where followers sleep.
    changed: Condvar,
    pub leader_bell: B,
    pub thread_bell: B,
    /// The endpoint's number of polls, so that the progress thread can stand by without taking the lock.
    pub polls: AtomicUsize,
}

impl<E: Progress, B: Bell> Shared<E, B> {
    pub fn new(mut endpoint: E, [leader_bell, thread_bell]: [B; 2], thread: Thread) -> Self {
        endpoint.set_watched(thread == Thread::Watching);
        let state = State {
            polled_at: endpoint.polls(),
            endpoint,
            changes: 0,
            leader: Leader::None,
            followers: 0,
            thread,
            pumps: 0,
            awaited: 0,
        };
        Self {
            state: BiasedMutex::new(state),
            changed: Condvar::new(),
            leader_bell,
            thread_bell,
            polls: AtomicUsize::new(0),
        }
    }

    /// Sleeps until another thread has changed something, or `timeout` is over.
    pub fn follow<'a>(
        &'a self,
        mut held: Held<'a, E, B>,
        timeout: Option<Duration>,
    ) -> Held<'a, E, B> {
        held.announce();
        let seen = held.changes;
        drop(held);
        let (mut state, slept) = self.state.wait(&self.changed, timeout, |state| {
            let unchanged = state.changes == seen;
            state.followers += usize::from(unchanged);
            unchanged
        });
        state.followers -= usize::from(slept);
        self.resume(state)
    }

    #[inline]
    pub fn hold(&self) -> Held<'_, E, B> {
        self.resume(self.state.lock())
    }

    #[inline]
    fn resume<'a>(&'a self, state: Guard<'a, State<E>>) -> Held<'a, E, B> {
        Held { shared: self, state, changed: false, due: None }
    }

    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut E) -> R) -> R {
        // This comes first, so that in a panic it is dropped after the lock.
        let alarm;
        let mut state = self.state.lock();
        alarm = Alarm(self);
        let value = call(&mut state.endpoint);
        let is_alone = state.is_alone();
        // A batch may grow across calls only if the progress thread will come for it.
        if is_alone && state.thread == Thread::None {
            state.endpoint.flush();
        }
        std::mem::forget(alarm);
        if is_alone {
            self.publish_polls(&state);
        } else {
            self.release(state);
        }
        value
    }

    /// Ends a call that may concern other threads.
    #[inline(never)]
    fn release(&self, state: Guard<State<E>>) {
        let mut held = self.resume(state);
        held.changed = true;
        if (held.thread, held.leader, held.pumps) != (Thread::StandingBy, Leader::None, 0) {
            held.flush();
        }
    }

    #[inline]
    fn publish_polls(&self, state: &State<E>) {
        self.polls.store(state.endpoint.polls() as usize, Ordering::Relaxed);
    }
}

/// Dropping it wakes those who must hear of a caller's panic.
struct Alarm<'a, E: Progress, B: Bell>(&'a Shared<E, B>);

impl<E: Progress, B: Bell> Drop for Alarm<'_, E, B> {
    #[cold]
    fn drop(&mut self) {
        drop(self.0.hold());
    }
}

/// Tasks to wake once the lock is free: a waker may poll or drop its future on the spot.
#[derive(Default)]
struct Due(Vec<Waker>);

impl Drop for Due {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

/// The lock. Dropping it, also in a panic, wakes those whom its holder's work concerns.
pub(super) struct Held<'a, E: Progress, B: Bell> {
    shared: &'a Shared<E, B>,
    state: Guard<'a, State<E>>,
    /// What some thread waits for may have come true.
    pub changed: bool,
    /// After `state`, so that it is dropped after it.
    due: Option<Due>,
}

impl<E: Progress, B: Bell> Held<'_, E, B> {
    pub fn poll(&mut self) {
        self.changed = true;
        self.endpoint.poll();
    }

    /// A poll that does not send the progress thread to stand by.
    pub fn poll_uncounted(&mut self) {
        self.poll();
        self.polled_at = self.endpoint.polls();
    }

    /// Says whether that completed anything.
    pub fn flush(&mut self) -> bool {
        let completed = self.endpoint.flush();
        self.changed |= completed;
        completed
    }

    pub fn is_driven(&self) -> bool {
        self.thread != Thread::None || self.pumps > 0
    }

    /// Passes on all that has happened under the lock so far.
    pub fn announce(&mut self) {
        let polled_at = self.endpoint.polls();
        let polled = std::mem::replace(&mut self.polled_at, polled_at) != polled_at;
        self.shared.publish_polls(&self.state);
        if self.is_alone() {
            self.changes += u64::from(std::mem::take(&mut self.changed));
            self.endpoint.set_watched(false);
        } else {
            self.tell_others(polled);
        }
    }

    fn tell_others(&mut self, polled: bool) {
        if std::mem::take(&mut self.changed) {
            self.wake_threads();
        }
        if self.awaited > 0 {
            self.wake_tasks();
        }
        let thread = match (self.thread, self.awaited == 0) {
            (Thread::Watching, true) if polled => Thread::StandingBy,
            (Thread::StandingBy, false) => Thread::Watching,
            (unchanged, _) => unchanged,
        };
        if std::mem::replace(&mut self.thread, thread) != thread {
            self.shared.thread_bell.ring();
        }
        let watched = thread == Thread::Watching || self.leader != Leader::None || self.pumps > 0;
        self.endpoint.set_watched(watched);
    }

    fn wake_threads(&mut self) {
        self.changes += 1;
        if self.followers > 0 {
            self.shared.changed.notify_all();
        }
        if self.leader == Leader::Asleep {
            self.leader = Leader::Rung;
            self.shared.leader_bell.ring();
        }
    }

    fn wake_tasks(&mut self) {
        // A future that nothing drives must end, though its request has not.
        let all = !self.is_driven();
        self.state.endpoint.take_wakers(all, &mut self.due.get_or_insert_default().0);
    }
}

impl<E: Progress, B: Bell> Drop for Held<'_, E, B> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The holder did not get to flush.
            self.endpoint.ask_for_poll();
            self.changed = true;
        }
        self.announce();
    }
}

impl<E: Progress, B: Bell> Deref for Held<'_, E, B> {
    type Target = State<E>;

    #[inline]
    fn deref(&self) -> &State<E> {
        &self.state
    }
}

impl<E: Progress, B: Bell> DerefMut for Held<'_, E, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State<E> {
        &mut self.state
    }
}

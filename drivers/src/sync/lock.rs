//! The lock around the endpoint, and who is woken when it is released.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::task::Waker;

use slab::Slab;

use super::bell::Bell;
use super::primitives::{AtomicUsize, Condvar, Mutex, MutexGuard};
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
    pub changes: u64,
    pub leader: Leader,
    pub followers: usize,
    pub thread: Thread,
    /// How many other event loops watch the descriptor.
    pub pumps: usize,
    /// By the token of each request that is awaited.
    pub awaited: Slab<Option<Waker>>,
}

pub(super) struct Shared<E, B> {
    state: Mutex<State<E>>,
    /// Where followers sleep.
    pub changed: Condvar,
    pub leader_bell: B,
    pub thread_bell: B,
    /// Counts callers' polls, so that the progress thread can stand by without taking the lock.
    pub polls: AtomicUsize,
}

impl<E: Progress, B: Bell> Shared<E, B> {
    pub fn new(endpoint: E, [leader_bell, thread_bell]: [B; 2], thread: Thread) -> Self {
        let state = State {
            polled_at: endpoint.polls(),
            endpoint,
            changes: 0,
            leader: Leader::None,
            followers: 0,
            thread,
            pumps: 0,
            awaited: Slab::new(),
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            leader_bell,
            thread_bell,
            polls: AtomicUsize::new(0),
        }
    }

    /// A caller's panic leaves the state whole, so poison is ignored.
    pub fn lock(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn hold(&self) -> Held<'_, E, B> {
        self.resume(self.lock())
    }

    pub fn resume<'a>(&'a self, state: MutexGuard<'a, State<E>>) -> Held<'a, E, B> {
        Held { shared: self, state, changed: false, due: None }
    }

    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut E) -> R) -> R {
        let mut held = self.hold();
        held.changed = true;
        let value = call(&mut held.endpoint);
        // A batch may grow across calls only if nobody sleeps, and the progress thread will come for it.
        if (held.thread, held.leader, held.pumps) != (Thread::StandingBy, Leader::None, 0) {
            held.flush();
        }
        value
    }
}

/// Tasks to wake once the lock is free: a waker may poll or drop its future on the spot.
#[derive(Default)]
struct Due(Vec<Waker>);

impl Drop for Due {
    #[inline]
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

/// The lock. Dropping it, also in a panic, wakes those whom its holder's work concerns.
pub(super) struct Held<'a, E: Progress, B: Bell> {
    shared: &'a Shared<E, B>,
    state: MutexGuard<'a, State<E>>,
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
        let news = self.endpoint.flush();
        self.changed |= news;
        news
    }

    pub fn is_driven(&self) -> bool {
        self.thread != Thread::None || self.pumps > 0
    }

    /// Passes on all that has happened under the lock so far.
    #[inline(always)]
    pub fn announce(&mut self) {
        let polled_at = self.endpoint.polls();
        let polled = std::mem::replace(&mut self.polled_at, polled_at) != polled_at;
        if polled {
            // Only the holder of the lock writes it.
            let polls = &self.shared.polls;
            polls.store(polls.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        }
        let alone = (self.leader, self.followers, self.pumps) == (Leader::None, 0, 0);
        if alone && self.thread != Thread::Watching && self.awaited.is_empty() {
            self.changes += u64::from(std::mem::take(&mut self.changed));
            self.endpoint.set_watched(false);
        } else {
            self.tell_others(polled);
        }
    }

    #[inline(never)]
    fn tell_others(&mut self, polled: bool) {
        if std::mem::take(&mut self.changed) {
            self.wake_threads();
        }
        if !self.awaited.is_empty() {
            self.wake_tasks();
        }
        let thread = match (self.thread, self.awaited.is_empty()) {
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
        let driven = self.is_driven();
        let due = &mut self.due.get_or_insert_default().0;
        while let Some(token) = self.state.endpoint.next_completed() {
            due.extend(self.state.awaited.get_mut(token as usize).and_then(Option::take));
        }
        if !driven {
            due.extend(self.state.awaited.iter_mut().filter_map(|(_, waker)| waker.take()));
        }
    }
}

impl<E: Progress, B: Bell> Drop for Held<'_, E, B> {
    #[inline(always)]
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

    fn deref(&self) -> &State<E> {
        &self.state
    }
}

impl<E: Progress, B: Bell> DerefMut for Held<'_, E, B> {
    fn deref_mut(&mut self) -> &mut State<E> {
        &mut self.state
    }
}

//! A mutex that costs its usual holder no atomic read-modify-write and no fence.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::primitives::{
    AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, back_off, can_bias, heavy_fence,
    light_fence, thread_token,
};

/// This many threads can ever have the bias. Each keeps its flag for good, because a thread may
/// raise its flag at any time after it has lost the bias, and must not disturb the next owner's.
const SEATS: usize = 8;

/// Revoking a thread's bias costs about as much as it saves in this many turns.
const STREAK_FOR_BIAS: u32 = 256;

/// What the ordinary mutex guards.
#[derive(Default)]
struct Turns {
    /// The last thread that took the mutex, and how often in a row it has.
    thread: usize,
    streak: u32,
    /// The thread that each flag belongs to, or 0.
    seats: [usize; SEATS],
    /// The seat that has the bias.
    biased: Option<usize>,
}

/// A mutex for state that one thread uses nearly all the time, such as a binding's.
///
/// A thread that has taken the lock often enough in a row is granted the *bias*: from then on it
/// enters by raising a flag of its own, with no atomic read-modify-write and no fence. Any other
/// thread takes an ordinary mutex, revokes the bias, pays for a `membarrier(2)`, and waits until
/// that flag is down.
///
/// There is no poisoning, so a holder's panic should leave the value whole.
///
/// ```
/// let count = rerail_drivers::BiasedMutex::new(0);
/// std::thread::scope(|scope| {
///     scope.spawn(|| count.with(|count| *count += 1));
///     (0..1000).for_each(|_| count.with(|count| *count += 1));
/// });
/// assert_eq!(count.with(|count| *count), 1001);
/// ```
pub struct BiasedMutex<T> {
    /// The token of the thread that has the bias plus its seat, or 0. Tokens are multiples of [`SEATS`].
    bias: AtomicUsize,
    /// Each seat's flag is up while its thread holds the lock by its bias.
    inside: [AtomicBool; SEATS],
    turns: Mutex<Turns>,
    streak_for_bias: u32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of a guard reaches the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for BiasedMutex<T> {}

// A holder's panic leaves the value whole, as the type's contract says.
impl<T> std::panic::RefUnwindSafe for BiasedMutex<T> {}

impl<T> std::fmt::Debug for BiasedMutex<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("BiasedMutex").finish_non_exhaustive()
    }
}

pub(super) struct Guard<'a, T> {
    mutex: &'a BiasedMutex<T>,
    /// Dropping this unlocks.
    entry: Entry<'a>,
    /// A guard lends `&mut T`, so it is `Sync` only if `T` is.
    lends: PhantomData<&'a mut T>,
}

enum Entry<'a> {
    Biased(#[expect(dead_code, reason = "it is there to be dropped")] Raised<'a>),
    Ordinary(MutexGuard<'a, Turns>),
}

struct Raised<'a>(&'a AtomicBool);

impl Drop for Raised<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> BiasedMutex<T> {
    /// Makes one that nobody holds.
    pub fn new(value: T) -> Self {
        Self::with_streak(value, STREAK_FOR_BIAS)
    }

    /// Lends the value to `call`, which holds the lock.
    ///
    /// # Panics
    /// If `call` takes this lock again, it panics or never returns.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> R {
        call(&mut self.lock())
    }

    /// A thread gets the bias when it has taken the lock more than `streak_for_bias` times in a row.
    fn with_streak(value: T, streak_for_bias: u32) -> Self {
        Self {
            bias: AtomicUsize::new(0),
            inside: Default::default(),
            turns: Mutex::default(),
            streak_for_bias: if can_bias() { streak_for_bias } else { u32::MAX },
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        let entry = match self.enter_by_bias() {
            Some(raised) => Entry::Biased(raised),
            None => self.take_turn(),
        };
        self.guard(entry)
    }

    #[inline]
    fn guard<'a>(&'a self, entry: Entry<'a>) -> Guard<'a, T> {
        Guard { mutex: self, entry, lends: PhantomData }
    }

    #[inline]
    fn enter_by_bias(&self) -> Option<Raised<'_>> {
        let bias = self.bias.load(Relaxed);
        let flag = self.inside.get(bias ^ thread_token())?;
        assert!(!flag.load(Relaxed), "a lock was taken inside a call that holds it");
        flag.store(true, Relaxed);
        let raised = Raised(flag);
        // Either a revoker sees the flag, or this thread sees that the bias has gone.
        light_fence();
        (self.bias.load(Relaxed) == bias).then_some(raised)
    }

    #[cold]
    fn take_turn(&self) -> Entry<'_> {
        let (mut turns, thread) = (self.exclude(), thread_token());
        let streak = if turns.thread == thread { turns.streak.saturating_add(1) } else { 1 };
        (turns.thread, turns.streak) = (thread, streak);
        if streak > self.streak_for_bias
            && let Some(seat) = turns.seats.iter().position(|&it| it == thread || it == 0)
        {
            (turns.seats[seat], turns.biased) = (thread, Some(seat));
            self.bias.store(thread | seat, Relaxed);
            // The flag stands for the mutex from here on, also to a call inside this one.
            self.inside[seat].store(true, Relaxed);
            return Entry::Biased(Raised(&self.inside[seat]));
        }
        Entry::Ordinary(turns)
    }

    /// Takes the lock. If `must_sleep` says so, it then sleeps without the lock until `changed` is
    /// notified or `timeout` has passed, or less long. It also returns whether it slept.
    pub(super) fn wait(
        &self,
        changed: &Condvar,
        timeout: Option<Duration>,
        must_sleep: impl FnOnce(&mut T) -> bool,
    ) -> (Guard<'_, T>, bool) {
        let mut guard = self.guard(Entry::Ordinary(self.exclude()));
        let sleeps = must_sleep(&mut guard);
        let mut turns = match guard.entry {
            Entry::Ordinary(turns) if sleeps => match timeout {
                None => changed.wait(turns).unwrap_or_else(PoisonError::into_inner),
                Some(timeout) => {
                    changed.wait_timeout(turns, timeout).unwrap_or_else(PoisonError::into_inner).0
                }
            },
            entry => return (self.guard(entry), false),
        };
        self.revoke(&mut turns);
        (self.guard(Entry::Ordinary(turns)), true)
    }

    /// Takes the ordinary mutex, and the bias from whoever has it.
    fn exclude(&self) -> MutexGuard<'_, Turns> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        self.revoke(&mut turns);
        turns
    }

    fn revoke(&self, turns: &mut Turns) {
        let Some(seat) = turns.biased.take() else { return };
        self.bias.store(0, Relaxed);
        heavy_fence();
        let mut tries = 0;
        while self.inside[seat].load(Acquire) {
            back_off(tries);
            tries += 1;
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard, and the reference borrows it.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and the reference borrows it exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn is_biased<T>(guard: &Guard<T>) -> bool {
        matches!(guard.entry, Entry::Biased(_))
    }

    #[test]
    fn a_streak_wins_the_bias_and_another_thread_ends_it() {
        let mutex = BiasedMutex::with_streak((), 2);
        let turns = || [(); 4].map(|()| is_biased(&mutex.lock()));
        let expected = [false, false, can_bias(), can_bias()];
        assert_eq!(turns(), expected);
        std::thread::scope(|scope| _ = scope.spawn(|| assert!(!is_biased(&mutex.lock()))));
        assert_eq!(turns(), expected);
    }

    #[test]
    fn no_increment_is_lost_while_the_bias_moves_among_more_threads_than_seats() {
        let mutex = BiasedMutex::with_streak(0, 3);
        std::thread::scope(|scope| {
            for _ in 0..SEATS + 2 {
                scope.spawn(|| {
                    for _ in 0..200_000 {
                        let mut count = mutex.lock();
                        *count = std::hint::black_box(*count) + 1;
                    }
                });
            }
        });
        assert_eq!(*mutex.lock(), (SEATS + 2) * 200_000);
    }

    #[test]
    fn the_owner_of_the_bias_cannot_enter_twice() {
        if !can_bias() {
            return eprintln!("skipped: this system has no `membarrier`");
        }
        let mutex = BiasedMutex::with_streak((), 0);
        let _outer = mutex.lock();
        assert!(std::panic::catch_unwind(|| drop(mutex.lock())).is_err());
    }
}

#[cfg(all(test, loom))]
mod model {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;

    use super::BiasedMutex;

    /// loom reports an access to the cell that is not ordered after the one before it.
    #[test]
    fn each_holder_comes_after_the_last_while_the_bias_moves() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound.get_or_insert(3);
        model.check(|| {
            let mutex = Arc::new(BiasedMutex::with_streak(UnsafeCell::new(0), 0));
            let add = |mutex: &BiasedMutex<UnsafeCell<u32>>| {
                // SAFETY: loom checks that the lock makes this the only access.
                mutex.lock().with_mut(|count| unsafe {
                    *count += 1;
                    *count
                })
            };
            let theirs = mutex.clone();
            let other = loom::thread::spawn(move || [add(&theirs), add(&theirs)]);
            let mut counts = [[add(&mutex), add(&mutex)], other.join().unwrap()].concat();
            counts.sort();
            assert_eq!(counts, [1, 2, 3, 4]);
        });
    }
}

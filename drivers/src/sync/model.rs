//! loom runs the real [`Shared`] against a fake endpoint. A lost wake-up shows as a deadlock.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use loom::future::block_on;
use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;

use super::bell::Bell;
use super::lock::{Shared, Thread};
use crate::endpoint::Progress;

/// What is outside the lock. A message is a number, and completes the request with that number.
#[derive(Default)]
struct Outside {
    /// The descriptor is readable while there are any, and it is watched.
    arrived: Vec<u8>,
    watched: bool,
    left: Vec<u8>,
    ringing: [bool; 2],
}

#[derive(Default)]
struct Kernel {
    outside: Mutex<Outside>,
    changed: Condvar,
}

impl Kernel {
    fn change(&self, change: impl FnOnce(&mut Outside)) {
        change(&mut self.outside.lock().unwrap());
        self.changed.notify_all();
    }

    fn block_until(&self, mut done: impl FnMut(&mut Outside) -> bool) {
        let mut outside = self.outside.lock().unwrap();
        while !done(&mut outside) {
            outside = self.changed.wait(outside).unwrap();
        }
    }

    fn deliver(&self, message: u8) {
        self.change(|outside| outside.arrived.push(message));
    }
}

struct FakeBell(Arc<Kernel>, usize);

impl Bell for FakeBell {
    fn ring(&self) {
        self.0.change(|outside| outside.ringing[self.1] = true);
    }

    fn sleep(&self, timeout: Option<Duration>) -> bool {
        let mut readable = false;
        self.0.block_until(|outside| {
            readable = outside.watched && !outside.arrived.is_empty();
            std::mem::take(&mut outside.ringing[self.1]) || readable || timeout.is_some()
        });
        readable
    }

    /// Its time is over at once, and loom tries that at every point.
    fn nap(&self, _: Duration) -> bool {
        std::mem::take(&mut self.0.outside.lock().unwrap().ringing[self.1])
    }
}

#[derive(Default)]
struct FakeEndpoint {
    kernel: Arc<Kernel>,
    polls: u64,
    descriptor_watched: bool,
    /// Sends, which leave and complete at a flush.
    batch: Vec<u8>,
    complete: HashSet<u8>,
    wakers: HashMap<u8, Waker>,
    woken: Vec<Waker>,
}

impl FakeEndpoint {
    fn finish(&mut self, request: u8) {
        self.complete.insert(request);
        self.woken.extend(self.wakers.remove(&request));
    }
}

impl Progress for FakeEndpoint {
    fn poll(&mut self) {
        self.polls += 1;
        let arrived = std::mem::take(&mut self.kernel.outside.lock().unwrap().arrived);
        arrived.into_iter().for_each(|message| self.finish(message));
        self.flush();
    }

    fn flush(&mut self) -> bool {
        let batch = std::mem::take(&mut self.batch);
        for &message in &batch {
            self.kernel.change(|outside| outside.left.push(message));
            self.finish(message);
        }
        !batch.is_empty()
    }

    fn set_watched(&mut self, watched: bool) {
        if std::mem::replace(&mut self.descriptor_watched, watched) != watched {
            self.kernel.change(|outside| outside.watched = watched);
        }
    }

    fn ask_for_poll(&self) {
        self.kernel.deliver(u8::MAX);
    }

    fn polls(&self) -> u64 {
        self.polls
    }

    fn take_wakers(&mut self, all: bool, into: &mut Vec<Waker>) {
        into.append(&mut self.woken);
        if all {
            into.extend(self.wakers.drain().map(|(_, waker)| waker));
        }
    }
}

type Fake = Arc<Shared<FakeEndpoint, FakeBell>>;

/// Runs `test` in every order with up to three preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
fn check(thread: Thread, test: fn(&Fake, &Kernel)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let endpoint = FakeEndpoint::default();
        let kernel = endpoint.kernel.clone();
        let bells = [0, 1].map(|bell| FakeBell(kernel.clone(), bell));
        let shared = Arc::new(Shared::new(endpoint, bells, thread));
        let thread = (thread != Thread::None).then(|| start(&shared, |shared| shared.run_thread()));
        test(&shared, &kernel);
        if let Some(thread) = thread {
            shared.stop_thread();
            thread.join().unwrap();
        }
    });
}

fn start<R: 'static>(shared: &Fake, run: fn(&Fake) -> R) -> loom::thread::JoinHandle<R> {
    let shared = shared.clone();
    spawn(move || run(&shared))
}

fn wait(shared: &Fake, request: u8) {
    let found = shared.wait_for(None, |endpoint| endpoint.complete.take(&request));
    assert_eq!(found, Some(request));
}

fn await_request(shared: &Fake, request: u8) -> Option<u8> {
    let mut pending = false;
    block_on(poll_fn(|context| {
        shared.poll_awaited(&mut pending, context.waker(), |endpoint, waker| {
            if !endpoint.complete.contains(&request) {
                endpoint.wakers.extend(waker.take().map(|waker| (request, waker)));
            }
            endpoint.complete.take(&request)
        })
    }))
}

#[test]
fn a_leader_that_leaves_hands_over() {
    check(Thread::None, |shared, kernel| {
        let first = start(shared, |shared| wait(shared, 1));
        let second = start(shared, |shared| wait(shared, 2));
        kernel.deliver(1);
        first.join().unwrap();
        kernel.deliver(2);
        second.join().unwrap();
    });
}

#[test]
fn a_leader_that_times_out_hands_over() {
    check(Thread::None, |shared, kernel| {
        // loom has no clock, so this stands in for a wait whose time ends with its first sleep.
        let held = shared.hold();
        let patient = start(shared, |shared| wait(shared, 1));
        drop(shared.lead(held, Some(Duration::ZERO)));
        kernel.deliver(1);
        patient.join().unwrap();
    });
}

#[test]
fn a_poll_that_takes_a_waiters_message_wakes_it() {
    check(Thread::None, |shared, kernel| {
        let waiter = start(shared, |shared| wait(shared, 1));
        kernel.deliver(1);
        shared.with(Progress::poll);
        shared.with(Progress::poll);
        waiter.join().unwrap();
    });
}

#[test]
fn a_call_that_completes_requests_wakes_leader_and_follower() {
    check(Thread::None, |shared, _| {
        let first = start(shared, |shared| wait(shared, 1));
        let second = start(shared, |shared| wait(shared, 2));
        shared.with(|endpoint| endpoint.batch.extend([1, 2]));
        first.join().unwrap();
        second.join().unwrap();
    });
}

#[test]
fn a_waiter_sees_what_its_own_flush_completes() {
    check(Thread::None, |shared, _| {
        let mut looks = 0;
        shared.wait_for(None, |endpoint| {
            looks += 1;
            endpoint.batch.extend((looks == 2).then_some(1));
            endpoint.complete.take(&1)
        });
        assert_eq!(looks, 3);
    });
}

#[test]
fn the_thread_sends_a_batch_that_its_caller_left() {
    check(Thread::Watching, |shared, kernel| {
        shared.with(Progress::poll);
        shared.with(|endpoint| endpoint.batch.push(1));
        kernel.block_until(|outside| outside.left == [1]);
    });
}

#[test]
fn the_thread_takes_over_from_a_waiter() {
    check(Thread::Watching, |shared, kernel| {
        let waiter = start(shared, |shared| wait(shared, 1));
        kernel.deliver(1);
        waiter.join().unwrap();
        shared.with(|endpoint| endpoint.batch.push(2));
        kernel.block_until(|outside| outside.left == [2]);
    });
}

#[test]
fn a_task_is_woken_whoever_polls() {
    check(Thread::Watching, |shared, kernel| {
        let task = start(shared, |shared| await_request(shared, 1));
        shared.with(Progress::poll);
        kernel.deliver(1);
        assert_eq!(task.join().unwrap(), Some(1));
    });
}

#[test]
fn a_task_hears_when_its_last_pump_goes() {
    check(Thread::None, |shared, _| {
        shared.hold().pumps += 1;
        let task = start(shared, |shared| await_request(shared, 1));
        shared.hold().pumps -= 1;
        assert_eq!(task.join().unwrap(), None);
    });
}

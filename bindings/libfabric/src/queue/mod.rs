//! Completion queues. Entries wait in their endpoints, so that a read takes just the endpoint's lock.

mod calls;

use std::collections::VecDeque;
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rerail_drivers::BiasedMutex;

pub use self::calls::{WAIT_OBJECTS, describe, open};
use crate::boundary::{Errno, Result};
use crate::object::Class;
use crate::parents::Domain;
use crate::port::{Entry, Port, Routes};
use crate::sys::*;

/// Room for the text of an error entry.
pub const ERROR_TEXT: usize = 128;

/// How long a blocking read sleeps on one endpoint before it looks at the others.
const TURN: Duration = Duration::from_millis(1);

/// The same if there is no other, in case one is bound meanwhile.
const LONE_TURN: Duration = Duration::from_millis(100);

/// An endpoint that feeds a queue.
#[derive(Clone)]
struct Source {
    port: Arc<Port>,
    lane: usize,
}

pub struct Queue {
    pub domain: Arc<Domain>,
    /// Every format of entry is the first so many bytes of the tagged one.
    entry_size: usize,
    can_block: bool,
    /// Each read rotates these, so that a busy one cannot starve the rest.
    sources: BiasedMutex<VecDeque<Source>>,
    /// A signal releases every reader that is blocked, or else the next.
    signalled: AtomicBool,
    signals: AtomicUsize,
    /// The text of the last error entry, if the program brought no room for it.
    error_text: Mutex<[c_char; ERROR_TEXT]>,
}

impl Class for Queue {
    type Head = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;
}

impl Queue {
    /// From now on it yields the completions in one of an endpoint's lanes.
    pub fn attach(&self, port: &Arc<Port>, lane: usize) {
        self.sources.with(|sources| sources.push_back(Source { port: port.clone(), lane }));
    }

    pub fn detach(&self, port: &Arc<Port>) {
        self.sources.with(|sources| sources.retain(|source| !Arc::ptr_eq(&source.port, port)));
    }

    /// Makes progress, and gives `take` up to `count` successes, each with its place.
    #[inline]
    fn read(&self, count: usize, mut take: impl FnMut(usize, &Entry, &Routes)) -> Result<usize> {
        self.sources.with(|sources| {
            if sources.len() > 1 {
                sources.rotate_left(1);
            }
            let (mut taken, mut next, mut place) = (0, None, 0);
            while let (None, Some(Source { port, lane })) = (next, sources.get(place)) {
                next = port.read(*lane, count - taken, |entry, routes| {
                    take(taken, entry, routes);
                    taken += 1;
                });
                place += 1;
            }
            match (taken, next) {
                (0, Some(true)) => Err(Errno(FI_EAVAIL)),
                (0, None) => Err(Errno(FI_EAGAIN)),
                _ => Ok(taken),
            }
        })
    }

    fn read_failure(&self) -> Option<(Entry, fi_addr_t)> {
        self.sources
            .with(|sources| sources.iter().find_map(|source| source.port.read_failure(source.lane)))
    }

    /// Repeats `read` until it has something to say, the queue is signalled, or `timeout` is over.
    fn block(&self, timeout: Option<Duration>, read: impl Fn() -> Result<usize>) -> Result<usize> {
        let (began, signals) = (Instant::now(), self.signals.load(Ordering::Relaxed));
        let is_released = || self.signals.load(Ordering::Relaxed) != signals;
        loop {
            let outcome = read();
            let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(began.elapsed()));
            if outcome != Err(Errno(FI_EAGAIN))
                || left.is_zero()
                || self.signalled.swap(false, Ordering::Relaxed)
                || is_released()
            {
                return outcome;
            }
            match self.sources.with(|sources| (sources.front().cloned(), sources.len())) {
                (Some(Source { port, lane }), count) => {
                    let turn = left.min(if count == 1 { LONE_TURN } else { TURN });
                    port.wait(lane, turn, || {
                        self.signalled.load(Ordering::Relaxed) || is_released()
                    });
                }
                (None, _) => std::thread::sleep(left.min(TURN)),
            }
        }
    }

    fn signal(&self) {
        self.signalled.store(true, Ordering::Relaxed);
        self.signals.fetch_add(1, Ordering::Relaxed);
        self.sources.with(|sources| sources.iter().for_each(|source| source.port.wake()));
    }
}

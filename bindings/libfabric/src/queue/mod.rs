//! Completion queues. Entries wait in their endpoints, so that a read takes just the endpoint's lock.

mod calls;
mod sources;

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use self::calls::{WAIT_OBJECTS, describe, open};
use self::sources::{Source, Sources};
use crate::boundary::{Errno, Result};
use crate::domain::Domain;
use crate::endpoint::{Completion, Port};
use crate::object::Class;
use crate::sys::*;

/// Room for the text of an error entry.
pub const ERROR_TEXT: usize = 128;

/// How long a blocking read sleeps on one endpoint before it looks at the others.
const TURN: Duration = Duration::from_millis(1);

/// The same if there is no other, in case one is bound meanwhile.
const LONE_TURN: Duration = Duration::from_millis(100);

pub struct Queue {
    pub domain: Arc<Domain>,
    /// Every format of entry is the first so many bytes of the tagged one.
    entry_size: usize,
    can_block: bool,
    sources: Sources,
    /// Which source is read first, so that a busy one cannot starve the rest.
    first: AtomicUsize,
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
        self.sources.change(|sources| sources.push(Source { port: port.clone(), lane }));
    }

    pub fn detach(&self, port: &Arc<Port>) {
        self.sources.change(|sources| sources.retain(|source| !Arc::ptr_eq(&source.port, port)));
    }

    /// Makes progress, and gives `take` up to `count` successes, each with its place and, if
    /// `with_source`, its sender's address.
    #[inline(always)]
    fn read(
        &self,
        count: usize,
        with_source: bool,
        mut take: impl FnMut(usize, &Completion, fi_addr_t),
    ) -> Result<usize> {
        self.sources.look(|sources| {
            let mut first = 0;
            if sources.len() > 1 {
                first = self.first.fetch_add(1, Ordering::Relaxed) % sources.len();
            }
            let (mut taken, mut next) = (0, None);
            for Source { port, lane } in sources[first..].iter().chain(&sources[..first]) {
                next = port.with(|endpoint, state| {
                    state.progress(endpoint, *lane, count - taken);
                    while taken < count
                        && let Some(success) = state.next_success(*lane)
                    {
                        let source = success.source.filter(|_| with_source);
                        take(taken, &success, state.address_of(source));
                        taken += 1;
                    }
                    state.is_failure_next(*lane)
                });
                if next.is_some() {
                    break;
                }
            }
            match (taken, next) {
                (0, Some(true)) => Err(Errno(FI_EAVAIL)),
                (0, None) => Err(Errno(FI_EAGAIN)),
                _ => Ok(taken),
            }
        })
    }

    fn read_failure(&self) -> Option<(Completion, fi_addr_t)> {
        self.sources.look(|sources| {
            sources.iter().find_map(|Source { port, lane }| {
                port.with(|endpoint, state| {
                    state.collect(endpoint);
                    state.next_failure(*lane).map(|entry| (entry, state.address_of(entry.source)))
                })
            })
        })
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
            match self.sources.look(|sources| (sources.first().cloned(), sources.len())) {
                (Some(Source { port, lane }), count) => {
                    let turn = left.min(if count == 1 { LONE_TURN } else { TURN });
                    port.wait_until(turn, |endpoint, state| {
                        state.collect(endpoint);
                        state.is_failure_next(lane).is_some()
                            || self.signalled.load(Ordering::Relaxed)
                            || is_released()
                    });
                }
                (None, _) => std::thread::sleep(left.min(TURN)),
            }
        }
    }

    fn signal(&self) {
        self.signalled.store(true, Ordering::Relaxed);
        self.signals.fetch_add(1, Ordering::Relaxed);
        // Any call on an endpoint has those who wait on it look again.
        self.sources.look(|sources| sources.iter().for_each(|source| source.port.with(|_, _| ())));
    }
}

//! The one descriptor that an endpoint sleeps on: its sockets, its timer and its wakers.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, slice};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::private::Private;

const TIMER: u64 = u64::MAX;
const WAKER: u64 = u64::MAX - 1;
const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Ends an endpoint's [`sleep`](crate::Endpoint::sleep) from another thread or a signal handler.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let waker = endpoint.waker();
/// std::thread::spawn(move || waker.wake());
/// endpoint.sleep(None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    /// Ends the endpoint's present sleep, or its next one, and makes its descriptor readable.
    pub fn wake(&self) {
        // This fails only if the counter is full, and then the descriptor is readable already.
        let _ = rustix::io::write(&*self.0, &1u64.to_ne_bytes());
    }
}

/// The owners and tokens of sources that are ready, and for what.
pub(crate) type Events = Vec<(u8, u64, EventFlags)>;

/// A token has this many bits. Its owner goes above them.
pub(crate) const TOKEN_BITS: u32 = 56;

const MOST_EVENTS: usize = 128;

#[derive(Debug)]
pub(crate) struct Poller {
    epoll: Private<OwnedFd>,
    timer: Private<OwnedFd>,
    /// When the timer will fire, if it has not.
    alarm: Option<Duration>,
    waker: Waker,
    /// A waker has fired since the last sleep.
    woken: bool,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: Private::new(epoll::create(CreateFlags::CLOEXEC)?),
            timer: Private::new(timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?),
            alarm: None,
            waker: Waker(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)),
            woken: false,
        };
        epoll::add(&poller.epoll, &poller.timer, EventData::new_u64(TIMER), EventFlags::IN)?;
        epoll::add(&poller.epoll, &*poller.waker.0, EventData::new_u64(WAKER), EventFlags::IN)?;
        Ok(poller)
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Watches a source for the driver at the place `owner`, in place of any earlier wish.
    pub fn watch(
        &self,
        source: impl AsFd,
        (owner, token): (u8, u64),
        interest: EventFlags,
    ) -> io::Result<()> {
        let data = EventData::new_u64(u64::from(owner) << TOKEN_BITS | token);
        match epoll::modify(&self.epoll, &source, data, interest) {
            Err(rustix::io::Errno::NOENT) => Ok(epoll::add(&self.epoll, source, data, interest)?),
            result => Ok(result?),
        }
    }

    /// Closing is not enough: a child that is being spawned may still hold the same socket.
    pub fn remove(&self, source: impl AsFd) {
        // This fails only if the source was never added.
        let _ = epoll::delete(&self.epoll, source);
    }

    /// Makes the descriptor readable at `due` or before. Both are times since the same origin.
    pub fn set_alarm(&mut self, now: Duration, due: Duration) {
        if self.alarm.is_some_and(|alarm| alarm <= due) {
            return;
        }
        // Zero would stop the timer.
        let delay = due.saturating_sub(now).max(Duration::from_nanos(1));
        let it_value =
            Timespec::try_from(delay).unwrap_or(Timespec { tv_sec: i32::MAX.into(), tv_nsec: 0 });
        match timerfd_settime(
            &self.timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: ZERO, it_value },
        ) {
            Ok(_) => self.alarm = Some(due),
            Err(_) => self.waker.wake(),
        }
    }

    /// Fills `events` with the sources that are ready, first waiting for one if `block` is set.
    /// A signal ends the wait.
    #[inline]
    pub fn wait(&mut self, events: &mut Events, block: bool) {
        events.clear();
        let forever = block && !mem::take(&mut self.woken);
        let mut space = [const { MaybeUninit::uninit() }; MOST_EVENTS];
        let ready = match epoll_wait(self.epoll.as_fd(), &mut space, forever) {
            Ok(ready) => ready,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            Err(error) => panic!(
                "an endpoint has lost its poller, as it does in the child of a fork: {error}"
            ),
        };
        for event in ready {
            let own = match event.u64 {
                TIMER => {
                    self.alarm = None;
                    &*self.timer
                }
                WAKER => {
                    // A wake that a poll has swallowed must still end the next sleep.
                    self.woken = !block;
                    &*self.waker.0
                }
                data => {
                    let token = data & ((1 << TOKEN_BITS) - 1);
                    let flags = EventFlags::from_bits_retain(event.events);
                    events.push(((data >> TOKEN_BITS) as u8, token, flags));
                    continue;
                }
            };
            let _ = rustix::io::read(own, &mut [0; 8]);
        }
    }
}

/// Returns the events that are ready, in `space`.
///
/// This calls libc because rustix leaves an argument of its system call unset. The kernel ignores
/// that argument, but valgrind would report it in every program that has an endpoint.
#[inline]
fn epoll_wait<'a>(
    epoll: BorrowedFd<'_>,
    space: &'a mut [MaybeUninit<libc::epoll_event>; MOST_EVENTS],
    forever: bool,
) -> io::Result<&'a [libc::epoll_event]> {
    let start = space.as_mut_ptr().cast();
    let timeout = if forever { -1 } else { 0 };
    // SAFETY: `space` has room for as many events as the kernel is allowed to write.
    let count = unsafe { libc::epoll_wait(epoll.as_raw_fd(), start, MOST_EVENTS as _, timeout) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    // SAFETY: The kernel has written the first `count` events.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

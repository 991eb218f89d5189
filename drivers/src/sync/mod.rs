//! [`SharedEndpoint`]: one endpoint for many threads and tasks.
//!
//! The synchronisation is in `Shared`, which is generic so that loom can run it against fakes.

mod bell;
mod biased;
mod future;
mod lock;
#[cfg(all(test, loom))]
mod model;
mod naps;
mod primitives;
mod pump;
mod thread;
mod wait;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rerail_core::{CallError, Envelope, Message, PeerEnd, PeerId, Selector};

use self::bell::EventBell;
pub use self::biased::BiasedMutex;
pub use self::future::{Awaited, Undriven};
use self::lock::{Shared, Thread};
pub use self::pump::Pump;
use crate::{Card, Completed, Endpoint, Error, Layout, Refused, Request};

/// How long a waiting thread keeps its core before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// A handle to an [`Endpoint`] that threads and tasks share. Clones name the same endpoint.
///
/// Any number of threads can [`wait`](Self::wait) at once while others go on calling. When the last
/// handle goes, the progress thread is joined and the endpoint dropped. To deliver what is under
/// way, [`close`](Self::close) first.
///
/// It has only the frequent methods of an endpoint. Reach the others through [`with`](Self::with),
/// and in place of one that blocks, such as `wait_probe`, use [`wait_for`](Self::wait_for).
///
/// ```
/// use rerail_drivers::{Config, Endpoint, Message, Selector, SharedEndpoint};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut config = Config::default();
/// config.rails = vec!["tcp:127.0.0.1".parse()?];
/// let sender = SharedEndpoint::with_progress_thread(Endpoint::open(config.clone())?)?;
/// let receiver = SharedEndpoint::new(Endpoint::open(config)?)?;
///
/// // The sender makes no other call, so its progress thread dials and delivers.
/// let peer = sender.add_peer(&receiver.card())?;
/// sender.send_copy(Message::new(peer, 7), b"hello")?;
///
/// let request = receiver.receive(Selector::any_source(7), vec![0; 64])?;
/// let waiting = std::thread::spawn(move || receiver.wait(request));
/// assert_eq!(waiting.join().expect("it does not panic").bytes(), b"hello");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct SharedEndpoint(Arc<Owner>);

/// What the handles share. The progress thread holds only `shared`, so it does not keep itself alive.
struct Owner {
    shared: Arc<Shared<Endpoint, EventBell>>,
    /// With the process that it runs in.
    thread: Option<(JoinHandle<()>, u32)>,
}

impl SharedEndpoint {
    /// Shares an endpoint that has no thread of its own: messages move while some thread polls
    /// or waits, or a [`Pump`] is turned.
    ///
    /// # Errors
    /// If the system refuses a descriptor.
    pub fn new(endpoint: Endpoint) -> Result<Self, Error> {
        Ok(Self(Arc::new(Owner { shared: share(endpoint, Thread::None)?, thread: None })))
    }

    /// Shares an endpoint, with a thread that moves messages and mends faults while callers do not.
    ///
    /// With nothing to do, the thread sleeps. While callers poll and no request is awaited, it keeps
    /// off the lock and the sockets, and takes over 2 to 4 ms after their last poll. It does not take
    /// over from a caller that only waits for a core.
    /// It takes none of the program's signals.
    ///
    /// # Errors
    /// If the system refuses a descriptor or the thread.
    pub fn with_progress_thread(endpoint: Endpoint) -> Result<Self, Error> {
        let shared = share(endpoint, Thread::Watching)?;
        let theirs = shared.clone();
        let builder = std::thread::Builder::new().name("rerail-progress".into());
        let thread = thread::without_signals(|| builder.spawn(move || theirs.run_thread()))
            .map_err(Error::system("start the progress thread"))?;
        Ok(Self(Arc::new(Owner { shared, thread: Some((thread, std::process::id())) })))
    }

    #[inline]
    fn shared(&self) -> &Shared<Endpoint, EventBell> {
        &self.0.shared
    }

    /// Lends the endpoint to `call`, and then wakes whoever waits for what happened in it, even if it panics.
    /// Sends batched in it leave with no further call.
    ///
    /// `call` holds the lock. So it should not block, and it must not use or drop a handle, a
    /// future or a pump of this endpoint.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.shared().with(call)
    }

    /// Makes progress until `ready` gives a value, or `timeout` is over. The lock is free meanwhile.
    ///
    /// `ready` runs as in [`with`](Self::with), each time that the endpoint may have changed. It can
    /// take what it finds, such as a probed message, before any other thread sees it. A run that
    /// gives `None` should only look. If it looks at something outside the endpoint, change that inside `with`.
    ///
    /// It gives `None` if the time ran out. This receives a message of unknown length, while other
    /// threads may do the same:
    ///
    /// ```
    /// # use rerail_drivers::*;
    /// # let mut config = Config::default();
    /// # config.rails = vec!["tcp:127.0.0.1".parse()?];
    /// # let mut endpoint = Endpoint::open(config)?;
    /// # let peer = endpoint.add_peer(&endpoint.card())?;
    /// # let shared = SharedEndpoint::new(endpoint)?;
    /// # shared.send_copy(Message::new(peer, 7), b"of unknown length")?;
    /// let claimed = shared.wait_for(None, |endpoint| endpoint.claim(Selector::any_source(7)).transpose());
    /// let (claim, envelope) = claimed.expect("there is no timeout")?;
    /// let buffer = vec![0; envelope.len as usize];
    /// let request = shared.with(|endpoint| endpoint.receive_claimed(claim, buffer))?;
    /// assert_eq!(shared.wait(request).bytes(), b"of unknown length");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_for<R>(
        &self,
        timeout: Option<Duration>,
        ready: impl FnMut(&mut Endpoint) -> Option<R>,
    ) -> Option<R> {
        self.shared().wait_for(timeout, ready)
    }

    /// As [`Endpoint::wait`], while other threads can use the endpoint.
    pub fn wait<T: 'static, B: Layout>(&self, request: Request<T, B>) -> Completed<T, B> {
        self.wait_timeout(request, Duration::MAX).ok().expect("that time is never over")
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Gives the request back if it is not complete by then.
    pub fn wait_timeout<T: 'static, B: Layout>(
        &self,
        request: Request<T, B>,
        timeout: Duration,
    ) -> Result<Completed<T, B>, Request<T, B>> {
        let mut request = Some(request);
        let completed = self.wait_for(Some(timeout), |endpoint| {
            let complete = request.take_if(|request| endpoint.is_complete(request))?;
            Some(endpoint.wait(complete))
        });
        completed.ok_or_else(|| request.expect("it was not collected"))
    }

    /// As [`Endpoint::card`].
    pub fn card(&self) -> Card {
        self.shared().hold().endpoint.card()
    }

    /// As [`Endpoint::add_peer`].
    ///
    /// # Errors
    /// As there.
    pub fn add_peer(&self, card: &Card) -> Result<PeerId, Error> {
        self.with(|endpoint| endpoint.add_peer(card))
    }

    /// As [`Endpoint::send`].
    ///
    /// # Errors
    /// As there.
    pub fn send<B: Layout>(
        &self,
        message: Message,
        buffer: B,
    ) -> Result<Request<(), B>, Refused<B>> {
        self.with(|endpoint| endpoint.send(message, buffer))
    }

    /// As [`Endpoint::send_copy`].
    ///
    /// # Errors
    /// As there.
    pub fn send_copy(&self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        self.with(|endpoint| endpoint.send_copy(message, bytes))
    }

    /// As [`Endpoint::receive`].
    ///
    /// # Errors
    /// As there.
    pub fn receive<B: Layout>(
        &self,
        selector: Selector,
        buffer: B,
    ) -> Result<Request<Envelope, B>, Refused<B>> {
        self.with(|endpoint| endpoint.receive(selector, buffer))
    }

    /// As [`Endpoint::close`], for every handle. Other threads can use the endpoint while it drains.
    ///
    /// # Errors
    /// As there.
    pub fn close(&self, timeout: Duration) -> Result<(), PeerEnd> {
        self.with(|endpoint| endpoint.begin_close(timeout));
        self.wait_for(None, |endpoint| endpoint.all_peers_ended().then_some(()));
        self.with(|endpoint| endpoint.close(Duration::ZERO))
    }
}

fn share(endpoint: Endpoint, thread: Thread) -> Result<Arc<Shared<Endpoint, EventBell>>, Error> {
    let bell = |spin| {
        EventBell::new(endpoint.as_fd(), spin)
            .map_err(Error::system("make the descriptors for sharing"))
    };
    let bells = [bell(SPIN)?, bell(Duration::ZERO)?];
    Ok(Arc::new(Shared::new(endpoint, bells, thread)))
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some((thread, process)) = self.thread.take() else { return };
        if process != std::process::id() {
            // The child of a fork has no such thread, and may have inherited the lock held.
            return std::mem::forget(thread);
        }
        self.shared.stop_thread();
        // A task that the thread wakes may drop the last handle there.
        if thread.thread().id() != std::thread::current().id() {
            // The panic hook has reported a panic.
            let _ = thread.join();
        }
    }
}

impl std::fmt::Debug for SharedEndpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("SharedEndpoint")
            .field("progress_thread", &self.0.thread.is_some())
            .finish_non_exhaustive()
    }
}

//! Progress from another event loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::SharedEndpoint;
use super::bell::readable;

/// A promise to drive a [`SharedEndpoint`] from an event loop of the caller's, in place of the
/// progress thread: call [`turn`](Self::turn) whenever this descriptor is readable.
///
/// It needs no timer, as the endpoint's deadlines make the descriptor readable too.
/// The descriptor stays open, and the same, for as long as the pump lives.
///
/// Under tokio:
///
/// ```
/// # use tokio::io::unix::AsyncFd;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let far = SharedEndpoint::with_progress_thread(Endpoint::open(config)?)?;
/// # far.send_copy(Message::new(far.add_peer(&endpoint.card())?, 7), b"hello")?;
/// let shared = SharedEndpoint::new(endpoint)?;
/// // SAFETY: a pump keeps its one descriptor open for as long as it lives.
/// let pump = unsafe { AsyncFd::register(shared.pump()) }?;
/// tokio::spawn(async move {
///     while let Ok(mut ready) = pump.readable().await {
///         if !pump.get_ref().turn() {
///             ready.clear_ready();
///         }
///         tokio::task::yield_now().await;
///     }
/// });
/// let request = shared.receive(Selector::any_source(7), vec![0; 64])?;
/// assert_eq!(shared.completion(request).await?.bytes(), b"hello");
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "awaited requests complete only if it is turned"]
pub struct Pump(SharedEndpoint);

impl SharedEndpoint {
    /// Lets requests be [awaited](Self::completion) with no progress thread, for as long as it lives.
    pub fn pump(&self) -> Pump {
        let mut held = self.shared().hold();
        held.pumps += 1;
        held.flush();
        Pump(self.clone())
    }
}

impl Pump {
    /// Polls the endpoint and wakes whoever waits for the result. Says whether the descriptor is
    /// still readable, in which case an edge-triggered loop must turn again without waiting.
    pub fn turn(&self) -> bool {
        self.0.shared().hold().poll();
        readable([self.as_fd()], Some(Duration::ZERO)) == [true]
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.shared().hold().pumps -= 1;
    }
}

impl AsFd for Pump {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.shared().leader_bell.descriptor()
    }
}

impl AsRawFd for Pump {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

//! Requests as futures.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::SharedEndpoint;
use super::bell::Bell;
use super::lock::Shared;
use crate::endpoint::Progress;
use crate::{Completed, Error, Layout, Request};

impl<E: Progress, B: Bell> Shared<E, B> {
    /// Makes one poll of a future, which is not `pending` at first. `collect` gives the outcome, or
    /// else swaps the request's waker with the one given. `Ready(None)` says that nothing drives it.
    pub fn poll_awaited<R>(
        &self,
        pending: &mut bool,
        waker: &Waker,
        collect: impl FnOnce(&mut E, &mut Option<Waker>) -> Option<R>,
    ) -> Poll<Option<R>> {
        // These come first, so that whichever waker ends up in them is dropped after the lock is free.
        let (mut ours, mut none) = (Some(waker.clone()), None);
        let mut held = self.hold();
        held.flush();
        let driven = held.is_driven();
        let value = collect(&mut held.endpoint, if driven { &mut ours } else { &mut none });
        let was_pending = std::mem::replace(pending, value.is_none() && driven);
        held.awaited = held.awaited + usize::from(*pending) - usize::from(was_pending);
        if *pending { Poll::Pending } else { Poll::Ready(value) }
    }
}

/// A request as a future, from [`SharedEndpoint::completion`].
///
/// Dropping it is as dropping the request: that goes on, and its buffer is freed when it ends.
/// So a receive still takes a message. To keep it across a timeout, await the future by `&mut`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), rerail_drivers::Error> {
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let shared = SharedEndpoint::with_progress_thread(endpoint)?;
/// let request = shared.receive(Selector::new(peer, 7), vec![0; 64])?;
/// shared.send_copy(Message::new(peer, 7), b"hello")?;
/// assert_eq!(shared.completion(request).await?.bytes(), b"hello");
/// # Ok(())
/// # }
/// ```
///
/// # Panics
/// If it is polled after it has ended, or its request is another endpoint's.
#[derive(Debug)]
#[must_use = "the request goes on, but its outcome is lost unless this is awaited"]
pub struct Awaited<T, B = Vec<u8>> {
    endpoint: SharedEndpoint,
    request: Option<Request<T, B>>,
    pending: bool,
}

impl SharedEndpoint {
    /// The outcome of a request, for any async runtime. The progress thread or a [`Pump`](crate::Pump)
    /// must move the messages: whenever there is neither, the future ends with [`Undriven`].
    pub fn completion<T, B: Layout>(&self, request: Request<T, B>) -> Awaited<T, B> {
        Awaited { endpoint: self.clone(), request: Some(request), pending: false }
    }
}

impl<T, B> Unpin for Awaited<T, B> {}

impl<T: 'static, B: Layout> Future for Awaited<T, B> {
    type Output = Result<Completed<T, B>, Undriven<T, B>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let Self { endpoint, request, pending } = self.get_mut();
        let outcome =
            endpoint.shared().poll_awaited(pending, context.waker(), |endpoint, waker| {
                let complete = request.take_if(|request| endpoint.is_complete(request));
                if let Some(request) = request {
                    endpoint.swap_waker(request, waker);
                }
                complete.map(|request| endpoint.wait(request))
            });
        let undriven = || Undriven { request: request.take().expect("polled after its end") };
        outcome.map(|completed| completed.ok_or_else(undriven))
    }
}

impl<T, B> Drop for Awaited<T, B> {
    fn drop(&mut self) {
        if let (true, Some(request)) = (self.pending, &self.request) {
            // Dropping a waker may drop a task that uses the endpoint, so it outlives the lock.
            let mut waker = None;
            let mut held = self.endpoint.shared().hold();
            held.awaited -= 1;
            held.endpoint.swap_waker(request, &mut waker);
        }
    }
}

/// A request was awaited, but nothing would ever have completed it.
#[derive(thiserror::Error)]
#[error("{}", Error::Undriven)]
#[non_exhaustive]
pub struct Undriven<T, B = Vec<u8>> {
    /// The request, which is still under way.
    pub request: Request<T, B>,
}

impl<T, B> From<Undriven<T, B>> for Error {
    fn from(_: Undriven<T, B>) -> Self {
        Self::Undriven
    }
}

impl<T, B> fmt::Debug for Undriven<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Undriven").finish_non_exhaustive()
    }
}

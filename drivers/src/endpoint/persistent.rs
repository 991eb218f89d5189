//! Requests that are set up once and started many times.

use rerail_core::{CallError, Envelope, Message, RequestError, Selector};

use super::request::State;
use super::{Endpoint, Refused, Request};
use crate::Layout;

type Start<T, B> = dyn Fn(&mut Endpoint, B) -> Result<Request<T, B>, Refused<B>> + Send;

/// A send or a receive with its buffer, to be started again and again.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let mut send = Persistent::send(Message::new(peer, 7), vec![0]);
/// let mut receive = Persistent::receive(Selector::new(peer, 7), vec![0]);
/// for round in 1..=3 {
///     send.buffer().expect("it is not active")[0] = round;
///     receive.start(&mut endpoint)?;
///     send.start(&mut endpoint)?;
///     send.wait(&mut endpoint).expect("it was active")?;
///     receive.wait(&mut endpoint).expect("it was active")?;
///     assert_eq!(receive.buffer(), Some(&mut vec![round]));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Persistent<T, B = Vec<u8>> {
    start: Box<Start<T, B>>,
    /// It has one of the two.
    buffer: Option<B>,
    request: Option<Request<T, B>>,
}

impl<B: Layout> Persistent<(), B> {
    /// Each start sends what `buffer` then holds.
    pub fn send(message: Message, buffer: B) -> Self {
        Self::new(buffer, move |endpoint, buffer| endpoint.send(message, buffer))
    }

    /// The same by [buffered sends](Endpoint::send_buffered), which are complete at once.
    pub fn send_buffered(message: Message, buffer: B) -> Self {
        Self::new(buffer, move |endpoint, buffer| match endpoint.send_buffered(message, &buffer) {
            Ok(()) => Ok(Request::new(State::Copied(buffer))),
            Err(error) => Err(Refused { error, buffer }),
        })
    }
}

impl<B: Layout> Persistent<Envelope, B> {
    /// Each start receives into `buffer`.
    pub fn receive(selector: Selector, buffer: B) -> Self {
        Self::new(buffer, move |endpoint, buffer| endpoint.receive(selector, buffer))
    }
}

impl<T: 'static, B: Layout> Persistent<T, B> {
    fn new(
        buffer: B,
        start: impl Fn(&mut Endpoint, B) -> Result<Request<T, B>, Refused<B>> + Send + 'static,
    ) -> Self {
        Self { start: Box::new(start), buffer: Some(buffer), request: None }
    }

    /// Makes it active.
    ///
    /// # Errors
    /// If it is active already, or the endpoint refuses the request.
    pub fn start(&mut self, endpoint: &mut Endpoint) -> Result<(), CallError> {
        match (self.start)(endpoint, self.buffer.take().ok_or(CallError::Busy)?) {
            Ok(request) => self.request = Some(request),
            Err(Refused { error, buffer }) => {
                self.buffer = Some(buffer);
                return Err(error);
            }
        }
        Ok(())
    }

    /// [Waits](Endpoint::wait) for it and makes it inactive. `None` if it was not active.
    pub fn wait(&mut self, endpoint: &mut Endpoint) -> Option<Result<T, RequestError>> {
        let completed = endpoint.wait(self.request.take()?);
        self.buffer = Some(completed.buffer);
        Some(completed.result)
    }

    /// While it is active, its request: to test, watch or cancel.
    pub fn request(&self) -> Option<&Request<T, B>> {
        self.request.as_ref()
    }

    /// While it is not active, its buffer.
    pub fn buffer(&mut self) -> Option<&mut B> {
        self.buffer.as_mut()
    }
}

impl<T, B> std::fmt::Debug for Persistent<T, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Persistent")
            .field("active", &self.request.is_some())
            .finish_non_exhaustive()
    }
}

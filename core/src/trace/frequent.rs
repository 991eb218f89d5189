//! Recording the calls that every message makes, in a few bytes, and those of an idle loop, in none.
//!
//! A frequent call is made first and written afterwards. If it is like the last of its kind, its
//! record is only the gist of its outcome, after whatever differs. Any other is written in full.
//! Each method here has a twin that is not inlined, so that it stays small while nothing is recorded.
//! A twin takes large arguments as one tuple, so that they are put on the stack only when it is called.

use super::call::Call;
use super::header::header_of;
use super::outcome::{Outcome, Returned};
use super::page::Page;
use super::record::{Bytes, short, tag};
use super::repeat::{UNKNOWN, same, sequence};
use super::{Recorder, Sink};
use crate::action::{Action, Arrival, InlineFrame, Post};
use crate::engine::{Engine, Inlet};
use crate::event::Event;
use crate::names::{Buffer, Connection, MAX_HEADER, ReceiveId, SendId, Span};
use crate::observe::Observation;
use crate::request::{CallError, Completion, Envelope, Message, Selector};
use crate::storage::Storage;
use crate::table::Key;
use crate::time::Instant;

/// A call that is under way. It is dropped only if the call panics, and then writes it.
struct UnderWay<'a, F: Fn(&mut Page)>(&'a mut Page, F);

impl<F: Fn(&mut Page)> Drop for UnderWay<'_, F> {
    fn drop(&mut self) {
        (self.1)(self.0);
    }
}

fn put_poll(page: &mut Page) {
    page.put_call(&Call::Poll {});
}

/// Writes the completion of a send in short, and says whether it could.
#[inline]
fn put_sent(page: &mut Page, done: &Completion<SendId, ()>) -> bool {
    done.result.is_ok() && page.put_short(short::SENT, done.request.index() as u64)
}

/// Writes the completion of a receive in short, and says whether it could.
#[inline]
fn put_received(page: &mut Page, done: &Completion<ReceiveId, Envelope>) -> bool {
    let Ok(Envelope { len, .. }) = done.result else { return false };
    (len == page.last.received || page.put_length(tag::RECEIVED, len))
        && page.put_short(short::RECEIVED, done.request.index() as u64)
}

/// Writes how a send differs from the last, and says whether that is only in its tag or its length.
#[inline]
fn put_like_last_send(page: &mut Page, message: &Message, len: u64) -> bool {
    let (last, last_len) = &page.last.send;
    let alike = *last == Message { tag: last.tag, ..*message };
    if alike && (last.tag, *last_len) != (message.tag, len) {
        page.put_label(tag::SEND_LABEL, message.tag, len);
        (page.last.send.0.tag, page.last.send.1) = (message.tag, len);
    }
    alike
}

/// Writes a pulled envelope in short, if it follows the last in its peer's order. So a reader can
/// tell one that is sent again.
#[inline]
fn put_envelope(page: &mut Page, header: &[u8], Span { buffer, len, .. }: Span) -> bool {
    let next = page.last.sequence.wrapping_add(1);
    let short = sequence(header) == Some(next)
        && (len == page.last.posted || page.put_length(tag::POSTED, len))
        && page.put_short(short::PULL, buffer.0);
    if short {
        page.last.sequence = next;
    }
    short
}

#[inline(never)]
fn put_arrive(page: &mut Page, connection: Connection, bytes: &[u8], len: usize) {
    let frame = &bytes[..bytes.len().min(len)];
    let (header, came) = (Bytes(header_of(frame)), frame.len() as u64);
    page.put_call(&Call::Arrive { connection, header, came, len: len as u64 });
}

/// Writes that this frame is the next to arrive, if it is an eager envelope on the same connection.
#[inline(never)]
fn expect(page: &mut Page, connection: Connection, bytes: &[u8], len: usize) -> bool {
    let (Some(frame), Ok(len)) = (bytes.get(..len), u32::try_from(len)) else { return false };
    let (header, (last, last_len)) = (header_of(frame), page.last.arrive);
    let expected =
        same(connection, last) && last_len != UNKNOWN && page.last.expect(header, len.into());
    if expected {
        page.put_header(header, len);
    }
    expected
}

impl<S: Storage, K: Sink> Recorder<S, K> {
    /// Makes a call. If that panics, `put` writes it in full.
    #[inline]
    fn make<R>(&mut self, put: impl Fn(&mut Page), call: impl FnOnce(&mut Engine<S>) -> R) -> R {
        let under_way = UnderWay(&mut self.page, put);
        let result = call(&mut self.engine);
        core::mem::forget(under_way);
        result
    }

    /// Ends a step, which has been written already if it is `short`.
    #[inline]
    fn end<'a>(
        &mut self,
        short: bool,
        put: impl Fn(&mut Page),
        outcome: impl FnOnce() -> Outcome<'a>,
    ) {
        if short {
            self.end_step();
        } else {
            put(&mut self.page);
            self.put_outcome(&outcome());
        }
    }

    /// Records [`Engine::send`].
    #[inline]
    pub fn send(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        match self.page.is_off() {
            true => self.engine.send(message, buffer, len),
            false => self.record_send(message, buffer, len),
        }
    }

    #[inline(never)]
    fn record_send(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        let put = move |page: &mut Page| page.put_call(&Call::Send { message, buffer, len });
        let result = self.make(put, |engine| engine.send(message, buffer, len));
        let page = &mut self.page;
        let short = result.is_ok_and(|id| {
            put_like_last_send(page, &message, len)
                && page.put_start(short::SEND, id.0.index.raw(), buffer)
        });
        self.end(short, put, || result.outcome());
        result
    }

    /// Records [`Engine::send_inline`], if it sends the message.
    #[inline]
    pub fn send_inline(
        &mut self,
        message: Message,
        len: u64,
        write: impl FnOnce(&InlineFrame) -> bool,
    ) -> bool {
        match self.page.is_off() {
            true => self.engine.send_inline(message, len, write),
            false => self.record_send_inline((message, len, write)),
        }
    }

    #[inline(never)]
    fn record_send_inline(
        &mut self,
        (message, len, write): (Message, u64, impl FnOnce(&InlineFrame) -> bool),
    ) -> bool {
        let put = move |page: &mut Page| page.put_call(&Call::SendInline { message, len });
        let mut connection = self.page.last.inline;
        let write = |frame: &InlineFrame| {
            connection = frame.connection;
            write(frame)
        };
        let sent = self.make(put, |engine| engine.send_inline(message, len, write));
        if sent {
            let page = &mut self.page;
            let short = same(connection, page.last.inline)
                && put_like_last_send(page, &message, len)
                && page.put_tag(tag::INLINE);
            self.end(short, put, || Outcome::Inline(connection));
        }
        sent
    }

    /// Records [`Engine::receive`].
    #[inline]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        match self.page.is_off() {
            true => self.engine.receive(selector, buffer, capacity),
            false => self.record_receive((selector, buffer, capacity)),
        }
    }

    #[inline(never)]
    fn record_receive(
        &mut self,
        (selector, buffer, capacity): (Selector, Buffer, u64),
    ) -> Result<ReceiveId, CallError> {
        let put =
            move |page: &mut Page| page.put_call(&Call::Receive { selector, buffer, capacity });
        let result = self.make(put, |engine| engine.receive(selector, buffer, capacity));
        let page = &mut self.page;
        let (last, last_capacity) = &page.last.receive;
        let alike = *last == Selector { tag: last.tag, ..selector };
        if alike && (last.tag, *last_capacity) != (selector.tag, capacity) {
            page.put_label(tag::RECEIVE_LABEL, selector.tag, capacity);
            (page.last.receive.0.tag, page.last.receive.1) = (selector.tag, capacity);
        }
        let short = alike
            && result.is_ok_and(|id| page.put_start(short::RECEIVE, id.0.index.raw(), buffer));
        self.end(short, put, || result.outcome());
        result
    }

    /// Records [`Engine::pull`].
    #[inline]
    pub fn pull(&mut self, connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post> {
        match self.page.is_off() {
            true => self.engine.pull(connection, header),
            false => self.record_pull(connection, header),
        }
    }

    #[inline(never)]
    fn record_pull(
        &mut self,
        connection: Connection,
        header: &mut [u8; MAX_HEADER],
    ) -> Option<Post> {
        let put = move |page: &mut Page| page.put_call(&Call::Pull { connection });
        let post = self.make(put, |engine| engine.pull(connection, header));
        let page = &mut self.page;
        let short = same(page.last.pull, connection)
            && match post {
                Some(Post::Send { payload, .. }) => put_envelope(page, header, payload),
                Some(_) => false,
                None => page.put_tag(tag::PULL_NOTHING),
            };
        self.end(short, put, || Outcome::pulled(post, header));
        post
    }

    /// As [`Engine::inlet`]. It is closed while calls are recorded: a trace has each frame's
    /// [arrival](Self::arrive) and the completion as two steps.
    #[inline]
    pub fn inlet(&mut self, connection: Connection) -> Option<Inlet<'_, S>> {
        self.page.is_off().then(|| self.engine.inlet(connection))?
    }

    /// Records [`Engine::arrive`], with the frame's header and none of its payload.
    #[inline]
    pub fn arrive(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Arrival {
        match self.page.is_off() {
            true => self.engine.arrive(connection, bytes, len),
            false => self.record_arrive(connection, bytes, len),
        }
    }

    #[inline(never)]
    fn record_arrive(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Arrival {
        let put = |page: &mut Page| put_arrive(page, connection, bytes, len);
        let arrival = self.make(put, |engine| engine.arrive(connection, bytes, len));
        let gist = match arrival {
            Arrival::Deliver { to, .. } => Some((short::DELIVER, to.buffer.0)),
            Arrival::Stash { stash, .. } => Some((short::STASH, stash.index() as u64)),
            _ => None,
        };
        let page = &mut self.page;
        let short = gist.is_some_and(|(kind, value)| {
            (page.last.expects(connection, bytes, len) || expect(page, connection, bytes, len))
                && page.put_short(kind, value)
        });
        if short {
            page.last.advance();
        }
        self.end(short, put, || arrival.outcome());
        arrival
    }

    /// Records [`Engine::poll`].
    #[inline]
    pub fn poll(&mut self) -> Option<Action> {
        if self.page.is_off() { self.engine.poll() } else { self.record_poll() }
    }

    #[inline(never)]
    fn record_poll(&mut self) -> Option<Action> {
        let action = self.make(put_poll, Engine::poll);
        let short = match &action {
            Some(Action::Sent(done)) => put_sent(&mut self.page, done),
            Some(Action::Received(done)) => put_received(&mut self.page, done),
            Some(_) => false,
            None => self.page.put_drained(),
        };
        self.end(short, put_poll, || action.outcome());
        action
    }

    /// Records [`Engine::poll_received`] as a [`poll`](Self::poll), if it gives anything.
    #[inline]
    pub fn poll_received(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        let done = self.engine.poll_received()?;
        if !self.page.is_off() {
            let short = put_received(&mut self.page, &done);
            self.end(short, put_poll, || Outcome::Action(Action::Received(done)));
        }
        Some(done)
    }

    /// Records [`Engine::poll_sent`] as a [`poll`](Self::poll), if it gives anything.
    #[inline]
    pub fn poll_sent(&mut self) -> Option<Completion<SendId, ()>> {
        let done = self.engine.poll_sent()?;
        if !self.page.is_off() {
            let short = put_sent(&mut self.page, &done);
            self.end(short, put_poll, || Outcome::Action(Action::Sent(done)));
        }
        Some(done)
    }

    /// Records [`Engine::poll_ready`].
    #[inline]
    pub fn poll_ready(&mut self) -> Option<Connection> {
        match self.page.is_off() || !self.engine.may_be_ready() {
            true => self.engine.poll_ready(),
            false => self.record_poll_ready(),
        }
    }

    #[inline(never)]
    fn record_poll_ready(&mut self) -> Option<Connection> {
        let put = |page: &mut Page| page.put_call(&Call::PollReady {});
        let ready = self.make(put, Engine::poll_ready);
        let short = ready == Some(self.page.last.pull) && self.page.put_tag(tag::READY);
        self.end(short, put, || ready.outcome());
        ready
    }

    /// Records [`Engine::handle`].
    #[inline]
    pub fn handle(&mut self, event: Event) {
        if self.page.is_off() { self.engine.handle(event) } else { self.record_handle(event) }
    }

    #[inline(never)]
    fn record_handle(&mut self, event: Event) {
        let put = move |page: &mut Page| page.put_call(&Call::Handle { event });
        self.make(put, |engine| engine.handle(event));
        let short = match event {
            Event::Sent(connection, number) if same(connection, self.page.last.pull) => {
                self.page.put_word(tag::FINISHED, number)
            }
            _ => false,
        };
        self.end(short, put, || Outcome::Done);
    }

    /// Records [`Engine::poll_observation`].
    #[inline]
    pub fn poll_observation(&mut self) -> Option<Observation> {
        if self.page.is_off() || !self.engine.has_observations() {
            return self.engine.poll_observation();
        }
        self.recorded(&Call::PollObservation {}, |engine| engine.poll_observation())
    }

    /// Records [`Engine::set_time`].
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.engine.set_time(now);
        if !self.page.is_off() {
            self.page.put_time(self.engine.time().as_nanos());
            self.end_step();
        }
    }

    /// Records [`Engine::tick`], and the deadline that it leaves.
    #[inline]
    pub fn tick(&mut self) {
        if self.page.is_off() || self.engine.deadline().is_none_or(|due| due > self.engine.time()) {
            return self.engine.tick();
        }
        self.recorded(&Call::Tick {}, |engine| {
            engine.tick();
            engine.deadline()
        });
    }
}

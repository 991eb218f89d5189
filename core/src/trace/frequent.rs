//! Recording the calls that every message makes, in a few bytes, and those of an idle loop, in none.
//!
//! A frequent call is made first and written afterwards. If it is like the last of its kind, that
//! is only the gist of its outcome, after whatever differs. Any other is written in full.

use super::call::Call;
use super::header::header_of;
use super::outcome::{Outcome, Returned};
use super::page::Page;
use super::record::{Bytes, short, tag};
use super::repeat::{UNKNOWN, same};
use super::{Recorder, Sink};
use crate::action::{Action, Arrival, Post};
use crate::engine::{Engine, apart};
use crate::event::Event;
use crate::names::{Buffer, Connection, MAX_HEADER, ReceiveId, SendId, Span};
use crate::observe::Observation;
use crate::request::{CallError, Completion, Envelope, Message, Selector};
use crate::storage::Storage;
use crate::time::Instant;
use crate::wire::Kind;

/// Is dropped only if a call panics, and then writes it.
struct UnderWay<'a, F: Fn(&mut Page)>(&'a mut Page, F);

impl<F: Fn(&mut Page)> Drop for UnderWay<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.0.is_off() {
            (self.1)(self.0);
        }
    }
}

fn put_poll(page: &mut Page) {
    page.put_call(&Call::Poll {});
}

/// Writes a poll's step in short, if it can be.
#[inline(always)]
fn put_sent(page: &mut Page, done: &Completion<SendId, ()>) -> bool {
    done.result.is_ok() && page.put_short(short::SENT, done.request.0.index.into())
}

/// As [`put_sent`].
#[inline(always)]
fn put_received(page: &mut Page, done: &Completion<ReceiveId, Envelope>) -> bool {
    let Ok(Envelope { len, .. }) = done.result else { return false };
    (len == page.last.received || page.put_length(tag::RECEIVED, len))
        && page.put_short(short::RECEIVED, done.request.0.index.into())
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
    /// Makes a call, which `put` writes in full.
    #[inline(always)]
    fn make<R>(&mut self, put: impl Fn(&mut Page), call: impl FnOnce(&mut Engine<S>) -> R) -> R {
        let under_way = UnderWay(&mut self.page, put);
        let result = call(&mut self.engine);
        core::mem::forget(under_way);
        result
    }

    /// Ends a step, which has been written already if it is `short`.
    #[inline(always)]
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
    #[inline(always)]
    pub fn send(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        if self.page.is_off() {
            return self.engine.send(message, buffer, len);
        }
        let (last, last_len) = &self.page.last.send;
        if *last != (Message { tag: last.tag, ..message }) {
            return apart(self.send_in_full(message, buffer, len));
        }
        if (last.tag, *last_len) != (message.tag, len) {
            self.page.put_label(tag::SEND_LABEL, message.tag, len);
            (self.page.last.send.0.tag, self.page.last.send.1) = (message.tag, len);
        }
        let put = move |page: &mut Page| page.put_call(&page.last.send_call(buffer));
        let result = self.make(
            put,
            #[inline(always)]
            |engine| engine.send(message, buffer, len),
        );
        let short = result.is_ok_and(|id| self.page.put_start(short::SEND, id.0.index, buffer));
        self.end(
            short,
            put,
            #[inline(always)]
            || result.outcome(),
        );
        result
    }

    #[inline(never)]
    fn send_in_full(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        self.recorded(&Call::Send { message, buffer, len }, |it| it.send(message, buffer, len))
    }

    /// Records [`Engine::receive`].
    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        if self.page.is_off() {
            return self.engine.receive(selector, buffer, capacity);
        }
        let (last, last_capacity) = &self.page.last.receive;
        if *last != (Selector { tag: last.tag, ..selector }) {
            return apart(self.receive_in_full(selector, buffer, capacity));
        }
        if (last.tag, *last_capacity) != (selector.tag, capacity) {
            self.page.put_label(tag::RECEIVE_LABEL, selector.tag, capacity);
            (self.page.last.receive.0.tag, self.page.last.receive.1) = (selector.tag, capacity);
        }
        let put = move |page: &mut Page| page.put_call(&page.last.receive_call(buffer));
        let result = self.make(
            put,
            #[inline(always)]
            |it| it.receive(selector, buffer, capacity),
        );
        let short = result.is_ok_and(|id| self.page.put_start(short::RECEIVE, id.0.index, buffer));
        self.end(
            short,
            put,
            #[inline(always)]
            || result.outcome(),
        );
        result
    }

    #[inline(never)]
    fn receive_in_full(
        &mut self,
        selector: Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        let call = Call::Receive { selector, buffer, capacity };
        self.recorded(&call, |engine| engine.receive(selector, buffer, capacity))
    }

    /// Records [`Engine::pull`].
    #[inline(always)]
    pub fn pull(&mut self, connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post> {
        let put = move |page: &mut Page| page.put_call(&Call::Pull { connection });
        let post = self.make(
            put,
            #[inline(always)]
            |engine| engine.pull(connection, header),
        );
        let page = &mut self.page;
        if !page.is_off() {
            let short = same(page.last.pull, connection)
                && match post {
                    Some(Post::Send { payload: Span { buffer, len, .. }, .. }) => {
                        header[0] == Kind::Envelope as u8
                            && (len == page.last.posted || page.put_length(tag::POSTED, len))
                            && page.put_short(short::PULL, buffer.0)
                    }
                    Some(_) => false,
                    None => page.put_tag(tag::PULL_NOTHING),
                };
            self.end(
                short,
                put,
                #[inline(always)]
                || Outcome::pulled(post, header),
            );
        }
        post
    }

    /// Records [`Engine::arrive`], with the frame's header and none of its payload.
    #[inline(always)]
    pub fn arrive(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Arrival {
        let put = |page: &mut Page| put_arrive(page, connection, bytes, len);
        let arrival = self.make(
            put,
            #[inline(always)]
            |engine| engine.arrive(connection, bytes, len),
        );
        let page = &mut self.page;
        if !page.is_off() {
            let gist = match arrival {
                Arrival::Deliver { to, .. } => Some((short::DELIVER, to.buffer.0)),
                Arrival::Stash { stash, .. } => Some((short::STASH, stash.0.into())),
                _ => None,
            };
            let short = matches!(gist, Some((kind, value)) if (page.last.expects(connection, bytes, len) || expect(page, connection, bytes, len)) && page.put_short(kind, value));
            if short {
                page.last.advance();
            }
            self.end(
                short,
                put,
                #[inline(always)]
                || arrival.outcome(),
            );
        }
        arrival
    }

    /// Records [`Engine::poll`].
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Action> {
        let action = self.make(
            put_poll,
            #[inline(always)]
            |engine| engine.poll(),
        );
        let page = &mut self.page;
        if !page.is_off() {
            let short = match &action {
                Some(Action::Sent(done)) => put_sent(page, done),
                Some(Action::Received(done)) => put_received(page, done),
                Some(_) => false,
                None => page.put_drained(),
            };
            self.end(
                short,
                put_poll,
                #[inline(always)]
                || action.outcome(),
            );
        }
        action
    }

    /// Records [`Engine::poll_received`] as a [`poll`](Self::poll), if it gives anything.
    #[inline(always)]
    pub fn poll_received(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        let done = self.make(
            put_poll,
            #[inline(always)]
            |engine| engine.poll_received(),
        )?;
        if !self.page.is_off() {
            let short = put_received(&mut self.page, &done);
            self.end(
                short,
                put_poll,
                #[inline(always)]
                || Outcome::Action(Action::Received(done)),
            );
        }
        Some(done)
    }

    /// Records [`Engine::poll_sent`] as a [`poll`](Self::poll), if it gives anything.
    #[inline(always)]
    pub fn poll_sent(&mut self) -> Option<Completion<SendId, ()>> {
        let done = self.make(
            put_poll,
            #[inline(always)]
            |engine| engine.poll_sent(),
        )?;
        if !self.page.is_off() {
            let short = put_sent(&mut self.page, &done);
            self.end(
                short,
                put_poll,
                #[inline(always)]
                || Outcome::Action(Action::Sent(done)),
            );
        }
        Some(done)
    }

    /// Records [`Engine::poll_ready`].
    #[inline(always)]
    pub fn poll_ready(&mut self) -> Option<Connection> {
        if self.engine.may_be_ready() { self.take_ready() } else { None }
    }

    #[inline]
    fn take_ready(&mut self) -> Option<Connection> {
        if self.page.is_off() {
            return self.engine.poll_ready();
        }
        let put = |page: &mut Page| page.put_call(&Call::PollReady {});
        let ready = self.make(put, Engine::poll_ready);
        let short = ready == Some(self.page.last.pull) && self.page.put_tag(tag::READY);
        self.end(short, put, || ready.outcome());
        ready
    }

    /// Records [`Engine::handle`].
    #[inline(always)]
    pub fn handle(&mut self, event: Event) {
        let put = move |page: &mut Page| page.put_call(&Call::Handle { event });
        self.make(
            put,
            #[inline(always)]
            |engine| engine.handle(event),
        );
        if !self.page.is_off() {
            let short = matches!(event, Event::Sent(connection, number) if same(connection, self.page.last.pull) && self.page.put_word(tag::FINISHED, number));
            self.end(short, put, || Outcome::Done);
        }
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

//! The wrapper that records, and the life of a recording.

use core::fmt;
use core::ops::Deref;

use super::Sink;
use super::block::{BlockKind, PREAMBLE};
use super::call::Call;
use super::header::header_of;
use super::outcome::{Outcome, Returned};
use super::page::Page;
use super::record::{Bytes, Head, LinkName, Note, tag};
use crate::action::{Accepted, Action};
use crate::engine::Engine;
use crate::names::{Buffer, Connection, LinkId, RailId, SendId};
use crate::request::CallError;
use crate::snapshot::schema::LAYOUT;
use crate::storage::Storage;
use crate::wire::MAX_HELLO;

/// An [`Engine`] that can record every call that changes it, and what that returned.
///
/// It dereferences to the engine for the calls that change nothing. While it does not record, a
/// call costs one more branch. Dropping it ends the recording in good order, also in a panic.
pub struct Recorder<S: Storage, K: Sink> {
    pub(super) engine: Engine<S>,
    pub(super) page: Page,
    sink: Option<K>,
}

impl<S: Storage, K: Sink> Recorder<S, K> {
    /// Wraps an engine. Nothing is recorded yet.
    pub fn new(engine: Engine<S>) -> Self {
        Self { engine, page: Page::new(), sink: None }
    }

    /// Begins a trace with a snapshot of the engine as it is now. An earlier recording is ended.
    pub fn start(&mut self, sink: K) {
        self.stop();
        self.sink = Some(sink);
        self.snapshot();
    }

    /// Ends the recording, if there is one, and returns its sink.
    pub fn stop(&mut self) -> Option<K> {
        self.flush();
        let mut sink = self.sink.take()?;
        self.page.clear();
        self.page.write(BlockKind::End, &mut sink);
        self.page.turn_off();
        Some(sink)
    }

    /// Gives the sink all that has been recorded. Up to 8 KiB wait here otherwise.
    #[inline]
    pub fn flush(&mut self) {
        if let Some(sink) = &mut self.sink
            && self.page.has_unwritten()
        {
            self.page.write(BlockKind::Records, sink);
            if sink.wants_snapshot() {
                self.page.use_up();
            }
        }
    }

    /// The sink, while there is a recording.
    pub fn sink(&mut self) -> Option<&mut K> {
        self.sink.as_mut()
    }

    /// Whether there is a recording.
    #[inline]
    pub fn is_recording(&self) -> bool {
        !self.page.is_off()
    }

    /// Adds a note to the recording, if there is one.
    pub fn note(&mut self, note: Note) {
        if self.is_recording() {
            self.page.put_whole(tag::NOTE, &note.shortened());
            // No snapshot now: the note may be about a panic that has left the engine in pieces.
            if self.page.is_full() {
                self.flush();
            }
        }
    }

    /// Records [`Engine::accept`].
    pub fn accept(&mut self, rail: RailId, hello: &[u8], reply: &mut [u8; MAX_HELLO]) -> Accepted {
        if self.page.is_off() {
            return self.engine.accept(rail, hello, reply);
        }
        self.page.put_call(&Call::Accept { rail, hello: heeded(hello) });
        let accepted = self.engine.accept(rail, hello, reply);
        self.put_outcome(&Outcome::accepted(accepted, reply));
        accepted
    }

    /// Records [`Engine::answered`].
    pub fn answered(&mut self, connection: Connection, reply: &[u8]) -> bool {
        if self.page.is_off() {
            return self.engine.answered(connection, reply);
        }
        let call = Call::Answered { connection, reply: heeded(reply) };
        self.recorded(&call, |engine| engine.answered(connection, reply))
    }

    /// Records [`Engine::resend`].
    ///
    /// # Errors
    /// As that does.
    pub fn resend(
        &mut self,
        connection: Connection,
        header: &[u8],
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        if self.page.is_off() {
            return self.engine.resend(connection, header, buffer, len);
        }
        let call = Call::Resend { connection, header: Bytes(header_of(header)), buffer, len };
        self.recorded(&call, |engine| engine.resend(connection, header, buffer, len))
    }

    /// Makes a call and records it in full. It is written before it is made, so that a trace shows the one that panicked.
    #[inline]
    pub(super) fn recorded<R: Returned>(
        &mut self,
        call: &Call,
        make: impl FnOnce(&mut Engine<S>) -> R,
    ) -> R {
        self.page.put_call(call);
        let result = make(&mut self.engine);
        self.put_outcome(&result.outcome());
        result
    }

    #[inline(never)]
    pub(super) fn put_outcome(&mut self, outcome: &Outcome) {
        self.page.put_whole(tag::OUTCOME, outcome);
        self.page.last.note_outcome(outcome);
        match *outcome {
            Outcome::Link(link)
            | Outcome::Action(Action::Connect { connection: Connection { link, .. }, .. })
            | Outcome::Accepted(Accepted { connection: Some(Connection { link, .. }), .. }, _) => {
                put_link(&mut self.page, &self.engine, link);
            }
            _ => {}
        }
        self.end_step();
    }

    #[inline]
    pub(super) fn end_step(&mut self) {
        if self.page.is_full() | self.engine.may_have_link_change() {
            self.catch_up();
        }
    }

    /// Writes the new states of links, and leaves the page with room for the next step.
    #[cold]
    fn catch_up(&mut self) {
        loop {
            if self.page.is_full() {
                self.turn_page();
            }
            let Some(change) = self.engine.poll_link_change() else { return };
            self.page.put_whole(tag::LINK_STATE, &change);
        }
    }

    fn turn_page(&mut self) {
        let Some(sink) = &mut self.sink else { return };
        self.page.write(BlockKind::Records, sink);
        if sink.wants_snapshot() {
            self.snapshot();
        }
    }

    fn snapshot(&mut self) {
        let Self { engine, page, sink: Some(sink) } = self else { return };
        let (release, identity) = (env!("CARGO_PKG_VERSION"), engine.identity());
        sink.write(&PREAMBLE);
        page.clear();
        let head = Head { layout: LAYOUT, release, identity, time: engine.time() };
        page.write_value(BlockKind::Head, &head, sink);
        page.write_value(BlockKind::State, engine, sink);
        // Every link's state is written below, so the changes that led to it need not be.
        while engine.poll_link_change().is_some() {}
        for link in engine.peers().flat_map(|peer| engine.links(peer)) {
            put_link(page, engine, link.link);
            page.put_whole(tag::LINK_STATE, &(link.link, link.state));
            if page.is_full() {
                page.write(BlockKind::Records, sink);
            }
        }
    }
}

fn put_link<S: Storage>(page: &mut Page, engine: &Engine<S>, link: LinkId) {
    if let Some(report) = engine.link(link)
        && let Some(far) = engine.peer(report.peer)
    {
        let (peer, local, remote) = (report.peer, report.local, report.remote);
        page.put_whole(tag::LINK, &LinkName { link, peer, identity: far.identity, local, remote });
    }
}

/// Returns as much of a hello as the engine heeds.
fn heeded(hello: &[u8]) -> Bytes<'_> {
    Bytes(&hello[..hello.len().min(MAX_HELLO)])
}

impl<S: Storage, K: Sink> Deref for Recorder<S, K> {
    type Target = Engine<S>;

    #[inline]
    fn deref(&self) -> &Engine<S> {
        &self.engine
    }
}

impl<S: Storage, K: Sink> Drop for Recorder<S, K> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<S: Storage, K: Sink> fmt::Debug for Recorder<S, K> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut out = out.debug_struct("Recorder");
        out.field("recording", &self.is_recording()).field("engine", &self.engine).finish()
    }
}

//! An engine for the states of a search: small, clonable and hashable, yet able to record.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use rerail_core::trace::{Note, Recorder};
use rerail_core::{
    Accepted, Action, Arrival, Buffer, CallError, Connection, Engine, Envelope, Event, Growable,
    InlineFrame, Instant, MAX_HEADER, MAX_HELLO, Message, Post, RailId, ReceiveId, Selector,
    SendId,
};

use super::{Traced, Writer};

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are plain, and a box would slow them")]
enum Held {
    Plain(Engine<Growable>),
    Traced(Box<Traced<Growable>>),
}

/// An engine that equals and hashes as a plain one. A clone does not record.
#[derive(Debug)]
pub(crate) struct Recordable(Held);

impl From<Engine<Growable>> for Recordable {
    fn from(engine: Engine<Growable>) -> Self {
        Self(Held::Plain(engine))
    }
}

macro_rules! forward {
    ($($method:ident($($name:ident: $Type:ty),*) $(-> $Result:ty)?;)*) => {$(
        #[doc = concat!("See [`Engine::", stringify!($method), "`].")]
        pub fn $method(&mut self, $($name: $Type),*) $(-> $Result)? {
            match &mut self.0 {
                Held::Plain(engine) => engine.$method($($name),*),
                Held::Traced(engine) => engine.$method($($name),*),
            }
        }
    )*};
}

impl Recordable {
    /// Starts to record, as one more end of `writer`.
    pub fn record(&mut self, writer: &Writer, name: &str) {
        let mut traced = Box::new(Recorder::new(Engine::clone(self)));
        writer.record(&mut traced, name);
        self.0 = Held::Traced(traced);
    }

    /// See [`Recorder::note`].
    pub fn note(&mut self, note: Note) {
        if let Held::Traced(engine) = &mut self.0 {
            engine.note(note);
        }
    }

    /// See [`Recorder::flush`].
    pub fn flush(&mut self) {
        if let Held::Traced(engine) = &mut self.0 {
            engine.flush();
        }
    }

    /// See [`Engine::send_inline`].
    pub fn send_inline(
        &mut self,
        message: Message,
        len: u64,
        write: impl FnOnce(&InlineFrame) -> bool,
    ) -> bool {
        match &mut self.0 {
            Held::Plain(engine) => engine.send_inline(message, len, write),
            Held::Traced(engine) => engine.send_inline(message, len, write),
        }
    }

    forward! {
        resend(connection: Connection, header: &[u8], buffer: Buffer, len: u64) -> Result<SendId, CallError>;
        send(message: Message, buffer: Buffer, len: u64) -> Result<SendId, CallError>;
        receive(selector: Selector, buffer: Buffer, capacity: u64) -> Result<ReceiveId, CallError>;
        probe(selector: Selector) -> Result<Option<Envelope>, CallError>;
        accept(rail: RailId, hello: &[u8], reply: &mut [u8; MAX_HELLO]) -> Accepted;
        answered(connection: Connection, reply: &[u8]) -> bool;
        arrive(connection: Connection, bytes: &[u8], len: usize) -> Arrival;
        handle(event: Event);
        set_time(now: Instant);
        tick();
        poll() -> Option<Action>;
        poll_ready() -> Option<Connection>;
        pull(connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post>;
    }
}

impl Deref for Recordable {
    type Target = Engine<Growable>;

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Held::Plain(engine) => engine,
            Held::Traced(engine) => engine,
        }
    }
}

impl Clone for Recordable {
    fn clone(&self) -> Self {
        Engine::clone(self).into()
    }
}

impl PartialEq for Recordable {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Recordable {}

impl Hash for Recordable {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (**self).hash(hasher);
    }
}

//! One trace of several ends: a simulation, or a counterexample.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rerail_core::Storage;
use rerail_core::trace::read::switch_block;
use rerail_core::trace::{Note, Recorder, Sink};

/// An engine that a [`Writer`] can record.
pub type Traced<S> = Recorder<S, EndSink>;

#[derive(Debug, Default)]
struct Shared {
    bytes: Vec<u8>,
    ends: u32,
    /// The end that wrote last.
    current: u32,
}

/// Gathers the traces of several ends in memory. Its clones share them.
///
/// Steps are in the order in which their ends were [flushed](Recorder::flush), so flush an end
/// after each of its turns. Tell of faults with [`Recorder::note`].
#[derive(Clone, Debug, Default)]
pub struct Writer(Arc<Mutex<Shared>>);

impl Writer {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts to record an engine as one more end.
    pub fn record<S: Storage>(&self, engine: &mut Traced<S>, name: &str) {
        engine.stop();
        let mut shared = self.lock();
        // Its preamble makes it the current end.
        let end = shared.ends;
        (shared.current, shared.ends) = (end, end + 1);
        drop(shared);
        engine.start(EndSink { writer: self.clone(), end });
        engine.note(Note::Name(name));
        engine.flush();
    }

    /// The trace. It is whole once every end has been stopped or dropped.
    pub fn bytes(&self) -> Vec<u8> {
        self.lock().bytes.clone()
    }
}

/// The way from one end into a [`Writer`].
#[derive(Debug)]
pub struct EndSink {
    writer: Writer,
    end: u32,
}

impl Sink for EndSink {
    fn write(&mut self, block: &[u8]) {
        let mut shared = self.writer.lock();
        if std::mem::replace(&mut shared.current, self.end) != self.end {
            shared.bytes.extend(switch_block(self.end));
        }
        shared.bytes.extend(block);
    }
}

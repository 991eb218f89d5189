//! The connections of a driver whose transport is byte streams.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use rerail_core::{Cause, Connection, Event, Fault, Rail, RailId};
use slab::Slab;

use super::callers::{Callers, FAIR_CHANCE};
use super::stream::{BACKLOG, MAX_FRAME, Stream};
use super::{ByConnection, Host, Interest, Role};

const FIRST_TOKEN: u64 = 1 << 32;

/// The connections of a [`Driver`](super::Driver) whose transport is byte streams. The driver
/// listens, dials and accepts, and this does the rest: handshakes, framing, pulling and fencing.
/// The [module's example](super#a-whole-driver) is such a driver.
///
/// A stream is made non-blocking, and the child of a fork does not keep it. It must hold back no
/// bytes that its descriptor does not tell of, and must not raise `SIGPIPE` where that is fatal.
/// Each message travels after its length, in 4 little-endian bytes. Payload is copied at both ends.
///
/// It [watches](Host::watch) with tokens from 2^32 up. Lower ones are the driver's own.
pub struct Streams<S: AsFd> {
    streams: Slab<Stream<S>>,
    by_connection: ByConnection<usize>,
    callers: Callers<usize>,
    scratch: Box<[u8]>,
}

fn fault_of(error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::InvalidData => Fault::Refused,
        _ => Fault::Broken,
    }
}

impl<S: Read + Write + AsFd> Streams<S> {
    /// The terms to [offer](Host::offer_rail) its rails on. The driver may change `class`, `weight`,
    /// `window` and `refuses`, and lower `max_frame`.
    pub fn terms(&self) -> Rail {
        let mut terms = Rail::default();
        terms.max_frame = MAX_FRAME as u32;
        terms
    }

    /// For [`Driver::connect`](super::Driver::connect): takes the outcome of a dial, which may still
    /// be connecting. [`ErrorKind::ConnectionRefused`] must mean that nobody listens there.
    pub fn dialled(&mut self, host: &mut Host, connection: Connection, stream: io::Result<S>) {
        match stream.and_then(|stream| Stream::new(stream, Role::Dialler(connection))) {
            Ok(stream) => {
                let index = self.streams.insert(stream);
                self.by_connection.insert(connection, index);
                self.serve(host, index, false);
            }
            Err(error) => host.report(Event::Failed(connection, fault_of(&error))),
        }
    }

    /// Takes a stream that came in on `rail`.
    ///
    /// It keeps at most 128 that have not proved themselves. One more replaces the oldest if that
    /// has had 200 ms, and is closed otherwise. A peer whose stream is closed dials again.
    pub fn accepted(&mut self, host: &mut Host, rail: RailId, stream: S) {
        if self.callers.is_full() {
            let Some(oldest) = self.callers.overdue(host.now(), FAIR_CHANCE) else { return };
            self.remove(host, oldest);
        }
        if let Ok(stream) = Stream::new(stream, Role::Acceptor(rail)) {
            let index = self.streams.insert(stream);
            self.callers.add(index, host.now());
            self.serve(host, index, false);
        }
    }

    /// Does the work of [`Driver::ready`](super::Driver::ready). It ignores a token that is not its own.
    pub fn ready(&mut self, host: &mut Host, token: u64, ready: Interest) {
        if let Some(index) = token.checked_sub(FIRST_TOKEN) {
            self.serve(host, index as usize, ready.can_read());
        }
    }

    /// Does the work of [`Driver::pull`](super::Driver::pull).
    pub fn pull(&mut self, host: &mut Host, connection: Connection) {
        if let Some(index) = self.by_connection.get(connection) {
            self.streams[index].more = true;
            self.serve(host, index, false);
        }
    }

    /// Does the work of [`Driver::restart`](super::Driver::restart). A stream sees only copies, so the
    /// fence ends at once.
    pub fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if let Some(index) = self.by_connection.get(connection) {
            if cause == Cause::PeerEnded {
                self.streams[index].write_last();
            }
            self.remove(host, index);
        }
        host.report(Event::Fenced(connection));
    }

    /// For [`Driver::release`](super::Driver::release): closes the streams that are left.
    pub fn release(&mut self, host: &mut Host) {
        self.streams.iter().for_each(|(_, stream)| host.unwatch(&stream.io));
        *self = Self::default();
    }

    /// The stream may be gone, or another may have its index. Then this only wastes a system call.
    fn serve(&mut self, host: &mut Host, index: usize, readable: bool) {
        let Some(stream) = self.streams.get_mut(index) else { return };
        let was_caller = stream.connection.is_none();
        let read = if readable { stream.read(host, &mut self.scratch) } else { Ok(false) };
        let served = read.and_then(|_| {
            // Frames that came before a failed write still count.
            stream
                .write(host)
                .inspect_err(|_| while stream.read(host, &mut self.scratch).unwrap_or(false) {})
        });
        if let (true, Some(connection)) = (was_caller, stream.connection) {
            self.by_connection.insert(connection, index);
            self.callers.remove(index);
        }
        if let Err(error) = served.and_then(|()| stream.watch(host, FIRST_TOKEN + index as u64)) {
            tracing::debug!(%error, connection = ?stream.connection, "a stream failed");
            if let Some(connection) = stream.connection {
                host.report(Event::Failed(connection, fault_of(&error)));
            }
            self.remove(host, index);
        }
    }

    fn remove(&mut self, host: &Host, index: usize) {
        let stream = self.streams.remove(index);
        host.unwatch(&stream.io);
        stream.connection.and_then(|connection| self.by_connection.remove(connection));
        self.callers.remove(index);
    }
}

impl<S: AsFd> Default for Streams<S> {
    fn default() -> Self {
        Self {
            streams: Slab::new(),
            by_connection: ByConnection::default(),
            callers: Callers::default(),
            scratch: vec![0; BACKLOG].into(),
        }
    }
}

impl<S: AsFd> fmt::Debug for Streams<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Streams").field("len", &self.streams.len()).finish_non_exhaustive()
    }
}

//! The connections of a driver whose transport is byte streams with descriptors.

mod hot;
mod socket;

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use rerail_core::{Cause, Connection, Event, Fault, InlineFrame, MAX_HEADER, Rail, RailId};
use slab::Slab;

use self::hot::Hot;
use self::socket::{MOST_AHEAD, Socket};
use super::by_connection::ByConnection;
use super::callers::{Callers, FAIR_CHANCE};
use super::stream::Medium;
use super::sweep::Sweep;
use crate::endpoint::{HangUp, Host, Inlined, Interest, Role};

const FIRST_TOKEN: u64 = 1 << 32;

/// This is enough for the highest eager limit.
const MAX_FRAME: usize = (1 << 20) + MAX_HEADER;

/// With more streams than this, only a hot one keeps buffers that hold nothing.
const FEW: usize = 16;

/// The connections of a [`Driver`](super::Driver) whose transport is byte streams. The driver
/// listens, dials and accepts, and this does the rest: handshakes, framing, checksums, pulling and fencing.
/// The [module's example](super#a-whole-driver) is such a driver, and so is rerail's own for TCP.
///
/// A stream is made non-blocking, and the child of a fork does not keep it. It must hold back no
/// bytes that its descriptor does not tell of, and must not raise `SIGPIPE` where that is fatal.
/// Each is a [`Stream`](super::Stream), which says what its bytes are.
///
/// It [watches](Host::watch) with tokens from 2^32 up. Lower ones are the driver's own.
pub struct Streams<S: AsFd> {
    sockets: Slab<Entry<S>>,
    by_connection: ByConnection<usize>,
    callers: Callers<usize>,
    /// How long a caller has to prove itself. It may be a peer that seldom polls.
    patience: Duration,
    /// The sockets with inline frames that wait for a flush.
    unflushed: Vec<usize>,
    /// This is `None` unless the streams are [plain sockets](Self::of_sockets).
    hot: Option<Hot>,
    sweep: Sweep,
    medium_of: fn(&S) -> Medium,
    scratch: Box<[u8]>,
}

struct Entry<S: AsFd> {
    socket: Socket<S>,
    /// It is kept only until the engine restarts it.
    failed: bool,
}

/// Reports that a connection or its dial has failed, and why.
fn fail(host: &mut Host, connection: Connection, error: &io::Error) {
    let kind = error.kind();
    match kind {
        // The engine knows of this already.
        ErrorKind::ConnectionAborted if error.raw_os_error().is_none() => {}
        ErrorKind::UnexpectedEof => host.explain(connection, "the far end closed it"),
        _ => host.explain(connection, error),
    }
    match kind {
        ErrorKind::UnexpectedEof => host.note_hang_up(connection, HangUp::Closed),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            host.note_hang_up(connection, HangUp::Reset)
        }
        _ => {}
    }
    let refused = matches!(kind, ErrorKind::ConnectionRefused | ErrorKind::InvalidData);
    host.report(Event::Failed(connection, if refused { Fault::Refused } else { Fault::Broken }));
}

impl<S: Read + Write + AsFd> Streams<S> {
    /// For streams whose descriptors are sockets that `S` only wraps. They are used directly, so
    /// large messages need no copy, and one that is busy is read without asking the poller. The
    /// driver must also pass on [`is_polled`](Self::is_polled), [`poll`](Self::poll),
    /// [`arm`](Self::arm) and [`tick`](Self::tick).
    ///
    /// `medium_of` describes each socket, perhaps while it is still connecting. Other streams have the default [`Medium`].
    pub fn of_sockets(medium_of: fn(&S) -> Medium) -> Self {
        Self { hot: Some(Hot::default()), medium_of, ..Self::default() }
    }

    /// The capabilities to [offer](Host::offer_rail) its rails with. The driver may change `class`,
    /// `weight`, `window` and `refuses`, and lower `max_frame`.
    pub fn terms(&self) -> Rail {
        let mut capabilities = Rail::default();
        capabilities.max_frame = MAX_FRAME as u32;
        capabilities
    }

    /// The stream of a connection that has not been restarted.
    pub fn get(&self, connection: Connection) -> Option<&S> {
        self.by_connection.get(connection).map(|index| self.sockets[index].socket.io())
    }

    fn insert(&mut self, host: &mut Host, stream: S, role: Role) -> io::Result<usize> {
        host.note_descriptor(&stream);
        let medium = (self.medium_of)(&stream);
        let socket = Socket::new(stream, role, medium, self.hot.is_some())?;
        Ok(self.sockets.insert(Entry { socket, failed: false }))
    }

    /// For [`Driver::connect`](super::Driver::connect): takes the outcome of a dial, which may still
    /// be connecting. [`ErrorKind::ConnectionRefused`] must mean that nobody listens there.
    pub fn dialled(&mut self, host: &mut Host, connection: Connection, stream: io::Result<S>) {
        match stream.and_then(|stream| self.insert(host, stream, Role::Dialler(connection))) {
            Ok(index) => {
                self.by_connection.insert(connection, index);
                self.serve(host, index, Interest::WRITE);
            }
            Err(error) => {
                host.note_shortage(&error);
                fail(host, connection, &error)
            }
        }
    }

    /// Takes a stream that came in on `rail`.
    ///
    /// It keeps at most 128 that have not proved themselves, and one for each known peer. One more replaces the oldest if that
    /// has had 200 ms, and is closed otherwise. A peer whose stream is closed dials again.
    pub fn accepted(&mut self, host: &mut Host, rail: RailId, stream: S) {
        if self.make_room(host)
            && let Ok(index) = self.insert(host, stream, Role::Acceptor(rail))
        {
            self.patience = host.settings().patience;
            self.callers.add(index, host.now());
            // With our challenge out now, one more turn is all that a handshake needs of us.
            self.serve(host, index, Interest::WRITE);
        }
    }

    /// Says whether a stream that is [accepted](Self::accepted) now would be kept. If not, the
    /// driver may leave it in its listener's queue.
    pub fn make_room(&mut self, host: &mut Host) -> bool {
        !self.callers.is_full(host) || self.drop_oldest_caller(host)
    }

    /// Closes the oldest stream that has had 200 ms to prove itself, and says whether there was
    /// one. Call it when the process is out of descriptors.
    pub fn drop_oldest_caller(&mut self, host: &mut Host) -> bool {
        self.callers
            .overdue(host.now(), FAIR_CHANCE)
            .map(|index| self.remove(host, index))
            .is_some()
    }

    /// Does the work of [`Driver::ready`](super::Driver::ready). It ignores a token that is not its own.
    pub fn ready(&mut self, host: &mut Host, token: u64, ready: Interest) {
        let Some(index) = token.checked_sub(FIRST_TOKEN).map(|index| index as usize) else {
            return;
        };
        if self.serve(host, index, ready) {
            self.change_hot(host, |hot, now| hot.on_input(index, now));
        }
    }

    /// Does the work of [`Driver::pull`](super::Driver::pull).
    pub fn pull(&mut self, host: &mut Host, connection: Connection) {
        if let Some(index) = self.by_connection.get(connection) {
            self.sockets[index].socket.wake();
            self.serve(host, index, Interest::NONE);
        }
    }

    /// Does the work of [`Driver::send_inline`](super::Driver::send_inline). A driver that passes
    /// that on must pass on [`flush`](Self::flush) too.
    #[inline]
    pub fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        let Some(index) = self.by_connection.get(frame.connection) else { return Inlined::Refused };
        let Entry { socket, failed: false } = &mut self.sockets[index] else {
            return Inlined::Refused;
        };
        match socket.send_inline(frame, payload) {
            Some(true) => self.unflushed.push(index),
            Some(false) => {}
            None => return Inlined::Refused,
        }
        Inlined::Queued
    }

    /// Does the work of [`Driver::flush`](super::Driver::flush).
    #[inline]
    pub fn flush(&mut self, host: &mut Host) {
        for place in 0..self.unflushed.len() {
            self.serve(host, self.unflushed[place], Interest::NONE);
        }
        self.unflushed.clear();
    }

    /// Does the work of [`Driver::restart`](super::Driver::restart). The system touches payload only
    /// inside our own calls, so the fence ends at once.
    pub fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if let Some(index) = self.by_connection.get(connection) {
            if let (Cause::PeerEnded, Entry { socket, failed: false }) =
                (cause, &mut self.sockets[index])
            {
                // What fits at once may still be of use to the peer.
                let _ = socket.write(host, &mut self.scratch, true);
            }
            self.remove(host, index);
        }
        host.report(Event::Fenced(connection));
    }

    /// For [`Driver::release`](super::Driver::release): closes the streams that are left.
    pub fn release(&mut self, host: &mut Host) {
        while let Some((index, _)) = self.sockets.iter().next() {
            self.remove(host, index);
        }
    }

    /// Does the work of [`Driver::is_polled`](super::Driver::is_polled).
    #[inline]
    pub fn is_polled(&self) -> bool {
        self.hot_socket().is_some()
    }

    /// Does the work of [`Driver::poll`](super::Driver::poll).
    #[inline]
    pub fn poll(&mut self, host: &mut Host) -> bool {
        let may_have_input = |&index: &usize| {
            self.sockets.get(index).is_some_and(|entry| entry.socket.may_have_input())
        };
        let hot = self.hot_socket().filter(may_have_input);
        let fruitful = hot.filter(|&index| self.serve(host, index, Interest::READ));
        fruitful.map(|index| self.change_hot(host, |hot, now| hot.on_input(index, now))).is_some()
    }

    /// Does the work of [`Driver::arm`](super::Driver::arm).
    pub fn arm(&mut self, host: &mut Host) -> bool {
        self.change_hot(host, |hot, _| hot.cool());
        true
    }

    /// Does the work of [`Driver::deadline`](super::Driver::deadline).
    pub fn deadline(&self) -> Option<Duration> {
        self.callers.deadline(self.patience).into_iter().chain(self.sweep.deadline()).min()
    }

    /// Does the work of [`Driver::tick`](super::Driver::tick). It closes the streams that have not
    /// proved themselves within [`patience`](crate::Settings::patience).
    #[inline]
    pub fn tick(&mut self, host: &mut Host) {
        while let Some(index) = self.callers.overdue(host.now(), self.patience) {
            self.remove(host, index);
        }
        if self.hot.as_ref().is_some_and(|hot| hot.is_quiet(host.now())) {
            self.arm(host);
        }
        self.sweep.poll(host, self.sockets.iter_mut().map(|(_, entry)| entry.socket.stream_mut()));
    }

    #[inline]
    fn hot_socket(&self) -> Option<usize> {
        self.hot.as_ref()?.socket()
    }

    /// Changes which socket is hot, and has the poller watch the one that no longer is.
    #[inline]
    fn change_hot(&mut self, host: &mut Host, change: impl FnOnce(&mut Hot, Duration)) {
        let before = self.hot_socket();
        if let Some(hot) = &mut self.hot {
            change(hot, host.now());
        }
        let after = self.hot_socket();
        for index in [before, after].into_iter().flatten().filter(|_| before != after) {
            self.serve(host, index, Interest::NONE);
        }
    }

    /// Reads and writes a socket as far as it is `ready`, and says whether that gave any input. The
    /// socket may be gone, or another may have its index. Then this only wastes a system call.
    fn serve(&mut self, host: &mut Host, index: usize, ready: Interest) -> bool {
        let polled = self.hot_socket() == Some(index);
        let shares_buffers = !polled && self.sockets.len() > FEW;
        self.sweep.on_use(host.now());
        let Some(Entry { socket, failed: false }) = self.sockets.get_mut(index) else {
            return false;
        };
        let (scratch, was_up) = (&mut *self.scratch, socket.stream().is_up());
        let reads = ready != Interest::NONE && ready.can_read();
        let read = if reads { socket.read(host, scratch) } else { Ok(false) };
        let served = read.and_then(|any| {
            // What arrives on a link that is up leaves any answer to the next pull.
            if !(reads && was_up) || ready.can_write() {
                // Frames that came before a failed write still count.
                let drain = |socket: &mut Socket<S>, host: &mut Host, scratch: &mut [u8]| {
                    while socket.read(host, scratch).unwrap_or(false) {}
                };
                socket
                    .write(host, scratch, ready.can_write())
                    .inspect_err(|_| drain(socket, host, scratch))?;
            }
            if any && shares_buffers {
                socket.stream_mut().release(host);
            }
            socket.watch(host, FIRST_TOKEN + index as u64, polled).map(|()| any)
        });
        match served {
            Ok(any) if was_up => any,
            _ => self.settle(host, index, served.err()),
        }
    }

    /// Follows a socket's handshake, or its failure. Says whether it has failed.
    #[cold]
    fn settle(&mut self, host: &mut Host, index: usize, error: Option<io::Error>) -> bool {
        let entry = &mut self.sockets[index];
        let (connection, refused) =
            (entry.socket.stream().connection(), entry.socket.stream().is_refused());
        if let Some(connection) = connection.filter(|_| entry.socket.stream().is_up()) {
            self.by_connection.insert(connection, index);
            self.callers.remove(index);
        }
        if let Some(error) = &error {
            connection.inspect(|&connection| fail(host, connection, error));
        }
        if connection.is_some() && error.is_some() {
            entry.failed = true;
            entry.socket.close(host);
            self.forget_hot(index);
        } else if refused || error.is_some() {
            self.remove(host, index);
        }
        error.is_some()
    }

    fn forget_hot(&mut self, index: usize) {
        if let Some(hot) = self.hot.as_mut().filter(|hot| hot.socket() == Some(index)) {
            hot.cool();
        }
    }

    fn remove(&mut self, host: &mut Host, index: usize) {
        let mut socket = self.sockets.remove(index).socket;
        socket.close(host);
        socket.stream().connection().and_then(|connection| self.by_connection.remove(connection));
        self.callers.remove(index);
        self.forget_hot(index);
    }
}

impl<S: AsFd> Default for Streams<S> {
    fn default() -> Self {
        Self {
            sockets: Slab::new(),
            by_connection: ByConnection::default(),
            callers: Callers::default(),
            patience: Duration::MAX,
            unflushed: Vec::new(),
            hot: None,
            sweep: Sweep::default(),
            medium_of: |_| Medium::default(),
            scratch: vec![0; 2 * MOST_AHEAD].into(),
        }
    }
}

impl<S: AsFd> fmt::Debug for Streams<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Streams").field("len", &self.sockets.len()).finish_non_exhaustive()
    }
}

//! Moving bytes between one [`Stream`] and its descriptor.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::slice;

use rerail_core::{Event, InlineFrame};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

use crate::driver::stream::{Medium, Stream};
use crate::endpoint::{Host, Interest, Role};
use crate::private::Private;

/// A read cannot know where the next chunk begins, and what it takes of one must be copied. So it
/// looks ahead only to the next header after a chunk, enough for a usual message when the socket has been
/// dry, and further while small frames keep coming.
const AHEAD_AFTER_CHUNK: usize = 384;
const AHEAD_WHEN_DRY: usize = 4608;
pub(super) const MOST_AHEAD: usize = 64 << 10;

/// After so many reads or bytes, other links and our own acknowledgements get their turn.
const READS_IN_TURN: usize = 64;
const BYTES_IN_TURN: usize = 1 << 20;

const MOST_SLICES: usize = 128;

#[derive(Debug)]
pub(super) struct Socket<S: AsFd> {
    io: Private<S>,
    stream: Stream,
    /// The descriptor is a socket with nothing between it and `S`, so system calls can reach it.
    direct: bool,
    /// The engine has named the connection, and no pull has come back empty since.
    more: bool,
    /// It has taken bytes, so its dial has connected.
    reached: bool,
    /// It is full, and the poller will say when it is not.
    blocked: bool,
    /// It has frames that wait for the next flush.
    queued: bool,
    ahead: usize,
    /// The most bytes in one packet, if it is TCP and has connected.
    segment: usize,
    /// Its last input was longer than that.
    gets_bursts: bool,
    /// What the poller watches it for.
    watched: Interest,
}

/// Turns an error that only says "not now" into `None`.
fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cold]
fn segment_size(io: &impl AsFd) -> usize {
    socket2::SockRef::from(io).tcp_mss().map_or(usize::MAX, |mss| mss as usize)
}

impl<S: Read + Write + AsFd> Socket<S> {
    pub fn new(io: S, role: Role, medium: Medium, direct: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&io, true)?;
        Ok(Self {
            io: Private::new(io),
            stream: Stream::new(role, medium)?,
            direct,
            more: false,
            reached: false,
            blocked: false,
            queued: false,
            ahead: AHEAD_WHEN_DRY,
            segment: usize::MAX,
            gets_bursts: false,
            watched: Interest::NONE,
        })
    }

    pub fn io(&self) -> &S {
        &self.io
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn stream_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }

    /// Notes that the engine has work for it.
    pub fn wake(&mut self) {
        self.more = true;
    }

    /// Queues an inline frame if there is room. Then it says whether it is the first since a write.
    #[inline]
    pub fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Option<bool> {
        self.stream.send_inline(frame, payload).then(|| !std::mem::replace(&mut self.queued, true))
    }

    /// Pulls and writes while there is room. If it is full, it waits to be `writable`.
    pub fn write(&mut self, host: &mut Host, scratch: &mut [u8], writable: bool) -> io::Result<()> {
        self.queued = false;
        self.blocked &= !writable;
        loop {
            // A rail with no RDMA methods is given only sends, which the stream has queued.
            while self.more && self.stream.has_room() {
                self.more = self.stream.pull(host).is_some();
            }
            let idle = self.blocked || self.stream.unsent() == 0;
            if !idle {
                self.write_once(host, scratch)?;
            }
            if let Some((number, connection)) =
                self.stream.take_finished().zip(self.stream.connection())
            {
                host.report(Event::Sent(connection, number));
            }
            if idle || !(self.more || self.stream.unsent() > 0) {
                return Ok(());
            }
        }
    }

    /// Makes one system call.
    fn write_once(&mut self, host: &mut Host, scratch: &mut [u8]) -> io::Result<()> {
        if !self.reached {
            self.segment = segment_size(&*self.io);
        }
        let (io, direct) = (&mut *self.io, self.direct);
        let mut write = |slices: &[IoSlice]| {
            let written = match slices {
                _ if !direct => io.write_vectored(slices),
                [bytes] => Ok(rustix::net::send(&*io, bytes, SendFlags::NOSIGNAL)?),
                _ => Ok(rustix::net::sendmsg(
                    &*io,
                    slices,
                    &mut SendAncillaryBuffer::default(),
                    SendFlags::NOSIGNAL,
                )?),
            };
            Ok::<_, io::Error>((written?, slices.iter().map(|slice| slice.len()).sum::<usize>()))
        };
        let result = match self.stream.packed() {
            // The first write is one segment, so that it tests the path with a full-sized packet:
            // virtual devices pass a longer burst on whole, whatever their MTU.
            Some(bytes) if !self.reached => {
                write(&[IoSlice::new(&bytes[..bytes.len().min(self.segment)])])
            }
            Some(bytes) => write(&[IoSlice::new(bytes)]),
            None => {
                let mut slices = [IoSlice::new(&[]); MOST_SLICES];
                match self.stream.slices(host, &mut slices) {
                    // A payload that must be copied should not leave its header to go alone.
                    0 | 1 if slices[0].len() < scratch.len() / 2 => {
                        let len = self.stream.peek(host, scratch);
                        write(&[IoSlice::new(&scratch[..len])])
                    }
                    count => write(&slices[..count]),
                }
            }
        };
        let Some((written, offered)) = ready(result)? else {
            self.blocked = true;
            return Ok(());
        };
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        // Only a socket takes all that it has room for.
        self.blocked = direct && written < offered;
        self.stream.consume(written);
        if let (false, Some(connection)) = (self.reached, self.stream.connection()) {
            host.report(Event::Reached(connection));
        }
        self.reached = true;
        Ok(())
    }

    /// Reads by way of `scratch`, passes on what has come, and says whether that was anything.
    pub fn read(&mut self, host: &mut Host, scratch: &mut [u8]) -> io::Result<bool> {
        let mut total = 0;
        for _ in 0..READS_IN_TURN {
            let Some((len, asked)) = ready(self.read_once(host, scratch))? else { break };
            total += len;
            if len < asked || total >= BYTES_IN_TURN || self.stream.is_refused() {
                break;
            }
        }
        if total > 0 {
            self.gets_bursts = total > self.segment;
        }
        Ok(total > 0)
    }

    /// Says whether a read is worth trying, of a socket that is read without being asked for.
    ///
    /// TCP acknowledges a burst of several segments at once. If that arrives while a read holds the
    /// socket's lock, the reader must do that work before it gets the bytes. `poll` takes no lock.
    #[inline]
    pub fn may_have_input(&self) -> bool {
        let (source, at_once) = (PollFd::new(&*self.io, PollFlags::IN), Timespec::default());
        !self.gets_bursts || rustix::event::poll(&mut [source], Some(&at_once)) != Ok(0)
    }

    /// Makes one system call, and returns how many bytes it gave and how many it was asked for.
    fn read_once(&mut self, host: &mut Host, scratch: &mut [u8]) -> io::Result<(usize, usize)> {
        let landing = self.stream.landing();
        let connection = self.stream.connection().filter(|_| self.direct && landing > 0);
        let place = connection.and_then(|connection| host.landing_place(connection));
        let in_place = place.map_or(0, |place| place.len().min(landing));
        // What does not land in place passes through `scratch`.
        let wanted = match place {
            Some(_) if in_place < landing => 0,
            Some(_) => self.ahead,
            None => (landing + self.ahead).saturating_add(self.stream.lacking()),
        };
        let space = &mut *{
            let len = wanted.min(scratch.len());
            &mut scratch[..len]
        };
        let len = match place {
            Some(place) => {
                let vectors =
                    [(place.cast().as_ptr(), in_place), (space.as_mut_ptr(), space.len())];
                let vectors =
                    vectors.map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
                // SAFETY: both are ours to write: the host has not been called since it gave the place.
                let len = unsafe { libc::readv(self.io.as_fd().as_raw_fd(), vectors.as_ptr(), 2) };
                usize::try_from(len).map_err(|_| io::Error::last_os_error())?
            }
            None if self.direct => rustix::net::recv(&*self.io, &mut *space, RecvFlags::empty())?.0,
            None => self.io.read(space)?,
        };
        if len == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if let Some(place) = place {
            // SAFETY: the kernel has written these bytes, and `landed` neither writes nor frees them.
            let landed = unsafe { slice::from_raw_parts(place.cast().as_ptr(), len.min(in_place)) };
            self.stream.landed(host, landed);
        }
        self.stream.receive(host, &space[..len.saturating_sub(in_place)])?;
        let asked = in_place + space.len();
        self.ahead = match landing + self.stream.landing() {
            1.. => AHEAD_AFTER_CHUNK,
            0 if len < asked => AHEAD_WHEN_DRY,
            0 => (self.ahead * 4).clamp(AHEAD_WHEN_DRY, MOST_AHEAD),
        };
        Ok((len, asked))
    }

    /// Has the host watch it for what it waits for. One that is `polled` is read without being asked for.
    #[inline]
    pub fn watch(&mut self, host: &Host, token: u64, polled: bool) -> io::Result<()> {
        let wanted = match (self.blocked, polled) {
            (true, _) => Interest::READ | Interest::WRITE,
            (false, true) => Interest::NONE,
            (false, false) => Interest::READ,
        };
        match std::mem::replace(&mut self.watched, wanted) {
            same if same == wanted => {}
            _ if wanted == Interest::NONE => host.unwatch(&self.io),
            _ => host.watch(&self.io, token, wanted)?,
        }
        Ok(())
    }

    /// Stops all work on it, and hands back the inline frames that it keeps.
    pub fn close(&mut self, host: &mut Host) {
        host.unwatch(&self.io);
        self.stream.close(host);
    }
}

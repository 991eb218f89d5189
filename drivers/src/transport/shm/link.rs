//! A connection that is up: frames between the engine and the rings.

use std::time::Duration;

use rerail_core::{
    Access, Arrival, Connection, Event, Fault, MAX_HEADER, Post, RegionId, RemoteKey, Span,
};

use super::attach::Attachment;
use super::payload;
use super::ring::{INLINE, Reader, Shape, Writer};
use super::segment::{SLOTS, Segment};
use super::socket::Socket;
use crate::driver::Host;

/// After so many bytes, other links and our own counts get their turn.
const BYTES_IN_TURN: usize = 1 << 20;

/// The ring drains faster than a process wakes, so an end stays awake this long after a chunk.
const AFTER_CHUNK: Duration = Duration::from_micros(20);

/// What all links share.
#[derive(Debug)]
pub(super) struct Common {
    /// Room for the largest frame. The engine and layouts see bytes here, where no peer can change them.
    pub scratch: Box<[u8]>,
    pub awake_until: Duration,
    pub doorbells: u64,
    pub bytes_attached: u64,
}

#[derive(Debug)]
pub(super) struct Link {
    pub connection: Connection,
    writer: Writer,
    reader: Reader,
    /// The frame that was pulled last, with its number and shape, while the ring has no room for it.
    held: Option<(u64, Shape, Span)>,
    /// Its header, and its payload too if both fit a slot.
    header: [u8; MAX_HEADER],
    armed: bool,
    /// It is on the driver's list of links to poll.
    pub listed: bool,
    /// A frame has come or gone since the driver cleared this.
    pub used: bool,
    pub attachment: Attachment,
    /// It is dropped before the socket, whose closing would otherwise look like our death.
    segment: Segment,
    pub socket: Socket,
}

impl Link {
    pub fn new(
        connection: Connection,
        segment: Segment,
        socket: Socket,
        attachment: Attachment,
    ) -> Self {
        Self {
            connection,
            writer: Writer::new(segment.area_len),
            reader: Reader::new(segment.area_len),
            held: None,
            header: [0; _],
            armed: false,
            listed: false,
            used: true,
            attachment,
            segment,
            socket,
        }
    }

    #[cold]
    pub fn fail(&self, host: &mut Host, fault: Fault) {
        host.engine.handle(Event::Failed(self.connection, fault));
    }

    #[cold]
    fn ring(&self, host: &mut Host, common: &mut Common) {
        common.doorbells += 1;
        if !self.socket.ring() {
            self.fail(host, Fault::Broken);
        }
    }

    /// Writes the engine's frames while there is room, and says whether there were any.
    #[inline]
    pub fn pull(&mut self, host: &mut Host, common: &mut Common) -> bool {
        let mut last = None;
        if let Some((number, shape, span)) = self.held.take() {
            if !self.write_any(host, common, number, shape, span) {
                return false;
            }
            last = Some(number);
        }
        while let Some(post) = host.engine.pull(self.connection, &mut self.header) {
            let Post::Send { number, header, payload: span } = post else {
                self.take_post(host, post);
                continue;
            };
            let shape = Shape { header, payload: span.len as usize };
            if shape.is_inline() && self.writer.room(self.segment.outgoing().0, shape).is_some() {
                self.write_inline(host, shape, span);
            } else if !self.write_any(host, common, number, shape, span) {
                break;
            }
            last = Some(number);
        }
        let Some(number) = last else { return false };
        self.used = true;
        host.engine.handle(Event::Sent(self.connection, number));
        if self.writer.must_wake(self.segment.outgoing().0) {
            self.ring(host, common);
        }
        true
    }

    /// Writes a frame that fits a slot, for which there is room.
    #[inline(always)]
    fn write_inline(&mut self, host: &Host, shape: Shape, span: Span) {
        host.memory.gather(span, &mut self.header[shape.header..shape.len()]);
        self.push(shape);
    }

    #[inline(always)]
    fn push(&mut self, shape: Shape) {
        let slot = self.header.first_chunk().expect("a header is longer");
        self.writer.push(self.segment.outgoing().0, shape, slot);
    }

    /// Writes a frame of any shape, or holds it and returns false if it has no room.
    #[inline(never)]
    fn write_any(
        &mut self,
        host: &mut Host,
        common: &mut Common,
        number: u64,
        shape: Shape,
        span: Span,
    ) -> bool {
        let (ring, area) = self.segment.outgoing();
        let Some(at) = self.writer.room(ring, shape) else {
            self.held = Some((number, shape, span));
            return false;
        };
        if shape.is_inline() {
            self.write_inline(host, shape, span);
            return true;
        }
        if shape.header > INLINE {
            area.write(at, &self.header[..shape.header]);
        }
        let at = at.wrapping_add(shape.payload_offset());
        payload::write(&host.memory, span, area, at, &mut common.scratch);
        if span.offset > 0 {
            ring.beat();
            common.awake_until = host.now + AFTER_CHUNK;
        }
        self.push(shape);
        true
    }

    /// Takes a post that is no frame.
    #[inline(always)]
    fn take_post(&mut self, host: &mut Host, post: Post) {
        match post {
            Post::Expose { region, span, access } => self.expose(host, region, span, access),
            Post::Read { read, to, remote, .. } => {
                let from = remote.address.wrapping_add(to.offset);
                self.attachment.reads.push_back((read, to, from));
            }
            // A rail without put is given no writes.
            _ => {}
        }
    }

    /// There is nothing to register, and so nothing to withdraw.
    fn expose(&mut self, host: &mut Host, region: RegionId, span: Span, access: Access) {
        let receives = access.contains(Access::LOCAL_WRITE);
        let start = host.memory.address(span, receives).filter(|_| {
            !receives || self.attachment.is_worthwhile(&self.segment, span.len, host.now)
        });
        let address = start.map(|start| start.as_ptr().expose_provenance() as u64);
        host.engine
            .handle(Event::Exposed(region, address.map(|address| RemoteKey { address, key: 0 })));
    }

    /// Passes on frames that have come.
    #[inline(never)]
    fn take_frames(&mut self, host: &mut Host, common: &mut Common, most_bytes: usize) {
        let (mut slot, mut bytes) = ([0; INLINE], 0);
        self.used = true;
        for _ in 0..SLOTS {
            let ring = self.segment.incoming().0;
            let Some(shape) = self.reader.peek(ring) else { break };
            let (taken, wakes);
            if shape.is_inline() {
                self.reader.open(ring, &mut slot);
                wakes = self.reader.pop(ring, shape);
                taken = host.take_whole(self.connection, &slot[..shape.len()]);
            } else {
                taken = self.take_long_frame(host, common, shape);
                wakes = taken && self.reader.pop(self.segment.incoming().0, shape);
                bytes += shape.payload;
            }
            if !taken {
                return self.fail(host, Fault::Broken);
            }
            if wakes {
                self.ring(host, common);
            }
            if bytes >= most_bytes {
                break;
            }
        }
    }

    /// Passes on a frame that uses the area, and says whether the connection can go on.
    #[inline(never)]
    fn take_long_frame(&mut self, host: &mut Host, common: &mut Common, shape: Shape) -> bool {
        let ((ring, area), scratch) = (self.segment.incoming(), &mut *common.scratch);
        if shape.len() > scratch.len().min(self.segment.area_len) {
            return false;
        }
        let at = self.reader.open(ring, scratch.first_chunk_mut().expect("a frame is longer"));
        // The engine reads only the header, so a payload in the area stays there.
        let frame = &mut scratch[..shape.len()];
        if shape.header > INLINE {
            area.read(at, &mut frame[..shape.header]);
        }
        let at = at.wrapping_add(shape.payload_offset());
        match host.engine.arrive(self.connection, frame, shape.len()) {
            Arrival::Taken => {}
            Arrival::Deliver { to, .. } => payload::read(&mut host.memory, to, area, at, frame),
            Arrival::Stash { header, stash } => {
                area.read(at, &mut frame[shape.header..]);
                host.memory.stash(stash, &frame[header..]);
            }
            Arrival::Land { to, .. } => {
                payload::read(&mut host.memory, to, area, at, frame);
                host.engine.handle(Event::Landed(self.connection));
                self.attachment.note_chunk(host.now);
                common.awake_until = host.now + AFTER_CHUNK;
            }
            Arrival::Incomplete | Arrival::Dead => return false,
        }
        true
    }

    /// Takes input and goes on with what had to wait. Says whether anything happened.
    #[inline]
    pub fn poll(&mut self, host: &mut Host, common: &mut Common) -> bool {
        if std::mem::take(&mut self.armed) {
            self.reader.disarm(self.segment.incoming().0);
        }
        self.segment.outgoing().0.beat();
        let any = self.reader.peek(self.segment.incoming().0).is_some();
        if any {
            self.take_frames(host, common, BYTES_IN_TURN);
        }
        any | (!self.is_idle() && self.resume(host, common))
    }

    /// Whether it has nothing to do until a frame comes.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.held.is_none() && self.attachment.reads.is_empty()
    }

    #[inline(never)]
    fn resume(&mut self, host: &mut Host, common: &mut Common) -> bool {
        let written = self.held.is_some() && self.pull(host, common);
        let served = self.attachment.serve(host, self.connection, &self.segment);
        let read = served.inspect_err(|_| self.fail(host, Fault::Broken)).unwrap_or(0);
        common.bytes_attached += read;
        written || read > 0
    }

    /// Asks for the doorbell, and says whether there is still nothing to do.
    pub fn arm(&mut self) -> bool {
        self.armed = true;
        self.attachment.reads.is_empty()
            && self.reader.arm(self.segment.incoming().0)
            && self.held.is_none_or(|held| self.writer.arm(self.segment.outgoing().0, held.1))
    }

    /// The far socket has closed. Every fence says so in the segment first, so if none has, the process is dead.
    pub fn hang_up(&mut self, host: &mut Host, common: &mut Common) {
        self.take_frames(host, common, usize::MAX);
        let fenced = self.segment.incoming().0.is_closed();
        self.fail(host, if fenced { Fault::Broken } else { Fault::Died });
    }
}

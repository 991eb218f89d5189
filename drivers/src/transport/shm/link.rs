//! A connection that is up: frames between the engine and the rings.

use std::time::{Duration, Instant};

use rerail_core::{
    Access, Connection, Event, Fault, InlineFrame, MAX_HEADER, Post, RegionId, RemoteKey, Span,
};

use super::attach::Attachment;
use super::costs::WriteCosts;
use super::ring::{Reader, SLOT_BYTES, Shape, Writer};
use super::segment::{Area, SLOTS, Segment};
use super::socket::Socket;
use crate::driver::{Host, Intake, after};
use crate::membarrier::Scope;

/// A reader that has found frames in so many polls, with no sleep between, is taken to be spinning.
const SPINNING: u32 = 256;

/// After so many bytes, other links and our own acknowledgements get their turn.
const BYTES_IN_TURN: usize = 1 << 20;

/// The ring drains faster than a process wakes, so an end stays awake this long after a chunk.
const AFTER_CHUNK: Duration = Duration::from_micros(20);

/// The copy of a longer payload is timed.
const TIMED_PAYLOAD: usize = 8 << 10;

/// What all links share.
#[derive(Debug)]
pub(super) struct Common {
    /// Room for the largest frame. The engine and layouts see bytes here, where no peer can change them.
    pub scratch: Box<[u8]>,
    pub awake_until: Duration,
    /// Barriers on the whole host reach this process, and it can issue them.
    pub has_barrier: bool,
    pub doorbells: u64,
    pub bytes_attached: u64,
}

#[derive(Debug)]
pub(super) struct Link {
    pub connection: Connection,
    writer: Writer,
    reader: Reader,
    write_costs: WriteCosts,
    /// The frame that was pulled last, with its number and shape, while the ring has no room for it.
    held: Option<(u64, Shape, Span)>,
    /// Its header, and its payload too if both fit a slot.
    header: [u8; MAX_HEADER],
    /// The number of the last frame in the ring, and for each slot whether its frame is inline. The
    /// ring is the retransmit log of those: the reader frees a slot only once its engine has the frame.
    last_number: u64,
    is_inline: [bool; SLOTS],
    armed: bool,
    /// How many polls have found frames since it was last armed, up to [`SPINNING`].
    streak: u32,
    /// It is on the driver's list of links to flush.
    pub unflushed: bool,
    /// It is on the driver's list of links to poll.
    pub listed: bool,
    /// A frame has come or gone since the driver cleared this.
    pub used: bool,
    pub attachment: Attachment,
    /// It is dropped before the socket, whose closing would otherwise look like our death.
    segment: Segment,
    pub socket: Socket,
}

/// Copies a payload to an area. What a layout must pack passes through `scratch`, which is no shorter.
fn write_payload(
    host: &Host,
    mut from: Span,
    (area, mut at): (Area, usize),
    scratch: &mut [u8],
    costs: &mut WriteCosts,
) {
    while from.len > 0 {
        let mut run = host.borrow(from);
        if run.is_empty() {
            let packed = &mut scratch[..from.len as usize];
            host.gather(from, packed);
            run = packed;
        }
        costs.write(run.len(), |streams| area.write(at, run, streams));
        (from, at) = (after(from, run.len()), at.wrapping_add(run.len()));
    }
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
            write_costs: WriteCosts::default(),
            held: None,
            header: [0; _],
            last_number: 0,
            is_inline: [false; _],
            armed: false,
            streak: 0,
            unflushed: false,
            listed: false,
            used: true,
            attachment,
            segment,
            socket,
        }
    }

    #[cold]
    pub fn fail(&self, host: &mut Host, fault: Fault) {
        host.report(Event::Failed(self.connection, fault));
    }

    #[cold]
    fn ring(&self, host: &mut Host, common: &mut Common) {
        common.doorbells += 1;
        if !self.socket.ring() {
            self.fail(host, Fault::Broken);
        }
    }

    /// Writes an inline frame that fits its slot, if there is room for certain.
    /// This is the fast path. It says whether the frame has gone.
    #[inline]
    pub fn send_short(&mut self, frame: &InlineFrame, payload: &[u8]) -> bool {
        let (ring, shape) = (
            self.segment.outgoing().0,
            Shape { header: frame.header_len(), payload: payload.len() },
        );
        let goes = shape.fits_slot() && self.held.is_none() && self.writer.has_slot(ring);
        if goes {
            self.log_inline(frame);
            self.writer.push_short(
                self.segment.outgoing().0,
                (&frame.padded_header(), shape.header),
                payload,
            );
        }
        goes
    }

    /// Writes any inline frame, and says whether there was room.
    pub fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> bool {
        let (ring, area) = self.segment.outgoing();
        let shape = Shape { header: frame.header_len(), payload: payload.len() };
        let Some(at) = self.writer.room(ring, shape).filter(|_| self.held.is_none()) else {
            return false;
        };
        let mut slot = [0; SLOT_BYTES];
        frame.write_header(&mut slot);
        match slot.get_mut(shape.header..shape.len()) {
            Some(rest) => rest.copy_from_slice(payload),
            None => {
                self.write_costs.write(payload.len(), |streams| area.write(at, payload, streams))
            }
        }
        self.log_inline(frame);
        self.writer.push(self.segment.outgoing().0, shape, &slot);
        true
    }

    /// Notes that the next slot has this frame.
    #[inline]
    fn log_inline(&mut self, frame: &InlineFrame) {
        (self.last_number, self.used) = (frame.number, true);
        self.is_inline[self.writer.next_slot(self.segment.outgoing().0)] = true;
    }

    /// Whether the reader is sure to see what has been written, with no fence and no doorbell, if
    /// this process [has the barrier](Common::has_barrier).
    #[inline]
    pub fn is_reader_spinning(&self) -> bool {
        self.writer.is_reader_spinning(self.segment.outgoing().0)
    }

    /// Gives the host the inline frames that the reader may not have taken.
    pub fn hand_back(&self, host: &mut Host, common: &mut Common) {
        let (ring, area) = self.segment.outgoing();
        self.writer.for_each_unfreed(ring, |age, slot, shape, bytes, at| {
            // The far end can have written anything over a frame's lengths.
            let sound = shape.header <= SLOT_BYTES && shape.len() <= self.segment.area_len;
            let Some(frame) =
                common.scratch.get_mut(..shape.len()).filter(|_| sound && self.is_inline[slot])
            else {
                return;
            };
            let (in_slot, in_area) =
                frame.split_at_mut(if shape.fits_slot() { shape.len() } else { shape.header });
            in_slot.copy_from_slice(&bytes[..in_slot.len()]);
            area.read(at, in_area);
            host.hand_back(self.connection, self.last_number.wrapping_sub(age), frame);
        });
    }

    /// Makes sure that the reader learns of what has been written.
    #[inline]
    pub fn wake_reader(&mut self, host: &mut Host, common: &mut Common) {
        if !(common.has_barrier && self.is_reader_spinning())
            && self.writer.must_wake(self.segment.outgoing().0)
        {
            self.ring(host, common);
        }
    }

    /// Writes the engine's frames while there is room, and says whether there were any.
    pub fn pull(&mut self, host: &mut Host, common: &mut Common) -> bool {
        let mut written = false;
        while let Some((number, shape, span)) = self.held.take().or_else(|| self.next_frame(host)) {
            if !self.write(host, common, shape, span) {
                self.held = Some((number, shape, span));
                break;
            }
            (self.last_number, written) = (number, true);
        }
        if written {
            self.used = true;
            host.report(Event::Sent(self.connection, self.last_number));
            self.wake_reader(host, common);
        }
        written
    }

    #[inline]
    fn next_frame(&mut self, host: &mut Host) -> Option<(u64, Shape, Span)> {
        loop {
            match host.pull(self.connection, &mut self.header)? {
                Post::Send { number, header, payload } => {
                    return Some((
                        number,
                        Shape { header, payload: payload.len as usize },
                        payload,
                    ));
                }
                post => self.take_post(host, post),
            }
        }
    }

    /// Writes the frame that was pulled last, and says whether there was room.
    #[inline]
    fn write(&mut self, host: &Host, common: &mut Common, shape: Shape, span: Span) -> bool {
        let (ring, area) = self.segment.outgoing();
        let Some(at) = self.writer.room(ring, shape) else { return false };
        if shape.fits_slot() {
            host.gather(span, &mut self.header[shape.header..shape.len()]);
        } else {
            if shape.header > SLOT_BYTES {
                area.write(at, &self.header[..shape.header], false);
            }
            let to = (area, at.wrapping_add(shape.payload_offset()));
            write_payload(host, span, to, &mut common.scratch, &mut self.write_costs);
            if span.offset > 0 {
                ring.beat();
                common.awake_until = host.now() + AFTER_CHUNK;
            }
        }
        self.is_inline[self.writer.next_slot(ring)] = false;
        self.writer.push(ring, shape, self.header.first_chunk().expect("a header is longer"));
        true
    }

    /// Takes a post that is no frame.
    #[inline(never)]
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
        let start = host.locate(span, receives).filter(|_| {
            !receives || self.attachment.is_worthwhile(&self.segment, span.len, host.now())
        });
        let address = start.map(|start| start.as_ptr().expose_provenance() as u64);
        host.report(Event::Exposed(region, address.map(|address| RemoteKey { address, key: 0 })));
    }

    /// Passes on the frames that have come, of which there is at least one.
    #[inline]
    fn take_frames(&mut self, host: &mut Host, common: &mut Common) {
        self.used = true;
        if self.streak < SPINNING && common.has_barrier {
            self.streak += 1;
            if self.streak == SPINNING {
                self.reader.set_spinning(self.segment.incoming().0, true);
            }
        }
        // A poll must come to an end even while the writer keeps the ring full.
        let mut turn = BYTES_IN_TURN;
        while self.take_short_frames(host)
            && self.take_any_frame(host, common, &mut turn)
            && turn > 0
        {}
    }

    /// Passes on small messages by the fast path, and says whether a frame may be left.
    #[inline]
    fn take_short_frames(&mut self, host: &mut Host) -> bool {
        let ring = self.segment.incoming().0;
        host.inlet(self.connection)
            .is_none_or(|mut inlet| self.reader.take_short(ring, |frame| inlet.take(frame)))
    }

    /// Passes on the next frame, and says whether there was one and the connection can go on.
    /// The frame uses up part of the link's `turn`.
    #[inline(never)]
    fn take_any_frame(&mut self, host: &mut Host, common: &mut Common, turn: &mut usize) -> bool {
        let Some(shape) = self.reader.peek(self.segment.incoming().0) else { return false };
        *turn = turn.saturating_sub(shape.payload.max(BYTES_IN_TURN / SLOTS));
        let taken = if shape.fits_slot() {
            let mut slot = [0; SLOT_BYTES];
            self.reader.open(self.segment.incoming().0, &mut slot);
            host.take(self.connection, &slot[..shape.len()])
        } else {
            self.take_long_frame(host, common, shape)
        };
        // A frame that the engine has not taken must stay, as the writer may need it back.
        if !taken {
            self.fail(host, Fault::Broken);
        } else if self.reader.pop(self.segment.incoming().0, shape) {
            self.ring(host, common);
        }
        taken
    }

    /// Passes on a frame that uses the area, and says whether the connection can go on.
    fn take_long_frame(&mut self, host: &mut Host, common: &mut Common, shape: Shape) -> bool {
        let ((ring, area), scratch) = (self.segment.incoming(), &mut *common.scratch);
        if shape.len() > scratch.len().min(self.segment.area_len) {
            return false;
        }
        let at = self.reader.open(ring, scratch.first_chunk_mut().expect("a frame is longer"));
        let frame = &mut scratch[..shape.len()];
        if shape.header > SLOT_BYTES {
            area.read(at, &mut frame[..shape.header]);
        }
        let payload = area.parts(at.wrapping_add(shape.payload_offset()), shape.payload);
        let began = (shape.payload > TIMED_PAYLOAD).then(Instant::now);
        // SAFETY: both parts lie in the area, which is mapped and began as zeros.
        match unsafe { host.take_scattered(self.connection, frame, payload) } {
            Intake::Taken => {}
            Intake::Chunk { .. } => {
                self.attachment
                    .note_chunk(host.now(), began.map(|began| (shape.payload, began.elapsed())));
                common.awake_until = host.now() + AFTER_CHUNK;
            }
            Intake::Incomplete | Intake::Dead => return false,
        }
        true
    }

    /// Takes input and goes on with what had to wait. Says whether anything happened.
    #[inline]
    pub fn poll(&mut self, host: &mut Host, common: &mut Common) -> bool {
        if self.armed {
            self.armed = false;
            self.reader.disarm(self.segment.incoming().0);
        }
        self.segment.outgoing().0.beat();
        if self.reader.peek(self.segment.incoming().0).is_none() {
            return !self.is_idle() && self.resume(host, common);
        }
        self.take_frames(host, common);
        if !self.is_idle() {
            self.resume(host, common);
        }
        true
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

    /// Has the writer look for a sleeper again. If this returns true, a barrier on the whole host
    /// must follow.
    pub fn stop_spinning(&mut self) -> bool {
        let spun = std::mem::take(&mut self.streak) == SPINNING;
        if spun {
            self.reader.set_spinning(self.segment.incoming().0, false);
        }
        spun
    }

    /// Asks for the doorbell, and says whether there is still nothing to do.
    pub fn arm(&mut self) -> bool {
        if self.stop_spinning() {
            Scope::Host.fence();
        }
        self.armed = true;
        self.attachment.reads.is_empty()
            && self.reader.arm(self.segment.incoming().0)
            && self.held.is_none_or(|held| self.writer.arm(self.segment.outgoing().0, held.1))
    }

    /// The far socket has closed. Every fence says so in the segment first, so if none has, the process is dead.
    pub fn hang_up(&mut self, host: &mut Host, common: &mut Common) {
        // A ring holds no more frames than this, whatever a broken peer does to it.
        (0..SLOTS).all(|_| self.take_any_frame(host, common, &mut 0));
        let fenced = self.segment.incoming().0.is_closed();
        self.fail(host, if fenced { Fault::Broken } else { Fault::Died });
    }
}

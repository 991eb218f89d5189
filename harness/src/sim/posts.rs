//! Pulling posts from an engine, and moving their bytes. Memory is touched only when they move.

use rand::RngExt;
use rerail_core::{
    Access, Connection, Event, Post, Rail, ReadId, RegionId, RemoteKey, Span, Storage,
};

use super::check::{Checked, Rule, Violation, ensure};
use super::clock::Timer;
use super::input::Input;
use super::network::{Packet, Piece, State};
use super::outcome::Mark;
use super::scenario::{FaultKind, Frame, Lie, Step};
use super::world::World;

/// A piece holds at most what its rail carries in this part of a second.
const PIECES_A_SECOND: u64 = 4000;

/// Exposed memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    end: usize,
    pub span: Span,
    access: Access,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub id: ReadId,
    to: Span,
    local: RemoteKey,
    remote: RemoteKey,
}

/// What waits in an end's send queue.
#[derive(Debug)]
pub(super) enum Work {
    Frame { number: u64, header: Vec<u8>, payload: Span },
    Write { from: Span, local: RemoteKey, remote: RemoteKey },
    Read(Read),
    Response(Read),
}

impl<S: Storage> World<'_, S> {
    #[inline]
    pub fn has_room(&self, index: usize) -> bool {
        let end = &self.ends[index];
        end.unfinished.len() + end.reads.len() < self.network(index).room
    }

    /// Takes one post for an end, and says whether there was one.
    #[inline]
    pub fn pull(&mut self, index: usize, name: Connection) -> Checked<bool> {
        let engine = &mut self.processes[self.ends[index].process].engine;
        self.header[0] = 0;
        match engine.pull(name, &mut self.header) {
            Some(post) => self.take_post(index, post).map(|()| true),
            None => Ok(false),
        }
    }

    /// A copy of the header that was last pulled.
    fn keep_header(&mut self, len: usize) -> Vec<u8> {
        let mut header = self.spare.pop().unwrap_or_default();
        header.extend_from_slice(&self.header[..len]);
        header
    }

    pub fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        self.spare.push(bytes);
    }

    fn take_post(&mut self, index: usize, post: Post) -> Checked {
        let (process, frame) = (self.ends[index].process, Frame::of(&self.header));
        tracing::debug!("{:?} process {process} end {index} posts {frame:?} {post:?}", self.time());
        let terms = [self.ends[index].terms, self.ends[index ^ 1].terms];
        let fits = |len: u64, limit: fn(&Rail) -> u32| {
            let fits = terms.iter().all(|terms| len <= limit(terms).into());
            ensure!(fits, Terms, "{post:?} is too large for its link");
            Ok(())
        };
        let step = match post {
            Post::Read { .. } => Step::Read,
            Post::Expose { .. } => Step::Expose,
            _ => frame.map_or(Step::Any, Step::Frame),
        };
        let data = matches!(
            step,
            Step::Read | Step::Frame(Frame::Envelope | Frame::Chunk | Frame::Written)
        );
        let suspends = self.processes[process].orders.suspend.is_some();
        ensure!(!(data && suspends), Orders, "process {process} suspends, and posts {post:?}");
        self.step(index, step);
        self.outcome.frames_of(frame).posted += 1;
        match post {
            Post::Send { number, header, payload } => {
                fits(header as u64 + payload.len, |terms| terms.max_frame)?;
                self.ledger.pin(process, payload)?;
                self.ends[index].unfinished.push_back((number, payload, frame));
                let header = self.keep_header(header);
                self.post_work(index, Work::Frame { number, header, payload });
            }
            Post::Write { number, header, from, region, remote } => {
                fits(from.len, |terms| terms.max_rdma)?;
                self.ledger.pin(process, from)?;
                self.ends[index].unfinished.push_back((number, from, frame));
                let (local, header) = (self.key(process, region)?, self.keep_header(header));
                self.post_work(index, Work::Write { from, local, remote });
                self.post_work(index, Work::Frame { number, header, payload: Span::default() });
            }
            Post::Read { read, to, region, remote } => {
                fits(to.len, |terms| terms.max_rdma)?;
                self.ledger.pin(process, to)?;
                self.ends[index].reads.push((read, to));
                let local = self.key(process, region)?;
                self.post_work(index, Work::Read(Read { id: read, to, local, remote }));
            }
            Post::Expose { region, span, access } => {
                self.expose(region, Region { end: index, span, access })?
            }
            _ => return Err(Violation::new(Rule::Scenario, format!("cannot simulate {post:?}"))),
        }
        Ok(())
    }

    fn expose(&mut self, id: RegionId, region: Region) -> Checked {
        let (process, key) = (self.ends[region.end].process, self.regions.len());
        let fresh = self.processes[process].regions.insert(id, key).is_none();
        ensure!(fresh, Memory, "{id:?} is exposed twice");
        let fails = self.suffers(region.end, FaultKind::FailExpose);
        self.mark_if(fails, Mark::ExposeFailed);
        self.regions.push((!fails).then_some(region));
        if !fails {
            self.ledger.pin(process, region.span)?;
        }
        let event = Event::Exposed(id, self.key(process, id).ok().filter(|_| !fails));
        if self.network(region.end).completion_time.is_zero() {
            self.processes[process].engine.handle(event);
        } else {
            self.complete(region.end, Input::Event(event));
        }
        Ok(())
    }

    fn key(&self, process: usize, region: RegionId) -> Checked<RemoteKey> {
        let key = self.processes[process].regions.get(&region).map(|&key| key as u64);
        key.map(|key| RemoteKey { address: !key, key })
            .ok_or_else(|| Violation::new(Rule::Memory, format!("{region:?} is not exposed")))
    }

    /// The memory that RDMA at an end reaches through a key.
    fn reach(&self, end: usize, key: RemoteKey, needs: Access, part: Span) -> Checked<Span> {
        let region = self.regions.get(key.key as usize).copied().flatten();
        let Some(region) = region.filter(|_| key.address == !key.key) else {
            let detail = format!("RDMA at end {end} through {key:?}, which is not exposed");
            return Err(Violation::new(Rule::Memory, detail));
        };
        ensure!(region.end == end, Memory, "{region:?} is used at end {end}");
        let allowed = region.access.contains(needs) && part.offset + part.len <= region.span.len;
        ensure!(allowed, Memory, "{region:?} does not allow {needs:?} of {part:?}");
        Ok(Span { buffer: region.span.buffer, ..part })
    }

    pub fn land_write(&mut self, end: usize, key: RemoteKey, offset: u64, bytes: &[u8]) -> Checked {
        let part = Span { offset, len: bytes.len() as u64, ..Span::default() };
        let to = self.reach(end, key, Access::REMOTE_WRITE, part)?;
        self.ledger.write(self.ends[end].process, to, bytes)
    }

    pub fn land_read(&mut self, end: usize, read: Read, offset: u64, bytes: &[u8]) -> Checked {
        let to = Span { offset, len: bytes.len() as u64, ..read.to };
        let covered = self.reach(end, read.local, Access::LOCAL_WRITE, to)? == to;
        ensure!(covered, Memory, "{read:?} names the region of another buffer");
        self.ledger.write(self.ends[end].process, to, bytes)
    }

    #[inline]
    pub fn post_work(&mut self, index: usize, work: Work) {
        if !self.ends[index].failed {
            self.ends[index].queue.push_back(work);
            self.resume(index);
        }
    }

    /// Makes sure that an end transmits what it can.
    #[inline]
    pub fn resume(&mut self, index: usize) {
        let end = &mut self.ends[index];
        if !end.queue.is_empty() && !std::mem::replace(&mut end.transmitting, true) {
            self.schedule(self.now, Timer::Transmit, index);
        }
    }

    /// Puts the next piece of an end's queue on its wire.
    #[inline]
    pub fn transmit(&mut self, index: usize) -> Checked {
        let (network, end) = (self.network(index), &mut self.ends[index]);
        let blocked = network.stream && end.unread >= network.socket_buffer;
        if blocked || end.state == State::Closed || end.queue.is_empty() {
            end.transmitting = false;
            return Ok(());
        }
        self.transmit_piece(index)
    }

    fn transmit_piece(&mut self, index: usize) -> Checked {
        let (network, end) = (self.network(index), &mut self.ends[index]);
        let Some(mut work) = end.queue.pop_front() else { return Ok(()) };
        let whole = match &work {
            Work::Frame { header, payload, .. } => header.len() as u64 + payload.len,
            Work::Write { from, .. } => from.len,
            Work::Read(_) => 0,
            Work::Response(read) => read.to.len,
        };
        let offset = end.offset;
        let most = self.bytes_to_fault(index);
        let mut len = (whole - offset).min(network.bandwidth.div_ceil(PIECES_A_SECOND)).min(most);
        if len > 1 && self.rng.random_ratio(1, 5) {
            // Half of the cuts fall in or near the header.
            let most = if self.rng.random() { len } else { len.min(48) };
            len = self.rng.random_range(1..most);
        }
        let last = offset + len == whole;
        let packet = self.cut_packet(index, &mut work, offset, len, last)?;
        let end = &mut self.ends[index];
        end.offset = if last { 0 } else { offset + len };
        match work {
            _ if !last => end.queue.push_front(work),
            Work::Frame { number, .. } if network.stream => {
                self.complete(index, Input::Finished(index, number))
            }
            _ => {}
        }
        let left = self.now + (len * 1_000_000_000).div_ceil(network.bandwidth);
        self.count_bytes(index, len, left);
        self.send_packet_at(index, left, packet);
        self.schedule(left, Timer::Transmit, index);
        Ok(())
    }

    fn cut_packet(
        &mut self,
        index: usize,
        work: &mut Work,
        offset: u64,
        len: u64,
        last: bool,
    ) -> Checked<Packet> {
        let process = self.ends[index].process;
        let part = |span: Span| Span { offset: span.offset + offset, len, ..span };
        Ok(match *work {
            Work::Frame { number, ref mut header, payload } => {
                if offset == 0 {
                    self.tamper(index, header);
                }
                let (whole, skipped) = (
                    header.len() + payload.len as usize,
                    offset.saturating_sub(header.len() as u64),
                );
                let mut bytes;
                if last {
                    bytes = std::mem::take(header);
                    if offset > 0 {
                        bytes.drain(..(offset - skipped) as usize);
                    }
                } else {
                    bytes = self.spare.pop().unwrap_or_default();
                    bytes.extend(header.iter().skip(offset as usize).take(len as usize));
                }
                let (offset, rest) = (payload.offset + skipped, len - bytes.len() as u64);
                self.ledger.read(process, Span { offset, len: rest, ..payload }, &mut bytes)?;
                self.ends[index].unread += len;
                Packet::Piece(Piece { number, len: whole, bytes, last })
            }
            Work::Write { from, local, remote } => {
                let covered = self.reach(index, local, Access::empty(), from)? == from;
                ensure!(covered, Memory, "a write of {from:?} names another buffer's region");
                let mut bytes = self.spare.pop().unwrap_or_default();
                self.ledger.read(process, part(from), &mut bytes)?;
                Packet::Write { remote, offset: part(from).offset, bytes, last }
            }
            Work::Read(read) => Packet::Read(read),
            Work::Response(read) => {
                let from = self.reach(index, read.remote, Access::REMOTE_READ, part(read.to))?;
                let mut bytes = self.spare.pop().unwrap_or_default();
                self.ledger.read(process, from, &mut bytes)?;
                Packet::Response { read, offset: from.offset, bytes, last }
            }
        })
    }

    fn tamper(&mut self, index: usize, header: &mut [u8]) {
        if self.lies(Lie::WrongTag) && Frame::of(header) == Some(Frame::Envelope) {
            header[19] ^= 0x80;
        }
        if std::mem::take(&mut self.ends[index].corrupt_next) {
            // The kind, or the number.
            header[if self.rng.random() { 0 } else { 2 }] ^= 0x80;
            self.ends[index ^ 1].got_corrupt = true;
            self.mark(Mark::HeaderCorrupted);
        }
    }
}

//! Cutting byte ranges into chunks for the link that pulls, and taking them back (rules V3 and R8).

use super::Engine;
use super::pull::Header;
use super::regions::Exposure;
use crate::action::Post;
use crate::names::{ReadId, RegionId, SendId};
use crate::observe::Step;
use crate::report::Path;
use crate::settings::Methods;
use crate::state::{Chunk, Owes, Owner, Side, Timed};
use crate::storage::Storage;
use crate::table::{NONE, some};
use crate::wire::{Body, Flags, Range};

/// While other links read a message, one that cannot asks for this many chunks at a time.
const CHUNKS_ASKED: u64 = 4;

impl<S: Storage> Engine<S> {
    /// Gives a message a range to cut. It has none.
    pub(super) fn add_fresh(&mut self, owner: Owner, range: Range) {
        let transfer = self.transfer(owner);
        transfer.fresh = range;
        let session = transfer.session;
        let fresh = &mut self.sessions[session].backlog[owner.side as usize].fresh;
        match owner.side {
            Side::Sender => {
                fresh.push_back(&mut self.sends, owner.index);
                self.sends[owner.index].holds += 1;
            }
            Side::Receiver => fresh.push_back(&mut self.messages, owner.index),
        }
        self.wake(session);
    }

    /// Whose bytes are next in a backlog.
    fn next_owner(&self, session: u32, side: Side) -> Option<Owner> {
        let backlog = &self.sessions[session].backlog[side as usize];
        let returned = backlog.returned.front().map(|chunk| self.chunks[chunk].owner);
        returned.or(backlog.fresh.front().map(|index| Owner { side, index }))
    }

    /// Takes at most `len` bytes off the front of the backlog that `owner` heads.
    fn cut_range(&mut self, session: u32, owner: Owner, len: u64) -> Range {
        let backlog = &mut self.sessions[session].backlog[owner.side as usize];
        if let Some(chunk) = backlog.returned.front() {
            let range = self.chunks[chunk].range.cut(len);
            if self.chunks[chunk].range.len == 0 {
                backlog.returned.pop_front(&mut self.chunks);
                self.free_chunk(chunk);
            } else {
                self.took(Path::ChunkCutAnew);
            }
            return range;
        }
        let fresh = &mut self.transfer(owner).fresh;
        let range = fresh.cut(len);
        if fresh.len == 0 {
            let fresh = &mut self.sessions[session].backlog[owner.side as usize].fresh;
            match owner.side {
                Side::Sender => {
                    fresh.pop_front(&mut self.sends);
                    self.release_send(owner.index);
                }
                Side::Receiver => drop(fresh.pop_front(&mut self.messages)),
            }
        }
        range
    }

    /// Binds the next chunk of the backlog that `owner` heads to a link, if the table has room.
    /// The last slot is kept for cutting a returned chunk, so that one can always move.
    fn cut_chunk(&mut self, index: u32, owner: Owner, link_limit: u64) -> Option<u32> {
        let link = &self.links[index];
        let len = link.pace.chunk_size().min(self.settings.chunk_size.into()).min(link_limit);
        let (source, number) = (link.session, link.sent);
        let unblocks = owner.side == Side::Sender && self.is_held_by_reads(source);
        let session = &mut self.sessions[source];
        let returned = &mut session.backlog[owner.side as usize].returned;
        let chunk = match returned.front() {
            Some(whole) if self.chunks[whole].range.len <= len => {
                returned.pop_front(&mut self.chunks)?
            }
            front => {
                // A peer takes at most half of the other slots, as it may never count them.
                let fits = front.is_some() || unblocks || self.chunks.room() > session.chunks + 1;
                let blank = Chunk { owner, range: Range::default(), link: NONE, number };
                let Some(chunk) = fits.then(|| self.chunks.insert(blank)).flatten() else {
                    if session.next_cramped.is_none() {
                        session.next_cramped = Some(core::mem::replace(&mut self.cramped, source));
                    }
                    return None;
                };
                session.chunks += 1;
                if owner.side == Side::Sender {
                    self.sends[owner.index].holds += 1;
                }
                self.chunks[chunk.index].range = self.cut_range(source, owner, len);
                chunk.index
            }
        };
        (self.chunks[chunk].link, self.chunks[chunk].number) = (index, number);
        let link = &mut self.links[index];
        link.depth += 1;
        link.share += self.chunks[chunk].range.len.div_ceil(link.terms.weight.into());
        self.note_traffic(source);
        Some(chunk)
    }

    /// Whether a peer has returned reads, and no chunk of ours is on its way to it. Such a read can wait
    /// for an Ask while the peer's waits for ours, so their slots must not keep us from answering (rule S4).
    fn is_held_by_reads(&self, session: u32) -> bool {
        let session = &self.sessions[session];
        !session.backlog[Side::Receiver as usize].returned.is_empty()
            && session.links.iter().all(|&link| self.links[link].chunks.is_empty())
    }

    /// Frees a chunk that is on no list.
    pub(super) fn free_chunk(&mut self, chunk: u32) {
        let owner = self.chunks[chunk].owner;
        self.remove_chunk(chunk);
        let session = self.transfer(owner).session;
        self.sessions[session].chunks -= 1;
        if owner.side == Side::Sender {
            self.release_send(owner.index);
        }
    }

    pub(super) fn remove_chunk(&mut self, chunk: u32) {
        self.chunks.remove(chunk);
        self.wake_cramped();
    }

    /// Offers any free slots to the sessions that found the table full.
    pub(super) fn wake_cramped(&mut self) {
        while let Some(session) = some(self.cramped) {
            self.cramped = self.sessions[session].next_cramped.take().unwrap_or(NONE);
            self.wake(session);
        }
    }

    /// Puts a chunk that a link failed to move at the front of its backlog.
    pub(super) fn return_chunk(&mut self, index: u32, chunk: u32) {
        let link = &mut self.links[index];
        let Chunk { owner, mut range, .. } = self.chunks[chunk];
        link.pace.in_flight -= range.len;
        link.depth -= 1;
        link.counters.0.bytes_resent += range.len;
        let (session, side) = (link.session, owner.side as usize);
        // In a tight table, pieces of one range must not keep a slot each.
        while self.chunks.room() <= 1 {
            let returned = &mut self.sessions[session].backlog[side].returned;
            let adjoins = |other: &Chunk| {
                other.owner == owner
                    && (other.range.end() == range.offset || range.end() == other.range.offset)
            };
            let Some(other) =
                returned.iter(&self.chunks).find(|&other| adjoins(&self.chunks[other]))
            else {
                break;
            };
            let piece = self.chunks[other].range;
            range = Range { offset: range.offset.min(piece.offset), len: range.len + piece.len };
            returned.remove(&mut self.chunks, other);
            self.free_chunk(other);
        }
        self.chunks[chunk] = Chunk { owner, range, link: NONE, number: 0 };
        self.sessions[session].backlog[side].returned.push_front(&mut self.chunks, chunk);
    }

    /// A chunk of a send, by put if this link can, else in a frame.
    pub(super) fn pull_chunk(&mut self, index: u32, header: &mut Header) -> Option<Post> {
        let (session, terms) = (self.links[index].session, self.links[index].terms);
        let owner = self
            .next_owner(session, Side::Sender)
            .filter(|_| self.takes_chunk(index, Methods::empty()))?;
        let mut put = None;
        if terms.methods.contains(Methods::PUT) {
            match self.reach(index, owner, header) {
                Exposure::Ready(region, remote) => put = Some((region, remote)),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        let limit = if put.is_some() {
            terms.max_rdma
        } else {
            terms.max_frame - Body::CHUNK_HEADER as u32
        };
        let chunk = self.cut_chunk(index, owner, limit.into())?;
        let (range, link) = (self.chunks[chunk].range, &mut self.links[index]);
        link.chunks.push_back(&mut self.chunks, chunk);
        link.counters.0.bytes_sent += range.len;
        // With few slots, the next chunk may have to wait for this one's.
        let tight = self.chunks.room() <= self.sessions[session].chunks + 1
            || 2 * link.depth > self.settings.pipeline_depth;
        let urgent = link.pace.post(range.len, Timed::Frame(link.sent), self.now) || tight;
        let transfer = *self.transfer(owner);
        let body = Body::Chunk { inbound: transfer.far, range, written: put.is_some() };
        let flags = if urgent { Flags::URGENT } else { Flags::empty() };
        let (number, header) = self.write_header(index, body, flags, header);
        self.observe(|engine| {
            Step::ChunkPosted(
                SendId(engine.sends.id(owner.index)),
                engine.link_id(index),
                range.len,
            )
        });
        let from = transfer.span(range);
        Some(match put {
            Some((region, remote)) => Post::Write {
                number,
                header,
                from,
                region: RegionId(self.regions.id(region)),
                remote,
            },
            None => Post::Send { number, header, payload: from },
        })
    }

    /// A chunk of a receive, by get if this link can, else by asking the sender for it.
    pub(super) fn pull_read(&mut self, index: u32, header: &mut Header) -> Option<Post> {
        let (session, terms) = (self.links[index].session, self.links[index].terms);
        let owner = self.next_owner(session, Side::Receiver)?;
        if terms.methods.contains(Methods::GET) && self.transfer(owner).rdma {
            // A read carries no count, so one that is owed goes first (rule L4).
            if self.links[index].owes.contains(Owes::COUNT)
                || !self.takes_chunk(index, Methods::GET)
            {
                return None;
            }
            match self.reach(index, owner, header) {
                Exposure::Ready(region, remote) => {
                    let chunk = self.cut_chunk(index, owner, terms.max_rdma.into())?;
                    let (range, link) = (self.chunks[chunk].range, &mut self.links[index]);
                    link.reads.push_back(&mut self.chunks, chunk);
                    link.pace.post(range.len, Timed::Read(chunk), self.now);
                    let (read, region) =
                        (ReadId(self.chunks.id(chunk)), RegionId(self.regions.id(region)));
                    return Some(Post::Read {
                        read,
                        to: self.transfer(owner).span(range),
                        region,
                        remote,
                    });
                }
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        if self.messages[owner.index].unlanded > 0 {
            return None;
        }
        let shared = self.transfer(owner).rdma && self.can_get(session);
        let piece =
            CHUNKS_ASKED * self.links[index].pace.chunk_size().min(self.settings.chunk_size.into());
        let range = self.cut_range(session, owner, if shared { piece } else { u64::MAX });
        self.took(Path::GetBecameAsk);
        self.ask(owner.index, range);
        self.pull_reply(index, header)
    }

    pub(super) fn finish_read(&mut self, index: u32, read: ReadId) -> Option<()> {
        let is_ours = |chunk: &&Chunk| chunk.link == index && chunk.owner.side == Side::Receiver;
        let Chunk { owner, range, .. } = *self.chunks.find(read.0).filter(is_ours)?;
        let link = &mut self.links[index];
        link.reads.remove(&mut self.chunks, read.0.index);
        link.reads_done += 1;
        link.depth -= 1;
        link.pace.in_flight -= range.len;
        let session = link.session;
        if link.pace.timed() == Some(Timed::Read(read.0.index)) {
            self.adjust_pace(index);
        }
        self.sessions[session].heard = true;
        self.free_chunk(read.0.index);
        self.note_progress(index);
        self.fill(index, owner.index, range.len);
        self.wake(session);
        Some(())
    }
}

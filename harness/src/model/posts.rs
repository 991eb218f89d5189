//! Pulls posts from the engine, and checks the regions that RDMA needs.

use rerail_core::{Access, Connection, Event, MAX_HEADER, Post, RegionId, RemoteKey, Span};

use super::packet::{Name, Packet, Read};
use super::process::{Phase, Region};
use super::turn::Turn;
use crate::sim::{Checked, Rule, Violation, ensure};

/// Returns the key of a region. It is valid only on the connection that it was made for.
fn key(name: Name, span: Span) -> RemoteKey {
    RemoteKey { address: span.buffer.0, key: u64::from(name.serial) << 8 | u64::from(name.rail) }
}

impl Turn<'_> {
    /// Takes one post for a connection, and returns whether there was one.
    pub fn pull(&mut self, connection: Connection) -> Checked<bool> {
        let mut bytes = [0; MAX_HEADER];
        let Some(post) = self.process.engine.pull(connection, &mut bytes) else { return Ok(false) };
        let index = self.begin_post(connection)?;
        let name = self.process.sockets[index].name;
        match post {
            Post::Send { number, header, payload } => {
                let payload_bytes = self.process.requests.read(payload)?;
                let frame = bytes[..header].iter().copied().chain(payload_bytes).collect();
                self.emit(name, Packet::Frame(frame));
                self.finish(index, number, payload);
            }
            Post::Write { number, header, from, region, remote } => {
                self.check_local(name, region, Access::empty(), from)?;
                let (frame, offset) = (bytes[..header].to_vec(), from.offset);
                let bytes = self.process.requests.read(from)?.collect();
                self.emit(name, Packet::Write { remote, offset, bytes, frame });
                self.finish(index, number, from);
            }
            Post::Read { read, to, region, remote } => {
                self.check_local(name, region, Access::LOCAL_WRITE, to)?;
                let read = Read { id: read, to };
                self.process.sockets[index].reads.push(read);
                self.emit(name, Packet::Read(read, remote));
            }
            Post::Expose { region, span, access } => {
                self.process.requests.touch(span)?;
                self.process.regions.push(Region { id: region, name, span, access });
                self.process.regions.sort_by_key(|region| region.id);
                self.process.engine.handle(Event::Exposed(region, Some(key(name, span))));
            }
            _ => return Err(Violation::new(Rule::Scenario, format!("cannot model {post:?}"))),
        }
        Ok(true)
    }

    /// Counts a post on a connection, which must be up, and returns the index of its socket.
    pub fn begin_post(&mut self, connection: Connection) -> Checked<usize> {
        let up = |&index: &usize| self.process.sockets[index].phase == Phase::Up;
        let Some(index) = self.index_of(connection).filter(up) else {
            let detail = format!("{connection:?} posts, but is not up");
            return Err(Violation::new(Rule::Capabilities, detail));
        };
        self.process.sockets[index].posts += 1;
        Ok(index)
    }

    /// Completes a post, or leaves that for later. A stream completes a frame at once. An adapter
    /// completes a payload in a step of its own, and the frames behind it no sooner.
    fn finish(&mut self, index: usize, number: u64, payload: Span) {
        let socket = &mut self.process.sockets[index];
        let waits = payload.len > 0 || !socket.unfinished.is_empty();
        if waits && !self.space.transport(socket.name).is_stream() {
            socket.unfinished.push((number, payload));
        } else {
            self.process.engine.handle(Event::Sent(socket.connection, number));
        }
    }

    fn check_local(&self, name: Name, id: RegionId, access: Access, span: Span) -> Checked {
        let region = self.process.regions.iter().find(|region| region.id == id);
        let local = region.map(|region| key(region.name, region.span));
        ensure!(local == Some(key(name, span)), Memory, "{id:?} does not hold {span:?} on {name}");
        self.reach(name, key(name, span), access, span).map(drop)
    }

    /// Returns the bytes that RDMA on a connection reaches with a key, at the offset and length of `part`.
    pub fn reach(&self, name: Name, with: RemoteKey, access: Access, part: Span) -> Checked<Span> {
        let allows = |region: &&Region| {
            (region.name, key(name, region.span)) == (name, with)
                && region.access.contains(access)
                && part.offset + part.len <= region.span.len
        };
        let region = self.process.regions.iter().find(allows);
        region.map(|region| Span { buffer: region.span.buffer, ..part }).ok_or_else(|| {
            Violation::new(Rule::Memory, format!("RDMA on {name} finds no region for {with:?}"))
        })
    }
}

//! Input from drivers: frames and events.

use super::{Engine, apart};
use crate::action::{Arrival, Cause};
use crate::event::Event;
use crate::names::{Connection, MAX_HEADER};
use crate::report::Path;
use crate::state::{Landing, Side};
use crate::storage::Storage;
use crate::wire::{Body, EnvelopeHeader, Flags, Kind, Malformed, Prefix, ensure, take};

/// The flags that no eager envelope has.
const RENDEZVOUS: Flags = Flags::REPLY.union(Flags::KEY).union(Flags::SHORT);

impl From<Malformed> for Cause {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl<S: Storage> Engine<S> {
    /// Offers the next frame of a connection. It is `len` bytes long, and `bytes` is as much of
    /// its beginning as has come. The engine reads only the header.
    #[inline(always)]
    pub fn arrive(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Arrival {
        let Some(link) = self.live(connection) else {
            self.took(Path::Stale);
            return Arrival::Dead;
        };
        let plain = bytes.get(..len).and_then(|mut rest| {
            let prefix = take::<Prefix>(&mut rest).ok()?;
            (prefix.kind == Kind::Envelope as u8 && !prefix.flags().intersects(RENDEZVOUS))
                .then_some((prefix, rest))
        });
        let Some((prefix, rest)) = plain else {
            return apart(self.take_any(link, bytes, len));
        };
        // The code for any envelope, compiled here without what an eager one does not need.
        let taken = self.take_envelope_frame(link, prefix, prefix.flags() - RENDEZVOUS, rest, len);
        self.or_restart(link, taken)
    }

    #[inline(never)]
    fn take_any(&mut self, link: u32, bytes: &[u8], len: usize) -> Arrival {
        let taken = self.take_frame(link, bytes, len);
        self.or_restart(link, taken)
    }

    /// A frame that breaks a rule restarts its link (rule W2).
    #[inline(always)]
    fn or_restart(&mut self, link: u32, taken: Result<Arrival, Cause>) -> Arrival {
        match taken {
            Ok(arrival) => arrival,
            Err(cause) => {
                self.restart(link, cause);
                Arrival::Dead
            }
        }
    }

    fn take_frame(&mut self, link: u32, bytes: &[u8], len: usize) -> Result<Arrival, Cause> {
        let Some(mut rest) = bytes.get(..len) else {
            return self.take_part(link, bytes, len);
        };
        let prefix = take::<Prefix>(&mut rest)?;
        if prefix.kind != Kind::Envelope as u8 {
            return self.take_other(link, &bytes[..len], len);
        }
        self.take_envelope_frame(link, prefix, prefix.flags(), rest, len)
    }

    /// The frame is `len` bytes long, and `rest` follows its prefix.
    #[inline(always)]
    fn take_envelope_frame(
        &mut self,
        link: u32,
        prefix: &Prefix,
        flags: Flags,
        mut rest: &[u8],
        len: usize,
    ) -> Result<Arrival, Cause> {
        let envelope = EnvelopeHeader::parse(flags, &mut rest)?;
        self.hear_prefix(link, prefix)?;
        let arrival = self.take_envelope(link, &envelope, flags, len - rest.len(), rest.len())?;
        self.count_frame(link, true, flags.contains(Flags::URGENT));
        Ok(arrival)
    }

    /// Only a chunk is looked at before it is whole (rule R9).
    fn take_part(&mut self, link: u32, bytes: &[u8], len: usize) -> Result<Arrival, Cause> {
        let may_be_chunk = bytes.first().is_none_or(|&kind| kind == Kind::Chunk as u8);
        if may_be_chunk && bytes.len() >= Body::CHUNK_HEADER {
            return self.take_other(link, bytes, len);
        }
        ensure(may_be_chunk || len <= self.settings.eager_limit as usize + MAX_HEADER)?;
        self.moved(link);
        Ok(Arrival::Incomplete)
    }

    fn take_other(&mut self, link: u32, bytes: &[u8], len: usize) -> Result<Arrival, Cause> {
        let mut rest = bytes;
        let prefix = take::<Prefix>(&mut rest)?;
        let body = Body::parse(prefix, &mut rest)?;
        let (header, flags) = (bytes.len() - rest.len(), prefix.flags());
        let urgent = flags.contains(Flags::URGENT);
        let payload =
            if let Body::Chunk { range, written: false, .. } = body { range.len } else { 0 };
        ensure((len - header) as u64 == payload)?;
        self.hear_prefix(link, prefix)?;
        let session = self.links[link].session;
        match body {
            Body::Chunk { inbound, range, written } => {
                let to = self.announce_chunk(link, inbound, range, written)?;
                self.links[link].landing =
                    Some(Landing { inbound: inbound.index, len: range.len, urgent });
                if written {
                    self.landed(link);
                    return Ok(Arrival::Taken);
                }
                self.moved(link);
                return Ok(Arrival::Land { header, to });
            }
            Body::Ask { send, inbound, range, key } => {
                self.hear_ask(link, send, inbound, range, flags.contains(Flags::RDMA), key)?;
            }
            Body::Done { send } => self.hear_done(session, send)?,
            Body::WantRead { send } => self.hear_want(link, Side::Sender, send)?,
            Body::WantWrite { inbound } => self.hear_want(link, Side::Receiver, inbound)?,
            Body::Grant { key } => self.hear_grant(link, key)?,
            Body::Credit(totals) => self.hear_credit(session, &totals)?,
            Body::Count => {}
            Body::Status(kind, status) => {
                self.hear_status(session, status)?;
                if !self.links[link].is_up() {
                    return Ok(Arrival::Dead);
                }
                match kind {
                    Kind::Probe => self.hear_probe(link),
                    Kind::Answer => self.hear_answer(link, status)?,
                    Kind::Close => self.hear_close(session),
                    Kind::Suspend => self.hear_suspend(link),
                    _ => {}
                }
            }
        }
        self.count_frame(link, body.kind().0.is_vital(), urgent);
        Ok(Arrival::Taken)
    }

    fn moved(&mut self, link: u32) {
        let link = &mut self.links[link];
        link.pulse = link.pulse.wrapping_add(1);
        self.sessions[link.session].heard = true;
    }

    /// Takes an event from a driver.
    #[inline(always)]
    pub fn handle(&mut self, event: Event) {
        let fresh = match event {
            Event::Sent(connection, number) => {
                self.live(connection).map(|link| self.finish_frames(link, number))
            }
            Event::Landed(connection) => self.live(connection).map(|link| self.landed(link)),
            Event::Moved(connection) => self.live(connection).map(|link| self.moved(link)),
            Event::Read(connection, read) => {
                self.live(connection).and_then(|link| self.finish_read(link, read))
            }
            Event::Exposed(region, key) => self.exposed(region, key),
            Event::Reached(connection) => self.reached(connection),
            Event::Failed(connection, fault) => self.failed(connection, fault),
            Event::Fenced(connection) => self.fenced(connection),
        };
        if fresh.is_none() {
            self.took(Path::Stale);
        }
    }
}

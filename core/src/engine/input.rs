//! Input from drivers: frames and events.

use super::Engine;
use crate::action::{Arrival, Cause, Delivered};
use crate::delivery::Fenced;
use crate::event::{Event, Transit};
use crate::names::{Connection, MAX_HEADER};
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::LinkIndex;
use crate::wire::{Body, Eager, Flags, Kind, Malformed, Prefix, ensure, take};

/// The fast path for the frames of one connection that is up, from [`Engine::inlet`].
#[derive(Debug)]
pub struct Inlet<'a, S: Storage> {
    engine: &'a mut Engine<S>,
    link: LinkIndex,
}

impl<S: Storage> Inlet<'_, S> {
    /// Offers the next frame, whole, and returns the receive that it has completed. It does that for
    /// most small messages that fit the oldest posted receive. The completion does not come again as
    /// an action, so copy the payload before anyone hears of it.
    ///
    /// With `None`, offer the same frame to [`Engine::arrive`].
    #[inline]
    pub fn deliver<'a>(&mut self, frame: &'a [u8]) -> Option<Delivered<'a>> {
        let (header, payload) = Eager::parse(frame)?;
        let Engine { delivery, services } = self.engine;
        let (completion, to) =
            services.deliver(delivery, self.link, (&header, payload.len() as u64))?;
        Some(Delivered { payload, to, completion })
    }
}

/// # Input from drivers
impl<S: Storage> Engine<S> {
    /// Offers the next frame of a connection. It is `len` bytes long, and `bytes` is as much of
    /// its beginning as has come. The engine reads only the header.
    #[inline]
    pub fn arrive(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Arrival {
        let Some(link) = self.delivery.live(connection) else {
            self.delivery.took(Detour::Stale);
            return Arrival::Dead;
        };
        if let Some((header, payload)) = bytes.get(..len).and_then(Eager::parse)
            && self.on_prefix(link, header.number, header.ack).is_ok()
            && let Some(to) =
                self.services.on_eager(&mut self.delivery, link, (&header, payload.len() as u64))
        {
            return Arrival::Deliver { header: len - payload.len(), to };
        }
        self.arrive_any(link, bytes, len)
    }

    /// Opens the quickest way to receive, for a connection's next frames. It is closed while an
    /// earlier receive's completion has yet to be polled, chunks wait for one of the peer's links,
    /// or the engine is [observed](Self::set_observing).
    #[inline]
    pub fn inlet(&mut self, connection: Connection) -> Option<Inlet<'_, S>> {
        let link = self.delivery.live(connection)?;
        // An inlet takes acknowledgements, which lighten this link's load, and wakes no link for that.
        let shares_chunks = self.services.has_bulk_work(|| self.delivery.session_of(link));
        (self.services.is_caught_up() && !shares_chunks && !self.delivery.journal().is_observing())
            .then_some(Inlet { engine: self, link })
    }

    #[inline]
    fn on_prefix(&mut self, link: LinkIndex, number: u16, ack: u16) -> Result<(), Malformed> {
        if let Some(ack) = self.delivery.check_prefix(link, number, ack)? {
            self.delivery.on_ack(link, ack);
            self.services.release(&mut self.delivery, link);
        }
        Ok(())
    }

    #[inline(never)]
    fn arrive_any(&mut self, link: LinkIndex, bytes: &[u8], len: usize) -> Arrival {
        // A frame that breaks a rule restarts its link (rule W2).
        self.on_frame(link, &bytes[..len.min(bytes.len())], len).unwrap_or_else(|cause| {
            self.delivery.restart(link, cause);
            Arrival::Dead
        })
    }

    fn on_frame(&mut self, link: LinkIndex, bytes: &[u8], len: usize) -> Result<Arrival, Cause> {
        // Only a chunk is looked at before it is whole (rule R9).
        let may_be_chunk = bytes.first().is_none_or(|&kind| kind == Kind::Chunk as u8);
        if bytes.len() < len && !(may_be_chunk && bytes.len() >= Body::CHUNK_HEADER) {
            ensure(may_be_chunk || len <= self.settings().eager_limit as usize + MAX_HEADER)?;
            self.delivery.on_partial_frame(link);
            return Ok(Arrival::Incomplete);
        }
        let mut rest = bytes;
        let prefix = take::<Prefix>(&mut rest)?;
        let (body, flags) = (Body::parse(prefix, &mut rest)?, prefix.flags());
        let header = bytes.len() - rest.len();
        let (payload, urgent) = ((len - header) as u64, flags.contains(Flags::URGENT));
        ensure(body.allows_payload(payload))?;
        self.on_prefix(link, prefix.number.get(), prefix.ack.get())?;

        if let Body::Status(kind, status) = body
            && !self.control(|delivery, services| {
                delivery.on_status_frame(link, (kind, prefix.advice()), status, services)
            })?
        {
            return Ok(Arrival::Dead);
        }
        let Self { delivery, services } = self;
        let arrival = services.on_frame(delivery, link, (&body, flags), (header, payload))?;
        match body {
            Body::Chunk { written, .. } => {
                delivery.begin_landing(link, urgent);
                if written {
                    services.on_landed(delivery, link);
                    return Ok(Arrival::Taken);
                }
                delivery.on_partial_frame(link);
            }
            _ => delivery.on_frame_received(link, body.kind().0.is_ack_eliciting(), urgent),
        }
        Ok(arrival)
    }

    /// Takes an event from a driver.
    #[inline]
    pub fn handle(&mut self, event: Event) {
        let Event::Sent(connection, number) = event else { return self.handle_any(event) };
        match self.delivery.live(connection) {
            Some(link) if self.delivery.on_finished(link, number) => {
                self.services.release(&mut self.delivery, link);
            }
            Some(_) => {}
            None => self.delivery.took(Detour::Stale),
        }
    }

    #[inline(never)]
    fn handle_any(&mut self, event: Event) {
        let fresh = self.control(|delivery, services| match event {
            Event::Sent(..) => None,
            Event::Landed(connection) => {
                delivery.live(connection).map(|link| services.on_landed(delivery, link))
            }
            Event::Moved(connection) => {
                delivery.live(connection).map(|link| delivery.on_partial_frame(link))
            }
            Event::Read(connection, read) => {
                services.on_read(delivery, delivery.live(connection)?, read)
            }
            Event::Exposed(region, key) => services.on_exposed(delivery, region, key),
            Event::Reached(connection) => delivery.on_checked(connection, Transit::Underway),
            Event::Checked(connection, transit) => delivery.on_checked(connection, transit),
            Event::Failed(connection, fault) => delivery.on_failed(connection, fault),
            Event::Fenced(connection) => delivery.on_fenced(connection).map(|fenced| {
                if let Fenced::Link(link) = fenced {
                    services.on_fenced(delivery, link);
                    delivery.after_fence(link);
                }
            }),
        });
        if fresh.is_none() {
            self.delivery.took(Detour::Stale);
        }
    }
}

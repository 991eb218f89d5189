//! What a driver outside this crate can ask of its host.
//!
//! Such a driver may be wrong, and may have kept a name for too long. So each call checks that a
//! connection is the caller's, and that a buffer's request has not ended.

use std::io;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::time::Duration;

use rerail_core::{Connection, Event, MAX_HEADER, PeerId, Post, Rail, RailId, Settings, Span};

use super::{Host, Interest, RailEntry, Routes};
use crate::Error;
use crate::poller::TOKEN_BITS;

impl Host {
    /// The time of this turn, since the endpoint was opened.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The endpoint's settings, by which a driver can size its buffers and time its callers out.
    pub fn settings(&self) -> &Settings {
        self.engine.settings()
    }

    /// The name and the number of the driver that is running.
    fn running(&self) -> (&'static str, u8) {
        self.drivers[usize::from(self.poller.owner)]
    }

    /// Puts the driver's rail on `device` to use, or changes it. It is called `DRIVER:DEVICE`, and gets
    /// the number that it had before, if any. Peers dial it at `address`, which should be short: a
    /// [`Card`](crate::Card) has 43 bytes for all rails, and each takes 3 besides its address.
    ///
    /// A rail that does not fit on the card is used once another has connected. The class and the
    /// weight in `terms` give way to [`Config::tuning`](crate::Config::tuning).
    ///
    /// # Errors
    /// If the address is longer than 255 bytes, a field of `terms` is out of range, or there are too many rails.
    pub fn offer_rail(
        &mut self,
        device: &str,
        address: &[u8],
        terms: Rail,
    ) -> Result<RailId, Error> {
        let (name, driver) = self.running();
        if address.len() > usize::from(u8::MAX) {
            return Err(Error::Driver { name, problem: "has an address of more than 255 bytes" });
        }
        let name = format!("{name}:{device}");
        let id = self.rails.named(&name).map_or_else(|| self.rails.allot(), Ok)?;
        let entry = RailEntry { name, device: device.into(), driver, address: address.into() };
        self.set_rail(id, entry, terms, |spec| spec.covers(device)).map(|()| id)
    }

    /// Takes one of the driver's rails out of use. The engine then restarts its connections.
    pub fn retract_rail(&mut self, rail: RailId) {
        if self.rails.iter().any(|(id, entry)| (id, entry.driver) == (rail, self.running().1)) {
            self.remove_rail(rail);
        }
    }

    /// The rails that this driver has at the peer with these routes, and their addresses. Those are
    /// as the peer offered them, unless its card is damaged: check their form.
    pub fn rails_in<'a>(
        &self,
        routes: &'a Routes,
    ) -> impl Iterator<Item = (RailId, &'a [u8])> + use<'a> {
        let driver = self.running().1;
        routes.ways().filter(move |way| way.driver == driver).map(|way| (way.rail, way.address))
    }

    /// Whether the peer with these routes is on this host, and in this network namespace.
    pub fn is_near(&self, routes: &Routes) -> bool {
        routes.same_host(&self.directory.own)
    }

    /// Where to dial a peer's rail, if it still has it.
    pub fn address_of(&self, peer: PeerId, rail: RailId) -> Option<&[u8]> {
        self.directory.address(peer, self.running().1, rail)
    }

    /// Has [`Driver::ready`](super::Driver::ready) called with `token` in every turn, for as long
    /// as a descriptor is ready or has failed. So watch for writing only while something waits to
    /// be written. It replaces an earlier wish for the same descriptor.
    ///
    /// # Errors
    /// If `token` is not below 2^56, or the system cannot watch the descriptor.
    pub fn watch(&self, source: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        if token >> TOKEN_BITS != 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a token must be below 2^56"));
        }
        let flags = interest.0;
        self.poller
            .modify(&source, token, flags)
            .or_else(|_| self.poller.add(&source, token, flags))
    }

    /// Undoes [`watch`](Self::watch). Call it before closing the descriptor, which a child may still hold.
    pub fn unwatch(&self, source: impl AsFd) {
        self.poller.remove(source);
    }

    pub(crate) fn is_ours(&self, connection: Connection) -> bool {
        self.owner_of(connection) == self.poller.owner
    }

    /// Tells the engine what has happened. An event for another driver's connection is ignored, and
    /// so is [`Event::Landed`], which [`take`](Self::take) sees to.
    pub fn report(&mut self, event: Event) {
        let ours = match event {
            Event::Sent(connection, _)
            | Event::Moved(connection)
            | Event::Read(connection, _)
            | Event::Reached(connection)
            | Event::Failed(connection, _)
            | Event::Fenced(connection) => self.is_ours(connection),
            Event::Exposed(..) => true,
            // `take` lands whole frames.
            _ => false,
        };
        if ours {
            self.engine.handle(event);
        }
    }

    /// The next piece of work for a connection, with its header at the start of `header`. It cannot
    /// be put back, so pull only when there is room for the [largest frame](Rail::max_frame), or to
    /// hold it. After a `None`, wait until [`Driver::pull`](super::Driver::pull) names the
    /// connection again.
    ///
    /// ```
    /// use rerail_drivers::driver::{Connection, Event, Host, MAX_HEADER, Post};
    ///
    /// /// A copy of the next frame, for a rail that offers no RDMA and so is given only sends.
    /// fn next_frame(host: &mut Host, connection: Connection) -> Option<Vec<u8>> {
    ///     let mut frame = vec![0; MAX_HEADER];
    ///     let Post::Send { number, header, payload } = host.pull(connection, frame.first_chunk_mut()?)?
    ///     else {
    ///         unreachable!("the rail offers no methods");
    ///     };
    ///     frame.resize(header + payload.len as usize, 0);
    ///     host.gather(payload, &mut frame[header..]);
    ///     host.report(Event::Sent(connection, number));
    ///     Some(frame)
    /// }
    /// ```
    pub fn pull(&mut self, connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post> {
        self.is_ours(connection).then(|| self.engine.pull(connection, header))?
    }

    /// Fills `out` from the start of a post's span, whatever the layout of its buffer.
    ///
    /// This can be done later and in parts, by raising the span's offset, until the driver reports
    /// the frame sent or its connection fenced.
    ///
    /// # Panics
    /// If `out` is longer than the span, or its request has ended.
    pub fn gather(&self, from: Span, out: &mut [u8]) {
        let holds = out.len() as u64 <= from.len && self.memory.is_lent(from);
        assert!(out.is_empty() || holds, "a driver asks for bytes that it was not given");
        self.memory.gather(from, out);
    }

    /// Where a post's span is, to move it without a copy. Using the address is the only `unsafe`
    /// code that a driver needs. It is valid for the span's length, and for writing only if
    /// `writable` is set, until the driver reports the post finished or its connection fenced. An
    /// exposed buffer is valid until it is [withdrawn](super::Driver::withdraw).
    ///
    /// Any post can get `None`. Then [`gather`](Self::gather) a payload, and answer
    /// [`Post::Expose`] with no key. That is so for a [`Layout`](crate::Layout) other than
    /// `Vec<u8>`, for a copied send of up to 24 bytes, and for a buffer that must not be written.
    /// An empty span has no address that means anything.
    pub fn locate(&mut self, span: Span, writable: bool) -> Option<NonNull<u8>> {
        self.memory.is_lent(span).then(|| self.memory.address(span, writable))?
    }

    /// Passes on the next frame of a connection, whole, and copies its payload to where it belongs.
    /// A frame is no longer than the [`max_frame`](Rail::max_frame) of its rail, unless the peer is
    /// broken. Any bytes will do: the engine restarts a connection for a malformed one.
    ///
    /// Returns false if the connection is being restarted, and no more should be read from it.
    pub fn take(&mut self, connection: Connection, frame: &[u8]) -> bool {
        self.is_ours(connection) && self.take_whole(connection, frame)
    }
}

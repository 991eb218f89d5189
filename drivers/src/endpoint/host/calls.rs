//! A driver's calls about peers, descriptors and output.

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::time::Duration;

use rerail_core::{
    Connection, Event, Fault, Identity, MAX_HEADER, PeerId, Post, RailId, Settings, Span,
};

use super::{HangUp, Host, Interest};
use crate::card::Routes;
use crate::poller::TOKEN_BITS;

impl Host {
    /// The time of this turn, since the endpoint was opened.
    #[inline]
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The endpoint's settings, by which a driver can size its buffers and time its callers out.
    pub fn settings(&self) -> &Settings {
        self.engine.settings()
    }

    /// Who this endpoint is.
    pub fn identity(&self) -> Identity {
        self.engine.identity()
    }

    /// Who a peer is, unless it has been removed.
    pub fn identity_of(&self, peer: PeerId) -> Option<Identity> {
        self.engine.peer(peer).map(|report| report.identity)
    }

    /// A number that is this endpoint's alone, and that nobody can work out without its card. It
    /// tells nothing of the endpoint, so it can name a socket that every user of the host sees.
    pub fn public_name(&self) -> u128 {
        self.secret.public_name()
    }

    /// A peer's [`public_name`](Self::public_name), unless it has been removed.
    pub fn public_name_of(&self, peer: PeerId) -> Option<u128> {
        self.directory.secret_of(peer).map(|secret| secret.public_name())
    }

    /// Returns the key that only this endpoint and the holders of its card can make.
    #[cfg(any(feature = "verbs", feature = "udapl"))]
    pub(crate) fn card_key(&self) -> crate::JobKey {
        self.secret.key()
    }

    /// Returns a peer's [`card_key`](Self::card_key), unless it has been removed.
    #[cfg(any(feature = "verbs", feature = "udapl"))]
    pub(crate) fn card_key_of(&self, peer: PeerId) -> Option<crate::JobKey> {
        self.directory.secret_of(peer).map(|secret| secret.key())
    }

    /// Whether some process on a peer's host has called us.
    pub(crate) fn can_be_dialled_by(&self, peer: PeerId) -> bool {
        self.directory.has_host_called(peer)
    }

    /// A count that rises whenever [`Self::can_be_dialled_by`] comes to hold for more peers.
    #[inline]
    pub(crate) fn hosts_that_have_called(&self) -> usize {
        self.directory.callers()
    }

    /// How many peers are known, each of which may call at any time.
    pub(crate) fn known_peers(&self) -> usize {
        self.directory.len()
    }

    /// Where a peer is, from its card or its last hello.
    pub fn routes_of(&self, peer: PeerId) -> Option<&Routes> {
        self.directory.of(peer)
    }

    /// The rails that this driver has at the peer with these routes, and their addresses. Those are
    /// as the peer offered them, unless its card is damaged: check their form. A rail with
    /// [aliases](super::RailOffer::aliases) comes once for each.
    pub fn rails_in<'a>(
        &self,
        routes: &'a Routes,
    ) -> impl Iterator<Item = (RailId, &'a [u8])> + use<'a> {
        let driver = self.driver().1;
        routes.addresses().filter(move |it| it.driver == driver).map(|it| (it.rail, it.address))
    }

    /// Whether the peer with these routes seems to be on this host, and in this network namespace.
    /// Now and then another host is taken for this one, so a link that relies on it may not come up.
    pub fn is_near(&self, routes: &Routes) -> bool {
        routes.same_host(self.directory.own())
    }

    /// Where to dial a peer's rail, if it still has it.
    pub fn address_of(&self, peer: PeerId, rail: RailId) -> Option<&[u8]> {
        self.directory.address(peer, self.driver().1, rail)
    }

    /// Our rail of a connection's link.
    pub fn rail_of(&self, connection: Connection) -> Option<RailId> {
        self.engine.link(connection.link).map(|link| link.local)
    }

    /// How many dials of this connection's link the peer has not answered. A driver that knows
    /// several addresses of a rail can take them in turn by this, and so stays with one that works.
    pub fn unanswered_dials(&self, connection: Connection) -> u32 {
        self.attempts.unanswered(connection.link)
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
        self.poller.watch(source, (self.running, token), interest.0)
    }

    /// Undoes [`watch`](Self::watch). Call it before closing the descriptor, which a child may still hold.
    pub fn unwatch(&self, source: impl AsFd) {
        self.poller.remove(source);
    }

    /// Tells the engine what has happened. An event for another driver's connection is ignored, and
    /// so is [`Event::Landed`], which [`take`](Self::take) sees to.
    #[inline]
    pub fn report(&mut self, event: Event) {
        let ours = match event {
            Event::Sent(connection, _)
            | Event::Moved(connection)
            | Event::Read(connection, _)
            | Event::Reached(connection)
            | Event::Checked(connection, _)
            | Event::Failed(connection, _)
            | Event::Fenced(connection) => self.is_ours(connection),
            Event::Exposed(..) => true,
            // The host itself knows when a chunk has landed.
            _ => false,
        };
        if ours {
            if matches!(event, Event::Fenced(_) | Event::Reached(_) | Event::Failed(..)) {
                self.note(event);
            }
            self.engine.handle(event);
        }
    }

    #[cold]
    fn note(&mut self, event: Event) {
        match event {
            Event::Fenced(connection) => self.connections.set_landing(connection, None),
            Event::Reached(connection) if self.attempts.is_dialling(connection) => {
                self.attempts.of(connection).reached = true
            }
            Event::Failed(connection, Fault::Refused) => {
                self.attempts.of(connection).refused = true
            }
            _ => {}
        }
    }

    /// Says why a connection or its dial has failed, or is stuck, for the log. Call it before
    /// [reporting](Self::report) the failure, or in [`Driver::restart`](super::Driver::restart).
    /// A later reason replaces an earlier one.
    pub fn explain(&mut self, connection: Connection, reason: impl Display) {
        if self.is_ours(connection) {
            let reason = reason.to_string().replace(char::is_control, "\u{fffd}");
            self.attempts.of(connection).reason = Some(reason);
        }
    }

    /// Says which address a dial tries, for the log. Without this it is taken to be the
    /// [first](Self::address_of), as the driver [describes](super::Driver::describe) that.
    pub fn note_address(&mut self, connection: Connection, address: impl Display) {
        if self.is_ours(connection) {
            self.attempts.of(connection).address = Some(address.to_string());
        }
    }

    /// Notes that the far end has ended a connection, which may be how its process's death shows.
    pub(crate) fn note_hang_up(&mut self, connection: Connection, how: HangUp) {
        self.attempts.of(connection).hang_up = Some(how);
    }

    /// The next piece of work for a connection, with its header at the start of `header`. It cannot
    /// be put back, so pull only when there is room for the [largest frame](rerail_core::Rail::max_frame), or to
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
    #[inline]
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
    #[inline]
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
    /// `Vec<u8>`, for a buffer of several pieces, and for a buffer that must not be written.
    /// An empty span has no address that means anything.
    pub fn locate(&mut self, span: Span, writable: bool) -> Option<NonNull<u8>> {
        self.memory.is_lent(span).then(|| self.memory.address(span, writable))?
    }

    /// As much of the start of a post's span as lies in one piece, if that is enough to be worth
    /// sending without a copy. If this is empty, [`gather`](Self::gather) the span.
    #[inline]
    pub fn borrow(&self, span: Span) -> &[u8] {
        if self.memory.is_lent(span) { self.memory.run(span) } else { &[] }
    }

    /// Whether the payload of a post is all of its message.
    #[inline]
    pub fn is_whole(&self, span: Span) -> bool {
        self.memory.is_lent(span)
            && self.memory.operations.bytes(span.buffer).len() as u64 == span.len
    }

    /// The peer has every frame of this connection's link with a number below this.
    pub fn acked(&self, connection: Connection) -> u64 {
        self.engine.link(connection.link).map_or(0, |link| link.frames_counted)
    }

    /// Gives back an [inline frame](super::Driver::send_inline), header and payload, of a connection
    /// that is closing. If the peer turns out to lack it, the endpoint sends it again.
    pub fn hand_back(&mut self, connection: Connection, number: u64, frame: &[u8]) {
        if self.is_ours(connection) && number >= self.acked(connection) {
            self.connections.hand_back(connection, number, frame);
        }
    }
}

//! What an endpoint asks of a driver.

use std::time::Duration;

use rerail_core::{Cause, Connection, InlineFrame, PeerId, RailId, RegionId};

use super::{Host, Interest};
use crate::card::Routes;
use crate::{Error, FoundRail, RailSpec};

/// What a driver has done with an [inline frame](Driver::send_inline). No later release adds to this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Inlined {
    /// Nothing.
    Refused,
    /// The frame leaves at the next [`flush`](Driver::flush).
    Queued,
    /// The frame has left.
    Sent,
}

/// One kind of rail. A driver carries the engine's actions out and reports what happens. It holds
/// no protocol: no retries, and no choice of rail. The [module](crate::driver) has a whole one.
///
/// Each turn of an endpoint calls [`ready`](Self::ready) and [`poll`](Self::poll) for input, then
/// [`tick`](Self::tick), and then the methods for the engine's output until there is no more. No
/// method may block. No call on the [`Host`] calls the driver back, so any can be made anywhere.
///
/// A wrong driver can lose or spoil messages, but its safe calls reach neither another driver's
/// connection nor the buffer of a request that has ended.
///
/// A driver can be dropped at any time, with no [`release`](Self::release), and must touch no
/// buffer afterwards. In the child of a fork it is leaked instead, and its descriptors stay open
/// there unless it sees to that.
///
/// A method that a later release adds will have a default.
pub trait Driver: Send {
    /// What a [`RailSpec`] calls it: `x-`, and then small letters, digits, `-` or `_`. Other names
    /// are rerail's own. It never changes.
    fn name(&self) -> &'static str;

    /// What a [`Card`](crate::Card) calls it: from 128 up, the same at both ends, and no other
    /// driver's in the job. Lower numbers are rerail's own. It never changes.
    fn number(&self) -> u8;

    /// The rails that `specs` select, usable or not. The specs are all for this driver, and a
    /// list that only excludes starts from all its rails.
    /// For rerail's own drivers. It is outside the compatibility promise.
    #[doc(hidden)]
    fn find(&self, _specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        Ok(Vec::new())
    }

    /// Listens on each device that `specs` [select](crate::driver::selects), and [offers](Host::offer_rail) a rail
    /// for it. It may offer none. From then on it follows the host's devices by itself.
    ///
    /// It is called when the endpoint opens or resumes, unless the list of rails leaves this driver
    /// out. A device that is named and not offered is the endpoint's to report.
    ///
    /// # Errors
    /// If it cannot listen: see [`Error::system`]. The endpoint then releases it, and fails to
    /// open.
    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error>;

    /// Undoes [`open`](Self::open): stops listening, drops callers that are still in their
    /// handshake, and [retracts](Host::retract_rail) its rails. Every connection is fenced by then.
    /// It is called when the endpoint suspends, and the driver may be opened again, best at the
    /// same addresses.
    fn release(&mut self, host: &mut Host);

    /// A name for the rail with this address, for the error that a peer is unreachable. The address
    /// is from a card, so it can be any bytes.
    fn describe(&self, _address: &[u8]) -> Option<String> {
        Some(self.name().into())
    }

    /// Whether two addresses, of peers on one host, are on the same device. One of such peers then
    /// tests the path there for all. By default rails of the same number are taken to be.
    fn share_device(&self, _one: &[u8], _other: &[u8]) -> bool {
        true
    }

    /// The pairs of a rail of ours and [one of a peer's](Host::rails_in), in that order, that
    /// should have a link. Put the best first, as a peer has at most
    /// [`MAX_LINKS`](crate::MAX_LINKS).
    ///
    /// It is asked when a peer is added or first used, and when the rails of either end change. A
    /// pair that either end names gets a link. If no driver has one, the peer cannot be added.
    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)>;

    /// Further pairs that might work, best first. One gets a link only when a link of one of its
    /// rails has never come up, or when no link to the peer works.
    fn spare_pairs(&self, _host: &Host, _routes: &Routes) -> Vec<(RailId, RailId)> {
        Vec::new()
    }

    /// Begins to dial from the rail `local` to the [address](Host::address_of) of the peer's rail
    /// `remote`, and then a [`Handshake`](super::Handshake) as its [dialler](super::Role::Dialler).
    ///
    /// It should [report](Host::report) [`Event::Reached`](rerail_core::Event::Reached) once the far host has taken the call,
    /// and a failure as [`Event::Failed`](rerail_core::Event::Failed). Without either the dial just times out.
    /// [`Fault::Refused`](rerail_core::Fault::Refused) is how a dead peer is found, so a transport that cannot tell must clear
    /// [`Rail::refuses`](rerail_core::Rail::refuses).
    ///
    /// A link can have two connections at once, so find them by the whole [`Connection`].
    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    );

    /// Closes a connection, and drops what it has not sent. When nothing on it can touch a buffer,
    /// it reports [`Event::Fenced`](rerail_core::Event::Fenced), now or in a later turn. It does so even for one that it does
    /// not know, or has closed already.
    ///
    /// With [`Cause::PeerEnded`], frames that have been sent should still arrive if they can.
    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause);

    /// May report [`Event::Reached`](rerail_core::Event::Reached), if it can tell that nothing is stuck on the way to the far
    /// host. Without that, the links to a peer that does not poll are restarted now and then, which
    /// loses nothing. [`Event::Checked`](rerail_core::Event::Checked) can say more. It may be called once a tick for a link that waits.
    fn check(&mut self, _host: &mut Host, _connection: Connection) {}

    /// Undoes a [`Post::Expose`](rerail_core::Post::Expose), whether or not that succeeded. The buffer may be freed as soon as
    /// this returns. Every driver is told, so the region may be another's.
    fn withdraw(&mut self, _host: &mut Host, _region: RegionId) {}

    /// The engine has work for a connection that is up. The driver [pulls](Host::pull) it until
    /// there is no more. If room runs out first, the driver must remember that and go on when room
    /// returns, as this need not be called again.
    ///
    /// It reports [`Event::Sent`](rerail_core::Event::Sent) for frames whose buffers it has finished with.
    fn pull(&mut self, host: &mut Host, connection: Connection);

    /// Takes a small message as the next frame of a connection that is up, if there is room for it
    /// now. This is the quickest way for a message to leave. A driver that refuses gets it by
    /// [`pull`](Self::pull), so this is optional.
    ///
    /// The driver copies the frame's header and then `payload`. The endpoint keeps no copy, so the
    /// driver must keep the frame until a later one's [`acked`](InlineFrame::acked), or
    /// [`Host::acked`], has passed its number. It [hands back](Host::hand_back) those that it still
    /// has before it reports their connection fenced.
    fn send_inline(&mut self, _frame: &InlineFrame, _payload: &[u8]) -> Inlined {
        Inlined::Refused
    }

    /// Sends what has been held back for a batch. It follows each round of calls to
    /// [`pull`](Self::pull), and frames that were [queued](Inlined::Queued). What is pulled in
    /// another method must be sent there.
    fn flush(&mut self, _host: &mut Host) {}

    /// Serves a descriptor that it [watches](Host::watch) with this token: accepts, [passes
    /// on](Host::take) what has come, and goes on pulling where room has returned. It may have
    /// unwatched the descriptor earlier in this turn, so the token can be stale.
    fn ready(&mut self, host: &mut Host, token: u64, ready: Interest);

    /// Whether input can come that no descriptor tells of, unless the driver is [armed](Self::arm).
    /// While that is so, an endpoint that spins looks at quiet descriptors less often.
    fn is_polled(&self) -> bool {
        false
    }

    /// Takes such input, and says whether there was any. It is called in every poll, so it must be
    /// quick.
    fn poll(&mut self, _host: &mut Host) -> bool {
        false
    }

    /// The endpoint is about to sleep, so the next such input must make a descriptor ready.
    /// Returns false if some may have come already, and the endpoint then polls instead.
    fn arm(&mut self, _host: &mut Host) -> bool {
        true
    }

    /// When [`tick`](Self::tick) next has something to do, on the clock of [`Host::now`].
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Does what is due. It is called in each turn, due or not.
    fn tick(&mut self, _host: &mut Host) {}

    /// Running totals, and how many resources it holds, by name: see
    /// [`Endpoint::driver_counters`](crate::Endpoint::driver_counters).
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

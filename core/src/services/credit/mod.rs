//! Peer credit, which bounds what unmatched messages can hold at their receiver (rules P1 to P8).
//!
//! A sender spends one envelope, and the bytes that travel with it, on each message. The receiver
//! grants credit from two pools that all its peers share.

mod account;
mod pool;
mod snapshot;
mod wish;

use self::account::{Granting, Plea, Spending};
use self::pool::Pool;
use self::wish::Wish;
use crate::action::Post;
use crate::clock::Clock;
use crate::delivery::{Control, Delivery, Entry, Header, Want};
use crate::report::{Credit, Detour, PeerReport};
use crate::settings::Settings;
use crate::storage::Storage;
use crate::table::{Column, LinkIndex, List, SessionColumn, SessionIndex};
use crate::time::Nanos;
use crate::wire::{Body, CreditTotals, Flags, Malformed};

/// The unused envelope credit of a peer bounds how far ahead its envelopes can be (rule W3).
const MOST_ENVELOPE_CREDIT: u64 = 4096;

/// This is more than any memory.
const MOST_ELASTIC_BYTES: u64 = 1 << 56;

/// One of something for each kind of credit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Pair<T> {
    envelopes: T,
    bytes: T,
}

impl<T> Pair<T> {
    fn map<U>(&self, each: impl Fn(&T) -> U) -> [U; 2] {
        [each(&self.envelopes), each(&self.bytes)]
    }

    fn report(&self, amount: impl Fn(&T) -> u64) -> Credit {
        Credit { envelopes: amount(&self.envelopes), bytes: amount(&self.bytes) }
    }
}

/// The receives that wait for one peer, or for any (rule P5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Demand {
    posted: u32,
    /// Until when a probe that found nothing counts as such a receive.
    probed_until: Nanos,
}

impl Demand {
    fn waits(&self, now: Nanos) -> bool {
        self.posted > 0 || now < self.probed_until
    }
}

/// The credit between this end and one peer, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Account {
    spending: Pair<Spending>,
    granting: Pair<Granting>,
    demand: Demand,
    wish: Wish,
    peer_wish: Wish,
    /// Whether the peer's table grows, so that bytes are worth waiting for (rule P8). Its first
    /// Credit frame says that, and comes unasked.
    is_elastic: Option<bool>,
    /// A Credit frame waits for a link.
    changed: bool,
    granted_at: Nanos,
    /// The peer waits for credit, and is on the list of such peers.
    starved: bool,
    /// Since when a receive has waited for a starved peer that nothing is left for.
    exhausted_since: Option<Nanos>,
    exhaustion_reported: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credits<S: Storage> {
    pools: Pair<Pool>,
    accounts: SessionColumn<S, Account>,
    any_source: Demand,
    starved: List<SessionIndex>,
    /// When next to look for peers that sit on credit which the starved could use.
    recall_at: Nanos,
    /// Until when a send to this end itself that found no room counts as a starved peer.
    starved_here_until: Nanos,
}

/// The account of a peer whose message of `bytes` has come in its turn, and is not charged for yet.
pub(crate) struct Bill<'a> {
    account: &'a mut Account,
    any_source: &'a mut Demand,
    bytes: u64,
}

impl Bill<'_> {
    /// Whether the peer has the credit for it (rule P1).
    #[inline]
    pub fn is_covered(&self) -> bool {
        self.account.granting.allows(0, self.bytes)
    }

    /// Whether it is covered, and leaves the peer's credit not [low](Credits::is_low).
    #[inline]
    pub fn leaves_plenty(&self) -> bool {
        let granting = &self.account.granting;
        !granting.envelopes.is_low_after(1) && !granting.bytes.is_low_after(self.bytes)
    }

    /// Charges for the message, which a posted receive has taken at once.
    #[inline]
    pub fn charge(self, receive_names_source: bool) {
        let Account { granting, demand, .. } = self.account;
        if receive_names_source { demand } else { self.any_source }.posted -= 1;
        granting.envelopes.consume(1);
        granting.bytes.consume(self.bytes);
    }
}

impl Pair<Granting> {
    #[inline]
    fn allows(&self, ahead: u64, bytes: u64) -> bool {
        ahead < self.envelopes.unused() && bytes <= self.bytes.unused()
    }
}

/// Spending.
impl<S: Storage> Credits<S> {
    pub const EMPTY: Self = Self {
        pools: Pair { envelopes: Pool::EMPTY, bytes: Pool::EMPTY },
        accounts: Column::EMPTY,
        any_source: Demand { posted: 0, probed_until: 0 },
        starved: List::EMPTY,
        recall_at: 0,
        starved_here_until: 0,
    };

    /// The table of messages has so many `slots`.
    pub fn configure(&mut self, settings: &Settings, slots: u32) {
        let &Settings { unmatched_messages, unmatched_bytes, grow_unmatched, .. } = settings;
        let most_bytes = if grow_unmatched { MOST_ELASTIC_BYTES } else { unmatched_bytes };
        self.pools = Pair {
            envelopes: Pool::new(unmatched_messages.into(), slots.into(), 32, MOST_ENVELOPE_CREDIT),
            bytes: Pool::new(unmatched_bytes, most_bytes, 64 << 10, 16 << 20),
        };
    }

    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.accounts.reset(session)
    }

    /// Returns what we may still send to a peer.
    #[inline]
    pub fn available(&self, session: SessionIndex) -> Credit {
        self.accounts[session].spending.report(Spending::available)
    }

    /// Pays for an envelope with `bytes` of payload if there is credit and `send` sends it.
    #[inline]
    pub fn spend_if(
        &mut self,
        session: SessionIndex,
        bytes: u64,
        send: impl FnOnce() -> bool,
    ) -> bool {
        let spending = &mut self.accounts[session].spending;
        let sent =
            spending.envelopes.available() > 0 && spending.bytes.available() >= bytes && send();
        if sent {
            spending.envelopes.spend(1);
            spending.bytes.spend(bytes);
        }
        sent
    }

    /// Whether a peer's table grows, so that a send waits for byte credit (rule P8).
    pub fn is_elastic(&self, session: SessionIndex) -> bool {
        self.accounts[session].is_elastic == Some(true)
    }

    /// Whether an envelope waits for a peer to grant more.
    pub fn is_wishing(&self, session: SessionIndex) -> bool {
        let Account { spending, wish, .. } = &self.accounts[session];
        let Pair { envelopes, bytes } = wish.totals();
        envelopes > spending.envelopes.granted() || bytes > spending.bytes.granted()
    }

    /// Tells the peer that an envelope with `bytes` of payload waits for credit, once for each wait (rule P4).
    #[cold]
    pub fn request(&mut self, delivery: &mut Delivery<S>, session: SessionIndex, bytes: u64) {
        let Account { spending, wish, is_elastic: Some(_), .. } = &mut self.accounts[session]
        else {
            return;
        };
        let totals = Pair {
            envelopes: spending.envelopes.total_for(1),
            bytes: spending.bytes.total_for(bytes),
        };
        if wish.set(totals) {
            delivery.took(if totals.envelopes > 0 {
                Detour::NoEnvelopeCredit
            } else {
                Detour::NoPayloadCredit
            });
            self.queue_frame(delivery, session);
        }
    }

    /// Takes back what a send that has been cancelled may have waited for. The next will ask for itself.
    pub fn retract(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        if self.is_wishing(session) {
            self.accounts[session].wish.set(Pair::default());
            self.queue_frame(delivery, session);
        }
    }
}

/// Credit frames. Each carries running totals, so only the latest matters.
impl<S: Storage> Credits<S> {
    fn queue_frame(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        self.accounts[session].changed = true;
        delivery.wake(session);
        delivery.on_new_work(session);
    }

    #[inline]
    pub fn has_frame(&self, session: SessionIndex) -> bool {
        self.accounts[session].changed
    }

    pub fn pull(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let account = &mut self.accounts[delivery.session_of(link)];
        if !core::mem::take(&mut account.changed) {
            return None;
        }
        let body = Body::Credit(CreditTotals {
            granted: account.granting.map(|granting| granting.granted().into()),
            keep: account.granting.map(|granting| granting.keep().into()),
            returned: account.spending.map(|spending| spending.returned().into()),
            wanted: account.wish.totals().map(|&total| total.into()),
            wishes: account.wish.changes().into(),
        });
        let flags = if self.pools.bytes.is_elastic() { Flags::ELASTIC } else { Flags::empty() };
        Some(delivery.post_bare(link, Entry::Control(Control::Credit), body, flags, header))
    }

    pub fn on_frame_lost(&mut self, session: SessionIndex) {
        self.accounts[session].changed = true;
    }

    pub fn on_frame(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        (totals, flags): (&CreditTotals, Flags),
    ) -> Result<(), Malformed> {
        let Account { spending, granting, peer_wish, is_elastic, .. } = &mut self.accounts[session];
        *is_elastic = Some(flags.contains(Flags::ELASTIC));
        let [granted, keep, returned, wanted] =
            [totals.granted, totals.keep, totals.returned, totals.wanted]
                .map(|pair| pair.map(u64::from));
        // Envelopes that came early have used credit that is not booked yet.
        let early = delivery.order(session).early().into();
        spending.envelopes.on_grant(granted[0], keep[0])?;
        granting.envelopes.take_back(&mut self.pools.envelopes, returned[0], early)?;
        spending.bytes.on_grant(granted[1], keep[1])?;
        granting.bytes.take_back(&mut self.pools.bytes, returned[1], 0)?;
        if peer_wish.hear(wanted, totals.wishes.get()) {
            if wanted[0] > 0 {
                granting.envelopes.raise_target(&self.pools.envelopes);
            }
            if wanted[1] > 0 {
                granting.bytes.raise_target(&self.pools.bytes);
            }
            self.refill(delivery, session);
        }
        self.serve_starved(delivery);
        delivery.wake(session);
        Ok(())
    }
}

/// What arriving messages use.
impl<S: Storage> Credits<S> {
    /// Whether a peer has the credit for an envelope with `bytes` of payload, which comes `ahead`
    /// places before its turn (rule P1).
    #[inline]
    pub fn allows(&self, session: SessionIndex, ahead: u64, bytes: u64) -> bool {
        self.accounts[session].granting.allows(ahead, bytes)
    }

    #[inline]
    pub fn bill(&mut self, session: SessionIndex, bytes: u64) -> Bill<'_> {
        Bill { account: &mut self.accounts[session], any_source: &mut self.any_source, bytes }
    }

    /// Charges a peer for `envelopes` and `bytes`.
    #[inline]
    pub fn charge(&mut self, session: SessionIndex, envelopes: u64, bytes: u64) {
        let granting = &mut self.accounts[session].granting;
        granting.envelopes.consume(envelopes);
        granting.bytes.consume(bytes);
    }

    /// Notes that a peer has left payload out of an envelope for lack of credit.
    pub fn on_short_envelope(&mut self, session: SessionIndex) {
        self.accounts[session].granting.bytes.raise_target(&self.pools.bytes);
    }

    /// Notes that `envelopes` and `bytes` of a peer's stay here.
    pub fn store(&mut self, session: SessionIndex, envelopes: u64, bytes: u64) {
        let granting = &mut self.accounts[session].granting;
        granting.envelopes.store(envelopes);
        granting.bytes.store(bytes);
    }

    /// Undoes [`Self::store`]. The pools see it at the next [`Self::refill`].
    pub fn release(&mut self, session: SessionIndex, envelopes: u64, bytes: u64) {
        let granting = &mut self.accounts[session].granting;
        granting.envelopes.release(envelopes);
        granting.bytes.release(bytes);
    }

    /// Whether any message of a peer's is still here.
    pub fn stores_any(&self, session: SessionIndex) -> bool {
        self.accounts[session].granting.envelopes.stored() > 0
    }

    /// Whether this end may store one more message to itself. Unless a receive is ready for it, this
    /// end gets no more of the pool than any other peer would (rules P3 and P5).
    pub fn allows_loopback(
        &self,
        delivery: &Delivery<S>,
        session: SessionIndex,
        matched: bool,
    ) -> bool {
        let (pool, envelopes) = (&self.pools.envelopes, &self.accounts[session].granting.envelopes);
        match matched {
            true => pool.free() > 0,
            false => envelopes.room(pool, delivery.peers().len(), pool.is_elastic()) > 0,
        }
    }

    pub fn store_loopback(&mut self, session: SessionIndex) {
        let envelopes = &mut self.accounts[session].granting.envelopes;
        envelopes.store(1);
        envelopes.settle(&mut self.pools.envelopes);
    }
}

/// The receives that wait.
impl<S: Storage> Credits<S> {
    #[inline]
    fn demand(&mut self, source: Option<SessionIndex>) -> &mut Demand {
        match source {
            Some(session) => &mut self.accounts[session].demand,
            None => &mut self.any_source,
        }
    }

    /// Returns how many posted receives name a peer.
    pub fn posted(&self, session: SessionIndex) -> u32 {
        self.accounts[session].demand.posted
    }

    #[inline]
    pub fn on_posted(&mut self, delivery: &mut Delivery<S>, source: Option<SessionIndex>) {
        let demand = self.demand(source);
        demand.posted += 1;
        if demand.posted > 1 {
            return;
        }
        if !self.starved.is_empty() {
            self.serve_awaited(delivery, source);
        }
        if let Some(session) = source {
            delivery.on_awaited(session);
        }
    }

    #[inline]
    pub fn on_unposted(&mut self, source: Option<SessionIndex>) {
        self.demand(source).posted -= 1;
    }

    /// Notes a probe that found nothing. For a while it counts as a receive that waits.
    pub fn on_probe(&mut self, delivery: &mut Delivery<S>, source: Option<SessionIndex>) {
        let (now, span) = (delivery.now(), 2 * delivery.clock().keepalive);
        let before = core::mem::replace(&mut self.demand(source).probed_until, now + span);
        if let Some(session) = source.filter(|_| before <= now) {
            delivery.on_new_work(session);
        }
        self.serve_awaited(delivery, source);
    }

    pub fn awaits_any_source(&self, now: Nanos) -> bool {
        self.any_source.waits(now)
    }

    /// Grants more to the starved peers that a new receive waits for (rule P5).
    #[cold]
    fn serve_awaited(&mut self, delivery: &mut Delivery<S>, source: Option<SessionIndex>) {
        let mut next = source.or(self.starved.front());
        while let Some(session) = next {
            next = source.is_none().then(|| self.starved.after(&self.accounts, session)).flatten();
            if self.accounts[session].starved {
                self.grant(delivery, session);
            }
        }
    }
}

/// Granting.
impl<S: Storage> Credits<S> {
    /// Opens a peer's accounts, when its first link has come up.
    pub fn on_met(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        let granting = &mut self.accounts[session].granting;
        granting.envelopes.open(&mut self.pools.envelopes, delivery.peers().len());
        granting.bytes.open(&mut self.pools.bytes, delivery.peers().len());
        self.queue_frame(delivery, session);
        self.refill(delivery, session);
    }

    pub fn on_ended(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        let account = &mut self.accounts[session];
        account.changed = false;
        account.granting.envelopes.close(&mut self.pools.envelopes);
        account.granting.bytes.close(&mut self.pools.bytes);
        self.refill(delivery, session);
    }

    /// Whether a peer has used enough of its credit to be granted more.
    #[inline]
    pub fn is_low(&self, session: SessionIndex) -> bool {
        let granting = &self.accounts[session].granting;
        granting.envelopes.is_low() || granting.bytes.is_low()
    }

    /// Brings a peer's accounts up to date, and passes on what that frees.
    pub fn refill(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        if delivery.is_loopback(session) {
            self.accounts[session].granting.envelopes.settle(&mut self.pools.envelopes);
        } else {
            self.grant(delivery, session);
        }
        self.serve_starved(delivery);
    }

    /// Grants a peer what it lacks and may have. Says whether it still waits for credit.
    fn grant(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) -> bool {
        let (now, account, pools) = (delivery.now(), &mut self.accounts[session], &mut self.pools);
        let awaited = account.demand.waits(now) || self.any_source.waits(now);
        let live = delivery.end(session).is_none();
        let wanted = if live { account.peer_wish.totals() } else { Pair::default() };
        let (peers, clock) = (delivery.peers().len(), delivery.clock());
        let since_last = now - account.granted_at;
        let mut granted = false;
        let Pair { envelopes, bytes } = &mut account.granting;
        for (granting, pool, wanted) in [
            (&mut *envelopes, &mut pools.envelopes, wanted.envelopes),
            (&mut *bytes, &mut pools.bytes, wanted.bytes),
        ] {
            // A peer that uses its credit up would cost a Credit frame for every few
            // messages, so it gets more at a time (rule P3).
            let is_modest = 2 * granting.target() <= pool.fair_part(peers);
            let is_hungry = granting.granted() > 0 && (is_modest || since_last < clock.tick);
            granted |=
                granting.refill(pool, peers, Plea { wanted, is_awaited: awaited, is_hungry });
        }
        if granted {
            account.granted_at = now;
        }
        let lacks_envelopes = wanted.envelopes > envelopes.granted();
        let starved = lacks_envelopes || wanted.bytes > bytes.granted();
        // Until the peer's last envelopes have come, it waits for the network and not for us.
        let exhausted = lacks_envelopes && awaited && envelopes.unused() == 0;
        account.exhausted_since = exhausted.then(|| account.exhausted_since.unwrap_or(now));
        account.exhaustion_reported &= exhausted;
        match (core::mem::replace(&mut account.starved, starved), starved) {
            (false, true) => self.starved.push_back(&mut self.accounts, session),
            (true, false) => self.starved.remove(&mut self.accounts, session),
            _ => {}
        }
        if granted {
            self.queue_frame(delivery, session);
        } else if exhausted {
            delivery.arm_timer(session);
        }
        starved
    }

    /// Serves starved peers in turn, until one cannot be served.
    fn serve_starved(&mut self, delivery: &mut Delivery<S>) {
        while let Some(session) = self.starved.front()
            && self.pools.envelopes.free() > 0
        {
            if self.grant(delivery, session) {
                self.starved.pop_front(&mut self.accounts);
                self.starved.push_back(&mut self.accounts, session);
                break;
            }
        }
    }

    /// Whether a peer has credit to hand back while another waits. It may have died (rule P6).
    fn is_recalled(&self, session: SessionIndex, now: Nanos) -> bool {
        let envelopes = &self.accounts[session].granting.envelopes;
        envelopes.unused() > envelopes.keep()
            && (!self.starved.is_empty() || now < self.starved_here_until)
    }

    /// Has the peers tested that sit on credit, at most once in an idle timeout.
    fn recall(&mut self, delivery: &mut Delivery<S>) {
        let now = delivery.now();
        if now < self.recall_at {
            return;
        }
        self.recall_at = now + delivery.clock().idle;
        let mut previous = None;
        while let Some(holder) = delivery.next_session(previous) {
            if self.is_recalled(holder, now) {
                delivery.arm_timer(holder);
            }
            previous = Some(holder);
        }
    }

    /// Notes that a send to this end itself has found no room, and will be tried again.
    pub fn on_loopback_refused(&mut self, delivery: &mut Delivery<S>) {
        let clock = delivery.clock();
        self.starved_here_until = clock.now + clock.idle + 2 * clock.keepalive;
        self.recall(delivery);
    }

    /// Returns when a peer's wait is to be reported. Idle peers hand credit back within the idle
    /// timeout, so only a longer one is exhaustion.
    pub fn exhaustion_due(&self, session: SessionIndex, clock: &Clock) -> Option<Nanos> {
        let account = &self.accounts[session];
        let since = account.exhausted_since.filter(|_| !account.exhaustion_reported)?;
        Some(since + 2 * clock.idle)
    }

    /// Takes a time in which this end was away out of a peer's wait, as no credit could come back in it.
    pub fn excuse_absence(&mut self, session: SessionIndex, away: Nanos, now: Nanos) {
        if let Some(since) = &mut self.accounts[session].exhausted_since {
            *since = since.saturating_add(away).min(now);
        }
    }

    /// Does what is due for a peer's credit. `sending` says that an envelope waits to leave for it.
    /// Says what credit still wants of the peer.
    pub fn on_timer(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        sending: bool,
    ) -> Want {
        let now = delivery.now();
        if self.accounts[session].starved && self.grant(delivery, session) {
            self.recall(delivery);
        }
        let overdue = self.exhaustion_due(session, delivery.clock()).is_some_and(|due| now >= due);
        let account = &mut self.accounts[session];
        if overdue {
            account.exhaustion_reported = true;
            delivery.took(Detour::Exhausted);
            delivery.notify_exhausted(session);
        }
        let idle = !sending && !delivery.is_active(session);
        if idle && account.spending.envelopes.hand_back() | account.spending.bytes.hand_back() {
            delivery.took(Detour::CreditHandedBack);
            self.queue_frame(delivery, session);
        }
        let account = &self.accounts[session];
        let is_waiting = account.exhausted_since.is_some() || account.demand.waits(now);
        if is_waiting || self.is_recalled(session, now) {
            Want::Answer
        } else if delivery.is_credit_outstanding(session, account.changed) {
            Want::Arrival
        } else {
            Want::Nothing
        }
    }
}

/// Reports.
impl<S: Storage> Credits<S> {
    /// Whether the embedder has been told that a peer cannot send.
    pub fn is_exhausted(&self, session: SessionIndex) -> bool {
        self.accounts[session].exhaustion_reported
    }

    /// Whether that is so of this source, or with `None` of any.
    pub fn blocks(&self, source: Option<SessionIndex>) -> bool {
        let mut starved = self.starved.iter(&self.accounts);
        starved.any(|peer| source.is_none_or(|source| source == peer) && self.is_exhausted(peer))
    }

    pub fn reserved(&self) -> Credit {
        self.pools.report(Pool::reserved)
    }

    pub fn describe(&self, session: SessionIndex, report: &mut PeerReport) {
        let granting = &self.accounts[session].granting;
        report.exhausted = self.is_exhausted(session);
        report.credit = self.available(session);
        report.granted = granting.report(Granting::unused);
        report.stored = granting.report(Granting::stored);
        report.reserved = granting.report(Granting::reserved);
    }
}

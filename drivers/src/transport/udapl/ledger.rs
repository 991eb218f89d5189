//! A rail's dispatchers for completions, and the work that each endpoint has outstanding.
//!
//! libdapl follows a pointer into the endpoint for each completion, even a freed one. So all work
//! is signalled and counted here, and the count says when an endpoint may go.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use slab::Slab;

use super::dat::*;
use super::device::Device;
use crate::transport::rdma::adapter::{Completion, Key, Outcome, Piece, Work};

/// The length of the first dispatcher.
const FIRST_LEN: u32 = 2048;

struct Dispatcher {
    handle: Handle,
    len: u32,
    reserved: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    New,
    Dialling,
    Accepting,
    Connected,
    Stopped,
}

#[derive(Default)]
pub(super) struct Account {
    /// `None` once its queue has been dropped.
    pub key: Option<Key>,
    pub handle: Option<Handle>,
    pub phase: Phase,
    /// When it dialled or accepted.
    pub began: Option<Instant>,
    /// The ids of posted work, oldest first, and whether a send's success is to be reported.
    pub sends: VecDeque<(u64, bool)>,
    pub receives: VecDeque<u64>,
    /// DAT takes no send before it has told us of the connection, though a receive may complete.
    pub held_sends: Vec<Work>,
    /// A dial has no receives until it is answered, so ending one need not wait for the provider.
    pub held_receives: Vec<(u64, Piece)>,
    /// Of the connection's event and the return of `dat_cr_accept`, one has come. Sends wait for both.
    pub half_accepted: bool,
    /// It has dialled, and received nothing yet. So the far end may still be accepting.
    pub unanswered: bool,
    /// Work has failed, so the endpoint starts no more.
    pub failed: bool,
    /// A receive was refused. libdapl would wait for its completion for ever.
    pub miscounted: bool,
    /// It is stopped, and will not touch memory again.
    pub quiet: bool,
    /// Its endpoint has been freed.
    pub closed: bool,
    /// How many reads the far end answers at once.
    pub far_reads: u32,
    /// Its dispatcher's place, and how much of that is its.
    share: (usize, u32),
}

impl Account {
    pub fn is_drained(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    dispatchers: Vec<Dispatcher>,
    pub accounts: Slab<Account>,
    /// What has been taken from the dispatchers, but not yet by the driver.
    pub ready: Vec<Completion>,
    /// Completions trigger the notification object.
    notifies: bool,
}

/// It holds the low half of the work's `id`, so that no completion is credited to other work.
pub(super) fn cookie(account: usize, is_receive: bool, id: u64) -> DAT_DTO_COOKIE {
    DAT_DTO_COOKIE { as_64: id << 32 | (account as u64) << 1 | u64::from(is_receive) }
}

impl Ledger {
    /// An account with `room` for so many completions, and the dispatcher that has that room.
    ///
    /// It grows by a new dispatcher, twice as long as the last. libdapl's `dat_evd_resize` swaps
    /// the completion queue from under the endpoints that use it.
    ///
    /// # Safety
    /// `cno` is the device's, and both outlive the dispatchers.
    pub unsafe fn open(
        &mut self,
        device: &Device,
        cno: Handle,
        key: Key,
        room: u32,
    ) -> io::Result<(usize, Handle)> {
        let place = self.dispatchers.iter().position(|it| it.reserved + room <= it.len);
        if place.is_none() {
            let len = self.dispatchers.last().map_or(FIRST_LEN, |last| last.len.saturating_mul(2));
            let len = len.min(device.facts.dispatcher_len).max(room);
            // SAFETY: the caller's promise.
            let handle = unsafe { device.ia.dispatcher(len, cno, DAT_EVD_DTO_FLAG) }?;
            if !self.notifies {
                // SAFETY: it is live.
                unsafe { dat_evd_disable(handle) };
            }
            self.dispatchers.push(Dispatcher { handle, len, reserved: 0 });
        }
        let place = place.unwrap_or(self.dispatchers.len() - 1);
        self.dispatchers[place].reserved += room;
        let account = Account { key: Some(key), share: (place, room), ..Account::default() };
        Ok((self.accounts.insert(account), self.dispatchers[place].handle))
    }

    /// Removes an account once both its queue and its endpoint are gone.
    pub fn tidy(&mut self, account: usize) {
        if self.accounts[account].closed && self.accounts[account].key.is_none() {
            let (place, room) = self.accounts.remove(account).share;
            self.dispatchers[place].reserved -= room;
        }
    }

    /// Whether completions should trigger the notification object, which costs an interrupt for each.
    #[inline]
    pub fn notify(&mut self, notifies: bool) -> bool {
        if std::mem::replace(&mut self.notifies, notifies) == notifies {
            return true;
        }
        let change = if notifies { dat_evd_enable } else { dat_evd_disable };
        // SAFETY: they are live.
        let done = self.dispatchers.iter().all(|it| unsafe { change(it.handle) }.is_ok());
        self.notifies &= done;
        done
    }

    /// Empties the dispatchers. That ends, as nothing is posted meanwhile.
    #[inline]
    pub fn collect(&mut self) {
        let mut event = DAT_EVENT::default();
        for place in 0..self.dispatchers.len() {
            let Dispatcher { handle, reserved, .. } = self.dispatchers[place];
            // SAFETY: it is live.
            while reserved > 0 && unsafe { event.dequeue(handle) } {
                self.enter(&event);
            }
        }
    }

    #[inline]
    fn enter(&mut self, event: &DAT_EVENT) -> Option<()> {
        // A failed receive may come as an event of the extension too.
        let is_extended = event.event_number == DAT_IB_DTO_EVENT;
        (is_extended || event.event_number == DAT_DTO_COMPLETION_EVENT).then_some(())?;
        // SAFETY: both kinds carry this.
        let transfer = unsafe { event.event_data.dto_completion_event_data };
        // SAFETY: every post sets this field of its cookie.
        let cookie = unsafe { transfer.user_cookie.as_64 };
        let account = self.accounts.get_mut((cookie as u32 >> 1) as usize)?;
        let received = match event.extension_type() {
            Some(DAT_IB_RDMA_WRITE_IMMED_DATA) => Outcome::Written,
            _ => Outcome::Received(transfer.transfered_length),
        };
        let ((id, signalled), outcome) = match cookie & 1 {
            0 => (account.sends.pop_front()?, Outcome::Done),
            _ => ((account.receives.pop_front()?, true), received),
        };
        account.failed |= transfer.status != DAT_DTO_SUCCESS;
        account.unanswered &= cookie & 1 == 0 || account.failed;
        let failed = transfer.status != DAT_DTO_SUCCESS || id as u32 != (cookie >> 32) as u32;
        (signalled || failed).then_some(())?;
        let outcome = if failed { Outcome::Failed } else { outcome };
        self.ready.push(Completion { id, key: Some(account.key?), outcome });
        Some(())
    }

    /// A stopped endpoint will not touch memory again, so whatever it has not completed has failed.
    pub fn write_off(&mut self, account: usize) {
        let account = &mut self.accounts[account];
        account.quiet = true;
        let ids = (account.sends.drain(..).map(|(id, _)| id))
            .chain(account.held_sends.drain(..).map(|work| work.id))
            .chain(account.receives.drain(..))
            .chain(account.held_receives.drain(..).map(|(id, _)| id));
        let key = account.key;
        let failures = ids.map(|id| Completion { id, key, outcome: Outcome::Failed });
        self.ready.extend(failures.filter(|_| key.is_some()));
    }

    /// # Safety
    /// No endpoint uses the dispatchers.
    pub unsafe fn close(&mut self) {
        for dispatcher in self.dispatchers.drain(..) {
            // SAFETY: the caller's promise.
            unsafe { dat_evd_free(dispatcher.handle) };
        }
    }
}

//! Ending an endpoint, in a thread of its own.
//!
//! No call for it is safe in an event loop. On a cut rail the cma provider waits a quarter of a
//! second for the far end. And libdapl spins until every receive is flushed, which a dead adapter never does.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::address::Provider;
use super::dat::*;
use super::endpoint::Endpoint;
use super::ledger::Account;
use super::site::{Site, wait_for};
use super::switchboard::PATIENCE;

/// How long the provider's thread gets to finish a disconnection that it has begun.
const SETTLE: Duration = Duration::from_millis(200);

/// How long the far end's `dat_cr_accept` gets to return, once the connection is made.
const ACCEPTING: Duration = Duration::from_secs(1);

/// How long flushed work gets to complete.
const DRAIN: Duration = Duration::from_millis(20);

pub(super) struct Retiree<'a> {
    pub site: &'a Site,
    /// It is stopped and has no route, so it is ours alone.
    pub endpoint: Endpoint,
}

impl Retiree<'_> {
    pub fn retire(&self, is_accepting: &AtomicBool) {
        wait_for(Duration::MAX, || !is_accepting.load(Ordering::SeqCst));
        self.let_the_far_end_accept();
        // Once work has failed, a receive may have been posted too late to be flushed. Disconnecting
        // would spin on it, if the provider's thread is halfway through doing the same.
        if self.look(|account| account.failed) && !self.drains(Duration::ZERO) {
            wait_for(SETTLE, || self.state() == DAT_EP_STATE_DISCONNECTED);
        }
        let is_dead = self.site.device().query().is_err();
        let is_sound = !is_dead && !self.look(|account| account.miscounted);
        let is_freed = is_sound && self.free();
        if !is_freed {
            tracing::debug!("a DAT endpoint cannot be freed");
            mem::forget(self.site.zone.clone());
        }
        // One that was never disconnected may still be at work. The driver then revokes its keys.
        if is_dead || is_sound {
            self.quieten();
        }
        let mut ledger = self.site.ledger();
        // The account of one that lives on stays, so that no other is credited with its completions.
        ledger.accounts[self.endpoint.account].closed = is_freed;
        ledger.tidy(self.endpoint.account);
    }

    /// The cma provider loses a queue pair when it accepts a dial that has been withdrawn. And
    /// `dat_cr_accept` writes to its request last of all, which the provider's thread has freed if the
    /// connection has ended by then. So a dial stands until the far end has sent something, which it
    /// does only after that call, or until it has had ample time.
    fn let_the_far_end_accept(&self) {
        let began = Instant::now();
        let must_go = || self.site.closing.load(Ordering::SeqCst) && began.elapsed() >= SETTLE;
        wait_for(PATIENCE + PATIENCE / 2, || {
            self.state() != DAT_EP_STATE_ACTIVE_CONNECTION_PENDING || must_go()
        });
        wait_for(ACCEPTING, || {
            !self.look(|account| account.unanswered)
                || self.state() != DAT_EP_STATE_CONNECTED
                || must_go()
        });
    }

    fn free(&self) -> bool {
        let ep = self.endpoint.handle;
        // This breaks the connection and flushes, like an abrupt one, but does not wait for the far end.
        // On iWARP either kind is an orderly close, which an adapter may finish before it flushes.
        // SAFETY: it is live.
        unsafe { dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG) };
        let is_drained = self.drains(DRAIN);
        // SAFETY: it is live until it is freed, and no completion of its is left by then.
        unsafe {
            dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG);
            if !is_drained && self.site.device().facts.provider == Provider::Cma {
                // Of cma's calls, only this one flushes a queue pair before it destroys it.
                dat_ep_reset(ep);
            }
            self.look(|_| ());
            let is_freed = dat_ep_free(ep).is_ok();
            self.look(|_| ());
            is_freed
        }
    }

    /// Says whether all its work completes within `limit`. If some failed, it is then quiet.
    fn drains(&self, limit: Duration) -> bool {
        let is_drained = wait_for(limit, || self.look(Account::is_drained));
        if is_drained && self.look(|account| account.failed) {
            self.quieten();
        }
        is_drained
    }

    fn state(&self) -> u32 {
        let mut state = DAT_EP_STATE_UNCONNECTED;
        // SAFETY: it is live.
        unsafe { dat_ep_get_status(self.endpoint.handle, &mut state, &mut 0, &mut 0) };
        state
    }

    /// Its account, after all completions have been taken. The driver is woken for them.
    fn look<T>(&self, at: impl FnOnce(&Account) -> T) -> T {
        let mut ledger = self.site.ledger();
        let before = ledger.ready.len();
        ledger.collect();
        if ledger.ready.len() > before {
            self.site.mailbox.ring();
        }
        at(&ledger.accounts[self.endpoint.account])
    }

    fn quieten(&self) {
        let mut ledger = self.site.ledger();
        if !ledger.accounts[self.endpoint.account].quiet {
            ledger.write_off(self.endpoint.account);
            self.site.quietened.notify_all();
            self.site.mailbox.ring();
        }
    }
}

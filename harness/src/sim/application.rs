//! The simulated application, which makes calls on its engine and has the checker judge the results.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rerail_core::{CallError, Claim, Message, PeerId, Selector, SendFlags, Span, Storage};

use super::driver::Driver;
use super::host::{Host, log};
use super::outcome::Mark;
use super::peers::{Peers, check_refusal};
use super::scenario::{Lie, Receive, Request, Send};
use super::time::{Nanos, nanos};
use super::violation::{Checked, ensure};

/// A message that has been claimed, and is to be received at `due`.
#[derive(Clone, Copy, Debug)]
struct PendingClaim {
    due: Nanos,
    /// This is `None` only under [`Lie::LooseClaim`].
    claim: Option<Claim>,
    message: usize,
    receive: Receive,
}

/// A method that returns a `bool` returns false if its call found a table full, and must be made again.
pub(super) struct Application {
    contexts: BTreeSet<u32>,
    claims: VecDeque<PendingClaim>,
}

fn selector(from: Option<PeerId>, receive: Receive) -> Selector {
    let mut selector =
        Selector::any_source(receive.tag).context(receive.context).ignore(receive.ignore);
    (selector.source, selector.rdma) = (from, !receive.no_rdma);
    selector
}

impl Application {
    pub fn new() -> Self {
        Self { contexts: BTreeSet::from([0]), claims: VecDeque::new() }
    }

    /// Makes one call of a scenario. A call for a peer that cannot be added is dropped.
    pub fn call<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        driver: &mut Driver,
        request: Request,
    ) -> Checked<bool> {
        match request {
            Request::Send(send) => {
                if let Some(to) = peers.id_of(host, send.to)? {
                    return self.send(host, peers, driver, to, send);
                }
            }
            Request::Receive(receive) => {
                // The last slot is kept for the simulator's own receives, so that no order of
                // calls can block them.
                let slots = host.env.scenario.capacities(host.peer).0;
                if host.engine.usage().receives + 1 >= slots {
                    return Ok(false);
                }
                match receive.from.map(|from| peers.id_of(host, from)).transpose()? {
                    Some(None) => {}
                    source => return self.receive(host, peers, source.flatten(), receive),
                }
            }
            Request::Close(peer, timeout) => peers.close(host, peer, timeout)?,
            Request::Probe(receive) => self.probe(host, peers, receive, None)?,
            Request::Claim(receive, hold) => self.probe(host, peers, receive, Some(hold))?,
            Request::CancelSend(back) => cancel_send(host, back)?,
            Request::CancelReceive(back) => cancel_receive(host, back)?,
            Request::RemoveContext(context) => self.remove_context(host, context)?,
            Request::Remove(peer, timeout) => {
                if let Some(id) = peers.id_of(host, peer)? {
                    peers.remove(host, id, timeout)?;
                }
            }
            Request::Add(peer) => peers.add(host, peer),
        }
        Ok(true)
    }

    /// Adds a context that a call needs, after checking that the engine refuses calls without it.
    fn ensure_context<S: Storage>(&mut self, host: &mut Host<S>, context: u32) -> Checked {
        if self.contexts.insert(context) {
            let probed = host.engine.probe(Selector::any_source(0).context(context));
            let added = host.engine.add_context(context);
            let as_expected = probed == Err(CallError::UnknownContext) && added.is_ok();
            ensure!(as_expected, Order, "context {context}: {probed:?}, {added:?}");
            let any = Receive { context, ignore: u64::MAX, ..Receive::default() };
            let has_message = host.env.checker.has_unmatched(host.process, any);
            host.env.stats.mark_if(has_message, Mark::ContextLate);
        }
        Ok(())
    }

    fn remove_context<S: Storage>(&mut self, host: &mut Host<S>, context: u32) -> Checked {
        let known = context != 0 && self.contexts.remove(&context);
        let removed = host.engine.remove_context(context);
        ensure!(removed.is_ok() == known, Order, "removing context {context} gives {removed:?}");
        host.env.stats.mark_if(known, Mark::ContextRemoved);
        Ok(())
    }

    fn send<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        driver: &mut Driver,
        to: PeerId,
        send: Send,
    ) -> Checked<bool> {
        self.ensure_context(host, send.context)?;
        let mut message = Message::new(to, send.tag).context(send.context).flags(send.flags);
        message.data = send.data;
        let (remote, buffer) = (peers.remote(host, to), host.env.checker.next_send_buffer());
        if send.flags.contains(SendFlags::COPIED)
            && let Some(frame) = driver.reserve_inline(host, message, send.len)?
        {
            log!(host, "calls {send:?} inline with {buffer:?}");
            host.env.checker.on_send(host.process, remote, None, send)?;
            driver.post_inline(host, &frame, Span { buffer, offset: 0, len: send.len })?;
            return Ok(true);
        }
        match host.engine.send(message, buffer, send.len) {
            Ok(id) => host.env.checker.on_send(host.process, remote, Some(id), send)?,
            Err(error) => return check_refusal(host, Some(remote), error),
        }
        log!(host, "calls {send:?} with {buffer:?}");
        Ok(true)
    }

    pub fn receive<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        from: Option<PeerId>,
        receive: Receive,
    ) -> Checked<bool> {
        self.ensure_context(host, receive.context)?;
        let remote = from.map(|from| peers.remote(host, from));
        let buffer = host.env.checker.next_receive_buffer();
        match host.engine.receive(selector(from, receive), buffer, receive.capacity) {
            Ok(id) => host.env.checker.on_receive(host.process, remote, id, receive),
            Err(error) => {
                if !matches!(error, CallError::Full(_)) {
                    host.env.checker.check_probe(host.process, remote, receive, None)?;
                }
                return check_refusal(host, remote, error);
            }
        }
        log!(host, "calls {receive:?} with {buffer:?}");
        Ok(true)
    }

    /// Probes for a message. With a time to `hold` the message for, it claims the message instead.
    fn probe<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        receive: Receive,
        hold: Option<Duration>,
    ) -> Checked {
        let from = match receive.from.map(|from| peers.id_of(host, from)).transpose()? {
            Some(None) => return Ok(()),
            source => source.flatten(),
        };
        self.ensure_context(host, receive.context)?;
        let (remote, selector) =
            (from.map(|from| peers.remote(host, from)), selector(from, receive));
        let result = if hold.is_some() && !host.env.lies(Lie::LooseClaim) {
            host.engine.claim(selector).map(|found| found.map(|(claim, got)| (Some(claim), got)))
        } else {
            host.engine.probe(selector).map(|found| found.map(|got| (None, got)))
        };
        log!(host, "probes {receive:?}: {result:?}");
        let found = result.unwrap_or_default();
        let shown = found.map(|(_, got)| (peers.remote(host, got.source), got));
        let message = host.env.checker.check_probe(host.process, remote, receive, shown)?;
        if let Err(error) = result {
            return check_refusal(host, remote, error).map(drop);
        }
        host.env.stats.mark(if found.is_some() { Mark::ProbeHit } else { Mark::ProbeMissed });
        if let (Some(hold), Some(message), Some((claim, _))) = (hold, message, found) {
            host.env.stats.mark(Mark::Claimed);
            host.env.checker.on_claim(host.process, message);
            let due = host.env.now() + nanos(hold);
            self.claims.push_back(PendingClaim { due, claim, message, receive });
        }
        Ok(())
    }

    /// Returns when the oldest claimed message is to be received.
    #[inline]
    pub fn next_claim(&self) -> Option<Nanos> {
        self.claims.front().map(|pending| pending.due)
    }

    /// Receives the oldest claimed message if that is due, and returns whether it did.
    pub fn receive_claimed<S: Storage>(&mut self, host: &mut Host<S>) -> Checked<bool> {
        let due = self.claims.front().filter(|pending| pending.due <= host.env.now());
        let Some(&PendingClaim { claim: Some(claim), message, receive, .. }) = due else {
            return Ok(false);
        };
        let buffer = host.env.checker.next_receive_buffer();
        let id = match host.engine.receive_claimed(claim, buffer, receive.capacity) {
            Ok(id) => id,
            Err(error) => return check_refusal(host, None, error),
        };
        self.claims.pop_front();
        host.env.checker.on_receive_claimed(host.process, id, receive, message);
        let again = host.engine.receive_claimed(claim, buffer, receive.capacity);
        ensure!(again == Err(CallError::UnknownClaim), Once, "{claim:?} is received twice");
        Ok(true)
    }
}

fn cancel_send<S: Storage>(host: &mut Host<S>, back: usize) -> Checked {
    let Some((send, id)) = host.env.checker.recent_send(host.process, back) else { return Ok(()) };
    let cancelled = host.engine.cancel_send(id) || host.env.lies(Lie::FalseCancel);
    log!(host, "cancels {id:?}: {cancelled}");
    host.env.stats.mark(if cancelled { Mark::SendCancelled } else { Mark::CancelTooLate });
    if cancelled { host.env.checker.on_send_cancelled(send) } else { Ok(()) }
}

fn cancel_receive<S: Storage>(host: &mut Host<S>, back: usize) -> Checked {
    let Some((receive, id)) = host.env.checker.recent_receive(host.process, back) else {
        return Ok(());
    };
    let cancelled = host.engine.cancel_receive(id);
    log!(host, "cancels {id:?}: {cancelled}");
    host.env.stats.mark(if cancelled { Mark::ReceiveCancelled } else { Mark::CancelTooLate });
    host.env.checker.on_cancel_receive(receive, cancelled)
}

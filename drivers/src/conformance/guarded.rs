//! Raw buffers between guard bytes, which are overwritten as soon as their requests end.

use std::ptr::NonNull;

use rerail_core::{Envelope, Message, Selector};

use super::rig::{Rig, Verdict, cannot, ensure, intact, pattern};
use crate::Request;

/// The bytes on each side. The odd number leaves the buffer unaligned.
const GUARD: usize = 131;
const UNTOUCHED: u8 = 0xa5;

pub(super) struct Guarded(NonNull<[u8]>);

impl Guarded {
    fn new(bytes: &[u8]) -> Self {
        let guarded = [&[UNTOUCHED; GUARD], bytes, &[UNTOUCHED; GUARD]].concat();
        Self(Box::leak(guarded.into_boxed_slice()).into())
    }

    fn start(&self) -> *mut u8 {
        self.0.cast::<u8>().as_ptr().wrapping_add(GUARD)
    }

    /// For a buffer whose request has ended.
    fn whole(&mut self) -> &mut [u8] {
        // SAFETY: it is ours, and no longer lent.
        unsafe { self.0.as_mut() }
    }

    /// Checks the guards, returns what is between them, and overwrites that.
    fn reclaim(&mut self) -> Verdict<Vec<u8>> {
        let (before, rest) = self.whole().split_at_mut(GUARD);
        let (bytes, after) = rest.split_at_mut(rest.len() - GUARD);
        let untouched = before.iter().chain(&*after).all(|&byte| byte == UNTOUCHED);
        ensure!(untouched, "bytes beside a buffer of {} were written", bytes.len());
        let held = bytes.to_vec();
        bytes.fill(UNTOUCHED);
        Ok(held)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the endpoints that it was lent to are gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A message between raw buffers. Each request is here, with the place of its buffer, until it has ended.
pub(super) struct RawTransfer {
    ends: (usize, usize),
    tag: u64,
    pub send: Option<(Request<()>, usize)>,
    pub receive: Option<(Request<Envelope>, usize)>,
    /// Its requests may end with an error.
    pub may_fail: bool,
}

impl RawTransfer {
    pub fn start(rig: &mut Rig, from: usize, to: usize, len: usize) -> Verdict<Self> {
        let (tag, place) = (rig.next_tag(), rig.lent.len());
        rig.lent.extend([Guarded::new(&pattern(tag, len)), Guarded::new(&vec![0; len])]);
        let (source, target) = (rig.lent[place].start(), rig.lent[place + 1].start());
        let message = Message::new(rig.peer(from, to)?, tag);
        let selector = Selector::new(rig.peer(to, from)?, tag);
        // SAFETY: the rig keeps the buffer for longer than the endpoint, and we use it only once the request has ended.
        let receive = unsafe { rig[to].receive_raw(selector, target, len) };
        // SAFETY: the same.
        let send = unsafe { rig[from].send_raw(message, source, len) };
        Ok(Self {
            ends: (from, to),
            tag,
            send: Some((send.map_err(cannot("send"))?, place)),
            receive: Some((receive.map_err(cannot("receive"))?, place + 1)),
            may_fail: false,
        })
    }

    /// Reclaims the buffer of each request that is complete, or whose endpoint has been dropped.
    /// Says whether both are.
    pub fn advance(&mut self, rig: &mut Rig) -> Verdict<bool> {
        let (from, to) = self.ends;
        let ended = rig.ends[from].as_ref();
        if let Some((send, place)) =
            self.send.take_if(|send| ended.is_none_or(|end| end.is_complete(&send.0)))
        {
            let result = rig.ends[from].as_mut().map(|end| end.wait(send).result);
            let bytes = rig.lent[place].reclaim()?;
            ensure!(intact(self.tag, &bytes).is_ok(), "the buffer of a send was written");
            result.filter(|_| !self.may_fail).transpose().map_err(cannot("complete a send"))?;
        }
        let ended = rig.ends[to].as_ref();
        if let Some((receive, place)) =
            self.receive.take_if(|receive| ended.is_none_or(|end| end.is_complete(&receive.0)))
        {
            let result = rig.ends[to].as_mut().map(|end| end.wait(receive).result);
            let bytes = rig.lent[place].reclaim()?;
            match result {
                Some(Ok(_)) => intact(self.tag, &bytes)?,
                Some(Err(error)) if !self.may_fail => Err(cannot("complete a receive")(error))?,
                _ => {}
            }
        }
        Ok(self.send.is_none() && self.receive.is_none())
    }

    /// Polls until both requests have ended, or `enough` holds. Says whether they have ended.
    pub fn run(&mut self, rig: &mut Rig, enough: impl Fn(&Rig) -> bool) -> Verdict<bool> {
        let mut ended = Ok(false);
        rig.until("a message between raw buffers", |rig| {
            ended = self.advance(rig);
            ended != Ok(false) || enough(rig)
        })?;
        ended
    }
}

/// Checks that nothing has written to a buffer since it was reclaimed, as all must have been.
pub(super) fn check_reclaimed(rig: &mut Rig) -> Verdict {
    rig.linger();
    for buffer in &mut rig.lent {
        let untouched = buffer.whole().iter().all(|&byte| byte == UNTOUCHED);
        ensure!(untouched, "a buffer was written after its request had ended");
    }
    Ok(())
}

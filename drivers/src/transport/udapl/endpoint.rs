//! The state of one DAT endpoint: how far it has connected, and the work that it has outstanding.

use std::collections::VecDeque;
use std::time::Instant;
use std::{io, mem};

use super::dat::*;
use crate::transport::rdma::adapter::{Operation, Outcome, Piece, Target, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    New,
    Dialling,
    Accepting,
    Connected,
    Stopped,
}

/// The value that comes back with the completion of a post.
///
/// It holds the low half of the work's id, so that no completion is credited to other work.
#[derive(Clone, Copy)]
pub(super) struct Cookie(u64);

impl Cookie {
    fn new(endpoint: usize, is_receive: bool, id: u64) -> Self {
        Self(id << 32 | (endpoint as u64) << 1 | u64::from(is_receive))
    }

    #[inline]
    pub fn of(completion: &DAT_DTO_COMPLETION_EVENT_DATA) -> Self {
        // SAFETY: every post sets this field of the union.
        Self(unsafe { completion.user_cookie.as_64 })
    }

    /// Returns the endpoint's index in its rail's tracker.
    pub fn endpoint(self) -> usize {
        (self.0 as u32 >> 1) as usize
    }

    fn is_receive(self) -> bool {
        self.0 & 1 == 1
    }

    fn is_for(self, id: u64) -> bool {
        id as u32 == (self.0 >> 32) as u32
    }

    fn to_dat(self) -> DAT_DTO_COOKIE {
        DAT_DTO_COOKIE { as_64: self.0 }
    }
}

pub(super) struct Endpoint {
    /// The handle is live until the phase is `Stopped`.
    handle: Handle,
    index: usize,
    phase: Phase,
    started_at: Option<Instant>,
    remote_max_reads: u8,
    /// Each posted send has its id, and whether its success is to be reported. The oldest is first.
    sends: VecDeque<(u64, bool)>,
    receives: VecDeque<u64>,
    /// DAT takes no send before it has reported the connection, though a receive may complete sooner.
    deferred_sends: Vec<Work>,
    /// A dial posts no receives until it is answered, so stopping it need not wait for the provider.
    deferred_receives: Vec<(u64, Piece)>,
    /// Either DAT's event has come or `dat_cr_accept` has returned. Sends wait for both.
    half_accepted: bool,
    awaits_first_receive: bool,
    has_failed: bool,
    has_refused_receive: bool,
    is_quiescent: bool,
}

/// Returns the number of segments, which is 0 for an empty piece, and the segment.
fn local_segment(piece: Piece) -> (i32, DAT_LMR_TRIPLET) {
    let Piece { address, len, key } = piece;
    let segment =
        DAT_LMR_TRIPLET { virtual_address: address, segment_length: len, lmr_context: key };
    (i32::from(len > 0), segment)
}

/// libdapl derives the status of a failed post from `errno`, which verbs does not set. If `errno`
/// were 0, it would report success.
fn preset_errno() {
    // SAFETY: the pointer is to this thread's own `errno`.
    unsafe { *libc::__errno_location() = libc::EIO };
}

/// Explains the status of a completion that has failed.
pub(super) fn describe_status(status: u32) -> String {
    let meaning = match status {
        DAT_DTO_SUCCESS => return "the provider has completed work out of order".into(),
        DAT_DTO_ERR_FLUSHED => return "the connection has ended, and its work was flushed".into(),
        DAT_DTO_ERR_TRANSPORT => "the far adapter does not acknowledge",
        DAT_DTO_ERR_RECEIVER_NOT_READY => "the far end has no free receives",
        DAT_DTO_ERR_REMOTE_ACCESS | DAT_DTO_ERR_REMOTE_RESPONDER => {
            "the far adapter has refused some work"
        }
        _ => "some work has failed",
    };
    format!("{meaning} (DAT completion status {status})")
}

impl Endpoint {
    /// # Safety
    /// `handle` must be a new endpoint that stays live until [`stop`](Self::stop) is called.
    pub unsafe fn new(handle: Handle, index: usize) -> Self {
        Self {
            handle,
            index,
            phase: Phase::New,
            started_at: None,
            remote_max_reads: 0,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            deferred_sends: Vec::new(),
            deferred_receives: Vec::new(),
            half_accepted: false,
            awaits_first_receive: false,
            has_failed: false,
            has_refused_receive: false,
            is_quiescent: false,
        }
    }

    pub fn is_dialling(&self) -> bool {
        self.phase == Phase::Dialling
    }

    /// Returns when the endpoint began to dial or to accept.
    pub fn started_at(&self) -> Option<Instant> {
        self.started_at
    }

    /// Returns how many RDMA reads the remote end serves at once.
    pub fn remote_max_reads(&self) -> u32 {
        self.remote_max_reads.into()
    }

    /// Returns whether the endpoint has dialled and received nothing yet. The remote end may then
    /// still be accepting.
    pub fn awaits_first_receive(&self) -> bool {
        self.awaits_first_receive
    }

    /// Returns whether some work has failed, after which the adapter starts no more.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Returns whether the post of a receive has failed. libdapl counts that receive all the same,
    /// and would wait for its completion for ever.
    pub fn has_refused_receive(&self) -> bool {
        self.has_refused_receive
    }

    /// Returns whether all posted work has completed.
    pub fn is_drained(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    /// Returns whether the endpoint is stopped, and will not touch memory again.
    pub fn is_quiescent(&self) -> bool {
        self.is_quiescent
    }

    pub fn start_dialling(&mut self) -> io::Result<()> {
        self.start(Phase::Dialling, 0)
    }

    pub fn start_accepting(&mut self, remote_max_reads: u8) -> io::Result<()> {
        self.start(Phase::Accepting, remote_max_reads)
    }

    fn start(&mut self, phase: Phase, remote_max_reads: u8) -> io::Result<()> {
        if self.phase != Phase::New {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        (self.started_at, self.remote_max_reads) = (Some(Instant::now()), remote_max_reads);
        self.awaits_first_receive = phase == Phase::Dialling;
        self.enter(phase)
    }

    /// Handles a notice that the connection is established. Only a dialler learns `remote_max_reads` here.
    pub fn on_established(&mut self, remote_max_reads: u8) -> io::Result<()> {
        match self.phase {
            Phase::Dialling => self.remote_max_reads = remote_max_reads,
            Phase::Accepting if mem::replace(&mut self.half_accepted, true) => {}
            _ => return Ok(()),
        }
        self.enter(Phase::Connected)
    }

    /// Changes the phase, and posts the deferred work that the new one allows.
    fn enter(&mut self, phase: Phase) -> io::Result<()> {
        self.phase = phase;
        let receives = mem::take(&mut self.deferred_receives);
        let sends = mem::take(&mut self.deferred_sends);
        // SAFETY: the callers whose work was deferred keep its memory valid until it completes.
        unsafe { self.post_receives(&receives).and_then(|()| self.post(&sends)) }
    }

    /// Refuses all further work. Returns whether the provider may have been given any.
    pub fn stop(&mut self) -> bool {
        !matches!(mem::replace(&mut self.phase, Phase::Stopped), Phase::New | Phase::Dialling)
    }

    /// Marks a stopped endpoint as quiescent. Returns the ids of the work that will now never complete.
    pub fn quiesce(&mut self) -> impl Iterator<Item = u64> {
        self.is_quiescent = true;
        (self.sends.drain(..).map(|(id, _)| id))
            .chain(self.deferred_sends.drain(..).map(|work| work.id))
            .chain(self.receives.drain(..))
            .chain(self.deferred_receives.drain(..).map(|(id, _)| id))
    }

    /// Posts sends, or defers them until the endpoint is connected.
    ///
    /// # Safety
    /// The memory must stay valid, as [`Adapter::post`](crate::transport::rdma::adapter::Adapter::post) requires.
    #[inline]
    pub unsafe fn post(&mut self, work: &[Work]) -> io::Result<()> {
        match self.phase {
            Phase::Connected => {}
            Phase::Stopped => return Err(io::ErrorKind::NotConnected.into()),
            _ => {
                self.deferred_sends.extend_from_slice(work);
                return Ok(());
            }
        }
        preset_errno();
        for work in work {
            // SAFETY: the endpoint is not stopped, and the caller keeps the memory valid.
            unsafe { self.post_one(work) }.check("a DAT post")?;
            self.sends.push_back((work.id, work.signalled));
        }
        Ok(())
    }

    /// # Safety
    /// The endpoint must not be stopped, and the work's memory must stay valid until it completes.
    #[inline]
    unsafe fn post_one(&self, work: &Work) -> Status {
        let (ep, flags) = (self.handle, DAT_COMPLETION_DEFAULT_FLAG);
        let cookie = Cookie::new(self.index, false, work.id).to_dat();
        let (segments, mut local) = local_segment(work.piece);
        let local = &raw mut local;
        let remote = |target: Target| DAT_RMR_TRIPLET {
            virtual_address: target.address,
            segment_length: work.piece.len,
            rmr_context: target.key,
        };
        // SAFETY: the caller guarantees the endpoint and the memory. The extension's arguments are
        // those of the macro `dat_ib_post_rdma_write_immed`.
        unsafe {
            match work.operation {
                Operation::Send => dat_ep_post_send(ep, segments, local, cookie, flags),
                Operation::Read { from } => {
                    dat_ep_post_rdma_read(ep, segments, local, cookie, &remote(from), flags)
                }
                Operation::Write { to, immediate: false } => {
                    dat_ep_post_rdma_write(ep, segments, local, cookie, &remote(to), flags)
                }
                Operation::Write { to, immediate: true } => {
                    let (op, to) = (DAT_IB_RDMA_WRITE_IMMED_OP as DAT_EXTENDED_OP, remote(to));
                    dat_extension_op(ep, op, segments, local, cookie, &raw const to, 0u32, flags)
                }
            }
        }
    }

    /// Posts receives, or defers them until the endpoint accepts or its dial is answered.
    ///
    /// # Safety
    /// The memory must stay valid, as for [`post`](Self::post).
    #[inline]
    pub unsafe fn post_receives(&mut self, pieces: &[(u64, Piece)]) -> io::Result<()> {
        match self.phase {
            Phase::Accepting | Phase::Connected => {}
            Phase::Stopped => return Err(io::ErrorKind::NotConnected.into()),
            _ => {
                self.deferred_receives.extend_from_slice(pieces);
                return Ok(());
            }
        }
        preset_errno();
        for &(id, piece) in pieces {
            let cookie = Cookie::new(self.index, true, id).to_dat();
            let ((segments, mut local), flags) =
                (local_segment(piece), DAT_COMPLETION_DEFAULT_FLAG);
            // SAFETY: the endpoint is not stopped, and the caller keeps the memory valid.
            unsafe { dat_ep_post_recv(self.handle, segments, &mut local, cookie, flags) }
                .check("dat_ep_post_recv")
                .inspect_err(|_| self.has_refused_receive = true)?;
            self.receives.push_back(id);
        }
        Ok(())
    }

    /// Retires the oldest send or receive. Returns its id and its outcome, if those are to be reported.
    /// `is_write` says that an RDMA write with immediate data used up the receive.
    #[inline]
    pub fn on_completion(
        &mut self,
        completion: &DAT_DTO_COMPLETION_EVENT_DATA,
        is_write: bool,
    ) -> Option<(u64, Outcome)> {
        let cookie = Cookie::of(completion);
        let ((id, signalled), outcome) = if cookie.is_receive() {
            let len = completion.transfered_length;
            let outcome = if is_write { Outcome::Written } else { Outcome::Received(len) };
            ((self.receives.pop_front()?, true), outcome)
        } else {
            (self.sends.pop_front()?, Outcome::Done)
        };
        self.has_failed |= completion.status != DAT_DTO_SUCCESS;
        self.awaits_first_receive &= !cookie.is_receive() || self.has_failed;
        if completion.status != DAT_DTO_SUCCESS || !cookie.is_for(id) {
            return Some((id, Outcome::Failed(completion.status)));
        }
        signalled.then_some((id, outcome))
    }
}

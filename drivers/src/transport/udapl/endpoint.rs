//! Posting to a DAT endpoint.

use std::{io, mem};

use super::dat::*;
use super::ledger::{Account, Phase, cookie};
use crate::transport::rdma::adapter::{Operation, Piece, Work};

/// An endpoint and the place of its account.
#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub handle: Handle,
    pub account: usize,
}

fn local(piece: Piece) -> (i32, DAT_LMR_TRIPLET) {
    let Piece { address, len, key } = piece;
    (
        i32::from(len > 0),
        DAT_LMR_TRIPLET { virtual_address: address, segment_length: len, lmr_context: key },
    )
}

/// libdapl makes the status of a failed post from `errno`, which verbs does not set. With 0 it would report success.
fn presume_error() {
    // SAFETY: it is this thread's.
    unsafe { *libc::__errno_location() = libc::EIO };
}

impl Endpoint {
    /// Posts sends, or holds them until it is connected.
    ///
    /// # Safety
    /// `account` is its own, and the memory is as [`Adapter::post`](crate::transport::rdma::adapter::Adapter::post) asks.
    #[inline]
    pub unsafe fn post(self, account: &mut Account, work: &[Work]) -> io::Result<()> {
        match account.phase {
            Phase::Connected => {}
            Phase::Stopped => return Err(io::ErrorKind::NotConnected.into()),
            _ => {
                account.held_sends.extend_from_slice(work);
                return Ok(());
            }
        }
        let (ep, flags) = (self.handle, DAT_COMPLETION_DEFAULT_FLAG);
        presume_error();
        for work in work {
            let cookie = cookie(self.account, false, work.id);
            let (pieces, mut local) = local(work.piece);
            let remote = |address, key| DAT_RMR_TRIPLET {
                virtual_address: address,
                segment_length: work.piece.len,
                rmr_context: key,
            };
            // SAFETY: it is not stopped, so it is live. The extension's arguments are those of
            // the macro `dat_ib_post_rdma_write_immed`.
            let status = unsafe {
                match work.operation {
                    Operation::Send => dat_ep_post_send(ep, pieces, &mut local, cookie, flags),
                    Operation::Read { from } => {
                        let from = remote(from.address, from.key);
                        dat_ep_post_rdma_read(ep, pieces, &mut local, cookie, &from, flags)
                    }
                    Operation::Write { to, immediate: false } => {
                        let to = remote(to.address, to.key);
                        dat_ep_post_rdma_write(ep, pieces, &mut local, cookie, &to, flags)
                    }
                    Operation::Write { to, immediate: true } => {
                        let (op, to) = (
                            DAT_IB_RDMA_WRITE_IMMED_OP as DAT_EXTENDED_OP,
                            remote(to.address, to.key),
                        );
                        dat_extension_op(
                            ep,
                            op,
                            pieces,
                            &raw mut local,
                            cookie,
                            &raw const to,
                            0u32,
                            flags,
                        )
                    }
                }
            };
            status.check("a DAT post")?;
            account.sends.push_back((work.id, work.signalled));
        }
        Ok(())
    }

    /// Posts receives, or holds them until it accepts or its dial is answered.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    #[inline]
    pub unsafe fn post_receives(
        self,
        account: &mut Account,
        pieces: &[(u64, Piece)],
    ) -> io::Result<()> {
        match account.phase {
            Phase::Accepting | Phase::Connected => {}
            Phase::Stopped => return Err(io::ErrorKind::NotConnected.into()),
            _ => {
                account.held_receives.extend_from_slice(pieces);
                return Ok(());
            }
        }
        presume_error();
        for &(id, piece) in pieces {
            let (cookie, flags) = (cookie(self.account, true, id), DAT_COMPLETION_DEFAULT_FLAG);
            let (pieces, mut local) = local(piece);
            // SAFETY: it is not stopped, so it is live.
            unsafe { dat_ep_post_recv(self.handle, pieces, &mut local, cookie, flags) }
                .check("dat_ep_post_recv")
                .inspect_err(|_| account.miscounted = true)?;
            account.receives.push_back(id);
        }
        Ok(())
    }

    /// Moves on to a `phase`, and posts what may now be posted. `account` must be its own.
    pub fn advance(self, account: &mut Account, phase: Phase) -> io::Result<()> {
        account.phase = phase;
        let (receives, sends) =
            (mem::take(&mut account.held_receives), mem::take(&mut account.held_sends));
        // SAFETY: the promise that was made when they were held.
        unsafe { self.post_receives(account, &receives).and_then(|()| self.post(account, &sends)) }
    }
}

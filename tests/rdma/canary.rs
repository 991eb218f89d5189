//! Memory that shows whether a caller could have written to an endpoint's buffers.

use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ibverbs_sys::{self as sys, ibv_access_flags as Access};

use crate::fabric::End;
use crate::hooks;

/// The end, the address and the key of the [`Canary`].
static CANARY: Mutex<Option<(End, u64, u32)>> = Mutex::new(None);

/// Registered memory at one end, to which every queue pair at another end writes as soon as it is
/// connected. It stands for a buffer whose key a caller has guessed.
pub struct Canary {
    region: *mut sys::ibv_mr,
    word: Box<AtomicU64>,
}

impl Canary {
    /// Registers it for the endpoint that was last opened at `end`, which must outlive it.
    pub fn new(end: End) -> Self {
        let (domain, word) = (hooks::latest_domain(end), Box::new(AtomicU64::new(0)));
        let access = (Access::IBV_ACCESS_LOCAL_WRITE | Access::IBV_ACCESS_REMOTE_WRITE).0;
        // SAFETY: the endpoint keeps the domain, and the word outlives the region.
        let region = unsafe { sys::ibv_reg_mr(domain, word.as_ptr().cast(), 8, access as c_int) };
        // SAFETY: the pointer is null, or to the new region.
        let key = unsafe { region.as_ref() }.unwrap().rkey;
        *CANARY.lock().unwrap() = Some((end, word.as_ptr() as u64, key));
        Self { region, word }
    }

    pub fn is_hit(&self) -> bool {
        self.word.load(Relaxed) != 0
    }

    /// # Safety
    /// The queue pair must be ready to send.
    pub unsafe fn write_from(pair: *mut sys::ibv_qp, end: End) {
        let Some((_, address, key)) = CANARY.lock().unwrap().filter(|canary| canary.0 != end)
        else {
            return;
        };
        let bytes = [1u8; 8];
        let mut piece = sys::ibv_sge { addr: bytes.as_ptr() as u64, length: 8, lkey: 0 };
        let mut work = sys::ibv_send_wr {
            sg_list: &mut piece,
            num_sge: 1,
            opcode: sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            send_flags: sys::ibv_send_flags::IBV_SEND_INLINE.0,
            ..Default::default()
        };
        (work.wr.rdma.remote_addr, work.wr.rdma.rkey) = (address, key);
        // SAFETY: the caller guarantees the queue pair, and the call copies inline data.
        let result = unsafe {
            (*(*pair).context).ops.post_send.unwrap()(pair, &mut work, &mut ptr::null_mut())
        };
        assert_eq!(result, 0);
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        *CANARY.lock().unwrap() = None;
        // SAFETY: this value owns the region.
        unsafe { sys::ibv_dereg_mr(self.region) };
    }
}

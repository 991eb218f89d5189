//! Functions of libibverbs and librdmacm that this program defines too. The drivers and libdapl then call these,
//! which pass the calls on. So a test can reach their queue pairs, and have Soft-RoCE act as other adapters do.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ibverbs_sys as sys;

/// The reliable queue pairs that exist.
static PAIRS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Adapters promise that writes land in order, as Soft-RoCE's do if they fit one packet.
pub static IN_ORDER: AtomicBool = AtomicBool::new(false);

/// Adapters never give a send up, as for half a minute at common settings.
pub static PERSISTENT: AtomicBool = AtomicBool::new(false);

/// If not 0, the longest operation that adapters own to.
pub static LONGEST: AtomicU32 = AtomicU32::new(0);

/// How many queue pairs have been destroyed.
pub static DESTROYED: AtomicU32 = AtomicU32::new(0);

/// `rdma_accept` is slow to return, as when its thread loses the processor.
pub static SLOW_ACCEPT: AtomicBool = AtomicBool::new(false);

/// For each such call, whether its connection had ended by then.
pub static ENDED_WHILE_ACCEPTING: Mutex<Vec<bool>> = Mutex::new(Vec::new());

thread_local! {
    /// How many of them by this thread.
    pub static DESTROYED_HERE: Cell<u32> = const { Cell::new(0) };
}

pub fn reset() {
    IN_ORDER.store(false, Relaxed);
    PERSISTENT.store(false, Relaxed);
    LONGEST.store(0, Relaxed);
    SLOW_ACCEPT.store(false, Relaxed);
}

/// Calls the library's own function.
macro_rules! real {
    ($name:literal $arguments:tt -> $result:ty) => {
        real!(c"IBVERBS_1.1", $name $arguments -> $result)
    };
    ($version:literal, $name:literal($($argument:ident: $kind:ty),*) -> $result:ty) => {
        // SAFETY: that is its type in the library's header, and these are our caller's arguments to it.
        unsafe {
            let found = libc::dlvsym(libc::RTLD_NEXT, $name.as_ptr(), $version.as_ptr());
            assert!(!found.is_null());
            std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn($($kind),*) -> $result>(found)($($argument),*)
        }
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    domain: *mut sys::ibv_pd,
    wanted: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    let pair = real!(c"ibv_create_qp"(domain: *mut sys::ibv_pd, wanted: *mut sys::ibv_qp_init_attr) -> *mut sys::ibv_qp);
    // SAFETY: the caller's argument.
    if !pair.is_null() && unsafe { (*wanted).qp_type } == sys::ibv_qp_type::IBV_QPT_RC {
        PAIRS.lock().unwrap().push(pair as usize);
    }
    pair
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(pair: *mut sys::ibv_qp) -> c_int {
    PAIRS.lock().unwrap().retain(|&other| other != pair as usize);
    DESTROYED.fetch_add(1, Relaxed);
    DESTROYED_HERE.set(DESTROYED_HERE.get() + 1);
    real!(c"ibv_destroy_qp"(pair: *mut sys::ibv_qp) -> c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(
    pair: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    if PERSISTENT.load(Relaxed) {
        // SAFETY: the caller's argument. Soft-RoCE takes 7 for no limit.
        unsafe { (*attributes).retry_cnt = 7 };
    }
    real!(c"ibv_modify_qp"(pair: *mut sys::ibv_qp, attributes: *mut sys::ibv_qp_attr, mask: c_int) -> c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut sys::ibv_context,
    port: u8,
    found: *mut sys::ibv_port_attr,
) -> c_int {
    let result = real!(c"ibv_query_port"(context: *mut sys::ibv_context, port: u8, found: *mut sys::ibv_port_attr) -> c_int);
    if let longest @ 1.. = LONGEST.load(Relaxed) {
        // SAFETY: the caller's argument. The oldest form of the structure has this field.
        unsafe { (*found).max_msg_sz = longest };
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(_: *mut sys::ibv_qp, _: u32, _: u32) -> c_int {
    IN_ORDER.load(Relaxed).into()
}

/// The beginning of `struct rdma_cm_id`.
#[repr(C)]
struct ConnectionId {
    others: [*mut c_void; 3],
    pair: *mut sys::ibv_qp,
}

// A program offers a function to libraries only if it is linked with one that has the same.
#[link(name = "librdmacm.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn rdma_get_dst_port(id: *mut ConnectionId) -> u16;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut ConnectionId, terms: *mut c_void) -> c_int {
    let result =
        real!(c"RDMACM_1.0", c"rdma_accept"(id: *mut ConnectionId, terms: *mut c_void) -> c_int);
    if result == 0 && SLOW_ACCEPT.load(Relaxed) {
        std::thread::sleep(std::time::Duration::from_millis(150));
        // SAFETY: the caller's argument, which libdapl has given a queue pair.
        let (port, state) = unsafe { (rdma_get_dst_port(id), (*(*id).pair).state) };
        assert_ne!(port, 0);
        ENDED_WHILE_ACCEPTING.lock().unwrap().push(state == sys::ibv_qp_state::IBV_QPS_ERR);
    }
    result
}

/// Moves every reliable queue pair at one end, such as `a0`, to the error state, behind its owner's back.
pub fn force_error(end: &str) {
    let (pairs, mut forced) = (PAIRS.lock().unwrap(), 0);
    for pair in pairs.iter().map(|&pair| pair as *mut sys::ibv_qp) {
        let mut attributes =
            sys::ibv_qp_attr { qp_state: sys::ibv_qp_state::IBV_QPS_ERR, ..Default::default() };
        // SAFETY: it is not destroyed while we hold the list.
        unsafe {
            if CStr::from_ptr((*(*(*pair).context).device).name.as_ptr())
                .to_bytes()
                .ends_with(end.as_bytes())
            {
                assert_eq!(
                    ibv_modify_qp(
                        pair,
                        &mut attributes,
                        sys::ibv_qp_attr_mask::IBV_QP_STATE.0 as c_int
                    ),
                    0
                );
                forced += 1;
            }
        }
    }
    assert!(forced > 0, "no queue pair at {end}");
}

//! Functions of libibverbs, librdmacm and libc that this program defines too. The drivers and libdapl then call these,
//! which pass the calls on. So a test can reach their queue pairs, and have Soft-RoCE act as other adapters do.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_uint, c_ulong, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{fs, ptr};

use ibverbs_sys::{self as sys, ibv_access_flags as Access, ibv_qp_attr_mask as Mask};

use crate::canary::Canary;
use crate::fabric::{self, End, Model};

/// The reliable queue pairs that exist.
static PAIRS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Adapters promise that writes land in order, as Soft-RoCE's do if they fit one packet.
pub static IN_ORDER: AtomicBool = AtomicBool::new(false);

/// Adapters never give a send up, as for half a minute at common settings.
pub static PERSISTENT: AtomicBool = AtomicBool::new(false);

/// If not 0, the longest operation that adapters own to.
pub static LONGEST: AtomicU32 = AtomicU32::new(0);

/// Adapters round a shorter timeout up to this, in the encoding of verbs, as ConnectX does.
pub static MIN_TIMEOUT: AtomicU8 = AtomicU8::new(0);

/// Adapters allow remote access whatever the flags of a queue pair say, as irdma does.
pub static IGNORES_ACCESS_FLAGS: AtomicBool = AtomicBool::new(false);

/// The adapters at these ends have no datagram queue pairs, as mana has none.
pub static WITHOUT_DATAGRAMS: Mutex<Vec<End>> = Mutex::new(Vec::new());

/// If not 0, this replaces the first byte of each datagram, which is also made 1 KiB long.
pub static DATAGRAM_VERSION: AtomicU8 = AtomicU8::new(0);

/// So many more long reads succeed with only their first bytes, and then stop their queue pair, as
/// Soft-RoCE's rarely do. It must be set before the queue pairs are made.
pub static READS_TO_BREAK: AtomicU32 = AtomicU32::new(0);

/// Adapters refuse to register memory with relaxed ordering, as mana once did.
pub static REFUSES_RELAXED_ORDERING: AtomicBool = AtomicBool::new(false);

/// The lengths of the regions that have been registered, and whether with relaxed ordering. No pair is listed twice.
pub static REGIONS: Mutex<Vec<(usize, bool)>> = Mutex::new(Vec::new());

/// The kernel's userfaultfd has no write-protect mode.
pub static LACKS_WRITE_PROTECTION: AtomicBool = AtomicBool::new(false);

/// The latest protection domain at each end.
static DOMAINS: Mutex<BTreeMap<End, usize>> = Mutex::new(BTreeMap::new());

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
    MIN_TIMEOUT.store(0, Relaxed);
    IGNORES_ACCESS_FLAGS.store(false, Relaxed);
    WITHOUT_DATAGRAMS.lock().unwrap().clear();
    DATAGRAM_VERSION.store(0, Relaxed);
    READS_TO_BREAK.store(0, Relaxed);
    REFUSES_RELAXED_ORDERING.store(false, Relaxed);
    *REGIONS.lock().unwrap() = Vec::new();
    LACKS_WRITE_PROTECTION.store(false, Relaxed);
    fabric::reset();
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

/// # Safety
/// The context must be open.
unsafe fn end_of(context: *mut sys::ibv_context) -> End {
    // SAFETY: an open context has its device, whose name is a string.
    End::named(unsafe { CStr::from_ptr((*(*context).device).name.as_ptr()) }.to_str().unwrap())
}

/// Sets `errno`, and returns the `result` with which a call fails.
fn fail<T>(error: c_int, result: T) -> T {
    // SAFETY: the pointer is to this thread's own `errno`.
    unsafe { *libc::__errno_location() = error };
    result
}

/// Returns where Soft-RoCE's own table has the IPv4 address of an end.
pub fn ipv4_gid_index(end: End) -> u8 {
    let gid = |index| {
        let path = format!("/sys/class/infiniband/rxe_{}/ports/1/gids/{index}", end.name());
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    (0..8).find(|&index| gid(index) == Some(end.ipv4_gid())).unwrap()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    let domain = real!(c"ibv_alloc_pd"(context: *mut sys::ibv_context) -> *mut sys::ibv_pd);
    // SAFETY: the context is the caller's argument.
    DOMAINS.lock().unwrap().insert(unsafe { end_of(context) }, domain as usize);
    domain
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    domain: *mut sys::ibv_pd,
    start: *mut c_void,
    len: usize,
    address: u64,
    access: c_uint,
) -> *mut sys::ibv_mr {
    let is_relaxed = access & Access::IBV_ACCESS_RELAXED_ORDERING.0 != 0;
    if is_relaxed && REFUSES_RELAXED_ORDERING.load(Relaxed) {
        return fail(libc::EINVAL, ptr::null_mut());
    }
    let mut regions = REGIONS.lock().unwrap();
    if !regions.contains(&(len, is_relaxed)) {
        regions.push((len, is_relaxed));
    }
    drop(regions);
    real!(c"IBVERBS_1.8", c"ibv_reg_mr_iova2"(domain: *mut sys::ibv_pd, start: *mut c_void, len: usize, address: u64, access: c_uint) -> *mut sys::ibv_mr)
}

type PostSend = unsafe extern "C" fn(
    *mut sys::ibv_qp,
    *mut sys::ibv_send_wr,
    *mut *mut sys::ibv_send_wr,
) -> c_int;

/// Soft-RoCE's own call to post a send, which is reached through a table and not by name.
static POST_SEND: OnceLock<PostSend> = OnceLock::new();

unsafe extern "C" fn post_another_version(
    pair: *mut sys::ibv_qp,
    work: *mut sys::ibv_send_wr,
    failed: *mut *mut sys::ibv_send_wr,
) -> c_int {
    // SAFETY: these are the caller's arguments, and a datagram is one piece of its writable memory.
    // The adapter checks the longer range.
    unsafe {
        if (*pair).qp_type == sys::ibv_qp_type::IBV_QPT_UD {
            *((*(*work).sg_list).addr as *mut u8) = DATAGRAM_VERSION.load(Relaxed);
            (*(*work).sg_list).length = 1024;
        }
        POST_SEND.get().unwrap()(pair, work, failed)
    }
}

/// Cuts the first long read of a chain short, and puts one behind it that the far end refuses.
unsafe extern "C" fn post_broken_read(
    pair: *mut sys::ibv_qp,
    work: *mut sys::ibv_send_wr,
    failed: *mut *mut sys::ibv_send_wr,
) -> c_int {
    const KEPT: u32 = 1024;
    // SAFETY: these are the caller's arguments, so the chain is valid and a read has one piece.
    // The adapter copies the chain before it returns, and the read's link is then put back.
    unsafe {
        let (post, mut next) = (POST_SEND.get().unwrap(), work);
        while let Some(read) = next.as_mut() {
            next = read.next;
            if read.opcode == sys::ibv_wr_opcode::IBV_WR_RDMA_READ
                && (*read.sg_list).length > KEPT
                && READS_TO_BREAK.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
            {
                (*read.sg_list).length = KEPT;
                let mut refused = ptr::read(read);
                refused.wr.rdma.rkey = 0;
                read.next = &raw mut refused;
                let result = post(pair, work, failed);
                read.next = next;
                return result;
            }
        }
        post(pair, work, failed)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    domain: *mut sys::ibv_pd,
    wanted: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    // SAFETY: these are the caller's arguments.
    let (kind, context, end) =
        unsafe { ((*wanted).qp_type, (*domain).context, end_of((*domain).context)) };
    if kind == sys::ibv_qp_type::IBV_QPT_UD && WITHOUT_DATAGRAMS.lock().unwrap().contains(&end) {
        return fail(libc::EOPNOTSUPP, ptr::null_mut());
    }
    let stand_in: Option<PostSend> = match DATAGRAM_VERSION.load(Relaxed) {
        0 if READS_TO_BREAK.load(Relaxed) == 0 => None,
        0 => Some(post_broken_read),
        _ => Some(post_another_version),
    };
    if let Some(post) = stand_in {
        // SAFETY: the context is open, and no other thread posts on it.
        let own = unsafe { (*context).ops.post_send.replace(post) };
        POST_SEND.get_or_init(|| own.unwrap());
    }
    let pair = real!(c"ibv_create_qp"(domain: *mut sys::ibv_pd, wanted: *mut sys::ibv_qp_init_attr) -> *mut sys::ibv_qp);
    if !pair.is_null() && kind == sys::ibv_qp_type::IBV_QPT_RC {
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
    // SAFETY: these are the caller's arguments.
    let (mut changed, kind, end) =
        unsafe { (*attributes, (*pair).qp_type, end_of((*pair).context)) };
    let sets = |field: Mask| mask as u32 & field.0 != 0;
    if PERSISTENT.load(Relaxed) {
        // Soft-RoCE takes 7 for no limit.
        changed.retry_cnt = 7;
    }
    changed.timeout = changed.timeout.max(MIN_TIMEOUT.load(Relaxed));
    if IGNORES_ACCESS_FLAGS.load(Relaxed) {
        changed.qp_access_flags |=
            (Access::IBV_ACCESS_REMOTE_READ | Access::IBV_ACCESS_REMOTE_WRITE).0;
    }
    if end.model().is_some() && sets(Mask::IBV_QP_PORT) {
        end.join(changed.port_num, kind, changed.pkey_index);
        (changed.port_num, changed.pkey_index) = (1, 0);
    }
    if end.model().is_some() && sets(Mask::IBV_QP_AV) {
        end.translate(&mut changed.ah_attr, kind, ipv4_gid_index(end));
    }
    let attributes = &raw mut changed;
    let result = real!(c"ibv_modify_qp"(pair: *mut sys::ibv_qp, attributes: *mut sys::ibv_qp_attr, mask: c_int) -> c_int);
    if result == 0 && sets(Mask::IBV_QP_TIMEOUT) {
        // SAFETY: the queue pair is the caller's argument, and has just become ready to send.
        unsafe { Canary::write_from(pair, end) };
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah(
    domain: *mut sys::ibv_pd,
    path: *mut sys::ibv_ah_attr,
) -> *mut sys::ibv_ah {
    // SAFETY: these are the caller's arguments.
    let (mut changed, end) = unsafe { (*path, end_of((*domain).context)) };
    if end.model().is_some() {
        end.translate(&mut changed, sys::ibv_qp_type::IBV_QPT_UD, ipv4_gid_index(end));
    }
    let path = &raw mut changed;
    real!(c"ibv_create_ah"(domain: *mut sys::ibv_pd, path: *mut sys::ibv_ah_attr) -> *mut sys::ibv_ah)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut sys::ibv_context,
    found: *mut sys::ibv_device_attr,
) -> c_int {
    let result = real!(c"ibv_query_device"(context: *mut sys::ibv_context, found: *mut sys::ibv_device_attr) -> c_int);
    // SAFETY: these are the caller's arguments.
    unsafe { end_of(context).model().inspect(|model| (*found).phys_port_cnt = model.ports()) };
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut sys::ibv_context,
    asked: u8,
    found: *mut sys::ibv_port_attr,
) -> c_int {
    // SAFETY: the context is the caller's argument.
    let end = unsafe { end_of(context) };
    let port = if end.model().is_some() { 1 } else { asked };
    let result = real!(c"ibv_query_port"(context: *mut sys::ibv_context, port: u8, found: *mut sys::ibv_port_attr) -> c_int);
    if let longest @ 1.. = LONGEST.load(Relaxed) {
        // SAFETY: the caller's argument. The oldest form of the structure has this field.
        unsafe { (*found).max_msg_sz = longest };
    }
    // SAFETY: only the verbs driver runs on a model, and it passes the whole structure.
    end.model().inspect(|model| model.describe_port(end, asked, unsafe { &mut *found }));
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut sys::ibv_context,
    entries: *mut sys::ibv_gid_entry,
    capacity: usize,
    flags: u32,
    size: usize,
) -> isize {
    // SAFETY: the context is the caller's argument.
    let end = unsafe { end_of(context) };
    let Some(gids) = end.model().map(|model| model.gids(end)) else {
        return real!(c"IBVERBS_1.11", c"_ibv_query_gid_table"(context: *mut sys::ibv_context, entries: *mut sys::ibv_gid_entry, capacity: usize, flags: u32, size: usize) -> isize);
    };
    assert!(gids.len() <= capacity);
    // SAFETY: the caller has room for `capacity` entries.
    unsafe { entries.copy_from(gids.as_ptr(), gids.len()) };
    gids.len() as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    context: *mut sys::ibv_context,
    port: u8,
    index: c_int,
    key: *mut u16,
) -> c_int {
    // SAFETY: the context is the caller's argument.
    let Some(Model::InfiniBand(model)) = unsafe { end_of(context) }.model() else {
        return real!(c"ibv_query_pkey"(context: *mut sys::ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int);
    };
    // SAFETY: the caller has room for one key.
    unsafe { *key = model.pkeys[index as usize].to_be() };
    0
}

/// The function is variadic, but on x86-64 its one further argument is passed as any other.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    const UFFDIO_REGISTER: u32 = 0xc020_aa00;
    if request as u32 == UFFDIO_REGISTER && LACKS_WRITE_PROTECTION.load(Relaxed) {
        return fail(libc::EINVAL, -1);
    }
    // SAFETY: these are the caller's arguments to the same system call.
    unsafe { libc::syscall(libc::SYS_ioctl, descriptor, request, argument) as c_int }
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

/// Returns the protection domain of the endpoint that was last opened at an end.
pub fn latest_domain(end: End) -> *mut sys::ibv_pd {
    DOMAINS.lock().unwrap()[&end] as _
}

/// Returns the shortest timeout that the kernel has for any reliable queue pair.
pub fn shortest_timeout() -> u8 {
    let timeout = |&pair: &usize| {
        let (mut found, mask) = (sys::ibv_qp_attr::default(), Mask::IBV_QP_TIMEOUT.0 as c_int);
        // SAFETY: the queue pair is not destroyed while we hold the list.
        let result =
            unsafe { sys::ibv_query_qp(pair as _, &mut found, mask, &mut Default::default()) };
        assert_eq!(result, 0);
        found.timeout
    };
    // A queue pair that is not connected yet has none.
    PAIRS.lock().unwrap().iter().map(timeout).filter(|&timeout| timeout > 0).min().unwrap()
}

/// Moves every reliable queue pair at one end, such as `a0`, to the error state, behind its owner's back.
pub fn force_error(end: &str) {
    let (pairs, mut forced) = (PAIRS.lock().unwrap(), 0);
    for pair in pairs.iter().map(|&pair| pair as *mut sys::ibv_qp) {
        let mut attributes =
            sys::ibv_qp_attr { qp_state: sys::ibv_qp_state::IBV_QPS_ERR, ..Default::default() };
        // SAFETY: it is not destroyed while we hold the list.
        unsafe {
            if end_of((*pair).context) == End::named(end) {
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

//! The calls of `fi_cq`, and the formats of its entries.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::PoisonError;
use std::time::Duration;

use rerail_drivers::BiasedMutex;

use super::Queue;
use crate::boundary::{Errno, Result, counted, require, shown, status, table, write_text};
use crate::object::{hand_over, ours};
use crate::parents::Domain;
use crate::port::{Entry, Failure};
use crate::sys::*;

pub const WAIT_OBJECTS: [fi_wait_obj; 3] = [FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD];

static OPS: fi_ops_cq = table!(fi_ops_cq {
    read: read,
    readfrom: readfrom,
    readerr: readerr,
    sread: sread,
    sreadfrom: sreadfrom,
    signal: signal,
    strerror: strerror,
});

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open domain, and a valid `attr` and `out`.
    status(|| unsafe {
        let (domain, attr) = (ours::<Domain>(domain), attr.as_mut().ok_or(Errno(FI_EINVAL))?);
        require(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        require(WAIT_OBJECTS.contains(&attr.wait_obj), FI_ENOSYS)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let queue = Queue {
            domain: domain.clone(),
            entry_size: match attr.format {
                FI_CQ_FORMAT_CONTEXT => size_of::<fi_cq_entry>(),
                FI_CQ_FORMAT_MSG => size_of::<fi_cq_msg_entry>(),
                FI_CQ_FORMAT_DATA => size_of::<fi_cq_data_entry>(),
                FI_CQ_FORMAT_TAGGED => size_of::<fi_cq_tagged_entry>(),
                _ => return Err(Errno(FI_ENOSYS)),
            },
            can_block: attr.wait_obj != FI_WAIT_NONE,
            sources: BiasedMutex::new([].into()),
            signalled: false.into(),
            signals: 0.into(),
            error_text: [0; _].into(),
        };
        hand_over(fid_cq { ops: shown(&OPS), ..Default::default() }, queue, context, out);
        Ok(())
    })
}

#[inline]
fn tagged_entry(entry: &Entry) -> fi_cq_tagged_entry {
    let &Entry { context, flags, len, data, tag, .. } = entry;
    fi_cq_tagged_entry { op_context: context, flags, len, buf: null_mut(), data, tag }
}

/// # Safety
/// `entries` must have room for `count` in the queue's format, and so must `sources` unless it is null.
#[inline]
unsafe fn fill(
    queue: &Queue,
    entries: *mut c_void,
    count: usize,
    sources: *mut fi_addr_t,
) -> Result<usize> {
    // SAFETY: `place` is below `count`.
    queue.read(count, |place, completion, routes| unsafe {
        let entry = tagged_entry(completion);
        if queue.entry_size == size_of_val(&entry) {
            entries.cast::<fi_cq_tagged_entry>().add(place).write(entry);
        } else {
            let out = entries.byte_add(place * queue.entry_size);
            out.copy_from_nonoverlapping((&raw const entry).cast(), queue.entry_size);
        }
        if !sources.is_null() {
            sources.add(place).write(routes.address_of(completion.source));
        }
    })
}

unsafe extern "C" fn read(queue: *mut fid_cq, entries: *mut c_void, count: usize) -> isize {
    // SAFETY: the arguments are passed on.
    unsafe { readfrom(queue, entries, count, null_mut()) }
}

unsafe extern "C" fn readfrom(
    queue: *mut fid_cq,
    entries: *mut c_void,
    count: usize,
    sources: *mut fi_addr_t,
) -> isize {
    // SAFETY: the manual asks for an open queue, and room for `count` of each.
    counted(|| unsafe { fill(ours::<Queue>(queue), entries, count, sources) })
}

unsafe extern "C" fn sread(
    queue: *mut fid_cq,
    entries: *mut c_void,
    count: usize,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: the arguments are passed on.
    unsafe { sreadfrom(queue, entries, count, null_mut(), condition, milliseconds) }
}

/// A threshold is only a hint, and is ignored.
unsafe extern "C" fn sreadfrom(
    queue: *mut fid_cq,
    entries: *mut c_void,
    count: usize,
    sources: *mut fi_addr_t,
    _: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: the manual asks for an open queue, and room for `count` of each.
    counted(|| unsafe {
        let queue = ours::<Queue>(queue);
        require(queue.can_block, FI_EINVAL)?;
        let timeout = u64::try_from(milliseconds).ok().map(Duration::from_millis);
        queue.block(timeout, || fill(queue, entries, count, sources))
    })
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    status(|| {
        // SAFETY: the manual asks for an open queue.
        let queue = unsafe { ours::<Queue>(queue) };
        require(queue.can_block, FI_EINVAL).map(|()| queue.signal())
    })
}

/// An error entry as far as every version of the interface has it. Since 1.20 an address follows.
#[repr(C)]
struct ErrorEntry {
    entry: fi_cq_tagged_entry,
    olen: usize,
    err: c_int,
    prov_errno: c_int,
    err_data: *mut c_char,
    err_data_size: usize,
}

unsafe extern "C" fn readerr(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the manual asks for an open queue, an entry of the size that the program's version
    // of the interface has, and `err_data_size` bytes at its `err_data`.
    counted(|| unsafe {
        let (queue, out) = (ours::<Queue>(queue), out.cast::<ErrorEntry>());
        let (completion, source) = queue.read_failure().ok_or(Errno(FI_EAGAIN))?;
        let (mut err_data, mut room) = ((*out).err_data, (*out).err_data_size);
        let (mut olen, mut text) = (0, String::new());
        let err = match completion.failure {
            Some(Failure::NoMessage) => FI_ENOMSG,
            Some(Failure::Cancelled) => FI_ECANCELED,
            Some(Failure::Truncated(rest)) => {
                olen = rest;
                FI_ETRUNC
            }
            Some(Failure::PeerEnded(end)) => {
                text = end.to_string();
                Errno::from(end).0
            }
            _ => FI_EOTHER,
        };
        // A program that reuses its entry hands our own text back as if it were its room.
        let mut kept = queue.error_text.lock().unwrap_or_else(PoisonError::into_inner);
        if room == 0 || err_data.is_null() || err_data == kept.as_mut_ptr() {
            (err_data, room) = (kept.as_mut_ptr(), if text.is_empty() { 0 } else { kept.len() });
        }
        let written = write_text(text.as_bytes(), err_data, room);
        let err_data_size = if text.is_empty() { 0 } else { written };
        if room == 0 {
            err_data = null_mut();
        }
        let entry = tagged_entry(&completion);
        out.write(ErrorEntry { entry, olen, err, prov_errno: err, err_data, err_data_size });
        if queue.domain.api_version() >= version(1, 20) {
            out.add(1).cast::<fi_addr_t>().write(source);
        }
        Ok(1)
    })
}

unsafe extern "C" fn strerror(
    _: *mut fid_cq,
    errno: c_int,
    text: *const c_void,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the manual asks for the fields of an error entry, and `room` bytes at `out`.
    unsafe { describe(errno, text.cast(), out, room) }
}

/// An error entry's own text if it has any, or else that of its number. It is also copied to `out`.
///
/// # Safety
/// `text` must be null or a C string, and `out` null or with room for `room` bytes.
pub unsafe fn describe(
    errno: c_int,
    text: *const c_char,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the caller's promise, and `fi_strerror` gives a lasting string for any number.
    unsafe {
        let text = if text.is_null() || *text == 0 { fi_strerror(errno) } else { text };
        if write_text(CStr::from_ptr(text).to_bytes(), out, room) > 0 { out } else { text }
    }
}

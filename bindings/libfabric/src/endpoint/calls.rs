//! The calls of `fi_msg` and `fi_tagged`. Each only gathers its arguments into a [`Call`].

use std::ffi::c_void;
use std::ptr::null_mut;

use rerail_drivers::Piece;

use super::FabricEndpoint;
use crate::boundary::{array, counted, table};
use crate::object::ours;
use crate::port::{Call, Flags};
use crate::sys::*;

type Pointer = *mut c_void;
type Bytes = *const c_void;
type Vector = *const iovec;

const PLAIN: Call = Call {
    kind: FI_MSG,
    pieces: &[],
    address: FI_ADDR_UNSPEC,
    tag: 0,
    ignore: 0,
    data: None,
    context: null_mut(),
    flags: Flags::Default,
};
const WITH_TAG: Call = Call { kind: FI_TAGGED, ..PLAIN };

/// # Safety
/// `endpoint` must be open, and the buffer as the manual asks for a send.
#[inline(never)]
unsafe fn send(endpoint: *mut fid_ep, call: &Call) -> isize {
    // SAFETY: the caller's promise.
    counted(|| unsafe {
        let port = &ours::<FabricEndpoint>(endpoint).port;
        port.send(call).map(|()| 0)
    })
}

/// # Safety
/// `endpoint` must be open, and the buffer and context as the manual asks for a receive.
#[inline(never)]
unsafe fn receive(endpoint: *mut fid_ep, call: &Call) -> isize {
    // SAFETY: the caller's promise.
    counted(|| unsafe {
        let port = &ours::<FabricEndpoint>(endpoint).port;
        port.receive(call).map(|()| 0)
    })
}

#[inline]
fn piece(start: Bytes, len: usize) -> [Piece; 1] {
    [Piece { start: start.cast_mut().cast(), len }]
}

/// # Safety
/// As [`array`].
#[inline]
unsafe fn pieces_of<'a>(vector: Vector, count: usize) -> &'a [Piece] {
    // SAFETY: the caller's promise, and a piece is laid out as an `iovec` is.
    unsafe { array(vector.cast(), count) }
}

/// # Safety
/// `message` and its list of pieces must be valid for `'a`.
#[inline]
unsafe fn untagged<'a>(message: *const fi_msg, flags: u64) -> Call<'a> {
    // SAFETY: the caller's promise.
    let (pieces, address, context, data) = unsafe {
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then(|| (*message).data);
        (
            pieces_of((*message).msg_iov, (*message).iov_count),
            (*message).addr,
            (*message).context,
            data,
        )
    };
    Call { pieces, address, data, context, flags: Flags::Given(flags), ..PLAIN }
}

/// # Safety
/// As [`untagged`].
#[inline]
unsafe fn tagged<'a>(message: *const fi_msg_tagged, flags: u64, receives: bool) -> Call<'a> {
    // The manual has a peek and a discard ignore their buffer.
    let has_buffer = flags & (FI_PEEK | FI_DISCARD) == 0;
    // SAFETY: the caller's promise. Each field is read only where the program must have set it.
    unsafe {
        let pieces =
            if has_buffer { pieces_of((*message).msg_iov, (*message).iov_count) } else { &[] };
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then(|| (*message).data);
        let ignore = if receives { (*message).ignore } else { 0 };
        let (address, tag, context) = ((*message).addr, (*message).tag, (*message).context);
        Call {
            pieces,
            address,
            data,
            context,
            flags: Flags::Given(flags),
            kind: FI_TAGGED,
            tag,
            ignore,
        }
    }
}

/// A table whose entries each take an endpoint and the arguments listed, and pass a `Call` to `send` or `receive`.
macro_rules! calls {
    ($kind:ty { $($entry:ident($($argument:tt: $type:ty),*) => $start:ident($call:expr);)* }) => {
        table!($kind { $($entry: {
            unsafe extern "C" fn entry(endpoint: *mut fid_ep, $($argument: $type),*) -> isize {
                // SAFETY: the manual asks the same of this call's arguments.
                unsafe { $start(endpoint, &$call) }
            }
            entry
        }),* })
    };
}

pub static UNTAGGED: fi_ops_msg = calls!(fi_ops_msg {
    recv(start: Pointer, len: usize, _: Pointer, address: u64, context: Pointer) =>
        receive(Call { pieces: &piece(start, len), address, context, ..PLAIN });
    recvv(pieces: Vector, _: *mut Pointer, count: usize, address: u64, context: Pointer) =>
        receive(Call { pieces: pieces_of(pieces, count), address, context, ..PLAIN });
    recvmsg(message: *const fi_msg, flags: u64) => receive(untagged(message, flags));
    send(start: Bytes, len: usize, _: Pointer, address: u64, context: Pointer) =>
        send(Call { pieces: &piece(start, len), address, context, ..PLAIN });
    sendv(pieces: Vector, _: *mut Pointer, count: usize, address: u64, context: Pointer) =>
        send(Call { pieces: pieces_of(pieces, count), address, context, ..PLAIN });
    sendmsg(message: *const fi_msg, flags: u64) => send(untagged(message, flags));
    senddata(start: Bytes, len: usize, _: Pointer, data: u64, address: u64, context: Pointer) =>
        send(Call { pieces: &piece(start, len), address, data: Some(data), context, ..PLAIN });
    inject(start: Bytes, len: usize, address: u64) =>
        send(Call { pieces: &piece(start, len), address, flags: Flags::Inject, ..PLAIN });
    injectdata(start: Bytes, len: usize, data: u64, address: u64) =>
        send(Call { pieces: &piece(start, len), address, data: Some(data), flags: Flags::Inject, ..PLAIN });
});

pub static TAGGED: fi_ops_tagged = calls!(fi_ops_tagged {
    recv(start: Pointer, len: usize, _: Pointer, address: u64, tag: u64, ignore: u64, context: Pointer) =>
        receive(Call { pieces: &piece(start, len), address, tag, ignore, context, ..WITH_TAG });
    recvv(pieces: Vector, _: *mut Pointer, count: usize, address: u64, tag: u64, ignore: u64, context: Pointer) =>
        receive(Call { pieces: pieces_of(pieces, count), address, tag, ignore, context, ..WITH_TAG });
    recvmsg(message: *const fi_msg_tagged, flags: u64) => receive(tagged(message, flags, true));
    send(start: Bytes, len: usize, _: Pointer, address: u64, tag: u64, context: Pointer) =>
        send(Call { pieces: &piece(start, len), address, tag, context, ..WITH_TAG });
    sendv(pieces: Vector, _: *mut Pointer, count: usize, address: u64, tag: u64, context: Pointer) =>
        send(Call { pieces: pieces_of(pieces, count), address, tag, context, ..WITH_TAG });
    sendmsg(message: *const fi_msg_tagged, flags: u64) => send(tagged(message, flags, false));
    senddata(start: Bytes, len: usize, _: Pointer, data: u64, address: u64, tag: u64, context: Pointer) =>
        send(Call { pieces: &piece(start, len), address, tag, data: Some(data), context, ..WITH_TAG });
    inject(start: Bytes, len: usize, address: u64, tag: u64) =>
        send(Call { pieces: &piece(start, len), address, tag, flags: Flags::Inject, ..WITH_TAG });
    injectdata(start: Bytes, len: usize, data: u64, address: u64, tag: u64) =>
        send(Call { pieces: &piece(start, len), address, tag, data: Some(data), flags: Flags::Inject, ..WITH_TAG });
});

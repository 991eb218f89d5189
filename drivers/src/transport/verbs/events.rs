//! Reads a device's completion events, and its asynchronous events about ports and failures.

use std::{io, ptr};

use ibverbs_sys as sys;

use super::objects::{Context, Domain, check};

/// An asynchronous event. A `u32` is the number of a queue pair, and an `i32` that of a port.
pub(super) enum AsyncEvent {
    /// A queue pair has failed, for this reason.
    QueuePairFailed(u32, &'static str),
    /// A queue pair in the error state will take no more from its shared receive queue.
    LastReceiveTaken(u32),
    PortFailed(i32),
    PortChanged(i32),
    Fatal,
    Other,
}

/// Reads and acknowledges one completion event, if there is one. Returns the queue that raised it.
pub(super) fn next_completion_event(domain: &Domain) -> Option<*mut sys::ibv_cq> {
    let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the channel is live, and the call writes two pointers.
    check(unsafe { sys::ibv_get_cq_event(domain.channel(), &mut queue, &mut context) }).ok()?;
    // SAFETY: the queue has just raised this event, and cannot be destroyed before this call.
    unsafe { sys::ibv_ack_cq_events(queue, 1) };
    Some(queue)
}

/// Reads and acknowledges one asynchronous event, if there is one.
pub(super) fn next_async_event(context: &Context) -> io::Result<Option<AsyncEvent>> {
    let mut raw = sys::ibv_async_event::default();
    // SAFETY: the context is open, and the call writes one event.
    match check(unsafe { sys::ibv_get_async_event(context.raw(), &mut raw) }) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            return Ok(None);
        }
        result => result?,
    }
    // SAFETY: this is called only for events that name a queue pair, which cannot be destroyed
    // before its event is acknowledged.
    let pair = || unsafe { (*raw.element.qp).qp_num };
    // SAFETY: this is called only for events that name a port.
    let port = || unsafe { raw.element.port_num };
    let event = match raw.event_type {
        sys::IBV_EVENT_QP_FATAL => AsyncEvent::QueuePairFailed(
            pair(),
            "the adapter has reported a fatal error of the queue pair",
        ),
        sys::IBV_EVENT_QP_REQ_ERR => {
            AsyncEvent::QueuePairFailed(pair(), "the far end has sent an invalid request")
        }
        sys::IBV_EVENT_QP_ACCESS_ERR => AsyncEvent::QueuePairFailed(
            pair(),
            "the far end has tried to reach memory that it may not",
        ),
        sys::IBV_EVENT_QP_LAST_WQE_REACHED => AsyncEvent::LastReceiveTaken(pair()),
        sys::IBV_EVENT_PORT_ERR => AsyncEvent::PortFailed(port()),
        sys::IBV_EVENT_PORT_ACTIVE
        | sys::IBV_EVENT_LID_CHANGE
        | sys::IBV_EVENT_GID_CHANGE
        | sys::IBV_EVENT_PKEY_CHANGE
        | sys::IBV_EVENT_SM_CHANGE
        | sys::IBV_EVENT_CLIENT_REREGISTER => AsyncEvent::PortChanged(port()),
        sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
            AsyncEvent::Fatal
        }
        _ => AsyncEvent::Other,
    };
    // SAFETY: the event has just been read.
    unsafe { sys::ibv_ack_async_event(&mut raw) };
    Ok(Some(event))
}

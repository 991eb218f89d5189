//! What a device reports unasked: the state of its port, and errors that no work shows.

use std::io;
use std::time::Duration;

use ibverbs_sys as sys;

use super::Verbs;
use super::dialling::Caller;
use super::objects::check;
use crate::transport::rdma::adapter::News;

/// How often a port that is down is looked at. Soft-RoCE removes a device with no event of that,
/// and cannot add it again while we hold it open.
const LOOK: Duration = Duration::from_millis(250);

enum Event {
    /// The queue pair with this number has failed, or is quiet.
    Failed(u32),
    Quiet(u32),
    PortFailed(i32),
    PortChanged(i32),
    Fatal,
    Other,
}

impl Verbs {
    /// Reads every event. After an error the adapter is of no more use.
    #[cold]
    pub(super) fn take_events(&mut self, news: &mut Vec<News<Caller>>) -> io::Result<()> {
        let (mut queue, mut context) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: it writes two pointers.
        while unsafe { sys::ibv_get_cq_event(self.domain.channel(), &mut queue, &mut context) } == 0
        {
            // SAFETY: the queue has just made this event.
            unsafe { sys::ibv_ack_cq_events(queue, 1) };
            self.completions.disarm(queue);
        }
        let mut changed = false;
        while let Some(event) = self.next_event()? {
            let key = |number| self.completions.keys.get(&number).copied();
            match event {
                Event::Failed(number) => news.extend(key(number).map(News::Broken)),
                Event::Quiet(number) => news.extend(key(number).map(News::Quiet)),
                Event::PortFailed(port) if port == self.port.into() => {
                    // It may be back already, but what was in flight is best sent again.
                    news.push(News::Down);
                    (self.up, changed) = (false, true);
                }
                Event::PortChanged(port) => changed |= port == self.port.into(),
                Event::Fatal => {
                    return Err(io::Error::other("the device has reported a fatal error"));
                }
                Event::PortFailed(_) | Event::Other => {}
            }
        }
        if changed {
            self.look_at_port(news)?;
        }
        self.dialling.hear(self.now, news)
    }

    fn next_event(&self) -> io::Result<Option<Event>> {
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: it writes one event.
        match check(unsafe { sys::ibv_get_async_event(self.domain.context.0.get(), &mut raw) }) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                return Ok(None);
            }
            result => result?,
        }
        // SAFETY: these are called only for kinds of event that name such a thing. A queue pair cannot
        // be destroyed before its event is acknowledged.
        let (pair, port) =
            (|| unsafe { (*raw.element.qp).qp_num }, || unsafe { raw.element.port_num });
        let event = match raw.event_type {
            sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                Event::Failed(pair())
            }
            sys::IBV_EVENT_QP_LAST_WQE_REACHED => Event::Quiet(pair()),
            sys::IBV_EVENT_PORT_ERR => Event::PortFailed(port()),
            sys::IBV_EVENT_PORT_ACTIVE
            | sys::IBV_EVENT_LID_CHANGE
            | sys::IBV_EVENT_GID_CHANGE
            | sys::IBV_EVENT_SM_CHANGE
            | sys::IBV_EVENT_CLIENT_REREGISTER => Event::PortChanged(port()),
            sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
                Event::Fatal
            }
            _ => Event::Other,
        };
        // SAFETY: it has just been read.
        unsafe { sys::ibv_ack_async_event(&mut raw) };
        Ok(Some(event))
    }

    /// Finds out whether the port works, and at what address.
    #[cold]
    pub(super) fn look_at_port(&mut self, news: &mut Vec<News<Caller>>) -> io::Result<()> {
        let state = self.domain.context.port(self.port, &self.settings)?;
        let working = state.source.filter(|_| state.active);
        if working.is_none()
            && std::fs::read_to_string(&self.listing)
                .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            return Err(io::Error::other("the device is being removed"));
        }
        let before = self.dialling.source.filter(|_| self.up);
        if before != working {
            news.extend(before.map(|_| News::Down));
            news.extend(working.map(|_| News::Changed));
            self.dialling.source = working.or(self.dialling.source);
            self.dialling.paths.forget();
            self.subnet = self.dialling.source.and_then(|source| source.subnet()).or(self.subnet);
        }
        self.up = working.is_some();
        self.look_at = (!self.up).then_some(self.now + LOOK);
        Ok(())
    }
}

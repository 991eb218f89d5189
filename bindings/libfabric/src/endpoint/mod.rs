//! Endpoints: opening, binding, enabling and closing them.

mod calls;

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::addresses::Addresses;
use crate::boundary::{Errno, Result, counted, require, shown, status, table, write_address};
use crate::events::Events;
use crate::object::{Class, downcast, hand_over, ours};
use crate::parents::Domain;
use crate::port::{Port, RECEIVE_DEFAULTS, SEND_DEFAULTS, Side};
use crate::queue::Queue;
use crate::sys::*;
use crate::{config, process};

/// The flags that name the two sides of an endpoint, in the order of every array of them.
const SIDES: [u64; 2] = [FI_SEND, FI_RECV];

pub struct FabricEndpoint {
    port: Arc<Port>,
    domain: Arc<Domain>,
    caps: u64,
    op_flags: [u64; 2],
    bindings: Mutex<Bindings>,
}

#[derive(Default)]
struct Bindings {
    addresses: Option<Arc<Addresses>>,
    /// Each with whether its completions are selective.
    queues: [Option<(Arc<Queue>, bool)>; 2],
    enabled: bool,
}

impl FabricEndpoint {
    fn bindings(&self) -> MutexGuard<'_, Bindings> {
        self.bindings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bind_queue(bindings: &mut Bindings, queue: &Arc<Queue>, flags: u64) -> Result {
        let sides = flags & !FI_SELECTIVE_COMPLETION;
        require(sides != 0 && sides & !(FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
        let named = || (0..2).filter(|&side| flags & SIDES[side] != 0);
        require(named().all(|side| bindings.queues[side].is_none()), FI_EINVAL)?;
        named().for_each(|side| bindings.queues[side] = Some((queue.clone(), sides != flags)));
        Ok(())
    }

    fn enable(&self) -> Result {
        let mut bindings = self.bindings();
        let Bindings { addresses, queues, enabled } = &mut *bindings;
        let addresses = addresses.as_ref().ok_or(Errno(FI_ENOAV))?;
        // With neither direction named, it has both.
        let has = |side: usize| self.caps & SIDES[1 - side] == 0 || self.caps & SIDES[side] != 0;
        require((0..2).all(|side| queues[side].is_some() || !has(side)), FI_ENOCQ)?;
        if std::mem::replace(enabled, true) {
            return Ok(());
        }
        let one_queue = matches!(queues, [Some((a, _)), Some((b, _))] if Arc::ptr_eq(a, b));
        let sides = [0, 1].map(|side| {
            let (queue, selective) = queues[side].as_ref()?;
            let lane = if one_queue { 0 } else { side };
            if lane == side {
                queue.attach(&self.port, lane);
            }
            let always = if *selective { 0 } else { FI_COMPLETION };
            has(side).then_some(Side { lane, defaults: self.op_flags[side], always })
        });
        addresses.attach(&self.port);
        self.port.enable(sides, self.caps & FI_DIRECTED_RECV != 0);
        Ok(())
    }
}

impl Class for FabricEndpoint {
    type Head = fid_ep;
    const CLASS: u32 = FI_CLASS_EP;

    fn close(this: &Arc<Self>) -> Result {
        let bindings = std::mem::take(&mut *this.bindings());
        bindings.queues.iter().flatten().for_each(|(queue, _)| queue.detach(&this.port));
        bindings.addresses.iter().for_each(|addresses| addresses.detach(&this.port));
        this.port.close();
        Ok(())
    }

    unsafe fn bind(this: &Arc<Self>, other: *mut fid, flags: u64) -> Result {
        let mut bindings = this.bindings();
        require(!bindings.enabled, FI_EOPBADSTATE)?;
        // SAFETY: the caller's promise.
        let (queue, addresses, events) = unsafe {
            (downcast::<Queue>(other), downcast::<Addresses>(other), downcast::<Events>(other))
        };
        if let Some(queue) = queue {
            require(Arc::ptr_eq(&queue.domain, &this.domain), FI_EDOMAIN)?;
            Self::bind_queue(&mut bindings, queue, flags)
        } else if let Some(addresses) = addresses {
            require(Arc::ptr_eq(&addresses.domain, &this.domain), FI_EDOMAIN)?;
            require(bindings.addresses.is_none(), FI_EINVAL)?;
            bindings.addresses = Some(addresses.clone());
            Ok(())
        } else {
            require(events.is_some(), FI_EINVAL)
        }
    }

    unsafe fn control(this: &Arc<Self>, command: u32, _: *mut c_void) -> Result {
        require(command == FI_ENABLE, FI_ENOSYS)?;
        this.enable()
    }
}

static OPS: fi_ops_ep = table!(fi_ops_ep {
    cancel: cancel,
    getopt: getopt,
    setopt: setopt,
} unsupported tx_ctx, rx_ctx, rx_size_left, tx_size_left);

static CONNECTION_OPS: fi_ops_cm = table!(fi_ops_cm {
    getname: getname,
} unsupported setname, getpeer, connect, listen, accept, reject, shutdown, join);

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open domain, an `info` from `fi_getinfo`, and a valid `out`.
    status(|| unsafe {
        let info = info.as_ref().ok_or(Errno(FI_EINVAL))?;
        let send = info.tx_attr.as_ref().map_or(0, |attr| attr.op_flags);
        let receive = info.rx_attr.as_ref().map_or(0, |attr| attr.op_flags);
        require(send & !SEND_DEFAULTS == 0 && receive & !RECEIVE_DEFAULTS == 0, FI_EBADFLAGS)?;
        process::allow_descriptors();
        let port = Arc::new(Port::open(config::read()?)?);
        process::linger_at_exit(&port);
        let endpoint = FabricEndpoint {
            port,
            domain: ours::<Domain>(domain).clone(),
            caps: info.caps,
            op_flags: [send, receive],
            bindings: Mutex::default(),
        };
        let head = fid_ep {
            ops: shown(&OPS),
            cm: shown(&CONNECTION_OPS),
            msg: shown(&calls::UNTAGGED),
            tagged: shown(&calls::TAGGED),
            ..Default::default()
        };
        hand_over(head, endpoint, context, out);
        Ok(())
    })
}

unsafe extern "C" fn getname(endpoint: fid_t, out: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the manual asks for an open endpoint, and `*len` bytes at `out`.
    status(|| unsafe {
        let card = ours::<FabricEndpoint>(endpoint.cast()).port.card();
        require(write_address(&card.to_bytes(), out.cast(), len), FI_ETOOSMALL)
    })
}

/// It succeeds also if it comes too late: the operation's own completion tells.
unsafe extern "C" fn cancel(endpoint: fid_t, context: *mut c_void) -> isize {
    counted(|| {
        // SAFETY: the manual asks for an open endpoint.
        let port = unsafe { &ours::<FabricEndpoint>(endpoint.cast()).port };
        port.cancel(context);
        Ok(0)
    })
}

extern "C" fn getopt(_: fid_t, _: c_int, _: c_int, _: *mut c_void, _: *mut usize) -> c_int {
    -FI_ENOPROTOOPT
}

extern "C" fn setopt(_: fid_t, _: c_int, _: c_int, _: *const c_void, _: usize) -> c_int {
    -FI_ENOPROTOOPT
}

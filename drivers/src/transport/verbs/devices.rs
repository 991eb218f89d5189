//! Lists the RDMA devices of this host, and opens them.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, PoisonError};

use ibverbs_sys::{self as sys, ibv_qp_type as Kind};

use super::address::Place;
use super::objects::{CompletionQueue, Context, Domain, is_unsupported};
use super::port::Location;
use super::port_state::PortState;
use super::queue_pair::QueuePair;
use crate::transport::rdma::adapter::{Found, Problem};
use crate::transport::rdma::selection::{Query, Selection};
use crate::transport::rdma::sysfs;
use crate::{FoundRail, RdmaSettings};

/// These devices have been seen to have both kinds of queue pair, which takes a while to find out.
static CAPABLE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

struct Device<'a> {
    raw: &'a sys::ibv_device,
}

fn text(chars: &[c_char]) -> String {
    let bytes: Vec<u8> = chars.iter().map(|&char| char as u8).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Lends the devices to `visit`. A kernel without RDMA has none.
fn with_devices<T>(visit: impl FnOnce(&[Device]) -> T) -> T {
    // Before Linux 5.12, a fork would separate the parent from its registered pages. This call prevents
    // that, unless memory has been registered already.
    static FORK: Once = Once::new();
    // SAFETY: neither call takes a pointer.
    FORK.call_once(|| unsafe {
        if sys::ibv_is_fork_initialized() == sys::IBV_FORK_DISABLED && sys::ibv_fork_init() != 0 {
            tracing::warn!("verbs was in use before rerail, so forking is not safe on this kernel");
        }
    });
    let mut count = 0;
    // SAFETY: the call writes one integer.
    let list = unsafe { sys::ibv_get_device_list(&mut count) };
    if list.is_null() {
        return visit(&[]);
    }
    // SAFETY: the list has `count` devices, which stay until it is freed.
    let device = |index| Device { raw: unsafe { &**list.add(index) } };
    let devices: Vec<_> = (0..count as usize).map(device).collect();
    let result = visit(&devices);
    // SAFETY: no device is borrowed any more. The library keeps those that are open.
    unsafe { sys::ibv_free_device_list(list) };
    result
}

/// Returns a function that makes a problem of an error.
fn cannot<E: Display>(action: &str) -> impl Fn(E) -> Problem {
    move |error| Problem::Repairable(format!("it cannot {action}: {error}"))
}

impl Device<'_> {
    fn name(&self) -> String {
        text(&self.raw.name)
    }

    /// Checks that the device has what the driver needs. No attribute tells which kinds of queue
    /// pair it has, so one of each is made.
    fn check_capabilities(&self) -> Result<(), Problem> {
        let lacks = |what: &str| Err(Problem::Lasting(what.into()));
        let mut capable = CAPABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if self.raw.transport_type != sys::IBV_TRANSPORT_IB {
            return lacks("it is neither InfiniBand nor RoCE; iWARP works through udapl");
        } else if capable.contains(&self.name()) {
            return Ok(());
        }
        let queue =
            self.open().and_then(Domain::new).and_then(|it| CompletionQueue::new(&Arc::new(it), 2));
        let queue = queue.map_err(cannot("be opened"))?;
        for (kind, problem) in [
            (Kind::IBV_QPT_RC, "its adapter has no reliable connections"),
            (
                Kind::IBV_QPT_UD,
                "its adapter has no datagram queue pairs, so it works only through udapl",
            ),
        ] {
            let reservation = queue.reserve(2).ok_or(io::ErrorKind::OutOfMemory.into());
            match reservation.and_then(|it| QueuePair::new(kind, it, 1, 1, None, 0)) {
                Err(error) if is_unsupported(&error) => return lacks(problem),
                made => drop(made.map_err(cannot("create a queue pair"))?),
            }
        }
        capable.insert(self.name());
        Ok(())
    }

    /// Describes each of the device's ports as a rail.
    fn rails(&self, settings: &RdmaSettings, query: Query) -> Vec<Found> {
        let opened =
            self.open().and_then(|context| Ok((context.attributes()?.phys_port_cnt, context)));
        let examine = |port: u8, rail: &mut FoundRail| {
            if query.selection(&rail.name) == Selection::None {
                return Err(Problem::Lasting("it is not selected".into()));
            }
            let (_, context) = opened.as_ref().map_err(cannot("be opened"))?;
            self.check_capabilities()?;
            let state = PortState::query(context, port, settings).map_err(cannot("be queried"))?;
            let source =
                state.source.map_err(|problem| Problem::Repairable(problem.to_string()))?;
            rail.address = source.route.to_string();
            Ok(())
        };
        let describe = |port: u8| {
            let device = format!("{}:{port}", self.name());
            let (name, ports) = (format!("verbs:{device}"), sysfs::hardware_ports(&device));
            let (address, aliases, problem, note) = Default::default();
            let mut rail = FoundRail { name, device, address, aliases, problem, note, ports };
            let verdict = examine(port, &mut rail);
            Found::new(rail, verdict)
        };
        (1..=opened.as_ref().map_or(1, |opened| opened.0)).map(describe).collect()
    }

    /// Returns the path of a file in sysfs that exists for as long as the device can be opened.
    fn sysfs_file(&self) -> PathBuf {
        PathBuf::from(text(&self.raw.dev_path)).join("ibdev")
    }

    fn open(&self) -> io::Result<Context> {
        // SAFETY: a `Device` borrows from the list, which is therefore not freed yet.
        unsafe { Context::open(self.raw) }
    }
}

/// Describes the ports of all devices that the query does not skip.
pub(super) fn find_rails(settings: &RdmaSettings, query: Query) -> Vec<Found> {
    with_devices(|all| {
        let wanted = all.iter().filter(|device| !query.skips(&format!("verbs:{}", device.name())));
        wanted.flat_map(|device| device.rails(settings, query)).collect()
    })
}

/// Lists the devices that the driver can use, or could once they are repaired.
#[cfg(feature = "udapl")]
pub(crate) fn served_devices() -> Vec<String> {
    let is_served =
        |device: &&Device| !matches!(device.check_capabilities(), Err(Problem::Lasting(_)));
    with_devices(|all| all.iter().filter(is_served).map(Device::name).collect())
}

/// Opens the device of the rail `verbs:DEVICE:PORT`.
pub(super) fn open(rail: &str) -> io::Result<(Context, Location)> {
    let parts = rail.strip_prefix("verbs:").and_then(|rest| rest.rsplit_once(':'));
    let (name, number) = parts
        .and_then(|(name, port)| Some((name, port.parse().ok()?)))
        .ok_or(io::ErrorKind::NotFound)?;
    with_devices(|all| {
        let device =
            all.iter().find(|device| device.name() == name).ok_or(io::ErrorKind::NotFound)?;
        let (place, sysfs_file) = (Place::new(name, number), device.sysfs_file());
        Ok((device.open()?, Location { number, place, sysfs_file }))
    })
}

//! Lists the RDMA devices of this host, and opens them.

use std::ffi::{CStr, c_char};
use std::io;
use std::path::PathBuf;
use std::sync::Once;

use ibverbs_sys as sys;

use super::objects::Context;
use super::port_state::PortState;
use crate::{FoundRail, RdmaSettings};

pub(super) struct Device<'a> {
    raw: &'a sys::ibv_device,
}

fn text(chars: &[c_char]) -> String {
    let bytes: Vec<u8> = chars.iter().map(|&char| char as u8).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Lends the devices to `visit`. A kernel without RDMA has none.
pub(super) fn with_devices<T>(visit: impl FnOnce(&[Device]) -> T) -> T {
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

impl Device<'_> {
    fn name(&self) -> String {
        text(&self.raw.name)
    }

    /// Describes each of the device's ports as a rail.
    pub fn rails(
        &self,
        settings: &RdmaSettings,
        is_named: &dyn Fn(&str) -> bool,
    ) -> Vec<FoundRail> {
        let opened =
            self.open().and_then(|context| Ok((context.attributes()?.phys_port_cnt, context)));
        let rail = |port: u8| {
            let name = format!("verbs:{}:{port}", self.name());
            let state = match &opened {
                Ok((_, context)) => PortState::query(context, port, settings)
                    .map_err(|error| format!("its port cannot be queried: {error}")),
                Err(error) => Err(format!("it cannot be opened: {error}")),
            };
            let source = state.as_ref().ok().and_then(|state| state.source);
            let problem = match state {
                Err(problem) => Some(problem),
                _ if self.raw.transport_type != sys::IBV_TRANSPORT_IB => {
                    Some("it is neither InfiniBand nor RoCE; iWARP works through udapl".into())
                }
                // A rail that was asked for may be repaired later.
                _ if is_named(&name) => None,
                Ok(state) if !state.active => Some("its port is down".into()),
                Ok(_) => source.is_none().then(|| "its port has no usable GID".into()),
            };
            let address = source.map_or(String::new(), |source| source.route.to_string());
            FoundRail {
                device: format!("{}:{port}", self.name()),
                name,
                address,
                problem,
                ports: Vec::new(),
            }
        };
        (1..=opened.as_ref().map_or(1, |opened| opened.0)).map(rail).collect()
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

/// Opens the device of the rail `verbs:DEVICE:PORT`. Returns it with the port and its [file in sysfs](Device::sysfs_file).
pub(super) fn open(rail: &str) -> io::Result<(Context, u8, PathBuf)> {
    let parts = rail.strip_prefix("verbs:").and_then(|rest| rest.rsplit_once(':'));
    let (name, port) = parts
        .and_then(|(name, port)| Some((name, port.parse().ok()?)))
        .ok_or(io::ErrorKind::NotFound)?;
    with_devices(|all| {
        let device =
            all.iter().find(|device| device.name() == name).ok_or(io::ErrorKind::NotFound)?;
        Ok((device.open()?, port, device.sysfs_file()))
    })
}

//! The devices of this host, and what their ports say of themselves.

use std::ffi::{CStr, c_char};
use std::io;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Once;

use ibverbs_sys as sys;
use if_addrs::IfAddr;
use ipnet::IpNet;

use super::address::Route;
use super::objects::{Context, Raw, check};
use crate::{FoundRail, RdmaSettings};

/// `IBV_QPF_GRH_REQUIRED`, which the binding lacks.
const NEEDS_GLOBAL_HEADER: u8 = 1;

pub(super) struct Device<'a> {
    raw: &'a sys::ibv_device,
}

fn text(chars: &[c_char]) -> String {
    let bytes: Vec<u8> = chars.iter().map(|&char| char as u8).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Lends the devices to `visit`. A kernel without RDMA has none.
pub(super) fn with_devices<T>(visit: impl FnOnce(&[Device]) -> T) -> T {
    // Before Linux 5.12, a fork would part the parent from its registered pages. This call prevents
    // that, unless memory has been registered already.
    static FORK: Once = Once::new();
    // SAFETY: they take no pointer.
    FORK.call_once(|| unsafe {
        if sys::ibv_is_fork_initialized() == sys::IBV_FORK_DISABLED && sys::ibv_fork_init() != 0 {
            tracing::warn!("verbs was in use before rerail, so forking is not safe on this kernel");
        }
    });
    let mut count = 0;
    // SAFETY: it writes one number.
    let list = unsafe { sys::ibv_get_device_list(&mut count) };
    if list.is_null() {
        return visit(&[]);
    }
    // SAFETY: the list has so many devices, which stay until it is freed.
    let device = |place| Device { raw: unsafe { &**list.add(place) } };
    let devices: Vec<_> = (0..count as usize).map(device).collect();
    let result = visit(&devices);
    // SAFETY: no device is borrowed any more. An open one keeps itself.
    unsafe { sys::ibv_free_device_list(list) };
    result
}

impl Device<'_> {
    fn name(&self) -> String {
        text(&self.raw.name)
    }

    /// A rail for each of its ports.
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
                Ok((_, context)) => context
                    .port(port, settings)
                    .map_err(|error| format!("its port cannot be queried: {error}")),
                Err(error) => Err(format!("it cannot be opened: {error}")),
            };
            let source = state.as_ref().ok().and_then(|state| state.source);
            let problem = match state {
                Err(problem) => Some(problem),
                _ if self.raw.transport_type != sys::IBV_TRANSPORT_IB => {
                    Some("it is neither InfiniBand nor RoCE; iWARP works through udapl".into())
                }
                // A rail that was asked for may be mended later.
                _ if is_named(&name) => None,
                Ok(state) if !state.active => Some("its port is down".into()),
                Ok(_) => source.is_none().then(|| "its port has no usable GID".into()),
            };
            let address = source.map_or(String::new(), |source| source.route.to_string());
            FoundRail { device: format!("{}:{port}", self.name()), name, address, problem }
        };
        (1..=opened.as_ref().map_or(1, |opened| opened.0)).map(rail).collect()
    }

    /// A file that holds its name for as long as it can be opened.
    pub fn listing(&self) -> PathBuf {
        PathBuf::from(text(&self.raw.dev_path)).join("ibdev")
    }

    fn open(&self) -> io::Result<Context> {
        // SAFETY: the device is from the list, and the library changes none of the fields that we borrow.
        Raw::new(unsafe { sys::ibv_open_device(std::ptr::from_ref(self.raw).cast_mut()) })
            .map(Context)
    }
}

/// Opens the device of the rail `verbs:DEVICE:PORT`. Returns it with the port and its [listing](Device::listing).
pub(super) fn open(rail: &str) -> io::Result<(Context, u8, PathBuf)> {
    let parts = rail.strip_prefix("verbs:").and_then(|rest| rest.rsplit_once(':'));
    let (name, port) = parts
        .and_then(|(name, port)| Some((name, port.parse().ok()?)))
        .ok_or(io::ErrorKind::NotFound)?;
    with_devices(|all| {
        let device =
            all.iter().find(|device| device.name() == name).ok_or(io::ErrorKind::NotFound)?;
        Ok((device.open()?, port, device.listing()))
    })
}

/// What a port sends from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub route: Route,
    pub gid_index: u8,
    /// As verbs writes it, from 1 for 256 bytes to 5 for 4,096.
    pub mtu: u8,
}

impl Source {
    /// The IP subnet of its GID.
    pub fn subnet(&self) -> Option<IpNet> {
        let ip = self.route.gid()?.to_canonical();
        let interface =
            if_addrs::get_if_addrs().ok()?.into_iter().find(|interface| interface.ip() == ip)?;
        let prefix = match interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        IpNet::new(ip, prefix).ok()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PortState {
    pub active: bool,
    /// `None` if it has no address.
    pub source: Option<Source>,
    pub max_message: u32,
}

/// Less is better: RoCE v2 can be routed, IPv4 takes least room on a card, and a link-local address
/// may lead out of any port.
fn rank(gid: Ipv6Addr, kind: sys::ibv_gid_type) -> (bool, bool, bool) {
    (gid.is_unicast_link_local(), kind != sys::IBV_GID_TYPE_ROCE_V2, gid.to_ipv4_mapped().is_none())
}

/// The route and the index of the best of a port's GIDs, each given with its index and kind.
fn choose(
    gids: &[(u8, Ipv6Addr, sys::ibv_gid_type)],
    lid: u16,
    global: bool,
) -> Option<(Route, u8)> {
    let &(index, gid, kind) = gids.iter().min_by_key(|&&(index, gid, kind)| {
        ((kind != sys::IBV_GID_TYPE_IB).then(|| rank(gid, kind)), index)
    })?;
    let route = match kind {
        sys::IBV_GID_TYPE_ROCE_V1 => Route::RoceV1(gid),
        sys::IBV_GID_TYPE_ROCE_V2 => Route::RoceV2(gid),
        // No subnet manager has been here.
        _ if lid == 0 => return None,
        _ if global => Route::Global { lid, gid },
        _ => Route::local(lid, gid),
    };
    Some((route, index))
}

impl Context {
    pub fn attributes(&self) -> io::Result<sys::ibv_device_attr> {
        let mut attributes = Default::default();
        // SAFETY: it writes one such structure.
        check(unsafe { sys::ibv_query_device(self.0.get(), &mut attributes) }).map(|()| attributes)
    }

    fn port_attributes(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: it writes an older form of the structure, which is the start of this one.
        check(unsafe { sys::ibv_query_port(self.0.get(), port, (&raw mut attributes).cast()) })
            .map(|()| attributes)
    }

    /// The GIDs that are set, of all ports.
    fn gids(&self) -> io::Result<Vec<sys::ibv_gid_entry>> {
        let ports = 1..=self.attributes()?.phys_port_cnt;
        let room = ports
            .map(|port| Ok(self.port_attributes(port)?.gid_tbl_len.max(1) as usize))
            .sum::<io::Result<_>>()?;
        let mut entries = vec![sys::ibv_gid_entry::default(); room];
        // SAFETY: it writes at most so many entries of this size.
        let found = unsafe {
            sys::_ibv_query_gid_table(
                self.0.get(),
                entries.as_mut_ptr(),
                room,
                0,
                size_of::<sys::ibv_gid_entry>(),
            )
        };
        entries.truncate(
            usize::try_from(found).map_err(|_| io::Error::from_raw_os_error(-found as i32))?,
        );
        Ok(entries)
    }

    pub fn port(&self, port: u8, settings: &RdmaSettings) -> io::Result<PortState> {
        let attributes = self.port_attributes(port)?;
        let usable = |entry: &sys::ibv_gid_entry| {
            let index = u8::try_from(entry.gid_index)
                .ok()
                .filter(|&index| settings.gid_index.is_none_or(|asked| asked == index))?;
            // SAFETY: any 16 bytes are a GID.
            (entry.port_num == port.into()).then_some((
                index,
                unsafe { entry.gid.raw }.into(),
                entry.gid_type,
            ))
        };
        let gids: Vec<_> = self.gids()?.iter().filter_map(usable).collect();
        let global = attributes.flags & NEEDS_GLOBAL_HEADER != 0 || settings.gid_index.is_some();
        let source = choose(&gids, attributes.lid, global);
        Ok(PortState {
            active: attributes.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            source: source.map(|(route, gid_index)| Source {
                route,
                gid_index,
                mtu: attributes.active_mtu as u8,
            }),
            max_message: attributes.max_msg_sz,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_that_reaches_furthest_is_chosen() {
        let (v1, v2, ib) =
            (sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2, sys::IBV_GID_TYPE_IB);
        let [local, ipv6, ipv4] =
            ["fe80::1", "fd00::1", "::ffff:10.0.0.1"].map(|gid| gid.parse().unwrap());
        let roce = [
            (0, local, v1),
            (1, local, v2),
            (2, ipv6, v1),
            (3, ipv6, v2),
            (4, ipv4, v1),
            (5, ipv4, v2),
        ];
        assert_eq!([6, 4, 2, 1].map(|len| choose(&roce[..len], 0, true).unwrap().1), [5, 3, 1, 0]);
        assert_eq!(choose(&roce, 0, true).unwrap().0, Route::RoceV2(ipv4));
        let infiniband = [(0, local, ib), (1, ipv6, ib)];
        assert_eq!(choose(&infiniband, 9, false), Some((Route::local(9, local), 0)));
        assert_eq!(choose(&infiniband, 9, true), Some((Route::Global { lid: 9, gid: local }, 0)));
        assert_eq!((choose(&infiniband, 0, false), choose(&[], 9, false)), (None, None));
    }
}

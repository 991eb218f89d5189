//! Models of other kinds of port, which the [hooks](crate::hooks) lay over Soft-RoCE.
//!
//! A model changes what a port says of itself. It then checks each path as the real fabric would,
//! and maps it to Soft-RoCE's IPv4 addresses. A path that would not work leads back to its own end,
//! so its packets never arrive.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use ibverbs_sys as sys;

const ENDS: [&str; 4] = ["a0", "b0", "a1", "b1"];

/// A key has this bit if the port is a full member of its partition.
const FULL: u16 = 0x8000;

/// What the device at one end pretends to be.
#[derive(Clone, Debug)]
pub enum Model {
    InfiniBand(InfiniBand),
    /// A RoCE port whose interface has no address but its link-local one. Its v2 GID is Soft-RoCE's own.
    LinkLocal {
        has_v1: bool,
    },
}

/// Each port is cabled to a plane of its own, which it shares with the same port at the rail's other end.
#[derive(Clone, Debug)]
pub struct InfiniBand {
    pub ports: u8,
    /// The subnet manager has not made this port active.
    pub inactive: Option<u8>,
    pub pkeys: Vec<u16>,
    pub needs_global_header: bool,
}

impl Default for InfiniBand {
    fn default() -> Self {
        Self { ports: 1, inactive: None, pkeys: vec![0xffff], needs_global_header: false }
    }
}

static MODELS: Mutex<BTreeMap<End, Model>> = Mutex::new(BTreeMap::new());

/// The index of the partition key of the latest queue pair of each LID and each type.
static KEYS: Mutex<BTreeMap<(u16, sys::ibv_qp_type::Type), u16>> = Mutex::new(BTreeMap::new());

/// Has the devices at these ends follow a model.
pub fn set(ends: &[&str], model: Model) {
    MODELS.lock().unwrap().extend(ends.iter().map(|end| (End::named(end), model.clone())));
}

pub fn reset() {
    MODELS.lock().unwrap().clear();
    KEYS.lock().unwrap().clear();
}

/// One end of a rail, by its place in [`ENDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End(u8);

impl End {
    /// Takes `a0`, or the name of its device.
    pub fn named(name: &str) -> Self {
        Self(ENDS.iter().position(|end| name.ends_with(end)).unwrap() as u8)
    }

    pub fn name(self) -> &'static str {
        ENDS[usize::from(self.0)]
    }

    pub fn model(self) -> Option<Model> {
        MODELS.lock().unwrap().get(&self).cloned()
    }

    fn far(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub fn lid(self, port: u8) -> u16 {
        u16::from(self.0) << 4 | u16::from(port)
    }

    fn infiniband_gid(self, port: u8) -> Ipv6Addr {
        Ipv6Addr::new(0xfe80, 0, 0, 0, 2, 0xc903, 0, self.lid(port))
    }

    pub fn link_local_gid(self) -> Ipv6Addr {
        let host = u16::from(self.0 / 2) << 8 | u16::from(1 + self.0 % 2);
        Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe77, host)
    }

    pub fn ipv4_gid(self) -> Ipv6Addr {
        Ipv4Addr::new(10, 77, self.0 / 2, 1 + self.0 % 2).to_ipv6_mapped()
    }

    /// Returns whether a packet on this path reaches the far end.
    fn reaches(self, path: &sys::ibv_ah_attr, kind: sys::ibv_qp_type::Type) -> bool {
        // SAFETY: any 16 bytes are a GID.
        let (port, gid) = (path.port_num, Ipv6Addr::from(unsafe { path.grh.dgid.raw }));
        let (Some(Model::InfiniBand(here)), Some(Model::InfiniBand(there))) =
            (self.model(), self.far().model())
        else {
            return gid == self.far().link_local_gid();
        };
        let is_addressed = match path.is_global {
            0 => !here.needs_global_header && !there.needs_global_header,
            _ => gid == self.far().infiniband_gid(port) && path.grh.sgid_index == 0,
        };
        let key = |model: &InfiniBand, lid, kind| {
            model.pkeys.get(usize::from(*KEYS.lock().unwrap().get(&(lid, kind))?)).copied()
        };
        let ours = key(&here, self.lid(port), kind);
        let theirs = key(&there, path.dlid, sys::ibv_qp_type::IBV_QPT_UD);
        let may_talk = |(ours, theirs): (u16, u16)| {
            (ours ^ theirs) & !FULL == 0 && (ours | theirs) & FULL != 0
        };
        path.dlid == self.far().lid(port) && is_addressed && ours.zip(theirs).is_some_and(may_talk)
    }

    /// Returns whether a datagram with no global header gets from one of this end's ports to a LID.
    pub fn reaches_lid(self, port_num: u8, dlid: u16) -> bool {
        let path = sys::ibv_ah_attr { port_num, dlid, ..Default::default() };
        self.reaches(&path, sys::ibv_qp_type::IBV_QPT_UD)
    }

    /// Turns a path of the model into one of Soft-RoCE, whose IPv4 GID is at `ipv4_index`.
    pub fn translate(
        self,
        path: &mut sys::ibv_ah_attr,
        kind: sys::ibv_qp_type::Type,
        ipv4_index: u8,
    ) {
        if matches!(self.model(), Some(Model::LinkLocal { .. })) && path.grh.sgid_index == 1 {
            path.grh.sgid_index = 0;
            return;
        }
        let to = if self.reaches(path, kind) { self.far() } else { self };
        (path.port_num, path.dlid, path.is_global) = (1, 0, 1);
        (path.grh.dgid.raw, path.grh.sgid_index) = (to.ipv4_gid().octets(), ipv4_index);
    }

    /// Notes the partition of a new queue pair.
    pub fn join(self, port: u8, kind: sys::ibv_qp_type::Type, pkey_index: u16) {
        KEYS.lock().unwrap().insert((self.lid(port), kind), pkey_index);
    }
}

impl Model {
    pub fn ports(&self) -> u8 {
        if let Self::InfiniBand(model) = self { model.ports } else { 1 }
    }

    pub fn describe_port(&self, end: End, port: u8, found: &mut sys::ibv_port_attr) {
        let Self::InfiniBand(model) = self else { return };
        (found.link_layer, found.lid) = (sys::IBV_LINK_LAYER_INFINIBAND as u8, end.lid(port));
        (found.gid_tbl_len, found.pkey_tbl_len) = (8, model.pkeys.len() as u16);
        found.flags = model.needs_global_header.into();
        if model.inactive == Some(port) {
            (found.state, found.lid) = (sys::ibv_port_state::IBV_PORT_INIT, 0);
        }
    }

    pub fn gids(&self, end: End) -> Vec<sys::ibv_gid_entry> {
        let entry = |port: u8, gid_index, gid_type, gid: Ipv6Addr| {
            let (gid, port_num) = (sys::ibv_gid { raw: gid.octets() }, port.into());
            sys::ibv_gid_entry { gid, gid_index, port_num, gid_type, ndev_ifindex: 0 }
        };
        match *self {
            Self::InfiniBand(InfiniBand { ports, .. }) => (1..=ports)
                .map(|port| entry(port, 0, sys::IBV_GID_TYPE_IB, end.infiniband_gid(port)))
                .collect(),
            Self::LinkLocal { has_v1 } => {
                let both = (0..).zip([sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2]);
                both.skip((!has_v1).into())
                    .map(|(index, kind)| entry(1, index, kind, end.link_local_gid()))
                    .collect()
            }
        }
    }
}

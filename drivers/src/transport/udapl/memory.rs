//! A rail's protection zone, and the memory that is registered in it.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use rerail_core::Access;

use super::dat::*;
use super::device::Device;
use super::{library, system};
use crate::transport::rdma::adapter;

/// DAT's name for a protection domain.
pub(super) struct ProtectionZone {
    device: Arc<Device>,
    handle: Handle,
    /// The target of an RDMA read needs these privileges. On iWARP the response to a read is a write.
    read_target_privileges: u32,
}

impl ProtectionZone {
    pub fn new(device: Arc<Device>) -> io::Result<Arc<Self>> {
        let mut read_target_privileges = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        if device.attributes().reads_need_remote_write
            || system::is_iwarp(&device.attributes().device)
        {
            read_target_privileges |= DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
        }
        // SAFETY: the adapter is open.
        let create = |pz: &mut Handle| unsafe { dat_pz_create(device.ia().handle(), pz) };
        Ok(Arc::new(Self {
            handle: Handle::create("dat_pz_create", create)?,
            device,
            read_target_privileges,
        }))
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn register(
        self: &Arc<Self>,
        start: NonNull<u8>,
        len: usize,
        access: Access,
    ) -> io::Result<Registration> {
        if len > self.device.attributes().max_region as usize {
            return Err(io::Error::other("the region is longer than the adapter can register"));
        }
        let writable = DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
        let privileges = [
            (Access::LOCAL_WRITE, self.read_target_privileges),
            (Access::REMOTE_READ, DAT_MEM_PRIV_REMOTE_READ_FLAG),
            (Access::REMOTE_WRITE, writable),
        ]
        .into_iter()
        .filter(|&(wanted, _)| access.contains(wanted))
        .fold(DAT_MEM_PRIV_LOCAL_READ_FLAG, |all, (_, more)| all | more);
        let mut region = DAT_REGION_DESCRIPTION::default();
        region.for_va = start.as_ptr().cast();
        let (mut local_key, mut remote_key) = (0, 0);
        // SAFETY: the zone is live. Registering only pins the memory.
        let handle = Handle::create("dat_lmr_create", |lmr| unsafe {
            dat_lmr_create(
                self.device.ia().handle(),
                DAT_MEM_TYPE_VIRTUAL,
                region,
                len as u64,
                self.handle,
                privileges,
                DAT_VA_TYPE_VA,
                lmr,
                &mut local_key,
                &mut remote_key,
                &mut 0,
                &mut 0,
            )
        })?;
        Ok(Registration { handle, local_key, remote_key, _zone: self.clone() })
    }
}

impl Drop for ProtectionZone {
    fn drop(&mut self) {
        if !library::is_inherited() {
            // SAFETY: every object in the zone held a reference to it, so none is left.
            unsafe { dat_pz_free(self.handle) };
        }
    }
}

/// A local memory region (LMR), which the adapter can reach until it is dropped.
pub(crate) struct Registration {
    handle: Handle,
    local_key: u32,
    remote_key: u32,
    _zone: Arc<ProtectionZone>,
}

impl adapter::Registration for Registration {
    fn local_key(&self) -> u32 {
        self.local_key
    }

    fn remote_key(&self) -> u32 {
        self.remote_key
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !library::is_inherited() {
            // SAFETY: the region is live, and so is its zone.
            unsafe { dat_lmr_free(self.handle) };
        }
    }
}

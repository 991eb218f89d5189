//! The fabric and the domain. Other objects belong to them, and keep them from being closed.

use std::sync::Arc;

use crate::object::Class;
use crate::sys::*;

/// There is one fabric, and it holds nothing.
#[derive(Debug)]
pub struct Fabric;

impl Class for Fabric {
    type Head = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;
}

#[derive(Debug)]
pub struct Domain {
    _fabric: Arc<Fabric>,
    api_version: u32,
}

impl Domain {
    pub fn new(fabric: Arc<Fabric>, api_version: u32) -> Self {
        Self { _fabric: fabric, api_version }
    }

    /// Returns the version that the program gave to `fi_getinfo`. It decides the size of an error entry.
    pub fn api_version(&self) -> u32 {
        self.api_version
    }
}

impl Class for Domain {
    type Head = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;
}

//! Decides which entries of DAT's registry should be rails.

use std::collections::HashMap;
use std::io;

use super::address::Provider;
use super::device::Device;
use super::ia::Attributes;
use super::private_data::PrivateData;
use super::registry::{self, ABSENT, Entry};
use super::system;
use crate::FoundRail;
use crate::transport::rdma::adapter::Selection;

const VERBS: &str = "the verbs driver serves its port; ask for udapl to use it";

/// Returns the reason why the driver cannot use an adapter at all, if there is one.
pub(super) fn why_unusable(attributes: &Attributes) -> Option<&'static str> {
    if attributes.host.is_none() {
        Some("its provider's address is not IPv4; use a cma or scm entry for its port")
    } else if attributes.max_private_data < PrivateData::MAX_LEN {
        Some("its provider carries too little private data")
    } else if attributes.provider == Provider::Other && !attributes.is_thread_safe {
        // cma and scm do not claim to be thread-safe, but they lock all that the driver's threads share.
        Some("its provider is not safe for threads")
    } else if attributes.needs_sync {
        Some("its provider's RDMA is not coherent with the processor's cache")
    } else {
        None
    }
}

/// Describes every entry as a rail, with the reason why it is not used, if it is not.
pub(super) fn find_rails(selection: &dyn Fn(&str) -> Selection) -> io::Result<Vec<FoundRail>> {
    let devices = system::devices();
    let has_iwarp = devices.iter().any(|device| system::is_iwarp(device));
    let mut rail_of_port = HashMap::new();
    let mut examine = |entry: &Entry, rail: &mut FoundRail| -> Result<(), String> {
        let selection = selection(&rail.name);
        let prefers_verbs = cfg!(feature = "verbs") && selection == Selection::Default;
        let refuse_if =
            |condition, problem: &str| if condition { Err(problem.to_owned()) } else { Ok(()) };
        refuse_if(selection == Selection::None, "it is not selected")?;
        refuse_if(entry.is_absent(&devices), ABSENT)?;
        refuse_if(prefers_verbs && !has_iwarp && entry.is_libdapl(), VERBS)?;

        let attributes = Device::open(entry).and_then(|device| device.query());
        let attributes = attributes.map_err(|error| format!("it cannot be opened: {error}"))?;
        rail.device =
            attributes.port.iter().fold(attributes.device.clone(), |it, port| it + ":" + port);
        rail.address = attributes.host.map(|host| host.to_string()).unwrap_or_default();
        why_unusable(&attributes).map_or(Ok(()), Err)?;
        let has_verbs =
            devices.contains(&attributes.device) && !system::is_iwarp(&attributes.device);
        refuse_if(prefers_verbs && has_verbs, VERBS)?;
        if selection != Selection::Named {
            refuse_if(attributes.is_up == Some(false), "its port is down")?;
            if let Some(other) = rail_of_port.get(&rail.device) {
                return Err(format!("{other} has the same port"));
            }
        }
        rail_of_port.insert(rail.device.clone(), rail.name.clone());
        Ok(())
    };
    let describe = |entry: &Entry| {
        let device = entry.device().unwrap_or_default().into();
        let mut rail = FoundRail {
            name: entry.rail_name(),
            device,
            address: String::new(),
            problem: None,
            ports: Vec::new(),
        };
        rail.problem = examine(entry, &mut rail).err();
        rail
    };
    Ok(registry::entries()?.iter().map(describe).collect())
}

//! Decides which entries of DAT's registry should be rails.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::io;

use super::address::Provider;
use super::device::Device;
use super::ia::Attributes;
use super::private_data::PrivateData;
use super::registry::{self, ABSENT, Entry};
use super::system;
use crate::FoundRail;
use crate::transport::rdma::adapter::{Found, PORT_DOWN, Problem};
use crate::transport::rdma::selection::{Query, Selection};
use crate::transport::rdma::sysfs;
#[cfg(feature = "verbs")]
use crate::transport::verbs::served_devices;

const VERBS: &str = "the verbs driver serves its port; ask for udapl to use it";
const NEEDS_IPV6: &str = "scm sends from the link-local GID, which needs IPv6 on the interface";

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

/// This build has no verbs driver, so that serves no device.
#[cfg(not(feature = "verbs"))]
fn served_devices() -> Vec<String> {
    Vec::new()
}

fn refuse_if(condition: bool, problem: &str) -> Result<(), Problem> {
    if condition { Err(Problem::Lasting(problem.into())) } else { Ok(()) }
}

/// Describes every entry as a rail, with the reason why it is not used, if it is not.
pub(super) fn find_rails(query: Query) -> io::Result<Vec<Found>> {
    let (devices, served) = (sysfs::devices(), LazyCell::new(served_devices));
    let mut rail_of_port = HashMap::new();
    let mut examine = |entry: &Entry, rail: &mut FoundRail| {
        let selection = query.selection(&rail.name);
        refuse_if(selection == Selection::None, "it is not selected")?;
        if entry.is_absent(&devices) {
            // A stock registry has dozens of entries for devices that will never come.
            refuse_if(selection != Selection::Named, ABSENT)?;
            return Err(Problem::Repairable(ABSENT.into()));
        }
        let yields = |device: &String| selection == Selection::Default && served.contains(device);
        refuse_if(entry.is_libdapl() && devices.iter().all(yields), VERBS)?;

        let attributes = Device::open(entry).and_then(|device| device.query());
        let attributes = attributes.map_err(|error| {
            let problem = format!("it cannot be opened: {error}");
            // An interface of a libdapl entry may yet get its address.
            if entry.is_libdapl() {
                Problem::Repairable(problem)
            } else {
                Problem::Lasting(problem)
            }
        })?;
        rail.device =
            attributes.port.iter().fold(attributes.device.clone(), |it, port| it + ":" + port);
        rail.address = attributes.host.map(|host| host.to_string()).unwrap_or_default();
        rail.ports = sysfs::hardware_ports(&rail.device);
        why_unusable(&attributes).map_or(Ok(()), |problem| refuse_if(true, problem))?;
        refuse_if(yields(&attributes.device), VERBS)?;
        if attributes.provider == Provider::Scm && system::first_gid_lacks_ipv6(&rail.device) {
            return Err(Problem::Repairable(NEEDS_IPV6.into()));
        }
        let first = rail_of_port.entry(rail.device.clone()).or_insert(rail.name.clone());
        let is_twin = *first != rail.name && selection != Selection::Named;
        refuse_if(is_twin, &format!("{first} has the same port"))?;
        match attributes.is_up {
            Some(false) => Err(Problem::Repairable(PORT_DOWN.into())),
            _ => Ok(()),
        }
    };
    let describe = |entry: &Entry| {
        let device = entry.device().unwrap_or_default().into();
        let mut rail = FoundRail {
            name: entry.rail_name(),
            device,
            address: String::new(),
            problem: None,
            note: None,
            aliases: Vec::new(),
            ports: Vec::new(),
        };
        let verdict = examine(entry, &mut rail);
        Found::new(rail, verdict)
    };
    Ok(registry::entries()?.iter().map(describe).collect())
}

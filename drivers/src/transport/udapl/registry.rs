//! The entries of DAT's registry, and which of them should be rails.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::{env, fs, io};

use super::address::Provider;
use super::dat::*;
use super::device::{Device, Facts};
use super::mailbox::Greeting;
use super::system;
use crate::FoundRail;
use crate::transport::rdma::adapter::Interest;

const ABSENT: &str = "its device is absent";
const VERBS: &str = "the verbs driver serves its port; ask for udapl to use it";

pub(super) struct Entry {
    pub name: String,
    pub minor: u32,
    pub thread_safe: u32,
    /// These two come from the registry's file, as DAT does not tell them.
    pub library: Option<String>,
    device: Option<String>,
}

/// Those for DAT 2, in the registry's order.
fn entries() -> io::Result<Vec<Entry>> {
    let mut infos = Vec::new();
    for most in (7..16).map(|bits| 1 << bits) {
        infos.resize(most, DAT_PROVIDER_INFO::default());
        let mut places: Vec<_> = infos.iter_mut().map(std::ptr::from_mut).collect();
        let mut found = 0;
        // SAFETY: there are so many places.
        unsafe { dat_registry_list_providers(most as i32, &mut found, places.as_mut_ptr()) }
            .check("dat_registry_list_providers")?;
        infos.truncate(found as usize);
        if infos.len() < most {
            break;
        }
    }
    let file = env::var_os("DAT_OVERRIDE").unwrap_or("/etc/dat.conf".into());
    let file = fs::read_to_string(file).unwrap_or_default();
    let entries = infos.iter().filter(|info| info.dapl_version_major == DAT_VERSION_MAJOR);
    let describe = |info: &DAT_PROVIDER_INFO| {
        let name = text(&info.ia_name);
        let (library, device) = library_and_device(&file, &name).unzip();
        let (minor, thread_safe) = (info.dapl_version_minor, info.is_thread_safe);
        Entry { name, minor, thread_safe, library, device }
    };
    Ok(entries.map(describe).collect())
}

/// `None` unless exactly one line is the entry's. The registry tries several in turn.
fn library_and_device(file: &str, name: &str) -> Option<(String, String)> {
    let mut lines = file.lines().filter_map(|line| {
        let words: Vec<_> = line.split_whitespace().map(|word| word.trim_matches('"')).collect();
        let &[own, version, _, _, library, _, device, ..] = &words[..] else { return None };
        (own == name && version.starts_with("u2.")).then(|| (library.into(), device.into()))
    });
    lines.next().filter(|_| lines.next().is_none())
}

impl Entry {
    pub fn of_rail(rail: &str) -> io::Result<Self> {
        let entry = entries()?.into_iter().find(|entry| entry.rail() == rail);
        match entry.ok_or(io::ErrorKind::NotFound)? {
            entry if entry.is_absent(&system::devices()) => Err(io::Error::other(ABSENT)),
            entry => Ok(entry),
        }
    }

    fn rail(&self) -> String {
        format!("udapl:{}", self.name)
    }

    /// The end of its library's name, if that is one of libdapl's. They all drive Linux's RDMA devices.
    fn flavour(&self) -> Option<&str> {
        let file = self.library.as_deref()?.rsplit('/').next()?;
        let flavour = file.strip_prefix("libdaplo")?.split('.').next()?;
        ["fa", "scm", "ucm", "mcm"].contains(&flavour).then_some(flavour)
    }

    /// Most entries of a stock registry are, and this is far quicker than failing to open them.
    fn is_absent(&self, devices: &[String]) -> bool {
        let Some((flavour, device)) = self.flavour().zip(self.device.as_ref()) else {
            return false;
        };
        if flavour != "fa" || devices.is_empty() {
            return !devices.contains(device);
        }
        // The cma provider takes a network interface, an address or this host's name.
        let interface = device.split(':').next().unwrap_or_default();
        !(Path::new("/sys/class/net").join(interface).exists()
            || device.parse::<IpAddr>().is_ok()
            || fs::read_to_string("/proc/sys/kernel/hostname").is_ok_and(|it| it.trim() == device))
    }
}

/// Why we cannot use an adapter at all.
pub(super) fn unfit(facts: &Facts) -> Option<&'static str> {
    if facts.host.is_none() {
        Some("its provider's address is not IPv4; use a cma or scm entry for its port")
    } else if facts.max_private < Greeting::MAX_LEN {
        Some("its provider carries too little private data")
    } else if facts.provider == Provider::Other && !facts.is_thread_safe {
        // cma and scm do not claim to be either, but they lock whatever our threads share.
        Some("its provider is not safe for threads")
    } else if facts.needs_sync {
        Some("its provider's RDMA is not coherent with the processor's cache")
    } else {
        None
    }
}

pub(super) fn find(interest: &dyn Fn(&str) -> Interest) -> io::Result<Vec<FoundRail>> {
    let devices = system::devices();
    let has_iwarp = devices.iter().any(|device| system::is_iwarp(device));
    // The rail that each port has already.
    let mut taken = HashMap::new();
    let mut examine = |entry: &Entry, rail: &mut FoundRail| -> Result<(), String> {
        let interest = interest(&rail.name);
        let yields = cfg!(feature = "verbs") && interest == Interest::Default;
        let refuse_if = |is_so, problem: &str| if is_so { Err(problem.to_owned()) } else { Ok(()) };
        refuse_if(interest == Interest::None, "it is not selected")?;
        refuse_if(entry.is_absent(&devices), ABSENT)?;
        refuse_if(yields && !has_iwarp && entry.flavour().is_some(), VERBS)?;

        let facts = Device::open(entry).and_then(|device| device.query());
        let facts = facts.map_err(|error| format!("it cannot be opened: {error}"))?;
        rail.device = facts.port.iter().fold(facts.device.clone(), |it, port| it + ":" + port);
        rail.address = facts.host.map(|host| host.to_string()).unwrap_or_default();
        unfit(&facts).map_or(Ok(()), Err)?;
        let has_verbs = devices.contains(&facts.device) && !system::is_iwarp(&facts.device);
        refuse_if(yields && has_verbs, VERBS)?;
        if interest != Interest::Named {
            refuse_if(facts.is_up == Some(false), "its port is down")?;
            if let Some(other) = taken.get(&rail.device) {
                return Err(format!("{other} has the same port"));
            }
        }
        taken.insert(rail.device.clone(), rail.name.clone());
        Ok(())
    };
    let describe = |entry: &Entry| {
        let device = entry.device.clone().unwrap_or_default();
        let mut rail =
            FoundRail { name: entry.rail(), device, address: String::new(), problem: None };
        rail.problem = examine(entry, &mut rail).err();
        rail
    };
    Ok(entries()?.iter().map(describe).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"
# one u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" ""
one u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 "ib0 0" ""
one u2.0 nonthreadsafe default /lib/libdaploscm.so.2 dapl.2.0 "mlx5_0 1" ""
lo u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "lo 0" ""
ip u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "10.0.0.1 0" ""
net u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "no-such-net 0" ""
vendor u2.0 threadsafe default libvendor.so vendor.1.0 "card0" ""
twice u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "mlx4_0 1" ""
twice u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "mlx4_1 1" ""
short u2.0
"#;

    #[test]
    fn only_what_is_surely_absent_is_not_tried() {
        let absent = |devices: &[String]| {
            let is_absent = |name: &&str| {
                let (library, device) = library_and_device(FILE, name).unzip();
                let entry =
                    Entry { name: (*name).into(), minor: 0, thread_safe: 0, library, device };
                entry.is_absent(devices)
            };
            let names = ["one", "lo", "ip", "net", "vendor", "twice", "short"];
            names.into_iter().filter(is_absent).collect::<Vec<_>>()
        };
        assert_eq!(absent(&[]), ["one", "lo", "ip", "net"]);
        assert_eq!(absent(&["mlx5_1".into()]), ["one", "net"]);
        assert_eq!(absent(&["mlx5_0".into()]), ["net"]);
    }
}

//! The entries of DAT's registry, each of which names a provider library and a device.

use std::net::IpAddr;
use std::path::Path;
use std::{env, fs, io};

use super::dat::*;
use crate::transport::rdma::sysfs;

pub(super) const ABSENT: &str = "its device is absent";

pub(super) struct Entry {
    name: String,
    minor: u32,
    thread_safe: u32,
    /// The library and the device come from the registry's file, as no call of DAT reports them.
    library: Option<String>,
    device: Option<String>,
}

/// Returns the entries for DAT 2, in the registry's order.
pub(super) fn entries() -> io::Result<Vec<Entry>> {
    let mut infos = Vec::new();
    for capacity in (7..16).map(|bits| 1 << bits) {
        infos.resize(capacity, DAT_PROVIDER_INFO::default());
        let mut pointers: Vec<_> = infos.iter_mut().map(std::ptr::from_mut).collect();
        let mut found = 0;
        // SAFETY: the list has `capacity` pointers, each to a structure that the call may fill.
        unsafe { dat_registry_list_providers(capacity as i32, &mut found, pointers.as_mut_ptr()) }
            .check("dat_registry_list_providers")?;
        infos.truncate(found as usize);
        if infos.len() < capacity {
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

/// Returns `None` unless the file has exactly one line for the entry. With several, DAT tries each in turn.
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
        let entry = entries()?.into_iter().find(|entry| entry.rail_name() == rail);
        match entry.ok_or(io::ErrorKind::NotFound)? {
            entry if entry.is_absent(&sysfs::devices()) => Err(io::Error::other(ABSENT)),
            entry => Ok(entry),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn minor_version(&self) -> u32 {
        self.minor
    }

    pub fn is_thread_safe(&self) -> bool {
        self.thread_safe != 0
    }

    pub fn library(&self) -> Option<&str> {
        self.library.as_deref()
    }

    pub fn device(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// Returns whether the provider is one of libdapl's, which all drive Linux's RDMA devices.
    pub fn is_libdapl(&self) -> bool {
        self.flavour().is_some()
    }

    pub fn rail_name(&self) -> String {
        format!("udapl:{}", self.name)
    }

    /// Returns the end of the library's name, if the library is one of libdapl's.
    fn flavour(&self) -> Option<&str> {
        let file = self.library.as_deref()?.rsplit('/').next()?;
        let flavour = file.strip_prefix("libdaplo")?.split('.').next()?;
        ["fa", "scm", "ucm", "mcm"].contains(&flavour).then_some(flavour)
    }

    /// Returns whether the entry's device is certainly not on this host. That holds for capacity entries
    /// of a stock registry, and this test is far quicker than failing to open them.
    pub fn is_absent(&self, devices: &[String]) -> bool {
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

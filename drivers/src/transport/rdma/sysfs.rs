//! Reads what Linux says of RDMA devices, which is far cheaper than opening them.

use std::fs;
use std::net::Ipv6Addr;
use std::path::Path;

/// Reads a file in the folder of an RDMA device.
pub(crate) fn read(device: &str, file: &str) -> Option<String> {
    read_line(&Path::new("/sys/class/infiniband").join(device).join(file))
}

fn read_line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// Lists the RDMA devices that can be opened, which leaves out any that is being removed.
pub(crate) fn devices() -> Vec<String> {
    let nodes = fs::read_dir("/sys/class/infiniband_verbs").into_iter().flatten().flatten();
    nodes.filter_map(|node| read_line(&node.path().join("ibdev"))).collect()
}

/// Reads a file in the folder of the port `DEVICE:PORT`.
pub(crate) fn read_of_port(port: &str, file: &str) -> Option<String> {
    let (device, number) = port.rsplit_once(':')?;
    read(device, &format!("ports/{number}/{file}"))
}

/// Returns whether the port `DEVICE:PORT` is known not to be active.
pub(super) fn is_down(port: &str) -> bool {
    read_of_port(port, "state").is_some_and(|state| !state.contains("ACTIVE"))
}

/// Returns the network interface of the port `DEVICE:PORT`, unless that is an InfiniBand port.
pub(crate) fn interface(port: &str) -> Option<String> {
    read_of_port(port, "link_layer").filter(|layer| layer == "Ethernet")?;
    // In a container, only the GIDs of its own interfaces can be read.
    (0..=u8::MAX).find_map(|index| read_of_port(port, &format!("gid_attrs/ndevs/{index}")))
}

/// Returns this host's IPv6 addresses. `if_addrs` would leave out the link-local ones.
pub(crate) fn ipv6_addresses() -> Vec<Ipv6Addr> {
    let table = fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap_or_default();
    let parse = |row: &str| u128::from_str_radix(row.split(' ').next()?, 16).ok();
    table.lines().filter_map(parse).map(Ipv6Addr::from_bits).collect()
}

/// Returns [`FoundRail::ports`](crate::FoundRail::ports) for the port `DEVICE:PORT`.
pub(crate) fn hardware_ports(port: &str) -> Vec<String> {
    interface(port).map_or(vec![port.into()], |name| lowest(Path::new("/sys/class/net"), name))
}

/// Returns the interfaces at the bottom of any VLANs and bonds that `name` stands for.
fn lowest(folder: &Path, name: String) -> Vec<String> {
    let files = fs::read_dir(folder.join(&name)).into_iter().flatten().flatten();
    let lower =
        files.filter_map(|it| Some(it.file_name().to_str()?.strip_prefix("lower_")?.into()));
    let mut found: Vec<_> = lower.flat_map(|lower| lowest(folder, lower)).collect();
    found.sort();
    if found.is_empty() { vec![name] } else { found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vlan_on_a_bond_runs_on_the_bonds_members() {
        let folder = tempfile::tempdir().unwrap();
        for path in
            ["vlan5/lower_bond0", "bond0/lower_eth1", "bond0/lower_eth0", "eth0/upper_bond0"]
        {
            fs::create_dir_all(folder.path().join(path)).unwrap();
        }
        assert_eq!(lowest(folder.path(), "vlan5".into()), ["eth0", "eth1"]);
        assert_eq!(lowest(folder.path(), "eth0".into()), ["eth0"]);
    }
}

//! The command that a listening end prints for the other end, when it has made the key.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::Context;
use rerail_drivers::Endpoint;
use socket2::SockRef;

use super::protocol::Purpose;

/// Returns the lines that tell the user how to call `listener` with `key`.
pub fn invitation(
    listener: &TcpListener,
    endpoint: &Endpoint,
    purpose: Purpose,
    key: &str,
) -> anyhow::Result<String> {
    let addresses = addresses(listener, endpoint).context("cannot list this host's addresses")?;
    // A shell would take the brackets of an IPv6 address for a pattern.
    let mut words = addresses.iter().map(|address| match address {
        SocketAddr::V4(_) => address.to_string(),
        SocketAddr::V6(_) => format!("'{address}'"),
    });
    let first = words.next().expect("loopback is the last resort");
    let command = match purpose {
        Purpose::Transfer => format!("rerail send --to {first} FILE"),
        Purpose::Bench => format!("rerail bench --to {first}"),
    };
    // Any user can see a process's arguments, but not its variables.
    let mut lines = format!("on the other host, run:\n    RERAIL_KEY={key} {command}");
    if words.len() > 0 {
        lines += &format!("\nthis host is also at {}", words.collect::<Vec<_>>().join(", "));
    }
    Ok(lines)
}

/// Returns where `listener` can be called, with the likeliest address first.
fn addresses(listener: &TcpListener, endpoint: &Endpoint) -> std::io::Result<Vec<SocketAddr>> {
    let bound = listener.local_addr()?;
    if !bound.ip().to_canonical().is_unspecified() {
        return Ok(vec![bound]);
    }
    let takes_v6 = bound.ip().to_canonical().is_ipv6();
    let takes_v4 = !takes_v6 || !SockRef::from(listener).only_v6()?;
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|interface| match interface.ip() {
        IpAddr::V4(ip) => takes_v4 && !ip.is_loopback(),
        // A link-local address is of no use without the name of the caller's own device.
        IpAddr::V6(ip) => takes_v6 && !ip.is_loopback() && !ip.is_unicast_link_local(),
    });
    let is_rail = |ip| endpoint.rails().any(|(_, name)| name == format!("tcp:{ip}"));
    interfaces.sort_by_key(|it| (!it.is_oper_up(), !is_rail(it.ip()), it.ip().is_ipv6(), it.index));
    let mut ips: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
    if ips.is_empty() {
        ips.push(if takes_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok(ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect())
}

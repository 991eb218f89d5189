//! Endpoints and commands with default settings, on the networks that people have: shared switches,
//! routers, firewalls, container bridges and bad cables. Each test builds its hosts from network
//! namespaces, and first shows with plain sockets that they are what it claims.
//!
//! All need root, iproute2 and nftables, and so are ignored. `.ci/run root` runs them.

mod lab;
mod node;
mod plain;
mod topology;
mod traffic;

mod cards;
mod commands;
mod damage;
mod devices;
mod firewalls;
mod paths;
mod reports;
mod routing;

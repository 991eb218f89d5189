//! Hosts, switches and routers, each a network namespace.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::LinkNameSpaceType;
use serde_json::Value;

/// Only a hang takes this long. ARP would take longer to find another device by itself.
pub const PATIENCE: Duration = Duration::from_secs(14);

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_up_to(PATIENCE, what, holds);
}

#[track_caller]
pub fn wait_up_to(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn ip() -> Command {
    let mut command = Command::new("ip");
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command
}

/// A network namespace, which goes when this is dropped.
pub struct Host {
    pub name: &'static str,
    namespace: String,
}

impl Host {
    /// Its filters start from Linux's defaults, whatever the machine's are.
    pub fn new(name: &'static str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let host = Self { name, namespace: format!("rerail-lab-{}-{number}", std::process::id()) };
        assert!(ip().args(["netns", "add", &host.namespace]).status().unwrap().success());
        host.sh("ip link set lo up");
        for setting in ["rp_filter", "arp_ignore", "arp_filter", "arp_announce"] {
            host.set(&format!("ipv4/conf/all/{setting}"), 0);
            host.set(&format!("ipv4/conf/default/{setting}"), 0);
        }
        host.set("ipv6/conf/default/accept_dad", 0);
        host
    }

    /// Returns a command that runs here.
    pub fn command(&self, program: &str) -> Command {
        let mut command = ip();
        command.args(["netns", "exec", &self.namespace, program]);
        command
    }

    /// Runs a script here, and returns what it prints.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Changes a setting under `/proc/sys/net`.
    pub fn set(&self, path: &str, value: u8) {
        self.sh(&format!("echo {value} >/proc/sys/net/{path}"));
    }

    pub fn disable_ipv6(&self) {
        self.set("ipv6/conf/all/disable_ipv6", 1);
    }

    /// Joins a new device of ours to a new one of `far`. Each gets the addresses after its name.
    pub fn cable(&self, ours: &str, far: &Self, theirs: &str) {
        let name = |end: &str| end.split(' ').next().unwrap().to_owned();
        let (device, far_device) = (name(ours), name(theirs));
        self.sh(&format!(
            "ip link add {device} type veth peer {far_device} netns {}",
            far.namespace
        ));
        for (host, end) in [(self, ours), (far, theirs)] {
            let device = name(end);
            let add = |address| format!("ip address add {address} dev {device};");
            host.sh(&format!(
                "{} ip link set {device} up",
                end.split(' ').skip(1).map(add).collect::<String>()
            ));
        }
        // The kernel can take a second to notice a carrier.
        for (host, device) in [(self, device), (far, far_device)] {
            wait_until("the cable works", || host.link(&device)["operstate"] == "UP");
        }
    }

    /// Replaces the rules of a chain, which is on the hook of that name.
    pub fn filter(&self, hook: &str, rules: &str) {
        let chain = format!("chain {hook} {{ type filter hook {hook} priority 0; }}");
        let rules = rules.lines().map(|rule| format!("add rule inet lab {hook} {rule};"));
        let rules: String = rules.collect();
        self.sh(&format!(
            "nft 'add table inet lab {{ {chain}; }}; flush chain inet lab {hook}; {rules}'"
        ));
    }

    fn link(&self, device: &str) -> Value {
        serde_json::from_str::<Value>(&self.sh(&format!("ip -s -j link show {device}"))).unwrap()[0]
            .take()
    }

    /// Returns the bytes that a device has received, and sent.
    pub fn bytes(&self, device: &str) -> [u64; 2] {
        let link = self.link(device);
        ["rx", "tx"].map(|way| link["stats64"][way]["bytes"].as_u64().unwrap())
    }

    /// Returns the device that the routing table picks for a packet, such as `10.0.0.3 from 10.0.0.2`.
    pub fn route(&self, packet: &str) -> String {
        let routes: Value =
            serde_json::from_str(&self.sh(&format!("ip -j route get {packet}"))).unwrap();
        routes[0]["dev"].as_str().unwrap().into()
    }

    /// Runs `work` on a thread that is on this host, and has its name.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (namespace, name) =
            (File::open(format!("/run/netns/{}", self.namespace)).unwrap(), self.name);
        thread::spawn(move || {
            let network = Some(LinkNameSpaceType::Network);
            rustix::thread::move_into_link_name_space(namespace.as_fd(), network).unwrap();
            // SAFETY: this changes only the thread's host name, and `name` is valid for its length.
            let named = unsafe {
                libc::unshare(libc::CLONE_NEWUTS) == 0
                    && libc::sethostname(name.as_ptr().cast(), name.len()) == 0
            };
            assert!(named);
            work()
        })
    }

    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.spawn(work).join().unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = ip().args(["netns", "delete", &self.namespace]).status();
    }
}

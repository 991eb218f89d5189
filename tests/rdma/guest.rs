//! The guest: its rails, its faults, and what its kernel holds for us.

use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rerail_drivers::{Config, RailSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Verbs,
    UdaplScm,
    UdaplCma,
}

impl Kind {
    /// The rails at these ends, such as `a0`.
    pub fn rails(self, ends: &[&str]) -> Vec<RailSpec> {
        let prefix = match self {
            Self::Verbs => "verbs:rxe_",
            Self::UdaplScm => "udapl:scm_",
            Self::UdaplCma => "udapl:cma_",
        };
        ends.iter().map(|end| format!("{prefix}{end}").parse().unwrap()).collect()
    }

    /// For the rail at one end.
    pub fn on(self, end: &str) -> Config {
        let mut config = Config::default();
        config.rails = self.rails(&[end]);
        config
    }

    /// For both rails of the side `a` or `b`.
    pub fn config(self, side: &str) -> Config {
        let mut config = Config::default();
        config.rails = self.rails(&[&format!("{side}0"), &format!("{side}1")]);
        config
    }
}

/// Adds a TCP rail, which no fault touches.
pub fn with_tcp(mut config: Config) -> Config {
    config.rails.push("tcp:127.0.0.1".parse().unwrap());
    config
}

pub fn is_full() -> bool {
    std::env::var_os("SOFTROCE_FULL").is_some_and(|full| full == "1")
}

/// The use of the guest's rails, which a test that fails leaves mended.
pub struct Guest {
    _alone: MutexGuard<'static, ()>,
}

pub fn enter() -> Guest {
    static ALONE: Mutex<()> = Mutex::new(());
    assert!(std::env::var_os("SOFTROCE_VM").is_some(), "run this under tests/softroce/vm-run");
    let filter = tracing_subscriber::EnvFilter::from_env("RERAIL_LOG");
    let _ = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init();
    Guest { _alone: ALONE.lock().unwrap_or_else(PoisonError::into_inner) }
}

impl Drop for Guest {
    fn drop(&mut self) {
        crate::hooks::reset();
        if std::thread::panicking() {
            for mend in ["plug", "up", "pass", "ipv4", "ipv6"] {
                let _ = begin(&format!("{mend} a0 b0 a1 b1")).wait();
            }
        }
    }
}

/// Begins a fault or a repair, such as `down a0`.
pub fn begin(action: &str) -> Child {
    Command::new("rail").args(action.split(' ')).spawn().unwrap()
}

pub fn rail(action: &str) {
    assert!(begin(action).wait().unwrap().success(), "rail {action}");
}

/// One of Soft-RoCE's counters at an end, such as `sent_pkts`.
pub fn counter(end: &str, name: &str) -> u64 {
    let path = format!("/sys/class/infiniband/rxe_{end}/ports/1/hw_counters/{name}");
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// How many packets the fault `lose` has dropped at an end.
pub fn packets_dropped(end: &str) -> u64 {
    let arguments = ["-s", "-j", "filter", "show", "dev", end, "ingress"];
    let output = Command::new("tc").args(arguments).output().unwrap();
    let filters: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let drops =
        filters.iter().filter_map(|it| it["options"]["actions"][0]["stats"]["drops"].as_u64());
    drops.max().unwrap()
}

/// How many objects of a kind the kernel has on all devices: `qp`, `mr`, `cq`, `srq` or `pd`.
pub fn kernel_objects<const N: usize>(kinds: [&str; N]) -> [u64; N] {
    let output = Command::new("rdma").args(["-j", "resource", "show"]).output().unwrap();
    let devices: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    kinds.map(|kind| devices.iter().map(|device| device[kind].as_u64().unwrap()).sum())
}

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

    /// For both rails of the side `a` or `b`.
    pub fn config(self, side: &str) -> Config {
        let mut config = Config::default();
        config.rails = self.rails(&[&format!("{side}0"), &format!("{side}1")]);
        config
    }
}

pub fn is_full() -> bool {
    std::env::var_os("RERAIL_FULL").is_some_and(|full| full == "1")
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
            for mend in ["plug", "up", "pass"] {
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

/// How many objects of a kind the kernel has on all devices: `qp`, `mr`, `cq`, `srq` or `pd`.
pub fn kernel_objects<const N: usize>(kinds: [&str; N]) -> [u64; N] {
    let output = Command::new("rdma").args(["-j", "resource", "show"]).output().unwrap();
    let devices: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    kinds.map(|kind| devices.iter().map(|device| device[kind].as_u64().unwrap()).sum())
}

//! Drivers from outside the crate: the conformance suite finds each planted flaw, and the host refuses what could do harm.
//!
//! The suite counts the process's descriptors, so the tests take turns.

mod driver;
mod misuse;
mod naming;
mod streams;
#[path = "../../examples/unix_sockets/driver.rs"]
mod unix;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use driver::{Adapter, Flaw};
use rerail_drivers::Endpoint;
use rerail_drivers::conformance::{self, Options, Report};
use rerail_drivers::driver::Methods;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run(options: &Options, methods: Methods, flaw: Flaw) -> Report {
    conformance::run(options, |_, mut config| {
        config.rails = vec!["x-channels".parse()?];
        Endpoint::open_with(config, vec![Box::new(Adapter::new(methods, flaw))])
    })
}

#[test]
fn a_silent_driver_with_slow_fences_passes() {
    let _turn = alone();
    for methods in [Methods::GET, Methods::PUT] {
        let report = run(&Options::default(), methods, Flaw::None);
        assert!(report.passed(), "{methods:?}\n{report}");
        assert_eq!(report.outcomes().len(), conformance::cases().count());
    }
}

#[test]
fn each_flaw_fails_its_case_with_its_cause() {
    let _turn = alone();
    let (get, put) = (Methods::GET, Methods::PUT);
    for (flaw, methods, case, cause) in [
        (Flaw::SpoilsFullPages, get, "lengths", "arrived changed, from byte 4075"),
        (Flaw::Overruns, put, "raw_buffers", "bytes beside a buffer"),
        (Flaw::KeepsGrants, put, "abandoned_receive", "written after its request had ended"),
        (Flaw::KeepsGrants, get, "abandoned_send", "arrived changed"),
        (Flaw::NeverFences, get, "restarts", "Fencing"),
        (Flaw::NeverFences, get, "close", "waited 3s for a close"),
        (Flaw::SleepsOnWork, get, "sleeping", "was not woken"),
        (Flaw::NeverQuiet, get, "nesting", "stay readable"),
        (Flaw::KeepsItsRail, get, "suspension", "still has a rail"),
        (Flaw::LeaksAtRestart, get, "descriptors", "descriptors are open"),
        (Flaw::Panics, get, "order", "on fire"),
    ] {
        let mut options = Options::default();
        (options.only, options.patience) = (vec![case.into()], Duration::from_secs(3));
        let report = run(&options, methods, flaw);
        let text = report.to_string();
        assert!(
            !report.passed() && text.starts_with(case) && text.contains(cause),
            "{flaw:?}: {text}"
        );
    }
}

#[test]
fn a_misspelt_case_or_an_empty_run_is_no_pass() {
    let _turn = alone();
    let mut options = Options::default();
    options.only = vec!["order".into(), "odrer".into()];
    let report = run(&options, Methods::GET, Flaw::None);
    assert!(!report.passed() && report.to_string().contains("no such case"));
    (options.only, options.skip) = (Vec::new(), conformance::cases().map(String::from).collect());
    assert!(!run(&options, Methods::GET, Flaw::None).passed());
}

//! Rails that do not work when the job starts.

use rerail_drivers::{Endpoint, Error, find_rails};

use crate::guest::{self, Kind};
use crate::job::Job;
use crate::log::Log;

/// Starts a job while `a0` has a fault, and then repairs it.
fn join_later(kind: Kind, faults: &[&str], repairs: &[&str], problem: &str) {
    let log = Log::capture();
    faults.iter().for_each(|fault| guest::rail(&format!("{fault} a0")));
    let mut job = Job::start(kind.config("a"), &[kind.config("b")]);
    job.deliver(11);
    assert_eq!(job.ends[0].rails().count(), 1);
    for repair in repairs {
        job.rail(&format!("{repair} a0"));
    }
    job.deliver_over("a0");
    job.settle();
    assert_eq!(log.lines(&["WARN", " until it ", "_a0", problem]).len(), 1);
}

pub fn a_port_that_is_down_at_the_start_is_used_later(kind: Kind) {
    join_later(kind, &["down"], &["up"], "its port is down");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_endpoint_whose_only_port_is_down_says_so() {
    let _guest = guest::enter();
    guest::rail("down a0");
    let error = Endpoint::open(Kind::Verbs.on("a0")).err().unwrap().to_string();
    guest::rail("up a0");
    assert!(error.contains("no rail is usable: verbs:rxe_a0:1: its port is down"), "{error}");
}

pub fn an_adapter_that_is_absent_at_the_start_is_used_later(kind: Kind) {
    let problem = match kind {
        Kind::Verbs => "running without a rail",
        Kind::UdaplScm => "its device is absent",
        Kind::UdaplCma => "it cannot be opened",
    };
    join_later(kind, &["unplug"], &["plug"], problem);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_port_without_its_address_at_the_start_is_used_later() {
    let _guest = guest::enter();
    join_later(Kind::Verbs, &["no-ipv6", "no-ipv4"], &["ipv4", "ipv6"], "needs an IP address");
    join_later(Kind::UdaplCma, &["no-ipv4"], &["ipv4"], "it cannot be opened");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_adapter_that_nobody_named_is_used_when_it_first_appears() {
    let _guest = guest::enter();
    guest::rail("unplug a0");
    assert!(matches!(find_rails(&Kind::Verbs.on("a0")), Err(Error::NoSuchRail { .. })));
    assert!(Endpoint::open(Kind::Verbs.on("a0")).is_err());

    let mut hub = Kind::Verbs.config("a");
    hub.rails = ["verbs", "^verbs:rxe_b0", "^verbs:rxe_b1"].map(|it| it.parse().unwrap()).into();
    let mut job = Job::new(hub, &[Kind::Verbs.config("b")]);
    assert_eq!(job.ends[0].rails().count(), 1);
    job.rail("plug a0");
    job.deliver_over("a0");
    job.settle();
}

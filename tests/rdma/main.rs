//! The verbs and uDAPL drivers on the kernel's Soft-RoCE. Every test needs the guest of `tests/softroce`,
//! so all are ignored by default. With `SOFTROCE_FULL=1` they try every setting, and take longer.
//! `tests/softroce/suite.sh` gives each a process of its own, which those that unplug a device need.

mod adapters;
mod buffers;
mod canary;
mod causes;
mod commands;
mod cuts;
mod dat;
mod fabric;
mod guest;
mod hooks;
mod job;
mod late;
mod leaks;
mod log;
#[expect(dead_code, reason = "the tests over TCP use the rest")]
#[path = "../e2e/process.rs"]
mod process;
mod strangers;

use guest::Kind;

/// A module for each driver, with these tests in it.
macro_rules! on_each_driver {
    ($($test:ident = $run:path,)*) => {
        on_each_driver!(@ verbs, Verbs, $($test = $run,)*);
        on_each_driver!(@ udapl_scm, UdaplScm, $($test = $run,)*);
        on_each_driver!(@ udapl_cma, UdaplCma, $($test = $run,)*);
    };
    (@ $module:ident, $kind:ident, $($test:ident = $run:path,)*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the Soft-RoCE guest"]
            fn $test() {
                let _guest = crate::guest::enter();
                $run(crate::Kind::$kind);
            }
        )*}
    };
}

on_each_driver! {
    conforms = crate::conforms,
    the_commands_run = crate::commands::the_commands_run,
    traffic_survives_every_fault = crate::cuts::traffic_survives_every_fault,
    tcp_stands_in = crate::cuts::tcp_stands_in,
    three_peers_leave_a_dead_port = crate::cuts::three_peers_leave_a_dead_port,
    a_busy_peer_keeps_its_links = crate::cuts::a_busy_peer_keeps_its_links,
    cuts_leak_nothing = crate::leaks::cuts_leak_nothing,
    a_read_that_broke_off_is_repeated = crate::cuts::a_read_that_broke_off_is_repeated,
    a_lost_packet_restarts_no_link = crate::causes::a_lost_packet_restarts_no_link,
    the_log_gives_the_cause = crate::causes::the_log_gives_the_cause,
    a_port_that_is_down_at_the_start = crate::late::a_port_that_is_down_at_the_start_is_used_later,
    an_adapter_that_is_absent_at_the_start = crate::late::an_adapter_that_is_absent_at_the_start_is_used_later,
    a_stranger_reaches_no_memory = crate::strangers::a_stranger_reaches_no_memory_where_access_flags_are_ignored,
}

fn conforms(kind: Kind) {
    use rerail_drivers::{Endpoint, conformance};
    let mut options = conformance::Options::default();
    if !guest::is_full() {
        (options.longest, options.messages, options.restarts) = (256 << 10, 2000, 8);
    }
    // The lengths of a ring's slot and of a packet.
    options.thresholds = vec![1024 - 29, 8192 - 29];
    let report = conformance::run(&options, |number, mut config| {
        config.rails = kind.rails(if number == 0 { &["a0", "a1"] } else { &["b0", "b1"] });
        Endpoint::open(config)
    });
    assert!(report.passed(), "{report}");
}

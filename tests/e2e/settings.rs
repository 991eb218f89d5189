//! The `RERAIL_` variables: unknown ones, and the extremes of the known.

use std::process::Command;

use crate::process::{Process, rerail};
use crate::stream::Files;

const DEMO: &str = "demo";
const BENCH: &str = "bench latency rate recovery --size 8k --size 70000 --seconds 0.01";

/// `rerail` with variables that are written as in a shell, without their prefix.
fn with(variables: &str, arguments: &str) -> Command {
    println!("{variables} rerail {arguments}");
    let mut command = rerail(arguments);
    let pairs = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
    command.envs(pairs.map(|(name, value)| (format!("RERAIL_{name}"), value)));
    command
}

fn transfer(variables: &str) {
    let files = Files::new(20 << 20);
    let receiver = Process::start(with(variables, "recv --listen 127.0.0.1:0").arg(&files.out));
    let arguments = format!("send --to {}", receiver.address());
    Process::start(with(variables, &arguments).arg(&files.input)).exits(0);
    receiver.exits(0);
    files.assert_arrived();
}

fn demo(variables: &str) {
    let files = Files::new(1 << 20);
    Process::start(with(variables, DEMO).arg(&files.input)).exits(0);
}

#[test]
fn an_unknown_variable_is_named_once_and_stops_nothing() {
    let files = Files::new(1000);
    let mut command = with("STAL_TIMEOUT=1s", DEMO);
    let stderr = Process::start(command.arg(&files.input)).exits(0).stderr;
    let warning = "does not read RERAIL_STAL_TIMEOUT; did you mean RERAIL_STALL_TIMEOUT?";
    assert_eq!(stderr.matches(warning).count(), 1);
    let stderr = Process::start(&mut with("STAL_TIMEOUT=1s LOG=", "rails")).exits(0).stderr;
    assert!(stderr.contains(warning));
}

#[test]
fn a_value_with_which_a_command_cannot_work_is_refused_by_name() {
    let files = Files::new(0);
    let all = ["recv --listen 127.0.0.1:0 -", "send --to 127.0.0.1:0 -", DEMO, BENCH];
    let cases: [(&str, &[&str]); 12] = [
        ("MAX_REQUESTS=16", &all),
        ("MAX_REQUESTS=64", &[BENCH, "bench --listen 127.0.0.1:0"]),
        ("UNMATCHED_MESSAGES=0", &all),
        ("EAGER_LIMIT=2M", &all),
        ("FLIGHT_LIMIT=1k", &all),
        ("DIAL_TIMEOUT=0s", &all),
        ("TRACE_KEEP=1M", &all),
        ("STALL_TIMEOUT=never", &all),
        ("STALL_TIMEOUT=6s", &[DEMO, BENCH]),
        ("EAGER_LIMIT=0", &["demo --rail shm"]),
        ("LEADING_BYTES=0", &["demo --rail shm", "bench recovery --rail shm --rail tcp:127.0.0.1"]),
        ("IDLE_TIMEOUT=never", &["bench idle"]),
    ];
    for (variable, commands) in cases {
        let name = format!("RERAIL_{}", variable.split_once('=').unwrap().0);
        for arguments in commands {
            let folder = files.out.parent().unwrap();
            Process::start(with(variable, arguments).env("TMPDIR", folder)).fails(2, &[&name]);
        }
    }
    assert_eq!(files.stored(), 0);
}

#[test]
fn the_commands_work_with_the_least_room_that_they_accept() {
    let least =
        "EAGER_LIMIT=0 COPY_LIMIT=0 UNMATCHED_MESSAGES=1 UNMATCHED_BYTES=0 PIPELINE_DEPTH=1";
    transfer(&format!("{least} MAX_REQUESTS=17"));
    demo(&format!("{least} MAX_REQUESTS=17"));
    for variables in [least, "COPY_LIMIT=0", "LEADING_BYTES=0"] {
        Process::start(&mut with(&format!("{variables} MAX_REQUESTS=65"), BENCH)).exits(0);
    }
}

#[test]
fn the_commands_work_with_timeouts_of_never() {
    let never = ["PROBE_INTERVAL", "DIAL_TIMEOUT", "SILENCE_TIMEOUT", "PATIENCE", "IDLE_TIMEOUT"];
    let never = never.map(|name| format!("{name}=never")).join(" ");
    transfer(&never);
    demo(&never);
}

#[test]
fn the_second_process_is_not_given_up_by_the_variables_that_the_command_replaces() {
    demo("PEER_TIMEOUT=100us REFUSAL_TIMEOUT=100us");
}

#[test]
fn the_demo_cuts_the_rail_in_use_when_the_first_stands_by() {
    let files = Files::new(1 << 20);
    let mut command = with("TUNING=tcp:127.0.0.2=1", "demo --json");
    let report = Process::start(command.arg(&files.input)).report();
    assert_eq!(report["outage"]["rail"], "tcp:127.0.0.2");
}

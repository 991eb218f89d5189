//! Transfers that succeed.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use rustix::fs::{CWD, Mode};
use serde_json::Value;

use crate::process::{Process, number, recv, rerail, send};
use crate::stream::{Files, assert_same, pattern};

fn transfer(files: &Files, options: &str) -> [Value; 2] {
    let receiver = recv(&format!("--json {options}"), &files.out);
    let sent = send(&receiver, &format!("--json {options}"), &files.input).report();
    // The sender's success alone must mean that the file is there.
    files.assert_arrived();
    [sent, receiver.report()]
}

#[test]
fn an_empty_file_arrives_empty() {
    for report in transfer(&Files::new(0), "") {
        assert_eq!(report["bytes"], 0);
    }
}

#[test]
fn lengths_around_each_threshold_arrive_exactly() {
    for threshold in [2, 32 << 10, 1 << 20, 16 << 20] {
        for len in threshold - 1..=threshold + 1 {
            for report in transfer(&Files::new(len), "") {
                assert_eq!(report["bytes"], len);
            }
        }
    }
}

#[test]
fn the_links_account_for_every_byte() {
    let len = 40 << 20;
    let [sent, received] = transfer(&Files::new(len), "");
    for (report, counter) in [(sent, "bytes_sent"), (received, "bytes_received")] {
        let links = report["links"].as_array().unwrap();
        assert_eq!(links.len(), 2);
        assert!(links.iter().map(|link| number(&link[counter])).sum::<f64>() >= len as f64);
        assert!(number(&report["longest_stall_ms"]) <= number(&report["seconds"]) * 1e3);
    }
}

#[test]
fn ipv6_carries_a_file_or_is_refused_on_a_host_without_it() {
    let files = Files::new(3 << 20);
    let receiver = Process::start(rerail("recv --listen [::1]:0 --rail tcp:::1").arg(&files.out));
    if TcpListener::bind("[::1]:0").is_err() {
        return receiver.fails(2, &["::1"]);
    }
    let report = send(&receiver, "--json --rail tcp:::1", &files.input).report();
    assert_eq!(report["links"][0]["rail"], "tcp:::1");
    receiver.exits(0);
    files.assert_arrived();
}

#[test]
fn the_sender_waits_for_the_receiver() {
    let files = Files::new(1000);
    // This address is the test's own, so nothing else takes the port while it is free.
    let stand_in = TcpListener::bind("127.0.71.1:0").unwrap();
    let address = stand_in.local_addr().unwrap();
    let sender = Process::start(rerail(&format!("send --to {address}")).arg(&files.input));
    drop(stand_in.accept().unwrap());
    // A child that another test is starting can hold a copy of the socket for a moment.
    rustix::net::shutdown(&stand_in, rustix::net::Shutdown::Both).unwrap();
    drop(stand_in);
    let receiver = Process::start(rerail(&format!("recv --listen {address}")).arg(&files.out));
    sender.exits(0);
    receiver.exits(0);
    files.assert_arrived();
}

#[test]
fn standard_input_is_passed_on_as_it_comes_and_the_report_keeps_out_of_it() {
    let mut receiver = recv("--json", "-");
    let mut sender = send(&receiver, "", "-");
    let (mut input, mut output) = (sender.stdin(), receiver.stdout());
    for line in [b"first\n", b"again\n"] {
        let mut arrived = [0; 6];
        input.write_all(line).unwrap();
        output.read_exact(&mut arrived).unwrap();
        assert_eq!(&arrived, line);
    }
    drop(input);
    sender.exits(0);
    let stderr = receiver.exits(0).stderr;
    assert_eq!(output.read(&mut [0]).unwrap(), 0);
    let report: Value = serde_json::from_str(stderr.lines().last().unwrap()).unwrap();
    assert_eq!(report["bytes"], 12);
}

#[test]
fn fifos_are_read_and_written_in_place() {
    let files = Files::new(0);
    fs::remove_file(&files.input).unwrap();
    for path in [&files.input, &files.out] {
        rustix::fs::mkfifoat(CWD, path, Mode::RWXU).unwrap();
    }
    let receiver = recv("", &files.out);
    let sender = send(&receiver, "", &files.input);
    let bytes = pattern(0, 100_000);
    fs::write(&files.input, &bytes).unwrap();
    assert!(fs::read(&files.out).unwrap() == bytes);
    sender.exits(0);
    receiver.exits(0);
    assert!(fs::metadata(&files.out).unwrap().file_type().is_fifo());
}

#[test]
fn a_replaced_file_keeps_its_mode_and_the_link_to_it() {
    let files = Files::new(1000);
    let target = files.out.with_file_name("target");
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    symlink("target", &files.out).unwrap();
    let receiver = recv("", &files.out);
    send(&receiver, "", &files.input).exits(0);
    assert_same(&files.input, &target);
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(files.out.is_symlink());
    assert_eq!(files.stored(), 2);
}

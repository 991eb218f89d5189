//! Bad usage and bad input files end with status 2 and name the cause.

use std::fs;

use crate::process::{Process, rerail};

#[test]
fn each_mistake_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    // None of these gets as far as a call, and nothing can listen at port 0.
    let cases: &[(&str, &[&str])] = &[
        ("send --to 127.0.0.1:0 missing", &["missing", "No such file"]),
        ("send --to 127.0.0.1:0 .", &["directory"]),
        ("send --to 127.0.0.1 empty", &["HOST:PORT"]),
        ("send --to 127.0.0.1:0 --rail tcp:nowhere0 empty", &["nowhere0", "127.0.0.1"]),
        ("send --to 127.0.0.1:0 --rail pigeon empty", &["pigeon"]),
        ("send --to 127.0.0.1:0 --key-file missing empty", &["key file", "No such file"]),
        ("send --to 127.0.0.1:0 --key-file empty empty", &["key file", "is empty"]),
        ("send --to 127.0.0.1:0 --key-file /dev/zero empty", &["key file", "longer"]),
        ("send --to 127.0.0.1:0 --peer-timeout 0 empty", &["--peer-timeout"]),
        ("send --to 127.0.0.1:0 --peer-timeout nan empty", &["--peer-timeout"]),
        ("send --to 127.0.0.1:0 --peer-timeout 1e300 empty", &["--peer-timeout"]),
        ("recv --listen 127.0.0.1:0 missing/out", &["missing/out", "No such file"]),
        ("recv --listen 127.0.0.1:0 missing/", &["missing/", "No such file"]),
        ("recv --listen 127.0.0.1:0 .", &["directory"]),
        ("recv --listen 7000 out", &["--listen"]),
        ("rails --rail tcp:nowhere0", &["nowhere0", "127.0.0.1"]),
        ("demo missing", &["missing", "No such file"]),
        ("demo empty", &["at least 3 bytes"]),
        ("bench recovery --rail tcp:127.0.0.1", &["two usable rails"]),
        ("demo --far-rail tcp:nowhere0", &["nowhere0", "127.0.0.1"]),
        ("bench --to 127.0.0.1:0 --far-rail shm", &["--far-rail"]),
        ("bench --size 1073741825", &["--size", "1 GiB"]),
        ("bench --size 1parsec", &["--size", "1MiB"]),
        ("bench --size 184467440737095516155", &["--size", "1 GiB"]),
        ("sim --random --threads 1025", &["--threads", "1024"]),
        ("check --threads 1025", &["--threads", "1024"]),
        ("check --faults 9", &["--faults", "8"]),
        ("sim /dev/zero", &["at most 1 MiB"]),
        ("replay /dev/zero", &["not a rerail trace"]),
    ];
    for (arguments, causes) in cases {
        println!("rerail {arguments}");
        Process::start(rerail(arguments).current_dir(&folder)).fails(2, causes);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_bad_variable_is_named() {
    for (name, value) in [("RERAIL_RAILS", "pigeon"), ("RERAIL_LOG", "rerail=loud")] {
        Process::start(rerail("rails").env(name, value)).fails(2, &[name]);
    }
}

#[test]
fn a_report_that_cannot_be_printed_is_an_error_and_no_panic() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    Process::start(rerail("rails").stdout(full)).fails(1, &["cannot print the report"]);
}

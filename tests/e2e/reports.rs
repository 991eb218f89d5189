//! `demo`, `bench` and `rails`. Speed is never asserted, only that it was measured.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::process::{Process, number, rerail};
use crate::stream::Files;

fn assert_cut_and_back(report: &Value) {
    let (outage, link) = (&report["outage"], &report["links"][0]);
    assert_eq!(outage["rail"], link["rail"]);
    assert!(number(&link["restarts"]) > 0.0);
    assert!(number(&outage["bytes_stranded"]) > 0.0);
    assert!(number(&outage["bytes_after_mend"]) > 0.0);
}

#[test]
fn the_demo_moves_its_executable_through_a_cut_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let report = Process::start(rerail("demo --json").env("TMPDIR", folder.path())).report();
    assert_cut_and_back(&report);
    assert!(number(&report["bytes"]) >= f64::from(128 << 20));
    assert_eq!(report["sha256_received"], report["sha256_sent"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_demo_moves_a_given_file_however_small() {
    for len in [3, 1000, 5 << 20] {
        let files = Files::new(len);
        let report = Process::start(rerail("demo --json").arg(&files.input)).report();
        assert_cut_and_back(&report);
        let digest = Sha256::digest(fs::read(&files.input).unwrap());
        assert_eq!(report["sha256_received"], format!("{digest:x}"));
    }
}

#[test]
fn the_demo_maps_out_a_rail_that_it_cannot_break() {
    for (rails, rail, had_spare) in [
        ("--rail shm", "shm", false),
        ("--rail shm --rail tcp:127.0.0.1", "shm", true),
        ("--rail tcp:127.0.0.1 --far-rail tcp:127.0.0.3", "tcp:127.0.0.1", false),
    ] {
        let files = Files::new(5 << 20);
        let report =
            Process::start(rerail(&format!("demo --json {rails}")).arg(&files.input)).report();
        let told = ["rail", "mapped_out", "had_spare"].map(|field| &report["outage"][field]);
        assert_eq!(json!(told), json!([rail, true, had_spare]));
        assert!(number(&report["outage"]["bytes_after_mend"]) > 0.0);
        let links = report["receiver_links"].as_array().unwrap();
        let received: f64 = links.iter().map(|link| number(&link["bytes_received"])).sum();
        assert!(received >= f64::from(5 << 20) && report["intact"] == true);
    }
}

#[test]
fn the_benchmark_runs_on_shared_memory_and_between_different_rails() {
    for rails in ["--rail shm", "--rail tcp:127.0.0.1 --far-rail tcp:127.0.0.3"] {
        let arguments =
            format!("bench latency bandwidth --json --seconds 0.05 --size 70000 {rails}");
        let report = Process::start(&mut rerail(&arguments)).report();
        assert_eq!(figures(&report), json!([["latency", 70000], ["bandwidth", 70000]]));
    }
    let arguments = "bench recovery --json --seconds 0.05 --rail shm --rail tcp:127.0.0.1";
    let outage = &Process::start(&mut rerail(arguments)).report()["recovery"]["outage"];
    assert!(outage["rail"] == "shm" && number(&outage["back_after_ms"]) > 0.0);
}

/// The measure and size of each figure, after a check that it is one.
fn figures(report: &Value) -> Value {
    let figures = report["figures"].as_array().unwrap().iter().map(|figure| {
        let values = ["lowest", "median", "highest"].map(|name| number(&figure[name]));
        assert!(values[0] > 0.0 && values.is_sorted(), "{figure}");
        json!([figure["measure"], figure["size"]])
    });
    figures.collect()
}

#[test]
fn the_benchmark_measures_everything_on_one_host() {
    let mut command = rerail("bench --json --seconds 0.05 --size 8 --size 70000");
    let report = Process::start(command.env_remove("RERAIL_RAILS")).report();
    let expected = ["latency", "rate", "bandwidth"].map(|it| [json!([it, 8]), json!([it, 70000])]);
    assert_eq!(figures(&report), json!(expected.concat()));
    assert_cut_and_back(&report["recovery"]);
    assert!(number(&report["recovery"]["longest_stall_ms"]) > 0.0);
}

#[test]
fn the_benchmark_measures_many_peers() {
    let peers = &Process::start(&mut rerail("bench peers --json --seconds 0.01")).report()["peers"];
    let bytes = ["engine", "endpoint", "used_once"].map(|name| number(&peers["bytes"][name]));
    assert!(bytes[0] > 0.0 && bytes.is_sorted() && peers["bytes"]["met"] == true, "{peers}");
    let costs = peers["costs"].as_array().unwrap();
    assert!(["message", "idle_poll"].iter().all(|&of| costs.iter().any(|cost| cost["of"] == of)));
    assert!(costs.iter().all(|cost| number(&cost["ratio"]["median"]) > 0.0), "{peers}");
}

#[test]
fn the_benchmark_measures_an_endpoint_that_sleeps() {
    for rail in ["shm", "tcp:127.0.0.1"] {
        let mut command = rerail(&format!("bench idle --json --seconds 0.05 --rail {rail}"));
        let report = Process::start(command.env("RERAIL_IDLE_TIMEOUT", "50ms")).report();
        for (place, posted) in [false, true].into_iter().enumerate() {
            let idle = &report["idle"][place];
            assert!(idle["receive_posted"] == posted && number(&idle["percent"]) > 0.0, "{idle}");
        }
    }
}

#[test]
fn the_benchmark_runs_between_two_commands() {
    let follower = Process::start(&mut rerail("bench --listen 127.0.0.1:0"));
    let arguments = "bench latency recovery --json --seconds 0.05 --to";
    let report = Process::start(rerail(arguments).arg(follower.address())).report();
    follower.exits(0);
    assert_eq!(figures(&report), json!([["latency", 8], ["latency", 4096]]));
    assert!(number(&report["recovery"]["longest_stall_ms"]) > 0.0);
    assert_eq!(report["recovery"]["outage"], Value::Null);
}

#[test]
fn rails_lists_loopback() {
    let report = Process::start(&mut rerail("rails --json --rail tcp:127.0.0.1")).report();
    let rail = json!({
        "name": "tcp:127.0.0.1", "device": "lo", "address": "127.0.0.1/8", "problem": null,
        "aliases": [], "ports": [], "fails_with": [], "note": null,
    });
    assert!(report["rails"].as_array().unwrap().contains(&rail));
    let table = Process::start(rerail("rails").env_remove("RERAIL_RAILS")).exits(0).stdout;
    assert!(table.lines().any(|row| {
        row.split(';').next().unwrap().split_whitespace().eq(["tcp:127.0.0.1", "lo", "usable"])
    }));
    assert!(table.lines().any(|row| row.split_whitespace().eq(["shm", "memory", "usable"])));
}

//! The `rerail` command on RDMA rails.

use std::fs;

use serde_json::Value;

use crate::guest::Kind;
use crate::job::pattern;
use crate::process::{Process, number, recv, rerail, send};

/// The rails at these ends, each after `option`.
fn options(kind: Kind, option: &str, ends: &[&str]) -> String {
    kind.rails(ends).iter().map(|rail| format!(" {option} {rail}")).collect()
}

fn report(arguments: &str) -> Value {
    Process::start(&mut rerail(arguments)).report()
}

pub fn the_commands_run(kind: Kind) {
    let [near, other] = [["a0", "a1"], ["b0", "b1"]].map(|ends| options(kind, "--rail", &ends));
    let far = options(kind, "--far-rail", &["b0", "b1"]);
    let is_ours = |name: &Value| {
        let name = name.as_str().unwrap();
        kind.rails(&["a0", "a1"]).iter().any(|rail| name.starts_with(&rail.to_string()))
    };

    let listed = report(&format!("rails --json {near}"));
    let rails = listed["rails"].as_array().unwrap();
    assert_eq!(rails.len(), 2);
    assert!(rails.iter().all(|rail| is_ours(&rail["name"]) && rail["problem"].is_null()));

    let folder = tempfile::tempdir().unwrap();
    let (file, copy) = (folder.path().join("file"), folder.path().join("copy"));
    fs::write(&file, pattern(0, 1 << 20)).unwrap();
    let receiver = recv(&format!("--json {other}"), &copy);
    let sent = send(&receiver, &format!("--json {near}"), &file).report();
    assert_eq!(receiver.report()["bytes"], 1 << 20);
    assert!(fs::read(&copy).unwrap() == pattern(0, 1 << 20));
    let links = sent["links"].as_array().unwrap();
    assert!(links.len() == 2 && links.iter().all(|link| is_ours(&link["rail"])));

    assert_eq!(report(&format!("demo --json {near} {far} {}", file.display()))["intact"], true);

    let measures = "latency bandwidth --size 65536 --seconds 0.1";
    let measured = report(&format!("bench {measures} --json {near} {far}"));
    let figures = measured["figures"].as_array().unwrap();
    assert!(figures.len() == 2 && figures.iter().all(|figure| number(&figure["median"]) > 0.0));
}

use std::process::{Command, Output};

fn sim(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rerail")).arg("sim").args(args).output().unwrap()
}

#[test]
fn the_report_counts_faults_and_paths_whatever_the_threads() {
    let report = |threads| sim(&["--random", "--seeds", "5..45", "--json", "--threads", threads]);
    let output = report("1");
    assert_eq!(output.status.code(), Some(0));
    assert_eq!(output.stdout, report("3").stdout);
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&report["seeds"], &report["violations"]), (&40.into(), &serde_json::json!([])));
    assert!(report["faults"]["reset"].as_u64() > Some(0));
    assert!(report["paths"]["restart_on_fault"].as_u64() > Some(0));
}

#[test]
fn bad_usage_is_status_2() {
    for seeds in ["7", "7..7", "9..2", "a..b", "0..99999999999999999999"] {
        let output = sim(&["--random", "--seeds", seeds]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{seeds}");
    }
    assert_eq!(sim(&[]).status.code(), Some(2));
}

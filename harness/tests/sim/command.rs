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

/// Runs `rerail sim` in a folder that has these files. Returns its status, output and errors.
fn sim_in(
    folder: &tempfile::TempDir,
    files: &[(&str, &str)],
    args: &[&str],
) -> (i32, String, String) {
    for (name, body) in files {
        std::fs::write(folder.path().join(name), format!("version = 1\n{body}")).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_rerail"));
    let output = command.current_dir(folder).arg("sim").args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn files_pass_with_0_fail_with_1_and_are_refused_with_2() {
    let files = [
        ("good.toml", "traffic = {}\nexpect = { received = 1 }"),
        ("unmet.toml", "traffic = {}\nexpect = { received = 2 }"),
        ("typo.toml", "trafic = {}"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let (status, output, _) =
        sim_in(&folder, &files, &["good.toml", "--seed", "9", "--json", "--measures"]);
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    let run = &report["scenarios"][0];
    assert_eq!((status, &run["seed"], &run["measures"]["sent"]), (0, &9.into(), &"1".into()));

    let (status, output, _) = sim_in(&folder, &[], &["unmet.toml", "good.toml"]);
    let expected = "FAILED unmet.toml\n  FAILED received: 1, but expected 2\nok     good.toml\npassed: 1, failed: 1\n";
    assert_eq!((status, output.as_str()), (1, expected));

    let (status, output, errors) =
        sim_in(&folder, &[], &["good.toml", "typo.toml", "none.toml", "/dev/zero"]);
    assert_eq!((status, output.as_str()), (2, ""));
    for problem in
        ["typo.toml:2:1: unknown key `trafic`", "none.toml cannot be read", "at most 1 MiB"]
    {
        assert!(errors.contains(problem), "{errors}");
    }
}

#[test]
fn a_printed_seed_runs_as_a_file_and_shrinks_when_it_breaks_the_promise() {
    let folder = tempfile::tempdir().unwrap();
    let (_, printed, _) = sim_in(&folder, &[], &["--random", "--seeds", "5..6", "--print"]);
    let body = printed.strip_prefix("version = 1\n").unwrap();
    assert_eq!(sim_in(&folder, &[("five.toml", body)], &["five.toml"]).0, 0);

    let lying = format!("lie = 'kept_region'\n{body}");
    let files = [("five.toml", lying.as_str()), ("five-shrunk.toml", "# Not to be overwritten.")];
    let (status, output, _) = sim_in(&folder, &files, &["five.toml", "--shrink-to", "."]);
    assert!(status == 1 && output.contains("shrunk to ./five-shrunk-2.toml"), "{output}");
    let (status, again, _) = sim_in(&folder, &[], &["five-shrunk-2.toml"]);
    let rule =
        |output: &str| output.split_once("(the rule").unwrap().1.lines().next().map(str::to_owned);
    assert_eq!((status, rule(&again)), (1, rule(&output)));
    assert_eq!(sim_in(&folder, &[], &["five-shrunk.toml"]).0, 0);
}

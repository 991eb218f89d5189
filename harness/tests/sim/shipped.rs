//! The files in `harness/scenarios`, and the regressions in `rare`.

use std::fs;
use std::path::Path;

use super::*;

/// The name, the text and the scenario of each file in a folder of this package.
fn files_in(folder: &str) -> Vec<(String, String, Scenario)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let (name, text) =
            (path.file_name().unwrap().display().to_string(), fs::read_to_string(&path).unwrap());
        let scenario =
            Scenario::from_toml(text.as_bytes()).unwrap_or_else(|error| panic!("{name}:{error}"));
        (name, text, scenario)
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

fn shipped() -> Vec<(String, String, Scenario)> {
    let all = files_in("scenarios");
    assert!(all.len() > 80);
    all
}

fn unmet(scenario: &Scenario) -> Vec<String> {
    let verdicts = scenario.judge(&run(scenario));
    verdicts.iter().filter(|verdict| !verdict.holds).map(|verdict| format!("{verdict:?}")).collect()
}

#[test]
fn each_meets_its_expectations_however_its_frames_are_cut() {
    let mut failures = Vec::new();
    for (name, _, mut scenario) in shipped() {
        for seed in 0..if name.contains("4-gib") { 1 } else { 4 } {
            (scenario.seed, scenario.audit) = (seed, seed == 2);
            failures.extend(
                unmet(&scenario).iter().map(|unmet| format!("{name}, seed {seed}: {unmet}")),
            );
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn each_fails_without_any_one_of_its_faults() {
    let mut idle = Vec::new();
    for (name, _, scenario) in shipped() {
        for fault in 0..scenario.faults.len() {
            let mut without = scenario.clone();
            without.faults.remove(fault);
            // An expectation must notice the missing fault. A trigger that never fires does not count.
            without.optional_faults = true;
            if unmet(&without).is_empty() {
                idle.push(format!("{name}, fault {}", fault + 1));
            }
        }
    }
    assert!(idle.is_empty(), "{idle:#?}");
}

#[test]
fn each_is_short_and_opens_with_its_failure() {
    for (name, text, scenario) in shipped() {
        assert!(text.starts_with("# ") && text.lines().count() <= 16, "{name}");
        assert_eq!(Scenario::from_toml(scenario.to_toml().as_bytes()), Ok(scenario), "{name}");
    }
}

/// Each file is a random run that once broke a rule. Its first line says how.
#[test]
fn rare_runs_keep_the_promise() {
    let all = files_in("tests/sim/rare");
    assert_eq!(all.len(), 23);
    for (name, _, scenario) in all {
        assert_eq!(scenario.run().err().map(|violation| violation.to_string()), None, "{name}");
    }
}

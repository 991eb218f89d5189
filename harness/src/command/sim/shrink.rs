//! Reports a violation, and saves the smallest scenario that shows it.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::command::options::seconds;
use crate::command::terminal::{note, progress_bar, sanitised};
use crate::sim::{Scenario, Shrunk, Violation};

#[derive(Debug, clap::Args)]
#[group(id = "shrinking")]
pub struct Options {
    /// Shrink what breaks the promise to a scenario file in this folder. Without it, a random seed
    /// is shrunk into the current folder, and a file is not shrunk.
    #[arg(long, value_name = "DIR")]
    shrink_to: Option<PathBuf>,
    /// The longest time to spend on shrinking one failure.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    shrink_time: Duration,
    /// Do not shrink.
    #[arg(long, conflicts_with_all = ["shrink_to", "shrink_time"])]
    no_shrink: bool,
}

/// A violation in a report.
#[derive(serde::Serialize)]
pub struct ViolationReport {
    violation: String,
    dump: String,
    /// The scenario was shrunk to this file.
    pub shrunk: Option<String>,
}

impl ViolationReport {
    pub fn of(violation: &Violation) -> Self {
        Self { violation: violation.to_string(), dump: violation.dump.clone(), shrunk: None }
    }
}

impl fmt::Display for ViolationReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.violation)?;
        if let Some(file) = &self.shrunk {
            writeln!(out, "  shrunk to {}", sanitised(file.as_bytes()))?;
        }
        self.dump.lines().try_for_each(|line| writeln!(out, "  {line}"))
    }
}

impl Options {
    pub fn is_asked_for(&self) -> bool {
        self.shrink_to.is_some()
    }

    /// Shrinks a scenario, saves it, and returns the file's path. If the file cannot be written, its
    /// text goes to standard error instead.
    pub fn save(&self, scenario: &Scenario, violation: &Violation, name: &str) -> Option<String> {
        if self.no_shrink {
            return None;
        }
        let (bar, began) = (progress_bar("{spinner} shrinking, {pos} runs"), Instant::now());
        // The log is for the run that failed, and not for thousands like it.
        let shrunk =
            tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
                scenario.shrink(violation, || {
                    bar.inc(1);
                    began.elapsed() < self.shrink_time
                })
            });
        let text = file(&shrunk);
        let written = self.write(name, &text);
        written.map_err(|error| note(format_args!("cannot save {name}.toml: {error}\n{text}"))).ok()
    }

    /// Writes the file under a name that overwrites no other.
    fn write(&self, name: &str, text: &str) -> io::Result<String> {
        let folder = self.shrink_to.clone().unwrap_or_default();
        fs::create_dir_all(&folder)?;
        let mut path = folder.join(format!("{name}.toml"));
        for copy in 2.. {
            match File::create_new(&path) {
                Ok(mut file) => file.write_all(text.as_bytes())?,
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) => {}
                Err(_) => {
                    path = folder.join(format!("{name}-{copy}.toml"));
                    continue;
                }
            }
            break;
        }
        Ok(path.display().to_string())
    }
}

fn file(Shrunk { scenario, violation, minimal, .. }: &Shrunk) -> String {
    let detail: String = sanitised(violation.detail.as_bytes()).chars().take(200).collect();
    let unfinished = if *minimal { "" } else { "# Shrinking ran out of time.\n" };
    format!(
        "# Breaks the rule: {}.\n# At {:?}, {detail}\n{unfinished}{}",
        violation.rule,
        violation.at,
        scenario.to_toml()
    )
}

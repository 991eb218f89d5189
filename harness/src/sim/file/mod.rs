//! Scenario files. `docs/scenarios.md` describes them.

mod draft;
mod form;
mod keys;
mod limits;
mod read;
mod table;
mod text;
mod units;
mod words;

pub(super) use draft::{Draft, Entry, Item, Value};
pub(super) use form::Unit;
pub(super) use words::STEPS;

use super::Scenario;

const VERSION: u64 = 1;

/// What is wrong with a scenario file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {problem}")]
#[non_exhaustive]
pub struct FileError {
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// It may quote the file.
    pub problem: String,
}

/// A problem at a byte of the text.
#[derive(Debug)]
struct Problem {
    at: usize,
    text: String,
}

type Read<T = ()> = Result<T, Problem>;

impl Problem {
    fn new(at: usize, text: impl Into<String>) -> Self {
        Self { at, text: text.into() }
    }

    fn locate(self, text: &str) -> FileError {
        let before = || text.char_indices().take_while(|&(at, _)| at < self.at).map(|(_, c)| c);
        let (line, column) = before().fold((1, 1), |(line, column), character| {
            if character == '\n' { (line + 1, 1) } else { (line, column + 1) }
        });
        FileError { line, column, problem: self.text }
    }
}

impl Scenario {
    /// The most bytes that a scenario file can have.
    pub const LARGEST_FILE: usize = 1 << 20;

    /// Reads a scenario file.
    ///
    /// ```
    /// use rerail_harness::sim::Scenario;
    ///
    /// let scenario = Scenario::from_toml(
    ///     br#"
    ///     version = 1
    ///     traffic = { size = "4 MiB" }
    ///     fault = { kind = "reset", on = "chunk", nth = 3 }
    ///     expect = { received = 1, lost_chunk = ">= 1" }
    ///     "#,
    /// )?;
    /// let outcome = scenario.run()?;
    /// assert!(scenario.judge(&outcome).iter().all(|verdict| verdict.holds));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If it is not a scenario that can be run, or is past a limit.
    pub fn from_toml(file: &[u8]) -> Result<Self, FileError> {
        if file.len() > Self::LARGEST_FILE {
            return Err(Problem::new(0, "a scenario file can have at most 1 MiB").locate(""));
        }
        let text = text::decode(file);
        read::scenario(&text).map_err(|problem| problem.locate(&text))
    }

    /// The file that says the same. It leaves out what has its default.
    pub fn to_toml(&self) -> String {
        Draft::of(self).to_string()
    }
}

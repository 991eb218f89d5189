//! Reads and writes scenario files. `docs/scenarios.md` describes them.

mod draft;
mod error;
mod form;
mod keys;
mod limits;
mod read;
mod table;
mod text;
mod words;

pub(super) use draft::{Draft, Entry, Item, Value};
pub use error::FileError;

use self::error::Problem;
use super::scenario::Scenario;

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
    /// Fails if the file is not a scenario that can be run, or exceeds a limit.
    pub fn from_toml(file: &[u8]) -> Result<Self, FileError> {
        if file.len() > Self::LARGEST_FILE {
            return Err(Problem::new(0, "a scenario file can have at most 1 MiB").locate(""));
        }
        let text = text::decode(file);
        read::scenario(&text).map_err(|problem| problem.locate(&text))
    }

    /// Writes the scenario as a file, without the keys that have their default values.
    pub fn to_toml(&self) -> String {
        Draft::of(self).to_string()
    }
}

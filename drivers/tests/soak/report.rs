//! What a worker says of itself: named numbers, on one line.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Report(BTreeMap<String, u64>);

impl Report {
    pub fn parse(line: &str) -> Self {
        let entries = line.split_whitespace().map(|word| word.split_once('=').unwrap());
        Self(entries.map(|(name, value)| (name.into(), value.parse().unwrap())).collect())
    }

    pub fn add(&mut self, name: impl Into<String>, value: u64) {
        *self.0.entry(name.into()).or_default() += value;
    }

    /// 0 if it was never added to.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The rest of each name that begins with `prefix`.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(move |name| name.strip_prefix(prefix))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))
    }
}

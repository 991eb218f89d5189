//! The variables of an environment, and which of them nothing has asked for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};

use crate::Error;

const PREFIX: &str = "RERAIL_";
pub const KEY: &str = "RERAIL_KEY";

/// The variables that are set. An empty one counts as not set.
pub struct Variables {
    set: BTreeMap<String, OsString>,
    /// These names have been asked for, and so are known.
    known: Vec<&'static str>,
}

impl Variables {
    pub fn new(all: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let set = all.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            set: set.map(|(name, value)| (name.to_string_lossy().into_owned(), value)).collect(),
            // The command and the bindings read this one themselves.
            known: vec!["RERAIL_LOG"],
        }
    }

    pub fn get(&mut self, name: &'static str) -> Option<&OsStr> {
        self.known.push(name);
        self.set.get(name).map(OsString::as_os_str)
    }

    /// Leaves `field` as it is if the variable is not set, or blank.
    pub fn read<T, E: Display>(
        &mut self,
        name: &'static str,
        field: &mut T,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), Error> {
        let text = self.get(name).unwrap_or_default().to_string_lossy();
        if !text.trim().is_empty() {
            *field = parse(text.trim()).map_err(|problem| Error::Variable {
                name,
                problem: format!("cannot use {text:?}: {problem}"),
            })?;
        }
        Ok(())
    }

    /// Returns the variables that have our prefix, in either case, and were never asked for.
    pub fn unknown(&self) -> impl Iterator<Item = Unknown<'_>> {
        self.set.keys().filter(|name| !self.known.contains(&name.as_str())).filter_map(|name| {
            let suggestion = self.nearest(name.to_ascii_uppercase().strip_prefix(PREFIX)?);
            Some(Unknown { name, suggestion })
        })
    }

    /// Returns the known name that was most likely meant by the prefix and `stem`.
    fn nearest(&self, stem: &str) -> Option<&'static str> {
        // A partition key is no secret.
        let words = stem.replace("PKEY", "");
        if ["KEY", "SECRET", "PASSW", "PASSPHRASE"].iter().any(|word| words.contains(word)) {
            return Some(KEY);
        }
        let likeness = |known: &str| {
            // A name that lacks its first words is nearly as close as one in the wrong case.
            if known.ends_with(&format!("_{stem}")) {
                return 0.95;
            }
            strsim::normalized_damerau_levenshtein(stem, known)
                .max(strsim::sorensen_dice(stem, known))
        };
        let ours = self.known.iter().filter_map(|name| Some((*name, name.strip_prefix(PREFIX)?)));
        let near = ours.map(|(name, stem)| (name, likeness(stem))).filter(|near| near.1 >= 0.5);
        near.max_by(|one, other| one.1.total_cmp(&other.1)).map(|near| near.0)
    }
}

/// A variable that rerail does not read. Its value is never shown, as it may be a secret.
pub struct Unknown<'a> {
    name: &'a str,
    suggestion: Option<&'static str>,
}

impl Unknown<'_> {
    pub fn looks_like_key(&self) -> bool {
        self.suggestion == Some(KEY)
    }
}

impl Display for Unknown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rerail does not read {}; ", self.name.escape_debug())?;
        match self.suggestion {
            Some(known) => write!(f, "did you mean {known}?"),
            None => f.write_str("its variables are listed in docs/commands.md"),
        }
    }
}

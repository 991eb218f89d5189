//! The job key of a command: where it comes from, and whom an end trusts that was given none.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use rerail_drivers::JobKey;

use super::error::usage;

const LONGEST_KEY: u64 = 64 << 10;

#[derive(Debug, clap::Args)]
pub struct KeyOptions {
    /// A file that holds the job key. Overrides RERAIL_KEY.
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Do without a job key, so that anyone who reaches the port can take the other end's place.
    /// Both ends need it.
    #[arg(long, conflicts_with = "key_file")]
    no_key: bool,
}

/// Whom a command accepts as its other end.
#[derive(Clone)]
pub enum Trust {
    /// It accepts whoever has the key that the user gave.
    GivenKey(JobKey),
    /// It accepts whoever has this key, which the listening end has made and must print.
    NewKey(String),
    /// There is no key, so it accepts only a process of the same user, on loopback.
    OwnUser,
    /// The user has chosen to do without a key.
    Anyone,
}

impl Trust {
    pub fn key(&self) -> Option<JobKey> {
        match self {
            Self::GivenKey(key) => Some(key.clone()),
            Self::NewKey(text) => Some(JobKey::new(text.as_bytes())),
            Self::OwnUser | Self::Anyone => None,
        }
    }
}

impl KeyOptions {
    pub fn trust(&self) -> anyhow::Result<Trust> {
        let key = match &self.key_file {
            Some(path) => Some(read_key(path)?),
            None => std::env::var_os("RERAIL_KEY").and_then(|value| key_in(&value.into_vec())),
        };
        match (key, self.no_key) {
            (Some(_), true) => Err(usage("--no-key is given, but RERAIL_KEY is set: drop one")),
            (Some(key), false) => Ok(Trust::GivenKey(key)),
            (None, true) => Ok(Trust::Anyone),
            (None, false) => Ok(Trust::OwnUser),
        }
    }
}

/// Makes a key of 128 random bits, as text that needs no quoting.
pub fn new_key() -> anyhow::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

fn read_key(path: &Path) -> anyhow::Result<JobKey> {
    let bad = |problem: &str| usage(format!("the key file {} {problem}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_KEY + 1).read_to_end(&mut bytes))
        .map_err(|error| bad(&format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > LONGEST_KEY {
        return Err(bad("is longer than 64 KiB"));
    }
    key_in(&bytes).ok_or_else(|| bad("is empty"))
}

/// Returns the key in a saved text, without the byte-order mark and the final line ending that an
/// editor adds. A variable is read in the same way, as it may hold what such a file does.
fn key_in(saved: &[u8]) -> Option<JobKey> {
    let decoded = Encoding::for_bom(saved).map(|encoding| encoding.0.decode(saved).0);
    // Random bytes may begin as UTF-16 does, but they will not go on as ASCII.
    let mut key = match decoded.as_ref().filter(|text| text.is_ascii()) {
        Some(text) => text.as_bytes(),
        None => saved.strip_prefix("\u{feff}".as_bytes()).unwrap_or(saved),
    };
    while let [rest @ .., b'\r' | b'\n'] = key {
        key = rest;
    }
    (!key.is_empty()).then(|| JobKey::new(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_adds_is_no_part_of_a_key_and_all_else_is() {
        let cases: [(&[u8], &[u8]); 6] = [
            (b"key\r\n", b"key"),
            (b"key\r", b"key"),
            ("\u{feff}clé\n".as_bytes(), "clé".as_bytes()),
            (b"\xff\xfek\0e\0y\0\r\0\n\0", b"key"),
            (b" k\r\ney \n", b" k\r\ney "),
            (b"\xff\xfe\x80\x01", b"\xff\xfe\x80\x01"),
        ];
        for (saved, key) in cases {
            assert_eq!(
                key_in(saved).unwrap().seal(&[], &[]),
                JobKey::new(key).seal(&[], &[]),
                "{saved:?}"
            );
        }
        assert!(key_in("\u{feff}\r\n".as_bytes()).is_none());
    }
}

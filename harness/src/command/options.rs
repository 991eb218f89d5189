//! The options that several commands share.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rerail_drivers::{Config, JobKey, RailSpec};

use super::error::usage;

const LONGEST_KEY: u64 = 64 << 10;

/// Which rails to use.
#[derive(Debug, clap::Args)]
pub struct RailOptions {
    /// A rail to use, such as tcp:eth0 or tcp:10.0.0.0/24, or with a leading ^ one to leave out.
    /// May be repeated. Overrides RERAIL_RAILS.
    #[arg(long = "rail", value_name = "RAIL")]
    rails: Vec<RailSpec>,
}

impl RailOptions {
    /// Returns the configuration from the environment, with these rails if there are any.
    pub fn config(self) -> anyhow::Result<Config> {
        let mut config = Config::from_env()?;
        if !self.rails.is_empty() {
            config.rails = self.rails;
        }
        Ok(config)
    }
}

/// Which rails the second process uses, where a command starts one.
#[derive(Debug, clap::Args)]
pub struct PartnerOptions {
    /// A rail for the second process. May be repeated [default: those of the first].
    #[arg(long = "far-rail", value_name = "RAIL")]
    pub far_rails: Vec<RailSpec>,
}

/// How to reach and to trust the other end.
#[derive(Debug, clap::Args)]
pub struct PeerOptions {
    #[command(flatten)]
    rails: RailOptions,
    /// A file that holds the job key. Overrides RERAIL_KEY.
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// How long to wait for the other end to appear, and to go on with no working link.
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    peer_timeout: Duration,
}

impl PeerOptions {
    pub fn config(self) -> anyhow::Result<Config> {
        let mut config = self.rails.config()?;
        if let Some(path) = self.key_file {
            config.key = Some(read_key(&path)?);
        }
        set_peer_timeout(&mut config, self.peer_timeout);
        Ok(config)
    }
}

/// Gives up a peer after `timeout`, whether it is silent or refuses.
pub fn set_peer_timeout(config: &mut Config, timeout: Duration) {
    config.settings.peer_timeout = Some(timeout);
    config.settings.refusal_timeout = timeout;
}

/// Reads a job key. A final newline is not part of the key, so a file made with `echo` agrees with `RERAIL_KEY`.
fn read_key(path: &Path) -> anyhow::Result<JobKey> {
    let bad = |problem: &str| usage(format!("the key file {} {problem}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_KEY + 1).read_to_end(&mut bytes))
        .map_err(|error| bad(&format!("cannot be read: {error}")))?;
    match bytes.strip_suffix(b"\n").unwrap_or(&bytes) {
        [] => Err(bad("is empty")),
        _ if bytes.len() as u64 > LONGEST_KEY => Err(bad("is longer than 64 KiB")),
        key => Ok(JobKey::new(key)),
    }
}

/// Parses a number of threads that a system can be expected to start.
pub fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    let threads = text.parse().ok().filter(|threads: &NonZeroUsize| threads.get() <= 1024);
    threads.ok_or("expected a number from 1 to 1024")
}

/// Parses a time that can be added to the clock without overflow.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.001..=1e9) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds from 0.001 to 1000000000"),
    }
}

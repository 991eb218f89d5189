//! The options that several commands share.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use rerail_drivers::{Config, RailSpec};

use super::bootstrap::is_loopback;
use super::key::{KeyOptions, Trust, new_key};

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
        self.config_over(Config::default())
    }

    fn config_over(self, defaults: Config) -> anyhow::Result<Config> {
        let mut config = defaults.with_env()?;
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
    #[command(flatten)]
    key: KeyOptions,
    /// How long to wait for the other end to appear, and to go on with no working link.
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    peer_timeout: Duration,
}

impl PeerOptions {
    /// Returns the configuration of an end that may `listen` at an address, and whom it trusts.
    pub fn config(self, listen: Option<SocketAddr>) -> anyhow::Result<(Config, Trust)> {
        let mut trust = self.key.trust()?;
        // A misspelt variable for the key is an error only if the user has given no key.
        let mut defaults = Config::default();
        defaults.key = trust.key();
        let mut config = self.rails.config_over(defaults)?;
        if matches!(trust, Trust::OwnUser) && listen.is_some_and(|address| !is_loopback(address)) {
            trust = Trust::NewKey(new_key()?);
        }
        config.key = trust.key();
        set_peer_timeout(&mut config, self.peer_timeout);
        Ok((config, trust))
    }
}

/// Gives up a peer after `timeout`, whether it is silent or refuses.
pub fn set_peer_timeout(config: &mut Config, timeout: Duration) {
    config.settings.peer_timeout = Some(timeout);
    config.settings.refusal_timeout = timeout;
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

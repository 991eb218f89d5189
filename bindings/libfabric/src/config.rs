//! The provider's configuration: its own defaults, changed by the `RERAIL_` variables.

use std::time::Duration;

use rerail_drivers::{Config, Error};

pub fn read() -> Result<Config, Error> {
    let mut defaults = Config::default();
    // The launcher knows which ranks are dead, and ends the job. A refusal may only be a firewall's.
    defaults.settings.refusal_timeout = Duration::MAX;
    defaults.with_env()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_refuses_dials_is_never_given_up() {
        assert_eq!(read().unwrap().settings.refusal_timeout, Duration::MAX);
    }
}

//! The provider's configuration: its own defaults, changed by the `RERAIL_` variables.

use std::time::Duration;

use rerail_drivers::{Config, Error};

pub fn read() -> Result<Config, Error> {
    let mut defaults = Config::default();
    // The launcher knows which ranks are dead, and ends the job. A refusal may only be a firewall's.
    defaults.settings.refusal_timeout = Duration::MAX;
    // MPI has no way to refuse a request or a message, so only the memory may bound them.
    defaults.settings.max_requests = u32::MAX;
    defaults.settings.grow_unmatched = true;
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

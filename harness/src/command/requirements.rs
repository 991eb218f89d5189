//! Refuses, by the name of its variable, a setting with which a command cannot work.

use std::time::Duration;

use humantime::format_duration;
use rerail_drivers::{Config, Error};

use super::error::usage;

/// Fails unless an endpoint with `config` can have `count` sends under way, and as many receives.
pub fn requests(config: &Config, count: usize) -> anyhow::Result<()> {
    if (config.settings.max_requests as usize) < count {
        return Err(usage(format!(
            "RERAIL_MAX_REQUESTS must be at least {count} for this command"
        )));
    }
    Ok(())
}

/// Fails if the `time` in `variable` is above the `limit` that holds for `work`.
pub fn at_most(variable: &str, time: Duration, limit: Duration, work: &str) -> anyhow::Result<()> {
    if time > limit {
        return Err(usage(format!("{variable} must be at most {} {work}", format_duration(limit))));
    }
    Ok(())
}

/// Adds the variable's name to an error about a setting, which knows only the name of the field.
pub fn name_variable(error: Error) -> anyhow::Error {
    match error {
        Error::Setting(setting) => {
            // A rail's largest frame is its driver's choice, so the eager limit has to give way.
            let field = if setting.name == "max_frame" { "eager_limit" } else { setting.name };
            usage(format!("RERAIL_{}: {setting}", field.to_ascii_uppercase()))
        }
        error => error.into(),
    }
}

//! A [`Config`] from environment variables, for programs that a user cannot recompile.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use crate::{Config, Error, JobKey, Methods, RailTuning, TraceConfig};

/// A count, or bytes with a unit: `4096`, `32k`, `4 MiB`. All units are powers of 1024.
fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|error| error.to_string())?;
    T::try_from(size).map_err(|_| "it is too large".into())
}

fn list<T, E: Display>(text: &str, item: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, String> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(item).collect::<Result<_, _>>().map_err(|error| error.to_string())
}

/// `RAILS=CLASS` or `RAILS=CLASS:WEIGHT`.
fn tuning(text: &str) -> Result<RailTuning, String> {
    let form = || "write RAIL=CLASS or RAIL=CLASS:WEIGHT, with numbers up to 255".to_owned();
    let (rails, rank) = text.rsplit_once('=').ok_or_else(form)?;
    let (class, weight) = rank.split_once(':').unwrap_or((rank, "1"));
    let number = |text: &str| text.trim().parse().map_err(|_| form());
    Ok(RailTuning::new(
        rails.parse().map_err(|error: Error| error.to_string())?,
        number(class)?,
        number(weight)?,
    ))
}

/// `put`, `get` or `send`, which every rail can do.
fn method(text: &str) -> Result<Methods, &'static str> {
    let method = Methods::from_name(&text.to_ascii_uppercase());
    let send = text.eq_ignore_ascii_case("send").then(Methods::empty);
    method.or(send).ok_or("write put, get, put,get or send")
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("write on or off"),
    }
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    /// Leaves `field` as it is if the variable is not set, or blank.
    fn read<T, E: Display>(
        &self,
        name: &'static str,
        field: &mut T,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), Error> {
        let value = self.0(name).unwrap_or_default();
        let text = value.to_string_lossy();
        if !text.trim().is_empty() {
            *field = parse(text.trim()).map_err(|problem| Error::Variable {
                name,
                problem: format!("cannot use {text:?}: {problem}"),
            })?;
        }
        Ok(())
    }

    fn config(&self) -> Result<Config, Error> {
        let mut config = Config {
            key: self.0("RERAIL_KEY").map(|key| JobKey::new(key.as_bytes())),
            ..Config::default()
        };
        self.read("RERAIL_RAILS", &mut config.rails, |text| list(text, str::parse))?;
        self.read("RERAIL_TUNING", &mut config.tuning, |text| list(text, tuning))?;
        self.read("RERAIL_COPY_LIMIT", &mut config.copy_limit, size)?;
        let mut keep = None;
        self.read("RERAIL_TRACE_KEEP", &mut keep, |text| size(text).map(Some))?;
        let folder = self.0("RERAIL_TRACE").filter(|folder| !folder.is_empty());
        config.trace = folder.map(|folder| TraceConfig { keep, ..TraceConfig::new(folder) });
        let rdma = &mut config.rdma;
        self.read("RERAIL_RDMA_METHODS", &mut rdma.methods, |text| {
            list(text, method).map(Methods::from_iter)
        })?;
        self.read("RERAIL_RDMA_RINGS", &mut rdma.rings, size)?;
        self.read("RERAIL_RDMA_SHARED_RECEIVES", &mut rdma.shared_receives, switch)?;
        self.read("RERAIL_RDMA_CACHE_LIMIT", &mut rdma.cache_limit, size)?;
        self.read("RERAIL_RDMA_MAX_RAILS", &mut rdma.max_rails, size)?;
        self.read("RERAIL_RDMA_GID_INDEX", &mut rdma.gid_index, |text| size(text).map(Some))?;
        self.read("RERAIL_RDMA_SERVICE_LEVEL", &mut rdma.service_level, size)?;
        self.read("RERAIL_RDMA_TRAFFIC_CLASS", &mut rdma.traffic_class, size)?;
        let settings = &mut config.settings;
        self.read("RERAIL_UNMATCHED_BYTES", &mut settings.unmatched_bytes, size)?;
        for (name, field) in [
            ("RERAIL_EAGER_LIMIT", &mut settings.eager_limit),
            ("RERAIL_LEADING_BYTES", &mut settings.leading_bytes),
            ("RERAIL_CHUNK_SIZE", &mut settings.chunk_size),
            ("RERAIL_FLIGHT_LIMIT", &mut settings.flight_limit),
            ("RERAIL_PIPELINE_DEPTH", &mut settings.pipeline_depth),
            ("RERAIL_MAX_REQUESTS", &mut settings.max_requests),
            ("RERAIL_UNMATCHED_MESSAGES", &mut settings.unmatched_messages),
        ] {
            self.read(name, field, size)?;
        }
        for (name, field) in [
            ("RERAIL_STALL_TIMEOUT", &mut settings.stall_timeout),
            ("RERAIL_PROBE_INTERVAL", &mut settings.probe_interval),
            ("RERAIL_DIAL_TIMEOUT", &mut settings.dial_timeout),
            ("RERAIL_SILENCE_TIMEOUT", &mut settings.silence_timeout),
            ("RERAIL_PATIENCE", &mut settings.patience),
            ("RERAIL_IDLE_TIMEOUT", &mut settings.idle_timeout),
            ("RERAIL_REFUSAL_TIMEOUT", &mut settings.refusal_timeout),
        ] {
            self.read(name, field, humantime::parse_duration)?;
        }
        self.read("RERAIL_PEER_TIMEOUT", &mut settings.peer_timeout, |text| {
            humantime::parse_duration(text).map(Some)
        })?;
        Ok(config)
    }
}

impl Config {
    /// The defaults, changed by the environment. [`Config::default`] reads none of it.
    ///
    /// | variable | sets | example |
    /// | --- | --- | --- |
    /// | `RERAIL_RAILS` | [`rails`](Self::rails) | `shm,tcp:eth0` |
    /// | `RERAIL_TUNING` | [`tuning`](Self::tuning), as `RAILS=CLASS[:WEIGHT]` | `tcp:eth0=1:4,tcp:eth1=1` |
    /// | `RERAIL_KEY` | [`key`](Self::key) | |
    /// | `RERAIL_COPY_LIMIT` | [`copy_limit`](Self::copy_limit) | `16M` |
    /// | `RERAIL_TRACE`, `RERAIL_TRACE_KEEP` | the `folder` and the `keep` of [`trace`](Self::trace) | |
    /// | `RERAIL_` and a field's name | each of the [`settings`](Self::settings) but `job` and `listens` | `RERAIL_STALL_TIMEOUT=20ms` |
    /// | `RERAIL_RDMA_` and a field's name | each of [`rdma`](Self::rdma) | `RERAIL_RDMA_METHODS=put,get` |
    ///
    /// # Errors
    /// If a value cannot be read. Its range is checked when the endpoint is opened.
    pub fn from_env() -> Result<Self, Error> {
        Variables(|name: &str| std::env::var_os(name)).config()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn config(variables: &[(&str, &str)]) -> Result<Config, Error> {
        Variables(|name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.into()))
            .config()
    }

    #[test]
    fn values_read_as_people_type_them() {
        let config = config(&[
            ("RERAIL_RAILS", "tcp:eth0, ^tcp:lo,"),
            ("RERAIL_TUNING", "tcp:fd00::1=2:3, tcp:eth1=1"),
            ("RERAIL_EAGER_LIMIT", "8k"),
            ("RERAIL_CHUNK_SIZE", " 2 MiB "),
            ("RERAIL_PIPELINE_DEPTH", ""),
            ("RERAIL_PEER_TIMEOUT", "1min 500ms"),
        ])
        .unwrap();
        let tuned = [("tcp:fd00::1", 2, 3), ("tcp:eth1", 1, 1)]
            .map(|(rails, class, weight)| RailTuning::new(rails.parse().unwrap(), class, weight));
        assert_eq!((config.rails.len(), &config.tuning[..]), (2, &tuned[..]));
        let settings = config.settings;
        assert_eq!(
            (settings.eager_limit, settings.chunk_size, settings.pipeline_depth),
            (8192, 2 << 20, 256)
        );
        assert_eq!(settings.peer_timeout, Some(Duration::from_millis(60_500)));
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for bad in [
            ("RERAIL_RAILS", "eth0"),
            ("RERAIL_TUNING", "tcp=high"),
            ("RERAIL_CHUNK_SIZE", "8G"),
            ("RERAIL_PATIENCE", "5"),
            ("RERAIL_TRACE_KEEP", "plenty"),
            ("RERAIL_RDMA_METHODS", "write"),
            ("RERAIL_RDMA_SHARED_RECEIVES", "maybe"),
        ] {
            let message = config(&[bad]).unwrap_err().to_string();
            assert!(message.starts_with(bad.0) && message.contains(bad.1), "{message}");
        }
    }
}

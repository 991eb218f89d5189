//! A [`Config`] from environment variables, for programs that a user cannot recompile.

#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::os::unix::ffi::OsStrExt;
use std::sync::Once;
use std::time::Duration;

use self::values::{list, size, time, unless};
use self::variables::{KEY, Variables};
use crate::{Config, Error, JobKey, Methods, RdmaSettings, Settings, TraceConfig};

/// Launchers give a process its rank in these. Slurm's comes last, as `mpirun` inside a Slurm job
/// passes on the number of its own daemon there.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Open MPI's and MPICH's launchers say in these how many ranks a host has.
const LOCAL_SIZES: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

impl Config {
    /// The defaults, changed by the environment. [`Config::default`] reads none of it.
    ///
    /// | variable | sets | example |
    /// | --- | --- | --- |
    /// | `RERAIL_RAILS` | [`rails`](Self::rails) | `shm,tcp:eth0` |
    /// | `RERAIL_MIN_RAILS` | [`min_rails`](Self::min_rails) | `2` |
    /// | `RERAIL_TCP_PORTS` | [`tcp_ports`](Self::tcp_ports) | `7000-7099` |
    /// | `RERAIL_LABEL` | [`label`](Self::label), which under a launcher is otherwise `rank N` | `reader 2` |
    /// | `RERAIL_TUNING` | [`tuning`](Self::tuning), as `RAILS=CLASS[:WEIGHT]` | `tcp:eth0=1:4,tcp:eth1=1` |
    /// | `RERAIL_KEY` | [`key`](Self::key) | |
    /// | `RERAIL_COPY_LIMIT` | [`copy_limit`](Self::copy_limit) | `16M` |
    /// | `RERAIL_TRACE`, `RERAIL_TRACE_KEEP` | the `folder` and the `keep` of [`trace`](Self::trace) | |
    /// | `RERAIL_` and a field's name | each of the [`settings`](Self::settings) but `job` and `listens` | `RERAIL_STALL_TIMEOUT=20ms` |
    /// | `RERAIL_RDMA_` and a field's name | each of [`rdma`](Self::rdma) | `RERAIL_RDMA_METHODS=put,get` |
    ///
    /// A launcher's own variables give [`processes_per_host`](Self::processes_per_host).
    /// An empty variable counts as not set. Any other `RERAIL_` variable is named in a warning.
    ///
    /// # Errors
    /// If a value cannot be read; its range is checked when the endpoint is opened. Also if there
    /// is no key, and an unknown variable looks as if it was meant to give one.
    pub fn from_env() -> Result<Self, Error> {
        Self::default().with_env()
    }

    /// As [`from_env`](Self::from_env), with this configuration in place of the defaults.
    ///
    /// ```
    /// let mut defaults = rerail_drivers::Config::default();
    /// defaults.settings.peer_timeout = Some(std::time::Duration::from_secs(30));
    /// // The user can still set RERAIL_PEER_TIMEOUT to another time, or to `never`.
    /// let config = defaults.with_env()?;
    /// # Ok::<(), rerail_drivers::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`from_env`](Self::from_env).
    pub fn with_env(self) -> Result<Self, Error> {
        // A binding reads the environment several times, and should not repeat itself.
        static WARNED: Once = Once::new();
        let mut variables = Variables::new(std::env::vars_os());
        let config = apply(&mut variables, self)?;
        WARNED.call_once(|| variables.unknown().for_each(|unknown| tracing::warn!("{unknown}")));
        Ok(config)
    }

    /// Reads a size as the variables are read.
    /// For the flags of the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn parse_size(text: &str) -> Option<u64> {
        size(text).ok()
    }
}

fn apply(variables: &mut Variables, mut config: Config) -> Result<Config, Error> {
    config.key = variables.get(KEY).map(|key| JobKey::new(key.as_bytes())).or(config.key);
    variables.read("RERAIL_COPY_LIMIT", &mut config.copy_limit, size)?;
    read_rails(variables, &mut config)?;
    read_label(variables, &mut config.label)?;
    let local_size = |name| variables.get(name)?.to_str()?.parse().ok();
    let launched = LOCAL_SIZES.into_iter().find_map(local_size);
    config.processes_per_host = launched.unwrap_or(config.processes_per_host);
    read_trace(variables, &mut config.trace)?;
    read_rdma(variables, &mut config.rdma)?;
    read_settings(variables, &mut config.settings)?;
    // A warning would not do here, as a program need not show its logs.
    match variables.unknown().find(|unknown| config.key.is_none() && unknown.looks_like_key()) {
        Some(unknown) => Err(Error::Variable {
            name: KEY,
            problem: format!("it is not set, so the job would have no key: {unknown}"),
        }),
        None => Ok(config),
    }
}

fn read_rails(variables: &mut Variables, config: &mut Config) -> Result<(), Error> {
    variables.read("RERAIL_RAILS", &mut config.rails, |text| {
        unless("all", text, |text| list(text, str::parse)).map(Option::unwrap_or_default)
    })?;
    variables.read("RERAIL_TUNING", &mut config.tuning, |text| {
        unless("none", text, |text| list(text, values::tuning)).map(Option::unwrap_or_default)
    })?;
    variables.read("RERAIL_MIN_RAILS", &mut config.min_rails, size)?;
    variables
        .read("RERAIL_TCP_PORTS", &mut config.tcp_ports, |text| unless("any", text, values::ports))
}

fn read_label(variables: &mut Variables, label: &mut Option<String>) -> Result<(), Error> {
    variables.read("RERAIL_LABEL", label, |text| unless("auto", text, values::label))?;
    if label.is_none() {
        let rank = |name| variables.get(name)?.to_str()?.parse::<u64>().ok();
        *label = RANKS.into_iter().find_map(rank).map(|rank| format!("rank {rank}"));
    }
    Ok(())
}

fn read_trace(variables: &mut Variables, trace: &mut Option<TraceConfig>) -> Result<(), Error> {
    const KEEP: &str = "RERAIL_TRACE_KEEP";
    let mut keep = trace.as_ref().and_then(|trace| trace.keep);
    variables.read(KEEP, &mut keep, |text| unless("all", text, size))?;
    match variables.get("RERAIL_TRACE").filter(|folder| !folder.as_bytes().trim_ascii().is_empty())
    {
        Some(word) if word.eq_ignore_ascii_case("none") => *trace = None,
        Some(folder) => trace.get_or_insert(TraceConfig::new(folder)).folder = folder.into(),
        None if trace.is_none() && keep.is_some() => {
            let problem = "nothing is recorded unless RERAIL_TRACE names a folder".into();
            return Err(Error::Variable { name: KEEP, problem });
        }
        None => {}
    }
    if let Some(trace) = trace {
        trace.keep = keep;
    }
    Ok(())
}

fn read_rdma(variables: &mut Variables, rdma: &mut RdmaSettings) -> Result<(), Error> {
    variables.read("RERAIL_RDMA_METHODS", &mut rdma.methods, |text| {
        list(text, values::method).map(Methods::from_iter)
    })?;
    variables.read("RERAIL_RDMA_RINGS", &mut rdma.rings, size)?;
    variables.read("RERAIL_RDMA_SHARED_RECEIVES", &mut rdma.shared_receives, values::switch)?;
    variables.read("RERAIL_RDMA_CACHE_LIMIT", &mut rdma.cache_limit, size)?;
    variables.read("RERAIL_RDMA_MAX_RAILS", &mut rdma.max_rails, size)?;
    variables.read("RERAIL_RDMA_GID_INDEX", &mut rdma.gid_index, |text| {
        unless("best", text.trim_start_matches("the "), size)
    })?;
    variables
        .read("RERAIL_RDMA_PKEY", &mut rdma.pkey, |text| unless("best", text, values::pkey))?;
    variables.read("RERAIL_RDMA_SERVICE_LEVEL", &mut rdma.service_level, values::service_level)?;
    variables.read("RERAIL_RDMA_TRAFFIC_CLASS", &mut rdma.traffic_class, size)
}

fn read_settings(variables: &mut Variables, settings: &mut Settings) -> Result<(), Error> {
    variables.read("RERAIL_GROW_UNMATCHED", &mut settings.grow_unmatched, values::switch)?;
    variables.read("RERAIL_UNMATCHED_BYTES", &mut settings.unmatched_bytes, size)?;
    for (name, field) in [
        ("RERAIL_EAGER_LIMIT", &mut settings.eager_limit),
        ("RERAIL_LEADING_BYTES", &mut settings.leading_bytes),
        ("RERAIL_CHUNK_SIZE", &mut settings.chunk_size),
        ("RERAIL_FLIGHT_LIMIT", &mut settings.flight_limit),
        ("RERAIL_PIPELINE_DEPTH", &mut settings.pipeline_depth),
        ("RERAIL_MAX_REQUESTS", &mut settings.max_requests),
        ("RERAIL_UNMATCHED_MESSAGES", &mut settings.unmatched_messages),
    ] {
        variables.read(name, field, size)?;
    }
    let timeout = |text: &str| unless("never", text, time);
    for (name, field) in [
        ("RERAIL_STALL_TIMEOUT", &mut settings.stall_timeout),
        ("RERAIL_PROBE_INTERVAL", &mut settings.probe_interval),
        ("RERAIL_DIAL_TIMEOUT", &mut settings.dial_timeout),
        ("RERAIL_SILENCE_TIMEOUT", &mut settings.silence_timeout),
        ("RERAIL_PATIENCE", &mut settings.patience),
        ("RERAIL_IDLE_TIMEOUT", &mut settings.idle_timeout),
        ("RERAIL_REFUSAL_TIMEOUT", &mut settings.refusal_timeout),
    ] {
        variables.read(name, field, |text| timeout(text).map(|it| it.unwrap_or(Duration::MAX)))?;
    }
    variables.read("RERAIL_PEER_TIMEOUT", &mut settings.peer_timeout, timeout)
}

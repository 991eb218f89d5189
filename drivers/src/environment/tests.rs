use super::*;
use crate::RailTuning;

fn variables(set: &[(&str, &str)]) -> Variables {
    Variables::new(set.iter().map(|&(name, value)| (name.into(), value.into())))
}

fn config(set: &[(&str, &str)]) -> Result<Config, Error> {
    apply(&mut variables(set), Config::default())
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
        ("RERAIL_STALL_TIMEOUT", "1.5 ms250µs"),
        ("RERAIL_REFUSAL_TIMEOUT", "Never"),
        ("RERAIL_MIN_RAILS", "2"),
        ("RERAIL_KEY", ""),
    ])
    .unwrap();
    let tuned = [("tcp:fd00::1", 2, 3), ("tcp:eth1", 1, 1)]
        .map(|(rails, class, weight)| RailTuning::new(rails.parse().unwrap(), class, weight));
    assert_eq!((config.rails.len(), &config.tuning[..]), (2, &tuned[..]));
    assert!(config.key.is_none() && config.min_rails == 2);
    let settings = config.settings;
    assert_eq!(
        (settings.eager_limit, settings.chunk_size, settings.pipeline_depth),
        (8192, 2 << 20, 256)
    );
    assert_eq!(settings.peer_timeout, Some(Duration::from_millis(60_500)));
    assert_eq!(settings.stall_timeout, Duration::from_micros(1750));
    assert_eq!(settings.refusal_timeout, Duration::MAX);
}

#[test]
fn ports_and_partitions_have_two_forms() {
    for (text, ports) in [("7000-7099", 7000..=7099), ("65535", 65535..=65535)] {
        assert_eq!(config(&[("RERAIL_TCP_PORTS", text)]).unwrap().tcp_ports, Some(ports));
    }
    for text in ["0x800A", "0X800a", "32778"] {
        assert_eq!(config(&[("RERAIL_RDMA_PKEY", text)]).unwrap().rdma.pkey, Some(0x800a));
    }
}

#[test]
fn a_bad_value_names_its_variable() {
    for bad in [
        ("RERAIL_RAILS", "eth0"),
        ("RERAIL_TUNING", "tcp=high"),
        ("RERAIL_TUNING", "tcp=1:0"),
        ("RERAIL_CHUNK_SIZE", "8G"),
        ("RERAIL_CHUNK_SIZE", "1,5M"),
        ("RERAIL_COPY_LIMIT", "18446744073709551616"),
        ("RERAIL_COPY_LIMIT", "18446744073709551615.5"),
        ("RERAIL_COPY_LIMIT", "184467440737095516155"),
        ("RERAIL_PATIENCE", "5"),
        ("RERAIL_PATIENCE", "18446744073709551615s 1000000000ns"),
        ("RERAIL_PATIENCE", "18446744073709551615.5s500ms"),
        ("RERAIL_TRACE_KEEP", "plenty"),
        ("RERAIL_TCP_PORTS", "0"),
        ("RERAIL_TCP_PORTS", "7099-7000"),
        ("RERAIL_TCP_PORTS", "7000-65536"),
        ("RERAIL_RDMA_PKEY", "0x8000"),
        ("RERAIL_RDMA_PKEY", "0x18001"),
        ("RERAIL_RDMA_SERVICE_LEVEL", "16"),
        ("RERAIL_RDMA_METHODS", "write"),
        ("RERAIL_RDMA_SHARED_RECEIVES", "maybe"),
        ("RERAIL_LABEL", "two\nlines"),
    ] {
        let message = config(&[bad]).unwrap_err().to_string();
        assert!(message.starts_with(bad.0), "{message}");
        assert!(message.contains(&format!("{:?}", bad.1)), "{message}");
    }
}

#[test]
fn the_label_is_the_innermost_launchers_rank_unless_it_is_set() {
    let set = [
        ("RERAIL_LABEL", "reader"),
        ("OMPI_COMM_WORLD_RANK", "0"),
        ("PMIX_RANK", "1"),
        ("PMI_RANK", "2"),
        ("SLURM_PROCID", "3"),
    ];
    let labels = ["reader", "rank 0", "rank 1", "rank 2", "rank 3"];
    for (first, label) in labels.into_iter().enumerate() {
        assert_eq!(config(&set[first..]).unwrap().label.unwrap(), label);
    }
    assert_eq!(config(&[("PMI_RANK", "first")]).unwrap().label, None);
}

#[test]
fn a_launcher_says_how_many_processes_share_a_host() {
    let set = [("OMPI_COMM_WORLD_LOCAL_SIZE", "64"), ("MPI_LOCALNRANKS", "8")];
    let found = [0, 1, 2].map(|first| config(&set[first..]).unwrap().processes_per_host);
    assert_eq!(found, [64, 8, 1]);
}

#[test]
fn a_flight_recorder_needs_a_folder() {
    let keep = ("RERAIL_TRACE_KEEP", "1k");
    assert!(config(&[keep]).unwrap_err().to_string().starts_with(keep.0));
    assert_eq!(config(&[keep, ("RERAIL_TRACE", "none")]).unwrap().trace, None);
    let trace = config(&[keep, ("RERAIL_TRACE", "./none")]).unwrap().trace.unwrap();
    assert_eq!((trace.folder.to_str(), trace.keep), (Some("./none"), Some(1024)));
}

#[test]
fn a_callers_defaults_hold_until_a_variable_is_set() {
    let mut own = Config { key: Some(JobKey::new(b"own")), ..Config::default() };
    (own.label, own.trace) = (Some("own".into()), Some(TraceConfig::new("own")));
    own.settings.refusal_timeout = Duration::MAX;
    let kept = apply(&mut variables(&[("PMI_RANK", "2")]), own.clone()).unwrap();
    assert_eq!(format!("{kept:?}"), format!("{own:?}"));

    let set = [("RERAIL_REFUSAL_TIMEOUT", "60s"), ("RERAIL_TRACE_KEEP", "8"), (KEY, "set")];
    let changed = apply(&mut variables(&set), own).unwrap();
    assert_eq!(changed.settings, Settings::default());
    assert_eq!(changed.trace, Some(TraceConfig { keep: Some(8), ..TraceConfig::new("own") }));
    assert_eq!(changed.key.unwrap().sign(&[]), JobKey::new(b"set").sign(&[]));
}

#[test]
fn an_unknown_variable_is_named_with_the_one_that_was_meant() {
    for (stem, meant) in [
        ("RAIL", Some("RAILS")),
        ("rails", Some("RAILS")),
        ("STAL_TIMEOUT", Some("STALL_TIMEOUT")),
        ("TIMEOUT_STALL", Some("STALL_TIMEOUT")),
        ("PORTS", Some("TCP_PORTS")),
        ("PKEY", Some("RDMA_PKEY")),
        ("LOGS", Some("LOG")),
        ("HOME", None),
        ("\x1b[2J", None),
    ] {
        let name = format!("RERAIL_{stem}");
        let mut set = variables(&[(&name, "1"), ("RERAIL_LOG", "info"), ("PATH", "/bin")]);
        apply(&mut set, Config::default()).unwrap();
        let warnings: Vec<_> = set.unknown().map(|unknown| unknown.to_string()).collect();
        let [warning] = &warnings[..] else { panic!("{warnings:?}") };
        let ending = meant.map_or("commands.md".into(), |meant| format!("RERAIL_{meant}?"));
        assert!(warning.contains(&name.escape_debug().to_string()), "{warning}");
        assert!(warning.ends_with(&ending), "{warning}");
    }
}

#[test]
fn a_misspelt_key_is_an_error_unless_there_is_a_key() {
    for stem in ["KEYS", "KEY_FILE", "KEYFILE", "JOB_KEY", "KYE", "key", "SECRET"] {
        let name = format!("RERAIL_{stem}");
        let message = config(&[(&name, "hush")]).unwrap_err().to_string();
        assert!(message.contains(&name) && !message.contains("hush"), "{message}");
        config(&[(&name, "hush"), (KEY, "")]).unwrap_err();
        config(&[(&name, "hush"), (KEY, "real")]).unwrap();
    }
}

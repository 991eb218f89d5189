//! What an endpoint is opened with.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use rerail_core::{Methods, Settings};

use crate::{JobKey, RailSpec, TraceConfig};

/// What an [`Endpoint`](crate::Endpoint) is opened with. Begin with the defaults or
/// [`from_env`](Self::from_env), and set fields.
///
/// By default an endpoint listens on every interface, and admits whoever has its [`Card`](crate::Card).
///
/// ```
/// use std::time::Duration;
/// use rerail_drivers::{Config, Endpoint, JobKey, RailTuning};
///
/// let mut config = Config::default();
/// config.id = Some(3);
/// config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
/// // The second rail stands by.
/// config.tuning = vec![RailTuning::new("tcp:127.0.0.1".parse()?, 1, 1)];
/// config.key = Some(JobKey::new(b"sixteen or more random bytes"));
/// config.settings.peer_timeout = Some(Duration::from_secs(30));
///
/// let endpoint = Endpoint::open(config)?;
/// assert_eq!((endpoint.card().identity().id, endpoint.rails().count()), (3, 2));
/// # Ok::<(), rerail_drivers::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This process's identity in the job, such as its rank. A later endpoint with the same one
    /// replaces it at its peers. So that this holds when the clock is set back, the last incarnation
    /// is kept in `/var/tmp/rerail-incarnation-UID`. Default: a random one.
    pub id: Option<u64>,
    /// The rails to use. Default: every usable one.
    pub rails: Vec<RailSpec>,
    /// Opening fails with fewer usable rails that leave the host. Default 0.
    pub min_rails: u32,
    /// The ports that TCP rails may listen on. An endpoint takes one, for all its rails. Default: any.
    pub tcp_ports: Option<RangeInclusive<u16>>,
    /// The port that TCP rails take whenever it is free, and an address that its rail listens on even
    /// if that is one of many in a subnet.
    /// For the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub tcp_address: Option<SocketAddr>,
    /// What peers call this process in their logs, such as `rank 3`. Default: its process number.
    pub label: Option<String>,
    /// How many of the job's processes run on each host, as far as that is known. With more than
    /// two, even the first peer on a host starts with one connection. Default 1.
    pub processes_per_host: u32,
    /// Classes and weights. The last that fits a rail applies. Without one, shared memory has class
    /// 2, RDMA 1, TCP 0, and a caller's driver what it offers.
    pub tuning: Vec<RailTuning>,
    /// A secret that peers must share, besides having this endpoint's card. Default: none.
    pub key: Option<JobKey>,
    /// The most payload that copied sends may hold until they are delivered. A single copy can be
    /// longer. Default 64 MiB.
    pub copy_limit: usize,
    /// The settings of the verbs and uDAPL drivers.
    pub rdma: RdmaSettings,
    /// Where to record a trace. Default: nowhere.
    pub trace: Option<TraceConfig>,
    /// The protocol's settings. An endpoint must listen.
    pub settings: Settings,
}

/// The settings of the verbs and uDAPL drivers. Peers need not agree on them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RdmaSettings {
    /// How chunks may move besides in frames. Default: put and get, of which get is preferred.
    pub methods: Methods,
    /// How many connections of each rail get an eager ring, once they are busy. Default 16.
    pub rings: u32,
    /// Whether connections share receive queues, where the adapter has such. Default true.
    pub shared_receives: bool,
    /// The most bytes that each rail keeps registered between messages. Their keys stay valid
    /// meanwhile, so with 0 not even a peer that breaks the protocol reaches a finished request's buffer. Default 4 GiB.
    pub cache_limit: u64,
    /// The most rails that each of the two drivers uses. Default 8.
    pub max_rails: u32,
    /// For verbs, the index of the GID of every RoCE port, and of InfiniBand ports that have one there.
    /// Default: the best of each port.
    pub gid_index: Option<u8>,
    /// For verbs, the key of the InfiniBand partition, with or without the membership bit.
    /// Default: the first of which the port is a full member, or else a limited one.
    pub pkey: Option<u16>,
    /// For verbs, the service level, below 16. Default 0.
    pub service_level: u8,
    /// For verbs, the traffic class, which RoCE v2 sends as DSCP and ECN. Default 0.
    pub traffic_class: u8,
}

impl Default for RdmaSettings {
    fn default() -> Self {
        Self {
            methods: Methods::all(),
            rings: 16,
            shared_receives: true,
            cache_limit: 4 << 30,
            max_rails: 8,
            gid_index: None,
            pkey: None,
            service_level: 0,
            traffic_class: 0,
        }
    }
}

/// How some rails rank among the others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RailTuning {
    /// The rails; with `^`, all others.
    pub rails: RailSpec,
    /// A link stands by while one of a higher class works. It has the lower class of its two rails.
    pub class: u8,
    /// While links of one class have room, they share this end's chunks in proportion to their weights.
    /// Once full, each takes what it drains. At least 1.
    pub weight: u8,
}

impl RailTuning {
    /// This class and weight for `rails`.
    pub fn new(rails: RailSpec, class: u8, weight: u8) -> Self {
        Self { rails, class, weight }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: None,
            rails: Vec::new(),
            min_rails: 0,
            tcp_ports: None,
            tcp_address: None,
            label: None,
            processes_per_host: 1,
            tuning: Vec::new(),
            key: None,
            copy_limit: 64 << 20,
            rdma: RdmaSettings::default(),
            trace: None,
            settings: Settings::default(),
        }
    }
}

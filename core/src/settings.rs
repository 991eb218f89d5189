//! What an embedder can tune, and the checks on it.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::MAX_HEADER;

/// A setting that cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the setting `{name}` must be {rule}")]
#[non_exhaustive]
pub struct SettingError {
    /// The name of its field.
    pub name: &'static str,
    /// What it must be.
    pub rule: &'static str,
}

pub(crate) fn require(
    holds: bool,
    name: &'static str,
    rule: &'static str,
) -> Result<(), SettingError> {
    if holds { Ok(()) } else { Err(SettingError { name, rule }) }
}

/// The settings of one engine. Peers need agree only on `job`. Each time is at least 100 µs.
///
/// ```
/// # use rerail_core::*;
/// let mut settings = Settings::default();
/// settings.peer_timeout = Some(core::time::Duration::from_secs(30));
/// settings.eager_limit = 2 << 20;
///
/// let error = Engine::<Fixed<2, 2, 8, 8>>::new(Identity::default(), settings).unwrap_err();
/// assert_eq!(error.name, "eager_limit");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// A hello from another job is refused. Default 0.
    pub job: u64,
    /// Whether peers can dial this end. If not, it keeps its links up even while idle. Default true.
    pub listens: bool,
    /// The longest message that goes in one frame; the lower of the two ends' limits applies.
    /// At most 1 MiB. Default 32 KiB.
    pub eager_limit: u32,
    /// How much of a longer message goes with its envelope, up to the eager limit. Default 4 KiB.
    pub leading_bytes: u32,
    /// The largest chunk: from 1 byte to 1 GiB. Slow links use smaller ones. Default 1 MiB.
    pub chunk_size: u32,
    /// The most payload in flight on a link, and so about the most that a cut makes us send twice.
    /// Slow links keep less. At least `chunk_size`. Default 8 MiB.
    pub flight_limit: u32,
    /// The most chunks in flight on a link. Default 256.
    pub pipeline_depth: u32,
    /// The most sends that can be incomplete, and likewise receives. Where there are several peers,
    /// one gets at most half the sends that the others leave. At least 2. Default 2^20.
    pub max_requests: u32,
    /// The most messages, from all peers, that can wait for a receive or be in transfer. Default 2^18.
    pub unmatched_messages: u32,
    /// The most payload that waiting messages can hold. Default 64 MiB.
    pub unmatched_bytes: u64,
    /// How long a link may make no progress before work avoids it. It is restarted after as
    /// long again if the peer answers elsewhere. Long round trips extend both. Default 5 ms.
    pub stall_timeout: Duration,
    /// How often each link of an active peer carries a keepalive. Default 250 ms.
    pub probe_interval: Duration,
    /// How long a dial may take to reach the far end, and the longest pause between dials. Default 500 ms.
    pub dial_timeout: Duration,
    /// While a peer is silent on all links, one is restarted this often. Default 1 s.
    pub silence_timeout: Duration,
    /// The same for a link whose transport still [reaches](crate::Event::Reached) the far host. Default 60 s.
    pub patience: Duration,
    /// How long a peer stays active after its last message. Default 2 s.
    pub idle_timeout: Duration,
    /// A peer that refuses our dials for this long is given up. Across a network, that is how a
    /// dead process shows. `Duration::MAX` means never. Default 60 s.
    pub refusal_timeout: Duration,
    /// A peer that is silent for this long while requests wait on it is given up. Default: never.
    pub peer_timeout: Option<Duration>,
    /// Whether unmatched messages may pass their two limits while a receive waits for one behind
    /// them, as MPI asks. Only the storage and the memory bound them then. Default false.
    pub grow_unmatched: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Settings {
    pub(crate) const DEFAULT: Self = Self {
        job: 0,
        listens: true,
        eager_limit: 32 << 10,
        leading_bytes: 4 << 10,
        chunk_size: 1 << 20,
        flight_limit: 8 << 20,
        pipeline_depth: 256,
        max_requests: 1 << 20,
        unmatched_messages: 1 << 18,
        unmatched_bytes: 64 << 20,
        stall_timeout: Duration::from_millis(5),
        probe_interval: Duration::from_millis(250),
        dial_timeout: Duration::from_millis(500),
        silence_timeout: Duration::from_secs(1),
        patience: Duration::from_secs(60),
        idle_timeout: Duration::from_secs(2),
        refusal_timeout: Duration::from_secs(60),
        peer_timeout: None,
        grow_unmatched: false,
    };

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        require(self.eager_limit <= 1 << 20, "eager_limit", "at most 1 MiB")?;
        require((1..=1 << 30).contains(&self.chunk_size), "chunk_size", "from 1 byte to 1 GiB")?;
        require(self.flight_limit >= self.chunk_size, "flight_limit", "at least `chunk_size`")?;
        require(self.pipeline_depth >= 1, "pipeline_depth", "at least 1")?;
        require(self.max_requests >= 2, "max_requests", "at least 2")?;
        require(self.unmatched_messages >= 1, "unmatched_messages", "at least 1")?;
        require(self.unmatched_bytes <= 1 << 48, "unmatched_bytes", "at most 256 TiB")?;
        let timeouts = [
            ("stall_timeout", Some(self.stall_timeout)),
            ("probe_interval", Some(self.probe_interval)),
            ("dial_timeout", Some(self.dial_timeout)),
            ("silence_timeout", Some(self.silence_timeout)),
            ("patience", Some(self.patience)),
            ("idle_timeout", Some(self.idle_timeout)),
            ("refusal_timeout", Some(self.refusal_timeout)),
            ("peer_timeout", self.peer_timeout),
        ];
        timeouts.into_iter().try_for_each(|(name, timeout)| {
            require(
                timeout.is_none_or(|timeout| timeout >= Duration::from_micros(100)),
                name,
                "at least 100 µs",
            )
        })
    }
}

bitflags::bitflags! {
    /// The ways in which a rail can move chunks, besides sending them in frames.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct Methods: u8 {
        /// The sender writes into the receiver's buffer.
        const PUT = 1;
        /// The receiver reads from the sender's buffer. Preferred where a link has both.
        const GET = 2;
    }
}

/// What a rail can do: its *capabilities*. A link gets the lesser of its two rails.
///
/// ```
/// # use rerail_core::*;
/// // A transport of 1,500-byte packets needs a lower eager limit too.
/// let (mut settings, mut rail) = (Settings::default(), Rail::default());
/// rail.max_frame = 1500;
/// settings.eager_limit = 1500 - MAX_HEADER as u32;
///
/// let mut engine = Engine::<Fixed<2, 2, 8, 8>>::new(Identity::default(), settings)?;
/// engine.set_rail(RailId(0), rail)?;
/// # Ok::<(), SettingError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rail {
    /// How many unacknowledged frames this end can take on a link: from 4 to 16,384. No more are ever on
    /// their way to it. Default 256.
    pub window: u16,
    /// The largest frame, header included: at least the [eager limit](Settings::eager_limit) plus
    /// [`MAX_HEADER`]. Default: no limit, so a frame can hold a whole [chunk](Settings::chunk_size)
    /// of the sender's.
    pub max_frame: u32,
    /// The largest RDMA write or read. Default: no limit.
    pub max_rdma: u32,
    /// The kinds of RDMA that its driver carries out. Default: none.
    pub methods: Methods,
    /// A link stands by while one of a higher class works. Default 0.
    pub class: u8,
    /// While links of one class have room, they share this end's chunks in proportion to their weights.
    /// Once full, each takes what it drains. At least 1. Default 1.
    pub weight: u8,
    /// Whether a dial to a process that has died is [refused](crate::Fault::Refused). If not, silence
    /// on this rail does not keep a peer alive that refuses on all others. Default true.
    pub refuses: bool,
}

impl Default for Rail {
    fn default() -> Self {
        Self {
            window: 256,
            max_frame: u32::MAX,
            max_rdma: u32::MAX,
            methods: Methods::empty(),
            class: 0,
            weight: 1,
            refuses: true,
        }
    }
}

impl Rail {
    pub(crate) fn check(&self, eager_limit: u32) -> Result<(), SettingError> {
        require((4..=1 << 14).contains(&self.window), "window", "from 4 to 16,384")?;
        let fits = u64::from(self.max_frame) >= u64::from(eager_limit) + MAX_HEADER as u64;
        require(fits, "max_frame", "at least `eager_limit` plus `MAX_HEADER`")?;
        require(self.weight > 0, "weight", "at least 1")?;
        require(self.max_rdma > 0, "max_rdma", "at least 1")
    }

    /// Returns the capabilities of a link from this rail to `far`.
    pub(crate) fn intersect(&self, far: &Self) -> Self {
        Self {
            window: self.window.min(far.window),
            max_frame: self.max_frame.min(far.max_frame),
            max_rdma: self.max_rdma.min(far.max_rdma),
            methods: self.methods & far.methods,
            class: self.class.min(far.class),
            weight: self.weight,
            refuses: self.refuses,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_out_of_range_is_named() {
        let (good, zero) = (Settings::default, Duration::ZERO);
        assert_eq!(good().check(), Ok(()));
        for (bad, name) in [
            (Settings { eager_limit: (1 << 20) + 1, ..good() }, "eager_limit"),
            (Settings { chunk_size: 0, ..good() }, "chunk_size"),
            (Settings { flight_limit: 1, ..good() }, "flight_limit"),
            (Settings { pipeline_depth: 0, ..good() }, "pipeline_depth"),
            (Settings { max_requests: 1, ..good() }, "max_requests"),
            (Settings { unmatched_messages: 0, ..good() }, "unmatched_messages"),
            (Settings { unmatched_bytes: u64::MAX, ..good() }, "unmatched_bytes"),
            (Settings { stall_timeout: zero, ..good() }, "stall_timeout"),
            (Settings { peer_timeout: Some(zero), ..good() }, "peer_timeout"),
        ] {
            assert_eq!(bad.check().map_err(|error| error.name), Err(name));
        }
    }
}

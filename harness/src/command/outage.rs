//! One staged outage: a rail is cut under a stream, given up by the protocol, mended, and used again.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use rerail_drivers::{Config, Endpoint, LinkId, LinkReport, LinkState, PeerId};
use serde::Serialize;

use super::links::milliseconds;
use super::partner::Partner;

/// The rail stays cut this long after its restart, so that dials fail and back off.
const HOLD: Duration = Duration::from_millis(700);
/// No stage takes this long unless something is broken.
const STAGE_LIMIT: Duration = Duration::from_secs(30);

/// Sets `config` to two rails that every Linux host has.
pub fn use_two_loopback_rails(config: &mut Config) -> anyhow::Result<()> {
    config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
    Ok(())
}

/// What the outage waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Links that carry data on two rails, and the caller's word.
    Cut,
    Restart,
    Mend,
    /// The end of the mended link's probation.
    Return,
    /// Data that the peer counts on the mended link.
    Data,
    Over,
}

impl Stage {
    fn failure(self) -> &'static str {
        match self {
            Self::Cut => "two rails did not come up",
            Self::Restart => "the cut rail was not restarted",
            _ => "the mended rail did not carry data again",
        }
    }
}

/// What happened to the rail that was cut.
#[derive(Debug, Default, Serialize)]
pub struct OutageReport {
    rail: String,
    /// From the cut to the restart of its link.
    restarted_after_ms: f64,
    /// From the cut to the mend.
    mended_after_ms: f64,
    /// From the mend to the first data that the peer counted on it.
    back_after_ms: Option<f64>,
    bytes_stranded: u64,
    bytes_resent: u64,
    bytes_after_mend: u64,
}

impl fmt::Display for OutageReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rail, restarted_after_ms, mended_after_ms, back_after_ms, .. } = self;
        let [stranded, resent, since] =
            [self.bytes_stranded, self.bytes_resent, self.bytes_after_mend].map(HumanBytes);
        writeln!(f, "{rail} was cut: every packet on it was dropped")?;
        writeln!(f, "  restarted {restarted_after_ms:.1} ms later, with {stranded} in flight")?;
        writeln!(f, "  {resent} of that had not arrived, and was sent twice")?;
        writeln!(f, "  mended {mended_after_ms:.0} ms after the cut")?;
        match back_after_ms {
            Some(back) => {
                writeln!(f, "  carried data again {back:.0} ms after that, {since} in all")
            }
            None => writeln!(f, "  carried no more data before the stream ended"),
        }
    }
}

struct Victim {
    link: LinkId,
    address: IpAddr,
    /// The link just before the cut, and from the mend on just before that.
    mark: LinkReport,
}

/// Driven from the end that sends.
pub struct Outage {
    peer: PeerId,
    stage: Stage,
    /// When the stage began. The wait for data counts from the mend.
    since: Instant,
    victim: Option<Victim>,
    report: OutageReport,
}

impl Outage {
    pub fn new(peer: PeerId) -> Self {
        let report = OutageReport::default();
        Self { peer, stage: Stage::Cut, since: Instant::now(), victim: None, report }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Call this at least every millisecond. The rail is not cut before `may_cut`.
    pub fn advance(
        &mut self,
        endpoint: &Endpoint,
        partner: &mut Partner,
        may_cut: bool,
    ) -> anyhow::Result<()> {
        let waited = self.since.elapsed();
        let on_time = waited < STAGE_LIMIT || self.stage == Stage::Over || !may_cut;
        ensure!(on_time, "{} within {STAGE_LIMIT:?}", self.stage.failure());
        let Some(victim) = &mut self.victim else {
            if may_cut {
                return self.cut(endpoint, partner);
            }
            self.since = Instant::now();
            return Ok(());
        };
        let Some(link) = endpoint.links(self.peer).find(|link| link.link == victim.link) else {
            return Ok(());
        };
        let (now, mark) = (link.counters, victim.mark.counters);
        match self.stage {
            Stage::Restart if now.restarts > mark.restarts => {
                self.report.restarted_after_ms = milliseconds(waited);
                (self.stage, self.since) = (Stage::Mend, Instant::now());
            }
            Stage::Mend if waited >= HOLD => {
                partner.mend(victim.address)?;
                self.report.mended_after_ms = self.report.restarted_after_ms + milliseconds(waited);
                self.report.bytes_stranded = now.bytes_stranded - mark.bytes_stranded;
                self.report.bytes_resent = now.bytes_resent - mark.bytes_resent;
                victim.mark = link;
                (self.stage, self.since) = (Stage::Return, Instant::now());
            }
            Stage::Return if link.state == LinkState::Carrying => self.stage = Stage::Data,
            Stage::Data | Stage::Over => {
                let lost = now.bytes_resent - mark.bytes_resent + link.bytes_in_flight;
                self.report.bytes_after_mend =
                    (now.bytes_sent - mark.bytes_sent).saturating_sub(lost);
                if self.stage == Stage::Data && self.report.bytes_after_mend > 0 {
                    self.report.back_after_ms = Some(milliseconds(waited));
                    self.stage = Stage::Over;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Cuts the first link, which envelopes prefer (rule S1), once another rail can take over.
    fn cut(&mut self, endpoint: &Endpoint, partner: &mut Partner) -> anyhow::Result<()> {
        // Before its first round trip and its first data, a stream has nothing in flight to cut.
        let carries =
            |link: &LinkReport| link.state == LinkState::Carrying && link.round_trip.is_some();
        if endpoint.links(self.peer).all(|link| link.counters.bytes_sent == 0) {
            return Ok(());
        }
        let mut links = endpoint.links(self.peer);
        let Some(first) = links.next().filter(carries) else { return Ok(()) };
        if !links.any(|link| carries(&link) && link.local != first.local) {
            return Ok(());
        }
        let rail = endpoint.rail_name(first.local).unwrap_or_default();
        let address = rail.strip_prefix("tcp:").and_then(|address| address.parse().ok());
        let address =
            address.with_context(|| format!("cannot cut {rail}: it is not a TCP rail"))?;
        partner.cut(address)?;
        self.report.rail = rail.into();
        self.victim = Some(Victim { link: first.link, address, mark: first });
        (self.stage, self.since) = (Stage::Restart, Instant::now());
        Ok(())
    }

    pub fn into_report(self) -> OutageReport {
        self.report
    }
}

//! One staged outage: a rail is cut under a stream, given up by the protocol, mended, and used again.
//!
//! One of several TCP rails that both processes share is black-holed. Any other is mapped out, as a
//! process with no privilege cannot break it.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::HumanBytes;
use rerail_drivers::{
    Config, Endpoint, FoundRail, LinkId, LinkReport, LinkState, PeerId, Settings, find_rails,
};
use serde::Serialize;

use super::error::usage;
use super::links::milliseconds;
use super::partner::Partner;
use super::requirements;

/// The rail stays cut this long after its restart, so that dials fail and back off.
const HOLD: Duration = Duration::from_millis(700);
/// A rail is mapped out after this long even if no other has come up, as none may reach the peer.
const SPARE_LIMIT: Duration = Duration::from_secs(3);
/// No stage takes this long unless something is broken.
const STAGE_LIMIT: Duration = Duration::from_secs(30);
/// A restart takes a few stall timeouts, and must come well within that limit.
const LONGEST_STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Sets `config` to two rails that every Linux host has.
pub fn use_two_loopback_rails(config: &mut Config) -> anyhow::Result<()> {
    config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
    // The minimum counts rails that leave the host, and the user did not choose these.
    config.min_rails = 0;
    Ok(())
}

/// Each stage is named after the event that the outage waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The cut needs a link that carries data, another to take over, and the caller's permission.
    Cut,
    Restart,
    Mend,
    /// The mended link must pass its probation.
    Return,
    /// The peer must acknowledge data on the mended link.
    Data,
    Over,
}

impl Stage {
    fn failure(self) -> &'static str {
        match self {
            Self::Cut => "the rails did not come up",
            Self::Restart => "the cut rail was not restarted",
            _ => "the mended rail did not carry data again",
        }
    }
}

/// The history of the rail that was cut.
#[derive(Debug, Default, Serialize)]
pub struct OutageReport {
    rail: String,
    /// The sender took the rail out of use, so nothing had to be detected. Otherwise its packets were dropped.
    mapped_out: bool,
    /// A link on another rail was up at the cut.
    had_spare: bool,
    /// This is the time from the cut to the restart of the rail's link.
    restarted_after_ms: f64,
    /// This is the time from the cut to the repair.
    mended_after_ms: f64,
    /// This is the time from the repair to the first data that the peer acknowledged on the rail.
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
        if self.mapped_out {
            writeln!(f, "{rail} was mapped out, not broken, so there was no fault to detect")?;
            writeln!(f, "  fenced {restarted_after_ms:.1} ms later, with {stranded} in flight")?;
        } else {
            writeln!(f, "{rail} was cut: every packet on it was dropped")?;
            writeln!(f, "  restarted {restarted_after_ms:.1} ms later, with {stranded} in flight")?;
        }
        writeln!(f, "  {resent} of that had not arrived, and was sent twice")?;
        if !self.had_spare {
            writeln!(f, "  no other rail could take over, so the stream waited")?;
        }
        writeln!(f, "  mended {mended_after_ms:.0} ms after the cut")?;
        match back_after_ms {
            // The sender does not see what is read by get.
            Some(back) if self.mapped_out => {
                writeln!(f, "  carried data again {back:.0} ms after that")
            }
            Some(back) => {
                writeln!(f, "  carried data again {back:.0} ms after that, {since} in all")
            }
            None => writeln!(f, "  carried no more data before the stream ended"),
        }
    }
}

struct CutLink {
    link: LinkId,
    /// The rail is black-holed at this address. With `None` it is mapped out instead.
    address: Option<IpAddr>,
    /// This is the report on the link from just before the cut, and later from just before the repair.
    baseline: LinkReport,
}

/// The end that sends drives the outage.
pub struct Outage {
    peer: PeerId,
    /// The stream's messages each go in one frame, and so all take one link.
    is_eager: bool,
    stage: Stage,
    /// The stage began at this time. The wait for data counts from the repair.
    since: Instant,
    cut_link: Option<CutLink>,
    report: OutageReport,
}

impl Outage {
    /// Fails if an outage cannot be staged with `config`.
    pub fn check_settings(config: &Config) -> anyhow::Result<()> {
        // The outage follows the stream by the bytes sent, which leave out all that is read by get.
        let Settings { eager_limit, leading_bytes, stall_timeout: stall, .. } = config.settings;
        let may_get = |rail: &FoundRail| rail.problem.is_none() && !rail.name.starts_with("tcp:");
        if eager_limit.min(leading_bytes) == 0 && find_rails(config)?.iter().any(may_get) {
            let name = if eager_limit == 0 { "RERAIL_EAGER_LIMIT" } else { "RERAIL_LEADING_BYTES" };
            return Err(usage(format!("{name} must be at least 1 to cut a rail other than TCP")));
        }
        requirements::at_most("RERAIL_STALL_TIMEOUT", stall, LONGEST_STALL_TIMEOUT, "to cut a rail")
    }

    /// `is_eager` says that the stream's messages are within the eager limit.
    pub fn new(peer: PeerId, is_eager: bool) -> Self {
        let report = OutageReport::default();
        Self { peer, is_eager, stage: Stage::Cut, since: Instant::now(), cut_link: None, report }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Moves the outage on, and must be called at least every millisecond. The rail is not cut before `may_cut`.
    pub fn advance(
        &mut self,
        endpoint: &mut Endpoint,
        partner: &mut Partner,
        may_cut: bool,
    ) -> anyhow::Result<()> {
        let waited = self.since.elapsed();
        let on_time = waited < STAGE_LIMIT || self.stage == Stage::Over || !may_cut;
        ensure!(on_time, "{} within {STAGE_LIMIT:?}", self.stage.failure());
        let Some(cut_link) = &mut self.cut_link else {
            if may_cut {
                return self.cut(endpoint, partner);
            }
            self.since = Instant::now();
            return Ok(());
        };
        let Some(link) = endpoint.links(self.peer).find(|link| link.link == cut_link.link) else {
            return Ok(());
        };
        let (now, baseline) = (link.counters, cut_link.baseline.counters);
        match self.stage {
            Stage::Restart
                if now.restarts > baseline.restarts || link.state == LinkState::MappedOut =>
            {
                self.report.restarted_after_ms = milliseconds(waited);
                (self.stage, self.since) = (Stage::Mend, Instant::now());
            }
            Stage::Mend if waited >= HOLD => {
                match cut_link.address {
                    Some(address) => partner.mend(address)?,
                    None => endpoint.map_in(link.local, None)?,
                }
                self.report.mended_after_ms = self.report.restarted_after_ms + milliseconds(waited);
                self.report.bytes_stranded += now.bytes_stranded - baseline.bytes_stranded;
                self.report.bytes_resent = now.bytes_resent - baseline.bytes_resent;
                cut_link.baseline = link;
                (self.stage, self.since) = (Stage::Return, Instant::now());
            }
            Stage::Return if link.state == LinkState::Carrying => {
                // With no other link, only the next hello tells what had arrived.
                if !self.report.had_spare {
                    self.report.bytes_resent += now.bytes_resent - baseline.bytes_resent;
                }
                // Small messages stay on the link that took over (rule H9), so that must make way.
                let others = endpoint.links(self.peer).map(|other| other.local);
                let others: Vec<_> = others.filter(|&rail| rail != link.local).collect();
                if self.is_eager && cut_link.address.is_some() {
                    others.into_iter().try_for_each(|rail| endpoint.map_out(rail, None))?;
                }
                self.stage = Stage::Data;
            }
            Stage::Data | Stage::Over => {
                let lost = now.bytes_resent - baseline.bytes_resent + link.bytes_in_flight;
                self.report.bytes_after_mend =
                    (now.bytes_sent - baseline.bytes_sent).saturating_sub(lost);
                if self.stage == Stage::Data && self.report.bytes_after_mend > 0 {
                    self.report.back_after_ms = Some(milliseconds(waited));
                    self.stage = Stage::Over;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Cuts the first carrier, which envelopes prefer at first (rule H9), once another rail can take over.
    fn cut(&mut self, endpoint: &mut Endpoint, partner: &mut Partner) -> anyhow::Result<()> {
        use LinkState::{Carrying, Standby};
        let links: Vec<_> = endpoint.links(self.peer).collect();
        // Before its first round trip and its first data, a stream has nothing in flight to cut.
        let is_up = |link: &&LinkReport| {
            matches!(link.state, Carrying | Standby) && link.round_trip.is_some()
        };
        let first = links.iter().filter(is_up).find(|link| link.state == Carrying);
        let Some(&first) = first.filter(|_| links.iter().any(|link| link.counters.bytes_sent > 0))
        else {
            return Ok(());
        };
        let name = |link: &LinkReport| endpoint.rail_name(link.local).unwrap_or_default();
        let address_of = |link: &LinkReport| name(link).strip_prefix("tcp:")?.parse().ok();
        let others = || links.iter().filter(|link| link.local != first.local);
        let all_tcp = others().next().is_some() && others().all(|link| address_of(link).is_some());
        let address = address_of(&first).filter(|_| all_tcp && partner.shares_rails);
        let had_spare = others().any(|link| is_up(&link));
        let may_wait = address.is_some() || self.since.elapsed() < SPARE_LIMIT;
        // A link that stands by is of a lower class, and will never be the first carrier.
        let awaits_first = first.link != links[0].link && links[0].state != Standby;
        if may_wait && (awaits_first || (others().next().is_some() && !had_spare)) {
            return Ok(());
        }
        let (rail, mapped_out) = (name(&first).into(), address.is_none());
        self.report = OutageReport { rail, mapped_out, had_spare, ..OutageReport::default() };
        match address {
            Some(address) => {
                partner.cut(address)?;
                // The link's last acknowledgements are read, so what is in flight from now on stays so.
                endpoint.poll();
            }
            None => {
                // The link's own counter leaves out the restarts that were asked for.
                self.report.bytes_stranded = first.bytes_in_flight;
                endpoint.map_out(first.local, None)?;
            }
        }
        self.cut_link = Some(CutLink { link: first.link, address, baseline: first });
        (self.stage, self.since) = (Stage::Restart, Instant::now());
        Ok(())
    }

    pub fn into_report(self) -> OutageReport {
        self.report
    }
}

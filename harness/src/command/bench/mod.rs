//! `rerail bench`: speed, matching, recovery and the cost of peers and of sleep, on one host or two.
//!
//! The *leader* decides what to measure, times it and reports. The *follower* carries out its commands.

mod batch;
mod control;
mod cores;
mod follower;
mod idle;
mod matching;
mod peers;
mod recording;
mod recovery;
mod report;
mod speed;
mod summary;
mod trace_mode;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rerail_drivers::{Config, PeerId, RailSpec};

use super::bootstrap::{self, Purpose};
use super::end::End;
use super::error::usage;
use super::key::Trust;
use super::options::{PartnerOptions, PeerOptions, seconds};
use super::outage::{Outage, use_two_loopback_rails};
use super::partner::{self, Partner};
use super::requirements;
use super::terminal::{Format, progress_bar};
use batch::Speed;
use cores::Role;
use report::Report;

/// An end has a request for each message of a window, and one for a command.
const MOST_REQUESTS: usize = 64 + 1;
/// The measure `idle` begins by waiting for the idle timeout.
const LONGEST_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure [default: all but recording, peers and idle; between two hosts, not recovery either].
    #[arg(value_name = "MEASURE", conflicts_with = "listen")]
    measures: Vec<Measure>,
    /// Follow a benchmark that is run with --to on another host.
    #[arg(long, value_name = "IP:PORT", conflicts_with = "to")]
    listen: Option<SocketAddr>,
    /// Measure against a benchmark that is run with --listen on another host.
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    /// A message size to measure in place of the usual ones, such as 8, 64k or 1MiB. May be repeated.
    #[arg(long = "size", value_name = "BYTES", value_parser = speed::size, conflicts_with = "listen")]
    sizes: Vec<u32>,
    /// How long to spend on each figure.
    #[arg(long, default_value = "1", value_parser = seconds, conflicts_with = "listen")]
    seconds: Duration,
    #[command(flatten)]
    peer: PeerOptions,
    #[command(flatten)]
    far: PartnerOptions,
    #[command(flatten)]
    format: Format,
    #[arg(long, hide = true)]
    partner: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Measure {
    /// Half the round trip of a ping-pong.
    Latency,
    /// Small messages a second, in windows of 64.
    Rate,
    /// Bytes a second, in windows of 64.
    Bandwidth,
    /// The same, when the sender rewrites its buffer before each message.
    Rewritten,
    /// The cost of a message to oneself, as the queue of receives or of messages grows.
    Matching,
    /// The stall of a steady stream when a rail is cut, and the time until that rail is back.
    Recovery,
    /// The rate of small messages while both ends record a trace, beside the rate while neither does.
    Recording,
    /// The memory and time that 100,000 simulated peers cost, 1,000 of them active.
    Peers,
    /// The processor time of a connected endpoint that sleeps.
    Idle,
}

impl Measure {
    fn speed(self) -> Option<Speed> {
        match self {
            Self::Latency => Some(Speed::Latency),
            Self::Rate => Some(Speed::Rate),
            Self::Bandwidth => Some(Speed::Bandwidth),
            Self::Rewritten => Some(Speed::Rewritten),
            Self::Matching | Self::Recovery | Self::Recording | Self::Peers | Self::Idle => None,
        }
    }
}

/// The figures to take.
struct Plan {
    speeds: Vec<(Speed, u32)>,
    matching: bool,
    recovery: bool,
    recording: bool,
    peers: bool,
    idle: bool,
    time: Duration,
}

impl Plan {
    fn new(args: &Args) -> Self {
        let usual = [Measure::Latency, Measure::Rate, Measure::Bandwidth, Measure::Matching];
        let measures = if args.measures.is_empty() { &usual[..] } else { &args.measures };
        let speeds = measures.iter().filter_map(|measure| measure.speed()).flat_map(|speed| {
            let sizes = if args.sizes.is_empty() { speed.usual_sizes() } else { &args.sizes };
            sizes.iter().map(move |&size| (speed, size))
        });
        let recovery = args.measures.contains(&Measure::Recovery)
            || (args.measures.is_empty() && args.to.is_none());
        Self {
            speeds: speeds.collect(),
            matching: measures.contains(&Measure::Matching),
            recording: args.measures.contains(&Measure::Recording),
            peers: args.measures.contains(&Measure::Peers),
            idle: args.measures.contains(&Measure::Idle),
            recovery,
            time: args.seconds,
        }
    }

    fn measure_matching(&self) -> anyhow::Result<Vec<matching::Matching>> {
        let _pinned = cores::pin(Role::Leader);
        if self.matching { matching::measure(self.time) } else { Ok(Vec::new()) }
    }

    fn measure_peers(&self, config: &Config) -> anyhow::Result<Option<peers::Peers>> {
        let _pinned = cores::pin(Role::Leader);
        self.peers.then(|| peers::measure(config.clone(), self.time)).transpose()
    }

    /// Takes the measures that need a follower, except recovery.
    fn lead(&self, end: &mut End, peer: PeerId, config: &Config) -> anyhow::Result<Report> {
        let figures = self.measure_speeds(end, peer)?;
        let recording = self.measure_recording(end, peer)?;
        let idle = if self.idle {
            idle::measure(&mut end.endpoint, peer, config.settings.idle_timeout, self.time)?
        } else {
            Vec::new()
        };
        Ok(Report { figures, recording, idle, ..Report::default() })
    }

    fn measure_recording(
        &self,
        end: &mut End,
        peer: PeerId,
    ) -> anyhow::Result<Vec<recording::Recording>> {
        let _pinned = cores::pin(Role::Leader);
        if self.recording {
            recording::measure(&mut end.endpoint, peer, self.time)
        } else {
            Ok(Vec::new())
        }
    }

    fn measure_speeds(&self, end: &mut End, peer: PeerId) -> anyhow::Result<Vec<speed::Figure>> {
        let bar = progress_bar("{bar:30} {pos}/{len} figures");
        bar.set_length(self.speeds.len() as u64);
        let _pinned = cores::pin(Role::Leader);
        let measure =
            |&(speed, size): &_| speed::measure(&mut end.endpoint, peer, speed, size, self.time);
        let figures: anyhow::Result<_> = bar.wrap_iter(self.speeds.iter()).map(measure).collect();
        figures.context("the benchmark broke off")
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plan = Plan::new(&args);
    if !args.far.far_rails.is_empty() && (args.listen.is_some() || args.to.is_some()) {
        return Err(usage(
            "--far-rail is for one host: give the other host's command its own --rail",
        ));
    }
    if args.partner {
        let (end, peer) = partner::join()?;
        return follower::follow(end, peer).map(|()| ExitCode::SUCCESS);
    }
    let (mut config, trust) = args.peer.config(args.listen)?;
    requirements::requests(&config, MOST_REQUESTS)?;
    if plan.idle {
        let idle = config.settings.idle_timeout;
        requirements::at_most(
            "RERAIL_IDLE_TIMEOUT",
            idle,
            LONGEST_IDLE_TIMEOUT,
            "to measure idle",
        )?;
    }
    if let Some(address) = args.listen {
        let listener = bootstrap::bind(address, &mut config)?;
        let mut end = End::open(config)?;
        let peer = bootstrap::listen(&mut end, listener, Purpose::Bench, trust)?;
        follower::follow(end, peer)?;
    } else if let Some(follower) = &args.to {
        args.format.print(&on_two_hosts(&plan, config, follower, trust)?)?;
    } else {
        let insist = args.measures.contains(&Measure::Recovery);
        args.format.print(&on_one_host(plan, config, &args.far.far_rails, insist)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn on_two_hosts(
    plan: &Plan,
    config: Config,
    follower: &str,
    trust: Trust,
) -> anyhow::Result<Report> {
    let mut end = End::open(config.clone())?;
    let peer = bootstrap::connect(&mut end, follower, Purpose::Bench, trust)?;
    let led = plan.lead(&mut end, peer, &config)?;
    let recovery = plan.recovery.then(|| recovery::measure(&mut end, peer, None, plan.time));
    let recovery = recovery.transpose()?;
    control::dismiss(&mut end, peer)?;
    // The measure `peers` opens an endpoint of its own, which may need the same port.
    drop(end);
    let (matching, peers) = (plan.measure_matching()?, plan.measure_peers(&config)?);
    Ok(Report { matching, peers, recovery, ..led })
}

/// Unless rails are named, speed is measured on one loopback rail and recovery on two.
/// With one named rail recovery is left out, or is an error if the user `insist`s on it.
fn on_one_host(
    mut plan: Plan,
    config: Config,
    far_rails: &[RailSpec],
    insist: bool,
) -> anyhow::Result<Report> {
    let (mut for_speed, mut for_recovery) = (config.clone(), config);
    if for_speed.rails.is_empty() {
        use_two_loopback_rails(&mut for_recovery)?;
        for_speed = for_recovery.clone();
        for_speed.rails.truncate(1);
    }
    let rails = rerail_drivers::find_rails(&for_recovery)?;
    if rails.iter().filter(|rail| rail.problem.is_none()).count() < 2 {
        if insist {
            return Err(usage("recovery needs two usable rails: one to cut, and one to take over"));
        }
        plan.recovery = false;
    }
    if plan.recovery {
        Outage::check_settings(&for_recovery)?;
    }

    let mut report = Report { matching: plan.measure_matching()?, ..Report::default() };
    report.peers = plan.measure_peers(&for_speed)?;
    if !plan.speeds.is_empty() || plan.recording || plan.idle {
        let lead = |end: &mut End, peer, _: &mut Partner| plan.lead(end, peer, &for_speed);
        let led = with_partner(for_speed.clone(), far_rails, lead)?;
        report = Report { matching: report.matching, peers: report.peers, ..led };
    }
    if plan.recovery {
        report.recovery = Some(with_partner(for_recovery, far_rails, |end, peer, partner| {
            recovery::measure(end, peer, Some(partner), plan.time)
        })?);
    }
    Ok(report)
}

fn with_partner<T>(
    config: Config,
    far_rails: &[RailSpec],
    measure: impl FnOnce(&mut End, PeerId, &mut Partner) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (mut end, peer, mut partner) =
        Partner::start(config, far_rails, &["bench".as_ref(), "--partner".as_ref()])?;
    let measured = measure(&mut end, peer, &mut partner)?;
    control::dismiss(&mut end, peer)?;
    partner.finish()?;
    Ok(measured)
}

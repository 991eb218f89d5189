//! `rerail demo`: moves a file between two processes while a rail is cut and mended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, ensure};
use rerail_drivers::{Config, RailSpec};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::error::usage;
use super::links::Links;
use super::options::{PartnerOptions, RailOptions, set_peer_timeout};
use super::outage::{Outage, OutageReport, Stage, use_two_loopback_rails};
use super::partner::{self, Partner};
use super::requirements;
use super::terminal::Format;
use super::transfer::{self, BLOCK_SIZE, Sender, Sink, Source};

/// The executable is repeated to at least this length.
const DEFAULT_LEN: usize = 128 << 20;
/// A file goes in at least this many blocks, so that each third of the file has some.
const FEWEST_BLOCKS: u64 = 16;
/// A process on the same host that has no working link for this long is dead.
const PEER_TIMEOUT: Duration = Duration::from_secs(20);
const TURN: Duration = Duration::from_millis(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to move [default: this executable, repeated].
    file: Option<PathBuf>,
    #[command(flatten)]
    rails: RailOptions,
    #[command(flatten)]
    far: PartnerOptions,
    #[command(flatten)]
    format: Format,
    /// Be the second process, and store the file here.
    #[arg(long, hide = true)]
    partner: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    outage: OutageReport,
    #[serde(flatten)]
    transfer: transfer::Report,
    /// These are the links as the second process saw them. Only that process counts the bytes that it read by get.
    receiver_links: Links,
    #[serde(skip)]
    some_read: bool,
    sha256_sent: String,
    sha256_received: String,
    intact: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.outage, self.transfer)?;
        if self.some_read {
            writeln!(f, "The receiver read some of it by itself, and so counts more:")?;
            writeln!(f, "{}", self.receiver_links)?;
        }
        writeln!(f, "SHA-256 sent      {}", self.sha256_sent)?;
        writeln!(f, "SHA-256 received  {}", self.sha256_received)?;
        writeln!(f, "The file arrived {}.", if self.intact { "intact" } else { "damaged" })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(copy) = args.partner {
        let (mut end, sender) = partner::join()?;
        transfer::receive(&mut end, sender, Sink::create(&copy)?)?;
        partner::reply(&serde_json::to_vec(&Links::to(sender, &end.endpoint))?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = demonstrate(args.file, args.rails.config()?, &args.far.far_rails)?;
    args.format.print(&report)?;
    ensure!(report.intact, "the digests differ");
    Ok(ExitCode::SUCCESS)
}

fn demonstrate(
    file: Option<PathBuf>,
    mut config: Config,
    far_rails: &[RailSpec],
) -> anyhow::Result<Report> {
    requirements::requests(&config, transfer::MOST_REQUESTS)?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let copy = folder.path().join("copy");
    if config.rails.is_empty() {
        use_two_loopback_rails(&mut config)?;
    }
    Outage::check_settings(&config)?;
    set_peer_timeout(&mut config, PEER_TIMEOUT);
    let (end, peer, mut partner) =
        Partner::start(config, far_rails, &["demo".as_ref(), "--partner".as_ref(), copy.as_ref()])?;
    let mut end = end.catch_signals()?;

    let original = file.map_or_else(|| repeat_executable(folder.path()), Ok)?;
    let source = Source::open(&original)?;
    let len = source.expected_len().filter(|&len| len >= 3).ok_or_else(|| {
        usage("the demo needs a regular file of at least 3 bytes: it cuts and mends between thirds")
    })?;
    let block_size = (len / FEWEST_BLOCKS).clamp(1, BLOCK_SIZE as u64) as usize;

    // The transfer would finish before the rail is mended. So the second third of the file waits
    // for the cut, and the last for the rail's return.
    let mut outage = Outage::new(peer, block_size <= end.eager_limit);
    let transfer =
        Sender::start(&mut end, peer, source, block_size)?.run(&mut end, |end, sender| {
            // The cut waits for a block that is ready to send, so that even an idle rail loses data.
            let may_cut = sender.posted() >= len / 3 && sender.has_next();
            let may_cut = may_cut || outage.stage() != Stage::Cut;
            outage.advance(&mut end.endpoint, &mut partner, may_cut)?;
            let limit = match outage.stage() {
                Stage::Cut => len / 3,
                Stage::Restart | Stage::Mend | Stage::Return => len / 3 * 2,
                Stage::Data | Stage::Over => u64::MAX,
            };
            sender.post(&mut end.endpoint, limit)?;
            end.sleep(Some(TURN))
        })?;
    outage.advance(&mut end.endpoint, &mut partner, true)?;
    let receiver_links: Links = serde_json::from_slice(&partner.finish()?)?;
    let some_read = receiver_links.bytes_received() > Links::to(peer, &end.endpoint).bytes_sent();

    let (sha256_sent, sha256_received) = (sha256(&original)?, sha256(&copy)?);
    let intact = sha256_sent == sha256_received;
    Ok(Report {
        outage: outage.into_report(),
        transfer,
        receiver_links,
        some_read,
        sha256_sent,
        sha256_received,
        intact,
    })
}

fn repeat_executable(folder: &Path) -> anyhow::Result<PathBuf> {
    let executable =
        env::current_exe().and_then(fs::read).context("cannot read this executable")?;
    let path = folder.join("original");
    File::create(&path)
        .and_then(|mut file| {
            (0..DEFAULT_LEN.div_ceil(executable.len()))
                .try_for_each(|_| file.write_all(&executable))
        })
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn sha256(path: &Path) -> anyhow::Result<String> {
    let mut hasher = Sha256::new();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{:x}", hasher.finalize()))
}

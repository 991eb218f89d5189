//! The second process of `demo`, and of `bench` on one host.
//!
//! The first process starts it with the hidden flag `--partner`. They swap cards through its
//! standard input and output, which then carry commands to cut and mend rails.

use std::ffi::OsStr;
use std::io::{self, BufRead, Read, Write};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, bail, ensure};
use rerail_drivers::{Config, JobKey, PeerId, RailSpec};

use super::bootstrap::add_peer;
use super::end::{End, spawn};
use super::key::new_key;
use super::{black_hole, terminal};

/// The second process, which is killed when this value is dropped.
pub struct Partner {
    child: Child,
    commands: ChildStdin,
    replies: ChildStdout,
    /// The second process has the same list of rails as the first.
    pub shares_rails: bool,
}

impl Partner {
    /// Opens an end with `config`, and starts `rerail` with `arguments` on `far_rails`, or without
    /// any on the same rails. The two share a fresh key.
    pub fn start(
        mut config: Config,
        far_rails: &[RailSpec],
        arguments: &[&OsStr],
    ) -> anyhow::Result<(End, PeerId, Self)> {
        let key = new_key()?;
        let far_rails = if far_rails.is_empty() { &config.rails } else { far_rails };
        let mut far = config.clone();
        far.rails = far_rails.to_vec();
        // Bad rails are reported here, as the first process would learn only that the second has ended.
        rerail_drivers::find_rails(&far)?;
        let shares_rails = far_rails == config.rails;
        let rails: Vec<_> = far_rails.iter().map(ToString::to_string).collect();
        // The two processes cannot both listen at one port.
        let ports = config.tcp_ports.clone().filter(|ports| ports.len() > 1);
        let ports = ports.map_or("any".into(), |it| format!("{}-{}", it.start(), it.end()));
        let min_rails = config.min_rails.to_string();
        config.key = Some(JobKey::new(key.as_bytes()));
        let mut end = End::open(config)?;

        let mut child = Command::new(std::env::current_exe()?)
            .args(arguments)
            .env("RERAIL_KEY", key)
            .env("RERAIL_RAILS", rails.join(","))
            .env("RERAIL_MIN_RAILS", min_rails)
            .env("RERAIL_TCP_PORTS", ports)
            // The first process decides when to give up, and the second ends with it.
            .envs(["RERAIL_PEER_TIMEOUT", "RERAIL_REFUSAL_TIMEOUT"].map(|name| (name, "never")))
            // Otherwise each failover would be logged twice.
            .env("RERAIL_LOG", std::env::var_os("RERAIL_LOG").unwrap_or("error".into()))
            // Ctrl-C goes to the first process alone, which ends this one.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the second process")?;
        let (commands, replies) =
            child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut partner = Self { child, commands, replies, shares_rails };
        let mut card = [0; 64];
        partner.ask(&end.endpoint.card().to_bytes(), &mut card)?;
        let peer = add_peer(&mut end.endpoint, &card, None)?;
        Ok((end, peer, partner))
    }

    fn ask(&mut self, question: &[u8], reply: &mut [u8]) -> anyhow::Result<()> {
        let asked = self.commands.write_all(question).and_then(|()| self.replies.read_exact(reply));
        asked.context("the second process has ended")
    }

    /// Black-holes the rail at `address` in both processes. This one goes first and does not
    /// poll meanwhile, so that no dial slips between the two.
    pub fn cut(&mut self, address: IpAddr) -> anyhow::Result<()> {
        black_hole::cut(address)?;
        self.ask(format!("cut {address}\n").as_bytes(), &mut [0])
    }

    pub fn mend(&mut self, address: IpAddr) -> anyhow::Result<()> {
        black_hole::mend(address)?;
        self.ask(format!("mend {address}\n").as_bytes(), &mut [0])
    }

    /// Waits for the second process to end by itself, and returns what it printed last.
    pub fn finish(mut self) -> anyhow::Result<Vec<u8>> {
        let mut printed = Vec::new();
        self.replies.read_to_end(&mut printed)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "the second process ended with {status}");
        Ok(printed)
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        // The process may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs in the second process. It swaps cards with the first, and from then on carries out its commands.
pub fn join() -> anyhow::Result<(End, PeerId)> {
    terminal::hide_progress_bars();
    let mut end = End::open(Config::from_env()?)?;
    let mut card = [0; 64];
    io::stdin().read_exact(&mut card).context("no card came from the first process")?;
    let peer = add_peer(&mut end.endpoint, &card, None)?;
    reply(&end.endpoint.card().to_bytes())?;
    spawn("commands", || {
        if let Err(error) = serve_commands() {
            terminal::note(format_args!("error: {error:#}"));
        }
        // The first process is gone, or waits for a reply that will not come.
        process::exit(1);
    })?;
    Ok((end, peer))
}

fn serve_commands() -> anyhow::Result<()> {
    for command in io::stdin().lock().lines() {
        match command?.split_once(' ') {
            Some(("cut", address)) => black_hole::cut(address.parse()?)?,
            Some(("mend", address)) => black_hole::mend(address.parse()?)?,
            _ => bail!("an unknown command came from the first process"),
        }
        reply(b"\n")?;
    }
    Ok(())
}

pub fn reply(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
}

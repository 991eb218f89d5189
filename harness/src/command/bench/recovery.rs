//! A steady stream, and how it fares when a rail is cut.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use rerail_drivers::{Endpoint, LinkId, LinkState, Message, PeerId, Selector, SendFlags};
use serde::Serialize;

use super::control::{Command, receive_control, send_control, send_copy};
use crate::command::end::End;
use crate::command::links::{Links, Stall, milliseconds};
use crate::command::outage::{Outage, OutageReport, Stage};
use crate::command::partner::Partner;

const STREAM: u64 = 3;
/// One message of this size in each interval makes 50 MB/s.
const MESSAGE: usize = 50_000;
const INTERVAL: Duration = Duration::from_millis(1);
/// The follower keeps this many receives posted. As many empty messages end the stream.
const WINDOW: usize = 64;

#[derive(Serialize)]
pub struct Recovery {
    /// This is the longest gap between two messages at the follower.
    longest_stall_ms: f64,
    /// This is the longest time from a link's restart until it was a carrier again, if any came back.
    longest_absence_ms: Option<f64>,
    /// This describes the cut, if the benchmark made it itself.
    outage: Option<OutageReport>,
    links: Links,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "longest stall of a stream at 50 MB/s: {:.1} ms", self.longest_stall_ms)?;
        match (&self.outage, self.longest_absence_ms) {
            (Some(outage), _) => outage.fmt(f)?,
            (None, Some(absence)) => writeln!(f, "longest absence of a link: {absence:.0} ms")?,
            (None, None) => {}
        }
        self.links.fmt(f)
    }
}

/// Streams for at least `time`. With a partner, a rail is cut halfway and the stream goes on until
/// it is back. Between two hosts, only the user can cut a rail.
pub fn measure(
    end: &mut End,
    peer: PeerId,
    partner: Option<&mut Partner>,
    time: Duration,
) -> anyhow::Result<Recovery> {
    send_control(&mut end.endpoint, peer, &Command::Stream)?;
    let message = Message::new(peer, STREAM);
    let mut staged =
        partner.map(|partner| (Outage::new(peer, MESSAGE <= end.eager_limit), partner));
    let mut absences = Absences::default();
    let mut idle = vec![vec![b'a'; MESSAGE]; WINDOW];
    let mut sends = VecDeque::new();
    let start = Instant::now();
    let mut due = start;
    while start.elapsed() < time
        || staged.as_ref().is_some_and(|(outage, _)| outage.stage() != Stage::Over)
    {
        let endpoint = &mut end.endpoint;
        while sends.front().is_some_and(|send| endpoint.is_complete(send)) {
            let sent = endpoint.wait(sends.pop_front().expect("it has a front"));
            sent.result?;
            idle.push(sent.buffer);
        }
        absences.watch(endpoint, peer);
        if let Some((outage, partner)) = &mut staged {
            outage.advance(endpoint, partner, start.elapsed() >= time / 2)?;
        }
        let now = Instant::now();
        if now >= due {
            if let Some(buffer) = idle.pop() {
                let request = endpoint.send(message.flags(SendFlags::SYNCHRONOUS), buffer);
                sends.push_back(request?);
            }
            due = (due + INTERVAL).max(now);
        }
        end.sleep(Some(due - now))?;
    }
    (0..WINDOW).try_for_each(|_| send_copy(&mut end.endpoint, message, &[]))?;
    let stall = receive_control(&mut end.endpoint, peer)?;
    sends.into_iter().try_for_each(|send| end.endpoint.wait(send).result)?;
    Ok(Recovery {
        longest_stall_ms: milliseconds(stall),
        longest_absence_ms: absences.longest.map(milliseconds),
        outage: staged.map(|(outage, _)| outage.into_report()),
        links: Links::to(peer, &end.endpoint),
    })
}

/// Receives the stream, and returns the longest gap between two of its messages.
pub fn follow(endpoint: &mut Endpoint, peer: PeerId) -> anyhow::Result<Duration> {
    let post =
        |endpoint: &mut Endpoint, buffer| endpoint.receive(Selector::new(peer, STREAM), buffer);
    let mut receives: VecDeque<_> =
        (0..WINDOW).map(|_| post(endpoint, vec![b'b'; MESSAGE])).collect::<Result<_, _>>()?;
    let mut stall = Stall::default();
    while let Some(request) = receives.pop_front() {
        let received = endpoint.wait(request);
        stall.progress();
        stall.wait();
        if received.result?.len > 0 {
            receives.push_back(post(endpoint, received.buffer)?);
        }
    }
    Ok(stall.longest())
}

/// Times each link from its restart until it is a carrier again.
#[derive(Default)]
struct Absences {
    /// Each link has its restarts so far, and the time since which it has been away.
    links: HashMap<LinkId, (u64, Option<Instant>)>,
    longest: Option<Duration>,
}

impl Absences {
    fn watch(&mut self, endpoint: &Endpoint, peer: PeerId) {
        for link in endpoint.links(peer) {
            let (restarts, away) =
                self.links.entry(link.link).or_insert((link.counters.restarts, None));
            if std::mem::replace(restarts, link.counters.restarts) != link.counters.restarts {
                away.get_or_insert_with(Instant::now);
            }
            if let Some(since) = away.take_if(|_| link.state == LinkState::Carrying) {
                self.longest = self.longest.max(Some(since.elapsed()));
            }
        }
    }
}

//! Latency, message rate and bandwidth, by the method of the OSU benchmarks.
//!
//! `tests/compare/mpi_bench.c` is the same method over MPI. Change the two together.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rerail_drivers::{Config, Endpoint, Envelope, Message, PeerId, Request, Selector};
use serde::Serialize;

use super::batch::{Batch, Speed};
use super::control::{Command, receive_control, send_control, send_copy};
use super::summary::Spread;

const LARGEST_MESSAGE: u32 = 1 << 30;

/// Parses the size of a message. All units are powers of 1024, as in the `RERAIL_` variables.
pub fn size(text: &str) -> Result<u32, &'static str> {
    let size = Config::parse_size(text);
    let size = size.and_then(|size| size.try_into().ok()).filter(|&size| size <= LARGEST_MESSAGE);
    size.ok_or("expected a size of at most 1 GiB, such as 8, 64k or 1MiB")
}

const DATA: u64 = 1;
const ACKNOWLEDGEMENT: u64 = 2;

/// Messages of up to this size are sent by copy, and longer ones without a copy.
const COPY_LIMIT: usize = 8 << 10;
/// Rounds are doubled until a batch takes this long, which also warms everything up.
const BATCH_TIME: Duration = Duration::from_millis(10);
const FEWEST_BATCHES: usize = 5;

/// One measure at one size, over its batches.
#[derive(Serialize)]
pub struct Figure {
    measure: Speed,
    size: u32,
    unit: &'static str,
    #[serde(flatten)]
    spread: Spread,
}

impl Figure {
    pub const HEADING: &str = "measure        size     median        lowest   highest  batches";

    fn new(measure: Speed, size: u32, samples: Vec<f64>) -> Self {
        Self { measure, size, unit: measure.unit(), spread: Spread::of(samples) }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, size, unit, spread: Spread { median, lowest, highest, batches } } =
            self;
        let measure = format!("{measure:?}").to_lowercase();
        let size = match size {
            1.. if size % (1 << 20) == 0 => format!("{} MiB", size >> 20),
            1.. if size % (1 << 10) == 0 => format!("{} KiB", size >> 10),
            _ => format!("{size} B"),
        };
        write!(f, "{measure:9} {size:>9} {median:10.3} {unit:4}")?;
        write!(f, "{lowest:9.3} {highest:9.3} {batches:8}")
    }
}

/// One buffer that every send reads, and one that every receive fills.
#[derive(Default)]
pub struct Buffers {
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

/// Takes one figure, spending about `time` on it.
pub fn measure(
    endpoint: &mut Endpoint,
    peer: PeerId,
    speed: Speed,
    size: u32,
    time: Duration,
) -> anyhow::Result<Figure> {
    let mut buffers = Buffers::default();
    let batch = warm_up(endpoint, peer, speed, size, &mut buffers)?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_BATCHES || start.elapsed() < time {
        samples.push(batch.figure(lead(endpoint, peer, batch, &mut buffers)?));
    }
    Ok(Figure::new(speed, size, samples))
}

/// Finds a batch that takes long enough to be timed.
pub fn warm_up(
    endpoint: &mut Endpoint,
    peer: PeerId,
    speed: Speed,
    size: u32,
    buffers: &mut Buffers,
) -> anyhow::Result<Batch> {
    let mut batch = Batch { speed, size, rounds: 1 };
    let mut is_brief = |batch| lead(endpoint, peer, batch, buffers).map(|time| time < BATCH_TIME);
    // One slow batch may be a cold start or a hiccup, so it takes two to stop the doubling.
    while is_brief(batch)? || is_brief(batch)? {
        batch.rounds *= 2;
    }
    Ok(batch)
}

/// Runs the leader's side of one batch, and returns how long it took.
pub fn lead(
    endpoint: &mut Endpoint,
    peer: PeerId,
    batch: Batch,
    buffers: &mut Buffers,
) -> anyhow::Result<Duration> {
    send_control(endpoint, peer, &Command::Batch(batch))?;
    receive_control::<()>(endpoint, peer)?;
    let mut traffic = Traffic::new(endpoint, peer, batch, buffers);
    let start = Instant::now();
    (0..batch.rounds).try_for_each(|_| traffic.lead_round(batch))?;
    Ok(start.elapsed())
}

/// Runs the follower's side of one batch.
pub fn follow(
    endpoint: &mut Endpoint,
    peer: PeerId,
    batch: Batch,
    buffers: &mut Buffers,
) -> anyhow::Result<()> {
    ensure!(batch.size <= LARGEST_MESSAGE, "the leading end asks for messages above 1 GiB");
    let mut traffic = Traffic::new(endpoint, peer, batch, buffers);
    send_control(traffic.endpoint, peer, &())?;
    traffic.endpoint.poll();
    (0..batch.rounds).try_for_each(|_| traffic.follow_round(batch))
}

/// The requests of one round. They share [`Buffers`], so they use the raw calls.
/// This value borrows the buffers, and waits for the requests when it is dropped.
struct Traffic<'a> {
    endpoint: &'a mut Endpoint,
    peer: PeerId,
    buffers: &'a mut Buffers,
    sends: Vec<Request<()>>,
    receives: Vec<Request<Envelope>>,
}

impl<'a> Traffic<'a> {
    fn new(
        endpoint: &'a mut Endpoint,
        peer: PeerId,
        batch: Batch,
        buffers: &'a mut Buffers,
    ) -> Self {
        // Filling the buffers with zeros would leave their pages unmapped.
        buffers.outgoing.resize(batch.size as usize, b'a');
        buffers.incoming.resize(batch.size as usize, b'b');
        let window = batch.window() as usize;
        let (sends, receives) = (Vec::with_capacity(window), Vec::with_capacity(window));
        Self { endpoint, peer, buffers, sends, receives }
    }

    fn lead_round(&mut self, batch: Batch) -> anyhow::Result<()> {
        let size = batch.size as usize;
        if batch.speed == Speed::Latency {
            self.send(DATA, size)?;
            self.receive(DATA, size)?;
        } else {
            for number in 0..batch.window() {
                if batch.speed == Speed::Rewritten {
                    self.complete()?;
                    self.buffers.outgoing.fill(number as u8);
                }
                self.send(DATA, size)?;
            }
            self.endpoint.flush();
            self.receive(ACKNOWLEDGEMENT, 0)?;
        }
        self.complete()
    }

    fn follow_round(&mut self, batch: Batch) -> anyhow::Result<()> {
        let size = batch.size as usize;
        let (messages, reply, reply_size) = match batch.speed {
            Speed::Latency => (1, DATA, size),
            _ => (batch.window(), ACKNOWLEDGEMENT, 0),
        };
        (0..messages).try_for_each(|_| self.receive(DATA, size))?;
        self.complete()?;
        self.send(reply, reply_size)?;
        self.endpoint.flush();
        self.complete()
    }

    fn send(&mut self, tag: u64, size: usize) -> anyhow::Result<()> {
        let (message, bytes) = (Message::new(self.peer, tag), &self.buffers.outgoing[..size]);
        if size <= COPY_LIMIT {
            return Ok(send_copy(self.endpoint, message, bytes)?);
        }
        // SAFETY: the bytes are not changed or freed before the request is waited for.
        let request = unsafe { self.endpoint.send_raw(message, bytes.as_ptr(), size) }?;
        self.sends.push(request);
        Ok(())
    }

    fn receive(&mut self, tag: u64, size: usize) -> anyhow::Result<()> {
        let (selector, incoming) = (Selector::new(self.peer, tag), &mut self.buffers.incoming);
        assert!(size <= incoming.len());
        // SAFETY: the buffer is long enough, and is not read or freed before the request is waited
        // for. Receives overlap, but only the endpoint writes to them, on this thread.
        let request = unsafe { self.endpoint.receive_raw(selector, incoming.as_mut_ptr(), size) }?;
        self.receives.push(request);
        Ok(())
    }

    /// Polls without pause until every request has ended.
    fn complete(&mut self) -> anyhow::Result<()> {
        let received = spin(self.endpoint, &mut self.receives);
        spin(self.endpoint, &mut self.sends).and(received)
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        // Requests are left only when a call has failed, which is the error to report.
        let _ = self.complete();
    }
}

fn spin<T: 'static>(endpoint: &mut Endpoint, requests: &mut Vec<Request<T>>) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for request in requests.drain(..) {
        while !endpoint.is_complete(&request) {
            endpoint.poll();
        }
        if let Err(error) = endpoint.wait(request).result {
            outcome = Err(error);
        }
    }
    Ok(outcome?)
}

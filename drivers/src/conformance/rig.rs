//! The endpoints of one case, polled in turn by one thread, and the steps that cases share.

use std::any::Any;
use std::fmt::Display;
use std::ops::{Index, IndexMut};
use std::thread;
use std::time::{Duration, Instant};

use rerail_core::{Envelope, LinkState, Message, PeerId, Selector};

use super::Options;
use super::guarded::Guarded;
use crate::{Card, Completed, Config, Endpoint, Error, JobKey, Layout, Request};

/// For [`Rig::map_out`].
pub(super) const ALL_RAILS: usize = usize::MAX;

/// The error says what went wrong.
pub(super) type Verdict<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => {
        if !$holds {
            return Err(format!($($cause)+));
        }
    };
}
pub(super) use ensure;

/// For `map_err`.
pub(super) fn cannot<E: Display>(action: &str) -> impl FnOnce(E) -> String {
    move |error| format!("cannot {action}: {error}")
}

pub(super) fn panicked(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("?"))
}

/// Bytes that differ with `seed` and show any shift.
pub(super) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    for word in 1..=len.div_ceil(8) as u64 {
        bytes.extend((word ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// Checks that `bytes` are the start of a message's pattern.
pub(super) fn intact(seed: u64, bytes: &[u8]) -> Verdict {
    let (right, len) = (pattern(seed, bytes.len()), bytes.len());
    let wrong = || right.iter().zip(bytes).take_while(|pair| pair.0 == pair.1).count();
    ensure!(right == bytes, "a message of {len} bytes arrived changed, from byte {} on", wrong());
    Ok(())
}

/// A message under way. Its tag is the seed of its bytes.
pub(super) struct Transfer {
    ends: (usize, usize),
    tag: u64,
    send: Request<()>,
    receive: Request<Envelope>,
}

pub(super) struct Rig<'a> {
    pub options: &'a Options,
    opener: &'a mut dyn FnMut(usize, Config) -> Result<Endpoint, Error>,
    /// What endpoints are opened with from now on.
    pub config: Config,
    pub ends: [Option<Endpoint>; 3],
    cards: [Option<Card>; 3],
    peers: [[Option<PeerId>; 3]; 3],
    /// They come after the endpoints, so that they outlive them.
    pub lent: Vec<Guarded>,
    tags: u64,
}

impl<'a> Rig<'a> {
    pub fn new(
        options: &'a Options,
        opener: &'a mut dyn FnMut(usize, Config) -> Result<Endpoint, Error>,
    ) -> Self {
        let mut config = Config { key: Some(JobKey::new(b"conformance")), ..Config::default() };
        // A dial to a dead peer's address may reach another run's endpoint.
        config.settings.job = getrandom::u64().unwrap_or_default();
        let (ends, cards, peers) = Default::default();
        Self { options, opener, config, ends, cards, peers, lent: Vec::new(), tags: 0 }
    }

    pub fn longest(&self) -> usize {
        self.options.longest.max(256 << 10)
    }

    /// Opens an endpoint, and returns the one whose place it takes.
    pub fn open(&mut self, end: usize) -> Verdict<Option<Endpoint>> {
        let config = Config { id: Some(end as u64 + 1), ..self.config.clone() };
        let endpoint = (self.opener)(end, config).map_err(cannot("open an endpoint"))?;
        self.peers[end] = [None; _];
        self.publish(end, endpoint.card());
        Ok(self.ends[end].replace(endpoint))
    }

    /// Has the others add this card when they next name its endpoint.
    pub fn publish(&mut self, end: usize, card: Card) {
        self.cards[end] = Some(card);
        self.peers.iter_mut().for_each(|peers| peers[end] = None);
    }

    /// Opens endpoints 0 and 1, and brings a link up.
    pub fn connect(&mut self) -> Verdict {
        self.open(0)?;
        self.open(1)?;
        self.pass(0, 1, 1)?;
        self.pass(1, 0, 1)
    }

    /// What `from` calls `to`.
    pub fn peer(&mut self, from: usize, to: usize) -> Verdict<PeerId> {
        if let Some(peer) = self.peers[from][to] {
            return Ok(peer);
        }
        let card = self.cards[to].expect("a case opens the endpoints that it names");
        let peer = self[from].add_peer(&card).map_err(cannot("add a peer"))?;
        Ok(*self.peers[from][to].insert(peer))
    }

    pub fn next_tag(&mut self) -> u64 {
        self.tags += 1;
        self.tags
    }

    pub fn poll(&mut self) {
        self.ends.iter_mut().flatten().for_each(Endpoint::poll);
    }

    /// The cause of a failure to see `what` in time.
    pub fn overdue(&self, what: &str) -> String {
        let links = |end: &Endpoint| -> Vec<LinkState> {
            end.peers().flat_map(|peer| end.links(peer)).map(|link| link.state).collect()
        };
        let links: Vec<_> = self.ends.iter().flatten().map(links).collect();
        self.ends.iter().flatten().for_each(|end| tracing::warn!("{}", end.dump()));
        format!("waited {:?} for {what}; the ends' links are {links:?}", self.options.patience)
    }

    pub fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) -> Verdict {
        let began = Instant::now();
        while !done(self) {
            ensure!(began.elapsed() < self.options.patience, "{}", self.overdue(what));
            // A transport may have threads of its own, and few processors.
            if began.elapsed() > Duration::from_millis(1) {
                thread::yield_now();
            }
            self.poll();
        }
        Ok(())
    }

    /// Gives whatever is late a chance to show.
    pub fn linger(&mut self) {
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(50) {
            thread::yield_now();
            self.poll();
        }
    }

    /// Makes a blocking call on a thread of its own, while the other endpoints are polled.
    /// If it never returns, its endpoint is lost.
    pub fn meanwhile<T: Send + 'static>(
        &mut self,
        end: usize,
        what: &str,
        call: impl FnOnce(&mut Endpoint) -> T + Send + 'static,
    ) -> Verdict<T> {
        let mut endpoint = self.ends[end].take().expect("it is open");
        // The lost endpoint would still have these.
        let lent = std::mem::ManuallyDrop::new(std::mem::take(&mut self.lent));
        let calling = thread::spawn(move || (call(&mut endpoint), endpoint));
        self.until(what, |_| calling.is_finished())?;
        let (value, endpoint) = calling.join().map_err(|panic| panicked(&*panic))?;
        (self.ends[end], self.lent) = (Some(endpoint), std::mem::ManuallyDrop::into_inner(lent));
        Ok(value)
    }

    pub fn send<B: Layout>(
        &mut self,
        (from, to): (usize, usize),
        tag: u64,
        buffer: B,
    ) -> Verdict<Request<(), B>> {
        let message = Message::new(self.peer(from, to)?, tag);
        self[from].send(message, buffer).map_err(cannot("send"))
    }

    pub fn receive<B: Layout>(
        &mut self,
        (from, to): (usize, usize),
        tag: u64,
        buffer: B,
    ) -> Verdict<Request<Envelope, B>> {
        let selector = Selector::new(self.peer(to, from)?, tag);
        self[to].receive(selector, buffer).map_err(cannot("receive"))
    }

    pub fn wait<T: 'static, B: Layout>(
        &mut self,
        end: usize,
        what: &str,
        request: Request<T, B>,
    ) -> Verdict<Completed<T, B>> {
        self.until(what, |rig| rig[end].is_complete(&request))?;
        Ok(self[end].wait(request))
    }

    /// Waits for a send, which must succeed.
    pub fn sent<B: Layout>(&mut self, end: usize, send: Request<(), B>) -> Verdict {
        self.wait(end, "a send to complete", send)?.result.map_err(cannot("complete a send"))
    }

    /// Waits for a receive, which must be filled by the message with this seed.
    pub fn received(&mut self, end: usize, seed: u64, receive: Request<Envelope>) -> Verdict {
        let done = self.wait(end, "a message to arrive", receive)?;
        let (len, right) =
            (done.result.map_err(cannot("complete a receive"))?.len, done.buffer.len());
        ensure!(len == right as u64, "a message of {right} bytes arrived with {len}");
        intact(seed, &done.buffer)
    }

    pub fn start(&mut self, from: usize, to: usize, len: usize) -> Verdict<Transfer> {
        let (ends, tag) = ((from, to), self.next_tag());
        let receive = self.receive(ends, tag, vec![0; len])?;
        Ok(Transfer { ends, tag, receive, send: self.send(ends, tag, pattern(tag, len))? })
    }

    pub fn finish(&mut self, transfers: impl IntoIterator<Item = Transfer>) -> Verdict {
        transfers.into_iter().try_for_each(|Transfer { ends, tag, send, receive }| {
            self.received(ends.1, tag, receive)?;
            self.sent(ends.0, send)
        })
    }

    pub fn pass(&mut self, from: usize, to: usize, len: usize) -> Verdict {
        let transfer = self.start(from, to, len)?;
        self.finish([transfer]).map_err(|cause| format!("{len} bytes from {from} to {to}: {cause}"))
    }

    /// Makes messages take many turns, however fast the transport is.
    pub fn use_small_chunks(&mut self) {
        (self.config.settings.chunk_size, self.config.settings.flight_limit) = (16 << 10, 64 << 10);
    }

    /// The payload that an endpoint has taken in.
    pub fn taken(&self, end: usize) -> u64 {
        let links = self[end].peers().flat_map(|peer| self[end].links(peer));
        links.map(|link| link.counters.bytes_received).sum()
    }

    /// Polls until an endpoint has taken in more than leading bytes.
    pub fn until_under_way(&mut self, end: usize) -> Verdict {
        let enough = self.taken(end) + u64::from(self[end].settings().leading_bytes);
        self.until("a message to get under way", |rig| rig.taken(end) > enough)
    }

    /// Maps out an endpoint's first `count` rails, and the others in.
    pub fn map_out(&mut self, end: usize, count: usize) -> Verdict {
        let rails: Vec<_> = self[end].rails().map(|rail| rail.0).collect();
        rails.into_iter().enumerate().try_for_each(|(place, rail)| {
            let map = if place < count { Endpoint::map_out } else { Endpoint::map_in };
            map(&mut self[end], rail, None).map_err(cannot("map a rail"))
        })
    }
}

impl Index<usize> for Rig<'_> {
    type Output = Endpoint;

    fn index(&self, end: usize) -> &Endpoint {
        self.ends[end].as_ref().expect("a case opens the endpoints that it names")
    }
}

impl IndexMut<usize> for Rig<'_> {
    fn index_mut(&mut self, end: usize) -> &mut Endpoint {
        self.ends[end].as_mut().expect("a case opens the endpoints that it names")
    }
}

//! One process's sends and receives, and the checks on each message that it gets.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use rerail_drivers::{
    CallError, Completed, Endpoint, Envelope, Message, PeerId, Request, RequestError, Selector,
    SendFlags, Settings,
};

use crate::plan::{self, NAMED, NUMBER, Plan, Sending, Taking, WILDCARD};
use crate::report::Report;

/// The most sends to one peer that are under way.
pub const WINDOW: u64 = 32;

/// How many receives are posted for each peer. Those for any outnumber what a stopped peer can hold up.
const POSTED_NAMED: u64 = 8;
const POSTED_WILDCARD: usize = WINDOW as usize + 8;

/// The messages of one context, to and from one peer.
#[derive(Default)]
struct Stream {
    sent: u64,
    /// All below this number have come. The last of them matched the receive with this serial.
    received: u64,
    serial: u64,
    /// The numbers and serials of those that were complete before their turn.
    early: BTreeMap<u64, u64>,
}

impl Stream {
    /// Each message must come once, and match a later receive than the one before it did.
    fn note(&mut self, number: u64, serial: u64) {
        let new = number >= self.received && self.early.insert(number, serial).is_none();
        assert!(new, "message {number} came twice");
        while let Some(serial) = self.early.remove(&self.received) {
            assert!(serial > self.serial, "message {} was matched out of order", self.received);
            (self.received, self.serial) = (self.received + 1, serial);
        }
    }
}

struct Partner {
    peer: PeerId,
    incarnation: u64,
    streams: [Stream; 2],
    /// How many receives in [`NAMED`] have been posted for it.
    posted: u64,
}

struct Receive {
    request: Request<Envelope>,
    /// Counts receives in the order of their posting.
    serial: u64,
    /// The source and the tag of the message that it must get, unless it is for any.
    due: Option<(PeerId, u64)>,
}

pub struct Traffic {
    pub endpoint: Endpoint,
    incarnation: u64,
    rng: Pcg64Mcg,
    partners: Vec<Partner>,
    sends: Vec<(PeerId, Request<()>)>,
    receives: Vec<Receive>,
    serial: u64,
    totals: BTreeMap<&'static str, u64>,
    /// The incarnations that were given up since the last report.
    ended: Vec<u64>,
}

impl Traffic {
    pub fn new(mut endpoint: Endpoint) -> Self {
        endpoint.add_context(WILDCARD).unwrap();
        fill_pools(&mut endpoint);
        let incarnation = endpoint.card().identity().incarnation;
        Self {
            endpoint,
            incarnation,
            rng: Pcg64Mcg::seed_from_u64(incarnation),
            partners: Vec::new(),
            sends: Vec::new(),
            receives: Vec::new(),
            serial: 0,
            totals: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    fn count(&mut self, name: &'static str, more: u64) {
        *self.totals.entry(name).or_default() += more;
    }

    fn has_ended(&self, peer: PeerId) -> bool {
        self.endpoint.peer(peer).is_none_or(|peer| peer.end.is_some())
    }

    /// Takes up the peers that are new, by their cards or their dials, and removes those that have ended.
    fn follow_peers(&mut self) {
        for peer in self.endpoint.peers().collect::<Vec<_>>() {
            let incarnation = self.endpoint.peer(peer).unwrap().identity.incarnation;
            let place = self.partners.iter().position(|partner| partner.peer == peer);
            if self.has_ended(peer) {
                if let Some(place) = place {
                    let restarts = self.restarts(peer);
                    self.count("restarts", restarts);
                    self.partners.remove(place);
                    self.ended.push(incarnation);
                }
                self.endpoint.remove_peer(peer, Duration::ZERO).unwrap();
            } else if place.is_none() && incarnation != self.incarnation {
                let streams = Default::default();
                self.partners.push(Partner { peer, incarnation, streams, posted: 0 });
            }
        }
    }

    fn restarts(&self, peer: PeerId) -> u64 {
        self.endpoint.links(peer).map(|link| link.counters.restarts).sum()
    }

    /// Sends a few messages to each peer.
    pub fn send(&mut self) {
        for place in 0..self.partners.len() {
            for _ in 0..*[0, 1, 1, 2, 2, 8].choose(&mut self.rng).unwrap() {
                match self.send_to(place) {
                    Ok(()) | Err(CallError::PeerEnded(_)) => {}
                    Err(error) => panic!("a send was refused: {error}"),
                }
            }
        }
    }

    /// Sends a partner its next message, if the window has room.
    fn send_to(&mut self, place: usize) -> Result<(), CallError> {
        let Partner { peer, incarnation, ref streams, .. } = self.partners[place];
        if u64::from(self.endpoint.peer(peer).unwrap().sends) >= WINDOW {
            return Ok(());
        }
        let context = *[NAMED, WILDCARD].choose(&mut self.rng).unwrap();
        let tag = plan::tag(self.incarnation, streams[context as usize].sent);
        let Plan { payload, data, sending, .. } = Plan::of(incarnation, context, tag);
        let mut message = Message::new(peer, tag).context(context);
        message.data = data;
        let is_eager = payload.len() <= Settings::default().eager_limit as usize;
        let (name, flags) = match sending {
            Sending::Copied => ("sends.copied", None),
            Sending::Synchronous => ("sends.synchronous", Some(SendFlags::SYNCHRONOUS)),
            Sending::Standard if is_eager => ("sends.eager", Some(SendFlags::empty())),
            Sending::Standard => ("sends.rendezvous", Some(SendFlags::empty())),
        };
        match flags {
            None => self.endpoint.send_copy(message, payload)?,
            Some(flags) => {
                let started = self.endpoint.send(message.flags(flags), payload.to_vec());
                self.sends.push((peer, started.map_err(|refused| refused.error)?));
            }
        }
        self.partners[place].streams[context as usize].sent += 1;
        self.count(name, 1);
        Ok(())
    }

    /// Checks the requests that are complete.
    pub fn collect(&mut self) {
        self.follow_peers();
        let endpoint = &self.endpoint;
        let sends: Vec<_> =
            self.sends.extract_if(.., |send| endpoint.is_complete(&send.1)).collect();
        let receives: Vec<_> = self
            .receives
            .extract_if(.., |receive| endpoint.is_complete(&receive.request))
            .collect();
        for (peer, request) in sends {
            if let Err(error) = self.endpoint.wait(request).result {
                self.check_failure(Some(peer), error);
            }
        }
        for Receive { request, serial, due } in receives {
            let done = self.endpoint.wait(request);
            match done.result {
                Ok(envelope) => {
                    assert!(due.is_none_or(|due| due == (envelope.source, envelope.tag)));
                    self.check_message(envelope, &done, serial);
                }
                Err(error) => self.check_failure(due.map(|(peer, _)| peer), error),
            }
        }
    }

    /// A receive for any source does not say who failed it. If a live peer did, an audit misses its message.
    fn check_failure(&mut self, peer: Option<PeerId>, error: RequestError) {
        let has_cause = peer.is_none_or(|peer| self.has_ended(peer));
        assert!(matches!(error, RequestError::PeerEnded(_)) && has_cause, "{peer:?}: {error}");
        self.count("requests.failed", 1);
    }

    fn check_message(&mut self, envelope: Envelope, done: &Completed<Envelope>, serial: u64) {
        let Envelope { source, context, tag, .. } = envelope;
        let plan = Plan::of(self.incarnation, context, tag);
        let is_intact = done.bytes() == plan.payload && envelope.data == plan.data;
        assert!(is_intact, "{envelope:?} arrived changed");
        match self.partners.iter_mut().find(|partner| partner.peer == source) {
            Some(partner) => {
                assert_eq!(tag, plan::tag(partner.incarnation, tag & NUMBER), "{envelope:?}");
                partner.streams[context as usize].note(tag & NUMBER, serial);
            }
            None => assert!(self.has_ended(source), "{envelope:?} is from a stranger"),
        }
        self.count("receives.all", 1);
        self.count("receives.bytes", envelope.len);
        self.count("receives.wildcard", (context == WILDCARD).into());
    }

    /// Posts receives, up to their numbers.
    pub fn post(&mut self) {
        for place in 0..self.partners.len() {
            loop {
                match self.post_named(place) {
                    Ok(true) => self.partners[place].posted += 1,
                    Ok(false) | Err(CallError::PeerEnded(_)) => break,
                    Err(error) => panic!("a receive was refused: {error}"),
                }
            }
        }
        let any = Selector::any_source(0).ignore(u64::MAX).context(WILDCARD);
        for _ in
            self.receives.iter().filter(|receive| receive.due.is_none()).count()..POSTED_WILDCARD
        {
            let request = self.endpoint.receive(any, vec![0; plan::LONGEST_WILDCARD]).unwrap();
            self.keep(request, None);
        }
    }

    /// Posts the receive of a partner's next message, if it is time, and says whether it did.
    fn post_named(&mut self, place: usize) -> Result<bool, CallError> {
        let Partner { peer, incarnation, posted, ref streams } = self.partners[place];
        if posted >= streams[NAMED as usize].received + POSTED_NAMED {
            return Ok(false);
        }
        let tag = plan::tag(incarnation, posted);
        let plan = Plan::of(self.incarnation, NAMED, tag);
        let ignore = if plan.taking == Taking::ByTag { 0 } else { u64::MAX };
        let selector = Selector::new(peer, tag).ignore(ignore);
        let buffer = || vec![0; plan.payload.len()];
        let started = match plan.taking {
            Taking::ByTag | Taking::ByOrder => self.endpoint.receive(selector, buffer()),
            Taking::Probed => {
                let Some(envelope) = self.endpoint.probe(selector)? else { return Ok(false) };
                assert_eq!((envelope.tag, envelope.len), (tag, plan.payload.len() as u64));
                self.count("receives.probed", 1);
                self.endpoint.receive(selector, buffer())
            }
            Taking::Claimed => {
                let Some((claim, _)) = self.endpoint.claim(selector)? else { return Ok(false) };
                self.count("receives.claimed", 1);
                self.endpoint.receive_claimed(claim, buffer())
            }
        };
        self.keep(started.map_err(|refused| refused.error)?, Some((peer, tag)));
        Ok(true)
    }

    fn keep(&mut self, request: Request<Envelope>, due: Option<(PeerId, u64)>) {
        self.serial += 1;
        self.receives.push(Receive { request, serial: self.serial, due });
    }

    /// Takes back every receive. All that was sent has been counted, so none may have a message.
    pub fn cancel_receives(&mut self) {
        for Receive { request, due, .. } in self.receives.drain(..) {
            assert!(self.endpoint.cancel(&request), "a message too many came for {due:?}");
            assert_eq!(self.endpoint.wait(request).result, Err(RequestError::Cancelled));
        }
        for partner in &mut self.partners {
            partner.posted = partner.streams[NAMED as usize].received;
        }
    }

    /// Adds the totals, and the state of the traffic with each peer, under its incarnation.
    pub fn report(&mut self, report: &mut Report) {
        self.totals.iter().for_each(|(&name, &total)| report.add(name, total));
        self.ended.drain(..).for_each(|peer| report.add(format!("ended.{peer}"), 1));
        for Partner { peer, incarnation, streams, .. } in &self.partners {
            report.add("restarts", self.restarts(*peer));
            let under_way = self.endpoint.peer(*peer).unwrap().sends;
            report.add(format!("under_way.{incarnation}"), under_way.into());
            for (context, stream) in streams.iter().enumerate() {
                report.add(format!("sent{context}.{incarnation}"), stream.sent);
                report.add(format!("received{context}.{incarnation}"), stream.received);
            }
        }
    }
}

/// An endpoint keeps its tables and its spare blocks at the most that it has needed. Messages to itself
/// take them beyond what the soak needs, so that any later growth is a leak.
fn fill_pools(endpoint: &mut Endpoint) {
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    let lengths =
        || (5..=plan::LONGEST_COPY.ilog2()).flat_map(|bits| [1 << bits; 4 * WINDOW as usize]);
    for len in lengths() {
        endpoint.send_copy(Message::new(own, 0), &vec![1; len]).unwrap();
    }
    for len in lengths() {
        let receive = endpoint.receive(Selector::new(own, 0), vec![0; len]).unwrap();
        endpoint.wait(receive).result.unwrap();
    }
}

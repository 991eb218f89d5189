//! The states of links in a trace of format 1, which has no records of them.
//!
//! They are inferred from the steps, by the rules of the release that wrote that format. A replay
//! could not tell them, as the present core speaks another wire version and dials at other times.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use rerail_core::trace::read::schema::{self, Item, Phase};
use rerail_core::trace::read::{Call, Header, LinkName, Outcome};
use rerail_core::{Action, Connection, Event, Instant, LinkId, LinkState, PeerId, Post, RailId};

use crate::trace::{Snapshot, Step, connection_of};

/// How far a link's connection has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Down,
    Dialling,
    Up,
    Fencing,
    /// Its fence ended at this time, perhaps before the engine's other actions of that turn were polled.
    Fenced(Instant),
}

/// The work that a link has outstanding, as far as the steps show it.
#[derive(Debug, Default)]
struct Outstanding {
    next_frame: u16,
    /// The acknowledgement that would cover the last ack-eliciting frame, until it has come.
    awaited: Option<u16>,
    reads: u32,
    /// Since when there has been such work, and nothing has arrived.
    since: Option<Instant>,
}

impl Outstanding {
    fn on_frame_sent(&mut self, number: Option<u64>, ack_eliciting: bool, now: Instant) {
        self.next_frame = number.map_or(self.next_frame, |number| number as u16).wrapping_add(1);
        if ack_eliciting {
            self.awaited = Some(self.next_frame);
            self.since.get_or_insert(now);
        }
    }

    fn on_read_posted(&mut self, now: Instant) {
        self.reads = self.reads.saturating_add(1);
        self.since.get_or_insert(now);
    }

    /// Takes a frame's acknowledgement, or with `None` the end of a read.
    fn on_arrival(&mut self, ack: Option<u16>, now: Instant) {
        match ack {
            Some(ack) => _ = self.awaited.take_if(|awaited| ack.wrapping_sub(*awaited) < 1 << 15),
            None => self.reads = self.reads.saturating_sub(1),
        }
        self.since = (self.awaited.is_some() || self.reads > 0).then_some(now);
    }
}

#[derive(Debug, Default)]
struct Link {
    name: Option<LinkName>,
    stage: Stage,
    knocking: bool,
    has_been_up: bool,
    on_probation: bool,
    stalled: bool,
    outstanding: Outstanding,
    /// The state that was last returned for it.
    told: Option<LinkState>,
}

impl Link {
    fn of(stored: &schema::Link) -> Self {
        let stage = match stored.epochs.phase {
            Phase::Idle => Stage::Down,
            Phase::Dialling => Stage::Dialling,
            Phase::Up => Stage::Up,
            Phase::Fencing(_) => Stage::Fencing,
        };
        Self {
            stage,
            knocking: stage == Stage::Down && stored.dialer.dial.is_some(),
            has_been_up: stored.health.trusted_at.is_some(),
            on_probation: stored.health.probation.is_some(),
            stalled: stored.health.stall.is_some(),
            ..Self::default()
        }
    }

    fn peer(&self) -> Option<PeerId> {
        self.name.map(|name| name.peer)
    }

    /// Takes a step on one of its connections, and says whether the engine chose carriers anew.
    fn on_step(&mut self, on: Connection, call: Call, outcome: Outcome, now: Instant) -> bool {
        let before = (self.stage, self.on_probation, self.stalled);
        match (call, outcome) {
            (_, Outcome::Action(action)) if on.is_knock() => {
                self.knocking = matches!(action, Action::Connect { .. } | Action::Check(_));
            }
            _ if on.is_knock() => {}
            (_, Outcome::Action(Action::Connect { .. })) => self.stage = Stage::Dialling,
            (_, Outcome::Accepted(..)) | (Call::Answered { .. }, Outcome::Holds(true)) => {
                self.on_probation = std::mem::replace(&mut self.has_been_up, true);
                (self.stage, self.stalled) = (Stage::Up, false);
                self.outstanding = Outstanding::default();
            }
            (_, Outcome::Action(Action::Restart(..))) => self.stage = Stage::Fencing,
            (_, Outcome::Action(Action::Restored(_))) => self.on_probation = false,
            (Call::Handle { event: Event::Fenced(_) }, _) => self.stage = Stage::Fenced(now),
            _ => self.on_traffic(call, outcome, now),
        }
        let elects = matches!(self.stage, Stage::Up | Stage::Fencing);
        elects && before != (self.stage, self.on_probation, self.stalled)
    }

    fn on_traffic(&mut self, call: Call, outcome: Outcome, now: Instant) {
        let ack = match (call, outcome) {
            (_, Outcome::Post(Post::Send { number, .. } | Post::Write { number, .. }, header)) => {
                let ack_eliciting = Header(header.0).is_ack_eliciting();
                return self.outstanding.on_frame_sent(Some(number), ack_eliciting, now);
            }
            (Call::Pull { .. }, Outcome::Brief(_)) => {
                return self.outstanding.on_frame_sent(None, true, now);
            }
            (_, Outcome::Post(Post::Read { .. }, _)) => {
                return self.outstanding.on_read_posted(now);
            }
            (Call::Arrive { header, .. }, _) => match Header(header.0).ack() {
                Some(ack) => Some(ack),
                None => return,
            },
            (Call::Handle { event: Event::Read(..) }, _) => None,
            _ => return,
        };
        self.outstanding.on_arrival(ack, now);
        self.stalled = false;
    }
}

/// The links of one end.
#[derive(Debug, Default)]
pub(super) struct InferredStates {
    links: HashMap<LinkId, Link>,
    /// The links that have been named, for each peer.
    named: BTreeMap<PeerId, Vec<LinkId>>,
    classes: HashMap<RailId, u8>,
    /// The rails that are out of use, for one peer or for all.
    mapped_out: HashSet<(RailId, Option<PeerId>)>,
    stall_timeout: Duration,
    /// When timers last fired.
    ticked_at: Option<Instant>,
    /// What those timers changed is yet to be told, as their actions are still being polled.
    timers_pending: bool,
}

/// New states of links, each with its time.
type Changes = Vec<(Instant, LinkId, LinkState)>;

impl InferredStates {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut states = Self::default();
        snapshot.read(|item| {
            match item {
                Item::Engine { settings, .. } => states.stall_timeout = settings.stall_timeout,
                Item::Rail(id, rail) => _ = states.classes.insert(id, rail.class),
                Item::MappedOut(bits) => {
                    let out = (0..u32::BITS as u8).filter(|rail| bits >> rail & 1 == 1);
                    states.mapped_out.extend(out.map(|rail| (RailId(rail), None)));
                }
                Item::Link { id, member, .. } => {
                    states.links.insert(id.into(), Link::of(&member.link));
                }
                _ => {}
            }
            Some(())
        });
        states
    }

    /// Takes the first name of a link, and returns its state. A link of the snapshot has its state
    /// told again when the engine first looks at it.
    pub fn on_link(&mut self, name: LinkName, now: Instant) -> LinkState {
        let is_new = self.ticked_at.is_some() || !self.links.contains_key(&name.link);
        self.links.entry(name.link).or_default().name = Some(name);
        let siblings = self.named.entry(name.peer).or_default();
        // An honest trace never names more, and a forged one must not make each step slow.
        if siblings.len() < rerail_core::MAX_LINKS {
            siblings.push(name.link);
        }
        let state = self.state(name.link, now);
        self.links.entry(name.link).or_default().told = is_new.then_some(state);
        state
    }

    pub fn on_step(&mut self, step: &Step, now: Instant) -> Changes {
        let mut changes = Changes::new();
        let Some(outcome) = step.outcome else { return changes };
        if let Some(then) = self.ticked_at
            && !(then == now && matches!(outcome, Outcome::Action(_)))
            && std::mem::take(&mut self.timers_pending)
        {
            let peers: Vec<_> = self.named.keys().copied().collect();
            peers.into_iter().for_each(|peer| self.tell(peer, then, &mut changes));
        }
        self.on_call(step.call, now);
        if let Some(peer) = self.on_link_step(step, outcome, now) {
            self.tell(peer, now, &mut changes);
        }
        changes
    }

    fn on_call(&mut self, call: Call, now: Instant) {
        match call {
            Call::Tick {} => self.on_tick(now),
            Call::SetRail { id, rail } => _ = self.classes.insert(id, rail.class),
            Call::RemoveRail { id } => _ = self.classes.remove(&id),
            Call::MapOut { rail, peer } => _ = self.mapped_out.insert((rail, peer)),
            Call::MapIn { rail, peer } => {
                self.mapped_out.retain(|out| out.0 != rail || peer.is_some() && out.1 != peer);
            }
            _ => {}
        }
    }

    /// Takes a step on a link. Returns the link's peer if the engine chose that peer's carriers anew.
    fn on_link_step(&mut self, step: &Step, outcome: Outcome, now: Instant) -> Option<PeerId> {
        let connection = connection_of(step)?;
        let link = self.links.entry(connection.link).or_default();
        let mut elects = link.on_step(connection, step.call, outcome, now);
        let peer = link.peer()?;
        // A timer that finds a stall sends keepalives at once, which tells whose timer it was.
        if self.ticked_at == Some(now)
            && matches!(outcome, Outcome::Post(_, header) if Header(header.0).is_keepalive())
        {
            self.find_stalls(Some(peer), self.stall_timeout, now);
            elects = true;
        }
        elects.then_some(peer)
    }

    fn on_tick(&mut self, now: Instant) {
        (self.ticked_at, self.timers_pending) = (Some(now), true);
        for link in self.links.values_mut().filter(|link| matches!(link.stage, Stage::Fenced(_))) {
            link.stage = Stage::Down;
        }
        // If every link awaits the answer to a keepalive already, no new one shows the stall.
        self.find_stalls(None, self.stall_timeout.saturating_mul(2), now);
    }

    /// Marks the links, of one peer or of all, that have waited for `limit`.
    fn find_stalls(&mut self, peer: Option<PeerId>, limit: Duration, now: Instant) {
        for link in self.links.values_mut().filter(|link| peer.is_none() || link.peer() == peer) {
            let waited = link.outstanding.since.map(|since| now.saturating_duration_since(since));
            link.stalled |= waited >= Some(limit);
        }
    }

    /// Adds the links of a peer whose states are not those that were last told.
    fn tell(&mut self, peer: PeerId, now: Instant, changes: &mut Changes) {
        for &link in &self.named[&peer] {
            let state = self.state(link, now);
            if self.links.entry(link).or_default().told.replace(state) != Some(state) {
                changes.push((now, link, state));
            }
        }
    }

    fn state(&self, id: LinkId, now: Instant) -> LinkState {
        let link = &self.links[&id];
        let Some(LinkName { peer, local, .. }) = link.name else { return LinkState::Down };
        let rank = |link: &Link| {
            let class = link.name.and_then(|name| self.classes.get(&name.local));
            (link.stage == Stage::Up).then_some((!link.on_probation, class, !link.stalled))
        };
        let best = self.named[&peer].iter().map(|other| rank(&self.links[other])).max();
        let mapped_out = !self.classes.contains_key(&local)
            || [None, Some(peer)].iter().any(|&peer| self.mapped_out.contains(&(local, peer)));
        match link.stage {
            Stage::Up if link.stalled => LinkState::Stalled,
            Stage::Up if link.on_probation => LinkState::Probation,
            Stage::Up if best == Some(rank(link)) => LinkState::Carrying,
            Stage::Up => LinkState::Standby,
            Stage::Fencing => LinkState::Fencing,
            Stage::Fenced(at) if at == now => LinkState::Fencing,
            Stage::Dialling => LinkState::Dialling,
            _ if link.knocking => LinkState::Dialling,
            _ if mapped_out => LinkState::MappedOut,
            _ => LinkState::Down,
        }
    }
}

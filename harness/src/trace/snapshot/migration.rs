//! Turning a snapshot of layout 1 into the items of the present one.

use std::collections::{HashMap, HashSet};

use rerail_core::trace::read::schema::{self as new, Entry, Id, Item, Owner, Queue, Table};
use rerail_core::{RailId, RequestError, Settings};

use super::layout_1::{self as old, Engine, Slab, progress, some};

/// Takes an item, or returns `None` to stop the migration.
type Out<'a> = &'a mut dyn FnMut(Item) -> Option<()>;

/// The bit of a link's owed frames for a Grant, which now follows from the peer's Want.
const OWES_GRANT: u8 = 32;

/// Writes the items that describe `engine`. `None` says that it makes no sense.
pub fn migrate(engine: &Engine, out: Out) -> Option<()> {
    let (identity, settings) = (engine.identity, settings(&engine.settings));
    out(Item::Engine { identity, settings, time: engine.now })?;
    let old::Observations { on, ref queue, polled, lost, len, most } = engine.observations;
    out(Item::Journal { observing: on, limit: most, lost })?;
    queue.get(polled..len)?.iter().try_for_each(|&it| out(Item::Observation(it)))?;
    for (id, rail) in (0..).zip(engine.rails) {
        rail.map_or(Some(()), |rail| out(Item::Rail(RailId(id), rail)))?;
    }
    out(Item::MappedOut(engine.mapped_out))?;
    let (deadline, generation) = (engine.suspend_by, engine.rests);
    out(Item::Suspender(new::Suspender {
        deadline,
        generation,
        suspending_peers: engine.restless,
    }))?;
    peers(engine, out)?;
    links(engine, out)?;
    credit(engine, out)?;
    table(Table::Contexts, &engine.contexts, out, |id, &context| Some(Item::Context(id, context)))?;
    sends(engine, out)?;
    receives(engine, out)?;
    messages(engine, out)?;
    bulk(engine, out)
}

fn settings(old: &old::Settings) -> Settings {
    let mut new = Settings::default();
    macro_rules! copy {
        ($($field:ident),*) => { $(new.$field = old.$field;)* };
    }
    copy!(job, listens, eager_limit, leading_bytes, chunk_size, flight_limit, pipeline_depth);
    copy!(max_requests, unmatched_messages, unmatched_bytes, stall_timeout, probe_interval);
    copy!(dial_timeout, silence_timeout, patience, idle_timeout, refusal_timeout, peer_timeout);
    new
}

fn table<T>(
    table: Table,
    slab: &Slab<T>,
    out: Out,
    mut item: impl FnMut(Id, &T) -> Option<Item>,
) -> Option<()> {
    out(Item::Table { table, limit: slab.limit, first_vacant: some(slab.free) })?;
    (0..).zip(&slab.slots).try_for_each(|(index, slot)| {
        let id = Id { index, generation: slot.generation };
        out(match slot.generation % 2 {
            0 => Item::Vacant { table, id, next: some(slot.hooks[0][1]) },
            _ => item(id, &slot.item)?,
        })
    })
}

fn queue(queue: Queue, mut items: impl Iterator<Item = u32>, out: Out) -> Option<()> {
    items.try_for_each(|item| out(Item::Queued { queue, item }))
}

/// Returns a name as the wire carries it.
fn name(id: Id) -> u64 {
    u64::from(id.generation) << 32 | u64::from(id.index)
}

fn peers(engine: &Engine, out: Out) -> Option<()> {
    if engine.closed {
        out(Item::Closed)?;
    }
    // The index holds the latest incarnations, in chains that begin at its buckets.
    let mut latest = HashSet::new();
    for &[mut peer, ..] in &engine.peer_index {
        while let Some(&[_, _, chain, ..]) = engine.peer_index.get(peer as usize) {
            latest.insert(peer).then_some(())?;
            peer = chain;
        }
    }
    table(Table::Peers, &engine.peers, out, |id, peer| {
        let &old::Peer { identity, listens, session, meeting, used, removed, end } = peer;
        let session = some(session);
        let peer = new::Peer {
            identity,
            listens,
            host: None,
            session,
            session_generation: meeting,
            used,
            removed,
            end,
        };
        Some(Item::Peer { id, peer, latest: latest.contains(&id.index) })
    })?;
    table(Table::Sessions, &engine.sessions, out, |id, it| Some(Item::Session(id, session(it))))?;
    for (place, &(due, session, _)) in (0..).zip(&engine.timers) {
        out(Item::Timer { place, due, session })?;
    }
    queue(Queue::PeerNotices, engine.sessions.walk(engine.peer_notices, 0), out)
}

fn session(old: &old::Session) -> new::Session {
    new::Session {
        peer: old.peer,
        role: match (old.own, old.dials) {
            (true, _) => new::Role::Loopback,
            (_, true) => new::Role::Dialler,
            (_, false) => new::Role::Listener,
        },
        mapped_out: old.mapped_out,
        greeting: new::Greeting {
            greeted: old.greeted,
            announcing: old.announces,
            turns: 0,
            eager_limit: old.eager_limit,
        },
        order: new::Order { next: old.next_sequence, expected: old.expected_sequence },
        activity: new::Activity {
            armed: old.hot,
            stands_by: old.hot,
            traffic: old.traffic,
            fired_at: old.tended_at,
            active_until: old.active_until,
            prompted_until: old.prompted_until,
            keepalive_at: old.probe_at,
            visit_at: 0,
        },
        vigil: new::Vigil::default(),
        silence: new::Silence {
            heard: old.heard,
            expecting: old.expecting,
            total: old.silence.total,
            round: old.silence.round,
            since_restart: old.silence.excused,
            checked: old.silence.checked,
            turn: old.silence_turn,
            refused_for: old.refused_for,
            unreachable_rounds: 0,
        },
        race: new::Race::default(),
        life: old.life.clone(),
        suspension: new::Suspension { state: old.rest.clone(), peer_generation: old.peer_rests },
        notices: old.notices,
    }
}

fn links(engine: &Engine, out: Out) -> Option<()> {
    // A window has at most this many frames, so a longer list is forged.
    const MOST: usize = 1 << 14;
    table(Table::Links, &engine.links, out, |id, old| {
        let posts = [
            engine.sends.walk(old.envelopes, 0).take(MOST).count(),
            engine.chunks.walk(old.chunks, 0).take(MOST).count(),
            engine.chunks.walk(old.reads, 0).take(engine.chunks.slots.len()).count(),
        ];
        let member = new::Member {
            link: link(old, posts.map(|posts| posts as u32)),
            session: old.session,
            notices: old.notices,
            share: old.share,
            peer_suspend_generation: old.peer_rests,
            observed: old.observed,
        };
        Some(Item::Link { id, member, carrier: old.carrier })
    })?;
    for (Id { index: link, .. }, old) in engine.links.in_use() {
        // Three lists and three markers become one log, in the order of the frames.
        let mut log = Vec::new();
        for index in engine.sends.walk(old.envelopes, 0).take(MOST) {
            let (_, send) = engine.sends.get(index)?;
            log.push((send.number, Entry::Envelope(index), send.lead));
        }
        for index in engine.chunks.walk(old.chunks, 0).take(MOST) {
            let (_, chunk) = engine.chunks.get(index)?;
            log.push((chunk.number, Entry::Chunk(index), chunk.range.len.try_into().ok()?));
        }
        for index in engine.messages.walk(old.replies, 0).take(MOST) {
            let old::ReplyState::Logged { number, .. } = engine.messages.get(index)?.1.reply else {
                return None;
            };
            log.push((number, Entry::Reply(index), 0));
        }
        let controls = [new::Control::Credit, new::Control::Close, new::Control::Suspend];
        for (control, count) in controls.into_iter().zip(old.control_counts) {
            match count.checked_sub(1) {
                Some(number) if number < old.counted.min(old.finished) => {
                    out(Item::Control { link, control, number })?;
                }
                Some(number) => log.push((number, Entry::Control(control), 0)),
                None => {}
            }
        }
        log.sort_by_key(|&(number, ..)| number);
        for (number, entry, payload) in log {
            out(Item::Logged { link, entry, number, payload })?;
        }
        let turns = [new::Turn::Envelope, new::Turn::Chunk, new::Turn::Read];
        out(Item::Turn(link, turns.get(usize::from(old.turn))?.clone()))?;
    }
    queue(Queue::ReadyLinks, engine.links.walk(engine.ready, 0), out)?;
    queue(Queue::LinkNotices, engine.links.walk(engine.link_notices, 1), out)
}

fn link(old: &old::Link, posts: [u32; 3]) -> new::Link {
    new::Link {
        local: old.local,
        remote: old.remote,
        capabilities: old.terms,
        epochs: new::Epochs {
            phase: old.phase.clone(),
            epoch: old.epoch,
            floor: old.floor,
            peer_floor: old.peer_floor,
            peer_received: old.peer_taken,
            log_epoch: old.log_epoch,
        },
        window: new::Window {
            size: old.terms.window,
            sent: old.sent,
            acked: old.counted,
            finished: old.finished,
            awaited: old.vital,
            blocked: old.out_of_credit,
            received: old.taken,
            ack_sent: old.told,
            ack_sent_before: old.told_before,
            ack_due: old.count_due,
            peer_is_lazy: false,
            held_since: None,
            pulse: old.pulse,
            landing: old.landing.map(|landing| landing.urgent),
        },
        is_lazy: false,
        owed: old.owes & !OWES_GRANT,
        pacer: new::Pacer {
            in_flight: old.pace.in_flight,
            posts,
            budget: old.pace.budget,
            limit: old.pace.limit,
            since_urgent: old.pace.unasked,
            sample: old.pace.sample.clone(),
            suspect: false,
        },
        inline: new::InlineLog::default(),
        reads_done: old.reads_done,
        dialer: new::Dialer {
            dial: old.dial.as_ref().map(|&old::Dial { epoch, began, reached }| new::Dial {
                epoch,
                began,
                reached,
                turns: 0,
            }),
            redial_at: old.redial_at,
            attempts: old.failures,
            refusal: old.refusal,
            ever_reached: old.leads_there,
            ..new::Dialer::default()
        },
        health: new::Health {
            rtt: new::RttEstimator { estimate: old.round_trip },
            keepalive_sent_at: old.probe,
            awaits_keepalive_ack: old.probe.is_some(),
            progress_before: old.progress_before,
            waiting_since: old.waiting_since,
            stall: old.stalled.as_ref().map(|stall| new::Stall {
                began: stall.since,
                marks: stall.marks.clone(),
                since: stall.since,
                strikes: stall.strikes,
            }),
            hiccups: 0,
            is_outdone: false,
            probation: old.probation.clone(),
            trusted_at: old.up_at,
            flaps: old.flaps,
            has_failed: false,
            path_alive: old.excused,
        },
        inquiry: new::Inquiry::default(),
        goodput: new::Goodput::default(),
        counters: old.counters,
    }
}

fn credit(engine: &Engine, out: Out) -> Option<()> {
    let any_source = new::Demand { probed_until: engine.probed_until };
    let pools = [0, 1].map(|kind| {
        let old::Pool { total, free, kept, base, most } = engine.pools[kind];
        let keepers = engine.sessions.in_use().filter(|(_, it)| it.granting[kind].keep > 0).count();
        let (reserved, keepers) = (total.saturating_sub(free), keepers as u32);
        new::Pool { total, ceiling: total, reserved, kept, keepers, base, most }
    });
    out(Item::Credits { pools, any_source, recall_at: engine.recall_at, starved_here_until: 0 })?;
    let wish = |envelopes| new::Wish { totals: [envelopes, 0], changes: 0 };
    for (id, old) in engine.sessions.in_use() {
        let account = new::Account {
            spending: old.spending.clone(),
            granting: old.granting.clone(),
            demand: new::Demand { probed_until: old.probed_until },
            wish: wish(old.wanted),
            peer_wish: wish(old.peer_wanted),
            is_elastic: old.eager_limit.map(|_| false),
            changed: old.credit_changed,
            granted_at: old.granted_at,
            exhausted_since: old.exhausted_since,
            exhaustion_reported: old.exhaustion_reported,
        };
        out(Item::Account(id.index, account))?;
    }
    queue(Queue::StarvedPeers, engine.sessions.walk(engine.starved, 1), out)
}

fn sends(engine: &Engine, out: Out) -> Option<()> {
    let queues = || engine.sessions.in_use().map(|(_, session)| session.envelopes);
    let logs = engine.links.in_use().map(|(_, link)| link.envelopes);
    let mut undelivered = HashSet::new();
    for send in queues().chain(logs).flat_map(|list| engine.sends.walk(list, 0)) {
        undelivered.insert(send).then_some(())?;
    }
    table(Table::Sends, &engine.sends, out, |id, old| {
        let &old::Outbound { context, tag, data, flags, sequence, lead, .. } = old;
        let old::Transfer { session, buffer, len, .. } = old.transfer;
        let has = |bit| old.progress & bit != 0;
        let stage = match old.failure {
            Some(end) => new::SendStage::Failed(end),
            None if has(progress::CANCELLED) => new::SendStage::Cancelled,
            None if has(progress::COMPLETE) => new::SendStage::Succeeded,
            None if engine.sessions.get(session)?.1.own => new::SendStage::Loopback,
            None if !has(progress::SEQUENCED) => new::SendStage::New,
            None if undelivered.contains(&id.index) => {
                let (short, rendezvous) = (has(progress::SHORT), has(progress::REPLY));
                new::SendStage::Sequenced(new::Sequenced { sequence, lead, short, rendezvous })
            }
            None => new::SendStage::Announced { sequence },
        };
        let send = new::Outbound { session, buffer, len, context, tag, data, flags };
        Some(Item::Send(id, send, stage))
    })?;
    queue(Queue::Envelopes, queues().flat_map(|list| engine.sends.walk(list, 0)), out)?;
    queue(Queue::CompletedSends, engine.sends.walk(engine.sent, 0), out)
}

fn receives(engine: &Engine, out: Out) -> Option<()> {
    table(Table::Receives, &engine.receives, out, |id, old| {
        let &old::Receive { mask: (by_source, by_tag), buffer, capacity, rdma, .. } = old;
        let new::Label { source, context, tag } = old.label;
        let source = (by_source != 0).then_some(source);
        let pattern = new::Pattern { source, context, tag, ignore: !by_tag };
        let stage = match old.result {
            Some(Ok(got) | Err(RequestError::Truncated(got))) => new::ReceiveStage::Filled(got),
            Some(Err(error)) => new::ReceiveStage::Failed(error),
            None if old.posted => new::ReceiveStage::Posted,
            None => new::ReceiveStage::Matched,
        };
        Some(Item::Receive(id, new::Receive { pattern, buffer, capacity, rdma }, stage))
    })?;
    queue(Queue::PostedReceives, engine.receives.walk(engine.posted.queue, 0), out)?;
    queue(Queue::CompletedReceives, engine.receives.walk(engine.received, 0), out)
}

fn common(engine: &Engine, id: Id, old: &old::Transfer) -> new::Common {
    let &old::Transfer { session, buffer, len, rdma, .. } = old;
    let offer = old.offer.and_then(|(link, epoch, key)| {
        Some(new::Offer { link: engine.links.get(link)?.0, epoch, key })
    });
    let transfer =
        new::Transfer { session, name: name(id), far: name(old.far), buffer, len, rdma, offer };
    new::Common { transfer, uncut: old.fresh }
}

fn messages(engine: &Engine, out: Out) -> Option<()> {
    for (id, old) in engine.messages.in_use().filter(|(_, old)| old.stage == old::Stage::Early) {
        out(Item::Early { message: id.index, session: old.label.source, sequence: old.sequence })?;
    }
    table(Table::Messages, &engine.messages, out, |id, old| {
        let &old::Inbound { data, len, lead, receive, .. } = old;
        let new::Transfer { far, rdma, offer, .. } = common(engine, id, &old.transfer).transfer;
        let origin = match old.wants_done {
            true => new::Origin::Rendezvous { send: far, rdma, offer },
            false if engine.sessions.get(old.label.source)?.1.own => {
                new::Origin::Loopback { send: old.transfer.far }
            }
            false => new::Origin::Eager,
        };
        let stage = match old.stage {
            old::Stage::Early => new::MessageStage::Early,
            old::Stage::Unmatched => new::MessageStage::Unmatched,
            old::Stage::Claimed => new::MessageStage::Claimed,
            old::Stage::Copying => new::MessageStage::Copying { receive: some(receive) },
            old::Stage::Transfer => new::MessageStage::Transfer { receive },
            old::Stage::Received => new::MessageStage::Received,
        };
        let label = old.label.clone();
        Some(Item::Message(id, new::Inbound { label, data, len, lead, origin, stage }))
    })?;
    queue(Queue::UnmatchedMessages, engine.messages.walk(engine.unmatched.queue, 0), out)?;
    queue(Queue::Copies, engine.messages.walk(engine.copies, 0), out)
}

fn bulk(engine: &Engine, out: Out) -> Option<()> {
    let mut in_chunks = HashMap::<u32, u64>::new();
    for (_, chunk) in engine.chunks.in_use() {
        if let Owner::Source(send) = chunk.owner {
            let bytes = in_chunks.entry(send).or_default();
            *bytes = bytes.checked_add(chunk.range.len)?;
        }
    }
    let mut owners = Vec::new();
    for (id, old) in engine.sends.in_use() {
        if old.progress & (progress::REPLY | progress::COMPLETE) == progress::REPLY {
            let source = new::Source {
                common: common(engine, id, &old.transfer),
                awaits_done: old.progress & progress::AWAITS_DONE != 0,
                undelivered: in_chunks
                    .get(&id.index)
                    .unwrap_or(&0)
                    .checked_add(old.transfer.fresh.len)?,
            };
            out(Item::Source(id.index, source))?;
            owners.push(old.transfer.regions);
        }
    }
    for (id, old) in engine.messages.in_use() {
        if matches!(old.stage, old::Stage::Transfer | old::Stage::Received) {
            let &old::Inbound { missing, asked, unannounced, unlanded, .. } = old;
            let common = common(engine, id, &old.transfer);
            out(Item::Sink(id.index, new::Sink { common, missing, asked, unannounced, unlanded }))?;
            owners.push(old.transfer.regions);
        }
    }
    table(Table::Chunks, &engine.chunks, out, |id, &old::Chunk { owner, range, link, .. }| {
        let reader = some(link).filter(|_| matches!(owner, Owner::Sink(_)));
        Some(Item::Chunk(id, new::Chunk { owner, range, rest: 0, reader }))
    })?;
    table(Table::Regions, &engine.regions, out, |id, old| Some(Item::Region(id, old.clone())))?;
    queue(
        Queue::RegionsOfOwner,
        owners.into_iter().flat_map(|it| engine.regions.walk(it, 1)),
        out,
    )?;
    queue(Queue::WithdrawnRegions, engine.regions.walk(engine.withdrawals, 0), out)?;

    for (_, session) in engine.sessions.in_use() {
        let [[chunks, sources], [reads, sinks]] = session.backlog;
        queue(
            Queue::ReturnedChunks,
            [chunks, reads].into_iter().flat_map(|it| engine.chunks.walk(it, 0)),
            out,
        )?;
        queue(Queue::UncutSources, engine.sends.walk(sources, 1), out)?;
        queue(Queue::UncutSinks, engine.messages.walk(sinks, 1), out)?;
        queue(Queue::Replies, engine.messages.walk(session.replies, 0), out)?;
    }
    let next = |&session: &u32| some(engine.sessions.get(session)?.1.next_cramped?);
    queue(Queue::PeersAwaitingChunkSlot, std::iter::successors(some(engine.cramped), next), out)?;
    for (Id { index: link, .. }, old) in engine.links.in_use() {
        queue(Queue::Reads, engine.chunks.walk(old.reads, 0), out)?;
        queue(Queue::RegionsOfLink, engine.regions.walk(old.regions, 0), out)?;
        let wanted = old.wanted.map(|(side, id)| (side, name(id)));
        out(Item::Wants { link, want: old.want, wanted })?;
        if let Some(old::Landing { inbound: message, len, .. }) = old.landing {
            out(Item::Landing { link, message, len })?;
        }
    }
    Some(())
}

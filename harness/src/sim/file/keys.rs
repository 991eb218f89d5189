//! The keys of each table, and their defaults.

use std::time::Duration;

use rerail_core::{MAX_HELLO, Methods, Rail, SendFlags};

use super::form::{ALL, Form, Keys};
use super::limits::{LONGEST_DELAY, MOST_CALLS, MOST_FLAPS};
use super::words::{DIRECTIONS, LIES, METHODS, PARTS, TABLES};
use crate::sim::packet::FULL_PACKET;
use crate::sim::scenario::{
    Call, Fault, FaultKind, Network, Peer, Receive, Request, Scenario, Send, Trigger,
};
use crate::sim::step::STEPS;
use crate::sim::units::Unit;

/// The version of the file format.
pub(super) const VERSION: u64 = 1;

const DELAY: Form = Form::TIME.within(0, LONGEST_DELAY);
const RATE: Form = Form::of(Unit::Rate).within(100_000, 1_000_000_000_000);
const ONE_IN: Form = Form::COUNT.within(2, u32::MAX as u64);
pub(super) const TIMES: Form = Form::COUNT.within(1, MOST_CALLS);

pub(super) fn top(keys: &mut impl Keys, scenario: &mut Scenario) {
    keys.number("seed", Form::COUNT, &mut scenario.seed);
    keys.word("tables", TABLES, &mut scenario.tables);
    keys.number("audit", Form::FLAG, &mut scenario.audit);
    keys.number("observe", Form::FLAG, &mut scenario.observe);
    keys.number("optional_faults", Form::FLAG, &mut scenario.optional_faults);
    keys.word("lie", LIES, &mut scenario.lie);
}

pub(super) fn default_rail(stream: bool) -> (Network, Rail) {
    let (network, mut capabilities) =
        (if stream { Network::stream } else { Network::verbs }, Rail::default());
    capabilities.methods = if stream { Methods::empty() } else { Methods::all() };
    (network(1_000_000_000), capabilities)
}

pub(super) fn rail(keys: &mut impl Keys, (network, port): &mut (Network, Rail)) {
    keys.number("bandwidth", RATE, &mut network.bandwidth);
    keys.number("latency", DELAY, &mut network.latency);
    keys.number("room", Form::COUNT.within(1, 1 << 16), &mut network.room);
    keys.number("socket_buffer", Form::SIZE.within(4 << 10, 1 << 30), &mut network.socket_buffer);
    keys.number("fence_time", DELAY, &mut network.fence_time);
    keys.number("completion_time", DELAY, &mut network.completion_time);
    keys.number("retry_time", Form::TIME.or("never"), &mut network.retry_time);
    keys.number("keepalive_time", Form::TIME.or("never"), &mut network.keepalive_time);
    keys.number("vouches", Form::FLAG, &mut network.vouches);
    keys.number("tells_transit", Form::FLAG, &mut network.tells_transit);
    keys.number("inline_room", Form::SIZE.within(0, 1 << 30), &mut network.inline_room);
    keys.number("keeps_acked", Form::FLAG, &mut network.keeps_acked);
    capabilities(keys, port);
}

pub(super) fn capabilities(keys: &mut impl Keys, capabilities: &mut Rail) {
    keys.word("methods", METHODS, &mut capabilities.methods);
    keys.number("window", Form::COUNT, &mut capabilities.window);
    keys.number("max_frame", Form::SIZE, &mut capabilities.max_frame);
    keys.number("max_rdma", Form::SIZE, &mut capabilities.max_rdma);
    keys.number("class", Form::COUNT, &mut capabilities.class);
    keys.number("weight", Form::COUNT, &mut capabilities.weight);
}

pub(super) fn settings(keys: &mut impl Keys, peer: &mut Peer) {
    let settings = &mut peer.settings;
    keys.number("reaction", DELAY, &mut peer.reaction);
    keys.number("host", Form::COUNT.within(0, 15).or("none"), &mut peer.host);
    keys.number("adds_all", Form::FLAG, &mut peer.adds_all);
    keys.number("descriptors", Form::COUNT.within(1, 1 << 16).or("plenty"), &mut peer.descriptors);
    keys.number("listens", Form::FLAG, &mut settings.listens);
    keys.number("eager_limit", Form::SIZE, &mut settings.eager_limit);
    keys.number("leading_bytes", Form::SIZE, &mut settings.leading_bytes);
    keys.number("chunk_size", Form::SIZE, &mut settings.chunk_size);
    keys.number("flight_limit", Form::SIZE, &mut settings.flight_limit);
    keys.number("pipeline_depth", Form::COUNT, &mut settings.pipeline_depth);
    keys.number("max_requests", Form::COUNT, &mut settings.max_requests);
    keys.number("unmatched_messages", Form::COUNT, &mut settings.unmatched_messages);
    keys.number("unmatched_bytes", Form::SIZE, &mut settings.unmatched_bytes);
    keys.number("grow_unmatched", Form::FLAG, &mut settings.grow_unmatched);
    keys.number("stall_timeout", Form::TIME, &mut settings.stall_timeout);
    keys.number("probe_interval", Form::TIME, &mut settings.probe_interval);
    keys.number("dial_timeout", Form::TIME, &mut settings.dial_timeout);
    keys.number("silence_timeout", Form::TIME, &mut settings.silence_timeout);
    keys.number("patience", Form::TIME, &mut settings.patience);
    keys.number("idle_timeout", Form::TIME, &mut settings.idle_timeout);
    keys.number("refusal_timeout", Form::TIME, &mut settings.refusal_timeout);
    keys.number("peer_timeout", Form::TIME.or("never"), &mut settings.peer_timeout);
}

pub(super) fn default_call(request: Request) -> Call {
    let receives = matches!(
        request,
        Request::Receive(_) | Request::Probe(_) | Request::Claim(..) | Request::CancelReceive(_)
    );
    Call { at: Duration::ZERO, peer: receives.into(), times: 1, request }
}

pub(super) fn call(keys: &mut impl Keys, call: &mut Call) {
    keys.number("peer", Form::PEER, &mut call.peer);
    keys.number("at", Form::TIME, &mut call.at);
    keys.number("count", TIMES, &mut call.times);
    match &mut call.request {
        Request::Send(message) => {
            send(keys, message);
            keys.number("size", Form::LENGTH, &mut message.len);
        }
        Request::Receive(wanted) | Request::Probe(wanted) => receive(keys, wanted),
        Request::Claim(wanted, hold) => {
            receive(keys, wanted);
            keys.number("hold", Form::TIME, hold);
        }
        Request::CancelSend(back) | Request::CancelReceive(back) => {
            keys.number("back", Form::COUNT, back)
        }
        Request::RemoveContext(context) => keys.number("context", Form::COUNT, context),
        Request::Close(to, timeout) => {
            keys.number("to", Form::PEER.or("all"), to);
            keys.number("timeout", Form::TIME, timeout);
        }
        Request::Remove(to, timeout) => {
            keys.number("to", Form::PEER, to);
            keys.number("timeout", Form::TIME, timeout);
        }
        Request::Add(to) => keys.number("to", Form::PEER, to),
    }
}

/// Visits all keys of a send but `size`, which is a list in `traffic`.
pub(super) fn send(keys: &mut impl Keys, send: &mut Send) {
    keys.number("to", Form::PEER, &mut send.to);
    keys.number("context", Form::COUNT, &mut send.context);
    keys.number("tag", Form::COUNT, &mut send.tag);
    keys.number("data", Form::COUNT.or("none"), &mut send.data);
    for (key, flag) in [
        ("synchronous", SendFlags::SYNCHRONOUS),
        ("copied", SendFlags::COPIED),
        ("ready", SendFlags::READY),
        ("no_rdma", SendFlags::NO_RDMA),
    ] {
        let mut set = send.flags.contains(flag);
        keys.number(key, Form::FLAG, &mut set);
        send.flags.set(flag, set);
    }
}

fn receive(keys: &mut impl Keys, receive: &mut Receive) {
    keys.number("from", Form::PEER.or("any"), &mut receive.from);
    keys.number("context", Form::COUNT, &mut receive.context);
    keys.number("tag", Form::COUNT, &mut receive.tag);
    keys.number(
        "ignore",
        Form { word: Some(("all", u64::MAX.into())), ..Form::COUNT },
        &mut receive.ignore,
    );
    keys.number("no_rdma", Form::FLAG, &mut receive.no_rdma);
    keys.number("size", Form::LENGTH, &mut receive.capacity);
}

/// Returns the key whose presence selects this kind of trigger.
pub(super) fn trigger_key(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::At(_) => "at",
        Trigger::Bytes { .. } => "after",
        Trigger::Step { .. } => "on",
    }
}

pub(super) fn default_fault(kind: FaultKind, trigger: Trigger) -> Fault {
    use FaultKind::{Corrupt, Error, Kill, Reset};
    let instant = matches!(kind, Reset | Error | Corrupt | Kill);
    Fault::new(kind, trigger, Duration::from_secs((!instant).into()))
}

pub(super) fn fault(keys: &mut impl Keys, fault: &mut Fault) {
    match &mut fault.kind {
        FaultKind::Hole(direction) | FaultKind::Stall(direction) => {
            keys.word("direction", DIRECTIONS, direction)
        }
        FaultKind::MapOut(to) => keys.number("to", Form::PEER.or("all"), to),
        FaultKind::Suspend(timeout) => keys.number("timeout", Form::TIME, timeout),
        FaultKind::DropLarge(size) => {
            keys.number("above", Form::SIZE.within(MAX_HELLO as u64, FULL_PACKET - 1), size)
        }
        FaultKind::Loss(one_in) => keys.number("one_in", ONE_IN, one_in),
        FaultKind::Throttle(bandwidth) => keys.number("bandwidth", RATE, bandwidth),
        FaultKind::Damage(part, one_in) => {
            keys.word("part", PARTS, part);
            keys.number("one_in", ONE_IN.or("once"), one_in);
        }
        _ => {}
    }
    keys.number("peer", Form::PEER, &mut fault.peer);
    keys.number("rail", Form { word: Some(("all", ALL)), ..Form::RAIL }, &mut fault.rails);
    match &mut fault.trigger {
        Trigger::At(at) => keys.number("at", Form::TIME, at),
        Trigger::Bytes { bytes, .. } => keys.number("after", Form::SIZE.within(1, u64::MAX), bytes),
        Trigger::Step { step, skip, .. } => {
            keys.word("on", STEPS, step);
            let mut nth = skip.saturating_add(1);
            keys.number("nth", Form::COUNT.within(1, u64::MAX), &mut nth);
            *skip = nth - 1;
        }
    }
    if let Trigger::Bytes { delay, .. } | Trigger::Step { delay, .. } = &mut fault.trigger {
        keys.number("by", Form::PEER.or("any"), &mut fault.among.peer);
        keys.number("via", Form::RAIL.or("any"), &mut fault.among.rail);
        keys.number("since", Form::TIME, &mut fault.among.since);
        keys.number("delay", Form::TIME, delay);
    }
    keys.number("lasts", Form::TIME, &mut fault.lasts);
    if !matches!(fault.kind, FaultKind::Kill | FaultKind::Restart) {
        keys.number("flaps", Form::COUNT.within(0, MOST_FLAPS), &mut fault.flaps);
    }
}

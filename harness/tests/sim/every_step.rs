//! Each kind of fault at every step of each protocol, and then pairs of faults.

use std::collections::BTreeSet;
use std::sync::Mutex;

use rerail_core::{PeerEnd, SendFlags};
use rerail_harness::sim::{Frame, Part, Step};

use super::*;

/// Each kind of fault, and what is counted when it has an effect.
const KINDS: [(FaultKind, &str); 26] = {
    use FaultKind::*;
    [
        (Down, "port_down"),
        (Reset, "reset"),
        (Error, "one_end_failed"),
        (Hole(Direction::Both), "hole_both_ways"),
        (Hole(Direction::In), "hole_one_way"),
        (Hole(Direction::Out), "hole_one_way"),
        (Stall(Direction::Both), "packets_held"),
        (Corrupt, "header_corrupted"),
        (Damage(Part::Header, None), "header_damaged"),
        (Throttle(125_000), "packet_throttled"),
        (LateCompletions, "completion_late"),
        (Sleep, "peer_slept"),
        (Kill, "peer_killed"),
        (Restart, "peer_restarted"),
        (MapOut(None), "mapped_out"),
        (RemoveRail, "rail_removed"),
        (Suspend(Duration::from_millis(10)), "suspended_to_peer"),
        (Refuse, "dial_refused"),
        (DropDials, "dial_dropped"),
        (DropLarge(512), "large_packet_dropped"),
        (Damage(Part::Payload, None), "payload_damaged"),
        (Loss(4), "packet_retransmitted"),
        (LoseHellos, "hello_lost"),
        (DelayHellos, "hello_late"),
        (SlowFence, "slow_fence"),
        (FailExpose, "expose_failed"),
    ]
};

/// Each of these must become of some inline frame.
const INLINE: [&str; 5] = [
    "inline_sent",
    "inline_lost",
    "inline_resent",
    "inline_kept_after_ack",
    "inline_to_ended_peer",
];

/// The kinds from here on need a dial, a fence, a region, some payload or bad luck to act on.
const LATENT: usize = 17;

/// Nothing escapes the kinds from here up to those: a death, or the operator.
const SURE: usize = 12;

/// When a protocol begins. The links are up by then, except in that of connecting.
const START: Duration = Duration::from_millis(5);

/// The tag of the message that each protocol must deliver.
const TAG: u64 = 1;

struct Protocol {
    name: &'static str,
    scenario: Scenario,
    /// A run of the protocol must include these steps.
    needs: Vec<Step>,
}

impl Protocol {
    fn new(
        name: &'static str,
        methods: Methods,
        len: u64,
        flags: SendFlags,
        needs: &[Frame],
    ) -> Self {
        let mut scenario = pair(&[GIGABYTE; 2], methods);
        for peer in &mut scenario.peers {
            let settings = &mut peer.settings;
            (settings.eager_limit, settings.leading_bytes, settings.chunk_size) = (200, 100, 1000);
            (settings.idle_timeout, settings.refusal_timeout) = (ms(100), ms(500));
        }
        if name != "connect" {
            scenario = transfer(scenario, 1, 0);
        }
        scenario.audit = true;
        scenario.call(
            START,
            0,
            1,
            Request::Send(Send { to: 1, tag: TAG, len, flags, ..Send::default() }),
        );
        scenario.call(START, 1, 1, receive(TAG, len));
        // This does nothing, but faults stay armed until then, and so through their recoveries.
        scenario.call(START + ms(60), 0, 1, Request::RemoveContext(1));
        Self { name, scenario, needs: needs.iter().copied().map(Step::Frame).collect() }
    }

    fn all() -> Vec<Self> {
        use Frame::*;
        let (frames, plain) = (Methods::empty(), SendFlags::empty());
        let mut connect = Self::new("connect", frames, 100, plain, &[Probe, Answer, Credit]);
        connect.needs.extend([Step::Dial, Step::Hello]);
        let mut put =
            Self::new("put", Methods::PUT, 2100, plain, &[Ask, WantWrite, Grant, Written, Done]);
        put.needs.push(Step::Expose);
        let mut get =
            Self::new("get", Methods::GET, 2100, plain, &[Envelope, WantRead, Grant, Done]);
        get.needs.extend([Step::Expose, Step::Read]);

        // Two cancels come in time. Two come too late, unless a fault delays the message.
        let mut cancel = Self::new("cancel", frames, 1100, plain, &[Envelope, Ask, Chunk, Done]);
        let scenario = &mut cancel.scenario;
        for (peer, request, undo) in [
            (0, send(2, 100), Request::CancelSend as fn(_) -> _),
            (1, receive(2, 100), Request::CancelReceive),
        ] {
            scenario.call(START, peer, 1, request);
            scenario.call(START, peer, 1, undo(0));
            scenario.call(START + us(100), peer, 1, undo(1));
        }

        let mut close = Self::new("close", frames, 1100, plain, &[Envelope, Chunk, Done, Close]);
        close.scenario.call(START, 0, 1, Request::Close(Some(1), ms(3000)));
        let mut suspend =
            Self::new("suspend", frames, 1100, plain, &[Envelope, Suspend, Chunk, Done]);
        suspend.needs.extend([Step::Fence, Step::Dial, Step::Hello]);
        let order = fault(FaultKind::Suspend(ms(10)), Rails::All, START + us(10), ms(1));
        suspend.scenario.faults.push(order);

        // Copied sends go inline, before and after one that is not copied.
        let inline = |name, keeps_acked| {
            let mut inline = Self::new(name, frames, 100, SendFlags::COPIED, &[Envelope, Count]);
            let scenario = &mut inline.scenario;
            for rail in &mut scenario.rails {
                (rail.inline_room, rail.keeps_acked) = (1000, keeps_acked);
            }
            for (after, flags) in [(0, plain), (10, SendFlags::COPIED), (100, SendFlags::COPIED)] {
                let send = Send { to: 1, tag: 2, len: 50, flags, ..Send::default() };
                scenario.call(START + us(after), 0, 1, Request::Send(send));
            }
            scenario.call(START, 1, 3, receive(2, 50));
            assert_eq!(count(&run(scenario), "inline_sent"), 3);
            inline
        };
        vec![
            connect,
            Self::new("eager", frames, 100, plain, &[Envelope, Count]),
            Self::new("synchronous", frames, 100, SendFlags::SYNCHRONOUS, &[Envelope, Done]),
            Self::new("buffered", frames, 100, SendFlags::COPIED, &[Envelope, Count]),
            Self::new("send", frames, 2100, plain, &[Envelope, Ask, Chunk, Done]),
            inline("inline", false),
            inline("inline, kept", true),
            put,
            get,
            cancel,
            close,
            suspend,
        ]
    }

    /// Returns the numbers of the protocol's steps, each with the peer that takes it.
    fn steps(&self) -> Vec<(u64, usize)> {
        let trace = self.run(&[], true).trace;
        let steps = || (0..).zip(&trace).filter(|(_, step)| step.0 >= START);
        for need in &self.needs {
            assert!(steps().any(|(_, step)| step.2 == *need), "{} lacks {need:?}", self.name);
        }
        steps().map(|(number, step)| (number, step.1)).collect()
    }

    /// Runs the protocol with faults, all of which must be triggered.
    fn run(&self, faults: &[Fault], observe: bool) -> Outcome {
        let mut scenario = self.scenario.clone();
        scenario.observe = observe;
        scenario.faults.extend(faults);
        let name = self.name;
        let outcome = scenario.run().unwrap_or_else(|violation| {
            panic!("{name} with {faults:?}: {violation}\n{}", violation.dump)
        });
        assert_eq!(outcome.triggered, scenario.faults.len(), "{name} with {faults:?}");
        if !faults.iter().any(|fault| matches!(fault.kind, FaultKind::Kill | FaultKind::Restart)) {
            let mut ended = outcome.ended.clone();
            ended.sort_by_key(|&(peer, _)| peer);
            let closed = [(0, PeerEnd::ClosedHere), (1, PeerEnd::Closed)];
            assert_eq!(
                ended,
                closed[..if name == "close" { 2 } else { 0 }],
                "{name} with {faults:?}"
            );
            let delivered = outcome.received.iter().any(|&(_, tag)| tag == TAG);
            let cancelled =
                count(&outcome, "send_cancelled") + count(&outcome, "receive_cancelled");
            assert!(delivered || cancelled == 4, "{name} with {faults:?}");
        }
        outcome
    }
}

fn at_step(kind: usize, skip: u64, peer: usize, rails: Rails) -> Fault {
    let trigger = Trigger::Step { step: Step::Any, skip, delay: ms(0) };
    Fault { peer: Some(peer), rails, ..Fault::new(KINDS[kind].0, trigger, ms(25)) }
}

fn took_effect(outcome: &Outcome, kind: usize) -> bool {
    count(outcome, KINDS[kind].1) > 0
}

#[test]
fn each_fault_at_every_step_of_each_protocol_is_survived() {
    let (mut runs, mut anywhere) = (0, BTreeSet::new());
    for protocol in Protocol::all() {
        let (steps, mut inline) = (protocol.steps(), [0; INLINE.len()]);
        for (kind, (_, effect)) in KINDS.iter().enumerate() {
            let mut effects = 0;
            for &(step, actor) in &steps {
                for (peer, rails) in [0, 1]
                    .into_iter()
                    .flat_map(|peer| [(peer, Rails::Triggering), (peer, Rails::All)])
                {
                    let outcome = protocol.run(&[at_step(kind, step, peer, rails)], true);
                    let sure =
                        peer == actor && (SURE..LATENT).contains(&kind) && protocol.name != "close";
                    assert!(
                        took_effect(&outcome, kind) || !sure,
                        "{} {step} {effect}",
                        protocol.name
                    );
                    effects += usize::from(took_effect(&outcome, kind));
                    for (total, name) in inline.iter_mut().zip(INLINE) {
                        *total += count(&outcome, name);
                    }
                    runs += 1;
                }
            }
            let name = protocol.name;
            assert!(kind >= LATENT || effects >= steps.len(), "{name} {effect}: {effects}");
            anywhere.extend((effects > 0).then_some(kind));
        }
        println!("{}: {} steps, {INLINE:?}: {inline:?}", protocol.name, steps.len());
        let is_inline = protocol.name.starts_with("inline");
        assert_eq!(inline.map(|total| total > 0), [is_inline; _], "{}", protocol.name);
    }
    println!("{runs} runs");
    assert_eq!(anywhere.len(), KINDS.len());
}

/// Each kind of fault at every step, and then each kind again: at the first of every sort of step
/// that either peer takes from then on, in the protocol or in the recovery. Makes one run in `stride`.
/// Returns the pairs of kinds that both had an effect in one run.
fn pairs(stride: usize) -> BTreeSet<(usize, usize)> {
    let protocols = Protocol::all();
    let firsts = protocols.iter().flat_map(|protocol| {
        let kinds =
            move |(step, peer)| (0..KINDS.len()).map(move |kind| (protocol, kind, step, peer));
        protocol.steps().into_iter().flat_map(kinds)
    });
    let (firsts, done) = (Mutex::new(firsts.enumerate()), Mutex::new((0, BTreeSet::new())));
    let next = || firsts.lock().unwrap().next();
    let work = || {
        while let Some((number, (protocol, kind, step, peer))) = next() {
            let first = at_step(kind, step, peer, Rails::Triggering);
            let mut later = Vec::new();
            for (skip, (_, peer, sort)) in
                (0..).zip(protocol.run(&[first], true).trace).skip(step as usize)
            {
                if !later.iter().any(|&(_, other)| other == (peer, sort)) {
                    later.push((skip, (peer, sort)));
                }
            }
            let seconds =
                later.iter().flat_map(|&step| (0..KINDS.len()).map(move |other| (step, other)));
            for ((skip, (peer, _)), other) in seconds.skip(number % stride).step_by(stride) {
                let outcome =
                    protocol.run(&[first, at_step(other, skip, peer, Rails::Triggering)], false);
                let (runs, both) = &mut *done.lock().unwrap();
                *runs += 1;
                let effective = took_effect(&outcome, kind) && took_effect(&outcome, other);
                both.extend(effective.then_some((kind.min(other), kind.max(other))));
            }
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(work))));
    let (runs, both) = done.into_inner().unwrap();
    println!("{runs} runs, {} pairs of kinds with an effect", both.len());
    both
}

#[track_caller]
fn assert_pairs(both: &BTreeSet<(usize, usize)>, firsts: usize, seconds: usize) {
    let all = (0..firsts).flat_map(|one| (one..seconds).map(move |other| (one, other)));
    let missing = all.filter(|pair| !both.contains(pair)).map(|(a, b)| (KINDS[a].0, KINDS[b].0));
    assert_eq!(Vec::from_iter(missing), []);
}

#[test]
fn a_sample_of_the_pairs_of_faults_is_survived() {
    assert_pairs(&pairs(37), LATENT, LATENT);
}

#[test]
#[ignore = "takes minutes"]
fn every_pair_of_faults_is_survived() {
    assert_pairs(&pairs(1), LATENT, KINDS.len());
}

//! The recorder and the flight recorder, around bare engines.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::trace::read::schema::{
    Entry, Id, Inbound, Item, Label, MessageStage, Origin, Queue,
};
use rerail_core::trace::read::{Call, Header, Mention, Outcome};
use rerail_core::trace::{Flight, Note, Recorder, Spool};
use rerail_core::{Action, Buffer, Connection, Engine, Event, Growable, Instant, Selector};

use crate::bare::{PAYLOAD, Pair};
use crate::{check, each_step};

fn recorded() -> Pair<Vec<u8>> {
    Pair::new(|_, end| end.start(Vec::new()))
}

fn traces(mut pair: Pair<Vec<u8>>) -> [Vec<u8>; 2] {
    pair.ends.each_mut().map(|end| end.stop().unwrap())
}

#[test]
fn steps_that_are_stored_in_short_read_back_as_they_were() {
    let (mut pair, mut rng, mut passed) = (recorded(), Pcg64Mcg::seed_from_u64(1), Vec::new());
    // Past the wrap of the numbers in a header, and with more requests than a short step can name.
    for count in [40; 1600].into_iter().chain([9000]) {
        let (data, late) = (rng.random_ratio(1, 3).then_some(u64::MAX), rng.random_ratio(1, 3));
        let mut last = (0, 8);
        let messages = (0..count).map(|_| {
            match rng.random_range(0..12) {
                0 => last.0 = rng.random::<u64>() >> rng.random_range(0..64),
                1 => last.1 = rng.random_range(0..200),
                _ => {}
            }
            last
        });
        let messages: Vec<_> = messages.collect();
        pair.pass(&messages, data, late && count < 100);
        passed.extend(messages.into_iter().map(|(tag, len)| (tag, len, data)));
    }
    let [mut sent, mut received, mut posted, mut arrived] = [const { Vec::new() }; 4];
    let (mut out, mut came) = (Vec::new(), Vec::new());
    for trace in traces(pair) {
        each_step(&trace, |step| match (step.call, step.outcome.unwrap()) {
            (Call::Send { message, len, .. }, _) => sent.push((message.tag, len, message.data)),
            (Call::Receive { selector, capacity, .. }, _) => {
                posted.push((selector.tag, capacity, None))
            }
            (_, Outcome::Action(Action::Received(done))) => {
                received.extend(done.result.map(|it| (it.tag, it.len, it.data)));
            }
            (_, Outcome::Post(_, header)) => out.push(header.0.to_vec()),
            (Call::Arrive { header, len, .. }, _) => {
                came.push(header.0.to_vec());
                let payload = len - header.0.len() as u64;
                if let Some(Mention::Envelope { tag, rendezvous, .. }) = Header(header.0).mention()
                {
                    arrived.push((tag, rendezvous.map_or(payload, |(_, len)| len), None));
                }
            }
            _ => {}
        });
    }
    let plain: Vec<_> = passed.iter().map(|&(tag, len, _)| (tag, len, None)).collect();
    assert!(sent == passed && posted == plain && arrived == plain);
    for list in [&mut received, &mut passed] {
        list.sort();
    }
    out.sort();
    came.sort();
    assert!(received == passed && out == came);
}

#[test]
fn a_steady_stream_takes_few_bytes_and_an_idle_loop_none() {
    let mut pair = recorded();
    (0..200).for_each(|_| pair.pass(&[(1, 8); 64], None, false));
    let lengths = |pair: &mut Pair<Vec<u8>>| {
        pair.ends.each_mut().map(|end| {
            end.flush();
            end.sink().unwrap().len()
        })
    };
    let busy = lengths(&mut pair);
    assert!(busy[1] < 12 * 200 * 64, "{busy:?}");
    for now in (0..100_000).map(Instant::from_nanos) {
        let end = &mut pair.ends[1];
        end.set_time(now);
        end.tick();
        assert!(end.poll().is_none() && end.poll_ready().is_none());
        end.flush();
    }
    assert_eq!(lengths(&mut pair), busy);
}

#[test]
fn no_payload_is_recorded_of_any_frame_whole_partial_or_malformed() {
    let has_payload = |trace: &[u8]| trace.windows(3).any(|bytes| bytes == [PAYLOAD; 3]);
    let mut pair = recorded();
    pair.pass(&[(1, 8), (1, 8), (2, 5000), (3, 1 << 20)], None, false);
    pair.pass(&[(1, 8), (1, 8), (2, 5000), (3, 1 << 20)], Some(1), true);
    assert!(!traces(pair).iter().any(|trace| has_payload(trace)));

    // Each kind of frame and some that are none, with a header of that kind's length.
    for (kind, header) in [(0, 6), (1, 20), (2, 30), (3, 30), (5, 14), (10, 6), (11, 7), (200, 6)] {
        for came in [3, 6, header, header + 40, 400] {
            let mut pair = recorded();
            pair.pass(&[(1, 8)], None, false);
            let mut frame = vec![0; header];
            frame[0] = kind;
            frame.resize(400, PAYLOAD);
            let _ = pair.ends[1].arrive(pair.connections[1].unwrap(), &frame[..came], 400);
            let [_, trace] = traces(pair);
            assert!(!has_payload(&trace), "kind {kind}, {came} bytes");
            each_step(&trace, |_| {});
        }
    }
}

/// Passes messages, and after each round writes the receiver's flight recording out.
fn fly<B: Spool>(halves: [B; 2], keep: usize, flushes: bool) -> Vec<(usize, u64)> {
    let mut flight = Some(Flight::new(halves, keep));
    let mut pair = Pair::new(|side, end| {
        if side == 1 {
            end.start(flight.take().unwrap());
        }
    });
    let mut written = Vec::new();
    for round in 0..600 {
        pair.pass(&[(round, 8); 32], None, round % 2 == 0);
        if flushes {
            pair.ends[1].note(Note::Name("flying"));
            pair.ends[1].flush();
        }
        if round % 37 == 0 {
            let mut trace = Vec::new();
            pair.ends[1].flush();
            assert!(pair.ends[1].sink().unwrap().write_out(|piece| trace.extend(piece)));
            let mut tags = Vec::new();
            let report = each_step(&trace, |step| {
                if let Call::Receive { selector, .. } = step.call {
                    tags.push(selector.tag);
                }
            });
            assert_eq!((report.ends.len(), tags.last()), (1, Some(&round)));
            written.push((trace.len(), tags[0]));
        }
    }
    written
}

#[test]
fn a_flight_recording_that_has_wrapped_replays_and_is_bounded() {
    const KEEP: usize = 20_000;
    for flushes in [false, true] {
        let written = fly([Vec::new(), Vec::new()], KEEP, flushes);
        assert!(written.last().unwrap().1 > 400, "it has not wrapped: {written:?}");
        for &(len, oldest) in &written {
            assert!(len < 2 * KEEP + 32_000 && (oldest == 0 || len >= KEEP), "{written:?}");
        }
        let [mut first, mut second] = [[0; 40_000]; 2];
        let written = fly([&mut first[..], &mut second[..]], usize::MAX, flushes);
        assert!(written.last().unwrap().1 > 400, "it has not wrapped: {written:?}");
    }
}

#[test]
fn a_flight_recorder_whose_snapshot_has_outgrown_it_says_so_and_keeps_what_it_had() {
    let [mut first, mut second] = [[0; 30_000]; 2];
    let mut flight = Some(Flight::new([&mut first[..], &mut second[..]], 8000));
    let mut pair = Pair::new(|_, end| flight.take().into_iter().for_each(|it| end.start(it)));
    for buffer in (0..20_000).map(Buffer) {
        pair.ends[0].receive(Selector::any_source(1), buffer, 8).unwrap();
    }
    let mut trace = Vec::new();
    assert!(!pair.ends[0].stop().unwrap().write_out(|piece| trace.extend(piece)));
    let report = check(&trace).unwrap();
    assert!(report.is_faithful() && report.cut_short && report.steps > 100, "{report:?}");
}

#[test]
fn a_call_that_panics_is_in_the_trace_and_panics_again() {
    // Each forged item names a request or a message that does not exist.
    let broken = |forge: fn(&mut Vec<Item>)| {
        let mut pair = recorded();
        pair.pass(&[(1, 8)], None, false);
        let state = serde_json::to_value(&*pair.ends[0]).unwrap();
        let mut items: Vec<Item> = serde_json::from_value(state).unwrap();
        forge(&mut items);
        let engine: Engine<_> = serde_json::from_value(serde_json::json!(items)).unwrap();
        let mut end = Recorder::<Growable, _>::new(engine);
        end.start(Vec::new());
        (end, pair.connections[0].unwrap())
    };
    let copy_to_nowhere = |items: &mut Vec<Item>| {
        let (label, origin) = (Label { source: 0, context: 0, tag: 0 }, Origin::Eager);
        let stage = MessageStage::Copying { receive: Some(99) };
        let message = Inbound { label, data: None, len: 0, lead: 0, origin, stage };
        items.push(Item::Message(Id { index: 0, generation: 1 }, message));
        items.push(Item::Queued { queue: Queue::Copies, item: 0 });
    };
    let log_of_nothing = |items: &mut Vec<Item>| {
        for item in &mut *items {
            if let Item::Link { member, .. } = item {
                member.link.window.finished = 0;
            }
        }
        items.retain(|item| !matches!(item, Item::Logged { .. }));
        items.push(Item::Logged { link: 0, entry: Entry::Reply(99), number: 0, payload: 0 });
    };
    type End = Recorder<Growable, Vec<u8>>;
    type Case = (fn(&mut Vec<Item>), fn(&mut End, Connection));
    let cases: [Case; 2] = [
        (copy_to_nowhere, |end, _| _ = end.poll()),
        (log_of_nothing, |end, connection| end.handle(Event::Sent(connection, 0))),
    ];
    for (forge, call) in cases {
        let (mut end, connection) = broken(forge);
        end.add_context(1).unwrap();
        catch_unwind(AssertUnwindSafe(|| call(&mut end, connection))).unwrap_err();
        end.note(Note::Name("broken"));
        let report = check(&end.stop().unwrap()).unwrap();
        assert!(report.is_faithful() && report.ends[0].name == "broken", "{report:?}");
        assert!(
            matches!(&report.ends[0].panic, Some((2, why)) if why.contains("99")),
            "{report:?}"
        );
    }
}

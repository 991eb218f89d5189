//! Lining up ends whose wall clocks disagree: no envelope arrives before it has left.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::timeline::{Event, Kind, Timeline};

/// An engine is told the time once a turn, so this little proves nothing.
const TOLERANCE: i64 = 2_000_000;

/// The smallest shift that fits both bounds. They cross if an end was held up after it had read its clock.
fn shift_within(least: i64, most: i64) -> i64 {
    let shift = 0.clamp(least.min(most), least.max(most));
    if (TOLERANCE..1 << 61).contains(&shift.saturating_abs()) { shift } else { 0 }
}

pub(super) fn mend(timeline: &mut Timeline) {
    let Timeline { ends, tracks, events, faults, messages, warnings, .. } = timeline;
    let end_of = |track: u32| tracks[track as usize].end;
    let mut left = vec![None; messages.len() + 1];
    for event in events.iter().filter(|event| event.kind == Kind::EnvelopeOut && event.message > 0)
    {
        left[event.message as usize] = Some((end_of(event.track), event.time));
    }
    // The quickest passage from each end to each other, as their clocks have it.
    let mut quickest = BTreeMap::new();
    for event in events.iter().filter(|event| event.kind == Kind::EnvelopeIn) {
        if let Some((from, time)) = left[event.message as usize] {
            let passage = quickest.entry((from, end_of(event.track))).or_insert(i64::MAX);
            *passage = (event.time - time).min(*passage);
        }
    }
    // How far each end must move at least, and may at most, to agree with the ends before it.
    let mut bounds = vec![Vec::new(); ends.len()];
    for ((from, to), passage) in quickest.into_iter().filter(|((from, to), _)| from != to) {
        bounds[from.max(to)].push((from.min(to), from < to, passage));
    }
    let mut shifts: Vec<i64> = Vec::new();
    for (end, bounds) in ends.iter_mut().zip(bounds) {
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for (other, arrives, passage) in bounds {
            if arrives {
                least = least.max(shifts[other] - passage);
            } else {
                most = most.min(shifts[other] + passage);
            }
        }
        let shift = shift_within(least, most);
        if shift != 0 {
            let (name, ms) = (&end.name, shift as f64 / 1e6);
            warnings.push(format!("{name} is moved by {ms:+.3} ms, as its clock was wrong."));
        }
        (end.from, end.until) = (end.from + shift, end.until + shift);
        shifts.push(shift);
    }
    events.iter_mut().for_each(|event| event.time += shifts[end_of(event.track)]);
    for fault in faults {
        (fault.from, fault.until) =
            (fault.from + shifts[fault.end], fault.until + shifts[fault.end]);
    }
}

/// Puts the events in the order of time. An end reads its clock before it takes input, so an envelope
/// can seem to arrive just before it left. That end's events then wait for the departure.
pub(super) fn order(timeline: &mut Timeline) {
    let mut events = std::mem::take(&mut timeline.events);
    events.sort_by_key(|event| event.time);
    // The envelopes that have yet to leave, each with the end that waits for it, if one does.
    let departures = events.iter().filter(|it| it.kind == Kind::EnvelopeOut && it.message > 0);
    let mut unsent: HashMap<_, _> = departures.map(|event| (event.message, None)).collect();
    let mut held = vec![VecDeque::<Event>::new(); timeline.ends.len()];
    let (mut free, mut now) = (Vec::new(), i64::MIN);
    for event in events {
        let end = timeline.tracks[event.track as usize].end;
        held[end].push_back(event);
        free.push(end);
        now = event.time;
        while let Some(end) = free.pop() {
            while let Some(&event) = held[end].front() {
                match (event.kind, unsent.get_mut(&event.message)) {
                    (Kind::EnvelopeIn, Some(waiter)) => {
                        *waiter = Some(end);
                        break;
                    }
                    (Kind::EnvelopeOut, _) => free.extend(unsent.remove(&event.message).flatten()),
                    _ => {}
                }
                held[end].pop_front();
                timeline.events.push(Event { time: now, ..event });
            }
        }
    }
    // Only traces of different runs can wait for each other.
    timeline.events.extend(held.into_iter().flatten().map(|event| Event { time: now, ..event }));
}

#[cfg(test)]
mod tests {
    use super::super::timeline::{End, Track};
    use super::*;

    #[test]
    fn no_envelope_arrives_before_it_has_left() {
        use Kind::{EnvelopeIn as In, EnvelopeOut as Out, ReceiveDone as Done};
        let ordered = |events: &[(i64, u32, Kind, u32)]| {
            let (name, detail) = (String::new(), String::new());
            let track = Track { end: 0, rail: None, name: name.clone(), detail };
            let event =
                |&(time, track, kind, message)| Event { time, amount: 0, track, message, kind };
            let mut timeline = Timeline {
                ends: vec![End { name, from: 0, until: 99 }; 3],
                tracks: (0..3).map(|end| Track { end, ..track.clone() }).collect(),
                events: events.iter().map(event).collect(),
                ..Timeline::default()
            };
            order(&mut timeline);
            Vec::from_iter(
                timeline.events.iter().map(|it| (it.time, it.track, it.kind, it.message)),
            )
        };
        // End 1 is early, and passes that on to end 0. Nobody recorded the departure of message 3.
        assert_eq!(
            ordered(&[
                (4, 0, In, 2),
                (9, 0, Done, 2),
                (2, 1, In, 1),
                (3, 1, Out, 2),
                (1, 2, In, 3),
                (7, 2, Out, 1)
            ]),
            [
                (1, 2, In, 3),
                (7, 2, Out, 1),
                (7, 1, In, 1),
                (7, 1, Out, 2),
                (7, 0, In, 2),
                (9, 0, Done, 2)
            ]
        );
        assert_eq!(
            ordered(&[(1, 0, In, 2), (2, 0, Out, 1), (3, 1, In, 1), (4, 1, Out, 2)]).len(),
            4
        );
    }

    #[test]
    fn bounds_that_cross_still_show_a_wrong_clock() {
        let ms =
            |least: i64, most: i64| shift_within(least * 1_000_000, most * 1_000_000) / 1_000_000;
        assert_eq!(
            [ms(-1, 1), ms(9, -9), ms(4999, 5001), ms(5009, 5001), ms(-5001, -5009)],
            [0, 0, 4999, 5001, -5001]
        );
    }
}

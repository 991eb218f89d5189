//! What a step shows of a link: its state, its restarts and its control frames.

use rerail_core::trace::read::{Brief, Call, Header, Outcome};
use rerail_core::{Action, Arrival, Cause, Event as Input, Post, Step as Seen};

use super::sheet::{Sheet, Tracks};
use super::timeline::Kind;
use crate::trace::{Step, connection_of};

/// The events of a step other than those of messages, and without a replay what is known of those too.
pub(super) fn add_step(step: &Step, replayed: bool, time: i64, tracks: &Tracks, sheet: &mut Sheet) {
    let mut add = |track: Option<&u32>, kind, text: &dyn std::fmt::Display| {
        let text = sheet.text(text);
        track.inspect(|&&track| sheet.add(time, track, kind, text, None));
    };
    for observation in step.observations {
        if let Seen::Link(link, state) = observation.step {
            add(tracks.links.get(&link), Kind::State, &format_args!("{state:?}"));
        }
    }
    let track = connection_of(step).and_then(|connection| tracks.links.get(&connection.link));
    let Some(outcome) = step.outcome else {
        return add(Some(&tracks.own), Kind::Remark, &"the engine panicked");
    };
    let taken = !matches!(outcome, Outcome::Arrival(Arrival::Dead | Arrival::Incomplete));
    match (step.call, outcome) {
        (Call::Handle { event: Input::Failed(_, fault) }, _) => {
            add(track, Kind::Failed, &format_args!("{fault:?}"));
        }
        (_, Outcome::Action(Action::Restart(_, Cause::Dial | Cause::PeerEnded))) => {}
        (_, Outcome::Action(Action::Restart(_, cause))) => add(track, Kind::Restart, &cause),
        (_, Outcome::Action(Action::Restored(_))) => add(track, Kind::Restored, &""),
        (_, Outcome::Action(Action::PeerEnded(_, end))) => {
            add(Some(&tracks.own), Kind::Remark, &format_args!("a peer is gone: {end}"));
        }
        (_, Outcome::Action(Action::Exhausted(_))) => {
            add(Some(&tracks.own), Kind::Remark, &"unmatched messages fill the table");
        }
        (_, Outcome::Post(_, header)) => {
            Header(header.0).control().inspect(|kind| add(track, Kind::ControlOut, kind));
        }
        (Call::Arrive { header, .. }, _) if taken => {
            Header(header.0).control().inspect(|kind| add(track, Kind::ControlIn, kind));
        }
        _ => {}
    }
    let Some(&track) = track.filter(|_| !replayed) else { return };
    let (kind, amount) = match (step.call, outcome, outcome.brief()) {
        (.., Some(Brief::Envelope { len, .. })) => (Kind::EnvelopeOut, len),
        (
            _,
            Outcome::Post(Post::Send { payload: span, .. } | Post::Write { from: span, .. }, _),
            _,
        ) if span.len > 0 => (Kind::ChunkOut, span.len),
        (
            _,
            Outcome::Post(Post::Read { to, .. }, _) | Outcome::Arrival(Arrival::Land { to, .. }),
            _,
        ) => (Kind::ChunkIn, to.len),
        (Call::Arrive { header, len, .. }, ..)
            if taken && Header(header.0).envelope().is_some() =>
        {
            (Kind::EnvelopeIn, len.saturating_sub(header.0.len() as u64))
        }
        // A knock comes and goes beside the link's own connection.
        _ if connection_of(step).is_some_and(|connection| connection.epoch == 1) => return,
        (_, Outcome::Action(Action::Connect { .. }), _) => (Kind::State, sheet.text("Dialling")),
        (_, Outcome::Accepted(..), _) | (Call::Answered { .. }, Outcome::Holds(true), _) => {
            (Kind::State, sheet.text("Up"))
        }
        (_, Outcome::Action(Action::Restart(..)), _) => (Kind::State, sheet.text("Fencing")),
        (Call::Handle { event: Input::Fenced(_) }, ..) => (Kind::State, sheet.text("Down")),
        _ => return,
    };
    sheet.add(time, track, kind, amount, None);
}

//! What a step shows of a link or of its end, other than messages.

use rerail_core::trace::read::{Call, Header, Outcome};
use rerail_core::{Action, Arrival, Cause, Event};

use super::builder::Pen;
use super::timeline::Kind;
use crate::trace::Step;

/// Draws a step's faults, restarts and control frames.
pub(super) fn draw_step(step: &Step, pen: &mut Pen) {
    let Some(outcome) = step.outcome else { return pen.remark("the engine panicked") };
    let control = |header| Header(header).control().map(|kind| format!("{kind:?}"));
    let (kind, text) = match (step.call, outcome) {
        (Call::Handle { event: Event::Failed(_, fault) }, _) => {
            (Kind::Failed, Some(format!("{fault:?}")))
        }
        (_, Outcome::Action(Action::Restart(_, Cause::Dial | Cause::PeerEnded))) => return,
        (_, Outcome::Action(Action::Restart(_, cause))) => (Kind::Restart, Some(cause.to_string())),
        (_, Outcome::Action(Action::Restored(_))) => (Kind::Restored, Some(String::new())),
        (_, Outcome::Action(Action::PeerEnded(_, end))) => {
            return pen.remark(format_args!("a peer is gone: {end}"));
        }
        (_, Outcome::Action(Action::Exhausted(_))) => {
            return pen.remark("unmatched messages fill the table");
        }
        (_, Outcome::Action(Action::Unreachable(_))) => {
            return pen.remark("no link reaches a peer");
        }
        (_, Outcome::Action(Action::SetAside(_))) => {
            return pen.remark("a slow link is set aside");
        }
        (_, Outcome::Post(_, header)) => (Kind::ControlOut, control(header.0)),
        (_, Outcome::Arrival(Arrival::Dead | Arrival::Incomplete)) => return,
        (Call::Arrive { header, .. }, _) => (Kind::ControlIn, control(header.0)),
        _ => return,
    };
    if let Some(text) = text.map(|text| pen.text(text)) {
        pen.on_link(kind, text, None);
    }
}

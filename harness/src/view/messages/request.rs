//! A send or a receive that has not completed.

use std::ops::Range;

use rerail_core::{RequestError, Span};

use crate::view::builder::{Known, Pen};
use crate::view::timeline::Kind;

#[derive(Debug, Default)]
pub(super) struct Request {
    /// Its start waits here until it is known which message it is about.
    start: Option<(i64, Kind)>,
    known: Option<Known>,
    /// The bytes that have been sent or read in chunks.
    moved: Vec<Range<u64>>,
}

impl Request {
    /// Returns a request that starts now.
    pub fn start(kind: Kind, known: Option<Known>, pen: &Pen) -> Self {
        Self { start: Some((pen.time(), kind)), known, moved: Vec::new() }
    }

    /// Returns a request whose start is not in the trace.
    pub fn under_way(known: Option<Known>) -> Self {
        Self { known, ..Self::default() }
    }

    pub fn known(&self) -> Option<&Known> {
        self.known.as_ref()
    }

    /// Notes which message it is about, if that has become clear, and draws its start.
    pub fn settle(&mut self, known: Option<Known>, pen: &mut Pen) {
        self.known = known.or(self.known);
        if let Some((time, kind)) = self.start.take() {
            pen.on_end_at(time, kind, 0, self.known());
        }
    }

    pub fn complete(mut self, kind: Kind, error: Option<RequestError>, pen: &mut Pen) {
        self.settle(None, pen);
        let text = error.map_or(0, |error| pen.text(error));
        pen.on_end(kind, text, self.known());
    }

    /// Notes that these bytes move, and says whether some of them have moved before.
    pub fn moves_again(&mut self, span: Span) -> bool {
        let new = span.offset..span.offset.saturating_add(span.len);
        let again = self.moved.iter().any(|old| old.start < new.end && new.start < old.end);
        match self.moved.iter_mut().find(|old| old.start <= new.end && new.start <= old.end) {
            Some(old) => *old = old.start.min(new.start)..old.end.max(new.end),
            None => self.moved.push(new),
        }
        again
    }
}

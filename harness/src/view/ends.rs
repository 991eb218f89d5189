//! The first reading of the traces: who the ends are, and how their clocks stand.

use std::collections::HashMap;
use std::io::Read;
use std::ops::ControlFlow;

use rerail_core::trace::Note;
use rerail_core::{Identity, Instant, RailId};

use crate::trace::{Happening, Mode, TraceError, replay};

#[derive(Debug)]
pub(super) struct Surveyed {
    pub name: String,
    pub identity: Identity,
    rails: HashMap<RailId, String>,
    /// The time zero of its clock, on the wall clock.
    origin: u64,
    began: Instant,
    pub ended: Instant,
}

impl Surveyed {
    pub fn rail(&self, rail: RailId) -> String {
        self.rails.get(&rail).cloned().unwrap_or_else(|| format!("rail {}", rail.0))
    }

    fn on_the_wall(&self, time: Instant) -> i128 {
        i128::from(self.origin) + i128::from(time.as_nanos())
    }
}

/// What must be known of all traces before any is drawn. A flight recording tells it last.
#[derive(Debug, Default)]
pub struct Survey {
    pub(super) ends: Vec<Surveyed>,
    /// The first snapshot, on the wall clock.
    zero: Option<i128>,
}

impl Survey {
    /// Reads one more trace.
    ///
    /// # Errors
    /// If it cannot be read, is no trace, or is damaged.
    pub fn add(&mut self, trace: impl Read) -> Result<(), TraceError> {
        let (first, ends) = (self.ends.len(), &mut self.ends);
        replay(trace, Mode::Read, |event| {
            if let Happening::Start(head) = event.what {
                let (name, identity) = (format!("end {}", ends.len()), head.identity);
                let (rails, began) = (HashMap::new(), head.time);
                ends.push(Surveyed { name, identity, rails, origin: 0, began, ended: began });
            }
            let end = &mut ends[first + event.end];
            end.ended = event.time;
            match event.what {
                Happening::Note(Note::Name(name)) => end.name = name.to_owned(),
                Happening::Note(Note::Rail(rail, name)) => _ = end.rails.insert(rail, name.into()),
                Happening::Note(Note::Origin(origin)) => end.origin = origin,
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        self.zero = self.ends.iter().map(|end| end.on_the_wall(end.began)).min();
        Ok(())
    }

    /// An end's time on the timeline. No trace that a clock made is near the limits.
    pub(super) fn place(&self, end: usize, time: Instant) -> i64 {
        (self.ends[end].on_the_wall(time) - self.zero.unwrap_or(0)).clamp(0, 1 << 61) as i64
    }

    pub(super) fn began(&self, end: usize) -> i64 {
        self.place(end, self.ends[end].began)
    }

    pub(super) fn end_of(&self, identity: Identity) -> Option<&Surveyed> {
        self.ends.iter().find(|end| end.identity == identity)
    }

    pub(super) fn name_of(&self, identity: Identity) -> String {
        self.end_of(identity)
            .map_or_else(|| format!("peer {}", identity.id), |end| end.name.clone())
    }
}

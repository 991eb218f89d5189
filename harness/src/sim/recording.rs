//! Recording a run: each process is one end of the trace, and faults are notes.

use rerail_core::trace::Note;
use rerail_core::{Instant, RailId, Storage};

use super::Nanos;
use super::check::Violation;
use super::scenario::FaultKind;
use super::world::World;

impl<S: Storage> World<'_, S> {
    /// Starts to record the latest process, if the run is recorded.
    pub fn record_process(&mut self) {
        let (Some(writer), Some((process, earlier))) =
            (self.writer, self.processes.split_last_mut())
        else {
            return;
        };
        let name = match earlier.iter().filter(|other| other.peer == process.peer).count() {
            0 => format!("peer {}", process.peer),
            lives => format!("peer {} (life {})", process.peer, lives + 1),
        };
        writer.record(&mut process.engine, &name);
        for (id, port) in self.scenario.peers[process.peer].ports.iter().enumerate() {
            process.engine.note(Note::Rail(RailId(id as u8), &format!("rail {}", port.rail)));
        }
        process.engine.flush();
    }

    pub fn record_fault(
        &mut self,
        kind: FaultKind,
        peer: usize,
        rail: Option<usize>,
        until: Nanos,
    ) {
        let port = rail.map(|rail| self.scenario.port(peer, rail));
        if self.writer.is_some() && port != Some(None) {
            let (from, until) = (Instant::from_nanos(self.now), Instant::from_nanos(until));
            let engine = &mut self.processes[self.latest[peer]].engine;
            engine.note(Note::Fault {
                from,
                until,
                rail: port.flatten(),
                text: &format!("{kind:?}"),
            });
            engine.flush();
        }
    }

    pub fn record_violation(&mut self, violation: &Violation) {
        self.processes.iter_mut().for_each(|process| process.engine.flush());
        if let Some(process) = self.processes.first_mut() {
            process
                .engine
                .note(Note::Remark(Instant::from_nanos(self.now), &violation.to_string()));
        }
    }
}

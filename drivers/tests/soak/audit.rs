//! The checks on the job as a whole: that it moves, that it mends, and that nothing is lost or leaks.

use std::fmt;

use crate::job::{Job, RAILS, SURVIVORS, host_of};
use crate::traffic::WINDOW;

/// What a survivor holds when it is still, and how far each may rise above its value before the first fault.
/// Links' logs grow to their peak. Pages of sockets' buffers and of segments become resident as they are used.
const BOUNDS: [(&str, u64); 5] = [
    ("descriptors", 0),
    ("segments", 0),
    ("heap_blocks", 16),
    ("heap_bytes", 1 << 20),
    ("resident_bytes", 8 << 20),
];

/// Each stream of messages between processes that run: its sender, its receiver and its context.
fn streams(job: &Job) -> Vec<(usize, usize, u32)> {
    job.pairs().into_iter().flat_map(|(from, to)| [(from, to, 0), (from, to, 1)]).collect()
}

fn sent(job: &Job, (from, to, context): (usize, usize, u32)) -> u64 {
    job.says(from, &format!("sent{context}"), to)
}

fn received(job: &Job, (from, to, context): (usize, usize, u32)) -> u64 {
    job.says(to, &format!("received{context}"), from)
}

/// Every stream must deliver messages that have not yet been sent.
#[track_caller]
pub fn assert_moves(job: &mut Job) {
    let goal = |stream| (stream, sent(job, stream) + WINDOW / 2);
    let goals: Vec<_> = streams(job).into_iter().map(goal).collect();
    job.wait_until("every stream moves", |job| {
        goals.iter().all(|&(stream, goal)| received(job, stream) > goal)
    });
}

fn has_all_links(job: &Job) -> bool {
    job.pairs().into_iter().all(|(a, b)| {
        let rails = if host_of(a) == host_of(b) { &RAILS } else { &RAILS[..2] };
        rails.iter().all(|rail| job.says(a, &format!("up.{rail}"), b) == 1)
    })
}

/// For each audit, each survivor's values of [`BOUNDS`].
pub struct Audits(Vec<[[u64; BOUNDS.len()]; 2]>);

impl Audits {
    pub fn begin(job: &mut Job) -> Self {
        let mut audits = Self(Vec::new());
        audits.take(job);
        audits
    }

    /// Once every fault is mended: all links must return, all that was sent must have come, and nothing may be left.
    pub fn take(&mut self, job: &mut Job) {
        job.wait_until("every link is up", has_all_links);
        assert_moves(job);
        job.tell_all("receive");
        job.wait_until("all that was sent is received", |job| {
            streams(job).into_iter().all(|stream| sent(job, stream) == received(job, stream))
        });
        job.tell_all("be_still");
        job.wait_until("every table is empty but for the four peers", |job| {
            let mut reports = job.processes.iter().map(|process| &process.report);
            reports.all(|report| (report.get("held"), report.get("peers")) == (0, 4))
        });

        let measure = |job: &Job| {
            SURVIVORS.map(|rank| BOUNDS.map(|(name, _)| job.processes[rank].report.get(name)))
        };
        for (&rank, first) in SURVIVORS.iter().zip(self.0.first().into_iter().flatten()) {
            for ((name, rise), first) in BOUNDS.into_iter().zip(first) {
                // A dial that was cut off keeps its socket for a while.
                let what = format!("rank {rank}'s {name} are within {rise} of {first}");
                job.wait_until(&what, |job| job.processes[rank].report.get(name) <= first + rise);
            }
        }
        self.0.push(measure(job));
        job.log(format_args!("audit  {:?}", measure(job)));
        job.tell_all("send");
        job.wait_until("every link is still up", has_all_links);
    }
}

impl fmt::Display for Audits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "before the first fault, and the most in each third of the audits:")?;
        for (measure, (name, _)) in BOUNDS.iter().enumerate() {
            for (place, rank) in SURVIVORS.iter().enumerate() {
                let values: Vec<_> = self.0.iter().map(|audit| audit[place][measure]).collect();
                let thirds = values.chunks(values.len().div_ceil(3));
                let most: Vec<_> = thirds.filter_map(|third| third.iter().max()).collect();
                writeln!(f, "  {name} of rank {rank}: {}, {most:?}", values[0])?;
            }
        }
        Ok(())
    }
}

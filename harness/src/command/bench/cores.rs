//! Keeps the two ends of a benchmark on separate cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy)]
pub enum Role {
    Leader,
    Follower,
}

/// Gives the thread its processors back when dropped.
pub struct Pinned(CpuSet);

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}

/// Pins this thread: the leader to the first processor that it may use, and the follower to the
/// first on another core. Where that is not possible the benchmark runs unpinned.
pub fn pin(role: Role) -> Option<Pinned> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut processors = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
    let first = processors.next()?;
    let chosen = match role {
        Role::Leader => first,
        Role::Follower => {
            let first_core = core_of(first);
            let elsewhere = |&other: &usize| core_of(other) != first_core;
            processors.clone().find(elsewhere).or_else(|| processors.next())?
        }
    };
    let mut only = CpuSet::new();
    only.set(chosen);
    sched_setaffinity(None, &only).ok()?;
    Some(Pinned(allowed))
}

/// Names a core by the hardware threads that share it.
fn core_of(processor: usize) -> Option<String> {
    let path = format!("/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list");
    std::fs::read_to_string(path).ok()
}

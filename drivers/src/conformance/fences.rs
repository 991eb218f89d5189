//! Cases for the fence: nothing touches a buffer after its request has ended, and nothing is left behind.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::guarded::{RawTransfer, check_reclaimed};
use super::messages::kinds;
use super::rig::{ALL_RAILS, Rig, Verdict, cannot, ensure};

pub(super) fn raw_buffers(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for len in kinds(rig) {
        RawTransfer::start(rig, 0, 1, len)?.run(rig, |_| false)?;
        RawTransfer::start(rig, 1, 0, len)?.run(rig, |_| false)?;
    }
    check_reclaimed(rig)
}

pub(super) fn restarts(rig: &mut Rig) -> Verdict {
    rig.use_small_chunks();
    rig.connect()?;
    let mut restarts = 0;
    for round in 0..4 * rig.options.restarts {
        if restarts >= rig.options.restarts {
            break;
        }
        let (from, to) = (round % 2, 1 - round % 2);
        let mut transfer = RawTransfer::start(rig, from, to, (192 << 10) + round)?;
        let mut others = Vec::new();
        // The last restart of a message comes close to its end.
        for mark in [32 << 10, 144 << 10].map(|bytes| rig.taken(to) + bytes) {
            transfer.run(rig, |rig| rig.taken(to) >= mark)?;
            if transfer.receive.is_none() {
                break;
            }
            for len in [5, 2000] {
                others.extend([rig.start(from, to, len)?, rig.start(to, from, len)?]);
            }
            // Either end restarts. If it has several rails, one sometimes stays out while the others go on.
            let end = restarts / 2 % 4 / 2;
            let stays_out = restarts % 3 == 0 && rig[end].rails().count() > 1;
            rig.map_out(end, if stays_out { 1 } else { ALL_RAILS })?;
            rig.map_out(end, stays_out.into())?;
            rig.map_out(1 - end, 0)?;
            restarts += 1;
        }
        transfer.run(rig, |_| false)?;
        rig.finish(others)?;
    }
    ensure!(restarts >= rig.options.restarts, "only {restarts} restarts came in mid-message");
    check_reclaimed(rig)
}

/// One end of a message gives up in the middle, by a close and then by a drop. The other goes on polling.
fn abandon(rig: &mut Rig, quitter: usize) -> Verdict {
    rig.use_small_chunks();
    // Near the end, all that is left is in flight.
    for (drops, left) in
        [(false, 240 << 10), (true, 240 << 10), (false, 64 << 10), (true, 64 << 10)]
    {
        rig.connect()?;
        let mark = rig.taken(1) + (256 << 10) - left;
        let mut transfer = RawTransfer::start(rig, 0, 1, 256 << 10)?;
        transfer.may_fail = true;
        rig.until("a message to get under way", |rig| rig.taken(1) >= mark)?;
        // The other end is held still, so that it learns nothing before the buffer is overwritten.
        let other = rig.ends[1 - quitter].take();
        if drops {
            rig.ends[quitter] = None;
        } else {
            rig.meanwhile(quitter, "a close", |end| _ = end.close(Duration::ZERO))?;
        }
        rig.ends[1 - quitter] = other;
        transfer.advance(rig)?;
        let pending =
            if quitter == 0 { transfer.send.is_some() } else { transfer.receive.is_some() };
        ensure!(!pending, "a request outlasted the close of its endpoint");
        rig.linger();
        transfer.advance(rig)?;
        rig.ends = Default::default();
        transfer.advance(rig)?;
    }
    check_reclaimed(rig)
}

pub(super) fn abandoned_send(rig: &mut Rig) -> Verdict {
    abandon(rig, 0)
}

pub(super) fn abandoned_receive(rig: &mut Rig) -> Verdict {
    abandon(rig, 1)
}

/// Returns what each open descriptor of the process refers to.
fn open_descriptors() -> Verdict<Vec<PathBuf>> {
    let entries = fs::read_dir("/proc/self/fd").map_err(cannot("list descriptors"))?;
    Ok(entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect())
}

/// Polls until at most `more` descriptors are open beyond the number of the `earlier` ones.
fn at_most(rig: &mut Rig, more: usize, earlier: &[PathBuf], when: &str) -> Verdict {
    let most = earlier.len() + more;
    let has_settled = |_: &mut Rig| open_descriptors().is_ok_and(|open| open.len() <= most);
    if rig.until("descriptors", has_settled).is_ok() {
        return Ok(());
    }
    let mut new = open_descriptors()?;
    let open = new.len();
    for old in earlier {
        new.iter().position(|it| it == old).map(|place| new.remove(place));
    }
    Err(format!("{open} descriptors are open {when}, not {most}; the new ones are {new:?}"))
}

pub(super) fn descriptors(rig: &mut Rig) -> Verdict {
    const RESTARTS: usize = 8;
    // A library may open some at its first use, and keep them.
    rig.connect()?;
    rig.ends = Default::default();
    let before = open_descriptors()?;
    rig.connect()?;
    let mut connected = Vec::new();
    for round in 0..=RESTARTS {
        rig.map_out(round % 2, ALL_RAILS)?;
        rig.map_out(round % 2, 0)?;
        rig.pass(0, 1, 40 << 10)?;
        if round == 0 {
            rig.linger();
            connected = open_descriptors()?;
        }
    }
    // A slow link may not have been up at the first count, but a leak grows with each restart.
    at_most(rig, RESTARTS - 1, &connected, "after some restarts")?;
    rig.ends = Default::default();
    at_most(rig, 0, &before, "after the endpoints are dropped")
}

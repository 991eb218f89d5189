//! Cases in which nothing fails: every kind of message arrives whole and in order.

use std::collections::BTreeSet;

use rerail_core::{MAX_HEADER, RequestError};

use super::rig::{Rig, Verdict, ensure, intact, pattern};
use crate::{Layout, Strided};

/// A length for each way in which a message travels.
pub(super) fn kinds(rig: &Rig) -> [usize; 6] {
    let eager = rig[0].settings().eager_limit.min(rig[1].settings().eager_limit) as usize;
    [0, 8, 3000, eager, eager + 1, rig.longest() / 8 + 3]
}

pub(super) fn lengths(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let mut thresholds = rig.options.thresholds.clone();
    thresholds.extend((8..=17).map(|power| 1 << power));
    for settings in [rig[0].settings(), rig[1].settings()] {
        let limits = [settings.eager_limit, settings.leading_bytes, settings.chunk_size];
        thresholds.extend(limits.map(|limit| limit as usize));
    }
    let mut lengths: BTreeSet<_> = (0..256).collect();
    for threshold in thresholds {
        // A driver's own thresholds are in bytes of frame, header included.
        let below = if threshold <= 4096 { MAX_HEADER.min(64) } else { 1 };
        lengths.extend(threshold.saturating_sub(below)..=threshold.saturating_add(1));
    }
    for &len in lengths.range(..rig.longest()) {
        rig.pass(len % 2, 1 - len % 2, len)?;
        if len < 256 << 10 {
            rig.pass(1 - len % 2, len % 2, len)?;
        }
    }
    rig.pass(0, 1, rig.longest())
}

pub(super) fn both_directions(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let mut transfers = Vec::new();
    for len in [rig.longest()].into_iter().chain(kinds(rig).repeat(2)) {
        transfers.extend([rig.start(0, 1, len)?, rig.start(1, 0, len)?]);
    }
    rig.finish(transfers)
}

/// Sends messages with one tag, so that only their order matches them with their receives.
fn in_order(rig: &mut Rig, ends: (usize, usize), lengths: &[usize], expected: bool) -> Verdict {
    let tag = rig.next_tag();
    let post = |rig: &mut Rig| -> Verdict<Vec<_>> {
        lengths.iter().map(|&len| rig.receive(ends, tag, vec![0; len])).collect()
    };
    let posted = expected.then(|| post(rig)).transpose()?;
    let sends = (0..).zip(lengths).map(|(seed, &len)| rig.send(ends, tag, pattern(seed, len)));
    let sends = sends.collect::<Verdict<Vec<_>>>()?;
    let receives = match posted {
        Some(receives) => receives,
        None => {
            let all = |rig: &mut Rig| rig[ends.1].usage().messages as usize >= lengths.len();
            rig.until("unexpected messages to arrive", all)?;
            post(rig)?
        }
    };
    (0..).zip(receives).try_for_each(|(seed, receive)| rig.received(ends.1, seed, receive))?;
    sends.into_iter().try_for_each(|send| rig.sent(ends.0, send))
}

pub(super) fn order(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let lengths = kinds(rig).repeat(4);
    in_order(rig, (0, 1), &lengths, true)?;
    in_order(rig, (1, 0), &lengths, true)
}

pub(super) fn small_messages(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let lengths: Vec<_> = (0..rig.options.messages).map(|number| number * 7 % 97).collect();
    in_order(rig, (0, 1), &lengths, true)?;
    in_order(rig, (1, 0), &lengths, true)
}

pub(super) fn unexpected(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let lengths = kinds(rig).repeat(3);
    in_order(rig, (0, 1), &lengths, false)?;
    in_order(rig, (1, 0), &lengths, false)
}

pub(super) fn truncation(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for len in kinds(rig).into_iter().filter(|&len| len > 0) {
        for room in [0, len / 2, len - 1] {
            let (ends, tag) = ((room % 2, 1 - room % 2), rig.next_tag());
            let receive = rig.receive(ends, tag, vec![0; room])?;
            let send = rig.send(ends, tag, pattern(tag, len))?;
            let done = rig.wait(ends.1, "a truncated message", receive)?;
            ensure!(
                matches!(done.result, Err(RequestError::Truncated(whole)) if whole.len == len as u64),
                "{len} bytes into a buffer of {room} gave {:?}",
                done.result
            );
            intact(tag, &done.buffer)?;
            rig.sent(ends.0, send)?;
            rig.pass(ends.0, ends.1, 100)?;
        }
    }
    Ok(())
}

/// Blocks of `block` bytes that hold `bytes`, with a gap after each.
fn strided(bytes: &[u8], block: usize) -> Strided {
    let (count, stride) = (bytes.len() / block, block + 5);
    let mut layout = Strided::new(vec![0xa5; 3 + count * stride], 3, block, stride, count)
        .expect("the blocks fit");
    layout.unpack(0, bytes);
    layout
}

pub(super) fn layouts(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for len in [10_000, rig.longest() / 80_000 * 10_000] {
        // Short runs are packed, and long ones may move in place.
        for block in [20, 5000] {
            let tag = rig.next_tag();
            let (bytes, blank) = (pattern(tag, len), strided(&vec![0; len], block));
            let receive = rig.receive((0, 1), tag, vec![0; len])?;
            let send = rig.send((0, 1), tag, strided(&bytes, block))?;
            rig.received(1, tag, receive)?;
            rig.sent(0, send)?;

            let receive = rig.receive((1, 0), tag, blank)?;
            let send = rig.send((1, 0), tag, bytes.clone())?;
            let done = rig.wait(0, "a strided message", receive)?;
            ensure!(
                done.result.is_ok() && done.buffer == strided(&bytes, block),
                "{len} bytes in blocks of {block} arrived changed, with {:?}",
                done.result
            );
            rig.sent(1, send)?;
        }
    }
    Ok(())
}

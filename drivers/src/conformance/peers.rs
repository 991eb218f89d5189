//! Cases in which peers meet, pause and part.

use std::time::Duration;

use rerail_core::{PeerEnd, RequestError, Selector};

use super::messages::kinds;
use super::rig::{Rig, Verdict, cannot, ensure, pattern};
use crate::{JobKey, Request};

const REFUSAL_TIMEOUT: Duration = Duration::from_millis(200);

/// Waits for a request that must fail because its peer is gone in one of these ways.
fn ends_with<T: 'static>(
    rig: &mut Rig,
    end: usize,
    request: Request<T>,
    ends: &[PeerEnd],
) -> Verdict {
    let error = rig.wait(end, "a request to end with its peer", request)?.result.err();
    let fits = matches!(error, Some(RequestError::PeerEnded(end)) if ends.contains(&end));
    ensure!(fits, "a request ended with {error:?}, and not with one of {ends:?}");
    Ok(())
}

pub(super) fn three_peers(rig: &mut Rig) -> Verdict {
    (0..3).try_for_each(|end| rig.open(end).map(drop))?;
    let mut pairs = vec![(0, 1), (1, 0), (0, 2), (2, 0)];
    if rig.peer(1, 2).is_ok() {
        pairs.extend([(1, 2), (2, 1)]);
    }
    let mut transfers = Vec::new();
    for len in kinds(rig) {
        for &(from, to) in &pairs {
            transfers.push(rig.start(from, to, len)?);
        }
    }
    rig.finish(transfers)
}

/// Each end begins while the other has no card of it. Then both begin at once.
pub(super) fn dialling(rig: &mut Rig) -> Verdict {
    for (from, to) in [(0, 1), (1, 0)] {
        rig.open(0)?;
        rig.open(1)?;
        let receive = rig[to].receive(Selector::any_source(1), vec![0; 9]);
        rig.send((from, to), 1, pattern(1, 9))?;
        rig.received(to, 1, receive.map_err(cannot("receive"))?)?;
        rig.pass(to, from, 9)?;
    }
    for _ in 0..3 {
        rig.open(0)?;
        rig.open(1)?;
        let transfers = [rig.start(0, 1, 9)?, rig.start(1, 0, 9)?];
        rig.finish(transfers)?;
    }
    Ok(())
}

pub(super) fn suspension(rig: &mut Rig) -> Verdict {
    rig.use_small_chunks();
    rig.connect()?;
    // With no time, what is in flight is fenced and not counted.
    let time = rig.options.patience / 2;
    for (end, time) in [(0, time), (1, time), (0, Duration::ZERO), (1, Duration::ZERO)] {
        let mut transfers = vec![rig.start(0, 1, 256 << 10)?];
        rig.until_under_way(1)?;
        rig.meanwhile(end, "a suspend", move |end| end.suspend(time))?;
        ensure!(rig[end].rails().count() == 0, "a suspended endpoint still has a rail");
        transfers.extend([rig.start(0, 1, 100)?, rig.start(1, 0, 40 << 10)?]);
        rig.linger();
        rig[end].resume(None).map_err(cannot("resume"))?;
        rig.finish(transfers)?;
    }
    Ok(())
}

pub(super) fn wrong_key(rig: &mut Rig) -> Verdict {
    rig.config.settings.refusal_timeout = REFUSAL_TIMEOUT;
    rig.connect()?;
    rig.config.key = Some(JobKey::new(b"another"));
    rig.open(2)?;
    for (from, to) in [(0, 2), (2, 0)] {
        let send = rig.send((from, to), 1, vec![0; 256 << 10])?;
        ends_with(rig, from, send, &[PeerEnd::WrongKey])?;
        ensure!(rig[to].usage().messages == 0, "a message came from an end with another key");
    }
    rig.pass(0, 1, 100)
}

pub(super) fn vanished_peer(rig: &mut Rig) -> Verdict {
    rig.use_small_chunks();
    rig.open(1)?;
    rig.open(2)?;
    rig.config.settings.refusal_timeout = REFUSAL_TIMEOUT;
    rig.config.settings.peer_timeout = Some(rig.options.patience / 10);
    rig.open(0)?;
    rig.pass(0, 1, 1)?;
    let (send, never) = (rig.send((0, 1), 0, vec![0; 1 << 20])?, rig.receive((1, 0), 0, vec![])?);
    rig.receive((0, 1), 0, vec![0; 1 << 20])?;
    rig.until_under_way(1)?;
    // With no rail, it cannot say that it goes.
    rig.map_out(1, usize::MAX)?;
    rig.ends[1] = None;
    ends_with(rig, 0, send, &[PeerEnd::Refused, PeerEnd::Silent])?;
    ends_with(rig, 0, never, &[PeerEnd::Refused, PeerEnd::Silent])?;
    rig.pass(0, 2, 40 << 10)
}

pub(super) fn replaced_peer(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let old = rig.send((0, 1), 0, vec![0; 256 << 10])?;
    rig.until("a message to arrive", |rig| rig[1].usage().messages > 0)?;
    let _unaware = rig.open(1)?;
    // Only the new incarnation's hello tells of it.
    let tag = rig.next_tag();
    let receive = rig[0].receive(Selector::any_source(tag), vec![0; 9]);
    rig.send((1, 0), tag, pattern(tag, 9))?;
    ends_with(rig, 0, old, &[PeerEnd::Replaced])?;
    rig.received(0, tag, receive.map_err(cannot("receive"))?)?;
    rig.pass(0, 1, 100 << 10)?;
    let stray = rig[1].probe(Selector::any_source(0)).map_err(cannot("probe"))?;
    ensure!(stray.is_none(), "a message for the old incarnation reached the new one");
    Ok(())
}

pub(super) fn close(rig: &mut Rig) -> Verdict {
    for (from, to) in [(0, 1), (1, 0)] {
        rig.connect()?;
        let transfers = kinds(rig).map(|len| rig.start(from, to, len));
        let transfers = transfers.into_iter().collect::<Verdict<Vec<_>>>()?;
        let (never, time) = (rig.receive((from, to), 0, vec![])?, rig.options.patience / 2);
        rig.meanwhile(from, "a close", move |end| end.close(time))?.map_err(cannot("close"))?;
        rig.finish(transfers)?;
        ends_with(rig, to, never, &[PeerEnd::Closed])?;
    }
    Ok(())
}

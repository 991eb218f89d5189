//! Cases in which endpoints sleep, and their drivers must wake them.

use std::thread;
use std::time::{Duration, Instant};

use rerail_core::{LinkState, Message, PeerId, Selector};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::rig::{Rig, Verdict, cannot, ensure, intact, panicked, pattern};
use crate::{Endpoint, Request};

/// The engine's timers would hide a lost wake-up, so they run only while a link needs mending.
fn sleep_for<T: 'static>(
    end: &mut Endpoint,
    peer: PeerId,
    request: Request<T>,
    patience: Duration,
) -> Verdict<Vec<u8>> {
    use LinkState::{Carrying, Stalled, Standby};
    let began = Instant::now();
    while !end.is_complete(&request) {
        if end.links(peer).all(|link| matches!(link.state, Carrying | Standby | Stalled)) {
            end.sleep_without_timers(patience);
        } else {
            end.sleep(Some(patience));
        }
        ensure!(began.elapsed() < patience / 2, "a sleeping endpoint was not woken");
    }
    let done = end.wait(request);
    done.result.map(|_| done.buffer).map_err(cannot("complete a request"))
}

/// One end's half of the round trips. Some are large enough for the sender to wait for room.
fn rally(
    end: &mut Endpoint,
    peer: PeerId,
    serves: bool,
    rounds: u64,
    patience: Duration,
) -> Verdict {
    for tag in 0..2 * rounds {
        let len = if tag % 256 < 2 { 256 << 10 } else { 8 };
        if (tag % 2 == 0) == serves {
            let send = end.send(Message::new(peer, tag), pattern(tag, len));
            sleep_for(end, peer, send.map_err(cannot("send"))?, patience)?;
            // The answer then comes at all stages of falling asleep.
            (0..tag % 61 * 16).for_each(|_| std::hint::spin_loop());
        } else {
            let receive = end.receive(Selector::new(peer, tag), vec![0; len]);
            intact(tag, &sleep_for(end, peer, receive.map_err(cannot("receive"))?, patience)?)?;
        }
    }
    // The last message may need its sender.
    if !serves {
        end.drain(Some(patience / 2));
    }
    Ok(())
}

pub(super) fn sleeping(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.linger();
    let (rounds, patience) = (rig.options.messages as u64 / 10, rig.options.patience);
    let peers = [rig.peer(0, 1)?, rig.peer(1, 0)?];
    let [Some(server), Some(other), _] = &mut rig.ends else { unreachable!("they are connected") };
    thread::scope(|scope| {
        let answering = scope.spawn(|| rally(other, peers[1], false, rounds, patience));
        let served = rally(server, peers[0], true, rounds, patience);
        while served.is_ok() && !answering.is_finished() {
            server.sleep(Some(Duration::from_millis(1)));
        }
        served.and(answering.join().map_err(|panic| panicked(&*panic))?)
    })
}

/// Polls those of endpoints 0 and 1 whose descriptors become readable within `timeout`, and says which.
fn turn(rig: &mut Rig, timeout: Duration) -> [bool; 2] {
    let mut sources = [0, 1].map(|end| PollFd::new(&rig[end], PollFlags::IN));
    // An interrupted call finds nothing, which only costs a turn.
    let _ = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
    let readable = sources.map(|source| !source.revents().is_empty());
    (0..2).filter(|&end| readable[end]).for_each(|end| rig[end].poll());
    readable
}

pub(super) fn nesting(rig: &mut Rig) -> Verdict {
    const QUIET: Duration = Duration::from_millis(50);
    let patience = rig.options.patience;
    let settings = &mut rig.config.settings;
    // An endpoint soon has no timer, and nothing but a message wakes it.
    (settings.idle_timeout, settings.silence_timeout) = (QUIET / 5, patience * 2);

    rig.open(0)?;
    rig.open(1)?;
    for (from, len) in [(0, 8), (1, 8), (0, rig.longest() / 2)] {
        let (to, tag, began) = (1 - from, rig.next_tag(), Instant::now());
        let receive = rig[to].receive(Selector::any_source(tag), vec![0; len]);
        let receive = receive.map_err(cannot("receive"))?;
        rig[to].flush();
        while turn(rig, QUIET) != [false; 2] || rig[0].has_timer() || rig[1].has_timer() {
            ensure!(began.elapsed() < patience, "the descriptors of idle endpoints stay readable");
        }
        let send = rig.send((from, to), tag, pattern(tag, len))?;
        rig[from].flush();
        while !(rig[to].is_complete(&receive) && rig[from].is_complete(&send)) {
            let late = began.elapsed() > patience;
            ensure!(!late, "{}", rig.overdue("descriptors alone to bring a message"));
            turn(rig, QUIET);
        }
        rig.received(to, tag, receive)?;
    }
    Ok(())
}

//! Sends 8-byte messages between two endpoints, for a profiler: `hot_path RAIL WINDOW ROUNDS`.
//!
//! A round is a window of messages one way and one message back. Both ends take turns on one
//! thread, so no instruction is spent on waiting.

use std::error::Error;
use std::time::Duration;

use rerail_drivers::{Config, Endpoint, Envelope, Message, PeerId, Request, Selector};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const TAG: u64 = 1;

struct End {
    endpoint: Endpoint,
    peer: PeerId,
}

fn open(rail: &str) -> Outcome<Endpoint> {
    let mut config = Config::from_env()?;
    config.rails = vec![rail.parse()?];
    // Timers cost by the second, and a profiler makes a message take many times as long.
    config.settings.stall_timeout = Duration::from_secs(60);
    config.settings.probe_interval = Duration::from_secs(60);
    Ok(Endpoint::open(config)?)
}

/// Sends one message for each of `buffers`, and receives it there.
#[inline(never)]
fn pass(
    from: &mut End,
    to: &mut End,
    buffers: &mut [[u8; 8]],
    receives: &mut Vec<Request<Envelope>>,
) -> Outcome {
    let (selector, message) = (Selector::new(to.peer, TAG), Message::new(from.peer, TAG));
    for buffer in buffers.iter_mut() {
        // SAFETY: the buffer is left alone until its request has been waited for. After an error
        // no endpoint is polled again.
        receives.push(unsafe { to.endpoint.receive_raw(selector, buffer.as_mut_ptr(), 8) }?);
    }
    // Its length is not known to the compiler, as it would not be in a library.
    let bytes = std::hint::black_box(&b"8 bytes."[..]);
    for _ in 0..buffers.len() {
        from.endpoint.send_copy(message, bytes)?;
    }
    from.endpoint.flush();
    to.endpoint.poll();
    while receives.last().is_some_and(|last| !to.endpoint.is_complete(last)) {
        from.endpoint.poll();
        to.endpoint.poll();
    }
    for receive in receives.drain(..) {
        to.endpoint.wait(receive).result?;
    }
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [rail, window, rounds] = &arguments[..] else {
        return Err("usage: hot_path RAIL WINDOW ROUNDS".into());
    };
    let (mut buffers, mut receives) = (vec![[0; 8]; window.parse::<usize>()?.max(1)], Vec::new());
    let (mut near, mut far) = (open(rail)?, open(rail)?);
    let (to_far, to_near) = (near.add_peer(&far.card())?, far.add_peer(&near.card())?);
    let (mut near, mut far) =
        (End { endpoint: near, peer: to_far }, End { endpoint: far, peer: to_near });
    for _ in 0..rounds.parse::<u32>()? {
        pass(&mut near, &mut far, &mut buffers, &mut receives)?;
        pass(&mut far, &mut near, &mut buffers[..1], &mut receives)?;
    }
    assert!(buffers.iter().all(|buffer| buffer == b"8 bytes."), "a message came changed");
    Ok(())
}

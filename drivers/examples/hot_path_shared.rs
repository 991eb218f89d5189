//! As the example `hot_path`, through a [`SharedEndpoint`] with a progress thread:
//! `hot_path_shared RAIL WINDOW ROUNDS`.

use std::error::Error;

use rerail_drivers::{
    Config, Endpoint, Message, Outcome, PeerId, Piece, Selector, SharedEndpoint, Token,
};

const TAG: u64 = 1;

struct End {
    endpoint: SharedEndpoint,
    peer: PeerId,
}

/// Sends one message for each of `buffers`, and receives it there. Each call takes the lock.
#[inline(never)]
fn pass(from: &End, to: &End, buffers: &mut [[u8; 8]]) -> Result<(), Box<dyn Error>> {
    let (selector, message) = (Selector::new(to.peer, TAG), Message::new(from.peer, TAG));
    for (id, buffer) in (0..).zip(&mut *buffers) {
        let piece = Piece { start: buffer.as_mut_ptr(), len: buffer.len() };
        // SAFETY: the buffer is left alone until its token has come back. After an error it is
        // never freed.
        to.endpoint.with(|it| unsafe { it.start_receive(selector, &[piece], Token::from(id)) })?;
    }
    let bytes = std::hint::black_box(&b"8 bytes."[..]);
    for _ in 0..buffers.len() {
        from.endpoint.send_copy(message, bytes)?;
    }
    from.endpoint.with(Endpoint::flush);
    let mut left = buffers.len();
    loop {
        to.endpoint.with(|endpoint| {
            endpoint.poll();
            for done in endpoint.completions() {
                assert!(matches!(done.outcome, Outcome::Received(Ok(_))), "a receive failed");
                left -= 1;
            }
        });
        if left == 0 {
            return Ok(());
        }
        from.endpoint.with(Endpoint::poll);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [rail, window, rounds] = &arguments[..] else {
        return Err("usage: hot_path_shared RAIL WINDOW ROUNDS".into());
    };
    let buffers = vec![[0; 8]; window.parse::<usize>()?.max(1)].leak();
    let mut config = Config::from_env()?;
    config.rails = vec![rail.parse()?];
    let open = || SharedEndpoint::with_progress_thread(Endpoint::open(config.clone())?);
    let (near, far) = (open()?, open()?);
    let (to_far, to_near) = (near.add_peer(&far.card())?, far.add_peer(&near.card())?);
    let (near, far) = (End { endpoint: near, peer: to_far }, End { endpoint: far, peer: to_near });
    for _ in 0..rounds.parse::<u32>()? {
        pass(&near, &far, buffers)?;
        pass(&far, &near, &mut buffers[..1])?;
    }
    assert!(buffers.iter().all(|buffer| buffer == b"8 bytes."), "a message came changed");
    Ok(())
}

//! The rarer calls, in any order and with names that may be long gone. Whether one is refused does not matter.

use std::time::Duration;

use rerail_core::{Buffer, Claim, HostId, Message, Rail, RailId, ReceiveId, Selector, SendId};

use crate::pair::{End, IDENTITIES, header_of};

pub const KINDS: u8 = 22;

/// Every name that an end was ever given.
#[derive(Default)]
pub struct Names {
    pub sends: Vec<SendId>,
    pub receives: Vec<ReceiveId>,
    claims: Vec<Claim>,
    /// The end has handed back a frame that the engine had kept no room for.
    pub has_resent_unasked: bool,
}

fn recent<T: Copy>(names: &[T], age: u8) -> Option<T> {
    names.iter().rev().nth(usize::from(age)).or(names.first()).copied()
}

pub fn call(end: &mut End, index: usize, kind: u8, number: u8) {
    let End { engine, peer, names, inline, .. } = end;
    let (rail, whom) = (RailId(number % 2), (number < 2).then_some(*peer));
    let (len, timeout) = (50 * u64::from(number), Duration::from_millis(number.into()));
    let any = Selector::any_source(6).context(5);
    match kind {
        0 => _ = recent(&names.sends, number).map(|send| engine.cancel_send(send)),
        1 => _ = recent(&names.receives, number).map(|receive| engine.cancel_receive(receive)),
        2 => names.receives.extend(engine.receive(any, Buffer(len), len)),
        3 => _ = engine.probe(Selector::new(*peer, 6).context(5)),
        4 => names.claims.extend(engine.claim(any).ok().flatten().map(|(claim, _)| claim)),
        5 => {
            _ = recent(&names.claims, number)
                .map(|claim| engine.receive_claimed(claim, Buffer(len), len))
        }
        6 | 7 => {
            let Ok(own) = engine.add_peer(IDENTITIES[index], true) else { return };
            match (kind, number) {
                (7, 0) => _ = engine.remove_peer(own, timeout),
                _ => names.sends.extend(engine.send(
                    Message::new(own, 6).context(5),
                    Buffer(len),
                    len,
                )),
            }
        }
        8 => _ = engine.map_out(rail, whom),
        9 => _ = engine.map_in(rail, whom),
        10 => engine.suspend(timeout),
        11 | 12 => engine.resume(),
        13 if number == 0 => engine.remove_rail(rail),
        13 => _ = engine.set_rail(rail, Rail::default()),
        14 => _ = engine.remove_peer(*peer, timeout),
        15 => {
            *peer = engine.add_peer(IDENTITIES[1 - index], true).unwrap_or(*peer);
            let _ = engine.add_link(*peer, rail, rail);
        }
        16 => engine.announce(),
        18 => {
            let Some((frame, _)) = recent(inline, number / 2) else { return };
            let result = engine.resend(frame.connection, &header_of(&frame), Buffer(len), len);
            names.has_resent_unasked |= result.is_ok();
            names.sends.extend(result);
        }
        19 => _ = engine.set_host(*peer, HostId(number.into())),
        20 => engine.hurry(),
        21 => engine.economise(number < 2),
        _ => {
            engine.set_observing(number < 2);
            assert!(engine.dump().to_string().starts_with("end "));
        }
    }
}

//! What can be done to a pair of engines. The fuzz targets take the same steps.

use std::time::Duration;

use rerail_core::{Connection, Event, Fault, Methods, SendFlags};

use crate::calls;
use crate::pair::{Form, Packet, Pair};

/// Lengths on each side of the pair's thresholds.
pub const LENGTHS: [u64; 6] = [0, 5, 100, 101, 1500, 20_000];
pub const ADDENDS: [u64; 10] = [1, 2, 1000, 1 << 32, 2 << 32, (1 << 62) - 3, 1 << 63, !0, !9, !999];

/// A change to a packet.
#[derive(Clone, Debug)]
pub enum Damage {
    Byte(usize, u8),
    /// Adds to the 64-bit field this far from the end, which is where most fields line up.
    Field(usize, u64),
    Kind(u8),
    Flags(u8),
    Payload(usize),
    Cut(usize),
    Junk(Vec<u8>),
    OtherRail,
}

#[derive(Clone, Debug)]
pub enum Step {
    Run(usize),
    Wait(u64),
    Send(usize, u64, u8),
    Receive(usize, u64),
    Close(usize),
    /// One of the [`calls`].
    Call(usize, u8, u8),
    /// Changes the next packet, and delivers this much of it.
    Spoil(Damage, usize),
    /// Delivers an earlier packet again, changed, and numbered so that it is next on its link.
    Forge(usize, Vec<Damage>, usize),
    /// Reports an earlier event again.
    Repeat(usize, usize),
    /// Reports an event of some kind, for an epoch near a rail's current one.
    Invent(usize, usize, u8, u64),
}

fn spoil(packet: &mut Packet, damage: Damage) {
    let (len, bytes) = (packet.bytes.len(), &mut packet.bytes);
    match damage {
        Damage::Byte(at, byte) if len > 0 => bytes[at % len] = byte,
        Damage::Field(at, add) if len >= 8 * at => {
            let field = bytes[len - 8 * at..].first_chunk_mut().unwrap();
            *field = u64::from_le_bytes(*field).wrapping_add(add).to_le_bytes();
        }
        Damage::Kind(kind) if len > 0 => bytes[0] = kind,
        Damage::Flags(flags) if len > 1 => bytes[1] = flags,
        Damage::Payload(len) => packet.form = Form::Frame(len),
        Damage::Cut(at) => bytes.truncate(at % (len + 1)),
        Damage::Junk(junk) => drop(bytes.splice(len.min(6).., junk)),
        Damage::OtherRail => packet.rail.0 ^= 1,
        _ => {}
    }
}

fn renumber(pair: &Pair, packet: &mut Packet) {
    let end = &pair.ends[packet.to];
    let link = end.engine.links(end.peer).find(|link| link.local == packet.rail);
    if let (Form::Frame(_), Some(link), 6..) = (packet.form, link, packet.bytes.len()) {
        packet.bytes[2..4].copy_from_slice(&(link.frames_taken as u16).to_le_bytes());
        packet.bytes[4..6].copy_from_slice(&(link.frames_counted as u16).to_le_bytes());
    }
}

fn invent(current: Connection, kind: u8, number: u64) -> Event {
    let connection = Connection { epoch: current.epoch + number / 3, ..current };
    match kind {
        0 => Event::Sent(connection, u64::MAX / (number + 1)),
        1 => Event::Landed(connection),
        2 => Event::Moved(connection),
        3 => Event::Reached(connection),
        4 => Event::Failed(connection, Fault::Broken),
        5 => Event::Failed(connection, if number % 4 == 3 { Fault::Died } else { Fault::Refused }),
        _ => Event::Fenced(connection),
    }
}

fn take(pair: &mut Pair, step: Step) {
    match step {
        Step::Run(times) => pair.step(times),
        Step::Wait(nanos) => pair.wait(nanos),
        Step::Send(end, len, flags) => pair.send(end, len, SendFlags::from_bits_truncate(flags)),
        Step::Receive(end, len) => pair.receive(end, len),
        Step::Close(end) => pair.ends[end].engine.close_all(Duration::from_millis(700)),
        Step::Call(end, kind, number) => calls::call(&mut pair.ends[end], end, kind, number),
        Step::Spoil(damage, part) => {
            (0..2).for_each(|end| pair.turn(end));
            if let Some(mut packet) = pair.wire.pop_front() {
                spoil(&mut packet, damage);
                pair.deliver(&packet, part);
            }
        }
        Step::Forge(at, damages, part) => {
            let recent = &pair.history[pair.history.len().saturating_sub(24)..];
            let mut packet = recent[at % recent.len()].clone();
            damages.into_iter().for_each(|damage| spoil(&mut packet, damage));
            renumber(pair, &mut packet);
            pair.deliver(&packet, part);
        }
        Step::Repeat(end, at) => {
            let end = &mut pair.ends[end];
            end.engine.handle(end.events[at % end.events.len()]);
        }
        Step::Invent(end, rail, kind, number) => {
            let end = &mut pair.ends[end];
            end.engine.handle(invent(end.connections[rail].unwrap(), kind, number));
        }
    }
}

/// Takes the steps in the middle of a transfer, and checks that the engines can still be ended.
pub fn run(methods: [u8; 2], steps: impl IntoIterator<Item = Step>) {
    let mut pair = Pair::new(methods.map(Methods::from_bits_truncate));
    pair.send(0, 20_000, SendFlags::empty());
    pair.receive(1, 20_000);
    pair.step(24);
    assert!(pair.ends.iter().all(|end| end.connections.iter().all(Option::is_some)));
    steps.into_iter().for_each(|step| take(&mut pair, step));
    // Ending the peer walks all that the damage has left behind.
    pair.ends.iter_mut().for_each(|end| end.engine.close_all(Duration::ZERO));
    for _ in 0..4 {
        pair.wait(1_000_000_000);
        pair.step(2);
    }
    for end in &pair.ends {
        let usage = end.engine.usage();
        assert_eq!([usage.sends, usage.receives, usage.chunks, usage.regions], [0; 4]);
        assert_eq!((usage.inline_frames, usage.inline_bytes), (0, 0));
    }
}

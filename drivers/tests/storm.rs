//! Five endpoints, all to all, while their sockets are shut down at random. This is the only test of
//! its file, so every socket of the process is one of theirs.

mod common;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use common::{PATIENCE, TWO_RAILS, config, pattern};
use rerail_drivers::{
    Endpoint, Envelope, Layout, Message, PeerId, RailId, Request, Selector, SendFlags, Strided,
};

const ENDS: usize = 5;
const MESSAGES: u64 = 1500;

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Blocks that are packed, or long enough to move in place.
    fn layout(&mut self, len: usize) -> Strided {
        let block = [50, 5000, len][self.below(3)];
        Strided::new(vec![0; 2 * len + 1], 0, block, block + 7, len / block).unwrap()
    }
}

fn descriptors() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

/// Shuts down one descriptor, if it is a connection between loopback addresses.
fn break_a_connection(dice: &mut Dice) {
    let descriptors = descriptors();
    let path = format!("/proc/self/fd/{}", descriptors[dice.below(descriptors.len())]);
    let is_socket = std::fs::read_link(&path)
        .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"));
    if is_socket {
        // SAFETY: it is open, and only this thread closes descriptors.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(path[14..].parse().unwrap()) };
        let socket = socket2::SockRef::from(&socket);
        if socket
            .peer_addr()
            .ok()
            .and_then(|peer| peer.as_socket())
            .is_some_and(|peer| peer.ip().is_loopback())
        {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }
}

/// Whether the faults have hit each kind of frame that is sent again.
fn has_recovered_everything(ends: &[Endpoint]) -> bool {
    let taken = |name| {
        ends.iter().flat_map(Endpoint::detours).any(|(path, count)| path == name && count > 0)
    };
    ["envelope_returned", "chunk_returned", "reply_returned"].into_iter().all(taken)
}

#[test]
fn every_message_arrives_once_and_in_order_and_nothing_leaks() {
    let at_first = descriptors().len();
    let mut ends: Vec<_> = (0..ENDS).map(|_| Endpoint::open(config(TWO_RAILS)).unwrap()).collect();
    let cards: Vec<_> = ends.iter().map(Endpoint::card).collect();
    let peers: Vec<Vec<PeerId>> = ends
        .iter_mut()
        .map(|end| cards.iter().map(|card| end.add_peer(card).unwrap()).collect())
        .collect();
    let (mut dice, began) = (Dice(1), Instant::now());
    let mut unposted = VecDeque::new();
    let mut receives: VecDeque<(usize, u64, Request<Envelope, Strided>)> = VecDeque::new();
    let (mut sent, mut received, mut goal) = (0, 0, MESSAGES);
    while received < goal {
        assert!(
            began.elapsed() < 3 * PATIENCE,
            "stuck:\n{}",
            ends.iter().map(Endpoint::dump).collect::<String>()
        );
        let (from, to) = (dice.below(ENDS), dice.below(ENDS));
        match dice.below(16) {
            0..4 if sent < goal && sent < received + 40 => {
                let len = 5000 * [1, 2, 7, 40, 200][dice.below(5)];
                let mut buffer = dice.layout(len);
                buffer.unpack(0, &pattern(sent, len));
                let flags = [SendFlags::empty(), SendFlags::SYNCHRONOUS][dice.below(2)];
                drop(
                    ends[from]
                        .send(Message::new(peers[from][to], sent).flags(flags), buffer)
                        .unwrap(),
                );
                unposted.push_back((from, to, sent, len));
                sent += 1;
            }
            // Any tag will do, so only the order pairs a receive with its message.
            4..7 => {
                let Some((from, to, number, len)) = unposted.pop_front() else { continue };
                let selector = Selector::new(peers[to][from], 0).ignore(u64::MAX);
                receives.push_back((
                    to,
                    number,
                    ends[to].receive(selector, dice.layout(len)).unwrap(),
                ));
            }
            7 if dice.below(4) == 0 => break_a_connection(&mut dice),
            8 if dice.below(64) == 0 => {
                let rail = RailId(dice.below(2) as u8);
                ends[from]
                    .map_out(rail, None)
                    .and_then(|()| ends[from].map_in(rail, None))
                    .unwrap();
            }
            9 if dice.below(256) == 0 => {
                ends[from].suspend(Duration::ZERO);
                ends[from].resume(None).unwrap();
            }
            _ => ends[from].poll(),
        }
        while let Some((to, number, receive)) = receives.pop_front() {
            if !ends[to].is_complete(&receive) {
                receives.push_front((to, number, receive));
                break;
            }
            let done = ends[to].wait(receive);
            let mut bytes = vec![0; done.buffer.packed_len()];
            done.buffer.pack(0, &mut bytes);
            assert_eq!(done.result.map(|envelope| envelope.tag), Ok(number));
            assert!(bytes == pattern(number, bytes.len()), "message {number} arrived changed");
            received += 1;
            if received == goal && !has_recovered_everything(&ends) {
                goal += MESSAGES;
            }
        }
    }
    while ends
        .iter()
        .any(|end| end.buffers_held() > 0 || end.usage().messages + end.usage().chunks > 0)
    {
        assert!(
            began.elapsed() < 3 * PATIENCE,
            "left over:\n{}",
            ends.iter().map(Endpoint::dump).collect::<String>()
        );
        ends.iter_mut().for_each(Endpoint::poll);
    }
    drop(ends);
    assert_eq!(descriptors().len(), at_first);
}

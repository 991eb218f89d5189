//! Two recorded engines, joined by a link that takes no time.

use rerail_core::trace::{Recorder, Sink};
use rerail_core::{
    Action, Arrival, Buffer, Engine, Event, Growable, Identity, Instant, MAX_HEADER, MAX_HELLO,
    Message, PeerId, Post, Rail, RailId, Selector, Settings,
};

/// Every byte of every payload.
pub const PAYLOAD: u8 = 0xa7;

pub struct Pair<K: Sink> {
    /// The sender and the receiver.
    pub ends: [Recorder<Growable, K>; 2],
    pub peer: PeerId,
    /// What each end calls the connection.
    pub connections: [Option<rerail_core::Connection>; 2],
    now: u64,
}

impl<K: Sink> Pair<K> {
    /// `start` is given each end before its first call.
    pub fn new(mut start: impl FnMut(usize, &mut Recorder<Growable, K>)) -> Self {
        let mut ends = [0, 1].map(|side| {
            let identity = Identity { id: side as u64, incarnation: 1 };
            let mut end = Recorder::new(Engine::new(identity, Settings::default()).unwrap());
            start(side, &mut end);
            end.set_rail(RailId(0), Rail::default()).unwrap();
            end
        });
        let peer = ends[0].add_peer(Identity { id: 1, incarnation: 1 }, true).unwrap();
        ends[0].add_link(peer, RailId(0), RailId(0)).unwrap();
        Self { ends, peer, connections: [None; 2], now: 0 }
    }

    /// Passes messages of these tags and lengths. Their receives are posted first, or last if `late`.
    pub fn pass(&mut self, messages: &[(u64, u64)], data: Option<u64>, late: bool) {
        for receiving in [!late, late] {
            for (buffer, &(tag, len)) in (0..).map(Buffer).zip(messages) {
                if receiving {
                    self.ends[1].receive(Selector::any_source(tag), buffer, len).unwrap();
                } else {
                    let mut message = Message::new(self.peer, tag);
                    message.data = data;
                    self.ends[0].send(message, buffer, len).unwrap();
                }
            }
            self.settle();
        }
        assert_eq!((self.ends[0].usage().sends, self.ends[1].usage().receives), (0, 0));
    }

    pub fn settle(&mut self) {
        self.now += 10_000;
        for end in &mut self.ends {
            end.set_time(Instant::from_nanos(self.now));
            end.tick();
        }
        while self.turn(0) | self.turn(1) {}
    }

    fn turn(&mut self, side: usize) -> bool {
        let [near, far] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let mut worked = false;
        while let Some(action) = near.poll() {
            worked = true;
            if let Action::Connect { connection, .. } = action {
                let (mut hello, mut reply) = ([0; MAX_HELLO], [0; MAX_HELLO]);
                let len = near.hello(connection, &mut hello).unwrap();
                let accepted = far.accept(RailId(0), &hello[..len], &mut reply);
                assert!(near.answered(connection, &reply[..accepted.reply]));
                self.connections = [Some(connection), accepted.connection];
            }
        }
        while let Some(connection) = near.poll_ready() {
            let (mut bytes, there) = ([0; MAX_HEADER], self.connections[1 - side].unwrap());
            while let Some(Post::Send { number, header, payload }) =
                near.pull(connection, &mut bytes)
            {
                worked = true;
                let mut frame = bytes[..header].to_vec();
                frame.resize(header + payload.len as usize, PAYLOAD);
                near.handle(Event::Sent(connection, number));
                if let Arrival::Land { .. } = far.arrive(there, &frame, frame.len()) {
                    far.handle(Event::Landed(there));
                }
            }
        }
        worked
    }
}

/// The trace of both ends of a short exchange with every form of record. The receiver's begins
/// while it has a link, a posted receive and an unmatched message.
pub fn exchange() -> Vec<u8> {
    let writer = rerail_harness::trace::Writer::default();
    let mut pair = Pair::new(|side, end| {
        if side == 0 {
            writer.record(end, "sender");
        }
    });
    pair.pass(&[(1, 8)], None, false);
    let receive = pair.ends[1].receive(Selector::any_source(98), Buffer(9), 8).unwrap();
    pair.ends[0].send(Message::new(pair.peer, 99), Buffer(9), 8).unwrap();
    pair.settle();
    writer.record(&mut pair.ends[1], "receiver");
    assert!(pair.ends[1].cancel_receive(receive));
    pair.ends[1].receive(Selector::any_source(99), Buffer(9), 8).unwrap();
    pair.pass(&[(1, 8), (1, 8), (1, 8), (2, 300), (3, 100_000)], None, false);
    pair.pass(&[(4, 8), (4, 8), (4, 8)], Some(5), true);
    drop(pair);
    writer.bytes()
}

/// The trace of both ends, from a time when requests and messages are at many different stages.
pub fn mid_transfer() -> Vec<u8> {
    let mut pair = Pair::new(|_, _| {});
    pair.pass(&[(1, 8)], None, false);
    let messages = [(1, 8), (2, 100_000), (3, 300), (4, 3 << 20), (5, 8), (6, 50_000)];
    let receive = |pair: &mut Pair<_>, (tag, len)| {
        pair.ends[1].receive(Selector::any_source(tag), Buffer(tag), len).unwrap();
    };
    let send = |pair: &mut Pair<_>, (tag, len)| {
        pair.ends[0].send(Message::new(pair.peer, tag), Buffer(tag), len).unwrap();
    };
    [0, 1, 4].into_iter().for_each(|index| receive(&mut pair, messages[index]));
    messages[..4].iter().for_each(|&message| send(&mut pair, message));
    pair.turn(0);
    pair.turn(1);
    receive(&mut pair, messages[2]);
    messages[4..].iter().for_each(|&message| send(&mut pair, message));
    let writer = rerail_harness::trace::Writer::default();
    writer.record(&mut pair.ends[0], "sender");
    writer.record(&mut pair.ends[1], "receiver");
    [3, 5].into_iter().for_each(|index| receive(&mut pair, messages[index]));
    pair.settle();
    assert_eq!((pair.ends[0].usage().sends, pair.ends[1].usage().receives), (0, 0));
    drop(pair);
    writer.bytes()
}

//! Messages above 4 GiB. No payload is stored: the spans alone show that each byte moves once, to its place.

use rerail_core::{
    Action, Arrival, Buffer, Connection, Engine, Event, Fixed, Identity, MAX_HEADER, MAX_HELLO,
    Message, Methods, Post, Rail, RailId, RemoteKey, Selector, Settings, Span,
};

const RAIL: RailId = RailId(0);

struct Pair {
    engines: [Box<Engine<Fixed<2, 2, 64, 64>>>; 2],
    connections: [Option<Connection>; 2],
    /// The parts of the receive's buffer that were filled.
    filled: Vec<Span>,
    completed: Vec<Action>,
}

impl Pair {
    fn act(&mut self, end: usize, action: Action) {
        match action {
            Action::Connect { connection, .. } => {
                let (mut hello, mut reply) = ([0; MAX_HELLO], [0; MAX_HELLO]);
                let len = self.engines[end].hello(connection, &mut hello).unwrap();
                let accepted = self.engines[1 - end].accept(RAIL, &hello[..len], &mut reply);
                if self.engines[end].answered(connection, &reply[..accepted.reply]) {
                    self.connections[end] = Some(connection);
                    self.connections[1 - end] = accepted.connection;
                }
            }
            Action::Restart(connection, _) => self.engines[end].handle(Event::Fenced(connection)),
            Action::Sent(_) | Action::Received(_) => self.completed.push(action),
            _ => {}
        }
    }

    fn deliver(&mut self, end: usize, header: &[u8], payload: Span) {
        let (engine, connection) = (&mut self.engines[end], self.connections[end].unwrap());
        let len = header.len() + payload.len as usize;
        let mut frame = header.to_vec();
        frame.resize(len.min(64 << 10), 0);
        match engine.arrive(connection, &frame, len) {
            Arrival::Deliver { to, .. } | Arrival::Land { to, .. } => {
                assert_eq!((to.offset, to.len), (payload.offset, payload.len));
                self.filled.push(to);
                engine.handle(Event::Landed(connection));
            }
            arrival => assert_eq!((arrival, payload.len), (Arrival::Taken, 0)),
        }
    }

    /// Runs one end's loop, and says whether it did anything.
    fn turn(&mut self, end: usize) -> bool {
        let (mut bytes, mut events, mut worked) = ([0; MAX_HEADER], Vec::new(), false);
        self.engines[end].tick();
        while let Some(action) = self.engines[end].poll() {
            self.act(end, action);
            worked = true;
        }
        while let Some(connection) = self.connections[end]
            && let Some(post) = self.engines[end].pull(connection, &mut bytes)
        {
            let event = match post {
                Post::Send { number, header, payload } => {
                    self.deliver(1 - end, &bytes[..header], payload);
                    Event::Sent(connection, number)
                }
                Post::Write { number, header, from, .. } => {
                    self.filled.push(from);
                    self.deliver(1 - end, &bytes[..header], Span::default());
                    Event::Sent(connection, number)
                }
                Post::Read { read, to, .. } => {
                    self.filled.push(to);
                    Event::Read(connection, read)
                }
                Post::Expose { region, .. } => Event::Exposed(region, Some(RemoteKey::default())),
                post => panic!("unknown {post:?}"),
            };
            events.push(event);
            worked = true;
        }
        // Only a link that fills up gets a larger budget, and with it larger chunks.
        events.into_iter().for_each(|event| self.engines[end].handle(event));
        worked
    }
}

/// Sends one message over a rail, and returns the length of its longest piece.
fn transfer(rail: Rail, len: u64) -> u64 {
    let identity = |end: usize| Identity { id: end as u64, incarnation: 1 };
    let engines = [0, 1].map(|end| {
        let mut engine = Box::new(Engine::new(identity(end), Settings::default()).unwrap());
        engine.set_rail(RAIL, rail).unwrap();
        let peer = engine.add_peer(identity(1 - end), true).unwrap();
        engine.add_link(peer, RAIL, RAIL).unwrap();
        if end == 0 {
            engine.send(Message::new(peer, 0), Buffer(0), len).unwrap();
        } else {
            engine.receive(Selector::new(peer, 0), Buffer(1), len).unwrap();
        }
        engine
    });
    let mut pair =
        Pair { engines, connections: [None; 2], filled: Vec::new(), completed: Vec::new() };
    while pair.turn(0) | pair.turn(1) {}

    pair.completed.sort_by_key(|action| matches!(action, Action::Sent(_)));
    let [Action::Received(received), Action::Sent(sent)] = pair.completed[..] else {
        panic!("{:?}", pair.completed)
    };
    assert_eq!((received.result.map(|envelope| envelope.len), sent.result), (Ok(len), Ok(())));
    pair.filled.sort_by_key(|span| span.offset);
    let end =
        pair.filled.iter().try_fold(0, |end, span| (span.offset == end).then_some(end + span.len));
    assert_eq!(end, Some(len));
    pair.filled.iter().map(|span| span.len).max().unwrap()
}

#[test]
fn v3_a_message_above_4_gib_moves_exactly_within_the_limits_of_its_rail() {
    for methods in [Methods::empty(), Methods::PUT, Methods::GET] {
        for len in [(2 << 30) + 1, (4 << 30) + 1, 9 << 30] {
            let mut rail = Rail::default();
            rail.methods = methods;
            assert!(transfer(rail, len) > 100_000);
            (rail.max_frame, rail.max_rdma) = (100_000, 100_000);
            assert!(transfer(rail, len) <= 100_000);
        }
    }
}

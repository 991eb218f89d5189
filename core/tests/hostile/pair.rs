//! Two engines on two rails, with no payload. A buffer's name is its length, so spans can be checked.

use std::collections::VecDeque;

use rerail_core::{
    Action, Arrival, Buffer, CallError, Connection, Engine, Event, Fixed, Identity, InlineFrame,
    Instant, MAX_HEADER, MAX_HELLO, Message, Methods, PeerId, Post, Rail, RailId, RemoteKey,
    Selector, SendFlags, Settings, Span,
};

use crate::calls::Names;

const KEY: RemoteKey = RemoteKey { address: 1, key: 2 };
pub const IDENTITIES: [Identity; 2] =
    [Identity { id: 0x11, incarnation: 0x12 }, Identity { id: 0x21, incarnation: 0x22 }];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A dialler's hello, and the reply to it.
    Dial(Connection),
    Reply(Connection),
    /// A frame's header, with the length of its payload.
    Frame(usize),
}

#[derive(Clone, Debug)]
pub struct Packet {
    pub to: usize,
    pub rail: RailId,
    pub form: Form,
    pub bytes: Vec<u8>,
}

pub struct End {
    pub engine: Box<Engine<Fixed<4, 20, 8, 64>>>,
    pub peer: PeerId,
    /// The latest connection on each rail.
    pub connections: [Option<Connection>; 2],
    /// The events that its posts and actions have called for, and how many of them it has had.
    pub events: Vec<Event>,
    handled: usize,
    pub names: Names,
    /// Every inline frame that it has sent, with the length of its payload.
    pub inline: Vec<(InlineFrame, u64)>,
}

pub struct Pair {
    pub ends: [End; 2],
    pub wire: VecDeque<Packet>,
    /// All that was ever sent.
    pub history: Vec<Packet>,
    now: u64,
}

#[track_caller]
fn check(span: Span) {
    let inside = span.offset.checked_add(span.len).is_some_and(|end| end <= span.buffer.0);
    assert!(span.len == 0 || inside, "{span:?} is outside its buffer");
}

pub fn header_of(frame: &InlineFrame) -> Vec<u8> {
    let mut header = vec![0; frame.header_len()];
    frame.write_header(&mut header);
    header
}

impl End {
    fn new(end: usize, methods: [Methods; 2]) -> Self {
        let mut settings = Settings::default();
        (settings.eager_limit, settings.leading_bytes) = (100, 10);
        (settings.chunk_size, settings.flight_limit) = (1000, 2000);
        let mut engine = Box::new(Engine::new(IDENTITIES[end], settings).unwrap());
        engine.add_context(5).unwrap();
        let peer = engine.add_peer(IDENTITIES[1 - end], true).unwrap();
        for (id, methods) in [RailId(0), RailId(1)].into_iter().zip(methods) {
            let mut rail = Rail::default();
            (rail.methods, rail.window) = (methods, 16);
            engine.set_rail(id, rail).unwrap();
            engine.add_link(peer, id, id).unwrap();
        }
        Self {
            engine,
            peer,
            connections: [None; 2],
            events: Vec::new(),
            handled: 0,
            names: Names::default(),
            inline: Vec::new(),
        }
    }

    /// Hands back the inline frames that a connection has lost. The table must have room for them.
    fn hand_back(&mut self, connection: Connection, acked: u64) {
        for (frame, len) in self.inline.iter().rev() {
            if frame.connection == connection && frame.number >= acked {
                let result = self.engine.resend(connection, &header_of(frame), Buffer(*len), *len);
                assert!(
                    !matches!(result, Err(CallError::Full(_))) || self.names.has_resent_unasked
                );
                self.names.sends.extend(result);
            }
        }
    }
}

impl Pair {
    pub fn new(methods: [Methods; 2]) -> Self {
        let ends = [0, 1].map(|end| End::new(end, methods));
        Self { ends, wire: VecDeque::new(), history: Vec::new(), now: 0 }
    }

    /// Sends a message, if the engine takes it. One that is copied goes inline if it can.
    pub fn send(&mut self, from: usize, len: u64, flags: SendFlags) {
        let End { engine, peer, names, inline, .. } = &mut self.ends[from];
        let message = Message::new(*peer, 6).context(5).data(7).flags(flags);
        let keep = |frame: &InlineFrame| {
            inline.push((*frame, len));
            true
        };
        if flags.contains(SendFlags::COPIED) && engine.send_inline(message, len, keep) {
            let (frame, _) = inline[inline.len() - 1];
            let rail = engine.link(frame.connection.link).unwrap().local;
            self.emit(from, rail, Form::Frame(len as usize), &header_of(&frame));
        } else {
            names.sends.extend(engine.send(message, Buffer(len), len));
        }
    }

    pub fn receive(&mut self, at: usize, capacity: u64) {
        let End { engine, peer, names, .. } = &mut self.ends[at];
        names.receives.extend(engine.receive(
            Selector::new(*peer, 6).context(5),
            Buffer(capacity),
            capacity,
        ));
    }

    pub fn wait(&mut self, nanos: u64) {
        self.now += nanos;
        self.ends.iter_mut().for_each(|end| end.engine.set_time(Instant::from_nanos(self.now)));
    }

    fn emit(&mut self, from: usize, rail: RailId, form: Form, bytes: &[u8]) {
        let packet = Packet { to: 1 - from, rail, form, bytes: bytes.to_vec() };
        self.history.push(packet.clone());
        self.wire.push_back(packet);
    }

    /// Runs both loops once, and delivers one packet, this many times.
    pub fn step(&mut self, times: usize) {
        for _ in 0..times {
            (0..2).for_each(|end| self.turn(end));
            if let Some(packet) = self.wire.pop_front() {
                self.deliver(&packet, usize::MAX);
            }
        }
    }

    pub fn turn(&mut self, index: usize) {
        let end = &mut self.ends[index];
        end.events[end.handled..].iter().for_each(|&event| end.engine.handle(event));
        end.handled = end.events.len();
        end.engine.tick();
        while let Some(action) = self.ends[index].engine.poll() {
            let (end, mut hello) = (&mut self.ends[index], [0; MAX_HELLO]);
            match action {
                Action::Copy { to, .. } => check(to),
                Action::Move { from, to } => [from, to].into_iter().for_each(check),
                Action::Restart(connection, _) => end.events.push(Event::Fenced(connection)),
                Action::Resend { connection, acked } => end.hand_back(connection, acked),
                Action::Connect { connection, local, .. } => {
                    let len = end.engine.hello(connection, &mut hello).unwrap();
                    self.emit(index, local, Form::Dial(connection), &hello[..len]);
                }
                _ => {}
            }
        }
        while let Some(connection) = self.ends[index].engine.poll_ready() {
            while self.pull(index, connection).is_some() {}
        }
    }

    fn pull(&mut self, index: usize, connection: Connection) -> Option<()> {
        let (end, mut bytes) = (&mut self.ends[index], [0; MAX_HEADER]);
        let (span, event, frame) = match end.engine.pull(connection, &mut bytes)? {
            Post::Send { number, header, payload } => {
                (payload, Event::Sent(connection, number), Some((header, payload.len as usize)))
            }
            Post::Write { number, header, from, .. } => {
                (from, Event::Sent(connection, number), Some((header, 0)))
            }
            Post::Read { read, to, .. } => (to, Event::Read(connection, read), None),
            Post::Expose { region, span, .. } => (span, Event::Exposed(region, Some(KEY)), None),
            post => panic!("unknown {post:?}"),
        };
        check(span);
        end.events.push(event);
        let rail = end.engine.link(connection.link).unwrap().local;
        if let Some((header, payload)) = frame {
            self.emit(index, rail, Form::Frame(payload), &bytes[..header]);
        }
        Some(())
    }

    /// Delivers a packet. Of a frame, only the first `part` bytes have come.
    pub fn deliver(&mut self, packet: &Packet, part: usize) {
        let End { engine, connections, .. } = &mut self.ends[packet.to];
        let current = &mut connections[usize::from(packet.rail.0)];
        match (packet.form, *current) {
            (Form::Dial(dial), _) => {
                let mut reply = [0; MAX_HELLO];
                let accepted = engine.accept(packet.rail, &packet.bytes, &mut reply);
                *current = accepted.connection.or(*current);
                self.emit(packet.to, packet.rail, Form::Reply(dial), &reply[..accepted.reply]);
            }
            (Form::Reply(dial), _) => {
                *current = engine.answered(dial, &packet.bytes).then_some(dial).or(*current);
            }
            (Form::Frame(payload), Some(connection)) => {
                let (mut frame, len) = (packet.bytes.clone(), packet.bytes.len() + payload);
                frame.resize(len.min(part), 0);
                // Only the second end tries the inlet first.
                let inlet = engine.inlet(connection).filter(|_| part >= len && packet.to == 1);
                if let Some(delivered) = inlet.and_then(|mut inlet| inlet.deliver(&frame)) {
                    assert_eq!(delivered.to.len, delivered.payload.len() as u64);
                    return check(delivered.to);
                }
                match engine.arrive(connection, &frame, len) {
                    Arrival::Deliver { header, to } | Arrival::Land { header, to } => {
                        check(to);
                        assert!(header <= frame.len() && to.len as usize <= len - header);
                        if part >= len {
                            engine.handle(Event::Landed(connection));
                        }
                    }
                    Arrival::Stash { header, stash } => {
                        assert!(len - header <= 100 && stash.index() < 64);
                    }
                    _ => {}
                }
            }
            (Form::Frame(_), None) => {}
        }
    }
}

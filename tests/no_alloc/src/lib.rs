//! Two engines on the stack pass a message through a link made of function calls.
//!
//! This static library has no `#[global_allocator]`, so it does not build if anything in it needs
//! `alloc`. It has a panic handler of its own, so it does not build if anything needs `std`.

#![no_std]

use rerail_core::{
    Action, Arrival, Buffer, Connection, Engine, Event, Fixed, Identity, Instant, MAX_HEADER,
    MAX_HELLO, Message, Post, Rail, RailId, Selector, Settings, Span,
};

/// Above the eager limit, so that it goes by rendezvous.
const LEN: usize = 50_000;
const RAIL: RailId = RailId(0);
const TAG: u64 = 7;

struct End {
    engine: Engine<Fixed<1, 1, 8, 8>>,
    /// The buffer of its one request.
    memory: [u8; LEN],
    connection: Option<Connection>,
    succeeded: bool,
}

impl End {
    fn new(id: u64, memory: [u8; LEN]) -> Option<Self> {
        let mut engine = Engine::new(Identity { id, incarnation: 1 }, Settings::default()).ok()?;
        engine.set_rail(RAIL, Rail::default()).ok()?;
        Some(Self { engine, memory, connection: None, succeeded: false })
    }

    /// One turn of the event loop. Whatever leaves arrives at `far` at once.
    fn turn(&mut self, far: &mut Self, now: Instant) -> Option<()> {
        self.engine.set_time(now);
        self.engine.tick();
        while let Some(action) = self.engine.poll() {
            match action {
                Action::Connect { connection, .. } => self.dial(far, connection)?,
                Action::Restart(connection, _) => self.engine.handle(Event::Fenced(connection)),
                Action::Sent(sent) => self.succeeded = sent.result.is_ok(),
                Action::Received(received) => self.succeeded = received.result.is_ok(),
                _ => {}
            }
        }
        while let Some(connection) = self.engine.poll_ready() {
            let mut frame = [0; MAX_HEADER + LEN];
            while let Some(post) = self.engine.pull(connection, frame.first_chunk_mut()?) {
                let Post::Send { number, header, payload } = post else { return None };
                let payload = self.bytes(payload);
                let frame = &mut frame[..header + payload.len()];
                frame[header..].copy_from_slice(payload);
                far.take(frame)?;
                self.engine.handle(Event::Sent(connection, number));
            }
        }
        Some(())
    }

    fn dial(&mut self, far: &mut Self, connection: Connection) -> Option<()> {
        let (mut hello, mut reply) = ([0; MAX_HELLO], [0; MAX_HELLO]);
        let len = self.engine.hello(connection, &mut hello)?;
        let accepted = far.engine.accept(RAIL, &hello[..len], &mut reply);
        if self.engine.answered(connection, &reply[..accepted.reply]) {
            (self.connection, far.connection) = (Some(connection), accepted.connection);
        }
        Some(())
    }

    fn take(&mut self, frame: &[u8]) -> Option<()> {
        let connection = self.connection?;
        let arrival = self.engine.arrive(connection, frame, frame.len());
        if let Arrival::Deliver { header, to } | Arrival::Land { header, to } = arrival {
            self.bytes(to).copy_from_slice(&frame[header..][..to.len as usize]);
        }
        if let Arrival::Land { .. } = arrival {
            self.engine.handle(Event::Landed(connection));
        }
        Some(())
    }

    fn bytes(&mut self, span: Span) -> &mut [u8] {
        &mut self.memory[span.offset as usize..][..span.len as usize]
    }
}

fn exchange() -> Option<bool> {
    let mut sender = End::new(1, core::array::from_fn(|index| (index % 251) as u8))?;
    let mut receiver = End::new(2, [0; LEN])?;
    let peer = sender.engine.add_peer(receiver.engine.identity(), true).ok()?;
    sender.engine.add_link(peer, RAIL, RAIL).ok()?;
    receiver.engine.receive(Selector::any_source(TAG), Buffer(0), LEN as u64).ok()?;
    sender.engine.send(Message::new(peer, TAG), Buffer(0), LEN as u64).ok()?;
    for step in 0..1000 {
        let now = Instant::from_nanos(step * 100_000);
        sender.turn(&mut receiver, now)?;
        receiver.turn(&mut sender, now)?;
    }
    Some(sender.succeeded && receiver.succeeded && sender.memory == receiver.memory)
}

/// Whether both requests succeeded and the message arrived intact.
#[unsafe(no_mangle)]
pub extern "C" fn rerail_exchange() -> bool {
    exchange().unwrap_or(false)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

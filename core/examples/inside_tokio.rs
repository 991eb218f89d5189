//! The bare core, driven by tokio's sockets and timers.
//!
//! The main task turns both engines, and one more serves each socket. The receiver breaks a socket in the
//! middle of a message, which still arrives. No hello is authenticated here.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rerail_core::{
    Action, Arrival, Buffer, Connection, Engine, Event, Fault, Fixed, Identity, Instant,
    MAX_HEADER, MAX_HELLO, Message, Post, Rail, RailId, Selector, Settings, Span,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{self, sleep_until, timeout};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const MAX_FRAME: u32 = 64 << 10;
const LEN: usize = 4 << 20;

/// What other tasks tell an engine. A number names a socket.
enum Input {
    Caller(RailId, TcpStream),
    Bytes(u64, Vec<u8>),
    Broken(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Called(RailId),
    Dialled(Connection),
    Up(Connection),
}

/// Dropping it ends its task. The engine's credits bound what is in the channels.
struct Socket {
    stage: Stage,
    outgoing: UnboundedSender<Vec<u8>>,
}

impl Socket {
    fn connection(&self) -> Option<Connection> {
        match self.stage {
            Stage::Called(_) => None,
            Stage::Dialled(connection) | Stage::Up(connection) => Some(connection),
        }
    }
}

/// Moves hellos and frames, each after its length, between a stream and two channels.
async fn serve(
    number: u64,
    mut stream: TcpStream,
    mut outgoing: UnboundedReceiver<Vec<u8>>,
    inputs: &UnboundedSender<Input>,
) -> Outcome {
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    let read = async {
        while let len @ ..=MAX_FRAME = reader.read_u32_le().await? {
            let mut bytes = vec![0; len as usize];
            reader.read_exact(&mut bytes).await?;
            inputs.send(Input::Bytes(number, bytes))?;
        }
        Err("a frame is too long".into())
    };
    let write = async {
        while let Some(bytes) = outgoing.recv().await {
            writer.write_all(&[&(bytes.len() as u32).to_le_bytes(), &*bytes].concat()).await?;
        }
        Ok(())
    };
    tokio::select! { outcome = read => outcome, outcome = write => outcome }
}

struct End {
    engine: Engine<Fixed<1, 2, 64, 8>>,
    began: time::Instant,
    inputs: (UnboundedSender<Input>, UnboundedReceiver<Input>),
    sockets: HashMap<u64, Socket>,
    opened: u64,
    /// Where the peer listens, by its rail.
    addresses: Vec<SocketAddr>,
    /// The buffer of its only request. With more, `Span::buffer` says which is meant.
    memory: Vec<u8>,
    stashes: [Vec<u8>; 8],
    done: bool,
    /// It breaks the socket that brings the first chunk from beyond this offset.
    break_at: Option<u64>,
}

impl End {
    fn new(id: u64, listens: bool, memory: Vec<u8>) -> Outcome<Self> {
        let (mut settings, mut rail) = (Settings::default(), Rail::default());
        (settings.listens, rail.max_frame) = (listens, MAX_FRAME);
        let mut engine = Engine::new(Identity { id, incarnation: 1 }, settings)?;
        (0..2).try_for_each(|id| engine.set_rail(RailId(id), rail))?;
        let (began, inputs) = (time::Instant::now(), unbounded_channel());
        let (sockets, opened, addresses, stashes, done, break_at) = Default::default();
        Ok(Self {
            engine,
            began,
            inputs,
            sockets,
            opened,
            addresses,
            memory,
            stashes,
            done,
            break_at,
        })
    }

    async fn listen(&self, rail: RailId) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(SocketAddr::from(([127, 0, 0, 1 + rail.0], 0))).await?;
        let (address, inputs) = (listener.local_addr()?, self.inputs.0.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = inputs.send(Input::Caller(rail, stream));
            }
        });
        Ok(address)
    }

    fn open(
        &mut self,
        stage: Stage,
        stream: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) -> &Socket {
        self.opened += 1;
        let (number, inputs) = (self.opened, self.inputs.0.clone());
        let (outgoing, queue) = unbounded_channel();
        tokio::spawn(async move {
            if let Ok(stream) = stream.await {
                let _ = serve(number, stream, queue, &inputs).await;
            }
            let _ = inputs.send(Input::Broken(number));
        });
        self.sockets.entry(number).or_insert(Socket { stage, outgoing })
    }

    fn fill(memory: &mut [u8], to: Span, bytes: &[u8]) {
        let len = to.len as usize;
        memory[to.offset as usize..][..len].copy_from_slice(&bytes[..len]);
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Caller(rail, stream) => _ = self.open(Stage::Called(rail), async { Ok(stream) }),
            Input::Bytes(number, bytes) => self.take_bytes(number, &bytes),
            Input::Broken(number) => {
                if let Some(connection) =
                    self.sockets.remove(&number).and_then(|it| it.connection())
                {
                    self.engine.handle(Event::Failed(connection, Fault::Broken));
                }
            }
        }
    }

    fn take_bytes(&mut self, number: u64, bytes: &[u8]) {
        let Some(socket) = self.sockets.get_mut(&number) else { return };
        match socket.stage {
            Stage::Called(rail) => {
                let mut reply = [0; MAX_HELLO];
                let accepted = self.engine.accept(rail, bytes, &mut reply);
                let _ = socket.outgoing.send(reply[..accepted.reply].into());
                match accepted.connection {
                    Some(connection) => socket.stage = Stage::Up(connection),
                    None => _ = self.sockets.remove(&number),
                }
            }
            Stage::Dialled(connection) => {
                if self.engine.answered(connection, bytes) {
                    socket.stage = Stage::Up(connection);
                }
            }
            Stage::Up(connection) => match self.engine.arrive(connection, bytes, bytes.len()) {
                Arrival::Deliver { header, to } => {
                    Self::fill(&mut self.memory, to, &bytes[header..])
                }
                Arrival::Stash { header, stash } => {
                    self.stashes[stash.index()] = bytes[header..].into()
                }
                Arrival::Land { to, .. }
                    if self.break_at.take_if(|at| to.offset > *at).is_some() =>
                {
                    self.take(Input::Broken(number));
                }
                Arrival::Land { header, to } => {
                    Self::fill(&mut self.memory, to, &bytes[header..]);
                    self.engine.handle(Event::Landed(connection));
                }
                Arrival::Taken | Arrival::Incomplete | Arrival::Dead => {}
            },
        }
    }

    fn act(&mut self, action: Action) -> Outcome {
        match action {
            Action::Connect { connection, remote, .. } => {
                let (address, mut hello) = (self.addresses[usize::from(remote.0)], [0; MAX_HELLO]);
                if let Some(len) = self.engine.hello(connection, &mut hello) {
                    let socket = self.open(Stage::Dialled(connection), TcpStream::connect(address));
                    let _ = socket.outgoing.send(hello[..len].into());
                }
            }
            Action::Restart(connection, _) => {
                // Tasks see only copies, so to forget a socket is to fence it.
                self.sockets.retain(|_, socket| socket.connection() != Some(connection));
                self.engine.handle(Event::Fenced(connection));
            }
            Action::Copy { from, to } => {
                Self::fill(&mut self.memory, to, &self.stashes[from.index()])
            }
            Action::Sent(send) => self.done = send.result.map(|()| true)?,
            Action::Received(receive) => self.done = receive.result.map(|_| true)?,
            _ => {}
        }
        Ok(())
    }

    fn pull(&mut self, connection: Connection) {
        let socket = self.sockets.values().find(|socket| socket.stage == Stage::Up(connection));
        let mut bytes = [0; MAX_HEADER];
        while let Some(socket) = socket
            && let Some(Post::Send { number, header, payload }) =
                self.engine.pull(connection, &mut bytes)
        {
            let payload = &self.memory[payload.offset as usize..][..payload.len as usize];
            let _ = socket.outgoing.send([&bytes[..header], payload].concat());
            self.engine.handle(Event::Sent(connection, number));
        }
    }

    /// Runs the engine's output dry.
    fn carry_out(&mut self) -> Outcome {
        loop {
            while let Some(action) = self.engine.poll() {
                self.act(action)?;
            }
            let Some(connection) = self.engine.poll_ready() else { return Ok(()) };
            self.pull(connection);
        }
    }

    /// Sleeps until there is input or a deadline, and deals with it. Cancelling it loses nothing.
    async fn turn(&mut self) -> Outcome {
        let due =
            self.engine.deadline().map(|due| self.began + Duration::from_nanos(due.as_nanos()));
        let mut input = tokio::select! {
            input = self.inputs.1.recv() => input,
            () = sleep_until(due.unwrap_or(self.began)), if due.is_some() => None,
        };
        self.engine.set_time(Instant::from_nanos(self.began.elapsed().as_nanos() as u64));
        while let Some(next) = input.take().or_else(|| self.inputs.1.try_recv().ok()) {
            self.take(next);
        }
        self.engine.tick();
        self.carry_out()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    // The sender does not listen, so only it dials.
    let mut sender = End::new(1, false, (0..LEN).map(|at| (at % 251) as u8).collect())?;
    let mut receiver = End::new(2, true, vec![0; LEN])?;
    let peer = sender.engine.add_peer(receiver.engine.identity(), true)?;
    for rail in [RailId(0), RailId(1)] {
        sender.addresses.push(receiver.listen(rail).await?);
        sender.engine.add_link(peer, rail, rail)?;
    }
    sender.engine.send(Message::new(peer, 7), Buffer(0), LEN as u64)?;
    receiver.engine.receive(Selector::any_source(7), Buffer(0), LEN as u64)?;
    receiver.break_at = Some(LEN as u64 / 2);
    sender.carry_out()?;

    // Each end goes on answering until the other is done too.
    let transfer = async {
        while !(sender.done && receiver.done) {
            tokio::select! { turn = sender.turn() => turn?, turn = receiver.turn() => turn? }
        }
        Outcome::Ok(())
    };
    timeout(Duration::from_secs(60), transfer).await??;

    let resent: u64 = sender.engine.links(peer).map(|link| link.counters.bytes_resent).sum();
    assert!(receiver.memory == sender.memory, "the message arrived changed");
    assert!(resent > 0, "the break lost nothing");
    println!("{LEN} bytes arrived, and {resent} of them were sent again");
    Ok(())
}

//! The end of the bootstrap that listens.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rerail_drivers::{Config, JobKey, PeerId};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromZeros, IntoBytes};

use super::invitation::invitation;
use super::owner::is_own_user;
use super::protocol::{Greeting, Greetings, Purpose, Reply, Request, Sender, add_peer};
use crate::command::end::{End, Outbox};
use crate::command::key::Trust;
use crate::command::terminal::note;

/// Beyond this many pending connections the oldest is dropped, so silent ones cannot fill the port.
const MOST_PENDING: usize = 128;
/// The server pauses this long after a failed `accept`, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

enum Arrival {
    Accepted(Box<Client>),
    /// The text says what is wrong with the client, as in "it has no job key".
    Refused(SocketAddr, &'static str),
}

/// Listens at `address`, and has an endpoint with this `config` take that port over from [`listen`].
pub fn bind(address: SocketAddr, config: &mut Config) -> anyhow::Result<TcpListener> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen at {address}"))?;
    listener.set_nonblocking(true)?;
    config.tcp_address = Some(listener.local_addr()?);
    Ok(listener)
}

/// Waits for one client that it can `trust`, until the peer timeout has passed. The rails then
/// listen on the same port, so a firewall need admit no other.
pub fn listen(
    end: &mut End,
    listener: TcpListener,
    purpose: Purpose,
    trust: Trust,
) -> anyhow::Result<PeerId> {
    let deadline = Instant::now() + end.peer_timeout;
    let address = listener.local_addr()?;
    note(format_args!("listening at {address}"));
    if let Trust::NewKey(key) = &trust {
        note(invitation(&listener, &end.endpoint, purpose, key)?);
    }
    let key = trust.key().unwrap_or_default();
    let server = Server { listener, trust, purpose };
    let arrivals = end.spawn_worker("listener", |outbox| {
        outbox.post(Arrival::Accepted(server.run(outbox).into()))
    })?;

    let (client, _) = purpose.names();
    let mut stranger = None;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        end.sleep(Some(left))?;
        for arrival in arrivals.try_iter() {
            match arrival {
                Arrival::Accepted(client) => return welcome(end, &key, *client),
                Arrival::Refused(from, why) => {
                    if stranger.replace((from.ip(), why)) != Some((from.ip(), why)) {
                        note(format_args!("refused a {client} at {from}: {why}; still waiting"));
                    }
                }
            }
        }
    }
    let nobody = format!("no {client} appeared at {address} within {:?}", end.peer_timeout);
    match stranger {
        Some((from, why)) => bail!("{nobody}, except one at {from}: {why}"),
        None => bail!(nobody),
    }
}

/// A client that has proved itself, and waits for our card.
struct Client {
    stream: TcpStream,
    greetings: Greetings,
    card: Vec<u8>,
}

/// Moves the rails to the port that the client has called, and gives it their card.
fn welcome(end: &mut End, key: &JobKey, mut client: Client) -> anyhow::Result<PeerId> {
    end.endpoint.suspend(Duration::ZERO);
    end.endpoint.resume(None)?;
    let (card, called) = (end.endpoint.card().to_vec(), client.stream.local_addr()?.ip());
    let reply: Reply = [client.greetings.seal(key, Sender::Server, &card, called); _];
    // The reply fits any socket's buffer.
    client.stream.write_all(reply.as_bytes()).context("cannot answer the other end")?;
    add_peer(&mut end.endpoint, &client.card, None)
}

/// A connection that has been greeted, and has not sent its whole request.
struct Pending {
    stream: TcpStream,
    address: SocketAddr,
    greeting: Greeting,
    request: Request,
    received: usize,
}

struct Server {
    listener: TcpListener,
    trust: Trust,
    purpose: Purpose,
}

impl Server {
    /// Returns the first client that it trusts. The port is free by then.
    fn run(self, outbox: &Outbox<Arrival>) -> Client {
        let mut connections = VecDeque::<Pending>::new();
        loop {
            let streams =
                connections.iter().map(|pending| PollFd::new(&pending.stream, PollFlags::IN));
            let mut watched: Vec<_> =
                streams.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            // An interrupted wait costs only an extra round, as nothing below blocks.
            let _ = rustix::event::poll(&mut watched, None);

            for _ in 0..connections.len() {
                let Some(mut pending) = connections.pop_front() else { break };
                match self.serve(&mut pending, outbox) {
                    Ok(Some((greetings, card))) => {
                        return Client { stream: pending.stream, greetings, card };
                    }
                    failure if would_block(&failure) => connections.push_back(pending),
                    _ => {}
                }
            }
            match self.greet() {
                Ok(pending) => connections.push_back(pending),
                failure if would_block(&failure) => {}
                Err(_) => thread::sleep(ACCEPT_PAUSE),
            }
            if connections.len() > MOST_PENDING {
                connections.pop_front();
            }
        }
    }

    fn greet(&self) -> io::Result<Pending> {
        let (mut stream, address) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        let greeting = Greeting::new(self.purpose)?;
        // The greeting fits any socket's buffer. If the client has left, the first read says so.
        let _ = stream.write_all(greeting.as_bytes());
        Ok(Pending { stream, address, greeting, request: Request::new_zeroed(), received: 0 })
    }

    /// Reads a request, and returns the client's card unless it refuses that. Any outcome but `WouldBlock` is final.
    fn serve(
        &self,
        pending: &mut Pending,
        outbox: &Outbox<Arrival>,
    ) -> io::Result<Option<(Greetings, Vec<u8>)>> {
        let Pending { stream, address, greeting, request, received } = pending;
        while *received < size_of::<Request>() {
            match stream.read(&mut request.as_mut_bytes()[*received..])? {
                0 => return Ok(None),
                more => *received += more,
            }
        }
        if greeting.mismatch(&request.greeting).is_some() {
            return Ok(None);
        }
        if !request.is_intact(*greeting) {
            // A client tries again when the server hangs up.
            outbox.post(Arrival::Refused(*address, "its bytes were damaged on the way"));
            return Ok(None);
        }
        let greetings = Greetings { server: *greeting, client: request.greeting };
        let open = |key| greetings.open(&key, Sender::Client, &request.card);
        let why = match open(self.trust.key().unwrap_or_default()) {
            Some(_) if matches!(self.trust, Trust::OwnUser) && !is_own_user(stream) => {
                "it does not belong to this user, and there is no job key"
            }
            Some((card, _)) => return Ok(Some((greetings, card))),
            None if open(JobKey::default()).is_some() => "it has no job key",
            None => "it has another job key",
        };
        outbox.post(Arrival::Refused(*address, why));
        stream.write_all(Reply::new_zeroed().as_bytes()).map(|()| None)
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

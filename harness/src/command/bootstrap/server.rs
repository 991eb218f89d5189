//! The end of the bootstrap that listens.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rerail_drivers::{JobKey, PeerId};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromZeros, IntoBytes};

use super::invitation::invitation;
use super::owner::is_own_user;
use super::protocol::{Greeting, Greetings, Purpose, Request, SignedCard, add_peer, status};
use crate::command::end::{End, Outbox};
use crate::command::key::Trust;
use crate::command::terminal::note;

/// Beyond this many pending connections the oldest is dropped, so silent ones cannot fill the port.
const MOST_PENDING: usize = 128;
/// The server pauses this long after a failed `accept`, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

enum Arrival {
    Accepted([u8; 64]),
    /// The text says what is wrong with the client, as in "it has no job key".
    Refused(SocketAddr, &'static str),
}

/// Waits at `address` for one client that it can `trust`, until the peer timeout has passed.
/// The port stays open afterwards, to answer that client again and to turn others away.
pub fn listen(
    end: &mut End,
    address: SocketAddr,
    purpose: Purpose,
    trust: Trust,
) -> anyhow::Result<PeerId> {
    let deadline = Instant::now() + end.peer_timeout;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen at {address}"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    note(format_args!("listening at {address}"));
    if let Trust::NewKey(key) = &trust {
        note(invitation(&listener, &end.endpoint, purpose, key)?);
    }
    let card = end.endpoint.card().to_bytes();
    let server = Server { listener, trust, card, purpose, accepted: None };
    let arrivals = end.spawn_worker("listener", |outbox| server.run(outbox))?;

    let (client, _) = purpose.names();
    let mut stranger = None;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        end.sleep(Some(left))?;
        for arrival in arrivals.try_iter() {
            match arrival {
                Arrival::Accepted(card) => return add_peer(&mut end.endpoint, &card),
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
    card: [u8; 64],
    purpose: Purpose,
    /// This is the card of the client that was accepted.
    accepted: Option<[u8; 64]>,
}

impl Server {
    fn run(mut self, outbox: &Outbox<Arrival>) {
        let mut connections = VecDeque::<Pending>::new();
        loop {
            let streams =
                connections.iter().map(|pending| PollFd::new(&pending.stream, PollFlags::IN));
            let mut watched: Vec<_> =
                streams.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            // An interrupted wait costs only an extra round, as nothing below blocks.
            let _ = rustix::event::poll(&mut watched, None);

            connections.retain_mut(|pending| would_block(&self.serve(pending, outbox)));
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

    /// Reads a request and answers it. Any outcome but `WouldBlock` ends the connection.
    fn serve(&mut self, pending: &mut Pending, outbox: &Outbox<Arrival>) -> io::Result<()> {
        let Pending { stream, address, greeting, request, received } = pending;
        while *received < size_of::<Request>() {
            match stream.read(&mut request.as_mut_bytes()[*received..])? {
                0 => return Ok(()),
                more => *received += more,
            }
        }
        if greeting.mismatch(&request.greeting).is_some()
            || request.signed.status != status::REQUEST
        {
            return Ok(());
        }
        let greetings = Greetings { server: greeting, client: &request.greeting };
        let key = self.trust.key().unwrap_or_default();
        let objection = if greetings.verify(&key, &request.signed) {
            let is_stranger = matches!(self.trust, Trust::OwnUser) && !is_own_user(stream);
            is_stranger.then_some("it does not belong to this user, and there is no job key")
        } else if greetings.verify(&JobKey::default(), &request.signed) {
            Some("it has no job key")
        } else {
            Some("it has another job key")
        };
        if let Some(why) = objection {
            outbox.post(Arrival::Refused(*address, why));
            let refusal = SignedCard { status: status::WRONG_KEY, ..SignedCard::new_zeroed() };
            return stream.write_all(refusal.as_bytes());
        }
        let card = request.signed.card;
        if self.accepted.is_some_and(|accepted| accepted != card) {
            return stream.write_all(greetings.sign(&key, status::BUSY, [0; 64]).as_bytes());
        }
        stream.write_all(greetings.sign(&key, status::ACCEPTED, self.card).as_bytes())?;
        self.accepted = Some(card);
        outbox.post(Arrival::Accepted(card));
        Ok(())
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

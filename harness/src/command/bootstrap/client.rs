//! The end of the bootstrap that connects.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rerail_drivers::PeerId;
use zerocopy::{FromBytes, IntoBytes};

use super::owner::{is_loopback, is_own_user};
use super::protocol::{Greeting, Greetings, Purpose, Reply, Request, SealedCard, Sender, add_peer};
use crate::command::end::End;
use crate::command::error::usage;
use crate::command::key::Trust;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// After this long without a connection, or without the next bytes on it, the client tries again.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);

/// The result of one attempt.
enum Outcome {
    /// The server's card, where it was dialled, and the address at which it took the call.
    Accepted(Vec<u8>, (SocketAddr, IpAddr)),
    /// Another attempt cannot help.
    Failed(anyhow::Error),
    Retry(io::Error),
}

/// Connects to `host_and_port` until a server there swaps cards, or the peer timeout has passed.
pub fn connect(
    end: &mut End,
    host_and_port: &str,
    purpose: Purpose,
    trust: Trust,
) -> anyhow::Result<PeerId> {
    let deadline = Instant::now() + end.peer_timeout;
    let client = Client { trust, card: end.endpoint.card().to_vec(), purpose };
    let target = host_and_port.to_owned();
    let outcomes = end.spawn_worker("client", move |outbox| {
        let mut addresses = match target.to_socket_addrs() {
            Ok(addresses) => addresses.collect::<Vec<_>>(),
            Err(error) => {
                let error = usage(format!("cannot resolve {target} as HOST:PORT: {error}"));
                return outbox.post(Outcome::Failed(error));
            }
        };
        if matches!(client.trust, Trust::OwnUser) {
            addresses.retain(|&address| is_loopback(address));
            if addresses.is_empty() {
                let error = usage(format!("{target} is off loopback, so {}", client.key_advice()));
                return outbox.post(Outcome::Failed(error));
            }
        }
        for &address in addresses.iter().cycle() {
            match client.try_once(address) {
                Ok(outcome) => return outbox.post(outcome),
                Err(error) => outbox.post(Outcome::Retry(error)),
            }
            thread::sleep(RETRY_PAUSE);
        }
    })?;

    let mut last_error = io::ErrorKind::TimedOut.into();
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        end.sleep(Some(left))?;
        for outcome in outcomes.try_iter() {
            match outcome {
                Outcome::Accepted(card, met) => {
                    return add_peer(&mut end.endpoint, &card, Some(met));
                }
                Outcome::Failed(error) => return Err(error),
                Outcome::Retry(error) => last_error = error,
            }
        }
    }
    let (_, server) = purpose.names();
    bail!("no {server} appeared at {host_and_port} within {:?}: {last_error}", end.peer_timeout)
}

struct Client {
    trust: Trust,
    card: Vec<u8>,
    purpose: Purpose,
}

impl Client {
    fn try_once(&self, address: SocketAddr) -> io::Result<Outcome> {
        let mut stream = TcpStream::connect_timeout(&address, STEP_TIMEOUT)?;
        // A dial to a free local port can be given that same port, and connect to itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_read_timeout(Some(STEP_TIMEOUT))?;
        let failed = |problem: &str| Ok(Outcome::Failed(anyhow!("{address} {problem}")));

        let (ours, theirs) = (Greeting::new(self.purpose)?, read::<Greeting>(&mut stream)?);
        if theirs.is_from_a_rail() {
            let (client, _) = self.purpose.names();
            return Err(io::Error::other(format!("it is busy with another {client}")));
        } else if let Some(problem) = ours.mismatch(&theirs) {
            return failed(&problem);
        }
        if matches!(self.trust, Trust::OwnUser) && !is_own_user(&stream) {
            return failed(&format!("does not belong to this user, so {}", self.key_advice()));
        }
        let key = self.trust.key().unwrap_or_default();
        let greetings = Greetings { server: theirs, client: ours };
        let card = greetings.seal(&key, Sender::Client, &self.card, stream.local_addr()?.ip());
        stream.write_all(Request::new(&greetings, card).as_bytes())?;

        // A server that has accepted us takes no second call, so its reply must not be given up.
        stream.set_read_timeout(None)?;
        let reply = read::<Reply>(&mut stream)?;
        match reply.iter().find_map(|card| greetings.open(&key, Sender::Server, card)) {
            Some((card, called)) => {
                let dialled = SocketAddr::new(address.ip().to_canonical(), address.port());
                Ok(Outcome::Accepted(card, (dialled, called)))
            }
            _ if !reply.iter().any(SealedCard::is_refusal) => {
                failed("has answered with damaged bytes")
            }
            _ if self.trust.key().is_none() => failed(&format!(
                "has another job key, or is for one user, so {}",
                self.key_advice()
            )),
            _ => failed("has another job key (see RERAIL_KEY and --key-file)"),
        }
    }

    /// Returns the end of a sentence that tells a user who has no key what to do.
    fn key_advice(&self) -> String {
        format!(
            "a key is needed: run the command that the {} printed, or give both ends the same \
             RERAIL_KEY or --key-file; --no-key at both ends does without",
            self.purpose.names().1
        )
    }
}

fn read<T: FromBytes>(stream: &mut impl Read) -> io::Result<T> {
    T::read_from_io(stream).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it takes the call but says nothing"),
        io::ErrorKind::UnexpectedEof => io::Error::other("it hangs up"),
        _ => error,
    })
}

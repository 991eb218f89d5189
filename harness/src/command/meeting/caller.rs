//! The end of the card swap that calls.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rerail_drivers::{JobKey, PeerId};
use zerocopy::{FromBytes, IntoBytes};

use super::{Call, Greeting, Greetings, Purpose, SignedCard, add_peer, verdict};
use crate::command::end::End;
use crate::command::error::usage;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The longest wait for a connection, or for the next bytes on it, before another is tried.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);

/// How one call ended.
enum Outcome {
    Met([u8; 64]),
    /// Calling again cannot help.
    Failed(anyhow::Error),
    NotYet(io::Error),
}

/// Calls `host_and_port` until a listener there swaps cards, or the peer timeout has passed.
pub fn call(end: &mut End, host_and_port: &str, purpose: Purpose) -> anyhow::Result<PeerId> {
    let deadline = Instant::now() + end.peer_timeout;
    let caller = Caller { key: end.key.clone(), card: end.endpoint.card().to_bytes(), purpose };
    let target = host_and_port.to_owned();
    let outcomes = end.beside("caller", move |outbox| {
        let addresses = match target.to_socket_addrs() {
            Ok(addresses) => addresses.collect::<Vec<_>>(),
            Err(error) => {
                let error = usage(format!("cannot resolve {target} as HOST:PORT: {error}"));
                return outbox.post(Outcome::Failed(error));
            }
        };
        for &address in addresses.iter().cycle() {
            match caller.call_once(address) {
                Ok(outcome) => return outbox.post(outcome),
                Err(error) => outbox.post(Outcome::NotYet(error)),
            }
            thread::sleep(RETRY_PAUSE);
        }
    })?;

    let mut obstacle = io::ErrorKind::TimedOut.into();
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        end.sleep(Some(left))?;
        for outcome in outcomes.try_iter() {
            match outcome {
                Outcome::Met(card) => return add_peer(&mut end.endpoint, &card),
                Outcome::Failed(error) => return Err(error),
                Outcome::NotYet(error) => obstacle = error,
            }
        }
    }
    let (_, listener) = purpose.names();
    bail!("no {listener} appeared at {host_and_port} within {:?}: {obstacle}", end.peer_timeout)
}

struct Caller {
    key: JobKey,
    card: [u8; 64],
    purpose: Purpose,
}

impl Caller {
    fn call_once(&self, address: SocketAddr) -> io::Result<Outcome> {
        let mut stream = TcpStream::connect_timeout(&address, STEP_TIMEOUT)?;
        // A dial to a free local port can be given that same port, and connect to itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_read_timeout(Some(STEP_TIMEOUT))?;
        let failed = |problem| Ok(Outcome::Failed(anyhow!("{address} {problem}")));

        let (ours, theirs) = (Greeting::new(self.purpose)?, read::<Greeting>(&mut stream)?);
        if let Some(problem) = ours.mismatch(&theirs) {
            return failed(problem);
        }
        let greetings = Greetings { listener: &theirs, caller: &ours };
        let signed = greetings.sign(&self.key, verdict::CALL, self.card);
        stream.write_all(Call { greeting: ours, signed }.as_bytes())?;

        let reply = read::<SignedCard>(&mut stream)?;
        match (reply.verdict, greetings.verify(&self.key, &reply)) {
            (verdict::WELCOME, true) => Ok(Outcome::Met(reply.card)),
            (verdict::TAKEN, true) => {
                Err(io::Error::other(format!("it is busy with another {}", self.purpose.names().0)))
            }
            _ => failed("has another job key (see RERAIL_KEY and --key-file)"),
        }
    }
}

fn read<T: FromBytes>(stream: &mut impl Read) -> io::Result<T> {
    T::read_from_io(stream).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it takes the call but says nothing"),
        io::ErrorKind::UnexpectedEof => io::Error::other("it hangs up"),
        _ => error,
    })
}

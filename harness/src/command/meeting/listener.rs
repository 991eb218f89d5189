//! The end of the card swap that listens.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rerail_drivers::{JobKey, PeerId};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromZeros, IntoBytes};

use super::{Call, Greeting, Greetings, Purpose, SignedCard, add_peer, verdict};
use crate::command::end::{End, Outbox};
use crate::command::terminal::note;

/// Beyond this many unfinished calls the oldest is dropped, so silent ones cannot fill the port.
const MOST_VISITORS: usize = 128;
/// The pause after a failed `accept`, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

enum Arrival {
    Met([u8; 64]),
    WrongKey(SocketAddr),
}

/// Waits at `address` for one caller that has the job key, until the peer timeout has passed.
/// The port stays open afterwards, to answer that caller again and to turn others away.
pub fn listen(end: &mut End, address: SocketAddr, purpose: Purpose) -> anyhow::Result<PeerId> {
    let deadline = Instant::now() + end.peer_timeout;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen at {address}"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    note(format_args!("listening at {address}"));
    let card = end.endpoint.card().to_bytes();
    let door = Door { listener, key: end.key.clone(), card, purpose, met: None };
    let arrivals = end.beside("listener", |outbox| door.keep(outbox))?;

    let (caller, _) = purpose.names();
    let mut stranger = None;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        end.sleep(Some(left))?;
        for arrival in arrivals.try_iter() {
            match arrival {
                Arrival::Met(card) => return add_peer(&mut end.endpoint, &card),
                Arrival::WrongKey(from) => {
                    if stranger.replace(from.ip()) != Some(from.ip()) {
                        note(format_args!(
                            "refused a {caller} at {from}: it has another job key; still waiting"
                        ));
                    }
                }
            }
        }
    }
    let nobody = format!("no {caller} appeared at {address} within {:?}", end.peer_timeout);
    match stranger {
        Some(from) => bail!("{nobody}, except one at {from} with another job key"),
        None => bail!(nobody),
    }
}

/// A connection that has been greeted, and has not finished its call.
struct Visitor {
    stream: TcpStream,
    address: SocketAddr,
    greeting: Greeting,
    call: Call,
    received: usize,
}

struct Door {
    listener: TcpListener,
    key: JobKey,
    card: [u8; 64],
    purpose: Purpose,
    /// The card of the caller that was welcomed.
    met: Option<[u8; 64]>,
}

impl Door {
    fn keep(mut self, outbox: &Outbox<Arrival>) {
        let mut visitors = VecDeque::<Visitor>::new();
        loop {
            let streams =
                visitors.iter().map(|visitor| PollFd::new(&visitor.stream, PollFlags::IN));
            let mut watched: Vec<_> =
                streams.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            // An interrupted wait only means one look too many: nothing below blocks.
            let _ = rustix::event::poll(&mut watched, None);

            visitors.retain_mut(|visitor| would_block(&self.serve(visitor, outbox)));
            match self.greet() {
                Ok(visitor) => visitors.push_back(visitor),
                failure if would_block(&failure) => {}
                Err(_) => thread::sleep(ACCEPT_PAUSE),
            }
            if visitors.len() > MOST_VISITORS {
                visitors.pop_front();
            }
        }
    }

    fn greet(&self) -> io::Result<Visitor> {
        let (mut stream, address) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        let greeting = Greeting::new(self.purpose)?;
        // It fits any socket's buffer. If the visitor has left, the first read says so.
        let _ = stream.write_all(greeting.as_bytes());
        Ok(Visitor { stream, address, greeting, call: Call::new_zeroed(), received: 0 })
    }

    /// Reads a call and answers it. Any outcome but `WouldBlock` ends the visit.
    fn serve(&mut self, visitor: &mut Visitor, outbox: &Outbox<Arrival>) -> io::Result<()> {
        let Visitor { stream, address, greeting, call, received } = visitor;
        while *received < size_of::<Call>() {
            match stream.read(&mut call.as_mut_bytes()[*received..])? {
                0 => return Ok(()),
                more => *received += more,
            }
        }
        if greeting.mismatch(&call.greeting).is_some() || call.signed.verdict != verdict::CALL {
            return Ok(());
        }
        let greetings = Greetings { listener: greeting, caller: &call.greeting };
        if !greetings.verify(&self.key, &call.signed) {
            outbox.post(Arrival::WrongKey(*address));
            let refusal = SignedCard { verdict: verdict::WRONG_KEY, ..SignedCard::new_zeroed() };
            return stream.write_all(refusal.as_bytes());
        }
        let card = call.signed.card;
        if self.met.is_some_and(|met| met != card) {
            return stream.write_all(greetings.sign(&self.key, verdict::TAKEN, [0; 64]).as_bytes());
        }
        stream.write_all(greetings.sign(&self.key, verdict::WELCOME, self.card).as_bytes())?;
        self.met = Some(card);
        outbox.post(Arrival::Met(card));
        Ok(())
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

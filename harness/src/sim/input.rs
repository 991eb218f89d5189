//! Passing to an engine what has come for it.

use rerail_core::{Arrival, Connection, Event, Fault, MAX_HELLO, ReadId, Span, Storage};

use super::check::{Checked, Far, ensure};
use super::clock::Timer;
use super::nanos;
use super::network::{End, Packet, Piece, State};
use super::outcome::Mark;
use super::scenario::{FaultKind, Frame, Lie, Step};
use super::world::World;

/// What waits for a process's next turn. Most name an end.
#[derive(Debug)]
pub(super) enum Input {
    Event(Event),
    Connected(usize),
    Failed(usize, Fault),
    Hello(usize, Vec<u8>),
    Piece(usize, Piece),
    Finished(usize, u64),
    Read(usize, ReadId),
}

impl<S: Storage> World<'_, S> {
    #[inline]
    pub fn input(&mut self, process: usize, input: Input) {
        self.processes[process].inputs.push_back(input);
        self.wake(process, self.now);
    }

    /// Reports a local completion in due course, whatever has become of its end by then.
    #[inline]
    pub fn complete(&mut self, end: usize, input: Input) {
        let process = self.ends[end].process;
        let due = self.now + nanos(self.network(end).completion_time);
        let held_until = self.suffers_until(end, FaultKind::LateCompletions).unwrap_or(0);
        self.mark_if(held_until > due, Mark::CompletionLate);
        let due = due.max(held_until);
        if due == self.now {
            return self.input(process, input);
        }
        self.schedule(due, Timer::Complete, process);
        let completions = &mut self.processes[process].completions;
        match completions.back() {
            Some(last) if last.0 > due => completions
                .insert(completions.partition_point(|other| other.0 <= due), (due, input)),
            _ => completions.push_back((due, input)),
        }
    }

    pub fn release_completions(&mut self, process: usize) {
        if let Some((_, input)) = self.processes[process].completions.pop_front() {
            self.input(process, input);
        }
    }

    pub fn handle(&mut self, process: usize, event: Event) {
        tracing::debug!("{:?} process {process} hears {event:?}", self.time());
        self.processes[process].engine.handle(event);
    }

    pub fn take_input(&mut self, process: usize, input: Input) -> Checked {
        match input {
            Input::Event(Event::Fenced(_)) if self.lies(Lie::EndlessFence) => {}
            Input::Event(event) => self.handle(process, event),
            Input::Connected(end) => self.greet(end),
            Input::Failed(end, fault) => match self.ends[end].name {
                Some(name) => self.handle(process, Event::Failed(name, fault)),
                None => self.close(end),
            },
            Input::Hello(end, hello) => self.take_hello(end, &hello)?,
            Input::Piece(end, piece) => self.take_piece(end, piece)?,
            Input::Finished(end, number) => {
                let unfinished = &mut self.ends[end].unfinished;
                while let Some(&(first, span, _)) = unfinished.front()
                    && first <= number
                {
                    unfinished.pop_front();
                    self.ledger.unpin(span);
                }
                self.finish(end, |name| Event::Sent(name, number));
            }
            Input::Read(end, read) => {
                let finished = self.ends[end].reads.extract_if(.., |post| post.0 == read);
                finished.for_each(|post| self.ledger.unpin(post.1));
                self.finish(end, |name| Event::Read(name, read));
            }
        }
        Ok(())
    }

    fn finish(&mut self, index: usize, event: impl Fn(Connection) -> Event) {
        let End { process, name: Some(name), state, ready, .. } = self.ends[index] else { return };
        self.mark_if(state == State::Closed, Mark::OldCompletion);
        self.handle(process, event(name));
        if ready {
            self.processes[process].ready.push(index);
        }
    }

    /// A dial has connected.
    fn greet(&mut self, index: usize) {
        let End { process, name: Some(name), state: State::Open, .. } = self.ends[index] else {
            return;
        };
        if self.network(index).vouches {
            self.handle(process, Event::Reached(name));
        }
        let mut hello = [0; MAX_HELLO];
        if let Some(len) = self.processes[process].engine.hello(name, &mut hello) {
            self.send_hello(index, &hello[..len]);
        }
    }

    fn send_hello(&mut self, end: usize, hello: &[u8]) {
        self.step(end, Step::Hello);
        self.send_packet(end, Packet::Hello(hello.to_vec()));
    }

    fn take_hello(&mut self, index: usize, hello: &[u8]) -> Checked {
        let End { process, name, peer, rail, state: State::Open, failed: false, .. } =
            self.ends[index]
        else {
            return Ok(());
        };
        let engine = &mut self.processes[process].engine;
        if let Some(name) = name {
            self.ends[index].up = engine.answered(name, hello);
        } else {
            let (port, mut reply) = (self.scenario.port(peer, rail), [0; MAX_HELLO]);
            let accepted = engine.accept(port.unwrap_or_default(), hello, &mut reply);
            self.send_hello(index, &reply[..accepted.reply]);
            if let Some(id) = accepted.peer {
                self.ends[index].meeting = self.far(process, id).meeting;
            }
            match accepted.connection {
                Some(name) => {
                    self.name_end(index, name)?;
                    self.ends[index].up = true;
                }
                None => self.close(index),
            }
        }
        let End { name, up, .. } = self.ends[index];
        tracing::debug!("{:?} process {process} end {index} hello: {name:?} {up}", self.time());
        Ok(())
    }

    fn take_piece(&mut self, index: usize, piece: Piece) -> Checked {
        self.ends[index ^ 1].unread -= piece.bytes.len() as u64;
        self.resume(index ^ 1);
        let (stream, end) = (self.network(index).stream, &mut self.ends[index]);
        end.waiting -= u16::from(piece.last);
        let (Some(name), true) = (end.name, end.up && !end.failed && end.state != State::Closed)
        else {
            return Ok(());
        };
        if end.landing.is_some() {
            self.land(index, name, &piece.bytes, piece.number)?;
            self.recycle(piece.bytes);
            return Ok(());
        }
        let mut bytes = piece.bytes;
        if !end.partial.is_empty() {
            let rest = std::mem::replace(&mut bytes, std::mem::take(&mut end.partial));
            bytes.extend_from_slice(&rest);
            self.recycle(rest);
        }
        if (stream || piece.last) && self.offer(index, name, &bytes, piece.len, piece.number)? {
            self.recycle(bytes);
        } else {
            self.ends[index].partial = bytes;
        }
        Ok(())
    }

    /// Offers an engine as much of a frame as has come. Says whether that was enough.
    fn offer(
        &mut self,
        index: usize,
        name: Connection,
        bytes: &[u8],
        len: usize,
        number: u64,
    ) -> Checked<bool> {
        let (process, frame) = (self.ends[index].process, Frame::of(bytes));
        let arrival = self.processes[process].engine.arrive(name, bytes, len);
        tracing::debug!(
            "{:?} process {process} end {index} gets {frame:?} {number}: {arrival:?}",
            self.time()
        );
        match arrival {
            Arrival::Incomplete => {
                ensure!(
                    bytes.len() < len,
                    Progress,
                    "a whole {frame:?} frame is called incomplete"
                );
                self.mark(Mark::PartialFrame);
                return Ok(false);
            }
            Arrival::Dead => {
                self.ends[index].up = false;
                return Ok(true);
            }
            Arrival::Land { header, to } => {
                ensure!(to.len == (len - header) as u64, Memory, "{to:?} does not fit its chunk");
                self.ledger.pin(process, to)?;
                self.ends[index].landing = Some(to);
                return self.land(index, name, &bytes[header..], number).map(|()| true);
            }
            _ => ensure!(bytes.len() == len, Intact, "part of a {frame:?} frame is taken in"),
        }
        self.ends[index].taken = Some(number);
        self.outcome.frames_of(frame).taken += 1;
        if frame == Some(Frame::Written) {
            self.ends[index].unnoticed = self.ends[index].unnoticed.saturating_sub(1);
        }
        let (from, meeting) = (self.ends[index ^ 1].process, self.ends[index].meeting);
        ensure!(meeting == self.ends[index ^ 1].meeting, Once, "a frame reaches another meeting");
        if frame == Some(Frame::Suspend) {
            self.ledger.hear_suspend(process, Far { process: from, meeting });
        }
        if frame == Some(Frame::Envelope) {
            let sequence = u16::from_le_bytes([bytes[6], bytes[7]]);
            self.ledger.arrive(from, Far { process, meeting }, sequence)?;
        }
        match arrival {
            Arrival::Deliver { header, to } => self.ledger.write(process, to, &bytes[header..])?,
            Arrival::Stash { header, stash } => self.stash(process, stash, &bytes[header..])?,
            _ => {}
        }
        Ok(true)
    }

    /// Puts the next bytes of a chunk in place.
    fn land(&mut self, index: usize, name: Connection, bytes: &[u8], number: u64) -> Checked {
        let End { process, landing: Some(to), .. } = self.ends[index] else { return Ok(()) };
        let len = bytes.len() as u64;
        if len < to.len || !self.lies(Lie::ShortLanding) {
            self.ledger.write(process, Span { len, ..to }, bytes)?;
        }
        if len < to.len {
            self.ends[index].landing =
                Some(Span { offset: to.offset + len, len: to.len - len, ..to });
            self.step(index, Step::Part);
            self.handle(process, Event::Moved(name));
        } else {
            (self.ends[index].landing, self.ends[index].taken) = (None, Some(number));
            self.ledger.unpin(to);
            self.outcome.frames_of(Some(Frame::Chunk)).taken += 1;
            self.handle(process, Event::Landed(name));
        }
        Ok(())
    }
}

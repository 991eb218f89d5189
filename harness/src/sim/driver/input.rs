//! Passes the fabric's input to the engine: connection events, hellos, frames and completions.

use rerail_core::{Arrival, Connection, Delivered, Event, Fault, MAX_HELLO, Span, Storage};

use super::Driver;
use crate::sim::check::Remote;
use crate::sim::completion::on_received;
use crate::sim::fabric::State;
use crate::sim::host::{Host, log};
use crate::sim::inbox::Input;
use crate::sim::outcome::Mark;
use crate::sim::packet::{Damage, Piece};
use crate::sim::peers::Peers;
use crate::sim::scenario::Lie;
use crate::sim::step::{Frame, Step};
use crate::sim::violation::{Checked, ensure};

impl Driver {
    pub fn on_input<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        input: Input,
    ) -> Checked {
        match input {
            Input::Event(Event::Fenced(_)) if host.env.lies(Lie::EndlessFence) => {}
            Input::Event(event) => host.handle(event),
            Input::Connected(end) => on_connected(host, end),
            Input::Failed(end, fault) => match host.fabric.socket(end).name() {
                Some(name) => host.handle(Event::Failed(name, fault)),
                None => host.fabric.close(host.env, end),
            },
            Input::Hello(end, hello) => self.on_hello(host, peers, end, &hello)?,
            Input::Piece(end, piece) => self.on_piece(host, peers, end, piece)?,
            Input::Sent(end, number) => {
                // A driver need not report inline frames. That of a stream does not.
                let is_silent = host.fabric.end(end).network().stream
                    && host.fabric.socket(end).is_inline_up_to(number);
                while let Some(payload) = host.fabric.socket(end).pop_post(number) {
                    host.env.checker.unpin(payload);
                }
                self.on_completion(host, end, |name| {
                    (!is_silent).then_some(Event::Sent(name, number))
                });
            }
            Input::Read(end, read) => {
                host.fabric.socket(end).remove_read(read).for_each(|to| host.env.checker.unpin(to));
                self.on_completion(host, end, |name| Some(Event::Read(name, read)));
            }
        }
        Ok(())
    }

    fn on_completion<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        index: usize,
        event: impl Fn(Connection) -> Option<Event>,
    ) {
        let end = host.fabric.end(index);
        let Some(name) = end.socket().name() else { return };
        host.env.stats.mark_if(end.state() == State::Closed, Mark::OldCompletion);
        // The completion makes room for a post that may have been waiting for it.
        if end.socket().may_have_posts() {
            self.ready.push(index);
        }
        event(name).into_iter().for_each(|event| host.handle(event));
    }

    fn on_hello<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        index: usize,
        hello: &[u8],
    ) -> Checked {
        let end = host.fabric.end(index);
        if end.state() != State::Open || end.has_failed() {
            return Ok(());
        }
        if let Some(name) = end.socket().name() {
            host.fabric.socket(index).set_up(host.engine.answered(name, hello));
        } else {
            let rail = host.env.scenario.port(host.peer, end.port().rail).unwrap_or_default();
            let mut reply = [0; MAX_HELLO];
            let accepted = host.engine.accept(rail, hello, &mut reply);
            host.fabric.send_hello(host.env, index, &reply[..accepted.reply]);
            if let Some(id) = accepted.peer {
                let generation = peers.remote(host, id).generation;
                host.fabric.socket(index).set_generation(generation);
            }
            match accepted.connection {
                Some(name) => {
                    self.add_connection(host.fabric, name, index)?;
                    host.fabric.socket(index).set_up(true);
                }
                None => host.fabric.close(host.env, index),
            }
        }
        let socket = host.fabric.end(index).socket();
        log!(host, "end {index} hello: {:?} {}", socket.name(), socket.is_up());
        Ok(())
    }

    fn on_piece<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        index: usize,
        mut piece: Piece,
    ) -> Checked {
        host.fabric.on_piece_read(host.env, index, &piece);
        let end = host.fabric.end(index);
        let takes_frames =
            end.socket().is_up() && !end.has_failed() && end.state() != State::Closed;
        let Some(name) = end.socket().name().filter(|_| takes_frames) else { return Ok(()) };
        if host.env.lies(Lie::UncheckedPayload) {
            piece.damage.take_if(|damage| *damage == Damage::Payload);
        }
        if let Some(to) = end.socket().landing() {
            land(host, name, index, to, &piece, 0)?;
            host.fabric.recycle(piece.bytes);
            return Ok(());
        }
        let can_offer = end.network().stream || piece.last;
        let partial = host.fabric.socket(index).take_partial();
        if !partial.is_empty() {
            let rest = std::mem::replace(&mut piece.bytes, partial);
            piece.bytes.extend_from_slice(&rest);
            host.fabric.recycle(rest);
        }
        // A header is checked before the engine sees it, and only a chunk lands before its payload is.
        let is_caught = piece.damage.is_some_and(|damage| {
            damage == Damage::Header || piece.last && Frame::of(&piece.bytes) != Some(Frame::Chunk)
        });
        if is_caught {
            report_damage(host, name, index);
        } else if can_offer
            && (deliver(host, peers, name, index, &piece)?
                || self.offer(host, name, index, &piece)?)
        {
            host.fabric.recycle(piece.bytes);
        } else {
            host.fabric.socket(index).keep_partial(piece.bytes);
        }
        Ok(())
    }

    /// Offers the engine the start of a frame, as much as has come. Returns whether that was enough.
    fn offer<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        name: Connection,
        end: usize,
        start: &Piece,
    ) -> Checked<bool> {
        let Piece { number, frame_len: len, ref bytes, .. } = *start;
        let (frame, arrival) = (Frame::of(bytes), host.engine.arrive(name, bytes, len));
        log!(host, "end {end} gets {frame:?} {number}: {arrival:?}");
        match arrival {
            Arrival::Incomplete => {
                ensure!(
                    bytes.len() < len,
                    Progress,
                    "a whole {frame:?} frame is called incomplete"
                );
                host.env.stats.mark(Mark::PartialFrame);
                return Ok(false);
            }
            Arrival::Dead => {
                host.fabric.socket(end).set_up(false);
                return Ok(true);
            }
            Arrival::Land { header, to } => {
                ensure!(to.len == (len - header) as u64, Memory, "{to:?} does not fit its chunk");
                host.env.checker.pin(host.process, to)?;
                return land(host, name, end, to, start, header).map(|()| true);
            }
            _ => ensure!(bytes.len() == len, Intact, "part of a {frame:?} frame is taken in"),
        }
        on_frame_received(host, end, number, bytes)?;
        match arrival {
            Arrival::Deliver { header, to } => {
                host.env.checker.write(host.process, to, &bytes[header..])?
            }
            Arrival::Stash { header, stash } => self.stashes.fill(host, stash, &bytes[header..])?,
            _ => {}
        }
        Ok(true)
    }
}

/// Offers a whole frame to the engine's inlet, and returns whether that has completed a receive.
/// The drivers that send inline take this fast path too.
fn deliver<S: Storage>(
    host: &mut Host<S>,
    peers: &mut Peers,
    name: Connection,
    end: usize,
    frame: &Piece,
) -> Checked<bool> {
    if frame.bytes.len() < frame.frame_len || host.fabric.end(end).network().inline_room == 0 {
        return Ok(false);
    }
    let delivered = host.engine.inlet(name).and_then(|mut inlet| inlet.deliver(&frame.bytes));
    let Some(Delivered { payload, to, completion, .. }) = delivered else { return Ok(false) };
    log!(host, "end {end} gets {} through its inlet: {completion:?}", frame.number);
    host.env.stats.mark(Mark::InletDelivered);
    on_frame_received(host, end, frame.number, &frame.bytes)?;
    host.env.checker.write(host.process, to, payload)?;
    on_received(host, peers, completion).map(|()| true)
}

/// Sends the hello of a dial that has connected.
fn on_connected<S: Storage>(host: &mut Host<S>, index: usize) {
    let end = host.fabric.end(index);
    let Some(name) = end.socket().name().filter(|_| end.state() == State::Open) else { return };
    if end.network().vouches {
        host.handle(Event::Reached(name));
    }
    let mut hello = [0; MAX_HELLO];
    if let Some(len) = host.engine.hello(name, &mut hello) {
        host.fabric.send_hello(host.env, index, &hello[..len]);
    }
}

/// Tells the fabric and the checker of a whole frame that the engine has received.
fn on_frame_received<S: Storage>(
    host: &mut Host<S>,
    end: usize,
    number: u64,
    bytes: &[u8],
) -> Checked {
    let (Host { process, env, fabric, .. }, frame) = (host, Frame::of(bytes));
    fabric.socket(end).on_frame_received(number);
    env.stats.frames(frame).received += 1;
    let (generation, remote_end) = (fabric.end(end).socket().generation(), fabric.remote_end(end));
    let same_session = generation == remote_end.socket().generation();
    ensure!(same_session, Once, "a frame reaches another session");
    let sender = Remote { process: remote_end.process(), generation };
    match frame {
        Some(Frame::Written) => fabric.on_write_announced(end),
        Some(Frame::Suspend) => env.checker.lives_mut().on_suspend_heard(*process, sender),
        Some(Frame::Envelope) => {
            let sequence = u16::from_le_bytes([bytes[6], bytes[7]]);
            env.checker.on_envelope(sender.process, sender.reversed(*process), sequence)?;
        }
        _ => {}
    }
    Ok(())
}

/// Reports a checksum that does not match, and passes no more frames on.
fn report_damage<S: Storage>(host: &mut Host<S>, name: Connection, end: usize) {
    host.fabric.socket(end).set_up(false);
    host.handle(Event::Failed(name, Fault::Damaged));
}

/// Writes the next bytes of a chunk, which follow `header` bytes of the piece, at the start of `to`.
/// That is the place for all its remaining bytes.
fn land<S: Storage>(
    host: &mut Host<S>,
    name: Connection,
    end: usize,
    to: Span,
    piece: &Piece,
    header: usize,
) -> Checked {
    let (bytes, is_damaged) = (&piece.bytes[header..], piece.damage.is_some());
    let len = bytes.len() as u64;
    if is_damaged {
        host.env.checker.write_unchecked(host.process, Span { len, ..to }, bytes)?;
    } else if len < to.len || !host.env.lies(Lie::ShortLanding) {
        host.env.checker.write(host.process, Span { len, ..to }, bytes)?;
    }
    if len < to.len {
        host.fabric.socket(end).set_landing(Span {
            offset: to.offset + len,
            len: to.len - len,
            ..to
        });
        host.env.on_step(host.fabric.end(end).port(), Step::Part);
        host.handle(Event::Moved(name));
    } else if is_damaged {
        // The buffer stays pinned until the fence.
        host.fabric.socket(end).set_landing(to);
        host.env.stats.mark(Mark::DamageLanded);
        report_damage(host, name, end);
    } else {
        host.fabric.socket(end).on_frame_received(piece.number);
        host.env.checker.unpin(to);
        host.env.stats.frames(Some(Frame::Chunk)).received += 1;
        host.handle(Event::Landed(name));
    }
    Ok(())
}

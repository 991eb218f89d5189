//! Passes an input to the engine.

use rerail_core::{
    Access, Arrival, CallError, Connection, Event, Fault, MAX_HELLO, Message, RailId, Selector,
    SendFlags, Span,
};

use super::marks::Marks;
use super::packet::{Name, Packet, epoch_in, floor_in};
use super::process::{Input, Phase, Socket};
use super::turn::Turn;
use crate::sim::{Checked, Frame, Rule, Violation, ensure};

fn check_call<T>(result: Result<T, CallError>) -> Checked {
    result.map(drop).map_err(|error| Violation::new(Rule::Cause, format!("a call fails: {error}")))
}

impl Turn<'_> {
    fn socket(&mut self, name: Name) -> &mut Socket {
        let socket = self.process.sockets.iter_mut().find(|socket| socket.name == name);
        socket.expect("a step names only an open socket")
    }

    pub fn take(&mut self, input: &Input) -> Checked {
        let process = &mut *self.process;
        let event = match *input {
            Input::Time(_) => return Ok(()),
            Input::Send => {
                let (buffer, len) = process.requests.start_send();
                let mut message = Message::new(process.peer, buffer.0);
                if self.space.inline && len == 1 {
                    process.requests.on_copied(buffer);
                    message = message.flags(SendFlags::COPIED);
                    if self.send_inline(message, Span { buffer, offset: 0, len })? {
                        return Ok(());
                    }
                }
                return check_call(self.process.engine.send(message, buffer, len));
            }
            Input::Receive => {
                // The receive takes any message, so only the order decides. And it names no
                // peer, so it gives its engine no reason to keep the links alive.
                let any = Selector::any_source(0).ignore(u64::MAX);
                let (buffer, len) = process.requests.start_receive();
                return check_call(process.engine.receive(any, buffer, len));
            }
            Input::Probe => {
                return check_call(process.engine.probe(Selector::new(process.peer, 0)));
            }
            Input::Packet(name, ref packet) => return self.take_packet(name, packet),
            Input::Landed(name) => {
                let (to, bytes) = self.socket(name).landing.take().unwrap_or_default();
                self.process.requests.write(to, &bytes)?;
                Event::Landed(self.socket(name).connection)
            }
            Input::Finished(name) => {
                let socket = self.socket(name);
                let last = std::mem::take(&mut socket.unfinished).pop().unwrap_or_default();
                Event::Sent(socket.connection, last.0)
            }
            Input::Failed(name) => Event::Failed(self.socket(name).connection, Fault::Broken),
            Input::Fenced(name) => {
                let connection = self.socket(name).connection;
                self.process.sockets.retain(|socket| socket.name != name);
                Event::Fenced(connection)
            }
        };
        self.process.engine.handle(event);
        Ok(())
    }

    fn take_packet(&mut self, name: Name, packet: &Packet) -> Checked {
        if packet.is_rdma() && self.socket(name).phase == Phase::Fencing {
            self.output.marks |= Marks::RDMA_WHILE_FENCING;
        }
        match *packet {
            Packet::Hello(_) if self.space.firewall_against(name).is_some() => {
                self.emit(name, Packet::Refusal);
                Ok(())
            }
            Packet::Refusal => {
                let event = Event::Failed(self.socket(name).connection, Fault::Refused);
                self.process.engine.handle(event);
                Ok(())
            }
            Packet::Hello(ref hello) => {
                let crosses = |socket: &Socket| {
                    let dials = socket.phase == Phase::Dialling && !socket.connection.is_knock();
                    dials
                        && socket.name.rail == name.rail
                        && epoch_in(hello) == Some(socket.connection.epoch)
                };
                if self.process.sockets.iter().any(crosses) {
                    self.output.marks |= Marks::DIALS_CROSSED;
                }
                let mut reply = [0; MAX_HELLO];
                let accepted = self.process.engine.accept(RailId(name.rail), hello, &mut reply);
                self.emit(name, Packet::Reply(reply[..accepted.reply].to_vec()));
                let Some(connection) = accepted.connection else { return Ok(()) };
                let fresh = floor_in(&reply[..accepted.reply], name.rail) == Some(connection.epoch);
                ensure!(
                    fresh,
                    Capabilities,
                    "{name} comes up in an epoch that is not its link's floor"
                );
                if self.process.side == 0 {
                    self.output.marks |= Marks::INVITED_DIAL_ACCEPTED;
                }
                self.report_stale_error(connection);
                self.open(name, connection, Phase::Up)
            }
            Packet::Reply(ref reply) => {
                let connection = self.socket(name).connection;
                if self.process.engine.answered(connection, reply) {
                    self.socket(name).phase = Phase::Up;
                    self.report_stale_error(connection);
                }
                Ok(())
            }
            Packet::Frame(ref frame) => self.offer(name, frame),
            Packet::Write { remote, offset, ref bytes, ref frame } => {
                let part = Span { offset, len: bytes.len() as u64, ..Span::default() };
                let to = self.reach(name, remote, Access::REMOTE_WRITE, part)?;
                self.process.requests.write(to, bytes)?;
                self.output.marks |= Marks::PUT;
                self.offer(name, frame)
            }
            Packet::Read(read, remote) => {
                let from = self.reach(name, remote, Access::REMOTE_READ, read.to)?;
                let bytes = self.process.requests.read(from)?.collect();
                self.emit(name, Packet::Response(read, bytes));
                Ok(())
            }
            Packet::Response(read, ref bytes) => {
                self.process.requests.write(read.to, bytes)?;
                self.output.marks |= Marks::GET;
                let socket = self.socket(name);
                socket.reads.retain(|&other| other != read);
                let event = Event::Read(socket.connection, read.id);
                self.process.engine.handle(event);
                Ok(())
            }
        }
    }

    /// Reports an error of a link's previous epoch once the link is up again, as a driver need not
    /// filter late events. An engine that ignores the error, as it must, gets no more states from it.
    fn report_stale_error(&mut self, up: Connection) {
        let old = Connection { epoch: up.epoch - 1, ..up };
        // Epoch 1 is the knock, which may be under way.
        if old.epoch > 1 {
            self.process.engine.handle(Event::Failed(old, Fault::Broken));
        }
    }

    fn offer(&mut self, name: Name, frame: &[u8]) -> Checked {
        let Socket { connection, phase, .. } = *self.socket(name);
        let process = &mut *self.process;
        let arrival = process.engine.arrive(connection, frame, frame.len());
        if arrival == Arrival::Dead {
            return Ok(());
        }
        ensure!(
            phase == Phase::Up,
            Capabilities,
            "a frame is taken from a connection that is not up"
        );
        if Frame::of(frame) == Some(Frame::Envelope) {
            process.requests.arrive(frame)?;
        }
        match arrival {
            Arrival::Deliver { header, to } => process.requests.write(to, &frame[header..])?,
            Arrival::Stash { header, stash } => {
                let fresh = process.stashes.iter().all(|other| other.0 != stash);
                ensure!(fresh, Memory, "{stash:?} is filled twice");
                process.stashes.push((stash, frame[header..].to_vec()));
                process.stashes.sort();
            }
            Arrival::Land { header, to } => {
                process.requests.touch(to)?;
                self.socket(name).landing = Some((to, frame[header..].to_vec()));
                if !self.space.transport(name).is_stream() {
                    self.take(&Input::Landed(name))?;
                }
            }
            _ => ensure!(arrival == Arrival::Taken, Progress, "a whole frame is {arrival:?}"),
        }
        Ok(())
    }
}

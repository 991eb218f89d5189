//! One turn of a process's loop: an input, the timers, and then all actions and posts.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rerail_core::{Action, Buffer, Cause, Connection, Event, Instant, MAX_HELLO};

use super::marks::Marks;
use super::packet::{Name, Packet};
use super::process::{Input, Output, Phase, Process, Socket};
use super::shared::Shared;
use super::space::Space;
use crate::sim::{Checked, Rule, Violation, ensure};

/// More actions and posts than this in one turn are a livelock.
const MOST_WORK: u32 = 10_000;

pub(super) struct Turn<'a> {
    pub space: &'a Space,
    pub process: &'a mut Process,
    pub output: Output,
    /// The turn's input is an error of a connection.
    failed: bool,
    work: u32,
}

impl Process {
    /// Takes a turn. What comes of it depends on nothing but the process and the input.
    pub fn turn(&mut self, space: &Space, input: &Input) -> Checked<Output> {
        let failed = matches!(input, Input::Failed(_));
        let mut turn = Turn { space, process: self, output: Output::default(), failed, work: 0 };
        catch_unwind(AssertUnwindSafe(|| turn.run(input))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Err(Violation::new(Rule::NoPanic, text.into()))
        })?;
        Ok(turn.output)
    }
}

impl Turn<'_> {
    fn run(&mut self, input: &Input) -> Checked {
        if let Input::Time(passed) = input {
            self.process.now += passed;
        }
        self.process.engine.set_time(Instant::from_nanos(self.process.now));
        let is_fencing = |socket: &Socket| socket.phase == Phase::Fencing;
        if !matches!(input, Input::Fenced(_)) && self.process.sockets.iter().any(is_fencing) {
            self.output.marks |= Marks::FENCE_LATE;
        }
        self.take(input)?;
        loop {
            let before = self.work;
            self.process.engine.tick();
            while let Some(action) = self.process.engine.poll() {
                self.count_work()?;
                self.act(action)?;
            }
            while let Some(connection) = self.process.engine.poll_ready() {
                self.count_work()?;
                while self.pull(connection)? {
                    self.count_work()?;
                }
            }
            if self.work == before {
                self.process.drop_if_drained();
                return Ok(());
            }
        }
    }

    fn count_work(&mut self) -> Checked {
        self.work += 1;
        ensure!(self.work < MOST_WORK, Progress, "a turn does not end");
        Ok(())
    }

    pub fn emit(&mut self, name: Name, packet: Packet) {
        self.output.packets.push((name, Shared::new(packet)));
    }

    pub fn open(&mut self, name: Name, connection: Connection, phase: Phase) -> Checked {
        ensure!(
            self.index_of(connection).is_none(),
            Capabilities,
            "{connection:?} is connected twice"
        );
        let (sockets, unfinished, reads) = (&mut self.process.sockets, Vec::new(), Vec::new());
        sockets.push(Socket {
            name,
            connection,
            phase,
            posts: 0,
            unfinished,
            reads,
            landing: None,
        });
        sockets.sort_by_key(|socket| socket.name);
        Ok(())
    }

    /// Returns the index of a connection's socket, unless the connection has been restarted.
    pub fn index_of(&self, connection: Connection) -> Option<usize> {
        let mut sockets = self.process.sockets.iter();
        sockets.position(|socket| socket.connection == connection && socket.phase != Phase::Fencing)
    }

    fn act(&mut self, action: Action) -> Checked {
        let process = &mut *self.process;
        match action {
            Action::Copy { from, to } => {
                let stash = process.stashes.extract_if(.., |stash| stash.0 == from).next();
                ensure!(stash.is_some(), Memory, "{from:?} is copied, but holds nothing");
                process.requests.write(to, &stash.map(|stash| stash.1).unwrap_or_default())
            }
            Action::Withdraw(id) => {
                let region = process.regions.extract_if(.., |region| region.id == id).next();
                ensure!(region.is_some(), Memory, "{id:?} is withdrawn, but not exposed");
                Ok(())
            }
            Action::Connect { connection, local, .. } => self.dial(connection, local.0),
            Action::Restart(connection, cause) => self.restart(connection, cause),
            Action::Resend { connection, acked } => self.hand_back(connection, acked),
            Action::Sent(completion) => {
                self.release(completion.buffer)?;
                self.process.requests.sent(completion)
            }
            Action::Received(completion) => {
                self.release(completion.buffer)?;
                self.process.requests.received(completion)
            }
            Action::Check(_) | Action::Restored(_) => Ok(()),
            Action::FirstUse(_) | Action::Unreachable(_) => Ok(()),
            _ => Err(Violation::new(Rule::Cause, format!("the engine says {action:?}"))),
        }
    }

    fn release(&self, buffer: Buffer) -> Checked {
        let pinned = self.process.pins(buffer);
        ensure!(!pinned, Memory, "the request of {buffer:?} completes while a link can touch it");
        Ok(())
    }

    fn dial(&mut self, connection: Connection, rail: u8) -> Checked {
        let dials = &mut self.process.dials[usize::from(rail)];
        *dials += 1;
        let name = Name { rail, dialler: self.process.side as u8, serial: *dials };
        let mut hello = [0; MAX_HELLO];
        if let Some(len) = self.process.engine.hello(connection, &mut hello) {
            self.emit(name, Packet::Hello(hello[..len].to_vec()));
        }
        self.output.began_dial_or_fence = true;
        self.open(name, connection, Phase::Dialling)
    }

    fn restart(&mut self, connection: Connection, cause: Cause) -> Checked {
        ensure!(cause != Cause::Malformed, Cause, "a frame of the other engine is malformed");
        ensure!(cause != Cause::Fault || self.failed, Cause, "a sound link is said to have failed");
        self.output.began_dial_or_fence = true;
        if let Some(index) = self.index_of(connection) {
            let socket = &mut self.process.sockets[index];
            // A knock names no memory, and the engine does not wait for its fence.
            if !connection.is_knock() {
                socket.phase = Phase::Fencing;
                return Ok(());
            }
            self.process.sockets.remove(index);
        }
        self.process.engine.handle(Event::Fenced(connection));
        Ok(())
    }
}

//! Pulls posts from the engine, checks them, and passes them to the fabric.

use std::fmt::Debug;

use rerail_core::{Access, Connection, Event, Post, Rail, RegionId, RemoteKey, Span, Storage};

use super::Driver;
use crate::sim::host::{Host, log};
use crate::sim::inbox::Input;
use crate::sim::outcome::Mark;
use crate::sim::packet::Read;
use crate::sim::scenario::Lie;
use crate::sim::step::{Frame, Step};
use crate::sim::violation::{Checked, Rule, Violation, ensure};

impl Driver {
    /// Pulls from every ready connection until it is empty or full. Returns whether any was ready.
    pub fn pull_ready<S: Storage>(&mut self, host: &mut Host<S>) -> Checked<bool> {
        while let Some(name) = host.engine.poll_ready() {
            let end = self.connections.get(name);
            ensure!(end.is_some(), Capabilities, "{name:?} is ready, but not connected");
            self.ready.extend(end);
        }
        let any_ready = !self.ready.is_empty();
        // Pulling adds nothing to the list.
        for index in 0..self.ready.len() {
            let end = self.ready[index];
            let Some(name) = host.fabric.socket(end).name() else { continue };
            let is_missed =
                host.env.lies(Lie::MissedPull) && host.env.clock.timers_set().is_multiple_of(7);
            let mut more = !is_missed;
            while more && host.fabric.end(end).has_room() {
                more = self.pull(host, name, end)?;
            }
            host.fabric.socket(end).set_may_have_posts(more);
            host.env.stats.mark_if(more, Mark::NoRoom);
        }
        self.ready.clear();
        Ok(any_ready)
    }

    /// Checks that no connection has a post that the engine has not announced.
    pub fn audit<S: Storage>(&mut self, host: &mut Host<S>) -> Checked {
        let process = host.process;
        for index in 0..self.connections().len() {
            let (name, end) = self.connections()[index];
            let is_idle =
                !host.fabric.socket(end).may_have_posts() && host.fabric.end(end).has_room();
            let lost = is_idle && self.pull(host, name, end)?;
            ensure!(
                !lost,
                WakeUp,
                "{name:?} of process {process} had work, and was not named ready"
            );
        }
        Ok(())
    }

    /// Takes one post for a connection, and returns whether there was one.
    #[inline]
    fn pull<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        name: Connection,
        end: usize,
    ) -> Checked<bool> {
        self.header[0] = 0;
        match host.engine.pull(name, &mut self.header) {
            Some(post) => self.post(host, end, post).map(|()| true),
            None => Ok(false),
        }
    }

    fn post<S: Storage>(&mut self, host: &mut Host<S>, end: usize, post: Post) -> Checked {
        let (process, frame) = (host.process, Frame::of(&self.header));
        log!(host, "end {end} posts {frame:?} {post:?}");
        let step = match post {
            Post::Read { .. } => Step::Read,
            Post::Expose { .. } => Step::Expose,
            _ => frame.map_or(Step::Any, Step::Frame),
        };
        begin_post(host, end, &post, step)?;
        host.env.stats.frames(frame).posted += 1;
        match post {
            Post::Send { number, header, payload } => {
                check_len(host, end, &post, header as u64 + payload.len, |rail| rail.max_frame)?;
                host.env.checker.pin(process, payload)?;
                host.fabric.post_send(host.env, end, number, &self.header[..header], payload);
            }
            Post::Write { number, header, from, region, remote } => {
                check_len(host, end, &post, from.len, |rail| rail.max_rdma)?;
                host.env.checker.pin(process, from)?;
                let keys = [self.key(region)?, remote];
                host.fabric.post_write(host.env, end, number, &self.header[..header], from, keys);
            }
            Post::Read { read, to, region, remote } => {
                check_len(host, end, &post, to.len, |rail| rail.max_rdma)?;
                host.env.checker.pin(process, to)?;
                let read = Read { id: read, to, local: self.key(region)?, remote };
                host.fabric.post_read(host.env, end, read);
            }
            Post::Expose { region, span, access } => {
                self.expose(host, end, region, span, access)?
            }
            _ => return Err(Violation::new(Rule::Scenario, format!("cannot simulate {post:?}"))),
        }
        Ok(())
    }

    fn expose<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        end: usize,
        id: RegionId,
        span: Span,
        access: Access,
    ) -> Checked {
        ensure!(!self.regions.contains_key(&id), Memory, "{id:?} is exposed twice");
        let (key, succeeded) = host.fabric.expose(host.env, end, span, access)?;
        self.regions.insert(id, key);
        let event = Event::Exposed(id, succeeded.then_some(key));
        if host.fabric.end(end).network().completion_time.is_zero() {
            host.handle(event);
        } else {
            host.fabric.complete(host.env, end, Input::Event(event));
        }
        Ok(())
    }

    fn key(&self, region: RegionId) -> Checked<RemoteKey> {
        let key = self.regions.get(&region).copied();
        key.ok_or_else(|| Violation::new(Rule::Memory, format!("{region:?} is not exposed")))
    }
}

/// Checks a length against a limit of both ends of a link.
pub(super) fn check_len<S: Storage>(
    host: &Host<S>,
    end: usize,
    post: &impl Debug,
    len: u64,
    limit: fn(&Rail) -> u32,
) -> Checked {
    let both = [host.fabric.end(end), host.fabric.remote_end(end)];
    let fits = both.iter().all(|end| len <= limit(end.capabilities()).into());
    ensure!(fits, Capabilities, "{post:?} is too large for its link");
    Ok(())
}

/// Checks that the process may make a post, and counts its step.
pub(super) fn begin_post<S: Storage>(
    host: &mut Host<S>,
    end: usize,
    post: &impl Debug,
    step: Step,
) -> Checked {
    let process = host.process;
    let is_data =
        matches!(step, Step::Read | Step::Frame(Frame::Envelope | Frame::Chunk | Frame::Written));
    let suspends = host.env.checker.lives().is_suspended(process);
    ensure!(!(is_data && suspends), Orders, "process {process} suspends, and posts {post:?}");
    host.env.on_step(host.fabric.end(end).port(), step);
    Ok(())
}

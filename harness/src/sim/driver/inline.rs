//! Sends frames inline, keeps them, and hands back those that a connection has lost.

use rerail_core::{Connection, InlineFrame, Message, Span, Storage};

use super::Driver;
use super::inline_log::{InlineLog, Kept};
use super::posts::{begin_post, check_len};
use crate::sim::env::Env;
use crate::sim::fabric::{Fabric, State};
use crate::sim::host::{Host, log};
use crate::sim::outcome::Mark;
use crate::sim::scenario::Lie;
use crate::sim::step::{Frame, Step};
use crate::sim::violation::{Checked, Rule, Violation, ensure};

fn on_ack(env: &mut Env, log: &mut InlineLog, ack: u64) -> Checked {
    log.on_ack(ack).try_for_each(|kept| env.checker.on_inline_acked(kept.payload.buffer))
}

impl Driver {
    /// Offers a message to the engine as an inline send. If the engine and the driver both take it,
    /// this returns its frame, which must be [posted](Self::post_inline) next.
    pub fn reserve_inline<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        message: Message,
        len: u64,
    ) -> Checked<Option<InlineFrame>> {
        let (Host { engine, env, fabric, .. }, mut taken) = (host, Ok(None));
        let sent = engine.send_inline(message, len, |frame| {
            taken = self.make_room(env, fabric, frame, len).map(|fits| fits.then_some(*frame));
            matches!(taken, Ok(Some(_)))
        });
        let taken = taken?;
        ensure!(sent == taken.is_some(), Account, "an inline send of {taken:?} gives {sent}");
        Ok(taken)
    }

    /// Takes the acknowledgement on an offered frame, and returns whether there is room for the frame.
    fn make_room(
        &mut self,
        env: &mut Env,
        fabric: &Fabric,
        frame: &InlineFrame,
        len: u64,
    ) -> Checked<bool> {
        let Some(index) = self.connections.get(frame.connection) else {
            let detail = format!("{frame:?} is offered, but not connected");
            return Err(Violation::new(Rule::Capabilities, detail));
        };
        let (end, mut needed) = (fabric.end(index), frame.header_len() as u64 + len);
        let room = end.network().inline_room;
        if let Some(log) = self.inline_logs.get_mut(&frame.connection) {
            on_ack(env, log, frame.acked)?;
            if !end.network().keeps_acked || log.bytes() + needed > room {
                log.drop_acked();
            }
            needed += log.bytes();
        }
        let fits = end.has_room() && needed <= room;
        env.stats.mark_if(!fits && room > 0, Mark::InlineRefused);
        Ok(fits)
    }

    /// Copies a payload behind the header of an inline frame, and sends and keeps the two.
    pub fn post_inline<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        frame: &InlineFrame,
        payload: Span,
    ) -> Checked {
        let end = self.connections.get(frame.connection).expect("it has taken the frame");
        log!(host, "end {end} posts inline {} {payload:?}", frame.number);
        let kept = Kept { frame: *frame, payload };
        let mut bytes = kept.header();
        host.env.checker.read(host.process, payload, &mut bytes)?;
        check_len(host, end, frame, bytes.len() as u64, |rail| rail.max_frame)?;
        begin_post(host, end, frame, Step::Frame(Frame::Envelope))?;
        host.env.stats.frames(Some(Frame::Envelope)).posted += 1;
        host.env.stats.mark(Mark::InlineSent);
        host.fabric.post_send(host.env, end, frame.number, &bytes, Span::default());
        host.fabric.socket(end).set_last_post_inline();
        self.inline_logs.entry(frame.connection).or_insert_with(|| InlineLog::new(end)).push(kept);
        Ok(())
    }

    /// Carries out [`Action::Resend`](rerail_core::Action::Resend).
    pub(super) fn hand_back<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        name: Connection,
        acked: u64,
    ) -> Checked {
        let Some(mut log) = self.inline_logs.remove(&name) else {
            let detail = format!("{name:?} is asked for inline frames, but has no log of them");
            return Err(Violation::new(Rule::Once, detail));
        };
        let is_fenced = host.fabric.end(log.end()).state() == State::Closed;
        ensure!(is_fenced, Memory, "{name:?} is asked for inline frames before its fence");
        on_ack(host.env, &mut log, acked)?;
        for kept in log.newest_first() {
            if kept.frame.number < acked {
                host.env.stats.mark(Mark::InlineAckedKept);
                continue;
            }
            host.env.stats.mark(Mark::InlineLost);
            if host.env.lies(Lie::DroppedInline) {
                continue;
            }
            let Span { buffer, len, .. } = kept.payload;
            let result = host.engine.resend(name, &kept.header(), buffer, len);
            log!(host, "hands back {} with {buffer:?}: {result:?}", kept.frame.number);
            let mark = if result.is_ok() { Mark::InlineResent } else { Mark::InlinePeerEnded };
            host.env.stats.mark(mark);
            host.env.checker.on_resend(buffer, result)?;
        }
        Ok(())
    }

    /// Checks that every inline frame has arrived if the engine counts none, as an application may
    /// then stop polling.
    pub fn check_drained<S: Storage>(&mut self, host: &mut Host<S>) -> Checked {
        if !self.inline_logs.is_empty() && host.engine.usage().inline_frames == 0 {
            self.inline_logs.values_mut().try_for_each(|log| on_ack(host.env, log, u64::MAX))?;
        }
        Ok(())
    }
}

//! The calls by which a driver posts work and exposes memory. Memory is read only when it is transmitted.

use rerail_core::{Access, RemoteKey, Span};

use super::Fabric;
use super::end::Work;
use super::regions::Region;
use crate::sim::env::Env;
use crate::sim::outcome::Mark;
use crate::sim::packet::Read;
use crate::sim::scenario::FaultKind;
use crate::sim::step::Frame;
use crate::sim::violation::Checked;

impl Fabric {
    #[inline]
    pub fn post_send(
        &mut self,
        env: &mut Env,
        end: usize,
        number: u64,
        header: &[u8],
        payload: Span,
    ) {
        self.ends[end].socket.add_post(number, payload, Frame::of(header));
        self.enqueue_frame(env, end, number, header, payload);
    }

    /// Posts an RDMA write, and behind it the frame that announces it. The keys are the local
    /// and the remote one.
    pub fn post_write(
        &mut self,
        env: &mut Env,
        end: usize,
        number: u64,
        header: &[u8],
        from: Span,
        [local, remote]: [RemoteKey; 2],
    ) {
        self.ends[end].socket.add_post(number, from, Frame::of(header));
        self.enqueue(env, end, Work::Write { from, local, remote });
        self.enqueue_frame(env, end, number, header, Span::default());
    }

    pub fn post_read(&mut self, env: &mut Env, end: usize, read: Read) {
        self.ends[end].socket.add_read(read.id, read.to);
        self.enqueue(env, end, Work::Read(read));
    }

    #[inline]
    fn enqueue_frame(
        &mut self,
        env: &mut Env,
        end: usize,
        number: u64,
        bytes: &[u8],
        payload: Span,
    ) {
        let mut header = self.new_buffer();
        header.extend_from_slice(bytes);
        self.enqueue(env, end, Work::Frame { number, header, payload });
    }

    /// Registers memory at an end. Returns its key, and whether the registration succeeded. The key
    /// must be withdrawn either way.
    pub fn expose(
        &mut self,
        env: &mut Env,
        end: usize,
        span: Span,
        access: Access,
    ) -> Checked<(RemoteKey, bool)> {
        let succeeds = !env.faults.is_active(self.ends[end].port, FaultKind::FailExpose);
        env.stats.mark_if(!succeeds, Mark::ExposeFailed);
        if succeeds {
            env.checker.pin(self.ends[end].process, span)?;
        }
        Ok((self.regions.insert(succeeds.then_some(Region { end, span, access })), succeeds))
    }

    pub fn withdraw(&mut self, env: &mut Env, key: RemoteKey) {
        if let Some(region) = self.regions.remove(key) {
            env.checker.unpin(region.span);
        }
    }
}

//! What a driver counts.

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counters {
    /// Frames that were pulled, the packets that they went in, and those of them that went to a ring.
    pub frames: u64,
    pub packets: u64,
    pub ring_packets: u64,
    /// Packets that were found in our rings before their completions.
    pub ring_packets_early: u64,
    /// Calls that posted a chain of work.
    pub posts: u64,
    /// Packets that were sent only to show whether an earlier one was lost.
    pub loss_probes: u64,
    /// Payload whose RDMA write, or read, has completed.
    pub bytes_put: u64,
    pub bytes_got: u64,
    /// Buffers of messages that were registered, found registered, and copied for want of that.
    pub registrations: u64,
    pub cache_hits: u64,
    pub registrations_failed: u64,
}

impl Counters {
    pub fn named(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("frames", self.frames),
            ("packets", self.packets),
            ("ring_packets", self.ring_packets),
            ("ring_packets_early", self.ring_packets_early),
            ("posts", self.posts),
            ("loss_probes", self.loss_probes),
            ("bytes_put", self.bytes_put),
            ("bytes_got", self.bytes_got),
            ("registrations", self.registrations),
            ("cache_hits", self.cache_hits),
            ("registrations_failed", self.registrations_failed),
        ]
    }
}

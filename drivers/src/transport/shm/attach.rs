//! Get, by cross-memory attach: the kernel copies from the sender's buffer to the receiver's.
//!
//! Nothing ever writes to another process, as its owner could not stop that. Nor can it stop a read,
//! so the reader checks afterwards that it read the right process, and that the link was not fenced.

use std::collections::VecDeque;
use std::io;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use rerail_core::{Connection, Event, ReadId, Span};

use super::costs::{Costs, Method};
use super::segment::Segment;
use crate::driver::Host;

/// After so many bytes, other links and our own acknowledgements get their turn.
const BYTES_IN_TURN: u64 = 1 << 20;

/// A sender that was seen to poll is taken to go on for this long.
const ATTENTION: Duration = Duration::from_micros(20);

/// A gap this long between chunks means that the two ends do not run at once: one computes, or they
/// share a processor. Get is then preferred for `WARINESS` times the gap, up to `LONGEST_WARINESS`.
const GAP: Duration = Duration::from_millis(1);
const WARINESS: u32 = 64;
const LONGEST_WARINESS: Duration = Duration::from_secs(1);

/// A dying process loses its memory first, and its socket within this time.
const DYING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Attachment {
    process: libc::pid_t,
    /// Whether the system lets us read it, once we have tried.
    permitted: Option<bool>,
    /// A read has failed, for some other reason than a fence.
    pub failed: bool,
    /// Each with its address in the sender.
    pub reads: VecDeque<(ReadId, Span, u64)>,
    /// The sender's pulse at our last look, and until when we take it to be polling.
    pulse: u64,
    polls_until: Duration,
    /// When chunks were last asked for or came, and until when we prefer get because of a gap.
    chunk_at: Duration,
    wary_until: Duration,
    missing_since: Option<Duration>,
    costs: Costs,
}

/// Copies `len` bytes at `from` in `process`, if that is the far end of the segment.
///
/// The mark is read by the same call, and so from the same address space, whoever has the number by now.
///
/// # Safety
/// The `len` bytes at `to` must be ours to write.
unsafe fn read(
    process: libc::pid_t,
    segment: &Segment,
    from: u64,
    to: NonNull<u8>,
    len: usize,
) -> io::Result<()> {
    let (mark, mark_at) = segment.mark();
    let mut found = [!mark[0], !mark[1]];
    let piece = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
    let far = |address: u64, len| piece(ptr::without_provenance_mut(address as usize), len);
    let ours = [piece(found.as_mut_ptr().cast(), size_of_val(&mark)), piece(to.as_ptr(), len)];
    let theirs = [far(mark_at, size_of_val(&mark)), far(from, len)];
    // SAFETY: it writes only to `found` and `to`, and the kernel checks the far addresses.
    let copied =
        unsafe { libc::process_vm_readv(process, ours.as_ptr(), 2, theirs.as_ptr(), 2, 0) };
    match usize::try_from(copied) {
        Err(_) => Err(io::Error::last_os_error()),
        Ok(_) if found != mark => Err(io::Error::other("another process has its number")),
        Ok(copied) if copied < size_of_val(&mark) + len => {
            Err(io::Error::other("a read was cut short"))
        }
        Ok(_) => Ok(()),
    }
}

impl Attachment {
    /// If it has `failed` before, it is not tried again.
    pub fn new(process: libc::pid_t, failed: bool) -> Self {
        Self {
            process,
            permitted: failed.then_some(false),
            failed,
            reads: VecDeque::new(),
            pulse: 0,
            polls_until: Duration::ZERO,
            chunk_at: Duration::ZERO,
            wary_until: Duration::ZERO,
            missing_since: None,
            costs: Costs::default(),
        }
    }

    /// Whether a message of `len` bytes should come by get. It should if that has proved cheaper, or
    /// if the sender is not there to do its half of the copying through the ring.
    pub fn is_worthwhile(&mut self, segment: &Segment, len: u64, now: Duration) -> bool {
        self.chunk_at = now;
        self.is_permitted(segment)
            && (now < self.wary_until
                || self.costs.prefers_get(len)
                || !self.sender_polls(segment, len, now))
    }

    /// Notes that a chunk has come through the ring. If its copy was timed, that is its length and the time.
    pub fn note_chunk(&mut self, now: Duration, timed: Option<(usize, Duration)>) {
        if let Some((len, took)) = timed {
            self.costs.note(Method::Ring, len as u64, took);
        }
        let gap = now - std::mem::replace(&mut self.chunk_at, now);
        if gap > GAP {
            self.wary_until = now + LONGEST_WARINESS.min(gap * WARINESS);
        }
    }

    fn is_permitted(&mut self, segment: &Segment) -> bool {
        *self.permitted.get_or_insert_with(|| {
            // SAFETY: there are no bytes to write.
            let tried = unsafe { read(self.process, segment, 0, NonNull::dangling(), 0) };
            tried.inspect_err(|error| tracing::debug!(%error, "no cross-memory attach")).is_ok()
        })
    }

    /// Watches the pulse for a fraction of the time that a read would take.
    fn sender_polls(&mut self, segment: &Segment, len: u64, now: Duration) -> bool {
        let ring = segment.incoming().0;
        if now < self.polls_until {
            return true;
        }
        let pulse = ring.pulse();
        if std::mem::replace(&mut self.pulse, pulse) == pulse {
            return false;
        }
        let (began, limit) = (Instant::now(), Duration::from_nanos(len / 32).min(ATTENTION));
        while ring.pulse() == pulse {
            if began.elapsed() > limit {
                return false;
            }
            std::hint::spin_loop();
        }
        self.polls_until = now + ATTENTION;
        true
    }

    /// Carries out some reads, and returns how many bytes they brought. After an error, restart the link.
    pub fn serve(
        &mut self,
        host: &mut Host,
        connection: Connection,
        segment: &Segment,
    ) -> io::Result<u64> {
        let mut total = 0;
        while let Some(&(id, span, from)) = self.reads.front().filter(|_| total < BYTES_IN_TURN) {
            let to = host.locate(span, true).ok_or(io::ErrorKind::InvalidInput)?;
            let began = Instant::now();
            // SAFETY: the span is in a receive's buffer, which is ours until the read ends or is fenced.
            let outcome = unsafe { read(self.process, segment, from, to, span.len as usize) };
            if segment.incoming().0.is_closed() {
                // The socket will tell of it, after the frames that came first. Our fence returns the reads.
                self.reads.clear();
                break;
            }
            if let Err(error) = outcome {
                // A restart now would hide its death.
                let gone = error.raw_os_error() == Some(libc::ESRCH);
                if gone && host.now() - *self.missing_since.get_or_insert(host.now()) < DYING {
                    break;
                }
                self.failed = true;
                tracing::warn!(
                    "cannot read a peer's memory, so its messages will be copied: {error}"
                );
                return Err(error);
            }
            self.reads.pop_front();
            self.costs.note(Method::Get, span.len, began.elapsed());
            host.report(Event::Read(connection, id));
            total += span.len;
        }
        Ok(total)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_sender_that_leaves_a_gap_is_read_for_a_while() {
        let (near, file) = Segment::create(0).unwrap();
        let _far = Segment::adopt(&file).unwrap();
        let mut attachment = Attachment::new(std::process::id() as libc::pid_t, false);
        attachment.polls_until = Duration::MAX;
        while attachment.costs.prefers_get(1 << 20) {}
        let mut gets_after = |chunk_at, micros| {
            attachment.note_chunk(Duration::from_micros(chunk_at), None);
            attachment.is_worthwhile(&near, 1 << 20, Duration::from_micros(micros))
        };
        let gets = [gets_after(500, 1000), gets_after(3000, 130_500), gets_after(130_600, 131_000)];
        assert_eq!(gets, [false, true, false]);
    }

    #[test]
    fn a_process_that_is_not_the_far_end_is_not_believed() {
        let (near, file) = Segment::create(0).unwrap();
        let _far = Segment::adopt(&file).unwrap();
        let (bytes, mut copy) = (*b"the same", [0; 8]);
        let mut read_from = |process| {
            let to = NonNull::from(&mut copy).cast();
            // SAFETY: `copy` has that length.
            unsafe { read(process, &near, bytes.as_ptr().expose_provenance() as u64, to, 8) }
        };
        // A child has the buffer at the same address, and gets other memory in the segment's place.
        let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let at = ptr::without_provenance_mut(near.mark().1 as usize);
        // SAFETY: the child makes only system calls.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;

                libc::mmap(at, 4096, libc::PROT_READ, flags, -1, 0);
                let _ = rustix::io::write(&theirs, &[0]);
                libc::sleep(60);
                libc::_exit(0);
            }
            child
        };
        assert!(child > 0);
        drop(theirs);
        io::Read::read_exact(&mut ours, &mut [0]).unwrap();
        let (stranger, own) = (read_from(child), read_from(std::process::id() as libc::pid_t));
        // SAFETY: the child is ours, and a null status is allowed.
        unsafe { (libc::kill(child, libc::SIGKILL), libc::waitpid(child, ptr::null_mut(), 0)) };
        assert!(own.is_ok() && copy == bytes && stranger.is_err(), "{own:?} {stranger:?}");
    }
}

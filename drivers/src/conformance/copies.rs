//! The case for copied sends, whose only copy may be the frame that a driver keeps.

use std::ops::Range;

use rerail_core::{Message, Selector};

use super::rig::{ALL_RAILS, Rig, Verdict, cannot, ensure, pattern};

/// How many messages are sent in each stage of a round.
const BURST: u64 = 12;

/// A stream of messages with one tag, so that only their order matches them with their receives.
/// Each message's number is the seed of its bytes.
#[derive(Clone, Copy)]
struct Stream {
    ends: (usize, usize),
    tag: u64,
}

/// Returns the length of a message. No two neighbours have the same.
fn len_of(number: u64) -> usize {
    [8, 0, 61, 300, 1, 1000, 24][number as usize % 7]
}

impl Stream {
    /// Sends messages, and does not poll the receiver.
    fn send(self, rig: &mut Rig, numbers: Range<u64>) -> Verdict {
        let (from, to) = self.ends;
        let message = Message::new(rig.peer(from, to)?, self.tag);
        for number in numbers {
            let bytes = pattern(number, len_of(number));
            rig[from].send_copy(message, &bytes).map_err(cannot("send a copy"))?;
        }
        Ok(())
    }

    fn receive(self, rig: &mut Rig, mut numbers: Range<u64>) -> Verdict {
        numbers.try_for_each(|number| {
            let receive = rig.receive(self.ends, self.tag, vec![0; len_of(number)])?;
            rig.received(self.ends.1, number, receive)
                .map_err(|cause| format!("copied send {number}: {cause}"))
        })
    }
}

pub(super) fn copied_sends(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for round in 0..rig.options.restarts {
        let (from, to) = (round % 2, 1 - round % 2);
        let stream = Stream { ends: (from, to), tag: rig.next_tag() };
        // The first burst has arrived at the restart, though its acknowledgement may not have.
        stream.send(rig, 0..BURST)?;
        stream.receive(rig, 0..BURST)?;
        // The second is in the transport or still in the driver, and the third follows the restart.
        stream.send(rig, BURST..2 * BURST)?;
        if round % 3 > 0 {
            rig[from].flush();
        }
        let restarter = round / 2 % 2;
        rig.map_out(restarter, ALL_RAILS)?;
        rig.map_out(restarter, 0)?;
        stream.send(rig, 2 * BURST..3 * BURST)?;
        stream.receive(rig, BURST..3 * BURST)?;
    }
    let is_drained = |rig: &mut Rig| {
        (0..2).map(|end| rig[end].usage()).all(|usage| usage.sends + usage.inline_frames == 0)
    };
    rig.until("copied sends to be acknowledged", is_drained)?;
    let mut resent = 0;
    for end in 0..2 {
        let any = Selector::any_source(0).ignore(u64::MAX);
        let extra = rig[end].probe(any).map_err(cannot("probe"))?;
        ensure!(extra.is_none(), "a message arrived a second time: {extra:?}");
        resent +=
            rig[end].detours().find(|path| path.0 == "envelope_returned").map_or(0, |path| path.1);
    }
    // In the second round the receiver restarts, with a burst unread.
    ensure!(resent > 0 || rig.options.restarts < 2, "no restart caught a message in flight");
    Ok(())
}

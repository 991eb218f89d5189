//! Operations that are known by tokens, on each kind of local rail.

mod common;

use common::{Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{
    Completion, Endpoint, Message, Outcome, Piece, RequestError, Selector, SendFlags, Started,
    Token,
};

fn on_each_rail(test: impl Fn(Pair)) {
    for rails in [TWO_RAILS, &["shm"]] {
        let mut pair = Pair::with(config(rails), config(rails));
        pair.pass(0, 1);
        test(pair);
    }
}

/// Cuts a buffer into pieces that end at the given places. A failing test never frees it.
fn pieces(buffer: Vec<u8>, ends: &[usize]) -> (*mut [u8], Vec<Piece>) {
    let buffer = std::ptr::from_mut(buffer.leak());
    let starts = [0].into_iter().chain(ends.iter().copied());
    let piece = |(start, &end): (usize, &usize)| Piece {
        start: buffer.cast::<u8>().wrapping_add(start),
        len: end - start,
    };
    (buffer, starts.zip(ends).map(piece).collect())
}

/// # Safety
/// The buffer must come from [`pieces`], and its operation be complete.
unsafe fn reclaim(buffer: *mut [u8]) -> Box<[u8]> {
    // SAFETY: it was leaked from a vector with no spare room, and nothing uses it any more.
    unsafe { Box::from_raw(buffer) }
}

fn next(pair: &mut Pair, end: fn(&mut Pair) -> &mut Endpoint) -> Completion {
    pair.until(|pair| end(pair).completions().len() > 0);
    end(pair).completions().next().unwrap()
}

#[test]
fn pieces_of_any_cut_meet_and_both_tokens_come_back() {
    on_each_rail(|mut pair| {
        for len in [0, 9, 40, 5000, 300_000] {
            for ends in [&[len][..], &[len / 3, len / 3, len]] {
                let (from, sent) = pieces(pattern(7, len), ends);
                let (to, received) =
                    pieces(vec![0; len], &[len / 2, len][usize::from(ends.len() == 1)..]);
                let message = Message::new(pair.to_b, 7).flags(SendFlags::IN_PLACE);
                let (ours, theirs) =
                    (Token { id: u64::MAX, flags: 1 }, Token { id: 2, flags: u32::MAX });
                // SAFETY: the buffers are left alone until their tokens have come back.
                unsafe {
                    pair.b.start_receive(Selector::new(pair.to_a, 7), &received, theirs).unwrap();
                    assert_eq!(pair.a.start_send(message, &sent, ours), Ok(Started::Pending));
                }
                let done = next(&mut pair, |pair| &mut pair.b);
                assert!(matches!(done.outcome, Outcome::Received(Ok(it)) if it.len == len as u64));
                assert_eq!((done.token, done.capacity), (theirs, len));
                let done = next(&mut pair, |pair| &mut pair.a);
                assert_eq!((done.token, done.outcome), (ours, Outcome::Sent(Ok(()))));
                // SAFETY: both are complete.
                assert!(unsafe { reclaim(from) == reclaim(to) }, "{len} bytes in {ends:?}");
            }
        }
    });
}

#[test]
fn a_copied_send_has_no_completion_and_a_short_buffer_says_how_short() {
    on_each_rail(|mut pair| {
        let ((from, sent), (to, received)) =
            (pieces(pattern(1, 8), &[8]), pieces(vec![0; 8], &[5]));
        // SAFETY: the buffers are left alone until the receive is complete.
        unsafe {
            pair.b.start_receive(Selector::any_source(1), &received, Token::from(1)).unwrap();
            let started = pair.a.start_send(Message::new(pair.to_b, 1), &sent, Token::from(2));
            assert_eq!(started, Ok(Started::Complete));
        }
        let done = next(&mut pair, |pair| &mut pair.b);
        assert!(
            matches!(done.outcome, Outcome::Received(Err(RequestError::Truncated(it))) if it.len == 8)
        );
        pair.until(|pair| pair.a.usage().inline_frames == 0);
        assert_eq!((done.capacity, pair.a.completions().len()), (5, 0));
        // SAFETY: both are complete.
        let (from, to) = unsafe { (reclaim(from), reclaim(to)) };
        assert_eq!((&to[..5], &to[5..]), (&from[..5], &[0; 3][..]));
    });
}

#[test]
fn tokens_are_cancelled_one_by_one_or_all_together() {
    on_each_rail(|mut pair| {
        for id in 0..4 {
            // SAFETY: there are no pieces.
            unsafe { pair.b.start_receive(Selector::any_source(id), &[], Token::from(id)) }
                .unwrap();
        }
        assert_eq!([2, 2, 9].map(|id| pair.b.cancel_token(id)), [true, false, false]);
        assert!(!pair.b.cancel_tokens());
        let cancelled = |done: Completion| {
            assert_eq!(done.outcome, Outcome::Received(Err(RequestError::Cancelled)));
            done.token.id
        };
        let mut ids: Vec<_> = pair.b.completions().map(cancelled).collect();
        ids[1..].sort();
        assert_eq!(ids, [2, 0, 1, 3]);
    });
}

#[test]
fn a_request_that_is_handed_over_yields_its_token_before_or_after_its_end() {
    on_each_rail(|mut pair| {
        let [early, late] =
            [1, 2].map(|tag| pair.b.receive(Selector::any_source(tag), vec![0; 4]).unwrap());
        pair.a.send_copy(Message::new(pair.to_b, 1), b"one").unwrap();
        pair.until(|pair| pair.b.is_complete(&early));
        pair.b.hand_over(late, Token::from(20));
        pair.b.hand_over(early, Token::from(10));
        pair.a.send_copy(Message::new(pair.to_b, 2), b"two").unwrap();
        assert_eq!([(); 2].map(|()| next(&mut pair, |pair| &mut pair.b).token.id), [10, 20]);
    });
}

//! The entries of one endpoint that wait to be read, in a *lane* for each of up to two queues.
//!
//! Most entries never enter a lane: they go from the endpoint's completions straight to the reader.

use std::collections::VecDeque;

use rerail_drivers::Endpoint;

use super::completions::Entry;

/// A reader that always finds entries waiting still takes input after so many reads.
const MOST_READS_UNPOLLED: u8 = 32;

#[derive(Default)]
pub struct Lanes {
    lanes: [VecDeque<Entry>; 2],
    /// The last call had something to report.
    was_fruitful: bool,
    /// The reads since the last that polled.
    reads_unpolled: u8,
}

impl Lanes {
    #[inline]
    pub(super) fn push(&mut self, lane: usize, entry: Entry) {
        self.lanes[lane].push_back(entry);
    }

    /// Notes a call that starts an operation, after which a read that finds nothing polls.
    #[inline]
    pub(super) fn on_start(&mut self) {
        self.was_fruitful = false;
    }

    /// Polls on behalf of the next read.
    pub(super) fn poll(&mut self, endpoint: &mut Endpoint) {
        endpoint.poll();
        (self.was_fruitful, self.reads_unpolled) = (true, 0);
    }

    /// Makes progress, and gives `take` up to `wanted` successes, as far as the next failure.
    ///
    /// It takes no input if the reader would only be delayed by that. Programs read until the queue
    /// is empty before they answer a message. So the read that follows a fruitful one does not
    /// poll, which on TCP would put a system call into every round trip. Nor do most
    /// reads that find entries waiting, as when receives drain a backlog.
    #[inline]
    pub fn read(
        &mut self,
        endpoint: &mut Endpoint,
        lane: usize,
        wanted: usize,
        mut take: impl FnMut(&Entry),
    ) {
        // A receive that has found its message completes here.
        endpoint.flush();
        let waiting = self.lanes[lane].len() + endpoint.completions().len();
        let is_served = self.was_fruitful || (wanted > 0 && waiting > 0);
        let polls = !is_served || self.reads_unpolled >= MOST_READS_UNPOLLED;
        self.reads_unpolled = if polls { 0 } else { self.reads_unpolled + 1 };
        if polls {
            endpoint.poll();
        }
        let mut left = wanted;
        while left > 0 && self.is_failure_next(lane) == Some(false) {
            self.lanes[lane].pop_front().inspect(&mut take);
            left -= 1;
        }
        while self.lanes[lane].is_empty()
            && let Some(done) = endpoint.completions().next()
        {
            match Entry::of(&done) {
                Some((its, entry)) if its == lane && left > 0 && entry.failure.is_none() => {
                    take(&entry);
                    left -= 1;
                }
                Some((its, entry)) => self.push(its, entry),
                None => {}
            }
        }
        self.was_fruitful = left < wanted || (polls && !self.lanes[lane].is_empty());
    }

    /// Moves the endpoint's completions into the lanes.
    pub fn collect(&mut self, endpoint: &mut Endpoint) {
        endpoint
            .completions()
            .filter_map(|done| Entry::of(&done))
            .for_each(|(lane, entry)| self.push(lane, entry));
    }

    /// Returns `None` if the lane is empty.
    #[inline]
    pub fn is_failure_next(&self, lane: usize) -> Option<bool> {
        self.lanes[lane].front().map(|entry| entry.failure.is_some())
    }

    pub fn next_failure(&mut self, lane: usize) -> Option<Entry> {
        self.is_failure_next(lane).filter(|&failure| failure)?;
        self.lanes[lane].pop_front()
    }
}

//! The one record that an endpoint keeps of each send and receive that is not complete at once.

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::task::Waker;

use rerail_core::{Buffer, ReceiveId, SendId};

use super::bytes::Bytes;
use super::completions::{Completion, Completions, Outcome, Token};
use crate::Layout;

/// The engine's name for an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name {
    Send(SendId),
    Receive(ReceiveId),
}

/// Who hears how an operation ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Listener {
    /// Nobody does: it is a copy, or its request was dropped.
    Nobody,
    /// The caller reads it among the completions.
    Token(Token),
    /// The holder of its [`Request`](crate::Request) collects it.
    Request,
    /// That holder also wants this token when the time has come.
    Watched(u64),
    /// That holder is a future, whose waker is in the record.
    Task,
}

#[derive(Debug)]
enum Stage {
    /// The record is free. This is the next free one, or the number of records.
    Vacant(usize),
    UnderWay(Name, Listener),
    /// Its request has yet to collect this.
    Complete(Outcome),
}

#[derive(Debug)]
struct Record {
    /// In a vacant record these are lent, so they can be overwritten.
    bytes: Bytes,
    stage: Stage,
    /// The task that awaits the request. Only a record whose listener is [`Listener::Task`] has one.
    waker: Option<Waker>,
}

/// The engine knows an operation's memory by the index of its record, as a [`Buffer`].
#[derive(Debug, Default)]
pub(crate) struct Operations {
    records: Vec<Record>,
    vacant: usize,
    completions: Completions,
    /// The tokens of watched requests that have completed, and the wakers of awaited ones.
    watched: VecDeque<u64>,
    woken: Vec<Waker>,
    /// Where the last search by token ended.
    last_found: usize,
}

impl Operations {
    /// Returns the name that the next operation's memory will have. [`Self::insert`] may follow.
    #[inline]
    pub fn next_buffer(&mut self) -> Buffer {
        if self.vacant >= self.records.len() {
            self.grow();
        }
        Buffer(self.vacant as u64)
    }

    #[inline]
    pub fn insert(&mut self, bytes: Bytes, name: Name, listener: Listener) -> Buffer {
        // With nothing to drop in a panic, the bytes need no place on the stack.
        let (bytes, place) = (ManuallyDrop::new(bytes), self.vacant);
        let record = &mut self.records[place];
        if let Stage::Vacant(next) = record.stage {
            self.vacant = next;
        }
        mem::forget(mem::replace(&mut record.bytes, ManuallyDrop::into_inner(bytes)));
        record.stage = Stage::UnderWay(name, listener);
        Buffer(place as u64)
    }

    #[cold]
    fn grow(&mut self) {
        let stage = Stage::Vacant(self.records.len() + 1);
        self.records.push(Record { bytes: Bytes::default(), stage, waker: None });
    }

    /// Frees a record, and returns its bytes.
    fn remove(&mut self, buffer: Buffer) -> Bytes {
        let record = &mut self.records[buffer.0 as usize];
        record.stage = Stage::Vacant(mem::replace(&mut self.vacant, buffer.0 as usize));
        mem::take(&mut record.bytes)
    }

    /// Returns how many records are in use.
    pub fn len(&self) -> usize {
        self.records.iter().filter(|record| !matches!(record.stage, Stage::Vacant(_))).count()
    }

    /// Returns the bytes of an operation that the engine has named.
    #[inline]
    pub fn bytes(&self, buffer: Buffer) -> &Bytes {
        &self.records[buffer.0 as usize].bytes
    }

    #[inline]
    pub fn bytes_mut(&mut self, buffer: Buffer) -> &mut Bytes {
        &mut self.records[buffer.0 as usize].bytes
    }

    pub fn two_mut(&mut self, buffers: [Buffer; 2]) -> Option<[&mut Bytes; 2]> {
        let records =
            self.records.get_disjoint_mut(buffers.map(|buffer| buffer.0 as usize)).ok()?;
        Some(records.map(|record| &mut record.bytes))
    }

    /// Returns the engine's name for an operation, if it is under way. Any `buffer` will do.
    #[inline]
    pub fn under_way(&self, buffer: Buffer) -> Option<Name> {
        match self.records.get(usize::try_from(buffer.0).ok()?)?.stage {
            Stage::UnderWay(name, _) => Some(name),
            _ => None,
        }
    }

    /// Ends a receive with a short `message` that fits, if that takes no more than a copy and a few
    /// stores. This is the fast path. It says whether it could, and otherwise changes nothing.
    #[inline]
    pub fn complete_short(&mut self, buffer: Buffer, outcome: Outcome, message: &[u8]) -> bool {
        let record = &mut self.records[buffer.0 as usize];
        match record.stage {
            Stage::UnderWay(_, Listener::Request) if record.bytes.write_short(message) => {
                record.stage = Stage::Complete(outcome);
            }
            Stage::UnderWay(_, Listener::Token(token))
                if record.bytes.is_lent()
                    && self.completions.has_room()
                    && record.bytes.write_short(message) =>
            {
                self.completions.push(Completion { token, outcome, capacity: record.bytes.len() });
                record.stage = Stage::Vacant(mem::replace(&mut self.vacant, buffer.0 as usize));
            }
            _ => return false,
        }
        true
    }

    /// Ends an operation, and says whether anybody will hear how. Bytes that nobody takes back go to `release`.
    pub fn complete(
        &mut self,
        buffer: Buffer,
        outcome: Outcome,
        release: impl FnOnce(Bytes),
    ) -> bool {
        let record = &mut self.records[buffer.0 as usize];
        let Stage::UnderWay(_, listener) =
            mem::replace(&mut record.stage, Stage::Complete(outcome))
        else {
            unreachable!("an operation ends once");
        };
        self.woken.extend(record.waker.take());
        self.announce(listener, outcome, self.bytes(buffer).len());
        if matches!(listener, Listener::Nobody | Listener::Token(_)) {
            release(self.remove(buffer));
        }
        !matches!(listener, Listener::Nobody)
    }

    /// Takes a request's outcome and its buffer, if it is complete.
    #[inline]
    pub fn collect<B: Layout>(&mut self, buffer: Buffer) -> Option<(Outcome, B)> {
        let record = &mut self.records[buffer.0 as usize];
        let Stage::Complete(outcome) = &record.stage else { return None };
        let (given, outcome) = (record.bytes.give_back(), *outcome);
        record.stage = Stage::Vacant(mem::replace(&mut self.vacant, buffer.0 as usize));
        Some((outcome, given))
    }

    /// Changes who hears of a request's end. If that has come, they hear at once.
    pub fn set_listener(&mut self, buffer: Buffer, new: Listener) {
        match (&mut self.records[buffer.0 as usize].stage, new) {
            (Stage::UnderWay(_, listener), _) => *listener = new,
            (&mut Stage::Complete(outcome), _) => {
                self.announce(new, outcome, self.bytes(buffer).len());
                if matches!(new, Listener::Nobody | Listener::Token(_)) {
                    self.remove(buffer);
                }
            }
            (Stage::Vacant(_), _) => {}
        }
    }

    /// Tells a listener of an operation that has ended already.
    pub fn announce(&mut self, listener: Listener, outcome: Outcome, capacity: usize) {
        match listener {
            Listener::Token(token) => {
                self.completions.push(Completion { token, outcome, capacity })
            }
            Listener::Watched(token) => self.watched.push_back(token),
            Listener::Nobody | Listener::Request | Listener::Task => {}
        }
    }

    #[inline]
    pub fn completions(&mut self) -> impl ExactSizeIterator<Item = Completion> {
        &mut self.completions
    }

    #[inline]
    pub fn next_watched(&mut self) -> Option<u64> {
        self.watched.pop_front()
    }

    pub fn swap_waker(&mut self, buffer: Buffer, waker: &mut Option<Waker>) {
        let record = &mut self.records[buffer.0 as usize];
        if let Stage::UnderWay(_, listener) = &mut record.stage {
            *listener = if waker.is_some() { Listener::Task } else { Listener::Request };
            mem::swap(&mut record.waker, waker);
        }
    }

    /// Takes the wakers of the requests that have completed, or of `all` requests.
    pub fn take_wakers(&mut self, all: bool, into: &mut Vec<Waker>) {
        into.append(&mut self.woken);
        if all {
            into.extend(self.records.iter_mut().filter_map(|record| record.waker.take()));
        }
    }

    fn tokened(&self, place: usize) -> Option<(Token, Name)> {
        match self.records.get(place)?.stage {
            Stage::UnderWay(name, Listener::Token(token)) => Some((token, name)),
            _ => None,
        }
    }

    /// Returns the operations under way that have tokens.
    pub fn with_tokens(&self) -> impl Iterator<Item = (Token, Name)> {
        (0..self.records.len()).filter_map(|place| self.tokened(place))
    }

    /// Finds an operation by its token. An index would cost every operation, so this searches
    /// outwards from the last find: programs cancel in the order in which they started, or the reverse.
    pub fn find_token(&mut self, id: u64) -> Option<Name> {
        let last = self.last_found;
        let mut outwards =
            (0..self.records.len()).flat_map(|step| [last + step, last.wrapping_sub(step + 1)]);
        self.last_found =
            outwards.find(|&place| self.tokened(place).is_some_and(|(it, _)| it.id == id))?;
        self.tokened(self.last_found).map(|(_, name)| name)
    }
}

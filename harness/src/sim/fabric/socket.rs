//! The state that a driver keeps for one connection.

use std::collections::VecDeque;

use rerail_core::{Connection, ReadId, Span};

use crate::sim::step::Frame;

/// A send or an RDMA write whose completion the engine has not been told of.
#[derive(Debug)]
struct Post {
    number: u64,
    payload: Span,
    frame: Option<Frame>,
    is_inline: bool,
}

/// It lives in the fabric because the end of a fence releases its memory, whether or not the process runs.
#[derive(Debug, Default)]
pub(in crate::sim) struct Socket {
    name: Option<Connection>,
    generation: u32,
    is_up: bool,
    may_have_posts: bool,
    posts: VecDeque<Post>,
    reads: Vec<(ReadId, Span)>,
    /// This is the start of an incoming frame that the engine has not taken yet.
    partial: Vec<u8>,
    landing: Option<Span>,
    last_received: Option<u64>,
}

impl Socket {
    /// Returns the engine's name for the connection. An end that accepts has one only after the hello.
    #[inline]
    pub fn name(&self) -> Option<Connection> {
        self.name
    }

    pub fn set_name(&mut self, name: Connection) {
        self.name = Some(name);
    }

    /// Returns the generation of the session that the connection belongs to.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    pub fn set_generation(&mut self, generation: u32) {
        self.generation = generation;
    }

    /// Returns whether the handshake has succeeded, and the engine still takes frames.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn set_up(&mut self, is_up: bool) {
        self.is_up = is_up;
    }

    /// Returns whether the engine has named the connection ready, and no pull has found it empty since.
    #[inline]
    pub fn may_have_posts(&self) -> bool {
        self.may_have_posts
    }

    #[inline]
    pub fn set_may_have_posts(&mut self, may_have_posts: bool) {
        self.may_have_posts = may_have_posts;
    }

    /// Returns the place for the rest of the chunk that is arriving, if one is.
    #[inline]
    pub fn landing(&self) -> Option<Span> {
        self.landing
    }

    pub fn set_landing(&mut self, rest: Span) {
        self.landing = Some(rest);
    }

    #[inline]
    pub fn take_partial(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.partial)
    }

    pub fn keep_partial(&mut self, bytes: Vec<u8>) {
        self.partial = bytes;
    }

    /// Records that the engine has the whole frame with this number.
    #[inline]
    pub fn on_frame_received(&mut self, number: u64) {
        (self.landing, self.last_received) = (None, Some(number));
    }

    /// Removes the oldest post if its number is at most `number`, and returns its payload.
    #[inline]
    pub fn pop_post(&mut self, number: u64) -> Option<Span> {
        self.posts.front().filter(|post| post.number <= number)?;
        self.posts.pop_front().map(|post| post.payload)
    }

    /// Removes a read, and returns the memory that it filled.
    pub fn remove_read(&mut self, id: ReadId) -> impl Iterator<Item = Span> {
        self.reads.extract_if(.., move |read| read.0 == id).map(|read| read.1)
    }

    #[inline]
    pub(super) fn add_post(&mut self, number: u64, payload: Span, frame: Option<Frame>) {
        self.posts.push_back(Post { number, payload, frame, is_inline: false });
    }

    pub fn set_last_post_inline(&mut self) {
        self.posts.back_mut().into_iter().for_each(|post| post.is_inline = true);
    }

    /// Returns whether all the incomplete posts up to `number` are inline frames, and there are any.
    pub fn is_inline_up_to(&self, number: u64) -> bool {
        let mut posts = self.posts.iter().take_while(|post| post.number <= number).peekable();
        posts.peek().is_some() && posts.all(|post| post.is_inline)
    }

    pub(super) fn add_read(&mut self, id: ReadId, to: Span) {
        self.reads.push((id, to));
    }

    pub(super) fn has_posts(&self) -> bool {
        !self.posts.is_empty()
    }

    #[inline]
    pub(super) fn outstanding(&self) -> usize {
        self.posts.len() + self.reads.len()
    }

    /// Returns the kinds of the incomplete posts that the engine at `remote` has received all the same.
    pub(super) fn posts_received_by(&self, remote: &Self) -> impl Iterator<Item = Option<Frame>> {
        let received =
            self.posts.iter().take_while(|post| Some(post.number) <= remote.last_received);
        received.map(|post| post.frame)
    }

    /// Drops all posts, reads and the landing, and returns the memory that they could touch.
    pub(super) fn release_memory(&mut self) -> impl Iterator<Item = Span> {
        let posts = self.posts.drain(..).map(|post| post.payload);
        posts.chain(self.reads.drain(..).map(|read| read.1)).chain(self.landing.take())
    }
}

//! Making connections: dials, callers, and their handshakes.

use std::io;
use std::time::Duration;

use rerail_core::{Event, Fault};

use super::attach::Attachment;
use super::greeting::Greeting;
use super::link::Link;
use super::socket::Socket;
use super::{GREETING, LISTENER, Shm};
use crate::driver::{Host, Interest};
use crate::driver::{Next, Role};

const CALLERS_IN_TURN: usize = 64;

/// How long the listener rests when the process has no descriptor for a caller.
const PAUSE: Duration = Duration::from_millis(10);

impl Shm {
    pub(super) fn greet(&mut self, host: &Host, socket: Socket, role: Role) -> io::Result<()> {
        let greeting = Greeting::new(socket, role, host.now())?;
        let token = GREETING + self.greetings.vacant_key() as u64;
        host.watch(&greeting.socket, token, Interest::READ)?;
        self.greetings.insert(greeting);
        self.review_by(host.now().saturating_add(self.patience));
        Ok(())
    }

    fn review_by(&mut self, due: Duration) {
        self.review_at = Some(self.review_at.map_or(due, |earlier| earlier.min(due)));
    }

    pub(super) fn drop_greetings(&mut self, host: &Host, unwanted: impl Fn(&Greeting) -> bool) {
        self.greetings.retain(|_, greeting| {
            let unwanted = unwanted(greeting);
            if unwanted {
                host.unwatch(&greeting.socket);
            }
            !unwanted
        });
        self.review_at.take_if(|_| self.greetings.is_empty() && !self.paused);
    }

    pub(super) fn accept(&mut self, host: &mut Host) {
        for _ in 0..CALLERS_IN_TURN {
            let Some((rail, listener)) = self.rail.zip(self.listener.as_ref()) else { return };
            match listener.accept() {
                Ok(socket) => {
                    if let Err(error) = self.greet(host, socket, Role::Acceptor(rail)) {
                        tracing::debug!(%error, "turned a caller away");
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    host.note_shortage(&error);
                    self.pause(host, true);
                    return self.review_by(host.now() + PAUSE);
                }
            }
        }
    }

    fn pause(&mut self, host: &Host, paused: bool) {
        self.paused = paused;
        let interest = if paused { Interest::NONE } else { Interest::READ };
        // Changing a source that was added does not fail.
        let _ = self.listener.as_ref().map(|socket| host.watch(socket, LISTENER, interest));
    }

    /// Ends a pause, and drops the callers that have had their time. The engine times dials.
    #[cold]
    pub(super) fn review(&mut self, host: &Host) {
        self.pause(host, false);
        let patience = self.patience;
        let due = |greeting: &Greeting| {
            let is_caller = matches!(greeting.handshake.role(), Role::Acceptor(_));
            is_caller.then(|| greeting.began.saturating_add(patience))
        };
        self.drop_greetings(host, |greeting| due(greeting).is_some_and(|due| due <= host.now()));
        self.review_at = self.greetings.iter().filter_map(|(_, greeting)| due(greeting)).min();
    }

    /// The greeting may be gone, or another may have its index. Then this only wastes a system call.
    pub(super) fn advance(&mut self, host: &mut Host, index: usize) {
        let areas = self.areas();
        let Some(greeting) = self.greetings.get_mut(index) else { return };
        let step = greeting.advance(host, areas);
        if step == Next::Continue {
            return;
        }
        let mut greeting = self.greetings.remove(index);
        host.unwatch(&greeting.socket);
        self.drop_greetings(host, |_| false);
        let (Next::Up(connection), Some(segment)) = (step, greeting.segment.take()) else { return };
        let place = connection.link.index();
        let has_failed = self.unattached.get(&place) == Some(&connection.link);
        let attachment = Attachment::new(greeting.process, has_failed);
        let link = Link::new(connection, segment, greeting.socket, attachment);
        if host.watch(&link.socket, place as u64, Interest::READ).is_err() {
            return host.report(Event::Failed(connection, Fault::Broken));
        }
        self.links.resize_with(self.links.len().max(place + 1), || None);
        self.links[place] = Some(Box::new(link));
        self.list(place);
    }
}

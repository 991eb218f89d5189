//! Setting up a port's connections, without letting strangers hold on to anything.

use std::io;
use std::time::Duration;

use rerail_core::{Access, Connection, Event};
use zerocopy::IntoBytes;

use super::adapter::{Adapter, Key, PortEvent};
use super::block::Block;
use super::channel::{Channel, Stage};
use super::outbox::Outbox;
use super::packet::Parameters;
use super::packets::Packets;
use super::pool::{Owner, Pool};
use super::port::Port;
use super::send_queue::SendQueue;
use super::staging::Staging;
use crate::driver::FAIR_CHANCE;
use crate::driver::Host;
use crate::driver::{Role, Stream};

impl<A: Adapter> Port<A> {
    fn parameters(&self) -> Parameters {
        Parameters::new(self.sizes.window, self.sizes.slot)
    }

    /// A pool for the channel that will have this key.
    fn find_pool(&mut self, key: Key) -> io::Result<usize> {
        if let Some((place, _)) = self.pools.iter().find(|(_, pool)| pool.has_room()) {
            return Ok(place);
        }
        let (owner, slots) = match self.shares_receives {
            true => (
                Owner::Shared(self.adapter.create_shared(self.sizes.shared as u32)?),
                self.sizes.shared,
            ),
            false => (Owner::One(key), self.sizes.window),
        };
        let pool =
            Pool::new(&self.adapter, owner, self.pools.vacant_key(), slots, self.sizes.slot)?;
        Ok(self.pools.insert(pool))
    }

    /// If the cache was in the way, the next dial succeeds.
    fn create(&mut self, host: &mut Host, role: Role) -> io::Result<Key> {
        self.try_create(host, role).inspect_err(|_| self.regions.forget_all())
    }

    fn try_create(&mut self, host: &mut Host, role: Role) -> io::Result<Key> {
        let (key, sizes) = (self.channels.vacant_key(), self.sizes);
        let stream = Stream::new(role)?;
        let register = |start, len, access| self.adapter.register(start, len, access);
        let staging = Block::new((4 * sizes.slot).next_power_of_two(), Access::empty(), register);
        let staging = Staging::new(staging.inspect_err(|error| self.regions.warn(error))?);
        let place = self.find_pool(key).inspect_err(|error| self.regions.warn(error))?;
        let shared = self.pools[place].shared();
        let queue = match self.adapter.create(key, sizes.sends as u32, sizes.window as u32, shared)
        {
            Ok(queue) => queue,
            Err(error) => {
                self.pools.retain(|_, pool| pool.users > 0);
                return Err(error);
            }
        };
        let outbox = Outbox::new(stream, Packets::new(staging, SendQueue::new(sizes.sends)));
        self.channels.insert(Channel::new(queue, place, outbox));
        let pool = &mut self.pools[place];
        pool.users += 1;
        let posted = pool.post(&mut self.adapter, Some(&self.channels[key].queue));
        posted.map(|()| key).inspect_err(|_| {
            self.pools[place].lost = usize::MAX / 2;
            self.stop(host.now(), key);
        })
    }

    /// After an error the engine has not been told.
    pub fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        address: &[u8],
    ) -> io::Result<()> {
        if self.gone || !self.adapter.is_up() {
            return Err(io::ErrorKind::NetworkDown.into());
        }
        let (key, parameters) = (self.create(host, Role::Dialler(connection))?, self.parameters());
        self.keys.insert(connection, key);
        if let Err(error) =
            self.adapter.dial(&self.channels[key].queue, address, parameters.as_bytes())
        {
            self.fail(host, key, &error);
        }
        Ok(())
    }

    fn accept(&mut self, host: &mut Host, caller: A::Caller, private: &[u8]) {
        let has_room = !self.callers.is_full() || self.drop_oldest_caller(host.now(), FAIR_CHANCE);
        let Some(far) = Parameters::parse(private).filter(|_| has_room && !self.gone) else {
            return self.adapter.reject(caller);
        };
        let key = match self.create(host, Role::Acceptor(self.id)) {
            Ok(key) => key,
            Err(error) => {
                tracing::debug!(%error, rail = host.rail_name(self.id), "cannot accept a connection");
                return self.adapter.reject(caller);
            }
        };
        self.callers.add(key, host.now());
        self.channels[key].outbox.packets.agree(far);
        let parameters = self.parameters();
        if let Err(error) =
            self.adapter.accept(&self.channels[key].queue, caller, parameters.as_bytes())
        {
            self.fail(host, key, &error);
        }
    }

    fn connected(&mut self, host: &mut Host, key: Key, private: &[u8]) {
        let Some(channel) = self.channels.get_mut(key) else { return };
        let (Stage::Greeting, Some(connection)) = (&channel.stage, channel.connection) else {
            return;
        };
        let Some(far) = Parameters::parse(private) else {
            return self.fail(host, key, &io::ErrorKind::InvalidData.into());
        };
        channel.outbox.packets.agree(far);
        host.report(Event::Reached(connection));
        self.list(key);
    }

    #[cold]
    pub(super) fn on_event(&mut self, host: &mut Host, event: PortEvent<A::Caller>) {
        match event {
            PortEvent::Caller(caller, private) => self.accept(host, caller, &private),
            PortEvent::Connected(key, private) => self.connected(host, key, &private),
            PortEvent::Refused(key) => {
                self.fail(host, key, &io::ErrorKind::ConnectionRefused.into())
            }
            PortEvent::Broken(key) => self.fail(host, key, &io::ErrorKind::ConnectionReset.into()),
            PortEvent::Quiet(key) => {
                // A queue can reach its last receive by an error that no work of ours has shown.
                self.fail(host, key, &io::ErrorKind::ConnectionAborted.into());
                self.channels.get_mut(key).into_iter().for_each(|channel| channel.quiet = true);
            }
            PortEvent::Changed => self.changed = true,
            PortEvent::Down | PortEvent::Gone => {
                self.gone |= matches!(event, PortEvent::Gone);
                self.regions.forget_all();
                self.fail_all(host, &io::ErrorKind::NetworkDown.into(), |_| true);
            }
        }
    }

    /// Files a channel under the stage that its handshake has led to.
    #[cold]
    pub(super) fn follow_greeting(&mut self, key: Key) {
        match self.channels[key].stage {
            Stage::Greeting | Stage::Fencing(_) => return,
            Stage::Up(connection) => self.keys.insert(connection, key),
            Stage::Lingering(_) if self.closing.contains(&key) => {}
            Stage::Lingering(_) => self.closing.push(key),
        }
        self.callers.remove(key);
    }

    #[inline]
    pub(super) fn drop_oldest_caller(&mut self, now: Duration, age: Duration) -> bool {
        self.callers.overdue(now, age).map(|key| self.stop(now, key)).is_some()
    }
}

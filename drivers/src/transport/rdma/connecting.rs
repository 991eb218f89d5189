//! Setting up a port's connections, without letting strangers hold on to anything.

use std::io;
use std::time::Duration;

use rerail_core::{Access, Connection, Event, Fault, PeerId};

use super::adapter::{Adapter, Introduction, Key, Order, PortEvent};
use super::block::Block;
use super::channel::{Channel, Stage};
use super::outbox::Outbox;
use super::packet::Parameters;
use super::packets::Packets;
use super::pool::{Owner, Pool};
use super::port::Port;
use super::private_data::{self, Rejection, Secrets};
use super::send_queue::SendQueue;
use super::staging::Staging;
use crate::driver::FAIR_CHANCE;
use crate::driver::Host;
use crate::driver::{Medium, Role, Stream};

/// No path of InfiniBand or RoCE has larger packets. Their own CRC runs from end to end.
const LARGEST_MTU: usize = 4096;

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
        let stream = Stream::new(role, Medium::new(true, LARGEST_MTU))?;
        let register =
            |start, len, access| self.adapter.register(start, len, access, Order::Relaxed);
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

    /// Dials a rail of a peer. An error says why it cannot, and the engine has not been told.
    pub fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        address: &[u8],
    ) -> Result<(), String> {
        self.gone.clone().or_else(|| self.adapter.why_down()).map_or(Ok(()), Err)?;
        let secrets =
            Secrets::of_peer(host, peer, &self.job_key).ok_or("the peer has been removed")?;
        let exchange = secrets.dial().map_err(|it| it.to_string())?;
        let key = self.create(host, Role::Dialler(connection));
        let key = key.map_err(|error| format!("cannot create a queue pair: {error}"))?;
        self.keys.insert(connection, key);
        let (parameters, channel) = (self.parameters(), &mut self.channels[key]);
        let private = exchange.sign_dial(parameters, &self.adapter.origin(&channel.queue));
        channel.dial = Some(Box::new(exchange));
        if let Err(error) = self.adapter.dial(&channel.queue, address, &private) {
            self.fail(host, key, &error);
        }
        Ok(())
    }

    /// Nothing is spent on a caller, not even a look-up of its address, until it has proved itself.
    fn on_caller(&mut self, host: &mut Host, caller: A::Caller, dial: &Introduction) {
        let (exchange, far) = match Secrets::own(host, &self.job_key).check_dial(dial) {
            Ok(proved) => proved,
            Err(rejection) => return self.turn_away(host, caller, rejection),
        };
        if !self.adapter.can_answer(host, &caller) {
            return;
        }
        let key = match self.create_for_caller(host) {
            Ok(key) => key,
            Err(rejection) => return self.adapter.reject(caller, &rejection.to_bytes()),
        };
        let (parameters, channel) = (self.parameters(), &mut self.channels[key]);
        channel.outbox.packets.agree(far);
        let private = exchange.sign_acceptance(parameters, &self.adapter.origin(&channel.queue));
        if let Err(error) = self.adapter.accept(&channel.queue, caller, &private) {
            tracing::debug!(%error, rail = host.rail_name(self.id), "cannot accept a connection");
            self.fail(host, key, &error);
        }
    }

    fn create_for_caller(&mut self, host: &mut Host) -> Result<Key, Rejection> {
        if self.gone.is_some() {
            return Err(Rejection::NoResources);
        } else if self.callers.is_full(host) && !self.drop_oldest_caller(host.now(), FAIR_CHANCE) {
            return Err(Rejection::TooManyCallers);
        }
        let key = self.create(host, Role::Acceptor(self.id)).map_err(|error| {
            tracing::debug!(%error, rail = host.rail_name(self.id), "cannot create a queue pair");
            Rejection::NoResources
        })?;
        self.callers.add(key, host.now());
        Ok(key)
    }

    /// A stranger gets an answer only where a dial to nobody would get one too.
    fn turn_away(&mut self, host: &Host, caller: A::Caller, rejection: Rejection) {
        if let Rejection::Version(theirs) = rejection {
            self.warn_of_version(host, theirs, private_data::VERSION);
        }
        tracing::debug!(rail = host.rail_name(self.id), ?rejection, "turned a caller away");
        if A::REFUSES || rejection == Rejection::WrongKey {
            self.adapter.reject(caller, &rejection.to_bytes());
        }
    }

    /// Anyone can claim a version, so only the first is logged.
    fn warn_of_version(&mut self, host: &Host, theirs: u8, ours: u8) {
        if !std::mem::replace(&mut self.has_met_other_version, true) {
            tracing::warn!(
                rail = host.rail_name(self.id),
                "a caller speaks version {theirs} of rerail's RDMA protocol, and this end version {ours}"
            );
        }
    }

    fn on_accepted(&mut self, host: &mut Host, key: Key, acceptance: &Introduction) {
        let Some(channel) = self.channels.get_mut(key) else { return };
        let (Stage::Greeting, Some(connection), Some(exchange)) =
            (&channel.stage, channel.connection, channel.dial.take())
        else {
            return;
        };
        let far = match exchange.check_acceptance(acceptance) {
            Ok(far) => far,
            Err(rejection) => return self.fail_with(host, key, rejection.fault(), &rejection),
        };
        if let Err(error) = self.adapter.establish(&channel.queue) {
            let cause = format_args!("cannot connect the queue pair: {error}");
            return self.fail_with(host, key, Fault::Broken, &cause);
        }
        channel.outbox.packets.agree(far);
        host.report(Event::Reached(connection));
        self.list(key);
    }

    #[cold]
    pub(super) fn on_event(&mut self, host: &mut Host, event: PortEvent<A::Caller>) {
        match event {
            PortEvent::Caller(caller, dial) => self.on_caller(host, caller, &dial),
            PortEvent::Accepted(key, acceptance) => self.on_accepted(host, key, &acceptance),
            PortEvent::Rejected(key, private) => {
                let rejection = Rejection::from_bytes(&private);
                self.fail_with(host, key, rejection.fault(), &rejection);
            }
            PortEvent::Refused(key) => {
                self.fail_with(host, key, Fault::Refused, &"nobody listens at that address");
            }
            PortEvent::Broken(key, cause) => self.fail_with(host, key, Fault::Broken, &cause),
            PortEvent::Quiet(key) => {
                // A queue can reach its last receive by an error that no work of ours has shown.
                self.fail_with(host, key, Fault::Broken, &"the adapter has stopped the queue pair");
                self.channels.get_mut(key).into_iter().for_each(|channel| channel.quiet = true);
            }
            PortEvent::OtherVersion { theirs, ours } => self.warn_of_version(host, theirs, ours),
            PortEvent::Changed => self.changed = true,
            PortEvent::Down(cause) => self.on_down(host, &cause),
            PortEvent::Gone(cause) => {
                self.on_down(host, &cause);
                self.gone = Some(cause);
            }
        }
    }

    fn on_down(&mut self, host: &mut Host, cause: &str) {
        self.regions.forget_all();
        self.fail_all(host, &cause, |_| true);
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

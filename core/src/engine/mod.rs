//! The public face of the core. [`Engine`] routes each call to the layer that it concerns, and
//! carries what the delivery layer reports up to the services. It keeps no state of its own.

mod control;
mod input;
mod inspect;
mod output;
mod requests;
mod snapshot;

pub use self::input::Inlet;
use crate::delivery::Delivery;
use crate::names::Identity;
use crate::services::Services;
use crate::settings::{SettingError, Settings};
use crate::storage::Storage;

/// One end of the protocol: all its peers, links and requests, as plain data.
///
/// The [crate's documentation](crate) shows the order of calls, and a whole loop. No argument,
/// event or frame makes it panic: what is stale is ignored, and what is malformed restarts its
/// link.
///
/// Its `serde` form is the snapshot that a trace begins with. That form changes between releases,
/// and is not checked: deserializing forged data, or using the engine made from it, may panic or loop.
///
/// A message to oneself needs no rail:
///
/// ```
/// use rerail_core::*;
///
/// let mut engine = Engine::<Fixed<1, 1, 8, 8>>::new(Identity::default(), Settings::default())?;
/// let own = engine.add_peer(engine.identity(), true)?;
/// let mut buffers = [*b"hello", [0; 5]];
/// engine.send(Message::new(own, 7), Buffer(0), 5)?;
/// engine.receive(Selector::new(own, 7), Buffer(1), 5)?;
///
/// let mut envelope = None;
/// while let Some(action) = engine.poll() {
///     match action {
///         Action::Move { from, to } => {
///             let source = buffers[from.buffer.0 as usize];
///             buffers[to.buffer.0 as usize][to.range()].copy_from_slice(&source[from.range()]);
///         }
///         Action::Received(receive) => envelope = Some(receive.result?),
///         _ => {}
///     }
/// }
/// assert_eq!((&buffers[1], envelope.unwrap().len), (b"hello", 5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Engine<S: Storage> {
    delivery: Delivery<S>,
    services: Services<S>,
}

impl<S: Storage> Engine<S> {
    /// An engine with no rails and no peers, at time zero.
    ///
    /// # Errors
    /// If a setting is out of range, or the storage is too small to work.
    #[inline]
    pub fn new(identity: Identity, settings: Settings) -> Result<Self, SettingError> {
        settings.check()?;
        Services::<S>::check_storage()?;
        // Fixed tables can fill much of a stack, and each level of nested constructors would keep a
        // copy of them there. So the result begins as a constant, and is configured in place.
        let mut result =
            const { Ok(Self { delivery: Delivery::EMPTY, services: Services::EMPTY }) };
        if let Ok(Self { delivery, services }) = &mut result {
            services.configure(&settings);
            delivery.configure(identity, settings);
        }
        result
    }

    /// Makes a call that may bring a link up, recover one or end a peer, and tells the services of that.
    fn control<R>(&mut self, call: impl FnOnce(&mut Delivery<S>, &mut Services<S>) -> R) -> R {
        let Self { delivery, services } = self;
        let result = call(delivery, services);
        while let Some((session, events)) = delivery.poll_events() {
            services.on_events(delivery, session, events);
        }
        if delivery.is_over() {
            services.on_over(delivery);
        }
        result
    }
}

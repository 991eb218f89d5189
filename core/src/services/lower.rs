//! What the sender and the receiver both stand on.

use super::bulk::Bulk;
use super::credit::Credits;
use crate::delivery::Delivery;
use crate::storage::Storage;

/// The parts below [`Sender`](super::sender::Sender) and [`Receiver`](super::receiver::Receiver),
/// lent to one of them for a call.
pub(crate) struct Lower<'a, S: Storage> {
    pub delivery: &'a mut Delivery<S>,
    pub credits: &'a mut Credits<S>,
    pub bulk: &'a mut Bulk<S>,
}

//! An address at which two ends have met is known to work, so it outranks those on a card.

use std::net::{IpAddr, SocketAddr};

use super::DRIVER;
use super::address::{Mark, TcpAddress};
use crate::Card;
use crate::card::RailAddress;

impl Card {
    /// This card for an end that has reached its owner by dialling `dialled`, which the owner saw as
    /// its address `called`. The two differ behind a NAT. Nothing changes if no rail has that address.
    /// For the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn met_at(&self, dialled: SocketAddr, called: IpAddr) -> Self {
        let routes = self.routes();
        let is_called = |it: &RailAddress| {
            it.driver == DRIVER
                && TcpAddress::decode(it.address).is_some_and(|it| it.socket.ip() == called)
        };
        let Some(rail) = routes.addresses().find(is_called) else { return *self };
        let address = &TcpAddress { socket: dialled, mark: Some(Mark::Met) }.encode();
        Self::new(
            self.identity(),
            self.secret(),
            &routes.with_met(&[RailAddress { address, ..rail }]),
        )
    }
}

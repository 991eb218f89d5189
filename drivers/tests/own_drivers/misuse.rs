//! A driver that reaches for what is not its own.

use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rerail_drivers::driver::{
    Cause, Connection, Driver, Event, Fault, Handshake, Host, Interest, MAX_HEADER, Methods, Rail,
    Role, Routes, Span,
};
use rerail_drivers::{Config, Endpoint, Error, Message, PeerId, RailId, RailSpec, Selector};

use crate::alone;
use crate::driver::{Adapter, Flaw};

pub type Errand = Box<dyn FnOnce(&mut Host) + Send>;

/// It has no rail, and runs errands when it is polled.
struct Meddler(&'static str, u8, Receiver<Errand>);

impl Driver for Meddler {
    fn name(&self) -> &'static str {
        self.0
    }

    fn number(&self) -> u8 {
        self.1
    }

    fn open(&mut self, _: &mut Host, _: &[RailSpec]) -> Result<(), Error> {
        Ok(())
    }

    fn release(&mut self, _: &mut Host) {}

    fn pair(&self, _: &Host, _: &Routes) -> Vec<(RailId, RailId)> {
        Vec::new()
    }

    fn connect(&mut self, _: &mut Host, _: Connection, _: PeerId, _: RailId, _: RailId) {}

    fn restart(&mut self, _: &mut Host, _: Connection, _: Cause) {}

    fn pull(&mut self, _: &mut Host, _: Connection) {}

    fn ready(&mut self, _: &mut Host, _: u64, _: Interest) {}

    fn poll(&mut self, host: &mut Host) -> bool {
        self.2.try_iter().map(|errand| errand(host)).count() > 0
    }
}

pub fn open(name: &'static str, number: u8) -> Result<(Endpoint, Sender<Errand>), Error> {
    let (mut config, (errands, to_run)) = (Config::default(), channel());
    config.rails = vec!["shm".parse()?, "x-mine".parse()?];
    Ok((Endpoint::open_with(config, vec![Box::new(Meddler(name, number, to_run))])?, errands))
}

#[test]
fn a_name_or_number_that_is_taken_is_refused() {
    let _turn = alone();
    for (name, number) in [
        ("tcp", 200),
        ("verbs", 200),
        ("mine", 200),
        ("x-a:b", 200),
        ("x-mine", 0),
        ("x-mine", 127),
    ] {
        assert!(matches!(open(name, number), Err(Error::Driver { .. })), "{name} {number}");
    }
}

#[test]
fn each_driver_pairs_its_own_rails() {
    let _turn = alone();
    let [mut a, b] = [(); 2].map(|()| {
        let mut config = Config::default();
        config.rails = vec!["x-channels".parse().unwrap(), "x-mine".parse().unwrap()];
        let (first, last) =
            (Adapter::new(Methods::GET, Flaw::None), Meddler("x-mine", 128, channel().1));
        Endpoint::open_with(config, vec![Box::new(first), Box::new(last)]).unwrap()
    });
    a.add_peer(&b.card()).unwrap();
}

#[test]
fn another_drivers_link_and_a_finished_buffer_are_out_of_reach() {
    let _turn = alone();
    let ((mut a, errands), (mut b, _)) =
        (open("x-mine", 128).unwrap(), open("x-mine", 128).unwrap());
    let to_a = b.add_peer(&a.card()).unwrap();
    let receive = a.receive(Selector::any_source(1), vec![0; 8]).unwrap();
    let span = Span { len: 8, ..Span::default() };
    errands
        .send(Box::new(move |host: &mut Host| {
            assert!(host.locate(span, true).is_some());
            assert!(host.locate(Span { offset: 1, ..span }, true).is_none());
        }) as Errand)
        .unwrap();
    b.send_copy(Message::new(to_a, 1), &[7; 8]).unwrap();
    while !a.is_complete(&receive) {
        a.poll();
        b.sleep(Some(Duration::ZERO));
    }
    let peer = a.peers().next().unwrap();
    let link = a.links(peer).next().unwrap();
    let connection = Connection { link: link.link, epoch: link.epoch };
    errands
        .send(Box::new(move |host: &mut Host| {
            assert!(host.locate(span, false).is_none());
            assert!(catch_unwind(AssertUnwindSafe(|| host.gather(span, &mut [0; 8]))).is_err());
            assert!(!host.take(connection, &[0xff; 8]));
            assert!(host.pull(connection, &mut [0; MAX_HEADER]).is_none());
            host.report(Event::Failed(connection, Fault::Broken));
            Handshake::new(Role::Dialler(connection)).unwrap().hear(host, b"junk");
            let (socket, _) = UnixStream::pair().unwrap();
            assert!(host.watch(&socket, 1 << 56, Interest::READ).is_err());
            host.retract_rail(link.local);
            assert!(host.offer_rail("long", &[0; 256], Rail::default()).is_err());
        }) as Errand)
        .unwrap();
    a.poll();
    assert_eq!((a.rails().count(), a.links(peer).next().unwrap().counters.restarts), (1, 0));
    assert_eq!(a.wait(receive).buffer, [7; 8]);
}

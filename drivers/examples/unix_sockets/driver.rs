// A driver over Unix stream sockets, with one rail.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU16, Ordering};

use rerail_drivers::driver::{
    Cause, Connection, Driver, Host, InlineFrame, Inlined, Interest, Routes, Streams, selects,
};
use rerail_drivers::{Error, PeerId, RailId, RailSpec};
use socket2::{Domain, SockAddr, Socket, Type};

const DEVICE: &str = "local";
const LISTENER: u64 = 0;

#[derive(Default)]
pub struct UnixSockets {
    rail: Option<(RailId, Socket)>,
    streams: Streams<Socket>,
}

/// A socket that never blocks, and the name in the abstract namespace that `address` stands for.
fn socket_for(address: &[u8]) -> io::Result<(Socket, SockAddr)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    Ok((socket, SockAddr::unix(format!("\0rerail-example-{address:?}"))?))
}

impl Driver for UnixSockets {
    fn name(&self) -> &'static str {
        "x-unix"
    }

    fn number(&self) -> u8 {
        128
    }

    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        static OPENED: AtomicU16 = AtomicU16::new(0);
        if !selects(specs, DEVICE) {
            return Ok(());
        }
        let count = OPENED.fetch_add(1, Ordering::Relaxed);
        let address = [&std::process::id().to_le_bytes()[..], &count.to_le_bytes()].concat();
        let listen = || {
            let (listener, name) = socket_for(&address)?;
            listener.bind(&name)?;
            listener.listen(128)?;
            host.watch(&listener, LISTENER, Interest::READ).map(|()| listener)
        };
        let listener = listen().map_err(Error::system("listen on a Unix socket"))?;
        self.rail = Some((host.offer_rail(DEVICE, &address, self.streams.terms())?, listener));
        Ok(())
    }

    fn release(&mut self, host: &mut Host) {
        self.streams.release(host);
        if let Some((rail, listener)) = self.rail.take() {
            host.unwatch(&listener);
            host.retract_rail(rail);
        }
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        match self.rail {
            Some((ours, _)) if host.is_near(routes) => {
                host.rails_in(routes).map(|(theirs, _)| (ours, theirs)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        _local: RailId,
        remote: RailId,
    ) {
        let dial = || {
            let address = host.address_of(peer, remote).ok_or(ErrorKind::ConnectionRefused)?;
            let (socket, name) = socket_for(address)?;
            socket.connect(&name).map(|()| socket)
        };
        let socket = dial();
        self.streams.dialled(host, connection, socket);
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        self.streams.restart(host, connection, cause);
    }

    fn pull(&mut self, host: &mut Host, connection: Connection) {
        self.streams.pull(host, connection);
    }

    fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        self.streams.send_inline(frame, payload)
    }

    fn flush(&mut self, host: &mut Host) {
        self.streams.flush(host);
    }

    fn ready(&mut self, host: &mut Host, token: u64, ready: Interest) {
        if token != LISTENER {
            self.streams.ready(host, token, ready);
        } else if let Some((rail, listener)) = &self.rail
            && let Ok((socket, _)) = listener.accept()
        {
            self.streams.accepted(host, *rail, socket);
        }
    }
}

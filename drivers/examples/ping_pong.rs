//! Two endpoints, each on its own thread, pass messages back and forth over two loopback rails.

use std::error::Error;
use std::time::{Duration, Instant};

use rerail_drivers::{Config, Endpoint, Message, Selector};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const PING: u64 = 1;
const PONG: u64 = 2;
const SIZES: [usize; 3] = [8, 16 << 10, 1 << 20];
const ROUNDS: u32 = 100;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

fn open() -> Outcome<Endpoint> {
    let mut config = Config::default();
    config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
    Ok(Endpoint::open(config)?)
}

/// Sends each ping back. It needs no card, as an envelope names its source.
fn echo(mut endpoint: Endpoint) -> Outcome {
    let mut buffer = vec![0; 1 << 20];
    for _ in 0..SIZES.len() as u32 * ROUNDS {
        let request = endpoint.receive(Selector::any_source(PING), buffer)?;
        let ping = endpoint.wait(request);
        endpoint.send_copy(Message::new(ping.result?.source, PONG), ping.bytes())?;
        buffer = ping.buffer;
    }
    Ok(endpoint.close(CLOSE_TIMEOUT)?)
}

fn main() -> Outcome {
    let (mut endpoint, far) = (open()?, open()?);
    // Between processes, the card's 64 bytes travel by a file, a launcher or any other means.
    let peer = endpoint.add_peer(&far.card())?;
    let echoing = std::thread::spawn(move || echo(far));

    for size in SIZES {
        let mut elapsed = Duration::ZERO;
        for round in 0..ROUNDS {
            let bytes: Vec<u8> = (round..).map(|at| (at % 251) as u8).take(size).collect();
            let began = Instant::now();
            let receive = endpoint.receive(Selector::new(peer, PONG), vec![0; size])?;
            let send = endpoint.send(Message::new(peer, PING), bytes)?;
            let (ping, pong) = (endpoint.wait(send), endpoint.wait(receive));
            elapsed += began.elapsed();
            ping.result?;
            pong.result?;
            assert!(pong.bytes() == ping.buffer, "{size} bytes came back changed");
        }
        println!("{size:>8} bytes: {:.1?} a round trip", elapsed / ROUNDS);
    }
    endpoint.close(CLOSE_TIMEOUT)?;
    echoing.join().expect("the echo does not panic")
}

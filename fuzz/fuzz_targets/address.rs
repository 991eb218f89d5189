//! Address cards and the names of rails are refused, or read back the same.

#![no_main]

use std::sync::{LazyLock, Mutex};

use rerail_drivers::{Card, Config, Endpoint, RailSpec};

/// It is never polled and sends nothing, so it dials none of the addresses that it is given.
static ENDPOINT: LazyLock<Mutex<Endpoint>> = LazyLock::new(|| {
    let mut config = Config::default();
    config.rails = vec!["tcp:127.0.0.1".parse().unwrap()];
    Mutex::new(Endpoint::open(config).unwrap())
});

/// Where a short card has its flags and its secret, from which its identity follows.
const FLAGS: usize = 1;
const SECRET: std::ops::Range<usize> = 2..18;

fn card(bytes: &[u8]) {
    let Ok(card) = Card::from_bytes(bytes) else { return };
    let mut bytes_again = card.to_bytes();
    assert_eq!(Card::from_bytes(&bytes_again).unwrap(), card);
    assert_eq!(Card::from_bytes(&card.to_vec()).unwrap().to_vec(), card.to_vec());
    // Adding a peer reads its addresses. It is always the same peer, so that the table stays small.
    bytes_again[SECRET].fill(1);
    if bytes_again[FLAGS] & 1 == 1 {
        bytes_again[24..40].fill(1);
    }
    if let Err(error) = ENDPOINT.lock().unwrap().add_peer(&Card::from_bytes(&bytes_again).unwrap())
    {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    card(bytes);
    match String::from_utf8_lossy(bytes).parse::<RailSpec>() {
        Ok(spec) => assert_eq!(spec.to_string().parse().ok(), Some(spec)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
});

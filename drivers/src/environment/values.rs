//! The forms that the value of a variable can take.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, Methods, RailTuning};

const TOO_LARGE: &str = "it is too large";

/// Returns `None` for `word`, in either case, and otherwise what `parse` makes of `text`.
pub fn unless<T, E>(
    word: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, E> {
    (!text.eq_ignore_ascii_case(word)).then(|| parse(text)).transpose()
}

/// A count, or bytes with a unit: `4096`, `262,144`, `32k`, `4 MiB`. All units are powers of 1024.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    // Some people write one and a half as `1,5`, which must not be read as 15.
    let is_thousands = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    if !text.split(',').skip(1).all(is_thousands) {
        return Err("a comma can only separate thousands".into());
    }
    // `parse_size` overflows when it rounds a number that has more digits than any `u64`.
    if text.bytes().filter(u8::is_ascii_digit).count() > 20 {
        return Err("it has too many digits".into());
    }
    match parse_size::Config::new().with_binary().parse_size(text.replace(',', "")) {
        Ok(size) => T::try_from(size).map_err(|_| TOO_LARGE.into()),
        Err(parse_size::Error::PosOverflow) => Err(TOO_LARGE.into()),
        Err(_) => Err("write a number, such as 4096, 32k or 4 MiB".into()),
    }
}

/// A sum of terms with units, such as `1min 30s`.
pub fn time(text: &str) -> Result<Duration, String> {
    // `humantime` can panic when its sum overflows, so it is given one term at a time.
    let ends_unit =
        |last: &u8, next: &u8| last.is_ascii_alphabetic() && !next.is_ascii_alphabetic();
    let mut terms = text.as_bytes().chunk_by(|last, next| !ends_unit(last, next));
    terms.try_fold(Duration::ZERO, |sum, term| {
        let term = humantime::parse_duration(&String::from_utf8_lossy(term));
        sum.checked_add(term.map_err(|error| error.to_string())?).ok_or(TOO_LARGE.into())
    })
}

pub fn list<T, E: Display>(
    text: &str,
    item: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, String> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(item).collect::<Result<_, _>>().map_err(|error| error.to_string())
}

/// `RAILS=CLASS` or `RAILS=CLASS:WEIGHT`.
pub fn tuning(text: &str) -> Result<RailTuning, String> {
    let form = || "write RAIL=CLASS or RAIL=CLASS:WEIGHT, with numbers up to 255".to_owned();
    let (rails, rank) = text.rsplit_once('=').ok_or_else(form)?;
    let (class, weight) = rank.split_once(':').unwrap_or((rank, "1"));
    let number = |text: &str| text.trim().parse().map_err(|_| form());
    let rails = rails.parse().map_err(|error: Error| error.to_string())?;
    match number(weight)? {
        0 => Err("a weight must be at least 1".into()),
        weight => Ok(RailTuning::new(rails, number(class)?, weight)),
    }
}

/// `FIRST-LAST`, or one port.
pub fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write a port from 1 to 65535, a rising range such as 7000-7099, or any"),
    }
}

/// The key of an InfiniBand partition, in decimal or after `0x` in hexadecimal.
pub fn pkey(text: &str) -> Result<u16, &'static str> {
    let key = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.parse(),
    };
    // The top bit marks a full member, and the others number the partition.
    let key = key.ok().filter(|key| key & 0x7fff != 0);
    key.ok_or("write a key of 16 bits whose low 15 are not all zero, such as 0x8001, or best")
}

pub fn service_level(text: &str) -> Result<u8, &'static str> {
    size(text).ok().filter(|&level| level < 16).ok_or("write a number from 0 to 15")
}

/// `put`, `get` or `send`, which every rail can do.
pub fn method(text: &str) -> Result<Methods, &'static str> {
    let method = Methods::from_name(&text.to_ascii_uppercase());
    let send = text.eq_ignore_ascii_case("send").then(Methods::empty);
    method.or(send).ok_or("write put, get, put,get or send")
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("write on or off"),
    }
}

/// A name that can stand in a line of a log.
pub fn label(text: &str) -> Result<String, &'static str> {
    if text.contains(char::is_control) {
        Err("it has a control character")
    } else {
        Ok(text.into())
    }
}

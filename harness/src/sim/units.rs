//! Counts, sizes, times and rates, as people write them.
//!
//! `parse-size` and `humantime` say what each unit is worth. The number before the unit is read
//! here, because a file's amounts are exact: `parse-size` would round "0.1 KiB", and `humantime`
//! would refuse "0.001h".

use parse_size::ByteSuffix;

/// The kind of amount that a key or a measure holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Count,
    Size,
    Time,
    Rate,
    Flag,
    /// The number of a peer.
    Peer,
    /// The number of a rail.
    Rail,
}

const SECOND: u128 = 1_000_000_000;

/// Returns the number of bytes in the unit `name`.
fn size_scale(name: &str) -> Result<u128, String> {
    let name = name.to_lowercase();
    match name.as_str() {
        "" | "byte" | "bytes" => Ok(1),
        "k" | "m" | "g" | "t" => {
            Err(format!("`{0}` could be {0}iB or {0}B: write one of those", name.to_uppercase()))
        }
        _ => {
            let parser = parse_size::Config::new().with_byte_suffix(ByteSuffix::Require);
            let bytes = one_of(&name).and_then(|one| parser.parse_size(one).ok());
            bytes.map(u128::from).ok_or_else(|| Unit::Size.expected())
        }
    }
}

/// Returns the number of nanoseconds in the unit `name`.
fn time_scale(name: &str) -> Result<u128, String> {
    let name = name.to_lowercase();
    // Version 1 of the format has these spellings, which `humantime` lacks.
    let name = match name.strip_suffix('s').unwrap_or(&name) {
        "millisecond" | "msec" => "ms",
        "microsecond" | "usec" | "µ" | "μ" | "µs" | "μs" => "us",
        "nanosecond" | "nsec" => "ns",
        _ => &name,
    };
    let time = one_of(name).and_then(|one| humantime::parse_duration(&one).ok());
    time.map(|time| time.as_nanos()).ok_or_else(|| Unit::Time.expected())
}

/// Returns the text for one of a unit, such as "1ms", unless the name is more than a word.
fn one_of(name: &str) -> Option<String> {
    name.chars().all(char::is_alphabetic).then(|| format!("1{name}"))
}

/// Returns the bits a second in the unit `name`. Only in a rate does the case of a letter count.
fn rate_scale(name: &str) -> Result<u128, String> {
    let amount = ["/s", "/sec", "ps", "/S", "PS"].iter().find_map(|end| name.strip_suffix(end));
    let amount = amount.ok_or_else(|| Unit::Rate.expected())?;
    if amount.ends_with('b') && amount.to_lowercase() == amount && !name.ends_with("ps") {
        return Err(format!("`{name}` could be bits or bytes: write it as in Gbit/s or GB/s"));
    }
    let bits = ["bits", "bit", "Bit", "b"].iter().find_map(|end| amount.strip_suffix(end));
    let scale = match bits {
        Some(prefix) => size_scale(&format!("{prefix}B")),
        None => size_scale(amount).map(|bytes| 8 * bytes),
    };
    scale.map_err(|_| Unit::Rate.expected())
}

impl Unit {
    /// Returns the complaint about a text that is not such an amount.
    pub fn expected(self) -> String {
        let example = match self {
            Self::Size => "a size, such as \"4 MiB\" or 100",
            Self::Time => "a time, such as \"10ms\"",
            Self::Rate => "a rate, such as \"1 GB/s\" or \"10 Gbit/s\"",
            Self::Flag => "true or false",
            Self::Count | Self::Peer | Self::Rail => "a whole number from 0 up",
        };
        format!("expected {example}")
    }

    /// Returns the amount in bytes, nanoseconds or bytes a second.
    pub fn parse(self, text: &str) -> Result<u64, String> {
        let text = text.trim().replace('_', "");
        let too_large = || "the number is too large".to_owned();
        if let (Some(digits), Self::Count) = (text.strip_prefix("0x"), self) {
            return u64::from_str_radix(digits, 16).map_err(|_| self.expected());
        }
        if text.contains(',') {
            return Err("a comma is ambiguous: write 1500 or 1.5".into());
        }
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, name) = (&text[..digits], text[digits..].trim());
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(self.expected());
        }
        let mantissa: u128 = format!("{whole}{fraction}").parse().map_err(|_| too_large())?;
        let (scale, divisor) = match self {
            Self::Size => (size_scale(name)?, 1),
            Self::Time if mantissa == 0 && name.is_empty() => (1, 1),
            Self::Time => (time_scale(name)?, 1),
            Self::Rate => (rate_scale(name)?, 8),
            Self::Count | Self::Peer | Self::Rail if name.is_empty() => (1, 1),
            _ => return Err(self.expected()),
        };
        let tenths = 10u128.checked_pow(fraction.len() as u32).and_then(|n| n.checked_mul(divisor));
        let (value, divisor) = mantissa.checked_mul(scale).zip(tenths).ok_or_else(too_large)?;
        match self {
            _ if value.is_multiple_of(divisor) => {
                (value / divisor).try_into().map_err(|_| too_large())
            }
            Self::Size | Self::Rate => Err("that is not a whole number of bytes".into()),
            Self::Time => Err("that is not a whole number of nanoseconds".into()),
            _ => Err(self.expected()),
        }
    }

    /// Returns a text that [`Self::parse`] reads back as `value`.
    pub fn show(self, value: u64) -> String {
        let value = u128::from(value);
        let size = || {
            let names = ["TiB", "TB", "GiB", "GB", "MiB", "MB", "KiB", "kB"].into_iter();
            let mut units = names.filter_map(|name| Some((name, size_scale(name).ok()?)));
            let fits = units.find(|&(_, scale)| value > 0 && value.is_multiple_of(scale));
            let (name, scale) = fits.unwrap_or(("B", 1));
            format!("{} {name}", value / scale)
        };
        match self {
            Self::Size => size(),
            Self::Rate => size() + "/s",
            Self::Time => {
                let names = ["h", "min", "s", "ms", "us", "ns"].into_iter();
                let mut units = names.filter_map(|name| Some((name, time_scale(name).ok()?)));
                let fits = units.find(|&(_, scale)| {
                    value >= scale && (scale <= SECOND || value.is_multiple_of(scale))
                });
                let (name, scale) = fits.unwrap_or(("s", SECOND));
                let number =
                    format!("{}.{:02$}", value / scale, value % scale, scale.ilog10() as usize);
                format!("{}{name}", number.trim_end_matches('0').trim_end_matches('.'))
            }
            Self::Flag => (value != 0).to_string(),
            Self::Count | Self::Peer | Self::Rail => value.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::{Count, Rate, Size, Time};

    #[test]
    fn amounts_read_as_people_type_them() {
        for (unit, value, texts) in [
            (
                Size,
                4 << 20,
                &["4 MiB", "4mib", "4MIB", " 4096 KiB ", "4_194_304", "4194304 bytes"][..],
            ),
            (Size, 1_500_000, &["1.5 MB", "1.5mb", "1500kB", ".0015 GB"]),
            (
                Time,
                10_000_000,
                &["10ms", "10 MS", "0.01s", "10000 µs", "10000μs", "10 milliseconds"],
            ),
            (Time, 5_400_000_000_000, &["1.5h", "90 min", "90m", "90 minutes", "5400 secs"]),
            (Time, 0, &["0", "0s"]),
            (
                Rate,
                1_250_000_000,
                &["10 Gbit/s", "10Gb/s", "10 Gbps", "10gbps", "1.25 GB/s", "1250MBps"],
            ),
            (Count, u64::MAX, &["18446744073709551615", "0xffff_ffff_ffff_ffff"]),
        ] {
            texts.iter().for_each(|text| assert_eq!(unit.parse(text), Ok(value), "{text}"));
        }
    }

    #[test]
    fn every_unit_of_version_1_keeps_its_value() {
        for (unit, value, names) in [
            (Size, 1, "B byte bytes"),
            (Size, 1000, "kB"),
            (Size, 1 << 10, "KiB"),
            (Size, 1_000_000, "MB"),
            (Size, 1 << 20, "MiB"),
            (Size, 1_000_000_000, "GB"),
            (Size, 1 << 30, "GiB"),
            (Size, 1_000_000_000_000, "TB"),
            (Size, 1 << 40, "TiB"),
            (Time, 1, "ns nsec nsecs nanosecond nanoseconds"),
            (Time, 1000, "us µs μs usec usecs microsecond microseconds"),
            (Time, 1_000_000, "ms msec msecs millisecond milliseconds"),
            (Time, 1_000_000_000, "s sec secs second seconds"),
            (Time, 60_000_000_000, "m min minute minutes"),
            (Time, 3_600_000_000_000, "h hr hrs hour hours"),
        ] {
            for name in names.split(' ') {
                for name in [name.to_owned(), name.to_lowercase(), name.to_uppercase()] {
                    for number in ["3", "3 ", "3.", "3.0", "0_3.000000000000000000000 "] {
                        let text = format!("{number}{name}");
                        assert_eq!(unit.parse(&text), Ok(3 * value), "{text}");
                    }
                }
            }
        }
        assert_eq!(Time.parse("0.001h"), Ok(3_600_000_000));
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused_with_its_cause() {
        for (unit, text, cause) in [
            (Size, "4M", "MiB or MB"),
            (Size, "1,500", "comma"),
            (Size, "0.1 KiB", "whole number of bytes"),
            (Size, "-1", "a size"),
            (Size, "4 ms", "a size"),
            (Size, "99999999999 TiB", "too large"),
            (Size, "2 5 kB", "a size"),
            (Time, "10", "a time"),
            (Time, "2min 5s", "a time"),
            (Time, "0.5ns", "whole number of nanoseconds"),
            (Time, "1.2.3s", "a time"),
            (Rate, "10 gb/s", "bits or bytes"),
            (Rate, "10 GB", "a rate"),
            (Count, "1.5", "whole number"),
            (Count, "", "whole number"),
        ] {
            assert!(unit.parse(text).is_err_and(|error| error.contains(cause)), "{text}");
        }
    }

    #[test]
    fn what_is_shown_reads_back() {
        for value in [0, 1, 999, 1000, 1024, 1_000_001, 60_000_000_000, 61_500_000_000, u64::MAX] {
            for unit in [Count, Size, Time, Rate] {
                assert_eq!(unit.parse(&unit.show(value)), Ok(value), "{}", unit.show(value));
            }
        }
        assert_eq!([Time.show(1_500_000), Size.show(4 << 20)], ["1.5ms", "4 MiB"]);
    }
}

//! Reading and writing scenario files, and judging their expectations.

use rerail_harness::sim::{Among, Frame, Step};

use super::*;

fn read(body: &str) -> Scenario {
    Scenario::from_toml(format!("version = 1\n{body}").as_bytes()).unwrap()
}

/// The names of the expectations that fail.
fn unmet(body: &str) -> Vec<String> {
    let scenario = read(body);
    let verdicts = scenario.judge(&run(&scenario));
    verdicts.into_iter().filter(|verdict| !verdict.holds).map(|verdict| verdict.name).collect()
}

#[test]
fn every_random_seed_can_be_written_and_reads_back_the_same() {
    for seed in (0..1500).chain([u64::MAX]) {
        let scenario = Scenario::random(seed);
        let file = scenario.to_toml();
        assert_eq!(Scenario::from_toml(file.as_bytes()), Ok(scenario), "{file}");
    }
}

/// The sample has every key and word of version 1, and must read the same for good.
#[test]
fn the_sample_of_version_1_reads_as_it_did() {
    let scenario = Scenario::from_toml(include_bytes!("samples/version-1.toml")).unwrap();

    assert_eq!(scenario.to_toml(), include_str!("samples/version-1-printed.toml"));
}

#[test]
fn a_file_says_what_its_keys_mean() {
    let mut expected = pair(&[GIGABYTE / 8; 2], Methods::PUT);
    expected.rails.iter_mut().for_each(|rail| rail.latency = us(1500));
    expected.call(ms(0), 1, 2, receive(7, 4 * MIB));
    expected.call(ms(10), 0, 2, send(7, 4 * MIB));
    let trigger = Trigger::Step { step: Step::Frame(Frame::WantWrite), skip: 2, delay: us(1) };
    let among = Among { peer: Some(1), rail: None, since: ms(5) };
    let hole = Fault::new(FaultKind::Hole(Direction::In), trigger, ms(1000));
    expected.faults.push(Fault { among, rails: Rails::All, ..hole });
    let file = r#"
        [[rail]]
        kind = "Verbs"
        count = 2
        methods = "put"
        bandwidth = "1 Gbit/s"
        latency = "1.5 ms"

        [traffic]
        size = "4mib"
        count = 2
        tag = 0x7
        at = "10ms"

        [[fault]]
        kind = "hole"
        direction = "in"
        rail = "all"
        on = "want-write"
        nth = 3
        by = 1
        since = "5ms"
        delay = "1µs"
    "#;
    assert_eq!(read(file), expected);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "# 5 µs\nversion = 1\nrail = { latency = \"5 µs\" }\n";
    let expected = Scenario::from_toml(text.as_bytes()).unwrap();
    assert_eq!(expected.rails[0].latency, us(5));
    let windows = text.replace('\n', "\r\n");
    for text in [
        text,
        &windows,
        &format!("\u{feff}{windows}"),
        &text.replace('\n', "\r"),
        &text.replace(' ', "\u{a0}"),
    ] {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        for file in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(Scenario::from_toml(&file).as_ref(), Ok(&expected), "{file:?}");
        }
    }
    let latin: Vec<_> = windows.chars().map(|character| character as u8).collect();
    assert_eq!(Scenario::from_toml(&latin), Ok(expected));
    let curly_quotes = Scenario::from_toml(b"version = 1\n[traffic]\nsize = \x934 MiB\x94");
    assert!(curly_quotes.unwrap_err().problem.contains("straight quotes"));
}

#[test]
fn a_mistake_is_told_with_its_place_and_its_cure() {
    for (body, place, words) in [
        (
            "rail = { bandwith = \"1 GB/s\" }",
            "2:10",
            "unknown key `bandwith`; did you mean `bandwidth`?",
        ),
        ("[[faults]]\nkind = \"down\"", "2:3", "did you mean `fault`?"),
        ("[[fault]]\n# é\n  knid = \"down\"", "4:3", "did you mean `kind`?"),
        ("fault = { kind = \"down\", aftr = 5 }", "2:26", "did you mean `after`?"),
        ("fault = { kind = \"donw\", at = 0 }", "2:18", "did you mean `down`?"),
        ("fault = { kind = \"down\", on = \"chunks\" }", "2:31", "did you mean `chunk`?"),
        ("fault = { kind = \"down\" }", "2:9", "just one of `at`"),
        ("fault = { kind = \"down\", at = 0, on = \"ask\" }", "2:9", "just one of `at`"),
        ("fault = { kind = \"down\", at = 5 }", "2:31", "a time, such as"),
        ("fault = { kind = \"down\", at = 0, rail = 2 }", "2:41", "there is no rail 2"),
        ("fault = { kind = \"down\", on = \"ask\", nth = 0 }", "2:44", "the least is 1"),
        ("traffic = { to = 2 }", "2:18", "there is no peer 2"),
        ("traffic = { size = -1 }", "2:20", "a size, such as"),
        ("[traffic]\nsize = 4MiB", "3:8", "in quotes"),
        ("[traffic]\nsize = 4 MiB", "3:8", "in quotes"),
        ("[traffic]\nsize = “4 MiB”", "3:8", "straight quotes"),
        ("traffic = 3", "2:11", "expected a table"),
        ("expect = { recieved = 1 }", "2:12", "did you mean `received`?"),
        ("expect = { received = \"3 to 1\" }", "2:23", "empty"),
        ("expect = { peer = 1, received = 1 }", "2:33", "go only with"),
        ("settings = { max_requests = 1 }", "2:29", "`max_requests` must be at least 2"),
        ("rail = { window = 70000 }", "2:19", "the most is 65535"),
        ("peer = [{ id = 0, rails = 0 }, { id = 1, rails = 1 }]", "2:9", "share no rail"),
        ("peer = { id = 0, listens = false }", "2:8", "needs a `peer_timeout`"),
        ("\"\\u001b[2J\" = 1", "2:1", "`\\u{1b}[2J`"),
    ] {
        let error = Scenario::from_toml(format!("\u{feff}version = 1\r\n{body}").as_bytes());
        let error = error.map(drop).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("{place}: ")) && error.contains(words),
            "{body}\n{error}"
        );
    }
    for (file, words) in [
        ("", "begins with `version = 1`"),
        ("verison = 1", "did you mean"),
        ("version = 2\nnew = 1", "only `version = 1`"),
    ] {
        assert!(
            Scenario::from_toml(file.as_bytes()).unwrap_err().problem.contains(words),
            "{file}"
        );
    }
}

#[test]
fn each_limit_is_taken_and_one_more_refused() {
    let flapping = |strikes: u32| format!("{{ kind = 'down', at = 0, flaps = {} }},", strikes - 1);
    let strikes = |last| flapping(1000).repeat(9) + &flapping(last);
    let restarts = |count| "{ kind = 'restart', at = 0 },".repeat(count);
    for (template, most, more, words) in [
        ("peers = @", "64", "65", "the most is 64"),
        ("rail = [{ count = 8 }, { count = @ }]", "8", "9", "at most 16 rails"),
        ("traffic = { count = @ }", "500000", "500001", "1,000,000 calls"),
        ("traffic = { size = '@' }", "64 GiB", "68719476737", "the most is 64 GiB"),
        ("traffic = { size = '1 GiB', count = @ }", "64", "65", "128 GiB"),
        ("traffic = { every = '1h', count = @ }", "25", "26", "within 24 h"),
        ("rail = { latency = '@' }", "100ms", "101ms", "the most is 100ms"),
        ("fault = { kind = 'down', at = 0, flaps = @ }", "1000", "1001", "the most is 1000"),
        ("fault = { kind = 'down', at = '@', lasts = '1h' }", "23h", "23.1h", "within 24 h"),
        ("fault = [@]", &strikes(1000), &strikes(1001), "at most 10,000 faults"),
        (
            "settings = { chunk_size = 1 }\ntraffic = { size = @ }",
            "2000000",
            "2000001",
            "2,000,000",
        ),
        (
            "rail = { max_rdma = 2 }\ntraffic = { size = 4000, count = @ }",
            "1000",
            "1001",
            "2,000,000",
        ),
        ("call = { kind = 'send', at = '@' }", "24h", "24.1h", "the most is 24h"),
        ("rail = { bandwidth = '@' }", "1 TB/s", "1001 GB/s", "the most is"),
        ("rail = { bandwidth = '@' }", "100 kB/s", "99 kB/s", "the least is"),
        ("rail = { room = @ }", "65536", "65537", "the most is 65536"),
        ("rail = { socket_buffer = @ }", "1073741824", "1073741825", "the most is 1 GiB"),
        ("rail = { socket_buffer = @ }", "4096", "4095", "the least is 4 KiB"),
        ("tables = 'fixed'\npeers = @", "5", "6", "room for 5 peers"),
        ("tables = 'fixed'\nrail = { count = @ }", "3", "4", "and 3 rails"),
        ("tables = 'fixed'\nfault = [@]", &restarts(3), &restarts(4), "room for 3 restarts"),
    ] {
        read(&template.replace('@', most));
        let file = format!("version = 1\n{}", template.replace('@', more));
        let problem = Scenario::from_toml(file.as_bytes()).unwrap_err().problem;
        assert!(problem.contains(words), "{file}\n{problem}");
    }
    let padded = |len: usize| {
        Scenario::from_toml(format!("version = 1\n#{}", " ".repeat(len - 13)).as_bytes())
    };
    assert!(padded(1 << 20).is_ok() && padded((1 << 20) + 1).is_err());
    assert!(Scenario::from_toml(format!("version = {}", "[".repeat(500_000)).as_bytes()).is_err());
}

#[test]
fn each_sort_of_expectation_can_hold_and_can_fail() {
    let traffic = "traffic = [{ size = 100, count = 3, tag = 5, every = '10ms' }]\nexpect = ";
    for (name, holds, fails) in [
        ("received", "3", "2"),
        ("sent", "'>= 3'", "'> 3'"),
        ("failed", "'<= 0'", "'< 0'"),
        ("posted_envelope", "'3 to 4'", "'4 to 5'"),
        ("carried", "'300 B'", "'1 KiB'"),
        ("longest_gap", "'9ms to 11ms'", "'< 9ms'"),
        ("tags", "[5, 5, 5]", "[5, 5]"),
    ] {
        assert_eq!(unmet(&format!("{traffic}{{ {name} = {holds} }}")), [""; 0]);
        assert_eq!(unmet(&format!("{traffic}{{ {name} = {fails} }}")), [name]);
    }
    // What never happened has no time, early or late.
    assert_eq!(unmet("expect = [{ finished = '< 1s' }, { finished = '>= 1s' }]").len(), 2);
}

#[test]
fn a_fault_that_is_never_triggered_fails_its_scenario() {
    for trigger in [
        "on = 'chunk'",
        "on = 'envelope', nth = 2",
        "on = 'envelope', by = 1",
        "on = 'envelope', since = '1s'",
        "after = '1 MiB'",
    ] {
        let body = format!(
            "traffic = {{}}\nfault = [{{ kind = 'reset', on = 'envelope', delay = '1ms' }}, {{ kind = 'reset', {trigger} }}]"
        );
        assert_eq!(unmet(&body), ["fault 2 of 2"], "{trigger}");
        assert_eq!(unmet(&format!("optional_faults = true\n{body}")), [""; 0]);
    }
}

#[test]
fn a_fault_after_a_count_of_bytes_strikes_at_that_byte() {
    // Each frame has 20 bytes of header, and the wire holds 1,000 bytes that the reset loses too.
    for (after, lost) in [(5999, 6), (6002, 5), (9002, 2)] {
        let body = format!(
            "rail = {{ latency = '1us' }}\ntraffic = {{ size = 980, count = 10, at = '1s' }}\n\
             fault = {{ kind = 'reset', after = {after}, by = 0, since = '1s' }}\n\
             settings = {{ reaction = '1ns' }}\nexpect = {{ lost_envelope = {lost} }}"
        );
        assert_eq!(unmet(&body), [""; 0], "{after}");
    }
}

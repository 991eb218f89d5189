//! The bytes of wire version 1, field by field as `docs/protocol.md` lists them. They never change.

use std::vec::Vec;

use zerocopy::little_endian::U64;

use super::*;
use crate::names::{Identity, RailId, RemoteKey};
use crate::settings::{Methods, Rail};

const SEND: Name = Name(0x12_0000_0011);
const INBOUND: Name = Name(0x22_0000_0021);
const RANGE: Range = Range { offset: 0x31, len: 0x32 };
const KEY: Option<RemoteKey> = Some(RemoteKey { address: 0x41, key: 0x42 });
const STATUS: Status = Status(&[LinkStatus {
    writer_rail: 0x51,
    reader_rail: 0x52,
    pulse: zerocopy::little_endian::U16::new(0x53),
    floor: U64::new(0x54),
    received: U64::new(0x55),
}]);
const STATUS_BYTES: &str = "01 51 52 5300 5400000000000000 5500000000000000";

fn bytes(fields: &[&str]) -> Vec<u8> {
    let digits = fields.concat().replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

fn written(write: impl Fn(&mut Writer)) -> Vec<u8> {
    let mut buffer = [0; MAX_HELLO];
    let mut out = Writer::new(&mut buffer);
    write(&mut out);
    let len = out.len();
    buffer[..len].to_vec()
}

fn header(kind: Kind, flags: Flags, rest: impl Fn(&mut Writer)) -> Vec<u8> {
    written(|out| {
        let (number, ack) = (0x0201.into(), 0x0403.into());
        out.put(Prefix { kind: kind as u8, flags: flags.bits(), number, ack });
        rest(out);
    })
}

#[test]
fn envelopes() {
    let plain = EnvelopeHeader {
        sequence: 0x61,
        context: 0x62,
        tag: 0x63,
        data: None,
        reply: None,
        key: None,
    };
    let reply = Some(Reply { send: SEND, len: 0x65 });
    let full = EnvelopeHeader { data: Some(0x64), reply, key: KEY, ..plain };
    let fixed = "0102 0304 6100 62000000 6300000000000000";
    let optional =
        "6400000000000000 11000000 12000000 6500000000000000 4100000000000000 4200000000000000";
    for (envelope, more, golden) in [
        (plain, Flags::empty(), ["01 00", fixed, ""]),
        (plain, Flags::URGENT, ["01 01", fixed, ""]),
        (full, Flags::empty(), ["01 16", fixed, optional]),
        (full, Flags::RDMA, ["01 1e", fixed, optional]),
        (full, Flags::SHORT, ["01 36", fixed, optional]),
    ] {
        let (flags, golden) = (envelope.flags() | more, bytes(&golden));
        assert_eq!(header(Kind::Envelope, flags, |out| envelope.write(out)), golden);
        assert_eq!(EnvelopeHeader::parse(flags, &mut &golden[6..]), Ok(envelope));
    }
}

#[test]
fn all_other_frames() {
    let (send, inbound) = ("11000000 12000000", "21000000 22000000");
    let (range, key) = ("3100000000000000 3200000000000000", "4100000000000000 4200000000000000");
    let totals = CreditTotals {
        granted: [0x71, 0x72].map(U64::new),
        keep: [0x73, 0x74].map(U64::new),
        returned: [0x75, 0x76].map(U64::new),
        wanted: [0x77, 0x78].map(U64::new),
        wishes: U64::new(0x79),
    };
    let credit = [
        "7100000000000000 7200000000000000 7300000000000000 7400000000000000",
        "7500000000000000 7600000000000000 7700000000000000 7800000000000000",
        "7900000000000000",
    ];
    let chunk = |written| Body::Chunk { inbound: INBOUND, range: RANGE, written };
    let ask = |key| Body::Ask { send: SEND, inbound: INBOUND, range: RANGE, key };
    let frames: [(Body, &str, &[&str]); 16] = [
        (chunk(false), "02 00", &[inbound, range]),
        (chunk(true), "03 00", &[inbound, range]),
        (ask(None), "04 00", &[send, inbound, range]),
        (ask(KEY), "04 10", &[send, inbound, range, key]),
        (Body::Done { send: SEND }, "05 00", &[send]),
        (Body::WantRead { send: SEND }, "06 00", &[send]),
        (Body::WantWrite { inbound: INBOUND }, "07 00", &[inbound]),
        (Body::Grant { key: None }, "08 00", &[]),
        (Body::Grant { key: KEY }, "08 10", &[key]),
        (Body::Credit(totals), "09 00", &credit),
        (Body::Ack, "0a 00", &[]),
        (Body::Status(Kind::Status, STATUS), "0b 00", &[STATUS_BYTES]),
        (Body::Status(Kind::Keepalive, STATUS), "0c 00", &[STATUS_BYTES]),
        (Body::Status(Kind::KeepaliveAck, STATUS), "0d 00", &[STATUS_BYTES]),
        (Body::Status(Kind::Close, STATUS), "0e 00", &[STATUS_BYTES]),
        (Body::Status(Kind::Suspend, STATUS), "0f 00", &[STATUS_BYTES]),
    ];
    for (body, start, fields) in frames {
        let ((kind, flags), golden) = (body.kind(), bytes(&[start, "0102 0304", &fields.concat()]));
        assert_eq!(header(kind, flags, |out| body.write(out)), golden, "{body:?}");
        let mut rest = &golden[..];
        let prefix = take(&mut rest).unwrap();
        assert_eq!((Body::parse(prefix, &mut rest), rest), (Ok(body), &[][..]));
    }
}

#[test]
fn hellos() {
    use Verdict::*;
    let verdicts = [Dial, Accepted, Retry, Stranger, Replaced, Rejected, Closed, Invited];
    let codes = ["00", "01", "02", "03", "04", "05", "06", "07"];
    for (verdict, code) in verdicts.into_iter().zip(codes) {
        let hello = Hello {
            verdict,
            listens: true,
            suspend_generation: 0x8f,
            session_generation: 0x8e,
            job: 0x81,
            from: Identity { id: 0x82, incarnation: 0x83 },
            to: Identity { id: 0x84, incarnation: 0x85 },
            epoch: 0x86,
            from_rail: RailId(0x07),
            to_rail: RailId(0x08),
            rail: Rail {
                methods: Methods::GET,
                class: 0x89,
                window: 0x8a,
                max_frame: 0x8b00,
                max_rdma: 0x8c,
                weight: 1,
                refuses: true,
            },
            eager_limit: 0x8d,
            status: STATUS,
        };
        let golden = bytes(&[
            "0200",
            code,
            "01 00000000 8100000000000000",
            "8200000000000000 8300000000000000 8400000000000000 8500000000000000 8e000000",
            "8f000000",
            "8600000000000000 07 08 02 89 8a00 008b0000 8c000000 8d000000",
            STATUS_BYTES,
        ]);
        assert_eq!(written(|out| hello.write(out)), golden);
        assert_eq!(Hello::parse(&golden), Ok(hello));
    }
}

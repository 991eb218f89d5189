//! Every call that changes an engine: as data, as a method of the recorder, and as a step of a replay.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::outcome::{Outcome, Returned};
use super::record::Bytes;
use super::{Recorder, Sink};
use crate::engine::Engine;
use crate::event::Event;
use crate::names::{
    Buffer, Claim, Connection, HostId, Identity, LinkId, MAX_HEADER, PeerId, RailId, ReceiveId,
    SendId,
};
use crate::request::{CallError, Envelope, Message, Selector};
use crate::settings::{Rail, SettingError};
use crate::storage::Storage;
use crate::wire::MAX_HELLO;

/// The memory that a call is replayed in.
#[derive(Debug)]
pub struct Scratch<'a> {
    /// Zeros that stand in for a payload. A longer frame is offered as if only this much had
    /// come, which changes nothing for a frame that a peer may send if this is 2 MiB or more.
    pub frame: &'a mut [u8],
    /// Takes a header or a hello from the engine.
    pub out: &'a mut [u8; MAX_HELLO],
}

macro_rules! recorded {
    ($($Call:ident = $method:ident($($name:ident: $Type:ty),*) $(-> $Result:ty)?,)*) => {
        impl<S: Storage, K: Sink> Recorder<S, K> {$(
            #[doc = concat!("Records [`Engine::", stringify!($method), "`].")]
            #[inline]
            pub fn $method(&mut self, $($name: $Type),*) $(-> $Result)? {
                if self.page.is_off() {
                    return self.engine.$method($($name),*);
                }
                self.recorded(&Call::$Call { $($name),* }, |engine| engine.$method($($name),*))
            }
        )*}
    };
}

/// The calls in the first and the third list have their methods in `frequent.rs` or `recorder.rs`.
macro_rules! calls {
    (
        $($Special:ident $({ $($(#[$meta:meta])* $field:ident: $Field:ty),* })?,)*
        ;
        $($Call:ident = $method:ident($($name:ident: $Type:ty),*) $(-> $Result:ty)?,)*
        ;
        $($Later:ident { $($later:ident: $LaterField:ty),* },)*
        ;
        $($Last:ident = $last:ident($($argument:ident: $Argument:ty),*) $(-> $Outcome:ty)?,)*
    ) => {
        /// A call that changes an engine. A variant's place is its number in a trace, so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[expect(missing_docs, reason = "each holds the arguments of the method of its name")]
        pub enum Call<'a> {
            $($Special { $($($(#[$meta])* $field: $Field),*)? },)*
            $($Call { $($name: $Type),* },)*
            $($Later { $($later: $LaterField),* },)*
            $($Last { $($argument: $Argument),* },)*
        }

        recorded! {
            $($Call = $method($($name: $Type),*) $(-> $Result)?,)*
            $($Last = $last($($argument: $Argument),*) $(-> $Outcome)?,)*
        }

        impl Call<'_> {
            /// Makes the call.
            pub fn apply<'a, S: Storage>(
                self,
                engine: &mut Engine<S>,
                scratch: Scratch<'a>,
            ) -> Outcome<'a> {
                match self {
                    $(Self::$Call { $($name),* } => engine.$method($($name),*).outcome(),)*
                    $(Self::$Last { $($argument),* } => engine.$last($($argument),*).outcome(),)*
                    $(Self::$Special { .. })|* $(| Self::$Later { .. })* => self.apply_special(engine, scratch),
                }
            }
        }
    };
}

calls! {
    Send { message: Message, buffer: Buffer, len: u64 },
    Receive { selector: Selector, buffer: Buffer, capacity: u64 },
    Pull { connection: Connection },
    Arrive { connection: Connection, #[serde(borrow)] header: Bytes<'a>, came: u64, len: u64 },
    Poll,
    PollReady,
    PollObservation,
    Tick,
    Handle { event: Event },
    Accept { rail: RailId, hello: Bytes<'a> },
    Answered { connection: Connection, reply: Bytes<'a> },
    ;

    SetRail = set_rail(id: RailId, rail: Rail) -> Result<(), SettingError>,
    RemoveRail = remove_rail(id: RailId),
    MapOut = map_out(rail: RailId, peer: Option<PeerId>) -> Result<(), CallError>,
    MapIn = map_in(rail: RailId, peer: Option<PeerId>) -> Result<(), CallError>,
    Announce = announce(),
    AddPeer = add_peer(identity: Identity, listens: bool) -> Result<PeerId, CallError>,
    AddLink = add_link(peer: PeerId, local: RailId, remote: RailId) -> Result<LinkId, CallError>,
    RemovePeer = remove_peer(peer: PeerId, timeout: Duration) -> Result<(), CallError>,
    Close = close(peer: PeerId, timeout: Duration) -> Result<(), CallError>,
    CloseAll = close_all(timeout: Duration),
    AddContext = add_context(context: u32) -> Result<(), CallError>,
    RemoveContext = remove_context(context: u32) -> Result<(), CallError>,
    Probe = probe(selector: Selector) -> Result<Option<Envelope>, CallError>,
    Claim = claim(selector: Selector) -> Result<Option<(Claim, Envelope)>, CallError>,
    ReceiveClaimed = receive_claimed(claim: Claim, buffer: Buffer, capacity: u64)
        -> Result<ReceiveId, CallError>,
    CancelSend = cancel_send(id: SendId) -> bool,
    CancelReceive = cancel_receive(id: ReceiveId) -> bool,
    Suspend = suspend(timeout: Duration),
    Resume = resume(),
    SetObserving = set_observing(on: bool),
    ;

    SendInline { message: Message, len: u64 },
    Resend { connection: Connection, header: Bytes<'a>, buffer: Buffer, len: u64 },
    ;

    SetHost = set_host(peer: PeerId, host: HostId) -> Result<(), CallError>,
    Hurry = hurry(),
    Economise = economise(shed: bool),
}

impl Call<'_> {
    fn apply_special<'a, S: Storage>(
        self,
        engine: &mut Engine<S>,
        Scratch { frame, out }: Scratch<'a>,
    ) -> Outcome<'a> {
        match self {
            Self::Send { message, buffer, len } => engine.send(message, buffer, len).outcome(),
            Self::SendInline { message, len } => {
                let mut outcome = Outcome::Nothing;
                engine.send_inline(message, len, |frame| {
                    outcome = Outcome::Inline(frame.connection);
                    true
                });
                outcome
            }
            Self::Resend { connection, header, buffer, len } => {
                engine.resend(connection, header.0, buffer, len).outcome()
            }
            Self::Receive { selector, buffer, capacity } => {
                engine.receive(selector, buffer, capacity).outcome()
            }
            Self::Pull { connection } => {
                let header = out.first_chunk_mut::<MAX_HEADER>().expect("a hello is the longer");
                Outcome::pulled(engine.pull(connection, header), out)
            }
            Self::Arrive { connection, header: Bytes(header), came, len } => {
                let came = came.min(frame.len() as u64) as usize;
                let (frame, known) = (&mut frame[..came], header.len().min(came));
                frame[..known].copy_from_slice(&header[..known]);
                let arrival = engine.arrive(connection, frame, len as usize);
                frame[..known].fill(0);
                arrival.outcome()
            }
            Self::Handle { event } => {
                engine.handle(event);
                Outcome::Done
            }
            Self::Poll {} => engine.poll().outcome(),
            Self::PollReady {} => engine.poll_ready().outcome(),
            Self::PollObservation {} => engine.poll_observation().outcome(),
            Self::Tick {} => {
                engine.tick();
                engine.deadline().outcome()
            }
            Self::Accept { rail, hello } => {
                Outcome::accepted(engine.accept(rail, hello.0, out), out)
            }
            Self::Answered { connection, reply } => engine.answered(connection, reply.0).outcome(),
            _ => unreachable!("`apply` makes the other calls"),
        }
    }
}

//! Cutting a stream's bytes into messages. A frame that has come whole is read where it is, and a
//! chunk lands as it comes.

use std::io;

use crc32fast::Hasher;
use rerail_core::{Connection, Event};

use super::framing::{CRC, Damaged, Framing, HEAD, LENGTH, check};
use super::preface::take;
use crate::endpoint::{Handshake, Host, Intake};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    framing: Framing,
    /// The beginning of a message, with its prefix; or the end of a checked chunk, with its CRC.
    held: Vec<u8>,
    /// How much of the current chunk can land unchecked, and has yet to come.
    landing: usize,
    /// The CRC of a checked chunk, as far as that has landed. The chunk's last byte lands only when
    /// the CRC has matched, so the engine never acknowledges a damaged one.
    crc: Option<Hasher>,
    /// Whether a frame has been held since [`Self::take_used`].
    used: bool,
}

/// Passes on whole frames by the fast path for as long as that takes them, and returns the rest.
#[inline]
fn take_small<'a>(
    host: &mut Host,
    connection: Connection,
    mut bytes: &'a [u8],
    framing: Framing,
) -> Result<&'a [u8], Damaged> {
    let Some(mut inlet) = host.inlet(connection) else { return Ok(bytes) };
    // Longer frames are left to the general path, so that none has its payload checked twice.
    while let Some(len) = framing.len(bytes).filter(|&len| framing == Framing::Plain || len <= HEAD)
        && let Some((message, rest)) = bytes.split_at_checked(framing.prefix().saturating_add(len))
        && framing.open(message)?.is_some_and(|frame| inlet.take(frame.bytes))
    {
        bytes = rest;
    }
    Ok(bytes)
}

impl Inbox {
    pub fn set_framing(&mut self, framing: Framing) {
        self.framing = framing;
    }

    #[inline]
    pub fn landing(&self) -> usize {
        self.landing
    }

    #[inline]
    pub fn lacking(&self) -> usize {
        if self.held.is_empty() || self.crc.is_some() {
            return 0;
        }
        self.framing.extent(&self.held) - self.held.len()
    }

    /// Moves what belongs to the held message from the front of `bytes`.
    fn top_up(&mut self, bytes: &mut &[u8]) {
        // The first round completes the prefix, and the second takes the rest.
        for _ in 0..2 {
            let lacking = self.framing.extent(&self.held) - self.held.len();
            self.held.extend_from_slice(take(bytes, lacking));
        }
    }

    /// Returns the far end's first message, if `bytes` complete it. No more is taken than a challenge
    /// has, as damage may have raised its length.
    pub fn challenge(&mut self, bytes: &mut &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.held.extend_from_slice(take(bytes, LENGTH.saturating_sub(self.held.len())));
        let Some(len) = Framing::Plain.len(&self.held) else { return Ok(None) };
        if len > Handshake::MAX_MESSAGE {
            let problem = "the far end speaks another protocol";
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        let extent = LENGTH + len.min(Handshake::CHALLENGE_LEN);
        self.held.extend_from_slice(take(bytes, extent - self.held.len()));
        Ok((self.held.len() == extent).then(|| std::mem::take(&mut self.held).split_off(LENGTH)))
    }

    /// Returns the far end's proof, if `bytes` complete it.
    pub fn proof(&mut self, bytes: &mut &[u8]) -> Result<Option<Vec<u8>>, Damaged> {
        self.framing = Framing::Checked;
        self.top_up(bytes);
        if self.framing.len(&self.held).is_some_and(|len| len > Handshake::MAX_MESSAGE) {
            return Err(Damaged);
        }
        let whole = self.framing.open(&self.held)?.filter(|part| part.bytes.len() == part.len);
        let Some(proof) = whole.map(|part| part.bytes.to_vec()) else { return Ok(None) };
        self.held = Vec::new();
        Ok(Some(proof))
    }

    /// Passes on the bytes of a connection that is up, and says whether it can go on.
    pub fn frames(
        &mut self,
        host: &mut Host,
        connection: Connection,
        mut bytes: &[u8],
    ) -> Result<bool, Damaged> {
        while !bytes.is_empty() {
            if self.landing > 0 || self.crc.is_some() {
                self.land(host, connection, &mut bytes)?;
                continue;
            }
            let intake = if self.held.is_empty() {
                bytes = match self.framing {
                    Framing::Plain => take_small(host, connection, bytes, Framing::Plain)?,
                    Framing::Checked => take_small(host, connection, bytes, Framing::Checked)?,
                };
                let extent = self.framing.extent(bytes);
                let message = take(&mut bytes, extent);
                let intake = self.offer(host, connection, message)?;
                if intake == Intake::Incomplete {
                    self.held.extend_from_slice(message);
                }
                intake
            } else {
                self.resume(host, connection, &mut bytes)?
            };
            if intake == Intake::Dead {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Offers the engine as much of one frame as has come and can be trusted.
    #[inline]
    fn offer(
        &mut self,
        host: &mut Host,
        connection: Connection,
        message: &[u8],
    ) -> Result<Intake, Damaged> {
        let Some(part) = self.framing.open(message)? else {
            if !message.is_empty() {
                host.report(Event::Moved(connection));
            }
            return Ok(Intake::Incomplete);
        };
        let intake = host.take_part(connection, part.bytes, part.len);
        if let Intake::Chunk { left: left @ 1.. } = intake {
            self.landing = left;
            if self.framing == Framing::Checked {
                self.landing -= 1;
                self.crc.insert(Hasher::new()).update(&part.bytes[HEAD..]);
                self.held.extend_from_slice(&message[self.framing.prefix() + part.bytes.len()..]);
            }
        }
        Ok(intake)
    }

    /// Offers the held frame again, with what `bytes` add to it.
    #[inline(never)]
    fn resume(
        &mut self,
        host: &mut Host,
        connection: Connection,
        bytes: &mut &[u8],
    ) -> Result<Intake, Damaged> {
        self.top_up(bytes);
        self.used = true;
        let mut held = std::mem::take(&mut self.held);
        let intake = self.offer(host, connection, &held)?;
        if intake != Intake::Incomplete {
            held.clear();
            held.append(&mut self.held);
        }
        self.held = held;
        Ok(intake)
    }

    /// Takes what belongs to the current chunk from the front of `bytes`.
    fn land(
        &mut self,
        host: &mut Host,
        connection: Connection,
        bytes: &mut &[u8],
    ) -> Result<(), Damaged> {
        if self.landing > 0 {
            let part = take(bytes, self.landing);
            self.count_landed(part);
            host.land(connection, part);
            return Ok(());
        }
        self.held.extend_from_slice(take(bytes, 1 + CRC - self.held.len()));
        if let Some(mut crc) = self.crc.take_if(|_| self.held.len() == 1 + CRC) {
            let (last, stated) = self.held.split_at(1);
            crc.update(last);
            check(crc.finalize(), stated)?;
            host.land(connection, last);
            self.held.clear();
        }
        Ok(())
    }

    fn count_landed(&mut self, part: &[u8]) {
        self.landing -= part.len();
        if let Some(crc) = &mut self.crc {
            crc.update(part);
        }
    }

    /// Takes bytes of the current chunk that are in place already.
    pub fn landed(&mut self, host: &mut Host, connection: Connection, mut bytes: &[u8]) {
        let part = take(&mut bytes, self.landing);
        self.count_landed(part);
        host.landed(connection, part.len());
    }

    /// Says whether it has needed its buffer since the last call.
    #[inline]
    pub fn take_used(&mut self) -> bool {
        std::mem::take(&mut self.used)
    }

    /// Frees the room that holds nothing.
    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
    }
}

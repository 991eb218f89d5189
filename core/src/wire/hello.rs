//! The hello, which each end of a connection sends once.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::{MAX_TOTAL, Malformed, Status, Writer, ensure, take};
use crate::names::{Identity, RailId};
use crate::settings::{Methods, Rail};

const VERSION: u16 = 2;

const LISTENS: u8 = 1;

pub(super) const FIXED_LEN: usize = size_of::<Fixed>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(crate) enum Verdict {
    /// The dialler's hello.
    Dial = 0,
    Accepted = 1,
    /// Not in this epoch, or not now.
    Retry = 2,
    /// Another job, version or process lives here.
    Stranger = 3,
    /// A higher incarnation of the process that was dialled lives here.
    Replaced = 4,
    /// The dialler's incarnation is given up.
    Rejected = 5,
    /// This end has closed.
    Closed = 6,
    /// Not in this epoch, but dial in earnest, as our own dials do not get through (rule R10).
    Invited = 7,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Fixed {
    version: U16,
    verdict: u8,
    /// [`LISTENS`].
    flags: u8,
    /// None is defined. A feature is used only if both ends set its bit.
    features: U32,
    job: U64,
    from: [U64; 2],
    to: [U64; 2],
    session_generation: U32,
    suspend_generation: U32,
    epoch: U64,
    from_rail: u8,
    to_rail: u8,
    methods: u8,
    class: u8,
    window: U16,
    max_frame: U32,
    max_rdma: U32,
    eager_limit: U32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello<'a> {
    pub verdict: Verdict,
    pub listens: bool,
    /// How often its sender has suspended or resumed, so odd while it is suspended (rule O4).
    pub suspend_generation: u32,
    pub job: u64,
    pub from: Identity,
    pub to: Identity,
    /// How often these two incarnations have started afresh (rule E6).
    pub session_generation: u32,
    pub epoch: u64,
    pub from_rail: RailId,
    pub to_rail: RailId,
    pub rail: Rail,
    pub eager_limit: u32,
    pub status: Status<'a>,
}

impl<'a> Hello<'a> {
    /// Bytes after the Status belong to features that we lack, and are ignored.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let fixed = take::<Fixed>(&mut bytes)?;
        ensure(fixed.version.get() == VERSION && fixed.epoch.get() < MAX_TOTAL)?;
        let identity =
            |[id, incarnation]: [U64; 2]| Identity { id: id.get(), incarnation: incarnation.get() };
        let rail = Rail {
            window: fixed.window.get(),
            max_frame: fixed.max_frame.get(),
            max_rdma: fixed.max_rdma.get(),
            methods: Methods::from_bits_truncate(fixed.methods),
            class: fixed.class,
            weight: 1,
            refuses: true,
        };
        rail.check(fixed.eager_limit.get()).map_err(|_| Malformed)?;
        Ok(Self {
            verdict: Verdict::try_read_from_bytes(&[fixed.verdict]).map_err(|_| Malformed)?,
            listens: fixed.flags & LISTENS != 0,
            suspend_generation: fixed.suspend_generation.get(),
            session_generation: fixed.session_generation.get(),
            job: fixed.job.get(),
            from: identity(fixed.from),
            to: identity(fixed.to),
            epoch: fixed.epoch.get(),
            from_rail: RailId(fixed.from_rail),
            to_rail: RailId(fixed.to_rail),
            rail,
            eager_limit: fixed.eager_limit.get(),
            status: Status::parse(&mut bytes)?,
        })
    }

    /// Reads the session generation of a hello of any version, as a stored trace may hold one.
    pub fn session_generation_in(mut bytes: &[u8]) -> Option<u32> {
        take::<Fixed>(&mut bytes).ok().map(|fixed| fixed.session_generation.get())
    }

    pub fn write(&self, out: &mut Writer) {
        let words = |identity: Identity| [identity.id, identity.incarnation].map(U64::new);
        out.put(Fixed {
            version: VERSION.into(),
            verdict: self.verdict as u8,
            flags: u8::from(self.listens) * LISTENS,
            suspend_generation: self.suspend_generation.into(),
            session_generation: self.session_generation.into(),
            features: U32::ZERO,
            job: self.job.into(),
            from: words(self.from),
            to: words(self.to),
            epoch: self.epoch.into(),
            from_rail: self.from_rail.0,
            to_rail: self.to_rail.0,
            methods: self.rail.methods.bits(),
            class: self.rail.class,
            window: self.rail.window.into(),
            max_frame: self.rail.max_frame.into(),
            max_rdma: self.rail.max_rdma.into(),
            eager_limit: self.eager_limit.into(),
        });
        self.status.write(out);
    }
}

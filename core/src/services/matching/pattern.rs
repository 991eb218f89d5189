//! What a message is matched by, and what a receive accepts.

use core::fmt;

use crate::snapshot::{Stored, schema, stored};
use crate::table::{Key, SessionIndex, hash};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub source: SessionIndex,
    pub context: u32,
    pub tag: u64,
}

/// The bits of a label that count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Mask {
    source: u32,
    tag: u64,
}

impl Mask {
    pub const NONE: Self = Self { source: 0, tag: 0 };

    /// Returns the pattern with this mask that accepts `label`.
    #[inline]
    pub fn apply(self, label: Label) -> Pattern {
        let source = SessionIndex::new(label.source.raw() & self.source);
        Pattern { mask: self, label: Label { source, tag: label.tag & self.tag, ..label } }
    }
}

/// A pattern accepts the labels that its mask turns into its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    mask: Mask,
    label: Label,
}

impl Pattern {
    #[inline]
    pub fn new(source: Option<SessionIndex>, context: u32, tag: u64, ignore: u64) -> Self {
        let mask = Mask { source: if source.is_some() { u32::MAX } else { 0 }, tag: !ignore };
        mask.apply(Label { source: source.unwrap_or_default(), context, tag })
    }

    #[inline]
    pub fn source(&self) -> Option<SessionIndex> {
        (self.mask.source != 0).then_some(self.label.source)
    }

    #[inline]
    pub(super) fn mask(&self) -> Mask {
        self.mask
    }

    #[inline]
    pub(super) fn accepts(&self, label: Label) -> bool {
        self.mask.apply(label).label == self.label
    }

    pub(super) fn hash(&self) -> u32 {
        let source = self.label.source.raw() ^ self.mask.source;
        hash(self.label.tag, u64::from(source) << 32 | u64::from(self.label.context), self.mask.tag)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "context {}, ", self.label.context)?;
        match !self.mask.tag {
            0 => write!(f, "tag {:#x}", self.label.tag),
            u64::MAX => write!(f, "any tag"),
            ignore => write!(f, "tag {:#x} ignoring {ignore:#x}", self.label.tag),
        }
    }
}

stored!(struct Label as Label { source, context, tag });

impl Stored for Pattern {
    type Form = schema::Pattern;

    fn save(&self) -> schema::Pattern {
        let Label { context, tag, .. } = self.label;
        schema::Pattern { source: self.source().save(), context, tag, ignore: !self.mask.tag }
    }

    fn load(form: &schema::Pattern) -> Self {
        Self::new(Stored::load(&form.source), form.context, form.tag, form.ignore)
    }
}

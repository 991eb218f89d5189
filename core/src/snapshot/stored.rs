//! Converting the engine's parts to the schema and back.

use super::schema::{self, Item, Queue, Table};
use crate::action::Cause;
use crate::event::{Fault, Transit};
use crate::names::{Buffer, Claim, HostId, Identity, LinkId, PeerId, RailId, RemoteKey};
use crate::report::{LinkCounters, LinkState, Unhashed};
use crate::request::{PeerEnd, SendFlags};
use crate::settings::Rail;
use crate::storage;
use crate::table::{
    ChunkIndex, Id, InboundIndex, Key, LinkIndex, ReceiveIndex, SendIndex, SessionIndex, Slab, Slot,
};
use crate::wire::{Name, Range};

/// Where the items of a snapshot go.
pub(crate) type Out<'a> = &'a mut dyn FnMut(Item);

/// A part that has a form in the schema.
pub(crate) trait Stored {
    type Form;

    fn save(&self) -> Self::Form;

    fn load(form: &Self::Form) -> Self;
}

/// Implements [`Stored`] for a part whose fields or variants have the names of its form's.
/// A struct's fields after `..` are not stored, and begin with their defaults.
macro_rules! stored {
    (struct $Part:ident as $Form:ident { $($field:ident),* $(; .. $($derived:ident),*)? }) => {
        impl $crate::snapshot::Stored for $Part {
            type Form = $crate::snapshot::schema::$Form;

            fn save(&self) -> Self::Form {
                Self::Form { $($field: $crate::snapshot::Stored::save(&self.$field)),* }
            }

            fn load(form: &Self::Form) -> Self {
                Self {
                    $($field: $crate::snapshot::Stored::load(&form.$field),)*
                    $($($derived: Default::default(),)*)?
                }
            }
        }
    };
    (enum $Part:ident as $Form:ident { $($Variant:ident $({ $($field:ident),* })? $(($value:ident))?),* }) => {
        impl $crate::snapshot::Stored for $Part {
            type Form = $crate::snapshot::schema::$Form;

            fn save(&self) -> Self::Form {
                match self {$(
                    Self::$Variant $({ $($field),* })? $(($value))? => Self::Form::$Variant
                        $({ $($field: $crate::snapshot::Stored::save($field)),* })?
                        $(($crate::snapshot::Stored::save($value)))?,
                )*}
            }

            fn load(form: &Self::Form) -> Self {
                match form {$(
                    Self::Form::$Variant $({ $($field),* })? $(($value))? => Self::$Variant
                        $({ $($field: $crate::snapshot::Stored::load($field)),* })?
                        $(($crate::snapshot::Stored::load($value)))?,
                )*}
            }
        }
    };
    ($Part:ty as $Form:ty: $save:expr, $load:expr) => {
        impl $crate::snapshot::Stored for $Part {
            type Form = $Form;

            fn save(&self) -> $Form {
                $save(*self)
            }

            fn load(form: &$Form) -> Self {
                $load(*form)
            }
        }
    };
    (flags $Part:ty) => {
        stored!($Part as u8: |flags: $Part| flags.bits(), <$Part>::from_bits_truncate);
    };
}

pub(crate) use stored;

macro_rules! unchanged {
    ($($Type:ty),*) => {$(stored!($Type as $Type: core::convert::identity, core::convert::identity);)*};
}

unchanged!(bool, u8, u16, u32, u64);
unchanged!(Buffer, HostId, Identity, RailId, RemoteKey);
unchanged!(Cause, Fault, LinkCounters, LinkState, PeerEnd, Rail, SendFlags, Transit);

stored!(SessionIndex as u32: Key::raw, Key::new);
stored!(LinkIndex as u32: Key::raw, Key::new);
stored!(SendIndex as u32: Key::raw, Key::new);
stored!(ReceiveIndex as u32: Key::raw, Key::new);
stored!(InboundIndex as u32: Key::raw, Key::new);
stored!(ChunkIndex as u32: Key::raw, Key::new);
stored!(Name as u64: |Name(bits)| bits, Name);
stored!(struct Range as Range { offset, len });

impl<K: Key> Stored for Id<K> {
    type Form = schema::Id;

    fn save(&self) -> schema::Id {
        schema::Id { index: self.index.raw(), generation: self.generation }
    }

    fn load(form: &schema::Id) -> Self {
        Self { index: K::new(form.index), generation: form.generation }
    }
}

macro_rules! handles {
    ($($Handle:ident),*) => {$(
        impl From<schema::Id> for $Handle {
            fn from(id: schema::Id) -> Self {
                Self(Id::load(&id))
            }
        }
    )*};
}

handles!(PeerId, LinkId, Claim);

impl<T: Stored> Stored for Unhashed<T> {
    type Form = T::Form;

    fn save(&self) -> T::Form {
        self.0.save()
    }

    fn load(form: &T::Form) -> Self {
        Self(T::load(form))
    }
}

impl<T: Stored> Stored for Option<T> {
    type Form = Option<T::Form>;

    fn save(&self) -> Self::Form {
        self.as_ref().map(T::save)
    }

    fn load(form: &Self::Form) -> Self {
        form.as_ref().map(T::load)
    }
}

impl<T: Stored, const N: usize> Stored for [T; N] {
    type Form = [T::Form; N];

    fn save(&self) -> Self::Form {
        self.each_ref().map(T::save)
    }

    fn load(form: &Self::Form) -> Self {
        form.each_ref().map(T::load)
    }
}

/// Writes a table: its limit, its vacant slots, and an item for each slot in use.
pub(crate) fn save_table<K: Key, T: Default, V: storage::Table<Slot<T>>>(
    table: Table,
    slab: &Slab<K, T, V>,
    out: Out,
    item: impl Fn(schema::Id, &T) -> Item,
) {
    let first_vacant = slab.vacancies().next().map(|(id, _)| id.index.raw());
    out(Item::Table { table, limit: slab.len() + slab.room(), first_vacant });
    for (id, next) in slab.vacancies() {
        out(Item::Vacant { table, id: id.save(), next: next.map(K::raw) });
    }
    slab.indices().for_each(|key| out(item(slab.id(key).save(), &slab[key])));
}

/// Restores a table's limit or one of its vacant slots, if that is what `item` is.
/// `None` says that the storage is too small.
pub(crate) fn restore_table<K: Key, T: Default, V: storage::Table<Slot<T>>>(
    table: Table,
    slab: &mut Slab<K, T, V>,
    item: &Item,
) -> Option<()> {
    match *item {
        Item::Table { table: named, limit, first_vacant } if named == table => {
            slab.restore_head(limit, first_vacant.map(K::new));
        }
        Item::Vacant { table: named, ref id, next } if named == table => {
            slab.restore_vacancy(Id::load(id), next.map(K::new))?;
        }
        _ => {}
    }
    Some(())
}

pub(crate) fn save_queue<K: Key>(queue: Queue, items: impl Iterator<Item = K>, out: Out) {
    items.for_each(|key| out(Item::Queued { queue, item: key.raw() }));
}

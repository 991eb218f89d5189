//! An engine's `serde` form, which is the list of its snapshot's items.

use core::fmt;
use core::marker::PhantomData;

use serde::de::{self, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Engine;
use crate::snapshot::{Item, Out};
use crate::storage::Storage;
use crate::time::Instant;

impl<S: Storage> Engine<S> {
    fn save(&self, out: Out) {
        self.delivery.save(out);
        self.services.save(&self.delivery, out);
    }

    /// Takes the next item of a snapshot. The first makes the engine. `None` says that the item is
    /// out of place, or does not fit the storage. A forged one may make this panic.
    pub(crate) fn restore(engine: &mut Option<Self>, item: Item) -> Option<()> {
        if let Some(Self { delivery, services }) = engine {
            delivery.restore(&item, services)?;
            return services.restore(delivery, &item);
        }
        let Item::Engine { identity, settings, time } = item else { return None };
        engine.insert(Self::new(identity, settings).ok()?).set_time(Instant::from_nanos(time));
        Some(())
    }
}

impl<S: Storage> Serialize for Engine<S> {
    fn serialize<To: Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        let mut len = 0;
        self.save(&mut |_| len += 1);
        let (mut items, mut result) = (to.serialize_seq(Some(len))?, Ok(()));
        self.save(&mut |item| {
            if result.is_ok() {
                result = items.serialize_element(&item);
            }
        });
        result.and_then(|()| items.end())
    }
}

struct Items<S>(PhantomData<S>);

impl<'de, S: Storage> Visitor<'de> for Items<S> {
    type Value = Engine<S>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the items of a snapshot")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Engine<S>, A::Error> {
        let unfit = || de::Error::custom("the snapshot is not whole, or does not fit the storage");
        let mut engine = None;
        while let Some(item) = items.next_element()? {
            Engine::restore(&mut engine, item).ok_or_else(unfit)?;
        }
        engine.ok_or_else(unfit)
    }
}

impl<'de, S: Storage> Deserialize<'de> for Engine<S> {
    fn deserialize<From: Deserializer<'de>>(from: From) -> Result<Self, From::Error> {
        from.deserialize_seq(Items(PhantomData))
    }
}

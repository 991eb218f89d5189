//! Lists the layout of a type, by deserializing it from nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::{Error, U32Deserializer};
use serde::de::{DeserializeSeed, EnumAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Enough for each variant of each enum to be reached, however they nest.
const PASSES: usize = 40_000;

#[derive(Default)]
struct Probe {
    lines: BTreeSet<String>,
    /// What has been met in the type that is being read.
    parts: Vec<String>,
    turns: BTreeMap<&'static str, usize>,
}

/// A line for each struct and each variant within `T`.
pub fn of<T: Deserialize<'static>>() -> BTreeSet<String> {
    let mut probe = Probe::default();
    for _ in 0..PASSES {
        T::deserialize(&mut probe).unwrap();
    }
    probe.lines
}

impl Probe {
    /// Reads something, and returns what it consists of.
    fn within<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, Vec<String>) {
        let outer = std::mem::take(&mut self.parts);
        let value = read(self);
        (value, std::mem::replace(&mut self.parts, outer))
    }

    fn wrapped<T>(&mut self, brackets: [&str; 2], read: impl FnOnce(&mut Self) -> T) -> T {
        let (value, mut parts) = self.within(read);
        if parts.len() > 2 && parts.iter().all(|part| *part == parts[0]) {
            parts = vec![format!("{} x {}", parts[0], parts.len())];
        }
        self.parts.push(format!("{}{}{}", brackets[0], parts.join(", "), brackets[1]));
        value
    }

    fn named<T>(&mut self, name: &str, fields: &[&str], read: impl FnOnce(&mut Self) -> T) -> T {
        let (value, mut parts) = self.within(read);
        parts.iter_mut().zip(fields).for_each(|(part, field)| *part = format!("{field}: {part}"));
        self.lines.insert(format!("{name}({})", parts.join(", ")));
        self.parts.push(name.split(' ').next().unwrap_or_default().into());
        value
    }
}

struct Items<'a>(&'a mut Probe, usize);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

struct Variant<'a>(&'a mut Probe, u32, String);

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.1))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.0.named(&self.2, &[], |_| Ok(()))
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        self.0.named(&self.2, &[], |probe| seed.deserialize(probe))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.named(&self.2, &[], |probe| visitor.visit_seq(Items(probe, len)))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.named(&self.2, fields, |probe| visitor.visit_seq(Items(probe, fields.len())))
    }
}

macro_rules! plain {
    ($($method:ident: $name:literal $visit:ident($($value:expr)?),)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.parts.push($name.into());
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Probe {
    type Error = Error;

    plain! {
        deserialize_bool: "bool" visit_bool(false),
        deserialize_u8: "u8" visit_u8(1),
        deserialize_u16: "u16" visit_u16(1),
        deserialize_u32: "u32" visit_u32(1),
        deserialize_u64: "u64" visit_u64(1),
        deserialize_i8: "i8" visit_i8(1),
        deserialize_i16: "i16" visit_i16(1),
        deserialize_i32: "i32" visit_i32(1),
        deserialize_i64: "i64" visit_i64(1),
        deserialize_str: "str" visit_borrowed_str(""),
        deserialize_bytes: "bytes" visit_borrowed_bytes(&[]),
        deserialize_unit: "()" visit_unit(),
    }

    serde::forward_to_deserialize_any! { f32 f64 char string byte_buf map identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(serde::de::Error::custom("a trace has no such type"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.wrapped(["", "?"], |probe| visitor.visit_some(probe))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.wrapped(["[", "]"], |probe| visitor.visit_seq(Items(probe, 1)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.wrapped(["(", ")"], |probe| visitor.visit_seq(Items(probe, len)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, &[], |probe| visitor.visit_newtype_struct(probe))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, &[], |probe| visitor.visit_seq(Items(probe, len)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, fields, |probe| visitor.visit_seq(Items(probe, fields.len())))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let turn = self.turns.entry(name).or_default();
        *turn += 1;
        // Scrambled, so that no variant is always skipped by an enum that is met twice.
        let place = (turn.wrapping_mul(0x9e37_79b9) >> 16) % variants.len();
        visitor.visit_enum(Variant(
            self,
            place as u32,
            format!("{name} {place:02} {}", variants[place]),
        ))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

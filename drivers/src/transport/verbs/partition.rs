//! Chooses the InfiniBand partition in which a port sends.

use std::fmt;

/// A key has this bit if the port is a full member. Two limited members cannot talk to each other.
const FULL: u16 = 0x8000;

/// An entry of a port's table of partition keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Partition {
    index: u16,
    key: u16,
}

impl Partition {
    /// Returns the first entry with full membership, or else the first with limited membership.
    /// If a key is `wanted`, only the entries of its partition count.
    pub fn choose(table: impl IntoIterator<Item = u16>, wanted: Option<u16>) -> Option<Self> {
        let fits = |key: u16| key & !FULL != 0 && wanted.is_none_or(|it| (it ^ key) & !FULL == 0);
        let mut limited = None;
        for (index, key) in (0..=u16::MAX).zip(table).filter(|&(_, key)| fits(key)) {
            if key & FULL != 0 {
                return Some(Self { index, key });
            }
            limited.get_or_insert(Self { index, key });
        }
        limited
    }

    pub fn index(self) -> u16 {
        self.index
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let member = if self.key & FULL == 0 { "limited" } else { "full" };
        write!(f, "a {member} member of partition {:#06x}", self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_membership_comes_first_and_a_wanted_key_matches_either_kind() {
        let table = [0x7fff, 0x8000, 0x0002, 0x8001, 0x8002, 0];
        let index =
            |table: &[u16], wanted| Partition::choose(table.to_vec(), wanted).map(Partition::index);
        assert_eq!(index(&table, None), Some(3));
        assert_eq!(index(&table[..3], None), Some(0));
        assert_eq!(index(&[0, 0x8000], None), None);
        let wanted = [0x0002, 0x8002, 0xffff, 0x8003, 0].map(|key| index(&table, Some(key)));
        assert_eq!(wanted, [Some(4), Some(4), Some(0), None, None]);
    }
}

//! A peer's links, and which of them carry data.

use crate::names::MAX_LINKS;
use crate::table::LinkIndex;

/// A copy of a list of links, which can be walked while the engine changes.
pub(crate) type Links = heapless::Vec<LinkIndex, MAX_LINKS>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LinkSet {
    /// Both ends keep these in the same order, so that both prefer the same link, and
    /// acknowledgements can ride on replies.
    links: [LinkIndex; MAX_LINKS],
    len: u8,
    /// A bit for each place in `links` whose link carries data (rule S1).
    carriers: u16,
}

impl LinkSet {
    pub fn all(&self) -> &[LinkIndex] {
        &self.links[..self.len.into()]
    }

    pub fn copy(&self) -> Links {
        self.all().iter().copied().collect()
    }

    pub fn is_full(&self) -> bool {
        usize::from(self.len) == MAX_LINKS
    }

    /// Adds a link that carries no data yet, in the order of `key`. A full set ignores it.
    pub fn insert<K: Ord>(&mut self, link: LinkIndex, key: impl Fn(LinkIndex) -> K) {
        let place = self.all().partition_point(|&other| key(other) < key(link));
        if !self.is_full() {
            self.links.copy_within(place..self.len.into(), place + 1);
            (self.links[place], self.len) = (link, self.len + 1);
            let before = self.carriers & ((1 << place) - 1);
            self.carriers = before | (self.carriers - before) << 1;
        }
    }

    #[inline]
    pub fn has_carrier(&self) -> bool {
        self.carriers != 0
    }

    #[inline]
    pub fn first_carrier(&self) -> Option<LinkIndex> {
        self.has_carrier().then(|| self.links[self.carriers.trailing_zeros() as usize])
    }

    #[inline]
    pub fn carriers(&self) -> impl Iterator<Item = LinkIndex> {
        let mut left = self.carriers;
        core::iter::from_fn(move || {
            let link = *self.links.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(link)
        })
    }

    #[inline]
    pub fn is_carrier(&self, link: LinkIndex) -> bool {
        self.carriers().any(|carrier| carrier == link)
    }

    pub fn set_carriers(&mut self, carries: impl Fn(LinkIndex) -> bool) {
        let bit = |(place, &link)| u16::from(carries(link)) << place;
        self.carriers = self.all().iter().enumerate().map(bit).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Key;

    #[test]
    fn a_new_link_takes_its_place_and_leaves_the_carriers_as_they_were() {
        let mut set = LinkSet::default();
        [9, 3, 6].map(LinkIndex::new).into_iter().for_each(|link| set.insert(link, Key::raw));
        set.set_carriers(|link| link.raw() != 6);
        [1, 7].map(LinkIndex::new).into_iter().for_each(|link| set.insert(link, Key::raw));
        assert_eq!(set.all(), [1, 3, 6, 7, 9].map(LinkIndex::new));
        assert!(set.carriers().eq([3, 9].map(LinkIndex::new)));
    }
}

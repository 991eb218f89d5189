//! A peer's links, which of them carry data, and in which order those are preferred.

use crate::names::MAX_LINKS;
use crate::table::LinkIndex;

/// A copy of a list of links, which can be walked while the engine changes.
pub(crate) type Links = heapless::Vec<LinkIndex, MAX_LINKS>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LinkSet {
    /// The links in an order that both ends share, and that never changes.
    links: [LinkIndex; MAX_LINKS],
    /// The same links, the most preferred first (rule S5). Both ends prefer the same one, so that
    /// acknowledgements can ride on replies.
    by_preference: [LinkIndex; MAX_LINKS],
    len: u8,
    /// A link has been moved in the order of preference.
    reordered: bool,
    /// A bit for each place in `by_preference` whose link carries data (rule S1).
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
        if self.is_full() {
            return;
        }
        let (before, len) = (self.clone(), usize::from(self.len));
        let place = self.all().partition_point(|&other| key(other) < key(link));
        // A newcomer does not displace a link that has earned its place.
        let preference = if self.reordered { len } else { place };
        for (order, place) in [(&mut self.links, place), (&mut self.by_preference, preference)] {
            order[len] = link;
            order[place..=len].rotate_right(1);
        }
        self.len += 1;
        self.set_carriers(|link| before.is_carrier(link));
    }

    pub fn by_preference(&self) -> &[LinkIndex] {
        &self.by_preference[..self.len.into()]
    }

    pub fn is_reordered(&self) -> bool {
        self.reordered
    }

    pub fn move_to_front(&mut self, link: LinkIndex) {
        self.reorder(link, |order, place| order[..=place].rotate_right(1));
    }

    pub fn move_to_back(&mut self, link: LinkIndex) {
        self.reorder(link, |order, place| order[place..].rotate_left(1));
    }

    fn reorder(&mut self, link: LinkIndex, rotate: impl FnOnce(&mut [LinkIndex], usize)) {
        let Some(place) = self.by_preference().iter().position(|&it| it == link) else { return };
        let before = self.clone();
        rotate(&mut self.by_preference[..self.len.into()], place);
        self.reordered = true;
        self.set_carriers(|link| before.is_carrier(link));
    }

    #[inline]
    pub fn has_carrier(&self) -> bool {
        self.carriers != 0
    }

    #[inline]
    pub fn first_carrier(&self) -> Option<LinkIndex> {
        self.has_carrier().then(|| self.by_preference[self.carriers.trailing_zeros() as usize])
    }

    #[inline]
    pub fn carriers(&self) -> impl Iterator<Item = LinkIndex> {
        let mut left = self.carriers;
        core::iter::from_fn(move || {
            let link = *self.by_preference.get(left.trailing_zeros() as usize)?;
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
        self.carriers = self.by_preference().iter().enumerate().map(bit).sum();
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

    #[test]
    fn s5_a_link_that_went_to_the_back_stays_there_when_it_carries_again() {
        let (mut set, links) = (LinkSet::default(), [1, 2, 3].map(LinkIndex::new));
        links.into_iter().for_each(|link| set.insert(link, Key::raw));
        set.set_carriers(|link| link != links[0]);
        set.move_to_back(links[0]);
        assert!(set.carriers().eq([links[1], links[2]]));
        set.move_to_front(links[2]);
        set.insert(LinkIndex::new(0), Key::raw);
        set.set_carriers(|_| true);
        assert!(set.carriers().eq([3, 2, 1, 0].map(LinkIndex::new)));
        assert_eq!(set.all(), [0, 1, 2, 3].map(LinkIndex::new));
    }
}

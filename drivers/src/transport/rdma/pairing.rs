//! Which of our rails should dial which of a peer's. Both ends reckon alike.

use std::collections::BTreeSet;

use rerail_core::RailId;

use super::adapter::Distance;

/// One of our rails, and one of the peer's.
type Pair = (RailId, RailId);

/// The pairs that might connect, each list with its likeliest first.
#[derive(Debug, Default)]
pub(super) struct Pairs {
    /// These get a link at once.
    pub chosen: Vec<Pair>,
    /// These are tried if the chosen ones fail.
    pub spare: Vec<Pair>,
}

/// Sorts the pairs by distance. Among equals, the first rail of one end goes with the first of the
/// other, and so on. The rails' numbers will not do for that, as other drivers take some.
fn sort(candidates: &mut [(Distance, Pair)]) {
    let (ours, theirs): (BTreeSet<_>, BTreeSet<_>) = candidates.iter().map(|it| it.1).unzip();
    candidates.sort_by_cached_key(|&(distance, pair)| {
        let (our_place, their_place) =
            (ours.range(..pair.0).count(), theirs.range(..pair.1).count());
        (distance, our_place.abs_diff(their_place), our_place.min(their_place))
    });
}

/// Rails pair one to one. A rail that this leaves with no partner in its subnet then gets the
/// nearest there. A guess never gives a rail a second link, as ports are often on separate fabrics.
pub(super) fn pair(mut candidates: Vec<(Distance, Pair)>) -> Pairs {
    sort(&mut candidates);
    let in_use = |pairs: &[Pair], (ours, theirs): Pair| {
        [pairs.iter().any(|it| it.0 == ours), pairs.iter().any(|it| it.1 == theirs)]
    };
    let (mut pairs, mut near) = (Pairs::default(), Vec::new());
    candidates.retain(|&(distance, pair)| {
        let is_first = in_use(&pairs.chosen, pair) == [false; 2];
        pairs.chosen.extend(is_first.then_some(pair));
        near.extend((is_first && matches!(distance, Distance::Subnet(_))).then_some(pair));
        !is_first
    });
    for (distance, pair) in candidates {
        if matches!(distance, Distance::Subnet(_)) && in_use(&near, pair) != [true; 2] {
            near.push(pair);
            pairs.chosen.push(pair);
        } else {
            pairs.spare.push(pair);
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::Distance::{Counterpart, Subnet, Unknown};
    use super::*;

    /// Returns the chosen and the spare pairs, having checked that the far end finds the same.
    fn pairs(
        ours: &[u8],
        theirs: &[u8],
        distance: impl Fn(u8, u8) -> Distance,
    ) -> [Vec<(u8, u8)>; 2] {
        let all = || ours.iter().flat_map(|&a| theirs.iter().map(move |&b| (RailId(a), RailId(b))));
        let here = pair(all().map(|(a, b)| (distance(a.0, b.0), (a, b))).collect());
        let mut mirrored: Vec<_> = all().map(|(a, b)| (distance(a.0, b.0), (b, a))).collect();
        mirrored.sort_by_key(|it| it.1);
        let there = pair(mirrored).chosen.into_iter().map(|(b, a)| (a, b));
        assert_eq!(there.collect::<BTreeSet<_>>(), here.chosen.iter().copied().collect());
        [here.chosen, here.spare].map(|list| list.iter().map(|(a, b)| (a.0, b.0)).collect())
    }

    #[test]
    fn subnets_decide() {
        let two =
            |table: [Distance; 4]| pairs(&[0, 1], &[0, 1], |a, b| table[usize::from(2 * a + b)]);
        let crossed = [[(0, 1), (1, 0)], [(0, 0), (1, 1)]];
        assert_eq!(two([Unknown, Subnet(3), Subnet(3), Unknown]), crossed);
        assert_eq!(two([Subnet(2), Subnet(1), Subnet(1), Subnet(2)]), crossed);
        assert_eq!(
            two([Subnet(1), Subnet(2), Unknown, Unknown]),
            [&[(0, 0), (1, 1), (0, 1)][..], &[(1, 0)]]
        );
    }

    #[test]
    fn eight_ports_get_eight_links_whatever_their_numbers() {
        let (ours, theirs) = ([0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7, 8]);
        let [chosen, spare] = pairs(&ours, &theirs, |_, _| Unknown);
        assert_eq!(chosen, ours.map(|rail| (rail, rail + 1)));
        assert_eq!((spare.len(), &spare[..2]), (56, &[(0, 2), (1, 1)][..]));
        // A card may list only some of the rails.
        assert_eq!(pairs(&ours, &theirs[..2], |_, _| Unknown)[0], chosen[..2]);
    }

    #[test]
    fn a_missing_port_does_not_shift_the_others() {
        let distance = |a, b| if a == b + 1 { Counterpart } else { Unknown };
        assert_eq!(pairs(&[0, 1, 2], &[0, 1], distance)[0], [(1, 0), (2, 1)]);
    }
}

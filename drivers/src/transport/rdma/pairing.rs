//! Which of our rails should dial which of a peer's. Both ends reckon alike.

use rerail_core::RailId;

use super::adapter::Distance;

type Pair = (RailId, RailId);

/// Within subnets rails pair one to one, and any left over get the nearest partner. Rails with
/// no partner there try all of the peer's that have none.
pub(super) fn pair(mut candidates: Vec<(Distance, Pair)>) -> Vec<Pair> {
    candidates
        .sort_by_key(|&(distance, (ours, theirs))| (distance, ours.0 ^ theirs.0, ours.min(theirs)));
    let busy = |chosen: &[Pair], pair: Pair| {
        usize::from(chosen.iter().any(|other| other.0 == pair.0))
            + usize::from(chosen.iter().any(|other| other.1 == pair.1))
    };
    let mut chosen = Vec::new();
    for most_busy in [0, 1] {
        for &(distance, pair) in &candidates {
            if distance != Distance::Unknown && busy(&chosen, pair) <= most_busy {
                chosen.push(pair);
            }
        }
    }
    let unknown = candidates.iter().map(|&(_, pair)| pair).filter(|&pair| busy(&chosen, pair) == 0);
    chosen.iter().copied().chain(unknown).collect()
}

#[cfg(test)]
mod tests {
    use super::Distance::{Subnet, Unknown};
    use super::*;

    fn pairs(candidates: [Distance; 4]) -> Vec<(u8, u8)> {
        let ids = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(a, b)| (RailId(a), RailId(b)));
        pair(candidates.into_iter().zip(ids).collect())
            .into_iter()
            .map(|(a, b)| (a.0, b.0))
            .collect()
    }

    #[test]
    fn subnets_decide_and_otherwise_all_are_tried() {
        assert_eq!(pairs([Unknown, Subnet(3), Subnet(3), Unknown]), [(0, 1), (1, 0)]);
        assert_eq!(pairs([Subnet(2), Subnet(1), Subnet(1), Subnet(2)]), [(0, 1), (1, 0)]);
        assert_eq!(pairs([Subnet(1), Subnet(2), Unknown, Unknown]), [(0, 0), (0, 1)]);
        assert_eq!(pairs([Unknown; 4]), [(0, 0), (1, 1), (0, 1), (1, 0)]);
    }
}

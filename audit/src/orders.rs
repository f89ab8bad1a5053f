//! The orders in which the rounds visit the arms.

use crate::format::Boundary;

/// How many orders there are for `arms` arms, of which there is at least one.
pub fn count(boundary: Boundary, arms: usize) -> usize {
    match (boundary, arms) {
        (Boundary::Runtime, _) => 2,
        (_, 0..=3) => (1..=arms).product(),
        _ => arms * (1 + arms % 2),
    }
}

pub fn list(boundary: Boundary, arms: usize) -> Vec<Vec<usize>> {
    let reversed = |row: &Vec<usize>| row.iter().rev().copied().collect::<Vec<_>>();
    if boundary == Boundary::Runtime {
        let forward = (0..arms).collect();
        let backward = reversed(&forward);
        return vec![forward, backward];
    }
    if arms <= 3 {
        const OF_THREE: [[usize; 3]; 6] =
            [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let moves_no_other = |row: &&[usize; 3]| (arms..3).all(|at| row[at] == at);
        return OF_THREE.iter().filter(moves_no_other).map(|row| row[..arms].to_vec()).collect();
    }
    let zigzag = |at: usize| if at % 2 == 1 { at.div_ceil(2) } else { arms - at / 2 };
    let row = |shift| (0..arms).map(|at| (zigzag(at) + shift) % arms).collect();
    let mut rows: Vec<Vec<usize>> = (0..arms).map(row).collect();
    if arms % 2 == 1 {
        rows.extend(rows.iter().map(reversed).collect::<Vec<_>>());
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn small_designs_are_as_specified() {
        assert_eq!(list(Boundary::Runtime, 1), [[0], [0]]);
        assert_eq!(list(Boundary::Runtime, 3), [[0, 1, 2], [2, 1, 0]]);
        assert_eq!(list(Boundary::Native, 1), [[0]]);
        assert_eq!(list(Boundary::Host, 2), [[0, 1], [1, 0]]);
        let williams = [[0, 1, 3, 2], [1, 2, 0, 3], [2, 3, 1, 0], [3, 0, 2, 1]];
        assert_eq!(list(Boundary::Native, 4), williams);
        assert_eq!(list(Boundary::Native, 5)[5], [3, 2, 4, 1, 0]);
    }

    #[test]
    fn each_arm_follows_each_other_equally_often() {
        for arms in 2..12 {
            let orders = list(Boundary::Native, arms);
            assert_eq!(orders.len(), count(Boundary::Native, arms));
            let mut follows = BTreeMap::new();
            for pair in orders.iter().flat_map(|order| order.windows(2)) {
                *follows.entry(pair).or_insert(0) += 1;
            }
            assert_eq!(follows.len(), arms * (arms - 1));
            assert!(follows.values().all(|&times| times == orders.len() / arms));
        }
    }
}

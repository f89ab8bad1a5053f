//! The sizes at which candidates are compared when dims are open, and the choices that come of it.
//!
//! The samples form a grid over the dims that loops run along. A few nested corners of the grid become
//! boxes, each with the candidate that is best over all of it.

use super::Effort;
use crate::Phase;
use crate::cost::Workload;
use std::collections::BTreeMap;
use tilex_xir::ir::Dim;
use tilex_xir::sym::{Atom, Sym};

/// The lengths along each side of the grid, by its number of dims. At the far corner, a temporary over
/// several of them is past its limit, so the last choice does without.
const LENGTHS: [&[i64]; 4] = [
    &[0],
    &[4, 8, 16, 32, 65, 255, 1025, 4096, 1 << 16, 1 << 22],
    &[4, 8, 16, 65, 255, 1025, 1 << 17],
    &[4, 16, 65, 2049],
];
/// What any other open dim is taken to be, and a scalar that counts something. Like most counts of
/// programs, it does not fill its last wide packet.
const ASSUMED_DIM: i64 = 56;
const ASSUMED_SCALAR: i64 = 16;
const ASSUMED_WINDOW: i64 = 5;
/// At one length there are so many programs that they overflow the caches, as the same code must
/// serve that case too.
const MANY_PROGRAMS_AT: (i64, i64) = (1025, 1 << 14);
/// Another choice is compiled only if it saves this loss, on average over all samples.
const WORTH_A_CHOICE: f64 = 0.06;
/// Keeps sums of losses finite.
const MOST_LOSS: f64 = 1e5;
/// Earlier candidates are simpler, so a later one has to be better by this loss.
const NEAR_TIE: f64 = 0.002;

pub(super) struct Samples {
    /// Those that the most loops run along come first.
    dims: Vec<Dim>,
    counting_programs: Vec<Dim>,
    /// Those that take programs away, as the `K` of `parallel(N - K + 1)` does.
    windows: Vec<Dim>,
    most_boxes: usize,
}

/// Some of the samples. A launch belongs to the first box whose limits admit it.
pub(super) struct Region {
    pub samples: Vec<usize>,
    pub up_to: BTreeMap<Dim, i64>,
}

/// What each candidate loses against the best, by sample. A small loss counts as its logarithm, and a
/// large one with its square, so that a cliff at a few samples outweighs slight gains at many.
pub(super) struct Scores(Vec<Vec<f64>>);

impl Scores {
    /// `costs` is by sample, and then by candidate.
    pub fn of(costs: impl Iterator<Item = Vec<f64>>) -> Self {
        let losses = |costs: Vec<f64>| {
            let least = costs.iter().copied().fold(f64::MAX, f64::min);
            costs.iter().map(|cost| ((cost / least).min(MOST_LOSS).powi(2) - 1.0) / 2.0).collect()
        };
        Self(costs.map(losses).collect())
    }

    /// The best of `candidates` over a region, and its total.
    pub fn best(
        &self,
        region: &Region,
        candidates: impl Iterator<Item = usize>,
    ) -> Option<(usize, f64)> {
        let total = |candidate| {
            (candidate, region.samples.iter().map(|&at| self.0[at][candidate]).sum::<f64>())
        };
        let margin = NEAR_TIE * region.samples.len() as f64;
        candidates
            .map(total)
            .reduce(|best, next| if next.1 < best.1 - margin { next } else { best })
    }

    pub fn winner(&self, region: &Region) -> (usize, f64) {
        self.best(region, 0..self.0[0].len()).expect("a legal candidate")
    }
}

impl Samples {
    pub fn of(workload: &Workload, phase: &Phase, effort: Effort) -> Self {
        let along: Vec<Dim> = workload.lengths().flat_map(Sym::dims).collect();
        let mut dims = along.clone();
        dims.sort_by_key(|dim| {
            std::cmp::Reverse((along.iter().filter(|&each| each == dim).count(), *dim))
        });
        dims.dedup();
        dims.truncate(if effort == Effort::Quick { 1 } else { LENGTHS.len() - 1 });
        let is_window = |dim: &Dim| {
            let size =
                |own| move |atom: &Atom| if *atom == Atom::Dim(*dim) { own } else { ASSUMED_DIM };
            phase.extents.iter().any(|extent| {
                extent.evaluate(&size(ASSUMED_WINDOW)) > extent.evaluate(&size(ASSUMED_DIM))
            })
        };
        Self {
            windows: phase.extents.iter().flat_map(Sym::dims).filter(is_window).collect(),
            most_boxes: if effort == Effort::Quick { 1 } else { 1 + 2 * dims.len() },
            counting_programs: phase.extents.first().map_or(Vec::new(), Sym::dims),
            dims,
        }
    }

    fn lengths(&self) -> &'static [i64] {
        LENGTHS[self.dims.len()]
    }

    pub fn count(&self) -> usize {
        self.lengths().len().pow(self.dims.len() as u32)
    }

    /// The length along one side of the grid.
    fn length(&self, sample: usize, side: usize) -> i64 {
        let lengths = self.lengths();
        lengths[sample / lengths.len().pow(side as u32) % lengths.len()]
    }

    pub fn size(&self, sample: usize, atom: &Atom) -> i64 {
        let Atom::Dim(dim) = atom else { return ASSUMED_SCALAR };
        match (self.dims.iter().position(|each| each == dim), MANY_PROGRAMS_AT) {
            (Some(side), _) => self.length(sample, side),
            _ if self.windows.contains(dim) => ASSUMED_WINDOW,
            (_, (at, many))
                if at == self.length(sample, 0) && self.counting_programs.contains(dim) =>
            {
                many
            }
            _ => ASSUMED_DIM,
        }
    }

    /// Cuts the grid wherever that gains most, for as long as it pays.
    pub fn regions(&self, scores: &Scores) -> Vec<Region> {
        let mut regions =
            vec![Region { samples: (0..self.count()).collect(), up_to: BTreeMap::new() }];
        while regions.len() < self.most_boxes {
            let cuts = regions.iter().enumerate().flat_map(|(index, region)| {
                let whole = scores.winner(region).1;
                self.cuts(region).map(move |parts| {
                    (
                        whole - parts.iter().map(|part| scores.winner(part).1).sum::<f64>(),
                        index,
                        parts,
                    )
                })
            });
            match cuts.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((gain, index, parts)) if gain > WORTH_A_CHOICE * self.count() as f64 => {
                    regions.splice(index..=index, parts);
                }
                _ => break,
            }
        }
        regions
    }

    /// Each way to take a corner out of a region. A cut along one dim alone may gain nothing.
    fn cuts<'s>(&'s self, region: &'s Region) -> impl Iterator<Item = [Region; 2]> + 's {
        let (sides, longest) = (0..self.dims.len(), self.lengths()[self.lengths().len() - 1]);
        (0..self.count()).filter_map(move |corner| {
            let is_inside = |&at: &usize| {
                sides.clone().all(|side| self.length(at, side) <= self.length(corner, side))
            };
            let (inside, outside): (Vec<_>, Vec<_>) =
                region.samples.iter().copied().partition(is_inside);
            let mut up_to = region.up_to.clone();
            for (side, &dim) in self.dims.iter().enumerate() {
                let most = self.length(corner, side);
                if most < up_to.get(&dim).copied().unwrap_or(longest) {
                    up_to.insert(dim, most);
                }
            }
            (!inside.is_empty() && !outside.is_empty()).then(|| {
                [
                    Region { samples: inside, up_to },
                    Region { samples: outside, up_to: region.up_to.clone() },
                ]
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cranelift_entity::EntityRef;

    /// The limits of each box, where a second candidate takes `ratio` times as long as the first.
    fn boxes(ratio: impl Fn(i64, i64) -> f64) -> Vec<Vec<(usize, i64)>> {
        let dims = vec![Dim::new(0), Dim::new(1)];
        let samples = Samples { dims, counting_programs: vec![], windows: vec![], most_boxes: 5 };
        let costs = |at| vec![1.0, ratio(samples.length(at, 0), samples.length(at, 1))];
        let regions = samples.regions(&Scores::of((0..samples.count()).map(costs)));
        let limits =
            |region: &Region| region.up_to.iter().map(|(dim, &most)| (dim.index(), most)).collect();
        regions.iter().map(limits).collect()
    }

    #[test]
    fn a_box_is_cut_along_each_dim_that_matters() {
        assert_eq!(boxes(|_, n| if n <= 16 { 0.5 } else { 2.0 }), [vec![(1, 16)], vec![]]);
        let corner = boxes(|m, n| if m <= 65 && n <= 16 { 0.5 } else { 2.0 });
        assert_eq!(corner[0], [(0, 65), (1, 16)]);
        assert_eq!(boxes(|_, n| if n <= 16 { 0.95 } else { 1.05 }), [vec![]]);
    }
}

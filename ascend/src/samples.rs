//! Finds dims that reach each of a program's device kernels, for the check on a board.

use crate::tiling::Tiled;
use crate::{CORES, Program};
use std::collections::BTreeMap;

/// Most are odd, and they lie on both sides of each limit of the chip.
const LENGTHS: [i64; 12] = [1, 3, 7, 37, 64, 83, 300, 1100, 4099, 9001, 50_001, 140_001];
const MOST_ELEMENTS: i64 = 1 << 23;
const TRIES: usize = 20_000;

/// The values of all dims: the smallest found for each way of launching, and one with a dim of 0.
pub fn samples(program: &Program) -> Vec<Vec<i64>> {
    let random = &mut fastrand::Rng::with_seed(910);
    let mut smallest: BTreeMap<_, ((usize, i64), Vec<i64>)> = BTreeMap::new();
    for _ in 0..TRIES {
        let mut dims: Vec<i64> = Vec::new();
        for bound in &program.bindings.dims {
            // Dims must often be equal, or one a multiple of another.
            let like = random
                .choice(&dims)
                .filter(|_| random.u8(..3) == 0)
                .map(|dim| dim * random.i64(1..=2));
            dims.push(bound.or(like).unwrap_or(LENGTHS[random.usize(..LENGTHS.len())]));
        }
        let Ok(Some(tiled)) = program.tiled(&dims, None, CORES) else { continue };
        let sizes = tiled.fields().filter(|(name, _)| name.ends_with("Elements"));
        let largest = sizes.map(|(_, elements)| elements).max().unwrap_or(0);
        let best = smallest.entry(way(&tiled)).or_insert(((usize::MAX, 0), Vec::new()));
        // A dim of 1 hides mistakes along its axis.
        let score = (dims.iter().filter(|&&dim| dim == 1).count(), largest);
        if score < best.0 && largest < MOST_ELEMENTS && !tiled.blocks().is_empty() {
            *best = (score, dims);
        }
    }
    let mut samples: Vec<_> = smallest.into_values().map(|(_, dims)| dims).collect();
    samples.retain(|dims| dims.len() == program.dims.len());
    let emptied = |(dims, at): (&Vec<i64>, usize)| {
        let equal = |(other, &dim): (usize, &i64)| if other == at { 0 } else { dim };
        let dims: Vec<_> = dims.iter().enumerate().map(equal).collect();
        let is_empty =
            program.tiled(&dims, None, CORES).ok()?.is_none_or(|it| it.blocks().is_empty());
        (is_empty && program.dims[at].is_some()).then_some(dims)
    };
    let empty = samples.first().and_then(|dims| (0..dims.len()).find_map(|at| emptied((dims, at))));
    samples.extend(empty);
    samples
}

/// The mode, and for each kernel how often it runs and with how many sides to its buffers.
fn way(tiled: &Tiled) -> (i64, Vec<[i64; 2]>) {
    let each = tiled.mode.launches.iter().map(|launch| match tiled.value(&launch.passes) {
        0 => [0, 0],
        passes => [passes, tiled.value(&launch.kernel.sides)],
    });
    (tiled.mode.number, each.collect())
}

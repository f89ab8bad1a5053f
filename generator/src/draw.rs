//! From a seed to a case: a kernel, then sizes, layouts and plans to suit it.

use crate::arguments::GUARD;
use crate::case::{Inputs, Layout, Setup, Trial};
use crate::grammar::{self, Generated};
use crate::parameter::{Parameter, Purpose};
use crate::random::Random;
use crate::{Case, compare, plans};
use std::collections::BTreeMap;
use tilex_abi::Role;

/// Around every packet width and unrolled trip, then past a block of each order of reduction.
const SIZES: &[usize] = &[0, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65];
const LONG_SIZES: &[usize] = &[130, 130, 520, 4100, 4100, 12300];

pub fn draw(seed: u64) -> Case {
    let random = &Random::new(seed, "case");
    let kernel = grammar::kernel(random);
    let binding = random.pick(&[0, 0, 50, 100]);
    let bound = kernel.dims.iter().filter(|_| random.percent(binding)).cloned().collect();
    let setup = Setup { bound, layouts: layouts(random, &kernel.parameters) };

    // With strides, another set of sizes is more likely to need another compilation.
    let (count, batch_axes) = match random.pick(&[1, 1, 2, 3]) {
        axes if setup.layouts.is_empty() => (4, axes),
        axes => (2, axes),
    };
    let mut inputs: Vec<Inputs> = Vec::new();
    for _ in 0..count {
        let mut fixed = inputs.first().map(|first| first.sizes.clone()).unwrap_or_default();
        fixed.retain(|dim, _| setup.bound.contains(dim));
        let sizes = sizes(random, &kernel, batch_axes, &fixed);
        inputs.push(Inputs { sizes, data: random.bits() % 1_000_000 });
    }

    let mut trials = Vec::new();
    for backend in compare::backends() {
        // Each back end has a stream, so that a seed means the same in a build that lacks one.
        let random = &Random::new(seed, backend);
        for _ in 0..1 + usize::from(random.percent(10)) {
            trials.push(Trial {
                backend: backend.into(),
                plan: plans::factors(random),
                threads: random.pick(&[1, 1, 2, 3]),
                vary: random.percent(15).then(|| random.bits() % 1_000_000),
                turns_hot: random.percent(25),
            });
        }
    }
    Case { setup, inputs, trials, source: kernel.source }
}

fn layouts(random: &Random, parameters: &[Parameter]) -> BTreeMap<String, Layout> {
    use Layout::*;
    let mut layouts = BTreeMap::new();
    let (strided, overlapping) = (random.pick(&[0, 0, 0, 30, 70]), random.percent(40));
    // The first input that has the batch keeps its whole shape.
    let mut has_batch = false;
    // As in a model that is channels-last throughout.
    let shared = random.percent(15).then(|| random.pick(&[Transposed, Swapped]));
    for parameter in parameters.iter().filter(|parameter| !parameter.axes.is_empty()) {
        let mut choices = vec![Padded, Transposed, Swapped, Stepped, Reversed];
        let mut layout = None;
        if parameter.role == Role::In {
            choices.push(Repeated);
            if parameter.batch().is_some() && std::mem::replace(&mut has_batch, true) {
                choices.extend([Broadcast, Broadcast]);
            }
            let hosts = parameters.iter().filter(|host| {
                host.role != Role::In
                    && host.dtype == parameter.dtype
                    && host.axes == parameter.axes
            });
            let shift = random.pick(&[0, 0, 0, 0, 1, -1, GUARD as isize]);
            layout = (random.any(hosts).map(|host| Within(host.name.clone(), shift)))
                .filter(|_| overlapping && parameter.purpose == Purpose::Data);
        }
        let layout = layout.or_else(|| random.percent(strided).then(|| random.pick(&choices)));
        layouts.extend(
            layout.or_else(|| shared.clone()).map(|layout| (parameter.name.clone(), layout)),
        );
    }
    layouts
}

/// Sizes that the interpreter can get through quickly.
fn sizes(
    random: &Random,
    kernel: &Generated,
    batch_axes: usize,
    fixed: &BTreeMap<String, Vec<usize>>,
) -> BTreeMap<String, Vec<usize>> {
    let long = random.any(&kernel.dims).filter(|_| random.percent(12));
    let mut sizes = fixed.clone();
    for dim in kernel.dims.iter().filter(|dim| !fixed.contains_key(*dim)) {
        let is_batch = kernel.parameters.iter().any(|each| each.batch() == Some(dim));
        let axes = match if is_batch { batch_axes } else { 1 } {
            1 if long == Some(dim) => vec![random.pick(LONG_SIZES)],
            1 => vec![random.pick(&SIZES[usize::from(random.percent(50))..])],
            rank => (0..rank).map(|_| random.pick(&[1, 2, 2, 3, 3, 5, 9])).collect(),
        };
        sizes.insert(dim.clone(), axes);
    }
    while !kernel.is_affordable(&|dim| sizes.get(dim).map_or(1, |axes| axes.iter().product())) {
        let open = sizes.iter_mut().filter(|(dim, _)| !fixed.contains_key(*dim));
        let mut axes: Vec<_> = open
            .flat_map(|(dim, axes)| axes.iter_mut().map(move |size| (long == Some(dim), size)))
            .filter(|(_, size)| **size > 1)
            .collect();
        if axes.iter().any(|(is_long, size)| !is_long && **size > 2) {
            axes.retain(|(is_long, size)| !is_long && **size > 2);
        }
        let Some((_, size)) = random.any(axes) else { break };
        *size = SIZES.iter().copied().rfind(|smaller| smaller < size).unwrap_or(1);
    }
    sizes
}

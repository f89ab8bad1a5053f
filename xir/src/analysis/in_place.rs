//! What it takes for an output to be exactly the elements of an input.

use super::region::{Access, MAX_COUNTERS, Region};
use super::span::Span;
use super::{Facts, Relation, relation};
use crate::ir::{Block, Kernel, Op, Param, ParamKind, Subscript};
use crate::sym::Sym;
use tilex_abi::Role;

/// A load after more distinct stores than this is taken to meet one of them.
const MAX_STORES: usize = 32;

/// Whether `output` may be exactly `input`: one phase touches them, and each of its programs reads
/// of the input only what no other program writes. `phased` comes from
/// [`phases`](crate::transform::phases), which accepts the pair if this does.
pub(crate) fn allows_in_place(phased: &Kernel, input: Param, output: Param) -> bool {
    if phased[input].kind != ParamKind::Tensor(Role::In)
        || !matches!(phased[output].kind, ParamKind::Tensor(Role::Out | Role::InOut))
        || phased[input].ty != phased[output].ty
    {
        return false;
    }
    let mut touching = phased[phased.body].insts.iter().filter_map(|&inst| {
        let Op::Parallel { extents, body } = &phased[inst].op else { return None };
        let mut touches = false;
        phased.walk(*body, &mut |inst| {
            if let Op::Load { tensor, .. } | Op::Store { tensor, .. } = phased[inst].op {
                touches |= tensor == input || tensor == output;
            }
        });
        touches.then_some((extents, *body))
    });
    let Some((extents, body)) = touching.next() else { return true };
    if touching.next().is_some() || extents.len() > MAX_COUNTERS {
        return false;
    }
    let facts = &Facts::of(phased);
    let region = Region::new(phased, facts, extents, &[body], &[(input, output)]);
    let mut accesses = region.accesses.get(&output).cloned().unwrap_or_default();
    if let Some(slab) = slab_to_snapshot(phased, facts, extents, body, (input, output)) {
        let spans = Span::all(facts, &slab);
        for load in accesses.iter_mut().filter(|access| access.tensor == input) {
            load.spans.clone_from(&spans);
        }
    }
    region.keeps_apart(&accesses)
}

/// If a program of this phase might load elements of `input` after it stores to them through
/// `output`: subscripts that hold all it loads, and that are in range at its start. On each axis
/// they are either those of every load, or a range of step 1.
pub(crate) fn slab_to_snapshot(
    kernel: &Kernel,
    facts: &Facts,
    extents: &[Sym],
    body: Block,
    (input, output): (Param, Param),
) -> Option<Vec<Subscript>> {
    if !loads_after_storing(kernel, facts, body, (input, output)) {
        return None;
    }
    let region = Region::new(kernel, facts, extents, &[body], &[]);
    let mut loads: Vec<&[Subscript]> = Vec::new();
    kernel.walk(body, &mut |inst| match &kernel[inst].op {
        Op::Load { tensor, at } if *tensor == input => loads.push(at),
        _ => {}
    });
    // A load that no check or branch comes before vouches for its subscripts.
    let is_vouched_for = (kernel[body].insts.iter().map(|&inst| &kernel[inst].op))
        .take_while(|op| !matches!(op, Op::Check(_)) && op.blocks().is_empty())
        .any(|op| matches!(op, Op::Load { tensor, .. } if *tensor == input));
    let axis = |(axis, size): (usize, &Sym)| {
        let first = &loads[0][axis];
        let (is_late, is_in_range) = match first {
            Subscript::Point(at) => (
                at.any_value(|value| region.defines(value)),
                facts.is_nonnegative(at) && facts.is_less(at, size),
            ),
            Subscript::Range { start, step, len } => (
                [start, step, len].iter().any(|sym| sym.any_value(|value| region.defines(value))),
                *first == Subscript::prefix(size.clone()),
            ),
        };
        if !is_late && (is_in_range || is_vouched_for) && loads.iter().all(|at| at[axis] == *first)
        {
            return first.clone();
        }
        let spans = loads.iter().map(|at| Span::of(facts, &at[axis]));
        hull(&region, spans, size).unwrap_or_else(|| Subscript::prefix(size.clone()))
    };
    Some(kernel[input].ty.shape.iter().enumerate().map(axis).collect())
}

/// A range within `0..size` that holds every position that one program reaches through `spans`.
fn hull(region: &Region, spans: impl Iterator<Item = Span>, size: &Sym) -> Option<Subscript> {
    /// Past this, the bounds are not worth their size.
    const MAX_WEIGHT: usize = 60;
    let facts = region.facts;
    let mut hulls = spans.map(|span| span.hull(facts, &|value| region.defines(value)));
    let first = hulls.next()??;
    let (low, high) = hulls.try_fold(first, |all, hull| {
        let (low, high) = hull?;
        Some((facts.min(all.0, low), facts.max(all.1, high)))
            .filter(|(low, high)| low.weight() + high.weight() <= MAX_WEIGHT)
    })?;
    let (start, end) = (facts.max(low, 0.into()), facts.min(high + 1, size.clone()));
    (facts.is_moderate(&start) && facts.is_moderate(&end)).then(|| {
        let len = facts.max(end - &start, 0.into());
        Subscript::Range { start, step: 1.into(), len }
    })
}

fn loads_after_storing(
    kernel: &Kernel,
    facts: &Facts,
    body: Block,
    (input, output): (Param, Param),
) -> bool {
    let mut stores: Vec<&[Subscript]> = Vec::new();
    let mut found = false;
    kernel.walk(body, &mut |inst| match &kernel[inst].op {
        _ if found => {}
        Op::Store { tensor, at, .. }
            if *tensor == output && stores.len() <= MAX_STORES && !stores.contains(&&at[..]) =>
        {
            stores.push(at);
        }
        Op::Load { tensor, at } if *tensor == input => {
            found = stores.len() > MAX_STORES
                || stores.iter().any(|store| relation(facts, store, at) != Relation::Disjoint);
        }
        Op::For { count, body, .. } => {
            let counts = std::slice::from_ref(count);
            let trips = Region::new(kernel, facts, counts, &[*body], &[(input, output)]);
            let accesses = trips.accesses.get(&output).into_iter().flatten();
            let accesses: Vec<Access> =
                accesses.filter(|each| each.is_store || each.tensor == input).cloned().collect();
            found = accesses.iter().any(|each| !each.is_store) && !trips.keeps_apart(&accesses);
        }
        _ => {}
    });
    found
}

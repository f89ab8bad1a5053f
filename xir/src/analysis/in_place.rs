//! What it takes for an output to be exactly the elements of an input.

use super::region::{MAX_COUNTERS, Reference, Region};
use super::span::Span;
use super::{Facts, Relation, relation};
use crate::ir::{Block, Kernel, Op, Param, ParamKind, Subscript};
use crate::sym::Sym;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use tilex_abi::Role;

/// A load after more distinct stores than this is taken to meet one of them.
const MAX_STORES: usize = 32;

/// Whether `output` may be exactly `input`: one phase touches them, and each of its programs reads
/// of the input only what no other program writes. `phased` comes from
/// the planner's `phases`, which accepts the pair if this does.
pub fn allows_in_place(phased: &Kernel, input: Param, output: Param) -> bool {
    !outputs_in_place(phased, input, [output]).is_empty()
}

/// Those of `outputs` that [`allows_in_place`] accepts with `input`. They share most of the work.
pub fn outputs_in_place(
    phased: &Kernel,
    input: Param,
    outputs: impl IntoIterator<Item = Param>,
) -> Vec<Param> {
    let fits = |&output: &Param| {
        phased[input].kind == ParamKind::Tensor(Role::In)
            && matches!(phased[output].kind, ParamKind::Tensor(Role::Out | Role::InOut))
            && phased[input].ty == phased[output].ty
    };
    let mut outputs = Vec::from_iter(outputs.into_iter().filter(fits));
    if outputs.is_empty() {
        return outputs;
    }
    let facts = &Facts::of(phased);
    let phases = phased[phased.body].insts.iter().filter_map(|&inst| {
        let Op::Parallel { extents, body } = &phased[inst].op else { return None };
        let mut touched = FxHashMap::default();
        phased.walk(*body, &mut |inst| match phased[inst].op {
            Op::Load { tensor, .. } => _ = touched.entry(tensor).or_insert(false),
            Op::Store { tensor, .. } => _ = touched.insert(tensor, true),
            _ => {}
        });
        Some(Phase { extents, body: *body, touched, loads: OnceCell::new(), slab: OnceCell::new() })
    });
    let phases = Vec::from_iter(phases);
    outputs.retain(|&output| {
        let touches =
            |phase: &&Phase| [input, output].iter().any(|each| phase.touched.contains_key(each));
        let mut touching = phases.iter().filter(touches);
        let Some(phase) = touching.next() else { return true };
        touching.next().is_none()
            && phase.extents.len() <= MAX_COUNTERS
            && phase.keeps_apart(phased, facts, (input, output))
    });
    outputs
}

/// A phase, and what is known so far of one input's loads in it.
struct Phase<'a> {
    extents: &'a [Sym],
    body: Block,
    /// Whether each tensor that it touches is stored to.
    touched: FxHashMap<Param, bool>,
    /// Its region with the input overwritten, which is the same whichever output does that.
    loads: OnceCell<(Region<'a>, Vec<Reference>)>,
    slab: OnceCell<Vec<Span>>,
}

impl<'a> Phase<'a> {
    fn keeps_apart(&self, kernel: &'a Kernel, facts: &'a Facts, pair: (Param, Param)) -> bool {
        let (Self { extents, body, .. }, (input, output)) = (self, pair);
        if self.touched.get(&output) != Some(&true) {
            return true;
        }
        let accesses_to = |region: &Region, tensor| {
            let accesses = region.accesses[&output].iter().filter(|each| each.tensor == tensor);
            Vec::from_iter(accesses.cloned())
        };
        let (region, loads) = self.loads.get_or_init(|| {
            let region = Region::new(kernel, facts, extents, &[*body], &[pair]);
            let loads = accesses_to(&region, input);
            (region, loads)
        });
        let mut accesses = loads.clone();
        if loads_after_storing(kernel, facts, *body, pair) {
            let spans = || Span::all(facts, &slab(kernel, facts, extents, *body, input));
            let spans = self.slab.get_or_init(spans);
            accesses.iter_mut().for_each(|load| load.spans.clone_from(spans));
        }
        accesses.extend(accesses_to(region, output));
        accesses.sort_by_key(|access| access.inst);
        region.keeps_apart(&accesses)
    }
}

/// If a program of this phase might load elements of `input` after it stores to them through
/// `output`: subscripts that hold all it loads, and that are in range at its start. On each axis
/// they are either those of every load, or a range of step 1.
pub fn slab_to_snapshot(
    kernel: &Kernel,
    facts: &Facts,
    extents: &[Sym],
    body: Block,
    (input, output): (Param, Param),
) -> Option<Vec<Subscript>> {
    loads_after_storing(kernel, facts, body, (input, output))
        .then(|| slab(kernel, facts, extents, body, input))
}

fn slab(
    kernel: &Kernel,
    facts: &Facts,
    extents: &[Sym],
    body: Block,
    input: Param,
) -> Vec<Subscript> {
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
    kernel[input].ty.shape.iter().enumerate().map(axis).collect()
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
            let accesses: Vec<Reference> =
                accesses.filter(|each| each.is_store || each.tensor == input).cloned().collect();
            found = accesses.iter().any(|each| !each.is_store) && !trips.keeps_apart(&accesses);
        }
        _ => {}
    });
    found
}

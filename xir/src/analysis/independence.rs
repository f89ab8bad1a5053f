//! Whether the programs of a `Parallel` may run in any order.

use super::Facts;
use super::region::{MAX_COUNTERS, Reference, Region};
use super::span::Span;
use crate::ir::{Block, Inst, Kernel, Op, Param, Site};
use crate::sym::{Atom, Sym};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Independence {
    /// No element that one program stores to is touched by another.
    Proven,
    /// Proven neither way. `site` is a store to `tensor`.
    Unknown { tensor: Param, site: Site },
    /// The store at `site` meets an access that another program makes, at `other`. The two are
    /// equal where the store meets itself. The programs differ in coordinate number `counter`.
    Conflict { tensor: Param, site: Site, other: Site, counter: usize },
}

/// Judges the instruction `parallel`, which must be a `Parallel`.
pub fn independence(kernel: &Kernel, facts: &Facts, parallel: Inst) -> Independence {
    let Op::Parallel { extents, body } = &kernel[parallel].op else {
        panic!("{parallel} is not a parallel loop")
    };
    let judged = &extents[..extents.len().min(MAX_COUNTERS)];
    let region = Region::new(kernel, facts, judged, &[*body], &kernel.in_place);
    let mut verdict = Independence::Proven;
    for &tensor in &region.written {
        let accesses = &region.accesses[&tensor];
        if judged.len() == extents.len() && region.keeps_apart(accesses) {
            continue;
        }
        if let Some((store, other, counter)) = find_conflict(&region, tensor, accesses) {
            let (site, other) = (kernel[store].site, kernel[other].site);
            return Independence::Conflict { tensor, site, other, counter };
        }
        if verdict == Independence::Proven {
            let mut stores = accesses.iter().filter(|access| access.is_store);
            let first = stores.clone().next().expect("a written tensor has a store");
            let blamed = stores.find(|&store| !region.keeps_apart(std::slice::from_ref(store)));
            let site = kernel[blamed.unwrap_or(first).inst].site;
            verdict = Independence::Unknown { tensor, site };
        }
    }
    verdict
}

/// Whether one `Parallel` that runs `bodies` one after the other would be proven independent.
pub fn are_independent_if_fused(
    kernel: &Kernel,
    facts: &Facts,
    extents: &[Sym],
    bodies: &[Block],
) -> bool {
    extents.len() <= MAX_COUNTERS && {
        let region = Region::new(kernel, facts, extents, bodies, &kernel.in_place);
        region.accesses.values().all(|accesses| region.keeps_apart(accesses))
    }
}

/// A store, the access of another program that it meets, and the counter in which they differ.
fn find_conflict(
    region: &Region,
    tensor: Param,
    accesses: &[Reference],
) -> Option<(Inst, Inst, usize)> {
    let certain = accesses.iter().filter(|access| {
        let is_empty = access.spans.iter().any(|span| span.is_empty(region.facts));
        access.tensor == tensor && access.is_unconditional && !is_empty
    });
    // Only accesses that differ in nothing but constant offsets are compared.
    let outline = |access: &Reference| -> Vec<Span> {
        let outline = |span: &Span| {
            let constant = span.start.substitute(&mut |_| Some(Sym::default()));
            Span { start: &span.start - &constant, ..span.clone() }
        };
        access.spans.iter().map(outline).collect()
    };
    let mut first_stores = FxHashMap::default();
    for store in certain.clone().filter(|access| access.is_store) {
        first_stores.entry(outline(store)).or_insert(store);
    }
    let meeting = |store: &Reference, other: &Reference| {
        let counter = (0..region.counters.len()).find(|&counter| {
            distance(region, store, other, counter).is_some_and(|distance| {
                !region.facts.is_at_most(&region.counters[counter].1, &distance.into())
            })
        })?;
        Some((store.inst, other.inst, counter))
    };
    certain.into_iter().find_map(|access| meeting(first_stores.get(&outline(access))?, access))
}

/// How far apart along `counter` two programs are when one's `a` is the other's `b`. The two
/// accesses differ only in constant offsets.
fn distance(region: &Region, a: &Reference, b: &Reference, counter: usize) -> Option<i64> {
    let mut distance = None;
    for (a, b) in a.spans.iter().zip(&b.spans) {
        let (stride, rest) = a.start.split(&Atom::Value(region.counters[counter].0));
        if ![&stride, &rest, &a.step, &a.len].iter().all(|sym| region.ignores(sym, counter)) {
            return None;
        }
        let offset = &b.start - &a.start;
        if !stride.is(0) || !offset.is(0) {
            let trips = offset.divide_exactly(&stride)?.as_constant()?;
            if trips == 0 || *distance.get_or_insert(trips) != trips {
                return None;
            }
        }
    }
    distance.unwrap_or(1).checked_abs()
}

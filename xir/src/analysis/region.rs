//! The accesses in the body of a loop, and whether different trips keep to different elements.

use super::Facts;
use super::span::{Span, absolute};
use crate::ir::{Block, Inst, Kernel, Op, Param, Subscript, Value};
use crate::sym::{Atom, Sym};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a value changes with: a bit for each counter of the region, and [`WITHIN_TRIP`].
type Causes = u64;
const WITHIN_TRIP: Causes = 1 << 63;
const ANYTHING: Causes = !0;
/// With more counters than this, nothing is proven.
pub(super) const MAX_COUNTERS: usize = 16;
/// Caps whatever is compared pair by pair, which keeps the time linear.
const MAX_COMPARED: usize = 12;

#[derive(Clone)]
pub(super) struct Reference {
    pub inst: Inst,
    pub tensor: Param,
    pub is_store: bool,
    pub spans: Vec<Span>,
    /// If one trip makes this access, all do.
    pub is_unconditional: bool,
}

/// The body of a `Parallel` or a `For`, or several bodies that run under the same counters.
pub(super) struct Region<'a> {
    kernel: &'a Kernel,
    pub facts: &'a Facts,
    /// Each with its extent.
    pub counters: Vec<(Value, Sym)>,
    causes: FxHashMap<Value, Causes>,
    /// The tensors stored to, in order of first store.
    pub written: Vec<Param>,
    /// By tensor stored to: the accesses to it and to the inputs that it overwrites, in order.
    pub accesses: FxHashMap<Param, Vec<Reference>>,
    /// The inputs that lie in a tensor stored to.
    overwritten: FxHashMap<Param, Param>,
}

impl<'a> Region<'a> {
    /// `in_place` is as [`Kernel::in_place`]. There are at most [`MAX_COUNTERS`] extents.
    pub fn new(
        kernel: &'a Kernel,
        facts: &'a Facts,
        extents: &[Sym],
        bodies: &[Block],
        in_place: &[(Param, Param)],
    ) -> Self {
        let (mut written, mut accesses) = (Vec::new(), FxHashMap::default());
        for &body in bodies {
            kernel.walk(body, &mut |inst| {
                if let Op::Store { tensor, .. } = kernel[inst].op
                    && accesses.insert(tensor, Vec::new()).is_none()
                {
                    written.push(tensor);
                }
            });
        }
        let overwritten =
            in_place.iter().copied().filter(|(_, output)| accesses.contains_key(output)).collect();
        let counters = kernel[bodies[0]].params.iter().copied().zip(extents.to_vec()).collect();
        let causes = FxHashMap::default();
        let mut region = Self { kernel, facts, counters, causes, written, accesses, overwritten };
        for &body in bodies {
            let (counters, carried) = kernel[body].params.split_at(extents.len());
            region
                .causes
                .extend(counters.iter().enumerate().map(|(i, &counter)| (counter, 1 << i)));
            region.causes.extend(carried.iter().map(|&value| (value, ANYTHING)));
            region.scan(body, counters, true);
        }
        region
    }

    fn scan(&mut self, block: Block, counters: &[Value], is_unconditional: bool) {
        let kernel = self.kernel;
        for &inst in &kernel[block].insts {
            let op = &kernel[inst].op;
            let mut causes = op.uses().iter().fold(0, |all, &value| all | self.causes(value));
            match op {
                Op::Load { tensor, at } | Op::Store { tensor, at, .. } => {
                    let written = self.overwritten.get(tensor).copied().unwrap_or(*tensor);
                    if self.accesses.contains_key(&written) {
                        let spans = self.spans(at, counters);
                        let is_store = matches!(op, Op::Store { .. });
                        let access =
                            Reference { inst, tensor: *tensor, is_store, spans, is_unconditional };
                        self.accesses.entry(written).or_default().push(access);
                        causes = ANYTHING;
                    }
                }
                Op::For { count, body, .. } => {
                    let of_count = self.causes_of(count);
                    let params = &kernel[*body].params;
                    self.causes.extend(params.iter().map(|&param| (param, ANYTHING)));
                    self.causes.insert(params[0], of_count | WITHIN_TRIP);
                    let runs = of_count == 0 && !self.facts.is_less(count, &1.into());
                    self.scan(*body, counters, is_unconditional && runs);
                    causes = ANYTHING;
                }
                _ => {
                    for inner in op.blocks() {
                        self.causes.extend(kernel[inner].params.iter().map(|&p| (p, ANYTHING)));
                        self.scan(inner, counters, false);
                        causes = ANYTHING;
                    }
                }
            }
            self.causes.extend(kernel[inst].results.iter().map(|&result| (result, causes)));
        }
    }

    /// The spans of `at`, with one body's `counters` turned into the region's.
    fn spans(&self, at: &[Subscript], counters: &[Value]) -> Vec<Span> {
        let mut rename = |value| {
            let position = counters.iter().position(|&counter| counter == value);
            position.map_or(value, |position| self.counters[position].0)
        };
        Span::all(self.facts, at)
            .iter()
            .map(|span| span.map(|sym| sym.rename(&mut rename)))
            .collect()
    }

    fn causes(&self, value: Value) -> Causes {
        self.causes.get(&value).copied().unwrap_or(0)
    }

    fn causes_of(&self, sym: &Sym) -> Causes {
        let mut causes = 0;
        sym.for_each_value(&mut |value| causes |= self.causes(value));
        causes
    }

    /// Whether `sym` stays the same when only the counter in this position changes.
    pub fn ignores(&self, sym: &Sym, counter: usize) -> bool {
        self.causes_of(sym) & (1 << counter) == 0
    }

    /// Whether the body defines `value`, other than as a counter.
    pub fn defines(&self, value: Value) -> bool {
        self.causes.contains_key(&value) && self.counters.iter().all(|(own, _)| *own != value)
    }

    /// Whether no element that one trip stores to is touched by another.
    pub fn keeps_apart(&self, accesses: &[Reference]) -> bool {
        let mut seen = FxHashSet::default();
        let distinct: Vec<&Reference> = (accesses.iter())
            .filter(|access| seen.insert((&access.spans, access.is_store)))
            .filter(|access| !access.spans.iter().any(|span| span.is_empty(self.facts)))
            .collect();
        let never_meet = |a: &Reference, b: &Reference| {
            let varies = |value| self.causes(value) != 0;
            a.spans.iter().zip(&b.spans).any(|(a, b)| a.is_apart(b, self.facts, &varies))
        };
        let clears = |store: &&Reference| {
            distinct
                .iter()
                .all(|&other| self.have_owners(&[store, other]) || never_meet(store, other))
        };
        distinct.is_empty()
            || self.have_owners(&distinct)
            || distinct.len() <= MAX_COMPARED
                && distinct.iter().filter(|access| access.is_store).all(clears)
    }

    /// Whether an element's position tells every counter of the trip that touches it. One counter
    /// is read off one axis at a time, and may then help to read the next.
    fn have_owners(&self, accesses: &[&Reference]) -> bool {
        let mut unread: Vec<usize> = (0..self.counters.len()).collect();
        let mut known: Causes = 0;
        while !unread.is_empty() {
            let is_readable = |&counter: &usize| {
                self.facts.is_at_most(&self.counters[counter].1, &1.into())
                    || (0..accesses[0].spans.len()).any(|axis| {
                        self.tells(
                            accesses.iter().map(|access| &access.spans[axis]),
                            counter,
                            known,
                        )
                    })
            };
            let Some(next) = unread.iter().position(is_readable) else { return false };
            known |= 1 << unread.remove(next);
        }
        true
    }

    /// Whether a position in any of `spans` tells one counter, given those that are `known`.
    fn tells<'s>(
        &self,
        spans: impl Iterator<Item = &'s Span>,
        counter: usize,
        known: Causes,
    ) -> bool {
        let varies = |value| self.causes(value) & !known != 0;
        let (counter, extent) = &self.counters[counter];
        // Every span must be `stride * counter` plus an offset.
        let mut stride = None;
        let mut offsets = Vec::new();
        for span in spans {
            let (factor, start) = span.start.split(&Atom::Value(*counter));
            if factor.is(0) || *stride.get_or_insert_with(|| factor.clone()) != factor {
                return false;
            }
            let offset = Span { start, ..span.clone() };
            if offsets.last() != Some(&offset) {
                offsets.push(offset);
            }
        }
        let stride = stride.filter(|stride| !stride.any_value(varies));
        stride.and_then(|stride| absolute(self.facts, &stride)).is_some_and(|stride| {
            self.fit_in_block(&offsets, &stride, &varies)
                || self.is_less(&0.into(), &stride)
                    && share_residue(&offsets, &(&stride * extent), &varies)
        })
    }

    /// Whether `a < b`, knowing that in a trip every extent is at least 1.
    fn is_less(&self, a: &Sym, b: &Sym) -> bool {
        self.facts.is_less(a, b)
            || self.counters.iter().any(|(_, extent)| self.facts.is_at_most(&(a + extent), b))
    }

    /// Whether any two offsets differ by less than `stride`.
    fn fit_in_block(&self, offsets: &[Span], stride: &Sym, varies: &dyn Fn(Value) -> bool) -> bool {
        let facts = self.facts;
        // The lowest offsets are kept negated, so that both lists hold maxima.
        let (mut lows, mut highs) = (Vec::new(), Vec::new());
        let raise = |maxima: &mut Vec<Sym>, sym: Sym| {
            if !maxima.iter().any(|maximum| facts.is_at_most(&sym, maximum)) {
                maxima.retain(|maximum| !facts.is_at_most(maximum, &sym));
                maxima.push(sym);
            }
            maxima.len() <= MAX_COMPARED
        };
        let mut gather =
            |(low, high): (Sym, Sym)| raise(&mut lows, -&low) && raise(&mut highs, high);
        offsets.iter().all(|offset| offset.hull(facts, varies).is_some_and(&mut gather))
            && lows.iter().all(|low| highs.iter().all(|high| self.is_less(&(high + low), stride)))
    }
}

/// Whether any two offsets differ by a multiple of `modulus`.
fn share_residue(offsets: &[Span], modulus: &Sym, varies: &dyn Fn(Value) -> bool) -> bool {
    let fixed_part = |sym: &Sym| {
        sym.substitute(&mut |atom| Sym::from(atom.clone()).any_value(varies).then(Sym::default))
    };
    let base = fixed_part(&offsets[0].start);
    let is_multiple = |sym: &Sym| sym.divide_exactly(modulus).is_some();
    offsets.iter().all(|offset| is_multiple(&offset.step) && is_multiple(&(&offset.start - &base)))
}

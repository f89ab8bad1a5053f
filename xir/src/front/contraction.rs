//! Which products may contract with an addition into a fused multiply-add.
//!
//! A contracted product is not rounded. If the kernel computes the same product elsewhere, the two
//! then differ: `x * s - max(x * s)` is not zero at the maximum, and `exp` of it can overflow. So an
//! attempt at the kernel records its float products, and if two may be the same, the kernel is
//! elaborated again with both rounded.

use super::elaborator::Elaborator;
use crate::analysis::{Facts, are_always_apart};
use crate::elementwise::Elementwise;
use crate::ir::{Kernel, Op, Param, ReduceKind, Site, Subscript, Value};
use crate::sym::Sym;
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// Among more products of one form than this, none contracts, which keeps the time linear.
const MOST_COMPARED: usize = 64;

/// A `*` in the source, in one chain of calls.
type Occurrence = (usize, Site);

#[derive(Default)]
pub struct Products {
    /// Those of this attempt: the factors, and where it is written if it may contract.
    seen: Vec<([Value; 2], Option<Occurrence>)>,
    rounded: FxHashSet<Occurrence>,
}

impl Elaborator<'_> {
    /// Records a product that is an operand of an addition, and tells whether it may contract.
    pub fn may_contract(&mut self, factors: [Value; 2]) -> bool {
        let occurrence = (self.frame.call_chain, self.builder.site);
        self.products.seen.push((factors, Some(occurrence)));
        !self.products.rounded.contains(&occurrence)
    }
}

impl Products {
    pub fn record_rounded(&mut self, factors: [Value; 2]) {
        self.seen.push((factors, None));
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    /// Forgets all but the first `count`, whose code was thrown away.
    pub fn truncate(&mut self, count: usize) {
        self.seen.truncate(count);
    }

    /// Ends an attempt at the kernel. `false` asks for another, since a product has to be rounded.
    pub fn settle(&mut self, kernel: &Kernel, facts: &Facts) -> bool {
        let (seen, known) = (std::mem::take(&mut self.seen), self.rounded.len());
        if seen.len() < 2 {
            return true;
        }
        let forms = forms(kernel);
        let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (mut factors, occurrence) in seen {
            factors.sort_by_key(|&factor| forms[factor]);
            groups.entry(factors.map(|each| forms[each])).or_default().push((factors, occurrence));
        }
        let may_meet = |a, b| !take_different_elements(kernel, facts, a, b);
        for ([first, second], group) in groups {
            for (index, &([a, b], occurrence)) in group.iter().enumerate() {
                let is_twin = |(other, &([c, d], _)): (usize, &([Value; 2], _))| {
                    other != index
                        && (may_meet(a, c) && may_meet(b, d)
                            || first == second && may_meet(a, d) && may_meet(b, c))
                };
                if occurrence.is_some()
                    && (group.len() > MOST_COMPARED || group.iter().enumerate().any(is_twin))
                {
                    self.rounded.extend(occurrence);
                }
            }
        }
        self.rounded.len() == known
    }
}

/// How a value is computed, whatever its position, sign and dtype.
#[derive(PartialEq, Eq, Hash)]
enum Form {
    Magnitude(u64),
    Parameter(Param),
    Size(Sym),
    /// A counter, or what else tells programs and elements apart.
    Position,
    Map(Elementwise, Vec<usize>),
    Reduce(ReduceKind, Vec<usize>),
    Opaque(Value),
}

/// Value numbering by [`Form`].
fn forms(kernel: &Kernel) -> SecondaryMap<Value, usize> {
    let (mut forms, mut numbers) = (SecondaryMap::new(), FxHashMap::default());
    for (value, data) in &kernel.values {
        let op = kernel.definition(value);
        if let Some(source) = op.and_then(moved_operand) {
            forms[value] = forms[source];
            continue;
        }
        let operands = |op: &Op| {
            let mut operands: Vec<usize> = op.uses().iter().map(|&each| forms[each]).collect();
            operands.sort_unstable();
            operands
        };
        let form = match op {
            Some(Op::Const(number)) => Form::Magnitude(number.as_f64().abs().to_bits()),
            Some(&(Op::Arg(param) | Op::Load { tensor: param, .. })) => Form::Parameter(param),
            Some(Op::Size(sym)) if sym.is_static() => Form::Size(sym.clone()),
            Some(Op::Size(_) | Op::Iota(_)) => Form::Position,
            Some(op @ Op::Map(function, _)) => Form::Map(*function, operands(op)),
            Some(op @ Op::Reduce(reduce)) => Form::Reduce(reduce.kind, operands(op)),
            None if data.ty.dtype.is_integer() => Form::Position,
            _ => Form::Opaque(value),
        };
        let fresh = numbers.len();
        forms[value] = *numbers.entry(form).or_insert(fresh);
    }
    forms
}

/// The operand whose elements `op` gives, but for their order, sign and dtype.
fn moved_operand(op: &Op) -> Option<Value> {
    match op {
        Op::Map(Elementwise::Neg | Elementwise::Cast(_), args) => Some(args[0]),
        Op::Broadcast { value: tile, .. }
        | Op::Extract { tile, .. }
        | Op::Insert { tile, .. }
        | Op::Gather { tile, .. }
        | Op::Repeat { tile, .. } => Some(*tile),
        _ => None,
    }
}

/// Whether two values are parts of one tensor or tile that never overlap, as `x[:H]` and `x[H:]`.
fn take_different_elements(kernel: &Kernel, facts: &Facts, a: Value, b: Value) -> bool {
    match (part(kernel, a), part(kernel, b)) {
        (Some((whole, at)), Some((other, other_at))) => {
            whole == other && are_always_apart(facts, at, other_at)
        }
        _ => false,
    }
}

/// What `value` is a part of, and its subscripts there.
fn part(kernel: &Kernel, mut value: Value) -> Option<(Form, &[Subscript])> {
    loop {
        match kernel.definition(value)? {
            Op::Load { tensor, at } => return Some((Form::Parameter(*tensor), at)),
            Op::Extract { tile, at } => return Some((Form::Opaque(*tile), at)),
            Op::Insert { .. } => return None,
            op => value = moved_operand(op)?,
        }
    }
}

//! Which products may contract with an addition into a fused multiply-add.
//!
//! A contracted product is not rounded. If the kernel computes the same product elsewhere, the two
//! then differ: `x * s - max(x * s)` is not zero at the maximum, and `exp` of it can overflow. So an
//! attempt at the kernel records its float products, and if two may be the same, the kernel is
//! elaborated again with both rounded.

use super::elaborator::Elaborator;
use crate::analysis::{Facts, are_always_apart};
use crate::elementwise::Elementwise;
use crate::ir::{InstData, Kernel, Op, Param, Reduce, ReduceKind, Reshape, Site, Subscript, Value};
use crate::sym::Sym;
use cranelift_entity::{EntityRef, SecondaryMap};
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
    Tile(Value),
}

/// Disjoint sets of values, each named by its earliest.
struct Classes(Vec<usize>);

impl Classes {
    fn find(&mut self, value: Value) -> usize {
        let mut at = value.index();
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn unite(&mut self, a: Value, b: Value) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}

/// Gives one number to values that may hold the same elements: copies, and those of one [`Form`].
fn forms(kernel: &Kernel) -> SecondaryMap<Value, usize> {
    let mut classes = Classes((0..kernel.values.len()).collect());
    // A constant, such as the zero that two sums start from, does not make them alike.
    let mut is_constant = SecondaryMap::<Value, bool>::new();
    for value in kernel.values.keys() {
        is_constant[value] = match kernel.definition(value) {
            Some(Op::Const(_)) => true,
            Some(Op::Insert { .. }) | None => false,
            Some(op) => moved_operand(op).is_some_and(|source| is_constant[source]),
        };
    }
    for (copy, source) in copies(kernel) {
        if is_constant[copy] == is_constant[source] {
            classes.unite(copy, source);
        }
    }
    let mut earliest = FxHashMap::default();
    for (value, data) in &kernel.values {
        let mut operands = |op: &Op| {
            let mut operands: Vec<_> = op.uses().iter().map(|&each| classes.find(each)).collect();
            operands.sort_unstable();
            operands
        };
        let form = match kernel.definition(value) {
            Some(op) if moved_operand(op).is_some() => continue,
            Some(Op::Const(number)) => Form::Magnitude(number.as_f64().abs().to_bits()),
            Some(&(Op::Arg(param) | Op::Load { tensor: param, .. })) => Form::Parameter(param),
            Some(Op::Size(sym)) if sym.is_static() => Form::Size(sym.clone()),
            Some(Op::Size(_) | Op::Iota(_)) => Form::Position,
            Some(op @ Op::Map(function, _)) => Form::Map(*function, operands(op)),
            Some(op @ Op::Reduce(reduce)) => Form::Reduce(reduce.kind, operands(op)),
            Some(op @ Op::Product(_)) => Form::Reduce(ReduceKind::Sum, operands(op)),
            Some(op @ Op::Scan(scan)) => Form::Reduce(scan.kind, operands(op)),
            None if data.ty.dtype.is_integer() => Form::Position,
            _ => continue,
        };
        classes.unite(value, *earliest.entry(form).or_insert(value));
    }
    let mut forms = SecondaryMap::new();
    kernel.values.keys().for_each(|value| forms[value] = classes.find(value));
    forms
}

/// Pairs of which the first may hold elements of the second, as `max(x)` does of `x`.
fn copies(kernel: &Kernel) -> Vec<(Value, Value)> {
    use Elementwise::{Abs, Maximum, Minimum, Select};
    let mut loads = FxHashMap::default();
    for inst in kernel.insts.values() {
        if let Op::Load { tensor, .. } = inst.op {
            loads.insert(tensor, inst.results[0]);
        }
    }
    let mut pairs = Vec::new();
    for InstData { op, results, .. } in kernel.insts.values() {
        let mut pair = |copies: &[Value], sources: &[Value]| {
            pairs.extend(copies.iter().copied().zip(sources.iter().copied()));
        };
        pair(results, moved_operand(op).as_slice());
        op.blocks().iter().for_each(|&block| pair(results, &kernel[block].yields));
        match op {
            Op::Map(Abs | Maximum | Minimum, args) | Op::Concatenate { tiles: args, .. } => {
                args.iter().for_each(|&a| pair(results, &[a]))
            }
            Op::Map(Select, args) => args[1..].iter().for_each(|&arg| pair(results, &[arg])),
            Op::Reduce(Reduce { kind: ReduceKind::Max | ReduceKind::Min, value, .. })
            | Op::Insert { value, .. } => pair(results, &[*value]),
            Op::Store { tensor, value, .. } => {
                pair(loads.get(tensor).copied().as_slice(), &[*value]);
            }
            Op::For { carried, body, .. } => {
                pair(results, carried);
                pair(results, &kernel[*body].params[1..]);
            }
            _ => {}
        }
    }
    pairs
}

/// The operand whose elements `op` gives, but for their order, sign and dtype.
fn moved_operand(op: &Op) -> Option<Value> {
    match op {
        Op::Map(Elementwise::Neg | Elementwise::Cast(_), args) => Some(args[0]),
        Op::Broadcast { value: tile, .. }
        | Op::Extract { tile, .. }
        | Op::Insert { tile, .. }
        | Op::Reshape(Reshape { tile, .. })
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
            Op::Extract { tile, at } => return Some((Form::Tile(*tile), at)),
            Op::Insert { .. } => return None,
            op => value = moved_operand(op)?,
        }
    }
}

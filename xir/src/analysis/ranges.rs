//! What is known about each integer scalar: a formula for it, or else its bounds.

use crate::elementwise::Elementwise;
use crate::ir::{Block, Inst, Kernel, Op, ParamKind, ReduceKind, Value};
use crate::sym::{Atom, PairOp, Sym};
use cranelift_entity::SecondaryMap;
use tilex_abi::{DType, limits};

/// Formulas heavier than this are forgotten, which keeps every proof cheap.
const MAX_WEIGHT: usize = 40;
/// Below this magnitude a formula has not wrapped, and a few of them can be added safely.
const SAFE_MAGNITUDE: f64 = (1u64 << 60) as f64;

/// Inclusive bounds, in terms of dims and earlier values.
#[derive(Clone, Default)]
pub(super) struct Bounds {
    pub low: Option<Sym>,
    pub high: Option<Sym>,
}

#[derive(Clone, Default)]
struct Fact {
    /// Equal to the value modulo 2^64.
    formula: Option<Sym>,
    bounds: Bounds,
    /// At least the absolute value, where that is known.
    magnitude: Option<f64>,
}

/// The range analysis. A fact about a value holds wherever the value is in scope.
#[derive(Clone)]
pub struct Facts {
    /// Lengths that are known not to have wrapped: the dims, and the axes that multiply dims.
    lengths: Vec<Sym>,
    facts: SecondaryMap<Value, Fact>,
}

impl Facts {
    pub fn of(kernel: &Kernel) -> Self {
        let declared = kernel
            .params
            .values()
            .filter(|param| param.kind != ParamKind::Scratch)
            .flat_map(|param| &param.ty.shape);
        let products = declared.filter(|axis| axis.terms().iter().any(|term| term.atoms.len() > 1));
        let lengths = kernel.dims.keys().map(Sym::from).chain(products.cloned()).collect();
        let mut facts = Self { lengths, facts: SecondaryMap::new() };
        facts.learn_block(kernel, kernel.body);
        facts
    }

    fn learn_block(&mut self, kernel: &Kernel, block: Block) {
        kernel.walk(block, &mut |inst| {
            let (counts, body) = match &kernel[inst].op {
                Op::For { count, body, .. } => (std::slice::from_ref(count), body),
                Op::Parallel { extents, body } => (&extents[..], body),
                _ => return self.learn(kernel, inst),
            };
            for (&counter, count) in kernel[*body].params.iter().zip(counts) {
                self.learn_counter(counter, count);
            }
        });
    }

    pub(crate) fn learn_counter(&mut self, counter: Value, count: &Sym) {
        // Where the counter exists the count is positive, so a clamp at zero did nothing.
        let count = match count.as_atom() {
            Some(Atom::Pair(PairOp::Max, pair)) if pair[0].is(0) => &pair[1],
            _ => count,
        };
        self.learn_bounds(counter, 0.into(), count - 1);
    }

    fn learn_bounds(&mut self, value: Value, low: Sym, high: Sym) {
        let magnitude = Some(self.magnitude(&low).max(self.magnitude(&high)));
        self.facts[value] =
            Fact { formula: None, bounds: Bounds { low: Some(low), high: Some(high) }, magnitude };
    }

    pub(crate) fn learn(&mut self, kernel: &Kernel, inst: Inst) {
        let op = &kernel[inst].op;
        let [value] = kernel[inst].results[..] else { return };
        let dtype = kernel.ty(value).dtype;
        // In a formula, a `u64` stands for the `i64` with its bits, of which nothing is known.
        if !kernel.ty(value).is_scalar() || !dtype.is_integer() || dtype == DType::U64 {
            return;
        }
        if let Some(formula) = self.formula(kernel, op, dtype).filter(|f| f.weight() <= MAX_WEIGHT)
        {
            if self.has_not_wrapped(&formula) {
                self.learn_bounds(value, formula.clone(), formula.clone());
            }
            self.facts[value].formula = Some(formula);
        } else if let Some((low, high)) = self.limits(kernel, op, dtype) {
            self.learn_bounds(value, low, high);
        }
    }

    fn formula(&self, kernel: &Kernel, op: &Op, dtype: DType) -> Option<Sym> {
        use Elementwise::*;
        let formula = match op {
            Op::Const(value) => return Some(value.as_i64().into()),
            Op::Size(sym) => sym.clone(),
            Op::Map(op, args) => match (op, &args[..]) {
                (Add, &[a, b]) if dtype == DType::I64 => self.wrapping(a) + &self.wrapping(b),
                (Sub, &[a, b]) if dtype == DType::I64 => self.wrapping(a) - &self.wrapping(b),
                (Mul, &[a, b]) if dtype == DType::I64 => self.wrapping(a) * &self.wrapping(b),
                (Neg, &[a]) if dtype == DType::I64 => -&self.wrapping(a),
                (Minimum, &[a, b]) => self.min(self.exact(a), self.exact(b)),
                (Maximum, &[a, b]) => self.max(self.exact(a), self.exact(b)),
                (FloorDiv, &[a, b]) if self.is_nonnegative(&self.exact(b)) => {
                    Sym::quotient(self.exact(a), self.exact(b))
                }
                (Cast(DType::I64), &[a]) if kernel.ty(a).dtype.is_integer() => self.wrapping(a),
                _ => return None,
            },
            _ => return None,
        };
        formula
            .terms()
            .iter()
            .all(|term| i64::try_from(term.coefficient).is_ok())
            .then_some(formula)
    }

    fn limits(&self, kernel: &Kernel, op: &Op, dtype: DType) -> Option<(Sym, Sym)> {
        let nonnegative = |value| Some(self.exact(value)).filter(|sym| self.is_nonnegative(sym));
        let high = match op {
            // Both of these follow a check that rules out zero.
            Op::Map(Elementwise::Mod, args) => nonnegative(args[1]).map(|divisor| divisor - 1),
            Op::Reduce(reduce)
                if matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin) =>
            {
                Some(&kernel.ty(reduce.value).shape[0] - 1)
            }
            Op::Map(Elementwise::And, args) => {
                nonnegative(args[1]).or_else(|| nonnegative(args[0]))
            }
            Op::Map(Elementwise::Shr, args) => nonnegative(args[0]),
            Op::Map(Elementwise::Cast(_), args) if kernel.ty(args[0]).dtype == DType::Bool => {
                Some(1.into())
            }
            _ => None,
        };
        let extreme = |kind: ReduceKind| Sym::from(kind.identity(dtype).as_i64());
        match high {
            Some(high) => Some((0.into(), high)),
            None if dtype == DType::I64 => None,
            None => Some((extreme(ReduceKind::Max), extreme(ReduceKind::Min))),
        }
    }

    fn wrapping(&self, value: Value) -> Sym {
        self.facts[value].formula.clone().unwrap_or_else(|| value.into())
    }

    /// A formula whose true value, with no wrapping, is that of an integer scalar.
    pub fn exact(&self, value: Value) -> Sym {
        match &self.facts[value] {
            Fact { formula: Some(formula), magnitude: Some(_), .. } => formula.clone(),
            _ => value.into(),
        }
    }

    /// `sym` with each value replaced by its [exact](Facts::exact) formula.
    pub fn expand(&self, sym: &Sym) -> Sym {
        if sym.is_static() {
            return sym.clone();
        }
        sym.substitute(&mut |atom| match atom {
            Atom::Value(value) => Some(self.exact(*value)),
            _ => None,
        })
    }

    /// As [`Facts::expand`], with formulas that are right only modulo 2^64 too.
    pub(crate) fn expand_wrapping(&self, sym: &Sym) -> Sym {
        sym.substitute(&mut |atom| match atom {
            Atom::Value(value) => Some(self.wrapping(*value)),
            _ => None,
        })
    }

    /// Whether `sym` is so far from overflow that sums of a few such formulas are exact too.
    pub fn is_moderate(&self, sym: &Sym) -> bool {
        let mut dims = self.lengths.iter().cloned().chain([limits::DIM.into()]);
        let mut below_a_dim = || dims.any(|dim| self.is_at_most(sym, &dim));
        self.magnitude(sym) < SAFE_MAGNITUDE || self.is_nonnegative(sym) && below_a_dim()
    }

    fn has_not_wrapped(&self, sym: &Sym) -> bool {
        sym.as_constant().is_some() || sym.as_atom().is_some() || self.is_moderate(sym)
    }

    fn magnitude(&self, sym: &Sym) -> f64 {
        use PairOp::*;
        let of_atom = |atom: &Atom| match atom {
            Atom::Dim(_) => limits::DIM as f64,
            Atom::Value(value) => {
                self.facts[*value].magnitude.unwrap_or(f64::MAX).min(i64::MAX as f64)
            }
            Atom::Pair(Div, pair) => self.magnitude(&pair[0]),
            Atom::Pair(op, pair) => {
                let [a, b] = [0, 1].map(|side| self.magnitude(&pair[side]));
                let clamps = *op == Min && pair.iter().all(|side| self.is_nonnegative(side));
                if clamps { a.min(b) } else { a.max(b) }
            }
        };
        (sym.terms().iter())
            .map(|term| {
                (term.coefficient as f64).abs() * term.atoms.iter().map(of_atom).product::<f64>()
            })
            .sum()
    }

    pub(super) fn bounds(&self, value: Value) -> &Bounds {
        &self.facts[value].bounds
    }
}

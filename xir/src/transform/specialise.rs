//! Partial evaluation: puts the values of bound dims and scalars into a kernel.
//!
//! The front end works with all of them open, so a binding cannot change what a kernel means. This
//! pass then recovers what the values allow. With `N` = 8, the slice `x[:N - 1]` loses its test for
//! a negative bound, its length becomes 7, and a check that it is not empty goes.

use super::copier::{Copier, Rewrite};
use super::remove_dead_code;
use crate::analysis::Facts;
use crate::builder::Builder;
use crate::elementwise::Elementwise::{self, Eq, Le, Lt, Ne, Select};
use crate::ir::{Inst, Kernel, Op, Subscript, Value};
use crate::sym::{Atom, PairOp, Sym};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tilex_abi::{DType, Scalar};

/// What is bound, by dim and by parameter.
#[derive(Default)]
pub struct Constants {
    pub dims: Vec<Option<i64>>,
    pub scalars: Vec<Option<Scalar>>,
}

/// Drops the tests and clamps that the ranges of the counters settle.
pub fn simplify(kernel: &Kernel) -> Kernel {
    specialise(kernel, &Constants::default())
}

pub fn specialise(kernel: &Kernel, constants: &Constants) -> Kernel {
    let mut specialiser = Specialiser { constants, syms: FxHashMap::default() };
    let (mut copier, mut params) = (Copier::new(kernel), kernel.params.clone());
    for length in params.values_mut().flat_map(|param| &mut param.ty.shape) {
        *length = specialiser.sym(&copier, length);
    }
    copier.builder = Builder::new(kernel.name.clone(), kernel.dims.clone(), params);
    copier.insts(kernel.body, &mut specialiser);
    remove_dead_code(&copier.builder.finish())
}

struct Specialiser<'a> {
    constants: &'a Constants,
    /// Equal formulas have one translation, so shapes still agree to the letter.
    syms: FxHashMap<Sym, Sym>,
}

impl Specialiser<'_> {
    fn bound_dim(&self, atom: &Atom) -> Option<Sym> {
        let Atom::Dim(dim) = atom else { return None };
        self.constants.dims.get(dim.index())?.map(Sym::from)
    }

    fn simplified(&self, copier: &Copier<'_>, sym: &Sym) -> Sym {
        let facts = copier.builder.facts();
        sym.substitute(&mut |atom| match atom {
            Atom::Dim(_) => self.bound_dim(atom),
            Atom::Value(value) => Some(facts.exact(copier.values[value])),
            Atom::Pair(op, pair) => {
                let [a, b] = [0, 1].map(|side| self.simplified(copier, &pair[side]));
                Some(match op {
                    PairOp::Min => facts.min(a, b),
                    PairOp::Max => facts.max(a, b),
                    PairOp::Div => Sym::quotient(a, b),
                })
            }
        })
    }

    /// The value of an operation that needs no instruction of its own any more.
    fn fold(&self, builder: &mut Builder, op: &Op) -> Option<Value> {
        let constant = match op {
            Op::Arg(param) => (*self.constants.scalars.get(param.index())?)?,
            Op::Map(Select, args) => {
                let is_true = builder.as_constant(args[0])?.bits() != 0;
                return Some(args[if is_true { 1 } else { 2 }]);
            }
            Op::Map(test @ (Eq | Ne | Lt | Le), args)
                if builder.ty(args[0]).is_scalar()
                    && builder.ty(args[0]).dtype.is_integer()
                    && builder.ty(args[0]).dtype != DType::U64 =>
            {
                Scalar::bool(decide(builder.facts(), *test, args[0], args[1])?)
            }
            // An axis of length 1 that was taken out to be stretched, to a length that is 1 too.
            Op::Broadcast { value, axes, shape } => {
                let Op::Extract { tile, at } = builder.kernel().definition(*value)? else {
                    return None;
                };
                let restores = |(axis, subscript): (usize, &Subscript)| match axes.contains(&axis) {
                    true => *subscript == Subscript::prefix(shape[axis].clone()),
                    false => *subscript == Subscript::Point(0.into()) && shape[axis].is(1),
                };
                let is_same = axes.is_sorted()
                    && builder.ty(*tile).shape == *shape
                    && at.iter().enumerate().all(restores);
                return is_same.then_some(*tile);
            }
            _ => return None,
        };
        Some(builder.constant(constant))
    }
}

impl Rewrite for Specialiser<'_> {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let data = &copier.source[inst];
        if !data.op.blocks().is_empty() {
            return copier.copy(inst, self);
        }
        let mut op = copier.rewritten(&data.op, self);
        let builder = &mut copier.builder;
        if let Op::Check(check) = &op {
            if !builder.facts().proves(builder.kernel(), check) {
                builder.push(op);
            }
            return;
        }
        mend_zero_steps(&mut op);
        let results = self.fold(builder, &op).map_or_else(|| builder.push(op), |value| vec![value]);
        for (&result, copy) in data.results.iter().zip(results) {
            let builder = &mut copier.builder;
            let (dtype, known) =
                (builder.ty(copy).dtype, builder.facts().exact(copy).as_constant());
            let copy = known.map_or(copy, |known| builder.constant(Scalar::int(dtype, known)));
            copier.bind(result, copy);
        }
    }

    fn sym(&mut self, copier: &Copier<'_>, sym: &Sym) -> Sym {
        if let Some(known) = self.syms.get(sym) {
            return known.clone();
        }
        let mut translated = self.simplified(copier, sym);
        // A clamp that does nothing may still be all that shows the prover a length's capacity.
        if copier.builder.facts().capacity(&translated).is_none() {
            let plain = copier.sym(sym).substitute(&mut |atom| self.bound_dim(atom));
            if copier.builder.facts().capacity(&plain).is_some() {
                translated = plain;
            }
        }
        self.syms.insert(sym.clone(), translated.clone());
        translated
    }
}

/// The outcome of a comparison of integer scalars, if their ranges settle it.
fn decide(facts: &Facts, test: Elementwise, a: Value, b: Value) -> Option<bool> {
    let (a, b) = (facts.exact(a), facts.exact(b));
    let differ = || facts.is_less(&a, &b) || facts.is_less(&b, &a);
    let (holds, fails) = match test {
        Lt => (facts.is_less(&a, &b), facts.is_at_most(&b, &a)),
        Le => (facts.is_at_most(&a, &b), facts.is_less(&b, &a)),
        Eq => (facts.is_equal(&a, &b), differ()),
        _ => (differ(), facts.is_equal(&a, &b)),
    };
    (holds || fails).then_some(holds)
}

/// Nothing runs after the check on a step that is bound to zero, but it has to be well formed.
fn mend_zero_steps(op: &mut Op) {
    let (Op::Load { at, .. }
    | Op::Store { at, .. }
    | Op::Extract { at, .. }
    | Op::Insert { at, .. }) = op
    else {
        return;
    };
    for subscript in at {
        if let Subscript::Range { step, .. } = subscript
            && step.is(0)
        {
            *step = 1.into();
        }
    }
}

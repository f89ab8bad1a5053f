//! The lengths of new tiles, each of which needs a bound that is known at launch.

use super::elaborator::Elaborator;
use super::signature::too_large;
use crate::elementwise;
use crate::ir::{Check, Op, Value};
use crate::sym::{Atom, PairOp, Sym, Term};
use crate::syntax::Result;
use cranelift_entity::{EntityRef, SecondaryMap};
use tilex_abi::{DType, Scalar, limits};

impl Elaborator<'_> {
    /// The length of a new tile's axis, from a count that may be negative.
    pub fn new_length(&mut self, count: Sym) -> Result<Sym> {
        self.spend_on_proofs([&count])?;
        let length = self.facts().max(count.clone(), 0.into());
        match self.facts().capacity(&length).map(|capacity| capacity.as_constant()) {
            Some(Some(size)) if length.is_static() && size > limits::DIM => {
                return Err(too_large(self.builder.site));
            }
            Some(size) if length.is_static() || size < Some(RANGE_OF_A_DTYPE) => return Ok(length),
            _ => {}
        }
        let polynomial = self.facts().expand_wrapping(&count);
        let capacity = match self.saturating_capacity(&polynomial) {
            Some(capacity) => Some(capacity),
            None => self.bound_capacity(&polynomial)?,
        };
        let Some(capacity) = capacity else {
            self.learn_from_length(&count)?;
            return Err(self.error("the dims set no bound on this length").with_help(
                "make it a dim or a `Const[i64]`, bind what it depends on with `--set`, \
                 or cap it as in `minimum(n, N)`",
            ));
        };
        let capped = Sym::pair(PairOp::Min, length.clone(), capacity);
        self.check(Check::SameLength(length, capped.clone()));
        Ok(capped)
    }

    /// An upper bound on a `polynomial` that may overflow, or about the limit of a dim if it does.
    fn saturating_capacity(&self, polynomial: &Sym) -> Option<Sym> {
        let (bound, limit) = (self.facts().capacity(polynomial)?, Sym::from(limits::DIM));
        let mut total = Sym::default();
        for Term { atoms, coefficient } in bound.terms().iter().filter(|term| term.coefficient > 0)
        {
            let first = i64::try_from(*coefficient).ok().filter(|&first| first <= limits::DIM)?;
            if first >= RANGE_OF_A_DTYPE && !polynomial.is_static() {
                return None;
            }
            let times = |product: Sym, atom: &Atom| {
                let factor = self.facts().max(atom.clone().into(), 0.into());
                let room = Sym::quotient(limit.clone(), factor.clone());
                Sym::pair(PairOp::Min, product, room) * &factor
            };
            total = total + &atoms.iter().fold(first.into(), times);
        }
        Some(Sym::pair(PairOp::Min, total, limit))
    }

    /// As [`Self::saturating_capacity`], with the help of the bindings.
    fn bound_capacity(&mut self, polynomial: &Sym) -> Result<Option<Sym>> {
        self.spend(self.builder.kernel().values.len() / 16)?;
        let known = self.bound_values();
        let substituted = polynomial.substitute(&mut |atom| match atom {
            Atom::Value(value) => Some(known[*value]?.as_i64().into()),
            _ => None,
        });
        Ok(self.saturating_capacity(&substituted))
    }

    /// The scalars that the bindings determine.
    fn bound_values(&self) -> SecondaryMap<Value, Option<Scalar>> {
        let (kernel, mut known) = (self.builder.kernel(), SecondaryMap::new());
        for value in kernel.values.keys() {
            let leaf = |atom: &Atom| match atom {
                Atom::Dim(dim) => self.constants.dims[dim.index()].map(Sym::from),
                Atom::Value(value) => Option::map(known[*value], Scalar::as_i64).map(Sym::from),
                Atom::Pair(..) => None,
            };
            known[value] = match kernel.definition(value) {
                Some(Op::Const(constant)) => Some(*constant),
                Some(Op::Arg(param)) => self.constants.scalars[param.index()],
                Some(Op::Size(sym)) => {
                    let size = sym.substitute(&mut &leaf).as_constant();
                    size.map(|size| Scalar::int(DType::I64, size))
                }
                Some(Op::Map(op, args)) => {
                    let args: Option<Vec<_>> = args.iter().map(|&arg| known[arg]).collect();
                    args.map(|args| elementwise::evaluate(*op, &args))
                }
                _ => None,
            };
        }
        known
    }
}

/// A bound this large says only what an integer dtype can hold.
const RANGE_OF_A_DTYPE: i64 = i32::MAX as i64;

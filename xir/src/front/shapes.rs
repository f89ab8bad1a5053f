//! Broadcasting: makes the shapes of operands equal to the letter.

use super::elaborator::Elaborator;
use super::items::Operand;
use crate::diagnostic::Diagnostic;
use crate::ir::{Check, Op, Subscript, Type, Value};
use crate::sym::{Atom, PairOp, Sym, Term};
use crate::syntax::Result;
use tilex_abi::limits;

/// The last value that a length depends on.
pub fn latest_value(length: &Sym) -> Option<Value> {
    let mut latest = None;
    length.for_each_value(&mut |value| latest = latest.max(Some(value)));
    latest
}

/// Whether two lengths that are not equal are so in the dims alone.
fn plainly_differ(a: &Sym, b: &Sym) -> bool {
    let is_affine = |term: &Term| matches!(term.atoms[..], [] | [Atom::Dim(_)]);
    a.terms().iter().chain(b.terms()).all(is_affine)
}

impl Elaborator<'_> {
    pub fn shape(&self, operand: Operand) -> &[Sym] {
        match operand {
            Operand::Weak(_) | Operand::Precise(_) => &[],
            Operand::Typed(value) => &self.builder.ty(value).shape,
        }
    }

    pub fn check_rank(&self, rank: usize) -> Result<()> {
        if rank <= limits::RANK {
            return Ok(());
        }
        Err(self.error(format!("rank {rank} is past the limit of {}", limits::RANK)))
    }

    pub fn splat(&mut self, value: Value, shape: &[Sym]) -> Value {
        self.value(Op::Broadcast { value, axes: Vec::new(), shape: shape.to_vec() })
    }

    pub fn zeros(&mut self, ty: &Type) -> Value {
        let zero = self.cast(0.into(), ty.dtype);
        self.splat(zero, &ty.shape)
    }

    /// Gives `values` their common shape.
    pub fn broadcast(&mut self, values: &mut [Value]) -> Result<()> {
        let shape =
            self.common_shape(values.iter().map(|&value| &self.builder.ty(value).shape[..]));
        let originals = values.to_vec();
        for value in values {
            *value = self.fit(*value, &shape)?.ok_or_else(|| self.mismatch(&originals))?;
        }
        Ok(())
    }

    /// What `shapes` broadcast to, if they do.
    pub fn common_shape<'s>(&self, shapes: impl IntoIterator<Item = &'s [Sym]>) -> Vec<Sym> {
        let mut shape: Vec<Sym> = Vec::new();
        for mut other in shapes.into_iter().map(<[Sym]>::to_vec) {
            if other.len() > shape.len() {
                std::mem::swap(&mut shape, &mut other);
            }
            for (length, other) in shape.iter_mut().rev().zip(other.into_iter().rev()) {
                if *length != other && self.precedence(&other) < self.precedence(length) {
                    *length = other;
                }
            }
        }
        shape
    }

    /// Of two lengths that meet, the result has the one that comes first in this order.
    fn precedence(&self, length: &Sym) -> impl Ord + use<> {
        let stretches = (length.is(1), self.is_one_or_empty(length));
        (stretches, latest_value(length), length.weight(), length.clone())
    }

    /// Whether this is a length like that of `x[:1]`, which is 1 unless `x` is empty.
    fn is_one_or_empty(&self, length: &Sym) -> bool {
        length.as_constant().is_none() && self.facts().is_at_most(length, &1.into())
    }

    fn mismatch(&self, values: &[Value]) -> Diagnostic {
        let shapes = values.iter().map(|&value| &self.builder.ty(value).shape);
        let shapes: Vec<_> =
            shapes.filter(|shape| !shape.is_empty()).map(|shape| self.show_shape(shape)).collect();
        self.error(format!("the shapes {} do not match", shapes.join(" and "))).with_help(
            "shapes line up from the last axis: give equal axes the same dim, or add an axis with \
             `None`, as in `v[:, None]`",
        )
    }

    /// `value` broadcast to exactly `shape`, or `None` if the two plainly differ.
    pub fn fit(&mut self, mut value: Value, shape: &[Sym]) -> Result<Option<Value>> {
        let own = self.builder.ty(value).shape.clone();
        if own == shape {
            return Ok(Some(value));
        }
        let (mut at, mut axes) = (Vec::new(), Vec::new());
        for (axis, length) in own.iter().enumerate() {
            let target = (axis + shape.len()).checked_sub(own.len());
            let wanted = target.map_or(1.into(), |target| shape[target].clone());
            if *length != wanted && !length.is(1) {
                self.spend_on_proofs([length, &wanted])?;
                if self.is_one_or_empty(length) && !self.facts().is_equal(length, &wanted) {
                    self.repeat_lengths.meet(length, &wanted);
                    self.check(Check::SameLength(length * &wanted, wanted));
                    value = self.pad_to_one(value, axis);
                    at.push(Subscript::Point(0.into()));
                    continue;
                }
                if !self.equate(length, &wanted) {
                    return Ok(None);
                }
            }
            match target.filter(|_| !length.is(1) || wanted.is(1)) {
                Some(target) => {
                    at.push(Subscript::prefix(wanted));
                    axes.push(target);
                }
                None => at.push(Subscript::Point(0.into())),
            }
        }
        let value =
            if own.is_empty() { value } else { self.value(Op::Extract { tile: value, at }) };
        Ok(Some(self.value(Op::Broadcast { value, axes, shape: shape.to_vec() })))
    }

    /// Requires two lengths to be equal, with a check unless that is proven. False if they plainly differ.
    pub fn equate(&mut self, a: &Sym, b: &Sym) -> bool {
        self.repeat_lengths.meet(a, b);
        if self.facts().is_equal(a, b) {
            return true;
        }
        if !self.inference.meet(a, b, self.guards == 0) && plainly_differ(a, b) {
            return false;
        }
        self.check(Check::SameLength(a.clone(), b.clone()));
        true
    }

    /// Lengthens an axis that may be empty, so that its position 0 exists.
    fn pad_to_one(&mut self, value: Value, axis: usize) -> Value {
        let mut ty = self.builder.ty(value).clone();
        let at = Subscript::whole(&ty.shape);
        ty.shape[axis] = 1.into();
        let tile = self.zeros(&ty);
        self.value(Op::Insert { tile, at, value })
    }

    pub fn show_shape(&self, shape: &[Sym]) -> String {
        let lengths: Vec<_> = shape.iter().map(|length| self.show(length)).collect();
        format!("[{}]", lengths.join(", "))
    }

    /// A length in the words of the source.
    pub fn show(&self, length: &Sym) -> String {
        length.spell(" * ", |atom| self.show_atom(atom))
    }

    fn show_atom(&self, atom: &Atom) -> String {
        let kernel = self.builder.kernel();
        match atom {
            Atom::Dim(dim) => kernel.dims[*dim].clone(),
            Atom::Value(value) => kernel[*value].name.clone().unwrap_or_else(|| "?".into()),
            Atom::Pair(op, pair) => {
                let [a, b] = [0, 1].map(|side| self.show(&pair[side]));
                let group =
                    |text: String| if text.contains(' ') { format!("({text})") } else { text };
                match op {
                    PairOp::Min => format!("min({a}, {b})"),
                    PairOp::Max => format!("max({a}, {b})"),
                    PairOp::Div => format!("({} // {})", group(a), group(b)),
                }
            }
        }
    }
}

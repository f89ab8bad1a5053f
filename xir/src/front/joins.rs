//! The type of a value that arrives along either of two paths.

use super::elaborator::Elaborator;
use super::items::Item;
use super::promotion::Kind;
use super::shapes::latest_value;
use crate::ir::{Type, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use tilex_abi::DType;

/// The type of a number or a tile, with a literal's weakness.
#[derive(Clone)]
pub struct Outline {
    pub kind: Kind,
    pub shape: Vec<Sym>,
}

impl Outline {
    pub fn ty(&self) -> Type {
        let dtype = if matches!(self.kind, Kind::Precise) { DType::F64 } else { self.kind.dtype() };
        Type { dtype, shape: self.shape.clone() }
    }
}

/// Why two items have no common type.
pub struct Mismatch {
    /// Follows the name of what they are assigned to.
    pub reason: String,
    pub help: &'static str,
}

impl Mismatch {
    pub fn of_sorts(a: &Item<'_>, b: &Item<'_>) -> Self {
        let reason = format!("is {} on one path and {} on another", a.describe(), b.describe());
        Self { reason, help: "make it the same sort of thing on every path" }
    }
}

impl<'m> Elaborator<'m> {
    /// The first value not yet defined. What a block defines from now on is this or later.
    pub fn next_value(&self) -> Value {
        self.builder.kernel().values.next_key()
    }

    pub fn outline(&self, item: &Item<'m>) -> Option<Outline> {
        match item {
            Item::Operand(operand) => {
                Some(Outline { kind: self.kind(*operand), shape: self.shape(*operand).to_vec() })
            }
            Item::Tensor(tensor) => Some(Outline {
                kind: Kind::Typed(self.builder.kernel()[tensor.param].ty.dtype),
                shape: tensor.shape.to_vec(),
            }),
            _ => None,
        }
    }

    /// The outline that holds both, outside blocks whose values start at `inner`.
    pub fn merge(&self, a: &Outline, b: &Outline, inner: Value) -> Result<Outline, Mismatch> {
        let kind = match a.kind.join(b.kind) {
            Kind::Precise if a.shape.len() + b.shape.len() > 0 => Kind::Typed(DType::F32),
            kind => kind,
        };
        if let Some(Kind::Weak(number)) = [a.kind, b.kind].iter().find(|k| !k.fits(kind.dtype())) {
            return Err(Mismatch {
                reason: format!("may be {number}, which does not fit in {}", kind.dtype()),
                help: "cast one of its values to a wider type, as in `i64(...)`",
            });
        }
        let or_else = |shape: &'_ [Sym], other: &'_ [Sym]| {
            if shape.is_empty() { other.to_vec() } else { shape.to_vec() }
        };
        let (first, second) = (or_else(&a.shape, &b.shape), or_else(&b.shape, &a.shape));
        let is_visible = |length: &Sym| latest_value(length) < Some(inner);
        let same_rank = first.len() == second.len();
        let pairs = || first.iter().zip(&second);
        if same_rank && pairs().any(|(a, b)| !is_visible(a) && !is_visible(b)) {
            return Err(Mismatch {
                reason: "has a length that is only known inside a branch or a loop".into(),
                help: "compute the length beforehand, or assign to a slice of a full-length tile",
            });
        }
        if !same_rank || !pairs().all(|(a, b)| self.facts().is_equal(a, b)) {
            let (first, second) = (self.show_shape(&first), self.show_shape(&second));
            return Err(Mismatch {
                reason: format!("has shape {first} on one path and {second} on another"),
                help: "keep one shape, assigning to a slice if need be, or use two variables",
            });
        }
        let shape = pairs().map(|(a, b)| if is_visible(a) { a } else { b }.clone()).collect();
        Ok(Outline { kind, shape })
    }

    /// `item` as a value of `ty`, which came of merging its outline.
    pub fn settle(&mut self, item: Item<'m>, ty: &Type) -> Result<Value> {
        self.spend(1)?;
        let operand = self.operand_of(item)?;
        let value = self.cast(operand, ty.dtype);
        Ok(self.fit(value, &ty.shape)?.expect("merged shapes are equal"))
    }
}

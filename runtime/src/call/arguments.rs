//! What a caller passes, and the tensors among it.

use crate::View;
use std::ops::Deref;
use tilex_abi::{Number, ParameterKind, Role, Signature, Size};

/// What is passed for one parameter.
#[derive(Clone, Copy, Debug, Default)]
pub enum Argument<'a> {
    /// A scalar takes its bound or default value, and an `Out` tensor is allocated.
    #[default]
    Missing,
    Number(Number),
    Tensor(View<'a>),
    /// No kernel takes one, but an operation of the library may choose its kernel by it.
    Word(&'a str),
    /// Likewise, for a parameter that is compiled in.
    Pair([i64; 2]),
}

impl<'a> From<View<'a>> for Argument<'a> {
    fn from(view: View<'a>) -> Self {
        Self::Tensor(view)
    }
}

impl From<Number> for Argument<'_> {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}

/// A caller's arguments, copied only if one has to be replaced. A `Cow` would be invariant in `'a`.
#[derive(Debug)]
pub struct Arguments<'a> {
    given: &'a [Argument<'a>],
    replaced: Option<Vec<Argument<'a>>>,
}

impl<'a> Arguments<'a> {
    pub fn new(given: &'a [Argument<'a>]) -> Self {
        Self { given, replaced: None }
    }

    pub fn is_as_given(&self) -> bool {
        self.replaced.is_none()
    }

    /// As they were before any was replaced.
    pub fn given(&self) -> &'a [Argument<'a>] {
        self.given
    }

    pub fn replace(&mut self, parameter: usize, view: View<'a>) {
        self.replaced.get_or_insert_with(|| self.given.to_vec())[parameter] = view.into();
    }
}

impl<'a> Deref for Arguments<'a> {
    type Target = [Argument<'a>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.replaced.as_deref().unwrap_or(self.given)
    }
}

/// A tensor parameter together with its argument.
#[derive(Clone, Copy)]
pub struct Operand<'s, 'a> {
    pub parameter: usize,
    pub role: Role,
    /// The `*B` dim that it starts with.
    pub batch: Option<usize>,
    /// The declared axes that follow the batch.
    pub declared: &'s [Size],
    pub view: &'s View<'a>,
}

impl<'s, 'a> Operand<'s, 'a> {
    /// `None` unless `parameter` is a tensor and was given one.
    #[inline]
    pub fn of(
        signature: &'s Signature,
        arguments: &'s [Argument<'a>],
        parameter: usize,
    ) -> Option<Self> {
        let ParameterKind::Tensor { role, shape } = &signature.parameters[parameter].kind else {
            return None;
        };
        let Argument::Tensor(view) = &arguments[parameter] else { return None };
        let (batch, declared) = split_batch(signature, shape);
        Some(Self { parameter, role: *role, batch, declared, view })
    }

    /// The sizes of the axes that the batch stands for. The rank must have been checked.
    #[inline]
    pub fn leading(&self) -> &'s [usize] {
        &self.view.shape()[..self.view.shape().len() - self.declared.len()]
    }

    /// Whether a batch of `dims` is larger than this tensor's own leading axes.
    #[inline]
    pub fn is_broadcast(&self, dims: &[i64]) -> bool {
        self.batch.is_some_and(|dim| self.leading().iter().product::<usize>() as i64 != dims[dim])
    }
}

/// Every tensor that was given, in declared order.
#[inline]
pub fn operands<'s, 'a>(
    signature: &'s Signature,
    arguments: &'s [Argument<'a>],
) -> impl Iterator<Item = Operand<'s, 'a>> + Clone {
    (0..arguments.len()).filter_map(move |parameter| Operand::of(signature, arguments, parameter))
}

/// A declared shape's `*B` dim, and its other axes.
#[inline]
pub fn split_batch<'s>(signature: &Signature, shape: &'s [Size]) -> (Option<usize>, &'s [Size]) {
    let batch = signature.batch_of(shape);
    (batch, &shape[usize::from(batch.is_some())..])
}

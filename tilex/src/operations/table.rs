//! The operations and their signatures. Names and the order of the inputs are PyTorch's.

use super::arguments::Arguments;
use super::{Request, causal, indexed, repeat};
use crate::ParameterKind::{self, In, Out, Scalar, ScalarOrIn, Word};
use crate::{Parameter, Result};
use tilex_abi::Number;
use tilex_runtime as runtime;

pub struct Definition {
    pub name: &'static str,
    pub(super) parameters: &'static [Declared],
    /// The second argument is a place for a tensor that the call needs, such as a dense copy of `x`.
    pub(super) request:
        for<'a> fn(&Arguments<'a>, &'a mut Option<runtime::Tensor>) -> Result<Request<'a>>,
}

/// A name, what it takes, how that is written, and the default, which may be Python's `None`.
pub(super) struct Declared(
    pub &'static str,
    pub ParameterKind,
    pub &'static str,
    pub Option<Option<Number>>,
);

const X: Declared = Declared("x", In, "T[...]", None);
const Y: Declared = Declared("y", Out, "Out[T[...]]", None);
const DIM: Declared = Declared("dim", Scalar, "i64", None);
const ANY_DIM: Declared = Declared("dim", Scalar, "i64", Some(None));
const INDEX: Declared = Declared("index", In, "J[...]", None);
const SHARED_INDEX: Declared = Declared("index", In, "J[K]", None);
const SRC: Declared = Declared("src", In, "T[...]", None);
const SOURCE: Declared = Declared("source", In, "T[...]", None);
const ARG_REDUCTION: &[Declared] = &[
    X,
    Declared("y", Out, "Out[i64[...]]", None),
    ANY_DIM,
    Declared("keepdim", Scalar, "bool", Some(Some(Number::Bool(false)))),
];

macro_rules! definitions {
    ($($name:literal, $request:path, $parameters:expr;)*) => {
        &[$(Definition { name: $name, parameters: $parameters, request: $request }),*]
    };
}

pub const DEFINITIONS: &[Definition] = definitions! {
    "softmax", indexed::softmax, &[X, Y, Declared("dim", Scalar, "i64", Some(Some(Number::Int(-1))))];
    "causal_softmax", causal::request, &[X, Y, Declared("offset", Scalar, "i64", Some(Some(Number::Int(0))))];
    "take", indexed::take, &[X, INDEX, Y];
    "gather", indexed::gather, &[X, DIM, INDEX, Y];
    "index_select", indexed::select, &[X, DIM, SHARED_INDEX, Y];
    "scatter", indexed::scatter, &[X, DIM, INDEX, Declared("src", ScalarOrIn, "T | T[...]", None), Y];
    "scatter_add", indexed::scatter, &[X, DIM, INDEX, SRC, Y];
    "scatter_reduce", indexed::scatter, &[
        X, DIM, INDEX, SRC,
        Declared("reduce", Word, "str", None),
        Y,
        Declared("include_self", Scalar, "bool", Some(Some(Number::Bool(true)))),
    ];
    "index_add", indexed::update, &[
        X, DIM, SHARED_INDEX, SOURCE, Y,
        Declared("alpha", Scalar, "T", Some(Some(Number::Int(1)))),
    ];
    "index_copy", indexed::update, &[X, DIM, SHARED_INDEX, SOURCE, Y];
    "repeat_interleave", repeat::request, &[
        X,
        Declared("repeats", ScalarOrIn, "i64 | J[A]", None),
        Y, ANY_DIM,
        Declared("output_size", Scalar, "i64", Some(None)),
    ];
    "argmax", indexed::locate, ARG_REDUCTION;
    "argmin", indexed::locate, ARG_REDUCTION;
};

impl Definition {
    pub fn named(name: &str) -> Option<&'static Self> {
        DEFINITIONS.iter().find(|definition| definition.name == name)
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let describe = |&Declared(name, kind, annotation, default): &Declared| {
            let default =
                default.map(|default| default.map_or("None".into(), |number| number.to_string()));
            Parameter::described(name, kind, annotation, default)
        };
        self.parameters.iter().map(describe).collect()
    }

    /// The parameters that [`Options::set`](crate::Options::set) takes. A number as `src` is passed
    /// on as a tensor, so there is no kernel that it could be compiled into.
    pub fn settable<'a>(&self) -> impl Iterator<Item = &'a str> {
        let is_plain = |each: &&Declared| !matches!(each.1, In | Out) && each.0 != SRC.0;
        self.parameters.iter().filter(is_plain).map(|declared| declared.0)
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|declared| declared.0 == name)
    }
}

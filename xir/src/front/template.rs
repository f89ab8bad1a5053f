//! Generic kernels, which stand for one ordinary kernel for each rank and each value of their compile-time
//! parameters.

use tilex_abi::{Number, ParameterKind, Signature};

/// A kernel's parameters as they are declared.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// Its shapes lack their `...`, a word is a `bool`, and a group is a batch only if it always comes first.
    pub signature: Signature,
    /// By parameter.
    pub forms: Vec<Form>,
    /// The dims that are groups but no batches. A caller merges their axes into one.
    pub groups: Vec<usize>,
    /// The parameters whose default is `None`.
    pub optional: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Plain,
    /// A tensor with a `...` before this one of its declared axes.
    AnyRank(usize),
    /// A scalar that the body sees as a literal.
    Literal,
    /// A `str`, and its default.
    Word(Option<String>),
    /// A `Const[i64[2]]`, and its default. One integer stands for two equal ones.
    Pair(Option<[i64; 2]>),
    /// An integer that is also this dim.
    Length(usize),
}

impl Template {
    pub(super) fn is_generic(&self) -> bool {
        !self.groups.is_empty()
            || !self.optional.is_empty()
            || self.forms.iter().any(|form| *form != Form::Plain)
    }

    /// The default of a scalar or a word.
    pub fn default(&self, parameter: usize) -> Option<Literal> {
        match (&self.forms[parameter], &self.signature.parameters[parameter].kind) {
            _ if self.optional.contains(&parameter) => Some(Literal::None),
            (Form::Pair(default), _) => default.map(Literal::Pair),
            (Form::Word(default), _) => default.clone().map(Literal::Word),
            (_, ParameterKind::Scalar { default }) => default.map(Literal::Number),
            _ => None,
        }
    }
}

/// The value of a compile-time parameter.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Number(Number),
    Word(String),
    Pair([i64; 2]),
    None,
}

impl std::fmt::Display for Literal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Pair([first, second]) => write!(f, "{first},{second}"),
            Self::None => f.write_str("None"),
            Self::Word(word) => word.fmt(f),
        }
    }
}

/// What an ordinary kernel is made from: a choice for each parameter of a [`Template`].
pub type Instance = [Choice];

#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    /// For a parameter that leaves nothing to choose, or an output that takes the shape of what is stored.
    Open,
    Literal(Literal),
    /// What a `...` stands for.
    Axes(Vec<Axis>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Axis {
    /// It has length 1, and so broadcasts.
    Unit,
    /// A dim of its own, unless the body needs it to equal another length.
    Any,
    Named(String),
}

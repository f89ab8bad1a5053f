//! The built-in functions: their names and parameters, and where each call goes.

use super::arguments::{Given, flag, literal_axes, literal_axis};
use super::elaborator::Elaborator;
use super::functions::Pointwise;
use super::items::Item;
use super::operators::Addend;
use super::reductions::{Reduction, Request};
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise::*;
use crate::ir::{ReduceKind, Type};
use crate::syntax::Result;
use crate::syntax::ast::{Argument, Comparison};
use tilex_abi::DType;

pub struct Builtin {
    pub name: &'static str,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Each(Pointwise),
    Reduce(Reduction),
    Zeros,
    Full,
    Arange,
    Len,
    Gather,
    Scatter,
    Repeat,
    Reshape,
    Transpose,
    Concatenate,
    Stack,
    Pad,
    Reinterpret,
    Scan(ReduceKind),
    Sort,
    ArgSort,
    TopK,
    Print,
}

/// The parameters that take only what is known at compile time.
pub const LITERAL_PARAMETERS: [&str; 5] =
    ["axis", "keepdims", "include_self", "descending", "largest"];

macro_rules! builtins {
    ($($name:literal => $action:expr,)*) => {
        pub const ALL: &[Builtin] = {
            use {Action::*, Pointwise::*};
            &[$(Builtin { name: $name, action: $action }),*]
        };
    };
}
builtins! {
    "sqrt" => Each(Maths(Sqrt)),
    "rsqrt" => Each(Maths(Rsqrt)),
    "exp" => Each(Maths(Exp)),
    "exp2" => Each(Maths(Exp2)),
    "expm1" => Each(Maths(Expm1)),
    "log2" => Each(Maths(Log2)),
    "log1p" => Each(Maths(Log1p)),
    "log" => Each(Maths(Log)),
    "tanh" => Each(Maths(Tanh)),
    "sigmoid" => Each(Maths(Sigmoid)),
    "erf" => Each(Maths(Erf)),
    "sin" => Each(Maths(Sin)),
    "cos" => Each(Maths(Cos)),
    "floor" => Each(Rounding(Floor)),
    "ceil" => Each(Rounding(Ceil)),
    "round" => Each(Rounding(Round)),
    "minimum" => Each(Extreme(Minimum)),
    "maximum" => Each(Extreme(Maximum)),
    "abs" => Each(Magnitude),
    "isnan" => Each(IsNan),
    "isinf" => Each(AgainstInfinity(Comparison::Eq)),
    "isfinite" => Each(AgainstInfinity(Comparison::Lt)),
    "trunc" => Each(Trunc),
    "sign" => Each(Sign),
    "random" => Each(Uniform),
    "clamp" => Each(Clamp),
    "where" => Each(Where),
    "sum" => Reduce(Reduction::Sum),
    "prod" => Reduce(Reduction::Prod),
    "max" => Reduce(Reduction::Max),
    "min" => Reduce(Reduction::Min),
    "mean" => Reduce(Reduction::Mean),
    "any" => Reduce(Reduction::Any),
    "all" => Reduce(Reduction::All),
    "argmax" => Reduce(Reduction::ArgMax),
    "argmin" => Reduce(Reduction::ArgMin),
    "zeros" => Zeros,
    "full" => Full,
    "arange" => Arange,
    "len" => Len,
    "gather" => Gather,
    "scatter" => Scatter,
    "repeat" => Repeat,
    "reshape" => Reshape,
    "transpose" => Transpose,
    "concatenate" => Concatenate,
    "stack" => Stack,
    "pad" => Pad,
    "bitcast" => Reinterpret,
    "cumsum" => Scan(ReduceKind::Sum),
    "cumprod" => Scan(ReduceKind::Prod),
    "sort" => Sort,
    "argsort" => ArgSort,
    "topk" => TopK,
    "print" => Print,
}

impl Builtin {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|builtin| builtin.name == name)
    }

    /// The parameters, and how many of them are required.
    fn parameters(&self) -> (&'static [&'static str], usize) {
        use Reduction::*;
        match self.action {
            Action::Each(Pointwise::Extreme(_)) => (&["a", "b"], 2),
            Action::Each(Pointwise::Clamp) => (&["x", "min", "max"], 1),
            Action::Each(Pointwise::Where) => (&["condition", "a", "b"], 3),
            Action::Each(Pointwise::Uniform) => (&["seed", "position"], 2),
            Action::Reduce(Sum | Prod | Max | Min) => (&["x", "axis", "keepdims", "init"], 1),
            Action::Reduce(_) => (&["x", "axis", "keepdims"], 1),
            Action::Zeros => (&["shape", "dtype"], 1),
            Action::Full => (&["shape", "value", "dtype"], 2),
            Action::Arange => (&["start", "stop", "step"], 1),
            Action::Gather => (&["x", "index", "axis"], 2),
            Action::Scatter => (&["x", "index", "src", "axis", "reduce", "include_self"], 3),
            Action::Repeat => (&["x", "counts", "axis", "output_size"], 2),
            Action::Reshape => (&["x", "shape"], 2),
            Action::Transpose => (&["x", "axes"], 1),
            Action::Concatenate | Action::Stack => (&["tiles", "axis"], 1),
            Action::Pad => (&["x", "widths", "value"], 2),
            Action::Reinterpret => (&["x", "dtype"], 2),
            Action::Scan(_) => (&["x", "axis", "dtype"], 1),
            Action::Sort | Action::ArgSort => (&["x", "axis", "descending"], 1),
            Action::TopK => (&["x", "k", "axis", "largest"], 2),
            _ => (&["x"], 1),
        }
    }
}

impl<'m> Elaborator<'m> {
    pub fn builtin(&mut self, builtin: &Builtin, arguments: &'m [Argument]) -> Result<Item<'m>> {
        if let Action::Print = builtin.action {
            return self.print(arguments).map(|()| Item::None);
        }
        if let Action::Reduce(Reduction::Max | Reduction::Min) = builtin.action
            && let Some(Argument { keyword: None, value }) = arguments.get(1)
        {
            let name = builtin.name;
            let help = format!("write `{name}imum(a, b)` for two values, or `{name}(x, axis=...)`");
            return Err(Diagnostic::new(value.site, format!("`{name}` reduces a single tile"))
                .with_help(help));
        }
        let (parameters, required) = builtin.parameters();
        let positions =
            self.match_arguments(builtin.name, parameters, |each| each < required, arguments)?;
        let mut given = [const { None }; 6];
        let mut summand = None;
        for (Argument { value, .. }, position) in arguments.iter().zip(positions) {
            let item = match (builtin.action, position) {
                (Action::Reduce(Reduction::Sum | Reduction::Mean), 0) => {
                    summand.insert(self.addend(value)?).representative().into()
                }
                _ => self.expression(value)?,
            };
            // For these, no axis is not the default one.
            let flattens = matches!(
                (builtin.action, position),
                (Action::Sort | Action::ArgSort | Action::Concatenate | Action::Stack, 1)
                    | (Action::TopK, 2)
            );
            if position < required || flattens || !matches!(item, Item::None) {
                given[position] = Some(Given { item, site: value.site });
            }
        }
        let [first, second, third, fourth, fifth, sixth] = given;
        let first = first.expect("every function requires an argument");
        Ok(match builtin.action {
            Action::Reduce(reduction) => {
                let operand = summand.unwrap_or(Addend::Plain(self.given(first)?));
                let axes = second.map(|axis| match reduction {
                    Reduction::ArgMax | Reduction::ArgMin => {
                        literal_axis(axis).map(|axis| vec![axis])
                    }
                    _ => literal_axes(axis),
                });
                let (axes, keepdims) = (axes.transpose()?, flag(third, "keepdims", false)?);
                let init = self.maybe_given(fourth)?;
                self.reduction(Request { reduction, operand, axes, keepdims, init })?.into()
            }
            Action::Zeros => {
                let shape = self.new_shape(first)?;
                let dtype = self.given_dtype(second)?.unwrap_or(DType::F32);
                self.zeros(&Type { dtype, shape }).into()
            }
            Action::Full => self.full(first, second.expect("it is required"), third)?.into(),
            Action::Arange => self.arange(first, second, third)?.into(),
            Action::Len => self.len(first.item)?,
            Action::Gather => self.gather(first, second.expect("it is required"), third)?.into(),
            Action::Scatter => {
                let [index, src] = [second, third].map(|given| given.expect("it is required"));
                self.scatter([first, index, src], fourth, fifth, sixth)?.into()
            }
            Action::Repeat => {
                self.repeat(first, second.expect("it is required"), third, fourth)?.into()
            }
            Action::Reshape => self.reshape(first, second.expect("it is required"))?.into(),
            Action::Transpose => self.transpose(first, second)?.into(),
            Action::Concatenate => self.concatenate(first, second, false)?.into(),
            Action::Stack => self.concatenate(first, second, true)?.into(),
            Action::Pad => self.pad(first, second.expect("it is required"), third)?.into(),
            Action::Reinterpret => self.bitcast(first, second.expect("it is required"))?.into(),
            Action::Scan(kind) => self.scan(kind, first, second, third)?.into(),
            Action::Sort | Action::ArgSort => {
                let [values, positions] =
                    self.sort(first, second, flag(third, "descending", false)?, None)?;
                if let Action::Sort = builtin.action { values.into() } else { positions.into() }
            }
            Action::TopK => {
                let both = self.sort(first, third, flag(fourth, "largest", true)?, second)?;
                Item::Tuple(both.map(Item::from).into())
            }
            Action::Print => unreachable!("it takes any arguments"),
            Action::Each(function) => {
                let rest = [self.maybe_given(second)?, self.maybe_given(third)?];
                let first = self.given(first)?;
                self.pointwise(function, first, rest)?.into()
            }
        })
    }
}

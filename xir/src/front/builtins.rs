//! The built-in functions.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::operators::Addend;
use super::promotion::{arithmetic, floating};
use super::reductions::{Reduction, Request};
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise::{self, *};
use crate::ir::{Op, Site, Type, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use crate::syntax::ast::{Argument, Comparison};
use tilex_abi::{DType, Number};

pub struct Builtin {
    pub name: &'static str,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Maths(Elementwise),
    Rounding(Elementwise),
    Extreme(Elementwise),
    Magnitude,
    IsNan,
    Clamp,
    Where,
    Reduce(Reduction),
    Zeros,
    Full,
    Arange,
    Len,
    Gather,
    Scatter,
    Repeat,
}

macro_rules! builtins {
    ($($name:literal => $action:expr,)*) => {
        pub const ALL: &[Builtin] = { use Action::*; &[$(Builtin { name: $name, action: $action }),*] };
    };
}
builtins! {
    "sqrt" => Maths(Sqrt),
    "rsqrt" => Maths(Rsqrt),
    "exp" => Maths(Exp),
    "log" => Maths(Log),
    "tanh" => Maths(Tanh),
    "sigmoid" => Maths(Sigmoid),
    "erf" => Maths(Erf),
    "sin" => Maths(Sin),
    "cos" => Maths(Cos),
    "floor" => Rounding(Floor),
    "ceil" => Rounding(Ceil),
    "round" => Rounding(Round),
    "minimum" => Extreme(Minimum),
    "maximum" => Extreme(Maximum),
    "abs" => Magnitude,
    "isnan" => IsNan,
    "clamp" => Clamp,
    "where" => Where,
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
}

impl Builtin {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|builtin| builtin.name == name)
    }

    /// The parameters, and how many of them are required.
    fn parameters(&self) -> (&'static [&'static str], usize) {
        use Reduction::*;
        match self.action {
            Action::Extreme(_) => (&["a", "b"], 2),
            Action::Clamp => (&["x", "min", "max"], 1),
            Action::Where => (&["condition", "a", "b"], 3),
            Action::Reduce(Sum | Prod | Max | Min) => (&["x", "axis", "keepdims", "init"], 1),
            Action::Reduce(_) => (&["x", "axis", "keepdims"], 1),
            Action::Zeros => (&["shape", "dtype"], 1),
            Action::Full => (&["shape", "value", "dtype"], 2),
            Action::Arange => (&["start", "stop", "step"], 1),
            Action::Gather => (&["x", "index", "axis"], 2),
            Action::Scatter => (&["x", "index", "src", "axis", "reduce", "include_self"], 3),
            Action::Repeat => (&["x", "counts", "axis", "output_size"], 2),
            _ => (&["x"], 1),
        }
    }
}

/// An evaluated argument.
#[derive(Clone)]
pub struct Given<'m> {
    pub item: Item<'m>,
    pub site: Site,
}

/// The value of the argument `name`, which is a literal bool.
pub fn flag(given: Option<Given<'_>>, name: &str, default: bool) -> Result<bool> {
    given.map_or(Ok(default), |Given { item, site }| match item {
        Item::Operand(Operand::Weak(Number::Bool(flag))) => Ok(flag),
        _ => Err(Diagnostic::new(site, format!("`{name}` must be `True` or `False`"))),
    })
}

impl<'m> Elaborator<'m> {
    pub fn builtin(&mut self, builtin: &Builtin, arguments: &'m [Argument]) -> Result<Item<'m>> {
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
            if position < required || !matches!(item, Item::None) {
                given[position] = Some(Given { item, site: value.site });
            }
        }
        let [first, second, third, fourth, fifth, sixth] = given;
        let first = first.expect("every function requires an argument");
        Ok(match builtin.action {
            Action::Reduce(reduction) => {
                let operand = summand.unwrap_or(Addend::Plain(self.given(first)?));
                let (axis, keepdims) = (self.axis(second)?, flag(third, "keepdims", false)?);
                let init = self.maybe_given(fourth)?;
                self.reduction(Request { reduction, operand, axis, keepdims, init })?.into()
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
            action => {
                let rest = [self.maybe_given(second)?, self.maybe_given(third)?];
                let first = self.given(first)?;
                self.elementwise(action, first, rest)?.into()
            }
        })
    }

    fn elementwise(
        &mut self,
        action: Action,
        x: Operand,
        rest: [Option<Operand>; 2],
    ) -> Result<Operand> {
        let dtype = self.dtype(x);
        let extreme = |this: &mut Self, op, x, other: Option<Operand>| {
            other.map_or(Ok(x), |other| {
                this.compute(op, &[x, other], arithmetic(this.common(x, other)))
            })
        };
        match (action, rest) {
            (Action::Rounding(_), _) if !dtype.is_float() => Ok(x),
            (Action::Maths(op) | Action::Rounding(op), _) => {
                self.compute(op, &[x], floating(dtype))
            }
            (Action::Magnitude, _) => self.compute(Abs, &[x], arithmetic(dtype)),
            (Action::IsNan, _) => self.compare(Comparison::Ne, x, x),
            (Action::Extreme(op), [other, _]) => extreme(self, op, x, other),
            (Action::Clamp, [low, high]) => {
                let raised = extreme(self, Maximum, x, low)?;
                extreme(self, Minimum, raised, high)
            }
            (Action::Where, [Some(a), Some(b)]) => self.select(x, a, b),
            _ => unreachable!("the other functions are not element-wise"),
        }
    }

    pub fn given(&mut self, given: Given<'m>) -> Result<Operand> {
        self.at(given.site, |this| this.operand_of(given.item))
    }

    fn maybe_given(&mut self, given: Option<Given<'m>>) -> Result<Option<Operand>> {
        given.map(|given| self.given(given)).transpose()
    }

    pub fn given_integer(&mut self, given: Given<'m>, what: &str) -> Result<Value> {
        let operand = self.given(given.clone())?;
        self.at(given.site, |this| this.integer(operand, what))
    }

    fn given_dtype(&self, given: Option<Given<'m>>) -> Result<Option<DType>> {
        let dtype = |Given { item, site }| match item {
            Item::DType(dtype) => Ok(dtype),
            _ => Err(Diagnostic::new(site, format!("expected a dtype, found {}", item.describe()))
                .with_help("a shape of several axes goes in brackets: `zeros((M, N), f32)`")),
        };
        given.map(dtype).transpose()
    }

    fn axis(&self, given: Option<Given<'m>>) -> Result<Option<(i64, Site)>> {
        let axis = |Given { item, site }| match item {
            Item::Operand(Operand::Weak(Number::Int(axis))) => Ok((axis, site)),
            _ => Err(Diagnostic::new(site, "`axis` must be one integer literal")
                .with_help("leave it out to reduce everything, or reduce one axis at a time")),
        };
        given.map(axis).transpose()
    }

    fn new_shape(&mut self, Given { item, site }: Given<'m>) -> Result<Vec<Sym>> {
        let items = if let Item::Tuple(items) = item { items.to_vec() } else { vec![item] };
        self.at(site, |this| {
            this.check_rank(items.len())?;
            let length = |item| {
                let operand = this.operand_of(item)?;
                if let Operand::Weak(Number::Int(..0)) = operand {
                    return Err(this.error("a length cannot be negative"));
                }
                let count = this.integer(operand, "a length")?;
                this.new_length(this.facts().exact(count))
            };
            items.into_iter().map(length).collect()
        })
    }

    fn full(
        &mut self,
        shape: Given<'m>,
        value: Given<'m>,
        dtype: Option<Given<'m>>,
    ) -> Result<Value> {
        let (shape, site, operand) = (self.new_shape(shape)?, value.site, self.given(value)?);
        let dtype = self.given_dtype(dtype)?.unwrap_or(self.dtype(operand));
        let value = self.at(site, |this| this.convert(operand, dtype))?;
        self.fit(value, &shape)?.ok_or_else(|| {
            let (from, to) = (self.show_shape(self.shape(operand)), self.show_shape(&shape));
            Diagnostic::new(site, format!("a tile of shape {from} cannot fill the shape {to}"))
        })
    }

    fn arange(
        &mut self,
        first: Given<'m>,
        second: Option<Given<'m>>,
        step: Option<Given<'m>>,
    ) -> Result<Operand> {
        let what = "a bound of `arange`";
        let first = self.given_integer(first, what)?;
        let second = second.map(|second| self.given_integer(second, what)).transpose()?;
        let step = self.maybe_given(step)?.map(|step| self.nonzero_step(step)).transpose()?;
        let range = self.progression(second.and(Some(first)), second.unwrap_or(first), step);
        let length = self.new_length(range.count.clone())?;
        let positions = self.value(Op::Iota(length));
        self.element(&range, positions)
    }

    fn len(&mut self, item: Item<'m>) -> Result<Item<'m>> {
        if let Item::Tuple(items) = item {
            return Ok((items.len() as i64).into());
        }
        match self.shape_of(item)?.first() {
            Some(length) => Ok(self.size(length).into()),
            None => Err(self.error("a scalar has no length")),
        }
    }
}

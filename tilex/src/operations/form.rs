//! Which kernel an operation needs: an instance of one in `kernels/index.tile`.

use super::arguments::Arguments;
use super::causal;
use crate::values::Constant;
use crate::wording::list;
use crate::{Error, ErrorKind, Kernel, Options, Result, Source, library};
use tilex_abi::{DType, Number};
use tilex_runtime::Argument;
use tilex_xir::template::{self, Axis, Choice, Literal};

const REDUCTIONS: [&str; 5] = ["sum", "prod", "mean", "amax", "amin"];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Form {
    pub kernel: &'static str,
    /// How many axes come before the one that is worked along, and after it.
    pub outer: usize,
    pub inner: usize,
    pub repeats: Repeats,
    reduce: &'static str,
    include_self: bool,
    has_integer_alpha: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Tensor,
    Scalar,
    Fixed(i64),
}

impl Form {
    /// The form for one axis. `dtype` is that of `x`.
    pub fn new(arguments: &Arguments, dtype: DType) -> Result<Self> {
        let reduce = match arguments.get("reduce") {
            Argument::Word(word) => {
                REDUCTIONS.into_iter().find(|name| *name == word).ok_or_else(|| {
                    Error::new(
                        ErrorKind::Value,
                        format!("`reduce` is `{word}`; give one of {}", list(REDUCTIONS)),
                    )
                })?
            }
            _ => REDUCTIONS[0],
        };
        Ok(Self {
            kernel: arguments.operation(),
            outer: 0,
            inner: 0,
            repeats: Repeats::Tensor,
            reduce,
            include_self: arguments.flag("include_self", true)?,
            has_integer_alpha: arguments.has_parameter("alpha") && !dtype.is_float(),
        })
    }

    /// The form to explain or export: `[O, A, I]`, less what the `dim` that was set rules out.
    pub fn without_tensors(arguments: &Arguments, options: &Options) -> Result<Self> {
        let dtype = match options.setting("T").map(|setting| setting.0) {
            Some(Constant::DType(dtype)) => dtype.to_abi(),
            _ => DType::F32,
        };
        let default = (arguments.operation() == "softmax").then_some(-1);
        let dim = arguments.whole_number("dim")?.or(default);
        if arguments.whole_number("offset")?.is_some() {
            return Ok(Self { kernel: causal::BY_MATRIX, ..Self::new(arguments, dtype)? });
        }
        Ok(Self {
            outer: usize::from(dim != Some(0)),
            inner: usize::from(dim != Some(-1)),
            repeats: arguments.whole_number("repeats")?.map_or(Repeats::Tensor, Repeats::Fixed),
            ..Self::new(arguments, dtype)?
        })
    }

    pub fn kernel(self, options: Options) -> Result<Kernel> {
        let options = match self.repeats {
            Repeats::Fixed(count) => options.set("repeats", count),
            _ => options,
        };
        let is_along_rows = self.kernel != "softmax" || self.inner == 0;
        if let Some(plain) = library::plain(self.kernel).filter(|_| is_along_rows) {
            return Kernel::new(&plain, &options);
        }

        let has_variant = self.has_integer_alpha || self.repeats != Repeats::Tensor;
        let name = format!("{}{}", if has_variant { "_" } else { "" }, self.kernel);
        let source = Source::text(library::OPERATIONS.0, library::OPERATIONS.1).select(&name);
        let (module, position) = (source.module()?, source.choose()?);
        let Some(template) = &module.kernels()[position].template else {
            return Kernel::new(&source, &options);
        };
        let instance = Vec::from_iter(
            (template.signature.parameters.iter().zip(&template.forms))
                .map(|(parameter, form)| self.choice(&parameter.name, form)),
        );
        let mut declared = source.instantiate(position, &instance, &mut [])?;
        declared.signature.name = self.kernel.into();
        Kernel::declared(&source, position, declared, &options)
    }

    /// It works along the dim `A`, or `K` in an index. Those before are `O` and those after `I`, or `P` and `Q`
    /// in an index that may be shorter.
    fn choice(self, parameter: &str, form: &template::Form) -> Choice {
        let number = |number| Choice::Literal(Literal::Number(number));
        let letters = match (parameter, self.kernel) {
            _ if *form == template::Form::Plain => return Choice::Open,
            ("dim", _) => return number(Number::Int(self.outer as i64)),
            ("include_self", _) => return number(Number::Bool(self.include_self)),
            ("reduce", _) => return Choice::Literal(Literal::Word(self.reduce.into())),
            ("index" | "src", _) | ("y", "gather") => "PKQ",
            ("source", _) | ("y", "index_select" | "repeat_interleave") => "OKI",
            ("y", "argmax" | "argmin") => "OI",
            _ => "OAI",
        };
        let axes = |letter: char| {
            let count = match letter {
                'O' | 'P' => self.outer,
                'I' | 'Q' => self.inner,
                _ => 1,
            };
            (0..count).map(move |axis| {
                Axis::Named(if count == 1 { letter.into() } else { format!("{letter}{axis}") })
            })
        };
        Choice::Axes(letters.chars().flat_map(axes).collect())
    }
}

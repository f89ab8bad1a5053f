//! Which kernel an operation needs, and its source.

use super::arguments::Arguments;
use super::causal;
use crate::values::Constant;
use crate::wording::list;
use crate::{Error, ErrorKind, Options, Result, Source, library};
use tilex_abi::DType;
use tilex_runtime::Argument;

/// The values of `reduce`, each with the tile language's word for it.
pub const REDUCTIONS: [(&str, &str); 5] =
    [("sum", "sum"), ("prod", "prod"), ("mean", "mean"), ("amax", "max"), ("amin", "min")];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Form {
    pub kernel: &'static str,
    /// How many axes come before the one that is worked along, and after it.
    pub outer: usize,
    pub inner: usize,
    pub repeats: Repeats,
    reduce: &'static str,
    include_self: bool,
    alpha: DType,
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
                REDUCTIONS.iter().find(|(name, _)| *name == word).ok_or_else(|| {
                    let names = list(REDUCTIONS.map(|(name, _)| name));
                    Error::new(
                        ErrorKind::Value,
                        format!("`reduce` is `{word}`; give one of {names}"),
                    )
                })?
            }
            _ => &REDUCTIONS[0],
        };
        Ok(Self {
            kernel: arguments.operation(),
            outer: 0,
            inner: 0,
            repeats: Repeats::Tensor,
            reduce: reduce.1,
            include_self: arguments.flag("include_self", true)?,
            alpha: match dtype {
                _ if !arguments.has_parameter("alpha") => DType::F32,
                DType::F16 | DType::BF16 => DType::F32,
                _ => dtype,
            },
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

    pub fn settings(self, options: Options) -> Options {
        match self.repeats {
            Repeats::Fixed(count) => options.set("repeats", count),
            _ => options,
        }
    }

    pub fn source(self) -> Source {
        let is_along_rows = self.kernel != "softmax" || self.inner == 0;
        if let Some(plain) = library::plain(self.kernel).filter(|_| is_along_rows) {
            return plain;
        }
        // The other lines stay empty, so that a message points into the file as it is.
        let (heading, mut is_wanted) = (format!("def {}(", self.kernel), false);
        let lines = library::OPERATIONS.1.lines().map(|line| {
            is_wanted = line.starts_with(&heading) || is_wanted && line.starts_with(' ');
            if is_wanted { self.fill_in(line) + "\n" } else { "\n".into() }
        });
        Source::text(library::OPERATIONS.0, &lines.collect::<String>())
    }

    fn fill_in(self, line: &str) -> String {
        let repeats = if self.repeats == Repeats::Tensor { "J[A]" } else { "i64" };
        let include_self = if self.include_self { "True" } else { "False" };
        let line = line
            .replace("axis=1", &format!("axis={}", self.outer))
            .replace("repeats: J[A]", &format!("repeats: {repeats}"))
            .replace("alpha: f32", &format!("alpha: {}", self.alpha))
            .replace(
                r#""sum", include_self=True"#,
                &format!(r#""{}", include_self={include_self}"#, self.reduce),
            );
        let axes = |name: &str| {
            let count = match name {
                "O" | "P" => self.outer,
                "I" | "Q" => self.inner,
                _ => 1,
            };
            let numbered = |axis| if count == 1 { name.into() } else { format!("{name}{axis}") };
            (0..count).map(numbered).collect::<Vec<String>>()
        };
        let expand = |piece: &str| match piece.split_once(']') {
            Some((shape, rest)) => format!("{}]{rest}", list(shape.split(", ").flat_map(axes))),
            None => piece.into(),
        };
        line.split('[').map(expand).collect::<Vec<_>>().join("[")
    }
}

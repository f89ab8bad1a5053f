//! What a name can be given: in a call, or once and for all in the options.

use crate::{DType, Error, ErrorKind, Tensor, View};
use std::fmt;
use std::str::FromStr;
use tilex_abi::Number;
use tilex_runtime::{self as runtime, with_default_floats};

/// What a [`Call`](crate::Call) takes: a [`View`], a `&`[`Tensor`], a number, a `bool`, a pair of integers, or a
/// word such as `"amax"`. The default leaves the parameter out, as Python's `None` does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Argument<'a>(pub(crate) runtime::Argument<'a>);

/// What [`Options::set`](crate::Options::set) takes: a [`DType`], a number or a `bool`. It parses
/// from text such as `bf16`, `4096`, `1e-6` or `True`, and from a word such as `amax`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting(pub(crate) Constant);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Constant {
    Number(Number),
    DType(DType),
    Word(Word),
}

/// Held in place, so that a setting is `Copy`.
pub(crate) type Word = arrayvec::ArrayString<64>;

impl<'a> From<View<'a>> for Argument<'a> {
    #[inline]
    fn from(view: View<'a>) -> Self {
        Self(view.0.into())
    }
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

impl<'a> From<&'a str> for Argument<'a> {
    #[inline]
    fn from(word: &'a str) -> Self {
        Self(runtime::Argument::Word(word))
    }
}

impl From<[i64; 2]> for Argument<'_> {
    #[inline]
    fn from(pair: [i64; 2]) -> Self {
        Self(runtime::Argument::Pair(pair))
    }
}

impl From<DType> for Setting {
    fn from(dtype: DType) -> Self {
        Self(Constant::DType(dtype))
    }
}

macro_rules! numbers {
    ($($($type:ty),* => $convert:expr;)*) => {$($(
        impl From<$type> for Argument<'_> {
            #[inline]
            fn from(value: $type) -> Self {
                Self(runtime::Argument::Number($convert(value)))
            }
        }

        impl From<$type> for Setting {
            fn from(value: $type) -> Self {
                Self(Constant::Number($convert(value)))
            }
        }
    )*)*};
}

numbers! {
    bool => Number::Bool;
    i32, u32 => |value| Number::Int(i64::from(value));
    i64 => Number::Int;
    u64 => Number::from;
    usize => |value| Number::from(value as u64);
    f32 => |value| Number::Float(with_default_floats(|| f64::from(value)));
    f64 => Number::Float;
}

/// Two integers with a comma between them, or one that stands for both.
pub(crate) fn pair(text: &str) -> Option<[i64; 2]> {
    let text = text.trim().trim_start_matches(['(', '[']).trim_end_matches([')', ']']);
    let (first, second) = text.split_once(',').unwrap_or((text, text));
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let setting = match text.trim() {
            "True" | "true" => Some(true.into()),
            "False" | "false" => Some(false.into()),
            text => (text.parse::<i64>().map(Self::from).ok())
                .or_else(|| text.parse::<u64>().map(Self::from).ok())
                .or_else(|| with_default_floats(|| text.parse::<f64>()).map(Self::from).ok())
                .or_else(|| text.parse::<DType>().map(Self::from).ok())
                .or_else(|| {
                    let is_word = !text.is_empty()
                        && text.chars().all(|each| each.is_alphanumeric() || each == '_')
                        || pair(text).is_some();
                    Word::from(text).ok().filter(|_| is_word).map(|word| Self(Constant::Word(word)))
                }),
        };
        setting.ok_or_else(|| {
            let dtypes = crate::wording::list(tilex_abi::DType::ALL);
            let message =
                format!("`{text}` is not a number, True, False, a word or a dtype ({dtypes})");
            Error::new(ErrorKind::Value, message)
        })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Constant::Number(number) => number.fmt(f),
            Constant::DType(dtype) => dtype.fmt(f),
            Constant::Word(word) => word.fmt(f),
        }
    }
}

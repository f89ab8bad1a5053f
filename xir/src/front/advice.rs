//! What to write in place of a name that Python, NumPy, PyTorch or C has.

use tilex_abi::DType;

/// For a function or a constant that the language lacks.
pub fn for_name(name: &str) -> Option<String> {
    let advice = match name {
        "range" | "parallel" => "it can only follow `in`; for a tile of integers, use `arange`",
        "pow" | "power" | "square" => "write `x ** y`",
        "clip" => "write `clamp(x, low, high)`",
        "relu" => "write `maximum(x, 0)`",
        "sgn" | "copysign" | "signbit" => "for the sign of `x`, write `sign(x)`",
        "fix" => "write `trunc(x)`",
        "rint" => "write `round(x)`",
        "fabs" => "write `abs(x)`",
        "amax" | "amin" | "fmax" | "fmin" => {
            "`max` and `min` reduce a tile; `maximum` and `minimum` compare two"
        }
        "log10" => "write `log(x) / log(10)`",
        "tan" => "write `sin(x) / cos(x)`",
        "dot" | "vdot" | "inner" => {
            "write `sum(a * b)`; widen integers first, as in `sum(i32(a) * i32(b))`, or they wrap"
        }
        "ones" => "write `full(shape, 1, dtype)`",
        "empty" | "zeros_like" | "empty_like" => "write `zeros(x.shape, x.dtype)`",
        "take" | "take_along_axis" | "index_select" => "write `gather(x, index, axis=...)`",
        "scatter_add" | "scatter_reduce" | "index_add" | "index_copy" | "put_along_axis" => {
            "write `scatter(x, index, src, axis=..., reduce=...)`"
        }
        "repeat_interleave" => "write `repeat(x, counts, axis=...)`",
        "cat" | "concat" | "hstack" | "vstack" => "write `concatenate((a, b), axis=...)`",
        "permute" | "swapaxes" | "moveaxis" => "write `transpose(x, axes)`",
        "flatten" | "ravel" | "view" | "squeeze" | "unsqueeze" | "expand_dims" => {
            "write `reshape(x, shape)`"
        }
        "rand" | "uniform" => "write `random(seed, position)`",
        "pi" => "define a constant: `PI = 3.141592653589793`",
        "sorted" | "median" => "write `sort(x, axis=...)`",
        "cummax" | "cummin" => "carry the running value round a `range` loop",
        // Each of these is a letter or two from a built-in that computes something else.
        "sinh" | "cosh" | "sinc" | "asin" | "acos" | "atan" | "atanh" | "arcsin" | "arccos"
        | "arctan" | "arctanh" | "cbrt" | "erfc" | "erfinv" | "expit" | "logit" | "frexp"
        | "ldexp" | "nanmax" | "nanmin" | "nansum" | "isneg" => {
            "the language has no such function; write it as a helper"
        }
        _ => return for_dtype(name),
    };
    Some(advice.into())
}

/// For a name that spells a dtype elsewhere, such as `float16`, `int8_t`, `FP32` or `double`.
pub fn for_dtype(name: &str) -> Option<String> {
    let ours = |name: &str| Some(format!("write `{name}`"));
    let lacking = || {
        let all: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        Some(format!("the language has no such dtype; it has {}", all.join(", ")))
    };
    match name {
        "float" | "single" => return Some("write `f32` or `f64`".into()),
        "int" | "Int" | "int_" | "intc" | "uint" | "ulong" => {
            return Some("write `i64` or `i32`".into());
        }
        "half" | "Half" => return ours("f16"),
        "bfloat" => return ours("bf16"),
        "double" | "Double" | "float_" | "longdouble" => return ours("f64"),
        "short" => return ours("i16"),
        "long" | "Long" | "longlong" | "intp" | "size_t" => return ours("i64"),
        "char" | "byte" | "uchar" | "ubyte" => return Some("write `i8` or `u8`".into()),
        "bool_" | "boolean" | "Bool" => return ours("bool"),
        "complex" | "cfloat" | "cdouble" | "chalf" => return lacking(),
        "e4m3" | "float8_e4m3fn" | "fp8e4m3" => return ours("f8e4m3"),
        "e5m2" | "float8_e5m2" | "fp8e5m2" => return ours("f8e5m2"),
        "nf4" | "i4" | "u4" | "mxfp4" | "mxfp8" => return lacking(),
        _ => {}
    }
    let name = name.to_ascii_lowercase();
    let (family, rest) = name.split_at(name.find(|each: char| each.is_ascii_digit())?);
    let (bits, suffix) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let prefix = match family {
        "f" | "fp" | "float" => "f",
        "bf" | "bfloat" => "bf",
        "i" | "s" | "int" | "sint" => "i",
        "u" | "ui" | "uint" => "u",
        "c" | "complex" | "qint" | "quint" | "tf" => "",
        _ => return None,
    };
    // `I1` and `U2` are likelier to be numbered variables.
    if family.len() == 1 && !matches!(bits, "8" | "16" | "32" | "64" | "128") {
        return None;
    }
    match DType::from_name(&format!("{prefix}{bits}")).filter(|_| matches!(suffix, "" | "_t")) {
        Some(dtype) => ours(dtype.name()),
        None => lacking(),
    }
}

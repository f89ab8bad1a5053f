//! Plain f64 programs for the kernels of the built-in experiments, from their textbook formulas.

use super::{Expected, system};
use crate::elements::elements;
use crate::experiment::Case;
use std::f64::consts::{PI, SQRT_2};
use tilex_abi::Scalar;

/// The one output of a kernel that has a reference.
pub fn expect(case: &Case, inputs: &[Vec<u8>]) -> Option<Expected> {
    let is_permuted = case.tensors.iter().any(|tensor| tensor.order.is_some());
    if is_permuted || !case.source.is_built_in || !case.tensors[0].dtype.is_float() {
        return None;
    }
    let name = case.source.kernel.as_str();
    let values: Vec<Vec<f64>> = (case.tensors.iter().zip(inputs))
        .map(|(tensor, bytes)| elements(bytes, tensor.dtype).map(Scalar::as_f64).collect())
        .collect();
    let output = case.tensors.last()?;
    let shape = &case.tensors[0].shape;
    let eps = case.scalars.iter().flatten().next().map_or(0.0, |eps| eps.as_f64());
    let result = on_rows(name, &values, shape, eps)
        .or_else(|| by_index(name, &values, shape, &output.shape))?;
    Some(match output.dtype.is_float() {
        true => Expected::Floats(result),
        false => Expected::Integers(result.into_iter().map(|value| value as i64).collect()),
    })
}

fn on_rows(name: &str, tensors: &[Vec<f64>], shape: &[usize], eps: f64) -> Option<Vec<f64>> {
    let (x, u, n) = (&tensors[0], tensors.get(1)?, *shape.last()?);
    let rows = |each: &dyn Fn(usize, &[f64]) -> Vec<f64>| -> Vec<f64> {
        x.chunks(n).enumerate().flat_map(|(r, row)| each(r, row)).collect()
    };
    let pairs = |each: fn(f64, f64) -> f64| -> Vec<f64> {
        x.iter().zip(u.iter().cycle()).map(|(&x, &u)| each(x, u)).collect()
    };
    Some(match name {
        "rmsnorm" => rows(&|_, row| {
            let root = (squares(row) / n as f64 + eps).sqrt();
            (0..n).map(|i| row[i] / root * u[i]).collect()
        }),
        "layernorm" => rows(&|_, row| {
            let normal = standardise(row, eps);
            (0..n).map(|i| normal[i] * u[i] + tensors[2][i]).collect()
        }),
        "softmax" => rows(&|_, row| softmax(row)),
        "causal_softmax" => rows(&|r, row| {
            let mut kept = softmax(&row[..=r % n]);
            kept.resize(n, 0.0);
            kept
        }),
        "swiglu" => pairs(|x, u| x / (1.0 + (-x).exp()) * u),
        "gelu_residual" => pairs(|x, u| {
            0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) + u
        }),
        "rope" => rows(&|r, row| {
            let half = n / 2;
            let (c, s) = (&u[r * half..], &tensors[2][r * half..]);
            let first = (0..half).map(|i| row[i] * c[i] - row[half + i] * s[i]);
            first.chain((0..half).map(|i| row[i] * s[i] + row[half + i] * c[i])).collect()
        }),
        "group_norm" => {
            let normal = x.chunks(shape[2] * n).flat_map(|group| standardise(group, eps));
            let channel = |at: usize| at / n % u.len();
            normal.enumerate().map(|(at, v)| v * u[channel(at)] + tensors[2][channel(at)]).collect()
        }
        "l2_normalise" => rows(&|_, row| {
            let length = squares(row).sqrt().max(1e-12);
            row.iter().map(|value| value / length).collect()
        }),
        "cross_entropy" => {
            rows(&|r, row| vec![-softmax(row)[u[r].rem_euclid(n as f64) as usize].ln()])
        }
        "geglu" => pairs(|x, u| 0.5 * x * (1.0 + system::erf(x / SQRT_2)) * u),
        "column_variance" => {
            let column = |j: usize| x[j..].iter().step_by(n).copied().collect::<Vec<_>>();
            (0..n).map(|j| moments(&column(j)).1).collect()
        }
        "bias_relu6" => pairs(|x, bias| (x + bias).clamp(0.0, 6.0)),
        "lengths" => rows(&|_, row| vec![squares(row).sqrt()]),
        "best_token" => rows(&|_, row| {
            vec![(0..n).fold(0, |best, i| if row[i] > row[best] { i } else { best }) as f64]
        }),
        _ => return None,
    })
}

/// Operations along the middle axis of `[outer, axis, inner]`.
fn by_index(name: &str, tensors: &[Vec<f64>], shape: &[usize], out: &[usize]) -> Option<Vec<f64>> {
    let (x, index) = (&tensors[0], tensors.get(1)?);
    let wrapped = |at: usize, length: usize| (index[at] as i64).rem_euclid(length as i64) as usize;
    if name == "take_flat" {
        return Some((0..index.len()).map(|at| x[wrapped(at, x.len())]).collect());
    }
    let &[outer, axis, inner] = shape else { return None };
    // For each position of an `[outer, count, inner]` tensor, the position in `x` that goes with it.
    let places = |count: usize| {
        (0..outer * count * inner).map(move |at| {
            let (o, k, i) = (at / inner / count, at / inner % count, at % inner);
            let along = match name {
                "repeat_twice" => k / 2,
                "select_rows" | "add_rows" => wrapped(k, axis),
                _ => wrapped(at, axis),
            };
            (o * axis + along) * inner + i
        })
    };
    match name {
        "gather_elements" | "select_rows" | "repeat_twice" => {
            Some(places(out[1]).map(|place| x[place]).collect())
        }
        "add_elements" | "add_rows" => {
            let (mut y, source) = (x.clone(), &tensors[2]);
            let count = source.len() / (outer * inner);
            places(count).zip(source).for_each(|(place, value)| y[place] += value);
            Some(y)
        }
        _ => None,
    }
}

fn squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

/// The mean and the variance.
fn moments(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

fn standardise(values: &[f64], eps: f64) -> Vec<f64> {
    let (mean, variance) = moments(values);
    values.iter().map(|value| (value - mean) / (variance + eps).sqrt()).collect()
}

fn softmax(values: &[f64]) -> Vec<f64> {
    let peak = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let powers: Vec<_> = values.iter().map(|value| (value - peak).exp()).collect();
    let total: f64 = powers.iter().sum();
    powers.into_iter().map(|power| power / total).collect()
}

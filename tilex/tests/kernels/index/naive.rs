//! The index operations as loops over coordinates. A 0-d tensor counts as having one axis.

use crate::support::Array;
use tilex::DType;

pub fn axes(array: &Array) -> Vec<usize> {
    if array.shape.is_empty() { vec![1] } else { array.shape.clone() }
}

pub fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// In row-major order.
fn coordinates(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |all, &size| {
        all.iter().flat_map(|at| (0..size).map(move |last| [&at[..], &[last]].concat())).collect()
    })
}

fn position(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |position, (size, at)| position * size + at)
}

/// For each element of a tensor of `shape`, the position in `x` that `index` sends it to.
pub fn places(x: &Array, axis: usize, index: &Array, shape: &[usize]) -> Vec<usize> {
    let (sizes, is_shared) = (axes(x), axes(index).len() < shape.len());
    let place = |(own, at): (usize, &Vec<usize>)| {
        let named = index.value(if is_shared { at[axis] } else { own }) as i64;
        position(&sizes, &resized(at, axis, named.rem_euclid(sizes[axis] as i64) as usize))
    };
    coordinates(shape).iter().enumerate().map(place).collect()
}

pub fn pick(x: &Array, places: &[usize], shape: &[usize]) -> Array {
    Array::from_bits(x.dtype, shape, places.iter().map(|&place| x.bits(place)))
}

pub fn put(x: &Array, places: &[usize], src: &Array) -> Array {
    let mut bits = Vec::from_iter((0..x.len()).map(|at| x.bits(at)));
    places.iter().enumerate().for_each(|(from, &to)| bits[to] = src.bits(from));
    Array::from_bits(x.dtype, &x.shape, bits)
}

pub fn combine(x: &Array, places: &[usize], src: &[f64], reduce: &str, with_self: bool) -> Array {
    let mut lists = vec![Vec::new(); x.len()];
    places.iter().zip(src).for_each(|(&to, &value)| lists[to].push(value));
    let bits = lists.into_iter().enumerate().map(|(at, mut list)| {
        if with_self || list.is_empty() {
            list.insert(0, x.value(at));
        }
        match x.dtype {
            DType::F64 => Array::new(x.dtype, &[], [fold(&list, reduce, |value| value)]).bits(0),
            DType::F32 | DType::F16 | DType::BF16 => {
                Array::new(x.dtype, &[], [fold(&list, reduce, |value| (value as f32).into())])
                    .bits(0)
            }
            DType::Bool => u64::from(fold(&list, reduce, |value| value).floor() != 0.0),
            _ if reduce == "prod" => {
                list.iter().fold(1u64, |a, &b| a.wrapping_mul(b as i64 as u64))
            }
            _ => fold(&list, reduce, |value| value).floor() as i64 as u64,
        }
    });
    Array::from_bits(x.dtype, &x.shape, bits)
}

/// `round` is applied after each step.
fn fold(list: &[f64], reduce: &str, round: fn(f64) -> f64) -> f64 {
    let step = |a: f64, b: f64| match reduce {
        "sum" | "mean" => round(a + b),
        "prod" => round(a * b),
        "amax" => a.max(b),
        _ => a.min(b),
    };
    let total = list.iter().copied().reduce(step).unwrap();
    if reduce == "mean" { round(total / list.len() as f64) } else { total }
}

pub fn repeat(x: &Array, axis: usize, counts: &[usize]) -> Array {
    let sources = counts.iter().enumerate().flat_map(|(source, &count)| vec![source as f64; count]);
    let index = Array::new(DType::I64, &[counts.iter().sum()], sources);
    let shape = resized(&axes(x), axis, index.len());
    pick(x, &places(x, axis, &index, &shape), &shape)
}

/// Each run along `axis`, in the row-major order of the other axes, as positions in `x`.
pub fn runs(x: &Array, axis: usize) -> Vec<Vec<usize>> {
    let shape = axes(x);
    let run = |at: &Vec<usize>| {
        (0..shape[axis]).map(|along| position(&shape, &resized(at, axis, along))).collect()
    };
    coordinates(&resized(&shape, axis, 1)).iter().map(run).collect()
}

/// The first NaN, else the first of the greatest values times `sign`.
pub fn locate(x: &Array, run: &[usize], sign: f64) -> f64 {
    let values = Vec::from_iter(run.iter().map(|&at| sign * x.value(at)));
    let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let first_nan = values.iter().position(|value| value.is_nan());
    first_nan.or(values.iter().position(|&value| value == most)).unwrap() as f64
}

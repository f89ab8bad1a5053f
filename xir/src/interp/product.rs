//! Matrix products, one sum at a time.

use super::Error;
use super::tile::{Tile, View, temporary_bytes, write};
use crate::ir::Product;
use std::rc::Rc;
use tilex_abi::{DType, Scalar};

pub(super) fn product(left: &Tile, right: &Tile) -> Result<Tile, Error> {
    match left.dtype {
        DType::F32 => in_type(
            left,
            right,
            |x| x.as_f64() as f32,
            f32::mul_add,
            |a, b| a + b,
            |x| x.to_bits().into(),
        ),
        DType::F64 => {
            in_type(left, right, Scalar::as_f64, f64::mul_add, |a, b| a + b, f64::to_bits)
        }
        _ => {
            let step = |a: i64, b, sum| a.wrapping_mul(b).wrapping_add(sum);
            in_type(left, right, Scalar::as_i64, step, i64::wrapping_add, |x| x as u64)
        }
    }
}

fn in_type<T: Copy + Default>(
    left: &Tile,
    right: &Tile,
    read: fn(Scalar) -> T,
    step: impl Fn(T, T, T) -> T,
    add: impl Fn(T, T) -> T,
    bits: fn(T) -> u64,
) -> Result<Tile, Error> {
    let (dtype, mut shape) = (left.dtype, left.view.shape.clone());
    let last = shape.len() - 1;
    let (rows, depth, columns) = (shape[last - 1], shape[last], right.view.shape[last - 1]);
    shape[last] = columns;
    let mut bytes = vec![0; temporary_bytes(dtype, &shape)?];
    let count = bytes.len() / dtype.size();
    let elements = |tile: &Tile| {
        temporary_bytes(dtype, &tile.view.shape).map(|_| Vec::from_iter(tile.elements().map(read)))
    };
    if count > 0 {
        let (left, right) = (elements(left)?, elements(right)?);
        for at in 0..count {
            let (row, column) = (at / columns, at / columns / rows * columns + at % columns);
            let [a, b] = [(&left, row), (&right, column)]
                .map(|(all, line)| all[line * depth..][..depth].chunks(Product::BLOCK));
            let total = a.zip(b).fold(T::default(), |total, (a, b)| {
                let mut p = [T::default(); Product::STRIPES];
                for (k, (&a, &b)) in a.iter().zip(b).enumerate() {
                    p[k % p.len()] = step(a, b, p[k % p.len()]);
                }
                let [low, high] =
                    [0, 4].map(|at| add(add(p[at], p[at + 1]), add(p[at + 2], p[at + 3])));
                add(total, add(low, high))
            });
            write(&mut bytes, at as isize, Scalar::from_bits(dtype, bits(total)));
        }
    }
    Ok(Tile { dtype, bytes: Rc::new(bytes), view: View::dense(&shape) })
}

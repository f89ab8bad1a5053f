//! Overlap is judged exactly, and inputs that overlap an output are read as they were.
#![allow(unsafe_code)]

use crate::support::{assert_fails, offsets, signature, with_launch};
use std::cell::Cell;
use std::collections::HashSet;
use tilex_abi::{Bindings, DType};
use tilex_runtime::{Call, Category, Error, Tensor, View};

const TWO_OUTPUTS: &str = "p: Out T[*A]; q: Out U[*B]";

#[test]
fn outputs_are_refused_exactly_when_they_share_a_byte() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut buffer = Tensor::zeros(DType::U8, &[4096]).unwrap();
    let base = buffer.view_mut().unwrap().as_ptr();
    let mut verdicts = [0; 2];
    for _ in 0..20_000 {
        let mut bytes = Vec::new();
        let arguments = [(); 2].map(|()| {
            let dtype = *random.choice(&[DType::U8, DType::I16, DType::F32]).unwrap();
            let shape: Vec<usize> = (0..random.usize(..4)).map(|_| random.usize(1..5)).collect();
            let strides: Vec<isize> = shape.iter().map(|_| random.isize(-20..21)).collect();
            let size = dtype.size() as isize;
            let first = 2048 / size + random.isize(0..12);
            for element in offsets(first, &shape, &strides) {
                bytes.extend(element * size..(element + 1) * size);
            }
            // SAFETY: no element is more than 768 bytes from the middle of the buffer.
            let view = unsafe {
                View::from_raw(base.offset(first * size), dtype, &shape, Some(&strides), true)
            };
            view.unwrap().into()
        });
        let overlaps = bytes.iter().collect::<HashSet<_>>().len() < bytes.len();
        let result = with_launch(TWO_OUTPUTS, &arguments, |_| ());
        assert_eq!(matches!(result, Err(Error::Overlap(_))), overlaps, "{arguments:?}");
        assert_eq!(result.is_err(), overlaps);
        verdicts[usize::from(overlaps)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 4000), "{verdicts:?}");
}

#[test]
fn slices_of_a_large_fused_tensor_are_told_apart() {
    let (tokens, row) = (8192, 48 * 128);
    let mut fused = Tensor::zeros(DType::BF16, &[tokens, row]).unwrap();
    let fused = fused.view_mut().unwrap();
    let slice = |first, heads, width, step| {
        fused.restride(first, &[tokens, heads, width], &[row as isize, 128, step]).unwrap().into()
    };
    let launch = |p, q| with_launch(TWO_OUTPUTS, &[p, q], |_| ());
    launch(slice(0, 32, 128, 1), slice(32 * 128, 8, 128, 1)).unwrap();
    launch(slice(0, 48, 64, 1), slice(64, 48, 64, 1)).unwrap();
    launch(slice(0, 48, 64, 2), slice(1, 48, 64, 2)).unwrap();
    let one_too_far = launch(slice(0, 32, 128, 1), slice(32 * 128 - 1, 8, 128, 1));
    assert_fails(one_too_far, Category::Value, "the outputs `p` and `q` overlap");
    let repeated = launch(slice(0, 32, 128, 0), slice(32 * 128, 8, 128, 1));
    assert_fails(repeated, Category::Value, "strides [6144, 128, 0], so it overlaps itself");
}

#[test]
fn an_input_stays_in_place_only_if_it_is_the_output_and_that_is_allowed() {
    let signature = signature("x: i32[N]; y: Out i32[N]");
    let bindings = Bindings::open(&signature);
    for (first, stride, allowed, stays, copied) in [
        (0, 1, true, true, false),
        (0, 1, false, false, true),
        (1, 1, true, false, true),
        (3, -1, true, false, true),
        (2, 0, true, false, true),
        (4, 1, true, false, false),
    ] {
        let cells: Vec<Cell<i32>> = (1..9).map(Cell::new).collect();
        let all = View::from_cells(&cells, &[8]).unwrap();
        let (x, y) =
            (all.restride(first, &[4], &[stride]).unwrap(), all.restride(0, &[4], &[1]).unwrap());
        let before = x.to_vec::<i32>().unwrap();
        let arguments = [x.into(), y.into()];
        let call = Call::check(&signature, &bindings, &arguments, &[]).unwrap();
        let launch = call.prepare(|input, output| (input, output) == (0, 1) && allowed).unwrap();
        assert_eq!(launch.addressing().in_place[..] == [(0, 1)], stays);
        assert_eq!(launch.slots()[0] as usize != x.as_ptr().addr(), copied);
        y.write_bytes(&[0; 16]).unwrap();
        assert_eq!(launch.tensor(0).unwrap().to_vec::<i32>().unwrap() == before, !stays);
    }
}

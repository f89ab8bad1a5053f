//! Views stay inside their buffers, and copies follow their strides.

use crate::support::{assert_fails, offsets};
use std::cell::Cell;
use tilex_abi::DType;
use tilex_runtime::{Category, Tensor, View};

#[test]
fn new_strides_are_accepted_exactly_when_in_bounds_and_copies_follow_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..5000 {
        let cells: Vec<Cell<i16>> = (0..40).map(Cell::new).collect();
        let shape: Vec<usize> = (0..random.usize(..4)).map(|_| random.usize(..5)).collect();
        let strides: Vec<isize> = shape.iter().map(|_| random.isize(-6..7)).collect();
        let first = random.usize(..42);
        let expected = offsets(first as isize, &shape, &strides);
        let view = View::from_cells(&cells, &[40]).unwrap().restride(first, &shape, &strides);
        assert_eq!(view.is_ok(), expected.iter().all(|offset| (0..40).contains(offset)));
        let Ok(view) = view else { continue };
        accepted += 1;

        let expected: Vec<i16> = expected.iter().map(|&offset| offset as i16).collect();
        assert_eq!(view.to_vec::<i16>().unwrap(), expected);
        assert_eq!(view.to_tensor().unwrap().as_slice::<i16>().unwrap(), expected);
        let inverted: Vec<u8> = view.to_bytes().unwrap().iter().map(|byte| !byte).collect();
        view.write_bytes(&inverted).unwrap();
        for (index, cell) in (0..).zip(&cells) {
            assert_eq!(cell.get(), if expected.contains(&index) { !index } else { index });
        }
    }
    assert!(accepted > 2000);
}

#[test]
fn bad_views_are_refused() {
    let data = [0f32; 6];
    let view = View::new(&data, &[2, 3]).unwrap();
    assert_fails(View::new(&data, &[7]), Category::Value, "7 elements, but the data has 6");
    assert_fails(View::new(&data[..1], &[1; 9]), Category::Value, "9 axes, past the limit of 8");
    assert_fails(view.restride(0, &[2], &[]), Category::Value, "one stride for each axis");
    assert_fails(view.restride(0, &[3], &[isize::MIN]), Category::Value, "end of memory");
    assert_fails(view.restride(usize::MAX, &[2], &[1]), Category::Value, "reaches outside");
    let gappy = view.restride(0, &[3], &[2]).unwrap();
    assert_fails(gappy.restride(1, &[1], &[1]), Category::Value, "only a row-major view");
    assert_fails(view.broadcast_to(&[4, 3]), Category::Value, "does not broadcast");
    assert_fails(view.write_bytes(&[0; 24]), Category::Value, "read-only");
    assert_fails(view.to_vec::<i32>(), Category::Type, "f32, not i32");
}

#[test]
#[allow(unsafe_code)]
fn foreign_memory_must_be_aligned() {
    let mut data = [1i32, 2, 3];
    let first = data.as_mut_ptr().cast::<u8>();
    // SAFETY: both views lie within `data`, which nothing else uses meanwhile.
    let [reversed, unaligned] = [8, 5].map(|offset| unsafe {
        View::from_raw(first.add(offset), DType::I32, &[2], Some(&[-1]), false)
    });
    assert_eq!(reversed.unwrap().to_vec::<i32>().unwrap(), [3, 2]);
    assert_fails(unaligned, Category::Value, "aligned to 4 bytes");
}

#[test]
fn a_rust_bool_only_ever_receives_zero_or_one() {
    let mut flags = [false; 3];
    let view = View::new_mut(&mut flags, &[3]).unwrap();
    view.write_bytes(&[2, 0, 255]).unwrap();
    assert_eq!(view.to_bytes().unwrap(), [1, 0, 1]);
}

#[test]
fn a_tensor_past_two_gibibytes_is_aligned_and_zero() {
    let mut tensor = Tensor::zeros(DType::U8, &[262_144, 8960]).unwrap();
    let view = tensor.view_mut().unwrap();
    assert_eq!(view.as_ptr().addr() % 64, 0);
    let last_row = view.restride(262_143 * 8960, &[8960], &[1]).unwrap();
    assert_eq!(last_row.to_bytes().unwrap(), [0; 8960]);
}

#[test]
fn an_impossible_allocation_is_an_error() {
    assert_fails(Tensor::zeros(DType::F64, &[1 << 40, 1 << 40]), Category::Memory, "too large");
    assert_fails(Tensor::zeros(DType::U8, &[1 << 60]), Category::Memory, "out of memory");
    let repeated = View::new(&[0u8], &[]).unwrap().broadcast_to(&[1 << 60]).unwrap();
    assert_fails(repeated.to_bytes(), Category::Memory, "out of memory");
}

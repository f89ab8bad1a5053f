//! The slots, read as compiled code reads them, lead to each tensor's elements.

use crate::support::{floats, offsets, signature, with_launch};
use tilex_abi::Strides::{Any, Dense, UnitLast};
use tilex_abi::{AxisOrder, Slots, Strides};
use tilex_runtime::{Argument, View};

const BINARY: &str = "a: f32[*R, N]; b: f32[*R, N]; y: Out f32[*R, N]";
static DATA: [f32; 4096] = [0.0; 4096];

fn strided(shape: &[usize], strides: &[isize]) -> Argument<'static> {
    View::new(&DATA, &[4096]).unwrap().restride(2048, shape, strides).unwrap().into()
}

/// The classes of the two inputs, and how many axes the batch keeps.
fn classify(a: Argument, b: Argument) -> (Strides, Strides, usize) {
    let addressing = with_launch(BINARY, &[a, b, Argument::Missing], |l| l.addressing().clone());
    let addressing = addressing.unwrap();
    assert_eq!(addressing.strides[2], Dense);
    (addressing.strides[0], addressing.strides[1], addressing.batch_axes[0])
}

#[test]
fn each_tensor_gets_the_most_specific_class() {
    let cube = floats(&[2, 3, 4]);
    assert_eq!(classify(cube, cube), (Dense, Dense, 1));
    assert_eq!(classify(cube, floats(&[4])), (Dense, UnitLast, 1));
    assert_eq!(classify(cube, floats(&[3, 4])), (Dense, UnitLast, 2));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[36, 12, 1])), (Dense, UnitLast, 1));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[36, 4, 1])), (Dense, UnitLast, 2));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[-12, -4, -1])), (Dense, Any, 1));
    let columns = Strides::Permuted(AxisOrder::of(&[6, 4], &[1, 6]).unwrap());
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[3, 1, 6])), (Dense, columns, 1));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[12, 1, 3])), (Dense, Any, 2));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[3, 1, 7])), (Dense, Strides::UnitAt(0), 1));
    assert_eq!(classify(cube, strided(&[2, 3, 4], &[3, 1, 0])), (Dense, Strides::ZeroLast, 1));
    let thin = strided(&[2, 1, 3, 1], &[3, 99, 1, -7]);
    assert_eq!(classify(thin, floats(&[1, 1])), (Dense, UnitLast, 1));
    assert_eq!(classify(floats(&[2, 0, 4]), floats(&[2, 1, 4])), (Dense, Dense, 1));
}

#[test]
fn slots_reach_every_element_in_order() {
    let mut random = fastrand::Rng::with_seed(2);
    let signature = signature(BINARY);
    for _ in 0..3000 {
        let full: Vec<usize> = (0..random.usize(1..6)).map(|_| random.usize(1..4)).collect();
        let mut input = || {
            let mut shape = full[random.usize(..full.len())..].to_vec();
            let last = shape.len() - 1;
            shape[..last].iter_mut().filter(|_| random.u8(..4) == 0).for_each(|size| *size = 1);
            let mut strides =
                View::new(&DATA[..shape.iter().product()], &shape).unwrap().strides().to_vec();
            for stride in &mut strides {
                *stride *= *random.choice(&[1, 1, 1, 1, 1, 2, 0, -1]).unwrap();
            }
            strided(&shape, &strides)
        };
        let arguments = [input(), input(), Argument::Missing];
        with_launch(BINARY, &arguments, |launch| {
            let (addressing, slots) = (launch.addressing(), launch.slots());
            let layout = Slots::new(&signature, addressing);
            let mut shape: Vec<usize> = match addressing.batch_axes[0] {
                1 => vec![slots[layout.dim(0)] as usize],
                axes => (0..axes).map(|axis| slots[layout.batch_size(0, axis)] as usize).collect(),
            };
            shape.push(slots[layout.dim(1)] as usize);
            for parameter in 0..3 {
                let view = launch.tensor(parameter).unwrap();
                let expected = offsets(0, view.shape(), view.strides());
                let stride = |axis| slots[layout.stride(parameter, axis)] as isize;
                let strides: Vec<isize> = (0..shape.len()).map(stride).collect();
                assert_eq!(slots[layout.parameter(parameter)] as usize, view.as_ptr().addr());
                assert_eq!(offsets(0, &shape, &strides), expected);
                let is_dense = expected.iter().copied().eq(0..view.len() as isize);
                let class = addressing.strides[parameter];
                assert_eq!(class == Dense, is_dense);
                if class.is_packed() {
                    let mut packed = 1;
                    for axis in class.order(shape.len()).rev().filter(|_| !is_dense) {
                        assert!(shape[axis] == 1 || strides[axis] == packed);
                        packed *= shape[axis] as isize;
                    }
                } else {
                    assert_eq!(class == UnitLast, strides.last() == Some(&1));
                    let fixed = class.fixed_stride(shape.len());
                    assert!(fixed.is_none_or(|(axis, stride)| strides[axis] as i64 == stride));
                }
            }
        })
        .unwrap();
    }
}

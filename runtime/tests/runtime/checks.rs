//! Dims, dtypes and output shapes follow from the arguments, or else the error says why not.

use crate::support::{assert_fails, floats, signature, with_launch, zeros};
use tilex_abi::{Bindings, DType, Number, Scalar};
use tilex_runtime::Argument::{self, Missing};
use tilex_runtime::Category::{Memory, Type, Value};
use tilex_runtime::{Call, Result, View};

const NORM: &str = "x: T[*R, N]; w: T[N]; y: Out T[*R, N]; eps: f32 = 0.1";
const BINARY: &str = "a: T[*R, N]; b: T[*R, N]; y: Out T[*R, N]";

/// The dims, and the shapes of the outputs that were allocated.
fn solve(text: &str, arguments: &[Argument]) -> Result<(Vec<i64>, Vec<Vec<usize>>)> {
    with_launch(text, arguments, |launch| {
        let dims = launch.call().dims().to_vec();
        (dims, launch.into_outputs().iter().map(|output| output.shape().to_vec()).collect())
    })
}

#[test]
fn a_batch_stands_for_any_leading_axes() {
    for (shape, rows) in [(&[5][..], 1), (&[3, 5], 3), (&[2, 1, 3, 5], 6), (&[0, 3, 5], 0)] {
        let solved = solve(NORM, &[floats(shape), floats(&[5]), Missing, Missing]).unwrap();
        assert_eq!(solved, (vec![rows, 5], vec![shape.to_vec()]));
    }
}

#[test]
fn inputs_broadcast_but_outputs_do_not() {
    let solved = solve(BINARY, &[floats(&[2, 1, 4]), floats(&[3, 4]), Missing]).unwrap();
    assert_eq!(solved, (vec![6, 4], vec![vec![2, 3, 4]]));
    let clash = solve(BINARY, &[floats(&[2, 4]), floats(&[3, 4]), Missing]);
    assert_fails(clash, Value, "[3] do not broadcast with *R = [2] (from `a`)");
    for output in [&[1, 4][..], &[1, 3, 4], &[4]] {
        let result = solve(BINARY, &[floats(&[3, 4]), floats(&[4]), floats(output)]);
        assert_fails(result, Value, "leading axes must be *R = [3]");
    }
    let updated = solve("y: InOut T[*R]; x: T[*R]", &[floats(&[1]), floats(&[3])]);
    assert_fails(updated, Value, "an output is never broadcast");
}

#[test]
fn affine_axes_are_solved_in_any_order() {
    let text = "ab: T[A+B]; b: T[2*B+1]; y: Out T[A+-1, B]";
    let solved = solve(text, &[floats(&[10]), floats(&[7]), Missing]).unwrap();
    assert_eq!(solved, (vec![7, 3], vec![vec![6, 3]]));
    let even = solve(text, &[floats(&[10]), floats(&[6]), Missing]);
    assert_fails(even, Value, "6 is not 2 * B + 1 for any size B");
    let short = solve(text, &[floats(&[2]), floats(&[7]), Missing]);
    assert_fails(short, Value, "2 is not A + B for any size A, where B = 3 (from `b`)");
    let negative = solve(text, &[floats(&[3]), floats(&[7]), Missing]);
    assert_fails(negative, Value, "`y` cannot have an axis of size A - 1 = -1");
}

#[test]
fn a_free_dim_comes_from_the_output_or_by_name() {
    let text = "x: T[N]; y: Out T[K]";
    assert_eq!(solve(text, &[floats(&[3]), floats(&[12])]).unwrap().0, [3, 12]);
    let arguments = [floats(&[3]), Missing];
    assert_fails(solve(text, &arguments), Type, "by name, as in K=8, or pass the output `y`");

    let signature = signature(text);
    let bindings = Bindings::open(&signature);
    let named = |dims: &[(&str, i64)]| Call::check(&signature, &bindings, &arguments, dims);
    assert_eq!(named(&[("K", 12)]).unwrap().output_shape(1).unwrap()[..], [12]);
    assert_fails(named(&[("Q", 1)]), Type, "no dim called Q; it has N, K");
    assert_fails(named(&[("K", -1)]), Value, "limits of a dim, 0 to 2^48");
    assert_fails(named(&[("K", (1 << 48) + 1)]), Value, "limits of a dim");
    assert_fails(named(&[("K", 1), ("N", 4)]), Value, "N = 4 (given by name)");
    let huge = named(&[("K", 1 << 48)]).unwrap();
    assert_fails(huge.prepare(|_, _| false), Memory, "for the output `y`");
}

#[test]
fn bindings_must_agree_with_the_arguments() {
    let signature = signature(NORM);
    let check = |change: fn(&mut Bindings), eps| {
        let mut bindings = Bindings::open(&signature);
        change(&mut bindings);
        let arguments = [floats(&[2, 3, 5]), floats(&[5]), Missing, eps];
        Call::check(&signature, &bindings, &arguments, &[])?.prepare(|_, _| false)?.scalar(3)
    };
    let f32 = |value| Scalar::float(DType::F32, value);
    assert_eq!(check(|b| b.dims[0] = Some(6), Missing).unwrap(), f32(0.1));
    assert_fails(check(|b| b.dims[0] = Some(2), Missing), Value, "R = 6 (from `x`) disagrees");
    assert_fails(check(|b| b.dims[1] = Some(4), Missing), Value, "N = 4 (bound at compile time)");
    let half = check(|b| b.dtype_variables[0] = Some(DType::F16), Missing);
    assert_fails(half, Type, "must be f16, which T was bound to");
    let bind_eps = |bindings: &mut Bindings| bindings.parameters[3] = Some(Number::Int(2));
    assert_eq!(check(bind_eps, Missing).unwrap(), f32(2.0));
    assert_eq!(check(bind_eps, Number::Float(2.0).into()).unwrap(), f32(2.0));
    assert_fails(check(bind_eps, Number::Int(3).into()), Value, "bound to 2 at compile time");
}

#[test]
fn a_zero_dimensional_row_gives_zero_dimensional_outputs() {
    let text = "x: T[*R, N]; y: Out T[*R, N]; top: Out i64[*R]; pair: Out T[*R, 2, N]";
    let solved = solve(text, &[floats(&[]), Missing, Missing, Missing]).unwrap();
    assert_eq!(solved, (vec![1, 1], vec![vec![], vec![], vec![2]]));
    let passed = [floats(&[]), floats(&[]), zeros(DType::I64, &[]), floats(&[2])];
    let shape = with_launch(text, &passed, |launch| launch.tensor(3).unwrap().shape().to_vec());
    assert_eq!(shape.unwrap(), [2, 1]);
    // Another input's axis is not lost.
    assert_eq!(solve(BINARY, &[floats(&[]), floats(&[3, 1]), Missing]).unwrap().1, [[3, 1]]);
}

#[test]
fn a_wrong_dtype_says_how_to_convert() {
    let error = solve("x: f32[N]; y: Out f32[N]", &[zeros(DType::F64, &[2]), Missing]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "`x` is f64, but must be f32; convert it with `.astype(\"float32\")` in NumPy or \
         `.to(torch.float32)` in PyTorch"
    );
    let mixed = solve("y: Out T[N]; x: T[N]", &[zeros(DType::F16, &[2]), floats(&[2])]);
    assert_fails(mixed, Type, "`y` is f16, but must be f32 like `x`; allocate it as float32");
    let free = solve("x: T[N]; y: Out U[N]", &[floats(&[2]), Missing]);
    assert_fails(free, Type, "as in U=f32, or pass the output `y`");
}

#[test]
fn wrong_arguments_are_named() {
    let (x, w, one) = (floats(&[2, 5]), floats(&[5]), Number::Int(1).into());
    let read_only = View::new(&[0f32; 10], &[2, 5]).unwrap().into();
    for (arguments, category, words) in [
        (&[x, w][..], Type, "4 parameters (x, w, y, eps), but got 2"),
        (&[x, Missing, Missing, Missing], Type, "needs an argument for `w: T[N]`"),
        (&[one, w, Missing, Missing], Type, "`x: T[*R, N]` takes a tensor, but got a number"),
        (&[x, w, Missing, w], Type, "`eps: f32` takes a number"),
        (&[x, w, read_only, Missing], Value, "writes to `y`, which is read-only"),
        (&[x, x, Missing, Missing], Value, "`w` has shape [2, 5], but T[N] has 1 axis"),
        (&[x, floats(&[4]), Missing, Missing], Value, "4 is not N, where N = 5 (from `x`)"),
    ] {
        assert_fails(solve(NORM, arguments), category, words);
    }
    let counted = |count| solve("y: Out f32[N]; k: u8", &[w, count]);
    assert_fails(counted(Missing), Type, "needs an argument for `k: u8`");
    assert_fails(counted(Number::Int(256).into()), Value, "u8, which cannot hold 256");
    assert_fails(counted(Number::Float(1.5).into()), Type, "pass an integer");
    let deep = solve("x: T[*R]; y: Out T[*R, 2]", &[floats(&[1; 8]), Missing]);
    assert_fails(deep, Value, "`y` would pass the limit of 8 axes");
}

#[test]
fn a_launch_is_empty_only_if_every_output_is() {
    let is_empty =
        |text, arguments: &[Argument]| with_launch(text, arguments, |l| l.is_empty()).unwrap();
    let reduction = "x: T[R, N]; y: Out T[R]";
    assert!(is_empty(reduction, &[floats(&[0, 3]), Missing]));
    assert!(!is_empty(reduction, &[floats(&[3, 0]), Missing]));
    assert!(!is_empty("y: Out T[N]; z: InOut T[]", &[floats(&[0]), floats(&[])]));
}

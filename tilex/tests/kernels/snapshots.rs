//! A load is a snapshot, and overlapping arguments act as if every input was read first.

use crate::library::{self, by_row};
use crate::support::{Arguments, Array, Draw, Subject, Types};
use crate::support::{
    compare, contrasting_variants, every_variant, for_each, interpreter, launch, text,
};
use std::cell::Cell;
use tilex::{DType, ErrorKind, Kernel, Options, View};

#[test]
fn a_store_does_not_change_what_was_loaded() {
    const CODE: &str = "
def before_and_after(x: InOut[T[*R, N]], y: Out[T[*R, N]]):
    for r in parallel(R):
        before = x[r, :]
        x[r, :] = -x[r, ::-1]
        y[r, :] = before + 2 * x[r, :]
";
    Subject::new(text(CODE), |a| {
        let after = by_row(a, |_, x| x.iter().rev().map(|v| -v).collect())?.remove(0);
        let y = a["x"]
            .values()
            .iter()
            .zip(&after)
            .map(|(before, after)| before + 2.0 * after)
            .collect();
        Some(vec![after, y])
    })
    .check();
}

#[test]
fn a_tile_is_written_into_itself_backwards() {
    const CODE: &str = "
def flip(x: T[*R, N], y: Out[T[*R, N]]):
    for r in parallel(R):
        row = x[r, :]
        for i in range(1):
            for j in range(3):
                row[::-1] = row
        y[r, :] = row
";
    let subject = Subject::new(text(CODE), |a| by_row(a, |_, x| x.iter().rev().copied().collect()));
    subject.check();
}

/// Trip `i` reads and writes different elements, but trip `7 - i` reads what it wrote.
#[test]
fn a_later_trip_does_not_see_an_earlier_trips_store() {
    let source = text(
        "
def flip(x: InOut[i32[8, N]]):
    old = x[::-1, :]
    for i in range(8):
        x[i, :] = old[i, :]

def flip_each(x: InOut[i32[8, N]]):
    for c in parallel(N):
        old = x[::-1, c]
        for i in range(8):
            x[i, c] = old[i]
",
    );
    for name in ["flip", "flip_each"] {
        for variant in contrasting_variants() {
            let mut x = [0, 1, 2, 3, 4, 5, 6, 7];
            let kernel = variant.kernel(&source.clone().select(name));
            kernel.call().arg(View::new_mut(&mut x, &[8, 1]).unwrap()).run().unwrap();
            assert_eq!(x, [7, 6, 5, 4, 3, 2, 1, 0], "{name} under {variant:?}");
        }
    }
}

#[test]
fn a_row_shifts_onto_itself() {
    const CODE: &str = "
def shift(x: InOut[T[*R, N]]):
    for r in parallel(R):
        x[r, 1:] = x[r, :-1]
";
    Subject::new(text(CODE), |a| {
        by_row(a, |_, x| (0..x.len()).map(|i| x[i.saturating_sub(1)]).collect())
    })
    .check();
}

#[test]
fn a_whole_tensor_is_read_before_it_is_written() {
    const CODE: &str = "
def flip(x: InOut[T[R, N]]):
    x[...] = x[::-1, :]
";
    Subject::new(text(CODE), |a| Some(vec![a["x"].rows().into_iter().rev().flatten().collect()]))
        .check();
}

#[test]
fn writing_a_local_tile_changes_nothing_else() {
    const CODE: &str = "
def spike(x: T[*R, N], y: Out[T[*R, N]]):
    for r in parallel(R):
        original = x[r, :]
        changed = original
        changed[r % N] = 8
        y[r, :] = changed + original
";
    Subject::new(text(CODE), |a| {
        by_row(a, |r, x| {
            (0..x.len()).map(|i| x[i] + if i == r % x.len() { 8.0 } else { x[i] }).collect()
        })
    })
    .check();
}

/// Runs with `x` and `y` in one buffer, `y` starting `shift` elements after `x`.
fn launch_overlapping(
    kernel: &Kernel,
    arguments: &Arguments,
    shift: isize,
) -> tilex::Result<Array> {
    let narrow = |array: &Array| Vec::from_iter(array.values().into_iter().map(|v| v as f32));
    let x = &arguments["x"];
    let mut buffer = vec![0.0; x.len() + shift.unsigned_abs()];
    let (x_start, y_start) = ((-shift).max(0) as usize, shift.max(0) as usize);
    buffer[x_start..][..x.len()].copy_from_slice(&narrow(x));
    let cells = Cell::from_mut(&mut buffer[..]).as_slice_of_cells();
    let at = |start: usize| View::from_cells(&cells[start..][..x.len()], &x.shape);

    let others = arguments.tensors.iter().filter(|(name, _)| *name != "x");
    let others = Vec::from_iter(others.map(|(name, array)| (name, narrow(array), &array.shape)));
    let mut call = kernel.call();
    for (name, data, shape) in &others {
        call.named(name, View::new(data, shape)?);
    }
    call.named("x", at(x_start)?).named("y", at(y_start)?).run()?;
    Ok(Array { bytes: at(y_start)?.to_bytes()?, ..x.clone() })
}

fn check_overlaps(subject: &Subject, variants: Vec<crate::support::Variant>) {
    let interpreter = interpreter(&subject.source);
    let cases = [[1, 1], [3, 7], [17, 16], [17, 33], [35, 67], [3, 4097]].map(|[rows, len]| {
        let arguments = (subject.draw)(&mut Draw::new(Types::F32[0], rows, len));
        (launch(&interpreter, &arguments), arguments)
    });
    let check = |kernel: &Kernel| {
        cases.iter().try_for_each(|(apart, arguments)| {
            let row = arguments["x"].shape[1] as isize;
            [0, 1, -1, row, -row, row + 3].into_iter().try_for_each(|shift| {
                let outcome = launch_overlapping(kernel, arguments, shift).map(|y| vec![y]);
                compare(arguments, &outcome, apart).map_err(|why| format!("shift {shift}: {why}"))
            })
        })
    };
    check(&interpreter).unwrap();
    for_each(variants, |variant| check(&variant.kernel(&subject.source)));
}

#[test]
fn an_output_may_overlap_an_input_under_every_plan() {
    // Streaming would read the first half again after it has been written.
    check_overlaps(&library::rope(), every_variant(0));
}

#[test]
fn norms_scans_and_activations_may_overlap_too() {
    let recurrence = crate::per_row::recurrence();
    for subject in [library::rmsnorm(), library::softmax(), library::swiglu(), recurrence] {
        check_overlaps(&subject, contrasting_variants());
    }
}

#[test]
fn an_output_may_be_an_input_that_other_programs_read() {
    const CODE: &str = "
def neighbours(x: T[R, N], y: Out[T[R, N]]):
    for r in parallel(R):
        y[r, :] = x[r - 1, :] - x[r, ::-1]
";
    let subject = Subject::new(text(CODE), |a| {
        let rows = a["x"].rows();
        let above = |r: usize| &rows[(r + rows.len() - 1) % rows.len()];
        by_row(a, |r, x| above(r).iter().zip(x.iter().rev()).map(|(a, b)| a - b).collect())
    });
    check_overlaps(&subject, contrasting_variants());
}

#[test]
fn outputs_may_not_overlap() {
    let kernel = Kernel::new(&library::add_rmsnorm().source, &Options::new()).unwrap();
    let (ones, mut buffer) = ([1.0f32; 8], [0.0f32; 12]);
    let (x, whole) =
        (View::new(&ones, &[2, 4]).unwrap(), View::new_mut(&mut buffer, &[12]).unwrap());
    let w = tilex::Tensor::zeros(DType::F32, &[4]).unwrap();
    let rows = |offset, stride| whole.strided(offset, &[2, 4], &[stride, 1]).unwrap();
    for (residual, y) in [(rows(0, 4), rows(4, 4)), (rows(0, 4), rows(8, 0))] {
        let error = kernel.call().arg(x).arg(residual).arg(&w).arg(y).run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Value);
        assert!(error.to_string().contains("overlap"), "{error}");
    }
}

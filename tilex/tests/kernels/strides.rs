//! Where a row lies, and what other rows come with it, never changes its bits.

use crate::support::Spacing::{self, *};
use crate::support::{Arguments, Array, Draw, Edge, Placement, Subject, Types, Variant};
use crate::support::{compare, contrasting_variants, every_variant, for_each};
use crate::support::{interpreter, launch, launch_placed};
use crate::{library, per_row};
use tilex::{DType, Kernel, View};

const SIZES: [[usize; 2]; 8] =
    [[1, 1], [3, 2], [17, 7], [3, 16], [17, 33], [35, 9], [2, 67], [2, 4099]];

/// Spacings that share a line need the same code, so each line costs one compilation.
const SPACINGS: [&[&[Spacing]]; 3] = [
    &[&[Padded], &[RowsReversed]],
    &[&[EveryOther], &[Reversed], &[Transposed, Reversed, EveryOther]],
    &[&[Dense, Reversed, Padded]],
];

/// Variants take turns, so that the subjects together meet every plan.
fn check_spacings(subject: &Subject, turn: usize) {
    let interpreter = interpreter(&subject.source);
    let variants = every_variant(turn).into_iter().enumerate();
    for_each(variants.filter(|(i, _)| *i == 0 || i % 7 == turn), |(i, variant)| {
        let (kernel, types) =
            (variant.kernel(&subject.source), subject.types[i % subject.types.len()]);
        SIZES.into_iter().try_for_each(|[rows, len]| {
            let arguments = (subject.draw)(&mut Draw::new(types, rows, len));
            let dense = launch(&interpreter, &arguments);
            for spacings in SPACINGS[i % SPACINGS.len()] {
                for placement in [Edge::Start, Edge::End].map(|edge| Placement(spacings, edge)) {
                    compare(&arguments, &launch_placed(&kernel, &arguments, placement), &dense)
                        .map_err(|complaint| format!("{placement:?}: {complaint}"))?;
                }
            }
            Ok(())
        })
    });
}

#[test]
fn strided_norms_and_softmax() {
    check_spacings(&library::add_rmsnorm(), 0);
    check_spacings(&library::masked_softmax(), 1);
}

#[test]
fn strided_activations_and_ropes() {
    check_spacings(&library::swiglu(), 2);
    check_spacings(&library::rope(), 3);
    check_spacings(&library::rope_interleaved(), 4);
}

#[test]
fn strided_walks_along_a_row() {
    check_spacings(&per_row::recurrence(), 5);
    check_spacings(&library::route_top2(), 6);
}

/// Gives the tensors these batch shapes, and compares with a call on their expanded copies.
fn check_broadcast(subject: &Subject, batches: &[&[usize]], joint: &[usize], spacing: Spacing) {
    let cases = [1, 5, 33].map(|len| {
        let shaped = |(i, batch): (usize, &&[usize])| {
            let draw = &mut Draw::new(Types::F32[0], batch.iter().product(), len);
            let (name, array) = (subject.draw)(draw).tensors.remove(i);
            (name, Array { shape: [batch, &array.shape[1..]].concat(), ..array })
        };
        let arguments = Arguments::of(batches.iter().enumerate().map(shaped));
        let expanded = arguments.tensors.iter().map(|(name, array)| {
            (*name, array.broadcast(&[joint, &array.shape[array.shape.len() - 1..]].concat()))
        });
        (launch(&interpreter(&subject.source), &Arguments::of(expanded)), arguments)
    });
    for_each(contrasting_variants(), |variant| {
        let kernel = variant.kernel(&subject.source);
        cases.iter().try_for_each(|(expected, arguments)| {
            assert!(expected.is_ok());
            let outcome = launch_placed(&kernel, arguments, Placement(&[spacing], Edge::End));
            compare(arguments, &outcome, expected)
        })
    });
}

#[test]
fn batch_axes_broadcast() {
    check_broadcast(&library::rope(), &[&[7, 5], &[7, 1], &[7, 1]], &[7, 5], Dense);
    check_broadcast(&library::masked_softmax(), &[&[2, 3, 7], &[7]], &[2, 3, 7], Dense);
    check_broadcast(&library::swiglu(), &[&[3, 1, 2], &[5, 1]], &[3, 5, 2], Dense);
    check_broadcast(&library::swiglu(), &[&[], &[19]], &[19], Dense);
}

#[test]
fn each_batch_axis_keeps_its_own_stride() {
    check_broadcast(&library::causal_softmax(), &[&[2, 3, 5]], &[2, 3, 5], Padded);
    check_broadcast(&per_row::recurrence(), &[&[5, 2, 3]], &[5, 2, 3], Transposed);
}

#[test]
fn a_stride_of_zero_repeats_an_element() {
    let (source, shape) = (library::swiglu().source, [17, 33]);
    let draw = &mut Draw::new(Types::F32[0], 17, 33);
    let (column, row) = (draw.floats(DType::F32, &[17, 1]), draw.weights());
    let copies = Arguments::of([("x", column.broadcast(&shape)), ("u", row.broadcast(&shape))]);
    let expected = launch(&interpreter(&source), &copies);
    let [column, row] = [column, row].map(|a| Vec::from_iter(a.values().iter().map(|&v| v as f32)));
    let x = View::new(&column, &[17]).unwrap().strided(0, &shape, &[1, 0]).unwrap();
    let u = View::new(&row, &[33]).unwrap().strided(0, &shape, &[0, 1]).unwrap();
    for_each(contrasting_variants(), |variant| {
        let outcome =
            variant.kernel(&source).call().arg(x).arg(u).run().map(|y| {
                vec![Array { bytes: y[0].view().to_bytes().unwrap(), ..copies["x"].clone() }]
            });
        compare(&copies, &outcome, &expected)
    });
}

fn check_rows_alone(kernel: &Kernel, subject: &Subject, len: usize) -> Result<(), String> {
    const ROWS: usize = 19;
    let arguments = (subject.draw)(&mut Draw::new(Types::F32[0], ROWS, len));
    let batch = launch(kernel, &arguments).unwrap();
    (0..ROWS).try_for_each(|r| {
        let mut alone = arguments.clone();
        alone.tensors[0].1 = arguments["x"].row(r);
        compare(&alone, &launch(kernel, &alone), &Ok(vec![batch[0].row(r)]))
    })
}

#[test]
fn a_row_alone_equals_the_row_in_a_batch() {
    for subject in [library::layernorm(), library::softmax()] {
        for_each(contrasting_variants(), |variant: &Variant| {
            let kernel = variant.kernel(&subject.source);
            let lengths = [3, 33, 768, 3 * 4096 + 5, 70_001];
            lengths.into_iter().try_for_each(|len| check_rows_alone(&kernel, &subject, len))
        });
    }
}

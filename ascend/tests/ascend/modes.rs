//! Every mode of every pattern gives the interpreter's bits.

use crate::cases::{Family, VARIANTS, compiled, shapes, usual};
use crate::support::{Subject, is_full, subject};
use std::collections::BTreeSet;

fn assert_mode(subject: &Subject, mode: i64, shape: &str, cores: i64) {
    let call = subject.call(shape);
    assert_eq!(subject.agree(&call, cores).unwrap()["mode"], mode, "{}", call.title);
}

fn every_mode(family: Family) {
    let variants = VARIANTS.iter().filter(|variant| variant.0 == family);
    for &variant in variants.step_by(if is_full() { 1 } else { 2 }) {
        let subject = compiled(variant);
        let offered =
            subject.simulator.program.plan(&vec![None; subject.kernel.dims.len()], 40).unwrap();
        let offered: BTreeSet<_> = offered.modes.iter().map(|choice| choice.mode).collect();
        assert_eq!(offered, shapes(family).iter().map(|shape| shape.0).collect());
        shapes(family)
            .iter()
            .for_each(|&(mode, shape, cores)| assert_mode(&subject, mode, shape, cores));
    }
}

macro_rules! families {
    ($($name:ident: $family:ident),*) => {$(
        #[test]
        fn $name() {
            every_mode(Family::$family);
        }
    )*};
}
families!(take: Take, gather: Gather, scatter: Scatter, index_select: Select, index_add: IndexAdd,
    repeat_by_a_tensor: RepeatEach, repeat_by_a_scalar: RepeatAll);

#[test]
fn both_sides_of_each_threshold() {
    use Family::*;
    let thresholds = [
        (Gather, (0, "O=2 A=8192 K=8192"), (1, "O=2 A=8193 K=8192")),
        (Gather, (0, "O=2 A=5 K=8192"), (1, "O=2 A=5 K=8193")),
        (Gather, (1, "A=131072 K=99"), (2, "A=131073 K=99")),
        (Gather, (0, "A=9 K=9 I=1"), (3, "A=9 K=9 I=2")),
        (Gather, (3, "A=24576 I=2 K=99"), (2, "A=24577 I=2 K=99")),
        (Select, (1, "O=2 A=16376 K=6144"), (3, "O=2 A=16377 K=6144")),
        (Select, (3, "A=131072 K=99"), (2, "A=131073 K=99")),
        (Select, (1, "A=9 K=9 I=1"), (0, "A=9 K=9 I=2")),
        (Scatter, (0, "A=9 K=9 I=1"), (2, "A=9 K=9 I=2")),
        (Scatter, (1, "O=8 A=32 I=16 P=4 K=16 Q=8"), (2, "O=8 A=32 I=17 P=4 K=16 Q=8")),
        (IndexAdd, (1, "A=9 K=9 I=1"), (0, "A=9 K=9 I=2")),
        (IndexAdd, (0, "A=3 I=2 K=4096"), (0, "A=3 I=2 K=4097")),
        (RepeatAll, (1, "A=9 K=18 I=1"), (0, "A=9 K=18 I=2")),
        (RepeatEach, (1, "A=9 counts=3 I=1"), (0, "A=9 counts=3 I=2")),
    ];
    for (family, below, above) in thresholds {
        for ((mode, shape), cores) in
            [below, above].into_iter().flat_map(|side| [(side, 1), (side, 40)])
        {
            assert_mode(&usual(family), mode, shape, cores);
        }
    }
}

#[test]
fn rows_are_relayed_only_where_that_evens_the_work() {
    let subject = usual(Family::IndexAdd);
    for (mode, shape) in [(2, "A=1024 K=4096"), (1, "A=1025 K=4096"), (1, "A=1024 K=4095")] {
        assert_mode(&subject, mode, &format!("O=6 {shape}"), 4);
    }
    for (mode, rows) in [(1, 3), (1, 4), (2, 5), (2, 7), (1, 8), (2, 9), (2, 39), (1, 41)] {
        assert_mode(&subject, mode, &format!("O={rows} A=50 K=4096 odd=0"), 4);
    }
}

#[test]
fn an_empty_result_launches_nothing() {
    use Family::*;
    for family in [Gather, Scatter, Select, IndexAdd, RepeatEach, RepeatAll] {
        for shape in ["O=0 A=3 K=3 I=2", "O=2 A=3 K=3 I=0"] {
            let counts = if family == RepeatEach { "counts=3" } else { "" };
            assert_mode(&usual(family), -1, &format!("{shape} {counts}"), 40);
        }
    }
    for (family, shape) in [
        (Take, "A=0 K=0"),
        (Scatter, "A=0 K=2"),
        (RepeatEach, "A=4 counts=1"),
        (RepeatAll, "A=4 K=0"),
    ] {
        assert_mode(&usual(family), -1, shape, 40);
    }
}

#[test]
fn an_empty_index_copies_x() {
    for (mode, shape) in
        [(0, "O=3 A=99 K=0"), (0, "O=3 P=0 A=99 K=4"), (1, "A=9 I=16 Q=0 K=4"), (2, "A=9 I=5 K=0")]
    {
        assert_mode(&usual(Family::Scatter), mode, shape, 40);
    }
}

#[test]
fn other_ranks_and_spellings() {
    let ranks = "x: T[O, B, A, C, I], index: J[P, D, K, E, Q]";
    let gather =
        format!("def k({ranks}, y: Out[T[P, D, K, E, Q]]):\n    y[...] = gather(x, index, axis=2)");
    let scatter = format!(
        "def k({ranks}, src: T[P, D, K, E, Q], y: Out[T[O, B, A, C, I]]):\n    y[...] = scatter(x, index, src, axis=-3)"
    );
    let lead = "O=3 P=2 B=5 D=3";
    let with_lead =
        |rest: &[&str]| rest.iter().map(|rest| format!("{lead} {rest}")).collect::<Vec<_>>();
    let plain = |shapes: &[&str]| shapes.iter().map(|shape| shape.to_string()).collect::<Vec<_>>();
    let kernels = [
        (
            &*gather,
            "",
            with_lead(&[
                "A=7 K=90",
                "A=3 K=8200",
                "A=7 K=9 C=4 E=3 I=21 Q=20",
                "A=24577 K=9 C=2 E=2 I=2 Q=1",
            ]),
        ),
        (
            &scatter,
            "",
            with_lead(&["A=70 K=9", "A=7 K=9 C=4 E=3 I=16 Q=9", "A=7 K=9 C=4 E=3 I=21 Q=20"]),
        ),
        (
            "def k(x: T[O, A], y: Out[T[O, 3 * A]]):\n    y[...] = repeat(x, 3, axis=1)",
            "",
            plain(&["O=4 A=50", "O=1 A=9000"]),
        ),
        (
            "def k(x: f16[A, 2 * I], index: J[K], src: f32[K, 2 * I], y: Out[f16[A, 2 * I]]):\n    \
             y[...] = scatter(x, index, -0.3 * src, axis=0, reduce=\"sum\")",
            "A=40 I=9",
            plain(&["A=40 I=9 K=100"]),
        ),
    ];
    for (text, settings, shapes) in kernels {
        let subject = subject(text, settings);
        shapes.iter().for_each(|shape| drop(subject.agree(&subject.call(shape), 5)));
    }
}

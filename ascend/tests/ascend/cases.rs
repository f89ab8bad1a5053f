//! The kernels under test, and for each pattern the shapes that reach each of its modes.

use crate::support::{Subject, subject};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Take,
    Gather,
    Scatter,
    Select,
    IndexAdd,
    RepeatEach,
    RepeatAll,
}

/// A kernel of a family, what is special about it, and its dtypes.
pub type Variant = (Family, &'static str, &'static str);

pub const WIDE: &str = "T=f32 J=i64";
const SUM: &str = r#"src, reduce="sum""#;
const SCALED: &str = r#"src * alpha, reduce="sum""#;

/// Each dtype meets each family that treats it apart, and each reduction meets floats and integers.
pub const VARIANTS: &[Variant] = {
    use Family::*;
    &[
        (Take, "", WIDE),
        (Gather, "", WIDE),
        (Gather, "", "T=bf16 J=i32"),
        (Gather, "", "T=i32 J=i32"),
        (Gather, "", "T=f16 J=i64"),
        (Select, "", WIDE),
        (Select, "", "T=f16 J=i32"),
        (Scatter, "src", WIDE),
        (Scatter, "src", "T=bf16 J=i32"),
        (Scatter, SUM, WIDE),
        (Scatter, r#"src, reduce="sum", include_self=False"#, "T=f16 J=i64"),
        (Scatter, r#"src, reduce="prod""#, "T=bf16 J=i32"),
        (Scatter, r#"src, reduce="prod", include_self=False"#, "T=i32 J=i32"),
        (Scatter, r#"src, reduce="mean""#, "T=f16 J=i32"),
        (Scatter, r#"src, reduce="mean", include_self=False"#, "T=i32 J=i64"),
        (Scatter, r#"src, reduce="max", include_self=False"#, WIDE),
        (Scatter, r#"src, reduce="min""#, "T=f32 J=i32"),
        (Scatter, r#"src, reduce="min""#, "T=i32 J=i64"),
        (IndexAdd, "src", "T=f16 J=i32"),
        (IndexAdd, SCALED, WIDE),
        (IndexAdd, SCALED, "T=bf16 J=i64"),
        (IndexAdd, SCALED, "T=i32 J=i32"),
        (IndexAdd, r#"src, reduce="prod", include_self=False"#, "T=f16 J=i64"),
        (IndexAdd, r#"src, reduce="mean", include_self=False"#, "T=f32 J=i32"),
        (IndexAdd, r#"src, reduce="mean""#, "T=i32 J=i64"),
        (IndexAdd, r#"src, reduce="max""#, "T=i32 J=i32"),
        (IndexAdd, r#"src, reduce="min", include_self=False"#, WIDE),
        (RepeatEach, "", WIDE),
        (RepeatEach, "", "T=bf16 J=i32"),
        (RepeatAll, "", WIDE),
        (RepeatAll, "", "T=f16 J=i32"),
    ]
};

pub fn text(family: Family, special: &str) -> String {
    let (x, y) = ("x: T[O, A, I]", "y: Out[T[O, A, I]]");
    let alpha = if special.contains("alpha") { "alpha: T, " } else { "" };
    let (gather, scatter) =
        ("gather(x, index, axis=1)", &format!("scatter(x, index, {special}, axis=1)"));
    let (parameters, value): (String, &str) = match family {
        Family::Take => ("x: T[A], index: J[K], y: Out[T[K]]".into(), "gather(x, index)"),
        Family::Gather => (format!("{x}, index: J[P, K, Q], y: Out[T[P, K, Q]]"), gather),
        Family::Select => (format!("{x}, index: J[K], y: Out[T[O, K, I]]"), gather),
        Family::Scatter => (format!("{x}, index: J[P, K, Q], src: T[P, K, Q], {y}"), scatter),
        Family::IndexAdd => (format!("{x}, index: J[K], src: T[O, K, I], {alpha}{y}"), scatter),
        Family::RepeatEach => {
            (format!("{x}, counts: J[A], y: Out[T[O, K, I]]"), "repeat(x, counts, axis=1)")
        }
        Family::RepeatAll => (format!("{x}, n: J, y: Out[T[O, K, I]]"), "repeat(x, n, axis=1)"),
    };
    format!("def k({parameters}):\n    y[...] = {value}\n")
}

pub fn compiled((family, special, dtypes): Variant) -> Arc<Subject> {
    subject(&text(family, special), dtypes)
}

/// The first variant of a family, with `f32` values and `i64` indices where it has such a one.
pub fn usual(family: Family) -> Arc<Subject> {
    compiled(*VARIANTS.iter().find(|variant| variant.0 == family && variant.2 == WIDE).unwrap())
}

pub fn scatter_add() -> Arc<Subject> {
    compiled((Family::Scatter, SUM, WIDE))
}

/// A mode, a shape and a number of cores. Between them, every loop makes several trips.
pub fn shapes(family: Family) -> &'static [(i64, &'static str, i64)] {
    match family {
        Family::Take => {
            &[(1, "A=100 K=15000", 2), (3, "A=40000 K=13000", 1), (2, "A=131073 K=9000", 1)]
        }
        Family::Gather => &[
            (0, "O=70 P=61 A=37 K=300", 1),
            (0, "O=5 A=3 K=1", 40),
            (1, "O=3 P=2 A=40000 K=9000", 1),
            (1, "O=3 A=50 K=9000", 2),
            (2, "O=2 A=131073 K=5001", 2),
            (2, "A=24577 I=3 Q=2 K=333", 40),
            (3, "O=8 A=32 I=16 P=4 K=16 Q=8", 40),
            (3, "O=2 A=7000 I=19 Q=18 K=700", 1),
            (3, "O=3 A=9 I=700 K=30", 2),
        ],
        Family::Select => &[
            (0, "O=2 A=5 I=3 K=5000", 1),
            (0, "A=3 I=5000 K=2", 40),
            (0, "O=3 A=4 I=40001 K=7", 2),
            (1, "O=21 A=9000 K=7000", 1),
            (1, "O=3 A=10 K=4000", 40),
            (3, "O=2 A=70000 K=9000", 1),
            (2, "O=3 A=131073 K=4099", 2),
        ],
        Family::Scatter => &[
            (0, "O=3 P=2 A=33001 K=9003", 2),
            (0, "O=9 A=7 K=40", 40),
            (0, "A=50000 K=300", 1),
            (0, "O=2 A=900 Q=0 K=5", 3),
            (1, "O=8 A=32 I=32 P=4 K=16 Q=8", 40),
            (1, "O=2 P=1 A=1700 I=64 Q=35 K=900", 1),
            (2, "O=2 P=1 A=1700 I=35 Q=21 K=900", 1),
            (2, "O=3 A=5 I=3 K=20", 40),
            (2, "A=9 I=9001 Q=3 K=4", 7),
        ],
        Family::IndexAdd => &[
            (0, "O=2 A=90 I=1100 K=70", 1),
            (0, "O=2 A=9000 I=3 K=9000", 1),
            (0, "O=3 A=700 I=5 K=5000", 7),
            (0, "A=9000 I=9 K=11001", 2),
            (0, "A=9000 I=9 K=8990 crowded=1", 16),
            (0, "O=2 A=40 I=9 K=0", 1),
            (1, "O=3 A=33001 K=9003", 2),
            (1, "O=50 A=33 K=100", 3),
            (1, "O=3 A=9 K=0", 1),
            (2, "O=5 A=1001 K=16500", 2),
            (2, "O=8 A=7 K=4099", 5),
        ],
        Family::RepeatEach => &[
            (0, "O=2 A=9000 I=3 counts=3", 1),
            (0, "O=2 A=7 I=40001 counts=3 long=2", 1),
            (0, "A=5 I=7 counts=2 long=8193", 40),
            (1, "O=13 A=9000 counts=4", 1),
            (1, "O=2 A=300 counts=90 long=20000", 1),
            (1, "A=30000 counts=1 long=8193", 40),
            (1, "A=30000 counts=1 long=3", 1),
            (1, "O=3 A=5000 counts=3", 40),
        ],
        Family::RepeatAll => &[
            (0, "O=2 A=9000 I=3 K=18000", 1),
            (0, "O=8 A=32 I=16 K=96", 40),
            (0, "A=3 I=40001 K=6", 4),
            (1, "O=13 A=7000 K=21000", 1),
            (1, "O=2 A=3 K=60003", 3),
            (1, "A=4096 K=4096", 40),
        ],
    }
}

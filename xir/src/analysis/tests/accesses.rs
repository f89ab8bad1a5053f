//! Relations between accesses, and the independence of programs.

use crate::analysis::{Facts, Independence, Relation, independence, relation};
use crate::ir::{Kernel, Op, Subscript};
use crate::sym::{Atom, Sym};
use crate::text::parse;
use cranelift_entity::EntityRef;
use fastrand::Rng;
use rustc_hash::FxHashMap;

/// Programs `v0` and `v1` over `extents`, each with a loop `v2` over `C`. The stored tiles do not
/// matter to the analyses, so `v3` stands for them all. `v4` is loaded and differs by program.
fn programs(extents: &str, body: &str) -> Kernel {
    let text = format!(
        "kernel k dims A, B, C, N
         in x: f32[N, N] in ids: i64[A] out y: f32[N, N] scalar s: i32 in_place x, y {{
         parallel [{extents}] (v0: i64, v1: i64) {{ for C (v2: i64) {{
             v3: f32 = const 0.0  v4: i64 = load ids[v0]  v5: i32 = arg s
             {body}
         }} }} }}"
    );
    parse(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// Each of `accesses` is a store to `y` if it has only subscripts, else a load.
fn body(accesses: &[&str]) -> String {
    let line = |(index, access): (usize, &&str)| match access.starts_with('[') {
        true => format!("store y{access}, v3 @{index}:1-{index}:1\n"),
        false => format!("v{}: f32 = load {access} @{index}:1-{index}:1\n", 10 + index),
    };
    accesses.iter().enumerate().map(line).collect()
}

fn judge(kernel: &Kernel) -> Independence {
    independence(kernel, &Facts::of(kernel), kernel[kernel.body].insts[0])
}

/// Each access, and whether it is a store.
fn accesses_of(kernel: &Kernel) -> Vec<(&[Subscript], bool)> {
    let accesses = kernel.insts.values().filter_map(|data| match &data.op {
        Op::Store { at, .. } => Some((&at[..], true)),
        Op::Load { at, .. } if at.len() == 2 => Some((&at[..], false)),
        _ => None,
    });
    accesses.collect()
}

const CLAMPED_BLOCK: &str = "[min(16*v0, N):+max(0, min(16*v0 + 16, N) - min(16*v0, N)), :N]";

#[test]
fn usual_relations() {
    use Relation::*;
    for (a, b, expected) in [
        ("[v0, :B]", "[v0, :B]", Same),
        ("[v0, 3:+1:2]", "[v0, 3:+1]", Same),
        ("[v0, :B]", "[v0, B:+B]", Disjoint),
        ("[v0, 0:+B:2]", "[v0, 1:+B:2]", Disjoint),
        ("[v0, 0:+B:2]", "[v0, min(1, N):+div(N - min(1, N) + 1, 2):2]", Disjoint),
        ("[v0, 2*v4]", "[v0, 4*v2 + 1]", Disjoint),
        ("[v0, v2:+B:C + 1]", "[v0, C:+B:C + 1]", Disjoint),
        ("[v0, B - 1:+B:-1]", "[v0, B]", Disjoint),
        ("[v0, :N]", "[v0 + 1, :N]", Disjoint),
        ("[v0, :0]", "[v0, :N]", Disjoint),
        ("[v0, :B]", "[v0, 1:+B]", Unknown),
        ("[v0, :B]", "[v0, B - 1:+B:-1]", Unknown),
        ("[v0, :B]", "[:B, v0]", Unknown),
        ("[v0, :N]", "[v4, :N]", Unknown),
    ] {
        let kernel = programs("A, 1", &body(&[a, b]));
        let accesses = accesses_of(&kernel);
        assert_eq!(
            relation(&Facts::of(&kernel), accesses[0].0, accesses[1].0),
            expected,
            "{a} {b}"
        );
    }
}

#[test]
fn usual_forms_are_proven_independent() {
    let cases: &[(&str, &[&str])] = &[
        ("A, 1", &["[v0, :N]", "y[v0, v4]", "x[v0, v2]"]),
        ("A, B", &["[v1, v0]"]),
        ("A, B", &["[v0*B + v1, :N]"]),
        ("A, B", &["[v1*A + v0, :N]"]),
        ("A, B", &["[v0*B*C + v1*C + v2, 0]"]),
        ("A, B", &["[v0, v1*C:+C]", "y[v0, v1*C + v2]"]),
        ("A, 1", &[CLAMPED_BLOCK]),
        ("A, 1", &["[N - 1 - v0, :N]"]),
        ("A, 1", &["[v5 + v0, :N]"]),
        ("A, 1", &["[v0:+B:A, 0]", "[v2*A + v0, 0]"]),
        ("A, 1", &["[min(v0, N):+div(N - min(v0, N) + A - 1, A):A, 0]"]),
        ("A, 1", &["[2*v0, 0]", "[2*v0 + 1, 0]"]),
        ("A, 1", &["[v0, 0]", "[v0 + A, 0]", "y[2*A, 0]"]),
        ("A, 1", &["[v0, 0]", "y[v0 + 1, 1]"]),
        ("1, 1", &["[0, 0]"]),
        ("A, B", &["[:0, 0]"]),
    ];
    for (extents, accesses) in cases {
        assert_eq!(
            judge(&programs(extents, &body(accesses))),
            Independence::Proven,
            "{accesses:?}"
        );
    }
}

#[test]
fn only_certain_conflicts_are_reported() {
    let conflict = |extents, accesses: &[&str]| match judge(&programs(extents, &body(accesses))) {
        Independence::Conflict { site, other, counter, .. } => {
            Some((site.line, other.line, counter))
        }
        Independence::Unknown { .. } => None,
        Independence::Proven => panic!("{accesses:?}"),
    };
    assert_eq!(conflict("A, 1", &["[v0, 0]", "[v2, :N]"]), Some((1, 1, 0)));
    assert_eq!(conflict("A, B", &["[v4, v5]"]), Some((0, 0, 1)));
    assert_eq!(conflict("A, 1", &["[v0, :N]", "[v0 + 1, :N]"]), Some((0, 1, 0)));
    assert_eq!(conflict("A, 1", &["y[2*v0 + 4, v2]", "[2*v0, v2]"]), Some((1, 0, 0)));
    assert_eq!(conflict("A, 1", &["[v4, :N]"]), None);
    assert_eq!(conflict("A, 1", &["[0, :v0]"]), None);
    assert_eq!(conflict("A, 1", &["[v0, :N]", "x[v0 + 1, :N]"]), None, "a copy of x avoids it");
    assert_eq!(conflict("A, B", &["[v0*C + v1, :N]"]), None);

    let guarded =
        programs("A, 1", "v6: bool = eq v0, v4 if v6 { store y[0, 0], v3 @7:1-7:1 } else {}");
    assert!(matches!(judge(&guarded), Independence::Unknown { site, .. } if site.line == 7));
}

#[test]
fn many_accesses_are_judged_together() {
    let accesses: Vec<String> = (0..3000).map(|i| format!("[3000*v0 + {i}, 0]")).collect();
    let accesses: Vec<&str> = accesses.iter().map(String::as_str).collect();
    assert_eq!(judge(&programs("A, 1", &body(&accesses))), Independence::Proven);
}

/// Whether two programs touch one element, and one of them stores to it.
fn programs_collide(kernel: &Kernel, dims: [i64; 4], extents: [i64; 2]) -> bool {
    let mut touched: FxHashMap<[i64; 2], Vec<([i64; 2], bool)>> = FxHashMap::default();
    for program in (0..extents[0]).flat_map(|a| (0..extents[1]).map(move |b| [a, b])) {
        for trip in 0..dims[2] {
            let values = [program[0], program[1], trip, 0, program[0] / 2, 1];
            let number = |sym: &Sym| {
                sym.evaluate(&|atom| match atom {
                    Atom::Dim(dim) => dims[dim.index()],
                    Atom::Value(value) => values[value.index()],
                    Atom::Pair(..) => unreachable!(),
                })
            };
            let positions = |subscript: &Subscript| match subscript {
                Subscript::Point(position) => vec![number(position)],
                Subscript::Range { start, step, len } => {
                    (0..number(len)).map(|i| number(start) + i * number(step)).collect()
                }
            };
            for (at, is_store) in accesses_of(kernel) {
                for row in positions(&at[0]) {
                    for column in positions(&at[1]) {
                        touched.entry([row, column]).or_default().push((program, is_store));
                    }
                }
            }
        }
    }
    touched.values().any(|all| all.iter().any(|a| a.1 && all.iter().any(|b| a.0 != b.0)))
}

#[test]
fn verdicts_agree_with_brute_force() {
    let random = &mut Rng::with_seed(1);
    let bases = [
        "v0",
        "v1",
        "v0",
        "v1",
        "2*v0",
        "-v0",
        "C*v0",
        "B*v0 + v1",
        "A*v1 + v0",
        "v4",
        "0",
        "v0*v1",
        "min(2*v0, N)",
    ];
    let offsets = ["", "", "", "", " + 1", " + 2", " + v2", " + A", " + A*v2", " + v5", " - v2"];
    let ranges =
        ["", "", "", "", ":+2", ":+C", ":+2:A", ":+2:-1", ":+v2", ":+min(2, max(0, N - 2*v0))"];
    let mut verdicts = [0; 3];
    for _ in 0..3000 {
        let is_flat = random.bool();
        let shared = [(); 2].map(|()| random.choice(bases).unwrap());
        let mut access = |lead: &str| {
            let [row, column] = shared.map(|base| {
                let base = if random.u8(..8) == 0 { random.choice(bases).unwrap() } else { base };
                format!(
                    "{base}{}{}",
                    random.choice(offsets).unwrap(),
                    random.choice(ranges).unwrap()
                )
            });
            format!("{lead}[{row}, {column}]")
        };
        let accesses = [access(""), access("y"), access("")];
        let accesses: Vec<&str> =
            accesses[..random.usize(1..=3)].iter().map(String::as_str).collect();
        let kernel = programs(if is_flat { "A, 1" } else { "A, B" }, &body(&accesses));
        let collides =
            [[2, 2, 1, 9], [3, 2, 2, 3], [2, 4, 3, 5], [4, 3, 2, 20]].into_iter().any(|dims| {
                programs_collide(&kernel, dims, [dims[0], if is_flat { 1 } else { dims[1] }])
            });
        let (verdict, agrees) = match judge(&kernel) {
            Independence::Proven => (0, !collides),
            Independence::Unknown { .. } => (1, true),
            Independence::Conflict { .. } => (2, collides),
        };
        assert!(agrees, "{:?} for {kernel}", judge(&kernel));
        verdicts[verdict] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
}

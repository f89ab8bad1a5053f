//! Which outputs are zeroed first, and which may lie on an input.

use super::{assert_same_meaning, checked_phases, compile, phases, source};
use fastrand::Rng;
use tilex_xir::analysis::{Facts, allows_in_place, outputs_to_zero};
use tilex_xir::ir::{Kernel, Op, Param};

fn needs_zeroing(kernel: &Kernel) -> bool {
    !outputs_to_zero(kernel, &Facts::of(kernel)).is_empty()
}

/// A kernel that runs `body` for each row of `x` and `y`, whose rows have `length`.
fn per_row(length: &str, body: &str) -> String {
    let parameters =
        format!("x: f32[R, {length}], y: Out[f32[R, {length}]], w: f32[N], flag: bool");
    source(&parameters, &format!("for r in parallel(R):\n    {}", body.replace('\n', "\n    ")))
}

#[test]
fn an_output_written_in_full_is_not_zeroed() {
    for (length, body) in [
        ("N", "y[r, :] = 1"),
        ("N", "y[R - 1 - r, ::-1] = w"),
        ("2 * N", "y[r, :N] = w\ny[r, N:] = w"),
        ("2 * N", "y[r, 1::2] = w\ny[r, 0::2] = w"),
        ("N", "y[r, 0::2] = 1\ny[r, 1::2] = 2"),
        ("3 * N", "y[r, 0::3] = w\ny[r, 2::3] = w\ny[r, 1::3] = w"),
        ("N", "y[r, :3] = 1\ny[r, 3:] = 2"),
        ("3", "y[r, 0] = 1\ny[r, 2] = 1\ny[r, 1] = 1"),
        ("N", "for i in range(N):\n    y[r, i] = 1"),
        ("N", "for i in range(N - 1, -1, -1):\n    y[r, i] = 1"),
        ("N + 1", "y[r, 0] = 1\nfor i in range(1, N + 1):\n    y[r, i] = 2"),
        ("2 * N", "for i in range(N):\n    y[r, 2 * i] = 1\n    y[r, 2 * i + 1] = 2"),
        ("N", "for i in range(0, N, 16):\n    y[r, i:i + 16] = 1"),
        ("4 * N", "for g in range(4):\n    y[r, g * N:(g + 1) * N] = w"),
        ("4 * N", "for g in range(N):\n    for i in range(4):\n        y[r, g * 4 + i] = 1"),
        ("N", "if flag:\n    y[r, :] = 1\nelse:\n    y[r, :2] = 2\n    y[r, 2:] = 3"),
        ("N", "y[r, :] = w\nfor i in range(N):\n    y[r, i] += 1"),
    ] {
        let source = per_row(length, body);
        checked_phases(&source);
        assert!(!needs_zeroing(&compile(&source)), "{}", compile(&source));
    }
}

#[test]
fn any_other_output_is_zeroed_by_a_first_phase() {
    for body in [
        "y[r, 1:] = 1",
        "y[r, ::2] = 1",
        "y[r, :] += w",
        "if flag:\n    y[r, :] = 1",
        "for i in range(N // 2):\n    y[r, :] = 1",
        "for i in range(0, N, 4):\n    y[r, i:i + 3] = 1",
        "for i in range(N // 4):\n    y[r, 4 * i:4 * i + 4] = 1",
        "for i in range(N):\n    y[r, i] = y[r, N - 1 - i] + 1",
    ] {
        let phased = checked_phases(&per_row("N", body));
        let first = &phased[phased[phased.body].insts[0]];
        assert_eq!(first.site, phased[Param::from_u32(1)].site, "{phased}");
    }
}

/// The comparison starts outputs as garbage, so a wrong claim of coverage shows.
#[test]
fn random_stores_leave_no_garbage() {
    let random = &mut Rng::with_seed(1);
    let slices = [
        ":N", "N:", ":2", "2:", "3:", "1:", ":1", "::2", "1::2", "::3", "1::3", "2::3", "::-1",
        "::-2", "-2::-2", ":-1", "-1:", "N::-1",
    ];
    let loops = [
        "N",
        "2 * N",
        "N + 1",
        "1, 2 * N",
        "0, 2 * N, 2",
        "0, 2 * N, 3",
        "N // 2",
        "2",
        "N, 0, -1",
    ];
    let blocks = [
        "i:i + 1",
        "i:i + 2",
        "i:i + 3",
        "2 * i:2 * i + 2",
        "2 * i:2 * i + 1",
        "2 * i + 1:2 * i + 2",
        "i * N:(i + 1) * N",
        "N + i:N + i + 1",
        "i:",
        ":i",
        "i::2",
        ":",
    ];
    let mut covered = 0;
    for _ in 0..500 {
        let statement = |_| {
            let (slice, trips) = (random.choice(slices).unwrap(), random.choice(loops).unwrap());
            let (block, other) = (random.choice(blocks).unwrap(), random.choice(slices).unwrap());
            match random.u8(..8) {
                0 => format!("y[r, {slice}] += 1\n"),
                1 => format!("if flag:\n    y[r, {slice}] = 1\nelse:\n    y[r, {other}] = 2\n"),
                2..5 => format!("for i in range({trips}):\n    y[r, {block}] = 3\n"),
                _ => format!("y[r, {slice}] = 4\n"),
            }
        };
        let body: String = (0..3).map(statement).collect();
        let kernel = compile(&per_row(random.choice(["N", "2 * N"]).unwrap(), body.trim_end()));
        if !needs_zeroing(&kernel) {
            assert_same_meaning(&kernel, random);
            covered += 1;
        }
    }
    assert!(covered > 80, "{covered}");
}

/// The type of each load of `x` once `y` lies on it, if it may.
fn loads_in_place(source: &str) -> Option<Vec<String>> {
    let (x, y) = (Param::from_u32(0), Param::from_u32(1));
    allows_in_place(&checked_phases(source), x, y).then(|| {
        let phased = phases(&compile(source), &[(x, y)]);
        assert_eq!(phased.in_place, [(x, y)]);
        let loads = phased.insts.values().filter_map(|data| match &data.op {
            Op::Load { tensor, at } if *tensor == x => Some(phased.show_subscripts(at)),
            _ => None,
        });
        loads.collect()
    })
}

#[test]
fn loads_that_come_before_their_stores_stay() {
    let ema = "level = 0.0\nfor i in range(N):\n    level += x[r, i]\n    y[r, i] = level";
    assert_eq!(loads_in_place(&per_row("N", ema)).unwrap(), ["[r, i]"]);
    let halves = "y[r, :N] = x[r, :N] * 2\ny[r, N:] = x[r, N:] * 3";
    assert_eq!(loads_in_place(&per_row("2 * N", halves)).unwrap(), ["[r, :N]", "[r, N:+N]"]);
}

#[test]
fn other_loads_come_from_one_snapshot() {
    let swap = "y[r, :N] = x[r, N:]\ny[r, N:] = x[r, :N]";
    assert_eq!(loads_in_place(&per_row("2 * N", swap)).unwrap(), ["[r, :2*N]"]);
    let reverse = "for i in range(N):\n    y[r, i] = x[r, N - 1 - i]";
    assert_eq!(loads_in_place(&per_row("N", reverse)).unwrap(), ["[r, :N]"]);
    let groups =
        "for g in parallel(G):\n    for i in range(4):\n        y[4 * g + i] = x[4 * g + 3 - i]";
    let groups = source("x: f32[4 * G], y: Out[f32[4 * G]]", groups);
    assert_eq!(loads_in_place(&groups).unwrap(), ["[4*g:+4]"]);
}

#[test]
fn an_input_that_other_programs_or_phases_need_is_not_overwritten() {
    assert_eq!(loads_in_place(&per_row("N", "y[r, :] = x[R - 1 - r, :]")), None);
    assert_eq!(loads_in_place(&per_row("N", "y[r, 1:] = x[r, 1:]")), None);
    assert_eq!(
        loads_in_place(&source("x: f32[R, N], y: Out[f32[R, N]]", "y[...] = x / sum(x)")),
        None
    );
    assert_eq!(loads_in_place(&source("x: f32[N], y: Out[f64[N]]", "y[...] = x")), None);
}

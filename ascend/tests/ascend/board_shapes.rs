//! The shapes for which hand-written kernels have figures from a board. With `TILEX_TEST_FULL=1`
//! they have their full size, and `--nocapture` prints the table of `docs/ascend.md`.

use crate::cases::{Family, scatter_add, usual};
use crate::support::{Subject, is_full};
use tilex_ascend::CORES;

/// A mode, a shape, and the most bytes that it may move, over the least possible.
type Row = (i64, &'static str, f64);

/// For a shape that is too small to be judged.
const ANY: f64 = f64::INFINITY;

/// An axis of 1024 or more that the operation does not work along changes no mode, and is cut.
fn affordable(shape: &str) -> String {
    let cut = |pair: &str| match pair {
        _ if is_full() => pair.into(),
        "O=1024" | "O=4096" => "O=160".into(),
        "I=4096" => "I=256".into(),
        "O=64" if shape.contains("I=256") => "O=5".into(),
        _ => String::from(pair),
    };
    Vec::from_iter(shape.split(' ').map(cut)).join(" ")
}

fn measure(name: &str, subject: &Subject, rows: &[Row]) {
    for &(mode, shape, most) in rows {
        let call = subject.call(&affordable(shape));
        let counters = subject.agree(&call, CORES).unwrap();
        let len = |name| call.bytes[subject.position(name)].len();
        let mut least: usize = call.bytes.iter().map(Vec::len).sum();
        if ["gather", "index_select"].contains(&name) {
            least -= len("x").saturating_sub(len("y"));
        }
        let traffic = counters.bytes_moved() as f64 / least as f64;
        let balance = counters.byte_balance();
        println!("| {name} | {shape} | {mode} | {:.0}% | {traffic:.2} |", 100.0 * balance);
        assert_eq!(counters["mode"], mode, "{}", call.title);
        let is_judged = most != ANY && affordable(shape) == shape;
        assert!(!is_judged || balance >= 0.9 && traffic <= most, "{}\n{counters}", call.title);
    }
}

#[test]
fn gather() {
    let rows = [
        (0, "O=4096 A=4096 K=4096", 1.2),
        (1, "O=8 A=100000 K=100000", 7.1),
        (1, "O=2 A=131072 K=300000", 11.1),
        (2, "O=2 A=200000 K=200000", 4.6),
        (1, "O=2 A=30000 K=30000", 5.8),
    ];
    measure("gather", &usual(Family::Gather), &rows);
}

const SCATTERS: [Row; 4] = [
    (0, "O=1024 A=4096 K=4096", 1.2),
    (0, "O=4096 A=4096 K=4096", 1.2),
    (0, "O=2 A=8192 K=100000", 19.1),
    (0, "O=2 A=131072 K=300000", 15.8),
];

#[test]
fn scatter() {
    measure("scatter", &usual(Family::Scatter), &SCATTERS);
}

#[test]
fn scatter_reduce() {
    measure("scatter_add", &scatter_add(), &SCATTERS);
}

#[test]
fn index_select() {
    let rows = [
        (0, "A=1024 I=4096 K=256", 1.2),
        (0, "A=4096 I=4096 K=4096", 1.2),
        (1, "O=4096 A=4096 K=2048", 1.55),
        (1, "O=4096 A=4096 K=4096", 1.2),
    ];
    measure("index_select", &usual(Family::Select), &rows);
}

#[test]
fn index_add() {
    let rows = [
        (0, "A=1024 I=4096 K=1024", 1.2),
        (0, "A=4096 I=4096 K=4096", 1.2),
        (0, "O=64 A=4096 I=256 K=64", 1.2),
        (1, "O=4096 A=4096 K=2048", 1.2),
        (1, "O=2 A=20000 K=10000", 10.8),
        (2, "O=64 A=256 K=8192", 2.9),
    ];
    measure("index_add", &usual(Family::IndexAdd), &rows);
}

#[test]
fn repeat_interleave() {
    let rows = [
        (0, "A=4096 I=4096 K=8192", 1.2),
        (1, "O=4096 A=4096 K=8192", 1.2),
        (0, "A=1024 I=4096 K=2048", 1.2),
        (1, "O=1024 A=4096 K=8192", 1.2),
        (0, "O=8 A=32 I=16 K=64", ANY),
        (1, "A=4096 K=8192", ANY),
    ];
    measure("repeat by 2", &usual(Family::RepeatAll), &rows);
    measure("repeat by counts", &usual(Family::RepeatEach), &[(0, "A=4096 I=4096 counts=4", 1.2)]);
}

#[test]
fn a_relay_evens_the_scalar_work_too() {
    let subject = usual(Family::IndexAdd);
    let counters = subject.agree(&subject.call("O=64 A=256 K=8192"), CORES).unwrap();
    assert!(counters.step_balance() >= 0.9, "{counters}");
}

#[test]
fn the_hit_table_spares_a_scan_for_each_slab() {
    let subject = usual(Family::IndexAdd);
    let run = |shape| subject.agree(&subject.call(shape), 2).unwrap();
    let (few, many) = (run("A=2000 I=8 K=4000"), run("A=2000 I=512 K=4000"));
    assert!(many["t.slab"] * 10 < few["t.slab"], "the longer rows make ten times the slabs");
    assert!(many["scalarSteps"] < few["scalarSteps"] * 5 / 4, "{few}\n{many}");
}

#[test]
fn hits_past_the_table_are_not_sought_again_for_each_slab() {
    let subject = usual(Family::IndexAdd);
    let cores = if is_full() { 8 } else { 2 };
    let (rows, indices) = (1000 * cores, 10_000 * cores);
    let counters =
        subject.agree(&subject.call(&format!("A={rows} I=128 K={indices}")), cores).unwrap();
    let slabs = rows / cores / counters["t.slab"];
    assert!(slabs >= 6 && indices / cores > 2 * 4096, "{counters}");
    // Compacting an index takes three steps, and a slab takes two for each hit that it passes.
    assert!(counters["scalarSteps"] <= indices * (3 * cores + 2 * (slabs + 1) + 8), "{counters}");
}

#[test]
fn a_gather_down_columns_reads_them_once() {
    let subject = usual(Family::Gather);
    let call = subject.call(if is_full() { "A=4096 K=4096 I=320" } else { "A=4096 K=4096 I=16" });
    let counters = subject.agree(&call, call.dims[2] / 8).unwrap();
    let least: usize = call.bytes.iter().map(Vec::len).sum();
    println!(
        "| gather | {} | 3 | {:.2} |",
        call.dims[2],
        counters.bytes_moved() as f64 / least as f64
    );
    assert!(counters["asked"] as f64 <= 1.01 * least as f64, "{counters}");
}

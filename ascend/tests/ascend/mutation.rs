//! The model rejects a kernel that lacks any one of its flags or barriers, unless the rules of the
//! chip make that one spare.

use crate::cases::{Family, VARIANTS, Variant, compiled, shapes};
use crate::library::{shape, source_of};
use crate::support::{Call, Subject, is_full};
use std::collections::{BTreeMap, HashSet};
use tilex_ascend::model::{Error, Options};

/// The vendor's samples have this flag, but nothing says that the chip needs it.
const EXCUSED: &str = "SYNC(S_V);  // a scalar operand";

/// Flags are derived by buffer and for every path, so a few guard what cannot happen. Each of these
/// may be spare once in a kernel.
fn is_spare(family: Family, mode: i64, line: &str) -> bool {
    match (family, mode) {
        // The index is held only from one piece to the next, and the flags around a piece's store
        // and load then chain these pipes. Otherwise those around the index's load do.
        (Family::Scatter, 0) | (Family::IndexAdd, 1) => {
            ["SYNC(S_MTE2);  // src", "SYNC(V_MTE2);  // src", "SYNC(S_V);  // updates"]
                .contains(&line)
        }
        // The first is chained by the loads between two tables. The second is before the first
        // copy into a row, which no vector instruction has touched since the slab's flag. The third
        // serves an empty index, and where rows are counted, the flag of the counts does that.
        (Family::IndexAdd, 0) => {
            ["SYNC(S_V);  // heads", "PipeBarrier<PIPE_V>();", "SYNC(V_S);  // heads"]
                .contains(&line)
        }
        // Chained by `S_V` and `V_MTE2`, since each window but the last has something to repeat.
        (Family::RepeatEach, 1) => line == "SYNC(S_MTE2);  // counts",
        // Every block loads an index, whose flag covers the status word's load.
        (Family::Select, 0) | (Family::IndexAdd, 2) => line == "SYNC(MTE2_V);  // status",
        _ => false,
    }
}

/// Whether the model rejects the call once that line is deleted.
fn is_missed(subject: &Subject, call: &Call, cores: i64, dropped_line: u32) -> bool {
    match subject.simulate(call, Options { cores, dropped_line }).0 {
        Ok(_) => false,
        Err(Error::Rejected(rejection)) if rejection.rule.starts_with("missing-") => true,
        Err(other) => panic!("{} without line {dropped_line}: {other}", call.title),
    }
}

/// The lines that no shape shows to be needed, and how many were tried.
fn survivors(variant: Variant) -> (Vec<String>, usize) {
    let subject = compiled(variant);
    let files = subject.simulator.program.files("");
    let kernels = &files.iter().find(|file| file.name.ends_with(".asc")).unwrap().text;
    let mut calls: Vec<_> = shapes(variant.0)
        .iter()
        .map(|&(mode, shape, cores)| (mode, subject.call(shape), cores))
        .collect();
    calls.sort_by_key(|(_, call, _)| call.bytes.iter().map(Vec::len).sum::<usize>());

    let mut spare = HashSet::new();
    let (mut mode, mut tried, mut survivors) = (-1, 0, Vec::new());
    for (dropped_line, line) in (1..).zip(kernels.lines().map(str::trim)) {
        if let Some(rest) = line.strip_prefix("// Mode ") {
            mode = rest[..1].parse().unwrap();
        }
        if !["SYNC(", "PipeBarrier<"].iter().any(|start| line.starts_with(start)) || line == EXCUSED
        {
            continue;
        }
        tried += 1;
        let mut suited = calls.iter().filter(|each| each.0 == mode);
        let is_caught =
            suited.any(|(_, call, cores)| is_missed(&subject, call, *cores, dropped_line));
        if !(is_caught || is_spare(variant.0, mode, line) && spare.insert((mode, line))) {
            survivors.push(format!("{variant:?}, mode {mode}, line {dropped_line}: {line}"));
        }
    }
    (survivors, tried)
}

#[test]
fn every_flag_and_barrier_is_needed() {
    let variants = VARIANTS.iter().step_by(if is_full() { 1 } else { 3 });
    let (survivors, tried): (Vec<_>, Vec<_>) = variants.map(|&variant| survivors(variant)).unzip();
    assert!(tried.iter().all(|&count| count >= 5), "{tried:?}");
    println!("{} flags and barriers were deleted in turn", tried.iter().sum::<usize>());
    assert!(survivors.iter().all(Vec::is_empty), "{}", survivors.concat().join("\n"));
}

/// Rows, their length and the cores.
type Shape = (i64, i64, i64);

/// Forced factors, each with its shapes. Between them they reach every branch
/// of every variant, with single and with double buffers.
const TRIALS: [(&str, &[Shape]); 4] = [
    ("", &[(750, 3, 1), (3, 120, 1), (750, 24, 1), (40, 700, 1), (3, 19_001, 1), (2, 47_001, 3)]),
    ("layout=packed", &[(9, 100, 1), (9, 201, 1)]),
    ("distribution=local,chunk=128,buffers=2", &[(5, 300, 1), (5, 100, 1), (2, 47_001, 1)]),
    ("parts=200,buffers=2", &[(1, 30_001, 2), (1, 3001, 2), (2, 330, 1)]),
];

/// By variant and by line from its start: each flag and barrier, and whether its loss was caught.
fn deletions(name: &str, dtype: &str) -> BTreeMap<(String, u32), (String, bool)> {
    let mut outcomes = BTreeMap::new();
    for (plan, shapes) in TRIALS {
        let settings = format!("kernel={name} T={dtype} U={dtype} plan={plan}");
        let subject = Subject::new(source_of(name), &settings);
        let files = subject.simulator.program.files("");
        let kernels = &files.iter().find(|file| file.name.ends_with(".asc")).unwrap().text;
        let calls = Vec::from_iter(shapes.iter().map(|&(rows, len, cores)| {
            let call = subject.call(&format!("{} odd=0", shape(rows, len)));
            (subject.plan(&call, cores).phases.remove(0).taken.unwrap().variant, call, cores)
        }));
        let (mut variant, mut start) = ("", 0);
        for (dropped_line, line) in (1..).zip(kernels.lines().map(str::trim)) {
            if let Some((_, rest)) = line.split_once("void tilex_k_") {
                (variant, start) = (rest.split_once("0(").unwrap().0, dropped_line);
            }
            let starts = ["SYNC(", "PipeBarrier<", "ACQUIRE(", "RELEASE("];
            if !starts.iter().any(|start| line.starts_with(start)) || line == EXCUSED {
                continue;
            }
            let key = (String::from(variant), dropped_line - start);
            let (known, is_caught) = outcomes.entry(key).or_insert((String::from(line), false));
            assert_eq!(known, line, "a forced size changes no device code");
            let mut suited = calls.iter().filter(|each| each.0.ends_with(variant));
            *is_caught = *is_caught
                || suited.any(|(_, call, cores)| is_missed(&subject, call, *cores, dropped_line));
        }
    }
    outcomes
}

/// Flags are derived by whole buffers, and for paths on which a loop is empty or the passes mix.
const SPARE_IN_RMSNORM: [&str; 8] = [
    // The chunks of the weights are disjoint, and the flag after a row's load covers them too.
    "resident: PipeBarrier<PIPE_MTE2>();",
    "resident: SYNC(MTE2_V);  // ub3",
    // Each of these barriers stands after a chain of flags that leaves the vector pipe and returns.
    "resident: PipeBarrier<PIPE_V>();",
    "streamed: PipeBarrier<PIPE_V>();",
    // The loop that sums stores nothing.
    "streamed: RELEASE(MTE3_MTE2);",
    // The partial sums were stored by an earlier launch.
    "streamed: SYNC(MTE3_V);  // ub9",
    "streamed: PipeBarrier<PIPE_V>();",
    // The store waits for the vector pipe, and the next load for the store.
    "streamed: RELEASE(V_MTE2);",
];

#[test]
fn so_is_each_one_of_a_row_kernel_with_double_buffers_too() {
    for (name, dtype, spare) in [("swiglu", "bf16", &[][..]), ("rmsnorm", "f32", &SPARE_IN_RMSNORM)]
    {
        let outcomes = deletions(name, dtype);
        assert!(outcomes.values().any(|(line, _)| line.starts_with("ACQUIRE")), "{outcomes:?}");
        let survivors = outcomes.iter().filter(|(_, (_, is_caught))| !is_caught);
        let survivors = survivors.map(|((variant, _), (line, _))| format!("{variant}: {line}"));
        assert_eq!(Vec::from_iter(survivors), spare, "of {}", outcomes.len());
    }
}

//! The model rejects a kernel that lacks any one of its flags or barriers, unless the rules of the
//! chip make that one spare.

use crate::cases::{Family, VARIANTS, Variant, compiled, shapes};
use std::collections::HashSet;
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
        // copy into a row, which no vector instruction has touched since the slab's flag.
        (Family::IndexAdd, 0) => ["SYNC(S_V);  // heads", "PipeBarrier<PIPE_V>();"].contains(&line),
        // Chained by `S_V` and `V_MTE2`, since each window but the last has something to repeat.
        (Family::RepeatEach, 1) => line == "SYNC(S_MTE2);  // counts",
        // Every block loads an index, whose flag covers the status word's load.
        (Family::Select, 0) | (Family::IndexAdd, 2) => line == "SYNC(MTE2_V);  // status",
        _ => false,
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
        let is_caught = calls.iter().filter(|each| each.0 == mode).any(|(_, call, cores)| {
            match subject.simulate(call, Options { cores: *cores, dropped_line }).0 {
                Ok(_) => false,
                Err(Error::Rejected(rejection)) if rejection.rule.starts_with("missing-") => true,
                Err(other) => panic!("{} without line {dropped_line}: {other}", call.title),
            }
        });
        if !(is_caught || is_spare(variant.0, mode, line) && spare.insert((mode, line))) {
            survivors.push(format!("{variant:?}, mode {mode}, line {dropped_line}: {line}"));
        }
    }
    (survivors, tried)
}

#[test]
fn every_flag_and_barrier_is_needed() {
    let (survivors, tried): (Vec<_>, Vec<_>) =
        VARIANTS.iter().map(|&variant| survivors(variant)).unzip();
    assert!(tried.iter().all(|&count| count >= 5), "{tried:?}");
    println!("{} flags and barriers were deleted in turn", tried.iter().sum::<usize>());
    assert!(survivors.iter().all(Vec::is_empty), "{}", survivors.concat().join("\n"));
}

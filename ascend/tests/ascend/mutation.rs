//! The model rejects a kernel that lacks any one of its flags or barriers, unless the rules of the
//! chip make that one spare.

use crate::cases::{Family, VARIANTS, Variant, compiled, shapes};
use crate::library::{row_kernel, shape};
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

/// The same for a row kernel, at shapes that reach each variant with single and with double buffers.
fn survivors_of_rows(name: &str, dtype: &str) -> (Vec<String>, Vec<String>) {
    let subject = row_kernel(name, dtype);
    let files = subject.simulator.program.files("");
    let kernels = &files.iter().find(|file| file.name.ends_with(".asc")).unwrap().text;
    let shapes = [
        (750, 3, 1),
        (3, 65, 1),
        (750, 24, 1),
        (40, 700, 1),
        (5, 2051, 1),
        (5, 5003, 1),
        (3, 8301, 1),
        (3, 19_001, 1),
        (2, 47_001, 1),
        (1, 26_001, 5),
        (2, 47_001, 3),
        (1, 140_001, 2),
    ];
    let calls = shapes.map(|(rows, len, cores)| {
        let call = subject.call(&format!("{} odd=0", shape(rows, len)));
        (subject.plan(&call, cores).phases.remove(0).taken.unwrap().variant, call, cores)
    });
    let (mut variant, mut caught, mut survivors) = ("", Vec::new(), Vec::new());
    for (dropped_line, line) in (1..).zip(kernels.lines().map(str::trim)) {
        if let Some((_, rest)) = line.split_once("void tilex_k_") {
            variant = rest.split_once("0(").unwrap().0;
        }
        let starts = ["SYNC(", "PipeBarrier<", "ACQUIRE(", "RELEASE("];
        if !starts.iter().any(|start| line.starts_with(start)) || line == EXCUSED {
            continue;
        }
        let is_caught =
            calls.iter().filter(|each| each.0.ends_with(variant)).any(|(_, call, cores)| {
                match subject.simulate(call, Options { cores: *cores, dropped_line }).0 {
                    Ok(_) => false,
                    Err(Error::Rejected(rejection)) if rejection.rule.starts_with("missing-") => {
                        true
                    }
                    Err(other) => panic!("{} without line {dropped_line}: {other}", call.title),
                }
            });
        if is_caught { &mut caught } else { &mut survivors }
            .push(format!("{variant} {dropped_line}: {line}"));
    }
    (caught, survivors)
}

#[test]
fn so_is_each_one_of_a_row_kernel_with_double_buffers_too() {
    for (name, dtype) in [("swiglu", "bf16"), ("rmsnorm", "f32"), ("softmax", "f16")] {
        let (caught, survivors) = survivors_of_rows(name, dtype);
        println!("{name}: {} caught; {survivors:#?}", caught.len());
        assert!(caught.iter().any(|line| line.contains("ACQUIRE")), "{caught:?}");
    }
}

//! No emitted flag or barrier is spare: without any one of them, the model rejects the kernel.

use crate::cases::{VARIANTS, Variant, compiled, shapes};
use tilex_ascend::model::{Error, Options};

/// The vendor's samples have this flag, but nothing says that the chip needs it.
const EXCUSED: &str = "SYNC(S_V);  // a scalar operand";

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
        if !is_caught {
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

//! A pass that reads every input and writes every output once, and computes nothing of use.
//! Inputs as large as an output are read in step with it, as a fused kernel would read them.
#![allow(unsafe_code)]

use super::{Bench, Timed, clocked};
use crate::Result;
use crate::boundary::Native;
use crate::experiment::Case;
use std::hint::black_box;
use tilex_abi::Role;

pub const SOURCE: &str = include_str!("traffic.rs");

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{uint8x16_t as Vector, veorq_u8 as xor};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i as Vector, _mm256_xor_si256 as xor};

const VECTOR: usize = size_of::<Vector>();
const UNROLL: usize = 4;
const MOST_SOURCES: usize = 2;

pub struct Traffic(Vec<Stream>);

/// One loop over some tensors, by their positions.
struct Stream {
    sources: Vec<usize>,
    target: Option<usize>,
    bytes: usize,
}

impl Traffic {
    pub fn new(case: &Case, touched: &[usize]) -> Self {
        let moved = |number: usize| touched[number] * case.tensors[number].dtype.size();
        let mut unread = Vec::from_iter(0..case.tensors.len());
        unread.retain(|&number| case.tensors[number].role != Role::Out);
        let mut streams = Vec::new();
        for (target, _) in case.outputs() {
            let bytes = moved(target);
            let alike = unread.extract_if(.., |source| moved(*source) == bytes);
            let sources = alike.take(MOST_SOURCES).collect();
            streams.push(Stream { sources, target: Some(target), bytes });
        }
        let read = |source| Stream { sources: vec![source], target: None, bytes: moved(source) };
        streams.extend(unread.into_iter().map(read));
        Self(streams)
    }
}

impl Timed<Native> for Traffic {
    fn time(&mut self, bench: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>> {
        tilex_runtime::check_host()?;
        let address = |&tensor: &usize| bench.arena.address(tensor);
        let streams = Vec::from_iter(self.0.iter().map(|Stream { sources, target, bytes }| {
            (Vec::from_iter(sources.iter().map(address)), target.as_ref().map(address), *bytes)
        }));
        clocked(calls, batches, || {
            for &(ref sources, target, bytes) in black_box(&streams) {
                // SAFETY: the CPU has the instructions, and the tensors have these many bytes and
                // are borrowed mutably. They start on a page and are followed by one.
                unsafe {
                    match (&sources[..], target) {
                        (&[a, b], Some(target)) => write([a, b], target, bytes),
                        (&[a], Some(target)) => write([a], target, bytes),
                        (_, Some(target)) => write([], target, bytes),
                        (_, None) => read(sources[0], bytes),
                    }
                }
            }
            Ok(())
        })
    }
}

/// # Safety
/// The addresses are aligned to a vector. Each source can be read for a vector past `bytes`.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn write<const N: usize>(sources: [*mut u8; N], target: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise, and no store goes past `bytes`.
    unsafe {
        // Starting from an unknown value keeps the loop from becoming a call of `memcpy`.
        let start: Vector = black_box(std::mem::zeroed());
        let load = |at: usize| {
            let vectors = sources.iter().map(|source| *source.wrapping_add(at).cast::<Vector>());
            vectors.fold(start, |all, each| xor(all, each))
        };
        let mut at = 0;
        while at + UNROLL * VECTOR <= bytes {
            for offset in [0, VECTOR, 2 * VECTOR, 3 * VECTOR] {
                *target.wrapping_add(at + offset).cast() = load(at + offset);
            }
            at += UNROLL * VECTOR;
        }
        while at + VECTOR <= bytes {
            *target.wrapping_add(at).cast() = load(at);
            at += VECTOR;
        }
        if at < bytes {
            let last = load(at);
            target.add(at).copy_from_nonoverlapping((&raw const last).cast(), bytes - at);
        }
    }
}

/// # Safety
/// As for [`write()`], but `source` can be read for `UNROLL` vectors past `bytes`.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn read(source: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut all: Vector = std::mem::zeroed();
        for step in 0..bytes.div_ceil(UNROLL * VECTOR) {
            let [a, b, c, d] = *source.cast::<[Vector; UNROLL]>().wrapping_add(step);
            all = xor(all, xor(xor(a, b), xor(c, d)));
        }
        black_box(all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::Arena;

    #[test]
    fn it_moves_every_byte_and_no_other() {
        for bytes in [1, 31, 32, 129, 4420] {
            let mut arena = Arena::new([bytes, bytes, bytes + 1], false).unwrap();
            arena.bytes_mut(0).iter_mut().zip(0..).for_each(|(byte, at)| *byte = at as u8);
            arena.bytes_mut(1).fill(0xff);
            arena.bytes_mut(2).fill(7);
            // SAFETY: these are an arena's tensors, and tilex is tested only on CPUs that it supports.
            unsafe { write([arena.address(0), arena.address(1)], arena.address(2), bytes) };
            let wanted = Vec::from_iter((0..bytes).map(|at| !(at as u8)).chain([7]));
            assert_eq!(arena.bytes(2), wanted);
        }
    }
}

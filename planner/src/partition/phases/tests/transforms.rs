//! Each transform applies where it should, and keeps the meaning.

use super::{assert_phased_form, checked_phases, compile, outcome, random_memory, source};
use crate::partition::{Partition, partition};
use crate::{Machine, Transform};
use fastrand::Rng;
use tilex_abi::{AxisOrder, Strides};
use tilex_xir::ir::{Inst, Kernel, Op};

#[track_caller]
fn partitioned(parameters: &str, body: &str, strides: &[Strides]) -> Partition {
    let source = source(parameters, body);
    checked_phases(&source);
    partition(&compile(&source), &[], strides, &Machine::AVX2, &Transform::ALL.into())
}

/// The extents of each phase.
fn extents(kernel: &Kernel) -> Vec<Vec<i64>> {
    let of_phase = |&inst: &Inst| match &kernel[inst].op {
        Op::Parallel { extents, .. } => extents.iter().map(|each| each.as_constant()).collect(),
        _ => None,
    };
    kernel[kernel.body].insts.iter().filter_map(of_phase).collect()
}

#[test]
fn programs_follow_the_memory_order_of_the_output() {
    let last = Strides::Permuted(AxisOrder::of(&[2, 3, 4], &[1, 8, 2]).unwrap());
    let parameters = "x: f32[2, 3, 4], y: Out[f32[2, 3, 4]]";
    for (body, expected) in [
        ("y[...] = x + 1", vec![3, 4]),
        ("for c, h, w in parallel(2, 3, 4): y[c, h, w] = x[c, h, w]", vec![3, 4, 2]),
        ("for c, h in parallel(2, 3): y[c, h] = x[c, h] - max(x[c, h])", vec![3, 2]),
        // The first fault has to be that of the source's order.
        ("for c, h in parallel(2, 3): y[c, h] = x[c, h, i64(x[c, h, 0])]", vec![2, 3]),
    ] {
        assert_eq!(extents(&partitioned(parameters, body, &[last; 2]).kernel), [expected]);
    }
}

#[test]
fn borders_get_phases_of_their_own() {
    for (value, expected) in [
        ("x[r, clamp(t - 2, 0, 39)] + x[r, clamp(t + 1, 0, 39)]", &[2, 37, 1][..]),
        ("x[r, t - 3] if t >= 3 else 0", &[3, 37]),
        ("x[r, t + 1] if t + 1 < 40 else 0", &[39, 1]),
        ("max(x[r, maximum(t - 1, 0):t + 2])", &[1, 38, 1]),
        ("x[r, t] if t < 20 else 0", &[40]),
        // Every part could fail.
        ("x[r, i64(x[r, t])] if t >= 3 else x[r, i64(x[r, 0])]", &[40]),
    ] {
        let body = format!("for r, t in parallel(2, 40): y[r, t] = {value}");
        let split = partitioned("x: f32[2, 40], y: Out[f32[2, 40]]", &body, &[]).kernel;
        let found: Vec<i64> = extents(&split).iter().map(|phase| phase[1]).collect();
        assert_eq!(found, expected, "{value}");
    }
}

#[test]
fn only_a_store_that_is_sure_to_be_read_is_forwarded() {
    for (body, is_forwarded) in [
        ("m[...] = m + g\np[...] = p - m", true),
        ("m[...] = m + g\nm[0] = 1\np[...] = p - m", false),
        ("m[...] = m + g\np[...] = p - m[::-1]", false),
        ("if g[0] > 0: m[...] = g\nelse: p[...] = m", false),
        ("m[...] = g\nfor i in range(2):\n    p[...] = p + m\n    m[...] = -g", false),
    ] {
        let parameters = "p: InOut[f32[N]], m: InOut[f32[N]], g: f32[N]";
        let transforms = partitioned(parameters, body, &[]).transforms;
        assert_eq!(transforms.contains(&Transform::ForwardStores), is_forwarded, "{body}");
    }
}

#[test]
fn a_row_is_prefetched_if_an_index_picks_it_from_a_large_table() {
    for (table, row, is_prefetched) in
        [("V", "ids[i]", true), ("V", "i", false), ("8", "ids[i]", false)]
    {
        let parameters = format!("w: f32[{table}, 20], ids: i64[L], y: Out[f32[20]]");
        let body = format!("total = zeros(20)\nfor i in range(L): total += w[{row}]\ny[:] = total");
        let transforms = partitioned(&parameters, &body, &[]).transforms;
        assert_eq!(transforms.contains(&Transform::PrefetchRows), is_prefetched, "{table} {row}");
    }
}

#[test]
fn a_long_reduction_is_split_with_the_same_bits() {
    for (length, value, is_split) in [
        (32 * 4096 + 1, "sum(x)", true),
        (51 * 4096 - 7, "sum((x - max(x)) * x)", true),
        (32 * 4096, "prod(1 + x / 64)", true),
        (32 * 4096 - 1, "sum(x)", false),
        (32 * 4096, "f32(argmax(x))", false),
    ] {
        let parameters = format!("x: f32[{length}], y: Out[f32]");
        let kernel = compile(&source(&parameters, &format!("y[...] = {value}")));
        let split = partition(&kernel, &[], &[], &Machine::AVX2, &Transform::ALL.into()).kernel;
        assert_phased_form(&split);
        assert_eq!(extents(&split).contains(&vec![32]), is_split, "{value}");
        let memory = random_memory(&kernel, &[], &mut Rng::with_seed(1));
        let [expected, found] = [kernel, split].map(|each| outcome(&each, &[], memory.clone()));
        assert_eq!(found.unwrap(), expected.unwrap(), "{value}");
    }
}

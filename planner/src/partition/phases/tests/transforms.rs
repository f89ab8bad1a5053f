//! Each transform applies where it should, and keeps the meaning.

use super::{
    assert_phased_form, checked_phases, compile, outcome, random_memory, source, with_strides,
};
use crate::Transform;
use crate::partition::Partition;
use fastrand::Rng;
use tilex_abi::{AxisOrder, Strides};
use tilex_xir::ir::{Inst, Kernel, Op};

#[track_caller]
fn partitioned(parameters: &str, body: &str, strides: &[Strides]) -> Partition {
    let source = source(parameters, body);
    checked_phases(&source);
    with_strides(&compile(&source), strides)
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
        // The two channels become a tile.
        ("for c, h, w in parallel(2, 3, 4): y[c, h, w] = x[c, h, w]", vec![3, 4]),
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
        // A narrow border may become a tile, and then has no extent of its own.
        let length =
            |(phase, &tile): (&Vec<i64>, &i64)| phase.get(1).copied().unwrap_or(tile.min(7));
        let phases = extents(&split);
        assert_eq!(phases.len(), expected.len(), "{value}");
        let found: Vec<i64> = phases.iter().zip(expected).map(length).collect();
        assert_eq!(found, expected, "{value}");
    }
}

#[test]
fn borders_of_an_open_axis_may_be_as_wide_as_another_dim() {
    for (body, phases) in [
        ("y[r, t] = x[r, clamp(t - 2, 0, N - 1)] + x[r, clamp(t + 1, 0, N - 1)]", 3),
        ("y[r, t] = x[r, t - K] * w[0] if t >= K else 0", 2),
        ("y[r, t] = max(x[r, maximum(t - 1, 0):t + 1])", 2),
        ("y[r, t] = x[r, t] if t >= r else 0", 1),
    ] {
        let body = format!("for r, t in parallel(R, N): {body}");
        let split =
            partitioned("x: f32[R, N], w: f32[K + 1], y: Out[f32[R, N]]", &body, &[]).kernel;
        let is_phase = |inst: &&Inst| matches!(split[**inst].op, Op::Parallel { .. });
        assert_eq!(split[split.body].insts.iter().filter(is_phase).count(), phases, "{body}");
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
        (95 * 4096 + 9, "sum(x)", true),
        (32 * 4096 - 1, "sum(x)", false),
        (32 * 4096, "f32(argmax(x))", false),
    ] {
        let parameters = format!("x: f32[{length}], y: Out[f32]");
        let kernel = compile(&source(&parameters, &format!("y[...] = {value}")));
        let split = with_strides(&kernel, &[]).kernel;
        assert_phased_form(&split);
        assert_eq!(extents(&split).iter().any(|phase| !phase.is_empty()), is_split, "{value}");
        assert_same_bits(kernel, split);
    }
}

#[test]
fn so_is_one_down_a_few_columns_or_in_the_only_program() {
    for (parameters, body, runs) in [
        ("x: f32[50001, 3], w: f32[3], y: Out[f32[3]]", "y[...] = sum(x * w, axis=0)", 12),
        ("x: f32[1, 135000], y: Out[f32[1]]", "for b in parallel(1): y[b] = sum(x[b, :])", 32),
    ] {
        let kernel = compile(&source(parameters, body));
        let split = with_strides(&kernel, &[]).kernel;
        assert_eq!(extents(&split)[0], [runs], "{body}");
        assert_same_bits(kernel, split);
    }
}

#[track_caller]
fn assert_same_bits(kernel: Kernel, split: Kernel) {
    let memory = random_memory(&kernel, &[], &mut Rng::with_seed(1));
    let [expected, found] = [kernel, split].map(|each| outcome(&each, &[], memory.clone()));
    assert_eq!(found.unwrap(), expected.unwrap());
}

#[test]
fn the_counter_that_follows_memory_goes_last_and_its_programs_become_bands() {
    for (body, expected) in [
        ("for j, i in parallel(300, 20): y[i, j] = x[i, j]", vec![20, 300]),
        ("for j in parallel(300): y[:, j] = x[:, j] - sum(x[:, j])", vec![2]),
        ("for i, j in parallel(20, 3): y[i, j] = x[i, j] + j", vec![20]),
        // Rows are followed as it is.
        ("for i in parallel(20): y[i, :] = x[i, :] - sum(x[i, :])", vec![20]),
        // A band could not tell which of its programs failed first, nor branch for some.
        ("for j in parallel(300): y[:, j] = x[:, j] * x[i64(x[0, j]), j]", vec![300]),
        ("for j in parallel(300):\n    if j > 7: y[:, j] = x[:, j]", vec![300]),
    ] {
        let kernel = partitioned("x: f32[20, 300], y: InOut[f32[20, 300]]", body, &[]).kernel;
        assert_eq!(extents(&kernel), [expected], "{body}");
    }
}

//! What fuses in a graph, and which buffers its values share.

use tilex_planner::graph::{Group, Kind, Operand, Operator, Reason, View, check, plan};

/// The last operator is the output. One with no sources reads an input.
fn graph(lines: &[(Kind, &[usize], &[View])]) -> Vec<Operator> {
    let operator = |(at, &(kind, sources, views)): (usize, &(Kind, &[usize], &[View]))| {
        let mut sources = Vec::from_iter(sources.iter().copied().map(Some));
        sources.resize(sources.len().max(1), None);
        let operand = |source| Operand { source, views: views.to_vec() };
        Operator {
            kind,
            operands: sources.into_iter().map(operand).collect(),
            is_output: at + 1 == lines.len(),
            dtype: "f32".into(),
            extent: 64,
        }
    };
    lines.iter().enumerate().map(operator).collect()
}

fn kernels(lines: &[(Kind, &[usize], &[View])]) -> Vec<(Vec<usize>, Reason)> {
    let groups = plan(&graph(lines)).unwrap();
    groups.into_iter().map(|group| (group.members, group.reason)).collect()
}

#[test]
fn work_fuses_before_and_after_a_product() {
    let gated: [(Kind, &[usize], &[View]); 5] = [
        (Kind::Pointwise, &[], &[]),
        (Kind::Product, &[0], &[View::IndexMap]),
        (Kind::Pointwise, &[1], &[View::Reshape]),
        (Kind::Product, &[], &[]),
        (Kind::Pointwise, &[2, 3], &[]),
    ];
    assert_eq!(kernels(&gated), [(vec![4, 3, 2, 1, 0], Reason::Output)]);
}

#[test]
fn a_value_is_stored_where_it_is_shared_or_cannot_fuse() {
    let found = kernels(&[
        (Kind::Pointwise, &[], &[]),
        (Kind::Product, &[0], &[]),
        (Kind::Pointwise, &[0, 1], &[]),
        (Kind::Reduction, &[2], &[]),
    ]);
    let expected =
        [(vec![0], Reason::Shared), (vec![1], Reason::CannotFuse), (vec![3, 2], Reason::Output)];
    assert_eq!(found, expected);
}

#[test]
fn a_long_chain_is_cut() {
    let sources = Vec::from_iter(0..99);
    let mut lines = vec![(Kind::Pointwise, &[][..], &[][..])];
    lines.extend(sources.chunks(1).map(|source| (Kind::Pointwise, source, &[][..])));
    let found = Vec::from_iter(kernels(&lines).into_iter().map(|(own, why)| (own.len(), why)));
    assert_eq!(
        found,
        [(4, Reason::KernelIsFull), (48, Reason::KernelIsFull), (48, Reason::Output)]
    );
}

#[test]
fn buffers_serve_again_and_the_checker_sees_one_taken_too_soon() {
    let operators = graph(&[
        (Kind::Call, &[], &[]),
        (Kind::Call, &[0], &[]),
        (Kind::Call, &[0, 1], &[]),
        (Kind::Call, &[2], &[]),
        (Kind::Call, &[3], &[]),
    ]);
    let groups = plan(&operators).unwrap();
    let buffers = Vec::from_iter(groups.iter().map(|group| group.buffer));
    assert_eq!(buffers, [Some(0), Some(1), Some(2), Some(0), None]);

    let refusal = |spoil: fn(&mut Vec<Group>)| {
        let mut groups = groups.clone();
        spoil(&mut groups);
        check(&operators, &groups).unwrap_err().reason
    };
    assert!(refusal(|groups| groups[2].buffer = Some(1)).contains("2 reads 1"));
    assert!(refusal(|groups| groups.swap(0, 1)).contains("1 reads 0"));
    assert!(refusal(|groups| groups.truncate(4)).contains("never stored"));
}

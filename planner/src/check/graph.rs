//! Follows the kernels of a graph, to see that each finds its operands and that every output is stored.

use super::{CheckError, Checked, require};
use crate::graph::{Group, Operator};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn check(operators: &[Operator], groups: &[Group]) -> Result<(), CheckError> {
    follow(operators, groups).map_err(|reason| CheckError { phase: "the graph".into(), reason })
}

fn follow(operators: &[Operator], groups: &[Group]) -> Checked {
    let (mut in_memory, mut holders) = (FxHashSet::default(), FxHashMap::default());
    for group in groups {
        let root = group.root();
        if let Some(old) = group.buffer.and_then(|buffer| holders.insert(buffer, root)) {
            require(operators[old].dtype == operators[root].dtype, || {
                format!("operators {old} and {root} share a buffer, but not a dtype")
            })?;
            in_memory.remove(&old);
        }
        for &member in &group.members {
            for source in operators[member].operands.iter().filter_map(|operand| operand.source) {
                require(group.members.contains(&source) || in_memory.contains(&source), || {
                    format!("operator {member} reads {source}, which is not in memory then")
                })?;
            }
        }
        require(operators[root].is_output == group.buffer.is_none(), || {
            format!("operator {root} has a buffer and is an output, or neither")
        })?;
        in_memory.insert(root);
    }
    let lost = (0..operators.len()).find(|at| operators[*at].is_output && !in_memory.contains(at));
    lost.map_or(Ok(()), |at| Err(format!("the output {at} is never stored")))
}

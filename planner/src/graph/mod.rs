//! Plans a graph of operators: which of them fuse into one kernel, and which buffer holds each kernel's result.
//!
//! It sees only each operator's kind of work and how it reads its operands, so it cannot recognise a layer.

mod buffers;
mod fuse;

use crate::CheckError;
use serde::Deserialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Pointwise,
    Reduction,
    Product,
    /// A gather.
    Lookup,
    /// It puts pieces side by side, as a concatenation does.
    Join,
    /// A scan, a sort or a scatter, whose result is whole only at its end.
    Last,
    /// Of a kernel that exists already.
    Call,
}

/// One step on the way from a value to the operator that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    /// Its elements repeat.
    Broadcast,
    /// Its axes split or merge.
    Reshape,
    /// A slice or a transposition.
    IndexMap,
    /// Only strides can say it, or the operator reads the value many times over.
    Memory,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Operand {
    /// An earlier operator, or `None` for an input of the graph.
    pub source: Option<usize>,
    pub views: Vec<View>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Operator {
    pub kind: Kind,
    pub operands: Vec<Operand>,
    /// Whether something outside the graph uses its result.
    pub is_output: bool,
    pub dtype: String,
    /// The elements that its result spans, at a typical size of each open dim.
    pub extent: u64,
}

/// Why a value goes to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Output,
    Shared,
    CannotFuse,
    KernelIsFull,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Output => "it leaves its segment",
            Self::Shared => "several kernels use it",
            Self::CannotFuse => "its user has to read it from memory",
            Self::KernelIsFull => "its user's kernel is full",
        })
    }
}

/// The operators of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// From the last to the first. The kernel stores the result of the last.
    pub members: Vec<usize>,
    pub reason: Reason,
    /// `None` for an output, whose memory the caller brings.
    pub buffer: Option<usize>,
}

impl Group {
    pub fn root(&self) -> usize {
        self.members[0]
    }

    /// The results of other groups that it loads.
    fn loads<'a>(&'a self, operators: &'a [Operator]) -> impl Iterator<Item = usize> + 'a {
        let operands = self.members.iter().flat_map(|&member| &operators[member].operands);
        operands.filter_map(|it| it.source).filter(|source| !self.members.contains(source))
    }
}

/// The kernels, in the order in which they run. Each operator comes after its operands.
pub fn plan(operators: &[Operator]) -> Result<Vec<Group>, CheckError> {
    let mut groups = fuse::groups(operators);
    buffers::assign(operators, &mut groups);
    check(operators, &groups).map(|()| groups)
}

pub use crate::check::graph::check;

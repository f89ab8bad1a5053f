//! How a CPU runs each route.

use crate::partition::order;
use cranelift_entity::EntityRef;
use std::fmt;
use tilex_xir::analysis::{Pattern, Route};
use tilex_xir::ir::{Kernel, Op, Scatter, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Lanes,
    RowCopies,
    OwnedRows,
    OwnedColumns,
    Buckets,
    InOrder,
    Pairs,
    Runs,
    PrefixSum,
    Subscript,
    Reduction,
    ScanColumns,
    ScanRows,
    ScanBlocks,
    Ranks,
    Radix,
    Selection,
}

/// Whether `tile` is what a loop carries round, perhaps with some parts replaced.
pub(super) fn is_carried(kernel: &Kernel, mut tile: Value) -> bool {
    while let Some(inst) = kernel[tile].inst {
        let position = tile.index() - kernel[inst].results[0].index();
        tile = match &kernel[inst].op {
            Op::Insert { tile, .. } | Op::Scatter(Scatter { tile, .. }) => *tile,
            Op::For { carried, .. } => carried[position],
            Op::If { otherwise, .. } => kernel[*otherwise].yields[position],
            _ => return false,
        };
    }
    true
}

impl Mode {
    /// `route` is one of those of `kernel`.
    pub fn of(kernel: &Kernel, route: &Route) -> Self {
        let (data, has_rows) = (&kernel[route.inst], !route.inner.is(1));
        match (&data.op, route.pattern) {
            (Op::Load { .. } | Op::Store { .. }, _) => Self::Subscript,
            (_, Pattern::ArgReduction) => Self::Reduction,
            (Op::Scan(_), _) if has_rows => Self::ScanColumns,
            (Op::Scan(scan), _)
                if scan.has_blocks() && !route.is_in_program && order::has_few_long_rows(route) =>
            {
                Self::ScanBlocks
            }
            (Op::Scan(_), _) => Self::ScanRows,
            (Op::Sort(sort), _) if order::selects(&sort.count, &route.size) => Self::Selection,
            (Op::Sort(_), _) if order::is_short(&route.size) == Some(true) => Self::Ranks,
            (Op::Sort(_), _) => Self::Radix,
            (_, Pattern::IndexSelect) if has_rows => Self::RowCopies,
            (_, Pattern::Take | Pattern::Gather | Pattern::IndexSelect) => Self::Lanes,
            (&Op::Repeat { counts, .. }, _) => match kernel.definition(counts) {
                Some(Op::Const(count)) if count.as_i64() == 2 && !has_rows => Self::Pairs,
                _ if route.is_in_program => Self::Runs,
                _ if !kernel.ty(counts).is_scalar() => Self::PrefixSum,
                _ if has_rows => Self::RowCopies,
                _ => Self::Runs,
            },
            _ if route.is_in_program => Self::InOrder,
            (Op::Scatter(scatter), _) if is_carried(kernel, scatter.tile) => Self::InOrder,
            _ if !has_rows => Self::OwnedRows,
            (_, Pattern::IndexAdd) => Self::Buckets,
            _ => Self::OwnedColumns,
        }
    }

    /// Why a route has this mode, and what it then does.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Lanes => {
                "neighbouring elements come from different places, so each lane loads its own"
            }
            Self::RowCopies => "one position serves a whole row, which moves as packets",
            Self::OwnedRows => {
                "the axis is the last, so each program owns a row of the output and applies that \
                 row's updates in order"
            }
            Self::OwnedColumns => {
                "an update stays in its column, so each program owns a band of columns and applies \
                 their updates in order"
            }
            Self::Buckets => {
                "an update is a whole row, so the index is sorted once into blocks of the output, \
                 and each program owns a block"
            }
            Self::InOrder => {
                "it lies within a program or a loop, which applies the updates in order"
            }
            Self::Pairs => "each element comes twice, so a packet is interleaved with itself",
            Self::Runs => "each position fills its own run of the result",
            Self::PrefixSum => {
                "the counts differ, so their prefix sum cuts the output into equal blocks, one for \
                 each program"
            }
            Self::Subscript => "the program checks the position and then goes straight to it",
            Self::Reduction => "each lane keeps its best value and where that was",
            Self::ScanColumns => {
                "neighbouring columns fill the lanes, and keep a row of running values"
            }
            Self::ScanRows => "each row is followed in turn, so a packet can give each a lane",
            Self::ScanBlocks => {
                "the rows are few and long, so each block is a program, which starts from the sum of those before"
            }
            Self::Ranks => {
                "the rows are short, so packets of comparisons count what comes before each element"
            }
            Self::Radix => {
                "a long row goes through a radix sort of its keys, and a short one by ranks"
            }
            Self::Selection => {
                "packets of extremes give a threshold, and only the elements that pass it are sorted"
            }
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lanes => "lanes",
            Self::RowCopies => "row copies",
            Self::OwnedRows => "owned rows",
            Self::OwnedColumns => "owned columns",
            Self::Buckets => "buckets",
            Self::InOrder => "in order",
            Self::Pairs => "pairs",
            Self::Runs => "runs",
            Self::PrefixSum => "prefix sum",
            Self::Subscript => "subscript",
            Self::Reduction => "reduction",
            Self::ScanColumns => "columns",
            Self::ScanRows => "rows",
            Self::ScanBlocks => "blocks",
            Self::Ranks => "ranks",
            Self::Radix => "radix",
            Self::Selection => "selection",
        })
    }
}

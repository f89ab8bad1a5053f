//! One way to run a phase.

use super::{Fold, Grouped, Order, Record, Update, Window};
use crate::Analysed;
use crate::schedule::Schedule;
use tilex_xir::ir::{Param, Value};
use tilex_xir::sym::Sym;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A batch of programs lies in UB, and each instruction takes a row of every one.
    Batched,
    /// One program at a time, with its temporaries in UB. Instructions take a chunk of a row.
    Resident,
    /// As `Resident`, but rows are read again in each pass, and any temporaries lie in GM.
    Streamed,
}

/// How rows of three elements lie in UB after a copy, with `|` at the start of each block:
///
/// ```text
/// padded: |a a a . . . . . |b b b . . . . .        packed: |a a a b b b c c |c
/// ```
///
/// A packed batch is one piece of a copy, but broadcasts and reductions take more instructions on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Padded,
    Packed,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub kind: Kind,
    pub layout: Layout,
    /// Whether a batch has several whole runs of the last coordinate, and not a part of one.
    pub spans_runs: bool,
    pub order: Order,
    pub schedule: Schedule,
    /// The rows that a core computes once, and keeps in UB.
    pub hoisted: Vec<Value>,
    /// The tensors that a core keeps whole in UB, where the dims make that worth while.
    pub tables: Vec<Param>,
    pub windows: Vec<Window>,
    pub records: Vec<Record>,
    pub folds: Vec<Fold>,
    /// In a resident variant that is packed: the tensors that move a group of rows at a time.
    pub grouped: Vec<Grouped>,
    /// In a streamed variant: the rows that stand in for temporaries.
    pub updates: Vec<Update>,
    /// Whether several cores may share a streamed program. Each stage is then a launch of its own.
    pub can_split: bool,
}

pub struct Description {
    pub name: String,
    /// For the device's kernel, and the fields of the tiling.
    pub symbol: String,
    pub summary: &'static str,
}

impl Variant {
    /// Whether all programs together are one long row.
    pub fn is_collapsed(&self) -> bool {
        (self.kind, self.layout) == (Kind::Streamed, Layout::Packed)
    }

    pub fn is_grouped(&self) -> bool {
        !self.grouped.is_empty()
    }

    /// Whether its windows have lines.
    pub fn has_strips(&self) -> bool {
        self.windows.iter().any(|window| window.lines().is_some())
    }

    /// Those of its stages, and of a row of each window.
    pub fn shapes(&self) -> Vec<&[Sym]> {
        let rows = self.windows.iter().map(|window| std::slice::from_ref(&window.track.len));
        self.schedule.stages().into_iter().map(|stage| &stage.shape[..]).chain(rows).collect()
    }

    pub fn description(&self) -> Description {
        let (name, summary) = match (self.kind, self.layout) {
            _ if self.spans_runs => (
                "batched across runs",
                "as a packed batch, of several whole runs of the last coordinate",
            ),
            (Kind::Batched, Layout::Packed) => {
                ("batched and packed", "as a batch, whose rows come and go in one piece")
            }
            (Kind::Batched, Layout::Padded) => (
                "batched",
                "a batch of programs lies in UB, and each instruction takes all their rows",
            ),
            (Kind::Resident, Layout::Packed) => {
                ("grouped", "one program at a time, on rows that come and go once for a group")
            }
            (Kind::Resident, Layout::Padded) => {
                ("resident", "one program at a time, whose rows are read once and stay in UB")
            }
            (Kind::Streamed, Layout::Packed) => (
                "collapsed",
                "the work is element-wise, so all rows are one, which is cut anywhere",
            ),
            (Kind::Streamed, Layout::Padded) => {
                ("streamed", "rows pass through UB in chunks, once for each loop that needs them")
            }
        };
        let word = name.rsplit(' ').next().expect("it has a word");
        let (phrase, suffix) = match self.windows.is_empty() {
            true => ("", ""),
            false if self.has_strips() => (", sliding in strips", "Strips"),
            false => (", sliding", "Sliding"),
        };
        Description { name: format!("{name}{phrase}"), symbol: format!("{word}{suffix}"), summary }
    }

    /// How many stages walk all the axes. The others, such as a store of column sums, are small.
    pub fn sweeps(&self) -> i64 {
        let ranks = || self.schedule.outermost_stages().map(|stage| stage.shape.len());
        let most = ranks().max();
        ranks().filter(|&rank| Some(rank) == most).count().max(1) as i64
    }

    /// The launches of a split program: one for each stage, and one to join partial rows.
    pub fn passes(&self, problem: &Analysed) -> i64 {
        let passes = |stage: &crate::schedule::Stage| {
            let splits_a_reduction = stage.walk(problem.kernel).is_some_and(|walk| walk.axis == 0);
            1 + i64::from(splits_a_reduction && stage.shape.len() > 1)
        };
        self.schedule.outermost_stages().map(passes).sum::<i64>().max(1)
    }
}

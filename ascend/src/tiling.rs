//! The tiling: how the dims and the number of cores choose a mode, its sizes and its launches.
//!
//! It is a list of definitions. [`Tiling::evaluate`] runs them for `tilex plan`, and the emitted
//! host code is the same list, printed.

use crate::describe::{Expr, Extent, Kernel, Known, Node, Statement, Vector, int};
use tilex_abi::FaultKind;
use tilex_planner::npu::ASCEND_910B;
use tilex_xir::ir::Site;

pub const UB_BYTES: i64 = ASCEND_910B.ub_bytes;
pub const PIECE_BYTES: i64 = ASCEND_910B.piece_bytes;
pub const PIECES: i64 = ASCEND_910B.pieces;
pub const GATHER_COUNT: i64 = ASCEND_910B.gather_count;
pub const CORES: i64 = ASCEND_910B.cores;
/// The most blocks that a launch may have.
pub const MOST_CORES: i64 = 65535;

#[derive(Debug)]
pub struct Tiling {
    /// How C++ spells each value: `cores`, the arguments, and then the fields.
    pub names: Vec<String>,
    pub steps: Vec<Step>,
    /// The first whose condition holds is taken.
    pub modes: Vec<Mode>,
}

#[derive(Debug)]
pub enum Step {
    Define {
        slot: usize,
        value: Expr,
    },
    Require(Requirement),
    /// There is nothing to do if this holds.
    StopIf(Expr),
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub holds: Expr,
    /// The language's error, with its value, limit and position. `None` for a limit of the target.
    pub fault: Option<(FaultKind, [Expr; 3])>,
    pub message: &'static str,
    pub site: Site,
}

#[derive(Debug)]
pub struct Mode {
    pub number: i64,
    pub summary: &'static str,
    pub condition: Expr,
    pub steps: Vec<Step>,
    /// In order.
    pub launches: Vec<Launch>,
    pub demands: Vec<(Limit, Expr)>,
}

#[derive(Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub blocks: Expr,
    /// How often it is launched, with `t.pass` counting from 0.
    pub passes: Expr,
}

impl From<(Expr, Kernel)> for Launch {
    fn from((blocks, kernel): (Expr, Kernel)) -> Self {
        Self { kernel, blocks, passes: int(1) }
    }
}

/// Something that the chip has only so much of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub what: &'static str,
    pub most: i64,
    /// For a launch that is past it.
    refusal: &'static str,
}

macro_rules! limits {
    ($($name:ident: $most:expr, $what:literal;)*) => {$(
        const $name: Limit = Limit {
            what: $what,
            most: $most,
            refusal: concat!(
                "the plan needs more ", $what, " than the chip has; lower `batch`, `chunk` or \
                 `buffers` if they are forced, and otherwise split the kernel"
            ),
        };
    )*};
}
limits! {
    UB: UB_BYTES, "bytes of UB";
    PIECE: PIECE_BYTES, "bytes in a piece";
    COPY: PIECES, "pieces in a copy";
    GATHER: GATHER_COUNT, "elements in a Gather";
    REPEATS: ASCEND_910B.repeats, "repeats in an instruction";
    STRIDE: ASCEND_910B.repeat_stride, "blocks between repeats";
}

/// The tiling at one shape.
pub enum Outcome<'a> {
    Launch(Tiled<'a>),
    Nothing,
    Refused(&'a Requirement, [i64; 3]),
}

pub struct Tiled<'a> {
    pub tiling: &'a Tiling,
    pub mode: &'a Mode,
    slots: Vec<i64>,
}

impl Tiling {
    /// `inputs` are the number of cores and then the arguments, as in `names`.
    pub fn evaluate(&self, inputs: &[i64]) -> Outcome<'_> {
        let mut slots = inputs.to_vec();
        slots.resize(self.names.len(), 0);
        if let Some(outcome) = run(&self.steps, &mut slots) {
            return outcome;
        }
        let taken = self.modes.iter().find(|mode| value(&mode.condition, &slots) != 0);
        let mode = taken.expect("the last mode takes whatever is left");
        run(&mode.steps, &mut slots).unwrap_or(Outcome::Launch(Tiled { tiling: self, mode, slots }))
    }
}

fn value(expr: &Expr, slots: &[i64]) -> i64 {
    expr.evaluate(slots).unwrap_or_else(|| panic!("the tiling cannot evaluate `{expr}`"))
}

fn run<'a>(steps: &'a [Step], slots: &mut [i64]) -> Option<Outcome<'a>> {
    for step in steps {
        match step {
            Step::Define { slot, value: expr } => slots[*slot] = value(expr, slots),
            Step::StopIf(condition) if value(condition, slots) != 0 => {
                return Some(Outcome::Nothing);
            }
            Step::Require(requirement) if value(&requirement.holds, slots) == 0 => {
                let details = requirement.fault.as_ref().map(|(_, details)| details);
                let details = details.map(|all| all.each_ref().map(|each| value(each, slots)));
                return Some(Outcome::Refused(requirement, details.unwrap_or_default()));
            }
            Step::StopIf(_) | Step::Require(_) => {}
        }
    }
    None
}

impl Tiled<'_> {
    pub fn value(&self, expr: &Expr) -> i64 {
        value(expr, &self.slots)
    }

    /// Of each launch.
    pub fn blocks(&self) -> Vec<i64> {
        let each = |it: &Launch| vec![self.value(&it.blocks); self.value(&it.passes) as usize];
        self.mode.launches.iter().flat_map(each).collect()
    }

    /// The fields that this mode sets, by their names in the emitted `Tiling`.
    pub fn fields(&self) -> impl Iterator<Item = (&str, i64)> {
        self.tiling.steps.iter().chain(&self.mode.steps).filter_map(|step| match *step {
            Step::Define { slot, .. } => Some((&self.tiling.names[slot][2..], self.slots[slot])),
            _ => None,
        })
    }
}

/// The most that the kernels can ask of each limit, read off their descriptions.
fn demands(launches: &[Launch]) -> Vec<(Limit, Expr)> {
    let mut demands = Vec::new();
    for Launch { kernel, passes, .. } in launches {
        let mut add = |limit, amount: Expr| {
            let demand = (limit, passes.greater(0).select(amount, 0));
            if !demands.contains(&demand) {
                demands.push(demand);
            }
        };
        add(UB, kernel.ub_bytes());
        kernel.walk(&mut |statement| match statement {
            Statement::Transfer(copy) => {
                add(PIECE, bound(&copy.pieces.len) * copy.local.elem.size());
                add(COPY, bound(&copy.pieces.rows));
            }
            Statement::Vector(instruction) => match &instruction.extent {
                Extent::Count(count) if instruction.op == Vector::Gather => {
                    add(GATHER, bound(count))
                }
                Extent::Count(_) => {}
                // Its fields have 16 bits, and UB has fewer blocks than that.
                _ if matches!(instruction.op, Vector::GatherMask(_)) => {}
                Extent::Repeats { repeats, strides, .. } => {
                    add(REPEATS, bound(repeats));
                    strides.iter().for_each(|[_, stride]| add(STRIDE, bound(stride)));
                }
            },
            _ => {}
        });
    }
    demands
}

fn bound(count: &Expr) -> Expr {
    count.upper_bound().unwrap_or_else(|| panic!("nothing bounds `{count}`"))
}

/// Writes a [`Tiling`] down.
pub struct Tiler {
    tiling: Tiling,
    /// Where a limit is reported.
    pub site: Site,
    /// Whether the bound dims make an earlier mode certain.
    is_decided: bool,
    pub cores: Expr,
}

impl Tiler {
    pub fn new(site: Site) -> Self {
        let tiling = Tiling { names: Vec::new(), steps: Vec::new(), modes: Vec::new() };
        let mut tiler = Self { tiling, site, is_decided: false, cores: int(0) };
        tiler.cores = tiler.known("cores".into(), None);
        tiler
    }

    fn slot(&mut self, name: &str) -> usize {
        let names = &mut self.tiling.names;
        names.iter().position(|other| other == name).unwrap_or_else(|| {
            names.push(name.into());
            names.len() - 1
        })
    }

    fn known(&mut self, name: String, constant: Option<i64>) -> Expr {
        Node::Known(Known { slot: self.slot(&name), name, constant }).into()
    }

    /// A member of the launcher's `Arguments`. All come before any field.
    pub fn argument(&mut self, name: &str) -> Expr {
        self.known(format!("a.{name}"), None)
    }

    /// A field of the struct that every kernel of a launch is given.
    pub fn define(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        let (name, value) = (format!("t.{name}"), value.into());
        let (slot, constant) = (self.slot(&name), value.constant());
        self.tiling.steps.push(Step::Define { slot, value });
        self.known(name, constant)
    }

    /// A field that is defined later.
    pub fn field(&mut self, name: &str) -> Expr {
        self.known(format!("t.{name}"), None)
    }

    /// As `define`, but an extent that is always 1 stays a literal, so that arithmetic on it folds.
    pub fn extent(&mut self, name: &str, value: Expr) -> Expr {
        if value.literal() == Some(1) { value } else { self.define(name, value) }
    }

    pub fn require(&mut self, requirement: Requirement) {
        let is_new =
            |step: &Step| !matches!(step, Step::Require(it) if it.holds == requirement.holds);
        if requirement.holds.constant() != Some(1) && self.tiling.steps.iter().all(is_new) {
            self.tiling.steps.push(Step::Require(requirement));
        }
    }

    pub fn limit(&mut self, holds: Expr, message: &'static str) {
        self.require(Requirement { holds, fault: None, message, site: self.site });
    }

    pub fn stop_if(&mut self, condition: Expr) {
        if condition.constant() != Some(0) {
            self.tiling.steps.push(Step::StopIf(condition));
        }
    }

    /// As many blocks as there are cores, unless that leaves each with less than `grain` of `work`.
    pub fn blocks(&mut self, work: Expr, grain: impl Into<Expr>) -> Expr {
        self.define("blocks", work.div_up(grain).least(&self.cores))
    }

    /// Adds a mode, unless the bound dims rule it out.
    pub fn mode<L: Into<Launch>>(
        &mut self,
        (number, summary): (i64, &'static str),
        condition: Expr,
        build: impl FnOnce(&mut Self) -> Vec<L>,
    ) {
        if self.is_decided || condition.constant() == Some(0) {
            return;
        }
        self.is_decided = condition.constant().is_some();
        let common = std::mem::take(&mut self.tiling.steps);
        let launches: Vec<Launch> = build(self).into_iter().map(Into::into).collect();
        self.limit_gaps(&launches);
        let demands = demands(&launches);
        for (limit, amount) in &demands {
            let holds = amount.at_most(limit.most);
            // What is within the limit where it is launched is within it anyway.
            let is_safe = matches!(amount.node(), Node::Select(_, it, _)
                if it.constant().is_some_and(|it| it <= limit.most));
            self.limit(if is_safe { int(1) } else { holds }, limit.refusal);
        }
        let steps = std::mem::replace(&mut self.tiling.steps, common);
        self.tiling.modes.push(Mode { number, summary, condition, steps, launches, demands });
    }

    /// A copy keeps the gap between its pieces in 32 bits.
    fn limit_gaps(&mut self, launches: &[Launch]) {
        for Launch { kernel, passes, .. } in launches {
            kernel.walk(&mut |statement| {
                let Statement::Transfer(copy) = statement else { return };
                let is_single = passes.equals(0).or(bound(&copy.pieces.rows).at_most(1));
                let bytes = bound(&copy.pieces.stride) * copy.local.elem.size();
                let message = "rows that one copy moves must lie less than 4 GiB apart";
                self.limit(is_single.or(bytes.less(1 << 32)), message);
            });
        }
    }

    pub fn finish(self) -> Tiling {
        assert!(self.is_decided, "the last mode takes whatever is left");
        self.tiling
    }
}

//! The state of one elaboration, and the limits on it.

use super::Module;
use super::contraction::Products;
use super::defaults::Defaults;
use super::inference::Inference;
use super::loops::Solutions;
use super::repeats::Lengths;
use super::scope::Frame;
use crate::analysis::Facts;
use crate::builder::Builder;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise;
use crate::ir::{Block, Check, Op, Site, Type, Value};
use crate::sym::{Atom, Sym};
use crate::syntax::{Result, too_deep, with_stack};
use crate::transform::Constants;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_abi::{DType, limits};

/// Work that leaves no operation behind (constants, repeats, discarded passes) has to end too.
const WORK: usize = 50 * limits::INLINED_OPERATIONS;
/// Expressions, blocks and calls inside one another, all counted together.
const DEPTH: usize = 50 * limits::NESTING;

pub struct Elaborator<'m> {
    pub module: &'m Module,
    /// Its site is that of the expression or statement at hand.
    pub builder: Builder,
    pub defaults: Defaults,
    pub frame: Frame<'m>,
    /// The frames that wait for a helper to return, outermost first.
    pub callers: Vec<Frame<'m>>,
    /// Numbers each chain of calls, given its caller's number and its last call.
    pub call_chains: FxHashMap<(usize, Site), usize>,
    pub solutions: Solutions<'m>,
    pub repeat_lengths: Lengths,
    pub inference: Inference,
    /// Stand-ins for literals whose type a loop has yet to settle. They promote as literals do.
    pub unsettled: FxHashSet<Value>,
    /// Values in `f32` that hold only narrow floats, as `abs(x)` and `max(x)` do, with that dtype.
    pub widened: FxHashMap<Value, DType>,
    pub products: Products,
    /// Only for the capacity of a tile whose length has no other bound.
    pub constants: Constants,
    pub is_in_parallel: bool,
    /// The counter of the innermost loop.
    pub counter: Option<Value>,
    /// How many branches and ordered loops are open: what is inside them may never run.
    pub guards: usize,
    /// Operations in blocks that were thrown away.
    pub discarded: usize,
    pub work: usize,
    open_blocks: usize,
    depth: usize,
}

impl<'m> Elaborator<'m> {
    /// The work of appending an operation, where visiting a node of the syntax tree is 1.
    pub const OPERATION: usize = 6;

    pub fn new(module: &'m Module, builder: Builder, defaults: Defaults, work: usize) -> Self {
        Self {
            module,
            builder,
            defaults,
            frame: Frame::default(),
            callers: Vec::new(),
            call_chains: FxHashMap::default(),
            solutions: Solutions::default(),
            repeat_lengths: Lengths::default(),
            inference: Inference::default(),
            unsettled: FxHashSet::default(),
            widened: FxHashMap::default(),
            products: Products::default(),
            constants: Constants::default(),
            is_in_parallel: false,
            counter: None,
            guards: 0,
            discarded: 0,
            work,
            open_blocks: 0,
            depth: 0,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.builder.site, message)
    }

    pub fn facts(&self) -> &Facts {
        self.builder.facts()
    }

    pub fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        let operations = self.builder.kernel().insts.len() - self.discarded;
        if operations <= limits::INLINED_OPERATIONS && self.work <= WORK {
            return Ok(());
        }
        let limit = match self.work > WORK {
            true => format!("{WORK} steps of expansion"),
            false => format!("{} operations", limits::INLINED_OPERATIONS),
        };
        Err(self
            .error(format!("with its helpers inlined, this kernel is past the limit of {limit}"))
            .with_help("use a loop in place of repeated code, or split the kernel"))
    }

    /// Pays for a few proofs about `syms`. Each `min`, `max` or division splits a proof in two,
    /// until the prover gives up.
    pub fn spend_on_proofs<'a>(&mut self, syms: impl IntoIterator<Item = &'a Sym>) -> Result<()> {
        let add = |(weight, splits), sym: &Sym| (weight + sym.weight(), splits + pairs(sym));
        let (weight, splits) = syms.into_iter().fold((0, 0), add);
        self.spend(weight << (2 + splits.min(4)))
    }

    /// Runs `step` with errors and operations attributed to `site`.
    pub fn at<T>(&mut self, site: Site, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.builder.site, site);
        self.spend(1)?;
        if self.depth == DEPTH {
            return Err(too_deep(site, "taken together, helpers and their expressions go"));
        }
        self.depth += 1;
        let result = with_stack(|| step(self));
        self.depth -= 1;
        self.builder.site = outer;
        result
    }

    /// Opens a block as [`Builder::open`] does, and closes it with no yields after `fill`.
    pub fn in_block<T>(
        &mut self,
        counts: &[Sym],
        carried: &[Type],
        fill: impl FnOnce(&mut Self, Vec<Value>) -> Result<T>,
    ) -> Result<(Block, T)> {
        // The kernel's own body is the first level.
        if self.open_blocks + 1 == limits::NESTING {
            return Err(too_deep(self.builder.site, "branches and loops go").with_note(
                "each `elif`, each early `return` and each block of a helper adds a level",
            ));
        }
        self.spend(Self::OPERATION * (1 + carried.len()))?;
        self.open_blocks += 1;
        let params = self.builder.open(counts, carried);
        let result = fill(self, params)?;
        self.open_blocks -= 1;
        Ok((self.builder.close(Vec::new()), result))
    }

    /// Runs `step` for code that may never run.
    pub fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.guards += 1;
        let result = step(self);
        self.guards -= 1;
        result
    }

    pub fn push(&mut self, op: Op) -> Vec<Value> {
        let results = self.builder.push(op);
        let shapes = results.iter().flat_map(|&result| &self.builder.ty(result).shape);
        self.work += Self::OPERATION + shapes.map(Sym::weight).sum::<usize>() / 2;
        results
    }

    pub fn value(&mut self, op: Op) -> Value {
        self.push(op)[0]
    }

    pub fn map(&mut self, op: Elementwise, args: &[Value]) -> Value {
        self.value(Op::Map(op, args.to_vec()))
    }

    pub fn size(&mut self, size: &Sym) -> Value {
        match size.as_atom() {
            Some(&Atom::Value(value)) if self.builder.ty(value).dtype == DType::I64 => value,
            _ => self.value(Op::Size(size.clone())),
        }
    }

    /// Appends `check`, unless it cannot fail.
    pub fn check(&mut self, check: Check) {
        if !self.facts().proves(self.builder.kernel(), &check) {
            self.push(Op::Check(check));
        }
    }
}

fn pairs(sym: &Sym) -> usize {
    let count = |atom: &Atom| match atom {
        Atom::Pair(_, pair) => 1 + pairs(&pair[0]) + pairs(&pair[1]),
        _ => 0,
    };
    sym.atoms().map(count).sum()
}

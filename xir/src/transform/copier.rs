//! Copies instructions from one kernel into another.

use crate::builder::Builder;
use crate::ir::{Block, Inst, Kernel, Op, OperandMut, Site, Subscript, Type, Value};
use crate::sym::Sym;
use rustc_hash::FxHashMap;

pub struct Copier<'a> {
    pub source: &'a Kernel,
    pub builder: Builder,
    pub values: FxHashMap<Value, Value>,
}

/// What a pass changes while it copies.
pub trait Rewrite {
    /// Copies `inst`, or does something else in its place.
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst);

    /// Whether to copy this result of a loop or a branch.
    fn keeps(&self, _result: Value) -> bool {
        true
    }

    /// What stands for `sym` in the copy.
    fn sym(&mut self, copier: &Copier<'_>, sym: &Sym) -> Sym {
        copier.sym(sym)
    }
}

/// Changes nothing.
pub struct Verbatim;

impl Rewrite for Verbatim {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        copier.copy(inst, self);
    }
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Kernel) -> Self {
        Self { source, builder: Builder::like(source), values: FxHashMap::default() }
    }

    pub fn sym(&self, sym: &Sym) -> Sym {
        sym.rename(&mut |value| self.values[&value])
    }

    pub fn subscripts(&self, at: &[Subscript]) -> Vec<Subscript> {
        let copy = |subscript: &Subscript| match subscript {
            Subscript::Point(position) => Subscript::Point(self.sym(position)),
            Subscript::Range { start, step, len } => {
                let [start, step, len] = [start, step, len].map(|sym| self.sym(sym));
                Subscript::Range { start, step, len }
            }
        };
        at.iter().map(copy).collect()
    }

    /// Opens a block for copies of `bodies`, whose only parameters are counters over `extents`.
    pub fn open_programs(&mut self, extents: &[Sym], bodies: &[Block]) -> Vec<Sym> {
        let extents: Vec<Sym> = extents.iter().map(|extent| self.sym(extent)).collect();
        let copies = self.builder.open(&extents, &[]);
        for &body in bodies {
            for (&counter, &copy) in self.source[body].params.iter().zip(&copies) {
                self.bind(counter, copy);
            }
        }
        extents
    }

    /// Closes the innermost block, as the body of a `Parallel`.
    pub fn close_programs(&mut self, extents: Vec<Sym>, site: Site) {
        let body = self.builder.close(Vec::new());
        self.builder.site = site;
        self.builder.push(Op::Parallel { extents, body });
    }

    pub fn op(&self, op: &Op) -> Op {
        self.rewritten(op, &mut Verbatim)
    }

    /// A copy of `op` that refers to the copies of its operands.
    pub fn rewritten(&self, op: &Op, rewrite: &mut dyn Rewrite) -> Op {
        let mut op = op.clone();
        for operand in op.operands_mut() {
            match operand {
                OperandMut::Value(value) => *value = self.values[value],
                OperandMut::Sym(sym) => *sym = rewrite.sym(self, sym),
            }
        }
        op
    }

    /// Records that `copy` stands for `value`.
    pub fn bind(&mut self, value: Value, copy: Value) {
        if let Some(name) = &self.source[value].name {
            self.builder.name(copy, name);
        }
        self.values.insert(value, copy);
    }

    pub fn insts(&mut self, block: Block, rewrite: &mut dyn Rewrite) {
        for &inst in &self.source[block].insts {
            self.builder.site = self.source[inst].site;
            rewrite.inst(self, inst);
        }
    }

    /// Copies `inst` as it is, passing those inside it through `rewrite`.
    pub fn copy(&mut self, inst: Inst, rewrite: &mut dyn Rewrite) {
        let source = self.source;
        let results = &source[inst].results;
        let is_control = !source[inst].op.blocks().is_empty();
        let kept: Vec<usize> =
            (0..results.len()).filter(|&i| !is_control || rewrite.keeps(results[i])).collect();
        let select = |values: &[Value]| kept.iter().map(|&i| values[i]).collect::<Vec<_>>();
        let counts: Vec<Sym> = match &source[inst].op {
            Op::For { count, .. } => vec![rewrite.sym(self, count)],
            Op::Parallel { extents, .. } => {
                extents.iter().map(|extent| rewrite.sym(self, extent)).collect()
            }
            _ => Vec::new(),
        };
        let mut block = |copier: &mut Self, block: Block, counts: &[Sym], types: &[Type]| {
            let (counters, carried) = source[block].params.split_at(counts.len());
            let carried = if carried.is_empty() { Vec::new() } else { select(carried) };
            for (&param, copy) in
                counters.iter().chain(&carried).zip(copier.builder.open(counts, types))
            {
                copier.bind(param, copy);
            }
            copier.insts(block, rewrite);
            let yields =
                select(&source[block].yields).iter().map(|value| copier.values[value]).collect();
            copier.builder.close(yields)
        };
        let op = match &source[inst].op {
            Op::For { carried, body, .. } => {
                let carried: Vec<_> =
                    select(carried).iter().map(|value| self.values[value]).collect();
                let types: Vec<_> =
                    carried.iter().map(|&value| self.builder.ty(value).clone()).collect();
                let body = block(self, *body, &counts, &types);
                Op::For { count: counts[0].clone(), carried, body }
            }
            Op::If { condition, then, otherwise } => Op::If {
                condition: self.values[condition],
                then: block(self, *then, &[], &[]),
                otherwise: block(self, *otherwise, &[], &[]),
            },
            Op::Parallel { body, .. } => {
                Op::Parallel { body: block(self, *body, &counts, &[]), extents: counts }
            }
            op => self.op(op),
        };
        self.builder.site = source[inst].site;
        for (result, copy) in select(results).into_iter().zip(self.builder.push(op)) {
            self.bind(result, copy);
        }
    }
}

//! `if` statements, early returns, and the expressions that short-circuit.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::joins::Mismatch;
use super::promotion::Kind;
use super::scope::{Slot, Unusable};
use super::statements::Flow;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise;
use crate::ir::{Block, Op, Type, Value};
use crate::syntax::Result;
use crate::syntax::ast::{Arm, Expr, LogicOp, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use tilex_abi::{DType, Number};

/// One side's item. `None` where nothing will look at it, because that side has returned, say.
type Side<'m> = Option<Item<'m>>;

/// An [`Op::If`] whose blocks are filled and whose results are being gathered.
struct Fork<'m> {
    condition: Value,
    blocks: [Block; 2],
    /// The first value that either block defines.
    inner: Value,
    results: Vec<(Type, [Side<'m>; 2])>,
}

/// An item after the fork, in terms of its results.
struct Joined<'m> {
    arrangement: Item<'m>,
    leaves: Vec<Leaf<'m>>,
}

type JoinedSlot<'m> = Result<Joined<'m>, Rc<Unusable>>;

enum Leaf<'m> {
    Same(Item<'m>),
    Result(usize, Kind),
}

impl<'m> Joined<'m> {
    fn resolve(self, results: &[Value]) -> Item<'m> {
        self.arrangement.with_leaves(&mut self.leaves.into_iter().map(|leaf| match leaf {
            Leaf::Same(item) => item,
            Leaf::Result(index, kind) => kind.operand(results[index]).into(),
        }))
    }
}

impl<'m> Elaborator<'m> {
    pub fn if_statement(&mut self, arms: &'m [Arm], otherwise: &'m [Stmt]) -> Result<Flow<'m>> {
        for (index, Arm { condition, body }) in arms.iter().enumerate() {
            match self.at(condition.site, |this| this.condition(condition))? {
                Operand::Weak(Number::Bool(true)) => return self.block(body),
                Operand::Weak(_) => {}
                Operand::Typed(value) | Operand::Precise(value) => {
                    let side = |this: &mut Self, is_taken| match is_taken {
                        true => this.block(body),
                        false => this.if_statement(&arms[index + 1..], otherwise),
                    };
                    return self.at(condition.site, |this| this.branch(value, side));
                }
            }
        }
        self.block(otherwise)
    }

    fn condition(&mut self, expr: &'m Expr) -> Result<Operand> {
        let operand = self.operand(expr)?;
        self.scalar_truth(operand)
    }

    pub fn scalar_truth(&mut self, operand: Operand) -> Result<Operand> {
        if self.shape(operand).is_empty() {
            return Ok(self.truth(operand));
        }
        let shape = self.show_shape(self.shape(operand));
        Err(self
            .error(format!("a condition must be a scalar, but this is a tile of shape {shape}"))
            .with_help(
                "choose for each element with `where(c, a, b)`, or test `any(c)` or `all(c)`",
            ))
    }

    /// Runs the statements of each `side`, and joins the variables and what is returned.
    pub fn branch(
        &mut self,
        condition: Value,
        mut side: impl FnMut(&mut Self, bool) -> Result<Flow<'m>>,
    ) -> Result<Flow<'m>> {
        let (mut fork, [(first, first_changes), (second, second_changes)]) =
            self.fork(condition, |this, is_taken| {
                let mark = this.frame.mark();
                Ok((side(this, is_taken)?, this.frame.undo(mark)))
            })?;
        let goes_on = [&first, &second].map(|flow| !matches!(flow, Flow::Returned(_)));
        let variables = self.join_variables(&mut fork, [first_changes, second_changes], goes_on)?;

        let [(first_flag, first), (second_flag, second)] = [first, second].map(|flow| match flow {
            Flow::Continues => (false.into(), None),
            Flow::Returned(item) => (true.into(), Some(item)),
            Flow::MayHaveReturned(flag, item) => (flag.into(), Some(item)),
        });
        let returned = match [first, second] {
            [None, None] => None,
            items => {
                let flag = self.join_now(&mut fork, [Some(first_flag), Some(second_flag)])?;
                Some((flag, self.join_now(&mut fork, items)?))
            }
        };

        let results = self.finish(fork)?;
        for (name, joined) in variables {
            match joined {
                Ok(joined) => self.bind(name, joined.resolve(&results)),
                Err(unusable) => self.frame.set(name, Err(unusable)),
            }
        }
        Ok(match returned.map(|(flag, item)| (flag.resolve(&results), item.resolve(&results))) {
            None => Flow::Continues,
            Some((Item::Operand(Operand::Typed(flag)), item)) => Flow::MayHaveReturned(flag, item),
            Some((_, item)) => Flow::Returned(item),
        })
    }

    fn join_variables(
        &mut self,
        fork: &mut Fork<'m>,
        changes: [Vec<(&'m str, Slot<'m>)>; 2],
        goes_on: [bool; 2],
    ) -> Result<Vec<(&'m str, JoinedSlot<'m>)>> {
        let mut seen = FxHashSet::default();
        let live = (0..2).filter(|&side| goes_on[side]).flat_map(|side| &changes[side]);
        let names: Vec<_> = live.map(|&(name, _)| name).filter(|&name| seen.insert(name)).collect();
        let changes = changes.map(FxHashMap::from_iter);
        let site = self.builder.site;
        let unusable = |Mismatch { reason, help }| {
            Rc::new(Unusable { reason, help, site, label: "the paths part here" })
        };
        let unassigned = unusable(Mismatch {
            reason: "is not assigned on every path".into(),
            help: "assign it before the `if`, or in every branch",
        });

        let mut variables = Vec::new();
        for name in names {
            self.spend(Self::OPERATION)?;
            let [first, second] = [0, 1].map(|side| {
                let slot = changes[side].get(name).or(self.frame.get(name)).cloned();
                goes_on[side].then(|| slot.unwrap_or_else(|| Err(unassigned.clone()))).transpose()
            });
            let joined = match (first, second) {
                (Ok(first), Ok(second)) => self.join(fork, [first, second]).map_err(unusable),
                (Err(why), _) | (_, Err(why)) => Err(why),
            };
            variables.push((name, joined));
        }
        Ok(variables)
    }

    /// `then if condition else otherwise`.
    pub fn conditional_expression(
        &mut self,
        condition: &'m Expr,
        [then, otherwise]: [&'m Expr; 2],
    ) -> Result<Item<'m>> {
        let side = |is_taken| if is_taken { then } else { otherwise };
        let condition = self.operand(condition)?;
        let condition = match self.truth(condition) {
            Operand::Weak(known) => return self.expression(side(known == Number::Bool(true))),
            Operand::Typed(value) | Operand::Precise(value) => value,
        };
        if !self.builder.ty(condition).is_scalar() {
            let (a, b) = (self.operand(then)?, self.operand(otherwise)?);
            return Ok(self.select(condition.into(), a, b)?.into());
        }
        let (fork, items) =
            self.fork(condition, |this, is_taken| this.expression(side(is_taken)))?;
        match items {
            [Item::Operand(a), Item::Operand(b)] if self.is_harmless(&fork) => {
                fork.blocks.into_iter().for_each(|block| self.builder.inline(block));
                Ok(self.select(condition.into(), a, b)?.into())
            }
            items => self.choose(fork, items),
        }
    }

    /// `left and right` or `left or right`, as a bool.
    pub fn logic(
        &mut self,
        op: LogicOp,
        left: Operand,
        mut right: impl FnMut(&mut Self) -> Result<Operand>,
    ) -> Result<Operand> {
        let (function, decisive) = match op {
            LogicOp::And => (Elementwise::And, false),
            LogicOp::Or => (Elementwise::Or, true),
        };
        let mut right = |this: &mut Self| right(this).map(|operand| this.truth(operand));
        let left = self.truth(left);
        let right = match left {
            Operand::Weak(known) if known == Number::Bool(decisive) => return Ok(left),
            Operand::Weak(_) => return right(self),
            Operand::Typed(value) if !self.builder.ty(value).is_scalar() => right(self)?,
            Operand::Typed(value) | Operand::Precise(value) => {
                let (fork, sides) =
                    self.fork(value, |this, is_true| match is_true == decisive {
                        true => Ok(decisive.into()),
                        false => right(this),
                    })?;
                let right = sides[usize::from(decisive)];
                if self.shape(right).is_empty() && !self.is_harmless(&fork) {
                    let result = self.choose(fork, sides.map(Item::from))?;
                    return self.operand_of(result);
                }
                fork.blocks.into_iter().for_each(|block| self.builder.inline(block));
                right
            }
        };
        self.compute(function, &[left, right], DType::Bool)
    }

    /// Fills a block for each outcome of `condition`.
    fn fork<T>(
        &mut self,
        condition: Value,
        mut side: impl FnMut(&mut Self, bool) -> Result<T>,
    ) -> Result<(Fork<'m>, [T; 2])> {
        let inner = self.next_value();
        self.guarded(|this| {
            let (then, first) = this.in_block(&[], &[], |this, _| side(this, true))?;
            let (otherwise, second) = this.in_block(&[], &[], |this, _| side(this, false))?;
            let fork = Fork { condition, blocks: [then, otherwise], inner, results: Vec::new() };
            Ok((fork, [first, second]))
        })
    }

    /// Whether both sides can simply run, since neither touches a tensor, fails or loops.
    fn is_harmless(&self, fork: &Fork<'m>) -> bool {
        let kernel = self.builder.kernel();
        fork.blocks.iter().flat_map(|&block| &kernel[block].insts).all(|&inst| {
            let op = &kernel[inst].op;
            !matches!(op, Op::Load { .. } | Op::Store { .. } | Op::Check(_))
                && op.blocks().is_empty()
        })
    }

    /// Finishes a fork that gives one item.
    fn choose(&mut self, mut fork: Fork<'m>, items: [Item<'m>; 2]) -> Result<Item<'m>> {
        let joined = self.join_now(&mut fork, items.map(Some))?;
        Ok(joined.resolve(&self.finish(fork)?))
    }

    fn join_now(&mut self, fork: &mut Fork<'m>, sides: [Side<'m>; 2]) -> Result<Joined<'m>> {
        self.join(fork, sides).map_err(|Mismatch { reason, help }| {
            Diagnostic::new(self.builder.site, format!("the result {reason}")).with_help(help)
        })
    }

    fn join(&mut self, fork: &mut Fork<'m>, sides: [Side<'m>; 2]) -> Result<Joined<'m>, Mismatch> {
        let given = || sides.iter().flatten();
        let (first, second) = given().next().zip(given().last()).expect("one side has an item");
        self.work += first.measure().0;
        if !first.is_arranged_like(second) {
            return Err(Mismatch::of_sorts(first, second));
        }
        let mut leaves = Vec::new();
        for (a, b) in first.leaves().into_iter().zip(second.leaves()) {
            let is_inner = matches!(a, Item::Operand(Operand::Typed(value) | Operand::Precise(value))
                if value >= fork.inner);
            if a.is(&b) && !is_inner {
                leaves.push(Leaf::Same(a));
                continue;
            }
            let outlines = self.outline(&a).zip(self.outline(&b));
            let (of_a, of_b) = outlines.ok_or_else(|| Mismatch::of_sorts(&a, &b))?;
            let merged = self.merge(&of_a, &of_b, fork.inner)?;
            leaves.push(Leaf::Result(fork.results.len(), merged.kind));
            let items = [sides[0].as_ref().and(Some(a)), sides[1].as_ref().and(Some(b))];
            fork.results.push((merged.ty(), items));
        }
        Ok(Joined { arrangement: first.clone(), leaves })
    }

    fn finish(&mut self, fork: Fork<'m>) -> Result<Vec<Value>> {
        for (side, block) in fork.blocks.into_iter().enumerate() {
            self.builder.reopen(block);
            let yields = fork.results.iter().map(|(ty, sides)| match sides[side].clone() {
                Some(item) => self.settle(item, ty),
                None => Ok(self.zeros(ty)),
            });
            let yields = yields.collect::<Result<_>>()?;
            self.builder.close(yields);
        }
        let [then, otherwise] = fork.blocks;
        let results = self.push(Op::If { condition: fork.condition, then, otherwise });
        for (&result, (_, sides)) in results.iter().zip(&fork.results) {
            if let [Some(Item::Operand(a)), Some(Item::Operand(b))] = *sides {
                self.derived(result, &[a, b]);
                self.note_exact(result.into(), &[a, b]);
            }
        }
        Ok(results)
    }
}

//! `parallel` loops.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::scope::Unusable;
use crate::ir::{Op, Subscript, Type, Value};
use crate::sym::Sym;
use crate::syntax::ast::{Expr, ExprKind, Loop, Name, Stmt, StmtKind};
use crate::syntax::{Result, with_stack};
use tilex_abi::limits;

impl<'m> Elaborator<'m> {
    pub fn parallel(&mut self, source: &'m Loop) -> Result<()> {
        let mut extents = self.extents(source)?;
        let mut nest = vec![source];
        while !self.is_in_parallel
            && let Some(inner) = self.mergeable(&nest)
        {
            extents.extend(self.at(inner.site, |this| this.extents(inner))?);
            nest.push(inner);
        }

        let mut shared = Vec::new();
        for written in self.written(source)? {
            if !written.is_rebound && !written.is_updated {
                shared.push(written.name);
                continue;
            }
            let unusable = Unusable {
                reason: "is assigned in a `parallel` loop, so each program has its own".into(),
                help: "programs are independent: combine their values with a reduction such as \
                       `sum`, or carry the variable through a `range` loop",
                site: written.site,
                label: "it is assigned here",
            };
            self.frame.set(written.name, Err(unusable.into()));
        }
        if self.is_in_parallel {
            self.nested(source, &extents, &[])?;
        } else {
            self.programs(&nest, extents, &shared)?;
        }
        self.retire_targets(source);
        Ok(())
    }

    fn extents(&mut self, source: &'m Loop) -> Result<Vec<Sym>> {
        let (targets, extents) = (source.targets.len(), source.arguments.len());
        if targets != extents || extents == 0 {
            return Err(self
                .error(format!(
                    "`parallel` needs one variable for each extent, not {targets} for {extents}"
                ))
                .with_help("write `for r in parallel(R)` or `for a, b in parallel(A, B)`"));
        }
        self.check_rank(extents)?;
        let extent = |argument| {
            let extent = self.integer_expression(argument, "an extent")?;
            Ok(self.facts().max(self.facts().exact(extent), 0.into()))
        };
        source.arguments.iter().map(extent).collect()
    }

    /// The `parallel` loop that is the whole body of `nest`, if all programs agree on its extents.
    fn mergeable(&self, nest: &[&'m Loop]) -> Option<&'m Loop> {
        let [Stmt { kind: StmtKind::For(inner), .. }] = &nest.last()?.body[..] else { return None };
        let targets: Vec<&Name> = nest.iter().flat_map(|each| &each.targets).collect();
        let is_mergeable = inner.is_parallel
            && targets.len() + inner.targets.len() <= limits::RANK
            && inner.arguments.iter().all(|extent| self.is_invariant(extent, &targets));
        is_mergeable.then_some(inner)
    }

    fn is_invariant(&self, expr: &Expr, targets: &[&Name]) -> bool {
        let is_invariant = |expr| with_stack(|| self.is_invariant(expr, targets));
        match &expr.kind {
            ExprKind::Number(_) => true,
            ExprKind::Name(name) => {
                targets.iter().all(|target| target.text != *name)
                    && self.writable_tensor(name).is_none()
            }
            ExprKind::Unary(_, operand) => is_invariant(operand),
            ExprKind::Chain(first, rest) => {
                is_invariant(first) && rest.iter().all(|(_, operand)| is_invariant(operand))
            }
            _ => false,
        }
    }

    /// Appends an [`Op::Parallel`]. The `shared` tiles, parts of which the programs assign, lie in
    /// scratch tensors while it runs.
    fn programs(&mut self, nest: &[&'m Loop], extents: Vec<Sym>, shared: &[&'m str]) -> Result<()> {
        let shared: Vec<_> =
            shared.iter().filter_map(|&name| Some((name, self.spill(name)?))).collect();
        let mark = self.frame.mark();
        let (body, ()) = self.in_block(&extents, &[], |this, coordinates| {
            shared.iter().for_each(|(name, tensor)| this.frame.assign(name, tensor.clone()));
            this.bind_targets(nest.iter().flat_map(|each| &each.targets), &coordinates)?;
            let outer = std::mem::replace(&mut this.counter, coordinates.last().copied());
            this.is_in_parallel = true;
            this.block(&nest[nest.len() - 1].body)?;
            (this.is_in_parallel, this.counter) = (false, outer);
            Ok(())
        })?;
        self.frame.undo(mark);
        self.push(Op::Parallel { extents, body });
        for (name, tensor) in shared {
            let tile = self.snapshot(tensor);
            self.bind(name, tile);
        }
        Ok(())
    }

    /// A scratch tensor that holds the tile called `name`, if that is a tile.
    fn spill(&mut self, name: &str) -> Option<Item<'m>> {
        let &Ok(Item::Operand(operand)) = self.frame.get(name)? else { return None };
        let value = self.materialise(operand);
        let Type { dtype, shape } = self.builder.ty(value).clone();
        let capacity = |length| self.facts().capacity(length).expect("every length has a capacity");
        let ty = Type { dtype, shape: shape.iter().map(capacity).collect() };
        let params = &self.builder.kernel().params;
        let mut name = format!("{name}_{}", params.len());
        self.work += params.len();
        while params.values().any(|param| param.name == name) {
            name.push('_');
        }
        let tensor = self.builder.scratch(name, ty);
        self.push(Op::Store { tensor, at: Subscript::whole(&shape), value });
        Some(Item::tensor(tensor, shape, true))
    }

    /// Inside a program, runs the loop in order: one ordered loop for each extent still to come.
    fn nested(&mut self, source: &'m Loop, extents: &[Sym], counters: &[Value]) -> Result<()> {
        let Some(extent) = extents.get(counters.len()) else {
            self.bind_targets(source.targets.iter(), counters)?;
            return self.block(&source.body).map(drop);
        };
        self.ordered(source, source.targets[counters.len()].site, extent, &mut |this, counter| {
            this.nested(source, extents, &[counters, &[counter]].concat())
        })
    }

    fn bind_targets(
        &mut self,
        targets: impl Iterator<Item = &'m Name>,
        to: &[Value],
    ) -> Result<()> {
        targets.zip(to).try_for_each(|(target, &value)| {
            self.at(target.site, |this| this.rebind(&target.text, Operand::Typed(value).into()))
        })
    }
}

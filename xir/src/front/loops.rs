//! Ordered loops, and the types of the variables that they carry.
//!
//! The body is elaborated until the types it yields are those it was given. A literal goes round
//! first as an unsettled value, to find the type that it meets.

use super::defaults::History;
use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::joins::{Mismatch, Outline};
use super::promotion::Kind;
use super::scope::{Slot, Unusable};
use crate::ir::{Op, Site, Type, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use crate::syntax::ast::{Loop, WriteKind};
use rustc_hash::FxHashMap;
use std::mem::discriminant;
use std::rc::Rc;

/// The types that each loop last settled on, by call chain and site. They are where it starts
/// when an outer loop is elaborated again, which would otherwise take exponential time.
pub type Solutions<'m> = FxHashMap<(usize, Site), FxHashMap<&'m str, State>>;

/// The outline of each leaf of a variable. A leaf that is no number or tile has none.
type State = Result<Vec<Option<Outline>>, Rc<Unusable>>;

/// How a loop's body writes one variable.
pub struct Written<'m> {
    pub name: &'m str,
    /// The first write.
    pub site: Site,
    pub is_rebound: bool,
    pub is_updated: bool,
    pub is_subscripted: bool,
}

struct Carried<'m> {
    name: &'m str,
    first: Item<'m>,
    state: State,
    history: History,
}

impl<'m> Carried<'m> {
    fn outlines(&self) -> impl Iterator<Item = &Outline> {
        self.state.iter().flatten().flatten()
    }

    /// The leaves of `item` that the loop carries.
    fn select(&self, item: &Item<'m>) -> Vec<Item<'m>> {
        let pairs = item.leaves().into_iter().zip(self.state.iter().flatten());
        pairs.filter_map(|(leaf, outline)| outline.as_ref().and(Some(leaf))).collect()
    }
}

impl<'m> Elaborator<'m> {
    pub fn range_loop(&mut self, source: &'m Loop) -> Result<()> {
        let [target] = &source.targets[..] else {
            return Err(self
                .error("`range` gives one value at a time")
                .with_help("nest two loops, or write `for a, b in parallel(A, B)`"));
        };
        let what = "a loop's bound";
        let (start, stop, step) = match &source.arguments[..] {
            [stop] => (None, stop, None),
            [start, stop] => (Some(start), stop, None),
            [start, stop, step] => (Some(start), stop, Some(step)),
            _ => return Err(self.error("`range` takes one, two or three arguments")),
        };
        let start = start.map(|start| self.integer_expression(start, what)).transpose()?;
        let stop = self.integer_expression(stop, what)?;
        let step = step.map(|step| {
            let operand = self.operand(step)?;
            self.at(step.site, |this| this.nonzero_step(operand))
        });
        let range = self.progression(start, stop, step.transpose()?);
        self.ordered(source, source.site, &range.count, &mut |this, counter| {
            let element = this.element(&range, counter)?;
            this.at(target.site, |this| this.rebind(&target.text, element.into()))?;
            this.block(&source.body).map(drop)
        })?;
        self.retire_targets(source);
        Ok(())
    }

    pub fn retire_targets(&mut self, source: &'m Loop) {
        for target in &source.targets {
            let unusable = Unusable {
                reason: "belongs to a loop that has ended".into(),
                help: "copy it to a variable that exists before the loop",
                site: target.site,
                label: "the loop is here",
            };
            self.frame.set(&target.text, Err(unusable.into()));
        }
    }

    /// The variables that the body of `source` gives new values, as opposed to storing through.
    pub fn written(&mut self, source: &'m Loop) -> Result<Vec<Written<'m>>> {
        let function = self.frame.function.expect("a loop is inside a function");
        self.spend(source.writes.len())?;
        let (mut written, mut positions) = (Vec::new(), FxHashMap::default());
        for write in &function.writes[source.writes.clone()] {
            let (name, site) = (&*write.name.text, write.name.site);
            let position = *positions.entry(name).or_insert(written.len());
            if position == written.len() {
                let [is_rebound, is_updated, is_subscripted] = [false; 3];
                written.push(Written { name, site, is_rebound, is_updated, is_subscripted });
            }
            match write.kind {
                WriteKind::Rebind => written[position].is_rebound = true,
                WriteKind::Update => written[position].is_updated = true,
                WriteKind::Part => written[position].is_subscripted = true,
            }
        }
        let mut variables = Vec::new();
        for each in written {
            let is_target = source.targets.iter().any(|target| target.text == each.name);
            if !is_target && self.becomes_local(&each)? {
                variables.push(each);
            }
        }
        Ok(variables)
    }

    /// Whether the variable is a local one in the loop. If so, a tensor that it names is loaded.
    fn becomes_local(&mut self, written: &Written<'m>) -> Result<bool> {
        let Some(Ok(item @ Item::Tensor(tensor))) = self.frame.get(written.name) else {
            return Ok(true);
        };
        // In the kernel, rebinding an output and storing to an input fail where they are tried.
        let is_local = match tensor.is_writable {
            true => written.is_rebound && !self.is_in_kernel(),
            false => written.is_rebound || !self.is_in_kernel(),
        };
        if is_local && tensor.is_writable && (written.is_updated || written.is_subscripted) {
            let name = written.name;
            return Err(self
                .error(format!("this loop both stores to the tensor `{name}` and reuses its name"))
                .with_help("give the local value another name"));
        }
        if is_local {
            let copy = self.snapshot(item.clone());
            self.bind(written.name, copy);
        }
        Ok(is_local)
    }

    /// Appends a loop of `count` trips. `site` tells it from any other made for the same `source`.
    pub fn ordered(
        &mut self,
        source: &'m Loop,
        site: Site,
        count: &Sym,
        body: &mut dyn FnMut(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let key = (self.frame.call_chain, site);
        let mut carried = self.carried(source, key)?;
        let inner = self.next_value();
        loop {
            let kernel = self.builder.kernel();
            let (params, kept) = (kernel.params.len(), kernel.insts.len() - self.discarded);
            let types: Vec<Type> =
                carried.iter().flat_map(Carried::outlines).map(Outline::ty).collect();
            let (mark, products) = (self.frame.mark(), self.products.count());
            let (block, ()) =
                self.in_block(std::slice::from_ref(count), &types, |this, params| {
                    this.enter(&carried, &params[1..]);
                    let outer = this.counter.replace(params[0]);
                    this.guarded(|this| body(this, params[0]))?;
                    this.counter = outer;
                    Ok(())
                })?;
            let last = |variable: &Carried<'m>| self.frame.get(variable.name).cloned();
            let lasts: Vec<Slot<'m>> = carried.iter().filter_map(last).collect();
            self.frame.undo(mark);
            for (variable, last) in carried.iter().zip(&lasts) {
                last.iter().for_each(|last| self.defaults.record(variable.history, last));
            }

            if self.widen(&mut carried, &lasts, inner) || self.settle_literals(&mut carried) {
                self.discarded = self.builder.kernel().insts.len() - kept;
                self.builder.forget_scratch(params);
                self.products.truncate(products);
                continue;
            }
            self.builder.reopen(block);
            let lasts = carried
                .iter()
                .zip(&lasts)
                .filter_map(|(each, last)| Some((each, last.as_ref().ok()?)));
            let yields = self.settle_all(lasts, &types)?;
            self.builder.close(yields);
            let firsts = self.settle_all(carried.iter().map(|each| (each, &each.first)), &types)?;
            let results = self.push(Op::For { count: count.clone(), carried: firsts, body: block });
            self.enter(&carried, &results);
            let states = carried.into_iter().map(|variable| (variable.name, variable.state));
            self.solutions.insert(key, states.collect());
            return Ok(());
        }
    }

    /// The variables that the loop carries, with their first types. The rest become unusable.
    fn carried(&mut self, source: &'m Loop, key: (usize, Site)) -> Result<Vec<Carried<'m>>> {
        let mut solution = self.solutions.remove(&key).unwrap_or_default();
        let mut carried = Vec::new();
        for Written { name, site, .. } in self.written(source)? {
            match self.frame.get(name).cloned() {
                Some(Ok(first)) => {
                    self.spend(first.measure().0)?;
                    let outlines = first.leaves().iter().map(|leaf| self.outline(leaf)).collect();
                    let state = match solution.remove(name) {
                        Some(earlier) => earlier.map(|earlier| self.resume(outlines, earlier)),
                        None => Ok(outlines),
                    };
                    let history = self.defaults.new_history();
                    self.defaults.record(history, &first);
                    carried.push(Carried { name, first, state, history });
                }
                Some(Err(_)) => {}
                None => {
                    let unusable = Unusable {
                        reason: "is first assigned inside a loop, so it may have no value".into(),
                        help: "give it a value before the loop",
                        site,
                        label: "it is assigned here",
                    };
                    self.frame.set(name, Err(unusable.into()));
                }
            }
        }
        Ok(carried)
    }

    /// `outlines` widened to an `earlier` solution, as far as that still applies.
    fn resume(
        &self,
        mut outlines: Vec<Option<Outline>>,
        earlier: Vec<Option<Outline>>,
    ) -> Vec<Option<Outline>> {
        for (outline, earlier) in outlines.iter_mut().zip(earlier) {
            let (Some(outline), Some(mut earlier)) = (outline, earlier) else { continue };
            // Values do not outlive the pass that made them.
            if !earlier.shape.iter().all(Sym::is_static) {
                earlier.shape.clear();
            }
            if let Ok(merged) = self.merge(outline, &earlier, self.next_value()) {
                *outline = merged;
            }
        }
        outlines
    }

    /// Gives the variables their `values`: a block's parameters or the loop's results.
    fn enter(&mut self, carried: &[Carried<'m>], values: &[Value]) {
        let mut values = values.iter().copied();
        for variable in carried {
            self.work += variable.first.measure().0;
            let outlines = match &variable.state {
                Ok(outlines) => outlines,
                Err(unusable) => {
                    self.frame.set(variable.name, Err(unusable.clone()));
                    continue;
                }
            };
            let leaves = variable.first.leaves().into_iter().zip(outlines);
            let item = variable.first.with_leaves(&mut leaves.map(|(leaf, outline)| {
                let Some(outline) = outline else { return leaf };
                let value = values.next().expect("a value for each outline");
                if outline.kind.is_weak() {
                    self.unsettled.insert(value);
                }
                self.defaults.carry(variable.history, value);
                outline.kind.operand(value).into()
            }));
            self.bind(variable.name, item);
        }
    }

    /// Widens the types to hold what the body yields. Returns whether any changed.
    fn widen(&self, carried: &mut [Carried<'m>], lasts: &[Slot<'m>], inner: Value) -> bool {
        let mut has_changed = false;
        for (variable, last) in carried.iter_mut().zip(lasts) {
            let Ok(outlines) = &mut variable.state else { continue };
            let widened = last.clone().and_then(|last| {
                self.widen_leaves(&variable.first, &last, outlines, inner).map_err(|mismatch| {
                    let Mismatch { reason, help } = mismatch;
                    let (site, label) = (self.builder.site, "it goes round this loop");
                    Rc::new(Unusable { reason, help, site, label })
                })
            });
            match widened {
                Ok(is_wider) => has_changed |= is_wider,
                Err(unusable) => (variable.state, has_changed) = (Err(unusable), true),
            }
        }
        has_changed
    }

    fn widen_leaves(
        &self,
        first: &Item<'m>,
        last: &Item<'m>,
        outlines: &mut [Option<Outline>],
        inner: Value,
    ) -> Result<bool, Mismatch> {
        if !first.is_arranged_like(last) {
            return Err(Mismatch::of_sorts(first, last));
        }
        let mut is_wider = false;
        for ((first, last), outline) in first.leaves().iter().zip(&last.leaves()).zip(outlines) {
            match (outline, self.outline(last)) {
                (Some(outline), Some(yielded)) => {
                    let merged = self.merge(outline, &yielded, inner)?;
                    is_wider |= merged.ty() != outline.ty();
                    is_wider |= discriminant(&merged.kind) != discriminant(&outline.kind);
                    *outline = merged;
                }
                (None, None) if first.is(last) => {}
                _ => return Err(Mismatch::of_sorts(first, last)),
            }
        }
        Ok(is_wider)
    }

    /// Gives literals that met no type their own. Returns whether there were any.
    fn settle_literals(&self, carried: &mut [Carried<'m>]) -> bool {
        let mut has_changed = false;
        for Carried { first, state, .. } in carried {
            for (leaf, outline) in first.leaves().iter().zip(state.iter_mut().flatten()) {
                // What starts unsettled is for an outer loop to settle.
                if let (Item::Operand(Operand::Weak(_)), Some(outline)) = (leaf, outline)
                    && outline.kind.is_weak()
                {
                    (outline.kind, has_changed) = (Kind::Typed(outline.kind.dtype()), true);
                }
            }
        }
        has_changed
    }

    fn settle_all<'a>(
        &mut self,
        items: impl Iterator<Item = (&'a Carried<'m>, &'a Item<'m>)>,
        types: &[Type],
    ) -> Result<Vec<Value>>
    where
        'm: 'a,
    {
        let leaves = items.flat_map(|(variable, item)| variable.select(item));
        leaves.zip(types).map(|(leaf, ty)| self.settle(leaf, ty)).collect()
    }
}

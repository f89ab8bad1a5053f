//! Variables, and what a name means.

use super::builtins::{self, Builtin};
use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::{Global, advice, signature};
use crate::diagnostic::{Diagnostic, closest};
use crate::ir::Site;
use crate::syntax::Result;
use crate::syntax::ast::Function;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use tilex_abi::{DType, Number};

/// A variable's item, or why it has none. That becomes an error only when the variable is read.
pub type Slot<'m> = Result<Item<'m>, Rc<Unusable>>;

pub struct Unusable {
    /// Follows the variable's name in the message.
    pub reason: String,
    pub help: &'static str,
    pub site: Site,
    pub label: &'static str,
}

/// The variables of one call.
#[derive(Default)]
pub struct Frame<'m> {
    pub function: Option<&'m Function>,
    /// Tells this call from the other calls of the function.
    pub call_chain: usize,
    pub called_at: Site,
    variables: FxHashMap<&'m str, Slot<'m>>,
    /// What each assignment replaced, so that a branch is undone at the cost of its own size.
    trail: Vec<(&'m str, Option<Slot<'m>>)>,
}

/// A point in a frame's history.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl<'m> Frame<'m> {
    pub fn of(function: &'m Function, call_chain: usize) -> Self {
        Self { function: Some(function), call_chain, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&Slot<'m>> {
        self.variables.get(name)
    }

    pub fn set(&mut self, name: &'m str, slot: Slot<'m>) {
        self.trail.push((name, self.variables.insert(name, slot)));
    }

    pub fn assign(&mut self, name: &'m str, item: Item<'m>) {
        self.set(name, Ok(item));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.trail.len())
    }

    /// Goes back to `mark`, and returns the last slot of each variable set since.
    pub fn undo(&mut self, mark: Mark) -> Vec<(&'m str, Slot<'m>)> {
        let (mut changes, mut seen) = (Vec::new(), FxHashSet::default());
        for (name, earlier) in self.trail.drain(mark.0..).rev() {
            let later = match earlier {
                Some(slot) => self.variables.insert(name, slot),
                None => self.variables.remove(name),
            };
            changes.extend(later.filter(|_| seen.insert(name)).map(|slot| (name, slot)));
        }
        changes.reverse();
        changes
    }
}

impl<'m> Elaborator<'m> {
    /// Whether the kernel's own body is at hand, rather than a helper's.
    pub fn is_in_kernel(&self) -> bool {
        self.callers.is_empty()
    }

    pub fn lookup(&self, name: &str) -> Result<Item<'m>> {
        match self.frame.get(name) {
            Some(Ok(Item::Tensor(tensor))) if self.inference.lacks_shape(tensor.param) => {
                Err(self.inference.ask_for_shape(tensor.param, self.builder.site))
            }
            Some(Ok(item)) => Ok(item.clone()),
            Some(Err(unusable)) => Err(self
                .error(format!("`{name}` {}", unusable.reason))
                .with_help(unusable.help)
                .with_related(unusable.site, unusable.label)),
            None => self.global(name).ok_or_else(|| self.undefined(name)),
        }
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.frame.get(name).is_some() || self.global(name).is_some()
    }

    /// Assigns a variable, and names its value after it.
    pub fn bind(&mut self, name: &'m str, item: Item<'m>) {
        if let Item::Operand(Operand::Typed(value) | Operand::Precise(value)) = item {
            self.builder.name(value, name);
        }
        self.frame.assign(name, item);
    }

    fn global(&self, name: &str) -> Option<Item<'m>> {
        let weak = |number| Some(Operand::Weak(number).into());
        match (self.module.globals.get(name), name) {
            (Some(&Global::Constant(number)), _) => weak(number),
            (Some(&Global::Function(index)), _) => {
                // A kernel cannot be called, so one named `gather` may use the built-in.
                let function = &self.module.functions[index];
                let builtin = Builtin::named(name).filter(|_| signature::is_kernel(function));
                Some(builtin.map_or(Item::Function(function), Item::Builtin))
            }
            (None, "inf") => weak(Number::Float(f64::INFINITY)),
            (None, "nan") => weak(Number::Float(f64::NAN)),
            (None, _) => {
                DType::from_name(name).map(Item::DType).or(Builtin::named(name).map(Item::Builtin))
            }
        }
    }

    fn undefined(&self, name: &str) -> Diagnostic {
        let error = self.error(format!("`{name}` is not defined"));
        if self.callers.iter().any(|caller| caller.get(name).is_some()) {
            return error
                .with_help("a helper does not see its caller's names: pass it as an argument");
        }
        if let Some(advice) = advice::for_name(name) {
            return error.with_help(advice);
        }
        let known = (builtins::ALL.iter().map(|builtin| builtin.name))
            .chain(DType::ALL.iter().map(|dtype| dtype.name()))
            .chain(["inf", "nan", "True", "False", "None"])
            .chain(self.module.globals.keys().map(String::as_str));
        match closest(name, self.frame.variables.keys().copied()).or_else(|| closest(name, known)) {
            Some(other) => error.with_help(format!("did you mean `{other}`?")),
            None => error,
        }
    }
}

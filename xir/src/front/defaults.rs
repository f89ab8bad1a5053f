//! Chooses for the dtype variables that are not set: `f32`, or `i64` where one serves as an index.
//!
//! Each starts as `f32`. When an error comes of that, it is tried as `i64`, and the choice stands
//! if one of its values then reaches a subscript, a loop bound or a length.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use crate::diagnostic::Diagnostic;
use crate::ir::{Kernel, Op, Value};
use crate::syntax::Result;
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use tilex_abi::{Bindings, DType, DTypeSpec, Signature};

#[derive(Default)]
pub struct Defaults {
    variables: Vec<Variable>,
    /// The dtype variable of each parameter that has one.
    of_parameter: Vec<Option<usize>>,
    attempt: Attempt,
}

/// What one attempt at the kernel has shown.
#[derive(Default)]
struct Attempt {
    /// The variables that its error is put down to.
    blamed: BTreeSet<usize>,
    indices: Vec<Value>,
    /// For each variable that a loop carries, the values that it has been given.
    histories: Vec<Vec<Value>>,
    history_of: FxHashMap<Value, History>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct History(usize);

struct Variable {
    name: String,
    choice: Choice,
}

enum Choice {
    Set(DType),
    Float,
    /// `i64` on trial, because of this error with `f32`.
    Trial(Box<Diagnostic>),
    Index,
}

impl Choice {
    fn dtype(&self) -> DType {
        match self {
            Self::Set(dtype) => *dtype,
            Self::Float => DType::F32,
            Self::Trial(_) | Self::Index => DType::I64,
        }
    }
}

impl Defaults {
    pub fn new(signature: &Signature, bindings: &Bindings) -> Self {
        let variables = (signature.dtype_variables.iter().zip(&bindings.dtype_variables))
            .map(|(name, set)| Variable {
                name: name.clone(),
                choice: set.map_or(Choice::Float, Choice::Set),
            })
            .collect();
        let of_parameter = (signature.parameters.iter())
            .map(|parameter| match parameter.dtype {
                DTypeSpec::Variable(index) => Some(index),
                DTypeSpec::Fixed(_) => None,
            })
            .collect();
        Self { variables, of_parameter, ..Self::default() }
    }

    pub fn dtypes(&self) -> Vec<DType> {
        self.variables.iter().map(|variable| variable.choice.dtype()).collect()
    }

    fn is_default(&self, variable: usize) -> bool {
        !matches!(self.variables[variable].choice, Choice::Set(_))
    }

    pub fn note_index(&mut self, value: Value) {
        self.attempt.indices.push(value);
    }

    pub fn new_history(&mut self) -> History {
        self.attempt.histories.push(Vec::new());
        History(self.attempt.histories.len() - 1)
    }

    pub fn record(&mut self, history: History, item: &Item<'_>) {
        for leaf in item.leaves() {
            if let Item::Operand(Operand::Typed(value)) = leaf {
                self.attempt.histories[history.0].push(value);
            }
        }
    }

    /// Notes that `value` may be any of those in `history`.
    pub fn carry(&mut self, history: History, value: Value) {
        self.attempt.history_of.insert(value, history);
    }

    pub fn discard_attempt(&mut self) {
        self.attempt = Attempt::default();
    }

    /// Judges an attempt at the kernel. `false` asks for another, with the new [`Self::dtypes`].
    pub fn accept(&mut self, kernel: &Kernel, outcome: Result<()>) -> Result<bool> {
        for index in self.origins(kernel, self.attempt.indices.clone(), DType::is_integer) {
            if let choice @ Choice::Trial(_) = &mut self.variables[index].choice {
                *choice = Choice::Index;
            }
        }
        let mut has_changed = false;
        for index in std::mem::take(&mut self.attempt).blamed {
            let choice = &mut self.variables[index].choice;
            if let (Choice::Float, Err(error)) = (&choice, &outcome) {
                *choice = Choice::Trial(error.clone().into());
                has_changed = true;
            }
        }
        if has_changed {
            return Ok(false);
        }
        let mut outcome = outcome.map(|()| true);
        for Variable { choice, .. } in self.variables.iter_mut().rev() {
            if let Choice::Trial(error) = choice {
                outcome = Err((**error).clone());
                *choice = Choice::Float;
            }
        }
        outcome
    }

    /// The variables of the parameters that `pending` comes from, by way of dtypes that `pass`.
    fn origins(
        &self,
        kernel: &Kernel,
        mut pending: Vec<Value>,
        pass: fn(DType) -> bool,
    ) -> BTreeSet<usize> {
        let mut origins = BTreeSet::new();
        let (mut seen, mut seen_histories) = (FxHashSet::default(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            if !pass(kernel.ty(value).dtype) || !seen.insert(value) {
                continue;
            }
            if let Some(&history) = self.attempt.history_of.get(&value) {
                if seen_histories.insert(history) {
                    pending.extend(&self.attempt.histories[history.0]);
                }
                continue;
            }
            let Some(inst) = kernel[value].inst else { continue };
            match &kernel[inst].op {
                Op::Load { tensor: param, .. } | Op::Arg(param) => {
                    origins.extend(self.of_parameter.get(param.index()).copied().flatten());
                }
                Op::If { then, otherwise, .. } => {
                    let position = value.index() - kernel[inst].results[0].index();
                    pending.extend([then, otherwise].map(|&block| kernel[block].yields[position]));
                }
                op => pending.extend(op.uses()),
            }
        }
        origins
    }
}

impl Elaborator<'_> {
    /// Completes an error about a float `operand`, which may be a float only by default.
    pub fn blame(&mut self, operand: Operand, mut error: Diagnostic) -> Diagnostic {
        const MOST_NOTES: usize = 3;
        let Operand::Typed(value) = operand else { return error };
        let defaults = &mut self.defaults;
        let mut blamed = defaults.origins(self.builder.kernel(), vec![value], DType::is_float);
        blamed.retain(|&index| defaults.is_default(index));
        for &index in blamed.iter().take(MOST_NOTES) {
            let name = &defaults.variables[index].name;
            error = error.with_note(format!(
                "`{name}` is not set, so it is f32; choose another with `--set {name}=...`"
            ));
        }
        defaults.attempt.blamed = blamed;
        error
    }
}

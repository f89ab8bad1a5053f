//! Chooses for the dtype variables that are not set: `f32`, or `i64` where one serves as an index.
//!
//! Each starts as `f32`. When an error comes of that, it is tried as `i64`, and the choice stands
//! if one of its values then reaches a subscript, a loop bound or a length.

use super::elaborator::Elaborator;
use super::items::Operand;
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
    is_trying_integers: bool,
    /// The variables that the latest error is put down to.
    blamed: BTreeSet<usize>,
    /// The values already followed back from an index.
    followed: FxHashSet<Value>,
    /// The first value of each variable that a loop carries.
    first_values: FxHashMap<Value, Value>,
}

struct Variable {
    name: String,
    choice: Choice,
}

enum Choice {
    Set(DType),
    Float,
    /// `i64` on trial, because of this error with `f32`.
    Trial(Diagnostic),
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

    pub fn carry(&mut self, first: Value, carried: Value) {
        self.first_values.insert(carried, first);
    }

    /// Judges an attempt at the kernel. `false` asks for another, with the new [`Self::dtypes`].
    pub fn accept(&mut self, outcome: Result<()>) -> Result<bool> {
        let mut has_changed = false;
        for index in std::mem::take(&mut self.blamed) {
            let choice = &mut self.variables[index].choice;
            if let (Choice::Float, Err(error)) = (&choice, &outcome) {
                *choice = Choice::Trial(error.clone());
                has_changed = true;
            }
        }
        if has_changed {
            self.is_trying_integers = true;
            self.followed.clear();
            self.first_values.clear();
            return Ok(false);
        }
        let failed_trial = self.variables.iter().find_map(|variable| match &variable.choice {
            Choice::Trial(error) => Some(error.clone()),
            _ => None,
        });
        failed_trial.map_or(outcome.map(|()| true), Err)
    }

    /// The variables of the parameters that `value` comes from, by way of values of its own kind.
    fn origins(&self, kernel: &Kernel, value: Value, seen: &mut FxHashSet<Value>) -> Vec<usize> {
        let is_float = |value| kernel.ty(value).dtype.is_float();
        let (mut origins, mut pending) = (Vec::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if is_float(next) != is_float(value) || !seen.insert(next) {
                continue;
            }
            match kernel.definition(next) {
                None => pending.extend(self.first_values.get(&next)),
                Some(Op::Load { tensor: param, .. } | Op::Arg(param)) => {
                    origins.extend(self.of_parameter.get(param.index()).copied().flatten());
                }
                Some(op @ (Op::If { .. } | Op::For { .. })) => {
                    let inst = kernel[next].inst.expect("a result has an instruction");
                    let position = next.index() - kernel[inst].results[0].index();
                    pending.extend(op.blocks().iter().map(|&block| kernel[block].yields[position]));
                }
                Some(op) => pending.extend(op.uses()),
            }
        }
        origins
    }
}

impl Elaborator<'_> {
    /// Completes an error about the dtype of `operand`, which may be only a default.
    pub fn blame(&mut self, operand: Operand, mut error: Diagnostic) -> Diagnostic {
        const MOST_NOTES: usize = 3;
        let Operand::Typed(value) = operand else { return error };
        let defaults = &mut self.defaults;
        let origins = defaults.origins(self.builder.kernel(), value, &mut FxHashSet::default());
        let is_default =
            |&index: &usize| !matches!(defaults.variables[index].choice, Choice::Set(_));
        defaults.blamed = origins.into_iter().filter(is_default).collect();
        for &index in defaults.blamed.iter().take(MOST_NOTES) {
            let Variable { name, choice } = &defaults.variables[index];
            let dtype = choice.dtype();
            error = error.with_note(format!(
                "`{name}` is not set, so it is {dtype}; choose another with `--set {name}=...`"
            ));
        }
        error
    }

    pub fn note_index(&mut self, value: Value) {
        let defaults = &mut self.defaults;
        if !defaults.is_trying_integers {
            return;
        }
        let mut followed = std::mem::take(&mut defaults.followed);
        for index in defaults.origins(self.builder.kernel(), value, &mut followed) {
            if let choice @ Choice::Trial(_) = &mut defaults.variables[index].choice {
                *choice = Choice::Index;
            }
        }
        defaults.followed = followed;
    }
}

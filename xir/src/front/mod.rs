//! The front end: from source text to XIR. `docs/language.md` describes what it accepts.
//!
//! [`Module::parse`] reads a file and its kernels' signatures. [`Module::elaborate`] then runs one
//! kernel's body symbolically, for given dtypes, inlining helpers and appending operations. Bound
//! dims and scalars go in afterwards, so that they cannot change its meaning.

mod advice;
mod branches;
mod builtins;
mod calls;
mod contraction;
mod defaults;
mod elaborator;
mod expressions;
mod index;
mod items;
mod joins;
mod kernel;
mod lengths;
mod loops;
mod operators;
mod parallel;
mod promotion;
mod ranges;
mod reductions;
mod repeats;
mod scope;
mod shapes;
mod signature;
mod statements;
mod subscripts;

use crate::diagnostic::Diagnostic;
use crate::ir::{Kernel, Site};
use crate::syntax::ast::{Function, Name};
use crate::syntax::{self, Result};
use rustc_hash::FxHashMap;
use std::fmt;
use tilex_abi::{Bindings, Number, Signature};

/// A parsed source file.
pub struct Module {
    functions: Vec<Function>,
    globals: FxHashMap<String, Global>,
    kernels: Vec<Declaration>,
}

/// What a kernel says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub signature: Signature,
    pub docstring: Option<String>,
    /// The kernel's name.
    pub site: Site,
    function: usize,
}

#[derive(Clone, Copy)]
enum Global {
    Function(usize),
    Constant(Number),
}

impl Module {
    pub fn parse(source: &str) -> Result<Self, Diagnostic> {
        let syntax::ast::File { functions, constants } = syntax::parse(source)?;
        let names = functions.iter().map(|function| &function.name);
        refuse_duplicates(names.chain(constants.iter().map(|(name, _)| name)))?;
        let globals = (functions.iter().enumerate())
            .map(|(index, function)| (function.name.text.clone(), Global::Function(index)))
            .collect();
        let mut module = Self { functions, globals, kernels: Vec::new() };

        let mut work = 0;
        for (name, value) in constants {
            let value = kernel::constant(&module, &value, &mut work)?;
            module.globals.insert(name.text, Global::Constant(value));
        }
        for (index, function) in module.functions.iter().enumerate() {
            if signature::is_kernel(function) {
                let signature = signature::read(&module, function, &mut work)?;
                let (docstring, site) = (function.docstring.clone(), function.name.site);
                module.kernels.push(Declaration { signature, docstring, site, function: index });
            }
        }
        Ok(module)
    }

    /// The functions that have an `Out` or `InOut` parameter, in source order.
    pub fn kernels(&self) -> &[Declaration] {
        &self.kernels
    }

    /// The XIR of `self.kernels()[kernel]`. `bindings` runs parallel to that kernel's signature.
    pub fn elaborate(&self, kernel: usize, bindings: &Bindings) -> Result<Kernel, Diagnostic> {
        kernel::elaborate(self, &self.kernels[kernel], bindings)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("kernels", &self.kernels).finish_non_exhaustive()
    }
}

fn refuse_duplicates<'a>(names: impl Iterator<Item = &'a Name>) -> Result<()> {
    let mut sites = FxHashMap::default();
    for Name { text, site } in names {
        if let Some(other) = sites.insert(text, *site) {
            return Err(Diagnostic::new(other.max(*site), format!("`{text}` is defined twice"))
                .with_help("rename one of them")
                .with_related(other.min(*site), "the first definition is here"));
        }
    }
    Ok(())
}

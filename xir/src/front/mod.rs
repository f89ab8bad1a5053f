//! The front end: from source text to XIR. `docs/language.md` describes what it accepts.
//!
//! [`Module::parse`] reads a file and its kernels' signatures. [`Module::elaborate`] then runs one
//! kernel's body symbolically, for given dtypes, inlining helpers and appending operations. Bound
//! dims and scalars go in afterwards, so that they cannot change its meaning.

mod advice;
mod arguments;
mod bitcast;
mod branches;
mod builtins;
mod calls;
mod contraction;
mod defaults;
mod elaborator;
mod expressions;
mod functions;
mod index;
mod inference;
mod items;
mod joining;
mod joins;
mod kernel;
mod lengths;
mod loops;
mod new_tiles;
mod operators;
mod order;
mod parallel;
mod print;
mod product;
mod promotion;
mod ranges;
mod reductions;
mod repeats;
mod reshaping;
mod scope;
mod shapes;
mod signature;
mod statements;
mod subscripts;
pub mod template;

use crate::diagnostic::Diagnostic;
use crate::ir::{Kernel, Site};
use crate::syntax::ast::{Function, Name};
use crate::syntax::{self, Result};
use rustc_hash::FxHashMap;
use std::fmt;
use template::{Instance, Literal, Template};
use tilex_abi::{Bindings, DType, Number, Signature};

/// A parsed source file.
pub struct Module {
    functions: Vec<Function>,
    globals: FxHashMap<String, Global>,
    kernels: Vec<Declaration>,
}

/// What a kernel says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// That of a generic kernel only has its names: each [`Instance`] has a signature of its own.
    pub signature: Signature,
    /// How it is declared, if it is generic.
    pub template: Option<Template>,
    pub docstring: Option<String>,
    /// The kernel's name.
    pub site: Site,
    function: usize,
    /// In an instance, the values of the compile-time parameters.
    pub literals: Vec<(String, Literal)>,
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
                let template = signature::read(&module, function, &mut work)?;
                let (signature, template) =
                    (template.signature.clone(), Some(template).filter(Template::is_generic));
                let (docstring, site) = (function.docstring.clone(), function.name.site);
                module.kernels.push(Declaration {
                    signature,
                    template,
                    docstring,
                    site,
                    function: index,
                    literals: Vec::new(),
                });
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
        self.elaborate_declared(&self.kernels[kernel], bindings)
    }

    /// As [`elaborate`](Self::elaborate), for one of the kernels or an instance of one.
    pub fn elaborate_declared(
        &self,
        declared: &Declaration,
        bindings: &Bindings,
    ) -> Result<Kernel, Diagnostic> {
        if declared.template.is_some() {
            let message = format!(
                "`{}` takes any rank or has compile-time parameters, so it has no one form",
                declared.signature.name
            );
            return Err(Diagnostic::new(declared.site, message)
                .with_help("write out the shapes and the values"));
        }
        kernel::elaborate(self, declared, bindings)
    }

    /// An ordinary kernel from the generic `self.kernels()[kernel]`. Of the `dtypes` of its variables, it
    /// fills in those that follow from what is stored.
    pub fn instantiate(
        &self,
        kernel: usize,
        instance: &Instance,
        dtypes: &mut [Option<DType>],
    ) -> Result<Declaration, Diagnostic> {
        inference::instantiate(self, &self.kernels[kernel], instance, dtypes)
    }

    /// The name after the `def` that `declared` comes from, and its compile-time parameters as `--set` spells them.
    pub fn origin(&self, declared: &Declaration) -> (String, Vec<(String, String)>) {
        let settings = declared
            .literals
            .iter()
            .filter(|(_, literal)| *literal != Literal::None)
            .map(|(name, literal)| (name.clone(), literal.to_string()));
        (self.functions[declared.function].name.text.clone(), settings.collect())
    }

    /// The message of the `assert` that starts at this place.
    pub fn message_at(&self, line: u32, column: u32) -> Option<&str> {
        let mut messages = self.functions.iter().flat_map(|function| &function.messages);
        messages
            .find(|(site, _)| (site.line, site.column) == (line, column))
            .map(|(_, text)| text.as_str())
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("kernels", &self.kernels).finish_non_exhaustive()
    }
}

/// The names of the built-in functions.
pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    builtins::ALL.iter().map(|builtin| builtin.name)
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

//! Gives a lowered kernel the C ABI of `docs/c.md`: five exported functions, and their header.
//!
//! The functions are packet IR like the rest, so every back end compiles them. They check their
//! arguments, lay them out as slots, and call the entries that the runtime would call.

mod entries;
mod header;
mod launch;
mod machine_code;
mod sizes;
mod symbol;

pub use header::header;
pub use symbol::{Symbol, SymbolError};

use crate::Target;
use crate::packet::{Builder, Emit, Expr, Func, Function, Module, Rewriter, Stmt, Ty, Val};
use cranelift_entity::PrimaryMap;
use tilex_abi::{
    Addressing, Bindings, DType, ParameterKind, Role, Scalar, Signature, Size, Slots, symbols,
};

/// All that the C functions and their header depend on.
pub struct Interface<'a> {
    pub symbol: &'a Symbol,
    pub signature: &'a Signature,
    /// With every dtype variable bound.
    pub bindings: &'a Bindings,
    pub target: &'a Target,
    /// Those of the lowering that has most.
    pub phases: usize,
    /// The pairs of parameters `(input, output)` that may be exactly the same elements.
    pub in_place: &'a [(usize, usize)],
}

/// Why a call was turned away before it touched any memory. The numbers below these are for
/// [`tilex_abi::FaultKind`].
#[derive(Clone, Copy)]
enum Rejection {
    Overlap = 16,
    Dim = 17,
    Pointer = 18,
    Task = 19,
    Memory = 20,
}

/// The entries of one lowering of the kernel.
#[derive(Clone, Copy, PartialEq)]
struct Entries {
    query: Func,
    run: Func,
    phases: usize,
}

/// One lowering of the kernel.
pub struct Version {
    pub module: Module,
    pub phases: usize,
}

/// `apart` is the kernel lowered for dense tensors that do not overlap. `in_place` is the same with
/// all the interface's pairs in place, if it has any.
pub fn export(interface: &Interface, apart: &Version, in_place: Option<&Version>) -> Module {
    let mut module = Module::default();
    let mut sets = vec![adopt(&mut module, apart, "")];
    sets.extend(in_place.map(|lowered| adopt(&mut module, lowered, "in_place_")));
    sets.dedup();

    let mut add = |function| module.functions.push(function);
    let measure = add(sizes::measure(interface, &sets));
    let exchange = add(machine_code::exchange(interface.target));
    let swap_floats = add(machine_code::swap_float_mode(interface.target));
    let launch = add(launch::launch(interface, &sets, measure, exchange));
    add(entries::whole(interface, launch, swap_floats));
    add(entries::task(interface, launch, swap_floats));
    add(entries::workspace_bytes(interface, measure));
    add(entries::phases(interface));
    add(machine_code::supported(interface));

    // A profile then says which kernel a function belongs to, and no name can clash.
    for function in module.functions.values_mut() {
        if !function.is_exported {
            function.name = format!("{}__{}", interface.symbol, function.name);
        }
        if function.machine_code.is_none() {
            crate::packet::remove_unused(function);
        }
    }
    module
}

/// Copies `lowered` into `module` as internal functions, less those that it has already.
fn adopt(module: &mut Module, version: &Version, prefix: &str) -> Entries {
    let Version { module: ref lowered, phases } = *version;
    let mut copies: PrimaryMap<Func, Func> = PrimaryMap::new();
    for function in lowered.functions.values() {
        // A call is an expression, so the query needs a result too.
        let source = Function { returns: Some(Ty::I32), is_exported: false, ..function.clone() };
        let copy = Rewriter::run(&source, &|rewriter, stmt| match stmt {
            Stmt::Return(None) => {
                give(&mut rewriter.b, 0);
                true
            }
            Stmt::Def(val, Expr::Call(callee, args)) => {
                let args = args.iter().map(|&arg| rewriter.val(arg)).collect();
                let call = rewriter.b.define(Expr::Call(copies[*callee], args), source.vals[*val]);
                rewriter.bind(*val, call);
                true
            }
            _ => false,
        });
        let twin = module.functions.iter().find_map(|(func, other)| {
            (other.body == copy.body && other.vals == copy.vals && other.vars == copy.vars)
                .then_some(func)
        });
        let name = format!("{prefix}{}", copy.name);
        copies.push(twin.unwrap_or_else(|| module.functions.push(Function { name, ..copy })));
    }
    let entry = |name: &str| {
        let found = lowered.functions.iter().find(|(_, function)| function.name == name);
        copies[found.expect("lowering makes both entries").0]
    };
    Entries { query: entry(symbols::QUERY), run: entry(symbols::RUN), phases }
}

/// An argument that the C functions take, by its position in the signature's list.
#[derive(Clone, Copy)]
enum Argument {
    Parameter(usize),
    Dim(usize),
}

impl Interface<'_> {
    fn open_dims(&self) -> impl Iterator<Item = Argument> {
        let dims = self.bindings.dims.iter().enumerate();
        dims.filter(|(_, bound)| bound.is_none()).map(|(dim, _)| Argument::Dim(dim))
    }

    /// What comes before the workspace.
    fn arguments(&self) -> impl Iterator<Item = Argument> {
        let parameters = self.bindings.parameters.iter().enumerate();
        let open = parameters.filter(|(_, bound)| bound.is_none());
        open.map(|(parameter, _)| Argument::Parameter(parameter)).chain(self.open_dims())
    }

    fn dtype(&self, parameter: usize) -> DType {
        let bound = |variable: usize| self.bindings.dtype_variables[variable];
        self.signature.dtype(parameter, |each| bound(each).expect("every dtype variable is bound"))
    }

    fn tensors(&self) -> impl Iterator<Item = (usize, Role, &[Size])> {
        let parameters = self.signature.parameters.iter().enumerate();
        parameters.filter_map(|(index, parameter)| match &parameter.kind {
            ParameterKind::Tensor { role, shape } => Some((index, *role, &shape[..])),
            ParameterKind::Scalar { .. } => None,
        })
    }

    fn slots(&self) -> Slots {
        Slots::new(self.signature, &Addressing::dense(self.signature))
    }

    /// Every dim's value.
    fn dims(&self, b: &mut Builder, slots: Val) -> Vec<Val> {
        let layout = self.slots();
        let value = |(dim, bound): (usize, &Option<i64>)| match *bound {
            Some(size) => b.int(size),
            None => read(b, slots, layout.dim(dim)),
        };
        self.bindings.dims.iter().enumerate().map(value).collect()
    }
}

const WORD: usize = size_of::<i64>();

fn read(b: &mut Builder, words: Val, index: usize) -> Val {
    let pointer = b.offset(words, index as i64, WORD);
    b.load(pointer, Ty::I64)
}

/// A narrower value goes in the word's low bytes.
fn write(b: &mut Builder, words: Val, index: usize, value: Val) {
    let pointer = b.offset(words, index as i64, WORD);
    b.store(pointer, value);
}

/// Returns a status.
fn give(b: &mut Builder, status: i64) {
    let status = b.constant(Scalar::int(DType::I32, status));
    b.push(Stmt::Return(Some(status)));
}

fn reject_if(b: &mut Builder, condition: Val, rejection: Rejection) {
    b.unlikely(condition, |b| give(b, rejection as i64));
}

fn any(b: &mut Builder, conditions: impl IntoIterator<Item = Val>) -> Val {
    let any = conditions.into_iter().reduce(|left, right| b.or(left, right));
    any.unwrap_or_else(|| b.constant(Scalar::bool(false)))
}

fn is_outside(b: &mut Builder, value: Val, least: i64, most: i64) -> Val {
    let (low, high) = (b.lt(value, least), b.lt(most, value));
    b.or(low, high)
}

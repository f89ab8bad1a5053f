//! Kernels for the Ascend 910B, as AscendC, and a strict model of that chip to run them on.
//!
//! A kernel that is one index operation (`operation`) goes to its pattern (`patterns`), and any
//! other to the planner (`lower`). Either writes down a tiling and a typed description of each
//! device kernel. Their buffers and flags follow from those descriptions (`describe`), and `print`
//! only prints. [`model`] compiles that same text for the host.

mod describe;
mod interface;
mod limits;
mod lower;
pub mod model;
mod operation;
mod patterns;
mod plan;
mod print;
mod report;
mod samples;
mod tiling;

pub use plan::{Demand, ModeChoice, PhaseReport, Plan, Refusal, Tiled};
pub use tiling::{CORES, UB_BYTES};

use interface::{Interface, Operand};
use lower::PhasePlan;
use operation::Operation;
use tilex_abi::{Bindings, Compound, DType, ParameterKind, Signature, Size, SizeOp};
use tilex_planner::Forced;
use tilex_xir::Diagnostic;
use tilex_xir::ir::Kernel;
use tiling::Tiling;

/// As `--target` spells it.
pub const TARGET: &str = "ascend910b";

/// The file of a project that describes its kernel, with the version of tilex under `tilex`.
pub const DESCRIPTION_FILE: &str = "kernel.json";

/// A kernel that this target can take, with its tiling and its device kernels decided.
#[derive(Debug)]
pub struct Program {
    /// The function in the source that it comes from, and its compile-time parameters.
    pub origin: (String, Vec<(String, String)>),
    name: String,
    signature: Signature,
    bindings: Bindings,
    /// By parameter.
    dtypes: Vec<DType>,
    /// For each dim that is open, its name in C++.
    dims: Vec<Option<String>>,
    route: Route,
    interface: Interface,
    tiling: Tiling,
}

#[derive(Debug)]
enum Route {
    Pattern(Operation),
    Planned(Vec<PhasePlan>),
}

/// One file of a project.
pub struct File {
    pub name: String,
    pub text: String,
}

/// Whether `name` can go into C++, CMake, a torch schema and a file's name as it is.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    (1..=128).contains(&name.len()) && name.bytes().all(is_plain)
}

impl Program {
    /// `kernel` is as the front end made it from `signature` and `bindings`. `name` names the files,
    /// and must be [plain](is_plain_name).
    pub fn new(
        kernel: &Kernel,
        signature: &Signature,
        bindings: &Bindings,
        name: &str,
        forced: &Forced,
    ) -> Result<Self, Diagnostic> {
        assert!(is_plain_name(name));
        let dim_name = |at: usize| match &signature.dims[at].name {
            name if is_plain_name(name) => format!("dim_{name}"),
            _ => format!("dim{at}"),
        };
        let is_open = bindings.dims.iter().map(Option::is_none).enumerate();
        let dims: Vec<_> = is_open.map(|(at, is_open)| is_open.then(|| dim_name(at))).collect();
        let (interface, tiling, route) = match Operation::find(kernel) {
            Some(operation) => {
                let tiling = patterns::tile(&operation, &dims);
                (operation.interface(), tiling, Route::Pattern(operation))
            }
            None => {
                let (interface, tiling, phases) =
                    lower::lower(kernel, (signature, bindings), &dims, forced)?;
                (interface, tiling, Route::Planned(phases))
            }
        };
        Ok(Self {
            name: name.into(),
            signature: signature.clone(),
            bindings: bindings.clone(),
            dtypes: kernel.params.values().map(|param| param.ty.dtype).collect(),
            dims,
            route,
            interface,
            tiling,
            origin: (signature.name.clone(), Vec::new()),
        })
    }

    /// All that it takes to build, call and check the kernel. `source` is its `.tile` file.
    pub fn files(&self, source: &str) -> Vec<File> {
        print::project(self, source)
    }

    /// The one index operation that it is, if it is nothing more.
    fn operation(&self) -> Option<&Operation> {
        match &self.route {
            Route::Pattern(operation) => Some(operation),
            Route::Planned(_) => None,
        }
    }

    /// Also the start of each file's name. The prefix keeps clear of keywords and others' headers.
    fn namespace(&self) -> String {
        format!("tilex_{}", self.name)
    }

    fn declared_shape(&self, operand: &Operand) -> &[Size] {
        match &self.signature.parameters[operand.param.as_u32() as usize].kind {
            ParameterKind::Tensor { shape, .. } => shape,
            ParameterKind::Scalar { .. } => &[],
        }
    }

    fn with_bound_dims(&self, len: &Size) -> Size {
        let mut open = Size { compounds: len.compounds.clone(), ..len.constant.into() };
        for &(dim, coefficient) in &len.terms {
            match self.bindings.dims[dim] {
                Some(value) => {
                    open.constant = open.constant.saturating_add(value.saturating_mul(coefficient))
                }
                None => open.terms.push((dim, coefficient)),
            }
        }
        open
    }

    /// A declared length in C++, with `prefix` before each dim.
    fn length(&self, len: &Size, prefix: &str) -> String {
        let Size { constant, terms, compounds } = self.with_bound_dims(len);
        let term = |(dim, coefficient): (usize, i64)| {
            let name = self.dims[dim].as_ref().expect("it is open");
            if coefficient == 1 {
                format!("{prefix}{name}")
            } else {
                format!("{coefficient} * {prefix}{name}")
            }
        };
        let compound = |(compound, coefficient): &(Compound, i64)| {
            let [a, b] = compound.sides.each_ref().map(|side| self.length(side, prefix));
            let value = match compound.op {
                SizeOp::Mul => format!("({a}) * ({b})"),
                SizeOp::Div => format!("FloorDiv({a}, {b})"),
                SizeOp::Min => format!("Least({a}, {b})"),
                SizeOp::Max => format!("Most({a}, {b})"),
            };
            if *coefficient == 1 { value } else { format!("{coefficient} * {value}") }
        };
        let mut parts: Vec<_> =
            terms.into_iter().map(term).chain(compounds.iter().map(compound)).collect();
        parts.extend((constant != 0 || parts.is_empty()).then(|| constant.to_string()));
        parts.join(" + ")
    }
}

//! What an experiment needs from the compiler, whose crate depends on this one.
#![allow(unsafe_code)]

use crate::Result;
use std::collections::BTreeMap;
use std::path::Path;
use tilex_abi::Bindings;
use tilex_xir::Declaration;

/// A source file, and one kernel in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSource {
    /// What messages call the file.
    pub file: String,
    pub text: String,
    pub kernel: String,
    /// Whether it comes with tilex, so that its name says what it computes.
    pub is_built_in: bool,
}

/// A kernel to compile for this machine, and for tensors that have no gaps and do not overlap.
pub struct Job<'a> {
    pub source: &'a KernelSource,
    /// As `--set` takes them.
    pub set: BTreeMap<&'a str, &'a str>,
    /// The shape and strides of each tensor that is not row-major, by name.
    pub permuted: BTreeMap<&'a str, (&'a [usize], Vec<isize>)>,
    /// As `--plan` takes it.
    pub plan: &'a str,
    pub backend: Option<&'a str>,
    pub threads: usize,
    /// Asks for a shared library with the C ABI under this name, not an object for the runtime.
    pub symbol: Option<&'a str>,
}

pub struct Compiled {
    pub code: Vec<u8>,
    pub backend: String,
    /// The text that the back end was given.
    pub ir: String,
    /// As a plan file.
    pub plan: String,
    pub phases: usize,
    /// Where a forced factor could not apply.
    pub notes: Vec<String>,
    pub predicted_ns: Option<f64>,
}

/// # Safety
/// The code that `compile` returns is run. It must be that of the job, as
/// [`tilex_runtime::Executable::new`] requires.
pub unsafe trait Compiler {
    /// Finds what a command line calls `KERNEL`. A path is relative to `folder`.
    fn source(&self, kernel: &str, folder: &Path) -> Result<KernelSource>;

    /// The ordinary kernel that `set` makes of a generic one, and what is known of its dims, dtypes and scalars.
    fn instance(
        &self,
        source: &KernelSource,
        set: &BTreeMap<&str, &str>,
    ) -> Result<(Declaration, Bindings)>;

    fn compile(&self, job: &Job) -> Result<Compiled>;
}

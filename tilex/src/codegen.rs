//! Hands packet IR to LLVM or to Cranelift.

use crate::compile::pass;
use crate::{Backend, Error, Result};
use tilex_backends::packet::Module;
use tilex_backends::{Target, cranelift};
use tilex_runtime::without_fork;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    Llvm,
    Cranelift,
}

#[derive(Clone, Copy)]
pub enum Product {
    Object,
    /// The generator's own.
    Ir,
    Assembly,
}

impl Generator {
    /// The interpreter has none, so its plans and listings are those of the default back end.
    pub fn of(backend: Backend) -> Self {
        match backend {
            Backend::Llvm => Self::Llvm,
            Backend::Cranelift => Self::Cranelift,
            Backend::Interp | Backend::AscendSim => Self::of(Backend::default()),
        }
    }

    /// `target`, less what this generator makes no use of.
    pub fn view_of(self, target: &Target) -> Target {
        match self {
            Self::Llvm => target.clone(),
            Self::Cranelift => {
                Target { machine: cranelift::machine(&target.machine), ..target.clone() }
            }
        }
    }

    pub fn version(self) -> String {
        match self {
            Self::Llvm => llvm::version(),
            Self::Cranelift => cranelift::version(),
        }
    }

    pub fn make(self, product: Product, module: &Module, target: &Target) -> Result<Vec<u8>> {
        const PASS: &str = "the Cranelift back end";
        let output = match (self, product) {
            (Self::Llvm, _) => return llvm::make(product, module, target),
            (Self::Cranelift, Product::Object) => cranelift::Output::Object,
            (Self::Cranelift, Product::Ir) => cranelift::Output::Clif,
            (Self::Cranelift, Product::Assembly) => cranelift::Output::Assembly,
        };
        pass(PASS, || without_fork(|| cranelift::compile(module, target, output)))?
            .map_err(|error| Error::internal(PASS, error))
    }
}

#[cfg(feature = "llvm")]
mod llvm {
    use super::*;
    pub use tilex_backends::llvm::version;
    use tilex_backends::llvm::{Output, compile};

    pub fn make(product: Product, module: &Module, target: &Target) -> Result<Vec<u8>> {
        const PASS: &str = "the LLVM back end";
        let output = match product {
            Product::Object => Output::Object,
            Product::Ir => Output::Ir,
            Product::Assembly => Output::Assembly,
        };
        pass(PASS, || without_fork(|| compile(module, target, output)))?
            .map_err(|error| Error::internal(PASS, error))
    }
}

#[cfg(not(feature = "llvm"))]
mod llvm {
    use super::*;

    pub fn version() -> String {
        "absent".into()
    }

    pub fn make(_: Product, _: &Module, _: &Target) -> Result<Vec<u8>> {
        let message = "this tilex was built without LLVM; use the `cranelift` back end, or build \
                       tilex with the `llvm` cargo feature";
        Err(Error::new(crate::ErrorKind::Unsupported, message))
    }
}

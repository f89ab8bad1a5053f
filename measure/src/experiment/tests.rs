use super::*;
use crate::{Compiled, Job};

/// These tests only read kernels.
struct NoCompiler;

#[allow(unsafe_code)]
// SAFETY: it returns no code.
unsafe impl Compiler for NoCompiler {
    fn source(&self, kernel: &str, _: &Path) -> Result<KernelSource> {
        refuse!("cannot find {kernel}")
    }

    fn instance(
        &self,
        source: &KernelSource,
        _: &std::collections::BTreeMap<&str, &str>,
    ) -> Result<(tilex_xir::Declaration, tilex_abi::Bindings)> {
        refuse!("{} is generic", source.kernel)
    }

    fn compile(&self, job: &Job) -> Result<Compiled> {
        refuse!("cannot compile {}", job.source.kernel)
    }
}

/// The kernel `k` of `text`, with the settings of a TOML inline table.
pub fn case_of(text: &str, set: &str) -> Case {
    let (file, kernel) = ("k.tile".into(), "k".into());
    let source = KernelSource { file, text: text.into(), kernel, is_built_in: false };
    let written = toml::from_str(&format!("kernel = 'k'\nset = {{ {set} }}")).unwrap();
    Case::new(&source, &written, &Settings::new(), None, &NoCompiler).unwrap()
}

//! Kernel source text, and where it came from.

use crate::compile::pass;
use crate::operations::Definition;
use crate::wording::{alternatives, list, one_line};
use crate::{Error, ErrorKind, Result};
use once_cell::race::OnceBox;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use tilex_abi::{DType, FaultKind, limits};
use tilex_xir::ir::Site;
use tilex_xir::template::Instance;
use tilex_xir::{Declaration, Diagnostic, Module};

/// Text in the tile language, and which of its kernels is meant.
#[derive(Clone)]
pub struct Source {
    name: Arc<str>,
    code: Arc<str>,
    /// Shared by clones, so that a file of many kernels is parsed once.
    module: Arc<OnceBox<Module>>,
    selected: Option<String>,
    operation: Option<&'static Definition>,
}

impl Source {
    /// Source held in memory. Messages call it `name`, as they would a file.
    pub fn text(name: &str, code: &str) -> Self {
        Self {
            name: one_line(name).into(),
            code: code.into(),
            module: Arc::default(),
            selected: None,
            operation: None,
        }
    }

    /// The contents of a UTF-8 file of at most 1 MiB.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let code = read_text(path, limits::SOURCE_BYTES, ErrorKind::Source)?;
        Ok(Self::text(&path.to_string_lossy(), &code))
    }

    /// One of the kernels that come with tilex. [`library`](crate::library()) lists them.
    pub fn library(kernel: &str) -> Result<Self> {
        crate::library::find(kernel)
    }

    /// Says which kernel is meant, where the text has several.
    #[must_use]
    pub fn select(self, kernel: &str) -> Self {
        let operation = self.operation.and(Definition::named(kernel));
        Self { selected: Some(kernel.into()), operation, ..self }
    }

    /// Makes it stand for one of the library's operations.
    pub(crate) fn of(self, operation: &'static Definition) -> Self {
        Self { operation: Some(operation), ..self }
    }

    pub(crate) fn operation(&self) -> Option<&'static Definition> {
        self.operation
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole text.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The names of the kernels in the text, in order.
    pub fn kernels(&self) -> Result<Vec<String>> {
        Ok(names(self.module()?).map(String::from).collect())
    }

    pub(crate) fn module(&self) -> Result<&Module> {
        self.module.get_or_try_init(|| {
            pass("the parser", || Module::parse(&self.code).map(Box::new))?
                .map_err(|diagnostic| self.render(ErrorKind::Source, &diagnostic))
        })
    }

    /// As [`Module::instantiate`].
    pub(crate) fn instantiate(
        &self,
        position: usize,
        instance: &Instance,
        dtypes: &mut [Option<DType>],
    ) -> Result<Declaration> {
        let module = self.module()?;
        pass("the front end", || module.instantiate(position, instance, dtypes))?
            .map_err(|diagnostic| self.render(ErrorKind::Source, &diagnostic))
    }

    pub(crate) fn selected(&self) -> Option<&str> {
        self.selected.as_deref()
    }

    /// The position in the module of the kernel that is meant.
    pub(crate) fn choose(&self) -> Result<usize> {
        let (file, all) = (&self.name, names(self.module()?).collect::<Vec<_>>());
        let message = match (self.selected(), &all[..]) {
            (_, []) => format!(
                "{file} has no kernel; a kernel is a `def` with an `Out[...]` or `InOut[...]` \
                 parameter"
            ),
            (None, [_]) => return Ok(0),
            (None, [first, ..]) => {
                format!(
                    "{file} has several kernels ({}); name one, as in {file}:{first}",
                    list(&all)
                )
            }
            (Some(wanted), _) => match all.iter().position(|&name| name == wanted) {
                Some(position) => return Ok(position),
                None => {
                    format!("{file} has no kernel called `{wanted}`; {}", alternatives(wanted, all))
                }
            },
        };
        Err(Error::new(ErrorKind::Source, message))
    }

    pub(crate) fn render(&self, kind: ErrorKind, diagnostic: &Diagnostic) -> Error {
        let rendered = diagnostic.render(&self.name, &self.code);
        let message = rendered.strip_prefix("error: ").unwrap_or(&rendered);
        Error::new(kind, message).at(diagnostic.site.line, diagnostic.site.column)
    }

    /// Shows the line at fault, if the error has one.
    #[cold]
    pub(crate) fn locate(&self, error: tilex_runtime::Error) -> Error {
        let tilex_runtime::Error::Fault(fault) = error else { return Error::runtime(error) };
        let (line, column, plain) = (fault.line, fault.column, Error::runtime(error));
        let site = Site { line, column, end_line: line, end_column: column + 1 };
        let said = self
            .module()
            .ok()
            .filter(|_| fault.kind == FaultKind::Assertion)
            .and_then(|module| module.message_at(line, column));
        let message =
            said.map_or_else(|| plain.to_string(), |said| format!("{}; {plain}", one_line(said)));
        self.render(plain.kind(), &Diagnostic::new(site, message))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .field("selected", &self.selected)
            .finish_non_exhaustive()
    }
}

fn names(module: &Module) -> impl Iterator<Item = &str> {
    module.kernels().iter().map(|kernel| kernel.signature.name.as_str())
}

/// Reads a UTF-8 file, and no more of a huge or endless one than it takes to refuse it.
pub(crate) fn read_text(path: &Path, limit: usize, kind: ErrorKind) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io("read", path, cause))?;
    let refuse = |reason: String| Error::new(kind, format!("{} {reason}", path.display()));
    if bytes.len() > limit {
        let mebibytes = limit >> 20;
        return Err(refuse(format!(
            "is past the limit of {mebibytes} MiB; check that it is the right file, or split it"
        )));
    }
    String::from_utf8(bytes).map_err(|error| {
        let (bytes, valid) = (error.as_bytes(), error.utf8_error().valid_up_to());
        let line = 1 + bytes[..valid].iter().filter(|&&byte| byte == b'\n').count();
        refuse(match bytes {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16 text; save it as UTF-8".into(),
            _ => format!(
                "is not UTF-8 text: line {line} has the byte {:#04x}; save it as UTF-8",
                bytes[valid]
            ),
        })
    })
}

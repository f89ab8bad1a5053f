//! Makes a kernel of the options that the commands share.

use super::spec::{refuse_repeats, source, source_file};
use super::syntax::Subject;
use super::{Failure, Outcome};
use crate::{ErrorKind, Kernel, Options, Result, Setting, Source};
use std::path::Path;

impl Subject {
    pub fn source(&self) -> Result<Source> {
        source(&self.kernel, Path::new(""))
    }

    /// The files that it names, which no output may replace.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let plan = self.plan.as_deref().map(Path::new);
        [source_file(&self.kernel), plan, self.calibration.as_deref()].into_iter().flatten()
    }

    /// The options, with these `settings`.
    pub fn options<'a>(
        &self,
        settings: impl IntoIterator<Item = &'a (String, Setting)>,
    ) -> Outcome<Options> {
        let mut options = Options::new().backend(self.backend.unwrap_or_default());
        let settings = Vec::from_iter(settings);
        refuse_repeats(settings.iter().copied())?;
        for (name, value) in settings {
            options = options.set(name, *value);
        }
        if let Some(plan) = &self.plan {
            options = options.plan(plan);
        }
        if let Some(triple) = &self.target {
            options = options.target(triple);
        }
        if let Some(cpu) = &self.cpu {
            options = options.cpu(cpu);
        }
        if let Some(calibration) = &self.calibration {
            options = options.calibration(calibration);
        }
        if let Some(threads) = self.threads {
            options = options.threads(threads);
        }
        Ok(options)
    }

    pub fn kernel(&self) -> Outcome<Kernel> {
        let options = self.options(&self.set)?;
        new_kernel(&self.source()?, &options)
    }
}

/// Counts an unknown or unfit setting as a usage error.
pub fn new_kernel(source: &Source, options: &Options) -> Outcome<Kernel> {
    Kernel::new(source, options).map_err(|error| match error.kind() {
        ErrorKind::Type | ErrorKind::Value => Failure::Usage(error.to_string()),
        _ => error.into(),
    })
}

//! Which calibration a kernel is planned with.

use super::host;
use crate::source::read_text;
use crate::{Error, ErrorKind, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use std::env;
use std::path::{Path, PathBuf};
use tilex_backends::Target;
use tilex_planner::Calibration;

const FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub enum Request {
    /// This machine's own, if it has one.
    #[default]
    Usual,
    Off,
    File(PathBuf),
}

impl Request {
    pub fn of(path_or_off: &Path) -> Self {
        if is_off(path_or_off) { Self::Off } else { Self::File(path_or_off.into()) }
    }

    /// `target` with the calibration's numbers. The usual one is only for this machine's own CPU.
    pub fn apply(&self, target: &Target) -> Result<Target> {
        let path = match self {
            Self::File(path) => Some(path.clone()),
            Self::Usual if target.cpu.is_none() => usual_path().filter(|path| path.is_file()),
            Self::Usual | Self::Off => None,
        };
        let Some(path) = path else { return Ok(target.clone()) };
        let in_file = |error| Error::new(ErrorKind::Plan, format!("{}: {error}", path.display()));
        let calibration = Calibration::from_json(&read_text(&path, FILE_BYTES, ErrorKind::Plan)?)
            .map_err(in_file)?;
        // It suits the CPU that it was measured on, whichever description this build has for that.
        if target.cpu.is_some() || calibration.cpu != host::cpu() {
            if matches!(self, Self::Usual) {
                return Ok(target.clone());
            }
            calibration.check_suits(&target.machine).map_err(in_file)?;
        }
        Ok(Target { machine: calibration.refine(&target.machine), ..target.clone() })
    }
}

fn is_off(path: &Path) -> bool {
    path.as_os_str().is_empty() || path.as_os_str().eq_ignore_ascii_case("off")
}

/// Where this user's calibration is kept, unless that is switched off.
pub fn usual_path() -> Option<PathBuf> {
    match env::var_os("TILEX_CALIBRATION").map(PathBuf::from) {
        Some(path) => (!is_off(&path)).then_some(path),
        None => Some(choose_native_strategy().ok()?.data_dir().join("tilex/calibration.json")),
    }
}

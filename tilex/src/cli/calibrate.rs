//! `tilex calibrate`.

use super::syntax::Calibrate;
use super::{Failure, Outcome, print};
use crate::calibrate::{Accuracy, CASES, Fitted, usual_path};
use crate::wording::one_line;
use crate::{Error, Options};
use indicatif::{ProgressBar, ProgressStyle};
use std::fs;
use std::time::Duration;
use tilex_planner::Calibration;
use tilex_runtime::files::{Kind, Seal, commit};

pub fn calibrate(command: &Calibrate) -> Outcome {
    let Some(path) = command.output.clone().or_else(usual_path) else {
        let message = "there is no place for the calibration: TILEX_CALIBRATION is off, or there is no home folder; name a file with -o";
        return Err(Failure::Usage(message.into()));
    };
    if let Some(folder) =
        path.parent().filter(|folder| command.output.is_none() && !folder.as_os_str().is_empty())
    {
        fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
    }
    let seal = Seal::field("calibration").or_unsealed(|text| Calibration::from_json(text).is_ok());
    let file = command.replacing.rule().claim(&path, Kind::Text(seal))?;

    let style = ProgressStyle::with_template("timing plans {wide_bar} {eta} left")
        .expect("a valid template");
    let bar = ProgressBar::new(CASES as u64).with_style(style);
    let target = Options::new().chosen_target()??;
    let fitted =
        crate::calibrate::calibrate(&target, Duration::from_secs(command.seconds), || bar.inc(1));
    bar.finish_and_clear();
    let Fitted { calibration, plans, before, after } = fitted?;
    commit([file.stage_text(&calibration.to_json())?])?;

    let row = |name: &str, Accuracy { typical_error, regret }| {
        format!("  {name:<12}{:>12.0}%{regret:>25.3}", 100.0 * (typical_error - 1.0))
    };
    print(format_args!(
        "timed {plans} plans on {}; on those same plans:\n  {:<12}{:>13}{:>25}\n{}\n{}\nwrote {}",
        one_line(&calibration.cpu),
        "",
        "median error",
        "chosen over best plan",
        row("built in", before),
        row("calibrated", after),
        one_line(&path.to_string_lossy()),
    ))
}

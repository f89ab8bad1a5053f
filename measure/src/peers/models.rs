//! Whole models, which a script times by itself.

use super::{environment, worker};
use crate::error::refuse;
use crate::{Error, Result, Selection};
use serde_json::json;

/// Prints its tables as it goes.
pub fn measure_models(selection: &Selection, threads: usize) -> Result<()> {
    let environment = environment()?;
    let (rounds, seconds) = if selection.is_quick { (3, 0.02) } else { (6, 0.3) };
    let request = json!({
        "cases": selection.cases,
        "arms": selection.arms,
        "threads": threads,
        "rounds": rounds * selection.repeats.unwrap_or(1).clamp(1, 1000),
        "seconds": seconds,
        "folder": environment.join("cache/models").to_string_lossy(),
    });
    // It imports tilex, which PYTHONPATH may supply.
    let status = worker::script(&environment, "models", "-P")
        .and_then(|(mut command, _folder)| command.arg(request.to_string()).status());
    if !status.map_err(Error::io("start Python in", &environment))?.success() {
        refuse!("the models were not measured; if a package is missing, run `make model-peers`");
    }
    Ok(())
}

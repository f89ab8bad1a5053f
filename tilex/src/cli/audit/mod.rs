//! `tilex audit`.

mod child;
mod machine_code;
mod runner;

use super::{Failure, Outcome, print, tell};
use clap::Args;
use std::path::PathBuf;
use tilex_audit::{Digest, Options};

#[derive(Args)]
#[command(after_help = "\
Without --replay, audit executes nothing and reads nothing outside DIR. It ends with a list of what
it did not verify. Exit status: 0 passed, 1 rejected, 2 a usage error.

Examples:
  tilex audit results
  tilex audit results --replay --expect \"$PUBLISHED_DIGEST\"")]
pub struct Audit {
    /// A folder that `tilex measure` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Also regenerate the inputs, RUN THE BUNDLE'S CODE and compare its outputs
    ///
    /// The code runs with your rights and is not sandboxed, so replay only a bundle that you trust.
    /// Nothing is run unless every other check passes. On a machine that does not suit the code,
    /// the interpreter runs the archived source instead.
    #[arg(long)]
    replay: bool,

    /// The root digest that was published. Only this catches a rewrite that is consistent throughout
    #[arg(long, value_name = "DIGEST", value_parser = digest)]
    expect: Option<Digest>,

    /// Print the verdict, with every finding, as JSON
    #[arg(long)]
    json: bool,
}

/// Takes a digest as it may have been pasted.
fn digest(word: &str) -> Result<Digest, &'static str> {
    word.trim().to_ascii_lowercase().trim_start_matches("sha256:").parse()
}

pub fn audit(command: &Audit) -> Outcome {
    let replay = command.replay.then_some(&runner::ThisMachine as _);
    let verdict = tilex_audit::audit(&command.folder, Options { expect: command.expect, replay });
    if command.json {
        print(format_args!("{:#}", serde_json::json!(verdict)))?;
    } else {
        verdict.errors().into_iter().for_each(tell);
        print(&verdict)?;
    }
    if verdict.ok { Ok(()) } else { Err(Failure::Reported) }
}

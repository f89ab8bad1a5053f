//! The `tilex` command: its exit statuses and its two output streams.

mod arguments;
mod ascend;
mod audit;
mod cache;
mod calibrate;
mod check;
mod compile;
mod list;
mod measure;
mod measured;
mod outputs;
mod plan;
mod run;
mod signals;
mod spec;
mod subject;
mod syntax;
mod watch;

use crate::wording::printable;
use crate::{Error, ErrorKind};
use clap::Parser;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use syntax::{Command, CommandLine};

/// Runs the command line `words`, whose first is the program's name, and gives its exit status.
/// It takes over the process's signals, so it is for a program's `main` alone.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    signals::install();
    let outcome = match CommandLine::try_parse_from(words).map(|line| line.command) {
        Ok(Command::Run(command)) => run::run(&command),
        Ok(Command::Check(command)) => check::check(&command),
        Ok(Command::Plan(command)) => plan::plan(&command),
        Ok(Command::Compile(command)) => compile::compile(&command),
        Ok(Command::List(command)) => list::list(&command),
        Ok(Command::Measure(command)) => measure::measure(&command),
        Ok(Command::Audit(command)) => audit::audit(&command),
        Ok(Command::Calibrate(command)) => calibrate::calibrate(&command),
        Ok(Command::Cache(command)) => cache::cache(&command),
        Err(help) if !help.use_stderr() => print(help.to_string().trim_end()),
        Err(mistake) => {
            tell(mistake.to_string().trim_end());
            return USAGE_ERROR;
        }
    };
    let (status, message) = match outcome {
        Ok(()) => return 0,
        Err(Failure::Reported) => return ERROR,
        Err(Failure::Error(error)) => (ERROR, error.to_string()),
        Err(Failure::Usage(message)) => (USAGE_ERROR, message),
    };
    tell(format_args!("error: {message}"));
    status
}

const ERROR: u8 = 1;
const USAGE_ERROR: u8 = 2;

enum Failure {
    /// The command line is wrong, whatever the tensor files hold.
    Usage(String),
    Error(Error),
    /// The errors have been shown already.
    Reported,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<tilex_runtime::Error> for Failure {
    fn from(error: tilex_runtime::Error) -> Self {
        Error::runtime(error).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Writes a line to standard output. A reader that has gone, as `head` does, is no error.
fn print(text: impl Display) -> Outcome {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            let message = format!("cannot write to standard output: {cause}");
            Err(Error::new(ErrorKind::Io, message).into())
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

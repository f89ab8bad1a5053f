//! Runs AscendC on the model of the 910B in `model/`, by way of the host's C++ compiler.

mod counters;
mod launcher;
mod toolchain;

pub use counters::Counters;
pub use launcher::{Options, Simulator};
pub use toolchain::{EngineCache, Toolchain};

use crate::Refusal;
use std::fmt;
use std::io::Write;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The model's exit status when a kernel breaks a rule.
const REJECTED: i32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The compiler is missing or unfit, or a file or a process failed.
    #[error("{0}")]
    Host(String),
    /// The compiler's errors.
    #[error("the kernel does not compile against the model:\n{0}")]
    Compile(String),
    #[error("{0}")]
    Rejected(Rejection),
    /// The launcher refused the shapes or the data.
    #[error("the launcher refused the call: {0:?}")]
    Refused(Refusal),
}

/// A rule of the chip that a kernel broke.
#[derive(Debug)]
pub struct Rejection {
    pub rule: String,
    /// Of the call that broke it or, for a raw pointer, of the call before. 0 if there is none.
    pub line: u32,
    pub core: Option<u32>,
    pub message: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the model of the 910B rejects the kernel ({})", self.rule)?;
        if let Some(core) = self.core {
            write!(f, " on core {core}, at line {}", self.line)?;
        }
        write!(f, ": {}", self.message)
    }
}

/// What `ModelMain` is given.
pub enum Word<'a> {
    Input(&'a [u8]),
    Output(&'a mut [u8]),
    /// Both at once.
    Update(&'a mut [u8]),
    Number(i64),
}

/// A program that is linked with the model. One serves any number of runs, at once too.
#[derive(Debug)]
pub struct Executable {
    folder: TempDir,
}

impl Executable {
    const NAME: &str = "model";

    pub fn run(&self, words: &mut [Word<'_>], options: Options) -> Result<Counters, Error> {
        let argument = |word: &Word| match word {
            Word::Input(bytes) => format!("i{}", bytes.len()),
            Word::Output(bytes) => format!("o{}", bytes.len()),
            Word::Update(bytes) => format!("u{}", bytes.len()),
            Word::Number(number) => format!("n{number}"),
        };
        let failed = |cause| Error::Host(format!("cannot run the model of the 910B: {cause}"));
        let mut child = Command::new(self.folder.path().join(Self::NAME))
            .args([options.cores, options.dropped_line.into()].map(|number| number.to_string()))
            .args(words.iter().map(argument))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(failed)?;
        // It reads everything before it writes anything. If it stops early, its status says why.
        let mut input = child.stdin.take().expect("it is piped");
        let _ = words.iter().try_for_each(|word| match word {
            Word::Input(bytes) => input.write_all(bytes),
            Word::Update(bytes) => input.write_all(bytes),
            _ => Ok(()),
        });
        drop(input);
        let output = child.wait_with_output().map_err(failed)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match (output.status.code(), &complaint.splitn(4, '\n').collect::<Vec<_>>()[..]) {
            (Some(0), _) => {}
            (Some(REJECTED), &[rule, line, core, message]) => {
                let (line, core) = (line.parse().unwrap_or(0), core.parse().ok());
                return Err(Error::Rejected(Rejection {
                    rule: rule.into(),
                    line,
                    core,
                    message: message.into(),
                }));
            }
            _ => {
                return Err(Error::Host(format!(
                    "the model of the 910B stopped ({}) {complaint}",
                    output.status
                )));
            }
        }

        let mut rest = &output.stdout[..];
        for word in words.iter_mut().rev() {
            if let Word::Output(bytes) | Word::Update(bytes) = word {
                let (before, own) = rest.split_at(rest.len() - bytes.len());
                bytes.copy_from_slice(own);
                rest = before;
            }
        }
        Ok(Counters::parse(&String::from_utf8_lossy(rest), options.cores))
    }
}

//! Judges cases in another process, so that a crash or a hang is only one more verdict.
//!
//! Cases go in and verdicts come out as lines of JSON.

use crate::compare::judge;
use crate::{Case, Symptom, Verdict};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// A case takes a fraction of a second, but the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The worker's side: answers until its input ends.
pub fn serve() -> io::Result<()> {
    for line in io::stdin().lines() {
        let verdict = judge(&serde_json::from_str(&line?)?);
        writeln!(io::stdout(), "{}", serde_json::to_string(&verdict)?)?;
    }
    Ok(())
}

pub struct Worker {
    program: PathBuf,
    process: Option<Process>,
}

struct Process {
    child: Child,
    answers: Receiver<String>,
}

impl Worker {
    /// `program --worker` must call [`serve`]. It is started when needed, and again after a crash.
    pub fn new(program: &Path) -> Self {
        Self { program: program.into(), process: None }
    }

    pub fn judge(&mut self, case: &Case, patience: Duration) -> io::Result<Verdict> {
        let mut process = self.process.take().map_or_else(|| Process::start(&self.program), Ok)?;
        let question = serde_json::to_string(case)? + "\n";
        process.child.stdin.as_mut().expect("it is piped").write_all(question.as_bytes())?;
        Ok(match process.answers.recv_timeout(patience) {
            Ok(answer) => {
                self.process = Some(process);
                serde_json::from_str(&answer)?
            }
            Err(RecvTimeoutError::Timeout) => {
                Verdict::failed(Symptom::Hang, format!("no answer in {patience:?}"))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Verdict::failed(Symptom::Crash, process.child.wait()?.to_string())
            }
        })
    }
}

impl Process {
    fn start(program: &Path) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.arg("--worker").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, answers })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! The Python process that compiles peers, and that calls every arm at the `host` boundary.

use super::SCRIPTS;
use crate::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use tilex_runtime::files::Scratch;

const LOG: &str = "log.txt";
const LINES_SHOWN: usize = 12;

pub struct Worker {
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    folder: Scratch,
}

/// A command that calls `main` in one of the scripts, and the folder that holds them meanwhile. `flag` says what
/// Python leaves off its path.
pub fn script(environment: &Path, module: &str, flag: &str) -> io::Result<(Command, Scratch)> {
    let folder = Scratch::folder(&std::env::temp_dir())?;
    let package = folder.path().join("tilex_peers");
    fs::create_dir(&package)?;
    SCRIPTS.iter().try_for_each(|(name, text)| fs::write(package.join(name), text))?;

    let start = format!(
        "import sys; sys.path.insert(0, sys.argv[1]); from tilex_peers.{module} import main; main()"
    );
    let mut command = Command::new(environment.join("bin/python"));
    command.args([flag, "-B", "-c", &start]).arg(folder.path());
    // These would hold OpenBLAS to the code for another CPU.
    command.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
    // Without this, conda's Inductor fails its test of the vector units and emits scalar code.
    let sleef = environment.join("lib/libsleef.so");
    if sleef.is_file() {
        command.env("LD_PRELOAD", sleef);
    }
    Ok((command, folder))
}

impl Worker {
    pub fn start(environment: &Path) -> Result<Self> {
        let python = environment.join("bin/python");
        Self::spawn(environment).map_err(|cause| {
            Error(format!("cannot start {}: {cause}; run `make peers`", python.display()))
        })
    }

    fn spawn(environment: &Path) -> io::Result<Self> {
        let (mut command, folder) = script(environment, "worker", "-I")?;
        command.env("TORCHINDUCTOR_CACHE_DIR", environment.join("cache/inductor"));
        for threads in ["TORCHINDUCTOR_COMPILE_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"] {
            command.env(threads, "1");
        }
        let log = File::create(folder.path().join(LOG))?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (requests, answers) = pipes.expect("both are piped");
        Ok(Self { child, requests, answers: BufReader::new(answers), folder })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T> {
        let mut line = String::new();
        let exchanged = self.requests.write_all(format!("{request}\n").as_bytes());
        match exchanged.and_then(|()| self.answers.read_line(&mut line)) {
            Ok(1..) => match serde_json::from_str::<Result<T, String>>(&line) {
                Ok(answer) => answer.map_err(Error),
                Err(flaw) => Err(self.failure(format!("gave an unreadable answer ({flaw})"))),
            },
            _ => {
                let status = self.child.wait().map(|status| status.to_string());
                Err(self.failure(format!("ended ({})", status.unwrap_or_default())))
            }
        }
    }

    fn failure(&self, what: String) -> Error {
        let log = String::from_utf8_lossy(&self.log()).into_owned();
        let lines = Vec::from_iter(log.lines());
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        let advice = "if its environment is broken, delete that and run `make peers`";
        Error(format!("the peers' Python {what}; {advice}\n{last}").trim_end().into())
    }

    /// Saves a file that lasts as long as the worker.
    pub fn save(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        // The name is a digest, and a library that is loaded must not be rewritten.
        if !path.exists() {
            fs::write(&path, bytes).map_err(Error::io("write", &path))?;
        }
        Ok(path)
    }

    pub fn log(&self) -> Vec<u8> {
        fs::read(self.folder.path().join(LOG)).unwrap_or_default()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It may have ended already, and holds nothing that needs saving.
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

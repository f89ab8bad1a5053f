//! A scratch folder in which to run the `tilex` command.

use std::path::PathBuf;
use std::process::{Command, Output};
use tempfile::TempDir;
use tilex::{Element, Tensor, View};

pub const TILEX: &str = env!("CARGO_BIN_EXE_tilex");

/// Doubles its input, whatever the dtype and rank.
pub const DOUBLE: &str = "def double(x: T[*R, N], y: Out[T[*R, N]]):\n    y[...] = x + x\n";

pub struct Folder(TempDir);

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
    pub status: Option<i32>,
}

impl Folder {
    /// Holds `double.tile`, a 2 by 4 `x.npy`, and 4 weights in `w.npy` and `model.safetensors`.
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("double.tile", DOUBLE);
        folder.save("x.npy", &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &[2, 4]);
        folder.save("w.npy", &[1f32; 4], &[4]);
        let [w, other] = [&[1f32; 4], &[2f32; 4]].map(|data| View::new(data, &[4]).unwrap());
        let tensors = [("norm.weight", w), ("other:weight", other)];
        tilex::save(folder.path("model.safetensors"), &tensors).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn save<T: Element>(&self, name: &str, data: &[T], shape: &[usize]) {
        tilex::save(self.path(name), &[("only", View::new(data, shape).unwrap())]).unwrap();
    }

    pub fn load<T: Element>(&self, file: &str, name: Option<&str>) -> Vec<T> {
        Tensor::load(self.path(file), name).unwrap().to_vec().unwrap()
    }

    pub fn listing(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_remove("TILEX_NUM_THREADS");
        command
    }

    /// Runs `tilex` with the words of `line`.
    pub fn tilex(&self, line: &str) -> Finished {
        self.tilex_with(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn tilex_with(&self, words: &[&str]) -> Finished {
        self.command(TILEX).args(words).output().unwrap().into()
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Self { stdout, stderr, status: output.status.code() }
    }
}

impl Finished {
    /// What it printed, given that it succeeded with nothing to complain of.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn fails(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_eq!(self.stdout, "");
        assert_contains(&self.stderr, phrases);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is missing from:\n{text}");
    }
}

pub fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

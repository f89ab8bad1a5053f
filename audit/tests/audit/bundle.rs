//! A scratch copy of a bundle, and the tools of someone who would edit one.

use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use tilex_audit::Digest;

pub struct Bundle(TempDir);

fn files_in(folder: &Path) -> Vec<String> {
    let names = |inner: &'static str| {
        let entries = fs::read_dir(folder.join(inner)).unwrap();
        entries.map(move |entry| format!("{inner}{}", entry.unwrap().file_name().display()))
    };
    let mut paths: Vec<_> = names("").chain(names("artifacts/")).collect();
    paths.retain(|path| path != "artifacts");
    paths.sort();
    paths
}

impl Bundle {
    pub fn copy_of(original: &Path) -> Self {
        let bundle = Self(TempDir::new().unwrap());
        fs::create_dir(bundle.path("artifacts")).unwrap();
        for path in files_in(original) {
            bundle.write(&path, fs::read(original.join(&path)).unwrap());
        }
        bundle
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder().join(file)
    }

    pub fn files(&self) -> Vec<String> {
        files_in(self.folder())
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    pub fn text(&self, file: &str) -> String {
        String::from_utf8(self.read(file)).unwrap()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    /// `visits.jsonl` reads as a list.
    pub fn json(&self, file: &str) -> Value {
        let text = self.text(file);
        match file {
            "visits.jsonl" => text.lines().map(|line| line.parse::<Value>().unwrap()).collect(),
            _ => text.parse().unwrap(),
        }
    }

    pub fn edit(&self, file: &str, change: impl FnOnce(&mut Value)) {
        let mut value = self.json(file);
        change(&mut value);
        let text = match value {
            Value::Array(visits) => visits.iter().map(|visit| format!("{visit}\n")).collect(),
            _ => format!("{value:#}\n"),
        };
        self.write(file, text);
    }

    pub fn set(&self, file: &str, pointer: &str, value: impl Into<Value>) {
        self.edit(file, |whole| *whole.pointer_mut(pointer).unwrap() = value.into());
    }

    pub fn experiment_text(&self, pointer: &str) -> String {
        self.json("experiment.json").pointer(pointer).unwrap().as_str().unwrap().into()
    }

    pub fn replace(&self, file: &str, old: &str, new: &str) {
        self.write(file, self.text(file).replace(old, new));
    }

    /// Gives an artifact other bytes, and to match them another name and other mentions in `files`.
    pub fn swap_artifact(&self, path: &str, bytes: &[u8], files: &[&str]) {
        let (old, new) = (Digest::of(&self.read(path)).to_string(), Digest::of(bytes).to_string());
        fs::remove_file(self.path(path)).unwrap();
        self.write(&path.replace(&old, &new), bytes);
        files.iter().for_each(|file| self.replace(file, &old, &new));
    }

    pub fn refresh_checksums(&self) {
        let files = self.files().into_iter().filter(|path| path != "SHA256SUMS");
        let lines = files.map(|path| format!("{}  {path}\n", Digest::of(&self.read(&path))));
        self.write("SHA256SUMS", lines.collect::<String>());
    }

    pub fn root_digest(&self) -> Digest {
        Digest::of(&self.read("SHA256SUMS"))
    }
}

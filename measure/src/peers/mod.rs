//! The environment that `make peers` installs, and the libraries that peers have compiled in it.

mod models;
mod worker;

pub use models::measure_models;
pub use worker::Worker;

use crate::bundle::artifact::digest;
use crate::bundle::machine;
use crate::bundle::records::role_name;
use crate::error::refuse;
use crate::experiment::{Case, Peer};
use crate::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const VARIABLE: &str = "TILEX_PEERS";
const MANIFEST: &str = "manifest.json";

macro_rules! embed {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../peers/tilex_peers/", $name)))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = embed![
    "__init__.py",
    "case.py",
    "eager.py",
    "everyday.py",
    "graphs.py",
    "host.py",
    "inductor.py",
    "model_arms.py",
    "model_cases.py",
    "models.py",
    "order.py",
    "own.py",
    "products.py",
    "schedules.py",
    "spellings.py",
    "worker.py"
];

/// The scripts that say what a peer runs.
pub fn scripts(peer: Peer) -> impl Iterator<Item = &'static str> {
    let names: &[&str] = match peer {
        Peer::Inductor => &["own.py", "spellings.py", "inductor.py"],
        Peer::Halide => &["schedules.py"],
        Peer::Aten => {
            &["eager.py", "everyday.py", "order.py", "own.py", "products.py", "spellings.py"]
        }
        Peer::Compile => &["eager.py", "own.py", "spellings.py"],
        Peer::Numpy => &["eager.py", "order.py", "products.py"],
        Peer::Onnxruntime => &["graphs.py", "products.py"],
        Peer::Traffic => &[],
    };
    SCRIPTS.iter().filter(|(name, _)| names.contains(name)).map(|&(_, text)| text)
}

/// What a peer with native entries made of one case.
#[derive(Deserialize)]
pub struct Manifest {
    pub versions: BTreeMap<String, String>,
    /// Libraries whose symbols the entries take for granted.
    pub preload: Vec<PathBuf>,
    pub candidates: Vec<Candidate>,
}

#[derive(Deserialize)]
pub struct Candidate {
    pub detail: String,
    pub source: PathBuf,
    pub notes: Vec<String>,
    /// The bytes of each scratch buffer.
    pub scratch: Vec<usize>,
    pub calls: Vec<EntryCall>,
}

#[derive(Clone, Deserialize)]
pub struct EntryCall {
    pub library: PathBuf,
    pub symbol: String,
    pub arguments: Vec<Pointer>,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Pointer {
    Tensor {
        name: String,
        offset: usize,
    },
    Scratch {
        number: usize,
        offset: usize,
    },
    /// A `halide_buffer_t` for a tensor.
    Halide {
        name: String,
        shape: Vec<usize>,
    },
}

/// Starts Python only when something has to be asked of it.
#[derive(Default)]
pub struct Peers {
    worker: Option<Worker>,
    pub versions: BTreeMap<String, String>,
}

impl Peers {
    pub fn worker(&mut self) -> Result<&mut Worker> {
        match &mut self.worker {
            Some(worker) => Ok(worker),
            absent => Ok(absent.insert(Worker::start(&environment()?)?)),
        }
    }

    pub fn log(&self) -> Option<Vec<u8>> {
        self.worker.as_ref().map(Worker::log)
    }

    /// Compiles a case with Inductor or Halide, unless that has been done with the same scripts,
    /// packages and CPU.
    pub fn build(&mut self, peer: Peer, case: &Case) -> Result<Manifest> {
        let (environment, described) = (environment()?, describe(case));
        let settings = ["CC", "CXX", "ATEN_CPU_CAPABILITY"].map(|name| std::env::var(name).ok());
        let scripts = Vec::from_iter(scripts(peer));
        let machine = machine::describe();
        let key = json!([described, scripts, packages(&environment), settings, machine]);
        let folder = environment.join("cache").join(digest(key.to_string().as_bytes()));
        let manifest = match cached(&folder) {
            Some(manifest) => manifest,
            None => {
                fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
                let into = folder.to_string_lossy();
                let request =
                    json!({"do": "build", "peer": peer, "case": described, "folder": into});
                let answer: Value = self.worker()?.ask(&request)?;
                let path = folder.join(MANIFEST);
                fs::write(&path, answer.to_string()).map_err(Error::io("write", &path))?;
                let lost = || Error(format!("{} names files that are not there", path.display()));
                cached(&folder).ok_or_else(lost)?
            }
        };
        self.versions.extend(manifest.versions.clone());
        Ok(manifest)
    }
}

/// A case as `case.py` reads it.
pub fn describe(case: &Case) -> Value {
    let tensors = case.tensors.iter().map(|tensor| {
        let (dtype, role) = (tensor.dtype.name(), role_name(tensor.role));
        json!({"name": tensor.name, "dtype": dtype, "role": role, "shape": tensor.shape, "order": tensor.order})
    });
    let operation = case.operation.as_deref().unwrap_or_default();
    json!({"operation": operation, "tensors": Vec::from_iter(tensors), "set": case.settings(), "torch": case.torch})
}

fn cached(folder: &Path) -> Option<Manifest> {
    let manifest: Manifest = serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()?;
    let is_whole = |candidate: &Candidate| {
        candidate.source.is_file() && candidate.calls.iter().all(|call| call.library.is_file())
    };
    manifest.candidates.iter().all(is_whole).then_some(manifest)
}

/// The installed packages, with their versions.
fn packages(environment: &Path) -> Vec<PathBuf> {
    let listing = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let installed =
        listing(environment.join("lib")).flat_map(|lib| listing(lib.join("site-packages")));
    let mut found =
        Vec::from_iter(installed.filter(|path| path.extension() == Some("dist-info".as_ref())));
    found.sort();
    found
}

/// `TILEX_PEERS`, else `.tools/peers` of the checkout that this executable was built in.
fn environment() -> Result<PathBuf> {
    let has_python = |folder: &PathBuf| folder.join("bin/python").is_file();
    let found = match std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
        Some(folder) => std::path::absolute(folder).ok(),
        // It lies in `target/PROFILE`.
        None => std::env::current_exe()
            .ok()
            .and_then(|executable| Some(executable.ancestors().nth(3)?.to_owned()))
            .filter(|checkout| checkout.join("scripts/peers.sh").is_file())
            .map(|checkout| checkout.join(".tools/peers")),
    };
    match found {
        Some(folder) if has_python(&folder) => Ok(folder),
        found => {
            let place = found.map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
            refuse!(
                "the peers are not installed{place}; run `make peers` in tilex's source folder, \
                 and set {VARIABLE} to the folder that it names"
            )
        }
    }
}

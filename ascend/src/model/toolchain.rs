//! Compiles the model's engine, once, and kernels against it.

use super::{Error, Executable};
use crate::File;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../model/", $name)))),*] };
}
const SOURCES: &[(&str, &str)] = sources![
    "kernel_operator.h",
    "scalars.h",
    "engine.h",
    "acl/acl.h",
    "engine/state.h",
    "engine/pipes.h",
    "engine/unified_buffer.h",
    "engine/global_memory.h",
    "engine/copies.h",
    "engine/numbers.h",
    "engine/vector.h",
    "engine/repeats.h",
    "engine/main.cpp"
];

const COMMON: &[&str] =
    &["-std=c++17", "-fno-exceptions", "-fno-strict-aliasing", "-ffp-contract=off", "-fwrapv"];
const FOR_ENGINE: &[&str] = &["-O2", "-c", "engine/main.cpp", "-o", "engine.o"];
/// The sanitiser only supplies calls before loads and stores, and the engine answers them.
const FOR_KERNEL: &[&str] = &[
    "-O0",
    "-fsanitize=thread",
    "-Werror=narrowing",
    "-Wconversion",
    "-Wno-sign-conversion",
    "-c",
];

/// Keeps the compiled engine between processes, under a key that has everything that decides it.
pub trait EngineCache {
    fn get(&self, key: &str) -> Option<Vec<u8>>;
    fn put(&self, key: &str, object: &[u8]);
}

/// The host's C++ compiler, with the model's headers and its engine.
#[derive(Debug)]
pub struct Toolchain {
    compiler: Vec<OsString>,
    folder: TempDir,
}

fn io_failure(cause: std::io::Error) -> Error {
    Error::Host(format!("cannot write the model's files in {}: {cause}", env::temp_dir().display()))
}

fn folder_with<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<TempDir, Error> {
    let folder = tempfile::Builder::new().prefix("tilex-ascend-").tempdir().map_err(io_failure)?;
    for (name, text) in files {
        let path = folder.path().join(name);
        let parent = path.parent().expect("it is in the folder");
        fs::create_dir_all(parent).and_then(|()| fs::write(&path, text)).map_err(io_failure)?;
    }
    Ok(folder)
}

impl Toolchain {
    /// Uses `CXX`, else `c++`.
    pub fn new(cache: &dyn EngineCache) -> Result<Self, Error> {
        let compiler = match env::var_os("CXX") {
            Some(path) if Path::new(&path).is_file() => {
                vec![fs::canonicalize(&path).map_or(path, Into::into)]
            }
            Some(words) => words.to_string_lossy().split_whitespace().map(Into::into).collect(),
            None => Vec::new(),
        };
        let compiler = if compiler.is_empty() { vec!["c++".into()] } else { compiler };
        let toolchain = Self { compiler, folder: folder_with(SOURCES.iter().copied())? };
        let (folder, object) = (toolchain.folder.path(), toolchain.folder.path().join("engine.o"));
        let unfit = |error| match error {
            Error::Compile(errors) => Error::Host(format!(
                "the C++ compiler cannot build the model of the 910B; set CXX to GCC 11, Clang 12 or later\n{errors}"
            )),
            other => other,
        };

        let mut key = toolchain.call(folder, &[&["--version"]]).map_err(unfit)?;
        key.extend([
            env::consts::ARCH,
            &format!("{:?}", (&toolchain.compiler, COMMON, FOR_ENGINE)),
        ]);
        key.extend(SOURCES.iter().map(|&(_, text)| text));
        match cache.get(&key) {
            Some(bytes) => fs::write(object, bytes).map_err(io_failure)?,
            None => {
                toolchain.call(folder, &[COMMON, FOR_ENGINE]).map_err(unfit)?;
                cache.put(&key, &fs::read(object).map_err(io_failure)?);
            }
        }
        Ok(toolchain)
    }

    /// Builds `main`, which defines `ModelMain` and may include the `files`.
    pub fn build(&self, main: &str, files: &[File]) -> Result<Executable, Error> {
        let texts: Vec<_> = files.iter().map(|file| with_host_launches(&file.text)).collect();
        let files = files.iter().zip(&texts).map(|(file, text)| (&*file.name, &**text));
        let folder = folder_with(files.chain([("model-main.cpp", &*with_host_launches(main))]))?;
        // The two folders are neighbours, and the made-up part of a name is plain.
        let model = format!("../{}", self.folder.path().file_name().unwrap_or_default().display());
        let said = self.call(
            folder.path(),
            &[COMMON, FOR_KERNEL, &["-I", &model, "model-main.cpp", "-o", "main.o"]],
        )?;
        // The model's `float` refuses the rest of these, but cannot see arithmetic on a literal.
        let mixes = |line: &&str| {
            line.contains("warning") && line.contains("unsigned") && line.contains("float")
        };
        if let Some(line) = said.lines().find(mixes) {
            return Err(Error::Compile(format!(
                "the device cannot convert between a float and an unsigned: {line}"
            )));
        }
        self.call(
            folder.path(),
            &[&["main.o", &format!("{model}/engine.o"), "-o", Executable::NAME]],
        )?;
        Ok(Executable { folder })
    }

    /// What the compiler printed.
    fn call(&self, folder: &Path, arguments: &[&[&str]]) -> Result<String, Error> {
        let (program, options) = self.compiler.split_first().expect("there is a default");
        let mut command = Command::new(program);
        command.args(options).args(arguments.concat()).current_dir(folder).env("LC_ALL", "C");
        let output = command.output().map_err(|cause| {
            Error::Host(format!(
                "the model of the 910B needs a C++ compiler, and `{}` cannot be run: {cause}; install g++, or set CXX",
                program.display()
            ))
        })?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() {
            return Ok(said);
        }
        let errors: Vec<_> = said
            .lines()
            .filter(|line| line.contains("error") || line.contains("undefined"))
            .collect();
        Err(Error::Compile(if errors.is_empty() { said } else { errors.join("\n") }))
    }
}

/// The one change to a kernel's text: `k<<<launch>>>(arguments);` is not C++, and becomes a loop.
fn with_host_launches(text: &str) -> String {
    let rewrite = |line: &str| {
        let (kernel, rest) = line.split_once("<<<")?;
        let (launch, arguments) = rest.split_once(">>>")?;
        Some(format!("for (ascend_model::Grid grid({launch}); grid.Next();) {kernel}{arguments}"))
    };
    text.lines().map(|line| rewrite(line).unwrap_or_else(|| line.into()) + "\n").collect()
}

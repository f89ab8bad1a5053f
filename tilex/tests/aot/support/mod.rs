//! What the tests share: kernels with arguments, a C program that runs them, and outside tools.

mod driver;
mod subject;

pub use driver::Driver;
pub use subject::Subject;

use crate::folder::Folder;
use std::process::Command;
use tilex::{Backend, Kernel, Object, Options, Source};

pub const BACKENDS: [Backend; 2] = [Backend::Llvm, Backend::Cranelift];

/// Whatever calls a kernel must compile under these.
pub const STRICT: [&str; 7] =
    ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wundef", "-Werror", "-Wl,--fatal-warnings"];

/// Where a C program runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System {
    Host,
    /// Linux, under QEMU.
    Arm64,
}

impl System {
    pub fn options(self, backend: Backend) -> Options {
        let options = Options::new().backend(backend).disk_cache(false);
        if self == Self::Arm64 { options.target("aarch64-linux-gnu") } else { options }
    }

    /// Compiles and links `inputs` as C99, to `a.out`.
    pub fn build<S: AsRef<std::ffi::OsStr>>(
        self,
        folder: &Folder,
        inputs: impl IntoIterator<Item = S>,
    ) {
        let compiler = if self == Self::Arm64 { "aarch64-linux-gnu-gcc" } else { "cc" };
        succeed(folder.command(compiler).args(["-std=c99", "-pthread"]).args(STRICT).args(inputs));
    }

    /// The command that runs `a.out`.
    pub fn launcher(self, folder: &Folder) -> Command {
        let mut command = folder.command("env");
        if self == Self::Arm64 {
            command.args(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]);
        }
        command.arg("./a.out");
        command
    }
}

pub fn export(code: &str, options: &Options) -> Object {
    let kernel = Kernel::new(&Source::text("test.tile", code), options);
    kernel.and_then(|kernel| kernel.export()).unwrap()
}

/// One of the programs that come with LLVM.
pub fn llvm(folder: &Folder, tool: &str) -> Command {
    let prefix = std::env::var("LLVM_SYS_221_PREFIX").expect("run through scripts/with-llvm.sh");
    folder.command(&format!("{prefix}/bin/{tool}"))
}

/// What the command printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|why| panic!("cannot start {command:?}: {why}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?}: {}\n{complaint}", command.get_program(), output.status);
    output.stdout
}

#[track_caller]
pub fn text_of(command: &mut Command) -> String {
    String::from_utf8(succeed(command)).unwrap()
}

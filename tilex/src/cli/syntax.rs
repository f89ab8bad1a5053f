//! The commands and options, whose comments here are the text of `--help`.

use super::spec::{self, Assignment};
use crate::{Backend, Emit, Setting};
use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use tilex_runtime::files::Rule;

/// Compiles small tensor kernels to planned SIMD code, and runs them.
#[derive(Parser)]
#[command(
    name = "tilex",
    bin_name = "tilex",
    version,
    after_help = "\
Examples:
  tilex list
  tilex plan rmsnorm --set R=17 --set N=65
  tilex run rmsnorm x=x.npy w=model.safetensors:norm.weight eps=1e-6 -o y=y.npy

Exit status: 0 success, 1 an error in the kernel, its plan or the data, 2 a usage error."
)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a kernel on tensors from .npy, .npz and safetensors files
    #[command(after_help = "\
Examples:
  tilex run softmax x=scores.npy
  tilex run rmsnorm x=x.npy w=model.safetensors:norm.weight eps=1e-6 -o y=y.npy
  tilex run route_topk logits=scores.npy K=4 -o routes.safetensors")]
    Run(RunCommand),
    /// Report the mistakes in a kernel, or in every kernel of a file
    Check(Check),
    /// Show a kernel's plan, the candidates, their costs and the reasons
    #[command(after_help = "\
Examples:
  tilex plan rmsnorm --set R=17 --set N=65
  tilex plan softmax --plan distribution=program,layout=soa --json > plan.json")]
    Plan(Plan),
    /// Compile a kernel for a C program, or show one stage of its compilation
    #[command(after_help = "\
Examples:
  tilex compile rmsnorm --set N=4096 --emit so -o librmsnorm.so
  tilex compile softmax --target aarch64-linux-gnu --cpu neoverse-v2 --emit obj -o softmax.o
  tilex compile gelu --set T=bf16 --emit asm
  tilex compile gather --set dim=-1 --target ascend910b --emit ascendc -o gather")]
    Compile(Compile),
    /// List the library's kernels, with their signatures
    List(List),
    /// Time plans, back ends and peers against each other, with every result checked
    Measure(Box<super::measure::Measure>),
    /// Check a bundle of measurements: its files, its visits and every figure
    Audit(super::audit::Audit),
    /// Fit the planner's cost model to this machine, in under a minute
    Calibrate(Calibrate),
    /// Show or clear the disk cache of compiled kernels
    Cache(Cache),
}

/// What every command that takes a kernel has.
#[derive(Args)]
pub struct Subject {
    /// A library name (rmsnorm), a file (k.tile), or k.tile:NAME when the file has several kernels
    pub kernel: OsString,

    /// Bind a dim, dtype variable or scalar at compile time, as in N=4096, T=bf16 or eps=1e-6
    ///
    /// May be repeated. A dtype variable that no tensor file decides is f32, or i64 where it serves
    /// as an index.
    #[arg(long, value_name = "NAME=VALUE", value_parser = spec::setting)]
    pub set: Vec<(String, Setting)>,

    /// Force some factors of the plan, or follow a whole plan from a file
    #[arg(long, value_name = "KEY=VALUE,...|FILE.json", value_parser = spec::plan, long_help = "\
Force some factors of the plan, or follow a whole plan from a file

  distribution=program|local    a lane for each program, or a packet for each
  local_lanes=0|1|2|4|8|16      lanes that share one program; 0 searches
  width=1|2|4|8|16              lanes in a packet
  layout=aos|soa                how temporaries are arranged
  materialise=snapshot|stream   keep tile values, or reload and recompute them
  grain=N                       work items in one task
  unroll=1|2|4|8                the most packets in one trip of a loop
  pipeline=on|off               run the loops of neighbouring programs as one, at any size or at none
  prefetch=on|off               ask for memory ahead of time, at any size or at none
  transforms=on|off             change the loops of the phases first
  stores=streaming|cached       write outputs past the caches, at any size or at none
  product_lanes=depth|columns   what a product's lanes run along
  tile=RxC                      its register tile, as in 3x4
  block_rows=N                  the rows in one of its cache blocks
  pack=none|left|right|both     the operands that it copies, a block at a time
  dot=on|off                    whether narrow operands go to a dot instruction

The Ascend 910B takes distribution and materialise, and these:
  cores=N                       the most cores to start
  parts=N                       the parts into which cores cut each program
  batch=N                       the rows that one instruction takes
  chunk=N                       the elements of a row that lie in UB, a multiple of 128
  layout=padded|packed          whether short rows are copied one by one or together
  buffers=1|2                   whether copies overlap the arithmetic

A key applies wherever it is legal, and a note says where it did not. A plan file, which
`tilex plan --json` writes, is strict: an illegal choice is an error.")]
    pub plan: Option<String>,

    /// What runs the kernel. All but ascend-sim give the same bits [default: llvm if built in, else cranelift]
    #[arg(long, value_parser = one_of(&[
        ("llvm", Backend::Llvm, "The fastest code"),
        ("cranelift", Backend::Cranelift, "Compiles quicker, and is in every build"),
        ("interp", Backend::Interp, "The reference interpreter, which is slow and ignores plans"),
        ("ascend-sim", Backend::AscendSim, "AscendC, on a model of the Ascend 910B"),
    ]))]
    pub backend: Option<Backend>,

    /// The system to compile for, as in aarch64-linux-gnu, arm64-apple-darwin or ascend910b [default: this one]
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,

    /// The CPU to compile for, as in x86-64-v3, x86-64-v4, neoverse-v2 or apple-m1
    ///
    /// The default is this machine's or, with --target, the oldest that tilex supports there.
    #[arg(long, value_name = "NAME")]
    pub cpu: Option<String>,

    /// Plan with a file that `tilex calibrate` wrote, or with none
    ///
    /// The default is this machine's own, if it has one, except for an object or a shared library.
    #[arg(long, value_name = "FILE|off")]
    pub calibration: Option<PathBuf>,

    /// The most threads to use [default: TILEX_NUM_THREADS, else the CPUs that this process may use]
    #[arg(long, value_name = "N", value_parser = spec::threads)]
    pub threads: Option<usize>,
}

/// What every command that writes a file has.
#[derive(Args)]
pub struct Replacing {
    /// Replace a file even if that loses something: an input, other tensors, edits or another kind of file
    #[arg(long)]
    force: bool,
}

impl Replacing {
    pub fn rule(&self) -> Rule {
        Rule::command(self.force)
    }
}

#[derive(Args)]
pub struct RunCommand {
    #[command(flatten)]
    pub subject: Subject,

    /// A tensor (x=in.npy, w=model.safetensors:NAME), a scalar (eps=1e-6) or a dim (K=8)
    #[arg(value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(spec::assignment))]
    pub arguments: Vec<Assignment>,

    /// Write an Out or InOut tensor to a .npy or .safetensors file
    ///
    /// May be repeated. Several tensors may go to one safetensors file, each under its parameter's
    /// name or under FILE.safetensors:NAME. With no NAME=, all outputs go to FILE. A file is
    /// replaced whole or not at all. Of an output that goes to no file, the dtype, shape and first
    /// values are printed.
    #[arg(short, long, value_name = "[NAME=]FILE")]
    pub output: Vec<OsString>,

    #[command(flatten)]
    pub replacing: Replacing,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub subject: Subject,

    /// Print the verdicts as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub subject: Subject,

    /// Arguments as `tilex run` takes them, to see the plan for those dtypes and strides. Only --set binds a dim
    #[arg(value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(spec::assignment))]
    pub arguments: Vec<Assignment>,

    /// List every legal candidate, not only the best
    #[arg(long)]
    pub all: bool,

    /// Print the report as JSON, which --plan FILE.json accepts
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub subject: Subject,

    /// What to make
    #[arg(long, value_name = "FORM", value_parser = one_of(&[
        ("xir", Form::Text(Emit::Xir), "Tile SSA, before any planning"),
        ("packet", Form::Text(Emit::Packet), "Loops over SIMD packets, as planned"),
        ("llvm", Form::Text(Emit::Llvm), "LLVM IR"),
        ("clif", Form::Text(Emit::Clif), "Cranelift IR"),
        ("asm", Form::Text(Emit::Asm), "Assembly for the target"),
        ("obj", Form::Object, "An object file and a C header"),
        ("so", Form::Shared, "A shared library and a C header. Links with the target's cc, or CC"),
        ("ascendc", Form::AscendC, "A folder with an AscendC project for the Ascend 910B"),
    ]))]
    pub emit: Form,

    /// The name of the C function [default: the kernel's]
    #[arg(long, value_name = "NAME")]
    pub symbol: Option<String>,

    /// The file or folder to write [default: standard output, NAME.o, libNAME.so or NAME-ascendc]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    pub replacing: Replacing,
}

#[derive(Clone, Copy)]
pub enum Form {
    Text(Emit),
    Object,
    Shared,
    AscendC,
}

#[derive(Args)]
pub struct Calibrate {
    /// The file to write [default: TILEX_CALIBRATION, else one in your data folder; tilex then uses it]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Start no new timing after so long
    #[arg(long, value_name = "N", default_value_t = 45)]
    pub seconds: u64,

    #[command(flatten)]
    pub replacing: Replacing,
}

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    pub action: Option<CacheAction>,
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// Print its folder and how full it is. This is the default
    Show,
    /// Remove every entry
    Clear,
}

#[derive(Args)]
pub struct List {
    /// Print the list as JSON
    #[arg(long)]
    pub json: bool,
}

/// Parses one of several spellings, without making clap's traits part of the public types.
fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T, &str)],
) -> impl TypedValueParser<Value = T> {
    let spellings = choices.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(spellings).map(|given| {
        choices.iter().find(|(name, ..)| *name == given).expect("clap checked the spelling").1
    })
}

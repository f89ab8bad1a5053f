//! The commands and options, whose comments here are the text of `--help`.

use super::spec::{self, Assignment};
use crate::{Backend, Emit, Setting};
use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;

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
    /// Run a kernel on tensors from .npy and safetensors files
    #[command(after_help = "\
Examples:
  tilex run softmax x=scores.npy
  tilex run rmsnorm x=x.npy w=model.safetensors:norm.weight eps=1e-6 -o y=y.npy
  tilex run route_topk logits=scores.npy K=4 -o routes.safetensors")]
    Run(Run),
    /// Report the mistakes in a kernel, or in every kernel of a file
    Check(Check),
    /// Show a kernel's plan, the candidates, their costs and the reasons
    #[command(after_help = "\
Examples:
  tilex plan rmsnorm --set R=17 --set N=65
  tilex plan softmax --plan distribution=program,layout=soa --json > plan.json")]
    Plan(Plan),
    /// Show a kernel at one stage of compilation
    Compile(Compile),
    /// List the library's kernels, with their signatures
    List(List),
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

A key applies wherever it is legal, and a note says where it did not. A plan file, which
`tilex plan --json` writes, is strict: an illegal choice is an error.")]
    pub plan: Option<String>,

    /// What runs the kernel. All give the same bits [default: llvm, if it is built in]
    #[arg(long, value_parser = one_of(&[
        ("llvm", Backend::Llvm, "Native code for this machine"),
        ("interp", Backend::Interp, "The reference interpreter, which is slow and ignores plans"),
    ]))]
    pub backend: Option<Backend>,

    /// The most threads to use [default: TILEX_NUM_THREADS, else the CPUs that this process may use]
    #[arg(long, value_name = "N", value_parser = spec::threads)]
    pub threads: Option<usize>,
}

#[derive(Args)]
pub struct Run {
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

    /// Arguments as `tilex run` takes them, to see the plan for those dtypes, shapes and strides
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

    /// The stage to show
    #[arg(long, value_name = "FORM", value_parser = one_of(&[
        ("xir", Emit::Xir, "Tile SSA, before any planning"),
        ("packet", Emit::Packet, "Loops over SIMD packets, as planned"),
        ("llvm", Emit::Llvm, "LLVM IR"),
        ("asm", Emit::Asm, "Assembly for this machine"),
    ]))]
    pub emit: Emit,

    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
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

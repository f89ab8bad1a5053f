//! The generator's command line.

use clap::Parser;
use std::error::Error;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};
use tilex_generator::{Campaign, Case, Finding, PATIENCE, Verdict, Worker, draw, serve};

/// Compares tilex's compiled back ends with its interpreter on random kernels.
#[derive(Parser)]
struct Arguments {
    /// The first kernel's seed; the others follow it [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many kernels to try [default: until interrupted]
    #[arg(long)]
    count: Option<u64>,
    /// How many worker processes to use
    #[arg(long, default_value = "1")]
    jobs: NonZeroUsize,
    /// The folder in which to save failing cases
    #[arg(long, default_value = "target/failures")]
    out: PathBuf,
    /// Save failing cases as they were drawn
    #[arg(long)]
    no_shrink: bool,
    /// Also say why each skipped kernel was skipped
    #[arg(long)]
    verbose: bool,
    /// Print the case of one seed, and run nothing
    #[arg(long, value_name = "SEED", exclusive = true)]
    show: Option<u64>,
    /// Run saved cases
    #[arg(long, value_name = "FILE", num_args = 1.., exclusive = true)]
    replay: Vec<PathBuf>,
    #[arg(long, hide = true, exclusive = true)]
    worker: bool,
}

/// Kernels between two lines of progress.
const PROGRESS: usize = 500;

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

/// Whether all went well.
fn run(arguments: &Arguments) -> Result<bool, Box<dyn Error>> {
    let program = &env::current_exe()?;
    if arguments.worker {
        serve()?;
    } else if let Some(seed) = arguments.show {
        print!("{}", draw(seed));
    } else if arguments.replay.is_empty() {
        return Ok(search(program, arguments)?);
    } else {
        return replay(program, &arguments.replay);
    }
    Ok(true)
}

fn replay(program: &Path, files: &[PathBuf]) -> Result<bool, Box<dyn Error>> {
    let (mut worker, mut all_agree) = (Worker::new(program), true);
    for file in files {
        let text = fs::read_to_string(file).map_err(|error| error.to_string());
        let case = (text.and_then(|text| text.parse::<Case>()))
            .map_err(|error| format!("{}: {error}", file.display()))?;
        let verdict = worker.judge(&case, PATIENCE)?;
        println!("{}: {verdict}", file.display());
        all_agree &= matches!(verdict, Verdict::Agreed { .. });
    }
    Ok(all_agree)
}

fn search(program: &Path, arguments: &Arguments) -> io::Result<bool> {
    let first = arguments.seed.unwrap_or_else(|| fastrand::u64(..1 << 40));
    let seeds = first..first.saturating_add(arguments.count.unwrap_or(u64::MAX));
    println!("starting at seed {first}");
    let (jobs, shrink) = (arguments.jobs.get(), !arguments.no_shrink);
    let tally = Campaign { program, seeds, jobs, shrink }.run(|finding, tally| {
        let Finding { seed, verdict, .. } = finding;
        match verdict {
            Verdict::Failed(_) => {
                let file = save(&arguments.out, finding)?;
                println!("seed {seed}, saved as {}: {verdict}", file.display());
            }
            Verdict::Skipped(_) if arguments.verbose => println!("seed {seed}: {verdict}"),
            _ => {}
        }
        if tally.kernels() % PROGRESS == 0 && Some(tally.kernels() as u64) != arguments.count {
            println!("{tally}");
        }
        Ok(())
    })?;
    println!("{tally}");
    Ok(tally.failed == 0)
}

fn save(folder: &Path, Finding { seed, case, verdict }: &Finding) -> io::Result<PathBuf> {
    let file = folder.join(format!("{seed}.tile"));
    let comment: String = verdict.to_string().lines().map(|line| format!("# {line}\n")).collect();
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&file, format!("{comment}{case}")))
        .map_err(|error| io::Error::other(format!("cannot write {}: {error}", file.display())))?;
    Ok(file)
}

//! From what an arm asks for to something that can be called and timed at one boundary.

mod entrants;
mod foreign;
mod host;
mod object;
mod traffic;

pub use entrants::{Entrant, entrants};

use crate::Result;
use crate::arena::Arena;
use crate::boundary::{Boundary, Native, Runtime};
use crate::experiment::Case;
use crate::peers::Peers;
use entrants::Program;
use std::sync::LazyLock;
use std::time::Instant;

/// What the arms of a case work on.
pub struct Bench<'a> {
    pub case: &'a Case,
    pub arena: Arena,
    pub peers: &'a mut Peers,
}

/// An arm that is loaded for one bench.
pub trait Timed<B> {
    /// Gives the clock's readings before, between and after `batches` batches of `calls` calls.
    fn time(&mut self, bench: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>>;

    /// Calls it once, and leaves its results in the outputs.
    fn run(&mut self, bench: &mut Bench) -> Result<()> {
        self.time(bench, 1, 1).map(drop)
    }
}

pub struct Loaded<B> {
    pub record: crate::bundle::records::Arm,
    pub predicted_ns: Option<f64>,
    pub timed: Box<dyn Timed<B>>,
}

/// How a boundary loads its arms.
pub trait Load: Boundary + Sized {
    /// Comes before any arm of the bench is loaded.
    fn begin(_: &mut Bench) -> Result<()> {
        Ok(())
    }

    /// A peer at the `host` boundary gives one for each of its spellings. `touched` says, by
    /// tensor, how many elements the kernel reads or writes.
    fn load(entrant: &Entrant, bench: &mut Bench, touched: &[usize]) -> Result<Vec<Loaded<Self>>>;
}

impl Load for Runtime {
    fn load(entrant: &Entrant, bench: &mut Bench, _: &[usize]) -> Result<Vec<Loaded<Self>>> {
        let Program::Object(object) = &entrant.program else {
            unreachable!("an experiment admits only tilex to this boundary");
        };
        Ok(vec![entrant.loaded(object::Launched::new(object, bench.case)?)])
    }
}

impl Load for Native {
    fn load(entrant: &Entrant, bench: &mut Bench, touched: &[usize]) -> Result<Vec<Loaded<Self>>> {
        Ok(vec![match &entrant.program {
            Program::Object(object) => entrant.loaded(object::Entered::new(object, bench)?),
            Program::Foreign(entries) => entrant.loaded(foreign::Called::new(entries, bench)?),
            Program::Traffic => entrant.loaded(traffic::Traffic::new(bench.case, touched)),
            Program::Exported | Program::Python(_) => unreachable!("they are for `host`"),
        }])
    }
}

/// The compiled loop. It stops at the first call that fails.
#[inline(always)]
fn clocked(calls: u64, batches: usize, mut call: impl FnMut() -> Result<()>) -> Result<Vec<u64>> {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (origin, mut clock) = (*ORIGIN, Vec::with_capacity(batches + 1));
    clock.push(origin.elapsed().as_nanos() as u64);
    for _ in 0..batches {
        for _ in 0..calls {
            call()?;
        }
        clock.push(origin.elapsed().as_nanos() as u64);
    }
    Ok(clock)
}

/// Memory for a callee's own use, aligned to a page.
fn scratch(bytes: usize) -> Result<memmap2::MmapRaw> {
    let mapped = memmap2::MmapMut::map_anon(bytes.max(1)).map(Into::into);
    mapped.map_err(|cause| crate::Error(format!("no memory for {bytes} bytes of scratch: {cause}")))
}

//! A kernel on the Ascend 910B: its program, its tiling, and runs on the model of the chip.

use crate::compile::{Planning, pass};
use crate::interpret::with_dense_copies;
use crate::typed::Typed;
use crate::{Error, ErrorKind, Result, Source};
use tilex_ascend::model::{self, Counters, EngineCache, Simulator, Toolchain};
use tilex_ascend::{CORES, Plan, Program, Refusal};
use tilex_planner::Forced;
use tilex_runtime::cache::{Cache, Key};
use tilex_runtime::{self as runtime, Launch};
use tilex_xir::Diagnostic;

/// `name` must be [plain](tilex_ascend::is_plain_name).
pub fn program(typed: &Typed, planning: &Planning, name: &str) -> Result<Program> {
    let (xir, origin) = (typed.xir()?, &typed.origin);
    let forced = match planning {
        Planning::Search(forced) => forced,
        Planning::Given(_) => &Forced::default(),
    };
    pass("the Ascend emitter", || {
        Program::new(xir, &origin.signature, &typed.bindings, name, forced)
    })?
    .map_err(|diagnostic| origin.source.render(ErrorKind::Unsupported, &diagnostic))
}

/// For where the program's name never shows.
fn nameless_program(typed: &Typed, planning: &Planning) -> Result<Program> {
    program(typed, planning, "kernel")
}

pub fn plan(typed: &Typed, planning: &Planning, dims: &[Option<i64>]) -> Result<Plan> {
    let program = nameless_program(typed, planning)?;
    pass("the Ascend tiling", || program.plan(dims, CORES))?
        .map_err(|refusal| refused(&typed.origin.source, refusal))
}

pub fn simulate(typed: &Typed, planning: &Planning, launch: &Launch) -> Result<Counters> {
    let failed = |error| match error {
        model::Error::Refused(refusal) => refused(&typed.origin.source, refusal),
        model::Error::Host(message) => Error::new(ErrorKind::Unsupported, message),
        model::Error::Compile(_) | model::Error::Rejected(_) => {
            Error::internal("the Ascend emitter", error)
        }
    };
    let simulator = typed.simulator.get_or_try_init(|| {
        let program = nameless_program(typed, planning)?;
        let cache = typed.origin.disk.open()?;
        let toolchain = Toolchain::new(&Engines(cache)).map_err(failed)?;
        Simulator::new(program, &toolchain).map(Box::new).map_err(failed)
    })?;
    with_dense_copies(typed.xir()?, launch, |arguments| {
        let run = || simulator.run(launch.call().dims(), arguments, model::Options::default());
        pass("the model of the 910B", run)?.map_err(failed)
    })
}

fn refused(source: &Source, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Fault(fault) => source.locate(runtime::Error::Fault(fault)),
        Refusal::Limit(site, why) => {
            source.render(ErrorKind::Unsupported, &Diagnostic::new(site, why))
        }
    }
}

struct Engines(Option<Cache>);

fn engine_key(description: &str) -> Key {
    Key::builder().part("the engine of the 910B model").part(description).finish()
}

impl EngineCache for Engines {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.as_ref()?.get(&engine_key(key))
    }

    fn put(&self, key: &str, object: &[u8]) {
        if let Some(cache) = &self.0 {
            cache.put(&engine_key(key), object);
        }
    }
}

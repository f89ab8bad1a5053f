//! Plans a kernel for tensors apart and for tensors in place, and puts both behind the C ABI.

use crate::compile::{Job, Planning, Stages, pass};
use crate::{ErrorKind, Kernel, Report, Result};
use tilex_abi::{Addressing, Bindings};
use tilex_backends::aot::{self, Interface, Symbol, Version};
use tilex_backends::{Target, packet};
use tilex_planner::{Forced, partition};
use tilex_xir::ir;

pub struct Assembled {
    pub module: packet::Module,
    pub header: String,
    pub symbol: String,
    pub notes: Vec<String>,
    pub target: Target,
}

/// `job` is for dense tensors that do not overlap.
pub fn assemble(
    kernel: &Kernel,
    xir: &ir::Kernel,
    bindings: &Bindings,
    symbol: Option<&Symbol>,
    job: &Job,
) -> Result<Assembled> {
    let (symbol, renaming) =
        symbol.map_or_else(|| Symbol::for_kernel(kernel.name()), |given| (given.clone(), None));
    let mut notes: Vec<String> = renaming.into_iter().collect();
    let job = Job { target: job.target.portable(), ..*job };
    job.run(xir, |apart| {
        if matches!(job.planning, Planning::Search(forced) if *forced != Forced::default()) {
            let report = Report::new(kernel, bindings, job.planning, apart);
            notes.extend(report.notes().map(String::from));
        }
        let mut pairs = pass("the in-place analysis", || in_place_pairs(apart))?;
        let in_place = match lower_in_place(xir, &job, &pairs) {
            Err(error) if error.kind() == ErrorKind::Plan => {
                notes.push(format!("no output may be an input, since then {error}"));
                pairs.clear();
                None
            }
            lowered => lowered?,
        };
        let apart = version(apart);
        let interface = Interface {
            symbol: &symbol,
            signature: job.signature,
            bindings,
            target: &job.target,
            phases: apart.phases.max(in_place.as_ref().map_or(0, |each| each.phases)),
            in_place: &pairs,
        };
        pass("the C interface", || Assembled {
            module: aot::export(&interface, &apart, in_place.as_ref()),
            header: aot::header(&interface, kernel.doc()),
            symbol: symbol.to_string(),
            notes,
            target: job.target.clone(),
        })
    })
}

fn version(stages: &Stages) -> Version {
    Version { module: stages.lowered.module.clone(), phases: stages.problem.phases.len() }
}

fn in_place_pairs(apart: &Stages) -> Vec<(usize, usize)> {
    let pairs = partition::in_place_pairs(apart.xir).into_iter();
    pairs.map(|(input, output)| (input.as_u32() as usize, output.as_u32() as usize)).collect()
}

fn lower_in_place(
    xir: &ir::Kernel,
    job: &Job,
    pairs: &[(usize, usize)],
) -> Result<Option<Version>> {
    if pairs.is_empty() {
        return Ok(None);
    }
    let addressing = &Addressing { in_place: pairs.into(), ..job.addressing.clone() };
    let lower = |planning| {
        Job { addressing, planning, target: job.target.clone(), ..*job }
            .run(xir, |stages| Ok(Some(version(stages))))
    };
    let search = Planning::Search(Forced::default());
    match (lower(job.planning), job.planning) {
        // A given plan was made for tensors apart, and may stream what must now be kept.
        (Err(error), Planning::Given(_)) if error.kind() == ErrorKind::Plan => lower(&search),
        (lowered, _) => lowered,
    }
}

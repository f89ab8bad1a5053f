//! Which choices a phase's structure allows. Each refusal is a reason that a person can read.

use crate::partition::has_product;
use crate::schedule::{Access, Hazard, Place, Schedule, Sink, Step};
use crate::{Analysed, Packet, Phase};
use tilex_abi::limits;
use tilex_xir::analysis::Independence;
use tilex_xir::ir::{Op, Product, Reshape, Subscript, Type};
use tilex_xir::sym::Sym;

/// Why the programs must run in order, if they must.
pub fn why_ordered(problem: &Analysed, phase: &Phase) -> Option<String> {
    match phase.independence {
        Independence::Proven => None,
        Independence::Unknown { tensor, site, .. }
        | Independence::Conflict { tensor, site, .. } => Some(format!(
            "programs may touch the same elements of `{}` ({}:{}), so they take effect in order",
            problem.kernel[tensor].name, site.line, site.column
        )),
    }
}

/// Why a packet cannot hold several programs, if it cannot.
pub fn why_one_program(problem: &Analysed, phase: &Phase) -> Option<String> {
    if phase.extents.is_empty() {
        return Some("the phase has only one program".into());
    }
    let kernel = problem.kernel;
    if has_product(kernel, phase.body) {
        return Some("a product fills the lanes by itself".into());
    }
    let mut ragged = None;
    kernel.walk(phase.body, &mut |inst| {
        let varies = |subscript: &Subscript| match subscript {
            Subscript::Point(_) => false,
            Subscript::Range { step, len, .. } => phase.varying.sym(step) || phase.varying.sym(len),
        };
        let found = match &kernel[inst].op {
            Op::Load { at, .. }
            | Op::Store { at, .. }
            | Op::Extract { at, .. }
            | Op::Insert { at, .. } => at.iter().any(varies),
            Op::Iota(len) => phase.varying.sym(len),
            Op::Broadcast { shape, .. }
            | Op::Reshape(Reshape { lengths: shape, .. })
            | Op::Blank(Type { shape, .. }) => shape.iter().any(|len| phase.varying.sym(len)),
            _ => false,
        };
        ragged = ragged.or(found.then_some(kernel[inst].site));
    });
    why_ordered(problem, phase).or_else(|| {
        ragged.map(|site| {
            format!(
                "the length or step of the tile at {}:{} may differ between programs",
                site.line, site.column
            )
        })
    })
}

/// Why a packet is too narrow, if it is.
pub fn why_too_narrow(problem: &Analysed, phase: &Phase, packet: Packet) -> Option<String> {
    (packet.width < Product::STRIPES && has_product(problem.kernel, phase.body))
        .then(|| format!("a product needs a width of at least {}", Product::STRIPES))
}

/// Why a value cannot be inlined.
pub fn explain_hazard(problem: &Analysed, hazard: Hazard) -> String {
    let (value, site) = (problem.describe(hazard.value), hazard.site);
    format!(
        "{value} cannot stream, because {}:{} may overwrite what it reads",
        site.line, site.column
    )
}

/// Why the temporaries are too large, if that is certain before the launch.
pub fn why_too_large(problem: &Analysed, schedule: &Schedule, packet: Packet) -> Option<String> {
    let sizes =
        schedule.temps.values().filter_map(|temp| Some((temp.fixed_bytes(packet)?, temp.origin)));
    let total: f64 = sizes.clone().map(|(bytes, _)| bytes).sum();
    let (_, largest) = sizes.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (total > limits::TEMPORARY_BYTES as f64).then(|| {
        format!(
            "the temporaries need {total:.0} bytes, past the limit of {} GiB; the largest is {}, so \
             work on it in smaller pieces",
            limits::TEMPORARY_BYTES >> 30,
            problem.describe(largest)
        )
    })
}

/// Whether all programs together are one element-wise loop, which may be cut anywhere.
pub fn can_collapse(problem: &Analysed, phase: &Phase, schedule: &Schedule) -> bool {
    let kernel = problem.kernel;
    let counters = &kernel[phase.body].params;
    let Some((Step::Stage(stage), scalars)) = schedule.steps.split_last() else { return false };
    let [length] = &stage.shape[..] else { return false };
    let is_fixed = |step: &Step| match step {
        Step::Scalar { inst, footprint } => {
            !matches!(kernel[*inst].op, Op::Check(_))
                && footprint.scalars.iter().all(|value| !counters.contains(value))
                && footprint.reads.iter().all(|read| read.place.is_constant(kernel))
        }
        _ => false,
    };
    let shape = [&phase.extents[..], &stage.shape].concat();
    let row: Vec<_> = (counters.iter().map(|&counter| Subscript::Point(Sym::from(counter))))
        .chain([Subscript::prefix(length.clone())])
        .collect();
    let is_flat = |access: &Access| match access.place {
        Place::Temp(_) => false,
        Place::Tensor(tensor) if access.map.along_row().is_none() => {
            kernel.is_constant(tensor)
                && !access.map.is_gathered(None)
                && !access.map.mentions(|value| counters.contains(&value))
        }
        Place::Tensor(tensor) => {
            let (class, own) = (problem.strides(tensor), &kernel[tensor].ty.shape);
            let in_memory = class.order(own.len()).map(|axis| (&access.map.at[axis], &own[axis]));
            let is_whole = class.is_packed() && in_memory.eq(row.iter().zip(&shape));
            counters.is_empty() || is_whole && access.map.is_in_step()
        }
    };
    let counter_is_data = |tile: &_| {
        matches!(kernel.definition(*tile), Some(Op::Iota(_)))
            || matches!(kernel.definition(*tile), Some(Op::Broadcast { value, .. }) if counters.contains(value))
    };
    length.is_static()
        && !phase.is_ordered()
        && scalars.iter().all(is_fixed)
        && stage.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)))
        && stage.accesses().all(is_flat)
        && (counters.is_empty() || !stage.footprint.computed.iter().any(counter_is_data))
}

//! Turns the compiler's data into a report's plain records.

use super::{Candidate, Choice, Contents, Costed, Illegal, Phase, Report, Route, Temporary};
use crate::Kernel;
use crate::compile::{Planning, Stages};
use std::collections::BTreeMap;
use tilex_abi::{Addressing, Bindings, ParameterKind, Signature, Strides};
use tilex_planner::partition::Mode;
use tilex_planner::{self as planner, Layout, PhasePlan, Plan};
use tilex_xir::analysis;
use tilex_xir::ir::{self, Type};
use tilex_xir::sym::Sym;

impl Report {
    pub(crate) fn new(
        kernel: &Kernel,
        bindings: &Bindings,
        planning: &Planning,
        stages: &Stages,
    ) -> Self {
        let signature = kernel.signature();
        let code = kernel.source().code().replace("\r\n", "\n");
        let lines: Vec<&str> = code.split(['\n', '\r']).collect();
        let forced_soa =
            matches!(planning, Planning::Search(forced) if forced.layout == Some(Layout::Soa));
        let phases: Vec<_> = (0..stages.problem.phases.len())
            .map(|index| phase(stages, index, &lines, forced_soa))
            .collect();
        let open = signature.dims.iter().zip(&bindings.dims).filter(|(_, value)| value.is_none());
        Self(Contents {
            kernel: kernel.name().into(),
            signature: kernel.to_string(),
            source: kernel.source().name().into(),
            machine: stages.target.machine.name,
            bound: bound(signature, bindings),
            open_dims: open.map(|(dim, _)| dim.name.clone()).collect(),
            runs_after_ms: None,
            addressing: addressing(signature, stages.problem.addressing),
            plan: with_given_layouts(stages.plan, &phases),
            routes: routes(stages.xir),
            phases,
        })
    }
}

fn routes(xir: &ir::Kernel) -> Vec<Route> {
    let describe = |route: analysis::Route| {
        let (site, mode) = (xir[route.inst].site, Mode::of(xir, &route));
        Route {
            line: site.line,
            column: site.column,
            pattern: route.pattern.to_string(),
            shape: [&route.outer, &route.size, &route.inner].map(|length| xir.show(length)),
            pattern_reason: route.reason(xir),
            mode: mode.to_string(),
            mode_reason: mode.reason(),
        }
    };
    analysis::routes(xir).into_iter().map(describe).collect()
}

fn bound(signature: &Signature, bindings: &Bindings) -> BTreeMap<String, String> {
    fn pairs<'a, T: ToString>(
        names: impl Iterator<Item = &'a String>,
        values: &[Option<T>],
    ) -> impl Iterator<Item = (String, String)> {
        let pair = |(name, value): (&String, &Option<T>)| {
            Some((name.clone(), value.as_ref()?.to_string()))
        };
        names.zip(values).filter_map(pair)
    }
    pairs(signature.dtype_variables.iter(), &bindings.dtype_variables)
        .chain(pairs(signature.dims.iter().map(|dim| &dim.name), &bindings.dims))
        .chain(pairs(signature.parameters.iter().map(|each| &each.name), &bindings.parameters))
        .collect()
}

fn addressing(signature: &Signature, addressing: &Addressing) -> Vec<String> {
    let name = |parameter: usize| &signature.parameters[parameter].name;
    let strided = addressing.strides.iter().enumerate().filter_map(|(parameter, strides)| {
        let name = name(parameter);
        match strides {
            Strides::Dense => None,
            Strides::Permuted(_) => {
                let ParameterKind::Tensor { shape, .. } = &signature.parameters[parameter].kind
                else {
                    return None;
                };
                let order: Vec<_> = strides.order(shape.len()).collect();
                Some(format!("`{name}` has its axes in the order {order:?}"))
            }
            Strides::UnitLast => Some(format!("`{name}` has contiguous rows at any stride")),
            Strides::UnitAt(axis) => Some(format!("`{name}` is contiguous along axis {axis}")),
            Strides::ZeroLast => Some(format!("`{name}` repeats along its last axis")),
            Strides::Any => Some(format!("`{name}` has any strides")),
        }
    });
    let batches = (signature.dims.iter().zip(&addressing.batch_axes))
        .filter(|&(_, &axes)| axes > 1)
        .map(|(dim, axes)| format!("*{} is {axes} axes", dim.name));
    let in_place = (addressing.in_place.iter())
        .map(|&(input, output)| format!("`{}` is `{}`, in place", name(output), name(input)));
    strided.chain(batches).chain(in_place).collect()
}

/// A plan file is strict, so it must not ask for a layout that the closed-alloca check refused.
fn with_given_layouts(plan: &Plan, phases: &[Phase]) -> Plan {
    let mut plan = plan.clone();
    let planned = plan.phases.iter_mut().flat_map(|phase| &mut phase.choices);
    for (planned, reported) in planned.zip(phases.iter().flat_map(|phase| &phase.choices)) {
        let given = reported.temporaries.iter().map(|each| (each.key.clone(), each.layout));
        planned.layouts.extend(given);
    }
    plan
}

fn phase(stages: &Stages, index: usize, lines: &[&str], forced_soa: bool) -> Phase {
    let (kernel, phase) = (stages.problem.kernel, &stages.problem.phases[index]);
    let search = stages.search.map(|search| &search.phases[index]);
    let choices: Vec<_> = (0..stages.plan.phases[index].choices.len())
        .map(|variant| choice(stages, index, variant))
        .collect();

    let mut notes = search.map(|search| search.notes.clone()).unwrap_or_default();
    let temporaries = choices.iter().flat_map(|choice| &choice.temporaries);
    for Temporary { name, refusal, .. } in temporaries.filter(|_| forced_soa) {
        let note = |refusal| {
            format!("the forced layout does not apply to {name}, which stays aos ({refusal})")
        };
        notes.extend(refusal.as_ref().map(note).filter(|note| !notes.contains(note)));
    }

    let mut illegal: Vec<Illegal> = Vec::new();
    for (each, reason) in search.iter().flat_map(|search| &search.illegal) {
        match illegal.iter_mut().find(|group| group.reason == *reason) {
            Some(group) => group.candidates.push(candidate(each)),
            None => {
                illegal.push(Illegal { reason: reason.clone(), candidates: vec![candidate(each)] })
            }
        }
    }

    let line = kernel[phase.inst].site.line;
    let code = lines.get((line as usize).wrapping_sub(1)).copied().unwrap_or_default();
    Phase {
        line,
        code: code.trim_start_matches('\u{feff}').trim().into(),
        extents: phase.extents.iter().map(|extent| kernel.show(extent)).collect(),
        ordered: phase.is_ordered(),
        choices,
        illegal,
        notes,
    }
}

fn choice(stages: &Stages, phase: usize, position: usize) -> Choice {
    let (problem, variant) = (stages.problem, &stages.resolved.phases[phase].variants[position]);
    let mut snapshots: Vec<_> = (variant.schedule.buffers.keys().copied())
        .filter(|&value| variant.choice.snapshots.contains(&problem.key(value)))
        .collect();
    snapshots.sort();
    let temporaries = (stages.lowered.temporaries.iter())
        .filter(|each| (each.phase, each.variant) == (phase, position))
        .map(|each| temporary(problem, variant, each));

    let comparison = stages.search.map(|search| &search.phases[phase].comparisons[position]);
    let assumed = (comparison.iter().flat_map(|comparison| &comparison.assumed))
        .map(|&(dim, value)| (problem.kernel.dims[dim].clone(), value));
    let candidates = comparison.iter().flat_map(|comparison| {
        comparison.costs.iter().map(|(each, cost)| Costed {
            candidate: candidate(each),
            estimated_ns: (cost * 10.0).round() / 10.0,
            chosen: *each == comparison.chosen,
        })
    });
    Choice {
        when: lengths(&stages.plan.phases[phase], position),
        distribution: variant.choice.packet().distribution(),
        snapshots: snapshots.into_iter().map(|value| problem.describe(value)).collect(),
        nests: super::nests::describe(problem, variant),
        temporaries: temporaries.collect(),
        assumed: assumed.collect(),
        candidates: candidates.collect(),
    }
}

fn lengths(plan: &PhasePlan, position: usize) -> Option<String> {
    let choice = &plan.choices[position];
    let limits = choice.up_to.iter().map(|(dim, most)| format!("{dim} <= {most}"));
    let terms: Vec<_> = limits
        .chain(choice.min_programs.map(|least| format!("{least} or more programs")))
        .chain(choice.min_fill.map(|fill| format!("packets at least {fill}% full")))
        .collect();
    (plan.choices.len() > 1)
        .then(|| if terms.is_empty() { "the rest".into() } else { terms.join(" and ") })
}

fn temporary(
    problem: &planner::Problem,
    variant: &planner::Variant,
    lowered: &tilex_backends::Temporary,
) -> Temporary {
    let (data, packet) = (&variant.schedule.temps[lowered.temp], variant.choice.packet());
    let element_bytes = Sym::from((packet.programs() * data.dtype.size()) as i64);
    let bytes = Sym::product(data.capacity.iter().chain([&element_bytes]));
    Temporary {
        key: problem.key(data.origin),
        name: problem.describe(data.origin),
        ty: problem.kernel.show_type(&Type { dtype: data.dtype, shape: data.capacity.clone() }),
        bytes: data.fixed_bytes(packet).map(|bytes| bytes as u64),
        bytes_formula: problem.kernel.show(&bytes),
        place: if variant.on_stack.contains_key(&lowered.temp) { "stack" } else { "workspace" },
        layout: lowered.layout,
        refusal: lowered.refusal.as_ref().map(ToString::to_string),
    }
}

fn candidate(candidate: &planner::Candidate) -> Candidate {
    Candidate {
        distribution: candidate.packet.distribution(),
        width: candidate.packet.width,
        local_lanes: candidate.packet.local_lanes,
        materialise: candidate.policy.to_string(),
        layout: candidate.layout,
        collapse: candidate.collapse,
        unroll: candidate.unroll,
    }
}

//! Checks that `experiment.json` agrees with itself, with the protocol and with the artifacts.

use crate::checksums::Files;
use crate::findings::{Check, Findings, Location, quote};
use crate::format::{Arm, Artifact, Boundary, Case, EXPERIMENT, Experiment, Kind, Operand, Slot};
use crate::{inputs, limits, orders};
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

/// An experiment that is sound enough to say which visits and figures there must be.
pub struct Design<'a> {
    pub experiment: &'a Experiment,
    /// For each order, each arm's place in it.
    places: Vec<Vec<usize>>,
    pub rounds: usize,
    pub arms: HashMap<&'a str, usize>,
    pub cases: HashMap<&'a str, usize>,
}

fn at(field: impl Display) -> Location {
    Location::file(EXPERIMENT).field(field)
}

pub fn check<'a>(experiment: &'a Experiment, findings: &mut Findings) -> Option<Design<'a>> {
    check_protocol(experiment, findings);
    if !experiment.machine.caches.is_sorted_by_key(|cache| cache.bytes) {
        findings.add(Check::Experiment, at("machine.caches"), "must start from the smallest");
    }
    for (index, case) in experiment.cases.iter().enumerate() {
        check_case(experiment.boundary, case, &at(format!("cases[{index}]")), findings);
    }
    design(experiment, findings)
}

fn design<'a>(experiment: &'a Experiment, findings: &mut Findings) -> Option<Design<'a>> {
    let Experiment { boundary, arms: names, comparisons, cases, .. } = experiment;
    let earlier = findings.len();
    let mut refuse = |field: &str, why: &str| findings.add(Check::Experiment, at(field), why);
    let arms: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
    if names.is_empty() || arms.len() < names.len() {
        refuse("arms", "must be distinct names, and at least one");
    }
    if cases.is_empty() {
        refuse("cases", "must hold at least one case");
    }
    if let Some(index) = first_repeat(cases.iter().map(|case| &case.name)) {
        refuse(&format!("cases[{index}].name"), "is the name of an earlier case");
    }
    if let Some(index) = first_repeat(comparisons.iter().map(|each| (&each.arm, &each.baseline))) {
        refuse(&format!("comparisons[{index}]"), "repeats an earlier comparison");
    }
    for (index, each) in comparisons.iter().enumerate() {
        let is_known = [&each.arm, &each.baseline].map(|name| arms.contains_key(name.as_str()));
        if is_known != [true; 2] || each.arm == each.baseline {
            refuse(&format!("comparisons[{index}]"), "must be two different names from `arms`");
        }
    }
    for (index, case) in cases.iter().enumerate() {
        if !case.arms.iter().map(|arm| &arm.name).eq(names) {
            refuse(&format!("cases[{index}].arms"), "must be the experiment's `arms`, in order");
        }
    }
    let orders = orders::count(*boundary, names.len()) as u64;
    let rounds = orders.saturating_mul(experiment.protocol.repeats);
    if !(1..=limits::ROUNDS).contains(&rounds) {
        let why = format!("makes {rounds} rounds, but a case has 1 to {}", limits::ROUNDS);
        refuse("protocol.repeats", &why);
        return None;
    }
    let rounds = rounds as usize;
    let terms: usize = cases.iter().map(|case| rounds + case.groups.len()).sum();
    if terms.saturating_mul(comparisons.len()) > limits::VALUES {
        refuse("comparisons", &format!("are past the limit of {} ratios", limits::VALUES));
    }
    (findings.len() == earlier && !findings.is_full()).then(|| Design {
        experiment,
        places: orders::list(*boundary, names.len()).iter().map(|order| inverse(order)).collect(),
        rounds,
        arms,
        cases: cases.iter().map(|case| case.name.as_str()).zip(0..).collect(),
    })
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &arm)| places[arm] = place);
    places
}

fn first_repeat<T: Eq + Hash>(mut items: impl Iterator<Item = T>) -> Option<usize> {
    let mut seen = HashSet::new();
    items.position(|item| !seen.insert(item))
}

fn check_protocol(experiment: &Experiment, findings: &mut Findings) {
    let Experiment { boundary, protocol, .. } = experiment;
    let (standard, guards) =
        if *boundary == Boundary::Runtime { ([50, 5, 15], 34) } else { ([100, 7, 30], 68) };
    let given = [protocol.warmup_ms, protocol.batches, protocol.batch_ms];
    if protocol.standard != (given == standard) {
        let why = format!(
            "is {}, but warm-up, batches and batch length are {given:?}, and the standard at the \
             {boundary} boundary is {standard:?}",
            protocol.standard
        );
        findings.add(Check::Boundary, at("protocol.standard"), why);
    }
    if protocol.guards < guards {
        let why = format!("is {}, but the {boundary} boundary needs {guards}", protocol.guards);
        findings.add(Check::Boundary, at("protocol.guards"), why);
    }
    if protocol.batches < 3 {
        findings.add(Check::Experiment, at("protocol.batches"), "must be at least 3");
    }
}

fn check_case(boundary: Boundary, case: &Case, place: &Location, findings: &mut Findings) {
    let mut refuse =
        |field: &str, why: &str| findings.add(Check::Experiment, place.field(field), why);
    let names = || case.tensors.iter().map(|tensor| &tensor.name);
    if let Some(index) = first_repeat(case.groups.iter()) {
        refuse(&format!("groups[{index}]"), "repeats an earlier group");
    }
    if let Some(index) = first_repeat(names()) {
        refuse(&format!("tensors[{index}].name"), "is the name of an earlier tensor");
    }
    if !case.tensors.iter().any(Operand::is_output) {
        refuse("tensors", "has no output, so the oracle checked nothing");
    }
    let addresses = case.slots.iter().filter_map(|slot| match slot {
        Slot::Address(name) => Some(name),
        Slot::Word(_) => None,
    });
    if !addresses.eq(names()) {
        refuse("slots", "must name each tensor once, in order");
    }
    if case.tensors.iter().map(|tensor| u128::from(tensor.bytes())).sum::<u128>() > 1 << 60 {
        refuse("tensors", "are larger than any memory");
    }
    for (index, tensor) in case.tensors.iter().enumerate() {
        if let Some((field, why)) = tensor_fault(tensor) {
            refuse(&format!("tensors[{index}].{field}"), why);
        }
    }
    for (index, arm) in case.arms.iter().enumerate() {
        if let Some((field, why)) = arm_fault(case, arm) {
            refuse(&format!("arms[{index}].{field}"), why);
        }
    }
    for (index, arm) in case.arms.iter().enumerate() {
        if let Some((field, why)) = boundary_fault(boundary, arm) {
            let why = format!("{why} at the {boundary} boundary");
            findings.add(Check::Boundary, place.field(format!("arms[{index}].{field}")), why);
        }
    }
}

/// A field, and what is wrong with it.
type Fault = Option<(&'static str, &'static str)>;

fn tensor_fault(tensor: &Operand) -> Fault {
    const FOR_INPUTS: &str = "must be given for an input, and null otherwise";
    let rank = tensor.shape.len();
    Some(if tensor.touched > tensor.elements() {
        ("touched", "is more than the tensor's elements")
    } else if tensor
        .order
        .as_ref()
        .is_some_and(|order| order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)))
    {
        ("order", "must name each axis once")
    } else if tensor.fill.is_some() != tensor.is_input() {
        ("fill", FOR_INPUTS)
    } else if tensor.fingerprint.is_some() != tensor.is_input() {
        ("fingerprint", FOR_INPUTS)
    } else if tensor.tolerance.is_some() != tensor.is_output() {
        ("tolerance", "must be given for an output, and null otherwise")
    } else if tensor.tolerance.is_some_and(|each| !(0.0..f64::INFINITY).contains(&each.0)) {
        ("tolerance", "must be finite and not negative")
    } else {
        ("fill", inputs::misfit(tensor.fill?, tensor.dtype)?)
    })
}

fn arm_fault(case: &Case, arm: &Arm) -> Fault {
    let is_tilex = arm.kind == Kind::Tilex;
    let fastest =
        arm.candidates.iter().min_by(|one, other| one.pilot_ns.total_cmp(&other.pilot_ns));
    Some(if arm.backend.is_some() != is_tilex {
        ("backend", "must be given for a `tilex` arm, and null otherwise")
    } else if is_tilex && arm.code.extension() == "o" && arm.plan.is_none() {
        ("plan", "must be given for a `tilex` object")
    } else if !is_tilex && arm.plan.is_some() {
        ("plan", "must be null unless the arm is `tilex`")
    } else if !arm.open.iter().all(|dim| case.set.contains_key(dim)) {
        ("open", "must name dims or scalars of `set`")
    } else if arm.threads == 0 {
        ("threads", "must be at least 1")
    } else if arm.kind == Kind::Peer && arm.tasks != 1 {
        ("tasks", "must be 1 for a peer")
    } else if fastest.is_some_and(|fastest| fastest.detail != arm.detail) {
        ("detail", "is not that of the candidate with the least `pilot_ns`")
    } else {
        return None;
    })
}

fn boundary_fault(boundary: Boundary, arm: &Arm) -> Fault {
    match (boundary, arm.kind, arm.code.extension()) {
        (Boundary::Native, ..) if arm.threads > 1 => Some(("threads", "must be 1")),
        (Boundary::Runtime | Boundary::Native, Kind::Tilex, "so") => {
            Some(("code", "cannot be a library"))
        }
        (Boundary::Host | Boundary::Device, Kind::Tilex, "o") => {
            Some(("code", "cannot be an object"))
        }
        _ => None,
    }
}

/// Every artifact has the bytes that its name promises, is named by a field, and the reverse.
pub fn check_artifacts(experiment: &Experiment, files: &Files, findings: &mut Findings) {
    let mut named = HashSet::new();
    let mut require = |artifact: &Artifact, field: std::fmt::Arguments| {
        named.insert(artifact.path().to_owned());
        if !files.digests.contains_key(artifact.path()) {
            findings.add(Check::Artifact, at(field), format!("{} is missing", artifact.path()));
        }
    };
    require(&experiment.definition, format_args!("definition"));
    for (index, log) in experiment.logs.iter().enumerate() {
        require(log, format_args!("logs[{index}]"));
    }
    for (index, case) in experiment.cases.iter().enumerate() {
        require(&case.source, format_args!("cases[{index}].source"));
        for (position, arm) in case.arms.iter().enumerate() {
            let field = format!("cases[{index}].arms[{position}]");
            require(&arm.code, format_args!("{field}.code"));
            arm.plan.iter().for_each(|plan| require(plan, format_args!("{field}.plan")));
            for (index, source) in arm.sources.iter().enumerate() {
                require(source, format_args!("{field}.sources[{index}]"));
            }
        }
    }
    for artifact in &files.artifacts {
        let (path, actual) = (artifact.path(), files.digests[artifact.path()]);
        if actual != artifact.digest {
            let why = format!("was altered: its digest is {actual}, not the one in its name");
            findings.add(Check::Artifact, Location::file(path), why);
        }
        if !named.contains(path) {
            let why = format!("is named by no field of {EXPERIMENT}");
            findings.add(Check::Artifact, Location::file(path), why);
        }
    }
}

impl Design<'_> {
    pub fn visits(&self) -> usize {
        self.cases.len() * self.rounds * self.arms.len()
    }

    /// How many visits come before this one.
    pub fn turn(&self, case: usize, round: usize, arm: usize) -> usize {
        (case * self.rounds + round) * self.arms.len() + self.places[round % self.places.len()][arm]
    }

    /// Names the visit whose [`turn`](Self::turn) this is.
    pub fn describe(&self, turn: usize) -> String {
        let (rounds, within) = (turn / self.arms.len(), turn % self.arms.len());
        let (case, round) = (&self.experiment.cases[rounds / self.rounds], rounds % self.rounds);
        let arm = &case.arms[inverse(&self.places[round % self.places.len()])[within]];
        format!("case {}, round {round}, arm {}", quote(&case.name), quote(&arm.name))
    }
}

//! A report as a person reads it.

use super::table::Align::{Left, Right};
use super::table::table;
use super::{Choice, Contents, Costed, Illegal, Phase, Report, Route, Temporary};
use crate::wording::{list, one_line};
use std::fmt;
use tilex_abi::limits;
use tilex_planner as planner;

/// Besides these, the short list has the chosen candidate and the best of each distribution.
const CHEAPEST_SHOWN: usize = 8;
const CODE_CHARACTERS: usize = 72;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut page = Page { lines: Vec::new(), every_candidate: f.alternate() };
        page.heading(&self.0);
        self.0.routes.iter().for_each(|route| page.route(route));
        for (index, (phase, plan)) in self.0.phases.iter().zip(&self.0.plan.phases).enumerate() {
            page.phase(phase, plan, &format!("{} of {}", index + 1, self.0.phases.len()));
        }
        f.write_str(&page.lines.join("\n"))
    }
}

struct Page {
    lines: Vec<String>,
    every_candidate: bool,
}

impl Page {
    fn line(&mut self, depth: usize, text: impl AsRef<str>) {
        self.lines.push("  ".repeat(depth) + &one_line(text.as_ref()));
    }

    fn section(&mut self, depth: usize, title: impl AsRef<str>) {
        self.lines.push(String::new());
        self.line(depth, title);
    }

    fn field(&mut self, depth: usize, label: &str, value: impl AsRef<str>) {
        if !value.as_ref().is_empty() {
            self.line(depth, format!("{label:<11} {}", value.as_ref()));
        }
    }

    fn heading(&mut self, contents: &Contents) {
        self.line(0, &contents.signature);
        self.field(1, "source", &contents.source);
        self.field(1, "machine", contents.machine);
        self.field(1, "bound", assignments(&contents.bound));
        self.field(1, "open dims", list(&contents.open_dims));
        if let Some(wait) = contents.runs_after_ms {
            self.field(
                1,
                "runs",
                format!("once this shape has used {wait} ms; until then, code for any size does"),
            );
        }
        let tensors = match &contents.addressing[..] {
            [] => "row-major, with no overlap".into(),
            departures => departures.join("; "),
        };
        self.field(1, "tensors", tensors);
        for transform in &contents.plan.transforms {
            self.field(1, "transform", transform.to_string());
        }
    }

    fn route(&mut self, route: &Route) {
        let Route { line, column, pattern, mode, .. } = route;
        self.section(0, format!("index at {line}:{column}, on [{}]", list(&route.shape)));
        self.field(1, "pattern", format!("{pattern}: {}", route.pattern_reason));
        self.field(1, "mode", format!("{mode}: {}", route.mode_reason));
    }

    fn phase(&mut self, phase: &Phase, plan: &planner::PhasePlan, ordinal: &str) {
        let mut code: String = phase.code.chars().take(CODE_CHARACTERS).collect();
        if code.len() < phase.code.len() {
            code.push_str("...");
        }
        self.section(0, format!("phase {ordinal}, line {}: {code}", phase.line));
        let programs = match (phase.extents.join(" x "), phase.ordered) {
            (extents, _) if extents.is_empty() => "1".into(),
            (extents, true) => format!("{extents}, in order"),
            (extents, false) => format!("{extents}, independent"),
        };
        self.field(1, "programs", programs);
        for (choice, planned) in phase.choices.iter().zip(&plan.choices) {
            self.choice(choice, planned, phase.ordered);
            self.temporaries(&choice.temporaries);
            self.candidates(choice);
        }
        self.illegal(phase);
        if !phase.notes.is_empty() {
            self.section(1, "notes");
            phase.notes.iter().for_each(|note| self.line(2, note));
        }
    }

    fn choice(&mut self, choice: &Choice, planned: &planner::Choice, ordered: bool) {
        let planner::Choice { width, local_lanes, unroll, .. } = planned;
        let when = choice.when.as_ref().map(|when| format!(" for {when}")).unwrap_or_default();
        let distribution = choice.distribution;
        self.section(
            1,
            format!("plan{when}: {distribution}, width {width}, local_lanes {local_lanes}"),
        );
        let packet = match (planned.packet().programs(), local_lanes) {
            (1, 1) => "one element at a time".into(),
            (1, _) => format!("{width} lanes share one program"),
            (_, 1) => format!("each of {width} lanes runs a whole program"),
            (programs, _) => format!("{programs} programs, with {local_lanes} lanes each"),
        };
        self.field(2, "packet", packet);
        let merged = if planned.collapse { "; all programs merge into one loop" } else { "" };
        let pipelined = planned.pipeline_up_to.map_or(String::new(), |most| match most {
            limits::DIM.. => "; pipelined".into(),
            _ => format!("; pipelined on rows of up to {most}"),
        });
        self.field(2, "loops", format!("unroll up to {unroll}{merged}{pipelined}"));
        choice.nests.iter().for_each(|nest| self.field(2, "nest", nest));
        let from = |what: &str, bytes: Option<i64>| match bytes? {
            0 => Some(what.to_string()),
            bytes => Some(format!("{what} from {} KiB of tensors", (bytes as u64).div_ceil(1024))),
        };
        let memory = [
            from("prefetch", planned.prefetch_from),
            from("streaming stores", planned.non_temporal_from),
        ];
        let memory: Vec<String> = memory.into_iter().flatten().collect();
        if !memory.is_empty() {
            self.field(2, "memory", memory.join("; "));
        }
        let tasks = match planned.grain {
            Some(grain) => format!("grain {grain}"),
            None if ordered => "one".into(),
            None => "grain chosen at launch".into(),
        };
        self.field(2, "tasks", tasks);
        let snapshots = match &choice.snapshots[..] {
            [] => "none: loads and element-wise values stream".into(),
            snapshots => list(snapshots),
        };
        self.field(2, "snapshots", snapshots);
    }

    fn temporaries(&mut self, temporaries: &[Temporary]) {
        if temporaries.is_empty() {
            return self.field(2, "temporaries", "none");
        }
        let columns = [
            ("temporary", Left),
            ("per program", Left),
            ("bytes per packet", Right),
            ("place", Left),
            ("layout", Left),
            ("closed-alloca check", Left),
        ];
        let rows = temporaries.iter().map(|each| {
            [
                each.name.clone(),
                each.ty.clone(),
                each.bytes.map_or(each.bytes_formula.clone(), |bytes| bytes.to_string()),
                each.place.into(),
                each.layout.to_string(),
                each.refusal.as_ref().map_or("closed".into(), |why| format!("refused ({why})")),
            ]
        });
        self.lines.push(String::new());
        table(columns, rows).into_iter().for_each(|line| self.line(2, line));
    }

    fn candidates(&mut self, choice: &Choice) {
        let all = &choice.candidates;
        let Some(chosen) = all.iter().find(|each| each.chosen) else { return };
        let is_shown = |&(rank, each): &(usize, &Costed)| {
            let distribution = each.candidate.distribution;
            self.every_candidate
                || rank < CHEAPEST_SHOWN
                || each.chosen
                || all[..rank].iter().all(|better| better.candidate.distribution != distribution)
        };
        let shown: Vec<_> = all.iter().enumerate().filter(is_shown).collect();
        let at = if choice.assumed.is_empty() { "" } else { " at " };
        let (assumed, counts) = (assignments(&choice.assumed), (shown.len(), all.len()));
        self.section(
            2,
            format!(
                "{} of {} legal candidates, estimated for one thread{at}{assumed}",
                counts.0, counts.1
            ),
        );
        let columns = [
            ("rank", Right),
            ("distribution", Left),
            ("width", Right),
            ("local_lanes", Right),
            ("unroll", Right),
            ("materialise", Left),
            ("layout", Left),
            ("estimate", Right),
            ("ratio", Right),
            ("", Left),
        ];
        let rows = shown.into_iter().map(|(rank, each)| {
            let candidate = &each.candidate;
            [
                (rank + 1).to_string(),
                candidate.distribution.into(),
                candidate.width.to_string(),
                candidate.local_lanes.to_string(),
                candidate.unroll.to_string(),
                candidate.materialise.clone(),
                candidate.layout.map_or("-".into(), |layout| layout.to_string()),
                duration(each.estimated_ns),
                format!("{:.2}", each.estimated_ns.max(0.1) / chosen.estimated_ns.max(0.1)),
                if each.chosen { "chosen" } else { "" }.into(),
            ]
        });
        table(columns, rows).into_iter().for_each(|line| self.line(2, line));
        if chosen.estimated_ns > all[0].estimated_ns {
            let why = match choice.assumed.is_empty() {
                true => "Of candidates this close, the simpler wins.",
                false => {
                    "The choice is judged over all the lengths that it serves, and the simpler wins a near tie."
                }
            };
            self.line(2, why);
        }
    }

    fn illegal(&mut self, phase: &Phase) {
        let was_searched = phase.choices.iter().any(|choice| !choice.candidates.is_empty());
        match &phase.illegal[..] {
            [] if was_searched => self.section(1, "no candidate was illegal"),
            [] => self.section(1, "the plan was given, so no candidates were compared"),
            _ => self.section(1, "illegal candidates"),
        }
        for Illegal { reason, candidates } in &phase.illegal {
            let mut kinds: Vec<_> = candidates.iter().map(|each| each.distribution).collect();
            kinds.sort_unstable();
            kinds.dedup();
            self.line(2, format!("{} ({}): {reason}", candidates.len(), list(kinds)));
        }
    }
}

fn assignments<'a, T: fmt::Display + 'a>(
    values: impl IntoIterator<Item = (&'a String, &'a T)>,
) -> String {
    list(values.into_iter().map(|(name, value)| format!("{name} = {value}")))
}

/// Three significant digits, in the unit that suits.
fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| nanoseconds >= scale).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

//! A [`Plan`] in words.

use crate::plan::{Demand, Factors, ModeChoice, PhaseReport, Plan, Tiled};
use crate::tiling::UB_BYTES;
use std::fmt::{self, Formatter};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { kernel, target, cores, .. }, kib) = (self, UB_BYTES >> 10);
        writeln!(f, "{kernel} for {target}, on {cores} cores with {kib} KiB of UB each")?;
        if let (Some(pattern), Some(axis), Some(reason)) = (&self.pattern, self.axis, self.reason) {
            writeln!(f, "{pattern} along axis {axis}: {reason}\n")?;
            self.write_modes(f)?;
        }
        self.phases.iter().try_for_each(|phase| write_phase(f, phase))?;
        let Some(Tiled { blocks, fields, demands, .. }) = &self.tiling else {
            let choice = if self.pattern.is_some() { "mode" } else { "first variant that suits" };
            return match self.open_dims.join(", ") {
                open if open.is_empty() => {
                    write!(f, "\nThe result is empty, so nothing is launched.")
                }
                open => {
                    write!(f, "\nThe launcher picks the {choice}. Set {open} to see the tiling.")
                }
            };
        };
        if blocks.is_empty() {
            return write!(f, "\nThere are no programs, so nothing is launched.");
        }
        let blocks: Vec<_> = blocks.iter().map(i64::to_string).collect();
        writeln!(f, "\nblocks  {}", blocks.join(", then "))?;
        for (at, some) in fields.chunks(6).enumerate().filter(|_| self.pattern.is_some()) {
            let some: Vec<_> = some.iter().map(|(name, value)| format!("{name}={value}")).collect();
            writeln!(f, "{:6}  {}", if at == 0 { "tiling" } else { "" }, some.join(" "))?;
        }
        let demands: Vec<_> = (demands.iter())
            .map(|Demand { what, most, limit }| format!("{most} of {limit} {what}"))
            .collect();
        write!(f, "limits  {}", demands.join("; "))
    }
}

impl Plan {
    fn write_modes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self.modes.iter().map(|choice| choice.when.len()).max().unwrap_or(0);
        for ModeChoice { mode, when, summary } in &self.modes {
            let is_taken = self.tiling.as_ref().is_some_and(|tiled| tiled.mode == *mode);
            let mark = if is_taken { '*' } else { ' ' };
            writeln!(f, "{mark} mode {mode}  {when:width$}  {summary}")?;
        }
        Ok(())
    }
}

fn write_phase(f: &mut Formatter<'_>, phase: &PhaseReport) -> fmt::Result {
    writeln!(f, "\nphase at {}", phase.at)?;
    let width = phase.variants.iter().map(|it| it.name.len()).fold(19, usize::max);
    for variant in &phase.variants {
        let (name, taken) = (&variant.name, phase.taken.as_ref());
        match (taken.filter(|taken| taken.variant == *name), variant.passed_over) {
            (Some(taken), _) => {
                writeln!(f, "* {name:width$}  {}", variant.summary)?;
                write_factors(f, taken)?;
                break;
            }
            (None, Some(why)) => writeln!(f, "  {name:width$}  passed over, since {why}")?,
            (None, None) => writeln!(f, "  {name:width$}  {}", variant.summary)?,
        }
    }
    phase.notes.iter().try_for_each(|note| writeln!(f, "  note: {note}"))
}

/// The planner's reason for a factor holds only if the planner chose it.
fn unless_forced(forced: Option<i64>, why: &str) -> &str {
    forced.map_or(why, |_| "forced")
}

fn write_factors(f: &mut Formatter<'_>, taken: &Factors) -> fmt::Result {
    let &Factors { programs, cores, parts, launches, buffers, layout, forced, .. } = taken;
    let mut line = |factor: String, why: &str| writeln!(f, "    {factor:22}  {why}");
    line(format!("cores={cores}"), &format!("each has a run of the {programs} programs"))?;
    if let Some(band) = taken.band {
        let why = "whole rows, or an even share for each core, if UB holds that. Otherwise 128";
        line(format!("bands of {band}"), why)?;
    }
    if taken.interchanged {
        line(
            "interchanged".into(),
            "the last coordinate is outermost, so neighbours share the rows that it picks",
        )?;
    }
    if parts > 1 {
        let launches =
            if launches > 1 { format!(", in {launches} launches") } else { String::new() };
        line(
            format!("parts={parts}"),
            &format!(
                "{}{launches}",
                unless_forced(forced.parts, "whole programs would leave cores idle")
            ),
        )?;
    }
    let why = match taken.batch {
        Some(_) => "rows for each instruction, which spares short rows the scalar pipe",
        None => "instructions for each row",
    };
    line(format!("distribution={}", taken.distribution), why)?;
    if let Some(batch) = taken.batch {
        line(
            format!("batch={batch}"),
            unless_forced(
                forced.batch,
                "a core's rows, in even batches that fit UB and 255 repeats",
            ),
        )?;
    }
    if let Some(chunk) = taken.chunk {
        let why = "a core's elements, in even chunks that fit UB and a copy";
        line(format!("chunk={chunk}"), unless_forced(forced.chunk, why))?;
    }
    let why = match layout {
        "packed" if forced.layout.is_some() => "forced",
        _ if taken.spans_runs => "one run alone would make short copies",
        "packed" if taken.is_grouped => "a group's rows move once, and in one piece",
        "packed" => "a piece for each row would be rounded up to 128 B, and waste over 9%",
        _ => "each row starts on a block, as instructions need",
    };
    line(format!("layout={layout}"), why)?;
    let why = match buffers {
        1 => "there is no next trip to overlap, or no room for it",
        _ => "the next trip's copies overlap this one's arithmetic",
    };
    line(format!("buffers={buffers}"), unless_forced(forced.buffers, why))?;
    for (title, values) in
        [("kept by each program", &taken.temporaries), ("kept by each core", &taken.hoisted)]
    {
        if !values.is_empty() {
            line(title.into(), &values.join(", "))?;
        }
    }
    Ok(())
}

//! How wide the bands are in which programs take the columns of a reduction. The launcher chooses, as a dim.

use super::prepare::LaunchDims;
use super::tile::{UNITS_FOR_BALANCE, cores, extents};
use super::{Formulas, Integer, Kind, Machine, Variant, Variants, repays_joining};
use crate::{Analysed, Forced, Phase};
use tilex_xir::ir::{Op, Subscript};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// Narrow enough for UB to hold a few hundred rows of it.
const USUAL_WIDTH: i64 = 128;

/// The last coordinate of a phase, where it counts bands.
pub struct Bands {
    /// The columns that they cover.
    pub len: Sym,
    pub width: Sym,
    /// The other extents.
    outer: Vec<Sym>,
}

fn depends_on_width(problem: &Analysed, sym: &Sym) -> bool {
    sym.dims().contains(&LaunchDims::of(problem.kernel).band)
}

impl Bands {
    pub fn of(problem: &Analysed, phase: &Phase) -> Option<Self> {
        let (extents, width) =
            (extents(problem, phase), LaunchDims::of(problem.kernel).band_width());
        let (last, outer) = extents.split_last()?;
        let Some(Atom::Pair(PairOp::Div, pair)) = last.as_atom() else { return None };
        let len = &pair[0] - &width + 1;
        (pair[1] == width).then(|| Self { len, width, outer: outer.to_vec() })
    }

    /// What a program takes of a row that the bands cover.
    pub fn subscript(&self, problem: &Analysed, phase: &Phase) -> Subscript {
        let counter = problem.kernel[phase.body].params[phase.extents.len() - 1];
        let start = &Sym::from(counter) * &self.width;
        let len = problem.facts.min(self.width.clone(), &self.len - &start);
        Subscript::Range { start, step: 1.into(), len }
    }

    /// The columns, and the programs of each band. More of those than a million change nothing, and could overflow.
    fn counts<F: Formulas>(&self, formulas: &F) -> [F::Int; 2] {
        let outer =
            self.outer.iter().fold(F::Int::from(1), |all, it| all.times(formulas.length(it)));
        [formulas.length(&self.len).most(1), outer.least(1 << 20).most(1)]
    }

    /// Whether bands of `width` give the cores even shares.
    pub fn fill<F: Formulas>(&self, formulas: &F, width: &F::Int, cores: &F::Int) -> F::Int {
        let [len, outer] = self.counts(formulas);
        let turns = outer.times(len.div_up(width)).div_up(cores);
        let needed = width.times(cores).times(turns).times(UNITS_FOR_BALANCE - 1);
        outer.times(len).times(UNITS_FOR_BALANCE).at_least(needed)
    }

    /// The width that suits this phase.
    fn wish<F: Formulas>(
        &self,
        formulas: &mut F,
        (problem, phase, variants): (&Analysed, &Phase, &Variants),
        (machine, cores): (&Machine, &F::Int),
    ) -> F::Int {
        let [len, outer] = self.counts(formulas);
        let (bytes, depth) = narrowest_and_deepest(formulas, problem, phase);
        let unit = F::Int::from(machine.transfer_bytes / bytes).div_up(&depth);
        let unit = formulas.define("unit", unit);
        let share = |turns: &F::Int| {
            len.div_up(cores.times(turns).over(&outer).most(1)).div_up(&unit).times(&unit)
        };
        // These rows are too few to share, so the cores share the columns, however short that makes the pieces.
        if joins_partials(problem, phase) {
            return share(&1.into());
        }

        // A band stays in UB if it can, and leaves a quarter for the registers.
        let column = column_bytes(formulas, problem, variants).most(1);
        let fitting = F::Int::from(machine.ub_bytes / 4 * 3).over(column).over(&unit).times(&unit);
        let widest = formulas.define("widest", fitting.at_least(1).select(&fitting, &len));
        let usual = F::Int::from(USUAL_WIDTH).div_up(&depth).least(&widest);
        let even = share(&outer.times(&len).div_up(cores.times(&widest))).least(&widest);
        let even = formulas.define("even", even.most(&usual));

        let are_many = outer.at_least(cores.times(UNITS_FOR_BALANCE));
        let wants_whole = are_many.most(repays_joining(machine, &len.times(&depth), bytes));
        let banded = self.fill(formulas, &even, cores).select(&even, usual);
        wants_whole.and(widest.at_least(&len)).select(&len, banded)
    }
}

fn joins_partials(problem: &Analysed, phase: &Phase) -> bool {
    let partials = LaunchDims::of(problem.kernel).partials;
    problem.kernel.contains(phase.body, |op| {
        let Op::Load { at, .. } = op else { return false };
        Subscript::shape(at).iter().any(|len| len.dims().contains(&partials))
    })
}

/// What a resident program keeps of each column of its band.
fn column_bytes<F: Formulas>(formulas: &F, problem: &Analysed, variants: &Variants) -> F::Int {
    let resident = variants.options.iter().find(|variant| variant.kind == Kind::Resident);
    let mut bytes = F::Int::from(0);
    if let Some(Variant { schedule, .. }) = resident {
        for (temp, data) in &schedule.temps {
            if let [outer @ .., last] = &data.capacity[..]
                && depends_on_width(problem, last)
                && schedule.buffers.values().any(|each| *each == temp)
            {
                let own = F::Int::from(data.dtype.size() as i64);
                let own = outer.iter().fold(own, |all, len| all.times(formulas.length(len)));
                bytes = bytes.plus(own.least(1 << 30));
            }
        }
    }
    bytes
}

/// Of the tensors that are taken in bands: the fewest bytes of an element, and the most elements in a row for each
/// column. That is more than one in `x[:, band, :]`.
fn narrowest_and_deepest<F: Formulas>(
    formulas: &F,
    problem: &Analysed,
    phase: &Phase,
) -> (i64, F::Int) {
    let (kernel, mut bytes, mut depth) = (problem.kernel, 4, F::Int::from(1));
    let is_band = |subscript: &Subscript| match subscript {
        Subscript::Range { start, .. } => depends_on_width(problem, start),
        Subscript::Point(_) => false,
    };
    kernel.walk(phase.body, &mut |inst| {
        if let Op::Load { tensor, at } | Op::Store { tensor, at, .. } = &kernel[inst].op
            && let Some(axis) = at.iter().position(is_band)
        {
            let ty = &kernel[*tensor].ty;
            bytes = bytes.min(ty.dtype.size() as i64);
            depth = depth.most(formulas.length(&Sym::product(&ty.shape[axis + 1..])));
        }
    });
    (bytes, depth)
}

/// The width for all phases. `variants` are those of each.
pub fn band_width<F: Formulas>(
    formulas: &mut F,
    (problem, variants): (&Analysed, &[Variants]),
    (machine, forced): (&Machine, &Forced),
) -> F::Int {
    let mut wishes = Vec::new();
    for (phase, variants) in problem.phases.iter().zip(variants) {
        let Some(bands) = Bands::of(problem, phase) else { continue };
        let cores = cores(phase, forced, &formulas.cores());
        let wish = bands.wish(formulas, (problem, phase, variants), (machine, &cores));
        let name = format!("wish{}", wishes.len());
        wishes.push((formulas.define(&name, wish), formulas.length(&bands.len)));
    }
    let widest = wishes.iter().map(|(wish, _)| wish.clone()).reduce(|a, b| a.most(b));
    let Some(widest) = widest else { return USUAL_WIDTH.into() };
    // A phase that wants whole rows is content with any wider band. Otherwise the narrowest wish fits all.
    let narrow = |least: F::Int, (wish, len): &(F::Int, F::Int)| {
        wish.at_least(len).select(&least, least.least(wish))
    };
    let named = |least, each| formulas.define("least", narrow(least, each));
    wishes.iter().fold(widest, named)
}

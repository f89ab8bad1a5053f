//! How wide the bands are in which programs take the columns of a reduction. The launcher chooses, as a dim.

use super::prepare::LaunchDims;
use super::tile::{Formulas, Integer, UNITS_FOR_BALANCE, cores, extents, repays_joining};
use super::{Kind, Machine, Variants};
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
    /// The product of the other extents.
    pub outer: Sym,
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
        (pair[1] == width).then(|| Self { len, width, outer: Sym::product(outer) })
    }

    /// What a program takes of a row that the bands cover.
    pub fn subscript(&self, problem: &Analysed, phase: &Phase) -> Subscript {
        let counter = problem.kernel[phase.body].params[phase.extents.len() - 1];
        let start = &Sym::from(counter) * &self.width;
        let len = problem.facts.min(self.width.clone(), &self.len - &start);
        Subscript::Range { start, step: 1.into(), len }
    }

    /// Whether one band of `width` for each core keeps them all busy.
    pub fn fill<F: Formulas>(&self, formulas: &F, width: &F::Int, cores: &F::Int) -> F::Int {
        let [len, outer] = [&self.len, &self.outer].map(|each| formulas.length(each));
        let needed = width.times(cores).times(UNITS_FOR_BALANCE - 1);
        let is_one_each = cores.at_least(outer.times(len.div_up(width)));
        is_one_each.and(outer.times(len).times(UNITS_FOR_BALANCE).at_least(needed))
    }

    /// The width that suits this phase.
    fn wish<F: Formulas>(
        &self,
        formulas: &F,
        (problem, phase, variants): (&Analysed, &Phase, &Variants),
        (machine, cores): (&Machine, &F::Int),
    ) -> F::Int {
        let [len, outer] = [&self.len, &self.outer].map(|each| formulas.length(each));
        let (column, usual) = (column_bytes(formulas, problem, variants), USUAL_WIDTH);
        // A band that would stay in UB must still do so.
        let never_fits = column.times(usual).at_least(machine.ub_bytes);
        let room = F::Int::from(machine.ub_bytes / 4 * 3);
        let fits = |width: &F::Int| never_fits.most(room.at_least(column.times(width)));

        let bytes = narrowest_element(problem, phase);
        let (unit, for_each) = (machine.transfer_bytes / bytes, cores.over(outer.most(1)).most(1));
        let even = len.div_up(for_each).div_up(unit).times(unit).most(usual);
        let is_even = self.fill(formulas, &even, cores).and(fits(&even));
        let are_many = outer.at_least(cores.times(UNITS_FOR_BALANCE));
        let is_whole = are_many.most(repays_joining(machine, &len, bytes)).and(fits(&len));
        is_whole.select(len.most(usual), is_even.select(even, usual))
    }
}

/// What a resident program keeps of each column of its band.
fn column_bytes<F: Formulas>(formulas: &F, problem: &Analysed, variants: &Variants) -> F::Int {
    let resident = variants.options.iter().find(|variant| variant.kind == Kind::Resident);
    let mut bytes = F::Int::from(0);
    for schedule in resident.map(|variant| &variant.schedule).iter() {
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

fn narrowest_element(problem: &Analysed, phase: &Phase) -> i64 {
    let (kernel, mut bytes) = (problem.kernel, 4);
    kernel.walk(phase.body, &mut |inst| {
        if let Op::Load { tensor, at } | Op::Store { tensor, at, .. } = &kernel[inst].op
            && let Some(Subscript::Range { start, .. }) = at.last()
            && depends_on_width(problem, start)
        {
            bytes = bytes.min(kernel[*tensor].ty.dtype.size() as i64);
        }
    });
    bytes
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
    // It is all the same to a phase that wants whole rows.
    let agree =
        |all: F::Int, (wish, len): &(F::Int, F::Int)| all.and(wish.at_least(widest.least(len)));
    wishes.iter().fold(1.into(), agree).select(&widest, USUAL_WIDTH)
}

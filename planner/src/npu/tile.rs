//! The formulas by which a launch picks a variant and sizes it.

use super::pieces::{BYTES_FOR_EACH_WASTED, Piece, each_part, row_bytes, waste};
use super::windows::is_repaid;
use super::{
    Bands, CHUNK_UNIT, Formulas, Integer, Kind, Layout, Machine, Order, Variant, even_part,
};
use crate::{Analysed, Distribution, Forced, Phase, Policy};
use tilex_xir::sym::Sym;

/// With so many units of work for each core, the busiest has at most a tenth more than the mean.
pub(super) const UNITS_FOR_BALANCE: i64 = 10;
/// Where batches share rows, a core takes whole batches and loads those rows for its first. So it needs more of them.
pub(super) const BATCHES_FOR_SHARING: i64 = 16;
/// The most trips that add to one partial result. Rounding errors can mount with each, to 1e-5 after about 1000.
const LONGEST_CHAIN: i64 = 512;
/// The time that cores lose waiting for a smaller program would not pay for more launches.
const WORTH_A_LAUNCH: i64 = 1 << 14;
/// Shorter chunks than this spend their time on starting instructions, so the row is streamed.
const SHORTEST_CHUNK: i64 = 512;

/// What lowering a variant has shown. Its size is the rows of a batch, or the elements of a chunk.
pub struct Footprint<N> {
    /// With single buffers and with double ones: the bytes of UB at size 0, and for each unit more.
    pub bytes: [[N; 2]; 2],
    /// Rows in UB are padded to a multiple of so many elements.
    pub unit: i64,
    /// The most bytes of one copy that an element stands for.
    pub copied_bytes: i64,
    /// What a packed batch, or a group, moves in one piece.
    pub merged: Vec<Piece<N>>,
    /// The programs of a group, if the variant has groups.
    pub group: Option<N>,
}

#[derive(Debug)]
pub struct Tile<N> {
    /// What must all hold for a launch to take the variant, each with what it means if it fails.
    pub conditions: Vec<(N, &'static str)>,
    pub size: N,
    pub buffers: N,
    /// Of each program.
    pub parts: N,
    pub blocks: N,
}

struct Sizer<'a, N> {
    machine: &'a Machine,
    forced: &'a Forced,
    footprint: &'a Footprint<N>,
    /// At least 1.
    programs: N,
    cores: N,
    /// Of the largest stage, as it lies in UB.
    elements: N,
    /// How many a row has, and whether they keep all cores busy as they are.
    bands: Option<N>,
    bands_fill: N,
}

/// Whether the bound dims leave a variant a chance, so that it is worth lowering.
pub fn may_suit(variant: &Variant, machine: &Machine, forced: &Forced) -> bool {
    let widest = match (variant.kind, variant.layout, forced.npu.layout) {
        (Kind::Batched, Layout::Packed, None) => machine.transfer_bytes * BYTES_FOR_EACH_WASTED,
        (Kind::Batched, ..) => machine.widest_row(),
        _ => return true,
    };
    let mut lengths = variant.shapes().into_iter().flatten();
    lengths.all(|len| len.as_constant().is_none_or(|len| (1..=widest).contains(&len)))
}

/// The most that a phase may start, of those that the board has.
pub fn cores<N: Integer>(phase: &Phase, forced: &Forced, all: &N) -> N {
    match forced.npu.cores {
        _ if phase.is_ordered() => 1.into(),
        Some(most) => all.least(most),
        None => all.clone(),
    }
}

/// The extents of a phase, or an estimate where a scalar argument has a say in one.
pub fn extents(problem: &Analysed, phase: &Phase) -> Vec<Sym> {
    const MANY: i64 = 1 << 12;
    let estimate = |extent| Some(problem.facts.expand(extent)).filter(Sym::is_static);
    phase.extents.iter().map(|extent| estimate(extent).unwrap_or(MANY.into())).collect()
}

/// `programs` is the product of the [`extents`].
pub fn tile<F: Formulas>(
    formulas: &mut F,
    (problem, phase, variant): (&Analysed, &Phase, &Variant),
    (machine, forced): (&Machine, &Forced),
    programs: &F::Int,
    footprint: &Footprint<F::Int>,
) -> Tile<F::Int> {
    let capacity = |len: &Sym| {
        formulas.length(&problem.facts.capacity(len).expect("verified lengths are bounded"))
    };
    let (mut elements, mut lengths) = (F::Int::from(1), Vec::new());
    for shape in variant.shapes() {
        let Some((last, outer)) = shape.split_last() else { continue };
        let row = match variant.is_collapsed() {
            true => capacity(last).times(programs),
            false => capacity(last).div_up(footprint.unit).times(footprint.unit),
        };
        if !lengths.contains(&shape) {
            elements = elements.most(outer.iter().fold(row, |all, len| all.times(capacity(len))));
            lengths.push(shape);
        }
    }
    let lengths: Vec<_> = lengths.iter().map(|shape| capacity(&shape[0])).collect();
    let extents = Vec::from_iter(extents(problem, phase).iter().map(|len| formulas.length(len)));

    let cores = cores(phase, forced, &formulas.cores());
    let programs = if variant.is_collapsed() { 1.into() } else { programs.most(1) };
    let elements = formulas.define("elements", elements.least(1 << 40));
    let own = Bands::of(problem, phase);
    let fill = |bands: &Bands| bands.fill(formulas, &formulas.length(&bands.width), &cores);
    let (bands_fill, bands) =
        (own.as_ref().map_or(0.into(), fill), own.and(extents.last().cloned()));
    let sizer = Sizer { machine, forced, footprint, programs, cores, elements, bands, bands_fill };
    let mut tile = match variant.kind {
        Kind::Batched => sizer.batch(formulas, variant, &lengths, &extents),
        Kind::Resident | Kind::Streamed => sizer.chunk(formulas, variant, variant.passes(problem)),
    };
    let at_once = if variant.kind == Kind::Batched { tile.size.most(1) } else { 1.into() };
    let (together, each) =
        (footprint.group.as_ref().unwrap_or(&at_once), sizer.programs.div_up(&tile.blocks));
    for window in variant.windows.iter().filter(|window| !window.is_dense()) {
        let is_repaid = is_repaid(window, &extents, [&together.most(1), &each]);
        tile.conditions
            .push((is_repaid, "a window would spare too little, or have too much to move"));
    }
    if !variant.folds.is_empty() {
        let segments = each.div_up(at_once.times(LONGEST_CHAIN));
        formulas.define("segments", tile.parts.at_least(2).select(1, segments));
    }
    tile
}

impl<N: Integer> Sizer<'_, N> {
    /// The largest size that UB holds with so many buffers.
    fn fitting(&self, buffers: usize) -> N {
        let [fixed, each] = &self.footprint.bytes[buffers - 1];
        N::from(self.machine.ub_bytes).minus(fixed).most(0).over(each.most(1))
    }

    fn blocks(&self, units: &N, elements_each: &N) -> N {
        let worth = units.times(elements_each).least(1 << 60).div_up(self.machine.grain);
        self.cores.least(units).least(worth).most(1)
    }

    /// The largest size for the buffers chosen.
    fn choose(&self, buffers: &N, [single, double]: [&N; 2]) -> N {
        buffers.at_least(2).select(double, single)
    }

    fn batch(
        &self,
        formulas: &mut impl Formulas<Int = N>,
        variant: &Variant,
        lengths: &[N],
        extents: &[N],
    ) -> Tile<N> {
        let Self { machine, forced, programs, elements, .. } = self;
        let blocks = formulas.define("blocks", self.blocks(programs, elements));
        // A batch is whole units, of one line along a coordinate.
        let (unit, line) = match extents {
            [.., line, run] if variant.spans_runs => (run.most(1), line.times(run)),
            _ => (1.into(), extents[extents.len() - 1].clone()),
        };
        let mut each = programs.div_up(&blocks);
        if variant.order == Order::LastOutermost {
            each = each.over(BATCHES_FOR_SHARING).most(2).least(&each);
        }
        let each = formulas.define("each", each.least(line).most(1));
        // With no rows, each program is a lane of its own.
        let most = if lengths.is_empty() { machine.gather_count } else { machine.most_rows() };
        let most =
            N::from(machine.piece_bytes / self.footprint.copied_bytes).over(elements).least(most);
        let single = formulas.define("single", self.fitting(1).least(&most));
        let double = formulas.define("double", self.fitting(2).least(most));
        let overlaps =
            double.at_least(2).and(programs.div_up(&blocks).at_least(double.least(&each).plus(1)));
        let buffers = forced.npu.buffers.map_or_else(|| overlaps.plus(1), N::from);
        let buffers = formulas.define("buffers", buffers);
        let fitting = self.choose(&buffers, [&single, &double]);
        let even = || even_part(&each.div_up(&unit), fitting.over(&unit), 1).times(&unit);
        let size = forced.npu.batch.map_or_else(even, N::from);

        let mut conditions = Vec::new();
        if variant.spans_runs {
            let merged = &self.footprint.merged;
            let short = N::from(machine.efficient_copy_bytes / 8 * merged.len() as i64);
            let runs = size.least(&fitting).over(&unit);
            conditions.push((
                short.at_least(row_bytes(merged).times(&unit)),
                "a run is long enough for a copy",
            ));
            conditions.push((runs.at_least(2), "a batch would have one run"));
        }
        conditions.extend(lengths.iter().map(|len| (len.at_least(1), "a row is empty")));
        let widest = N::from(machine.widest_row());
        conditions.push((widest.at_least(elements), "a row is too long to be a repeat"));
        if variant.layout == Layout::Packed && !variant.spans_runs && forced.npu.layout.is_none() {
            conditions.push((self.repays_packing(true), "a piece for each row wastes little"));
        }
        if forced.distribution == Some(Distribution::Program) || forced.npu.batch.is_some() {
            conditions.push((fitting.at_least(1), "UB holds no row"));
        } else {
            conditions.push((fitting.at_least(2), "UB holds fewer than two rows"));
            conditions.push((each.at_least(2), "a core has one row at a time"));
        }
        let size = formulas.define("size", size);
        Tile { conditions, size, buffers, parts: 1.into(), blocks }
    }

    fn repays_packing(&self, is_batch: bool) -> N {
        let Footprint { unit, merged, .. } = self.footprint;
        let waste = |(len, piece): (&N, &Piece<N>)| {
            let waste = waste(self.machine, len, piece.bytes);
            // Whole rows that need no padding are one piece in any batch.
            let has_no_padding = len.at_least(len.div_up(*unit).times(*unit));
            if is_batch && piece.is_plain { has_no_padding.select(0, waste) } else { waste }
        };
        let wasted = each_part(merged).fold(N::from(0), |all, part| all.plus(waste(part)));
        wasted.times(BYTES_FOR_EACH_WASTED).at_least(row_bytes(merged).plus(1))
    }

    fn conditions_of_groups(&self, variant: &Variant, size: &N) -> Vec<(N, &'static str)> {
        let Machine { gather_count, piece_bytes, .. } = *self.machine;
        let all = |test: &dyn Fn(&N, i64) -> N| {
            let parts = each_part(&self.footprint.merged);
            parts.fold(N::from(1), |all, (len, piece)| all.and(test(len, piece.bytes)))
        };
        let is_one_piece =
            |len: &N, bytes| N::from(gather_count.min(piece_bytes / bytes)).at_least(len);
        let is_revisited = variant.grouped.iter().any(|each| each.is_revisited);
        let mut conditions = vec![
            (all(&|len, _| len.at_least(1)), "a row is empty"),
            match is_revisited {
                true => (all(&is_one_piece), "a row is too long for one piece"),
                false => (size.at_least(2), "a group would have one row"),
            },
        ];
        if let Some(count) = &self.bands {
            conditions.push((N::from(1).at_least(count), "a row has several bands"));
        }
        if self.forced.npu.layout.is_none() && !variant.has_strips() && !is_revisited {
            conditions.push((self.repays_packing(false), "a piece for each row wastes little"));
        }
        conditions
    }

    /// Into how many parts to cut each program, if that is allowed.
    fn parts(&self, passes: i64) -> N {
        let Self { machine, programs, cores, .. } = self;
        // A further launch, and the partial results, are repaid only by whole copies.
        let grain = if passes > 1 { machine.efficient_copy_bytes / 4 } else { 4 * machine.grain };
        let wanted = cores.times(UNITS_FOR_BALANCE).div_up(programs).least(cores);
        let wanted = self.bands_fill.select(1, wanted);
        // Where there cannot be so many, each core gets the same few.
        let most = self.elements.over(grain).least(cores).most(1);
        let units = programs.times(&most).over(cores).most(1).times(cores);
        let few = units.over(programs).least(&most);
        let is_even = few
            .times(programs)
            .times(UNITS_FOR_BALANCE)
            .at_least(units.times(UNITS_FOR_BALANCE - 1));
        let even = most.at_least(&wanted).select(wanted, is_even.select(few, &most)).most(1);
        let chosen = self
            .is_too_long(passes)
            .select(even.most(self.shortest_cut().div_up(cores).times(cores)), even);
        self.forced.npu.parts.map_or(chosen, N::from)
    }

    /// The fewest parts that keep a reduction's chains short, even with a trip of the narrowest rows.
    fn shortest_cut(&self) -> N {
        self.elements.div_up(LONGEST_CHAIN * self.machine.most_rows() * self.footprint.unit)
    }

    fn is_too_long(&self, passes: i64) -> N {
        if passes > 1 { self.shortest_cut().at_least(2) } else { 0.into() }
    }

    fn chunk(
        &self,
        formulas: &mut impl Formulas<Int = N>,
        variant: &Variant,
        passes: i64,
    ) -> Tile<N> {
        let Self { machine, forced, programs, cores, elements, .. } = self;
        let splits = variant.can_split && variant.kind == Kind::Streamed;
        let parts = if splits { self.parts(passes) } else { 1.into() };
        let parts = formulas.define("parts", parts);
        let share = formulas.define("share", elements.div_up(&parts));
        let blocks = formulas.define("blocks", self.blocks(&programs.times(&parts), &share));

        let most = (machine.piece_bytes / self.footprint.copied_bytes.max(4))
            .min(machine.repeats * machine.lanes);
        let whole = |fitting: N| fitting.least(most).over(CHUNK_UNIT).times(CHUNK_UNIT);
        let single = formulas.define("single", whole(self.fitting(1)));
        let double = formulas.define("double", whole(self.fitting(2)));
        let has_several = match variant.kind {
            Kind::Resident => programs.at_least(blocks.plus(1)),
            _ => programs
                .times(&parts)
                .div_up(&blocks)
                .times(share.div_up(double.most(1)))
                .at_least(2),
        };
        let overlaps =
            has_several.and(double.at_least(share.least(machine.efficient_copy_bytes / 8)));
        let buffers = forced.npu.buffers.map_or_else(|| overlaps.plus(1), N::from);
        let buffers = formulas.define("buffers", buffers);
        let fitting = self.choose(&buffers, [&single, &double]);
        let size = even_part(&share, fitting.most(CHUNK_UNIT), CHUNK_UNIT);
        let size = formulas.define("size", forced.npu.chunk.map_or(size, N::from));

        let group = self.footprint.group.as_ref();
        let mut conditions =
            group.map(|size| self.conditions_of_groups(variant, size)).unwrap_or_default();
        if variant.kind == Kind::Resident {
            let least = forced.npu.chunk.map_or(share.least(SHORTEST_CHUNK), N::from);
            conditions.push((fitting.at_least(least), "UB cannot hold the rows"));
            if variant.can_split && forced.materialise != Some(Policy::Snapshot) {
                // Streaming reads a row once for each sweep, so it must bring more cores than that.
                // If it reads nothing again, it need only even out programs that are long.
                let enough = variant.sweeps() + 1;
                let mut is_few = cores.at_least(programs.times(enough));
                let keeps = variant.hoisted.len() + variant.folds.len() + variant.windows.len();
                if variant.sweeps() == 1 && keeps == 0 {
                    let idle = programs.div_up(cores).times(cores).minus(programs);
                    let is_uneven = idle.times(UNITS_FOR_BALANCE - 1).at_least(programs.plus(1));
                    is_few = is_few.most(is_uneven.and(elements.at_least(WORTH_A_LAUNCH)));
                }
                let gains = self.parts(passes).at_least(enough).and(is_few);
                let splits = forced.npu.parts.map_or(gains, |parts| i64::from(parts > 1).into());
                conditions.push((
                    N::from(1).minus(splits),
                    "the rows are too few to keep the cores busy",
                ));
                let is_short = N::from(1).minus(self.is_too_long(passes));
                conditions.push((is_short, "one core would add up too many terms in turn"));
            }
        }
        Tile { conditions, size, buffers, parts, blocks }
    }
}

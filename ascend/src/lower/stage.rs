//! The loops of a stage, and what each trip computes, stores and reduces.

use super::copies::Store;
use super::memory::{Home, Memory};
use super::operand::{Frame, Lanes, Operand, Position, Spread};
use super::records::Member;
use super::reduce::{Partial, Reduction};
use super::region::Region;
use super::state::Lowering;
use super::unit::element;
use crate::describe::{Control, Elem, Expr, Statement, Tensor, int};
use tilex_abi::{DType, FaultKind};
use tilex_planner::npu::{ASCEND_910B, CHUNK_UNIT, Kind};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Site, Subscript, Value};

/// The widest frame that has several rows. It leaves room for some, and each can be a repeat.
const WIDEST_FRAME: i64 = 8 * CHUNK_UNIT;

#[derive(Clone)]
pub enum Source {
    Value(Value),
    /// One that is computed here, though a temporary is to hold it.
    Snapshot(Value),
    /// Two values, whose product is summed.
    Product([Value; 2]),
    Memory(Memory),
    /// What lies along the last axis from this element on.
    Rows(Memory, Vec<Position>),
    /// A value, joined with the partial results that lie there.
    Joined(Value, Reduction, Memory),
}

pub struct Write<'a> {
    pub from: Source,
    pub to: Memory,
    /// With none, all of it.
    pub at: Option<&'a [Subscript]>,
    /// Whether its rows end where those of the destination do.
    pub fills_rows: bool,
    pub part: Option<Member<'a>>,
}

impl Write<'_> {
    pub fn whole(from: Source, to: Memory) -> Self {
        Self { from, to, at: None, fills_rows: true, part: None }
    }
}

/// A stage, or something that runs like one.
#[derive(Default)]
pub struct Work<'a> {
    /// Each axis's first position and its end.
    pub ranges: Vec<[Expr; 2]>,
    /// The most that the last axis can hold.
    pub capacity: Option<Expr>,
    pub writes: Vec<Write<'a>>,
    /// All are along `axis`. The second source, if there is one, has the positions.
    pub reductions: Vec<(Reduction, Vec<Source>)>,
    pub axis: usize,
    /// A tile in which a zero is a fault.
    pub divisor: Option<(Value, Site)>,
    /// Whether its trips are to overlap.
    pub alternates: bool,
    /// The tensors of which no two trips touch the same element.
    pub apart: Vec<Tensor>,
}

/// Takes the results of a stage's reductions, with their positions and their spread.
pub type Deliver<'d, 'a> = dyn FnMut(&mut Lowering<'a>, Vec<Partial>, &[Position], Spread) + 'd;

impl<'a> Lowering<'a> {
    pub fn run(&mut self, work: &Work<'a>, deliver: &mut Deliver<'_, 'a>) {
        let outer = self.unit.frame.clone();
        self.longest_row = work.capacity.clone().unwrap_or(int(0));
        match &work.ranges[..] {
            [] => drop(self.trip(work, &[], Spread::Column)),
            // The rows of a batch are whole, and never empty.
            [[_, len]] if self.is_batched() => {
                self.unit.frame = self.batch_frame(len);
                let new =
                    self.trip(work, &[Position::lanes_from(int(0))], self.unit.frame.spread());
                let each = work.reductions.iter().zip(&new);
                let totals = each.map(|((it, _), new)| self.unit.across_lanes(it, new)).collect();
                deliver(self, totals, &[], Spread::Column);
            }
            _ => self.nest(work, &mut Vec::new(), deliver),
        }
        self.unit.frame = outer;
    }

    /// The present batch, with rows of `len`.
    pub fn batch_frame(&self, len: &Expr) -> Frame {
        let (pitch, padded) = match len.round_up(self.row_unit) {
            padded if self.is_packed() && self.unit.frame.has_rows() => (len.clone(), Some(padded)),
            padded => (padded, None),
        };
        Frame { lanes: len.clone(), pitch, padded, ..self.unit.frame.clone() }
    }

    /// The axis that gives a frame its rows.
    fn row_axis(work: &Work) -> Option<usize> {
        let last = work.ranges.len() - 1;
        if work.reductions.is_empty() || work.axis == last {
            last.checked_sub(1)
        } else {
            Some(work.axis)
        }
    }

    /// A plain loop for each axis that the frame does not cover.
    fn nest(&mut self, work: &Work<'a>, index: &mut Vec<Position>, deliver: &mut Deliver<'_, 'a>) {
        let axis = index.len();
        if axis + 1 == work.ranges.len() {
            index.push(0.into());
            return self.frames(work, index, deliver);
        }
        let mut inner = |this: &mut Self, position: Position| {
            index.push(position);
            this.nest(work, index, deliver);
        };
        if Some(axis) == Self::row_axis(work) {
            return inner(self, 0.into());
        }
        let ([start, end], name) = (&work.ranges[axis], self.unit.name("i"));
        self.steps(&name, [start, end, &int(1)], |this, i| inner(this, i.clone().into()));
        self.unit.k.may_be_empty();
    }

    fn frames(&mut self, work: &Work<'a>, index: &mut [Position], deliver: &mut Deliver<'_, 'a>) {
        let (last, size) = (index.len() - 1, self.fields.size.clone());
        let Some(row_axis) = Self::row_axis(work) else {
            self.unit.frame = Frame::single();
            return self.along_lanes(work, index, &size, deliver);
        };
        let widest =
            work.capacity.as_ref().expect("it has an axis").most(1).round_up(self.row_unit);
        let pitch = &widest.least(size.least(WIDEST_FRAME));
        let most_rows = &(&size / pitch).least(ASCEND_910B.most_rows());
        self.unit.frame = Frame { pitch: pitch.clone(), ..Frame::single() };
        if work.reductions.is_empty() || work.axis == last {
            return self.tiles(work, row_axis, most_rows, |this, first, rows| {
                (this.unit.frame.rows, index[row_axis]) = (rows, Position::rows_from(first));
                this.along_lanes(work, index, pitch, deliver);
            });
        }
        // Each lane of a block has its own partial result, and the block is folded at the end.
        self.tiles(work, last, pitch, |this, start, lanes| {
            index[last] = Position::lanes_from(start.clone());
            let [first, end] = &work.ranges[row_axis];
            let rows = this.unit.define(Elem::I64, most_rows.least((end - first).most(1)));
            let whole = Frame { rows, lanes, pitch: pitch.clone(), padded: None, start };
            this.unit.frame = whole.clone();
            let totals = this.accumulators(work, Spread::Block);
            this.tiles(work, row_axis, most_rows, |this, first, rows| {
                (this.unit.frame.rows, index[row_axis]) = (rows, Position::rows_from(first));
                let new = this.trip(work, index, Spread::Block);
                for (((reduction, _), total), new) in work.reductions.iter().zip(&totals).zip(&new)
                {
                    this.unit.accumulate(reduction, total, new, false);
                }
            });
            this.alternate_if(work.alternates);
            let fold = |((reduction, _), total): (&(Reduction, _), &Vec<Lanes>)| {
                this.unit.frame = whole.clone();
                this.unit.across_rows(reduction, total)
            };
            let results = work.reductions.iter().zip(&totals).map(fold).collect();
            deliver(
                this,
                results,
                &[&index[..row_axis], &index[row_axis + 1..]].concat(),
                Spread::Row,
            );
        });
    }

    /// Runs the present rows from end to end, `step` lanes at a time.
    fn along_lanes(
        &mut self,
        work: &Work<'a>,
        index: &mut [Position],
        step: &Expr,
        deliver: &mut Deliver<'_, 'a>,
    ) {
        let (last, totals, outer) =
            (index.len() - 1, self.accumulators(work, Spread::Column), self.unit.frame.clone());
        self.tiles(work, last, step, |this, start, lanes| {
            index[last] = Position::lanes_from(start.clone());
            this.unit.frame = Frame { start, lanes, ..outer.clone() };
            let new = this.trip(work, index, this.unit.frame.spread());
            for (((reduction, _), total), new) in work.reductions.iter().zip(&totals).zip(&new) {
                let column = this.unit.across_lanes(reduction, new);
                this.unit.accumulate(reduction, total, &column, false);
            }
        });
        self.alternate_if(work.alternates);
        self.unit.frame = outer;
        let results =
            totals.into_iter().map(|total| total.into_iter().map(Operand::from).collect());
        deliver(self, results.collect(), &index[..last], Spread::Column);
    }

    fn accumulators(&mut self, work: &Work<'a>, spread: Spread) -> Vec<Vec<Lanes>> {
        work.reductions
            .iter()
            .map(|(reduction, _)| self.unit.accumulator(reduction, spread))
            .collect()
    }

    /// Cuts an axis into tiles, and gives each one's start and length.
    fn tiles(
        &mut self,
        work: &Work<'a>,
        axis: usize,
        step: &Expr,
        build: impl FnOnce(&mut Self, Expr, Expr),
    ) {
        let ([start, end], names) =
            (&work.ranges[axis], ["i", "n"].map(|stem| self.unit.name(stem)));
        self.chunks([&names[0], &names[1]], [start, end, step], |this, first, len| {
            build(this, first.clone(), len.clone());
        });
        self.unit.k.may_be_empty();
    }

    fn alternate_if(&mut self, is_wanted: bool) {
        if is_wanted && self.variant.kind == Kind::Streamed {
            self.unit.k.alternate();
        }
    }

    /// Reads everything, then writes. Gives what each reduction is to take in.
    fn trip(&mut self, work: &Work<'a>, index: &[Position], spread: Spread) -> Vec<Partial> {
        self.computed.clear();
        self.copies.begin_trip();
        if !work.apart.is_empty() {
            self.unit.k.push(Statement::Apart(work.apart.clone()));
        }
        if let Some((divisor, site)) = work.divisor {
            self.check_divisor(work, (divisor, site), index, spread);
        }
        let mut values: Vec<_> =
            work.writes.iter().map(|it| self.source(&it.from, index)).collect();
        let take = |(reduction, sources): &(Reduction, Vec<Source>)| {
            let mut new: Partial =
                sources.iter().map(|source| self.source(source, index)).collect();
            if reduction.has_position() && new.len() == 1 {
                new.push(index[work.axis].clone().into());
            }
            new
        };
        let mut new: Vec<Partial> = work.reductions.iter().map(take).collect();
        for operand in values.iter_mut().chain(new.iter_mut().flatten()) {
            self.detach(work, operand);
        }

        let mut stores = Vec::new();
        let mut local = Vec::new();
        for (write, value) in work.writes.iter().zip(values) {
            let index =
                write.at.map_or_else(|| index.to_vec(), |at| self.place(&write.to, at, index));
            match &write.to.home {
                Home::Local(view) => local.push((write, view, index, value)),
                Home::Global { .. } => {
                    let lanes = self.stored(&write.to, &value, spread);
                    match write.part.and_then(|part| self.frame_records(part, &write.to, &index)) {
                        Some(records) => self.copies.store_part(&mut self.unit, &records, &lanes),
                        None => {
                            stores.push(Store { region: Region::new(&write.to, &index), lanes })
                        }
                    }
                }
            }
        }
        self.copies.store_all(&mut self.unit, &stores);
        for (write, view, index, value) in local {
            self.unit.write_local((&write.to, view, &index), (&value, spread), write.fills_rows);
        }
        new
    }

    fn source(&mut self, source: &Source, index: &[Position]) -> Operand {
        match source {
            Source::Value(value) => self.value(*value, index),
            Source::Snapshot(value) => {
                let operand = self.compute(*value, index);
                self.computed.entry(*value).or_default().push((index.to_vec(), operand.clone()));
                operand
            }
            Source::Product(factors) => {
                let factors = factors.map(|factor| self.value(factor, index));
                self.unit.map(Elementwise::Mul, DType::F32, &factors.each_ref())
            }
            Source::Memory(memory) => self.read(memory, index, &[0]),
            Source::Rows(memory, corner) => {
                let (last, outer) = corner.split_last().expect("it has rows");
                self.read(memory, &[outer, &[last.plus(&index[0])]].concat(), &[0])
            }
            Source::Joined(value, reduction, memory) => {
                let (new, old) = (self.value(*value, index), self.so_far(reduction, memory, index));
                self.unit.map(reduction.operation(), DType::F32, &[&old, &new])
            }
        }
    }

    /// Copies an operand that lies in a temporary which the trip is about to overwrite.
    fn detach(&mut self, work: &Work<'a>, operand: &mut Operand) {
        let Operand::Vector(lanes) = operand else { return };
        let overwrites = |write: &Write| matches!(&write.to.home, Home::Local(it) if it.buffer == lanes.view.buffer);
        if work.writes.iter().any(overwrites) {
            let copy = self.unit.register(lanes.view.elem, lanes.spread);
            self.unit.assign(&copy, operand);
            *operand = copy.into();
        }
    }

    /// A value as a tensor holds it.
    pub fn stored(&mut self, to: &Memory, value: &Operand, spread: Spread) -> Lanes {
        if to.dtype != DType::Bool {
            return self.unit.lanes(value, to.elem(), spread);
        }
        let floats = self.unit.lanes(value, Elem::F32, spread);
        self.unit.converted(&floats, to.elem())
    }

    fn check_divisor(
        &mut self,
        work: &Work<'a>,
        (tile, site): (Value, Site),
        index: &[Position],
        spread: Spread,
    ) {
        let divisor = self.value(tile, index);
        let flatten =
            |flat: Position, (at, [_, len]): (&Position, &[Expr; 2])| flat.times(len).plus(at);
        let position = index.iter().zip(&work.ranges).fold(0.into(), flatten);
        self.require(spread, (FaultKind::ZeroDivisor, site), |frame, at| {
            (
                element(frame, &divisor, DType::I64, at).differs(0),
                [int(0), int(0), position.at(frame, at)],
            )
        });
    }
}

//! Copies between GM and a frame's registers.
//!
//! A copy moves only runs of neighbours. So `x[0::2]` and `x[1::2]` come in as one span that is taken
//! apart in UB, and go out as one that is woven there. Anything else goes element by element.
//!
//! A [packed](super::packed) batch moves as one piece if it has whole rows, or [records](super::records). Its other
//! copies go through padded rows.

use super::operand::{Lanes, Operand, Position, Spread};
use super::records::Unfinished;
use super::region::Region;
use super::unit::{Unit, scalar_elem, widened};
use crate::describe::{Control, Elem, Expr, Node, Pieces, Tensor, Vector, View, int};
use tilex_abi::DType;
use tilex_planner::npu::Piece;

/// What the copies of a kernel share.
#[derive(Default)]
pub struct Copies {
    /// For each row of a packed batch or a group: the pieces that it would otherwise be.
    pub merged: Vec<Piece<Expr>>,
    /// Those that this trip has loaded, by where they start and how many siblings they reach.
    spans: Vec<((Tensor, Position, i64), View)>,
    /// The records that are in UB for their parts to be taken, and those that wait for parts. A batch has no
    /// branch, so they stay for all its steps.
    pub(super) whole: Vec<(Region, View)>,
    pub(super) unfinished: Vec<Unfinished>,
}

pub struct Store {
    pub region: Region,
    /// With the tensor's type, and the frame's whole spread.
    pub lanes: Lanes,
}

impl Copies {
    pub fn begin_trip(&mut self) {
        self.spans.clear();
    }

    /// `siblings` are the shifts from this region of those that the trip reads with the same step.
    pub fn load(
        &mut self,
        unit: &mut Unit,
        region: &Region,
        dtype: DType,
        siblings: &[i64],
    ) -> Operand {
        let (&Region { tensor, elem, is_constant, .. }, spread) = (region, region.at.spread());
        if spread == Spread::Uniform {
            let element = if is_constant {
                Node::Global(region.first()).into()
            } else {
                let staged = unit.buffer(elem, &int(0));
                unit.k.load(&staged, region.first(), Pieces::one(1));
                staged.get(0)
            };
            let value = unit.define(scalar_elem(dtype), widened(element, elem, dtype));
            return Operand::Scalar(value, scalar_elem(dtype));
        }
        // Another core may be writing what lies between the elements.
        let is_own = |step: &i64| is_constant || siblings.len() as i64 == step.abs();
        let lanes = if let Some((flat, steps)) = region.mirrored(&unit.frame) {
            let staged = unit.register(elem, spread).view;
            self.flat(unit, true, &flat, &staged);
            unit.mirrored(&staged, steps)
        } else if region.at.step(spread) == Some(1) {
            self.load_dense(unit, region, |unit| unit.register(elem, spread))
        } else if let Some(step) = region.gathered_step(spread).filter(is_own) {
            unit.made_padded(spread, |unit| self.pick_from_span(unit, region, step, siblings))
        } else if is_constant {
            unit.by_scalars(elem, spread, |frame, at| {
                Node::Global(tensor.at(elem, region.at.at(frame, at))).into()
            })
        } else {
            let to = unit.register(elem, spread);
            unit.copy_elements(true, region, &to);
            to
        };
        match dtype {
            DType::Bool => {
                unit.arithmetic(Vector::Min, Elem::F32, [&lanes.into(), &Operand::float(1.0)])
            }
            _ => lanes.into(),
        }
    }

    /// Loads neighbours, by way of the register that `to` gives.
    fn load_dense(
        &mut self,
        unit: &mut Unit,
        region: &Region,
        to: impl FnOnce(&mut Unit) -> Lanes,
    ) -> Lanes {
        if unit.frame.is_packed() && region.is_flat(&unit.frame.lanes) {
            let to = to(unit);
            self.flat(unit, true, region, &to.view);
            return to;
        }
        unit.made_padded(region.at.spread(), |unit| {
            let to = to(unit);
            unit.copy_dense(true, region, &to);
            to
        })
    }

    /// Loads neighbours, unless this load has brought them before. It keeps `room` elements, which is a whole row
    /// or a whole batch.
    pub fn load_kept(&mut self, unit: &mut Unit, region: &Region, room: &Expr) -> Operand {
        let spread = region.at.spread();
        let lanes = |view: &View| Lanes { view: view.clone(), spread, is_mask: false };
        let place = (region.at.first(), unit.frame.count(spread));
        let view = keep(unit, (region.elem, room), place, |unit, view| {
            let loaded = self.load_dense(unit, region, |_| lanes(view));
            unit.assign(&lanes(view), &loaded.into());
        });
        lanes(&view).into()
    }

    /// In order. Neighbours that together fill their span go as one.
    pub fn store_all(&mut self, unit: &mut Unit, mut stores: &[Store]) {
        while let [first, ..] = stores {
            let (region, spread) = (&first.region, first.lanes.spread);
            let mut taken = 1;
            if unit.frame.is_packed() && region.is_flat(&unit.frame.lanes) {
                self.flat(unit, false, region, &first.lanes.view);
            } else if let Some((flat, steps)) = region.mirrored(&unit.frame) {
                let turned = unit.mirrored(&first.lanes.view, steps);
                self.flat(unit, false, &flat, &turned.view);
            } else if let Some((lowest, parts)) = span_of(stores) {
                unit.with_padding(&parts, |unit, parts| {
                    let (woven, step) = (unit.woven(parts), parts.len() as i64);
                    unit.copy_runs(
                        false,
                        lowest,
                        (&woven, spread),
                        (&unit.frame.lanes * step, step),
                    );
                });
                taken = parts.len();
            } else if spread == Spread::Column && !unit.frame.has_rows()
                || region.at.step(spread) == Some(1)
            {
                unit.with_padding(&[&first.lanes], |unit, all| {
                    unit.copy_dense(false, region, &all[0])
                });
            } else if region.gathered_step(spread) == Some(-1) {
                unit.with_padding(&[&first.lanes], |unit, all| {
                    let reversed = unit.every((&all[0].view, 1), spread, [-1, 0]);
                    unit.copy_dense(false, &region.reversed(&unit.frame.lanes), &reversed);
                });
            } else {
                unit.copy_elements(false, region, &first.lanes);
            }
            stores = &stores[taken..];
        }
    }

    /// Moves a packed batch as one piece.
    fn flat(&mut self, unit: &mut Unit, is_load: bool, rows: &Region, local: &View) {
        let (parts, bytes) = (vec![unit.frame.lanes.clone()], rows.elem.size());
        self.merged.push(Piece { parts, bytes, is_plain: !rows.is_mirrored });
        // A `Gather` takes as many elements as a piece has floats.
        let copied = if rows.is_mirrored { Elem::F32.size() } else { bytes };
        unit.copied_bytes = unit.copied_bytes.max(copied);
        unit.k.transfer(is_load, local, rows.first(), Pieces::one(unit.frame.count(Spread::Block)));
    }

    fn span(&self, key: &(Tensor, Position, i64)) -> Option<View> {
        self.spans.iter().find(|(its, _)| its == key).map(|(_, span)| span.clone())
    }

    fn pick_from_span(
        &mut self,
        unit: &mut Unit,
        region: &Region,
        step: i64,
        siblings: &[i64],
    ) -> Lanes {
        let (spread, reach) = (region.at.spread(), (&unit.frame.lanes - 1) * step.abs());
        let [lowest, highest] =
            [i64::min, i64::max].map(|end| siblings.iter().copied().fold(0, end));
        let start = region.shifted(lowest).shifted(if step < 0 { int(0) - &reach } else { int(0) });
        let key = (start.tensor, start.at.clone(), highest - lowest + 1);
        let span = self.span(&key).unwrap_or_else(|| {
            let own =
                if spread == Spread::Row { &unit.capacities.row } else { &unit.capacities.block };
            let span = unit.buffer(region.elem, &(own * step.abs()));
            unit.copy_runs(
                true,
                &start,
                (&span, spread),
                (reach + (highest - lowest + 1), step.abs()),
            );
            self.spans.push((key, span.clone()));
            span
        });
        unit.every((&span, step.abs()), spread, [step, -lowest])
    }
}

/// The frame's place in a buffer that outlasts the program. `load` fills it with `count` elements from the `first` of a
/// tensor, unless it has done so before.
pub(super) fn keep(
    unit: &mut Unit,
    (elem, room): (Elem, &Expr),
    (first, count): (Expr, Expr),
    load: impl FnOnce(&mut Unit, &View),
) -> View {
    let ([held, held_end], view) = unit.at_start(|unit| {
        let held = ["held", "heldEnd"].map(|stem| {
            let name = unit.name(stem);
            unit.k.variable(&name, 0)
        });
        (held, unit.buffer(elem, room))
    });
    // The chunks of a row come in order.
    let start = &unit.frame.start;
    let (row, end) = (first - start, start + count);
    let view = view.from(start);
    unit.when(held.differs(&row).or(held_end.less(&end)), |unit| {
        load(unit, &view);
        unit.k.assign(&held, row);
        unit.k.assign(&held_end, end);
    });
    view
}

/// The first stores from the lowest up, if they take turns to fill a span.
fn span_of(stores: &[Store]) -> Option<(&Region, Vec<&Lanes>)> {
    let step = stores[0].region.gathered_step(stores[0].lanes.spread)?;
    let group = stores.get(..usize::try_from(step).ok()?)?;
    let lowest = &group.iter().min_by_key(|each| each.region.at.constant)?.region;
    let at = |shift| {
        Some(&group.iter().find(|each| each.region.shift_from(lowest) == Some(shift))?.lanes)
    };
    Some((lowest, (0..step).map(at).collect::<Option<_>>()?))
}

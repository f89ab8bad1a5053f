//! Run-time checks, and the masks that say which programs still take part.
//!
//! When one program of a packet fails, it and those after it stop. Those before it run on, since
//! one of them may fail later in the text and yet earlier in logical order.

use super::Lowering;
use super::position::{Position, Trip};
use crate::packet::{Builder, Emit, Stmt, Ty, Val, Var};
use std::mem::offset_of;
use tilex_abi::{DType, Fault, Scalar};
use tilex_planner::{Packet, Phase, Problem};
use tilex_xir::analysis::User;
use tilex_xir::ir::{Check, Inst, Op};
use tilex_xir::sym::Sym;

#[derive(Default)]
pub struct Masks {
    /// The programs on this path. `None` is all of them.
    pub path: Option<Val>,
    /// Those of them that have not stopped, as of the current step.
    pub active: Option<Val>,
    /// Present if programs can fail apart: how many lanes have not stopped.
    living_lanes: Option<Var>,
}

impl Masks {
    pub fn new(b: &mut Builder, problem: &Problem, phase: &Phase, packet: Packet) -> Self {
        let kernel = problem.kernel;
        let mut fail_apart = false;
        kernel.walk(phase.body, &mut |inst| {
            let differs = match &kernel[inst].op {
                Op::Check(Check::Index { index, size, .. }) => {
                    phase.varying.value(*index) || phase.varying.sym(size)
                }
                op @ Op::Check(_) => op
                    .uses()
                    .into_iter()
                    .any(|used| phase.varying.value(used) || !kernel.ty(used).is_scalar()),
                _ => return,
            };
            fail_apart |= differs
                || problem
                    .uses
                    .enclosing(User::Inst(inst))
                    .any(|(_, owner)| phase.varying.diverges(&kernel[owner].op));
        });
        let all = b.constant(Scalar::int(DType::I32, packet.width as i64));
        Self {
            living_lanes: (fail_apart && packet.programs() > 1).then(|| b.variable(all)),
            ..Self::default()
        }
    }
}

impl Lowering<'_> {
    /// Brings [`Masks::active`] up to date.
    pub(super) fn refresh_active(&mut self) {
        let b = &mut self.b;
        let living = self.masks.living_lanes.map(|living| {
            let (lanes, living) =
                (b.sequence(DType::I32, self.packet.width, |lane| lane), b.get(living));
            b.lt(lanes, living)
        });
        self.masks.active = self.masks.path.into_iter().chain(living).reduce(|a, c| b.and(a, c));
    }

    /// `condition` in the lanes that take part.
    pub(super) fn where_active(&mut self, condition: Val) -> Val {
        self.masks.active.map_or(condition, |active| self.b.and(active, condition))
    }

    pub(super) fn return_if_failed(&mut self) {
        let Some(living) = self.masks.living_lanes else { return };
        let living = self.b.get(living);
        let failed = self.b.lt(living, self.packet.width as i64);
        self.unlikely(failed, Self::return_recorded);
    }

    fn return_recorded(&mut self) {
        let field = self.b.offset(self.storage.fault, offset_of!(Fault, kind) as i64, 1);
        let kind = self.b.load(field, Ty::I32);
        self.b.push(Stmt::Return(Some(kind)));
    }

    pub(super) fn check_scalars(&mut self, inst: Inst, check: &Check) {
        let (b, frame) = (&mut self.b, &self.frame);
        let zero = b.int(0);
        let (fails, details) = match check {
            Check::Index { index, size, position } => {
                let (index, size) = (frame.scalars[index], frame.sym(b, size));
                let least = b.sub(0, size);
                let (low, high) = (b.lt(index, least), b.le(size, index));
                (b.or(low, high), [index, size, frame.sym(b, position)])
            }
            Check::Divisor(divisor) => (b.eq(frame.scalars[divisor], 0), [zero; 3]),
            Check::NonEmpty(sym) | Check::Step(sym) => {
                let value = frame.sym(b, sym);
                (b.eq(value, 0), [zero; 3])
            }
            Check::SameLength(first, second) => {
                let (first, second) = (frame.sym(b, first), frame.sym(b, second));
                (b.ne(first, second), [first, second, zero])
            }
            Check::Holds { condition, details, .. } => {
                (b.not(frame.scalars[condition]), details.each_ref().map(|sym| frame.sym(b, sym)))
            }
            Check::Indices(_) | Check::Counts { .. } | Check::Fits { .. } => {
                unreachable!("{check:?} is gone once a kernel is in phases")
            }
        };
        self.fail_where(inst, fails, |_| details);
    }

    pub(super) fn check_divisors(
        &mut self,
        inst: Inst,
        divisors: Val,
        shape: &[Sym],
        index: &[Position],
        trip: Trip,
    ) {
        let is_zero = self.b.eq(divisors, 0);
        let fails = self.tail_mask(trip).map_or(is_zero, |tail| self.b.and(tail, is_zero));
        self.fail_where(inst, fails, |this| {
            let (zero, strides) = (this.b.int(0), this.frame.dense_strides(&mut this.b, shape, 1));
            let flat = this.total(&index.iter().copied().zip(strides).collect());
            [zero, zero, this.by_lane(flat, 0, Trip::SINGLE)]
        });
    }

    /// Records the first lane in which `fails` holds. `details` are its value, limit and position.
    fn fail_where(&mut self, inst: Inst, fails: Val, details: impl FnOnce(&mut Self) -> [Val; 3]) {
        let (site, Op::Check(check)) = (self.kernel[inst].site, &self.kernel[inst].op) else {
            unreachable!("a check")
        };
        let fails = self.where_active(fails);
        let any = self.b.any(fails);
        self.unlikely(any, |this| {
            let (lane, details) = (this.first_lane(fails), details(this));
            let header = [
                (offset_of!(Fault, kind), check.fault() as i64),
                (offset_of!(Fault, line), site.line.into()),
                (offset_of!(Fault, column), site.column.into()),
            ];
            let mut fields: Vec<_> = header
                .map(|(field, value)| (field, this.b.constant(Scalar::int(DType::I32, value))))
                .into();
            for (field, val) in
                [offset_of!(Fault, value), offset_of!(Fault, limit), offset_of!(Fault, position)]
                    .into_iter()
                    .zip(details)
            {
                fields.push((field, this.pick(val, lane)));
            }
            for (field, val) in fields {
                let pointer = this.b.offset(this.storage.fault, field as i64, 1);
                this.b.store(pointer, val);
            }
            let Some(living) = this.masks.living_lanes else { return this.return_recorded() };
            let before = this.b.and(lane, -(this.packet.local_lanes as i64));
            let (before, is_first) = (this.b.convert(before, DType::I32), this.b.eq(before, 0));
            this.b.set(living, before);
            this.when(is_first, Self::return_recorded);
        });
    }

    /// The number of the lowest lane that is set in `mask`, which has one.
    fn first_lane(&mut self, mask: Val) -> Val {
        let b = &mut self.b;
        let zero = b.int(0);
        if b.lanes(mask) == 1 {
            return zero;
        }
        let (bits, lane) = (b.mask_bits(mask), b.variable(zero));
        let bits = b.convert(bits, DType::I64);
        b.repeat(|b| {
            let current = b.get(lane);
            let shifted = b.shr(bits, current);
            let bit = b.and(shifted, 1);
            let missing = b.sub(1, bit);
            let next = b.add(current, missing);
            b.set(lane, next);
            b.eq(bit, 0)
        });
        b.get(lane)
    }

    /// A lane of an `i64` value, chosen at run time.
    fn pick(&mut self, val: Val, lane: Val) -> Val {
        let (ty, spilled) = (self.b.ty(val), self.storage.spilled);
        if ty.lanes() == 1 {
            return val;
        }
        let memory = self.storage.spill(&mut self.b, ty.bytes());
        self.storage.spilled = spilled;
        self.b.store(memory, val);
        let pointer = self.b.offset(memory, lane, size_of::<i64>());
        self.b.load(pointer, Ty::I64)
    }
}

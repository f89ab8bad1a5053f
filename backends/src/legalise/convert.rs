//! Conversions of vectors, in steps that at most double or halve the size of a lane.

use super::shuffle::Pick;
use super::split::{Parts, Splitter};
use crate::packet::Val;
use tilex_abi::DType::{self, Bool, F32, F64, I32, I64, U32, U64};
use tilex_xir::basic::Prim;

impl Splitter<'_> {
    /// `None` if the target lacks one of the steps.
    pub fn convert(&mut self, val: Val, to: DType) -> Option<Parts> {
        let from = self.dtype(val);
        if from == Bool {
            let bits = DType::signed(to.size());
            let mask = self.parts(val, bits);
            let ones = self.map(mask, bits, |this, x| this.instruction(Prim::Neg, &[x], bits));
            return self.converted(ones, to);
        }
        let parts = self.parts(val, from);
        self.converted(parts, to)
    }

    fn converted(&mut self, parts: Parts, to: DType) -> Option<Parts> {
        let parts = match (parts.dtype, to) {
            (from, _) if from == to || from.is_integer() && to.is_integer() => {
                return Some(self.resize(parts, to));
            }
            // Through `f64` it would round twice.
            (I64, F32) => return None,
            // The vector conversions take their operands as signed.
            (U32 | U64, _) => return None,
            (F32, I64) => self.converted(parts, F64)?,
            (from, _) if from.is_integer() && from != I64 => self.resize(parts, I32),
            _ => parts,
        };
        let prim = Prim::Convert(to);
        if !(self.abilities.has_vector_form)(prim, parts.dtype) {
            return None;
        }
        if to.size() > parts.dtype.size() {
            return Some(self.double(parts, to));
        }
        let filled = self.register(parts.dtype).lanes();
        let Parts { lanes, registers, .. } =
            self.map(parts, to, |this, x| this.instruction(prim, &[x], to));
        Some(self.gather(to, (0..lanes).map(|lane| (registers[lane / filled], lane % filled))))
    }

    /// Integers, or a mask, in lanes of another size. They wrap.
    pub fn resize(&mut self, parts: Parts, to: DType) -> Parts {
        let size = parts.dtype.size();
        let nearer = if parts.dtype == to {
            return parts;
        } else if size == to.size() {
            self.map(parts, to, |this, x| this.bitcast(x, to))
        } else if size < to.size() {
            self.double(parts, DType::signed(2 * size))
        } else {
            let half = DType::signed(size / 2);
            let halves = self.map(parts, half, |this, x| this.bitcast(x, half));
            let low: Vec<Pick> =
                (0..halves.lanes).map(|lane| self.locate(&halves, 2 * lane)).collect();
            self.gather(half, low.into_iter())
        };
        self.resize(nearer, to)
    }

    /// Converts to a dtype of twice the size, bringing each upper half down first.
    fn double(&mut self, parts: Parts, to: DType) -> Parts {
        let each = self.register(to).lanes();
        let registers = (0..parts.lanes).step_by(each).map(|first| {
            let (register, start) = self.locate(&parts, first);
            let low = self.gather(parts.dtype, (start..start + each).map(|lane| (register, lane)));
            self.instruction(Prim::Convert(to), &low.registers, to)
        });
        Parts { dtype: to, lanes: parts.lanes, registers: registers.collect() }
    }
}

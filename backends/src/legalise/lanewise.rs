//! Basic operations on vectors, and what is read out of masks.

use super::split::{Parts, Registers, Splitter};
use crate::packet::{Expr, Ty, Val};
use smallvec::SmallVec;
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::Prim;

impl Splitter<'_> {
    pub fn lanewise(&mut self, prim: Prim, args: &[Val], ty: Ty) -> Parts {
        let last = args[args.len() - 1];
        let is_mask = self.dtype(last) == DType::Bool;
        let dtype =
            self.common_dtype(if prim == Prim::Select && !is_mask { &args[1..] } else { args });
        let has_form = (self.abilities.has_vector_form)(prim, dtype);
        match prim {
            Prim::Select => self.select(args, dtype),
            Prim::Convert(to) => match self.convert(last, to) {
                Some(parts) => parts,
                None => self.lane_by_lane(prim, args, ty),
            },
            Prim::Shl | Prim::Shr | Prim::ShrLogical => match self.uniform(last) {
                Some(amount) if has_form => {
                    let parts = self.parts(args[0], dtype);
                    self.map(parts, dtype, |this, x| this.instruction(prim, &[x, amount], dtype))
                }
                _ => self.lane_by_lane(prim, args, ty),
            },
            _ if !has_form => self.lane_by_lane(prim, args, ty),
            _ => {
                let operands: SmallVec<[Parts; 3]> =
                    args.iter().map(|&arg| self.parts(arg, dtype)).collect();
                let result = if ty.dtype() == DType::Bool {
                    DType::signed(dtype.size())
                } else {
                    ty.dtype()
                };
                self.zip(prim, &operands, result)
            }
        }
    }

    pub fn map(
        &mut self,
        parts: Parts,
        dtype: DType,
        each: impl Fn(&mut Self, Val) -> Val,
    ) -> Parts {
        let registers = parts.registers.iter().map(|&register| each(self, register)).collect();
        Parts { dtype, lanes: parts.lanes, registers }
    }

    /// One instruction for each register of the operands.
    fn zip(&mut self, prim: Prim, operands: &[Parts], dtype: DType) -> Parts {
        let registers = (0..operands[0].registers.len()).map(|index| {
            let args: Registers = operands.iter().map(|parts| parts.registers[index]).collect();
            self.instruction(prim, &args, dtype)
        });
        Parts { dtype, lanes: operands[0].lanes, registers: registers.collect() }
    }

    /// Leaves out a register's spare lanes, which might divide by zero.
    fn lane_by_lane(&mut self, prim: Prim, args: &[Val], ty: Ty) -> Parts {
        let scalars = (0..ty.lanes()).map(|lane| {
            let args: Registers = args.iter().map(|&arg| self.lane(arg, lane)).collect();
            self.b.apply(prim, &args)
        });
        let scalars: Vec<Val> = scalars.collect();
        self.assemble(&scalars)
    }

    fn constant(&self, val: Val) -> Option<Scalar> {
        self.b.as_constant(self.uniform(val)?)
    }

    fn select(&mut self, args: &[Val], dtype: DType) -> Parts {
        let bits = DType::signed(dtype.size());
        let mask = self.parts(args[0], bits);
        let is = |val: Val, pattern: i64| self.constant(val) == Some(Scalar::int(dtype, pattern));
        let chosen = match (is(args[1], -1), is(args[2], 0)) {
            (true, true) => mask,
            (false, true) => {
                let then = self.parts(args[1], dtype);
                let then = self.map(then, bits, |this, x| this.bitcast(x, bits));
                self.zip(Prim::And, &[mask, then], bits)
            }
            _ => {
                let operands = [mask, self.parts(args[1], dtype), self.parts(args[2], dtype)];
                return self.zip(Prim::Select, &operands, dtype);
            }
        };
        self.map(chosen, dtype, |this, x| this.bitcast(x, dtype))
    }

    pub fn mask_bits(&mut self, mask: Val) -> Val {
        let parts = self.parts(mask, self.common_dtype(&[mask]));
        self.bits_of(&parts)
    }

    fn bits_of(&mut self, parts: &Parts) -> Val {
        let each = self.register(parts.dtype).lanes();
        let mut all = self.b.zero(Ty::I32);
        for (index, &register) in parts.registers.iter().enumerate() {
            let place = self.b.constant(Scalar::int(DType::I32, (index * each) as i64));
            let bits = self.b.mask_bits(register);
            let bits = self.b.apply(Prim::Shl, &[bits, place]);
            all = self.b.or(all, bits);
        }
        if parts.lanes < each { self.b.and(all, (1i64 << parts.lanes) - 1) } else { all }
    }

    /// Whether these differ, if they are a mask's bits and zero. The registers can then be merged first.
    pub fn any(&mut self, args: &[Val]) -> Option<Val> {
        let &Expr::MaskBits(mask) = self.definitions[args[0]]? else { return None };
        self.constant(args[1]).filter(|constant| constant.bits() == 0)?;
        let Parts { dtype, lanes, registers } = self.parts(mask, self.common_dtype(&[mask]));
        let lanes = lanes / registers.len();
        let merged =
            registers.into_iter().reduce(|a, c| self.instruction(Prim::Or, &[a, c], dtype));
        let bits = self.bits_of(&Parts { dtype, lanes, registers: merged.into_iter().collect() });
        Some(self.b.ne(bits, 0))
    }
}

//! The Cranelift instructions for each basic operation.

use super::REGISTER_BYTES;
use super::function::Translator;
use crate::packet::Val;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Type, Value, types};
use smallvec::SmallVec;
use tilex_abi::DType;
use tilex_planner::Arch;
use tilex_xir::basic::Prim;

impl Translator<'_> {
    pub fn prim(&mut self, prim: Prim, args: &[Val], result: Type) -> Value {
        let last = args[args.len() - 1];
        let dtype = self.ty(last).dtype();
        if let (Prim::Mul, DType::I64, Some(factor)) = (prim, dtype, self.constant(last)) {
            let value = self.value(args[0]);
            return self.scaled(value, factor.as_i64());
        }
        let values: SmallVec<[Value; 3]> = args.iter().map(|&arg| self.value(arg)).collect();
        let (x, y) = (values[0], values[values.len() - 1]);
        match prim {
            Prim::Select => self.select(x, values[1], y, result),
            Prim::Bitcast(_) => self.bitcast(x, result),
            Prim::Convert(_) => self.convert(x, dtype, result),
            Prim::Fma => self.b.ins().fma(x, values[1], y),
            _ if dtype.is_float() => self.float(prim, x, y, result),
            _ => self.integer(prim, x, y, dtype),
        }
    }

    fn select(&mut self, condition: Value, then: Value, otherwise: Value, ty: Type) -> Value {
        if !ty.is_vector() {
            return self.b.ins().select(condition, then, otherwise);
        }
        if self.arch == Arch::Aarch64 {
            let mask = self.bitcast(condition, ty);
            return self.b.ins().bitselect(mask, then, otherwise);
        }
        // On x86, `bitselect` takes three instructions unless it can see the comparison.
        let lanes = if ty.lane_bits() < 32 { types::I8X16 } else { ty.as_int() };
        let [mask, then, otherwise] = [condition, then, otherwise].map(|x| self.bitcast(x, lanes));
        let chosen = self.b.ins().blendv(mask, then, otherwise);
        self.bitcast(chosen, ty)
    }

    fn float(&mut self, prim: Prim, x: Value, y: Value, result: Type) -> Value {
        let ins = self.b.ins();
        match prim {
            Prim::Add => ins.fadd(x, y),
            Prim::Sub => ins.fsub(x, y),
            Prim::Mul => ins.fmul(x, y),
            Prim::Div => ins.fdiv(x, y),
            Prim::Neg => ins.fneg(x),
            Prim::Abs => ins.fabs(x),
            Prim::Sqrt => ins.sqrt(x),
            Prim::Floor => ins.floor(x),
            Prim::Ceil => ins.ceil(x),
            Prim::Round => ins.nearest(x),
            Prim::Eq => ins.fcmp(FloatCC::Equal, x, y),
            Prim::Ne => ins.fcmp(FloatCC::NotEqual, x, y),
            Prim::Lt => ins.fcmp(FloatCC::LessThan, x, y),
            Prim::Le => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
            // `fmin` and `fmax` treat NaNs and zeros otherwise. On x86 this form is one instruction.
            Prim::Min | Prim::Max => {
                let (low, high) = if prim == Prim::Min { (x, y) } else { (y, x) };
                let holds = ins.fcmp(FloatCC::LessThan, low, high);
                if !result.is_vector() {
                    return self.b.ins().select(holds, x, y);
                }
                let mask = self.bitcast(holds, result);
                self.b.ins().bitselect(mask, x, y)
            }
            _ => unreachable!("{prim:?} is not defined on floats"),
        }
    }

    fn integer(&mut self, prim: Prim, x: Value, y: Value, dtype: DType) -> Value {
        let is_unsigned = dtype.is_unsigned();
        let ins = self.b.ins();
        match prim {
            Prim::Add => ins.iadd(x, y),
            Prim::Sub => ins.isub(x, y),
            Prim::Mul => ins.imul(x, y),
            Prim::Div if is_unsigned => ins.udiv(x, y),
            Prim::Div => ins.sdiv(x, y),
            Prim::Neg => ins.ineg(x),
            Prim::Abs if is_unsigned => x,
            Prim::Abs => ins.iabs(x),
            Prim::Min if is_unsigned => ins.umin(x, y),
            Prim::Min => ins.smin(x, y),
            Prim::Max if is_unsigned => ins.umax(x, y),
            Prim::Max => ins.smax(x, y),
            Prim::And => ins.band(x, y),
            Prim::Or => ins.bor(x, y),
            Prim::Xor => ins.bxor(x, y),
            Prim::Not if dtype == DType::Bool => ins.bxor_imm_u(x, 1),
            Prim::Not => ins.bnot(x),
            Prim::Shl => ins.ishl(x, y),
            Prim::Shr if !is_unsigned => ins.sshr(x, y),
            Prim::Shr | Prim::ShrLogical => ins.ushr(x, y),
            Prim::Eq => ins.icmp(IntCC::Equal, x, y),
            Prim::Ne => ins.icmp(IntCC::NotEqual, x, y),
            Prim::Lt if is_unsigned => ins.icmp(IntCC::UnsignedLessThan, x, y),
            Prim::Lt => ins.icmp(IntCC::SignedLessThan, x, y),
            Prim::Le if is_unsigned => ins.icmp(IntCC::UnsignedLessThanOrEqual, x, y),
            Prim::Le => ins.icmp(IntCC::SignedLessThanOrEqual, x, y),
            _ => unreachable!("{prim:?} is not defined on {dtype}"),
        }
    }

    fn convert(&mut self, x: Value, from: DType, to: Type) -> Value {
        let source = self.b.func.dfg.value_type(x);
        let is_unsigned = from.is_unsigned() || from == DType::Bool;
        let is_wider = to.lane_bits() > source.lane_bits();
        let ins = self.b.ins();
        match (from.is_float(), to.lane_type().is_float(), to.is_vector()) {
            _ if source == to => x,
            (false, false, false) if !is_wider => ins.ireduce(to, x),
            (false, false, false) if is_unsigned => ins.uextend(to, x),
            (false, false, false) => ins.sextend(to, x),
            (false, false, true) if is_unsigned => ins.uwiden_low(x),
            (false, false, true) => ins.swiden_low(x),
            (false, true, false) if is_unsigned => ins.fcvt_from_uint(to, x),
            (false, true, true) if is_wider => {
                let wide = ins.swiden_low(x);
                self.b.ins().fcvt_from_sint(to, wide)
            }
            (false, true, _) => ins.fcvt_from_sint(to, x),
            (true, true, false) if is_wider => ins.fpromote(to, x),
            (true, true, false) => ins.fdemote(to, x),
            (true, true, true) if is_wider => ins.fvpromote_low(x),
            (true, true, true) => ins.fvdemote(x),
            // The conversion that does not saturate traps.
            (true, false, false) => ins.fcvt_to_sint_sat(to, x),
            (true, false, true) => {
                let truncated = match self.arch {
                    Arch::X86_64 => ins.x86_cvtt2dq(source.as_int(), x),
                    Arch::Aarch64 => ins.fcvt_to_sint_sat(source.as_int(), x),
                };
                if source.as_int() == to {
                    return truncated;
                }
                let zero = self.vector_constant(source.as_int(), [0; REGISTER_BYTES]);
                self.b.ins().snarrow(truncated, zero)
            }
        }
    }
}

//! Casts between `bf16` and `f32`, on machines with a quicker way than shifting and rounding.

use super::Lowering;
use super::bundle::{self, Bundle};
use crate::packet::{Emit, Expr, Native, Ty, Val};
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise;

impl Lowering<'_> {
    /// `None` if `op` is no such cast, or the machine has no such way.
    pub(super) fn bf16_cast(&mut self, op: Elementwise, values: &Bundle) -> Option<Bundle> {
        let (machine, ty) = (self.problem.machine, self.b.ty(values[0]));
        if values.iter().any(|&val| self.b.lanes(val) != Native::LANES) {
            return None;
        }
        match (ty.dtype(), op) {
            (DType::BF16, Elementwise::Cast(DType::F32)) if machine.permutes_words => {
                let widen = |&val| self.native(Native::WidenBf16, val, DType::F32);
                Some(values.iter().map(widen).collect())
            }
            (DType::F32, Elementwise::Cast(DType::BF16)) if machine.rounds_to_bf16 => {
                Some(self.round_to_bf16(values).into())
            }
            _ => None,
        }
    }

    /// The instruction flushes subnormals, so a trip that has one goes the long way.
    fn round_to_bf16(&mut self, values: &Bundle) -> Vec<Val> {
        let tests: Vec<Val> =
            values.iter().map(|&val| self.native(Native::IsSubnormal, val, DType::Bool)).collect();
        let subnormal = tests.into_iter().reduce(|a, c| self.b.or(a, c)).expect("a chunk");
        let has_subnormal = self.b.any(subnormal);
        let exactly = |this: &mut Self| {
            let values = std::slice::from_ref(values);
            bundle::apply(&mut this.b, Elementwise::Cast(DType::BF16), values).into_vec()
        };
        let quickly = |this: &mut Self| {
            let round = |&val| this.native(Native::RoundToBf16, val, DType::BF16);
            values.iter().map(round).collect()
        };
        self.branch(has_subnormal, true, exactly, quickly)
    }

    fn native(&mut self, instruction: Native, operand: Val, result: DType) -> Val {
        self.b.define(Expr::Native(instruction, operand), Ty::Data(result, Native::LANES))
    }
}

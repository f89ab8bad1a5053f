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
            (DType::BF16, Elementwise::Cast(DType::F32)) => {
                let by_words = machine.permutes_words.then_some(Native::WidenBf16);
                let way =
                    by_words.or(machine.permutes_bytes.then_some(Native::WidenBf16ByBytes))?;
                Some(values.iter().map(|&val| self.native(way, val, DType::F32)).collect())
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
            let rounded = bundle::apply(&mut this.b, Elementwise::Cast(DType::BF16), values);
            this.in_pairs(&rounded)
        };
        let quickly = |this: &mut Self| {
            let pairs = this.in_pairs(values).into_iter();
            pairs.map(|pair| this.native(Native::RoundToBf16, pair, DType::BF16)).collect()
        };
        let pairs = self.branch(has_subnormal, true, exactly, quickly);
        let chunk = |at: usize| self.b.part(pairs[at / 2], at % 2 * Native::LANES, Native::LANES);
        (0..values.len()).map(chunk).collect()
    }

    /// Rounding two vectors at once takes little longer than one.
    fn in_pairs(&mut self, values: &[Val]) -> Vec<Val> {
        values.chunks(2).map(|pair| self.b.concat(pair)).collect()
    }

    fn native(&mut self, instruction: Native, operand: Val, result: DType) -> Val {
        let ty = Ty::Data(result, self.b.lanes(operand));
        self.b.define(Expr::Native(instruction, operand), ty)
    }
}

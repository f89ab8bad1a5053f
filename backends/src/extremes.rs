//! Finds where packet IR spells out IEEE 754's `minimum` or `maximum`, in which a NaN wins and -0.0
//! is less than 0.0. That takes three or more operations on x86, but ARM64 has an instruction.

use crate::packet::{Expr, Function, Stmt, Val, walk};
use cranelift_entity::SecondaryMap;
use tilex_planner::Arch;
use tilex_xir::basic::Prim;

#[derive(Clone, Copy)]
pub struct Extreme {
    pub is_minimum: bool,
    pub operands: [Val; 2],
}

/// The values that one instruction of `arch` gives. What they were made of is then mostly unused.
pub fn native_extremes(function: &Function, arch: Arch) -> SecondaryMap<Val, Option<Extreme>> {
    let (mut definitions, mut extremes) = (Definitions(SecondaryMap::new()), SecondaryMap::new());
    if arch == Arch::Aarch64 {
        walk(&function.body, &mut |stmt| {
            let Stmt::Def(val, expr) = stmt else { return };
            definitions.0[*val] = Some(expr);
            if function.vals[*val].dtype().is_float() {
                extremes[*val] = definitions.extreme(*val);
            }
        });
    }
    extremes
}

struct Definitions<'a>(SecondaryMap<Val, Option<&'a Expr>>);

impl Definitions<'_> {
    fn extreme(&self, val: Val) -> Option<Extreme> {
        let Expr::Prim(prim, args) = self.0[val]? else { return None };
        let (is_minimum, operands) = match (*prim, &args[..]) {
            (Prim::Min | Prim::Max, &[bound, other]) => {
                // Of two zeros the second is taken, which is wrong if the first should have won.
                let (is_minimum, value) = (*prim == Prim::Min, self.constant(bound)?);
                if value.is_nan() || value == 0.0 && value.is_sign_negative() == is_minimum {
                    return None;
                }
                (is_minimum, [bound, other])
            }
            (Prim::Bitcast(_), _) => (true, self.of_both_orders(val, Prim::Or, Prim::Min)?),
            (Prim::Sub, &[either, differing]) => {
                let operands = self.of_both_orders(either, Prim::Or, Prim::Max)?;
                if self.of_both_orders(differing, Prim::Xor, Prim::Max)? != operands {
                    return None;
                }
                (false, operands)
            }
            _ => return None,
        };
        Some(Extreme { is_minimum, operands })
    }

    /// `[a, b]`, if `val` is the float whose bits `join` those of `choose(a, b)` and `choose(b, a)`.
    fn of_both_orders(&self, val: Val, join: Prim, choose: Prim) -> Option<[Val; 2]> {
        let [one, other] = self.operands(self.before_bitcast(val)?, join)?;
        let [a, b] = self.operands(self.before_bitcast(one)?, choose)?;
        (self.operands(self.before_bitcast(other)?, choose)? == [b, a]).then_some([a, b])
    }

    fn operands(&self, val: Val, wanted: Prim) -> Option<[Val; 2]> {
        match self.0[val]? {
            Expr::Prim(prim, args) if *prim == wanted => args[..].try_into().ok(),
            _ => None,
        }
    }

    fn before_bitcast(&self, val: Val) -> Option<Val> {
        match self.0[val]? {
            Expr::Prim(Prim::Bitcast(_), args) => Some(args[0]),
            _ => None,
        }
    }

    fn constant(&self, val: Val) -> Option<f64> {
        match self.0[val]? {
            Expr::Const(constant) => Some(constant.as_f64()),
            Expr::Splat(scalar) => self.constant(*scalar),
            _ => None,
        }
    }
}

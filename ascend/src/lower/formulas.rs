//! Lets the planner write its formulas into the tiling, and tells it what a kernel takes of UB.

use super::state::Shared;
use crate::describe::{BLOCK_BYTES, Expr, Function, Kernel, int};
use crate::tiling::Tiler;
use tilex_planner::npu::{Footprint, Formulas, Integer, Piece};
use tilex_xir::sym::Sym;

macro_rules! methods {
    ($($name:ident => $body:expr;)*) => {$(
        fn $name(&self, other: impl Into<Self>) -> Self {
            let body: fn(&Expr, Expr) -> Expr = $body;
            body(self, other.into())
        }
    )*};
}

impl Integer for Expr {
    methods! {
        plus => |a, b| a + b;
        minus => |a, b| a - b;
        times => |a, b| Function::Times.of(a, b);
        over => |a, b| a / b;
        div_up => Expr::div_up;
        least => Expr::least;
        most => Expr::most;
        at_least => Expr::at_least;
        and => Expr::and;
    }

    fn select(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Expr::select(self, then, otherwise)
    }
}

/// The tiling, with the prefix of one variant's fields.
pub struct Named<'t, 'a>(pub &'t mut Tiler, pub &'a Shared<'a>, pub &'t str);

impl Formulas for Named<'_, '_> {
    type Int = Expr;

    fn cores(&self) -> Expr {
        self.1.cores.clone()
    }

    fn length(&self, length: &Sym) -> Expr {
        self.1.length(length)
    }

    fn define(&mut self, name: &str, value: Expr) -> Expr {
        self.0.define(&format!("{}_{name}", self.2), value)
    }
}

pub fn footprint(
    kernel: &Kernel,
    size: &Expr,
    [unit, copied_bytes]: [i64; 2],
    (merged, group): (Vec<Piece<Expr>>, Option<Expr>),
) -> Footprint<Expr> {
    let with_sides = |sides: i64| {
        let mut alike: Vec<(&Expr, i64)> = Vec::new();
        for slot in &kernel.slots {
            let copies = if slot.alternates { sides } else { 1 };
            match alike.iter_mut().find(|(bytes, _)| **bytes == slot.buffer.bytes) {
                Some((_, count)) => *count += copies,
                None => alike.push((&slot.buffer.bytes, copies)),
            }
        }
        alike.into_iter().fold([int(0), int(0)], |[fixed, each], (bytes, count)| {
            let [own, more] = bytes.linear_in(size);
            // Each buffer is rounded up to whole blocks.
            [fixed + (own + BLOCK_BYTES) * count, each + more * count]
        })
    };
    Footprint { bytes: [1, 2].map(with_sides), unit, copied_bytes, merged, group }
}

//! What an element-wise operation costs, found by counting the basic operations it expands to.

use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::AddAssign;
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::{Basic, Prim};
use tilex_xir::elementwise::{Elementwise, expand};

/// Trips that a data-dependent loop inside an operation is taken to make.
const USUAL_TRIPS: usize = 2;

/// Counts of basic operations. The first three go by the size of an element: 1, 2, 4 and 8 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operations {
    pub all: [f64; 4],
    pub multiplications: [f64; 4],
    pub divisions: [f64; 4],
    /// Integer divisions, which no vector unit has.
    pub per_lane: f64,
    /// Halvings of the elements' size.
    pub narrowings: f64,
    /// The room that they take, rare paths included.
    pub count: u32,
    /// The longest chain, in multiply-adds.
    pub depth: f64,
}

impl AddAssign for Operations {
    fn add_assign(&mut self, other: Self) {
        for size in 0..4 {
            self.all[size] += other.all[size];
            self.multiplications[size] += other.multiplications[size];
            self.divisions[size] += other.divisions[size];
        }
        self.per_lane += other.per_lane;
        self.narrowings += other.narrowings;
        self.count += other.count;
        self.depth += other.depth;
    }
}

impl Operations {
    /// How many run when no rare path does.
    pub fn usual(&self) -> f64 {
        self.all.iter().sum()
    }

    /// Of `op` on operands whose last is a `dtype`.
    pub fn of(op: Elementwise, dtype: DType) -> Self {
        thread_local!(static KNOWN: RefCell<FxHashMap<(Elementwise, DType), Operations>> = RefCell::default());
        KNOWN.with_borrow_mut(|known| {
            *known.entry((op, dtype)).or_insert_with(|| {
                let choices =
                    [vec![dtype], vec![dtype; 2], vec![dtype; 3], vec![DType::Bool, dtype, dtype]];
                let operands = choices.into_iter().find(|operands| op.result(operands).is_some());
                let args: Vec<_> =
                    operands.into_iter().flatten().map(|dtype| (dtype, 0.0)).collect();
                let mut counted = Self::default();
                counted.depth = expand(&mut counted, op, &args).1;
                counted
            })
        })
    }
}

pub fn operation_count(op: Elementwise, dtype: DType) -> u32 {
    Operations::of(op, dtype).count
}

impl Basic for Operations {
    /// A dtype, and the length of the chain that leads to the value.
    type Value = (DType, f64);

    fn constant(&mut self, value: Scalar) -> Self::Value {
        (value.dtype(), 0.0)
    }

    fn apply(&mut self, prim: Prim, args: &[Self::Value]) -> Self::Value {
        let operand = args[args.len() - 1].0;
        let result = prim.result(operand);
        // A mask is as wide as what it selects, which is usually an f32.
        let bytes = if operand == DType::Bool { 4 } else { operand.size().max(result.size()) };
        let size = bytes.ilog2() as usize;
        if matches!(prim, Prim::Convert(_)) && result.size() < bytes {
            self.narrowings += f64::from((bytes / result.size()).ilog2());
        }
        let latency = match prim {
            Prim::Bitcast(_) => return (result, args[0].1),
            Prim::Div if !operand.is_float() => {
                self.per_lane += 1.0;
                4.0
            }
            Prim::Div | Prim::Sqrt => {
                self.divisions[size] += 1.0;
                3.0
            }
            Prim::Mul | Prim::Fma => {
                self.multiplications[size] += 1.0;
                1.0
            }
            _ if operand.is_float() => 0.6,
            _ => 0.25,
        };
        self.all[size] += 1.0;
        self.count += 1;
        (result, latency + args.iter().map(|arg| arg.1).fold(0.0, f64::max))
    }

    fn dtype(&self, value: Self::Value) -> DType {
        value.0
    }

    fn known(&self, _: Self::Value) -> Option<Scalar> {
        None
    }

    fn unlikely<const N: usize>(
        &mut self,
        _: Self::Value,
        usual: [Self::Value; N],
        special: impl FnOnce(&mut Self) -> [Self::Value; N],
    ) -> [Self::Value; N] {
        // The rare path takes no time to speak of, but it does take room.
        let before = *self;
        special(self);
        *self = Self { count: self.count, ..before };
        usual
    }

    fn repeat_while<const N: usize>(
        &mut self,
        state: [Self::Value; N],
        condition: impl Fn(&mut Self, [Self::Value; N]) -> Self::Value,
        step: impl Fn(&mut Self, [Self::Value; N]) -> [Self::Value; N],
    ) -> [Self::Value; N] {
        (0..USUAL_TRIPS).fold(state, |state, _| {
            condition(self, state);
            step(self, state)
        })
    }
}

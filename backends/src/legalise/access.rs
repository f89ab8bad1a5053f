//! Loads and stores of whole registers, or of the one scalar that a short vector amounts to.

use super::split::{Form, Parts, Splitter};
use crate::packet::{Expr, Ty, Val};
use smallvec::smallvec;
use tilex_abi::DType;
use tilex_xir::basic::Prim;

/// How many operations deep an address is searched for constants.
const SEARCH_DEPTH: usize = 4;

/// A scalar of so many bytes: a float if possible, since floats share the vectors' registers.
fn carrier(bytes: usize) -> DType {
    match bytes {
        4 => DType::F32,
        8 => DType::F64,
        _ => DType::signed(bytes),
    }
}

impl Splitter<'_> {
    pub fn load(&mut self, pointer: Val, ty: Ty) -> Form {
        let (dtype, lanes, step) = (ty.dtype(), ty.lanes(), self.abilities.register_bytes);
        let registers = if lanes == 1 {
            let address = self.address(pointer, 0);
            return Form::Uniform(self.b.load(address, ty));
        } else if ty.bytes() < step {
            let (address, carrier) = (self.address(pointer, 0), carrier(ty.bytes()));
            let scalar = self.b.load(address, Ty::Data(carrier, 1));
            let copies = self.b.widen(scalar, step / ty.bytes());
            smallvec![self.bitcast(copies, dtype)]
        } else {
            let load = |distance| {
                let address = self.address(pointer, distance);
                self.b.load(address, self.register(dtype))
            };
            (0..ty.bytes()).step_by(step).map(load).collect()
        };
        Form::Split(Parts { dtype, lanes, registers })
    }

    pub fn store(&mut self, pointer: Val, value: Val) {
        let (ty, step) = (self.source.vals[value], self.abilities.register_bytes);
        let mut pieces = match ty.lanes() {
            1 => smallvec![self.scalar(value)],
            _ => self.parts(value, ty.dtype()).registers,
        };
        if ty.lanes() > 1 && ty.bytes() < step {
            let carriers = self.bitcast(pieces[0], carrier(ty.bytes()));
            pieces[0] = self.b.lane(carriers, 0);
        }
        for (index, piece) in pieces.into_iter().enumerate() {
            let address = self.address(pointer, index * step);
            self.b.store(address, piece);
        }
    }

    /// Neighbouring accesses then share all but the constant, which costs them nothing.
    fn address(&mut self, pointer: Val, distance: usize) -> Val {
        let (base, constant) = self.without_constant(pointer, SEARCH_DEPTH);
        self.b.offset(base, constant.wrapping_add(distance as i64), 1)
    }

    /// A pointer or an `i64` of the source, as a value of the copy plus a constant.
    fn without_constant(&mut self, val: Val, depth: usize) -> (Val, i64) {
        let whole = (self.scalar(val), 0);
        match self.definitions[val] {
            Some(Expr::Const(constant)) => (self.b.int(0), constant.as_i64()),
            _ if depth == 0 => whole,
            Some(&Expr::Offset { pointer, index, scale }) => {
                let (pointer, bytes) = self.without_constant(pointer, depth - 1);
                let (index, elements) = self.without_constant(index, depth - 1);
                let constant = bytes.wrapping_add(elements.wrapping_mul(scale as i64));
                (self.b.offset(pointer, index, scale), constant)
            }
            Some(Expr::Prim(Prim::Add, args)) => {
                let [(a, first), (c, second)] =
                    [args[0], args[1]].map(|arg| self.without_constant(arg, depth - 1));
                (self.b.add(a, c), first.wrapping_add(second))
            }
            Some(Expr::Prim(Prim::Mul, args))
                if let Some(factor) = self.b.as_int(self.scalar(args[1])) =>
            {
                let (a, constant) = self.without_constant(args[0], depth - 1);
                (self.b.mul(a, factor), constant.wrapping_mul(factor))
            }
            _ => whole,
        }
    }
}

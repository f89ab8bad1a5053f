//! Builds copies and vector instructions, and holds them to the chip's dtypes.

use super::{
    Builder, Comparison, Elem, Expr, Extent, Global, Instruction, Pattern, Pieces, Rounding,
    Statement, Transfer, Vector, View, int,
};

impl Builder {
    pub fn load(&mut self, to: &View, from: Global, pieces: Pieces) {
        self.transfer(true, to, from, pieces);
    }

    pub fn store(&mut self, to: Global, from: &View, pieces: Pieces) {
        self.transfer(false, from, to, pieces);
    }

    pub fn transfer(&mut self, is_load: bool, local: &View, global: Global, pieces: Pieces) {
        assert_eq!(local.elem, global.elem, "a copy does not convert");
        self.push(Statement::Transfer(Transfer { is_load, local: local.clone(), global, pieces }));
    }

    pub fn vector(
        &mut self,
        op: Vector,
        to: &View,
        sources: &[&View],
        scalar: Option<Expr>,
        count: &Expr,
    ) {
        let sources = sources.iter().map(|&view| view.clone()).collect();
        let (to, extent) = (to.clone(), Extent::Count(count.clone()));
        self.push(Statement::Vector(Instruction { op, to, sources, scalar, extent }));
    }

    /// Each operand, the result first, comes with its two [strides](Extent::Repeats).
    pub fn repeated(
        &mut self,
        op: Vector,
        operands: &[(View, [Expr; 2])],
        [mask, repeats]: [Expr; 2],
    ) {
        self.strided(op, operands, None, [mask, repeats]);
    }

    /// The same on the lanes from `first` up to `end`.
    pub fn masked(
        &mut self,
        op: Vector,
        operands: &[(View, [Expr; 2])],
        [first, end]: &[Expr; 2],
        repeats: &Expr,
    ) {
        self.strided(op, operands, Some(first.clone()), [end.clone(), repeats.clone()]);
    }

    fn strided(
        &mut self,
        op: Vector,
        operands: &[(View, [Expr; 2])],
        skipped: Option<Expr>,
        [mask, repeats]: [Expr; 2],
    ) {
        let (mut sources, strides): (Vec<_>, _) = operands.iter().cloned().unzip();
        let (to, extent) = (sources.remove(0), Extent::Repeats { skipped, mask, repeats, strides });
        self.push(Statement::Vector(Instruction { op, to, sources, scalar: None, extent }));
    }

    pub fn binary(&mut self, op: Vector, to: &View, [a, b]: [&View; 2], count: &Expr) {
        let takes = match op {
            Vector::And | Vector::Or => to.elem == Elem::I16,
            Vector::Div => to.elem == Elem::F32,
            _ => matches!(to.elem, Elem::F32 | Elem::I32),
        };
        assert!(takes && a.elem == to.elem && b.elem == to.elem, "{op:?} of {:?}", to.elem);
        self.vector(op, to, &[a, b], None, count);
    }

    /// An integer `scalar` is narrowed to the tensor's type.
    pub fn with_scalar(
        &mut self,
        op: Vector,
        to: &View,
        a: &View,
        scalar: impl Into<Expr>,
        count: &Expr,
    ) {
        assert!(a.elem == to.elem, "{op:?} does not convert");
        self.vector(op, to, &[a], Some(scalar_for(to, scalar.into())), count);
    }

    pub fn fill(&mut self, to: &View, value: impl Into<Expr>, count: &Expr) {
        self.vector(Vector::Duplicate, to, &[], Some(scalar_for(to, value.into())), count);
    }

    /// `0, 1, 2, ...`, which is exact up to 2^24.
    pub fn count_up(&mut self, to: &View, count: &Expr) {
        let first = if to.elem == Elem::F32 { 0.0.into() } else { scalar_for(to, 0.into()) };
        self.vector(Vector::CreateVecIndex, to, &[], Some(first), count);
    }

    /// Sets `to[j]` to `(j + shift) / divisor`, from `counting[j] = j` as floats.
    ///
    /// The vector unit cannot divide integers. Below 2^20, the product with a reciprocal is off by less
    /// than the half that is added first, so its floor is exact.
    pub fn quotients(&mut self, to: &View, counting: &View, [shift, divisor, count]: [&Expr; 3]) {
        let floats = &to.view(Elem::F32);
        let half = Expr::from(0.5);
        let shift = if shift.literal() == Some(0) { half } else { shift.to_float() + half };
        self.with_scalar(Vector::Adds, floats, counting, shift, count);
        self.with_scalar(Vector::Muls, floats, floats, Expr::from(1.0) / divisor.to_float(), count);
        self.convert(to, floats, count);
    }

    /// Floats round to nearest even, and to an integer they round down. Integers saturate.
    pub fn convert(&mut self, to: &View, from: &View, count: &Expr) {
        let rounding = match (from.elem, to.elem) {
            (a, b) if a == b => return assert_eq!(to, from, "nothing to convert"),
            (Elem::F32, Elem::BF16) | (Elem::I64, Elem::F32) => Rounding::Nearest,
            (Elem::F32, Elem::I32) => Rounding::Floor,
            _ => Rounding::None,
        };
        self.vector(Vector::Cast(rounding), to, &[from], None, count);
    }

    /// `count` must make whole blocks.
    pub fn copy(&mut self, to: &View, from: &View, count: &Expr) {
        assert_eq!(to.elem, from.elem, "a copy does not convert");
        self.vector(Vector::DataCopy, to, &[from], None, count);
    }

    /// `offsets` and `base` count bytes.
    pub fn gather(&mut self, to: &View, [from, offsets]: [&View; 2], base: Expr, count: &Expr) {
        assert!(to.elem == from.elem && offsets.elem == Elem::I32);
        self.vector(Vector::Gather, to, &[from, &offsets.view(Elem::U32)], Some(base), count);
    }

    /// Takes a `pattern` of the lanes of `rows` rows of `len`, which start `pitch` apart, and leaves no gaps.
    pub fn compact(
        &mut self,
        [to, from]: [&View; 2],
        pattern: Pattern,
        [rows, len, pitch]: [&Expr; 3],
    ) {
        assert!(to.elem == from.elem && to.elem.is_movable());
        let strides = [int(1), pitch / from.elem.per_block()];
        let operands = [(to.clone(), [1, 0].map(int)), (from.clone(), strides)];
        self.repeated(Vector::GatherMask(pattern), &operands, [len.clone(), rows.clone()]);
    }

    /// For equality. `count` must be a multiple of 64.
    pub fn compare(&mut self, mask: &View, [a, b]: [&View; 2], count: &Expr) {
        assert!(mask.elem == Elem::U8 && a.elem == b.elem && a.elem.size() == 4);
        self.vector(Vector::Compare(Comparison::Eq), mask, &[a, b], None, count);
    }

    /// `a` where the mask is set, else `b`. Any type goes through a float of its size.
    pub fn choose(&mut self, to: &View, mask: &View, [a, b]: [&View; 2], count: &Expr) {
        assert!(mask.elem == Elem::U8 && a.elem == to.elem && b.elem == to.elem);
        let float = if to.elem.size() == 2 { Elem::F16 } else { Elem::F32 };
        let [to, a, b] = [to, a, b].map(|view| view.view(float));
        self.vector(Vector::Select, &to, &[mask, &a, &b], None, count);
    }
}

pub fn scalar_for(tensor: &View, value: Expr) -> Expr {
    match tensor.elem {
        Elem::F32 => value,
        Elem::I32 if value.literal().is_some_and(|value| value.abs() <= i32::MAX.into()) => value,
        Elem::I32 => value.cast(Elem::I32),
        other => panic!("no scalar operand is made for {other:?}"),
    }
}

//! Builds copies and vector instructions, and holds them to the chip's dtypes.

use super::{
    Builder, Elem, Expr, Global, Instruction, Pieces, Rounding, Statement, Transfer, Vector, View,
};

impl Builder {
    pub fn load(&mut self, to: &View, from: Global, pieces: Pieces) {
        self.transfer(true, to, from, pieces);
    }

    pub fn store(&mut self, to: Global, from: &View, pieces: Pieces) {
        self.transfer(false, from, to, pieces);
    }

    fn transfer(&mut self, is_load: bool, local: &View, global: Global, pieces: Pieces) {
        assert_eq!(local.elem, global.elem, "a copy does not convert");
        self.push(Statement::Transfer(Transfer { is_load, local: local.clone(), global, pieces }));
    }

    fn vector(
        &mut self,
        op: Vector,
        to: &View,
        sources: &[&View],
        scalar: Option<Expr>,
        count: &Expr,
    ) {
        let sources = sources.iter().map(|&view| view.clone()).collect();
        let (to, count) = (to.clone(), count.clone());
        self.push(Statement::Vector(Instruction { op, to, sources, scratch: None, scalar, count }));
    }

    pub fn binary(&mut self, op: Vector, to: &View, [a, b]: [&View; 2], count: &Expr) {
        let takes = match op {
            Vector::Or => to.elem == Elem::I16,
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

    /// `0, 1, 2, ...` as floats. The scalar pipe writes the start, so the buffer must be fresh.
    pub fn count_up(&mut self, to: &View, count: &Expr) {
        assert_eq!(to.elem, Elem::F32);
        self.vector(Vector::CreateVecIndex, to, &[], Some(0.0.into()), count);
    }

    /// Floats round to nearest even, and to an integer they round down. Integers saturate.
    pub fn convert(&mut self, to: &View, from: &View, count: &Expr) {
        let rounding = match (from.elem, to.elem) {
            (a, b) if a == b => return assert_eq!(to, from, "nothing to convert"),
            (Elem::F32, Elem::BF16) => Rounding::Nearest,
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

    /// `count` must be a multiple of 64.
    pub fn compare(&mut self, mask: &View, [a, b]: [&View; 2], count: &Expr) {
        assert!(mask.elem == Elem::U8 && a.elem == b.elem && a.elem.size() == 4);
        self.vector(Vector::Compare, mask, &[a, b], None, count);
    }

    /// `a` where the mask is set, else `b`. Any type goes through a float of its size.
    pub fn choose(&mut self, to: &View, mask: &View, [a, b]: [&View; 2], count: &Expr) {
        assert!(mask.elem == Elem::U8 && a.elem == to.elem && b.elem == to.elem);
        let float = if to.elem.size() == 2 { Elem::F16 } else { Elem::F32 };
        let [to, a, b] = [to, a, b].map(|view| view.view(float));
        self.vector(Vector::Select, &to, &[mask, &a, &b], None, count);
    }

    /// Leaves the extreme and its position in the first two elements of `to`.
    pub fn reduce(&mut self, op: Vector, to: &View, [from, scratch]: [&View; 2], count: &Expr) {
        assert!([to, from, scratch].iter().all(|view| view.elem == Elem::F32));
        self.push(Statement::Vector(Instruction {
            op,
            to: to.clone(),
            sources: vec![from.clone()],
            scratch: Some(scratch.clone()),
            scalar: None,
            count: count.clone(),
        }));
    }
}

fn scalar_for(tensor: &View, value: Expr) -> Expr {
    match tensor.elem {
        Elem::F32 => value,
        Elem::I32 if value.literal().is_some_and(|value| value.abs() <= i32::MAX.into()) => value,
        Elem::I32 => value.cast(Elem::I32),
        other => panic!("no scalar operand is made for {other:?}"),
    }
}

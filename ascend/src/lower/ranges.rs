//! Bounds on each integer, which show where 32-bit lanes will do for an `i64`.

use rustc_hash::FxHashMap;
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::*;
use tilex_xir::ir::{Kernel, Op, ReduceKind, Value};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// The bounds hold if no dim is past this, which the launcher then requires.
pub const MOST_DIM: i64 = 1 << 30;

type Range = [i128; 2];

/// Has no entry for a value that may have wrapped.
pub struct Ranges<'a> {
    kernel: &'a Kernel,
    known: FxHashMap<Value, Range>,
}

pub fn of_dtype(dtype: DType) -> Range {
    let bits = 8 * dtype.size();
    match dtype {
        DType::Bool => [0, 1],
        _ if dtype.is_unsigned() => [0, (1 << bits) - 1],
        _ => [-(1 << (bits - 1)), (1 << (bits - 1)) - 1],
    }
}

fn holds([low, high]: Range, [least, most]: Range) -> bool {
    low <= least && most <= high
}

fn sum(a: Range, b: Range) -> Range {
    [0, 1].map(|end| a[end].saturating_add(b[end]))
}

fn product(a: Range, b: Range) -> Range {
    let mut corners = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|[i, j]| a[i].saturating_mul(b[j]));
    corners.sort();
    [corners[0], corners[3]]
}

fn of_pair(op: PairOp, a: Range, b: Range) -> Range {
    match op {
        PairOp::Min => [0, 1].map(|end| a[end].min(b[end])),
        PairOp::Max => [0, 1].map(|end| a[end].max(b[end])),
        PairOp::Div => [a[0].min(0), a[1].max(0)],
    }
}

impl<'a> Ranges<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let mut this = Self { kernel, known: FxHashMap::default() };
        kernel.walk(kernel.body, &mut |inst| {
            let op = &kernel[inst].op;
            let counted = match op {
                Op::Parallel { extents, body } => Some((&extents[..], body)),
                Op::For { count, body, .. } => Some((std::slice::from_ref(count), body)),
                _ => None,
            };
            for (len, &counter) in
                counted.into_iter().flat_map(|(all, body)| all.iter().zip(&kernel[*body].params))
            {
                this.known.insert(counter, this.below(len));
            }
            for &result in &kernel[inst].results {
                let dtype = kernel.ty(result).dtype;
                let range = dtype.is_integer().then(|| this.of_op(op).unwrap_or(of_dtype(dtype)));
                this.known
                    .extend(range.filter(|&it| holds(of_dtype(dtype), it)).map(|it| (result, it)));
            }
        });
        this
    }

    /// Floats and bools count as fitting.
    pub fn fits_i32(&self, value: Value) -> bool {
        !self.kernel.ty(value).dtype.is_integer() || holds(of_dtype(DType::I32), self.get(value))
    }

    pub fn is_exact_in_i32(&self, value: Value) -> bool {
        self.fits_i32(value)
            && (!self.kernel.ty(value).dtype.is_integer() || self.known.contains_key(&value))
    }

    fn get(&self, value: Value) -> Range {
        self.known.get(&value).copied().unwrap_or(of_dtype(self.kernel.ty(value).dtype))
    }

    fn below(&self, len: &Sym) -> Range {
        [0, self.sym(len)[1].saturating_sub(1).clamp(0, i64::MAX.into())]
    }

    fn sym(&self, sym: &Sym) -> Range {
        let atom = |atom: &Atom| match atom {
            Atom::Dim(_) => [0, MOST_DIM.into()],
            Atom::Value(value) => self.get(*value),
            Atom::Pair(op, pair) => of_pair(*op, self.sym(&pair[0]), self.sym(&pair[1])),
        };
        let terms = sym.terms().iter();
        let terms =
            terms.map(|term| term.atoms.iter().map(atom).fold([term.coefficient; 2], product));
        Some(terms.fold([0, 0], sum))
            .filter(|&it| holds(of_dtype(DType::I64), it))
            .unwrap_or(of_dtype(DType::I64))
    }

    /// `None` where nothing is known but that the result has not wrapped, or where that is no help.
    fn of_op(&self, op: &Op) -> Option<Range> {
        const WRAPS: Range = [i128::MIN, i128::MAX];
        let union = |a: Range, b: Range| [a[0].min(b[0]), a[1].max(b[1])];
        Some(match op {
            Op::Const(value) => [value.as_i128(); 2],
            Op::Size(sym) => self.sym(sym),
            Op::Iota(len) => self.below(len),
            Op::Broadcast { value: tile, .. }
            | Op::Extract { tile, .. }
            | Op::Lookup { tile, .. } => self.get(*tile),
            Op::Reshape(reshape) => self.get(reshape.tile),
            Op::Reduce(reduce) => {
                let len = &self.kernel.ty(reduce.value).shape[reduce.axis];
                match reduce.kind {
                    ReduceKind::ArgMax | ReduceKind::ArgMin => self.below(len),
                    ReduceKind::Sum => product(self.get(reduce.value), [0, self.sym(len)[1]]),
                    _ => return None,
                }
            }
            Op::Map(function, args) => {
                let last = args[args.len() - 1];
                if self.kernel.ty(last).dtype.is_float() {
                    return None;
                }
                let (a, b) = (self.get(args[0]), self.get(last));
                match function {
                    Cast(_) => a,
                    Add => sum(a, b),
                    Sub => sum(a, [-b[1], -b[0]]),
                    Mul => product(a, b),
                    Neg => [-a[1], -a[0]],
                    Abs => [0, a[1].max(-a[0])],
                    Minimum => of_pair(PairOp::Min, a, b),
                    Maximum => of_pair(PairOp::Max, a, b),
                    Select => union(self.get(args[1]), b),
                    FloorDiv if b[0] >= 0 => of_pair(PairOp::Div, a, b),
                    Mod => union(b, [0, 0]),
                    _ => WRAPS,
                }
            }
            _ => return None,
        })
    }
}

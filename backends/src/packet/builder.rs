//! Appends packet IR. Pure expressions are folded, reused, and placed outside the loops that they do
//! not depend on, so lowering can say everything where it is needed.

use super::{Expr, Function, Stmt, Ty, Val, Var};
use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::Prim;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScopeKind {
    Branch,
    /// Nothing is hoisted out of it, since it would then run every time.
    RareBranch,
    Loop,
}

struct Scope {
    kind: ScopeKind,
    stmts: Vec<Stmt>,
    /// What it added to `Builder::known`.
    pure: Vec<Val>,
}

pub struct Builder {
    function: Function,
    scopes: Vec<Scope>,
    depths: SecondaryMap<Val, usize>,
    definitions: SecondaryMap<Val, Option<Expr>>,
    known: FxHashMap<(Expr, Ty), Val>,
}

macro_rules! binary_operations {
    ($($method:ident $prim:ident),*) => {$(
        pub fn $method(&mut self, a: impl Operand, b: impl Operand) -> Val {
            let dtype = a.dtype(self).or(b.dtype(self)).unwrap_or(DType::I64);
            let args = [a.val(self, dtype), b.val(self, dtype)];
            self.apply(Prim::$prim, &args)
        }
    )*};
}

/// A value, or an integer that takes the dtype of the other operand.
pub trait Operand: Copy {
    fn dtype(self, builder: &Builder) -> Option<DType>;
    fn val(self, builder: &mut Builder, dtype: DType) -> Val;
}

impl Operand for Val {
    fn dtype(self, builder: &Builder) -> Option<DType> {
        Some(builder.ty(self).dtype())
    }

    fn val(self, _: &mut Builder, _: DType) -> Val {
        self
    }
}

impl Operand for i64 {
    fn dtype(self, _: &Builder) -> Option<DType> {
        None
    }

    fn val(self, builder: &mut Builder, dtype: DType) -> Val {
        builder.constant(if dtype.is_float() {
            Scalar::float(dtype, self as f64)
        } else {
            Scalar::int(dtype, self)
        })
    }
}

impl Builder {
    pub fn new(name: &str, params: &[Ty], returns: Option<Ty>) -> Self {
        let mut vals = PrimaryMap::new();
        let params = params.iter().map(|&ty| vals.push(ty)).collect();
        let (vars, body) = Default::default();
        Self {
            function: Function {
                name: name.into(),
                is_exported: false,
                params,
                returns,
                vals,
                vars,
                body,
                machine_code: None,
            },
            scopes: vec![Scope { kind: ScopeKind::Branch, stmts: Vec::new(), pure: Vec::new() }],
            depths: SecondaryMap::new(),
            definitions: SecondaryMap::new(),
            known: FxHashMap::default(),
        }
    }

    pub fn params<const N: usize>(&self) -> [Val; N] {
        self.function.params[..].try_into().expect("as many parameters as were declared")
    }

    pub fn finish(mut self) -> Function {
        self.function.body = self.close();
        self.function
    }

    pub fn ty(&self, val: Val) -> Ty {
        self.function.vals[val]
    }

    pub fn lanes(&self, val: Val) -> usize {
        self.ty(val).lanes()
    }

    /// The constant that every lane has.
    pub fn as_constant(&self, val: Val) -> Option<Scalar> {
        match self.definitions[val] {
            Some(Expr::Const(constant)) => Some(constant),
            Some(Expr::Splat(scalar)) => self.as_constant(scalar),
            _ => None,
        }
    }

    pub fn as_int(&self, val: Val) -> Option<i64> {
        self.as_constant(val).filter(|constant| !constant.dtype().is_float()).map(Scalar::as_i64)
    }

    pub fn is(&self, val: Val, constant: i64) -> bool {
        self.as_int(val) == Some(constant)
    }

    /// For a power of two: `val` as a multiple of it and a constant below it, if that shows in its definition.
    pub fn split_multiple(&mut self, val: Val, power: i64) -> Option<(Val, i64)> {
        if let Some(constant) = self.as_int(val) {
            return Some((self.int(constant & -power), constant & (power - 1)));
        }
        let Some(Expr::Prim(prim, args)) = self.definitions[val].clone() else { return None };
        match prim {
            Prim::Mul | Prim::And if self.as_int(args[1])? % power == 0 => Some((val, 0)),
            Prim::Add => {
                let ((a, low), (b, more)) =
                    (self.split_multiple(args[0], power)?, self.split_multiple(args[1], power)?);
                (low + more < power).then(|| (self.add(a, b), low + more))
            }
            _ => None,
        }
    }

    /// How many branches and loops are open.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// How many were around the place where `val` was put.
    pub fn depth_of(&self, val: Val) -> usize {
        self.depths[val]
    }

    pub(super) fn open(&mut self, kind: ScopeKind) {
        self.scopes.push(Scope { kind, stmts: Vec::new(), pure: Vec::new() });
    }

    pub(super) fn close(&mut self) -> Vec<Stmt> {
        let scope = self.scopes.pop().expect("an open scope");
        for val in scope.pure {
            let expr = self.definitions[val].clone().expect("a pure value has a definition");
            self.known.remove(&(expr, self.ty(val)));
        }
        scope.stmts
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.scopes.last_mut().expect("an open scope").stmts.push(stmt);
    }

    /// A value that the caller defines itself, in a block that is already closed.
    pub(super) fn reserve(&mut self, ty: Ty) -> Val {
        self.function.vals.push(ty)
    }

    /// Appends `expr` as it is, with no folding.
    pub fn define(&mut self, expr: Expr, ty: Ty) -> Val {
        let innermost = self.depth();
        if !expr.is_pure() {
            let depth = if matches!(expr, Expr::Stack(_)) { 0 } else { innermost };
            return self.place(expr, ty, depth);
        }
        let key = (expr, ty);
        if let Some(&val) = self.known.get(&key) {
            return val;
        }
        let expr = key.0.clone();
        let operands = expr.operands();
        let depth = if operands.iter().all(|&operand| self.as_constant(operand).is_some()) {
            0
        } else {
            let least = operands.iter().map(|&operand| self.depths[operand]).max().unwrap_or(0);
            let crossed = (least + 1..=innermost)
                .rev()
                .take_while(|&depth| self.scopes[depth].kind != ScopeKind::RareBranch);
            crossed
                .filter(|&depth| self.scopes[depth].kind == ScopeKind::Loop)
                .last()
                .map_or(innermost, |depth| depth - 1)
        };
        let val = self.place(expr.clone(), ty, depth);
        self.definitions[val] = Some(expr);
        self.scopes[depth].pure.push(val);
        self.known.insert(key, val);
        val
    }

    fn place(&mut self, expr: Expr, ty: Ty, depth: usize) -> Val {
        let val = self.reserve(ty);
        self.depths[val] = depth;
        self.scopes[depth].stmts.push(Stmt::Def(val, expr));
        val
    }

    pub fn constant(&mut self, value: Scalar) -> Val {
        self.define(Expr::Const(value), Ty::Data(value.dtype(), 1))
    }

    pub fn int(&mut self, value: i64) -> Val {
        self.constant(Scalar::int(DType::I64, value))
    }

    pub fn zero(&mut self, ty: Ty) -> Val {
        let zero = self.constant(Scalar::from_bits(ty.dtype(), 0));
        self.widen(zero, ty.lanes())
    }

    /// The integer vector whose lane `i` is `value(i)`.
    pub fn sequence(&mut self, dtype: DType, lanes: usize, value: impl Fn(usize) -> usize) -> Val {
        let scalars: Vec<Val> =
            (0..lanes).map(|lane| self.constant(Scalar::int(dtype, value(lane) as i64))).collect();
        self.vector(&scalars)
    }

    /// `val` with `lanes` lanes, which it has already unless it is a scalar.
    pub fn widen(&mut self, val: Val, lanes: usize) -> Val {
        let ty = self.ty(val);
        if ty.lanes() == lanes {
            return val;
        }
        assert_eq!(ty.lanes(), 1, "only a scalar widens");
        self.define(Expr::Splat(val), Ty::Data(ty.dtype(), lanes))
    }

    pub fn vector(&mut self, scalars: &[Val]) -> Val {
        if scalars.iter().all(|&scalar| scalar == scalars[0]) {
            return self.widen(scalars[0], scalars.len());
        }
        self.define(
            Expr::Vector(scalars.to_vec()),
            Ty::Data(self.ty(scalars[0]).dtype(), scalars.len()),
        )
    }

    /// One lane. A scalar is the same in every lane.
    pub fn lane(&mut self, val: Val, lane: usize) -> Val {
        match &self.definitions[val] {
            _ if self.lanes(val) == 1 => val,
            Some(Expr::Splat(scalar)) => *scalar,
            Some(Expr::Vector(scalars)) => scalars[lane],
            _ => self.define(Expr::Lane(val, lane), Ty::Data(self.ty(val).dtype(), 1)),
        }
    }

    /// Picks lanes from `a` and then `b`, which have one type and may be scalars.
    pub fn shuffle(&mut self, a: Val, b: Val, picks: impl IntoIterator<Item = usize>) -> Val {
        let (picks, lanes): (Vec<usize>, usize) = (picks.into_iter().collect(), self.lanes(a));
        if picks.len() == 1 || lanes == 1 {
            let scalars: Vec<Val> =
                picks.iter().map(|&pick| self.lane([a, b][pick / lanes], pick % lanes)).collect();
            return self.vector(&scalars);
        }
        if picks.iter().copied().eq(0..lanes) {
            return a;
        }
        let ty = Ty::Data(self.ty(a).dtype(), picks.len());
        self.define(Expr::Shuffle(a, b, picks), ty)
    }

    /// `lanes` lanes of `val`, from lane `first` on.
    pub fn part(&mut self, val: Val, first: usize, lanes: usize) -> Val {
        match self.definitions[val] {
            _ if self.lanes(val) == 1 => self.widen(val, lanes),
            Some(Expr::Splat(scalar)) => self.widen(scalar, lanes),
            _ => self.shuffle(val, val, first..first + lanes),
        }
    }

    /// Joins parts of one type, a power of two of them.
    pub fn concat(&mut self, parts: &[Val]) -> Val {
        match parts {
            [only] => *only,
            _ if self.lanes(parts[0]) == 1 => self.vector(parts),
            _ => {
                let (low, high) = parts.split_at(parts.len() / 2);
                let (low, high) = (self.concat(low), self.concat(high));
                self.shuffle(low, high, 0..2 * self.lanes(low))
            }
        }
    }

    pub fn mask_bits(&mut self, mask: Val) -> Val {
        self.define(Expr::MaskBits(mask), Ty::I32)
    }

    /// Whether a bool or any lane of a mask is true.
    pub fn any(&mut self, mask: Val) -> Val {
        match self.definitions[mask] {
            _ if self.lanes(mask) == 1 => mask,
            Some(Expr::Splat(scalar)) => scalar,
            _ => {
                let bits = self.mask_bits(mask);
                self.ne(bits, 0)
            }
        }
    }

    /// A basic operation. Scalars among vectors are widened.
    pub fn apply(&mut self, prim: Prim, args: &[Val]) -> Val {
        let lanes = args.iter().map(|&arg| self.lanes(arg)).max().expect("an operand");
        let scalar_of = |&arg: &Val| match self.definitions[arg] {
            Some(Expr::Splat(scalar)) => Some(scalar),
            _ => (self.lanes(arg) == 1).then_some(arg),
        };
        let scalars: Option<SmallVec<[Val; 3]>> = args.iter().map(scalar_of).collect();
        let simpler = match scalars {
            Some(scalars) if lanes > 1 => Some(self.apply(prim, &scalars)),
            _ => self.fold(prim, args),
        };
        if let Some(simpler) = simpler {
            return if self.ty(simpler) == Ty::Pointer {
                simpler
            } else {
                self.widen(simpler, lanes)
            };
        }
        let ty = match self.ty(args[args.len() - 1]) {
            Ty::Pointer if prim == Prim::Select => Ty::Pointer,
            ty => Ty::Data(prim.result(ty.dtype()), lanes),
        };
        let args = args.iter().map(|&arg| self.widen(arg, lanes)).collect();
        self.define(Expr::Prim(prim, args), ty)
    }

    fn fold(&mut self, prim: Prim, args: &[Val]) -> Option<Val> {
        use Prim::*;
        let constants: Option<SmallVec<[Scalar; 3]>> =
            args.iter().map(|&arg| self.as_constant(arg)).collect();
        let (a, b) = (args[0], args[args.len() - 1]);
        if let Some(constants) = constants {
            return Some(self.constant(prim.evaluate(&constants)));
        }
        let dtype = self.ty(a).dtype();
        match (prim, self.as_int(a), self.as_int(b)) {
            (Select, Some(condition), _) => Some(args[if condition != 0 { 1 } else { 2 }]),
            (Select, ..) if args[1] == b => Some(b),
            (Convert(to) | Bitcast(to), ..) if to == dtype => Some(a),
            (Bitcast(_), ..) if let Some(Expr::Prim(Bitcast(_), source)) = &self.definitions[a] => {
                Some(self.apply(prim, &[source[0]]))
            }
            (Add | Or | Xor, Some(0), _) | (Mul, Some(1), _) | (Mul | And, _, Some(0)) => Some(b),
            (Add | Sub | Or | Xor | Shl | Shr | ShrLogical, _, Some(0))
            | (Mul | Div, _, Some(1))
            | (Mul | And, Some(0), _) => Some(a),
            (And, Some(1), _) if dtype == DType::Bool => Some(b),
            (And, _, Some(1)) if dtype == DType::Bool => Some(a),
            _ => None,
        }
    }

    binary_operations!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, and And, or Or, shr Shr, eq Eq, ne Ne, lt Lt, le Le);

    pub fn not(&mut self, a: Val) -> Val {
        self.apply(Prim::Not, &[a])
    }

    pub fn select(&mut self, condition: Val, then: Val, otherwise: Val) -> Val {
        self.apply(Prim::Select, &[condition, then, otherwise])
    }

    pub fn convert(&mut self, val: Val, to: DType) -> Val {
        self.apply(Prim::Convert(to), &[val])
    }

    /// `a * b + c` on integers.
    pub fn mul_add(&mut self, a: impl Operand, b: impl Operand, c: impl Operand) -> Val {
        let product = self.mul(a, b);
        self.add(product, c)
    }

    /// The least multiple of a power of two that is at least `val`.
    pub fn round_up(&mut self, val: Val, multiple: usize) -> Val {
        let padded = self.add(val, multiple as i64 - 1);
        if multiple == 1 { val } else { self.and(padded, -(multiple as i64)) }
    }

    pub fn offset(&mut self, pointer: Val, index: impl Operand, scale: usize) -> Val {
        let index = index.val(self, DType::I64);
        if self.is(index, 0) {
            pointer
        } else {
            self.define(Expr::Offset { pointer, index, scale }, Ty::Pointer)
        }
    }

    /// A pointer as an `i64`.
    pub fn address_of(&mut self, pointer: Val) -> Val {
        self.define(Expr::Prim(Prim::Bitcast(DType::I64), [pointer][..].into()), Ty::I64)
    }

    pub fn load(&mut self, pointer: Val, ty: Ty) -> Val {
        self.define(Expr::Load(pointer), ty)
    }

    pub fn store(&mut self, pointer: Val, value: Val) {
        self.push(Stmt::Store { pointer, value });
    }

    pub fn declare(&mut self, ty: Ty) -> Var {
        self.function.vars.push(ty)
    }

    /// A new variable of `initial`'s type.
    pub fn variable(&mut self, initial: Val) -> Var {
        let var = self.declare(self.ty(initial));
        self.set(var, initial);
        var
    }

    pub fn get(&mut self, var: Var) -> Val {
        self.define(Expr::Get(var), self.function.vars[var])
    }

    pub fn set(&mut self, var: Var, val: Val) {
        let val = self.widen(val, self.function.vars[var].lanes());
        assert_eq!(self.ty(val), self.function.vars[var], "a variable keeps its type");
        self.push(Stmt::Set(var, val));
    }
}

//! Copies a function with each vector, and each vector variable, cut into registers.

use super::Abilities;
use crate::packet::{Builder, Emit, Expr, Function, Stmt, Ty, Val, Var};
use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};
use tilex_abi::DType;
use tilex_xir::basic::Prim;

/// The lanes of a mask that no comparison has given a size.
pub const DEFAULT_MASK: DType = DType::I32;

pub type Registers = SmallVec<[Val; 4]>;

/// A vector of the source. Only if there is one register may it have lanes to spare.
#[derive(Clone)]
pub struct Parts {
    /// For a mask, the integer that each lane fills.
    pub dtype: DType,
    pub lanes: usize,
    pub registers: Registers,
}

/// What stands for a value of the source.
#[derive(Clone)]
pub enum Form {
    /// A scalar, or a vector with that in every lane.
    Uniform(Val),
    Split(Parts),
}

pub struct Splitter<'a> {
    pub source: &'a Function,
    pub abilities: Abilities,
    pub b: Builder,
    pub definitions: SecondaryMap<Val, Option<&'a Expr>>,
    forms: SecondaryMap<Val, Option<Form>>,
    vars: SecondaryMap<Var, SmallVec<[Var; 4]>>,
}

impl Emit for Splitter<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

pub fn split(source: &Function, abilities: Abilities) -> Function {
    let params: Vec<Ty> = source.params.iter().map(|&param| source.vals[param]).collect();
    let mut this = Splitter {
        source,
        abilities,
        b: Builder::new(&source.name, &params, source.returns),
        definitions: SecondaryMap::with_capacity(source.vals.len()),
        forms: SecondaryMap::with_capacity(source.vals.len()),
        vars: SecondaryMap::new(),
    };
    // Parameters keep their numbers.
    source.params.iter().for_each(|&param| this.forms[param] = Some(Form::Uniform(param)));
    for (var, &ty) in &source.vars {
        this.vars[var] = if ty.lanes() == 1 {
            smallvec![this.b.declare(ty)]
        } else {
            let register = this.register(stored(ty.dtype()));
            (0..ty.lanes().div_ceil(register.lanes())).map(|_| this.b.declare(register)).collect()
        };
    }
    this.block(&source.body);
    Function { is_exported: source.is_exported, ..this.b.finish() }
}

/// The dtype that a vector's lanes have when nothing else decides it.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DEFAULT_MASK } else { dtype }
}

/// The signed integer of so many bytes.
impl<'a> Splitter<'a> {
    pub fn register(&self, dtype: DType) -> Ty {
        Ty::Data(dtype, self.abilities.register_bytes / dtype.size())
    }

    pub fn dtype(&self, val: Val) -> DType {
        self.source.vals[val].dtype()
    }

    pub fn form(&self, val: Val) -> &Form {
        self.forms[val].as_ref().expect("a value is defined before its use")
    }

    pub fn uniform(&self, val: Val) -> Option<Val> {
        match self.form(val) {
            Form::Uniform(scalar) => Some(*scalar),
            Form::Split(_) => None,
        }
    }

    pub fn scalar(&self, val: Val) -> Val {
        self.uniform(val).expect("a scalar")
    }

    /// The lanes that vectors of one source type can share: for masks, the narrowest that any has.
    pub fn common_dtype(&self, vals: &[Val]) -> DType {
        let dtypes = vals.iter().filter_map(|&val| match self.form(val) {
            Form::Uniform(_) => None,
            Form::Split(parts) => Some(parts.dtype),
        });
        dtypes.min_by_key(|dtype| dtype.size()).unwrap_or(stored(self.dtype(vals[0])))
    }

    /// A vector in lanes of `dtype`, which is its own unless it is a mask.
    pub fn parts(&mut self, val: Val, dtype: DType) -> Parts {
        match self.form(val).clone() {
            Form::Split(parts) => self.resize(parts, dtype),
            Form::Uniform(scalar) => {
                let (lanes, each) = (self.source.vals[val].lanes(), self.register(dtype).lanes());
                let scalar = self.as_lane(scalar, dtype);
                let register = self.b.widen(scalar, each);
                Parts { dtype, lanes, registers: smallvec![register; lanes.div_ceil(each)] }
            }
        }
    }

    /// A bool as a mask's lane of `dtype`, or any other scalar as it is.
    fn as_lane(&mut self, scalar: Val, dtype: DType) -> Val {
        if self.b.ty(scalar).dtype() != DType::Bool {
            return scalar;
        }
        let number = self.b.convert(scalar, dtype);
        self.b.apply(Prim::Neg, &[number])
    }

    pub fn lane(&mut self, val: Val, lane: usize) -> Val {
        let (register, lane) = match self.form(val) {
            Form::Uniform(scalar) => return *scalar,
            Form::Split(parts) => self.locate(parts, lane),
        };
        let scalar = self.b.lane(register, lane);
        if self.dtype(val) == DType::Bool { self.b.ne(scalar, 0) } else { scalar }
    }

    /// The register that holds a lane, and its place there.
    pub fn locate(&self, parts: &Parts, lane: usize) -> (Val, usize) {
        let each = self.register(parts.dtype).lanes();
        (parts.registers[lane / each], lane % each)
    }

    /// A vector of the copy's scalars.
    pub fn assemble(&mut self, scalars: &[Val]) -> Parts {
        let dtype = stored(self.b.ty(scalars[0]).dtype());
        let each = self.register(dtype).lanes();
        let registers = scalars.chunks(each).map(|chunk| {
            let mut lanes: Vec<Val> = chunk.iter().map(|&lane| self.as_lane(lane, dtype)).collect();
            lanes.resize(each, lanes[0]);
            self.b.vector(&lanes)
        });
        Parts { dtype, lanes: scalars.len(), registers: registers.collect() }
    }

    /// One instruction that gives a register of `dtype`.
    pub fn instruction(&mut self, prim: Prim, args: &[Val], dtype: DType) -> Val {
        self.b.define(Expr::Prim(prim, args.into()), self.register(dtype))
    }

    pub fn bitcast(&mut self, register: Val, to: DType) -> Val {
        if self.b.ty(register).dtype() == to {
            return register;
        }
        self.instruction(Prim::Bitcast(to), &[register], to)
    }

    fn block(&mut self, block: &'a [Stmt]) -> Vec<Val> {
        for stmt in block {
            match stmt {
                Stmt::Def(val, expr) => {
                    self.definitions[*val] = Some(expr);
                    self.forms[*val] = Some(self.expr(expr, self.source.vals[*val]));
                }
                Stmt::Set(var, val) => {
                    let ty = self.source.vars[*var];
                    let pieces = match ty.lanes() {
                        1 => smallvec![self.scalar(*val)],
                        _ => self.parts(*val, stored(ty.dtype())).registers,
                    };
                    for (&var, piece) in self.vars[*var].iter().zip(pieces) {
                        self.b.set(var, piece);
                    }
                }
                Stmt::Store { pointer, value } => self.store(*pointer, *value),
                Stmt::If { condition, then, otherwise, is_rare } => {
                    let condition = self.scalar(*condition);
                    self.branch(
                        condition,
                        *is_rare,
                        |this| this.block(then),
                        |this| this.block(otherwise),
                    );
                }
                Stmt::Loop { body, again } => self.repeat(|this| {
                    this.block(body);
                    this.scalar(*again)
                }),
                Stmt::Return(value) => {
                    self.b.push(Stmt::Return(value.map(|value| self.scalar(value))));
                }
                Stmt::Prefetch(_) => {}
                Stmt::NonTemporalStore { .. } | Stmt::Fence => {
                    unreachable!("the machine has no streaming stores")
                }
                Stmt::MaskedStore { .. } | Stmt::StoreLanes { .. } => {
                    unreachable!("an earlier pass removes this")
                }
            }
        }
        Vec::new()
    }

    fn expr(&mut self, expr: &Expr, ty: Ty) -> Form {
        let lanes = ty.lanes();
        match expr {
            Expr::Splat(scalar) => Form::Uniform(self.scalar(*scalar)),
            Expr::Lane(vector, lane) => Form::Uniform(self.lane(*vector, *lane)),
            Expr::MaskBits(mask) => Form::Uniform(self.mask_bits(*mask)),
            Expr::Load(pointer) => self.load(*pointer, ty),
            Expr::Prim(prim, args) if lanes > 1 => Form::Split(self.lanewise(*prim, args, ty)),
            Expr::Prim(Prim::Ne, args) if let Some(any) = self.any(args) => Form::Uniform(any),
            Expr::Shuffle(a, c, picks) => Form::Split(self.shuffle(*a, *c, picks)),
            Expr::Vector(scalars) => {
                let scalars: Vec<Val> = scalars.iter().map(|&scalar| self.scalar(scalar)).collect();
                Form::Split(self.assemble(&scalars))
            }
            Expr::Get(var) => {
                let registers: Registers =
                    self.vars[*var].iter().map(|&var| self.b.get(var)).collect();
                match lanes {
                    1 => Form::Uniform(registers[0]),
                    _ => Form::Split(Parts { dtype: stored(ty.dtype()), lanes, registers }),
                }
            }
            _ => {
                let mut expr = expr.clone();
                expr.operands_mut().into_iter().for_each(|arg| *arg = self.scalar(*arg));
                Form::Uniform(self.b.define(expr, ty))
            }
        }
    }
}

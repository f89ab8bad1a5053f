//! Translates a legalised function to Cranelift IR, statement by statement.

use super::REGISTER_BYTES;
use crate::extremes::{Extreme, native_extremes};
use crate::packet::{Expr, Func, Function, Stmt, Ty, Val, Var};
use cranelift_codegen::ir::{
    self, AbiParam, Block, Endianness, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind,
    Type, Value, immediates, types,
};
use cranelift_entity::{PrimaryMap, SecondaryMap};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_module::{FuncId, Module};
use cranelift_object::ObjectModule;
use tilex_abi::{DType, Scalar};
use tilex_planner::Arch;

const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();
/// What [`Expr::Stack`] promises. Cranelift aligns a frame to a register's size only.
const STACK_ALIGNMENT: usize = 64;
/// For so many instructions a constant is reused. Then it is made again, which beats spilling it.
const CONSTANT_REACH: usize = 8;

/// Narrow floats travel as integers, and a bool is a byte that holds 0 or 1.
pub fn translate_type(ty: Ty) -> Type {
    let lane = match ty.dtype() {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        dtype => Type::int_with_byte_size(dtype.size() as u16).expect("up to eight bytes"),
    };
    lane.by(ty.lanes() as u32).expect("a vector fills one register")
}

fn parameter(ty: Ty) -> AbiParam {
    let parameter = AbiParam::new(translate_type(ty));
    match ty.dtype() {
        DType::I8 | DType::I16 => parameter.sext(),
        dtype if dtype.size() < 4 => parameter.uext(),
        _ => parameter,
    }
}

#[derive(Clone, Copy, Default)]
enum Translation {
    #[default]
    Undefined,
    Value(Value),
    /// Made where it is used. Holds its latest copy, and where that is.
    Constant(Option<(Value, Block, usize)>),
    /// A pointer plus a constant, which an access adds for nothing.
    Displaced(Value, i32),
}

pub struct Translator<'a> {
    pub b: FunctionBuilder<'a>,
    pub arch: Arch,
    function: &'a Function,
    object: &'a mut ObjectModule,
    ids: &'a PrimaryMap<Func, FuncId>,
    definitions: SecondaryMap<Val, Option<&'a Expr>>,
    translations: SecondaryMap<Val, Translation>,
    vars: PrimaryMap<Var, Variable>,
    extremes: SecondaryMap<Val, Option<Extreme>>,
}

/// Adds the function's parameters and result to an empty signature.
pub fn sign(function: &Function, signature: &mut ir::Signature) {
    signature.params.extend(function.params.iter().map(|&val| parameter(function.vals[val])));
    signature.returns.extend(function.returns.map(parameter));
}

/// Fills `into`, which has only its signature so far.
pub fn translate(
    function: &Function,
    arch: Arch,
    object: &mut ObjectModule,
    ids: &PrimaryMap<Func, FuncId>,
    into: &mut ir::Function,
    scratch: &mut FunctionBuilderContext,
) {
    let mut b = FunctionBuilder::new(into, scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    let vars = function.vars.values().map(|&ty| b.declare_var(translate_type(ty))).collect();
    let mut translations = SecondaryMap::with_capacity(function.vals.len());
    for (&param, &value) in function.params.iter().zip(b.block_params(entry)) {
        translations[param] = Translation::Value(value);
    }
    let definitions = SecondaryMap::with_capacity(function.vals.len());
    let extremes = native_extremes(function, arch);
    let mut this =
        Translator { extremes, b, arch, function, object, ids, definitions, translations, vars };
    this.enter(entry);
    this.block(&function.body);
    this.b.finalize(this.object.target_config());
}

impl<'a> Translator<'a> {
    pub fn ty(&self, val: Val) -> Ty {
        self.function.vals[val]
    }

    /// Goes on in a block that every jump to is already made.
    fn enter(&mut self, block: Block) {
        self.b.seal_block(block);
        self.b.switch_to_block(block);
    }

    /// Returns whether control reaches the end.
    fn block(&mut self, block: &'a [Stmt]) -> bool {
        block.iter().all(|stmt| self.stmt(stmt))
    }

    fn stmt(&mut self, stmt: &'a Stmt) -> bool {
        match stmt {
            Stmt::Def(val, _)
                if let Some(Extreme { is_minimum, operands }) = self.extremes[*val] =>
            {
                let [x, y] = operands.map(|operand| self.value(operand));
                let value =
                    if is_minimum { self.b.ins().fmin(x, y) } else { self.b.ins().fmax(x, y) };
                self.translations[*val] = Translation::Value(value);
            }
            Stmt::Def(val, expr) => {
                self.definitions[*val] = Some(expr);
                self.translations[*val] = self.definition(expr, self.ty(*val));
            }
            Stmt::Set(var, val) => {
                let value = self.value(*val);
                self.b.def_var(self.vars[*var], value);
            }
            Stmt::Store { pointer, value } => {
                let (value, (base, displacement)) = (self.value(*value), self.address(*pointer));
                self.b.ins().store(ACCESS, value, base, displacement);
            }
            Stmt::If { condition, then, otherwise, is_rare } => {
                let condition = self.value(*condition);
                let [first, second, join] = [(); 3].map(|()| self.b.create_block());
                self.b.ins().brif(condition, first, &[], second, &[]);
                if *is_rare {
                    self.b.set_cold_block(first);
                }
                let mut is_joined = false;
                for (start, side) in [(first, then), (second, otherwise)] {
                    self.enter(start);
                    if self.block(side) {
                        self.b.ins().jump(join, &[]);
                        is_joined = true;
                    }
                }
                self.enter(join);
                return is_joined;
            }
            Stmt::Loop { body, again } => {
                let [head, done] = [(); 2].map(|()| self.b.create_block());
                self.b.ins().jump(head, &[]);
                self.b.switch_to_block(head);
                let repeats = self.block(body);
                if repeats {
                    let again = self.value(*again);
                    self.b.ins().brif(again, head, &[], done, &[]);
                }
                self.b.seal_block(head);
                self.enter(done);
                return repeats;
            }
            Stmt::Return(value) => {
                let value = value.map(|value| self.value(value));
                self.b.ins().return_(value.as_slice());
                return false;
            }
            Stmt::MaskedStore { .. }
            | Stmt::StoreLanes { .. }
            | Stmt::NonTemporalStore { .. }
            | Stmt::Fence
            | Stmt::Prefetch(_) => {
                unreachable!("an earlier pass removes this")
            }
        }
        true
    }

    pub fn constant(&self, val: Val) -> Option<Scalar> {
        match self.definitions[val] {
            Some(Expr::Const(constant)) => Some(*constant),
            _ => None,
        }
    }

    fn definition(&mut self, expr: &Expr, ty: Ty) -> Translation {
        let is_constant = |val: &Val| self.constant(*val).is_some();
        match expr {
            Expr::Const(_) => Translation::Constant(None),
            Expr::Splat(scalar) if is_constant(scalar) => Translation::Constant(None),
            Expr::Vector(scalars) if scalars.iter().all(is_constant) => Translation::Constant(None),
            &Expr::Offset { pointer, index, scale }
                if let Some(index) = self.constant(index)
                    && let Ok(bytes) = index.as_i64().wrapping_mul(scale as i64).try_into() =>
            {
                Translation::Displaced(self.value(pointer), bytes)
            }
            _ => Translation::Value(self.expr(expr, ty)),
        }
    }

    pub fn value(&mut self, val: Val) -> Value {
        match self.translations[val] {
            Translation::Value(value) => value,
            Translation::Displaced(base, bytes) => self.b.ins().iadd_imm_s(base, i64::from(bytes)),
            Translation::Constant(latest) => {
                let block = self.b.current_block().expect("a block is open");
                let now = self.b.func.dfg.num_insts();
                let near =
                    latest.filter(|&(_, home, at)| home == block && now - at <= CONSTANT_REACH);
                let value = near.map_or_else(|| self.make_constant(val), |(value, ..)| value);
                self.translations[val] = Translation::Constant(Some((value, block, now)));
                value
            }
            Translation::Undefined => unreachable!("a value is defined before its use"),
        }
    }

    fn address(&mut self, pointer: Val) -> (Value, i32) {
        match self.translations[pointer] {
            Translation::Displaced(base, bytes) => (base, bytes),
            _ => (self.value(pointer), 0),
        }
    }

    fn make_constant(&mut self, val: Val) -> Value {
        let (size, ty) = (self.ty(val).dtype().size(), translate_type(self.ty(val)));
        let scalars = match self.definitions[val] {
            Some(Expr::Splat(scalar)) => std::slice::from_ref(scalar),
            Some(Expr::Vector(scalars)) => scalars,
            _ => &[val][..],
        };
        let bits =
            |lane: usize| self.constant(scalars[lane % scalars.len()]).expect("a constant").bits();
        let first = bits(0);
        match ty {
            types::F32 => self.b.ins().f32const(immediates::Ieee32::with_bits(first as u32)),
            types::F64 => self.b.ins().f64const(immediates::Ieee64::with_bits(first)),
            _ if !ty.is_vector() => self.b.ins().iconst(ty, first as i64),
            _ => {
                let bytes =
                    std::array::from_fn(|byte| bits(byte / size).to_le_bytes()[byte % size]);
                self.vector_constant(ty, bytes)
            }
        }
    }

    pub fn vector_constant(&mut self, ty: Type, bytes: [u8; REGISTER_BYTES]) -> Value {
        let constant = self.b.func.dfg.constants.insert(bytes[..].into());
        self.b.ins().vconst(ty, constant)
    }

    pub fn bitcast(&mut self, value: Value, to: Type) -> Value {
        if self.b.func.dfg.value_type(value) == to {
            return value;
        }
        self.b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn expr(&mut self, expr: &Expr, ty: Ty) -> Value {
        let result = translate_type(ty);
        match *expr {
            Expr::Prim(prim, ref args) => self.prim(prim, args, result),
            Expr::Splat(scalar) => {
                let scalar = self.value(scalar);
                self.b.ins().splat(result, scalar)
            }
            Expr::Vector(ref scalars) => {
                let first = self.value(scalars[0]);
                let mut vector = self.b.ins().splat(result, first);
                for (lane, &scalar) in (0..).zip(scalars).filter(|pair| *pair.1 != scalars[0]) {
                    let scalar = self.value(scalar);
                    vector = self.b.ins().insertlane(vector, scalar, lane as u8);
                }
                vector
            }
            Expr::Lane(vector, lane) => {
                let vector = self.value(vector);
                self.b.ins().extractlane(vector, lane as u8)
            }
            Expr::Shuffle(a, c, ref picks) => {
                let size = ty.dtype().size();
                let bytes: [u8; REGISTER_BYTES] =
                    std::array::from_fn(|byte| (picks[byte / size] * size + byte % size) as u8);
                let mask = self.b.func.dfg.immediates.push(bytes[..].into());
                let first = self.value_as(a, types::I8X16);
                let second = if a == c { first } else { self.value_as(c, types::I8X16) };
                let shuffled = self.b.ins().shuffle(first, second, mask);
                self.bitcast(shuffled, result)
            }
            Expr::MaskBits(mask) => {
                let mask = self.value(mask);
                self.b.ins().vhigh_bits(result, mask)
            }
            Expr::Offset { pointer, index, scale } => {
                let (pointer, index) = (self.value(pointer), self.value(index));
                let bytes = self.scaled(index, scale as i64);
                self.b.ins().iadd(pointer, bytes)
            }
            Expr::Stack(bytes) => {
                let slack = STACK_ALIGNMENT - REGISTER_BYTES;
                let (size, align) = ((bytes + slack) as u32, REGISTER_BYTES.ilog2() as u8);
                let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, size, align);
                let slot = self.b.create_sized_stack_slot(slot);
                let latest = self.b.ins().stack_addr(result, slot, slack as i32);
                self.b.ins().band_imm_s(latest, -(STACK_ALIGNMENT as i64))
            }
            Expr::Get(var) => self.b.use_var(self.vars[var]),
            Expr::Load(pointer) => {
                let (base, displacement) = self.address(pointer);
                self.b.ins().load(result, ACCESS, base, displacement)
            }
            Expr::Call(callee, ref args) => {
                let callee = self.object.declare_func_in_func(self.ids[callee], self.b.func);
                let args: Vec<Value> = args.iter().map(|&arg| self.value(arg)).collect();
                let call = self.b.ins().call(callee, &args);
                self.b.inst_results(call)[0]
            }
            _ => unreachable!("an earlier pass removes this"),
        }
    }

    pub fn value_as(&mut self, val: Val, ty: Type) -> Value {
        let value = self.value(val);
        self.bitcast(value, ty)
    }

    /// A scalar integer times a constant. A shift can become part of an address.
    pub fn scaled(&mut self, value: Value, factor: i64) -> Value {
        match factor {
            1 => value,
            2.. if factor.count_ones() == 1 => {
                self.b.ins().ishl_imm_u(value, i64::from(factor.ilog2()))
            }
            _ => self.b.ins().imul_imm_s(value, factor),
        }
    }
}

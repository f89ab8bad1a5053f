//! Spells packet IR as LLVM assembly, statement by statement.

use crate::Target;
use crate::extremes::{Extreme, native_extremes};
use crate::packet::{Expr, Function, Module, Native, Stmt, Ty, Val, walk};
use cranelift_entity::SecondaryMap;
use std::collections::BTreeSet;
use std::fmt::Write;
use tilex_abi::{DType, Scalar, symbols};
use tilex_planner::Arch;
use tilex_xir::basic::Prim;

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        _ = writeln!($writer.text, "{line}");
    }};
}

/// Several of LLVM's passes are quadratic in the length of a basic block, so longer ones are cut.
const BLOCK_STATEMENTS: usize = 400;

pub fn translate(module: &Module, target: &Target) -> String {
    let (mut text, mut declarations) = (String::new(), BTreeSet::new());
    for function in module.functions.values() {
        let mut writer = Writer {
            arch: target.machine.arch,
            has_dotprod: target.machine.has_dotprod,
            module,
            function,
            text: &mut text,
            declarations: &mut declarations,
            names: SecondaryMap::new(),
            extremes: native_extremes(function, target.machine.arch),
            counter: 0,
        };
        writer.function();
    }
    text.extend(declarations);
    let bits = 8 * target.machine.vector_bytes;
    let tuning = target.tuning().map_or(String::new(), |cpu| format!(r#""tune-cpu"="{cpu}" "#));
    // Apple's ABI wants a chain of frames.
    let frames = if target.is_macos() { r#""frame-pointer"="non-leaf" "# } else { "" };
    // A C program's debugger and profiler unwind by tables. The runtime's loader has no use for them.
    let is_for_c = module.functions.values().all(|function| function.name != symbols::RUN);
    let tables = if is_for_c { "uwtable " } else { "" };
    let (protection, flags) = protection(target);
    _ = writeln!(
        text,
        r#"attributes #0 = {{ nounwind {tables}{tuning}{frames}{protection}"no-builtins" "no-jump-tables"="true" "probe-stack"="inline-asm" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}
!0 = !{{!"branch_weights", i32 1, i32 2000}}
!1 = !{{i32 1}}"#
    );
    for (number, flag) in (2..).zip(flags) {
        _ = writeln!(text, r#"!{number} = !{{i32 8, !"{flag}", i32 1}}"#);
        _ = writeln!(text, "!llvm.module.flags = !{{!{number}}}");
    }
    text
}

/// The function attribute and the module flags with which LLVM adds landing pads, and the ELF note
/// without which a linker turns off CET or BTI for the whole program.
fn protection(target: &Target) -> (&'static str, &'static [&'static str]) {
    match target.machine.arch {
        _ if target.is_macos() => ("", &[]),
        Arch::X86_64 => ("", &["cf-protection-branch", "cf-protection-return"]),
        Arch::Aarch64 => (
            r#""branch-target-enforcement" "guarded-control-stack" "#,
            &["branch-target-enforcement", "guarded-control-stack"],
        ),
    }
}

/// ARM's assemblers mark `.byte` as data, which a disassembler would then not decode.
fn directive(code: &[u8], arch: Arch) -> String {
    let (name, numbers): (_, Vec<u32>) = match arch {
        Arch::X86_64 => (".byte", code.iter().map(|&byte| byte.into()).collect()),
        Arch::Aarch64 => {
            (".inst", code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
        }
    };
    let numbers: Vec<String> = numbers.iter().map(|number| format!("{number:#x}")).collect();
    format!("{name} {}", numbers.join(", "))
}

/// Narrow floats travel as integers, so that a move never touches their bits.
fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::F32 => "float",
        DType::F64 => "double",
        _ => ["i8", "i16", "i32", "i64"][dtype.size().ilog2() as usize],
    }
}

fn shaped(element: &str, lanes: usize) -> String {
    if lanes == 1 { element.into() } else { format!("<{lanes} x {element}>") }
}

/// `a` and `b` come with their types.
fn shuffle(a: &str, b: &str, picks: impl Iterator<Item = usize>) -> String {
    let picks: Vec<String> = picks.map(|pick| format!("i32 {pick}")).collect();
    format!("shufflevector {a}, {b}, <{} x i32> <{}>", picks.len(), picks.join(", "))
}

fn spell(ty: Ty) -> String {
    match ty {
        Ty::Pointer => "ptr".into(),
        Ty::Data(dtype, lanes) => shaped(element(dtype), lanes),
    }
}

/// The type as the name of an intrinsic has it.
fn suffix(ty: Ty) -> String {
    let kind = if matches!(ty.dtype(), DType::F32 | DType::F64) { 'f' } else { 'i' };
    let lanes = if ty.lanes() == 1 { String::new() } else { format!("v{}", ty.lanes()) };
    format!("{lanes}{kind}{}", 8 * ty.dtype().size())
}

fn literal(value: Scalar) -> String {
    match value.dtype() {
        DType::Bool => (value.bits() != 0).to_string(),
        DType::F32 => format!("bitcast (i32 {} to float)", value.bits() as i32),
        DType::F64 => format!("0x{:016X}", value.bits()),
        dtype => Scalar::from_bits(DType::signed(dtype.size()), value.bits()).to_string(),
    }
}

/// The instruction that is exactly `Min` or `Max` of a vector of floats. Left to find it, LLVM
/// sometimes settles for a comparison and a blend.
fn x86_extreme(prim: Prim, ty: Ty) -> Option<String> {
    let operation = if prim == Prim::Min { "min" } else { "max" };
    match (ty.dtype(), ty.bytes()) {
        (DType::F32, 16) => Some(format!("x86.sse.{operation}.ps")),
        (DType::F64, 16) => Some(format!("x86.sse2.{operation}.pd")),
        (DType::F32, 32) => Some(format!("x86.avx.{operation}.ps.256")),
        (DType::F64, 32) => Some(format!("x86.avx.{operation}.pd.256")),
        _ => None,
    }
}

struct Writer<'a> {
    arch: Arch,
    has_dotprod: bool,
    module: &'a Module,
    function: &'a Function,
    text: &'a mut String,
    declarations: &'a mut BTreeSet<String>,
    /// A register or a constant.
    names: SecondaryMap<Val, String>,
    extremes: SecondaryMap<Val, Option<Extreme>>,
    counter: usize,
}

impl Writer<'_> {
    fn ty(&self, val: Val) -> Ty {
        self.function.vals[val]
    }

    fn typed(&self, val: Val) -> String {
        format!("{} {}", spell(self.ty(val)), self.names[val])
    }

    fn fresh(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    /// Emits an instruction and returns its register.
    fn emit(&mut self, instruction: String) -> String {
        let register = format!("%t{}", self.fresh());
        line!(self, "  {register} = {instruction}");
        register
    }

    fn function(&mut self) {
        let function = self.function;
        function.params.iter().for_each(|&param| self.names[param] = format!("%{param}"));
        let params: Vec<String> = function.params.iter().map(|&param| self.typed(param)).collect();
        let linkage = if function.is_exported { "" } else { "internal " };
        let returns = function.returns.map_or("void".into(), spell);
        let head = format!("define {linkage}{returns} @{}({})", function.name, params.join(", "));
        if let Some(code) = &function.machine_code {
            line!(self, "{head} naked noinline #0 {{");
            line!(self, r#"  call void asm sideeffect "{}", ""()"#, directive(code, self.arch));
            return line!(self, "  unreachable\n}}");
        }
        line!(self, "{head} #0 {{");
        // Only in the first block is an `alloca` a fixed part of the frame.
        let mut vars = BTreeSet::new();
        walk(&function.body, &mut |stmt| match stmt {
            Stmt::Set(var, _) | Stmt::Def(_, Expr::Get(var)) => _ = vars.insert(*var),
            Stmt::Def(val, expr @ Expr::Stack(_)) => {
                self.names[*val] = self.expr(expr, Ty::Pointer)
            }
            _ => {}
        });
        for var in vars {
            line!(self, "  %{var} = alloca {}", spell(function.vars[var]));
        }
        self.block(&function.body);
        line!(self, "  unreachable\n}}");
    }

    fn block(&mut self, block: &[Stmt]) {
        let mut length = 0;
        for stmt in block {
            length = match stmt {
                Stmt::If { .. } | Stmt::Loop { .. } => 0,
                Stmt::Def(_, Expr::Const(_) | Expr::Get(_)) | Stmt::Set(..) => length,
                Stmt::Def(_, Expr::Splat(scalar)) if !self.names[*scalar].starts_with('%') => {
                    length
                }
                _ => length + 1,
            };
            if length > BLOCK_STATEMENTS {
                // A plain branch would be merged away again. This one is no instruction at all.
                let label = self.fresh();
                line!(self, r#"  callbr void asm sideeffect "", ""() to label %cut{label} []"#);
                line!(self, "cut{label}:");
                length = 0;
            }
            match stmt {
                Stmt::Def(val, _) if let Some(extreme) = self.extremes[*val] => {
                    let (ty, name) =
                        (self.ty(*val), if extreme.is_minimum { "minimum" } else { "maximum" });
                    let name = format!("{name}.{}", suffix(ty));
                    let call = self.intrinsic(&spell(ty), &name, &extreme.operands, "");
                    self.names[*val] = self.emit(call);
                }
                Stmt::Def(_, Expr::Stack(_)) => {}
                Stmt::Def(val, expr) => self.names[*val] = self.expr(expr, self.ty(*val)),
                Stmt::Set(var, val) => line!(self, "  store {}, ptr %{var}", self.typed(*val)),
                Stmt::Store { pointer, value } => {
                    line!(
                        self,
                        "  store {}, {}, align {}",
                        self.typed(*value),
                        self.typed(*pointer),
                        self.ty(*value).dtype().size()
                    );
                }
                Stmt::NonTemporalStore { pointer, value } => {
                    let (stored, bytes) = (self.typed(*value), self.ty(*value).bytes());
                    line!(
                        self,
                        "  store {stored}, {}, align {bytes}, !nontemporal !1",
                        self.typed(*pointer)
                    );
                }
                Stmt::Fence => {
                    let call = self.intrinsic("void", "x86.sse.sfence", &[], "");
                    line!(self, "  {call}");
                }
                Stmt::Prefetch(pointer) => {
                    self.declarations
                        .insert("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)\n".into());
                    // For reading, into every level, as data.
                    line!(
                        self,
                        "  call void @llvm.prefetch.p0({}, i32 0, i32 3, i32 1)",
                        self.typed(*pointer)
                    );
                }
                Stmt::MaskedStore { pointer, value, mask } => {
                    self.masked_store(*pointer, *value, *mask)
                }
                Stmt::If { condition, then, otherwise, is_rare } => {
                    let label = self.fresh();
                    let weights = if *is_rare { ", !prof !0" } else { "" };
                    line!(
                        self,
                        "  br {}, label %then{label}, label %else{label}{weights}",
                        self.typed(*condition)
                    );
                    for (name, inner) in [("then", then), ("else", otherwise)] {
                        line!(self, "{name}{label}:");
                        self.block(inner);
                        line!(self, "  br label %join{label}");
                    }
                    line!(self, "join{label}:");
                }
                Stmt::Loop { body, again } => {
                    let label = self.fresh();
                    line!(self, "  br label %loop{label}\nloop{label}:");
                    self.block(body);
                    line!(
                        self,
                        "  br {}, label %loop{label}, label %done{label}\ndone{label}:",
                        self.typed(*again)
                    );
                }
                Stmt::Return(value) => {
                    let label = self.fresh();
                    line!(
                        self,
                        "  ret {}\nreturned{label}:",
                        value.map_or("void".into(), |value| self.typed(value))
                    );
                }
                Stmt::StoreLanes { .. } => unreachable!("the layout pass removes this"),
            }
        }
    }

    /// A call, whose last argument is `extra`, a type and a constant, if that is not empty.
    fn intrinsic(&mut self, returns: &str, name: &str, args: &[Val], extra: &str) -> String {
        let typed = args.iter().map(|&arg| (spell(self.ty(arg)), self.typed(arg)));
        let last = extra.rsplit_once(' ').map(|(ty, _)| (ty.into(), extra.into()));
        self.declared_call(returns, name, Vec::from_iter(typed.chain(last)))
    }

    /// Each argument is a type, and a value with that type before it.
    fn declared_call(&mut self, returns: &str, name: &str, args: Vec<(String, String)>) -> String {
        let (types, values): (Vec<_>, Vec<_>) = args.into_iter().unzip();
        self.declarations.insert(format!("declare {returns} @llvm.{name}({})\n", types.join(", ")));
        format!("call {returns} @llvm.{name}({})", values.join(", "))
    }

    /// LLVM 22 turns a store whose mask it knows to have one lane into a scalar store. If it has merged a truncation
    /// into that store, it then writes the wider type. So the mask of what could be truncated is hidden from it.
    fn masked_store(&mut self, pointer: Val, value: Val, mask: Val) {
        let (ty, mut lanes) = (self.ty(value), self.typed(mask));
        let (bools, bits) = (spell(self.ty(mask)), format!("i{}", ty.lanes()));
        if ty.dtype().size() < 8 && ty.dtype() != DType::F32 {
            let word = self.emit(format!("bitcast {lanes} to {bits}"));
            let word = self.emit(format!("zext {bits} {word} to i64"));
            let word = self.emit(format!("call i64 asm \"\", \"=r,0\"(i64 {word}) memory(none)"));
            let word = self.emit(format!("trunc i64 {word} to {bits}"));
            lanes = format!("{bools} {}", self.emit(format!("bitcast {bits} {word} to {bools}")));
        }
        let args = vec![
            (spell(ty), self.typed(value)),
            ("ptr".into(), self.typed(pointer)),
            (bools, lanes),
        ];
        let call = self.declared_call("void", &format!("masked.store.{}.p0", suffix(ty)), args);
        line!(self, "  {call}");
    }

    fn native(&mut self, instruction: Native, val: Val) -> String {
        match instruction {
            Native::WidenBf16 => {
                let picks = (0..Native::LANES).flat_map(|lane| [Native::LANES, lane]);
                let words =
                    self.emit(shuffle(&self.typed(val), "<16 x i16> zeroinitializer", picks));
                format!("bitcast <32 x i16> {words} to <16 x float>")
            }
            Native::WidenBf16ByBytes => {
                let bytes = self.emit(format!("bitcast {} to <32 x i8>", self.typed(val)));
                let picks = (0..Native::LANES).flat_map(|lane| [0, 0, 2 * lane, 2 * lane + 1]);
                let spread =
                    self.emit(shuffle(&format!("<32 x i8> {bytes}"), "<32 x i8> poison", picks));
                // Shown the mask, LLVM would permute words, which takes Intel's cores three slots.
                let upper_halves = "double 0xCCCCCCCCCCCCCCCC";
                let hidden = self.intrinsic("double", "arithmetic.fence.f64", &[], upper_halves);
                let hidden = self.emit(hidden);
                let mask = self.emit(format!("bitcast double {hidden} to <64 x i1>"));
                let kept = self.emit(format!(
                    "select <64 x i1> {mask}, <64 x i8> {spread}, <64 x i8> zeroinitializer"
                ));
                format!("bitcast <64 x i8> {kept} to <16 x float>")
            }
            Native::RoundToBf16 if self.ty(val).lanes() > Native::LANES => {
                let [low, high] = [0, Native::LANES].map(|first| {
                    self.emit(shuffle(
                        &self.typed(val),
                        "<32 x float> poison",
                        first..first + Native::LANES,
                    ))
                });
                let name = "<32 x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512";
                self.declarations.insert(format!("declare {name}(<16 x float>, <16 x float>)\n"));
                let call = format!("call {name}(<16 x float> {high}, <16 x float> {low})");
                format!("bitcast <32 x bfloat> {} to <32 x i16>", self.emit(call))
            }
            Native::RoundToBf16 => {
                let name = "x86.avx512bf16.cvtneps2bf16.512";
                let call = self.intrinsic("<16 x bfloat>", name, &[val], "");
                format!("bitcast <16 x bfloat> {} to <16 x i16>", self.emit(call))
            }
            Native::IsSubnormal => {
                self.intrinsic("<16 x i1>", "x86.avx512.fpclass.ps.512", &[val], "i32 32")
            }
        }
    }

    /// From `pmaddwd` and an addition, LLVM makes `vpdpwssd` where the CPU has it.
    fn dot(&mut self, [sums, left, right]: [Val; 3]) -> String {
        if self.ty(sums).dtype() == DType::F32 {
            let (ty, lanes) = (spell(self.ty(sums)), self.ty(sums).lanes());
            let pairs = format!("<{} x bfloat>", 2 * lanes);
            let [left, right] = [left, right]
                .map(|side| self.emit(format!("bitcast {} to {pairs}", self.typed(side))));
            let name = format!("{ty} @llvm.x86.avx512bf16.dpbf16ps.{}", 32 * lanes);
            self.declarations.insert(format!("declare {name}({ty}, {pairs}, {pairs})\n"));
            return format!("call {name}({}, {pairs} {left}, {pairs} {right})", self.typed(sums));
        }
        if self.ty(left).dtype() == DType::I16 {
            let pairs = self.intrinsic("<8 x i32>", "x86.avx2.pmadd.wd", &[left, right], "");
            let pairs = self.emit(pairs);
            return format!("add {}, {pairs}", self.typed(sums));
        }
        // LLVM misses the general form when it has hoisted or folded an operand's widening.
        if self.has_dotprod && self.ty(left) == self.ty(right) {
            let sign = if self.ty(left).dtype().is_unsigned() { 'u' } else { 's' };
            let name = format!("aarch64.neon.{sign}dot.v4i32.v16i8");
            return self.intrinsic("<4 x i32>", &name, &[sums, left, right], "");
        }
        let [left, right] = [left, right].map(|side| {
            let widen = if self.ty(side).dtype().is_unsigned() { "zext" } else { "sext" };
            self.emit(format!("{widen} {} to <16 x i32>", self.typed(side)))
        });
        let products = self.emit(format!("mul <16 x i32> {left}, {right}"));
        let name = "<4 x i32> @llvm.vector.partial.reduce.add.v4i32.v16i32";
        self.declarations.insert(format!("declare {name}(<4 x i32>, <16 x i32>)\n"));
        format!("call {name}({}, <16 x i32> {products})", self.typed(sums))
    }

    fn expr(&mut self, expr: &Expr, ty: Ty) -> String {
        let result = spell(ty);
        let is_constant = |val: &Val| !self.names[*val].starts_with('%');
        let instruction = match expr {
            Expr::Const(value) => return literal(*value),
            Expr::Splat(scalar) if is_constant(scalar) => {
                return format!("splat ({})", self.typed(*scalar));
            }
            Expr::Splat(scalar) => {
                let first = self
                    .emit(format!("insertelement {result} poison, {}, i32 0", self.typed(*scalar)));
                format!(
                    "shufflevector {result} {first}, {result} poison, {} zeroinitializer",
                    shaped("i32", ty.lanes())
                )
            }
            Expr::Vector(scalars) => {
                let insert = |vector, (lane, &scalar)| {
                    self.emit(format!(
                        "insertelement {result} {vector}, {}, i32 {lane}",
                        self.typed(scalar)
                    ))
                };
                return scalars.iter().enumerate().fold("poison".into(), insert);
            }
            Expr::Prim(prim, args) => self.prim(*prim, args, ty),
            Expr::Lane(vector, lane) => {
                format!("extractelement {}, i32 {lane}", self.typed(*vector))
            }
            Expr::Shuffle(a, b, picks) => {
                shuffle(&self.typed(*a), &self.typed(*b), picks.iter().copied())
            }
            Expr::MaskBits(mask) => {
                let lanes = self.ty(*mask).lanes();
                let bits = self.emit(format!("bitcast {} to i{lanes}", self.typed(*mask)));
                format!("zext i{lanes} {bits} to i32")
            }
            Expr::Native(instruction, val) => self.native(*instruction, *val),
            Expr::Dot(operands) => self.dot(*operands),
            Expr::Offset { pointer, index, scale } => {
                format!(
                    "getelementptr [{scale} x i8], {}, {}",
                    self.typed(*pointer),
                    self.typed(*index)
                )
            }
            Expr::Stack(bytes) => format!("alloca [{bytes} x i8], align 64"),
            Expr::Get(var) => format!("load {result}, ptr %{var}"),
            Expr::Load(pointer) => {
                format!("load {result}, {}, align {}", self.typed(*pointer), ty.dtype().size())
            }
            Expr::MaskedLoad { pointer, mask } => self.intrinsic(
                &result,
                &format!("masked.load.{}.p0", suffix(ty)),
                &[*pointer, *mask],
                &format!("{result} zeroinitializer"),
            ),
            Expr::Call(callee, args) => {
                let args: Vec<String> = args.iter().map(|&arg| self.typed(arg)).collect();
                format!(
                    "call {result} @{}({})",
                    self.module.functions[*callee].name,
                    args.join(", ")
                )
            }
            Expr::Alloca { .. } | Expr::Slot(_) | Expr::Element { .. } | Expr::LoadLanes { .. } => {
                unreachable!("the layout pass removes this")
            }
        };
        self.emit(instruction)
    }

    fn prim(&mut self, prim: Prim, args: &[Val], ty: Ty) -> String {
        let operand = self.ty(args[args.len() - 1]);
        let (is_float, is_unsigned) = (operand.dtype().is_float(), operand.dtype().is_unsigned());
        let (result, a, b) =
            (spell(ty), self.typed(args[0]), self.names[args[args.len() - 1]].clone());
        let is_x86 = self.arch == Arch::X86_64;
        let by_kind = |float, signed, unsigned| {
            if is_float {
                float
            } else if is_unsigned {
                unsigned
            } else {
                signed
            }
        };
        let mut call = |name: &str, extra| {
            self.intrinsic(&result, &format!("{name}.{}", suffix(ty)), args, extra)
        };
        let opcode = match prim {
            Prim::Add => by_kind("fadd", "add", "add"),
            Prim::Sub => by_kind("fsub", "sub", "sub"),
            Prim::Mul => by_kind("fmul", "mul", "mul"),
            Prim::Div => by_kind("fdiv", "sdiv", "udiv"),
            Prim::And => "and",
            Prim::Or => "or",
            Prim::Xor => "xor",
            Prim::Eq => by_kind("fcmp oeq", "icmp eq", "icmp eq"),
            Prim::Ne => by_kind("fcmp une", "icmp ne", "icmp ne"),
            Prim::Lt => by_kind("fcmp olt", "icmp slt", "icmp ult"),
            Prim::Le => by_kind("fcmp ole", "icmp sle", "icmp ule"),
            // After a minimum's `or`, LLVM would flip the sign in an integer register, and move it back.
            Prim::Neg if is_float && is_x86 && ty.lanes() == 1 => {
                let fence = call("arithmetic.fence", "");
                return format!("fneg {result} {}", self.emit(fence));
            }
            Prim::Neg if is_float => return format!("fneg {a}"),
            Prim::Neg => return format!("sub {result} zeroinitializer, {b}"),
            Prim::Not => {
                return format!("xor {a}, {}", self.splat(ty, Scalar::int(ty.dtype(), -1)));
            }
            Prim::Abs if is_unsigned => return format!("bitcast {a} to {result}"),
            Prim::Abs => return if is_float { call("fabs", "") } else { call("abs", "i1 false") },
            Prim::Fma => return call("fma", ""),
            Prim::Sqrt => return call("sqrt", ""),
            Prim::Floor => return call("floor", ""),
            Prim::Ceil => return call("ceil", ""),
            Prim::Round => return call("roundeven", ""),
            Prim::Min if !is_float => return call(by_kind("", "smin", "umin"), ""),
            Prim::Max if !is_float => return call(by_kind("", "smax", "umax"), ""),
            Prim::Min | Prim::Max if let Some(name) = x86_extreme(prim, ty).filter(|_| is_x86) => {
                return self.intrinsic(&result, &name, args, "");
            }
            Prim::Min | Prim::Max => {
                let holds = self.emit(format!(
                    "fcmp {} {a}, {b}",
                    if prim == Prim::Min { "olt" } else { "ogt" }
                ));
                return format!("select {} {holds}, {a}, {result} {b}", shaped("i1", ty.lanes()));
            }
            Prim::Shl | Prim::Shr | Prim::ShrLogical => {
                let most = Scalar::int(ty.dtype(), 8 * ty.dtype().size() as i64 - 1);
                let amount = self.emit(format!("and {result} {b}, {}", self.splat(ty, most)));
                let opcode = match prim {
                    Prim::Shl => "shl",
                    Prim::Shr if !is_unsigned => "ashr",
                    _ => "lshr",
                };
                return format!("{opcode} {a}, {amount}");
            }
            Prim::Select => return format!("select {a}, {}, {result} {b}", self.typed(args[1])),
            Prim::Bitcast(_) if operand == Ty::Pointer => return format!("ptrtoint {a} to i64"),
            Prim::Bitcast(_) => return format!("bitcast {a} to {result}"),
            Prim::Convert(_) => return self.convert(args[0], ty),
        };
        format!("{opcode} {a}, {b}")
    }

    fn splat(&self, ty: Ty, value: Scalar) -> String {
        if ty.lanes() == 1 {
            literal(value)
        } else {
            format!("splat ({} {})", element(ty.dtype()), literal(value))
        }
    }

    fn convert(&mut self, val: Val, ty: Ty) -> String {
        let (from, to) = (self.ty(val).dtype(), ty.dtype());
        let (source, result, halves) = (self.typed(val), spell(ty), shaped("half", ty.lanes()));
        let is_unsigned = from.is_unsigned() || from == DType::Bool;
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == DType::F16 => {
                let half = self.emit(format!("bitcast {source} to {halves}"));
                return format!("fpext {halves} {half} to {result}");
            }
            _ if to == DType::F16 => {
                let half = self.emit(format!("fptrunc {source} to {halves}"));
                return format!("bitcast {halves} {half} to {result}");
            }
            (true, true) if to.size() > from.size() => "fpext",
            (true, true) => "fptrunc",
            (true, false) => {
                // Out of range, LLVM's result is poison, which must not reach a branch or an address.
                let integer = self.emit(format!("fptosi {source} to {result}"));
                return format!("freeze {result} {integer}");
            }
            (false, true) if is_unsigned => "uitofp",
            (false, true) => "sitofp",
            (false, false) if from != DType::Bool && to.size() == from.size() => "bitcast",
            (false, false) if to.size() < from.size() => "trunc",
            (false, false) if is_unsigned => "zext",
            (false, false) => "sext",
        };
        format!("{opcode} {source} to {result}")
    }
}

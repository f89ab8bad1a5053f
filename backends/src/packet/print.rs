//! Packet IR as text, for people.

use super::{Expr, Function, Limits, Module, Stmt, TempPosition, Ty, Val};
use std::fmt::{self, Display, Formatter};
use tilex_xir::basic::Prim;

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointer => f.write_str("ptr"),
            Self::Data(dtype, 1) => write!(f, "{dtype}"),
            Self::Data(dtype, lanes) => write!(f, "{dtype}x{lanes}"),
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for function in self.functions.values() {
            let params = list(
                function.params.iter().map(|&param| format!("{param}: {}", function.vals[param])),
            );
            let returns = function.returns.map_or(String::new(), |ty| format!(" -> {ty}"));
            let visibility = if function.is_exported { "export " } else { "" };
            writeln!(f, "{visibility}fn {}({params}){returns} {{", function.name)?;
            if let Some(code) = &function.machine_code {
                writeln!(f, "    machine_code {code:02x?}")?;
            }
            Printer { module: self, function }.block(f, &function.body, 1)?;
            writeln!(f, "}}\n")?;
        }
        Ok(())
    }
}

impl Display for Limits {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.count.map_or(Ok(()), |count| write!(f, " first {count}"))?;
        self.guard.map_or(Ok(()), |guard| write!(f, " where {} else {}", guard.mask, guard.dummy))
    }
}

impl Display for TempPosition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: [{}; {}], {}", self.array, self.dtype, self.elements, self.position)
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

struct Printer<'a> {
    module: &'a Module,
    function: &'a Function,
}

impl Printer<'_> {
    fn block(&self, f: &mut Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "    ".repeat(depth);
        for stmt in block {
            f.write_str(&indent)?;
            match stmt {
                Stmt::Def(val, expr) => {
                    writeln!(f, "{val}: {} = {}", self.function.vals[*val], self.expr(expr))?
                }
                Stmt::Set(var, val) => writeln!(f, "{var} <- {val}")?,
                Stmt::Store { pointer, value } => writeln!(f, "store {pointer}, {value}")?,
                Stmt::NonTemporalStore { pointer, value } => {
                    writeln!(f, "non_temporal_store {pointer}, {value}")?
                }
                Stmt::Fence => writeln!(f, "fence")?,
                Stmt::Prefetch(pointer) => writeln!(f, "prefetch {pointer}")?,
                Stmt::MaskedStore { pointer, value, mask } => {
                    writeln!(f, "masked_store {pointer}, {value}, {mask}")?
                }
                Stmt::StoreLanes { address, value, limits } => {
                    writeln!(f, "store_lanes {address}, {value}{limits}")?
                }
                Stmt::Return(value) => writeln!(
                    f,
                    "return{}",
                    value.map_or(String::new(), |value: Val| format!(" {value}"))
                )?,
                Stmt::If { condition, then, otherwise, is_rare } => {
                    writeln!(f, "if {}{condition} {{", if *is_rare { "rarely " } else { "" })?;
                    self.block(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{indent}}} else {{")?;
                        self.block(f, otherwise, depth + 1)?;
                    }
                    writeln!(f, "{indent}}}")?;
                }
                Stmt::Loop { body, again } => {
                    writeln!(f, "do {{")?;
                    self.block(f, body, depth + 1)?;
                    writeln!(f, "{indent}}} while {again}")?;
                }
            }
        }
        Ok(())
    }

    fn expr(&self, expr: &Expr) -> String {
        match expr {
            Expr::Const(value) => value.to_string(),
            Expr::Prim(Prim::Convert(_), args) => format!("convert {}", args[0]),
            Expr::Prim(Prim::Bitcast(_), args) => format!("bitcast {}", args[0]),
            Expr::Prim(prim, args) => {
                format!("{} {}", format!("{prim:?}").to_lowercase(), list(args))
            }
            Expr::Splat(scalar) => format!("splat {scalar}"),
            Expr::Vector(scalars) => format!("[{}]", list(scalars)),
            Expr::Lane(vector, lane) => format!("{vector}[{lane}]"),
            Expr::Shuffle(a, b, picks) => format!("shuffle {a}, {b}, [{}]", list(picks)),
            Expr::Dot([sums, left, right]) => format!("dot {sums}, {left}, {right}"),
            Expr::Native(instruction, val) => format!("{instruction:?} {val}"),
            Expr::MaskBits(mask) => format!("mask_bits {mask}"),
            Expr::Offset { pointer, index, scale } => format!("{pointer} + {index} * {scale}"),
            Expr::Stack(bytes) => format!("stack {bytes}"),
            Expr::Get(var) => var.to_string(),
            Expr::Load(pointer) => format!("load {pointer}"),
            Expr::MaskedLoad { pointer, mask } => format!("masked_load {pointer}, {mask}"),
            Expr::Call(callee, args) => {
                format!("{}({})", self.module.functions[*callee].name, list(args))
            }
            Expr::Alloca { temp, storage } => format!("alloca {temp} at {storage}"),
            Expr::Slot(place) => format!("slot {place}"),
            Expr::Element { place, step } => format!("element {place} step {step}"),
            Expr::LoadLanes { address, limits } => format!("load_lanes {address}{limits}"),
        }
    }
}

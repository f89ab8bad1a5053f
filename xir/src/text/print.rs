//! Writes the text form.

use super::{FAULTS, ORDERS, PAIR_OPS, PARAM_KINDS, REDUCE_KINDS, is_value, is_word_character};
use crate::ir::*;
use crate::sym::{Atom, Sym};
use std::fmt::{self, Write};
use tilex_abi::Scalar;

impl Kernel {
    /// A symbolic integer for people: dims and values go by their names in the source.
    pub fn show(&self, sym: &Sym) -> String {
        Printer { kernel: self, for_people: true }.sym(sym)
    }

    /// A type for people, such as `f32[R, 2*H]`.
    pub fn show_type(&self, ty: &Type) -> String {
        Printer { kernel: self, for_people: true }.ty(ty)
    }

    /// Subscripts for people, such as `[r, :N]`.
    pub fn show_subscripts(&self, at: &[Subscript]) -> String {
        Printer { kernel: self, for_people: true }.subscripts(at)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printer = Printer { kernel: self, for_people: false };
        writeln!(f, "kernel {}", printer.name(&self.name))?;
        if !self.dims.is_empty() {
            writeln!(f, "dims {}", list(self.dims.values(), |name| printer.name(name)))?;
        }
        for param in self.params.values() {
            let (kind, name) = (spelling(PARAM_KINDS, param.kind), printer.name(&param.name));
            writeln!(f, "{kind} {name}: {}{}", printer.ty(&param.ty), site(param.site))?;
        }
        for &(input, output) in &self.in_place {
            writeln!(f, "in_place {}, {}", printer.param(input), printer.param(output))?;
        }
        printer.block(f, self.body, 0)?;
        writeln!(f)
    }
}

struct Printer<'a> {
    kernel: &'a Kernel,
    for_people: bool,
}

impl Printer<'_> {
    fn name(&self, name: &str) -> String {
        let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(is_word_character)
            && !is_value(name)
            && PAIR_OPS.iter().all(|(_, op)| name != *op);
        if is_plain || self.for_people { name.to_owned() } else { quoted(name) }
    }

    fn param(&self, param: Param) -> String {
        self.name(&self.kernel[param].name)
    }

    fn atom(&self, atom: &Atom) -> String {
        match atom {
            Atom::Dim(dim) => self.name(&self.kernel.dims[*dim]),
            Atom::Value(value) => match &self.kernel[*value].name {
                Some(name) if self.for_people => name.clone(),
                _ => value.to_string(),
            },
            Atom::Pair(op, pair) => {
                format!("{}({})", spelling(PAIR_OPS, *op), list(pair.iter(), |side| self.sym(side)))
            }
        }
    }

    fn sym(&self, sym: &Sym) -> String {
        sym.spell("*", |atom| self.atom(atom))
    }

    fn syms(&self, syms: &[Sym]) -> String {
        format!("[{}]", list(syms, |sym| self.sym(sym)))
    }

    fn ty(&self, ty: &Type) -> String {
        format!("{}{}", ty.dtype, if ty.is_scalar() { String::new() } else { self.syms(&ty.shape) })
    }

    fn subscripts(&self, at: &[Subscript]) -> String {
        let subscript = |subscript: &Subscript| match subscript {
            Subscript::Point(position) => self.sym(position),
            Subscript::Range { start, step, len } => {
                match (self.sym(start), self.sym(len), step.is(1)) {
                    (_, len, true) if start.is(0) => format!(":{len}"),
                    (start, len, true) => format!("{start}:+{len}"),
                    (start, len, false) => format!("{start}:+{len}:{}", self.sym(step)),
                }
            }
        };
        format!("[{}]", list(at, subscript))
    }

    fn definitions(&self, values: &[Value]) -> String {
        list(values, |&value| {
            let data = &self.kernel[value];
            let name = data.name.as_ref().map(|name| format!(" {}", quoted(name)));
            format!("{value}{}: {}", name.unwrap_or_default(), self.ty(&data.ty))
        })
    }

    /// The operation without its blocks.
    fn op(&self, op: &Op) -> String {
        match op {
            Op::Const(value) => format!("const {}", constant(*value)),
            Op::Arg(param) => format!("arg {}", self.param(*param)),
            Op::Size(sym) => format!("size {}", self.sym(sym)),
            Op::Iota(len) => format!("iota {}", self.sym(len)),
            Op::Map(op, args) => format!("{} {}", op.name(), list(args, Value::to_string)),
            Op::Broadcast { value, axes, .. } => format!("broadcast {value} {axes:?}"),
            Op::Load { tensor, at } => {
                format!("load {}{}", self.param(*tensor), self.subscripts(at))
            }
            Op::Store { tensor, at, value } => {
                format!("store {}{}, {value}", self.param(*tensor), self.subscripts(at))
            }
            Op::Blank(_) => "blank".into(),
            Op::Prefetch { tensor, at } => {
                format!("prefetch {}{}", self.param(*tensor), self.subscripts(at))
            }
            Op::Extract { tile, at } => format!("extract {tile}{}", self.subscripts(at)),
            Op::Insert { tile, at, value } => {
                format!("insert {tile}{}, {value}", self.subscripts(at))
            }
            Op::Reduce(Reduce { kind, value, times, axis, order }) => {
                let (kind, order) = (spelling(REDUCE_KINDS, *kind), spelling(ORDERS, *order));
                let times = times.map(|times| format!(" times {times}")).unwrap_or_default();
                format!("reduce {kind} {value}{times} axis {axis} {order}")
            }
            Op::Check(Check::Index { index, size, position }) => {
                format!("check index {index}, {}, {}", self.sym(size), self.sym(position))
            }
            Op::Check(Check::Divisor(value)) => format!("check divisor {value}"),
            Op::Check(Check::NonEmpty(len)) => format!("check nonempty {}", self.sym(len)),
            Op::Check(Check::SameLength(a, b)) => {
                format!("check same_length {}, {}", self.sym(a), self.sym(b))
            }
            Op::Check(Check::Step(step)) => format!("check step {}", self.sym(step)),
            Op::Check(Check::Indices(Indices { index, size, first, steps })) => {
                let (size, first, steps) = (self.sym(size), self.sym(first), self.syms(steps));
                format!("check indices {index}, {size}, {first}, {steps}")
            }
            Op::Check(Check::Counts { counts, sources, len }) => {
                format!("check counts {counts}, {}, {}", self.sym(sources), self.sym(len))
            }
            Op::Check(Check::Fits { len, size, axis }) => {
                format!("check fits {}, {} axis {axis}", self.sym(len), self.sym(size))
            }
            Op::Check(Check::Holds { condition, fault, details }) => {
                format!(
                    "check holds {condition} {} {}",
                    spelling(FAULTS, *fault),
                    self.syms(details)
                )
            }
            Op::Reshape(Reshape { tile, axes, lengths }) => format!(
                "reshape {tile}, {}, {} axis {}",
                axes.len(),
                self.syms(lengths),
                axes.start
            ),
            Op::Concatenate { tiles, axis } => {
                format!("concatenate {} axis {axis}", list(tiles, Value::to_string))
            }
            Op::Product(product) => format!("product {}, {}", product.left, product.right),
            Op::Scan(Scan { kind, value, axis }) => {
                format!("scan {} {value} axis {axis}", spelling(REDUCE_KINDS, *kind))
            }
            Op::Sort(Sort { value, axis, is_descending, count }) => {
                let order = if *is_descending { " descending" } else { "" };
                format!("sort {value}, {} axis {axis}{order}", self.sym(count))
            }
            Op::Print { texts, values } => format!(
                "print [{}] [{}]",
                list(texts, |text| quoted(text)),
                list(values, Value::to_string)
            ),
            Op::Gather { tile, index, axis } => format!("gather {tile}, {index} axis {axis}"),
            Op::Lookup { tile, positions, axis } => {
                format!("lookup {tile}, {positions} axis {axis}")
            }
            Op::Scatter(Scatter { tile, index, updates, axis, combine, include_self }) => {
                let combine = combine.map_or("replace", Combine::name);
                let own = if *include_self { "" } else { " without_self" };
                format!("scatter {combine} {tile}, {index}, {updates} axis {axis}{own}")
            }
            Op::Repeat { tile, counts, axis, len } => {
                format!("repeat {tile}, {counts}, {} axis {axis}", self.sym(len))
            }
            Op::For { count, carried, .. } if carried.is_empty() => {
                format!("for {}", self.sym(count))
            }
            Op::For { count, carried, .. } => {
                format!("for {} carry {}", self.sym(count), list(carried, Value::to_string))
            }
            Op::If { condition, .. } => format!("if {condition}"),
            Op::Parallel { extents, .. } => format!("parallel {}", self.syms(extents)),
        }
    }

    fn inst(&self, f: &mut fmt::Formatter<'_>, inst: Inst, depth: usize) -> fmt::Result {
        let data = &self.kernel[inst];
        write!(f, "{:1$}", "", 4 * depth)?;
        if !data.results.is_empty() {
            write!(f, "{} = ", self.definitions(&data.results))?;
        }
        write!(f, "{}{}", self.op(&data.op), site(data.site))?;
        for (block, lead) in data.op.blocks().into_iter().zip([" ", " else "]) {
            f.write_str(lead)?;
            self.block(f, block, depth)?;
        }
        writeln!(f)
    }

    fn block(&self, f: &mut fmt::Formatter<'_>, block: Block, depth: usize) -> fmt::Result {
        let data = &self.kernel[block];
        if !data.params.is_empty() {
            write!(f, "({}) ", self.definitions(&data.params))?;
        }
        writeln!(f, "{{")?;
        data.insts.iter().try_for_each(|&inst| self.inst(f, inst, depth + 1))?;
        if !data.yields.is_empty() {
            writeln!(f, "{:2$}yield {}", "", list(&data.yields, Value::to_string), 4 * depth + 4)?;
        }
        write!(f, "{:1$}}}", "", 4 * depth)
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

fn spelling<T: PartialEq>(table: &[(T, &'static str)], item: T) -> &'static str {
    table.iter().find(|(each, _)| *each == item).expect("the table is complete").1
}

fn site(site: Site) -> String {
    if site == Site::default() { String::new() } else { format!(" @{site}") }
}

fn constant(value: Scalar) -> String {
    if value.as_f64().is_nan() { format!("nan({:#x})", value.bits()) } else { value.to_string() }
}

fn quoted(name: &str) -> String {
    let mut text = String::from('"');
    for character in name.chars() {
        if character.is_control() || matches!(character, '"' | '\\') {
            write!(text, "\\{:02x}", u32::from(character)).expect("a string takes any text");
        } else {
            text.push(character);
        }
    }
    text + "\""
}

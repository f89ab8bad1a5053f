//! Builds many operations into one module, and works out beside each what it must give.

use crate::machines::run_everywhere;
use crate::samples::{ROWS, operands};
use tilex_abi::{DType, Scalar, symbols};
use tilex_backends::packet::{Builder, Emit, Expr, Function, Module, Stmt, Ty, Val};
use tilex_xir::basic::Prim;

pub const WIDTHS: [usize; 5] = [1, 2, 4, 8, 16];
/// What memory holds where nothing was stored.
pub const UNTOUCHED: u8 = 0xA5;
/// Lanes left alone after each packet of results, to catch a store that is too wide.
const GAP: usize = 1;

/// A value in a loop over packets, with what its lanes hold in each. `None` is arbitrary.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub val: Val,
    pub values: Vec<Option<Scalar>>,
    /// Whether even a NaN's bits are fixed.
    pub is_exact: bool,
}

#[derive(Default)]
pub struct Batch {
    module: Module,
    memory: Vec<u8>,
    /// Each with its type, and where it starts in memory.
    results: Vec<(Column, Ty, usize)>,
}

/// The body of a loop over packets.
pub struct Body<'a> {
    pub b: &'a mut Builder,
    pub random: fastrand::Rng,
    pub lanes: usize,
    packets: usize,
    batch: &'a mut Batch,
    memory: Val,
    packet: Val,
}

impl Batch {
    pub fn add(&mut self, lanes: usize, fill: impl FnOnce(&mut Body)) {
        self.add_rows(lanes, ROWS, fill);
    }

    pub fn add_rows(&mut self, lanes: usize, rows: usize, fill: impl FnOnce(&mut Body)) {
        let number = self.module.functions.len();
        let mut b = Builder::new(&format!("part{number}"), &[Ty::Pointer], Some(Ty::I32));
        let ([memory], packets) = (b.params(), rows / lanes);
        let (begin, end) = (b.int(0), b.int(packets as i64));
        b.count(begin, end, 1, |b, packet| {
            let random = fastrand::Rng::with_seed(number as u64);
            fill(&mut Body { b, random, lanes, packets, batch: self, memory, packet });
        });
        self.module.functions.push(succeed(b));
    }

    /// The module with its entries, and the memory that it works on.
    pub fn program(&self) -> (Module, &[u8]) {
        let mut module = self.module.clone();
        let mut b = Builder::new(symbols::RUN, &[Ty::Pointer; 2], Some(Ty::I32));
        let [_, memory] = b.params();
        for function in module.functions.keys() {
            b.define(Expr::Call(function, vec![memory]), Ty::I32);
        }
        for entry in [b, Builder::new(symbols::QUERY, &[], Some(Ty::I32))] {
            module.functions.push(Function { is_exported: true, ..succeed(entry) });
        }
        (module, &self.memory)
    }

    pub fn check(&self) {
        let (module, memory) = self.program();
        run_everywhere(&module, memory, |machine, after| self.compare(machine, after));
    }

    pub fn compare(&self, machine: &str, memory: &[u8]) {
        let mut faults = Vec::new();
        for (column, ty, start) in &self.results {
            let (dtype, size, lanes) = (ty.dtype(), ty.dtype().size(), ty.lanes());
            let gap = [Some(untouched(dtype)); GAP];
            let wanted = column.values.chunks(lanes).flat_map(|packet| packet.iter().chain(&gap));
            let found = memory[*start..].chunks(size).map(|bytes| {
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Scalar::from_bits(dtype, bits)
            });
            faults.extend(wanted.zip(found).enumerate().find_map(|(place, (wanted, found))| {
                let agrees = |x: &Scalar| *x == found || !column.is_exact && x.same_as(found);
                let wanted = wanted.filter(|wanted| !agrees(wanted))?;
                Some(format!("{} as {ty}, place {place}: {found}, not {wanted}", column.name))
            }));
        }
        assert!(faults.is_empty(), "with {machine}:\n{}", faults.join("\n"));
    }
}

pub fn untouched(dtype: DType) -> Scalar {
    Scalar::from_bits(dtype, u64::from_le_bytes([UNTOUCHED; 8]))
}

fn succeed(mut b: Builder) -> Function {
    let zero = b.zero(Ty::I32);
    b.push(Stmt::Return(Some(zero)));
    b.finish()
}

impl Body<'_> {
    /// Room for `lanes` elements for each packet: where it starts, and this packet's address.
    fn reserve(&mut self, dtype: DType, lanes: usize) -> (usize, Val) {
        let (memory, stride) = (&mut self.batch.memory, lanes * dtype.size());
        let start = memory.len().next_multiple_of(dtype.size());
        memory.resize(start + self.packets * stride, UNTOUCHED);
        let address = self.b.offset(self.memory, self.packet, stride);
        (start, self.b.offset(address, start as i64, 1))
    }

    /// This packet's address among `values`.
    pub fn place(&mut self, values: &[Scalar]) -> Val {
        let dtype = values[0].dtype();
        let (start, address) = self.reserve(dtype, self.lanes);
        for (bytes, value) in self.batch.memory[start..].chunks_mut(dtype.size()).zip(values) {
            bytes.copy_from_slice(&value.bits().to_le_bytes()[..dtype.size()]);
        }
        address
    }

    pub fn load(&mut self, name: String, values: &[Scalar]) -> Column {
        let (dtype, address) = (values[0].dtype(), self.place(values));
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        let loaded = self.b.load(address, Ty::Data(stored, self.lanes));
        let val = if dtype == DType::Bool { self.b.ne(loaded, 0) } else { loaded };
        let values = values[..self.packets * self.lanes].iter().copied().map(Some).collect();
        Column { name, val, values, is_exact: true }
    }

    pub fn operand(&mut self, dtype: DType, position: usize) -> Column {
        let values = operands(dtype, position, &mut self.random);
        self.load(format!("{dtype} {position}"), &values)
    }

    pub fn constant(&mut self, value: Scalar) -> Column {
        let scalar = self.b.constant(value);
        let val = self.b.widen(scalar, self.lanes);
        let values = vec![Some(value); self.packets * self.lanes];
        Column { name: value.to_string(), val, values, is_exact: true }
    }

    /// A mask that a comparison of `dtype` made.
    pub fn mask(&mut self, dtype: DType) -> Column {
        let [x, y] = [2; 2].map(|position| self.operand(dtype, position));
        self.apply(Prim::Lt, &[&x, &y])
    }

    pub fn apply(&mut self, prim: Prim, args: &[&Column]) -> Column {
        let vals: Vec<Val> = args.iter().map(|arg| arg.val).collect();
        let names: Vec<&str> = args.iter().map(|arg| &*arg.name).collect();
        let value = |row: usize| {
            let args: Vec<Scalar> =
                args.iter().map(|arg| arg.values[row]).collect::<Option<_>>()?;
            let is_arbitrary = matches!(prim, Prim::Convert(to)
                if args[0].dtype().is_float() && to.is_integer() && !fits(args[0].as_f64(), to));
            (!is_arbitrary).then(|| prim.evaluate(&args))
        };
        Column {
            name: format!("{prim:?}({})", names.join(", ")),
            val: self.b.apply(prim, &vals),
            values: (0..args[0].values.len()).map(value).collect(),
            is_exact: matches!(prim, Prim::Select | Prim::Bitcast(_)),
        }
    }

    pub fn shuffle(&mut self, a: &Column, c: &Column, picks: &[usize]) -> Column {
        let lanes = self.b.lanes(a.val);
        let packets = a.values.chunks(lanes).zip(c.values.chunks(lanes));
        let values = packets
            .flat_map(|(a, c)| picks.iter().map(move |pick| [a, c][pick / lanes][pick % lanes]));
        Column {
            name: format!("shuffle({}, {}, {picks:?})", a.name, c.name),
            val: self.b.shuffle(a.val, c.val, picks.iter().copied()),
            values: values.collect(),
            is_exact: true,
        }
    }

    /// Where the code must leave this packet of `column`.
    pub fn destination(&mut self, column: &Column) -> Val {
        let ty = self.b.ty(column.val);
        let (start, address) = self.reserve(ty.dtype(), ty.lanes() + GAP);
        self.batch.results.push((column.clone(), ty, start));
        address
    }

    pub fn expect(&mut self, column: &Column) {
        if self.b.ty(column.val).dtype() == DType::Bool {
            let bytes = self.apply(Prim::Convert(DType::U8), &[column]);
            return self.expect(&bytes);
        }
        let address = self.destination(column);
        self.b.store(address, column.val);
    }

    pub fn test(&mut self, prim: Prim, args: &[&Column]) {
        let column = self.apply(prim, args);
        self.expect(&column);
    }
}

fn fits(value: f64, to: DType) -> bool {
    let end = 2f64.powi(8 * to.size() as i32 - 1);
    (-end..end).contains(&value.trunc())
}

//! The reference interpreter: the definition of what a kernel computes.

mod footprint;
mod index;
mod last_uses;
mod order;
mod print;
mod product;
mod reduce;
mod sizes;
#[cfg(test)]
mod tests;
mod tile;

pub use sizes::check_sizes;

pub use print::Printer;

use crate::elementwise::{self, Elementwise};
use crate::ir::{Block, Check, Inst, Kernel, Op, Param, ParamKind, Subscript, Value};
use crate::sym::{Atom, Sym};
use cranelift_entity::{EntityRef, SecondaryMap};
use footprint::Footprint;
use last_uses::LastUses;
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::rc::Rc;
use tile::{Axes, Datum, Pick, Tile, View, element_count, temporary_bytes};
use tilex_abi::{DType, Fault, FaultKind, Role, Scalar, limits};

/// Scratch tensors and blank tiles start out full of this, so that reading one too early shows.
const POISON: u8 = 0xa5;

/// What is passed for one parameter. A tensor is dense, row-major and little-endian.
pub enum Argument<'a> {
    Scalar(Scalar),
    /// An `In` tensor.
    Input(&'a [u8]),
    /// An `Out` or `InOut` tensor.
    Output(&'a mut [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Fault(Fault),
    /// A tile or a scratch tensor is past [`limits::TEMPORARY_BYTES`].
    TooLarge,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => write!(f, "{:?} at {}:{}", fault.kind, fault.line, fault.column),
            Self::TooLarge => {
                write!(f, "a tile needs more than the limit of {} bytes", limits::TEMPORARY_BYTES)
            }
        }
    }
}

impl std::error::Error for Error {}

/// Runs a [verified](crate::verify) kernel. `dims` has a value for every dim, and `args` an entry
/// for every parameter but the scratch tensors. If every output is empty, nothing runs.
///
/// # Panics
/// If the arguments do not fit the parameters, or an access is out of range.
pub fn run(kernel: &Kernel, dims: &[i64], args: &mut [Argument<'_>]) -> Result<(), Error> {
    run_printing(kernel, dims, args, &|_| ())
}

/// As [`run`], and hands `printer` the lines that the kernel prints.
pub fn run_printing(
    kernel: &Kernel,
    dims: &[i64],
    args: &mut [Argument<'_>],
    printer: Printer,
) -> Result<(), Error> {
    execute(kernel, dims, args, &elementwise::evaluate, printer, false).map(drop)
}

/// A meaning for the element-wise operations, and for the comparisons of `argmax` and `argmin`.
pub type Evaluate<'a> = &'a dyn Fn(Elementwise, &[Scalar]) -> Scalar;

/// As [`run`], with another meaning for the element-wise operations, such as an oracle's. Gives, by
/// parameter, how many distinct elements the run had to read or write.
pub fn run_with(
    kernel: &Kernel,
    dims: &[i64],
    args: &mut [Argument<'_>],
    evaluate: Evaluate,
) -> Result<Vec<usize>, Error> {
    let footprint = execute(kernel, dims, args, evaluate, &|_| (), true)?;
    Ok(footprint.map_or_else(|| vec![0; kernel.params.len()], |footprint| footprint.counts()))
}

fn execute(
    kernel: &Kernel,
    dims: &[i64],
    args: &mut [Argument<'_>],
    evaluate: Evaluate,
    printer: Printer,
    is_counted: bool,
) -> Result<Option<Box<Footprint>>, Error> {
    assert_eq!(dims.len(), kernel.dims.len(), "one value for each dim");
    let mut machine = Machine {
        kernel,
        dims,
        args,
        evaluate,
        printer,
        scratch: Vec::new(),
        tensors: Vec::new(),
        values: SecondaryMap::new(),
        footprint: None,
    };
    machine.tensors = (kernel.params.values())
        .map(|param| View::dense(&machine.shape(&param.ty.shape)))
        .collect();
    machine.check_arguments();
    if !machine.args.iter().any(|arg| matches!(arg, Argument::Output(bytes) if !bytes.is_empty())) {
        return Ok(None);
    }
    machine.prepare_tensors()?;
    machine.footprint = is_counted.then(|| Box::new(Footprint::new(&machine)));
    machine.block(kernel.body, &LastUses::of(kernel))?;
    Ok(machine.footprint)
}

struct Machine<'a, 'b> {
    kernel: &'a Kernel,
    dims: &'a [i64],
    args: &'a mut [Argument<'b>],
    evaluate: Evaluate<'a>,
    printer: Printer<'a>,
    scratch: Vec<Vec<u8>>,
    /// By parameter.
    tensors: Vec<View>,
    values: SecondaryMap<Value, Option<Datum>>,
    footprint: Option<Box<Footprint>>,
}

type Data = SmallVec<[Datum; 2]>;

impl Machine<'_, '_> {
    fn check_arguments(&self) {
        let params = self.kernel.params.values().filter(|param| param.kind != ParamKind::Scratch);
        assert_eq!(params.clone().count(), self.args.len(), "one argument for each parameter");
        for ((param, arg), view) in params.zip(&*self.args).zip(&self.tensors) {
            let size = element_count(&view.shape).saturating_mul(param.ty.dtype.size());
            let fits = match arg {
                Argument::Scalar(value) => {
                    param.kind == ParamKind::Scalar && value.dtype() == param.ty.dtype
                }
                Argument::Input(bytes) => {
                    param.kind == ParamKind::Tensor(Role::In) && bytes.len() == size
                }
                Argument::Output(bytes) => param.kind.is_writable() && bytes.len() == size,
            };
            assert!(fits, "the argument for `{}` does not fit it", param.name);
        }
    }

    fn prepare_tensors(&mut self) -> Result<(), Error> {
        for (param, data) in self.kernel.params.iter() {
            match data.kind {
                ParamKind::Tensor(Role::Out) => self.memory_mut(param).0.fill(0),
                ParamKind::Scratch => {
                    let shape = &self.tensors[param.index()].shape;
                    self.scratch.push(vec![POISON; temporary_bytes(data.ty.dtype, shape)?]);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn memory(&self, tensor: Param) -> (&[u8], &View) {
        let bytes: &[u8] = match self.args.get(tensor.index()) {
            Some(Argument::Input(bytes)) => bytes,
            Some(Argument::Output(bytes)) => bytes,
            Some(Argument::Scalar(_)) => panic!("compiler bug: {tensor} is not a tensor"),
            None => &self.scratch[tensor.index() - self.args.len()],
        };
        (bytes, &self.tensors[tensor.index()])
    }

    fn memory_mut(&mut self, tensor: Param) -> (&mut [u8], &View) {
        let given = self.args.len();
        let bytes: &mut [u8] = match self.args.get_mut(tensor.index()) {
            Some(Argument::Output(bytes)) => bytes,
            Some(_) => panic!("compiler bug: {tensor} is not writable"),
            None => &mut self.scratch[tensor.index() - given],
        };
        (bytes, &self.tensors[tensor.index()])
    }

    fn datum(&self, value: Value) -> &Datum {
        self.values[value].as_ref().expect("a value is defined before it is used")
    }

    fn scalar(&self, value: Value) -> Scalar {
        match self.datum(value) {
            Datum::Scalar(scalar) => *scalar,
            Datum::Tile(_) => panic!("compiler bug: {value} is not a scalar"),
        }
    }

    fn tile(&self, value: Value) -> Result<Tile, Error> {
        self.datum(value).clone().into_tile()
    }

    fn integer(&self, sym: &Sym) -> i64 {
        sym.evaluate(&|atom| match atom {
            Atom::Dim(dim) => self.dims[dim.index()],
            Atom::Value(value) => self.scalar(*value).as_i64(),
            Atom::Pair(..) => unreachable!("a pair is not a leaf"),
        })
    }

    fn shape(&self, shape: &[Sym]) -> Axes<usize> {
        let length = |sym| self.integer(sym).try_into().expect("a length is never negative");
        shape.iter().map(length).collect()
    }

    fn picks(&self, at: &[Subscript]) -> Axes<Pick> {
        let pick = |subscript: &Subscript| match subscript {
            Subscript::Point(position) => Pick::Point(self.integer(position)),
            Subscript::Range { start, step, len } => {
                let [start, step, len] = [start, step, len].map(|sym| self.integer(sym));
                Pick::Range { start, step, len }
            }
        };
        at.iter().map(pick).collect()
    }

    fn bind(&mut self, values: &[Value], data: impl IntoIterator<Item = Datum>) {
        values.iter().zip(data).for_each(|(&value, datum)| self.values[value] = Some(datum));
    }

    fn release(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.values[value] = None);
    }

    /// Reads `values`, then lets go of those that are `dead`.
    fn take(&mut self, values: &[Value], dead: &[Value]) -> Data {
        let data = values.iter().map(|&value| self.datum(value).clone()).collect();
        self.release(dead);
        data
    }

    fn block(&mut self, block: Block, last: &LastUses) -> Result<Data, Error> {
        let kernel = self.kernel;
        for &inst in &kernel[block].insts {
            if let Some(mut footprint) = self.footprint.take() {
                footprint.note(self, inst)?;
                self.footprint = Some(footprint);
            }
            let results = match kernel[inst].op {
                Op::For { .. } | Op::If { .. } | Op::Parallel { .. } => {
                    stacker::maybe_grow(64 << 10, 1 << 20, || self.control(inst, last))?
                }
                _ => self.step(inst, &last.of_inst[inst])?.into_iter().collect(),
            };
            self.bind(&kernel[inst].results, results);
        }
        if let Some(footprint) = &mut self.footprint {
            footprint.use_whole(&kernel[block].yields);
        }
        Ok(self.take(&kernel[block].yields, &last.of_yields[block]))
    }

    fn control(&mut self, inst: Inst, last: &LastUses) -> Result<Data, Error> {
        let kernel = self.kernel;
        let counter = |value: usize| Datum::Scalar(Scalar::int(DType::I64, value as i64));
        match &kernel[inst].op {
            Op::For { count, carried, body } => {
                let mut carried = self.take(carried, &last.of_inst[inst]);
                for trip in 0..self.integer(count).max(0) as usize {
                    self.bind(&kernel[*body].params, [counter(trip)].into_iter().chain(carried));
                    carried = self.block(*body, last)?;
                }
                Ok(carried)
            }
            Op::If { condition, then, otherwise } => self
                .block(if self.scalar(*condition).bits() != 0 { *then } else { *otherwise }, last),
            Op::Parallel { extents, body } => {
                let extents = self.shape(extents);
                for mut program in 0..element_count(&extents) {
                    for (&param, extent) in kernel[*body].params.iter().zip(&extents).rev() {
                        self.values[param] = Some(counter(program % extent));
                        program /= extent;
                    }
                    self.block(*body, last)?;
                }
                Ok(Data::new())
            }
            op => unreachable!("{op:?} has no blocks"),
        }
    }

    /// Runs an operation that has no blocks, and lets go of its `dead` operands.
    fn step(&mut self, inst: Inst, dead: &[Value]) -> Result<Option<Datum>, Error> {
        let kernel = self.kernel;
        let result = match &kernel[inst].op {
            Op::Const(value) => Some(Datum::Scalar(*value)),
            Op::Arg(param) => match self.args[param.index()] {
                Argument::Scalar(value) => Some(Datum::Scalar(value)),
                _ => panic!("compiler bug: {param} is not a scalar"),
            },
            Op::Size(sym) => Some(Datum::Scalar(Scalar::int(DType::I64, self.integer(sym)))),
            Op::Iota(len) => {
                let shape = self.shape(std::slice::from_ref(len));
                let elements = (0..shape[0]).map(|i| Scalar::int(DType::I64, i as i64));
                Some(Datum::collect(DType::I64, &shape, elements)?)
            }
            Op::Map(op, args) => {
                Some(self.map(*op, args, kernel.ty(kernel[inst].results[0]).dtype)?)
            }
            Op::Broadcast { value, axes, shape } => {
                let (tile, shape) = (self.tile(*value)?, self.shape(shape));
                temporary_bytes(tile.dtype, &shape)?;
                Some(Tile { view: tile.view.broadcast(axes, shape), ..tile }.into())
            }
            Op::Load { tensor, at } => {
                let (dtype, (bytes, whole)) = (kernel[*tensor].ty.dtype, self.memory(*tensor));
                let view = whole.select(&self.picks(at));
                let elements = view.places().map(|place| tile::read(bytes, dtype, place));
                Some(Datum::collect(dtype, &view.shape, elements)?)
            }
            Op::Store { tensor, at, value } => {
                let (picks, value) = (self.picks(at), self.datum(*value).clone());
                let (bytes, whole) = self.memory_mut(*tensor);
                value.write_to(bytes, &whole.select(&picks));
                None
            }
            Op::Blank(ty) => {
                let poison = Scalar::from_bits(ty.dtype, u64::from_le_bytes([POISON; 8]));
                let shape = self.shape(&ty.shape);
                let elements = std::iter::repeat_n(poison, element_count(&shape));
                Some(Datum::collect(ty.dtype, &shape, elements)?)
            }
            Op::Prefetch { .. } => None,
            Op::Print { texts, values } => {
                let tiles: Vec<Tile> =
                    values.iter().map(|&value| self.tile(value)).collect::<Result<_, _>>()?;
                (self.printer)(&print::line(texts, &tiles));
                None
            }
            Op::Reshape(reshape) => {
                let (tile, ty) = (self.tile(reshape.tile)?, kernel.ty(kernel[inst].results[0]));
                let shape = self.shape(&ty.shape);
                assert_eq!(
                    element_count(&shape),
                    element_count(&tile.view.shape),
                    "compiler bug: a reshape"
                );
                Some(Datum::collect(ty.dtype, &shape, tile.elements())?)
            }
            Op::Concatenate { tiles, axis } => {
                let tiles: Vec<Tile> =
                    tiles.iter().map(|&tile| self.tile(tile)).collect::<Result<_, _>>()?;
                Some(Tile::concatenate(&tiles, *axis)?.into())
            }
            Op::Product(op) => {
                Some(product::product(&self.tile(op.left)?, &self.tile(op.right)?)?.into())
            }
            Op::Scan(op) => Some(order::scan(op, &self.tile(op.value)?, self.evaluate)?.into()),
            Op::Sort(op) => Some(
                order::sort(op, &self.tile(op.value)?, self.integer(&op.count) as usize)?.into(),
            ),
            Op::Extract { tile, at } => {
                let tile = self.tile(*tile)?;
                Some(Tile { view: tile.view.select(&self.picks(at)), ..tile }.into())
            }
            Op::Insert { tile, at, value } => {
                let (tile, mut value) = (self.tile(*tile)?, self.datum(*value).clone());
                self.release(dead);
                // Copying a part of the same tile is cheaper than letting it pin the whole.
                if let Datum::Tile(part) = &value
                    && Rc::ptr_eq(&part.bytes, &tile.bytes)
                {
                    value = part.copied()?.into();
                }
                let mut tile = tile.into_writable()?;
                let part = tile.view.select(&self.picks(at));
                value.write_to(Rc::make_mut(&mut tile.bytes).as_mut_slice(), &part);
                Some(tile.into())
            }
            Op::Reduce(op) => {
                let times = op.times.map(|times| self.tile(times)).transpose()?;
                Some(reduce::reduce(op, &self.tile(op.value)?, times.as_ref(), self.evaluate)?)
            }
            Op::Gather { tile, index, axis } | Op::Lookup { tile, positions: index, axis } => {
                let wraps = matches!(kernel[inst].op, Op::Gather { .. });
                Some(index::gather(&self.tile(*tile)?, &self.tile(*index)?, *axis, wraps)?.into())
            }
            Op::Scatter(op) => {
                let (tile, index) = (self.tile(op.tile)?, self.tile(op.index)?);
                Some(index::scatter(op, &tile, &index, &self.tile(op.updates)?)?.into())
            }
            Op::Repeat { tile, counts, axis, len } => {
                let (tile, counts) = (self.tile(*tile)?, self.tile(*counts)?);
                Some(index::repeat(&tile, &counts, *axis, self.integer(len) as usize)?.into())
            }
            Op::Check(check) => match self.failure(check)? {
                Some((kind, [value, limit, position])) => {
                    let (line, column) = (kernel[inst].site.line, kernel[inst].site.column);
                    let fault = Fault { kind, line, column, value, limit, position };
                    return Err(Error::Fault(fault));
                }
                None => None,
            },
            op => unreachable!("{op:?} has blocks"),
        };
        self.release(dead);
        Ok(result)
    }

    fn map(&self, op: Elementwise, args: &[Value], dtype: DType) -> Result<Datum, Error> {
        if let Datum::Scalar(_) = self.datum(args[0]) {
            let operands: Axes<Scalar> = args.iter().map(|&arg| self.scalar(arg)).collect();
            return Ok(Datum::Scalar((self.evaluate)(op, &operands)));
        }
        let tiles: Axes<Tile> = args.iter().map(|&arg| self.tile(arg)).collect::<Result<_, _>>()?;
        let shape = &tiles[0].view.shape;
        assert!(tiles.iter().all(|tile| tile.view.shape == *shape), "compiler bug: shapes differ");
        let mut streams: Axes<_> = tiles.iter().map(Tile::elements).collect();
        let mut operands: Axes<Scalar> = smallvec![Scalar::bool(false); args.len()];
        let results = std::iter::from_fn(|| {
            for (operand, stream) in operands.iter_mut().zip(&mut streams) {
                *operand = stream.next()?;
            }
            Some((self.evaluate)(op, &operands))
        });
        Datum::collect(dtype, shape, results)
    }

    /// The kind, value, limit and position of the fault, if the check fails.
    fn failure(&self, check: &Check) -> Result<Option<(FaultKind, [i64; 3])>, Error> {
        let details = match check {
            Check::Index { index, size, position } => {
                let (index, size) = (self.scalar(*index).as_i64(), self.integer(size));
                (!(-size..size).contains(&index)).then(|| [index, size, self.integer(position)])
            }
            Check::Divisor(value) => match self.datum(*value) {
                Datum::Scalar(scalar) => (scalar.bits() == 0).then_some(0),
                Datum::Tile(tile) => tile.elements().position(|element| element.bits() == 0),
            }
            .map(|position| [0, 0, position as i64]),
            Check::NonEmpty(len) => (self.integer(len) <= 0).then_some([0; 3]),
            Check::SameLength(a, b) => {
                let (a, b) = (self.integer(a), self.integer(b));
                (a != b).then_some([a, b, 0])
            }
            Check::Step(step) => (self.integer(step) == 0).then_some([0; 3]),
            Check::Indices(check) => {
                let (index, size) = (self.tile(check.index)?, self.integer(&check.size));
                let steps: Vec<i64> = check.steps.iter().map(|step| self.integer(step)).collect();
                index::first_outside(&index, size, self.integer(&check.first), &steps)
            }
            Check::Counts { counts, sources, len } => {
                let (sources, len) = (self.integer(sources), self.integer(len));
                return Ok(index::miscount(&self.tile(*counts)?, sources, len));
            }
            Check::Fits { len, size, axis } => {
                let (len, size) = (self.integer(len), self.integer(size));
                (len > size).then_some([len, size, *axis as i64])
            }
            Check::Holds { condition, details, .. } => (self.scalar(*condition).bits() == 0)
                .then(|| details.each_ref().map(|detail| self.integer(detail))),
        };
        Ok(details.map(|details| (check.fault(), details)))
    }
}

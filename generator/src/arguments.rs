//! Lays a kernel's arguments out in memory, and runs it on a fresh copy of them.

use crate::case::{Inputs, Layout, Setup};
use crate::fenced::Fenced;
use crate::parameter::{Parameter, Purpose};
use crate::random::Random;
use crate::values::Flavour;
use tilex::Options;
use tilex_abi::{DType, Role, Scalar};

/// Elements on each side of an output that nothing may change.
pub const GUARD: usize = 40;

/// The memory of one parameter, and of any inputs within it.
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub bytes: Vec<u8>,
    /// The places of the elements that the kernel may write, in row-major order.
    pub writable: Vec<usize>,
    ends_at_fence: bool,
}

#[derive(Clone)]
struct Placement {
    buffer: usize,
    first: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

pub struct Arguments<'a> {
    parameters: &'a [Parameter],
    placements: Vec<Placement>,
    pub buffers: Vec<Buffer>,
}

impl Buffer {
    /// The element at `place` of `bytes`, which are this buffer's before or after a run.
    pub fn element(&self, bytes: &[u8], place: usize) -> Scalar {
        let (mut wide, size) = ([0; 8], self.dtype.size());
        wide[..size].copy_from_slice(&bytes[place * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(wide))
    }
}

impl Placement {
    /// Also gives how many elements the buffer needs.
    fn new(
        buffer: usize,
        shape: Vec<usize>,
        layout: Option<&Layout>,
        guard: usize,
    ) -> (Self, usize) {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if layout != Some(&Layout::Transposed) {
            order.reverse();
        }
        if layout == Some(&Layout::Swapped) && order.len() > 1 {
            order.swap(0, 1);
        }
        let mut strides = vec![0; shape.len()];
        let mut stride = if layout == Some(&Layout::Stepped) { 2 } else { 1 };
        for &axis in order.iter().skip(usize::from(layout == Some(&Layout::Repeated))) {
            strides[axis] = stride as isize;
            stride = stride * shape[axis].max(1) + usize::from(layout == Some(&Layout::Padded));
        }
        let reach = |(size, stride): (&usize, &isize)| size.saturating_sub(1) * *stride as usize;
        let last: usize = shape.iter().zip(&strides).map(reach).sum();
        let mut first = guard;
        if layout == Some(&Layout::Reversed) {
            strides.iter_mut().for_each(|stride| *stride = -*stride);
            first += last;
        }
        let used = if shape.contains(&0) { 0 } else { last + 1 };
        (Self { buffer, first: first.min(guard + used), shape, strides }, used + 2 * guard)
    }

    fn places(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![self.first], |places, (&size, &stride)| {
            let along = |place: usize| (0..size as isize).map(move |i| place as isize + i * stride);
            places.into_iter().flat_map(along).map(|place| place as usize).collect()
        })
    }
}

impl<'a> Arguments<'a> {
    pub fn new(
        parameters: &'a [Parameter],
        setup: &Setup,
        inputs: &Inputs,
    ) -> Result<Self, String> {
        let flavour = Flavour::new(inputs.data);
        let mut arguments = Self { parameters, placements: Vec::new(), buffers: Vec::new() };
        for parameter in parameters {
            arguments.add(parameter, setup.layouts.get(&parameter.name), inputs, &flavour)?;
        }
        for (input, parameter) in parameters.iter().enumerate() {
            if let Some(Layout::Within(output, shift)) = setup.layouts.get(&parameter.name) {
                let fits =
                    |other: &Parameter| other.name == *output && other.dtype == parameter.dtype;
                let output = (parameters.iter().position(fits))
                    .filter(|&output| parameters[output].role != Role::In)
                    .filter(|_| shift.unsigned_abs() <= GUARD)
                    .ok_or_else(|| format!("`{}` cannot lie within `{output}`", parameter.name))?;
                let mut placement = arguments.placements[output].clone();
                placement.first = placement.first.wrapping_add_signed(*shift);
                arguments.placements[input] = placement;
            }
        }
        Ok(arguments)
    }

    fn add(
        &mut self,
        parameter: &Parameter,
        layout: Option<&Layout>,
        inputs: &Inputs,
        flavour: &Flavour,
    ) -> Result<(), String> {
        let mut shape = Vec::new();
        for axis in &parameter.axes {
            match axis.strip_prefix('*').and_then(|batch| inputs.sizes.get(batch)) {
                Some(axes) => shape.extend(axes),
                None => shape.push(inputs.evaluate(axis)?),
            }
        }
        if let (Some(Layout::Broadcast), Some(first)) = (layout, shape.first_mut()) {
            *first = 1;
        }
        let (is_input, dtype) = (parameter.role == Role::In, parameter.dtype);
        let guard = if is_input { 0 } else { GUARD };
        let (placement, count) = Placement::new(self.buffers.len(), shape, layout, guard);

        // Each parameter has its own stream, so that shrinking away one leaves the others alone.
        let random = Random::new(inputs.data, &parameter.name);
        let mut bytes = Vec::with_capacity(count * dtype.size());
        let indexed = match &parameter.purpose {
            Purpose::Index(axis) => inputs.evaluate(axis)?,
            _ => 0,
        };
        let ends_at_fence = random.percent(75);
        for _ in 0..count {
            let bits = match parameter.purpose {
                Purpose::Data => flavour.data(&random, dtype),
                Purpose::Divisor => flavour.divisor(&random, dtype),
                Purpose::Index(_) => flavour.index(&random, dtype, indexed),
            };
            bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
        }
        let writable = if is_input { Vec::new() } else { placement.places() };
        let name = parameter.name.clone();
        self.buffers.push(Buffer { name, dtype, bytes, writable, ends_at_fence });
        self.placements.push(placement);
        Ok(())
    }

    /// Also gives the buffers' bytes afterwards.
    pub fn run(&self, kernel: &tilex::Kernel) -> (tilex::Result<()>, Vec<Vec<u8>>) {
        let copy = |buffer: &Buffer| Fenced::new(&buffer.bytes, buffer.ends_at_fence);
        let memory: Vec<Fenced> = self.buffers.iter().map(copy).collect();
        let result = self.call(kernel, &memory).and_then(|call| call.run()).map(drop);
        (result, memory.into_iter().map(Fenced::into_bytes).collect())
    }

    /// `options`, with each scalar bound to the value that a run passes.
    pub fn bind_scalars(&self, mut options: Options) -> Options {
        for (parameter, placement) in self.parameters.iter().zip(&self.placements) {
            let name = &parameter.name;
            options = match parameter.is_scalar().then(|| self.scalar(placement)) {
                None => options,
                Some(value) if value.dtype() == DType::Bool => options.set(name, value.bits() != 0),
                Some(value) if value.dtype().is_float() => options.set(name, value.as_f64()),
                Some(value) if value.dtype() == DType::U64 => options.set(name, value.bits()),
                Some(value) => options.set(name, value.as_i64()),
            };
        }
        options
    }

    fn scalar(&self, &Placement { buffer, first, .. }: &Placement) -> Scalar {
        self.buffers[buffer].element(&self.buffers[buffer].bytes, first)
    }

    fn call<'m>(
        &self,
        kernel: &'m tilex::Kernel,
        memory: &'m [Fenced],
    ) -> tilex::Result<tilex::Call<'m>> {
        let mut call = kernel.call();
        for (parameter, placement) in self.parameters.iter().zip(&self.placements) {
            let Placement { buffer, first, ref shape, ref strides } = *placement;
            if parameter.is_scalar() {
                let value = self.scalar(placement);
                match value.dtype() {
                    DType::Bool => call.arg(value.bits() != 0),
                    dtype if dtype.is_float() => call.arg(value.as_f64()),
                    DType::U64 => call.arg(value.bits()),
                    _ => call.arg(value.as_i64()),
                };
            } else {
                let (dtype, writable) =
                    (parameter.dtype.name().parse()?, parameter.role != Role::In);
                call.arg(memory[buffer].view(dtype, first, shape, strides, writable)?);
            }
        }
        Ok(call)
    }
}

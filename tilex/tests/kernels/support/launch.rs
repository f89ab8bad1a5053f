//! Runs a kernel with every tensor against a guard page, and checks that it writes only outputs.

use super::Array;
use super::system::{Edge, Guarded, naming_crashes};
use std::ops::Index;
use tilex::{Error, Kernel, ParameterKind, View};

/// What fills outputs before a launch, and the gaps between elements.
const POISON: u8 = 0x5b;

/// Inputs by name. Scalars and dims are integers.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub tensors: Vec<(&'static str, Array)>,
    pub integers: Vec<(&'static str, i64)>,
    pub words: Vec<(&'static str, &'static str)>,
}

impl Arguments {
    pub fn of(tensors: impl IntoIterator<Item = (&'static str, Array)>) -> Self {
        Self { tensors: tensors.into_iter().collect(), ..Self::default() }
    }

    pub fn with(self, name: &'static str, value: usize) -> Self {
        self.with_signed(name, value as i64)
    }

    pub fn with_signed(mut self, name: &'static str, value: i64) -> Self {
        self.integers.push((name, value));
        self
    }

    pub fn with_word(mut self, name: &'static str, word: &'static str) -> Self {
        self.words.push((name, word));
        self
    }

    pub fn integer(&self, name: &str) -> usize {
        self.integers.iter().find(|(other, _)| *other == name).unwrap().1 as usize
    }

    fn describe(&self) -> String {
        let show = |(name, array): &(_, Array)| format!("{name}={}{:?} ", array.dtype, array.shape);
        let numbers = self.integers.iter().map(|(name, value)| format!("{name}={value} "));
        let words = self.words.iter().map(|(name, word)| format!("{name}={word} "));
        self.tensors.iter().map(show).chain(numbers).chain(words).collect()
    }
}

impl Index<&str> for Arguments {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        &self.tensors.iter().find(|(other, _)| *other == name).unwrap().1
    }
}

/// The `InOut` tensors and then the `Out` ones.
pub type Outcome = Result<Vec<Array>, Error>;

#[derive(Clone, Copy, Debug)]
pub enum Spacing {
    Dense,
    /// A slice of a tensor that is larger on every axis.
    Padded,
    EveryOther,
    Transposed,
    Reversed,
    /// Rows in falling order, each running forwards.
    RowsReversed,
}

/// The tensors of a call take the spacings in turn.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a>(pub &'a [Spacing], pub Edge);

impl Spacing {
    fn strides(self, shape: &[usize]) -> Vec<isize> {
        let mut axes = Vec::from_iter(0..shape.len());
        if !matches!(self, Self::Transposed) {
            axes.reverse();
        }
        let (mut strides, mut step) = (vec![0; shape.len()], 1);
        for axis in axes {
            strides[axis] = match self {
                Self::EveryOther => 2 * step,
                Self::Reversed => -step,
                Self::RowsReversed if axis + 1 < shape.len() => -step,
                _ => step,
            };
            step *= shape[axis].max(1) as isize + if matches!(self, Self::Padded) { 3 } else { 0 };
        }
        strides
    }
}

/// An array laid out in guarded memory.
struct Placed<'a> {
    array: &'a Array,
    strides: Vec<isize>,
    /// Of the element at index zero.
    offset: usize,
    /// Where each element lies, unless they simply follow one another.
    places: Option<Vec<usize>>,
    memory: Guarded,
}

impl<'a> Placed<'a> {
    fn new(array: &'a Array, spacing: Spacing, edge: Edge) -> Self {
        let (strides, size) = (spacing.strides(&array.shape), array.dtype.size());
        if matches!(spacing, Spacing::Dense) || array.len() == 0 {
            let memory = Guarded::new(&array.bytes, edge);
            return Self { array, strides, offset: 0, places: None, memory };
        }
        let mut offsets = vec![0];
        for (&len, &stride) in array.shape.iter().zip(&strides) {
            let along = |first| (0..len as isize).map(move |i| first + i * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let lowest = *offsets.iter().min().unwrap();
        let places = Vec::from_iter(offsets.iter().map(|offset| (offset - lowest) as usize));
        let mut image = vec![POISON; (places.iter().max().unwrap() + 1) * size];
        for (place, element) in places.iter().zip(array.bytes.chunks(size)) {
            image[place * size..][..size].copy_from_slice(element);
        }
        let memory = Guarded::new(&image, edge);
        Self { array, strides, offset: places[0], places: Some(places), memory }
    }

    fn view(&self) -> View<'_> {
        let whole = self.memory.view(self.array.dtype);
        whole.strided(self.offset, &self.array.shape, &self.strides).unwrap()
    }

    /// The elements as they are now, unless a gap between them was written.
    fn read(&self) -> Option<Array> {
        let (dtype, shape) = (self.array.dtype, self.array.shape.clone());
        let mut image = self.memory.contents();
        let Some(places) = &self.places else { return Some(Array { dtype, shape, bytes: image }) };
        let mut bytes = Vec::new();
        for place in places {
            let element = &mut image[place * dtype.size()..][..dtype.size()];
            bytes.extend_from_slice(element);
            element.fill(POISON);
        }
        image.iter().all(|&byte| byte == POISON).then_some(Array { dtype, shape, bytes })
    }
}

/// With dense tensors that end at a guard page.
pub fn launch(kernel: &Kernel, arguments: &Arguments) -> Outcome {
    launch_placed(kernel, arguments, Placement(&[Spacing::Dense], Edge::End))
}

pub fn launch_placed(kernel: &Kernel, arguments: &Arguments, placement: Placement) -> Outcome {
    let mut spacings = placement.0.iter().copied().cycle();
    let mut place = |array| Placed::new(array, spacings.next().unwrap(), placement.1);
    let inputs =
        Vec::from_iter(arguments.tensors.iter().map(|(name, array)| (*name, place(array))));
    let mut call = kernel.call();
    for (name, placed) in &inputs {
        call.named(name, placed.view());
    }
    for &(name, value) in &arguments.integers {
        call.named(name, value);
    }
    for &(name, word) in &arguments.words {
        call.named(name, word);
    }

    let poisoned = Vec::from_iter(call.output_types()?.into_iter().map(|(dtype, shape)| {
        let bytes = vec![POISON; shape.iter().product::<usize>() * dtype.size()];
        Array { dtype, shape, bytes }
    }));
    let of_kind = |kind| kernel.parameters().iter().filter(move |each| each.kind() == kind);
    let names = of_kind(ParameterKind::Out).map(|parameter| parameter.name());
    let outputs = Vec::from_iter(names.zip(poisoned.iter().map(place)));
    for (name, placed) in &outputs {
        call.named(name, placed.view());
    }

    let activity = format!("{} on {}at {placement:?}", kernel.name(), arguments.describe());
    let outcome = naming_crashes(&activity, || call.run());
    let mut results = Vec::new();
    for (name, placed) in inputs.iter().chain(&outputs) {
        let now = placed.read().unwrap_or_else(|| panic!("{activity} wrote in the gaps of {name}"));
        let mut writable = of_kind(ParameterKind::InOut).chain(of_kind(ParameterKind::Out));
        if writable.any(|parameter| parameter.name() == *name) {
            results.push(now);
        } else {
            assert!(now == *placed.array, "{activity} changed its input {name}");
        }
    }
    outcome.map(|_| results)
}

/// Fails unless the bits are equal, or the errors are equal word for word.
pub fn compare(arguments: &Arguments, actual: &Outcome, expected: &Outcome) -> Result<(), String> {
    let complaint = match (actual, expected) {
        (Ok(actual), Ok(expected)) => {
            assert_eq!(actual.len(), expected.len());
            let pairs = actual.iter().zip(expected).enumerate();
            pairs
                .into_iter()
                .find_map(|(i, (a, e))| Some(format!("output {i} {}", a.difference(e)?)))
        }
        (Err(actual), Err(expected)) => {
            let (actual, expected) = (format!("{actual:?}"), format!("{expected:?}"));
            (actual != expected).then(|| format!("failed with {actual}\nand not with {expected}"))
        }
        (Ok(_), Err(expected)) => Some(format!("did not fail with {expected:?}")),
        (Err(actual), Ok(_)) => Some(format!("failed with {actual:?}")),
    };
    complaint.map_or(Ok(()), |complaint| Err(format!("{}{complaint}", arguments.describe())))
}

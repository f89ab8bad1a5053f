//! Random ranks, axes, dtypes, strides, plans and back ends, against the naive loops.

use super::naive::{self, axes, resized};
use crate::support::{Arguments, Array, Edge, Placement, Spacing};
use crate::support::{compare, contrasting_variants, for_each, launch_placed, library};
use fastrand::Rng;
use tilex::DType::{self, *};
use tilex::{Backend, Kernel};

const DTYPES: [DType; 10] = [F32, BF16, I32, F64, U8, F16, I64, Bool, I16, I8];
/// Each needs a compilation or two, and then serves several sets of sizes.
const FORMS: u64 = 40;
const CALLS_OF_A_FORM: usize = 3;

/// What the calls that share a compilation have in common, and the source of the rest.
struct Form {
    rank: usize,
    axis: usize,
    dtype: DType,
    index_dtype: DType,
    /// For an operation's options.
    turn: usize,
    random: Rng,
}

impl Form {
    /// Some are empty, and some have one axis that is long enough for several blocks or bands.
    fn shape(&mut self) -> Vec<usize> {
        let sizes: &[usize] = if self.rank > 4 { &[1, 2, 2, 3] } else { &[1, 2, 3, 5, 9] };
        let mut shape =
            Vec::from_iter((0..self.rank).map(|_| sizes[self.random.usize(..sizes.len())]));
        if self.rank > 0 {
            let most = [5000, 700, 140, 40, 17, 9, 5, 3][self.rank - 1];
            shape[self.random.usize(..self.rank)] = match self.random.u8(..12) {
                0 => 0,
                1..=4 => self.random.usize(..=most),
                _ => self.random.usize(1..=most.min(40)),
            };
        }
        shape
    }

    /// With many ties, and never a zero, whose sign a maximum may pick either way.
    fn values(&mut self, shape: &[usize]) -> Array {
        Array::from_fn(self.dtype, shape, |_| match self.dtype {
            Bool => f64::from(self.random.u8(..2)),
            U8 | I8 | I16 | I32 | I64 => f64::from(self.random.i8(..)),
            _ => (f64::from(self.random.i8(-40..40)) + 0.3) / 16.0,
        })
    }

    fn x(&mut self) -> Array {
        let shape = self.shape();
        self.values(&shape)
    }

    fn index(&mut self, shape: &[usize], size: usize) -> Array {
        let size = size as i64;
        Array::from_fn(self.index_dtype, shape, |_| self.random.i64(-size..size) as f64)
    }

    /// How many positions to pick along an axis of `size`.
    fn count(&mut self, size: usize) -> usize {
        if self.rank == 0 { 1 } else { self.random.usize(..=(2 * size + 20).min(size * 99)) }
    }

    /// One position for each element. Off the axis, it may be shorter than `x`.
    fn full_index(&mut self, x: &Array) -> Array {
        let (sizes, is_shorter) = (axes(x), self.turn.is_multiple_of(3));
        let shorten =
            |&size: &usize| if is_shorter { self.random.usize(size.min(1)..=size) } else { size };
        let shape = Vec::from_iter(sizes.iter().map(shorten));
        let shape = resized(&shape, self.axis, self.count(sizes[self.axis]));
        self.index(&shape[..self.rank], sizes[self.axis])
    }

    /// An index that the other axes share, and the shape of what it picks.
    fn shared_index(&mut self, x: &Array) -> (Array, Vec<usize>) {
        let (sizes, count) = (axes(x), self.count(axes(x)[self.axis]));
        (self.index(&[count], sizes[self.axis]), resized(&sizes, self.axis, count))
    }

    fn along_axis<const N: usize>(&mut self, tensors: [(&'static str, Array); N]) -> Arguments {
        let from_the_end = if self.random.bool() { self.rank.max(1) } else { 0 };
        Arguments::of(tensors).with_signed("dim", self.axis as i64 - from_the_end as i64)
    }
}

fn check(name: &str, case: fn(&mut Form) -> (Arguments, Array)) {
    use Spacing::*;
    const SPACINGS: [&[Spacing]; 6] = [
        &[Dense],
        &[Dense],
        &[Dense],
        &[Padded, Dense],
        &[Transposed, Reversed, EveryOther],
        &[Reversed],
    ];
    let variants = contrasting_variants();
    for_each(0..FORMS, |&seed| {
        let mut random = Rng::with_seed(seed + name.bytes().map(u64::from).sum::<u64>() * FORMS);
        let rank = [2, 1, 3, 2, 4, 0, 3, 1, 2, 8, 3, 5, 2][seed as usize % 13];
        let variant = &variants[random.usize(..variants.len())];
        let backend = if random.u8(..3) == 0 { Backend::Llvm } else { Backend::Cranelift };
        let kernel = Kernel::new(&library(name), &variant.options().backend(backend)).unwrap();
        let placement = Placement(SPACINGS[random.usize(..SPACINGS.len())], Edge::End);
        let mut form = Form {
            rank,
            axis: random.usize(..rank.max(1)),
            dtype: DTYPES[seed as usize % DTYPES.len()],
            index_dtype: if random.bool() { I64 } else { I32 },
            turn: random.usize(..600),
            random,
        };
        (0..CALLS_OF_A_FORM).try_for_each(|_| {
            let (arguments, expected) = case(&mut form);
            let outcome = launch_placed(&kernel, &arguments, placement);
            compare(&arguments, &outcome, &Ok(vec![expected]))
                .map_err(|complaint| format!("{variant:?} {backend:?} {placement:?} {complaint}"))
        })
    });
}

#[test]
fn take() {
    check("take", |form| {
        let x = form.x();
        let mut shape = form.shape();
        shape.extend(x.shape.contains(&0).then_some(0));
        shape.drain(..shape.len().saturating_sub(8));
        let index = form.index(&shape, x.len());
        let places = index.values().into_iter().map(|at| at.rem_euclid(x.len() as f64) as usize);
        let y = naive::pick(&x, &Vec::from_iter(places), &shape);
        (Arguments::of([("x", x), ("index", index)]), y)
    });
}

#[test]
fn gather() {
    check("gather", |form| {
        let x = form.x();
        let index = form.full_index(&x);
        let y = naive::pick(&x, &naive::places(&x, form.axis, &index, &axes(&index)), &index.shape);
        (form.along_axis([("x", x), ("index", index)]), y)
    });
}

#[test]
fn index_select() {
    check("index_select", |form| {
        let x = form.x();
        let (index, shape) = form.shared_index(&x);
        let y = naive::pick(&x, &naive::places(&x, form.axis, &index, &shape), &shape[..form.rank]);
        (form.along_axis([("x", x), ("index", index)]), y)
    });
}

/// The arguments of a scatter, and where each element of `src` goes.
fn scattering(form: &mut Form) -> (Arguments, Vec<usize>) {
    let x = form.x();
    let index = form.full_index(&x);
    let (src, places) =
        (form.values(&index.shape), naive::places(&x, form.axis, &index, &axes(&index)));
    (form.along_axis([("x", x), ("index", index), ("src", src)]), places)
}

#[test]
fn scatter() {
    check("scatter", |form| {
        let (a, places) = scattering(form);
        let y = naive::put(&a["x"], &places, &a["src"]);
        (a, y)
    });
}

#[test]
fn scatter_add() {
    check("scatter_add", |form| {
        let (a, places) = scattering(form);
        let y = naive::combine(&a["x"], &places, &a["src"].values(), "sum", true);
        (a, y)
    });
}

#[test]
fn scatter_reduce() {
    check("scatter_reduce", |form| {
        let (a, places) = scattering(form);
        let reduce = ["sum", "prod", "mean", "amax", "amin"][form.turn % 5];
        let with_self = form.turn.is_multiple_of(2);
        let y = naive::combine(&a["x"], &places, &a["src"].values(), reduce, with_self);
        (a.with_word("reduce", reduce).with("include_self", with_self.into()), y)
    });
}

/// The arguments of an update of whole slices, and where each element of `source` goes.
fn updating(form: &mut Form) -> (Arguments, Vec<usize>) {
    let x = form.x();
    let (index, shape) = form.shared_index(&x);
    let (source, places) = (form.values(&shape), naive::places(&x, form.axis, &index, &shape));
    (form.along_axis([("x", x), ("index", index), ("source", source)]), places)
}

#[test]
fn index_copy() {
    check("index_copy", |form| {
        let (a, places) = updating(form);
        let y = naive::put(&a["x"], &places, &a["source"]);
        (a, y)
    });
}

#[test]
fn index_add() {
    check("index_add", |form| {
        let (a, places) = updating(form);
        let alpha = if form.dtype == Bool { 1 } else { 1 + form.turn % 2 };
        let scaled = Vec::from_iter(a["source"].values().iter().map(|value| value * alpha as f64));
        let y = naive::combine(&a["x"], &places, &scaled, "sum", true);
        (if alpha == 1 { a } else { a.with("alpha", alpha) }, y)
    });
}

/// `x` as an operation sees it, the axis there, and the arguments, with or without `dim`.
fn whole_or_along_axis(form: &mut Form, x: Array) -> (Array, usize, Arguments) {
    match form.turn / 4 % 4 {
        0 => (Array { shape: vec![x.len()], ..x.clone() }, 0, Arguments::of([("x", x)])),
        _ => (x.clone(), form.axis, form.along_axis([("x", x)])),
    }
}

#[test]
fn repeat_interleave() {
    check("repeat_interleave", |form| {
        let x = form.x();
        let (x, axis, mut a) = whole_or_along_axis(form, x);
        let mut counts = vec![[0, 2, 2, 3, 19][form.turn % 5]; axes(&x)[axis]];
        if form.turn.is_multiple_of(2) {
            let most = if counts.len() < 10 { 3000 / x.len().max(1) + 3 } else { 3 };
            counts.fill_with(|| form.random.usize(..=most) * form.random.usize(..2));
            let repeats = Array::from_fn(form.index_dtype, &[counts.len()], |at| counts[at] as f64);
            a.tensors.push(("repeats", repeats));
        } else {
            a = a.with("repeats", counts.first().copied().unwrap_or(2));
        }
        (a, naive::repeat(&x, axis, &counts))
    });
}

fn locating(form: &mut Form, sign: f64) -> (Arguments, Array) {
    let shape = Vec::from_iter(form.shape().into_iter().map(|size| size.max(1)));
    let mut x = form.values(&shape);
    if matches!(form.dtype, F16 | BF16 | F32 | F64) && form.random.bool() {
        let spoil = |value| if form.random.usize(..40) == 0 { f64::NAN } else { value };
        x = Array::new(form.dtype, &shape, x.values().into_iter().map(spoil));
    }
    let (x, axis, a) = whole_or_along_axis(form, x);
    let (keepdim, is_whole) = (form.turn.is_multiple_of(2), a.integers.is_empty());
    let size = |(each, &size): (usize, &usize)| match is_whole || each == axis {
        true => keepdim.then_some(1),
        false => Some(size),
    };
    let shape = Vec::from_iter(shape.iter().enumerate().filter_map(size));
    let positions = naive::runs(&x, axis).into_iter().map(|run| naive::locate(&x, &run, sign));
    (a.with("keepdim", keepdim.into()), Array::new(I64, &shape, positions))
}

#[test]
fn argmax() {
    check("argmax", |form| locating(form, 1.0));
}

#[test]
fn argmin() {
    check("argmin", |form| locating(form, -1.0));
}

#[test]
fn softmax_along_any_axis() {
    let (kernel, mut random) =
        (contrasting_variants()[0].kernel(&library("softmax")), Rng::with_seed(1));
    for rank in [0, 1, 2, 3, 3, 4, 8].into_iter().cycle().take(40) {
        let axis = random.usize(..rank.max(1));
        let mut form =
            Form { rank, axis, dtype: F32, index_dtype: I64, turn: 0, random: random.fork() };
        let x = form.x();
        let a = form.along_axis([("x", x.clone())]);
        let y = crate::support::launch(&kernel, &a).unwrap().remove(0);
        assert_eq!(y.shape, x.shape);
        for run in naive::runs(&x, axis) {
            let total: f64 = run.iter().map(|&at| x.value(at).exp()).sum();
            let is_near =
                |&at: &usize| (y.value(at) * total / x.value(at).exp() - 1.0).abs() < 3e-6;
            assert!(run.iter().all(is_near), "{:?} along {axis}", x.shape);
        }
    }
}

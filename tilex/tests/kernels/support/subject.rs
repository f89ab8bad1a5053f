//! A kernel with its data and its formula, and the sweep over plans, dtypes and shapes.

use super::variants::is_full_run;
use super::{Arguments, Array, Edge, Outcome, Placement, Spacing, Variant};
use super::{compare, every_variant, for_each, interpreter, launch, launch_placed};
use fastrand::Rng;
use tilex::DType::{self, BF16, F16, F32, F64};
use tilex::{Kernel, Source};

/// The dtypes of activations and of weights.
#[derive(Clone, Copy, Debug)]
pub struct Types(pub DType, pub DType);

impl Types {
    pub const F32: &[Self] = &[Self(F32, F32)];
    pub const FLOATS: &[Self] = Self::MIXED.split_at(4).0;
    pub const MIXED: &[Self] =
        &[Self(F32, F32), Self(BF16, BF16), Self(F16, F16), Self(F64, F64), Self(BF16, F32)];
}

/// Seeded data for one call.
pub struct Draw {
    pub types: Types,
    pub rows: usize,
    pub len: usize,
    pub rng: Rng,
    /// Whether some floats are NaN, infinite, zero, huge or tiny.
    wild: bool,
}

impl Draw {
    pub fn new(types: Types, rows: usize, len: usize) -> Self {
        Self { types, rows, len, rng: Rng::with_seed((rows * 100_003 + len) as u64), wild: false }
    }

    /// Between -3 and 3.
    pub fn floats(&mut self, dtype: DType, shape: &[usize]) -> Array {
        const INF: f64 = f64::INFINITY;
        const WILD: [f64; 10] = [f64::NAN, INF, -INF, 0.0, -0.0, 3e38, -6e4, 1e-40, 1e-7, -95.0];
        Array::from_fn(dtype, shape, |_| match self.wild && self.rng.usize(..self.len + 2) == 0 {
            true => WILD[self.rng.usize(..WILD.len())],
            false => 6.0 * self.rng.f64() - 3.0,
        })
    }

    pub fn integers(
        &mut self,
        dtype: DType,
        shape: &[usize],
        range: std::ops::Range<i64>,
    ) -> Array {
        Array::from_fn(dtype, shape, |_| self.rng.i64(range.clone()) as f64)
    }

    pub fn activations(&mut self) -> Array {
        self.floats(self.types.0, &[self.rows, self.len])
    }

    pub fn weights(&mut self) -> Array {
        self.floats(self.types.1, &[self.len])
    }
}

#[derive(Clone)]
pub struct Subject {
    pub source: Source,
    pub types: &'static [Types],
    /// The dims that take a draw's `rows` and `len`.
    pub dims: [&'static str; 2],
    pub draw: fn(&mut Draw) -> Arguments,
    /// The outputs in `f64`, or `None` where the kernel must fail.
    pub reference: fn(&Arguments) -> Option<Vec<Vec<f64>>>,
    /// The size of the terms that may cancel in a result. Zero asks for a relative error alone.
    pub cancellation: f64,
}

/// One call, and what the interpreter makes of it.
struct Case {
    size: [usize; 2],
    arguments: Arguments,
    expected: Outcome,
}

/// Rows and length. Reductions go in blocks of 4096, and the widest packet takes 16 rows.
fn sizes() -> impl Iterator<Item = [usize; 2]> {
    let short = (0..=67).chain(127..=129).flat_map(|len| [[17, len], [[1, 3][len % 2], len]]);
    let long = [[17, 513], [1, 4095], [3, 4096], [17, 4097], [2, 3 * 4096 + 5]];
    short.chain(long).chain([[0, 0], [0, 5], [1, 1], [3, 0], [16, 8], [35, 19]])
}

impl Subject {
    /// A kernel of `x: T[*R, N]` alone, in every float dtype.
    pub fn new(source: Source, reference: fn(&Arguments) -> Option<Vec<Vec<f64>>>) -> Self {
        let draw = |draw: &mut Draw| Arguments::of([("x", draw.activations())]);
        Self { source, types: Types::FLOATS, dims: ["R", "N"], draw, reference, cancellation: 1.0 }
    }

    /// The interpreter is near the reference, and every plan gives the interpreter's bits.
    pub fn check(&self) {
        let interpreter = interpreter(&self.source);
        let cases = Vec::from_iter(self.types.iter().map(|&types| self.cases(&interpreter, types)));
        // Each kernel starts the rotations elsewhere, so together they cover more pairs.
        let turn = interpreter.name().bytes().map(usize::from).sum::<usize>();
        let mut runs = Vec::new();
        for types in 0..cases.len() {
            for (i, variant) in every_variant(turn + 3 * types).into_iter().enumerate() {
                // Each packet meets one of its four pairs of a layout and a materialisation.
                let is_paired = (i + i / 4 + turn).is_multiple_of(4);
                let has_turn = is_paired && (turn + i / 4) % cases.len() == types;
                if i == 0 || is_full_run() || has_turn {
                    runs.push((variant, types));
                }
            }
        }
        for_each(&runs, |(variant, types)| {
            let kernel = variant.kernel(&self.source);
            cases[*types].iter().try_for_each(|case| case.check(&kernel))
        });

        let bound =
            runs.iter().enumerate().skip(turn % 7).step_by(7).map(|(i, (variant, types))| {
                let cases = &cases[*types];
                // The last cases are the long and the odd ones.
                let among = if i % 3 == 0 { cases.len() - 16..cases.len() } else { 0..cases.len() };
                (variant, *types, Rng::with_seed((turn + i) as u64).usize(among), i % 2)
            });
        for_each(bound, |&(variant, types, case, open_dims)| {
            self.check_bound(variant, &cases[types][case], open_dims)
        });
    }

    fn check_bound(&self, variant: &Variant, case: &Case, open_dims: usize) -> Result<(), String> {
        let bound = self.dims.into_iter().zip(case.size).skip(open_dims);
        let options = bound.fold(variant.options(), |options, (dim, size)| options.set(dim, size));
        let kernel = Kernel::new(&self.source, &options)
            .map_err(|error| format!("bound to {:?}: {error}", case.size))?;
        case.check(&kernel).map_err(|complaint| format!("with bound dims: {complaint}"))
    }

    fn cases(&self, interpreter: &Kernel, types: Types) -> Vec<Case> {
        let tame = sizes().map(|size| (size, false));
        let wild = [3, 8, 33, 67].map(|len| ([35, len], true));
        let case = |(size @ [rows, len], wild): ([usize; 2], bool)| {
            let arguments = (self.draw)(&mut Draw { wild, ..Draw::new(types, rows, len) });
            let expected = launch(interpreter, &arguments);
            if !wild && let Err(complaint) = self.is_near_reference(&arguments, &expected, types) {
                panic!("{} in {types:?} at {size:?}: {complaint}", interpreter.name());
            }
            Case { size, arguments, expected }
        };
        tame.chain(wild).map(case).collect()
    }

    /// Allows one rounding to the output's dtype, and 16 epsilons of the arithmetic before it.
    fn is_near_reference(
        &self,
        arguments: &Arguments,
        outcome: &Outcome,
        types: Types,
    ) -> Result<(), String> {
        let (outputs, wanted) = match (outcome, (self.reference)(arguments)) {
            (Ok(outputs), Some(wanted)) => (outputs, wanted),
            (Err(error), None) if error.kind() != tilex::ErrorKind::Internal => return Ok(()),
            (Err(error), _) => return Err(error.to_string()),
            (Ok(_), None) => return Err("it did not fail".into()),
        };
        assert_eq!(outputs.len(), wanted.len());
        let arithmetic = 16.0 * if types.0 == F64 { f64::EPSILON } else { f32::EPSILON.into() };
        for (index, (output, wanted)) in outputs.iter().zip(wanted).enumerate() {
            assert_eq!(output.len(), wanted.len(), "the length of output {index}");
            let tolerance = |want: f64| {
                let before_rounding = arithmetic * (want.abs() + self.cancellation);
                match output.dtype {
                    F32 | F64 => before_rounding,
                    BF16 => before_rounding + want.abs() * 2f64.powi(-8),
                    F16 => before_rounding + want.abs().max(2f64.powi(-14)) * 2f64.powi(-11),
                    _ => 0.0,
                }
            };
            for (at, (got, want)) in output.values().into_iter().zip(wanted).enumerate() {
                let is_near = want.is_finite() && (got - want).abs() <= tolerance(want);
                if !(is_near || got == want || got.is_nan() && want.is_nan()) {
                    return Err(format!("output {index} has {got:?} at {at}, not {want:?}"));
                }
            }
        }
        Ok(())
    }
}

impl Case {
    fn check(&self, kernel: &Kernel) -> Result<(), String> {
        // The ends of a long tensor are reached by the same code as those of a short one.
        let edges = if self.size[1] < 36 { &[Edge::End, Edge::Start][..] } else { &[Edge::End] };
        edges.iter().try_for_each(|&edge| {
            let outcome =
                launch_placed(kernel, &self.arguments, Placement(&[Spacing::Dense], edge));
            compare(&self.arguments, &outcome, &self.expected)
        })
    }
}

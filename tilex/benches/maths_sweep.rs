//! The worst error of each compiled maths function over all 2^32 `f32` inputs, judged by `f64`.
//!
//! `cargo bench -p tilex --bench maths_sweep` takes minutes. After `--`, names pick functions, and
//! `--sample` takes one block of inputs in 257.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::process::ExitCode;
use tilex::{Kernel, Options, Source, View};

/// Magnitudes in one launch. Each is tried with both signs.
const BLOCK: u32 = 1 << 13;
/// Below this, the first terms of a series are exact to far less than an `f32` can show.
const TINY: f64 = 1.0 / (1 << 20) as f64;

struct Function {
    name: &'static str,
    allowed_ulps: f64,
    /// The values at `x` and `-x`, for `x` not negative.
    reference: fn(f64) -> [f64; 2],
}

const FUNCTIONS: [Function; 11] = [
    Function { name: "exp", allowed_ulps: 2.0, reference: exp_both_ways },
    Function { name: "log", allowed_ulps: 4.0, reference: log },
    Function { name: "exp2", allowed_ulps: 2.0, reference: |x| [x.exp2(), (-x).exp2()] },
    Function { name: "expm1", allowed_ulps: 4.0, reference: |x| [x.exp_m1(), (-x).exp_m1()] },
    Function { name: "log2", allowed_ulps: 4.0, reference: |x| [x.log2(), (-x).log2()] },
    Function { name: "log1p", allowed_ulps: 4.0, reference: |x| [x.ln_1p(), (-x).ln_1p()] },
    Function { name: "tanh", allowed_ulps: 4.0, reference: tanh },
    Function { name: "sigmoid", allowed_ulps: 4.0, reference: sigmoid },
    Function { name: "erf", allowed_ulps: 4.0, reference: erf },
    Function {
        name: "sin",
        allowed_ulps: 4.0,
        reference: |x| odd(if x < TINY { x } else { x.sin() }),
    },
    Function {
        name: "cos",
        allowed_ulps: 4.0,
        reference: |x| [if x < TINY { 1.0 } else { x.cos() }; 2],
    },
];

fn odd(value: f64) -> [f64; 2] {
    [value, -value]
}

fn exp_both_ways(x: f64) -> [f64; 2] {
    let rising = match x {
        ..TINY => 1.0 + x,
        200.0.. => f64::INFINITY,
        _ => x.exp(),
    };
    [rising, 1.0 / rising]
}

fn sigmoid(x: f64) -> [f64; 2] {
    let [rising, falling] = exp_both_ways(x);
    [1.0 / (1.0 + falling), 1.0 / (1.0 + rising)]
}

fn log(x: f64) -> [f64; 2] {
    [x.ln(), if x == 0.0 { f64::NEG_INFINITY } else { f64::NAN }]
}

fn tanh(x: f64) -> [f64; 2] {
    odd(match x {
        ..TINY => x,
        20.0.. => 1.0,
        _ => x.tanh(),
    })
}

fn erf(x: f64) -> [f64; 2] {
    odd(match x {
        ..TINY => x * FRAC_2_SQRT_PI,
        6.0.. => 1.0,
        _ => libm::erf(x),
    })
}

/// A zero, an infinity or a NaN must be matched exactly.
fn ulps(got: f32, want: f64) -> f64 {
    let rounded = want as f32;
    if want == 0.0 || !rounded.is_finite() || !got.is_finite() {
        let is_same = got.to_bits() == rounded.to_bits() || got.is_nan() && want.is_nan();
        return if is_same { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(want.to_bits() & f64::INFINITY.to_bits());
    (f64::from(got) - want).abs() / (binade.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON))
}

#[derive(Clone, Copy, Default)]
struct Worst {
    ulps: f64,
    input: f32,
}

impl Worst {
    fn or(self, other: Self) -> Self {
        if other.ulps > self.ulps { other } else { self }
    }
}

fn sweep_blocks(function: &Function, kernel: &Kernel, blocks: impl Iterator<Item = u32>) -> Worst {
    let shape = [2 * BLOCK as usize];
    let (mut inputs, mut outputs) =
        (vec![[0f32; 2]; BLOCK as usize], vec![[0f32; 2]; BLOCK as usize]);
    let mut worst = Worst::default();
    for block in blocks {
        for (pair, bits) in inputs.iter_mut().zip(block * BLOCK..) {
            *pair = [f32::from_bits(bits), -f32::from_bits(bits)];
        }
        let x = View::new(inputs.as_flattened(), &shape).unwrap();
        let y = View::new_mut(outputs.as_flattened_mut(), &shape).unwrap();
        kernel.call().arg(x).arg(y).run().unwrap();
        for (x, y) in inputs.iter().zip(&outputs) {
            let wanted = (function.reference)(x[0].into());
            for sign in 0..2 {
                worst = worst.or(Worst { ulps: ulps(y[sign], wanted[sign]), input: x[sign] });
            }
        }
    }
    worst
}

fn sweep(function: &Function, step: usize) -> Worst {
    let code = format!("def f(x: f32[N], y: Out[f32[N]]):\n    y[:] = {}(x)\n", function.name);
    let kernel =
        &Kernel::new(&Source::text("sweep.tile", &code), &Options::new().threads(1)).unwrap();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let share = |thread| {
            let blocks = (0..(1 << 31) / BLOCK).step_by(step).skip(thread).step_by(threads);
            scope.spawn(move || sweep_blocks(function, kernel, blocks))
        };
        let shares = Vec::from_iter((0..threads).map(share));
        shares.into_iter().map(|share| share.join().unwrap()).fold(Worst::default(), Worst::or)
    })
}

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|arg| arg.starts_with('-'));
    if let Some(unknown) = names.iter().find(|name| FUNCTIONS.iter().all(|each| each.name != *name))
    {
        let known = FUNCTIONS.map(|function| function.name).join(", ");
        eprintln!("`{unknown}` is not one of the functions: {known}");
        return ExitCode::from(2);
    }
    // `cargo test --all-targets` runs this too, without `--bench`.
    let has = |wanted| flags.iter().any(|flag| flag == wanted);
    let (step, extent) =
        if has("--bench") && !has("--sample") { (1, "all inputs") } else { (257, "a sample") };

    let mut status = ExitCode::SUCCESS;
    for function @ Function { name, allowed_ulps, .. } in &FUNCTIONS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            let Worst { ulps, input } = sweep(function, step);
            let verdict = if ulps <= *allowed_ulps { "within" } else { "PAST" };
            println!(
                "{name:8} {ulps:.3} ulp at {input:e} over {extent}, {verdict} the bound of {allowed_ulps}"
            );
            if ulps > *allowed_ulps {
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

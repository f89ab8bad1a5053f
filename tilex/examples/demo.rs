//! What `make demo` runs: compiles a kernel, shows its plan, runs it and checks the result.

use std::error::Error;
use tilex::{Backend, Kernel, Options, Source, View};

const CODE: &str = "\
def rmsnorm(x: T[*R, N], w: U[N], y: Out[T[*R, N]], eps: f32 = 1e-5):
    for r in parallel(R):
        row = x[r, :]
        y[r, :] = row * rsqrt(mean(row * row) + eps) * w
";
const ROWS: usize = 129;
const LENGTH: usize = 768;
const TOLERANCE: f64 = 1e-6;

fn main() -> Result<(), Box<dyn Error>> {
    println!("== The kernel\n\n{CODE}");
    let source = Source::text("rmsnorm.tile", CODE);
    let options = Options::new().set("R", ROWS).set("N", LENGTH);
    let kernel = Kernel::new(&source, &options)?;
    println!("== Its plan for {ROWS} rows of {LENGTH}\n\n{}\n", kernel.explain()?);

    let x: Vec<f32> = (0..ROWS * LENGTH).map(|i| (0.37 * i as f32 + 1.0).sin()).collect();
    let w: Vec<f32> = (0..LENGTH).map(|i| 1.0 + i as f32 / LENGTH as f32).collect();
    let (x_view, w_view) = (View::new(&x, &[ROWS, LENGTH])?, View::new(&w, &[LENGTH])?);
    let run =
        |kernel: &Kernel| kernel.call().arg(x_view).arg(w_view).run().map(|mut y| y.remove(0));
    let y = run(&kernel)?;
    println!("== A run\n\nx: {x_view}\nw: {w_view}\ny: {y}\n\n== Checks\n");

    let errors = (y.as_slice::<f32>()?.iter().zip(reference(&x, &w)))
        .map(|(&y, exact)| (f64::from(y) / exact - 1.0).abs());
    let worst = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    require(worst < TOLERANCE, &format!("the worst relative error against f64 is {worst:.1e}"))?;

    let others = [
        ("the reference interpreter", options.clone().backend(Backend::Interp)),
        ("a very different plan", options.plan("distribution=program,materialise=snapshot")),
    ];
    let bits = y.view().to_bytes()?;
    for (other, options) in others {
        let other_bits = run(&Kernel::new(&source, &options)?)?.view().to_bytes()?;
        require(other_bits == bits, &format!("{other} gives the same bits"))?;
    }

    println!(
        "
== What to try next

scripts/with-llvm.sh cargo install --locked --path tilex
tilex list
tilex plan softmax --set N=65
tilex compile rmsnorm --set N=4096 --emit asm

docs/tutorial.md shows how to write a kernel of your own."
    );
    Ok(())
}

fn reference(x: &[f32], w: &[f32]) -> Vec<f64> {
    let normalise = |row: &[f32]| -> Vec<f64> {
        let squares: f64 = row.iter().map(|&v| f64::from(v).powi(2)).sum();
        let root = (squares / row.len() as f64 + 1e-5).sqrt();
        row.iter().zip(w).map(|(&v, &w)| f64::from(v) / root * f64::from(w)).collect()
    };
    x.chunks(w.len()).flat_map(normalise).collect()
}

fn require(holds: bool, claim: &str) -> Result<(), String> {
    if !holds {
        return Err(format!("this check failed: {claim}"));
    }
    println!("ok: {claim}");
    Ok(())
}

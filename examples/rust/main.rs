//! Compiles a kernel while the program runs, and calls it on the program's own slices.
//!
//! Run it with `scripts/with-llvm.sh cargo run -p tilex --example rust`.

use tilex::{Kernel, Options, Source, View};

const CODE: &str = r#"
def soft_cap(x: T[*R, N], y: Out[T[*R, N]], cap: f32 = 30.0):
    """Softmax of scores that are first squeezed between -cap and cap."""
    for r in parallel(R):
        powers = exp(cap * tanh(x[r, :] / cap))
        y[r, :] = powers / sum(powers)
"#;

pub fn main() -> tilex::Result<()> {
    let soft_cap = Kernel::new(&Source::text("soft_cap.tile", CODE), &Options::new())?;
    let mut scores = [1f32, 2.0, 3.0, 500.0, 900.0, -40.0];

    // The first call compiles, or finds the code in the disk cache. It allocates the output.
    let outputs = soft_cap.call().arg(View::new(&scores, &[2, 3])?).run()?;
    println!("{}", outputs[0]);

    // The same kernel works in place, and gives the same bits.
    let both = View::new_mut(&mut scores, &[2, 3])?;
    soft_cap.call().arg(both).arg(both).run()?;
    assert_eq!(scores, outputs[0].as_slice::<f32>()?);
    assert_eq!(scores[3..5], [0.5, 0.5]);

    println!("{}", soft_cap.explain()?);
    Ok(())
}

//! The shapes for which hand-written kernels have figures from a board, at their full size.
//! With `--nocapture` this prints the table of `docs/ascend.md`.

use crate::cases::{Family, scatter_add, usual};
use crate::support::Subject;
use tilex_ascend::model::Options;

/// A mode, a shape, and what it misses: `b` for a balance below 90%, `t` for traffic above 1.2.
type Row = (i64, &'static str, &'static str);

fn measure(name: &str, subject: &Subject, rows: &[Row]) {
    for &(mode, shape, misses) in rows {
        let call = subject.call(shape);
        let t0 = std::time::Instant::now();
        let (counters, y) = subject.simulate(&call, Options::default());
        let t1 = t0.elapsed();
        let counters = counters.unwrap_or_else(|error| panic!("{}: {error}", call.title));
        subject.assert_same(&y, &subject.interpret(&call).unwrap(), &call.title);
        subject.assert_as_planned(&call, 40, &counters);
        assert_eq!(counters["mode"], mode, "{}", call.title);
        let least: usize = call.bytes.iter().map(Vec::len).sum();
        let traffic = counters.bytes_moved() as f64 / least as f64;
        println!(
            "{name} {shape} {misses} {traffic:.2} {:.2} {:.2} {t1:?} {:?}",
            counters.byte_balance(),
            counters.step_balance(),
            t0.elapsed()
        );
    }
}

#[test]
fn probe() {
    measure("gather", &usual(Family::Gather), &[(0, "O=4096 A=4096 K=4096", "")]);
    measure("scatter", &scatter_add(), &[(0, "O=1024 A=4096 K=4096", "")]);
}

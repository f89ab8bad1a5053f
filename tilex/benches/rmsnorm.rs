//! The default plan's rmsnorm on one thread, next to a plain copy of the same bytes.
//!
//! `cargo bench -p tilex --bench rmsnorm`

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use tilex::{Kernel, Options, Source, View};

const ROWS: usize = 129;
const LEN: usize = 768;

/// The start of a cache line within `buffer`, so that the allocator does not decide the result.
fn aligned(buffer: &mut [f32], len: usize) -> &mut [f32] {
    let start = buffer.as_ptr().align_offset(64);
    &mut buffer[start..][..len]
}

fn rmsnorm(criterion: &mut Criterion) {
    let mut buffers = [ROWS * LEN, LEN, ROWS * LEN]
        .map(|len| (Vec::from_iter((0..len + 16).map(|i| (i as f32).sin())), len));
    let [x, w, y] = buffers.each_mut().map(|(buffer, len)| aligned(buffer, *len));

    let mut group = criterion.benchmark_group(format!("rmsnorm {ROWS}x{LEN} f32"));
    group.throughput(Throughput::Bytes(size_of_val(x) as u64));
    group.bench_function("copy", |bencher| {
        bencher.iter(|| black_box(&mut *y).copy_from_slice(black_box(&*x)));
    });

    let open = Options::new().threads(1);
    let bound = open.clone().set("R", ROWS).set("N", LEN);
    for (name, options) in [("bound dims", bound), ("open dims", open)] {
        let kernel = Kernel::new(&Source::library("rmsnorm").unwrap(), &options).unwrap();
        let mut call = kernel.call();
        call.arg(View::new(x, &[ROWS, LEN]).unwrap())
            .arg(View::new(w, &[LEN]).unwrap())
            .arg(View::new_mut(y, &[ROWS, LEN]).unwrap());
        // The first run compiles.
        call.run().unwrap();
        group.bench_function(name, |bencher| bencher.iter(|| call.run().unwrap()));
    }
    group.finish();
}

criterion_group!(benches, rmsnorm);
criterion_main!(benches);

//! Frames, the C calling convention, and what Cranelift's objects are like.

use crate::batch::{Batch, Column};
use crate::machines::{COMPILERS, arm64, host, run_linked, run_loaded, with_cranelift};
use tilex_abi::DType::*;
use tilex_abi::Scalar;
use tilex_backends::Target;
use tilex_backends::cranelift::{Output, compile};
use tilex_backends::packet::{Builder, Emit, Expr, Function, Module, Stmt, Ty};
use tilex_runtime::Code;
use tilex_xir::basic::Prim;

/// Has calls, vector constants and a frame of many pages.
fn example() -> Batch {
    let mut batch = Batch::default();
    for bytes in [64, 100_000] {
        batch.add(8, |body| {
            let (x, scale) = (body.operand(F32, 0), body.constant(Scalar::float(F32, 1.5)));
            let scaled = body.apply(Prim::Mul, &[&x, &scale]);
            let frame = body.b.define(Expr::Stack(bytes), Ty::Pointer);
            let last = body.b.offset(frame, bytes as i64 - 32, 1);
            body.b.store(frame, x.val);
            body.b.store(last, scaled.val);
            for (pointer, column) in [(frame, x), (last, scaled)] {
                let val = body.b.load(pointer, Ty::Data(F32, 8));
                body.expect(&Column { val, ..column });
            }
            let address =
                body.b.define(Expr::Prim(Prim::Bitcast(I64), [frame][..].into()), Ty::I64);
            let past_line = body.b.and(address, 63);
            let val = body.b.widen(past_line, 8);
            let zero = body.constant(Scalar::int(I64, 0));
            body.expect(&Column { val, ..zero });
        });
    }
    batch
}

#[test]
fn frames_small_and_large_are_aligned_and_hold_their_values() {
    example().check();
}

#[test]
fn c_passes_narrow_integers_and_floats_in_registers_and_on_the_stack() {
    const PROGRAM: &str = r#"
        #include <stdio.h>
        #define NARROW signed char, unsigned char, short, int, long, float, double
        #define VALUES -3, 250, -30000, -70000, 1L << 40, 0.5f, -0.25
        double total(NARROW, NARROW, NARROW, NARROW, NARROW, _Bool);
        int main(void) {
            printf("%.2f ", total(VALUES, VALUES, VALUES, VALUES, VALUES, 0));
            printf("%.2f", total(VALUES, VALUES, VALUES, VALUES, VALUES, 1));
        }
    "#;
    let dtypes = [[I8, U8, I16, I32, I64, F32, F64]; 5].into_iter().flatten().chain([Bool]);
    let params: Vec<Ty> = dtypes.map(|dtype| Ty::Data(dtype, 1)).collect();
    let mut b = Builder::new("total", &params, Some(Ty::Data(F64, 1)));
    let [numbers @ .., stops_early] = b.params::<36>();
    let mut total = b.zero(Ty::Data(F64, 1));
    for (position, number) in numbers.into_iter().enumerate() {
        if position == 7 {
            b.when(stops_early, |b| b.push(Stmt::Return(Some(total))));
        }
        let number = b.convert(number, F64);
        total = b.add(total, number);
    }
    b.push(Stmt::Return(Some(total)));
    let module =
        Module { functions: [Function { is_exported: true, ..b.finish() }].into_iter().collect() };

    let each = -3.0 + 250.0 - 30000.0 - 70000.0 + 2f64.powi(40) + 0.5 - 0.25;
    for (name, compile) in COMPILERS {
        for (target, on_arm64) in [(host(), false), (arm64(), true)] {
            let printed = run_linked(&compile(&module, &target), PROGRAM, on_arm64, &[]);
            let wanted = format!("{:.2} {each:.2}", 5.0 * each);
            assert_eq!(String::from_utf8_lossy(&printed), wanted, "{name} for {}", target.triple);
        }
    }
}

#[test]
fn cranelift_objects_are_reproducible_and_need_nothing_from_outside() {
    let batch = example();
    let (module, memory) = batch.program();
    for triple in [
        "x86_64-unknown-linux-gnu",
        "x86_64-apple-darwin",
        "aarch64-unknown-linux-gnu",
        "aarch64-apple-darwin",
    ] {
        let target = Target::new(Some(triple), None).unwrap();
        let object = with_cranelift(&module, &target);
        assert!(object == with_cranelift(&module, &target), "{triple}");
        assert_eq!(object.starts_with(b"\x7fELF"), triple.contains("linux"));
        // The loader links an object before it asks which machine that is for.
        match Code::load(&object) {
            Ok(_) => batch.compare(triple, &run_loaded(&object, memory)),
            Err(why) => assert!(why.to_string().contains("it is for Aarch64"), "{triple}: {why}"),
        }
    }
}

#[test]
fn cranelift_lists_vector_code() {
    let (module, _) = example().program();
    let listing =
        |target, output| String::from_utf8(compile(&module, &target, output).unwrap()).unwrap();
    assert!(listing(host(), Output::Clif).contains("load.f32x4"));
    assert!(listing(host(), Output::Assembly).contains("vmulps"));
    assert!(listing(arm64(), Output::Assembly).contains(".4s"));
}

#[test]
fn cranelift_refuses_a_machine_that_it_lacks() {
    let target = Target { triple: "riscv64gc-unknown-linux-gnu".into(), ..host() };
    let error = compile(&Module::default(), &target, Output::Object).unwrap_err();
    assert_eq!(error.to_string(), "Cranelift: no code generator for riscv64gc-unknown-linux-gnu");
}

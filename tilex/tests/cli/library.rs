//! Each library kernel against its formula, in `f64`.

use tilex::{DType, ErrorKind, Kernel, Options, Source, Tensor, View, library};

const ROWS: usize = 3;
const N: usize = 38;

fn kernel(name: &str) -> Kernel {
    Kernel::new(&Source::library(name).unwrap(), &Options::new()).unwrap()
}

fn wave(len: usize, phase: f64) -> Vec<f64> {
    (0..len).map(|i| 3.0 * (phase + 1.7 * i as f64).sin()).collect()
}

fn rows(data: &[f64]) -> View<'_> {
    View::new(data, &[data.len() / N, N]).unwrap()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: impl IntoIterator<Item = f64>) {
    let (actual, expected) = (actual.as_slice::<f64>().unwrap(), Vec::from_iter(expected));
    assert_eq!(actual.len(), expected.len());
    for (at, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= 1e-12 * (1.0 + e.abs()), "element {at} is {a}, not {e}");
    }
}

fn softmax(row: &[f64], keep: impl Fn(usize) -> bool) -> Vec<f64> {
    let power = |i: usize| if keep(i) { row[i].exp() } else { 0.0 };
    let total: f64 = (0..row.len()).map(power).sum();
    (0..row.len()).map(|i| if total == 0.0 { 0.0 } else { power(i) / total }).collect()
}

#[test]
fn every_kernel_is_documented_and_checks_in_every_float_dtype() {
    let page = include_str!("../../../docs/library.md");
    for name in library() {
        let open = kernel(&name);
        assert!(open.doc().is_some_and(|doc| doc.ends_with('.')), "{name} has no docstring");
        // The index operations are shown as calls.
        let inputs = open
            .parameters()
            .iter()
            .map(|each| each.name())
            .filter(|name| !["y", "values", "indices"].contains(name));
        let call = format!("{name}({})", Vec::from_iter(inputs).join(", "));
        let is_shown = |shown: &str| {
            let bare = shown.split(", ").map(|part| part.split(['=', ')']).next().unwrap());
            shown == open.to_string() || Vec::from_iter(bare).join(", ") + ")" == call
        };
        assert!(page.split('`').any(is_shown), "docs/library.md lacks `{open}`");
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let options = Options::new().set("T", dtype);
            let options = if name.starts_with("cum") { options.set("dim", 0) } else { options };
            Kernel::new(&Source::library(&name).unwrap(), &options).unwrap().check().unwrap();
        }
    }
}

#[test]
fn norms() {
    let (x, w, b) = (wave(ROWS * N, 0.0), wave(N, 1.0), wave(N, 2.0));
    let (w_view, b_view) = (View::new(&w, &[N]).unwrap(), View::new(&b, &[N]).unwrap());
    let rms = |row: &[f64]| -> Vec<f64> {
        let mean_square = row.iter().map(|v| v * v).sum::<f64>() / N as f64;
        row.iter().zip(&w).map(|(v, w)| v / (mean_square + 1e-5).sqrt() * w).collect()
    };
    let y = kernel("rmsnorm").call().arg(rows(&x)).arg(w_view).run().unwrap();
    assert_close(&y[0], x.chunks(N).flat_map(rms));

    let layer = |row: &[f64]| {
        let mean = row.iter().sum::<f64>() / N as f64;
        rms(&Vec::from_iter(row.iter().map(|v| v - mean))).into_iter().zip(&b).map(|(v, b)| v + b)
    };
    let y = kernel("layernorm").call().arg(rows(&x)).arg(w_view).arg(b_view).run().unwrap();
    assert_close(&y[0], x.chunks(N).flat_map(layer));

    let mut residual = wave(ROWS * N, 3.0);
    let sum: Vec<f64> = x.iter().zip(&residual).map(|(x, r)| x + r).collect();
    let updated = View::new_mut(&mut residual, &[ROWS, N]).unwrap();
    let y = kernel("add_rmsnorm").call().arg(rows(&x)).arg(updated).arg(w_view).run().unwrap();
    assert_close(&y[0], sum.chunks(N).flat_map(rms));
    assert_eq!(residual, sum);
}

#[test]
fn softmaxes() {
    let x = wave((N + 2) * N, 0.0);
    let each_row = |keep: &dyn Fn(usize, usize) -> bool| -> Vec<f64> {
        x.chunks(N).enumerate().flat_map(|(r, row)| softmax(row, |i| keep(r, i))).collect()
    };
    let run = |name| kernel(name).call().arg(rows(&x)).run().unwrap().remove(0);
    assert_close(&run("softmax"), each_row(&|_, _| true));
    assert_close(&run("log_softmax"), each_row(&|_, _| true).into_iter().map(f64::ln));
    assert_close(&run("causal_softmax"), each_row(&|r, i| i <= r % N));

    let keep: Vec<bool> = (0..x.len()).map(|at| at % 3 == 0 && at / N != 1).collect();
    let mask = View::new(&keep, &[N + 2, N]).unwrap();
    let y = kernel("masked_softmax").call().arg(rows(&x)).arg(mask).run().unwrap();
    assert_close(&y[0], each_row(&|r, i| keep[r * N + i]));
}

#[test]
fn activations() {
    let (x, u) = (wave(ROWS * N, 0.0), wave(ROWS * N, 1.0));
    let tanh_gelu = |v: &f64| {
        let z = (2.0 / std::f64::consts::PI).sqrt() * (v + 0.044715 * v.powi(3));
        0.5 * v * (1.0 + z.tanh())
    };
    // The normal distribution function, by a series whose terms all have one sign.
    let exact_gelu = |v: &f64| {
        let terms = (0..200).scan(1.0 / v, |term, n| {
            *term *= v * v / f64::from(2 * n + 1);
            Some(*term)
        });
        v * (0.5 + terms.sum::<f64>() * (-v * v / 2.0).exp() / std::f64::consts::TAU.sqrt())
    };
    let unary = |name| kernel(name).call().arg(rows(&u)).run().unwrap().remove(0);
    assert_close(&unary("gelu"), u.iter().map(exact_gelu));
    assert_close(&unary("gelu_erf"), u.iter().map(exact_gelu));
    assert_close(&unary("gelu_tanh"), u.iter().map(tanh_gelu));

    let binary = |name| kernel(name).call().arg(rows(&x)).arg(rows(&u)).run().unwrap().remove(0);
    assert_close(&binary("gelu_residual"), x.iter().zip(&u).map(|(x, u)| tanh_gelu(x) + u));
    assert_close(&binary("swiglu"), x.iter().zip(&u).map(|(x, u)| x / (1.0 + (-x).exp()) * u));
}

#[test]
fn ropes() {
    const H: usize = N / 2;
    let (x, c, s) = (wave(ROWS * N, 0.0), wave(ROWS * H, 1.0), wave(ROWS * H, 2.0));
    let [c_view, s_view] = [&c, &s].map(|data| View::new(data, &[ROWS, H]).unwrap());
    let rotated = |pair: fn(usize) -> (usize, usize), angles: [usize; ROWS]| {
        let mut y = x.clone();
        for (r, i) in (0..ROWS).flat_map(|r| (0..H).map(move |i| (r, i))) {
            let (a, b, angle) = (r * N + pair(i).0, r * N + pair(i).1, angles[r] * H + i);
            y[a] = x[a] * c[angle] - x[b] * s[angle];
            y[b] = x[a] * s[angle] + x[b] * c[angle];
        }
        y
    };
    let y = kernel("rope").call().arg(rows(&x)).arg(c_view).arg(s_view).run().unwrap();
    assert_close(&y[0], rotated(|i| (i, H + i), [0, 1, 2]));

    let mut heads = View::new(&x, &[ROWS, 1, N]).unwrap().to_tensor().unwrap();
    let position = View::new(&[2, 0, -1], &[ROWS]).unwrap();
    let interleaved = kernel("rope_interleaved");
    interleaved
        .call()
        .arg(heads.view_mut().unwrap())
        .arg(position)
        .arg(c_view)
        .arg(s_view)
        .run()
        .unwrap();
    assert_close(&heads, rotated(|i| (2 * i, 2 * i + 1), [2, 0, 2]));
}

#[test]
fn routing_picks_the_best_experts_first() {
    let logits = wave(ROWS * N, 0.0);
    for (name, k) in [("route_top2", 2), ("route_topk", 1), ("route_topk", 5), ("route_topk", N)] {
        let kernel = kernel(name);
        let mut call = kernel.call();
        if name == "route_topk" {
            call.named("K", k);
        }
        let outputs = call.arg(rows(&logits)).run().unwrap();
        let (mut experts, mut weights) = (Vec::new(), Vec::new());
        for row in logits.chunks(N) {
            let mut order = Vec::from_iter(0..N);
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            experts.extend(order[..k].iter().map(|&e| e as i32));
            weights.extend(softmax(&Vec::from_iter(order[..k].iter().map(|&e| row[e])), |_| true));
        }
        assert_close(&outputs[0], weights);
        assert_eq!(outputs[1].as_slice::<i32>().unwrap(), experts);
    }
}

#[test]
fn routing_never_repeats_an_expert() {
    const MASKED: f32 = f32::NEG_INFINITY;
    let logits = [[1.0, MASKED, MASKED, MASKED], [MASKED, MASKED, 2.0, 2.0], [MASKED; 4]];
    let logits = View::new(logits.as_flattened(), &[3, 4]).unwrap();
    let route = kernel("route_topk");
    let outputs = route.call().arg(logits).named("K", 3).run().unwrap();
    assert_eq!(outputs[1].as_slice::<i32>().unwrap(), [0, 1, 2, 2, 3, 0, 0, 1, 2]);
    assert_eq!(outputs[0].as_slice::<f32>().unwrap()[..6], [1.0, 0.0, 0.0, 0.5, 0.5, 0.0]);

    let error = route.call().arg(logits).named("K", 5).run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Value);
    assert!(error.to_string().contains("K > E: there are more picks than experts"), "{error}");
}

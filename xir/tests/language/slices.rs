//! Slices, indices and ranges against a brute-force reading of Python's rules.

use crate::harness::{accept, run};
use crate::trial;
use libtest_mimic::Trial;
use tilex_abi::{FaultKind, Number};
use tilex_xir::ir::Kernel;

const BOUNDS: [i64; 15] = [
    i64::MIN,
    i64::MIN + 1,
    -(1 << 61),
    -6,
    -5,
    -2,
    -1,
    0,
    1,
    2,
    4,
    5,
    1 << 61,
    i64::MAX - 1,
    i64::MAX,
];
const STEPS: [i64; 10] = [i64::MIN, -(1 << 62), -3, -2, -1, 1, 2, 3, 1 << 62, i64::MAX];
const LENGTHS: [i64; 4] = [0, 1, 2, 5];

pub fn trials() -> Vec<Trial> {
    vec![
        trial("slices::literal", literal),
        trial("slices::computed", computed),
        trial("slices::of_slices", of_slices),
        trial("slices::index", index),
        trial("slices::range", range),
    ]
}

/// What `start:stop:step` takes from `items`, found by walking.
fn slice(items: &[i64], start: Option<i64>, stop: Option<i64>, step: i64) -> Vec<i64> {
    let length = items.len() as i128;
    let (least, most) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let place =
        |bound: i64| (i128::from(bound) + if bound < 0 { length } else { 0 }).clamp(least, most);
    let (from, to) = if step > 0 { (least, most) } else { (most, least) };
    let (from, to) = (start.map_or(from, place), stop.map_or(to, place));
    walk(from, to, step).map(|position| items[position as usize]).collect()
}

fn walk(from: i128, to: i128, step: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(from), move |at| Some(at + i128::from(step)))
        .take_while(move |&at| if step > 0 { at < to } else { at > to })
        .map(|at| at as i64)
}

/// A kernel that lists `x[subscript]`, and clears the same elements in a copy of `x`.
fn lister(scalars: &str, subscript: &str, bound_length: Option<i64>) -> Kernel {
    let source = format!(
        "def k(x: i64[N], y: Out[i64[N]], count: Out[i64], rest: Out[i64[N]], {scalars}):
    part, copy = x[{subscript}], x
    count[...] = len(part)
    y[:len(part)] = part
    copy[{subscript}] = 0
    rest[...] = copy"
    );
    accept(&source, |_, bindings| bindings.dims[0] = bound_length)
}

fn check(kernel: &Kernel, length: i64, scalars: &[i64], expect: impl Fn(&[i64]) -> Vec<i64>) {
    let items: Vec<i64> = (1..=length).collect();
    let mut data = vec![items.iter().copied().map(Number::Int).collect(), vec![], vec![], vec![]];
    data.extend(scalars.iter().map(|&value| vec![Number::Int(value)]));
    let context = || format!("N = {length}, scalars {scalars:?}\n{kernel}");
    let outputs =
        run(kernel, &[length], &data).unwrap_or_else(|fault| panic!("{fault:?}: {}", context()));
    let [listed, count, rest]: [Vec<i64>; 3] =
        [1, 2, 3].map(|index| outputs[index].iter().map(|each| each.as_i64()).collect());
    let expected = expect(&items);
    let cleared = items.iter().map(|item| if expected.contains(item) { 0 } else { *item });
    assert_eq!(listed[..count[0] as usize], expected, "{}", context());
    assert_eq!(rest, cleared.collect::<Vec<_>>(), "{}", context());
}

fn optional_bounds() -> impl Iterator<Item = Option<i64>> {
    BOUNDS.into_iter().map(Some).chain([None])
}

fn spell(start: Option<i64>, stop: Option<i64>, step: i64) -> String {
    let [start, stop] = [start, stop].map(|bound| bound.map_or(String::new(), |b| b.to_string()));
    format!("{start}:{stop}:{step}")
}

fn literal() {
    for (start, stop) in optional_bounds().flat_map(|a| optional_bounds().map(move |b| (a, b))) {
        for step in [i64::MIN, -2, -1, 1, 3, i64::MAX] {
            let expect = |items: &[i64]| slice(items, start, stop, step);
            let open = lister("", &spell(start, stop, step), None);
            LENGTHS.into_iter().for_each(|length| check(&open, length, &[], expect));
            check(&lister("", &spell(start, stop, step), Some(5)), 5, &[], expect);
        }
    }
}

/// Each spelling tells the prover something else about the same run-time numbers.
fn computed() {
    type Spelling = (&'static str, fn(i64) -> Option<i64>);
    let bounds: [Spelling; 5] = [
        ("", |_| None),
        ("_", Some),
        ("maximum(_, 0)", |value| Some(value.max(0))),
        ("minimum(_, -1)", |value| Some(value.min(-1))),
        ("i8(_) + 0", |value| Some((value as i8).into())),
    ];
    let steps: [Spelling; 6] = [
        ("", |_| None),
        ("-2", |_| Some(-2)),
        ("_", Some),
        ("maximum(_, 1)", |value| Some(value.max(1))),
        ("minimum(_, -1)", |value| Some(value.min(-1))),
        ("i8(_ | 1)", |value| Some(((value | 1) as i8).into())),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (start, stop) in bounds.iter().flat_map(|a| bounds.iter().map(move |b| (a, b))) {
        for step in steps {
            let parts = [(start.0, "a"), (stop.0, "b"), (step.0, "s")];
            let subscript = parts.map(|(text, name)| text.replace('_', name)).join(":");
            let kernel = lister("a: i64, b: i64, s: i64", &subscript, None);
            for _ in 0..300 {
                let [a, b, s, length] = [&BOUNDS[..], &BOUNDS, &STEPS, &LENGTHS]
                    .map(|from| *random.choice(from).unwrap());
                let expect =
                    |items: &[i64]| slice(items, start.1(a), stop.1(b), step.1(s).unwrap_or(1));
                check(&kernel, length, &[a, b, s], expect);
            }
        }
    }
}

fn of_slices() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let cuts: Vec<_> = (0..random.usize(2..12))
            .map(|_| {
                let step = *random.choice(&[1, 1, 1, -1, -1, 2, -2]).unwrap();
                let near = random.bool().then(|| random.i64(0..3));
                let far = random.bool().then(|| *random.choice(&[-1, -2, 30]).unwrap());
                if step > 0 { (near, far, step) } else { (far, near, step) }
            })
            .collect();
        let subscripts: Vec<_> = cuts.iter().map(|&(a, b, step)| spell(a, b, step)).collect();
        let kernel = lister("", &subscripts.join("]["), None);
        let cut = |items: Vec<i64>, &(start, stop, step): &_| slice(&items, start, stop, step);
        for length in [0, 1, 7, 40] {
            check(&kernel, length, &[], |items| cuts.iter().fold(items.to_vec(), cut));
        }
    }
}

fn index() {
    for index in BOUNDS {
        for spelling in [index.to_string(), "i".into()] {
            let source = format!("def k(x: i64[N], i: i64, y: Out[i64]): y[...] = x[{spelling}]");
            let kernel = accept(&source, |_, _| {});
            for length in LENGTHS {
                let data =
                    [(0..length).map(Number::Int).collect(), vec![Number::Int(index)], vec![]];
                let outcome = run(&kernel, &[length], &data)
                    .map(|outputs| outputs[2][0].as_i64())
                    .map_err(|fault| (fault.kind, fault.value, fault.limit));
                let expected = match (-length..length).contains(&index) {
                    true => Ok(index.rem_euclid(length)),
                    false => Err((FaultKind::IndexOutOfRange, index, length)),
                };
                assert_eq!(outcome, expected, "{kernel}");
            }
        }
    }
}

/// A range too long to list has to run, until it overflows the list.
fn range() {
    const LISTED: usize = 12;
    let lister = |arguments: &str| {
        let source = format!(
            "def k(a: i64, b: i64, s: i64, y: Out[i64[{LISTED}]], count: Out[i64]):
    for i in range({arguments}):
        y[count] = i
        count += 1"
        );
        accept(&source, |_, _| {})
    };
    let computed = lister("a, b, s");
    for (start, stop) in BOUNDS.into_iter().flat_map(|a| BOUNDS.map(|b| (a, b))) {
        for step in STEPS {
            let walked: Vec<_> = walk(start.into(), stop.into(), step).take(LISTED + 1).collect();
            let expected = (walked.len() <= LISTED).then_some(walked);
            let [a, b, s] = [start, stop, step].map(|value| vec![Number::Int(value)]);
            let data = [a, b, s, vec![], vec![]];
            for kernel in [&computed, &lister(&format!("{start}, {stop}, {step}"))] {
                let listed = run(kernel, &[], &data).ok().map(|outputs| {
                    let count = outputs[4][0].as_i64() as usize;
                    outputs[3][..count].iter().map(|each| each.as_i64()).collect()
                });
                assert_eq!(listed, expected, "range({start}, {stop}, {step})\n{kernel}");
            }
        }
    }
}

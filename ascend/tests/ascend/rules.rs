//! Each rule of the model rejects a small wrong kernel, and accepts it once mended.

use crate::support::TOOLCHAIN;
use tilex_ascend::model::{Counters, Error, Executable, Options, Word};

/// `x` has 256 floats, and `y` 16. Each buffer has 2048 bytes, and only `a` holds values.
const FRAME: &str = r#"
#include "kernel_operator.h"
using namespace AscendC;
#define SYNC(E) (SetFlag<HardEvent::E>(0), WaitFlag<HardEvent::E>(0))
#define BARRIER(P) PipeBarrier<PIPE_##P>()
DataCopyExtParams Bytes(uint32_t bytes, uint16_t pieces = 1) { return {pieces, bytes, 0, 0, 0}; }

void k(GM_ADDR xAddr, GM_ADDR yAddr, int64_t which) {
    GlobalTensor<float> x, y;
    x.SetGlobalBuffer(reinterpret_cast<float*>(xAddr));
    y.SetGlobalBuffer(reinterpret_cast<float*>(yAddr));
    TPipe pipe;
    TBuf<TPosition::VECCALC> aBuf, bBuf, iBuf, more;
    pipe.InitBuffer(aBuf, 2048), pipe.InitBuffer(bBuf, 2048), pipe.InitBuffer(iBuf, 2048);
    const auto a = aBuf.Get<float>(), b = bBuf.Get<float>();
    const auto i = iBuf.Get<int32_t>();
    const auto offsets = iBuf.Get<uint32_t>();
    const auto mask = iBuf.Get<uint8_t>();
    float* aPtr = reinterpret_cast<float*>(a.GetPhyAddr());
    float* bPtr = reinterpret_cast<float*>(b.GetPhyAddr());
    const DataCopyPadExtParams<float> plain, zeros{true, 0, 5, 0.0f};
    const int64_t core = GetBlockIdx();
    Duplicate(a, 1.0f, 512);
    BARRIER(ALL);
    switch (which) {
CASES
    }
    BARRIER(ALL);
    if (core == 0) DataCopyPad(y, a, Bytes(64));
}

void ModelMain(uint8_t* const* tensors, const int64_t* numbers) {
    k<<<numbers[1], nullptr, nullptr>>>(tensors[0], tensors[1], numbers[0]);
}
"#;

/// A rule, and a kernel in which `<<wrong|right>>` marks the mistake. One that says `core` has two.
const RULES: &[(&str, &str)] = &[
    ("missing-flag", "DataCopyPad(b, x, Bytes(64), plain); <<|SYNC(MTE2_V);>> Add(a, b, b, 16);"),
    ("missing-flag", "Add(b, a, a, 16); <<|SYNC(V_MTE2);>> DataCopyPad(a, x, Bytes(64), plain);"),
    (
        "missing-flag",
        "Add(b, a, a, 16); <<SYNC(MTE3_V)|SYNC(V_MTE3)>>; DataCopyPad(y, b, Bytes(64));",
    ),
    (
        "missing-flag",
        "<<SYNC(V_MTE3);|>> Add(b, a, a, 16); <<|SYNC(V_MTE3);>> DataCopyPad(y, b, Bytes(64));",
    ),
    ("missing-flag", "Add(b, a, a, 16); <<|SYNC(V_S);>> aPtr[99] = bPtr[0];"),
    ("missing-flag", "aPtr[0] = 2.0f; <<|SYNC(S_V);>> Add(b, a, a, 16);"),
    ("missing-flag", "bPtr[0] = a.GetValue(<<0|8>>); DataCopyPad(a, x, Bytes(32), plain);"),
    (
        "missing-flag",
        "Add(b, a, a, 8); SYNC(V_S); <<|SYNC(S_MTE3);>> DataCopyPad(y, b, Bytes(32));",
    ),
    ("missing-flag", "Duplicate(b, 0.0f, 3); bPtr[<<2|3>>] = 1.0f;"),
    (
        "missing-flag",
        "aPtr[7] = 2.0f; DataCopyPad(a<<|[8]>>, x, Bytes(4), plain); BARRIER(ALL); Duplicate(a, 1.0f, 16);",
    ),
    (
        "missing-flag",
        "DataCopyPad(y, a, Bytes(64)); <<|SYNC(MTE3_MTE2);>> DataCopyPad(b, y, Bytes(64), plain);",
    ),
    (
        "missing-flag",
        "Duplicate(b, 0.0f, 8); BARRIER(V); <<|SYNC(V_S);>> CreateVecIndex(b, 0.0f, 8);",
    ),
    ("missing-barrier", "Add(b, a, a, 16); <<|BARRIER(V);>> Add(b, b, a, 16);"),
    ("missing-barrier", "DataCopy(b, x, 16); <<|BARRIER(MTE2);>> DataCopy(b, x, 8);"),
    ("missing-barrier", "DataCopy(y, a, 16); <<|BARRIER(MTE3);>> DataCopy(y, a, 8);"),
    ("unbalanced-flag", "SetFlag<HardEvent::V_S>(0); <<|WaitFlag<HardEvent::V_S>(0);>> SYNC(V_S);"),
    ("unbalanced-flag", "SetFlag<HardEvent::V_S>(0); WaitFlag<HardEvent::V_S>(<<1|0>>);"),
    ("unbalanced-flag", "SetFlag<HardEvent::V_S>(0); <<|WaitFlag<HardEvent::V_S>(0);>>"),
    ("unbalanced-flag", "SetFlag<HardEvent::V_S>(<<6|5>>); WaitFlag<HardEvent::V_S>(<<6|5>>);"),
    (
        "unbalanced-flag",
        "const int id = pipe.<<FetchEventID(HardEvent::S_V)|AllocEventID<HardEvent::S_V>()>>; SetFlag<HardEvent::S_V>(id); \
         CreateVecIndex(b, 0.0f, 8); WaitFlag<HardEvent::S_V>(id);",
    ),
    ("misaligned", "Add(b[<<1|8>>], a, a, 8);"),
    ("misaligned", "DataCopyPad(b[<<4|8>>], x[1], Bytes(4), plain);"),
    ("misaligned", "DataCopyPad(b, x, Bytes(<<6|8>>), plain);"),
    ("misaligned", "DataCopy(b, x, <<9|8>>);"),
    ("misaligned", "Compare(mask, a, a, CMPMODE::LT, <<72|64>>);"),
    ("misaligned", "Duplicate(i, <<2|4>>, 8); BARRIER(V); Gather(b, a, offsets, 0, 8);"),
    ("ub-overflow", "pipe.InitBuffer(more, 188160 - 3 * 2048 + <<1|0>>);"),
    ("ub-overflow", "Duplicate(b, 0.0f, <<513|512>>);"),
    ("ub-overflow", "bPtr[<<512|511>>] = 0.0f;"),
    ("ub-overflow", "DataCopyPad(b, x, Bytes(4, <<65|64>>), plain);"),
    ("ub-overflow", "Duplicate(i, 0, 64); BARRIER(V); Gather(b, a[<<504|448>>], offsets, 0, 64);"),
    ("ub-overflow", "Add(b, a, a, 64, <<9|8>>, {1, 1, 1, 8, 0, 0});"),
    ("ub-overflow", "<<TPipe second;|>>"),
    ("uninitialised-read", "Add(a, a, <<b|a>>, 8);"),
    (
        "uninitialised-read",
        "Gather(b, a, <<|(Duplicate(i, 0, 8), BARRIER(V), >>offsets<<|)>>, 0, 8);",
    ),
    (
        "uninitialised-read",
        "Duplicate(b, 0.0f, 3); BARRIER(V); Compare(mask, b, a, CMPMODE::LT, 64); BARRIER(V); \
         Select(a, mask, a, 2.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, <<4|3>>);",
    ),
    ("uninitialised-read", "aPtr[0] = <<b|a>>Ptr[1];"),
    (
        "uninitialised-read",
        "DataCopyPad(a[32], x, Bytes(12), <<plain|zeros>>); SYNC(MTE2_V); Add(a, a, a[32], 8);",
    ),
    (
        "uninitialised-read",
        "BlockReduceMax(b, a, 1, <<8|9>>, 1, 1, 8); SYNC(V_S); aPtr[0] = bPtr[1];",
    ),
    ("uninitialised-read", "DataCopy(b, <<y|x>>, 8);"),
    ("gm-range", "DataCopyPad(b, x[250], Bytes(<<28|24>>), plain);"),
    ("gm-range", "bPtr[0] = x.GetValue(<<256|255>>);"),
    ("gm-range", "bPtr[0] = reinterpret_cast<float*>(xAddr)[<<-1|0>>];"),
    ("gm-range", "DataCopy(<<x|y>>, a, 8);"),
    ("gather-range", "Duplicate(i, 2040, 8); BARRIER(V); Gather(b, a, offsets, <<8|4>>, 8);"),
    (
        "count-limit",
        "pipe.InitBuffer(more, 4096 * 32); DataCopyPad(more.Get<float>(), x, Bytes(0, <<4096|4095>>), plain);",
    ),
    ("count-limit", "DataCopyPad(b, x, Bytes(<<2097152|2097148>>, 0), plain);"),
    ("count-limit", "DataCopyPad(b, x, Bytes(4), {true, 0, <<9|8>>, 0.0f});"),
    (
        "count-limit",
        "pipe.InitBuffer(more, 160000); const auto big = more.Get<uint32_t>(); Duplicate(big, 0u, 40000); BARRIER(V); \
         Gather(big, big[32768], big[16384], 0, <<16384|16383>>);",
    ),
    ("count-limit", "pipe.InitBuffer(more, <<0|1>>);"),
    ("count-limit", "CreateVecIndex(i, <<16777217|0>>, 8);"),
    ("count-limit", "Add(b, a, a, 8, <<256|255>>, {1, 1, 1, 0, 0, 0});"),
    ("count-limit", "Add(b, a, a, 8, 1, {1, 1, 1, <<256|255>>, 0, 0});"),
    ("count-limit", "Add(b, a, a, <<65|64>>, 1, {1, 1, 1, 8, 8, 8});"),
    ("overlap", "Add(a<<[8]|>>, a, a, 16);"),
    ("overlap", "Add(a, <<a, a[64]|a[64], a>>, 64, 2, {1, 1, 1, 0, <<0, 8|8, 0>>});"),
    ("overlap", "Add(b, a, a, 64, 1, {<<0|1>>, 1, 1, 8, 8, 8});"),
    ("overlap", "uint64_t kept; GatherMask(<<a|b>>, a, 7, true, 5, {1, 2, 1, 0}, kept);"),
    ("count-limit", "uint64_t kept; GatherMask(b, a, <<8|2>>, true, 8, {1, 1, 0, 0}, kept);"),
    ("overlap", "Brcb(<<a|b>>, a, 1, {1, 8});"),
    ("overlap", "Duplicate(i, 0, 8); BARRIER(V); Gather(<<a|b>>, a, offsets, 0, 8);"),
    ("dtype", "Cast(bBuf.Get<bfloat16_t>(), a, RoundMode::<<CAST_NONE|CAST_RINT>>, 16);"),
    ("dtype", "Compare(mask, aBuf.Get<int32_t>(), aBuf.Get<int32_t>(), CMPMODE::<<LT|EQ>>, 64);"),
    ("two-writers", "DataCopyPad(y[core * 8], a, Bytes(<<36|32>> - core * <<4|0>>)); return;"),
    ("two-writers", "if (core == 0) DataCopy(y, a, 16); else DataCopy(b, <<y|x>>, 8); return;"),
    (
        "shared-line",
        "if (<<true|core == 0>>) for (int j = <<core * 8|0>>; j < <<core * 8 + 8|16>>; ++j) y.SetValue(j, 1.0f); return;",
    ),
    (
        "shared-line",
        "DataCopy(y, a, 8); <<for (int j = 8; j < 16; ++j) y.SetValue(j, 1.0f)|DataCopy(y[8], a, 8)>>; return;",
    ),
    ("unwritten-output", "DataCopyPad(y, a, Bytes(<<60|64>>)); return;"),
];

/// What the vendor's headers or the device's compiler refuse.
const REFUSED: &[&str] = &[
    "<<uint32_t|int32_t>> n = which; aPtr[0] = static_cast<float>(n);",
    "which = static_cast<<<uint32_t|int32_t>>>(aPtr[0]);",
    "aPtr[0] = <<which > 0|int32_t(which > 0)>>;",
    "half h(aPtr[0]); aPtr[0] = <<float(h + h)|float(h) + float(h)>>;",
    "half h(aPtr[0]); which = <<h < h|float(h) < float(h)>>;",
    "bfloat16_t h = <<static_cast<bfloat16_t>|ToBfloat16>>(aPtr[0]);",
    "aPtr[0] = <<static_cast<float>|ToFloat>>(bBuf.Get<bfloat16_t>().GetValue(0));",
    "const auto h = bBuf.Get<<<bfloat16_t|half>>>(); Add(h, h, h, 16);",
    "Div(<<i, i, i|a, a, a>>, 8);",
    "Muls(i, i, <<2u|2>>, 8);",
    "Select(<<i, mask, i, i|a, mask, a, a>>, SELMODE::VSEL_TENSOR_TENSOR_MODE, 8);",
    "const auto h = iBuf.Get<<<int32_t|int16_t>>>(); Or(h, h, h, 8);",
    "DataCopyPad(b, x, Bytes(4)<<|, plain>>);",
    "DataCopyExtParams p{1, <<which * sizeof(float)|4>>, 0, 0, 0};",
    "BARRIER(<<S|V>>);",
    "<<Rsqrt|Sqrt>>(a, a, 8);",
    "<<Reciprocal|Exp>>(a, a, 8);",
];

/// The wrong kernel, or the mended one.
fn pick(text: &str, is_mended: bool) -> String {
    let Some(bar) = text.find('|') else { return text.into() };
    let (start, end) = (text[..bar].rfind("<<").unwrap(), bar + text[bar..].find(">>").unwrap());
    let choice = if is_mended { &text[bar + 1..end] } else { &text[start + 2..bar] };
    format!("{}{choice}{}", &text[..start], pick(&text[end + 2..], is_mended))
}

/// One kernel to a line.
fn build(kernels: impl Iterator<Item = String>) -> Result<Executable, Error> {
    let cases: Vec<_> =
        kernels.enumerate().map(|(at, text)| format!("case {at}: {{ {text} }} break;")).collect();
    TOOLCHAIN.build(&FRAME.replace("CASES", &cases.join("\n")), &[])
}

fn line_of(case: usize) -> usize {
    FRAME.lines().position(|line| line == "CASES").unwrap() + case + 1
}

fn run(executable: &Executable, case: usize, blocks: i64) -> Result<Counters, Error> {
    let words = &mut [
        Word::Input(&[0; 1024]),
        Word::Output(&mut [0; 64]),
        Word::Number(case as i64),
        Word::Number(blocks),
    ];
    executable.run(words, Options::default())
}

#[test]
fn each_mistake_is_rejected_by_its_rule() {
    let both = |&(_, text): &(&str, &str)| [pick(text, false), pick(text, true)];
    let executable = build(RULES.iter().flat_map(both)).unwrap();
    for (at, &(rule, text)) in RULES.iter().enumerate() {
        let blocks = if text.contains("core") { 2 } else { 1 };
        match run(&executable, 2 * at, blocks) {
            Err(Error::Rejected(rejection)) => {
                assert_eq!(rejection.rule, rule, "{text}: {rejection}")
            }
            other => panic!("{text}: {other:?}"),
        }
        run(&executable, 2 * at + 1, blocks)
            .unwrap_or_else(|error| panic!("{text}, mended: {error}"));
    }
    let Err(Error::Rejected(rejection)) = run(&executable, 0, 1) else { unreachable!() };
    assert_eq!((rejection.line as usize, rejection.core), (line_of(0), Some(0)));
    assert!(rejection.message.contains("no MTE2_V flag"), "{rejection}");
    assert!(
        matches!(run(&executable, 1, 0), Err(Error::Rejected(empty)) if empty.rule == "count-limit")
    );
}

#[test]
fn what_the_device_compiler_refuses_does_not_compile() {
    build(REFUSED.iter().map(|text| pick(text, true))).unwrap();
    let refused = |text: String| match build([text.clone()].into_iter()) {
        Err(Error::Compile(errors)) => assert!(!errors.contains("expected"), "{text}: {errors}"),
        other => panic!("{text}: {other:?}"),
    };
    REFUSED.iter().for_each(|text| refused(pick(text, false)));
    refused("uint32_t n = which; aPtr[0] = n * 0.5f;".into());
}

#[test]
fn the_counters_count() {
    let kernel = "DataCopyPad(b, x, Bytes(40, 1 + 2 * core), plain); SYNC(MTE2_S); aPtr[0] = bPtr[0]; \
                  aPtr[1] = x.GetValue(200); aPtr[2] = x.GetValue(201); BARRIER(V);";
    let counters = run(&build([kernel.into()].into_iter()).unwrap(), 0, 2).unwrap();
    let names = [
        "loaded",
        "stored",
        "asked",
        "vectorCycles",
        "copies",
        "flags",
        "barriers",
        "drains",
        "scalarSteps",
        "scalarGlobalReads",
        "ubBytes",
    ];
    assert_eq!(
        names.map(|name| counters[name]),
        [4 * 128 + 2 * 64, 128, 4 * 40 + 3 * 64, 2 * 8, 3, 2, 2, 4, 12, 4, 3 * 2048]
    );
    // Core 0 moves 128 + 64 + 128 bytes, core 1 moves 3 * 128 + 64, and the other 38 are idle.
    assert_eq!(counters.byte_balance(), (320.0 + 448.0) / (448.0 * 40.0));
    assert_eq!(counters.step_balance(), 2.0 / 40.0);
}

#[test]
fn div_is_sometimes_an_ulp_off_as_on_the_chip() {
    let kernel = "DataCopy(b, x, 32); SYNC(MTE2_V); Div(b, b, b[16], 16); SYNC(V_MTE3); \
                  DataCopy(y, b, 16); return;";
    let executable = build([kernel.into()].into_iter()).unwrap();
    let (mut random, mut errors) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..32 {
        let mut x: [f32; 256] = std::array::from_fn(|_| 0.5 + random.f32());
        x[16..20].copy_from_slice(&[1.0, 2.0, 0.0, f32::INFINITY]);
        let (input, mut y) = (x.map(f32::to_le_bytes), [0; 64]);
        let (case, blocks) = (Word::Number(0), Word::Number(1));
        let words = &mut [Word::Input(input.as_flattened()), Word::Output(&mut y), case, blocks];
        executable.run(words, Options::default()).unwrap();
        for (lane, &found) in y.as_chunks().0.iter().enumerate() {
            let error = i32::from_le_bytes(found) - (x[lane] / x[16 + lane]).to_bits() as i32;
            assert!(error.abs() <= i32::from(lane >= 4), "{} / {}", x[lane], x[16 + lane]);
            errors.extend((error != 0).then_some(error));
        }
    }
    assert!((10..50).contains(&errors.len()) && errors.contains(&1) && errors.contains(&-1));
}

#[test]
fn sqrt_exp_and_ln_are_nudged_and_take_two_cycles() {
    let kernel = |name| {
        format!(
            "DataCopy(b, x, 16); SYNC(MTE2_V); {name}(b, b, 16); SYNC(V_MTE3); DataCopy(y, b, 16); return;"
        )
    };
    let executable = build(["Sqrt", "Exp", "Ln"].into_iter().map(kernel)).unwrap();
    let x: [f32; 256] = std::array::from_fn(|at| 1.1 + at as f32 / 7.0);
    for (case, (exact, ulps)) in
        [(f64::sqrt as fn(f64) -> f64, 1), (f64::exp, 2), (f64::ln, 2)].into_iter().enumerate()
    {
        let (input, mut y) = (x.map(f32::to_le_bytes), [0; 64]);
        let words = &mut [
            Word::Input(input.as_flattened()),
            Word::Output(&mut y),
            Word::Number(case as i64),
            Word::Number(1),
        ];
        assert_eq!(executable.run(words, Options::default()).unwrap()["vectorCycles"], 8 + 2);
        let error = |(&found, x): (_, f32)| {
            (i32::from_le_bytes(found) - (exact(x.into()) as f32).to_bits() as i32).abs()
        };
        assert_eq!(y.as_chunks().0.iter().zip(x).map(error).max(), Some(ulps), "case {case}");
    }
}

//! Seeded random shapes and numbers of cores.

use crate::cases::{Family, VARIANTS, compiled, text};
use crate::support::program;
use fastrand::Rng;
use tilex_ascend::{Demand, Refusal};

/// About as likely in each power of two up to `2^bits`, and often at its edge.
fn length(random: &mut Rng, bits: u32) -> i64 {
    let power = 1 << random.u32(0..=bits);
    if random.bool() {
        random.i64(power / 2 + 1..=power)
    } else {
        (power + random.i64(-1..=1)).max(1)
    }
}

#[test]
fn random_calls_agree_with_the_interpreter() {
    let random = &mut Rng::with_seed(910);
    for (seed, &variant) in VARIANTS.iter().cycle().take(12 * VARIANTS.len()).enumerate() {
        let [outer, axis, len, inner] = loop {
            let inner = if random.bool() { 1 } else { length(random, 11) };
            let all @ [outer, axis, len, _] =
                [length(random, 7), length(random, 15), length(random, 14), inner];
            if outer * axis.max(len) * inner < 40_000 {
                break all;
            }
        };
        let counts = match variant.0 {
            Family::RepeatEach => format!("counts={}", 2 * len / axis + 2),
            Family::RepeatAll => format!("K={}", (len / axis + 1) * axis),
            _ => format!("K={len}"),
        };
        let [rows, columns] =
            [outer, inner].map(|all| if random.bool() { all } else { random.i64(1..=all) });
        let odd = random.choice([0, 1, 100]).unwrap();
        let shape = format!(
            "O={outer} A={axis} I={inner} P={rows} Q={columns} {counts} odd={odd} seed={seed}"
        );
        let subject = compiled(variant);
        subject.agree(&subject.call(&shape), random.i64(1..=48)).unwrap();
    }
}

/// Mode 2 of P6 needs more updates than the calls above have.
#[test]
fn random_relays_agree_with_the_interpreter() {
    let random = &mut Rng::with_seed(64);
    let variants = VARIANTS.iter().filter(|variant| variant.0 == Family::IndexAdd);
    for (seed, &variant) in variants.cycle().take(36).enumerate() {
        let cores = random.i64(2..=9);
        let rows = cores * random.i64(1..=3) + random.i64(1..cores);
        let (axis, len) = (length(random, 10).min(1024), random.i64(4096..9000));
        let subject = compiled(variant);
        let call = subject.call(&format!("O={rows} A={axis} K={len} odd=0 seed={seed}"));
        assert_eq!(subject.agree(&call, cores).unwrap()["mode"], 2, "{}", call.title);
    }
}

#[test]
fn a_million_tilings_keep_to_the_limits() {
    let (random, mut tiled) = (&mut Rng::with_seed(176), 0);
    for &(family, special, dtypes) in VARIANTS {
        let (program, kernel) = program(&text(family, special), dtypes).unwrap();
        let enough = tiled + 1_000_000 / VARIANTS.len() + 1;
        while tiled < enough {
            let inner = if random.bool() { 1 } else { length(random, 17) };
            let bits = if random.u8(..8) == 0 { 30 } else { 18 };
            let (outer, axis) = (length(random, 14), length(random, bits));
            let len = if family == Family::RepeatAll {
                axis * length(random, 14)
            } else {
                length(random, bits)
            };
            let dim = |name: &String| match &**name {
                "O" => outer,
                "P" => random.i64(1..=outer),
                "I" => inner,
                "Q" => random.i64(1..=inner),
                "A" => axis,
                _ => len,
            };
            let dims: Vec<_> = kernel.dims.values().map(dim).collect();
            let cores = if random.bool() { 40 } else { length(random, 8) };
            match program.demands(&dims, cores) {
                Err(Refusal::Limit(..)) => {
                    assert!(outer * axis.max(len) > (1 << 28) / inner, "{family:?} {dims:?}")
                }
                demands => {
                    for Demand { what, most, limit } in demands.unwrap() {
                        assert!(
                            (1..=limit).contains(&most),
                            "{family:?} {dtypes} {dims:?} on {cores}: {most} {what}"
                        );
                    }
                    tiled += 1;
                }
            }
        }
    }
}

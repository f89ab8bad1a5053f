//! Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
//! as 1, 2, 3" (2011). It takes only 32-bit additions, rotations and XORs, which every vector unit has.

use super::formula::{Formula, Term, two_to};
use crate::basic::Basic;
use tilex_abi::DType;

const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
const KEY_PARITY: i64 = 0x1BD1_1BDA;

/// The top 24 bits of the first word, with the seed as the key and the position as the counter.
pub(super) fn uniform<B: Basic>(f: &Formula<B>, seed: Term<B>, position: Term<B>) -> Term<B> {
    let words = |wide| [wide, f.shr_logical(wide, 32)].map(|word| f.convert(word, DType::I32));
    let [first, _] = threefry(f, words(seed), words(position));
    f.mul(f.convert(f.shr_logical(first, 8), DType::F32), two_to(-24))
}

fn threefry<B: Basic>(f: &Formula<B>, key: [Term<B>; 2], counter: [Term<B>; 2]) -> [Term<B>; 2] {
    let keys = [key[0], key[1], f.xor(f.xor(key[0], key[1]), KEY_PARITY)];
    let [mut a, mut b] = [0, 1].map(|word| f.add(counter[word], key[word]));
    for injection in 1..=5 {
        for by in ROTATIONS[(injection - 1) % 2] {
            a = f.add(a, b);
            b = f.xor(f.or(f.shl(b, by), f.shr_logical(b, 32 - by)), a);
        }
        a = f.add(a, keys[injection % 3]);
        b = f.add(b, f.add(keys[(injection + 1) % 3], injection as i64));
    }
    [a, b]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basic::Direct;
    use tilex_abi::Scalar;

    #[test]
    fn it_gives_the_answers_that_random123_publishes() {
        for (counter, key, answer) in [
            ([0, 0], [0, 0], [0x6b20_0159, 0x99ba_4efe]),
            ([0xffff_ffff; 2], [0xffff_ffff; 2], [0x1cb9_96fc, 0xbb00_2be7]),
            ([0x243f_6a88, 0x85a3_08d3], [0x1319_8a2e, 0x0370_7344], [0xc492_3a9c, 0x483d_f7a0]),
        ] {
            let word = |bits| Term(Scalar::from_bits(DType::I32, bits));
            let words = threefry(&Formula::new(&mut Direct), key.map(word), counter.map(word));
            assert_eq!(words.map(|word| word.0.bits()), answer);

            let wide = |[low, high]: [u64; 2]| Scalar::from_bits(DType::I64, high << 32 | low);
            let drawn = crate::maths::random(&mut Direct, wide(key), wide(counter));
            assert_eq!(drawn.as_f64() * two_to(24), (answer[0] >> 8) as f64);
        }
    }
}

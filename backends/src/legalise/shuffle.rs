//! Moves lanes between registers, two registers at a time.

use super::split::{Parts, Registers, Splitter};
use crate::packet::{Expr, Val};
use smallvec::SmallVec;
use tilex_abi::DType;

/// A register, and one of its lanes.
pub type Pick = (Val, usize);

/// What each lane of a register must get, if anything.
type Wishes<T> = SmallVec<[Option<T>; 16]>;

impl Splitter<'_> {
    pub fn shuffle(&mut self, a: Val, c: Val, picks: &[usize]) -> Parts {
        let dtype = self.common_dtype(&[a, c]);
        let sources = [self.parts(a, dtype), self.parts(c, dtype)];
        let lanes = sources[0].lanes;
        let picks: Vec<Pick> =
            picks.iter().map(|pick| self.locate(&sources[pick / lanes], pick % lanes)).collect();
        self.gather(dtype, picks.into_iter())
    }

    /// The vector of these lanes.
    pub fn gather(&mut self, dtype: DType, picks: impl Iterator<Item = Pick>) -> Parts {
        let (picks, each): (Wishes<Pick>, _) =
            (picks.map(Some).collect(), self.register(dtype).lanes());
        let registers = picks.chunks(each).map(|chunk| {
            let mut wishes = Wishes::from_slice(chunk);
            wishes.resize(each, None);
            self.fill(&wishes)
        });
        Parts { dtype, lanes: picks.len(), registers: registers.collect() }
    }

    fn fill(&mut self, wishes: &[Option<Pick>]) -> Val {
        let mut sources = Registers::new();
        for &(register, _) in wishes.iter().flatten() {
            if !sources.contains(&register) {
                sources.push(register);
            }
        }
        if sources.len() > 2 {
            // Pack each half of the sources into low lanes, then pick from those two.
            let (first, second) = sources.split_at(sources.len() / 2);
            let mut merged = Wishes::from_slice(wishes);
            for group in [first, second].into_iter().filter(|group| group.len() > 1) {
                let is_theirs =
                    |lane: &usize| wishes[*lane].is_some_and(|pick| group.contains(&pick.0));
                let lanes = (0..wishes.len()).filter(is_theirs);
                let mut packed: Wishes<Pick> = lanes.clone().map(|lane| wishes[lane]).collect();
                packed.resize(wishes.len(), None);
                let register = self.fill(&packed);
                lanes.enumerate().for_each(|(place, lane)| merged[lane] = Some((register, place)));
            }
            return self.fill(&merged);
        }
        let (a, c, width) = (sources[0], sources[sources.len() - 1], wishes.len());
        let number = |(register, lane): Pick| if register == a { lane } else { width + lane };
        let numbers: Wishes<usize> = wishes.iter().map(|wish| wish.map(number)).collect();
        if grants(&numbers, |lane| lane) {
            return a;
        }
        self.b.define(Expr::Shuffle(a, c, complete(&numbers)), self.b.ty(a))
    }
}

fn grants(wishes: &[Option<usize>], pattern: impl Fn(usize) -> usize) -> bool {
    wishes.iter().enumerate().all(|(lane, wish)| wish.is_none_or(|wish| wish == pattern(lane)))
}

/// Chooses the spare lanes so that, if it can be, the shuffle is one that most targets have an
/// instruction for.
fn complete(wishes: &[Option<usize>]) -> Vec<usize> {
    let width = wishes.len();
    let first = wishes[0].unwrap_or(0);
    let rotate = |lane: usize| (first + lane) % (2 * width);
    if grants(wishes, rotate) {
        return (0..width).map(rotate).collect();
    }
    for block in (0..width.ilog2()).map(|power| 1 << power) {
        for start in [0, width / 2] {
            let interleave = |lane: usize| {
                lane / block % 2 * width + start + lane / block / 2 * block + lane % block
            };
            if grants(wishes, interleave) {
                return (0..width).map(interleave).collect();
            }
        }
    }
    let alternate = |lane: usize| first % 2 + 2 * lane;
    if grants(wishes, alternate) {
        return (0..width).map(alternate).collect();
    }
    wishes.iter().enumerate().map(|(lane, wish)| wish.unwrap_or(lane)).collect()
}

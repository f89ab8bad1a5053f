//! Brings indices into UB as `int32_t` positions that are safe to use, and reports bad ones.

use super::parts::{SLACK, longest_piece};
use crate::describe::{
    Builder, Control, Elem, Expr, LINE_BYTES, Pieces, Tensor, Vector, View, int,
};
use crate::tiling::UB_BYTES;

/// Lanes in which the evidence of bad indices collects.
const EVIDENCE: i64 = 1024;
/// Lanes in one core's status word.
const STATUS: i64 = LINE_BYTES / 4;
/// The bytes of UB that a kernel with indices can size freely.
pub const ROOM: i64 = UB_BYTES - 4 * (EVIDENCE + STATUS) - SLACK;

/// The bytes of UB that each index takes.
pub fn bytes_each(elem: Elem) -> i64 {
    4 + elem.size()
}

pub struct Indices {
    /// After [`normalise`](Self::normalise), each is in `0..axis`.
    pub index: View,
    /// Free for other uses between one `normalise` and the next load.
    pub scratch: View,
    /// Where a load puts them, in their own type.
    pub raw: View,
    bad: View,
    status: View,
    axis: Expr,
}

impl Indices {
    /// Surrounds `body` with the reading and the writing of this core's status word.
    pub fn with(
        k: &mut Builder,
        elem: Elem,
        [capacity, axis]: [&Expr; 2],
        body: impl FnOnce(&mut Builder, &Self),
    ) {
        let (index, scratch) =
            (k.buffer("index", Elem::I32, capacity), k.buffer("scratch", elem, capacity));
        let this = Self {
            raw: if elem == Elem::I32 { index.clone() } else { scratch.clone() },
            index,
            scratch: scratch.view(Elem::I32),
            bad: k.buffer("bad", Elem::I32, EVIDENCE),
            status: k.buffer("status", Elem::I32, STATUS),
            axis: axis.clone(),
        };
        let word = Tensor::Status.at(Elem::I32, k.core().0 * STATUS);
        k.load(&this.status, word.clone(), Pieces::one(STATUS));
        k.fill(&this.bad, 0, &int(EVIDENCE));
        body(k, &this);

        k.comment("Any bit that is set joins those that earlier launches left in the status word.");
        let lanes = &k.variable("lanes", EVIDENCE);
        k.repeat_while(lanes.greater(STATUS), |k| {
            k.assign(lanes, lanes / 2);
            let bad = &this.bad.view(Elem::I16);
            k.binary(Vector::Or, bad, [bad, &bad.from(lanes * 2)], &(lanes * 2));
        });
        let [status, bad] = [&this.status, &this.bad].map(|view| view.view(Elem::I16));
        k.binary(Vector::Or, &status, [&status, &bad], &int(2 * STATUS));
        k.store(word, &this.status, Pieces::one(STATUS));
    }

    /// The most that one piece can hold.
    pub fn longest(elem: Elem) -> i64 {
        longest_piece(elem) / 64 * 64
    }

    pub fn load(&self, k: &mut Builder, offset: Expr, pieces: Pieces) {
        k.load(&self.raw, Tensor::Index.at(self.raw.elem, offset), pieces);
    }

    /// Loads and normalises `count` neighbours.
    pub fn fetch(&self, k: &mut Builder, offset: Expr, count: &Expr) {
        self.load(k, offset, Pieces::one(count));
        self.normalise(k, count);
    }

    pub fn normalise(&self, k: &mut Builder, count: &Expr) {
        let Self { index, scratch: held, axis, .. } = self;
        if self.raw.elem != Elem::I32 {
            k.comment("The cast saturates, so an index that needs 64 bits stays out of range.");
            k.convert(index, &self.raw, count);
        }
        k.comment("Clamp. Whatever that changes was out of range.");
        k.with_scalar(Vector::Maxs, held, index, int(0) - axis, count);
        k.with_scalar(Vector::Mins, held, held, axis - 1, count);
        k.binary(Vector::Sub, index, [index, held], count);
        k.steps("j", [&int(0), count, &int(EVIDENCE)], |k, j| {
            let [bad, changes] = [&self.bad, index].map(|view| view.view(Elem::I16));
            k.binary(
                Vector::Or,
                &bad,
                [&bad, &changes.from(j * 2)],
                &((count - j).least(EVIDENCE) * 2),
            );
        });
        k.comment("A negative index counts from the end.");
        k.with_scalar(Vector::ShiftRight, index, held, 31, count);
        k.with_scalar(Vector::Muls, index, index, int(0) - axis, count);
        k.binary(Vector::Add, index, [index, held], count);
    }
}

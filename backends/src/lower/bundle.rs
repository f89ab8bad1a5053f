//! Element-wise operations on the chunks of an unrolled loop, all at once, so that their chains of
//! instructions interleave.

use crate::packet::{Builder, Emit, Ty, Val};
use smallvec::SmallVec;
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::{Basic, Prim};
use tilex_xir::elementwise::{Elementwise, expand};
use tilex_xir::maths;

/// A value for each chunk, or one for them all.
pub type Bundle = SmallVec<[Val; 4]>;

pub fn chunk(bundle: &[Val], index: usize) -> Val {
    bundle[index % bundle.len()]
}

pub fn apply(b: &mut Builder, op: Elementwise, args: &[Bundle]) -> Bundle {
    emit(b, args, |bundler, args| expand(bundler, op, args))
}

/// The same bits as `exp`, for less, where no argument is above zero.
pub fn exp_nonpositive(b: &mut Builder, args: &[Bundle]) -> Bundle {
    emit(b, args, |bundler, args| maths::exp_nonpositive(bundler, args[0]))
}

fn emit(
    b: &mut Builder,
    args: &[Bundle],
    formula: impl FnOnce(&mut Bundler, &[usize]) -> usize,
) -> Bundle {
    let chunks = args.iter().map(Bundle::len).max().expect("an operand");
    let lanes = args.iter().flatten().map(|&val| b.lanes(val)).max().expect("an operand");
    let mut bundler = Bundler { b, chunks, lanes, bundles: args.to_vec() };
    let result = formula(&mut bundler, &(0..args.len()).collect::<Vec<_>>());
    bundler.bundles.swap_remove(result)
}

pub fn apply_once(b: &mut Builder, op: Elementwise, args: &[Val]) -> Val {
    let args: Vec<Bundle> = args.iter().map(|&arg| Bundle::from_slice(&[arg])).collect();
    apply(b, op, &args)[0]
}

struct Bundler<'b> {
    b: &'b mut Builder,
    chunks: usize,
    lanes: usize,
    bundles: Vec<Bundle>,
}

impl Emit for Bundler<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.b
    }
}

impl Bundler<'_> {
    fn add(&mut self, bundle: Bundle) -> usize {
        self.bundles.push(bundle);
        self.bundles.len() - 1
    }

    /// Each chunk of each bundle.
    fn spread(&self, bundles: &[usize]) -> Vec<Val> {
        bundles
            .iter()
            .flat_map(|&bundle| {
                (0..self.chunks).map(move |index| chunk(&self.bundles[bundle], index))
            })
            .collect()
    }

    /// The reverse of [`Bundler::spread`].
    fn regroup<const N: usize>(&mut self, vals: &[Val]) -> [usize; N] {
        std::array::from_fn(|index| self.add(vals[index * self.chunks..][..self.chunks].into()))
    }

    fn any(&mut self, condition: usize) -> Val {
        let joined = self.bundles[condition]
            .iter()
            .copied()
            .reduce(|a, c| self.b.or(a, c))
            .expect("a chunk");
        self.b.any(joined)
    }

    fn merge<const N: usize>(
        &mut self,
        condition: usize,
        new: [usize; N],
        old: [usize; N],
    ) -> Vec<Val> {
        let merged: [usize; N] = std::array::from_fn(|index| {
            self.apply(Prim::Select, &[condition, new[index], old[index]])
        });
        self.spread(&merged)
    }
}

impl Basic for Bundler<'_> {
    type Value = usize;

    fn constant(&mut self, value: Scalar) -> usize {
        let val = self.b.constant(value);
        self.add(Bundle::from_slice(&[val]))
    }

    fn apply(&mut self, prim: Prim, args: &[usize]) -> usize {
        let chunks = args.iter().map(|&arg| self.bundles[arg].len()).max().expect("an operand");
        let apply = |index: usize| {
            let args: SmallVec<[Val; 3]> =
                args.iter().map(|&arg| chunk(&self.bundles[arg], index)).collect();
            self.b.apply(prim, &args)
        };
        let bundle = (0..chunks).map(apply).collect();
        self.add(bundle)
    }

    fn dtype(&self, value: usize) -> DType {
        self.b.ty(self.bundles[value][0]).dtype()
    }

    fn known(&self, value: usize) -> Option<Scalar> {
        let bundle = &self.bundles[value];
        self.b.as_constant(bundle[0]).filter(|_| bundle.iter().all(|&val| val == bundle[0]))
    }

    fn unlikely<const N: usize>(
        &mut self,
        condition: usize,
        usual: [usize; N],
        special: impl FnOnce(&mut Self) -> [usize; N],
    ) -> [usize; N] {
        let needed = self.any(condition);
        let rare = |this: &mut Self| {
            let special = special(this);
            this.merge(condition, special, usual)
        };
        let vals = self.branch(needed, true, rare, |this| this.spread(&usual));
        self.regroup(&vals)
    }

    fn repeat_while<const N: usize>(
        &mut self,
        state: [usize; N],
        condition: impl Fn(&mut Self, [usize; N]) -> usize,
        step: impl Fn(&mut Self, [usize; N]) -> [usize; N],
    ) -> [usize; N] {
        let mut vars = Vec::new();
        for val in self.spread(&state) {
            let var = self.b.declare(Ty::Data(self.b.ty(val).dtype(), self.lanes));
            self.b.set(var, val);
            vars.push(var);
        }
        let current = |this: &mut Self| {
            let vals: Vec<Val> = vars.iter().map(|&var| this.b.get(var)).collect();
            this.regroup::<N>(&vals)
        };
        self.repeat(|this| {
            let state = current(this);
            let holds = condition(this, state);
            let again = this.any(holds);
            this.when(again, |this| {
                let next = step(this, state);
                for (&var, val) in vars.iter().zip(this.merge(holds, next, state)) {
                    this.b.set(var, val);
                }
            });
            again
        });
        current(self)
    }
}

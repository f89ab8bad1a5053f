//! Cuts a kernel into phases: the form that the planner takes.

mod emit;
mod fuse;
mod outline;
mod prepare;
mod schedule;
mod slice;
#[cfg(test)]
mod tests;

use super::{index, products, shapes};
use outline::Outline;
use tilex_abi::Strides;
use tilex_xir::analysis::{self, Facts, outputs_to_zero};
use tilex_xir::ir::{Kernel, Param};
use tilex_xir::sym::Sym;
use tilex_xir::transform::remove_dead_code;

/// A kernel with no dead code and the same meaning, whose body holds only these:
///
/// - **Launch scalars:** `Const`, `Arg`, `Size` and scalar `Map`s of them.
/// - **Phases:** `Parallel`s with none inside, which use nothing from outside but launch scalars.
///   One with no extents is a single serial program.
///
/// Values pass from phase to phase in scratch tensors. The result does not rely on `Out` tensors
/// starting as zeros: those that need it get a phase of their own first, at the parameter's site.
///
/// Index operations, scans, sorts and their checks have become loops, `Lookup`s and checks of scalars.
/// Products have two axes. Concatenations have become stores, and nothing prints.
///
/// Each pair of `in_place` must be one that [`allows_in_place`] accepts. Where there are several,
/// the result also suits a launch in which only some are the same elements.
pub fn phases(kernel: &Kernel, in_place: &[(Param, Param)]) -> Kernel {
    if let &[pair] = in_place
        && index::updated_pair(kernel) == Some(pair)
    {
        return phases(&index::update_in_place(kernel, pair), &[]);
    }
    cut(kernel, in_place, Guide::default())
}

/// What whole-tensor statements are cut for.
#[derive(Clone, Copy, Default)]
pub(super) struct Guide<'a> {
    /// By parameter. Any past the end are dense.
    pub strides: &'a [Strides],
    /// Without these, bands are narrow.
    pub threads: Option<usize>,
    /// The width of bands, where a launch is to choose it.
    pub band: Option<&'a Sym>,
    /// Those that share a product.
    pub product_threads: usize,
    pub lacks_f64: bool,
}

impl Guide<'_> {
    fn strides(&self, tensor: Param) -> Strides {
        self.strides.get(tensor.as_u32() as usize).copied().unwrap_or_default()
    }
}

/// As [`phases`].
pub(super) fn cut(kernel: &Kernel, in_place: &[(Param, Param)], guide: Guide) -> Kernel {
    // Aliasing comes in last, so that it cannot change the phases that it was judged on.
    let source = remove_dead_code(&Kernel { in_place: Vec::new(), ..kernel.clone() });
    let to_zero = outputs_to_zero(&source, &Facts::of(&source));
    let source = products::expand(
        shapes::expand(index::expand(source, guide.lacks_f64)),
        guide.product_threads,
    );
    let facts = Facts::of(&source);
    let outline = Outline::of(&source, guide);
    let schedule = schedule::schedule(&source, &facts, &outline, guide);
    let mut fused = fuse::fuse(&emit::emit(&source, &facts, &outline, &schedule));
    fused.in_place = in_place.to_vec();
    remove_dead_code(&prepare::prepare(&fused, &to_zero))
}

/// Whether `output` may be exactly the elements of `input`.
pub fn allows_in_place(kernel: &Kernel, input: Param, output: Param) -> bool {
    match index::updated_pair(kernel) {
        Some(pair) => pair == (input, output),
        None => analysis::allows_in_place(&phases(kernel, &[]), input, output),
    }
}

/// Every pair `(input, output)` that [`allows_in_place`] accepts.
pub fn in_place_pairs(kernel: &Kernel) -> Vec<(Param, Param)> {
    let apart = &phases(kernel, &[]);
    let pairs_of = |input| {
        let outputs = analysis::outputs_in_place(apart, input, kernel.params.keys());
        outputs.into_iter().map(move |output| (input, output))
    };
    match index::updated_pair(kernel) {
        Some(pair) => vec![pair],
        None => kernel.params.keys().flat_map(pairs_of).collect(),
    }
}

//! Refuses what a vector core cannot do, and cuts the rest into phases.

use super::coalesce::coalesce;
use super::folds::{Fold, phases_with_folds};
use super::margins::zero_margins;
use super::rows::read_rows_once;
use crate::partition;
use rustc_hash::FxHashMap;
use tilex_abi::DType;
use tilex_xir::Diagnostic;
use tilex_xir::ir::{Dim, Kernel, Op, OperandMut, ParamKind, Site};
use tilex_xir::sym::{Atom, PairOp, Sym};
use tilex_xir::transform::{remove_dead_code, simplify};

/// A core's instruction cache holds far less. The limit keeps the derivation of flags quick.
const MOST_OPERATIONS: usize = 1000;

/// The dims that a prepared kernel has after those of its source. The launcher works them out.
pub struct LaunchDims {
    /// The rows of partial results that [folds](super::folds) leave.
    pub partials: Dim,
    /// The columns of a [band](super::bands).
    pub band: Dim,
}

impl LaunchDims {
    pub fn of(kernel: &Kernel) -> Self {
        let mut dims = kernel.dims.keys().rev();
        let [band, partials] = [(); 2].map(|()| dims.next().expect("the kernel is prepared"));
        Self { partials, band }
    }

    /// In a form that is known to be positive.
    pub fn band_width(&self) -> Sym {
        Sym::pair(PairOp::Max, self.band.into(), 1.into())
    }
}

/// A kernel in [phases](partition::phases), with no prefetches. Its tensors may have [fewer axes](super::coalesce),
/// and it has the [`LaunchDims`] too.
pub fn prepare(source: &Kernel) -> Result<(Kernel, Vec<Fold>), Diagnostic> {
    let source = remove_dead_code(source);
    refuse(&source)?;
    let mut source = zero_margins(coalesce(&trust_lengths(&source)));
    check_dims_early(&mut source);
    source.dims.extend(["partials".into(), "band".into()]);
    let (kernel, folds) = phases_with_folds(&source).unwrap_or_else(|| (cut(&source), Vec::new()));
    Ok((read_rows_once(&kernel), folds))
}

pub(super) fn cut(source: &Kernel) -> Kernel {
    partition::for_npu(source, &LaunchDims::of(source).band_width())
}

fn refuse(kernel: &Kernel) -> Result<(), Diagnostic> {
    let refusal = |site: Site, what: &str, why: &str| {
        Err(Diagnostic::new(site, format!("the Ascend 910B cannot take {what}")).with_help(why))
    };
    let check_dtype = |site, what: &str, dtype: DType| match dtype {
        DType::F64 | DType::U64 | DType::F8E4M3 | DType::F8E5M2 => refusal(
            site,
            &format!("{what} as {dtype}"),
            "its vector cores have no such type; use f32, f16, bf16, bool or another integer type",
        ),
        _ => Ok(()),
    };
    for param in kernel.params.values() {
        check_dtype(param.site, &format!("`{}`", param.name), param.ty.dtype)?;
    }
    let mut insts = Vec::new();
    kernel.walk(kernel.body, &mut |inst| insts.push(inst));
    for (count, data) in insts.into_iter().map(|inst| &kernel[inst]).enumerate() {
        let (what, why) = match data.op {
            Op::Product(_) => (
                "a matrix product",
                "products belong on its cube cores, and tilex uses only the vector cores; leave \
                 the product to torch_npu, and give the kernel its result",
            ),
            Op::Sort(_) => (
                "sorting or top-k",
                "its vector cores cannot scatter, which tilex's sorts need; leave this step to \
                 torch_npu, or take a few maxima with `argmax`",
            ),
            Op::Scan(_) => (
                "a running sum or product",
                "its vector cores cannot shift along a row; leave this step to torch_npu",
            ),
            _ if count >= MOST_OPERATIONS => (
                "a kernel of more than 1000 operations",
                "the code would outgrow a core's instruction cache; split the kernel",
            ),
            _ => {
                for &result in &data.results {
                    check_dtype(data.site, "this value", kernel.ty(result).dtype)?;
                }
                continue;
            }
        };
        return refusal(data.site, what, why);
    }
    Ok(())
}

/// The launcher refuses a negative length, so the `max(0, R - 1)` of a slice is the `R - 1` of a tensor that has it.
fn trust_lengths(kernel: &Kernel) -> Kernel {
    let arguments = kernel.params.values().filter(|param| param.kind != ParamKind::Scratch);
    let lengths = arguments.flat_map(|param| &param.ty.shape);
    let clamped = lengths.map(|len| (Sym::pair(PairOp::Max, len.clone(), 0.into()), len.clone()));
    let clamped: FxHashMap<_, _> = clamped.collect();
    simplify(&substituted(kernel, |atom| clamped.get(&atom.clone().into()).cloned()))
}

/// With atoms replaced in all subscripts and in the lengths of all tiles.
pub(super) fn substituted(
    kernel: &Kernel,
    mut replace: impl FnMut(&Atom) -> Option<Sym>,
) -> Kernel {
    let mut kernel = kernel.clone();
    let operands = kernel.insts.values_mut().flat_map(|data| data.op.operands_mut());
    let syms =
        operands.filter_map(|it| if let OperandMut::Sym(sym) = it { Some(sym) } else { None });
    for sym in syms.chain(kernel.values.values_mut().flat_map(|value| &mut value.ty.shape)) {
        *sym = sym.substitute(&mut replace);
    }
    kernel
}

/// Moves each check of the dims up to the check before it, so that it keeps no statements from fusing.
fn check_dims_early(kernel: &mut Kernel) {
    let (mut insts, mut earliest) = (Vec::new(), 0);
    for &inst in &kernel[kernel.body].insts {
        let op = &kernel[inst].op;
        let is_check = |op: &Op| matches!(op, Op::Check(_));
        let at = if is_check(op) && op.uses().is_empty() { earliest } else { insts.len() };
        insts.insert(at, inst);
        if is_check(op) || op.blocks().into_iter().any(|block| kernel.contains(block, is_check)) {
            earliest = at + 1;
        }
    }
    kernel.blocks[kernel.body].insts = insts;
}

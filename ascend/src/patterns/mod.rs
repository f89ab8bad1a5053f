//! The tiling and the kernels of each pattern. `docs/ascend.md` lists the modes.

mod arg;
mod combine;
mod gather;
mod geometry;
mod index_add;
mod indices;
mod offsets;
mod parts;
mod relay;
mod repeat;
mod scatter;
mod select;

pub use repeat::MOST_PARTS;

use crate::describe::{Expr, Function, Tensor, int};
use crate::operation::{Kind, Number, Operation};
use crate::tiling::{MOST_CORES, Requirement, Tiler, Tiling};
use geometry::{Geometry, length};
use tilex_abi::FaultKind;
use tilex_xir::analysis::Pattern;
use tilex_xir::ir::Check;

/// Leaves room to multiply a number of elements by one of cores or of bytes.
const MOST_ELEMENTS: i64 = 1 << 40;

/// `dims` has, for each dim that is open, its name among the launcher's arguments.
pub fn tile(operation: &Operation, dims: &[Option<String>]) -> Tiling {
    let mut tiler = Tiler::new(operation.site);
    let t = &mut tiler;
    let dims: Vec<_> = dims.iter().map(|name| Some(t.argument(name.as_ref()?))).collect();
    let count = match operation.kind {
        Kind::Repeat { count: Some(Number::Argument(..)) } => Some(t.argument("count")),
        Kind::Repeat { count: Some(Number::Constant(count)) } => Some(int(count.as_i64())),
        _ => None,
    };
    require_sizes(t, operation, &dims);
    let g = &Geometry::new(t, operation, &dims);

    let (site, zero) = (operation.site, || int(0));
    if operation.has_indices() {
        let fault = Some((FaultKind::IndexOutOfRange, [zero(), zero(), zero()]));
        let message = "an index is out of range";
        t.require(Requirement { holds: g.axis.greater(0), fault, message, site });
    }
    match (operation.kind, operation.pattern) {
        (Kind::Gather, Pattern::Gather) => gather::modes(t, operation, g),
        (Kind::Gather, _) => select::modes(t, operation, g),
        (Kind::Scatter { .. }, Pattern::IndexAdd) => index_add::modes(t, operation, g),
        (Kind::Scatter { .. }, _) => scatter::modes(t, operation, g),
        (Kind::Repeat { .. }, _) => repeat::modes(t, operation, g, count),
        (Kind::Arg(kind), _) => arg::modes(t, operation, g, kind),
    }
    tiler.finish()
}

fn require_sizes(t: &mut Tiler, operation: &Operation, dims: &[Option<Expr>]) {
    t.limit(t.cores.at_least(1).and(t.cores.at_most(MOST_CORES)), "there must be 1 to 65535 cores");
    for dim in dims.iter().flatten() {
        t.limit(dim.at_least(0).and(dim.at_most(MOST_ELEMENTS)), "a dim must be from 0 to 2^40");
    }
    let mut limited = Vec::new();
    for operand in &operation.operands {
        let shape: Vec<_> = operand.shape.iter().map(|len| length(len, dims)).collect();
        if !limited.contains(&shape) {
            for len in shape.iter().filter(|&len| !dims.iter().flatten().any(|dim| dim == len)) {
                t.limit(len.at_least(0), "these dims make a length negative");
            }
            let most = shape.iter().fold(int(1), |most, len| Function::Times.of(most, len.most(1)));
            t.limit(most.at_most(MOST_ELEMENTS), "a tensor may have 2^40 elements");
        }
        let elements =
            t.define(&format!("{}Elements", operand.tensor.name()), Expr::product(&shape));
        if operand.tensor == Tensor::Y {
            t.stop_if(elements.equals(0));
        }
        limited.push(shape);
    }
    for (check, site) in &operation.checks {
        let (of, zero) = (|len| length(len, dims), || int(0));
        let (holds, details, message) = match check {
            Check::NonEmpty(len) => {
                (of(len).greater(0), [zero(), zero(), zero()], "the axis is empty")
            }
            Check::SameLength(a, b) => {
                (of(a).equals(of(b)), [of(a), of(b), zero()], "two lengths that must agree differ")
            }
            Check::Fits { len, size, axis } => (
                of(len).at_most(of(size)),
                [of(len), of(size), int(*axis as i64)],
                "the index is longer than x on another axis",
            ),
            _ => unreachable!("the dims decide no other check"),
        };
        t.require(Requirement {
            holds,
            fault: Some((check.fault(), details)),
            message,
            site: *site,
        });
    }
}

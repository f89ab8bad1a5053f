//! The tiling and the kernels of each pattern. `docs/ascend.md` lists the modes.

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

use crate::describe::int;
use crate::limits::{length, require_check, require_sizes};
use crate::operation::{Kind, Number, Operation};
use crate::tiling::{Requirement, Tiler, Tiling};
use geometry::Geometry;
use tilex_abi::FaultKind;
use tilex_xir::analysis::Pattern;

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
    let elements = require_sizes(t, &operation.operands, &dims);
    t.stop_if(elements[operation.operands.len() - 1].equals(0));
    for (check, site) in &operation.checks {
        require_check(t, (check, *site), &mut |len| length(len, &dims), &int(1));
    }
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
    }
    tiler.finish()
}

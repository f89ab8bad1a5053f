//! Lowers a planned kernel: a device kernel for each variant of each phase, and the tiling that
//! picks among them.

mod copies;
mod elementwise;
mod folds;
mod formulas;
mod groups;
mod loads;
mod maths;
mod memory;
mod moves;
mod operand;
mod packed;
mod phases;
mod plans;
mod programs;
mod ranges;
mod records;
mod reduce;
mod region;
mod siblings;
mod stage;
mod state;
mod steps;
mod unit;
mod values;
mod windows;

pub use plans::{PhasePlan, VariantPlan};

use crate::describe::{Elem, int};
use crate::interface::{Faults, Interface, Operand, ScalarArgument};
use crate::limits::require_sizes;
use crate::tiling::{Tiler, Tiling};
use phases::{BAND, PARTIALS, Planner};
use ranges::Ranges;
use reduce::elem_of;
use state::{Shared, tensor_of};
use tilex_abi::{Addressing, Bindings, Role, Signature};
use tilex_planner::{Analysed, Forced, npu};
use tilex_xir::Diagnostic;
use tilex_xir::ir::{Kernel, ParamKind};

/// `dims` has, for each dim that is open, its name among the launcher's arguments.
pub fn lower(
    source: &Kernel,
    (signature, bindings): (&Signature, &Bindings),
    dims: &[Option<String>],
    forced: &Forced,
) -> Result<(Interface, Tiling, Vec<PhasePlan>), Diagnostic> {
    let ((kernel, folds), addressing) = (&npu::prepare(source)?, &Addressing::dense(signature));
    let problem = &Analysed::new(kernel, addressing);
    let mut interface = interface(source, bindings);
    let mut tiler = Tiler::new(kernel.params.values().next().map(|it| it.site).unwrap_or_default());
    let t = &mut tiler;
    let given: Vec<_> = dims.iter().map(|name| Some(t.argument(name.as_ref()?))).collect();
    let sizes = interface.tensors.iter().zip(require_sizes(t, &interface.tensors, &given));
    let outputs = sizes.filter(|(tensor, _)| tensor.role != Role::In);
    t.stop_if(outputs.fold(int(1), |all, (_, elements)| all.and(elements.equals(0))));
    let mut dims: Vec<_> =
        dims.iter().zip(given).map(|(name, dim)| Some(t.define(name.as_ref()?, dim?))).collect();
    dims.extend([PARTIALS, BAND].map(|name| Some(t.field(name))));
    let cores = t.define("cores", t.cores.clone());
    let shared =
        &Shared { problem, ranges: Ranges::of(kernel), interface: &interface, dims, cores };

    let (mut planner, mut phases) = (Planner::new(shared, folds, forced), Ok(Vec::new()));
    t.mode((0, "the planner's variants"), int(1), |t| {
        phases = planner.phases(t);
        std::mem::take(&mut planner.launches)
    });
    if planner.records > 0 {
        interface.faults = Faults::Records(planner.records);
    }
    Ok((interface, tiler.finish(), phases?))
}

fn interface(kernel: &Kernel, bindings: &Bindings) -> Interface {
    let (mut tensors, mut scalars) = (Vec::new(), Vec::new());
    for (param, data) in &kernel.params {
        // The prefix keeps clear of C++'s keywords and macros.
        let name = match crate::is_plain_name(&data.name) {
            true => format!("arg_{}", data.name),
            false => format!("arg{}", param.as_u32()),
        };
        let (dtype, shape) = (data.ty.dtype, data.ty.shape.clone());
        match data.kind {
            ParamKind::Tensor(role) => {
                let (tensor, elem) = (tensor_of(kernel, param), elem_of(dtype));
                tensors.push(Operand { tensor, name, param, role, dtype, elem, shape });
            }
            ParamKind::Scalar if bindings.parameters[param.as_u32() as usize].is_none() => {
                let elem = if dtype.is_float() { Elem::F32 } else { Elem::I64 };
                scalars.push(ScalarArgument { name, param, dtype, elem });
            }
            ParamKind::Scalar | ParamKind::Scratch => {}
        }
    }
    Interface { tensors, scalars, faults: Faults::None }
}

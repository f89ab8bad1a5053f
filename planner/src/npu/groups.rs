//! The tensors of which each program touches only its own row. Programs that cannot be batched still run one at a
//! time, but a *group* of them can share each copy of such a tensor.

use super::tile::BATCHES_FOR_SHARING;
use super::{Bands, Integer, Machine, even_part};
use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_abi::{DType, Role};
use tilex_xir::ir::{Block, Kernel, Op, Param, ParamKind, Subscript};

#[derive(Clone, Copy, Debug)]
pub struct Grouped {
    pub tensor: Param,
    /// Whether the group's rows come in before it runs, and whether they go out after.
    pub is_loaded: bool,
    pub is_stored: bool,
    /// Whether a program would otherwise move some of it more than once.
    pub is_revisited: bool,
}

/// What picks a program's own row. A phase with [`Bands`] has groups only where one band is all of a row.
pub fn own_subscripts(problem: &Analysed, phase: &Phase) -> Vec<Subscript> {
    let counters = &problem.kernel[phase.body].params;
    let counters = &counters[..counters.len() - usize::from(Bands::of(problem, phase).is_some())];
    counters.iter().map(|&counter| Subscript::Point(counter.into())).collect()
}

/// Whether `body` loads or stores the same part of a program's row twice, or in a loop. So many `coordinates` pick the row.
fn is_revisited(kernel: &Kernel, body: Block, tensor: Param, coordinates: usize) -> bool {
    let part = |op: &Op| match op {
        Op::Load { tensor: it, at } | Op::Store { tensor: it, at, .. } if *it == tensor => {
            let part = at.get(coordinates..)?;
            part.iter()
                .all(Subscript::is_static)
                .then(|| (matches!(op, Op::Load { .. }), part.to_vec()))
        }
        _ => None,
    };
    let (mut seen, mut is_revisited) = (FxHashSet::default(), false);
    kernel.walk(body, &mut |inst| {
        is_revisited |= match &kernel[inst].op {
            Op::For { body, .. } => kernel.contains(*body, |op| part(op).is_some()),
            op => part(op).is_some_and(|part| !seen.insert(part)),
        };
    });
    is_revisited
}

pub fn grouped(problem: &Analysed, phase: &Phase) -> Vec<Grouped> {
    let (kernel, body) = (problem.kernel, &problem.kernel[phase.body]);
    let own = own_subscripts(problem, phase);
    if own.is_empty() || phase.is_ordered() {
        return Vec::new();
    }
    let extents = phase.extents[..own.len()].iter();
    let extents = Vec::from_iter(extents.map(|extent| problem.facts.expand(extent)));
    let bands = Bands::of(problem, phase);
    let of = |tensor: Param| {
        let ty = &kernel[tensor].ty;
        let mut whole = Subscript::whole(ty.shape.strip_prefix(&extents[..])?);
        if let (Some(bands), Some(last)) = (&bands, whole.last_mut())
            && ty.shape.last() == Some(&bands.len)
        {
            *last = bands.subscript(problem, phase);
        }
        let (mut is_read, mut is_stored, mut is_filled) = (false, false, false);
        // Only scalar code could put bytes, or part of a row, in their places.
        let mut suits = ty.dtype != DType::Bool && (whole.is_empty() || ty.dtype.size() > 1);
        kernel.walk(phase.body, &mut |inst| match &kernel[inst].op {
            Op::Load { tensor: it, at } if *it == tensor => {
                (is_read, suits) = (true, suits && at.starts_with(&own));
            }
            Op::Store { tensor: it, at, value } if *it == tensor => {
                let is_aligned = kernel.ty(*value).is_scalar() || at.last() == whole.last();
                (is_stored, suits) = (true, suits && at.starts_with(&own) && is_aligned);
                is_filled |= body.insts.contains(&inst) && at[own.len()..] == whole;
            }
            _ => {}
        });
        let writers =
            problem.phases.iter().filter(|each| kernel.stores_to(each.body, tensor)).count();
        let is_loaded = match kernel[tensor].kind {
            ParamKind::Tensor(Role::In | Role::InOut) => is_read || !is_filled,
            // With no phase that zeroes it, an output is written all over, and before it is read.
            ParamKind::Tensor(Role::Out) if is_stored && writers == 1 => false,
            // Otherwise some of it may hold no value yet.
            _ => (is_filled && !is_read).then_some(false)?,
        };
        let is_revisited = is_revisited(kernel, phase.body, tensor, own.len());
        (suits && (is_read || is_stored)).then_some(Grouped {
            tensor,
            is_loaded,
            is_stored,
            is_revisited,
        })
    };
    kernel.params.keys().filter_map(of).collect()
}

/// The programs of a group: enough for efficient copies, if each has so many `bytes` in UB.
pub fn group_size<N: Integer>(machine: &Machine, bytes: &N) -> N {
    N::from(machine.efficient_copy_bytes).over(bytes.most(1)).least(machine.most_rows()).most(1)
}

/// The programs of a group that is a strip of a `line`. A wide strip has little halo, so it may take most of UB. There
/// a program has so many bytes in groups and in windows, and a core has `each` programs.
pub fn strip_size<N: Integer>(
    machine: &Machine,
    [grouped, windows]: [&N; 2],
    [each, line]: [&N; 2],
) -> N {
    // A group's rows have two buffers, and a third in which they are joined.
    let fitting = N::from(machine.ub_bytes / 4 * 3).over(grouped.times(3).plus(windows).most(1));
    // One `Gather` pads them, and each element has 2 bytes or more.
    let gathered = N::from(machine.gather_count * 2).over(grouped.most(1));
    let most = fitting.least(gathered).least(machine.most_rows());
    even_part(&line.most(1), most.least(each.over(BATCHES_FOR_SHARING).most(2)), 1)
}

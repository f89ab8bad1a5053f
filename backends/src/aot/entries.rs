//! The exported functions that take a kernel's arguments.

use super::machine_code::default_float_mode;
use super::sizes::Measured;
use super::{Argument, Interface, Rejection, WORD, any, is_outside, read, reject_if, write};
use crate::packet::{Builder, Emit, Expr, Func, Function, Stmt, Ty, Val};
use cranelift_entity::EntityRef;
use tilex_abi::{DType, ParameterKind};

/// `NAME`.
pub fn whole(interface: &Interface, launch: Func, swap_floats: Func) -> Function {
    let arguments = interface.arguments().collect();
    let (mut b, slots, [workspace]) = begin(interface, "", arguments, [Ty::Pointer], Ty::I32);
    let [zero, one, phases] = [0, 1, interface.phases as i64].map(|value| b.int(value));
    let call = Expr::Call(launch, vec![slots, workspace, zero, phases, zero, one]);
    let status = with_default_floats(&mut b, interface, swap_floats, call);
    end(b, status)
}

/// `NAME_task`.
pub fn task(interface: &Interface, launch: Func, swap_floats: Func) -> Function {
    let (arguments, more) =
        (interface.arguments().collect(), [Ty::Pointer, Ty::I64, Ty::I64, Ty::I64]);
    let (mut b, slots, [workspace, phase, task, tasks]) =
        begin(interface, "_task", arguments, more, Ty::I32);
    let last_phase = interface.phases as i64 - 1;
    let flaws = [is_outside(&mut b, phase, 0, last_phase), b.lt(task, 0), b.le(tasks, task)];
    let is_flawed = any(&mut b, flaws);
    reject_if(&mut b, is_flawed, Rejection::Task);
    let next = b.add(phase, 1);
    let call = Expr::Call(launch, vec![slots, workspace, phase, next, task, tasks]);
    let status = with_default_floats(&mut b, interface, swap_floats, call);
    end(b, status)
}

/// `NAME_workspace_bytes`, which gives 0 where a call would be rejected.
pub fn workspace_bytes(interface: &Interface, measure: Func) -> Function {
    let dims = interface.open_dims().collect();
    let (mut b, slots, [tasks]) = begin(interface, "_workspace_bytes", dims, [Ty::I64], Ty::I64);
    let measured = Measured::reserve(&mut b, interface);
    let status = b.define(Expr::Call(measure, vec![slots, tasks, measured]), Ty::I32);
    let (zero, failed, is_negative) = (b.int(0), b.ne(status, 0), b.lt(tasks, 0));
    let is_rejected = b.or(failed, is_negative);
    b.unlikely(is_rejected, |b| b.push(Stmt::Return(Some(zero))));
    let bytes = read(&mut b, measured, Measured::TOTAL_BYTES);
    end(b, bytes)
}

/// `NAME_phases`. It does not judge the dims, so that a loop over the phases meets their rejection.
pub fn phases(interface: &Interface) -> Function {
    let params: Vec<Ty> = interface.open_dims().map(|_| Ty::I64).collect();
    let mut b = Builder::new(&format!("{}_phases", interface.symbol), &params, Some(Ty::I64));
    let count = b.int(interface.phases as i64);
    end(b, count)
}

/// Starts a function that takes `arguments` and then `more`. Gives the slots, with the arguments in
/// them, and the other parameters. What is bound is a constant in the code, and needs no slot.
fn begin<const N: usize>(
    interface: &Interface,
    suffix: &str,
    arguments: Vec<Argument>,
    more: [Ty; N],
    returns: Ty,
) -> (Builder, Val, [Val; N]) {
    let layout = interface.slots();
    let place = |&argument: &Argument| match argument {
        Argument::Dim(dim) => (layout.dim(dim), Ty::I64),
        Argument::Parameter(parameter) => {
            let ty =
                match (&interface.signature.parameters[parameter].kind, interface.dtype(parameter))
                {
                    (ParameterKind::Tensor { .. }, _) => Ty::Pointer,
                    (_, DType::Bool) => Ty::Data(DType::U8, 1),
                    (_, dtype) => Ty::Data(dtype, 1),
                };
            (layout.parameter(parameter), ty)
        }
    };
    let (positions, mut params): (Vec<usize>, Vec<Ty>) = arguments.iter().map(place).unzip();
    params.extend(more);
    let mut b = Builder::new(&format!("{}{suffix}", interface.symbol), &params, Some(returns));
    let slots = b.define(Expr::Stack(WORD * layout.count()), Ty::Pointer);
    // A function's first values are its parameters.
    for (param, &position) in positions.iter().enumerate() {
        write(&mut b, slots, position, Val::new(param));
    }
    (b, slots, std::array::from_fn(|index| Val::new(positions.len() + index)))
}

/// A host that was linked with fast-math flushes subnormals to zero, which would change results.
fn with_default_floats(b: &mut Builder, interface: &Interface, swap: Func, call: Expr) -> Val {
    let default = b.int(default_float_mode(interface.target));
    let found = b.define(Expr::Call(swap, vec![default]), Ty::I64);
    let status = b.define(call, Ty::I32);
    b.define(Expr::Call(swap, vec![found]), Ty::I64);
    status
}

fn end(mut b: Builder, result: Val) -> Function {
    b.push(Stmt::Return(Some(result)));
    Function { is_exported: true, ..b.finish() }
}

//! `tilex plan`.

use super::arguments::Invocation;
use super::syntax::Plan;
use super::{Outcome, print};

pub fn plan(command: &Plan) -> Outcome {
    if command.subject.options([])?.is_for_ascend() {
        return super::ascend::plan(command);
    }
    let report = match &command.arguments[..] {
        [] => command.subject.kernel()?.explain()?,
        arguments => {
            Invocation::new(&command.subject, arguments)?.with_call(|call| call.explain())?
        }
    };
    match (command.json, command.all) {
        (true, _) => print(report.to_json()),
        (false, true) => print(format_args!("{report:#}")),
        (false, false) => print(report),
    }
}

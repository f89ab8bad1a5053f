//! `tilex list`.

use super::syntax::List;
use super::{Outcome, print};
use crate::{Kernel, Options, Parameter, ParameterKind, Result, Source, library};
use serde_json::{Value, json};

pub fn list(command: &List) -> Outcome {
    // Nothing runs, so the environment's thread count need not be valid.
    let options = Options::new().threads(1);
    let open = |name: &String| Kernel::new(&Source::library(name)?, &options);
    let kernels = library().iter().map(open).collect::<Result<Vec<_>>>()?;
    if command.json {
        return print(format_args!("{:#}", kernels.iter().map(to_json).collect::<Value>()));
    }
    let entry = |kernel: &Kernel| format!("{kernel}\n    {}", kernel.doc().unwrap_or_default());
    print(kernels.iter().map(entry).collect::<Vec<_>>().join("\n"))
}

fn to_json(kernel: &Kernel) -> Value {
    let describe = |parameter: &Parameter| {
        json!({
            "name": parameter.name(),
            "kind": match parameter.kind() {
                ParameterKind::In => "in",
                ParameterKind::Out => "out",
                ParameterKind::InOut => "inout",
                ParameterKind::Scalar => "scalar",
                ParameterKind::ScalarOrIn => "scalar or in",
                ParameterKind::Word => "word", ParameterKind::Pair => "pair",
            },
            "type": parameter.annotation(),
            "default": parameter.default(),
        })
    };
    json!({
        "name": kernel.name(),
        "signature": kernel.to_string(),
        "doc": kernel.doc(),
        "parameters": kernel.parameters().iter().map(describe).collect::<Value>(),
    })
}

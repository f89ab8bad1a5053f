# mypy: disable-error-code="import-not-found"
"""ONNX Runtime on one thread, with its inputs and output bound to the case's tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from . import products
from .case import Case
from .eager import Calls

OPSETS = {"": 23, "com.microsoft": 1}
IR_VERSION = 11


def nodes(case: Case) -> dict[str, list[Any]]:
    names, y, node = [each.name for each in case.inputs], case.output.name, helper.make_node
    x, last = names[0], names[-1]
    table = {
        "rmsnorm": {"RMSNormalization": [node("RMSNormalization", names, [y], epsilon=case.eps)]},
        "layernorm": {
            "LayerNormalization": [node("LayerNormalization", names, [y], epsilon=case.eps)]
        },
        "softmax": {"Softmax": [node("Softmax", names, [y])]},
        "swiglu": {
            "Sigmoid, Mul, Mul": [
                node("Sigmoid", [x], ["/gate"]),
                node("Mul", [x, "/gate"], ["/silu"]),
                node("Mul", ["/silu", last], [y]),
            ]
        },
        "gelu_residual": {
            "Gelu, Add": [
                node("Gelu", [x], ["/gelu"], approximate="tanh"),
                node("Add", ["/gelu", last], [y]),
            ],
            "FastGelu, Add": [
                node("FastGelu", [x], ["/gelu"], domain="com.microsoft"),
                node("Add", ["/gelu", last], [y]),
            ],
        },
    }
    return case.recipe("onnxruntime", table)


def bound(steps: list[Any], arrays: dict[str, Any], constants: dict[str, Any]) -> Callable[[], Any]:
    """The last of the `arrays` is the output."""
    *inputs, output = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
        for name, array in arrays.items()
    ]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(steps, "peer", inputs, [output], weights)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for name, array in arrays.items():
        bind = binding.bind_output if name == output.name else binding.bind_input
        bind(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def run() -> Any:
        session.run_with_iobinding(binding)
        return arrays[output.name]

    return run


def sessions(case: Case, arrays: list[Any]) -> Calls:
    if case.operation != "linear_q4_0" and not case.operation.endswith("_f32"):
        case.require_f32("onnxruntime")
    if case.operation in (*products.LINEAR, "linear_q4_0"):
        node, constants = products.graph(case, arrays[1])
        ends = {"x": products.widened(arrays[0]), "y": products.widened(arrays[2])}
        return {node.op_type: bound([node], ends, constants)}
    named = {tensor.name: array for tensor, array in zip(case.tensors, arrays, strict=True)}
    return {name: bound(steps, named, {}) for name, steps in nodes(case).items()}

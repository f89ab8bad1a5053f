# mypy: disable-error-code="import-not-found"
"""ONNX Runtime on one thread, with its inputs and output bound to the case's tensors."""

from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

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


def sessions(case: Case, arrays: list[Any]) -> Calls:
    case.require_f32("onnxruntime")
    *inputs, output = [
        helper.make_tensor_value_info(each.name, TensorProto.FLOAT, each.shape)
        for each in case.tensors
    ]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
    calls: Calls = {}
    for name, steps in nodes(case).items():
        graph = helper.make_graph(steps, case.operation, inputs, [output])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for tensor, array in zip(case.tensors, arrays, strict=True):
            bind = binding.bind_input if tensor.role == "in" else binding.bind_output
            bind(tensor.name, "cpu", 0, np.float32, tensor.shape, array.ctypes.data)
        calls[name] = partial(session.run_with_iobinding, binding)
    return calls

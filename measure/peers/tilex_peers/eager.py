# mypy: disable-error-code="import-not-found"
"""ATen and NumPy, called as a careful user would: in their natural ranks, and with `out=`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from . import order, own, products
from .case import Case, Refusal

# A call that has no `out=` returns its result, which is copied to the output after the clock stops.
Calls = dict[str, Callable[[], Any]]


def natural(arrays: list[Any]) -> tuple[int, list[Any]]:
    """Drops the unit axis of `[outer, axis, inner]` tensors, and says where `axis` went."""
    if arrays[0].ndim == 3 and arrays[0].shape[2] == 1:
        return 1, [each[:, :, 0] if each.ndim == 3 else each for each in arrays]
    if arrays[0].ndim == 3 and arrays[0].shape[0] == 1:
        return 0, [each[0] if each.ndim == 3 else each for each in arrays]
    return min(1, arrays[0].ndim - 1), arrays


def doubled(dim: int, x: Any, y: Any) -> tuple[Any, Any]:
    """Views between which a broadcast copy repeats each element twice."""
    before, after = tuple(x.shape[: dim + 1]), tuple(x.shape[dim + 1 :])
    return x.reshape((*before, 1, *after)), y.reshape((*before, 2, *after))


def as_torch(case: Case, arrays: list[Any]) -> tuple[list[Any], list[Any]]:
    """All the tensors, and those that are read."""
    import torch

    from .spellings import DTYPES

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    pairs = zip(arrays, case.tensors, strict=True)
    tensors = [torch.from_numpy(array).view(DTYPES[declared.dtype]) for array, declared in pairs]
    return tensors, [t for t, it in zip(tensors, case.tensors, strict=True) if it.role != "out"]


def compiled(case: Case, arrays: list[Any]) -> Calls:
    import torch

    from .inductor import vector_isa
    from .spellings import spellings

    vector_isa()
    torch.compiler.reset()
    _, inputs = as_torch(case, arrays)
    return {
        name: partial(torch.compile(spelling, dynamic=False), *inputs)
        for name, spelling in spellings(case).items()
    }


def aten(case: Case, arrays: list[Any]) -> Calls:
    import torch

    from . import everyday
    from .spellings import spellings

    tensors, inputs = as_torch(case, arrays)
    if case.torch:
        return {case.torch["name"]: partial(own.function(case, **case.torch), *inputs)}
    if call := everyday.call(case.operation, inputs):
        return {"eager": call}
    if case.operation in order.OPERATIONS:
        return order.aten(case, *tensors)
    if case.operation in products.IN_ATEN:
        return products.aten(case, tensors)
    if case.operation == "sample":
        return order.sample(case, *inputs)
    dim, (x, *others, y) = natural(tensors)
    match case.operation:
        case "take_flat":
            return {
                "torch.take": partial(torch.take, x, *others, out=y),
                "torch.index_select": partial(torch.index_select, x, 0, *others, out=y),
            }
        case "gather_elements":
            return {"torch.gather": partial(torch.gather, x, dim, *others, out=y)}
        case "select_rows":
            return {"torch.index_select": partial(torch.index_select, x, dim, *others, out=y)}
        case "add_elements":
            return {"torch.scatter_add": partial(torch.scatter_add, x, dim, *others, out=y)}
        case "add_rows":
            return {"torch.index_add": partial(torch.index_add, x, dim, *others, out=y)}
        case "repeat_twice":
            source, target = doubled(dim, x, y)
            return {
                "torch.repeat_interleave": partial(torch.repeat_interleave, x, 2, dim),
                "Tensor.copy_": partial(target.copy_, source),
            }
        case "best_token":
            return {"torch.argmax": partial(torch.argmax, x, 1, out=y)}
    calls: Calls = {name: partial(each, *tensors[:-1]) for name, each in spellings(case).items()}
    if case.operation == "softmax":
        calls["torch.softmax, out="] = partial(torch.softmax, x, -1, out=y)
    return calls


def numpy(case: Case, arrays: list[Any]) -> Calls:
    import numpy as np

    if case.operation == "linear_f32":
        return products.numpy(arrays)
    for tensor in case.tensors:
        if tensor.dtype in ("bf16", "f8e4m3", "f8e5m2"):
            raise Refusal(f"NumPy has no {tensor.dtype}; use the peer `aten`")
    if case.operation == "linear":
        return products.numpy(arrays)
    if case.operation in order.OPERATIONS:
        return order.numpy(case, *arrays)
    dim, (x, *others, y) = natural(arrays)

    def take() -> Calls:
        # With `out=`, the mode `raise` goes through a buffer.
        call = partial(np.take, x, others[0], dim)
        return {"np.take": call, "np.take, wrap, out=": partial(call, out=y, mode="wrap")}

    def add_at(where: tuple[Any, ...]) -> Calls:
        def call() -> None:
            np.copyto(y, x)
            np.add.at(y, where, others[1])

        return {"np.add.at": call}

    def add_elements() -> Calls:
        where = list(np.indices(others[0].shape, sparse=True))
        where[dim] = others[0]
        return add_at(tuple(where))

    def repeat_twice() -> Calls:
        source, target = doubled(dim, x, y)
        return {
            "np.repeat": partial(np.repeat, x, 2, dim),
            "np.copyto": partial(np.copyto, target, source),
        }

    recipes: dict[str, Callable[[], Calls]] = {
        "take_flat": take,
        "select_rows": take,
        "gather_elements": lambda: {
            "np.take_along_axis": partial(np.take_along_axis, x, others[0], dim)
        },
        "add_elements": add_elements,
        "add_rows": lambda: add_at((*[slice(None)] * dim, others[0])),
        "repeat_twice": repeat_twice,
        "best_token": lambda: {"np.argmax": partial(np.argmax, x, 1, out=y)},
    }
    return case.recipe("numpy", recipes)()

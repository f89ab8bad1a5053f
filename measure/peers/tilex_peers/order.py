# mypy: disable-error-code="import-not-found"
"""Sorting, top-k, scans and sampling in ATen and NumPy, each in its fastest spellings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .case import Case

OPERATIONS = ("sort", "argsort", "topk", "cumsum")
Calls = dict[str, Callable[[], Any]]


def dim_of(case: Case) -> int:
    return int(case.settings.get("dim", -1))


def is_descending(case: Case) -> bool:
    key, default = ("largest", "True") if case.operation == "topk" else ("descending", "False")
    return case.settings.get(key, default) == "True"


def aten(case: Case, x: Any, *outputs: Any) -> Calls:
    import torch

    dim, descending = dim_of(case), is_descending(case)
    if case.operation == "cumsum":
        return {"torch.cumsum": partial(torch.cumsum, x, dim, out=outputs[0])}
    if case.operation == "topk":
        k = int(case.settings["k"])
        return {"torch.topk": partial(torch.topk, x, k, dim, descending, out=outputs)}
    both = outputs if case.operation == "sort" else (torch.empty_like(x), outputs[0])
    sort = partial(torch.sort, x, dim=dim, descending=descending, out=both)
    return {f"torch.sort, stable={each}": partial(sort, stable=each) for each in (False, True)}


def numpy(case: Case, x: Any, *outputs: Any) -> Calls:
    dim, descending = dim_of(case), is_descending(case)
    along = partial(np.take_along_axis, axis=dim)

    def argsort(values: Any) -> Any:
        order = np.argsort(values, dim)
        return np.flip(order, dim) if descending else order

    def gathered() -> tuple[Any, Any]:
        order = argsort(x)
        return along(x, order), order

    def sorted_twice() -> tuple[Any, Any]:
        values = np.sort(x, dim)
        return np.flip(values, dim) if descending else values, argsort(x)

    def topk(k: int) -> tuple[Any, Any]:
        kth, part = (-k, slice(-k, None)) if descending else (k - 1, slice(k))
        best = np.argpartition(x, kth, dim)[(*[slice(None)] * (dim % x.ndim), part)]
        values = along(x, best)
        order = argsort(values)
        return along(values, order), along(best, order)

    match case.operation:
        case "cumsum":
            return {"np.cumsum": partial(np.cumsum, x, dim, out=outputs[0])}
        case "topk":
            return {"np.argpartition": partial(topk, int(case.settings["k"]))}
        case "sort":
            return {"np.argsort, np.take_along_axis": gathered, "np.argsort, np.sort": sorted_twice}
        case _:
            return {"np.argsort": partial(argsort, x)}


def settle_ties(case: Case, x: Any, positions: Any) -> None:
    """A peer may be unstable, which is quicker. Its ties are put in order after the clock stops."""
    dim = dim_of(case)
    values = np.take_along_axis(x, positions, dim)
    runs = np.cumsum(values != np.roll(values, 1, dim), dim)
    positions[...] = np.take_along_axis(positions, np.lexsort((positions, runs), dim), dim)


def sample(case: Case, logits: Any, seed: Any) -> Calls:
    """The kernel's own uniform value cannot be had in torch, so it is made outside the clock."""
    import torch

    temperature, top_p = float(case.settings["temperature"]), float(case.settings["top_p"])
    top_k = int(case.settings["top_k"]) or logits.shape[1]
    uniform = torch.tensor([[threefry(int(each))] for each in seed])

    def draw(scale_first: bool) -> Any:
        best, tokens = torch.topk(logits / temperature if scale_first else logits, top_k)
        totals = (best if scale_first else best / temperature).softmax(-1).cumsum(-1)
        last = (totals < top_p * totals[:, -1:]).sum(-1, keepdim=True)
        drawn = torch.searchsorted(totals, uniform * totals.gather(1, last), right=True)
        return tokens.gather(1, drawn.minimum(last))

    return {"temperature first": partial(draw, True), "top-k first": partial(draw, False)}


def threefry(seed: int) -> float:
    """`random(seed, 0)`."""
    mask = 0xFFFFFFFF
    keys = [seed & mask, seed >> 32 & mask]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = keys[:2]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b & mask
            b = (b << turn | b >> 32 - turn) & mask ^ a
        a, b = a + keys[group % 3] & mask, b + keys[(group + 1) % 3] + group & mask
    return (a >> 8) / 2**24

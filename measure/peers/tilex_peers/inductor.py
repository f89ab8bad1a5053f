# mypy: disable-error-code="import-not-found"
"""Finds the C++ entries that TorchInductor generates, and the arguments that it gives them."""

import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import cpu_vec_isa

from .case import Case, Json, Refusal

C_TYPES = {
    "float16": "at::Half",
    "bfloat16": "at::BFloat16",
    "float32": "float",
    "float64": "double",
    "int32": "int32_t",
    "int64": "int64_t",
    "bool": "bool",
}


def vector_isa() -> str:
    isa = cpu_vec_isa.pick_vec_isa()
    if not isa:
        raise Refusal(
            "TorchInductor finds no vector instructions, and would emit scalar code; "
            "it needs a working C++ compiler, no ATEN_CPU_CAPABILITY setting, and with "
            "conda's PyTorch that environment's lib/libsleef.so. `make peers` installs these"
        )
    return str(isa)


def build(case: Case, folder: Path) -> Json:
    isa = vector_isa()
    from .spellings import spellings

    torch.set_num_threads(1)
    candidates = [
        compile_spelling(case, name, spelling, folder / f"{number}.txt")
        for number, (name, spelling) in enumerate(spellings(case).items())
    ]
    # The entries share their libraries with Python bindings, whose symbols have to resolve.
    python = Path(sysconfig.get_config_var("LIBDIR"))
    suffix = "dylib" if sys.platform == "darwin" else "so*"
    runtimes = sorted(python.glob(f"libpython3.{sys.version_info.minor}.{suffix}"))[:1]
    if not runtimes:
        raise Refusal(f"there is no shared libpython in {python}; use a Python that has one")
    # Vector maths is a library of its own under conda, and part of libtorch on PyPI.
    maths = sorted(Path(sys.prefix).glob(f"lib/libsleef.{suffix}"))[:1]
    runtimes += maths or (Path(torch.__file__).parent / "lib").glob(f"libtorch_cpu.{suffix}")
    return {
        "versions": {"torch": torch.__version__, "inductor vectors": isa},
        "preload": [str(path) for path in runtimes],
        "candidates": candidates,
    }


def compile_spelling(case: Case, name: str, spelling: Callable[..., Any], source: Path) -> Json:
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.utils import run_and_get_code

    from .spellings import DTYPES

    inputs = [torch.zeros(each.shape, dtype=DTYPES[each.dtype]) for each in case.inputs]
    torch.compiler.reset()
    compiled = torch.compile(spelling, fullgraph=True, dynamic=False)
    with torch.no_grad():
        _, (code,) = run_and_get_code(compiled, *inputs)
        if re.search(r"^ +(\w+ = )?(extern_kernels|torch\.ops|aten)\.", code, re.MULTILINE):
            raise Refusal(f"Inductor leaves part of `{name}` to ATen, so it has no native entry")
        calls: list[tuple[str, Any, tuple[Any, ...]]] = []
        result = record(PyCodeCache.modules, calls, lambda: compiled(*inputs))
    if not calls or list(result.shape) != case.output.shape or not result.is_contiguous():
        raise Refusal(f"Inductor's `{name}` does not give a dense {case.output.shape} from C++")

    # `calls` keeps every buffer alive, so an address stands for one buffer.
    tensors = zip([*case.inputs, case.output], [*inputs, result], strict=True)
    named = {tensor.data_ptr(): declared.name for declared, tensor in tensors}
    scratch: dict[int, int] = {}

    def place(tensor: Any) -> Json:
        storage = tensor.untyped_storage()
        base, offset = storage.data_ptr(), tensor.data_ptr() - storage.data_ptr()
        if base in named:
            return {"kind": "tensor", "name": named[base], "offset": offset}
        scratch.setdefault(base, storage.nbytes())
        return {"kind": "scratch", "number": list(scratch).index(base), "offset": offset}

    entries = []
    for kernel, entry, arguments in calls:
        check_arguments(code, kernel, arguments)
        library, places = entry.__self__.__file__, [place(each) for each in arguments]
        entries.append({"library": library, "symbol": "kernel", "arguments": places})
    source.write_text(code)
    return {
        "detail": name,
        "source": str(source),
        "notes": ["uses at::vec" if "at::vec" in code else "does not use at::vec"],
        "scratch": list(scratch.values()),
        "calls": entries,
    }


def record(
    modules: list[Any], calls: list[tuple[str, Any, tuple[Any, ...]]], run: Callable[[], Any]
) -> Any:
    """Runs with every generated entry replaced by one that notes its arguments."""

    def recorder(name: str, entry: Any) -> Callable[..., None]:
        return lambda *arguments: calls.append((name, entry, arguments))

    entries = [
        (module, name, entry)
        for module in modules
        for name, entry in vars(module).items()
        if name.startswith("cpp_fused")
    ]
    for module, name, entry in entries:
        setattr(module, name, recorder(name, entry))
    try:
        return run()
    finally:
        for module, name, entry in entries:
            setattr(module, name, entry)


def check_arguments(code: str, kernel: str, arguments: tuple[Any, ...]) -> None:
    found = re.search(rf'{kernel} = .*?extern "C"\s+void\s+kernel\((.*?)\)', code, re.DOTALL)
    declared = re.findall(r"([\w:]+)\* ?\w+\s*(?:,|$)", found[1]) if found else []
    given = [C_TYPES.get(str(getattr(each, "dtype", "")).split(".")[-1]) for each in arguments]
    if declared != given:
        raise Refusal(f"Inductor's {kernel} declares pointers to {declared}, but is given {given}")

# mypy: disable-error-code="import-not-found"
"""The operations in Halide, scheduled for rows: partial results in registers, a row at a time."""

import operator
import os
import subprocess
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import halide as hl

from .case import Case, Json, Refusal

PARTIALS = 32
LOWEST = hl.f32(float("-inf"))

# Halide asks for a row past 16 KiB from the heap. A pipeline keeps one row, so one block serves.
ALLOCATOR = """
#include <stdlib.h>
void *halide_malloc(void *context, size_t bytes) {
    static void *block;
    static size_t room;
    if (bytes > room) free(block), block = aligned_alloc(128, room = (bytes + 255) / 128 * 128);
    return block;
}
void halide_free(void *context, void *block) {}
"""

Element = Callable[[hl.Expr], hl.Expr]


class Rows:
    """One pipeline, whose output is `y[column, row]`."""

    def __init__(self, case: Case, lanes: int, keep_powers: bool) -> None:
        self.rows, self.length = case.output.shape
        self.lanes, self.keep_powers, self.eps = lanes, keep_powers, hl.f32(case.eps)
        self.column, self.row = hl.Var("column"), hl.Var("row")
        self.inputs = [hl.ImageParam(hl.Float(32), len(t.shape), t.name) for t in case.inputs]
        for image, tensor in zip(self.inputs, case.inputs, strict=True):
            fix_shape(image, tensor.shape)
        self.y = hl.Func("output")
        self.stages: list[hl.Func] = []

    def per_row(self, value: hl.Expr) -> hl.Expr:
        held = hl.Func()
        held[self.row] = value
        self.stages.append(held)
        return held[self.row]

    def reduce(
        self,
        element: Element,
        combine: Callable[[hl.Expr, hl.Expr], hl.Expr] = operator.add,
        identity: hl.Expr = None,
        last: hl.Expr = None,
    ) -> hl.Expr:
        """Combines a row's elements. Whole blocks past column `last` are skipped."""
        identity = hl.f32(0.0) if identity is None else identity
        row, lane, total = self.row, hl.Var("lane"), hl.Func()
        total[row] = identity
        blocks, rest = divmod(self.length, PARTIALS)
        if blocks:
            partial, block, across = hl.Func(), hl.RDom([(0, blocks)]), hl.RDom([(0, PARTIALS)])
            if last is not None:
                block.where(block.x * PARTIALS <= last)
            partial[lane, row] = identity
            partial[lane, row] = combine(partial[lane, row], element(block.x * PARTIALS + lane))
            partial.bound(lane, 0, PARTIALS).vectorize(lane)
            partial.update().reorder(lane, block.x).vectorize(lane)
            total[row] = combine(total[row], partial[across.x, row])
            total.update().atomic(True).vectorize(across.x)
            self.stages.append(partial)
        if rest:
            tail = hl.RDom([(blocks * PARTIALS, rest)])
            total[row] = combine(total[row], element(tail.x))
            total.update(1 if blocks else 0).unscheduled()
        self.stages.append(total)
        return total[row]

    def mean(self, element: Element) -> hl.Expr:
        return self.reduce(element) / self.length

    def stored(self, element: Element) -> Element:
        kept = hl.Func()
        kept[self.column, self.row] = element(self.column)
        kept.bound(self.column, 0, self.length).store_in(hl.MemoryType.Stack)
        self.vectorise(kept, self.length)
        self.stages.append(kept)
        return lambda column: kept[column, self.row]

    def vectorise(self, func: hl.Func, length: int) -> None:
        lanes = min(self.lanes, 1 << (length.bit_length() - 1))
        if lanes > 1:
            func.vectorize(self.column, lanes, hl.TailStrategy.ShiftInwards)

    def finish(self, value: hl.Expr) -> None:
        self.y[self.column, self.row] = value
        self.y.bound(self.column, 0, self.length).bound(self.row, 0, self.rows)
        fix_shape(self.y.output_buffer(), [self.rows, self.length])
        self.vectorise(self.y, self.length)
        for stage in self.stages:
            stage.compute_at(self.y, self.row)


def fix_shape(buffer: hl.OutputImageParam, shape: list[int]) -> None:
    stride = 1
    for axis, length in enumerate(reversed(shape)):
        buffer.dim(axis).set_bounds(0, length).set_stride(stride)
        stride *= length
    buffer.set_host_alignment(64)


def rmsnorm(p: Rows) -> None:
    (x, w), c, r = p.inputs, p.column, p.row
    scale = p.per_row(1 / hl.sqrt(p.mean(lambda i: x[i, r] * x[i, r]) + p.eps))
    p.finish(x[c, r] * scale * w[c])


def layernorm(p: Rows) -> None:
    (x, w, b), c, r = p.inputs, p.column, p.row
    mean = p.per_row(p.mean(lambda i: x[i, r]))
    scale = p.per_row(1 / hl.sqrt(p.mean(lambda i: (x[i, r] - mean) * (x[i, r] - mean)) + p.eps))
    p.finish((x[c, r] - mean) * scale * w[c] + b[c])


def softmax(p: Rows) -> None:
    (x,), r = p.inputs, p.row
    peak = p.reduce(lambda i: x[i, r], hl.max, LOWEST)
    power = p.stored(lambda i: hl.exp(x[i, r] - peak))
    p.finish(power(p.column) * p.per_row(1 / p.reduce(power)))


def causal_softmax(p: Rows) -> None:
    (x,), c, r = p.inputs, p.column, p.row
    last, zero = r % p.length, hl.f32(0.0)
    peak = p.reduce(lambda i: hl.select(i <= last, x[i, r], LOWEST), hl.max, LOWEST, last)

    # `likely` makes Halide split the loop where the mask ends.
    def power(i: hl.Expr) -> hl.Expr:
        return hl.select(i <= last, hl.exp(x[i, r] - peak), hl.likely(zero))

    kept = p.stored(power) if p.keep_powers else power
    scale = p.per_row(1 / p.reduce(kept, last=last))
    p.finish(hl.select(c <= last, kept(c) * scale, hl.likely(zero)))


def swiglu(p: Rows) -> None:
    x, u = (image[p.column, p.row] for image in p.inputs)
    p.finish(x * u / (1 + hl.exp(-x)))


def gelu_residual(p: Rows) -> None:
    x, u = (image[p.column, p.row] for image in p.inputs)
    p.finish(x / (1 + hl.exp(x * (hl.f32(-1.5957691216) - hl.f32(0.0713548163) * x * x))) + u)


def rope(p: Rows) -> None:
    """Its output has three axes, so that one trip of the loop writes to both halves."""
    (x, cosines, sines), c, r, side, half = p.inputs, p.column, p.row, hl.Var("side"), p.length // 2
    a, b, cosine, sine = x[c, r], x[c + half, r], cosines[c, r], sines[c, r]
    p.y[c, side, r] = hl.mux(side, [a * cosine - b * sine, a * sine + b * cosine])
    p.y.bound(c, 0, half).bound(side, 0, 2).bound(r, 0, p.rows)
    fix_shape(p.y.output_buffer(), [p.rows, 2, half])
    p.y.reorder(side, c, r).unroll(side)
    p.vectorise(p.y, half)


PIPELINES = {
    define.__name__: define
    for define in (rmsnorm, layernorm, softmax, causal_softmax, swiglu, gelu_residual, rope)
}


def build(case: Case, folder: Path) -> Json:
    define = case.recipe("halide", PIPELINES)
    case.require_f32("halide")
    candidates: list[Json] = []
    for keep_powers in (False, True) if define is causal_softmax else (False,):
        for lanes in (8, 16, 32):
            pipeline = Rows(case, lanes, keep_powers)
            define(pipeline)
            detail = f"vectors of {lanes}" + (", powers kept" if keep_powers else "")
            stem = folder / str(len(candidates))
            candidates.append({"detail": detail} | compile_pipeline(case, pipeline, stem))
    return {"versions": {"halide": version("halide")}, "preload": [], "candidates": candidates}


def target() -> hl.Target:
    bare = hl.get_host_target()
    for feature in ("NoAsserts", "NoBoundsQuery", "NoRuntime"):
        bare = bare.with_feature(getattr(hl.TargetFeature, feature))
    return bare


def compile_pipeline(case: Case, pipeline: Rows, stem: Path) -> Json:
    code, source, library = (str(stem.with_suffix(each)) for each in (".o", ".txt", ".so"))
    outputs = {hl.OutputFileType.object: code, hl.OutputFileType.stmt: source}
    pipeline.y.compile_to(outputs, pipeline.inputs, "pipeline", target())
    try:
        link = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", code, "-o", library]
        subprocess.run([*link, "-x", "c", "-"], input=ALLOCATOR, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refusal(f"cannot link Halide's object ({error}); set CC to a C compiler") from error
    Path(source).write_text(f"{Path(__file__).read_text()}\n\n{Path(source).read_text()}")

    rows, length = case.output.shape
    shape = [rows, 2, length // 2] if pipeline.y.dimensions() == 3 else [rows, length]
    buffers = [(each.name, each.shape) for each in case.inputs] + [(case.output.name, shape)]
    arguments = [{"kind": "halide", "name": name, "shape": shape} for name, shape in buffers]
    call = {"library": library, "symbol": "pipeline", "arguments": arguments}
    return {"source": source, "notes": [str(target())], "scratch": [], "calls": [call]}

# Each call is narrower than that of `Kernel`, on purpose.
# mypy: disable-error-code="override"
from typing import Any, Literal, TypeVar, type_check_only

from ._kernel import Kernel

# A NumPy array or a torch tensor.
_A = TypeVar("_A")

@type_check_only
class _Rmsnorm(Kernel):
    def __call__(
        self, x: _A, w: Any, eps: float = 1e-05, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _Layernorm(Kernel):
    def __call__(
        self,
        x: _A,
        w: Any,
        b: Any,
        eps: float = 1e-05,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _AddRmsnorm(Kernel):
    def __call__(
        self,
        x: _A,
        residual: Any,
        w: Any,
        eps: float = 1e-05,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Softmax(Kernel):
    def __call__(
        self, x: _A, dim: int = -1, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _CausalSoftmax(Kernel):
    def __call__(
        self, x: _A, offset: int = 0, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _LogSoftmax(Kernel):
    def __call__(self, x: _A, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _MaskedSoftmax(Kernel):
    def __call__(self, x: _A, keep: Any, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Swiglu(Kernel):
    def __call__(self, x: _A, u: Any, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Rope(Kernel):
    def __call__(
        self, x: _A, c: Any, s: Any, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _RopeInterleaved(Kernel):
    def __call__(self, x: Any, position: Any, c: Any, s: Any) -> None: ...

@type_check_only
class _RouteTopk(Kernel):
    def __call__(
        self,
        logits: _A,
        *,
        K: int | None = None,
        weight: _A | None = None,
        expert: _A | None = None,
        out: tuple[_A, _A] | None = None,
    ) -> tuple[_A, _A]: ...

@type_check_only
class _RouteTop2(Kernel):
    def __call__(
        self,
        logits: _A,
        *,
        weight: _A | None = None,
        expert: _A | None = None,
        out: tuple[_A, _A] | None = None,
    ) -> tuple[_A, _A]: ...

@type_check_only
class _Take(Kernel):
    def __call__(self, x: _A, index: Any, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Gather(Kernel):
    def __call__(
        self, x: _A, dim: int, index: Any, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _Scatter(Kernel):
    def __call__(
        self, x: _A, dim: int, index: Any, src: Any, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _ScatterReduce(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int,
        index: Any,
        src: Any,
        reduce: Literal["sum", "prod", "mean", "amax", "amin"],
        include_self: bool = True,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _IndexAdd(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int,
        index: Any,
        source: Any,
        alpha: float = 1,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _IndexCopy(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int,
        index: Any,
        source: Any,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _RepeatInterleave(Kernel):
    def __call__(
        self,
        x: _A,
        repeats: Any,
        dim: int | None = None,
        output_size: int | None = None,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Argmax(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Sort(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int = -1,
        descending: bool = False,
        *,
        values: _A | None = None,
        indices: _A | None = None,
        out: tuple[_A, _A] | None = None,
    ) -> tuple[_A, _A]: ...

@type_check_only
class _Argsort(Kernel):
    def __call__(
        self,
        x: _A,
        dim: int = -1,
        descending: bool = False,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Topk(Kernel):
    def __call__(
        self,
        x: _A,
        k: int,
        dim: int = -1,
        largest: bool = True,
        *,
        values: _A | None = None,
        indices: _A | None = None,
        out: tuple[_A, _A] | None = None,
    ) -> tuple[_A, _A]: ...

@type_check_only
class _Cumsum(Kernel):
    def __call__(self, x: _A, dim: int, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Sample(Kernel):
    def __call__(
        self,
        logits: _A,
        seed: Any,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Matmul(Kernel):
    def __call__(self, a: _A, b: Any, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Linear(Kernel):
    def __call__(
        self, x: _A, w: Any, bias: Any = None, *, y: _A | None = None, out: _A | None = None
    ) -> _A: ...

@type_check_only
class _Quantised(Kernel):
    def __call__(self, x: _A, blocks: Any, *, y: _A | None = None, out: _A | None = None) -> _A: ...

@type_check_only
class _Conv2d(Kernel):
    def __call__(
        self,
        x: _A,
        w: Any,
        bias: Any = None,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _Attention(Kernel):
    def __call__(
        self,
        q: _A,
        k: Any,
        v: Any,
        attn_mask: Any = None,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

@type_check_only
class _PagedAttention(Kernel):
    def __call__(
        self,
        q: _A,
        k_cache: Any,
        v_cache: Any,
        block_table: Any,
        lengths: Any,
        scale: float | None = None,
        *,
        y: _A | None = None,
        out: _A | None = None,
    ) -> _A: ...

rmsnorm: _Rmsnorm
layernorm: _Layernorm
add_rmsnorm: _AddRmsnorm
softmax: _Softmax
log_softmax: _LogSoftmax
causal_softmax: _CausalSoftmax
gelu_erf: _LogSoftmax
gelu: _LogSoftmax
gelu_tanh: _LogSoftmax
masked_softmax: _MaskedSoftmax
swiglu: _Swiglu
gelu_residual: _Swiglu
rope: _Rope
rope_interleaved: _RopeInterleaved
route_topk: _RouteTopk
route_top2: _RouteTop2
sort: _Sort
argsort: _Argsort
topk: _Topk
cumsum: _Cumsum
cumprod: _Cumsum
sample: _Sample
matmul: _Matmul
linear: _Linear
linear_q8_0: _Quantised
linear_q4_0: _Quantised
conv2d: _Conv2d
scaled_dot_product_attention: _Attention
paged_attention: _PagedAttention
take: _Take
gather: _Gather
index_select: _Gather
scatter: _Scatter
scatter_add: _Scatter
scatter_reduce: _ScatterReduce
index_add: _IndexAdd
index_copy: _IndexCopy
repeat_interleave: _RepeatInterleave
argmax: _Argmax
argmin: _Argmax

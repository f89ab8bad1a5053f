"""How each ATen operator is spelled in the tile language."""

from __future__ import annotations

from . import calls, indexing, pointwise, products, reductions

RULES = pointwise.RULES | reductions.RULES | indexing.RULES | products.RULES | calls.RULES

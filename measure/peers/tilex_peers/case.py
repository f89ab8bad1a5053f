"""What a peer is told about a case, and how it refuses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Json = dict[str, Any]
Recipe = TypeVar("Recipe")


class Refusal(Exception):
    """A peer cannot be measured fairly. The message says what to do about it."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    role: str
    shape: list[int]
    # The axes in memory, outermost first, unless it is row-major.
    order: list[int] | None


@dataclass(frozen=True)
class Case:
    operation: str
    tensors: list[Tensor]
    settings: dict[str, str]
    # The path, text and name of a user's own function.
    torch: dict[str, str] | None

    @staticmethod
    def read(message: Json) -> "Case":
        tensors = [Tensor(**tensor) for tensor in message["tensors"]]
        return Case(message["operation"], tensors, message["set"], message["torch"])

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == "in"]

    @property
    def output(self) -> Tensor:
        written = [tensor for tensor in self.tensors if tensor.role != "in"]
        if [tensor.role for tensor in written] != ["out"]:
            raise Refusal("peers take kernels with one Out tensor and no InOut tensor")
        return written[0]

    @property
    def eps(self) -> float:
        return float(self.settings.get("eps", "1e-5"))

    def recipe(self, peer: str, recipes: Mapping[str, Recipe]) -> Recipe:
        if self.operation not in recipes:
            known = ", ".join(sorted(recipes))
            raise Refusal(f"{peer} has no spelling of `{self.operation}`; it has {known}")
        return recipes[self.operation]

    def require_f32(self, peer: str) -> None:
        if any(tensor.dtype != "f32" for tensor in self.tensors):
            raise Refusal(f"the spellings for {peer} take f32 tensors only")

"""Gives a segment's intermediate values their memory. A buffer serves again once its value is dead."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from torch.fx import Node

from . import nodes
from .layout import Place, Size, typical
from .segments import Segment, Step


class Buffer(NamedTuple):
    dtype: Any
    # It is as long as the greatest of these.
    extents: set[Size]

    @property
    def typical(self) -> int:
        return max(map(typical, self.extents))


def owners(step: Step) -> list[Node]:
    return [each.owner for each in step.arguments.values() if isinstance(each, Place)]


def plan(segment: Segment) -> tuple[list[Buffer], dict[Node, int]]:
    """The buffers, and which one each intermediate value has."""
    last_use = {owner: step.result for step in segment.steps for owner in owners(step)}
    dying: dict[Node, list[Node]] = defaultdict(list)
    for owner, user in last_use.items():
        dying[user].append(owner)
    buffers: list[Buffer] = []
    homes: dict[Node, int] = {}
    free: list[int] = []
    outputs = set(segment.outputs)
    for step in segment.steps:
        if step.result not in outputs:
            place = nodes.place(step.result)
            fitting = [at for at in free if buffers[at].dtype == place.dtype]
            # The smallest that is large enough, or else the one that has to grow least.
            spare = {at: buffers[at].typical - typical(place.extent) for at in fitting}
            home = min(
                fitting, key=lambda at: (spare[at] < 0, abs(spare[at])), default=len(buffers)
            )
            if fitting:
                free.remove(home)
            else:
                buffers.append(Buffer(place.dtype, set()))
            buffers[home].extents.add(place.extent)
            homes[step.result] = home
        free += [homes[owner] for owner in dying[step.result] if owner in homes]
    return buffers, homes

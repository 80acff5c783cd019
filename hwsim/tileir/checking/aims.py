"""Sizes and parameters that two pipelines are tried at on purpose, since chance would seldom give them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from hwsim.tileir.checking.landmarks import Landmarks, Turn
from hwsim.tileir.ir.program import Field

Aim = Mapping[str, float]
"""Values for some free variables, such as out.extent.0."""

_MOST_ELEMENTS = 1 << 18
_LARGEST_PARAMETER = 1 << 12
"""Of those that a loop or an allocation depends on."""
_ROOM = 512
"""Elements of an output."""
_FAR_MIN = 300


def around_turns(landmarks: Landmarks, pinned: Collection[str]) -> list[Aim]:
    """At the constants of each condition, and then just above and below them."""
    aims: list[Aim] = []
    for step in (0, 1, -1):
        for turn in landmarks.turns:
            aim = {name: constant + step for name, constant in _open_constants(turn, pinned).items()}
            if aim and aim not in aims and not is_too_large(turn, landmarks, pinned):
                aims.append(aim)
    return aims


def is_too_large(turn: Turn, landmarks: Landmarks, pinned: Collection[str]) -> bool:
    sizes: dict[str, float] = defaultdict(lambda: 1)
    for name, constant in _open_constants(turn, pinned).items():
        if field := Field.named(name):
            sizes[f"{field.buffer}.{field.kind}"] *= max(1, abs(constant))
        elif name in landmarks.structural and abs(constant) > _LARGEST_PARAMETER:
            return True
    return max(sizes.values(), default=0) > _MOST_ELEMENTS


def roomy(ranks: Mapping[str, int], landmarks: Landmarks) -> Aim:
    """Outputs, of these `ranks`, with enough elements for rare values to meet."""
    aim = {}
    for name, rank in ranks.items():
        sides = min(rank, 2)
        for number in range(sides):
            extent = str(Field(name, "extent", number))
            tile = landmarks.tile(extent)
            aim[extent] = tile * math.ceil(_ROOM ** (1 / sides) / tile)
    return aim


def far(ranks: Mapping[str, int], landmarks: Landmarks) -> Aim:
    """One tile of each output, at coordinates that a byte cannot hold."""
    aim = {}
    for name, rank in ranks.items():
        for number in range(min(rank, 2)):
            extent = str(Field(name, "extent", number))
            aim[extent] = landmarks.tile(extent)
            aim[str(Field(name, "min", number))] = _FAR_MIN
    return aim


def _open_constants(turn: Turn, pinned: Collection[str]) -> dict[str, float]:
    """Any setup is likely to have a min, an extent or a stride of 0 or 1, if the pipeline allows that."""
    return {
        name: constant
        for name, constant in turn.constants.items()
        if name not in pinned and math.isfinite(constant) and (abs(constant) > 1 or Field.named(name) is None)
    }

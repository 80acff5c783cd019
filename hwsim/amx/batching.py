"""A `TileUnit` that is quicker on long programs.

Calling a rule costs far more than one tile's arithmetic. So like multiplies into one tile wait until that tile is next
used, and then go to the rule together, joined along K. The rule still rounds after each instruction's share.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.amx.config import TileConfig
from hwsim.amx.rows import Rows
from hwsim.amx.unit import Form, TileUnit
from hwsim.isa.intel import ROW_BYTES
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, ArrayLike

_MOST_WAITING = 16


class _Waiting(NamedTuple):
    form: Form
    a: list[Array]
    b: list[Array]


class BatchingUnit(TileUnit):
    """Faults come at once, but `data` lags behind. Read a tile with `tile` or `tilestored`."""

    def __init__(self, *, generation: str, engine: str = "auto") -> None:
        super().__init__(generation=generation, engine=engine)
        self._waiting: dict[int, _Waiting] = {}

    def ldtilecfg(self, config: TileConfig | bytes | ArrayLike) -> None:
        super().ldtilecfg(config)
        self._waiting.clear()

    def tilezero(self, tile: int) -> None:
        super().tilezero(tile)
        self._waiting.pop(tile, None)

    def tileloadd(self, tile: int, memory: Memory | Rows | ArrayLike, offset: int = 0, stride: int = ROW_BYTES) -> None:
        self._settle(tile)  # the rows before start_row stay
        super().tileloadd(tile, memory, offset, stride)

    tileloaddt1 = tileloadd

    def _bytes_of(self, tile: int) -> Array:
        self._settle(tile)
        return super()._bytes_of(tile)

    def _accumulate(self, c: int, form: Form, a: Array, b: Array) -> None:
        waiting = self._waiting.get(c)
        if waiting is None or waiting.form is not form or len(waiting.a) == _MOST_WAITING:
            self._settle(c)
            waiting = self._waiting[c] = _Waiting(form, [], [])
        waiting.a.append(a)
        waiting.b.append(b)

    def _settle(self, tile: int) -> None:
        if waiting := self._waiting.pop(tile, None):
            super()._accumulate(tile, waiting.form, np.hstack(waiting.a), np.vstack(waiting.b))

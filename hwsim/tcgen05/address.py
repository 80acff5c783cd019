"""The geometry of tensor memory, and addresses in it.

Each CTA has 128 *lanes* of 512 *columns* of 32-bit *cells*. A warp reaches only its own *quarter* of the lanes:

                   column 0   1   2  ...  511
    lanes 0-31        |   warps 0, 4, 8 ...   |      an address is  lane << 16 | column
    lanes 32-63       |   warps 1, 5, 9 ...   |
    lanes 64-95       |   warps 2, 6 ...      |
    lanes 96-127      |   warps 3, 7 ...      |
"""

from __future__ import annotations

from hwsim.errors import check_int

LANES, COLUMNS, QUARTER = 128, 512, 32
LANE_SHIFT = 16


class Address(int):
    """The 32 bits that PTX uses. Adding a number moves it by that many columns."""

    @classmethod
    def of(cls, lane: int = 0, column: int = 0) -> Address:
        return cls(check_int("lane", lane, 0, LANES - 1) << LANE_SHIFT | check_int("column", column, 0, COLUMNS - 1))

    @property
    def lane(self) -> int:
        return self >> LANE_SHIFT

    @property
    def column(self) -> int:
        return self & (1 << LANE_SHIFT) - 1

    def __add__(self, other: int) -> Address:
        return Address((int(self) + check_int("An address's offset", other)) % 2**32)

    def __repr__(self) -> str:
        return f"{int(self):#x} (lane {self.lane}, column {self.column})"

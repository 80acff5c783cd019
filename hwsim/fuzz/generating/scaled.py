"""Dots with block scales. Their operands come straight from memory, so they need no other tile."""

from __future__ import annotations

from hwsim.fuzz import language as tiles
from hwsim.fuzz.dialect import Feature
from hwsim.fuzz.generating import places
from hwsim.fuzz.generating.draft import Draft
from hwsim.fuzz.language import Shape, Tile
from hwsim.numerics.formats import BF16, E2M1, E4M3, E5M2, F16, INTEGERS, Format

_U8 = INTEGERS["u8"]
_UNIT_SCALE = 127
_LARGEST_SCALED = 24  # fp4's 6, or a 3 of another type, times its largest scale
SCALED_SUM = 256 * _LARGEST_SCALED**2
"""The most that a scaled dot adds to its accumulator."""


def scaled_dot(draft: Draft, c: Tile) -> Tile:
    """`c` plus a product of at most `SCALED_SUM`."""
    (m, n), dice = c.shape, draft.dice
    k, windows = dice.pick((64, 128, 128, 256) if max(m, n) <= 64 else (64, 128)), dice.pick((0, 0, 100))
    narrow = [each for each in (E2M1, E4M3, E5M2) if each is E2M1 or each in draft.dialect.dtypes]
    wide = [each for each in (BF16, F16) if each in draft.dialect.dtypes]
    formats = dice.shuffled([dice.pick(narrow), dice.pick([*narrow, *narrow, *wide])])

    def loaded(shape: Shape, dtype: Format, span: places.Span, share: int) -> Tile:
        is_window = places.wants_window(draft, shape, dtype, share)
        place = places.anywhere(draft, "x", shape, dtype, span, is_window=is_window)
        return tiles.Load(place, span[0] if span and isinstance(place, tiles.Pointers) and place.mask else 0)

    def operand(format: Format, rows: int, is_b: bool) -> tuple[Tile, Tile | None]:
        dtype, depth, span = (_U8, k // 2, None) if format is E2M1 else (format, k, (-3, 3))
        if is_b and (not draft.has(Feature.TRANSPOSES) or dice.chance(50)):
            numbers = loaded((depth, rows), dtype, span, windows)
        else:
            numbers = loaded((rows, depth), dtype, span, windows)
            numbers = tiles.Transpose(numbers, (1, 0)) if is_b else numbers
        # fp4 has halves, so its scales are at least 2.
        powers = (_UNIT_SCALE + 1, _UNIT_SCALE + 2) if format is E2M1 else (_UNIT_SCALE, _UNIT_SCALE + 3)
        return numbers, None if format.bits == 16 else loaded((rows, k // tiles.SCALE_BLOCK), _U8, powers, 0)

    return tiles.ScaledDot(*operand(formats[0], m, False), *operand(formats[1], n, True), c)

"""Which bits of a lane-wise result are undefined, where that is fewer than all that an undefined input could spoil."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import Operation, dtype_of, element_of
from hwsim.numerics.packing import unpack_codes
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.link.program import Source
from hwsim.ptx.machine.threads import Threads

Spread = Callable[[CheckedWave, Threads, list[Array]], list[Array]]

_MOVING_BITS = ("mov", "selp", "and", "or", "prmt", "bfe", "bfi", "shl", "shr", "shf")


def spread_of(
    operation: Operation, evaluate: Callable[..., tuple[Array, ...]], sources: Sequence[Source]
) -> Spread | None:
    form = operation.form
    is_integer_cvt = form.mnemonic == "cvt" and all(type[0] in "us" for type in form.types) and "sat" not in form
    if form.mnemonic in _MOVING_BITS or is_integer_cvt:
        return _by_trying(operation, evaluate, sources)
    is_packed_cvt = form.mnemonic == "cvt" and form.types[0].endswith("x2") and "rs" not in form
    if operation.per_element or (is_packed_cvt and operation.results[0] >= 16):
        return _by_elements(operation)
    return None


def _by_trying(operation: Operation, evaluate: Callable[..., tuple[Array, ...]], sources: Sequence[Source]) -> Spread:
    """An instruction that only moves bits is run with the undefined ones clear and set. What differs is undefined."""
    mnemonic = operation.form.mnemonic
    choosers = {"selp": [2], "prmt": [2], "bfe": [1, 2], "bfi": [2, 3], "shl": [1], "shr": [1], "shf": [2]}

    def spread(wave: CheckedWave, threads: Threads, masks: list[Array]) -> list[Array]:
        masks = [mask.astype(dtype_of(bits)) for mask, bits in zip(masks, operation.operands, strict=True)]
        pairs = [(wave.read(source, threads), mask) for source, mask in zip(sources, masks, strict=True)]
        differs = evaluate(*(x & ~mask for x, mask in pairs))[0] ^ evaluate(*(x | mask for x, mask in pairs))[0]
        for index in choosers.get(mnemonic, ()):  # the two choices that were tried may hold the same bits
            differs = np.where(masks[index], ~np.zeros_like(differs), differs)
        return [differs]

    return spread


def _by_elements(operation: Operation) -> Spread:
    """Each element of a packed result comes from the same one of each packed operand, or in a cvt from one f32."""
    count = element_of(operation.form.types[0])[1]
    element = dtype_of(operation.results[0] // count)
    scalars = 2 if operation.form.mnemonic == "cvt" and operation.form.types[-1] == "f32" else 0

    def spread(wave: CheckedWave, threads: Threads, masks: list[Array]) -> list[Array]:
        masks = [mask.astype(dtype_of(bits)) for mask, bits in zip(masks, operation.operands, strict=True)]
        is_spoilt = np.stack([masks[1], masks[0]], axis=1) != 0 if scalars else np.zeros((threads.count, count), bool)
        for mask in masks[scalars:]:
            is_spoilt |= unpack_codes(mask[:, None], 8 * mask.itemsize // count) != 0
        return [np.where(is_spoilt, ~element.type(0), element.type(0)).view(dtype_of(operation.results[0])).ravel()]

    return spread

"""Several narrow codes in one word, the first in the lowest bits, as registers and memory hold them."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.numerics.arrays import Array


def pack_codes(codes: Array, bits: int, word: Any = np.uint32) -> Array:
    """Pack `bits`-wide codes along the last axis, whose length must fill whole words."""
    word = np.dtype(word)
    per_word = 8 * word.itemsize // bits
    groups = codes.astype(word).reshape(*codes.shape[:-1], codes.shape[-1] // per_word, per_word)
    packed: Array = np.bitwise_or.reduce(groups << np.arange(0, per_word * bits, bits, dtype=word), axis=-1)
    return packed


def unpack_codes(words: Array, bits: int) -> Array:
    """The `bits`-wide codes in each word, along the last axis."""
    per_word = 8 * words.itemsize // bits
    shifted = words[..., None] >> np.arange(0, per_word * bits, bits, dtype=words.dtype)
    codes: Array = (shifted & ((1 << bits) - 1)).astype(f"uint{max(8, bits)}")
    return codes.reshape(*words.shape[:-1], words.shape[-1] * per_word)

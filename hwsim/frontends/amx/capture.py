"""Saving each multiply as an .npz with a, b, c and d, which `explain` and `diagnose` take."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from hwsim.amx.unit import Product
from hwsim.errors import LintWarning, warn
from hwsim.files import check_writable_folder
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import BF16

MOST_MULTIPLIES = 10_000


class Capture:
    """A file's number goes on from those of the files that are there."""

    def __init__(self, folder: Path) -> None:
        check_writable_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        numbers = (re.fullmatch(r"(\d{1,9})-\w+\.npz", path.name) for path in folder.iterdir())
        self._last_before = max((int(number[1]) for number in numbers if number), default=0)
        self._count = 0

    def save(self, mnemonic: str, product: Product) -> None:
        self._count += 1
        if self._count > MOST_MULTIPLIES:
            warn(LintWarning, f"Only the first {MOST_MULTIPLIES:,} multiplies are captured. Use smaller sizes.")
            return
        a, b, c, d = map(_for_numpy, product)
        np.savez(self._folder / f"{self._last_before + self._count:05}-{mnemonic.lower()}.npz", a=a, b=b, c=c, d=d)


def _for_numpy(matrix: BitArray) -> Array:
    """NumPy's files have no bf16, so that stays as bits."""
    return matrix.codes if matrix.format is BF16 else matrix.to_numpy()

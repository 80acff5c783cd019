"""How often `diagnose` is sure of a cause, when the kernel's mistake is none that it knows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import hwsim
from benchmarks.measure import Ratio
from hwsim.numerics.arrays import Array
from hwsim.testing import Diagnosis, diagnose

_ROUNDS = 20
_MACHINES = (
    ("sm_90", "f16"),
    ("sm_90", "bf16"),
    ("sm_90", "e4m3"),
    ("sm_90", "s8"),
    ("sm_80", "bf16"),
    ("sm_70", "f16"),
    ("amx", "bf16"),
    ("amx", "s8"),
)


class Product:
    """A random problem, and ways to spoil it."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.arch, self.type = self.pick(_MACHINES)
        self.m, self.n, self.k = self.pick((1, 13, 16, 64, 128)), self.pick((1, 8, 24, 64)), self.pick((32, 72, 128))
        self.a, self.b = self.random((self.m, self.k)), self.random((self.k, self.n))
        self.d = self.of(self.a, self.b)
        self.rows, self.cols = np.ogrid[: self.m, : self.n]

    def pick(self, options: tuple[Any, ...]) -> Any:
        return options[self.rng.integers(len(options))]

    def random(self, shape: tuple[int, ...]) -> Array:
        return hwsim.convert(self.rng.standard_normal(shape) * (40 if self.type == "s8" else 1), self.type)

    def of(self, a: Array, b: Array, c: Array | None = None) -> Array:
        return hwsim.matmul(a.astype(self.a.dtype), b.astype(self.b.dtype), c, self.arch)

    def noise(self, *shape: int) -> Array:
        """About as large as the outputs."""
        return np.asarray(self.rng.standard_normal(shape) * np.abs(self.d).mean()).astype(self.d.dtype)

    def few(self, matrix: Array) -> Array:
        """Marks about one element in fifty, and at least one."""
        draws = self.rng.random(matrix.shape)
        return np.asarray(draws <= max(0.02, draws.min()))

    def nudged(self, steps: Array) -> Array:
        return np.asarray(self.d.view(np.int32) + steps.astype(np.int32)).view(self.d.dtype)

    def shuffled_k(self) -> Array:
        return self.a[:, self.rng.permutation(self.k)]


MISTAKES: dict[str, Callable[[Product], Array]] = {
    "a wrong alpha": lambda x: x.d * x.pick((0.5, 3, -1, 0.125)),
    "a scale for each row": lambda x: x.d * x.rng.uniform(0.5, 2, (x.m, 1)),
    "a bias for each column": lambda x: x.d + x.noise(x.n),
    "an addend that was not declared": lambda x: x.of(x.a, x.b, x.noise(x.m, x.n)),
    "a ReLU": lambda x: np.maximum(x.d, 0),
    "a clamp from above": lambda x: np.minimum(x.d, np.median(x.d)),
    "an absolute value": lambda x: np.abs(x.d),
    "a causal mask of zeros": lambda x: np.where(x.cols > x.rows, 0, x.d),
    "a causal mask of a large number": lambda x: np.where(x.cols > x.rows, -1e9, x.d),
    "dropout": lambda x: np.where(x.rng.random(x.d.shape) < 0.3, 0, x.d),
    "a running sum along the row": lambda x: x.d.cumsum(axis=1),
    "two warps add into one row": lambda x: x.d + x.d[::-1] * 2,
    "the sum is cut to a multiple of 3": lambda x: x.d // 3 * 3,
    "one unit off in a few outputs": lambda x: x.nudged(x.few(x.d)),
    "a few units off everywhere": lambda x: x.nudged(x.rng.integers(-3, 4, x.d.shape)),
    "a flipped high bit in a few outputs": lambda x: x.nudged(x.few(x.d) * 2**21),
    "noise": lambda x: x.noise(x.m, x.n),
    "noise in one corner": lambda x: np.where((x.rows < 8) & (x.cols < 8), x.noise(x.m, x.n), x.d),
    "one value everywhere": lambda x: np.full_like(x.d, x.d[0, 0] + 1),
    "A is all zeros": lambda x: x.of(np.zeros_like(x.a), x.b),
    "A is another matrix": lambda x: x.of(x.random(x.a.shape), x.b),
    "a race spoils a few elements of A": lambda x: x.of(np.where(x.few(x.a), x.random(x.a.shape), x.a), x.b),
    "a few elements of B are zero": lambda x: x.of(x.a, np.where(x.few(x.b), 0, x.b)),
    "A's K is shuffled": lambda x: x.of(x.shuffled_k(), x.b),
    "A's K is reversed": lambda x: x.of(x.a[:, ::-1], x.b),
    "every third k is skipped": lambda x: x.of(np.where(np.arange(x.k) % 3, x.a, 0), x.b),
    "the last three k are skipped": lambda x: x.of(x.a[:, :-3], x.b[:-3]),
    "only A's lower triangle is read": lambda x: x.of(np.tril(x.a.astype(float)), x.b),
    "A loses its signs": lambda x: x.of(np.abs(x.a), x.b),
    "A loses its lowest bit": lambda x: x.of((x.a.view(f"i{x.a.itemsize}") & -2).view(x.a.dtype), x.b),
    "B's zero point is forgotten": lambda x: x.of(x.a, np.clip(x.b.astype(float) + 1, -127, 127)),
    "garbage beyond the valid K": lambda x: x.of(
        np.hstack([x.a, x.random((x.m, 5))]), np.vstack([x.b, x.random((5, x.n))])
    ),
    "two known mistakes at once": lambda x: x.of(np.roll(x.a, 3, axis=1)[:, 16:], x.b[16:])[::-1],
}


def planted(seed: int) -> tuple[str, Diagnosis]:
    """The name of the mistake that this seed plants, and what `diagnose` makes of it."""
    name, product = list(MISTAKES)[seed % len(MISTAKES)], Product(seed)
    actual = np.asarray(MISTAKES[name](product)).astype(product.d.dtype)
    return name, diagnose(product.a, product.b, actual, arch=product.arch)


def false_findings() -> Iterator[Ratio]:
    """Every `found` counts as wrong. A mistake that happens to change no bit does not count at all."""
    with warnings.catch_warnings(action="ignore", category=hwsim.AssumedWarning):
        verdicts = [planted(seed)[1].verdict for seed in range(_ROUNDS * len(MISTAKES))]
    found, spoiled = verdicts.count("found"), len(verdicts) - verdicts.count("correct")
    detail = f"{found} of {spoiled}, and {verdicts.count('guess')} guesses"
    yield Ratio("Percent `found`, of mistakes that `diagnose` does not know", 100 * found / spoiled, 1, detail=detail)

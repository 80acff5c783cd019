"""Tries each trick that takes an f32 on all 2^32 inputs: `make exhaustive`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.tricks import CATALOGUE, Trick

_CHUNK = 1 << 15


def within(codes: Array, ranges: Iterable[range]) -> Array:
    inside = np.zeros(codes.shape, bool)
    for run in ranges:
        inside |= (codes >= run[0]) & (codes <= run[-1])
    return inside


def count_surprises(trick: Trick, *registers: Array) -> int:
    """Results within the domain that are wrong but not listed as failures, or listed but right."""
    codes = trick.sources(*registers).view(trick.source.code_dtype)
    listed = within(codes, (run for failure in trick.failures for run in failure.codes))
    certain = within(codes, (run for failure in trick.failures if failure.always for run in failure.codes))
    surprises = np.where(trick.wrong(*registers), ~listed, certain)
    return int(np.count_nonzero(surprises & within(codes, trick.domain) if trick.domain else surprises))


def _try_every_input(name: str) -> tuple[int, int]:
    trick, offsets = CATALOGUE[name], np.arange(_CHUNK, dtype=np.uint32)
    tried = surprises = 0
    for run in trick.domain or (range(1 << 32),):
        for start in run[::_CHUNK]:
            codes = offsets[: run.stop - start] + start
            others = [codes * np.uint32(0x9E3779B1) >> 7] * (len(trick.inputs) - 1)  # a scramble, for a second register
            tried, surprises = tried + len(codes), surprises + count_surprises(trick, codes, *others)
    return tried, surprises


if __name__ == "__main__":
    names, failed = [name for name, trick in CATALOGUE.items() if trick.source.bits == 32], False
    with ProcessPoolExecutor() as pool:
        for name, (tried, surprises) in zip(names, pool.map(_try_every_input, names), strict=True):
            print(f"{name}: {tried:,} inputs, {surprises} not as the catalogue says", flush=True)
            failed |= surprises > 0
    sys.exit(failed)

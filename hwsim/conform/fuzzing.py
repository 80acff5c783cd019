"""Seeded campaigns of the model against a device, which shrink what they find."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from hwsim.conform.devices import Device
from hwsim.conform.failing import smallest_product
from hwsim.conform.job import Job
from hwsim.conform.probes import amx, descriptors, multiplies
from hwsim.conform.recording import Recording
from hwsim.conform.replaying import compare
from hwsim.errors import InvalidInput, check_int
from hwsim.isa import Instruction, instruction
from hwsim.numerics.arrays import Array, codes_of

_BATCH = 32
_ONE_AT_A_TIME = threading.Lock()  # a device's pipe carries one job


@dataclass(frozen=True)
class Trial:
    """`recording` is the shrunk mismatch, if there was one."""

    number: int
    cases: int
    note: str = ""
    recording: Recording | None = None


def fuzz(
    device: Callable[[], Device],
    seed: int = 0,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    executor: Executor | None = None,
) -> Iterator[Trial]:
    """Hold the NumPy engine against the device that `device()` opens. Without a limit, it never ends.

    Trial n depends only on `seed` and n, so an executor changes nothing but the time. Each worker opens its own device.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(f"executor is {executor!r:.80}. Pass one such as concurrent.futures.ProcessPoolExecutor().")
    run, deadline = partial(_trial, device, check_int("seed", seed, 0)), time.monotonic() + (seconds or 0)
    numbers = itertools.count() if trials is None else iter(range(check_int("trials", trials, 1)))
    while batch := list(itertools.islice(numbers, _BATCH if executor else 1)):
        futures = [executor.submit(run, number) for number in batch] if executor else []
        try:
            yield from (future.result() for future in futures) if executor else map(run, batch)
        finally:
            for future in futures:
                future.cancel()
        if seconds is not None and time.monotonic() > deadline:
            return


@cache
def _opened(device: Callable[[], Device]) -> Device:
    return device()


def _trial(opener: Callable[[], Device], seed: int, number: int) -> Trial:
    rng = np.random.default_rng([seed, number])
    with _ONE_AT_A_TIME:
        device = _opened(opener)
    arch, case_seed = device.origin.arch, int(rng.integers(2**32))

    def recorded(job: Job) -> Recording:
        with _ONE_AT_A_TIME:
            return Recording(f"fuzz-{seed}-{number}", device.origin, job, device.run(job))

    def fails(job: Job) -> bool:
        return compare(recorded(job), "numpy").mismatches > 0

    if arch == "x86":
        raise InvalidInput("x86's vector instructions are not fuzzed. Record them, or pass a GPU or amx.")
    if arch == "amx":
        job = amx.multiplying(str(rng.choice(amx.FIRST_GENERATION)), case_seed).job
    elif arch == "sm_90" and rng.random() < 0.25:
        job = descriptors.reading(str(rng.choice(descriptors.KINDS)), bool(rng.integers(2)), case_seed).job
    else:
        forms = multiplies.dense_opcodes(arch)
        op = instruction(forms[rng.integers(len(forms))], arch)
        job = multiplies.multiplying(op, multiplies.hard_operands(op, case_seed, 1)).job
    first = recorded(job)
    if not (result := compare(first, "numpy")).mismatches:
        return Trial(number, result.cases)
    if first.outcome.ending == "ok":
        smaller = _one_product(first, op, fails) if "mma" in job.about["family"] else _one_case(job, fails)
        if compare(again := recorded(smaller), "numpy").mismatches:
            first = again
    return Trial(number, result.cases, compare(first, "numpy").note, first)


def _one_case(job: Job, fails: Callable[[Job], bool]) -> Job:
    """One descriptor, or one AMX multiply."""
    per_case = ("config", "page") if job.about["family"] == "amx" else ("descriptors", "scale_d", "d")
    for case in range(len(job.arrays[per_case[0]])):
        single = replace(
            job, arrays=job.arrays | {name: job.arrays[name][case : case + 1] for name in per_case}, grid=[1]
        )
        if fails(single):
            return amx.shrunk(single, fails) if job.about["family"] == "amx" else single
    return job


def _one_product(recording: Recording, op: Instruction, fails: Callable[[Job], bool]) -> Job:
    """Everything but one dot product is zeroed, and then as many of its terms as can be."""
    job, ours = recording.job, recording.job.simulate(op.arch, "numpy").outputs
    got, wanted = (codes_of(x["d"]) for x in (recording.outcome.outputs, ours))
    if not (wrong := np.argwhere(got != wanted)).size:
        return job
    place, index, _ = smallest_product(job, op.arch, wrong, got, wanted)
    operands, (*product, row, col) = multiplies.logical_operands(job, op, index[0]), place

    def keeping(terms: set[int]) -> Job:
        """Term -1 is c."""
        ks = sorted(terms - {-1})
        kept: list[Array] = [np.zeros_like(operand) for operand in operands]
        parts: list[Any] = [(*product, row, ks), (*product, ks, col), place][: 2 + (-1 in terms)]
        for target, source, part in zip(kept, operands, parts, strict=False):
            target[part] = source[part]
        return multiplies.multiplying(op, [operand[None] for operand in kept]).job

    terms = set(range(-1, op.k))
    for term in sorted(terms):
        if fails(keeping(terms - {term})):
            terms.remove(term)
    return keeping(terms)

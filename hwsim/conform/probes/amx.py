"""AMX: every multiply on hard operands, loads and stores, and what faults."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hwsim.accumulate.two_chains import nan_behaviour
from hwsim.amx import TileConfig, vnni_pack
from hwsim.conform.amx_program import PAGE, c_source
from hwsim.conform.job import Job
from hwsim.conform.probes.writing import Built, Probe, seed_of
from hwsim.gemm import matmul
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FORMATS
from hwsim.testing.operands import hard_problem

_INTEGER = {f"tdpb{a}{b}d": (f"{a}8", f"{b}8", "s32") for a in "su" for b in "su"}
_TYPES = {**_INTEGER, "tdpbf16ps": ("bf16", "bf16", "f32"), "tdpbf8ps": ("e5m2", "e5m2", "f32")}
_TYPES |= dict.fromkeys(("tdpfp16ps", "tcmmrlfp16ps", "tcmmimfp16ps"), ("f16", "f16", "f32"))
FIRST_GENERATION = (*_INTEGER, "tdpbf16ps")
_TILE = 1024

# a, b and c of dot products that tell one order, flush rule or choice of NaN from another.
_TELLING = {
    "tdpbf16ps": """
        4B80 3F80 CB80 3F80/3F80 3F80 3F80 3F80/0; 8000 8000/3F80 3F80/80000000; 8080 8080/3F00 3F00/80000000;
        0100 0 0080 0/3F80 0 BF40 0/0; FF00 0 7F00 0/3F80 0 4000 0/0; 0080 0 0080 0/3F00 0 3F00 0/0;
        0080 0 0080 0/3F80 0 B380 0/0; 0080 0 0080 0/3F80 0 B300 0/0; 0040/7E80/0; 0080/3F80/00400000; 7F80/0001/0;
        7FC1/7FC2/0; 7FC1 0 7FC2 0/3F80 3F80 3F80 3F80/0; 7FC1 7FC2/3F80 3F80/0; 7FC1/3F80/7FC30000;
        7FC1 0 7F80/3F80/0""",
    "tdpfp16ps": "6C00 0 3C00 0 3C00/6C00 0 3C00 0 3C00/0",
    "tcmmrlfp16ps": "0 7E01/0 3C00/0",
    "tdpbf8ps": "6C 3C EC 00/6C 3C 6C 00/0",
}


def probes() -> Iterator[Probe]:
    for name in _TYPES:
        yield Probe(f"amx-{name}", partial(multiplying, name, seed_of(name)))
    for name in _TELLING:
        yield Probe(f"amx-{name}-telling", partial(_telling, name), is_open=True)
    there_and_back: list[list[Any]] = [["tileloadd", 0, 1000, -24], ["tilestored", 0, 2048, 80], ["sttilecfg"]]
    yield Probe("amx-load-store", partial(_on_random_state, there_and_back))
    yield Probe("amx-configuration", partial(_on_random_state, [["sttilecfg"]]))
    yield Probe("amx-tilezero", partial(_on_random_state, [["tilezero", 0], ["sttilecfg"]]))
    yield Probe("amx-shapes", partial(_on_random_state, [["tdpbssd", 0, 1, 2], ["sttilecfg"]]))
    yield Probe("amx-same-tile-twice", partial(_on_random_state, [["tdpbssd", 0, 1, 1]]))
    crossing = [["tileloadd", 0, 0, 64], ["tilestored", 0, PAGE - 160, 64]]
    yield Probe("amx-fault-in-a-row", partial(_on_random_state, crossing))


def _job(steps: list[list[Any]], configs: list[TileConfig], pages: Array, **about: Any) -> Job:
    steps, images = [["ldtilecfg"], *steps], np.array([list(config.encode()) for config in configs], np.uint8)
    outputs = ["signal", "config", "page"]
    return Job(c_source(steps), {"config": images, "page": pages}, steps, outputs, about={"family": "amx", **about})


def _products(name: str, problems: list[tuple[Array, Array, Array]]) -> Built:
    """The page holds C, A, B and then D."""
    pages, configs = np.zeros((len(problems), 4, 16, 64), np.uint8), []
    for page, (a, b, c) in zip(pages, problems, strict=True):
        tiles = [np.ascontiguousarray(x).view(np.uint8) for x in (c, a, vnni_pack(b))]
        configs.append(TileConfig(*zip(*(tile.shape for tile in tiles), strict=True)))
        for place, tile in zip(page, tiles, strict=False):
            place[: len(tile), : tile.shape[1]] = tile
    steps: list[list[Any]] = [["tileloadd", i, _TILE * i, 64] for i in range(3)]
    inputs = "int8" if name in _INTEGER else "complex" if name.startswith("tcmm") else _TYPES[name][0]
    behaviours = [f"arithmetic/amx/tile/{inputs}/{_TYPES[name][2]}"]
    if inputs != "e5m2" and any(np.isnan(a.astype(np.float32)).any() for a, _, _ in problems):
        behaviours.append(nan_behaviour(FORMATS[_TYPES[name][0]]))
    job = _job(
        [*steps, [name, 0, 1, 2], ["tilestored", 0, 3 * _TILE, 64]],
        configs,
        pages.reshape(-1, PAGE),
        behaviours=behaviours,
    )

    def expected() -> dict[str, Array]:
        after = pages.copy()
        for page, (a, b, c) in zip(after, problems, strict=True):
            page[3, : len(c), : 4 * c.shape[1]] = matmul(a, b, c, "amx").view(np.uint8)
        return {
            "signal": np.zeros(len(pages), np.uint8),
            "config": job.arrays["config"],
            "page": after.reshape(-1, PAGE),
        }

    return Built(job, None if inputs in ("complex", "e5m2") else expected)


def multiplying(name: str, seed: int) -> Built:
    a, b, c = (FORMATS[type] for type in _TYPES[name])
    shapes = [(16, 16, 16)] * 8 + np.random.default_rng(seed).integers(1, 17, (8, 3)).tolist()
    return _products(
        name, [hard_problem(seed + i, (a, b, c), m, n, k * 32 // a.bits) for i, (m, n, k) in enumerate(shapes)]
    )


def _telling(name: str) -> Built:
    format, problems = FORMATS[_TYPES[name][0]], []
    for case in _TELLING[name].split(";"):
        a, b, c = ([int(word, 16) for word in part.split()] for part in case.split("/"))
        left, right = (np.array((x + [0] * 8)[:8], format.code_dtype).view(format.dtype) for x in (a, b))
        problems.append((left[None], right[:, None], np.array([c], np.uint32).view(np.float32)))
    return _products(name, problems)


def _on_random_state(steps: list[list[Any]]) -> Built:
    """Half of the configurations are legal for a multiply. The others have one field changed at random."""
    rng, configs = np.random.default_rng(seed_of(str(steps))), []
    for case in range(96):
        m, n, k = rng.integers(1, 17, 3).tolist()
        image = bytearray(TileConfig([m, m, k], [4 * n, 4 * k, 4 * n]).encode())
        if case % 2:
            image[rng.choice([0, 1, 1, 5, 16, 16, 18, 20, 40, 48, 49, 50, 60])] = rng.choice([0, 1, 2, 6, 17, 65, 200])
        configs.append(TileConfig.decode(bytes(image)))
    configs += [TileConfig([4], [16], start_row=200), TileConfig(palette=0, reserved=((5, 1),)), TileConfig([4], [6])]
    pages = np.tile(rng.integers(0, 256, PAGE, np.uint8), (len(configs), 1))
    return Built(_job(steps, configs, pages, behaviours=["movement/amx"]))


def shrunk(job: Job, fails: Callable[[Job], bool]) -> Job:
    """Of one multiply, as many rows of A and C and columns of B and C zeroed as can be."""
    parts = [np.s_[:2, i] for i in range(16)] + [np.s_[0:3:2, :, 4 * i : 4 * i + 4] for i in range(16)]
    for part in parts:
        page = job.arrays["page"].reshape(4, 16, 64).copy()
        page[part] = 0
        if fails(smaller := replace(job, arrays=job.arrays | {"page": page.reshape(1, PAGE)})):
            job = smaller
    return job

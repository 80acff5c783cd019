"""ldmatrix, stmatrix, movmatrix, shuffles and the other instructions in which lanes meet."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim import warp
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of, vector
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array


def probes(chip: Chip) -> Iterator[Probe]:
    names = ["ldmatrix"] * (chip.number >= 75) + ["stmatrix"] * (chip.number >= 90)
    for name, count, trans in itertools.product(names, (1, 2, 4), (False, True)):
        yield Probe(f"{name}.x{count}{'.trans' * trans}", partial(_matrices, chip, name, count, trans))
    if chip.number >= 75:
        yield Probe("movmatrix", partial(_transpose, chip))
    for mode in ("up", "down", "bfly", "idx"):
        yield Probe(f"shfl.{mode}", partial(_shuffle, chip, mode))
    yield Probe("collectives", partial(_collectives, chip))


def _matrices(chip: Chip, name: str, count: int, trans: bool) -> Built:
    rows = 16 * np.random.default_rng(seed_of(name)).permutation(64)[:32, None].astype(np.uint32)
    memory, words = (
        np.arange(512, dtype=np.uint16),
        0x80008000 + 0x10001 * 2 * np.arange(32 * count, dtype=np.uint32) + 0x10000,
    )
    arrays: dict[str, Array] = {"memory": memory, "rows": rows, "words": words.reshape(32, count)}
    writer = Writer(chip.target, arrays)
    writer.copy("memory", to_shared=True)
    registers, address = writer.load("words"), f"[{writer.compute('add.u32', '%smem', *writer.load('rows'))}]"
    operands = (vector(registers), address)[:: 1 if name == "ldmatrix" else -1]
    writer.add(f"{name}.sync.aligned.m8n8.x{count}{'.trans' * trans}.shared.b16 {', '.join(operands)}")
    writer.store("words", registers)
    writer.copy("memory", to_shared=False)

    def expected() -> dict[str, Array]:
        if name == "ldmatrix":
            return {"words": warp.ldmatrix(memory, rows.ravel(), count, trans=trans)}
        warp.stmatrix(after := memory.copy(), rows.ravel(), arrays["words"], trans=trans)
        return {"memory": after}

    output = "words" if name == "ldmatrix" else "memory"
    return Built(writer.job([output], 1, 32, memory.nbytes, behaviours=[f"movement/{name}"]), expected)


def _transpose(chip: Chip) -> Built:
    words = np.arange(64, dtype=np.uint16).view(np.uint32)[:, None]
    writer = Writer(chip.target, {"words": words})
    writer.store("words", [writer.compute("movmatrix.sync.aligned.m8n8.trans.b16", *writer.load("words"))])
    return Built(
        writer.job(["words"], 1, 32, behaviours=["movement/movmatrix"]), lambda: {"words": warp.movmatrix(words)}
    )


def _shuffle(chip: Chip, mode: str) -> Built:
    """Every lane has its own b and c, with any bits."""
    choices = np.random.default_rng(seed_of(mode)).integers(0, 1 << 13, (16, 32, 2)).astype(np.uint32)
    writer = Writer(chip.target, {"choices": choices, "d": np.zeros_like(choices)})
    result, valid = writer.new(), writer.new(1)
    writer.add(f"shfl.sync.{mode}.b32 {result}|{valid}, %id, {', '.join(writer.load('choices'))}, -1")
    writer.store("d", [result, writer.compute("selp.u32", 1, 0, valid)])

    def expected() -> dict[str, Array]:
        results = (warp.shfl(mode, 32 * i + np.arange(32), *x.T, predicate=True) for i, x in enumerate(choices))
        return {"d": np.array([np.stack(pair, axis=1) for pair in results], np.uint32)}

    return Built(writer.job(["d"], 1, 512, behaviours=["movement/shfl"]), expected)


def _collectives(chip: Chip) -> Built:
    """Four warps stay whole, and the others split into two random teams. The values repeat so that lanes match."""
    rng = np.random.default_rng(seed_of("collectives"))
    team = rng.integers(0, 2**32, (16, 1), np.uint32)
    team[:4] = 2**32 - 1
    members = np.where(team >> np.arange(32, dtype=np.uint32) & 1, team, ~team)
    kinds = np.arange(16)[:, None] % 4 + 1
    values = rng.integers(0, 2**32, 4, np.uint32)[rng.integers(0, kinds, (16, 32))]
    lines = [f"vote.sync.{mode}.pred {{p}}, {{odd}}" for mode in ("all", "any", "uni")]
    lines += ["vote.sync.ballot.b32 {d}, !{odd}", "match.any.sync.b32 {d}, {a}", "match.all.sync.b32 {d}|{p}, {a}"]
    if chip.number >= 80:
        lines += [f"redux.sync.{mode}.{type} {{d}}, {{a}}" for mode in ("add", "min", "max") for type in ("u32", "s32")]
        lines += [f"redux.sync.{mode}.b32 {{d}}, {{a}}" for mode in ("and", "or", "xor")]
    if chip.number >= 90:
        lines.append("elect.sync {d}|{p}")
    arrays = {"given": np.stack([members, values], axis=2), "d": np.zeros((512, 2 * len(lines)), np.uint32)}
    writer, results = Writer(chip.target, arrays), []
    mask, a = writer.load("given")
    odd = writer.compute("setp.ne.u32", writer.compute("and.b32", a, 1), 0, bits=1)
    for line in lines:
        d, p = writer.compute("mov.u32", 0), writer.compute("setp.ne.u32", a, a, bits=1)
        writer.add(f"{line.format(d=d, p=p, a=a, odd=odd)}, {mask}")
        results += [d, writer.compute("selp.u32", 1, 0, p)]
    writer.store("d", results)
    return Built(writer.job(["d"], 1, 512, behaviours=["movement/collectives"]))

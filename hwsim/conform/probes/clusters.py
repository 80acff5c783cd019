"""A cluster of four CTAs: its addresses, and each way to write to another CTA's shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hwsim.conform.probes.writing import Built, Probe, Writer, vector
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array

_CTAS, _THREADS = 4, 64
_BYTES = 4 * _THREADS
_SOURCE, _BARRIER = _BYTES, 2 * _BYTES  # offsets in shared memory, after the words that are read back
_SYNC = ("barrier.cluster.arrive", "barrier.cluster.wait")
_COMPLETING = "mbarrier::complete_tx::bytes"
_IDS = np.arange(_CTAS * _THREADS, dtype=np.uint32).reshape(_CTAS, _THREADS)


def probes(chip: Chip) -> Iterator[Probe]:
    yield Probe("cluster-addresses", partial(_addresses, chip))
    for way in ("st", "red", "st.async", "red.async", "bulk"):
        yield Probe(f"cluster-{way}", partial(_to_the_next, chip, way))
    for mask in (0b1111, 0b0101, 0b1010):
        yield Probe(f"multicast-{mask:04b}", partial(_multicast, chip, mask))


def _built(writer: Writer, expected: Array, behaviour: str) -> Built:
    job = writer.job(["d"], _CTAS, _THREADS, _BARRIER + 8, behaviours=[f"movement/{behaviour}"])
    return Built(replace(job, cluster=[_CTAS, 1, 1]), lambda: {"d": expected.astype(np.uint32)})


def _addresses(chip: Chip) -> Built:
    """Each thread's own rank and address, the address of the same byte in rank t % 4, and the rank in that."""
    writer = Writer(chip.target, {"d": np.zeros((_CTAS, _THREADS, 4), np.uint32)})
    mapped = writer.compute("mapa.shared::cluster.u32", "%smem", writer.compute("and.b32", "%thread", _CTAS - 1))
    rank = writer.compute("getctarank.shared::cluster.u32", mapped)
    writer.store("d", [writer.compute("mov.u32", "%cluster_ctarank"), "%smem", mapped, rank])
    own, other = _IDS // _THREADS, _IDS % _CTAS
    return _built(writer, np.stack([own, own << 24 | 0x400, other << 24 | 0x400, other], axis=2), "cluster")


def _exchanging(writer: Writer, send: Callable[[str, str], None], awaited_bytes: object) -> None:
    """Every word starts as its thread's number in the grid, and is read back once `send` has done its work.

    `send` gets the predicate of a CTA's first thread, and the address of the thread's word.
    """
    first, mine = (
        writer.compute("setp.eq.u32", "%thread", 0, bits=1),
        writer.compute("mad.lo.u32", "%thread", 4, "%smem"),
    )
    barrier = f"[%smem+{_BARRIER}]"
    writer.add(f"st.shared.b32 [{mine}], %id", f"st.shared.b32 [{mine}+{_SOURCE}], %id")
    writer.add(f"@{first} mbarrier.init.shared::cta.b64 {barrier}, 1")
    writer.add(f"@{first} mbarrier.arrive.expect_tx.shared::cta.b64 _, {barrier}, {awaited_bytes}")
    writer.add("fence.proxy.async", *_SYNC)
    send(first, mine)
    writer.add("WAIT:")
    done = writer.compute("mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64", barrier, 0, bits=1)
    writer.add(f"@!{done} bra WAIT", *_SYNC)
    writer.store("d", [writer.compute("ld.shared.b32", f"[{mine}]")])


def _to_the_next(chip: Chip, way: str) -> Built:
    writer = Writer(chip.target, {"d": np.zeros_like(_IDS)})

    def send(first: str, mine: str) -> None:
        rank = writer.compute("and.b32", writer.compute("add.u32", "%cta", 1), _CTAS - 1)
        theirs, start = (writer.compute("mapa.shared::cluster.u32", at, rank) for at in (mine, "%smem"))
        barrier = f"[{start}+{_BARRIER}]"
        copy = f"cp.async.bulk.shared::cluster.shared::cta.{_COMPLETING} [{start}], [%smem+{_SOURCE}], {_BYTES}"
        statements = {
            "st": f"st.shared::cluster.u32 [{theirs}], %id",
            "red": f"red.relaxed.cluster.shared::cluster.add.u32 [{theirs}], %id",
            "st.async": f"st.async.shared::cluster.{_COMPLETING}.u32 [{theirs}], %id, {barrier}",
            "red.async": f"red.async.relaxed.cluster.shared::cluster.{_COMPLETING}.add.u32 [{theirs}], %id, {barrier}",
            "bulk": f"@{first} {copy}, {barrier}",
        }
        writer.add(statements[way])

    _exchanging(writer, send, 0 if way in ("st", "red") else _BYTES)
    received = np.roll(_IDS, 1, axis=0)
    return _built(writer, received + _IDS if way.startswith("red") else received, "cluster")


def _multicast(chip: Chip, mask: int) -> Built:
    """Rank 0 sends one box to the ranks of the mask, whether or not it is among them."""
    array = 1000 + np.arange(8 * 32, dtype=np.uint32).reshape(8, 32)
    tensor_map: dict[str, Any] = {"array": "array", "box": [4, 16]}
    writer = Writer(chip.target, {"array": array, "d": np.zeros_like(_IDS)}, tensor_map)

    def send(first: str, mine: str) -> None:
        sends = writer.compute("setp.eq.u32", "%id", 0, bits=1)
        corner = vector([writer.compute("mov.b32", x) for x in (4, 2)])
        operands = f"[%smem], [%map, {corner}], [%smem+{_BARRIER}], {writer.compute('mov.b16', mask, bits=16)}"
        writer.add(
            f"@{sends} cp.async.bulk.tensor.2d.shared::cluster.global.{_COMPLETING}.multicast::cluster {operands}"
        )

    _exchanging(writer, send, writer.compute("mul.lo.u32", writer.compute("bfe.u32", mask, "%cta", 1), _BYTES))
    receives = mask >> np.arange(_CTAS)[:, None] & 1
    return _built(writer, np.where(receives, array[2:6, 4:20].ravel(), _IDS), "multicast")

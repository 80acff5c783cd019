"""Blackwell's `ldmatrix` and `stmatrix` for 8-bit elements. A load can widen fp4 and fp6 to the low bits of a byte."""

from __future__ import annotations

import numpy as np

from hwsim.errors import IllegalInstruction
from hwsim.layout.fragments import byte_transfer
from hwsim.memory.order.stamps import CHUNK
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.checks.undefined import as_doubts
from hwsim.ptx.instructions.accesses import fill_registers
from hwsim.ptx.instructions.matrices import row_places
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.tcgen05.copies import COMPRESSED_BITS
from hwsim.tcgen05.elements import unpadded

_SHARED, _COMPRESSED = "[shared|shared::cta]", "|".join(COMPRESSED_BITS)


def _order(site: Site) -> Array:
    """For each byte of a warp's registers, where it is among the rows."""
    if site.target.number < 100 or not site.target.suffix:
        raise IllegalInstruction(f"it needs a .target such as sm_100a or sm_120a, not {site.target}")
    return byte_transfer(site.choice("m8n16|m16n16|m16n8"), int(site.choice("x1|x2|x4")[1])).flat_index.ravel()


@decodes(
    f"ldmatrix sync aligned m8n16 x1|x2|x4 {_SHARED} b8x16 {_COMPRESSED}",
    f"ldmatrix sync aligned m16n16 x1|x2 trans {_SHARED} b8x16 {_COMPRESSED}",
    f"ldmatrix sync aligned m16n16 x1|x2 trans {_SHARED} b8",
)
def _load(site: Site) -> Run:
    given, order, site.step.effects = site.operands("d address"), _order(site), Effect.READS
    rows, bits = row_places(site, given.address, order.size // CHUNK), COMPRESSED_BITS.get(site.choice(_COMPRESSED))
    results = [site.result(element, 32) for element in site.elements(given.d, order.size // 128)]
    use = Use(site.step.place, False, step=site.step, fills_registers=True)

    def by_thread(data: Array) -> Array:
        elements = unpadded(data, bits) if bits else data
        return elements.reshape(-1, order.size).take(order, axis=1).reshape(-1, 4 * len(results))

    def run(wave: CheckedWave, threads: Threads) -> None:
        at = rows(wave, threads)
        doubts = [Doubt(by_thread(flags * np.uint8(0xFF)) != 0, origin) for flags, origin in wave.checks.read(use, at)]
        fill_registers(wave, results, threads, by_thread(at.read()).view(np.uint32), doubts)

    return run


@decodes(f"stmatrix sync aligned m16n8 x1|x2|x4 trans {_SHARED} b8")
def _store(site: Site) -> Run:
    given, order = site.operands("address a"), np.argsort(_order(site))
    rows, use = row_places(site, given.address, order.size // CHUNK), Use(site.step.place, True, step=site.step)
    sources = [site.data(element, 32) for element in site.elements(given.a, order.size // 128)]

    def by_row(data: Array) -> Array:
        return data.reshape(-1, order.size).take(order, axis=1).reshape(-1, CHUNK)

    def run(wave: CheckedWave, threads: Threads) -> None:
        at, data = rows(wave, threads), by_row(wave.read_all(sources, threads).view(np.uint8))
        in_registers = as_doubts(wave.checks.undefined.among(sources, threads, 32))
        wave.checks.write(use, at, data, [Doubt(by_row(flags), origin) for flags, origin in in_registers])
        wave.store(at, data)

    return run

"""`cp.async`, and the commits and waits of a thread's own queues."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.memory.order.clocks import Role
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.accesses import L2_HINTS, read_pieces
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Register
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Name


@decodes(f"cp.async ca|cg shared|shared::cta global {L2_HINTS}")
def _copy(site: Site) -> Run:
    given, step = site.operands("target source size [source_size] policy", policy="L2::cache_hint" in site), site.step
    target, source, width = site.pointer(given.target, "shared"), site.pointer(given.source, "global"), given.size
    if not isinstance(width, int) or width not in ((16,) if "cg" in site else (4, 8, 16)):
        raise InvalidInput("it copies 4, 8 or 16 bytes, and with .cg only 16")
    symbol = site.symbol(given.source_size) if isinstance(given.source_size, Name) else None
    is_ignore_flag = isinstance(symbol, Register) and symbol.bits == 1
    amount = site.control(width if given.source_size is None else given.source_size, 1 if is_ignore_flag else 32)
    reading, writing = (Use(step.place, x, queue="cp.async", step=step, role=Role.CP_ASYNC) for x in (False, True))
    site.program.roles.add(Role.CP_ASYNC)

    def fetch(wave: CheckedWave, threads: Threads) -> Array:
        """What is not read is zero, and its address need not be valid."""
        sizes = np.where(wave.read(amount, threads), 0, width) if is_ignore_flag else wave.read(amount, threads)
        is_whole = sizes == width
        whole = threads.where(is_whole)
        if whole is threads:
            return read_pieces(wave, reading, wave.locate(source, width, threads))
        data = np.zeros((threads.count, width), np.uint8)
        if whole:
            data[is_whole] = read_pieces(wave, reading, wave.locate(source, width, whole))
        if partial := threads.where(sizes != 0) - whole:
            if wrong := threads.where(sizes > width):
                raise wrong.fault(
                    f"the source size {sizes[sizes > width][0]} is over the {width} bytes that are copied."
                )
            if wrong := partial.where(wave.addresses(source, partial) % width != 0):
                raise wrong.fault(f"the source is misaligned. Use a multiple of {width}.")
            rows, bytes = np.nonzero((np.arange(width) < sizes[:, None]) & ~is_whole[:, None])
            places = wave.spaces.locate(
                "global", wave.addresses(source, threads)[rows] + bytes, 1, partial, threads.ids[rows]
            )
            data[rows, bytes] = read_pieces(wave, reading, places)[:, 0]
        return data

    def run(wave: CheckedWave, threads: Threads) -> None:
        (at,), data = wave.locate(target, width, threads), fetch(wave, threads)
        wave.checks.write(writing, at, data)
        wave.store(at, data)
        wave.checks.count_banks(step, at)

    return run


def _on_queues(site: Site, roles: Sequence[Role], *, commits: bool, pending: int | None) -> Run:
    site.program.roles.update(roles)

    def run(wave: CheckedWave, threads: Threads) -> None:
        for role in roles if wave.checks.are_on else ():
            if commits:
                wave.checks.ordering.commit(threads, role)
            if pending is not None:
                wave.checks.ordering.wait(threads, role, pending)

    return run


@decodes("cp.async.commit_group", "cp.async.bulk.commit_group")
def _commit(site: Site) -> Run:
    site.operands()
    roles = [Role.BULK_READ, Role.BULK_WRITE] if "bulk" in site else [Role.CP_ASYNC]
    return _on_queues(site, roles, commits=True, pending=None)


@decodes("cp.async.wait_group", "cp.async.bulk.wait_group [read]")
def _wait(site: Site) -> Run:
    roles = [Role.CP_ASYNC]
    if "bulk" in site:
        roles = [Role.BULK_READ] if "read" in site else [Role.BULK_READ, Role.BULK_WRITE]
    return _on_queues(site, roles, commits=False, pending=site.literal(site.operands("pending").pending))


@decodes("cp.async.wait_all")
def _wait_for_all(site: Site) -> Run:
    site.operands()
    return _on_queues(site, [Role.CP_ASYNC], commits=True, pending=0)

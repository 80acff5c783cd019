"""Conversions between address spaces, and between the CTAs of a cluster."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.addresses import RANK_SHIFT, WINDOWS
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import SPACE_WORDS, Site
from hwsim.ptx.machine.threads import Threads

_WINDOWS = {**WINDOWS, "cluster": WINDOWS["shared"]}
_RANK_BITS = 0xFF << RANK_SHIFT


@decodes(f"cvta [to] {SPACE_WORDS} u32|u64")
def _convert_address(site: Site) -> Run:
    if "u32" in site:
        raise InvalidInput("generic addresses are 64 bits wide. Use .u64")
    given, site.step.effects = site.operands("d a"), Effect.PURE
    result, source, window = site.result(given.d, 64), site.data(given.a, 64), _WINDOWS.get(site.space, 0)
    change = -window % 2**64 if "to" in site else window
    return lambda wave, threads: wave.write(result, threads, wave.read(source, threads) + change)


@decodes(f"isspacep {SPACE_WORDS}")
def _is_in_space(site: Site) -> Run:
    given, space, site.step.effects = site.operands("d a"), site.space, Effect.PURE
    result, source = site.result(given.d, 1), site.data(given.a, 64)

    def run(wave: CheckedWave, threads: Threads) -> None:
        addresses = wave.read(source, threads)
        if space == "global":
            is_within = np.all([addresses - window >= 2**32 for window in WINDOWS.values()], axis=0)
        else:
            is_within = addresses - _WINDOWS[space] < 2**32
        if space == "shared":
            is_within &= (addresses & _RANK_BITS) >> RANK_SHIFT == threads.cta % wave.axis.ranks
        wave.write(result, threads, is_within)

    return run


@decodes("mapa [shared::cluster] u32|u64")
def _map_to_rank(site: Site) -> Run:
    """The rank is not checked: CuTe passes the lane's number, and uses only the results that are valid."""
    site.require("sm_90")
    given, bits, site.step.effects = site.operands("d a rank"), 32 if "u32" in site else 64, Effect.PURE
    result, address, rank = site.result(given.d, bits), site.data(given.a, bits), site.data(given.rank, 32)
    other_bits = (1 << bits) - 1 ^ _RANK_BITS

    def run(wave: CheckedWave, threads: Threads) -> None:
        wave.write(result, threads, wave.read(address, threads) & other_bits | wave.read(rank, threads) << RANK_SHIFT)

    return run


@decodes("getctarank [shared::cluster] u32|u64")
def _rank_of(site: Site) -> Run:
    site.require("sm_90")
    given, site.step.effects = site.operands("d a"), Effect.PURE
    result, address = site.result(given.d, 32), site.data(given.a, 32 if "u32" in site else 64)
    return lambda wave, threads: wave.write(result, threads, (wave.read(address, threads) & _RANK_BITS) >> RANK_SHIFT)

"""The scale operands of sm_120's block-scaled `mma`: a register, and which threads and bytes of it count."""

from __future__ import annotations

import numpy as np

from hwsim.errors import either
from hwsim.isa import Instruction
from hwsim.layout.fragments import scale_threads
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.scaled import SCALE_FORMATS
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.instructions.accesses import uniform
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand


class BlockScales:
    """Those of the operand "a" or "b". The other threads' registers, and the other bytes, may hold anything."""

    def __init__(self, site: Site, op: Instruction, operand: str, data: Operand, selectors: Operand) -> None:
        self._op, self._operand, self._step = op, operand, site.step
        self._data = site.data(site.unbraced(data), 32)
        self._byte_id, self._thread_id = (site.control(each, 16) for each in site.elements(selectors, 2))

    def applied_to(self, tiles: BitArray, wave: CheckedWave, threads: Threads) -> BitArray:
        codes = self.chosen(wave, threads, wave.read(self._data, threads))
        return self._op.scaled(self._operand, tiles, BitArray(codes, SCALE_FORMATS[self._op.ptx_form.scale_type]))

    def chosen(self, wave: CheckedWave, threads: Threads, words: Array) -> Array:
        """The bytes of the threads' words that count: [warp, row, scale] for A, and [warp, scale, column] for B."""
        count, is_a = self._op.ptx_form.scales, self._operand == "a"
        byte_ids, thread_ids = (
            uniform(wave, self._step, each, threads, 32) for each in (self._byte_id, self._thread_id)
        )
        for name, ids, legal in (
            ("byte", byte_ids, range(0, 4, count)),
            ("thread", thread_ids, range(2 if is_a else 4)),
        ):
            if np.count_nonzero(is_wrong := (ids >= legal.stop) | (ids % legal.step != 0)):
                raise threads.where(is_wrong.repeat(32)).fault(
                    f"{name}-id-{self._operand} is {ids[is_wrong][0]}. With {count} scales a row, use {either(legal)}."
                )
        lanes = scale_threads(self._operand, thread_ids[:, None]) + 32 * np.arange(thread_ids.size)[:, None]
        shifts = 8 * (byte_ids[:, None, None] + np.arange(count))
        scales = (words[lanes][:, :, None] >> shifts).astype(np.uint8)
        return scales if is_a else scales.swapaxes(1, 2)

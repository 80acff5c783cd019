"""Bank conflicts in the LDS of AMD's Instinct chips.

As on NVIDIA's chips, lanes conflict only within a phase, but a phase need not be neighbouring lanes. Each row below
names bits of the lane number, and lanes share a phase when they agree in all of them. A pair such as (2, 4) is the
XOR of two bits. The rows are from Composable Kernel's documentation, and from HipKittens' counters on an MI355X.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.errors import AssumedWarning, InvalidInput, Unsupported, check_choice, warn
from hwsim.isa.chips import AmdChip, gpu_of, is_cdna4
from hwsim.memory.banks import BANK_BYTES, Banking, BankReport, analyse
from hwsim.numerics.arrays import ArrayLike

_LANES = 64
_WIDTHS = {"b8": 1, "b16": 2, "b32": 4, "b64": 8, "b96": 12, "b128": 16}
ACCESSES = {f"ds_{verb}_{suffix}": width for verb in ("read", "write") for suffix, width in _WIDTHS.items()}


class _Row(NamedTuple):
    banks: int
    phase_bits: tuple[tuple[int, ...], ...]
    """The lowest bit of the phase's number first."""


_BEFORE_CDNA4 = {
    "ds_write_b128": _Row(32, ((3,), (4,), (5,))),
    "ds_read_b128": _Row(32, ((2, 4), (3,), (5,))),
}
_CDNA4 = {
    "ds_read_b128": _Row(64, ((2, 3, 4), (5,))),
    "ds_read_b96": _Row(32, ((2, 4), (3,), (5,))),
    "ds_read_b64": _Row(64, ((5,),)),
    "ds_write_b64": _Row(32, ((4,), (5,))),
}


def bank_conflicts(
    addresses: ArrayLike,
    access: str = "ds_read_b128",
    *,
    arch: str,
    mask: ArrayLike | None = None,
    pitch: int | None = None,
) -> BankReport:
    """Analyse one LDS access by a wave of 64, in which lane i reads or writes at `addresses[i]`.

    An access whose phases nobody has published is taken to serve neighbouring lanes, 128 bytes at a time, and comes
    with an `AssumedWarning`.

    Args:
        access: "ds_read_b32", "ds_write_b128" and so on, from b8 to b128.
        arch: An Instinct chip, gfx950 included.
        mask: The lanes that take part, as 64 bits or 64 bools. By default, all that have an address.
        pitch: The bytes per row, for the advice on padding. By default it is guessed from the addresses.
    """
    access = check_choice("access", access, tuple(ACCESSES))
    rows, size = _lds_of(arch)
    width = ACCESSES[access]
    row = rows.get(access) or _neighbours(width)
    report = analyse(addresses, width, Banking(row.banks, _phases(row)), mask, pitch, misaligned=Unsupported)
    lane = int(report.addresses.argmax())
    if report.addresses[lane] + width > size:
        raise InvalidInput(
            f"Lane {lane} accesses {report.addresses[lane]:#x}, but the LDS of {arch} has {size >> 10} KiB. "
            "Pass byte offsets within it."
        )
    if access not in rows:
        warn(AssumedWarning, f"The phases of {access} on {arch} are assumed: neighbouring lanes, on {row.banks} banks.")
    return report


def _lds_of(arch: str) -> tuple[dict[str, _Row], int]:
    """The known accesses, and the size in bytes."""
    if is_cdna4(arch):
        return _CDNA4, 160 << 10
    chip = gpu_of(arch)
    if not isinstance(chip, AmdChip):
        raise InvalidInput(f"{chip} is {chip.vendor}'s, and has no LDS. Use hwsim.memory.bank_conflicts.")
    if chip.unit != "mfma":
        raise Unsupported(f"The phases of LDS accesses on {chip.generation} are not published. Use an Instinct chip.")
    return _BEFORE_CDNA4, 64 << 10


def _neighbours(width: int) -> _Row:
    words = -(-width // BANK_BYTES)
    return _Row(32, tuple((bit,) for bit in range(5 - (words - 1).bit_length(), 6)))


def _phases(row: _Row) -> tuple[int, ...]:
    lanes = np.arange(_LANES)
    parities = (np.sum([lanes >> bit for bit in bits], axis=0) & 1 for bits in row.phase_bits)
    return tuple(np.sum([parity << place for place, parity in enumerate(parities)], axis=0).tolist())

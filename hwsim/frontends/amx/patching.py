"""LDTILECFG, STTILECFG and TILERELEASE on a CPU with AMX, which runs them even without Linux's permission.

The model must see them, since loading even the same configuration zeroes the tiles. Two things see to that:

1. Once a process turns to the tiles, each such instruction in its code gets VEX.L set, which makes it raise #UD. The
   other bytes stay, so the instruction can be told from them alone, also in a child or in a copy of the code.
2. The CPU's configuration is kept equal to the model's. An instruction that was not yet patched therefore does the
   right thing, and shows as a difference at the next trap, unless it has loaded the same configuration again.
"""

from __future__ import annotations

import mmap
import re
from dataclasses import dataclass, field

from hwsim.frontends.amx.cpuid import TILE_CONFIG
from hwsim.frontends.amx.decoding import CONFIGURING, LONGEST, decode, starts_instruction
from hwsim.frontends.amx.linux.memory import Mapping, ThreadMemory
from hwsim.frontends.amx.linux.ptrace import Tracee

# All three are VEX's C4 and its map, then a byte with L and pp, and then the opcode 49.
_CANDIDATE = re.compile(rb"\xc4.[\x78\x79]\x49", re.DOTALL)
_PREFIXES = b"\x64\x65\x67"
_PATCHED = re.compile(rb"([%s]{0,2}\xc4.)([\x7c\x7d])\x49" % _PREFIXES, re.DOTALL)
_BYTES_BEFORE_L, _VEX_L = 2, 0x04

_PIECE = 1 << 18
"""Code is searched in pieces of this many bytes."""
_RUN_UP = 256
"""The bytes that are decoded before a candidate, to tell whether an instruction starts there."""
_IN_USE_OFFSET, _CONFIG_SPAN = 512, slice(2752, 2816)
"""In XSAVE's standard layout."""


@dataclass
class Patcher:
    """That of one process. Shared mappings are left alone, since a patch would reach a file or another process."""

    _mappings: list[Mapping] = field(default_factory=list)
    _searched: set[tuple[str, range]] = field(default_factory=set)
    """Pieces, each with its mapping's name."""
    _trapped: set[tuple[int, bytes]] = field(default_factory=set)

    def inherited(self) -> Patcher:
        """A child has its parent's patches."""
        return Patcher(self._mappings, set(self._searched), set(self._trapped))

    def patch_new_code(self, memory: ThreadMemory) -> None:
        self._mappings = [each for each in memory.mappings() if each.permissions.endswith("xp")]
        for span, _, _, name in self._mappings:
            for start in range(span.start - span.start % _PIECE, span.stop, _PIECE):
                piece = _within(span, start, start + _PIECE)
                if (name, piece) not in self._searched:
                    self._searched.add((name, piece))
                    _patch(memory, piece, span)

    def patch_generated_code_again(self, memory: ThreadMemory) -> None:
        self._searched = {(name, piece) for name, piece in self._searched if name.startswith("/")}
        self.patch_new_code(memory)

    def note_trap(self, memory: ThreadMemory, address: int, code: bytes) -> None:
        """A trap in code that has not trapped before may be the first sign of a new library, or of a JIT's work."""
        if (address, code[:LONGEST]) in self._trapped:
            return
        self._trapped.add((address, code[:LONGEST]))
        mapping = next((each for each in self._mappings if address in each.span), None)
        if mapping is None:
            self.patch_new_code(memory)
        elif not mapping.is_file:
            _patch(memory, _within(mapping.span, address - mmap.PAGESIZE, address + mmap.PAGESIZE), mapping.span)


def unpatched(code: bytes) -> bytes:
    if found := _PATCHED.match(code):
        return found[1] + bytes([found[2][0] & ~_VEX_L]) + code[found.end(2) :]
    return code


def native_configuration(tracee: Tracee) -> bytes:
    return bytes(tracee.xstate(_CONFIG_SPAN.stop)[_CONFIG_SPAN])


def set_native_configuration(tracee: Tracee, image: bytes) -> None:
    state = tracee.xstate()
    state[_CONFIG_SPAN] = image
    state[_IN_USE_OFFSET + TILE_CONFIG // 8] |= 1 << TILE_CONFIG % 8
    tracee.set_xstate(state)


def _within(span: range, start: int, stop: int) -> range:
    return range(max(start, span.start), min(stop, span.stop))


def _patch(memory: ThreadMemory, piece: range, mapped: range) -> None:
    around = _within(mapped, piece.start - _RUN_UP, piece.stop + LONGEST)
    code = memory.read_code(around.start, len(around))
    for found in _CANDIDATE.finditer(code):
        if around.start + found.start() in piece and _is_configuring(code, found.start()):
            offset = found.start() + _BYTES_BEFORE_L
            memory.poke(around.start + offset, bytes([code[offset] | _VEX_L]))


def _is_configuring(code: bytes, vex: int) -> bool:
    """The same bytes may be a constant inside another instruction, which must stay as it is."""
    first = max(vex - _RUN_UP, 0)
    before = code[first:vex]
    prefixes = len(before) - len(before.rstrip(_PREFIXES))
    is_start = any(starts_instruction(code[first : vex + 1], len(before) - count) for count in range(prefixes + 1))
    return is_start and decode(code[vex : vex + LONGEST]).mnemonic in CONFIGURING

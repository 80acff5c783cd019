"""What the simulated CPU says of itself, and where the host keeps a program from hearing it."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from hwsim.amx.config import MAX_ROWS, TILES
from hwsim.frontends.amx.linux.libc import ArchOption, arch_prctl
from hwsim.isa.intel import DWORD_BYTES, FEATURES, GENERATIONS, ROW_BYTES, Feature

TILE_CONFIG, TILE_DATA = 17, 18
"""The numbers of XSAVE's components, which are also their bits in XCR0."""
TILE_STATE = 1 << TILE_CONFIG | 1 << TILE_DATA

_FEATURE_LEAF, _PALETTE_LEAF, _MULTIPLIER_LEAF = 0x7, 0x1D, 0x1E
_OSXSAVE_BIT, _AVX512_STATE, _X87_AND_SSE_STATE = 27, 0b111 << 5, 0b11
_TILE_BYTES = MAX_ROWS * ROW_BYTES

# push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; THE INSTRUCTION; store eax, ebx, ecx and edx at r8; pop rbx; ret
_CALLER = "53 4989d0 89f8 89f1 {} 418900 41895804 41894808 4189500c 5b c3"
_CPUID, _XGETBV = "0fa2", "0f01d0"

_OVERRIDES = (
    "Halide takes HL_TARGET or HL_JIT_TARGET=x86-64-linux-avx512_sapphirerapids, and ggml is built with "
    "-DGGML_NATIVE=OFF -DGGML_AMX_TILE=ON -DGGML_AMX_INT8=ON and its options for AVX-512. oneDNN, and so PyTorch, "
    "has no override: ONEDNN_MAX_CPU_ISA can only lower what it finds."
)


class Leaf(NamedTuple):
    eax: int = 0
    ebx: int = 0
    ecx: int = 0
    edx: int = 0


_TILE_LEAVES = {
    (_PALETTE_LEAF, 0): Leaf(eax=1),
    (_PALETTE_LEAF, 1): Leaf(_TILE_BYTES << 16 | TILES * _TILE_BYTES, TILES << 16 | ROW_BYTES, MAX_ROWS),
    (_MULTIPLIER_LEAF, 0): Leaf(ebx=ROW_BYTES << 8 | ROW_BYTES // DWORD_BYTES),
}


class Host(NamedTuple):
    """This machine. `xcr0` has the state that Linux has enabled, and is what XGETBV gives."""

    features: frozenset[Feature]
    xcr0: int
    traps_cpuid: bool

    @classmethod
    def detect(cls) -> Host:
        features = (
            each for each in FEATURES if getattr(_known(_FEATURE_LEAF, each.subleaf), each.register) >> each.bit & 1
        )
        has_xgetbv = _known(1, 0).ecx >> _OSXSAVE_BIT & 1
        return cls(frozenset(features), _native(_XGETBV).eax if has_xgetbv else _X87_AND_SSE_STATE, _traps_cpuid())

    @property
    def has_amx(self) -> bool:
        return self.xcr0 & TILE_STATE == TILE_STATE

    def should_trap_cpuid(self, generation: str) -> bool:
        return self.traps_cpuid and self.features != set(GENERATIONS[generation])

    def obstacles(self, generation: str, ran: Collection[str]) -> Iterator[str]:
        """Why a program that ran just these mnemonics may have passed its AMX code by."""
        hidden = [each for each in GENERATIONS[generation] if each not in self.features and not self.traps_cpuid]
        needs_hidden = any(mnemonic.lower() in ran for feature in hidden for mnemonic in feature.mnemonics)
        if not ran:
            yield "No tile instruction ran, so nothing was simulated."
        if hidden and not needs_hidden and (self.has_amx or not ran):
            names = ", ".join(each.name for each in hidden)
            yield f"This host cannot trap CPUID, so a program that asks it does not find {names}."
        if not ran and not self.has_amx:
            yield "No host can trap XGETBV, which here says that the tiles are off."
            if self.xcr0 & _AVX512_STATE != _AVX512_STATE:
                yield "This CPU has no AVX-512, which hwsim does not simulate, and which libraries use around AMX."
            yield _OVERRIDES


def answer(leaf: int, subleaf: int, generation: str, tid: int) -> Leaf:
    """The host's answer with this generation's AMX. Cores differ in theirs, so it is asked where the thread may run."""
    ours = os.sched_getaffinity(0)
    os.sched_setaffinity(0, os.sched_getaffinity(tid))
    try:
        return with_amx(_known(leaf, subleaf), leaf, subleaf, generation)
    finally:
        os.sched_setaffinity(0, ours)


def with_amx(native: Leaf, leaf: int, subleaf: int, generation: str) -> Leaf:
    if leaf in (_PALETTE_LEAF, _MULTIPLIER_LEAF):
        return _TILE_LEAVES.get((leaf, subleaf), Leaf())
    if leaf == 0:
        return native._replace(eax=max(native.eax, _MULTIPLIER_LEAF))
    if leaf != _FEATURE_LEAF:
        return native
    words = native._asdict()
    if subleaf == 0:
        words["eax"] = max(native.eax, 1)  # the last subleaf
    for feature in (each for each in FEATURES if each.subleaf == subleaf):
        words[feature.register] &= ~(1 << feature.bit)
        if feature in GENERATIONS[generation]:
            words[feature.register] |= 1 << feature.bit
    return Leaf(**words)


def _known(leaf: int, subleaf: int) -> Leaf:
    """Zeros for the leaves between the host's last and AMX's, for which Intel's CPUs would repeat their last."""
    return Leaf() if _last_leaf() < leaf <= _MULTIPLIER_LEAF else _native(_CPUID, leaf, subleaf)


@cache
def _last_leaf() -> int:
    return _native(_CPUID).eax


def _native(instruction: str, eax: int = 0, ecx: int = 0) -> Leaf:
    words = (ctypes.c_uint32 * 4)()
    _caller(instruction)(eax, ecx, words)
    return Leaf(*words)


@cache
def _caller(instruction: str) -> Any:
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex(_CALLER.format(instruction)))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
    return ctypes.cast((ctypes.c_char * 1).from_buffer(page), signature)  # which keeps the page


def _traps_cpuid() -> bool:
    """Asking to leave CPUID on fails where it could not be turned off."""
    try:
        arch_prctl(ArchOption.SET_CPUID, 1)
    except OSError:
        return False
    return True

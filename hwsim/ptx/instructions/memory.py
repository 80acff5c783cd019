"""Loads, stores, atomics and address conversions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hwsim.errors import Fault, InvalidInput
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of, operation_of
from hwsim.ptx.cta import Cta
from hwsim.ptx.instructions.control import SCOPES
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Register, Run, Source
from hwsim.ptx.scopes import bits_of_type
from hwsim.ptx.site import SPACE_WORDS, Site
from hwsim.ptx.spaces import WINDOWS, Located
from hwsim.ptx.threads import Threads, threads_of
from hwsim.ptx.undefined import Origin

_TYPES = "b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
_ATOMIC_TYPES = "b16|b32|b64|u32|u64|s32|s64|f16|f16x2|bf16|bf16x2|f32|f64"
_STRONG = "volatile|relaxed|acquire|release|acq_rel"
L2_HINTS = "[L2::cache_hint] [L2::64B|L2::128B|L2::256B]"
_HINTS = (
    "[L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate] "
    f"[L2::evict_normal|L2::evict_first|L2::evict_last] {L2_HINTS}"
)
_ATOMIC = f"[relaxed|acquire|release|acq_rel] [{SCOPES}] [global|shared|shared::cta|shared::cluster]"


def _shape(site: Site, types: str) -> tuple[int, int]:
    """Bits in each element, and their number."""
    return bits_of_type(site.choice(types)), int(site.choice("v2|v4|v8", "v1")[1])


def deliver(
    cta: Cta,
    results: Sequence[Register],
    threads: Threads,
    values: Array,
    undefined: Array | None,
    origin: Origin | None,
) -> None:
    """Write values [thread, register]. `undefined` has the same shape, with a bit set for each that is."""
    for i, register in enumerate(results):
        cta.registers[register.slot][threads.index] = values[:, i]
        if undefined is not None and origin:
            cta.undefined.mark(register, threads, undefined[:, i], origin)


def gathered(cta: Cta, sources: Sequence[Source], threads: Threads) -> tuple[Array, Array | None]:
    """Values [thread, register], and their undefined bits if there are any."""
    values = np.stack([source.read(cta, threads) for source in sources], axis=1)
    if not cta.undefined.masks or not cta.undefined.origin_among(list(sources), threads):
        return values, None
    return values, np.stack([cta.undefined.mask_of(x, threads) for x in sources], axis=1).astype(values.dtype)


def as_bits(undefined_bytes: Array | None, dtype: np.dtype[np.generic]) -> Array | None:
    return None if undefined_bytes is None else (undefined_bytes * np.uint8(0xFF)).view(dtype)


def as_bytes(undefined_bits: Array | None) -> Array | None:
    return None if undefined_bits is None else undefined_bits.view(np.uint8) != 0


@decodes(
    f"ld|ldu [weak|volatile|relaxed|acquire] [{SCOPES}] [{SPACE_WORDS}] [ca|cg|cs|lu|cv] [nc] "
    f"{_HINTS} [v2|v4|v8] {_TYPES}"
)
def _load(site: Site) -> Run:
    (bits, count), step, strong = _shape(site, _TYPES), site.step, bool(site.choice(_STRONG))
    target, address = site.count(2 + ("L2::cache_hint" in site))[:2]
    pointer, width = site.pointer(address), bits * count // 8
    results = [site.result(element, bits, wider=True) for element in site.elements(target, count)]
    dtype = np.dtype(f"{'i' if site.choice(_TYPES)[0] == 's' else 'u'}{bits // 8}")

    def run(cta: Cta, threads: Threads) -> None:
        for at in cta.spaces.locate(pointer.space, pointer.read(cta, threads), width, threads):
            if strong:
                cta.scheduler.polled = True
                cta.flags.read(at, acquires="acquire" in site)
            data, undefined, origin = cta.traffic.load(step, at, width, strong=strong)
            deliver(cta, results, at.threads, data.view(dtype), as_bits(undefined, dtype), origin)
            if at.region.space == "shared":
                cta.traffic.count_banks(step, at.threads, at.offsets, width)

    return run


@decodes(f"st [weak|volatile|relaxed|release] [{SCOPES}] [{SPACE_WORDS}] [wb|cg|cs|wt] {_HINTS} [v2|v4|v8] {_TYPES}")
def _store(site: Site) -> Run:
    (bits, count), step, strong = _shape(site, _TYPES), site.step, bool(site.choice(_STRONG))
    address, value = site.count(2 + ("L2::cache_hint" in site))[:2]
    pointer, width = site.pointer(address), bits * count // 8
    sources = [site.data(element, bits, wider=True) for element in site.elements(value, count)]

    def run(cta: Cta, threads: Threads) -> None:
        for at in cta.spaces.locate(pointer.space, pointer.read(cta, threads), width, threads):
            values, undefined = gathered(cta, sources, at.threads)
            cta.traffic.store(step, at, values.view(np.uint8), strong=strong, undefined=as_bytes(undefined))
            if strong:
                cta.flags.write(at, releases="release" in site)
            if at.region.space == "shared":
                cta.traffic.count_banks(step, at.threads, at.offsets, width)

    return run


@decodes(
    f"atom|red {_ATOMIC} and|or|xor|cas|exch|add|inc|dec|min|max [noftz] [L2::cache_hint] [v2|v4|v8] {_ATOMIC_TYPES}"
)
def _atomic(site: Site) -> Run:
    """Threads that meet at one address take turns in the order of their numbers, which is one that a GPU may take."""
    (bits, count), step, returns = _shape(site, _ATOMIC_TYPES), site.step, site.words[0] == "atom"
    operands = site.count(2 + returns + ("cas" in site) + ("L2::cache_hint" in site))
    results = [site.result(element, bits) for element in site.elements(operands[0], count)] if returns else []
    pointer, width = site.pointer(operands[returns]), bits * count // 8
    inputs = [
        [site.control(x, bits) for x in site.elements(y, count)] for y in operands[returns + 1 :][: 1 + ("cas" in site)]
    ]
    combine = {space: _combination(site, space) for space in ("global", "shared")}

    def apply(cta: Cta, at: Located) -> None:
        data, undefined, origin = cta.traffic.load(step, at, width, strong=True)
        old = data.view(dtype_of(bits))
        new = combine[at.region.space](old, *(gathered(cta, sources, at.threads)[0] for sources in inputs))
        spoilt = None if undefined is None or "exch" in site else undefined
        cta.traffic.store(step, at, new.view(np.uint8), strong=True, undefined=spoilt)
        deliver(cta, results, at.threads, old, as_bits(undefined, old.dtype), origin)

    def run(cta: Cta, threads: Threads) -> None:
        cta.scheduler.polled = True
        for at in cta.spaces.locate(pointer.space, pointer.read(cta, threads), width, threads):
            if at.region.space not in combine:
                raise Fault(f"{at.threads}: there are no atomics on {at.region.name}.")
            remaining = np.arange(at.threads.count)
            while remaining.size:
                turn = np.zeros(at.threads.count, bool)
                turn[remaining[np.unique(at.offsets[remaining], return_index=True)[1]]] = True
                some = at._replace(threads=threads_of(at.threads.where(turn)), offsets=at.offsets[turn])
                cta.flags.read(some, acquires=bool(site.choice("acquire|acq_rel")))
                apply(cta, some)
                cta.flags.write(some, releases=bool(site.choice("release|acq_rel")))
                remaining = remaining[~turn[remaining]]

    return run


def _combination(site: Site, space: str) -> Callable[..., Array]:
    name, type = site.choice("and|or|xor|cas|exch|add|inc|dec|min|max"), site.choice(_ATOMIC_TYPES)
    special: dict[str, Callable[..., Array]] = {
        "exch": lambda old, b: b,
        "cas": lambda old, b, c: np.where(np.equal(old, b), np.asarray(c), np.asarray(old)),
        "inc": lambda old, b: np.where(old >= b, 0, old + 1),
        "dec": lambda old, b: np.where((old == 0) | (old > b), b, old - 1),
    }
    if name in special:
        return special[name]
    flushes = (name, type, space) == ("add", "f32", "global")
    operation = operation_of(f"{name}{'.ftz' * flushes}.{type}")
    return lambda old, b: operation(old, b)[0]


@decodes(f"cvta [to] {SPACE_WORDS} u32|u64")
def _convert_address(site: Site) -> Run:
    if "u32" in site:
        raise InvalidInput("generic addresses are 64 bits wide. Use .u64")
    result, source = site.result(site.count(2)[0], 64), site.data(site.operands[1], 64)
    change = WINDOWS.get(site.space, 0) * (-1 if "to" in site else 1) % 2**64
    return lambda cta, threads: cta.write(result, threads, source.read(cta, threads) + change)


@decodes(f"isspacep {SPACE_WORDS}")
def _is_in_space(site: Site) -> Run:
    result, source = site.result(site.count(2)[0], 1), site.data(site.operands[1], 64)
    windows = [WINDOWS[site.space]] if site.space in WINDOWS else list(WINDOWS.values())

    def run(cta: Cta, threads: Threads) -> None:
        within = np.any([source.read(cta, threads) - window < 2**32 for window in windows], axis=0)
        cta.write(result, threads, within ^ (site.space == "global"))

    return run


@decodes("createpolicy ...")
def _create_policy(site: Site) -> Run:
    """Cache policies change no value."""
    result = site.result(site.count(1, 4)[0], 64)
    return lambda cta, threads: cta.write(result, threads, 0)

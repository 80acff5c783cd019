"""`atom` and `red`, and the read-modify-writes that the asynchronous reductions share with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from hwsim.numerics import reductions
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat, Format
from hwsim.numerics.lanewise.table import element_of
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.instructions.accesses import SCOPES, fill_registers, note_poll, semantics_of
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine import atomics
from hwsim.ptx.machine.atomics import Operation
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads

REDUCTIONS = "|".join(reductions.REDUCTIONS)
TYPES = "b16|b32|b64|b128|u32|u64|s32|s64|f16|f16x2|bf16|bf16x2|f32|f64"
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@decodes(
    f"atom|red [relaxed|acquire|release|acq_rel] [{SCOPES}] [global|shared|shared::cta|shared::cluster] "
    f"{REDUCTIONS}|cas|exch [noftz] [L2::cache_hint] [v2|v4|v8] {TYPES}"
)
def _atomic(site: Site) -> Run:
    step, name, type = site.step, site.choice(f"{REDUCTIONS}|cas|exch"), site.choice(TYPES)
    given = site.operands("d address b c policy", d="atom" in site, c=name == "cas", policy="L2::cache_hint" in site)
    (bits, count), pointer = site.shape(TYPES), site.pointer(given.address)
    results = [] if given.d is None else [site.result(element, bits) for element in site.elements(given.d, count)]
    vectors = [given.b, given.c] if name == "cas" else [given.b]
    inputs = [[site.control(element, bits) for element in site.elements(vector, count)] for vector in vectors]
    element_type = "b64" if type == "b128" else type.removesuffix("x2")
    format = element_of(element_type)[0]
    operations = {
        "global": reduction(name, element_type, flushes=(name, type) == ("add", "f32")),
        "shared": reduction(name, element_type),
    }
    semantics = semantics_of(site, "relaxed", "gpu")
    use = Use(step.place, True, semantics.scope, step=step, width=bits * count // 8)
    step.effects = Effect.READS | Effect.POLLS

    def run(wave: CheckedWave, threads: Threads) -> None:
        checks, is_used = wave.checks, wave.setup.flow.is_used(step)
        is_sum = name == "add" and isinstance(format, FloatFormat) and not is_used
        addresses = wave.addresses(pointer, threads)
        for at in wave.spaces.locate(pointer.space, addresses, use.width, threads, is_deferred=is_sum):
            if at.region.space not in operations:
                raise at.threads.fault(f"there are no atomics on {at.region.name}.")
            operands = [wave.read_all(sources, at.threads).view(format.code_dtype) for sources in inputs]
            if semantics.acquires:
                checks.before_signal(step, at, semantics)
            old, doubts = modify(wave, use, at, operations[at.region.space], operands, is_sum=is_sum)
            wrote = (old == operands[0]).all(axis=1) if name == "cas" else np.ones(at.ids.size, bool)
            checks.signal(step, at, semantics, writes=wrote)
            if is_used:
                note_poll(wave, step, at, old)
            if results and not is_sum:
                fill_registers(wave, results, at.threads, old.view(f"uint{bits}"), doubts)

    return run


def modify(
    wave: CheckedWave,
    use: Use,
    at: Located,
    operation: Operation,
    operands: Sequence[Array],
    *,
    is_sum: bool,
    authors: Array | None = None,
) -> tuple[Array, list[Doubt]]:
    """Gives what each entry found, unless it `is_sum` of floats that nobody asks about, and the doubts about that."""
    doubts = wave.checks.read(use, at, authors)
    wave.checks.undefined.store(use.step, at, [] if operation.name.startswith("exch") else doubts)
    wave.prepare_write(at)
    if is_sum and at.region.space == "global":
        wave.setup.sums.add(operation, at, at.ids // wave.axis.pitch, operands[0])
        wave.scheduler.note_change()
        return operands[0][:0], doubts
    old, new = atomics.apply(
        operation, atomics.elements_of(at.region, at.width, operands[0].dtype), at.cell_numbers, operands
    )
    if wave.scheduler.idling.is_quiet and not np.array_equal(old, new):
        wave.scheduler.note_change()
    return old, doubts


@cache
def reduction(name: str, type: str, *, flushes: bool = False) -> Operation:
    """For one element of a type that is not packed."""
    guesses: dict[str, Callable[..., Array]] = {
        "exch": lambda first, new: new,
        "cas": lambda first, expected, new: np.broadcast_to(first, new.shape),
        "inc": lambda first, limit: first + _turn(limit),
        "dec": lambda first, limit: first - _turn(limit),
    }
    guess = guesses[name] if name in guesses else _on_the_host(_UFUNCS[name], element_of(type)[0])
    return Operation(
        f"{name}.ftz.{type}" if flushes else f"{name}.{type}", reductions.combiner(name, type, flushes=flushes), guess
    )


def _turn(operands: Array) -> Array:
    return np.ones_like(operands).cumsum(axis=0, dtype=operands.dtype)


def _on_the_host(ufunc: np.ufunc, format: Format) -> Callable[[Array, Array], Array]:
    def guess(first: Array, operands: Array) -> Array:
        values = np.concatenate([first, operands]).view(format.dtype)
        with np.errstate(all="ignore"):
            return np.asarray(ufunc.accumulate(values, dtype=values.dtype)[1:]).view(operands.dtype)

    return guess

"""Loads and stores."""

from __future__ import annotations

import numpy as np

from hwsim.errors import LintWarning
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.undefined import as_doubts
from hwsim.ptx.instructions.accesses import L2_HINTS, SCOPES, fill_registers, note_poll, semantics_of
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Register, Step
from hwsim.ptx.link.site import SPACE_WORDS, Site
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Name

_TYPES = "b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
_HINTS = (
    "[L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate] "
    f"[L2::evict_normal|L2::evict_first|L2::evict_last] {L2_HINTS}"
)


@decodes(
    f"ld|ldu [mmio] [weak|volatile|relaxed|acquire] [{SCOPES}] [{SPACE_WORDS}] [ca|cg|cs|lu|cv] [nc] "
    f"{_HINTS} [v2|v4|v8] {_TYPES}"
)
def _load(site: Site) -> Run:
    given, step = site.operands("d address policy", policy="L2::cache_hint" in site), site.step
    type, semantics = site.choice(_TYPES), semantics_of(site)
    (bits, count), pointer = site.shape(_TYPES), site.pointer(given.address)
    results = [site.result(element, bits, wider=True) for element in site.elements(given.d, count)]
    width, dtype = bits * len(results) // 8, np.dtype(f"{'i' if type[0] == 's' else 'u'}{bits // 8}")
    use = Use(step.place, False, semantics.scope, step=step, fills_registers=True)
    step.effects = Effect.READS | Effect.POLLS if semantics.scope else Effect.READS
    if pointer.space == "local":
        step.effects |= Effect.PRIVATE
    elif pointer.space in ("const", "param") or "nc" in site:
        step.effects |= Effect.READS_CONSTANTS

    def run(wave: CheckedWave, threads: Threads) -> None:
        checks = wave.checks
        for at in wave.locate(pointer, width, threads):
            data = at.read()
            if semantics.scope:
                note_poll(wave, step, at, data)
                checks.before_signal(step, at, semantics)
            fill_registers(wave, results, at.threads, data.view(dtype), checks.read(use, at))
            if semantics.scope:
                checks.signal(step, at, semantics, writes=False)
            checks.count_banks(step, at)
            if at.region.space == "const":
                _lint_unset_constants(wave, step, at)

    def load_parameter(wave: CheckedWave, threads: Threads) -> None:
        (at,) = wave.locate(pointer, width, threads.one(0))
        for register, value in zip(results, at.read().view(dtype)[0].tolist(), strict=True):
            wave.write(register, threads, value % (1 << register.bits))

    is_same_for_all = pointer.space == "param" and isinstance(site.program.presets.get(pointer.base.register), tuple)
    return load_parameter if is_same_for_all else run


def _lint_unset_constants(wave: CheckedWave, step: Step, at: Located) -> None:
    for variable in wave.setup.unset_constants:
        if np.count_nonzero((at.offsets >= variable.address) & (at.offsets < variable.address + variable.size)):
            message = f"it reads {variable.name}, which nothing has set, as 0. Set it through Module.symbol."
            wave.setup.remark(step, LintWarning, message)


@decodes(
    f"st [mmio] [weak|volatile|relaxed|release] [{SCOPES}] [{SPACE_WORDS}] [wb|cg|cs|wt] {_HINTS} [v2|v4|v8] {_TYPES}"
)
def _store(site: Site) -> Run:
    given, step = site.operands("address a policy", policy="L2::cache_hint" in site), site.step
    (bits, count), semantics, pointer = site.shape(_TYPES), semantics_of(site), site.pointer(given.address)
    sources = [site.data(element, bits, wider=True) for element in site.elements(given.a, count)]
    width = bits * len(sources) // 8
    use = Use(step.place, True, semantics.scope, step=step, width=width)
    if pointer.space == "local":
        step.effects = Effect.PRIVATE

    def run(wave: CheckedWave, threads: Threads) -> None:
        checks = wave.checks
        for at in wave.locate(pointer, width, threads):
            data = wave.read_all(sources, at.threads).view(np.uint8)
            checks.write(use, at, data, as_doubts(checks.undefined.among(sources, at.threads, bits)))
            wave.store(at, data)
            if semantics.scope:
                checks.signal(step, at, semantics, writes=True)
            checks.count_banks(step, at)

    return run


@decodes("createpolicy ...")
def _create_policy(site: Site) -> Run:
    """Cache policies change no value."""
    result, site.step.effects = site.result(site.operands("d [a] [b] [c]").d, 64), Effect.PURE
    return lambda wave, threads: wave.write(result, threads, 0)


@decodes("st.bulk [weak] [shared::cta]")
def _zero(site: Site) -> Run:
    site.require("sm_100")
    given, use = site.operands("address size value"), Use(site.step.place, True, step=site.step)
    site.literal(given.value, 0, 0)
    symbol = site.symbol(given.size) if isinstance(given.size, Name) else None
    pointer, size = (
        site.pointer(given.address),
        site.control(given.size, symbol.bits if isinstance(symbol, Register) else 64),
    )

    def run(wave: CheckedWave, threads: Threads) -> None:
        for bytes, some in threads.split_by(wave.read(size, threads)):
            if bytes % 8 or bytes > wave.spaces.shared.end:
                raise some.fault(f"it cannot zero {bytes} bytes. Use a multiple of 8 within shared memory.")
            addresses = (wave.addresses(pointer, some)[:, None] + np.arange(0, bytes, 8)).ravel()
            for at in (
                wave.spaces.locate(pointer.space, addresses, 8, some, some.ids.repeat(bytes // 8)) if bytes else ()
            ):
                if at.region.space != "shared":
                    raise some.fault(f"it can zero only shared memory, not {at.region.name}.")
                zeros = np.zeros((at.ids.size, 8), np.uint8)
                wave.checks.write(use, at, zeros)
                wave.store(at, zeros)

    return run

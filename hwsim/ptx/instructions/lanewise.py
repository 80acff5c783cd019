"""Instructions that each thread runs on its own registers: `hwsim.alu`'s table, and mov's other forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hwsim.errors import AssumedWarning, InvalidInput, Unsupported, warn
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.bitwise import LOGIC
from hwsim.numerics.lanewise.selectors import is_video, lanes_of, split_operand
from hwsim.numerics.lanewise.table import Operation, dtype_of, operation_of
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import UNSPECIFIED, Origin
from hwsim.ptx.instructions.spreading import spread_of
from hwsim.ptx.link.program import Effect, Register, Source
from hwsim.ptx.link.site import Site, items_of
from hwsim.ptx.link.special import CLOCKS
from hwsim.ptx.link.variables import bits_of_type
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Group, Name, Operand

Evaluate = Callable[..., tuple[Array, ...]]

_TICKS_PER_READING = 256


def lanewise(site: Site) -> Run:
    mnemonic, site.step.effects = site.words[0], Effect.PURE
    if mnemonic == "mov" and any(len(site.elements(operand)) > 1 for operand in site.given):
        return _vector_move(site)
    if mnemonic == "mov" and site.given[-1:] in [(Name(clock),) for clock in CLOCKS]:
        return _read_clock(site)
    operation = _video(site) if is_video(mnemonic) else operation_of(site.step.opcode, len(site.given) - 1)
    if mnemonic in ("min", "max") and len(operation.operands) == 3:
        site.require("sm_100")
    if mnemonic == "cvt" and operation.form.types[0].endswith("x4"):
        given = site.operands("d a rbits")
        site.given = (given.d, *site.elements(given.a, 4), given.rbits)
    has_carry_in = mnemonic in ("addc", "subc", "madc")
    widths = operation.operands[:-1] if has_carry_in else operation.operands
    target, *operands = vars(site.operands(" ".join("dabcefg"[: 1 + len(widths)]))).values()
    if mnemonic == "setp" and items_of(target, "|") and len(operation.results) == 1:
        return _setp_with_complement(site)

    _refuse_integers_for_floats(site, operation, operands)
    sources = [site.data(x, bits, wider=mnemonic == "cvt") for x, bits in zip(operands, widths, strict=True)]
    if has_carry_in:
        sources.append(site.carry_in())
    results = _results(site, operation, target)
    evaluate = operation.on_lanes if results[0].bits == operation.results[0] else _extending(operation)
    site.step.spread = spread_of(operation, evaluate, sources)
    if mnemonic == "mov":
        return lambda wave, threads: wave.write(results[0], threads, wave.read(sources[0], threads))
    if mnemonic in ("div", "rem") and site.words[-1][0] in "us":
        return _divide(site, evaluate, sources, results[0])
    return _apply(evaluate, sources, results)


def _video(site: Site) -> Operation:
    """Selectors and minus signs move from the site's operands into the operation."""
    texts, plain = [], []
    for operand in site.given:
        negated = items_of(operand, "-")
        inner = negated[0] if negated else operand
        texts.append(("-" if negated else "") + (inner.text if isinstance(inner, Name) else ""))
        plain.append(replace(inner, text=split_operand(inner.text)[1]) if isinstance(inner, Name) else inner)
    site.given = tuple(plain)
    if site.chip.number < 100 and lanes_of(site.words[0]) == 1 and "".join(texts[:1]).endswith(".h1"):
        warn(AssumedWarning, f"{site.step.place} merges its result's lower half. ptxas 13.0 takes the upper half here.")
    return operation_of(site.step.opcode, len(plain) - 1).with_selectors(texts)


def _refuse_integers_for_floats(site: Site, operation: Operation, operands: list[Operand]) -> None:
    only_moves = site.words[0] in ("mov", "selp", "slct")
    if operation.form.types[-1] in ("f32", "f64") and not only_moves and "rs" not in site:
        for operand, bits in zip(operands, operation.operands, strict=False):
            if isinstance(operand, int) and bits >= 32:
                raise InvalidInput("an integer literal cannot stand for a float. Write it as 1.0 or 0f3F800000")


def _results(site: Site, operation: Operation, target: Operand) -> list[Register]:
    names = target.items if isinstance(target, Group) else (target,)
    widths = operation.results[:-1] if "cc" in site else operation.results
    if len(names) != len(widths):
        raise InvalidInput(f"it has {len(widths)} destinations, not {len(names)}")
    results = [site.result(name, bits, wider=site.words[0] == "cvt") for name, bits in zip(names, widths, strict=True)]
    return [*results, site.carry_out()] if "cc" in site else results


def _apply(evaluate: Evaluate, sources: Sequence[Source], results: Sequence[Register]) -> Run:
    slots, result_slot = [source.register.slot for source in sources], results[0].slot
    is_plain = len(results) == 1 and not any(source.convert for source in sources)

    def run(wave: CheckedWave, threads: Threads) -> None:
        registers = wave.registers
        if is_plain and threads.is_all:  # nearly always, and worth a third of the time
            registers[result_slot][:] = evaluate(*map(registers.__getitem__, slots))[0]
            return
        values = evaluate(*[wave.read(source, threads) for source in sources])
        for register, value in zip(results, values, strict=True):
            threads.write(registers[register.slot], value)

    return run


def _extending(operation: Operation) -> Evaluate:
    """For a register that is wider than the result's type."""
    narrow = f"{'i' if operation.form.types[0][0] == 's' else 'u'}{operation.results[0] // 8}"
    return lambda *operands: (operation.on_lanes(*operands)[0].astype(narrow),)


def _divide(site: Site, evaluate: Evaluate, sources: Sequence[Source], result: Register) -> Run:
    story = f"{site.step.place} divided by zero, whose result PTX leaves open. Guard the divisor."
    origin = Origin(UNSPECIFIED, (site.step.place,), story)

    def run(wave: CheckedWave, threads: Threads) -> None:
        dividend, divisor = (wave.read(source, threads) for source in sources)
        by_zero = divisor == 0
        wave.write(result, threads, evaluate(dividend, divisor)[0])
        wave.checks.undefined.mark(result, threads, by_zero, origin)

    return run


def _setp_with_complement(site: Site) -> Run:
    logic = site.choice("and|or|xor")
    given, compare = (
        site.operands("d a b c", c=bool(logic)),
        operation_of(".".join(x for x in site.words if x != logic)),
    )
    a, b = site.data(given.a, compare.operands[0]), site.data(given.b, compare.operands[1])
    other, results = site.data(given.c, 1) if logic else None, site.result_pair(given.d, 1)

    def run(wave: CheckedWave, threads: Threads) -> None:
        (holds,) = compare.on_lanes(wave.read(a, threads), wave.read(b, threads))
        outcomes = [holds, ~holds]
        if other:
            outcomes = [LOGIC[logic](outcome, wave.read(other, threads)) for outcome in outcomes]
        for register, outcome in zip(results, outcomes, strict=True):
            wave.write(register, threads, outcome)

    return run


def _read_clock(site: Site) -> Run:
    """Time stands still while a wave polls in vain, so that it can be seen to be stuck."""
    given = site.operands("d clock")
    result, shift = site.result(given.d, bits_of_type(site.words[-1])), 32 if given.clock.text.endswith("_hi") else 0
    story = f"{site.step.place} read a clock, and time is not modelled: it counts readings."
    origin = Origin(UNSPECIFIED, (site.step.place,), story, may_steer=True)

    def run(wave: CheckedWave, threads: Threads) -> None:
        setup, idling = wave.setup, wave.scheduler.idling
        if not (setup.clock and idling.is_quiet and idling.reads):
            setup.clock += _TICKS_PER_READING
        wave.write(result, threads, (setup.clock >> shift) % (1 << result.bits))
        wave.checks.undefined.mark(result, threads, np.ones(threads.count, bool), origin)

    return run


def _vector_move(site: Site) -> Run:
    """Packing, unpacking, or with .v2 and wider a copy of each element."""
    given = site.operands("d a")
    targets, parts = site.elements(given.d), site.elements(given.a)
    total = bits_of_type(site.words[-1]) * int(site.choice("v2|v4|v8", "v1")[1])
    source_bits, result_bits = total // len(parts), total // len(targets)
    if not all(bits in (8, 16, 32, 64) for bits in (source_bits, result_bits)):
        raise Unsupported(f"moving {len(parts)} parts of {total} bits to {len(targets)} is not modelled")
    sources = [site.data(part, source_bits) for part in parts]
    results, dtype = [site.result(target, result_bits) for target in targets], dtype_of(result_bits)

    site.step.spread = lambda wave, threads, masks: np.stack(masks, axis=1).view(dtype).T
    return lambda wave, threads: wave.write_all(results, threads, wave.read_all(sources, threads).view(dtype))

"""Instructions that each thread runs on its own registers: `hwsim.alu`'s table, and mov's vector forms."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hwsim.errors import InvalidInput, Unsupported
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.bitwise import LOGIC
from hwsim.numerics.lanewise.table import Operation, dtype_of, operation_of
from hwsim.numerics.packing import pack_codes, unpack_codes
from hwsim.ptx.cta import Cta
from hwsim.ptx.program import Run, Spread
from hwsim.ptx.scopes import bits_of_type
from hwsim.ptx.site import Site, is_group
from hwsim.ptx.special import CLOCKS
from hwsim.ptx.syntax import Group, Name
from hwsim.ptx.threads import Threads
from hwsim.ptx.undefined import Origin

Evaluate = Callable[..., tuple[Array, ...]]

_MOVE_BITS = ("mov", "selp", "and", "or", "prmt", "bfe", "bfi", "shl", "shr", "shf")


def lanewise(site: Site) -> Run:
    mnemonic = site.words[0]
    if mnemonic == "mov" and any(len(site.elements(operand)) > 1 for operand in site.operands):
        return _vector_move(site)
    if mnemonic == "mov" and site.operands[-1:] in [(Name(clock),) for clock in CLOCKS]:
        return _read_clock(site)
    operation = operation_of(site.step.opcode)
    carry_in, carry_out = mnemonic in ("addc", "subc", "madc"), "cc" in site
    if mnemonic in ("min", "max") and len(site.operands) == 4:
        raise Unsupported("the form with three inputs is not modelled")
    target, *operands = site.count(1 + len(operation.operands) - carry_in)
    if mnemonic == "setp" and is_group(target, "|") and len(operation.results) == 1:
        return _setp_with_complement(site)

    is_cvt = mnemonic == "cvt"
    if operation.form.types[-1] in ("f32", "f64") and mnemonic not in ("mov", "selp", "slct") and "rs" not in site:
        pairs = zip(operands, operation.operands, strict=False)
        if any(isinstance(operand, int) and bits > 1 for operand, bits in pairs):
            raise InvalidInput("an integer literal cannot stand for a float. Write it as 1.0 or 0f3F800000")
    sources = [site.data(x, bits, wider=is_cvt) for x, bits in zip(operands, operation.operands, strict=False)]
    names = target.items if isinstance(target, Group) else (target,)
    if len(names) + carry_out != len(operation.results):
        raise InvalidInput(f"it has {len(operation.results) - carry_out} destinations, not {len(names)}")
    results = [site.result(x, bits, wider=is_cvt) for x, bits in zip(names, operation.results, strict=False)]
    if carry_in:
        sources.append(site.carry_in())
    if carry_out:
        results.append(site.carry_out())
    evaluate = _extending(operation) if results[0].bits != operation.results[0] else operation.on_lanes
    if mnemonic in _MOVE_BITS or (
        is_cvt and all(type[0] in "us" for type in operation.form.types) and "sat" not in site
    ):
        site.step.spread = _by_trying(site, evaluate, operation)

    slots, written = [source.register.slot for source in sources], [register.slot for register in results]
    is_plain = not any(source.convert for source in sources)

    def run(cta: Cta, threads: Threads) -> None:
        registers, index = cta.registers, threads.index
        if is_plain and threads.count == cta.size:  # nearly always, and worth a third of the time
            values = evaluate(*map(registers.__getitem__, slots))
        else:
            values = evaluate(*[source.read(cta, threads) for source in sources])
        registers[written[0]][index] = values[0]
        if len(written) > 1:
            registers[written[1]][index] = values[1]

    def divide(cta: Cta, threads: Threads) -> None:
        dividend, divisor = (source.read(cta, threads) for source in sources)
        by_zero = divisor == 0
        cta.write(results[0], threads, evaluate(dividend, divisor + by_zero)[0])
        origin = Origin(None, site.step.place, "divided by zero, whose result PTX leaves open. Guard the divisor")
        cta.undefined.mark(results[0], threads, by_zero, origin)

    return divide if mnemonic in ("div", "rem") and site.words[-1][0] in "us" else run


def _extending(operation: Operation) -> Evaluate:
    """For a register that is wider than the result's type."""
    narrow = f"{'i' if operation.form.types[0][0] == 's' else 'u'}{operation.results[0] // 8}"
    return lambda *operands: (operation.on_lanes(*operands)[0].astype(narrow),)


def _by_trying(site: Site, evaluate: Evaluate, operation: Operation) -> Spread:
    """An instruction that only moves bits is run with the undefined ones clear and set. What differs is undefined."""

    def spread(cta: Cta, threads: Threads, masks: list[Array]) -> list[Array]:
        masks = [mask.astype(dtype_of(bits)) for mask, bits in zip(masks, operation.operands, strict=True)]
        pairs = [(source.read(cta, threads), mask) for source, mask in zip(site.step.data, masks, strict=True)]
        low, high = evaluate(*(x & ~mask for x, mask in pairs))[0], evaluate(*(x | mask for x, mask in pairs))[0]
        if site.words[0] == "selp":  # both choices may hold the same bits now
            return [np.where(masks[2], ~np.zeros_like(low), low ^ high)]
        return [low ^ high]

    return spread


def _setp_with_complement(site: Site) -> Run:
    logic = site.choice("and|or|xor")
    compare = operation_of(".".join(word for word in site.words if word != logic))
    sources = [site.data(x, bits) for x, bits in zip(site.operands[1:], (*compare.operands, 1), strict=False)]
    results = site.result_pair(site.operands[0], 1)

    def run(cta: Cta, threads: Threads) -> None:
        a, b, *c = (source.read(cta, threads) for source in sources)
        (holds,) = compare.on_lanes(a, b)
        for register, values in zip(results, [LOGIC[logic](x, *c) if c else x for x in (holds, ~holds)], strict=True):
            cta.write(register, threads, values)

    return run


def _read_clock(site: Site) -> Run:
    """It counts steps, which is enough for the back-off in libcu++'s waits."""
    result = site.result(site.count(2)[0], bits_of_type(site.words[-1]))
    origin = Origin(
        None, site.step.place, "read a clock, and time is not modelled. Leave the timing out", may_steer=True
    )

    def run(cta: Cta, threads: Threads) -> None:
        cta.write(result, threads, cta.scheduler.executed % (1 << result.bits))
        cta.undefined.mark(result, threads, np.ones(threads.count, bool), origin)

    return run


def _vector_move(site: Site) -> Run:
    """Packing, unpacking, or with .v2 and .v4 a copy of each element."""
    targets, parts = (site.elements(operand) for operand in site.count(2))
    total = bits_of_type(site.words[-1]) * int(site.choice("v2|v4", "v1")[1])
    source_bits, result_bits = total // len(parts), total // len(targets)
    if not all(bits in (8, 16, 32, 64) for bits in (source_bits, result_bits)):
        raise Unsupported(f"moving {len(parts)} parts of {total} bits to {len(targets)} is not modelled")
    sources = [site.data(part, source_bits) for part in parts]
    results = [site.result(target, result_bits) for target in targets]

    def regrouped(values: list[Array]) -> list[Array]:
        codes = np.stack(values, axis=1)
        if source_bits < result_bits:
            return list(pack_codes(codes, source_bits, dtype_of(result_bits)).T)
        return list(unpack_codes(codes, result_bits).T)

    def run(cta: Cta, threads: Threads) -> None:
        for register, values in zip(results, regrouped([x.read(cta, threads) for x in sources]), strict=True):
            cta.write(register, threads, values)

    site.step.spread = lambda cta, threads, masks: regrouped(masks)
    return run

"""`printf`, and the message of an assertion that fails."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t)?([diouxXcspeEfFgGaA%])")
_LONGEST_STRING = 1 << 16
_SHORT_INTEGERS = {"hh": 8, "h": 16, None: 32}


def _string_at(wave: CheckedWave, thread: Threads, address: int) -> str:
    (at,) = wave.spaces.locate("", np.array([address], np.uint64).view(np.int64), 1, thread)
    start, room = int(at.offsets[0]), at.region.end - at.span[0]
    return (
        at.region.bytes[start : start + min(room, _LONGEST_STRING)]
        .tobytes()
        .partition(b"\0")[0]
        .decode(errors="replace")
    )


def formatted(template: str, take: Callable[[str], Any], string_at: Callable[[int], str]) -> str:
    """As C's printf. `take` gives the next argument, by its `struct` code."""

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, letter = match.groups()
        if letter == "%":
            return "%"
        width = str(max(-9999, min(take("i"), 9999))) if width == "*" else width
        precision = str(min(take("i"), 9999)) if precision == "*" else precision
        dot = "" if precision is None or precision.startswith("-") else f".{precision}"
        if letter in "eEfFgG":
            value = take("d")
            return f"%{flags if math.isfinite(value) else flags.replace('0', '')}{width}{dot}{letter}" % value  # type: ignore[no-any-return]
        if letter in "diouxX":
            bits = _SHORT_INTEGERS.get(length, 64)
            value = take("Q" if bits == 64 else "I") % (1 << bits)
            value -= 1 << bits if letter in "di" and value >> bits - 1 else 0
            flags = flags.replace("0", "") if dot else flags
            return (f"%{flags if value else flags.replace('#', '')}{width}{dot}{letter}" % value).replace("0o", "0")  # type: ignore[no-any-return]
        if letter == "c":
            text = chr(take("I") % 256)
        elif letter in "aA":
            text, dot = re.sub(r"\.?0*p", "p", take("d").hex()), ""
        elif address := take("Q"):
            text = string_at(address) if letter == "s" else hex(address)
        else:
            text = "(null)" if letter == "s" else "(nil)"
        return f"%{flags}{width}{dot if letter == 's' else ''}s" % (text.upper() if letter == "A" else text)

    return _CONVERSION.sub(convert, template)


@decodes("call.vprintf")
def _print(site: Site) -> Run:
    """It gives the number of arguments that it has read."""
    given, step = site.operands("d template arguments"), site.step
    result, sources = site.result(given.d, 32), [site.control(each, 64) for each in (given.template, given.arguments)]
    use = Use(step.place, False, step=step)

    def print_one(wave: CheckedWave, thread: Threads, template: int, address: int) -> int:
        sizes: list[int] = []

        def take(code: str) -> Any:
            nonlocal address
            sizes.append(size := struct.calcsize(code))
            address = -(-address // size) * size + size
            (at,) = wave.spaces.locate("", np.array([(address - size) % 2**63]), size, thread)
            for doubt in wave.checks.read(use, at):
                wave.checks.undefined.report(doubt.origin, thread, f"{step.place} prints that value, in {thread}.")
            return struct.unpack(code, at.read().tobytes())[0]

        text = formatted(_string_at(wave, thread, template), take, lambda at: _string_at(wave, thread, at))
        wave.setup.printed.append((wave.first_cta + int(thread.cta[0]), text))
        return len(sizes)

    def run(wave: CheckedWave, threads: Threads) -> None:
        pairs = enumerate(wave.read_all(sources, threads).tolist())
        counts = [print_one(wave, threads.one(index), *pair) if pair[0] else 2**32 - 1 for index, pair in pairs]
        wave.write(result, threads, np.array(counts))

    return run


@decodes("call.__assertfail")
def _fail(site: Site) -> Run:
    given, site.step.effects = site.operands("message file line function size"), Effect.ENDS
    strings, line = (
        [site.control(each, 64) for each in (given.message, given.file, given.function)],
        site.control(given.line),
    )

    def run(wave: CheckedWave, threads: Threads) -> None:
        first = threads.one(0)
        addresses = wave.read_all(strings, first)[0].tolist()
        message, file, function = (_string_at(wave, first, address) if address else "?" for address in addresses)
        where = f"{file}:{wave.read(line, first)[0]}, in {function}"
        raise threads.fault(f"the kernel traps here, since an assertion failed at {where}: {message}")

    return run

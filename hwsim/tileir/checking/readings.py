"""The types of the buffers of two sources, where their texts may leave those open.

1. A type that the caller or either text settles is taken first, and what follows from it is inferred again.
2. Then comes the plainest reading of a use, and that of `before` first. So if a lowering has made a tile unsigned,
   that does not pass as news about the buffer.
3. Any other buffer could hold several types, as `a` can in `int32(a[x])`. Each reading guesses otherwise for those,
   and a verdict stands only if all readings agree on it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hwsim.numerics.formats import FORMATS, Format
from hwsim.tileir.ir.program import Program
from hwsim.tileir.parsing import Untyped, module_of, typed
from hwsim.tileir.printed.inference import Inferred, Unknown, infer

HOW_TO_STATE = "types= or --dtype"
_PREFERENCES = ((), ("s16", "s8", "s32", "s64"), ("u32", "u16", "u64"))
"""For each reading, the types that it guesses if it can. The first takes the commonest, which is nearly always u8."""


class Reading(NamedTuple):
    types: dict[str, Format]
    guesses: dict[str, Format]
    """Those of the `types` that nothing in the texts speaks for."""
    notes: list[str]

    def __str__(self) -> str:
        return ", ".join(f"{name} as {format}" for name, format in self.guesses.items())


class _Open(NamedTuple):
    """A buffer that has no type yet."""

    name: str
    possible: list[Format]
    suggested: list[Format]
    """The plainest reading of each side that has one."""
    is_suggested_by_before: bool


def readings(before: Untyped, after: Untyped, given: Mapping[str, Format]) -> list[Reading]:
    """Only one, unless a type has to be guessed."""
    found: list[Reading] = []
    for preferences in _PREFERENCES:
        reading = _reading(before, after, given, [FORMATS[name] for name in preferences])
        if not reading.guesses:
            return found or [reading]
        if reading not in found:
            found.append(reading)
    return found


def _reading(before: Untyped, after: Untyped, given: Mapping[str, Format], preferences: list[Format]) -> Reading:
    reading = Reading(dict(given), {}, [])
    while True:
        sides = [_inferred(side, reading.types) for side in (before, after)]
        reading.types.update({**sides[1].stated, **sides[0].stated})
        buffers = _open_buffers(sides, reading.types)
        if not buffers:
            return reading
        if settled := [buffer for buffer in buffers if len(buffer.possible) == 1]:
            reading.types.update({buffer.name: buffer.possible[0] for buffer in settled})
        elif buffer := next((buffer for buffer in buffers if buffer.suggested), None):
            reading.types[buffer.name] = buffer.suggested[0]
            reading.notes.append(_doubt(buffer))
        else:
            name, possible = buffers[0].name, buffers[0].possible
            guess = next((format for format in preferences if format in possible), possible[0])
            reading.types[name] = reading.guesses[name] = guess


def _open_buffers(sides: list[Inferred], types: Mapping[str, Format]) -> list[_Open]:
    """But for those that no type suits, which the builder will report."""
    buffers = []
    for name in dict.fromkeys([*sides[0].buffers, *sides[1].buffers]):
        unknowns = [side.buffers[name] for side in sides if name in side.buffers]
        possible = [each for each in unknowns[0].root.candidates if each in unknowns[-1].root.candidates]
        if possible and name not in types:
            suggested = [each.likely for each in unknowns if each.likely and each.likely in possible]
            buffers.append(_Open(name, possible, suggested, unknowns[0].likely is not None))
    return buffers


def _doubt(buffer: _Open) -> str:
    name, taken, last = buffer.name, buffer.suggested[0], buffer.suggested[-1]
    if last is not taken:
        return (
            f"after reads {name} as {last}. The text of before would be the same for that, but was read as {taken}. "
            f"If {name} does hold {last}, say so with {HOW_TO_STATE}"
        )
    if not buffer.is_suggested_by_before:
        return (
            f"only after says that {name} holds {taken}, so a wrong sign or type there was not looked for. "
            f"State it with {HOW_TO_STATE}"
        )
    return f"the text leaves a type open, and hwsim took {name} as {taken}. State it with {HOW_TO_STATE}"


def _inferred(source: Untyped, given: Mapping[str, Format]) -> Inferred:
    if (module := module_of(source)) is None:
        return Inferred({name: Unknown((format,)) for name, format in typed(source, {}).buffers.items()})
    return infer(module, {**(source.given_types if isinstance(source, Program) else {}), **given})

"""Each way to delete or weaken one synchronising instruction. Lines keep their numbers."""

import re
from typing import NamedTuple

_INSTRUCTION = re.compile(r"(?<![\w.])(?P<opcode>[a-z][a-z0-9]*(?:\.[\w:]+)+)(?P<operands>[^;{}]*);")
_DELETABLE = re.compile(
    r"(bar|barrier)\.(?!red)|fence\.|membar\.|mbarrier\.(arrive|expect_tx|init)|cp\.async\.mbarrier"
    r"|.*\.(commit_group|wait_group|wait_all)|wgmma\.fence|tcgen05\.(commit|wait|fence|dealloc)"
)
_IS_SIGNAL = re.compile(r"(ld|st|atom|red|mbarrier|barrier\.cluster)\.")
_NOTHING = "nanosleep.u32 0;"  # it may follow a guard


class Mutant(NamedTuple):
    line: int
    original: str
    replacement: str
    source: str


def mutants_of(source):
    code = re.sub(r"//.*", lambda comment: " " * len(comment[0]), source)
    for match in _INSTRUCTION.finditer(code):
        for replacement in _replacements(match["opcode"], match["operands"]):
            changed = source[: match.start()] + replacement + source[match.end() :]
            yield Mutant(source.count("\n", 0, match.start()) + 1, match["opcode"], replacement, changed)


def _replacements(opcode, operands):
    if _DELETABLE.match(opcode):
        yield _NOTHING
    if re.match(r"mbarrier\.(try|test)_wait", opcode):
        yield f"mov.pred {operands.split(',')[0]}, 1;"
    if "wait_group" in opcode:
        yield f"{opcode} {int(operands) + 1};"
    for weaker in _weaker_opcodes(opcode):
        yield f"{weaker}{operands};"


def _weaker_opcodes(opcode):
    if opcode.startswith("fence.proxy.async") and "global" not in opcode:
        yield "fence.proxy.async.global"
    if not _IS_SIGNAL.match(opcode):
        return
    if re.search(r"\.(acquire|release|acq_rel)\b", opcode):
        yield re.sub(r"\.(acquire|release|acq_rel)\b", ".relaxed", opcode)
        if re.search(r"\.(cluster|gpu|sys)\b", opcode) and not opcode.startswith("barrier"):
            yield re.sub(r"\.(cluster|gpu|sys)\b", ".cta", opcode)
    elif re.match(r"mbarrier\.(arrive|try_wait|test_wait)", opcode) and "relaxed" not in opcode:
        yield opcode.replace(".shared", ".relaxed.cta.shared")
    elif opcode.startswith("barrier.cluster.arrive") and "relaxed" not in opcode:
        yield opcode.replace("arrive", "arrive.relaxed")

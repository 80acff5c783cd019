"""A sequence of AMX instructions, as a C program and on the model.

Each case has a 64-byte configuration and a page of memory, and runs in a child process of its own. A step is a
mnemonic and its operands, with a load's or store's offset and stride into the page. The page after it is unmapped.
"""

from __future__ import annotations

import signal
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwsim.amx import InvalidOpcode, TileUnit
from hwsim.errors import Fault
from hwsim.numerics.arrays import Array

PAGE = 4096
LACKS_FEATURE = 3
"""The program's exit status on a CPU without one of its instructions."""

# Opcode map, prefix and opcode; then the CPUID leaf, subleaf, register and bit. Bytes, since assemblers lag behind.
_TILE, _INT8, _COMPLEX = (7, 0, "d", 24), (7, 0, "d", 25), (7, 1, "d", 8)
_INSTRUCTIONS = {
    "ldtilecfg": (2, 0, 0x49, _TILE),
    "sttilecfg": (2, 1, 0x49, _TILE),
    "tilezero": (2, 3, 0x49, _TILE),
    "tileloadd": (2, 3, 0x4B, _TILE),
    "tilestored": (2, 2, 0x4B, _TILE),
    "tdpbssd": (2, 3, 0x5E, _INT8),
    "tdpbsud": (2, 2, 0x5E, _INT8),
    "tdpbusd": (2, 1, 0x5E, _INT8),
    "tdpbuud": (2, 0, 0x5E, _INT8),
    "tdpbf16ps": (2, 2, 0x5C, (7, 0, "d", 22)),
    "tdpfp16ps": (2, 3, 0x5C, (7, 1, "a", 21)),
    "tcmmrlfp16ps": (2, 0, 0x6C, _COMPLEX),
    "tcmmimfp16ps": (2, 1, 0x6C, _COMPLEX),
    "tdpbf8ps": (5, 0, 0xFD, (0x1E, 1, "a", 4)),
}

_PROGRAM = """#include <cpuid.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void steps(unsigned char *config, unsigned char *page) {{
{steps}
}}

int main(void) {{
  unsigned a = 0, b = 0, c = 0, d = 0;
{features}
  if (syscall(158, 0x1023, 18)) return {lacks}; /* arch_prctl: ask Linux for tile data */
  unsigned char *config = mmap(0, 3 * {page}, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (config == MAP_FAILED || mprotect(config + 2 * {page}, {page}, PROT_NONE)) return 1;
  unsigned char *page = config + {page};
  while (fread(config, 64, 1, stdin) && fread(page, {page}, 1, stdin)) {{
    int status;
    pid_t child = fork();
    if (!child) {{
      prctl(PR_SET_DUMPABLE, 0);
      steps(config, page);
      _exit(0);
    }}
    if (child < 0 || waitpid(child, &status, 0) < 0) return 1;
    putchar(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    fwrite(config, 64, 1, stdout);
    fwrite(page, {page}, 1, stdout);
  }}
  return 0;
}}
"""


def encoded(name: str, *operands: int) -> bytes:
    """An address is in rdi, and a stride in rsi."""
    opcode_map, prefix, opcode, _ = _INSTRUCTIONS[name]
    third = 0
    if name.endswith("cfg"):
        tail = [0x07]
    elif name in ("tileloadd", "tilestored"):
        tail = [operands[0] << 3 | 4, 0x37]
    else:
        first, second, third = (*operands, 0, 0)[:3]
        tail = [0xC0 | first << 3 | second]
    return bytes([0xC4, 0xE0 | opcode_map, (~third & 15) << 3 | prefix, opcode, *tail])


def c_source(steps: Sequence[Sequence[Any]]) -> str:
    lines = []
    for name, *operands in steps:
        moves = name in ("tileloadd", "tilestored")
        address, stride = (f"page + {operands[1]}", operands[2]) if moves else ("config", 0)
        code = ", ".join(map(hex, encoded(name, *operands)))
        lines.append(f'  __asm__ volatile(".byte {code}" :: "D"({address}), "S"({stride}L) : "memory"); /* {name} */')
    features = (
        f"  if (!__get_cpuid_count({leaf}, {subleaf}, &a, &b, &c, &d) || !({register} >> {bit} & 1)) return "
        f"{LACKS_FEATURE};"
        for leaf, subleaf, register, bit in sorted({_INSTRUCTIONS[name][3] for name, *_ in steps})
    )
    return _PROGRAM.format(steps="\n".join(lines), features="\n".join(features), lacks=LACKS_FEATURE, page=PAGE)


def program_input(arrays: dict[str, Array]) -> bytes:
    return np.hstack([arrays["config"], arrays["page"]]).tobytes()


def program_outputs(data: bytes) -> dict[str, Array]:
    rows = np.frombuffer(data, np.uint8).reshape(-1, 1 + 64 + PAGE)
    return {"signal": rows[:, 0].copy(), "config": rows[:, 1:65].copy(), "page": rows[:, 65:].copy()}


def simulate(steps: Sequence[Sequence[Any]], arrays: dict[str, Array], engine: str) -> dict[str, Array]:
    configs, pages = arrays["config"].copy(), arrays["page"].copy()
    signals = np.zeros(len(pages), np.uint8)
    for case, (config, page) in enumerate(zip(configs, pages, strict=True)):
        unit = TileUnit(engine=engine)
        try:
            for name, *operands in steps:
                if name in ("tileloadd", "tilestored"):
                    operands.insert(1, page)
                getattr(unit, name if name in _INSTRUCTIONS else "")(*([config] if name.endswith("cfg") else operands))
        except Fault as fault:
            signals[case] = signal.SIGILL if isinstance(fault, InvalidOpcode) else signal.SIGSEGV
    return {"signal": signals, "config": configs, "page": pages}

"""Constant expressions, against ptxas; and the output of cuobjdump."""

import random
import struct
import subprocess

import numpy as np
import pytest

import hwsim
from tests.ptx.snippets import FIRST_LINE, HEAD, TAIL

MARK = 0x1122334455667788
LEAVES = ("0", "1", "3", "7U", "010", "0b101", "63", "0x8000000000000000", "0xfabc123400000001", "WARP_SZ", "(-3)")
BINARY = ("*", "+", "-", "<<", ">>", "<", ">", "<=", ">=", "==", "!=", "&", "^", "|", "&&", "||")


def expression(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    forms = [f"{a} {rng.choice(BINARY)} {b}"] * 5 + [f"({a} {rng.choice(BINARY)} {b})"] * 2
    forms += [f"{rng.choice(('-', '~', '!', '+', '(.s64)', '(.u64)'))} ({a})", f"({a} ? {b} : {c})"]
    return rng.choice([*forms, f"{a} {rng.choice('/%')} {rng.choice(('3', '5U', '(-3)'))}"])


def test_expressions_have_the_values_that_ptxas_gives(ptxas, tmp_path):
    rng = random.Random(0)
    integers = ["5U / (-3)", "7 % 3", "1 ? 2 : 3", "1.5 < 2.5", *(expression(rng, 3) for _ in range(1500))]
    text = f"""{HEAD.partition(".shared")[0]}
        .global .u64 n[] = {{{MARK}, {", ".join(integers)}}};
        .global .f64 f[] = {{0d{MARK + 1:X}, 1.0 / 3.0 + 2.5e3 * -0.1, .5 - 1e-30}};"""
    (tmp_path / "k.ptx").write_text(text)
    subprocess.run([ptxas, "-arch=sm_90a", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    cubin, module = (tmp_path / "k.cubin").read_bytes(), hwsim.ptx.Device().load(text)
    for name, mark, labels in (("n", MARK, integers), ("f", MARK + 1, "ab")):
        ours = module.symbol(name, "u64")[1:].tolist()
        theirs = np.frombuffer(cubin, "u8", len(ours), cubin.index(struct.pack("<Q", mark)) + 8).tolist()
        assert (
            sorted((len(label), label, x, y) for label, x, y in zip(labels, ours, theirs, strict=True) if x != y)[:5]
            == []
        )


def dumped(kind, arch, module=""):
    fields = f"arch = {arch}\ncode version = [8,7]\nhost = linux\ncompile_size = 64bit\ncompressed\nptxasOptions = \n"
    return f"\nFatbin {kind} code:\n================\n{fields}\n{module}\n"


def test_the_output_of_cuobjdump():
    def module(arch, name, body):
        return dumped(
            "ptx", arch, HEAD.format("").replace("sm_90a", arch).replace("entry k", f"entry {name}") + body + TAIL
        )

    first = (
        dumped("elf", "sm_80") + module("sm_80", "fill", "mov.b32 x, 80;") + module("sm_90", "fill", "mov.b32 x, 90;")
    )
    both, out = first + module("sm_90", "other", "trap;"), np.zeros(1, "u4")
    for loaded, expected in ((hwsim.ptx.load(both, "fill"), 90), (hwsim.ptx.Device("sm_86").load(first)["fill"], 80)):
        loaded.launch(1, 1, args=[out])
        assert out[0] == expected
    with pytest.raises(hwsim.Fault, match=f"line {first.count(chr(10)) + 10 + FIRST_LINE},"):
        hwsim.ptx.load(both, "other").launch(1, 1, args=[out])
    with pytest.raises(hwsim.InvalidInput, match="several modules"):
        hwsim.ptx.load(both)
    with pytest.raises(hwsim.InvalidInput, match="no PTX"):
        hwsim.ptx.load(dumped("elf", "sm_90"))

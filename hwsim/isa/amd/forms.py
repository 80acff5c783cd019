"""Every dense `v_mfma` and `v_wmma`, by generation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from hwsim.isa.chips import AmdChip

Flags = tuple[bool, bool, bool]
"""One for each of A, B and C."""

NO_FLAGS: Flags = (False, False, False)


@dataclass(frozen=True)
class AmdForm:
    """An instruction with its modifiers. It runs `blocks` independent products, each of m x m x k."""

    mnemonic: str
    m: int
    k: int
    blocks: int
    inputs: tuple[str, str]
    """For WMMA's integers, the unsigned types, which `neg_lo` makes signed."""
    output: str
    wave: int = 64
    cbsz: int = 0
    abid: int = 0
    blgp: int = 0
    op_sel: Flags = NO_FLAGS
    neg_lo: Flags = NO_FLAGS
    neg_hi: Flags = NO_FLAGS
    clamp: bool = False

    sparse = False

    @property
    def unit(self) -> str:
        return self.mnemonic.split("_")[1]

    @property
    def n(self) -> int:
        return self.m

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def satfinite(self) -> bool:
        return self.clamp

    @property
    def operand_types(self) -> tuple[str, str, str, str]:
        a, b = (
            type.replace("u", "s") if signed and self.output == "s32" else type
            for type, signed in zip(self.inputs, self.neg_lo[:2], strict=True)
        )
        return a, b, self.output, self.output

    def __str__(self) -> str:
        """As AMD's assembler takes it, without operands. A WMMA for wave64 ends in _w64, as clang's builtin does."""
        words = [self.mnemonic + ("_w64" if self.unit == "wmma" and self.wave == 64 else "")]
        words += [f"{name}:{getattr(self, name)}" for name in ("cbsz", "abid", "blgp") if getattr(self, name)]
        for name in ("op_sel", "neg_lo", "neg_hi"):
            if any(flags := getattr(self, name)):
                words.append(f"{name}:[{','.join(str(int(flag)) for flag in flags)}]")
        return " ".join([*words, "clamp"] if self.clamp else words)


_FNUZ, _OCP = {"fp8": "e4m3fnuz", "bf8": "e5m2fnuz"}, {"fp8": "e4m3", "bf8": "e5m2"}
_TYPES = {"i8": "s8", "i32": "s32", "iu8": "u8", "iu4": "u4", "xf32": "tf32", "bf16_1k": "bf16"}
_CDNA = ("CDNA1", "CDNA2", "CDNA3")

# fmt: off
_MFMA = (
    # inputs     generations   K of the forms with several blocks; K of one block, at M = 32
    ("f32",      _CDNA,        1,     2),
    ("f16",      _CDNA,        4,     8),
    ("bf16",     _CDNA[:2],    2,     4),
    ("bf16_1k",  ("CDNA2",),   4,     8),
    ("bf16",     ("CDNA3",),   4,     8),
    ("i8",       _CDNA[:2],    4,     8),
    ("i8",       ("CDNA3",),   4,    16),
    ("xf32",     ("CDNA3",),   None,  4),
    *((f"{a}_{b}", ("CDNA3",), None, 16) for a, b in product(_FNUZ, repeat=2)),
)
_WMMA = (
    # inputs   output   K    generations
    ("f16",    "f32",   16,  ("RDNA3", "RDNA4")),
    ("bf16",   "f32",   16,  ("RDNA3", "RDNA4")),
    ("f16",    "f16",   16,  ("RDNA3", "RDNA4")),
    ("bf16",   "bf16",  16,  ("RDNA3", "RDNA4")),
    ("iu8",    "i32",   16,  ("RDNA3", "RDNA4")),
    ("iu4",    "i32",   16,  ("RDNA3", "RDNA4")),
    ("iu4",    "i32",   32,  ("RDNA4",)),
    *((f"{a}_{b}", "f32", 16, ("RDNA4",)) for a, b in product(_OCP, repeat=2)),
)
# fmt: on


@cache
def instructions_of(chip: AmdChip) -> dict[str, AmdForm]:
    """The chip's instructions by mnemonic, without modifiers, in its usual wave size."""
    forms = _mfma(chip.generation) if chip.unit == "mfma" else _wmma(chip.generation)
    return {form.mnemonic: form for form in forms}


def variants_of(chip: AmdChip) -> Iterator[AmdForm]:
    """Every instruction in every wave size, and with every modifier that changes its types or clamps."""
    for wave, form in product(chip.waves, instructions_of(chip).values()):
        choices = (False, True) if form.unit == "wmma" and form.output == "s32" else (False,)
        for clamp, a_signed, b_signed in product(choices, repeat=3):
            yield replace(form, wave=wave, clamp=clamp, neg_lo=(a_signed, b_signed, False))


def _mfma(generation: str) -> Iterator[AmdForm]:
    def form(inputs: str, m: int, k: int, blocks: int) -> AmdForm:
        output = {"i8": "i32", "f64": "f64"}.get(inputs, "f32")
        joint = (f"_{blocks}b_" if blocks > 1 else "_") if generation == "CDNA3" else ""
        mnemonic = f"v_mfma_{output}_{m}x{m}x{k}{joint}{inputs}"
        return AmdForm(mnemonic, m, k, blocks, _input_types(inputs, _FNUZ), _TYPES.get(output, output))

    for inputs, generations, blocks_k, k in _MFMA:
        if generation in generations:
            yield from (form(inputs, 16, 2 * k, 1), form(inputs, 32, k, 1))
            if blocks_k:
                yield from (form(inputs, m, blocks_k, blocks) for m, blocks in ((32, 2), (16, 4), (4, 16)))
    if generation != "CDNA1":
        yield from (form("f64", 16, 4, 1), form("f64", 4, 4, 4))


def _wmma(generation: str) -> Iterator[AmdForm]:
    for inputs, output, k, generations in _WMMA:
        if generation in generations:
            mnemonic = f"v_wmma_{output}_16x16x{k}_{inputs}"
            yield AmdForm(mnemonic, 16, k, 1, _input_types(inputs, _OCP), _TYPES.get(output, output), wave=32)


def _input_types(spelling: str, eight_bit: dict[str, str]) -> tuple[str, str]:
    first, _, second = spelling.partition("_")
    if first in eight_bit:
        return eight_bit[first], eight_bit[second]
    return (_TYPES.get(spelling, spelling),) * 2

"""The 32-bit instruction descriptor, which gives a `tcgen05.mma` its shape and types.

    bits    without block scales      with them
    0-1     sparsity selector         -
    2       sparse                    sparse
    3       saturate                  -
    4-5     D's type                  B's scale ID
    7-12    A's type, B's type        the same
    13-16   negate A, negate B, transpose A, transpose B
    17-22   N / 8                     the same
    23      -                         the scales are ue8m0, not ue4m3
    24-28   M / 16                    the same
    29-30   -                         A's scale ID
    30-31   the most that .ws shifts  bit 31: K is 96

What a type's code means depends on the kind, which is in the opcode and not among the bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from hwsim.errors import IllegalInstruction, InvalidInput, check_choice, check_int, either
from hwsim.numerics.formats import format_of


class Kind(NamedTuple):
    """The codes of its types, and its dense K."""

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    k: int
    scales: tuple[str, ...] = ()


_NARROW = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
KINDS = {
    "f16": Kind({"f16": 0, "bf16": 1}, {"f32": 1, "f16": 0}, 16),
    "tf32": Kind({"tf32": 2}, {"f32": 1}, 8),
    "f8f6f4": Kind(_NARROW, {"f32": 1, "f16": 0}, 32),
    "i8": Kind({"u8": 0, "s8": 1}, {"s32": 2}, 32),
    "mxf8f6f4": Kind(_NARROW, {"f32": 1}, 32, ("ue8m0",)),
    "mxf4": Kind({"e2m1": 1}, {"f32": 1}, 64, ("ue8m0",)),
    "mxf4nvf4": Kind({"e2m1": 1}, {"f32": 1}, 64, ("ue4m3", "ue8m0")),
}
PACKED_KINDS = ("mxf4", "mxf4nvf4")


class BitField(NamedTuple):
    """`codes` has the code of each value that it can hold."""

    name: str
    shift: int
    bits: int
    codes: Mapping[Any, int]

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.shift

    @property
    def span(self) -> str:
        return f"bit {self.shift}" if self.bits == 1 else f"bits {self.shift}-{self.shift + self.bits - 1}"


def fields_of(kind: str) -> list[BitField]:
    """From the lowest bit up."""
    types, flag, two_bits = KINDS[kind], {False: 0, True: 1}, {n: n for n in range(4)}
    fields = [
        BitField("sparse", 2, 1, flag),
        BitField("a", 7, 3, types.inputs),
        BitField("b", 10, 3, types.inputs),
        *(BitField(name, bit, 1, flag) for bit, name in enumerate(_FLAGS, 13)),
        BitField("n", 17, 6, {8 * code: code for code in range(64)}),
        BitField("m", 24, 5, {16 * code: code for code in range(32)}),
    ]
    if types.scales:
        fields += [
            BitField("scale_b_id", 4, 2, two_bits),
            BitField("scale", 23, 1, {name: int(name == "ue8m0") for name in types.scales}),
            BitField("scale_a_id", 29, 2, two_bits),
            *([BitField("k96", 31, 1, flag)] if kind in PACKED_KINDS else []),
        ]
    else:
        fields += [
            BitField("sparse_selector", 0, 2, two_bits),
            BitField("saturate", 3, 1, flag),
            BitField("d", 4, 2, types.outputs),
            BitField("max_shift", 30, 2, {0: 0, 8: 1, 16: 2, 32: 3}),
        ]
    return sorted(fields, key=lambda each: each.shift)


_FLAGS = "negate_a", "negate_b", "transpose_a", "transpose_b"
_ONLY_SOME_KINDS = "sparse_selector", "saturate", "max_shift", "scale", "scale_a_id", "scale_b_id", "k96"


@dataclass(frozen=True)
class InstructionDescriptor:
    """`b` defaults to `a`, `d` to f32 or s32, and `scale` to the kind's usual one. A transposed operand is MN-major.

    It holds whatever the bits can. `lint` says whether an instruction may use it.
    """

    kind: str
    m: int
    n: int
    a: str
    b: str = ""
    d: str = ""
    _: KW_ONLY
    transpose_a: bool = False
    transpose_b: bool = False
    negate_a: bool = False
    negate_b: bool = False
    sparse: bool = False
    sparse_selector: int = 0
    saturate: bool = False
    max_shift: int = 0
    scale: str = ""
    scale_a_id: int = 0
    scale_b_id: int = 0
    k96: bool = False
    reserved: int = field(default=0, repr=False)
    """The bits that are set, and belong to no field."""

    def __post_init__(self) -> None:
        kind = kind_named(self.kind)
        types = KINDS[kind]
        values = {"kind": kind, "a": format_of(self.a).name, "b": format_of(self.b or self.a).name}
        values["d"] = check_choice("d", format_of(self.d or next(iter(types.outputs))).name, tuple(types.outputs))
        values["scale"] = self.scale or next(iter(types.scales), "")
        fields = {each.name: each for each in fields_of(kind)}
        for name, each in fields.items():
            value = values.get(name, getattr(self, name))
            if name in ("m", "n") and check_int(name, value) not in each.codes:
                raise InvalidInput(f"{name} is {value}. Use a multiple of {sorted(each.codes)[1]} up to 256.")
            values[name] = check_choice(f"With kind {kind}, {name}", value, tuple(each.codes))
        for name in _ONLY_SOME_KINDS:
            if name not in fields and getattr(self, name):
                raise InvalidInput(f"The descriptor of kind {kind} has no {name}. Leave it out.")
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @classmethod
    def decode(cls, bits: int, kind: str) -> InstructionDescriptor:
        """From 32 bits, signed or not. A code that the kind lacks raises `IllegalInstruction`."""
        bits, kind = check_int("The instruction descriptor", bits, -(2**31), 2**32 - 1) % 2**32, kind_named(kind)
        values: dict[str, Any] = {"reserved": bits}
        for each in fields_of(kind):
            code, meanings = (bits & each.mask) >> each.shift, {code: value for value, code in each.codes.items()}
            if code not in meanings:
                raise IllegalInstruction(
                    f"The instruction descriptor {bits:#010x} has {code} as the type of {each.name} ({each.span}), "
                    f"which kind::{kind} lacks. Use {either(f'{code} for {name}' for code, name in meanings.items())}."
                )
            values[each.name] = meanings[code]
            values["reserved"] &= ~each.mask
        return cls(kind, **values)

    def encode(self) -> int:
        """The 32 bits, as an unsigned integer."""
        return sum(each.codes[getattr(self, each.name)] << each.shift for each in fields_of(self.kind)) | self.reserved

    @property
    def k(self) -> int:
        """The logical K, of which a sparse A stores half."""
        return 2 * self.stored_k if self.sparse else self.stored_k

    @property
    def stored_k(self) -> int:
        return 96 if self.k96 else KINDS[self.kind].k

    def lint(
        self, *, cta_group: int = 1, ws: bool = False, block: int | None = None, arch: str = "sm_100"
    ) -> list[str]:
        """Each reason why an instruction with these qualifiers cannot use it. `block` is 16 or 32, for scales."""
        from hwsim.isa.chips import chip_of

        cta_group, chip = check_choice("cta_group", cta_group, (1, 2)), chip_of(arch).name
        block = self.default_block if block is None else check_choice("block", block, (16, 32))
        return [
            *self._shape_problems(cta_group, bool(ws)),
            *self._type_problems(chip),
            *(self._scale_problems(cta_group, block, chip) if self.scale else ()),
        ]

    @property
    def default_block(self) -> int:
        return 16 if self.scale == "ue4m3" else 32

    def _shape_problems(self, cta_group: int, ws: bool) -> Iterator[str]:
        where, ns = f"with cta_group::{cta_group}", list(range(8 * cta_group, 257, 8 * cta_group))
        ms = [64 * cta_group, 128 * cta_group]
        if ws and (cta_group == 2 or self.scale):
            yield ".ws takes neither cta_group::2 nor block scales"
        if ws:
            where, ms, ns = "with .ws", [32, 64, 128], [64, 128] if self.sparse else [64, 128, 256]
        elif self.scale and (cta_group == 1 or self.sparse or self.k96):
            where, ms = f"for this form of {self.kind} {where}", ms[1:]
        if self.m not in ms:
            yield f"M is {self.m}, but must be {either(ms)} {where}"
        step = 16 * cta_group
        if self.n not in ns:
            yield f"N is {self.n}, but must be {either(ns) if ws else f'a multiple of {ns[0]} up to 256'} {where}"
        elif self.n % step and self.transpose_b and format_of(self.b).bits <= 8:
            yield f"N is {self.n}, but a transposed {self.b} B needs a multiple of {step} {where}"
        elif self.n % step and self.kind == "i8" and (cta_group == 2 or self.n > 32):
            yield f"N is {self.n}, but kind::i8 needs a multiple of {step} {where}"

    def _type_problems(self, chip: str) -> Iterator[str]:
        if self.reserved:
            yield f"it sets the reserved bits {[bit for bit in range(32) if self.reserved >> bit & 1]}"
        if self.d == "f16" and "bf16" in (self.a, self.b):
            yield "bf16 operands need an f32 D"
        if self.kind == "i8" and chip != "sm_100":
            yield f"{chip} has no kind::i8"
        if self.kind == "i8" and (self.negate_a or self.negate_b):
            yield "kind::i8 cannot negate an operand"
        if self.kind != "i8" and self.saturate:
            yield "only kind::i8 saturates"
        if self.kind in PACKED_KINDS and (self.transpose_a or self.transpose_b):
            yield f"kind::{self.kind} cannot transpose, so both operands must be K-major"
        if self.sparse and self.sparse_selector and self.kind not in ("f16", "tf32"):
            yield f"the sparsity selector of kind::{self.kind} must be 0"

    def _scale_problems(self, cta_group: int, block: int, chip: str) -> Iterator[str]:
        if block == 16 and self.kind != "mxf4nvf4":
            yield f"kind::{self.kind} has blocks of 32, not 16"
            return
        if self.scale == "ue4m3" and block != 16:
            yield "ue4m3 scales (bit 23 clear) need blocks of 16, which is scale_vec::4X"
        if self.k96 and (chip != "sm_103" or self.sparse):
            yield "K = 96 (bit 31) needs sm_103, and a dense A"
        count = self.stored_k // block
        ids = {2: (0, 2), 4: (0,), 6: (0, 2)}.get(count, (0, 1, 2, 3))
        for operand, scale_id in (("A", self.scale_a_id), ("B", self.scale_b_id)):
            if scale_id not in ids:
                yield f"{operand}'s scale ID is {scale_id}, but with {count} scales a row it must be {either(ids)}"

    def __index__(self) -> int:
        return self.encode()

    def __str__(self) -> str:
        flags = [name.replace("_", " ") for name in ("sparse", *_FLAGS, "saturate") if getattr(self, name)]
        parts = [f"kind::{self.kind} m{self.m}n{self.n}k{self.k}", f"{self.a} x {self.b} -> {self.d}", *flags]
        if self.scale:
            parts.append(f"{self.scale} scales with IDs {self.scale_a_id} and {self.scale_b_id}")
        return f"{self.encode():#010x} ({', '.join(parts)})"


def kind_named(kind: str) -> str:
    """With or without ".kind::" before it."""
    return check_choice("kind", kind.rpartition("::")[2] if isinstance(kind, str) else kind, tuple(KINDS))

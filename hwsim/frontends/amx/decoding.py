"""Machine code as instructions. iced-x86 decodes it, and only the forms that are newer than iced are told here."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import iced_x86 as iced
from iced_x86 import CpuidFeature, DecoderOptions, Mnemonic, OpKind, Register

from hwsim.frontends.amx.linux.ptrace import Registers

LONGEST = 15
"""Bytes in an instruction."""
CONFIGURING = "ldtilecfg", "sttilecfg", "tilerelease"

_MNEMONICS, _REGISTERS, _FEATURES = (
    {value: name for name, value in vars(module).items() if name.isupper()}
    for module in (Mnemonic, Register, CpuidFeature)
)
_SEGMENT_BASES = {Register.FS: "fs_base", Register.GS: "gs_base"}
_NEWER_FORMS = {  # VEX or EVEX, its opcode map, and the opcode
    "AMX-FP8": rb"\xc4[\x05\x25\x45\x65\x85\xa5\xc5\xe5].\xfd",
    "AMX-TF32": rb"\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2].\x48",
    "AMX-MOVRS": rb"\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2].\x4a",
    "AMX-AVX512": rb"\x62([\x62\x72\xe2\xf2\x42\x52\xc2\xd2]..[\x4a\x6d]|[\x63\x73\xe3\xf3]..[\x07\x77])",
}


class Kind(Enum):
    TILE = auto()
    MISENCODED = auto()
    """It has a tile instruction's opcode, and a field that no CPU takes."""
    UNMODELLED = auto()
    """AMX that is newer than the model."""
    CPUID = auto()
    VECTOR = auto()
    OTHER = auto()


class Address(NamedTuple):
    """A memory operand. The names are those of `Registers`, and are empty for a part that is absent."""

    segment: str
    base_register: str
    index_register: str
    scale: int
    displacement: int
    bits: int

    def start_and_stride(self, registers: Registers) -> tuple[int, int]:
        """A tile's load or store takes the scaled index for its stride, which is signed."""
        start = self.displacement + (getattr(registers, self.base_register) if self.base_register else 0)
        stride = self.scale * getattr(registers, self.index_register) if self.index_register else 0
        segment = getattr(registers, self.segment) if self.segment else 0
        return (segment + start % 2**self.bits) % 2**64, _signed(stride, self.bits)

    def whole(self, registers: Registers) -> int:
        return sum(self.start_and_stride(registers)) % 2**64


class Instruction(NamedTuple):
    """`tiles` are in Intel's order, as `TileUnit` takes them. `feature` is what a CPU must have for it."""

    kind: Kind
    mnemonic: str
    text: str
    length: int = 0
    feature: str = ""
    tiles: tuple[int, ...] = ()
    address: Address | None = None


@lru_cache(maxsize=1 << 16)
def decode(code: bytes) -> Instruction:
    """The first instruction. One with a tile twice counts as well encoded, since that rule is the model's."""
    for feature, pattern in _NEWER_FORMS.items():
        if re.match(pattern, code, re.DOTALL):
            return Instruction(Kind.UNMODELLED, "", f"the instruction {code[:5].hex(' ')}", feature=feature)
    decoded = iced.Decoder(64, code, DecoderOptions.NO_INVALID_CHECK).decode()
    mnemonic, text = _MNEMONICS[decoded.mnemonic].lower(), f"{decoded:nsr}"
    feature = _FEATURES[decoded.cpuid_features()[-1]].replace("_", "-")
    is_valid = not iced.Decoder(64, code).decode().is_invalid
    if is_valid and mnemonic == "cpuid":
        return Instruction(Kind.CPUID, mnemonic, text, decoded.len)
    if is_valid and feature.startswith("AVX"):
        return Instruction(Kind.VECTOR, mnemonic, text, decoded.len, feature)
    if not feature.startswith("AMX"):
        return Instruction(Kind.OTHER, mnemonic, text)
    operands = [index for index in range(decoded.op_count) if decoded.op_kind(index) == OpKind.REGISTER]
    tiles = tuple(decoded.op_register(index) - Register.TMM0 for index in operands)
    if not is_valid and len(set(tiles)) == len(tiles):
        return Instruction(Kind.MISENCODED, mnemonic, f"{mnemonic} ({code[: decoded.len].hex(' ')})", decoded.len)
    address = _address_of(decoded) if len(operands) < decoded.op_count else None
    return Instruction(Kind.TILE, mnemonic, text, decoded.len, feature, tiles, address)


def starts_instruction(code: bytes, offset: int) -> bool:
    """Whether decoding from the first byte comes to this one. x86 falls into step within a few instructions."""
    return any(each.ip == offset for each in iced.Decoder(64, code[: offset + 1]))


def _address_of(decoded: iced.Instruction) -> Address:
    """It was decoded at address 0, so a displacement from rip counts from the instruction's first byte."""
    base, index = decoded.memory_base, decoded.memory_index
    is_short = any(iced.RegisterExt.size(register) == 4 for register in (base, index))
    base_name, index_name = (
        _REGISTERS[iced.RegisterExt.full_register(register)].lower() if register else "" for register in (base, index)
    )
    segment = _SEGMENT_BASES.get(decoded.memory_segment, "")
    scale, displacement = decoded.memory_index_scale, decoded.memory_displacement
    return Address(segment, base_name, index_name, scale, displacement, 32 if is_short else 64)


def _signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half

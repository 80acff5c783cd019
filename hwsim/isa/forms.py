"""Every wgmma, mma and wmma form that the PTX manual (ISA 9.1) defines, and the targets that take it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from hwsim.isa.chips import Target
from hwsim.isa.opcode import Opcode
from hwsim.isa.scaling import NARROW_FLOATS, SCALINGS

Shape = tuple[int, int, int]
_Options = tuple[Mapping[str, Any], ...]


@dataclass(frozen=True)
class Needs:
    """Any target from `since` on; or, if `only` is given, just those."""

    since: int = 0
    only: tuple[Target, ...] = ()

    def met_by(self, target: Target) -> bool:
        return target in self.only if self.only else target.number >= self.since

    def __str__(self) -> str:
        return ", ".join(map(str, self.only)) or f"sm_{self.since} or newer"


@dataclass(frozen=True)
class _Family:
    """Forms that differ in no way but these choices. `shapes` gives the first target of each."""

    inputs: tuple[tuple[str, str], ...]
    accumulators: tuple[tuple[str, str], ...]  # (D, C)
    shapes: Mapping[Shape, int]
    options: _Options = ({},)
    orders: tuple[tuple[str, ...], ...] = (("row", "col"),)
    only: tuple[Target, ...] = ()


def _same(*types: str) -> tuple[tuple[str, str], ...]:
    return tuple((type, type) for type in types)


def _any_pair(*types: str) -> tuple[tuple[str, str], ...]:
    return tuple((first, second) for first in types for second in types)


def _m16n8(*ks: int, since: int) -> dict[Shape, int]:
    return {(16, 8, k): since for k in ks}


_FP8, _INT8, _INT4 = _any_pair("e4m3", "e5m2"), _any_pair("s8", "u8"), _any_pair("s4", "u4")
F8F6F4 = _any_pair(*NARROW_FLOATS)
_F32, _F32_OR_F16, _S32, _F64 = _same("f32"), _same("f32", "f16"), _same("s32"), _same("f64")
_ANY_ORDER = _any_pair("row", "col")
_SATFINITE: _Options = {}, {"satfinite": "satfinite"}
_ROUNDING = {}, *({"rounding": mode} for mode in ("rn", "rz", "rm", "rp"))
_AND, _XOR = (({"bit_op": op, "popc": "popc"},) for op in ("and", "xor"))
_KIND, _ORDERED = {"kind": "kind::f8f6f4"}, {"sparse": "sp::ordered_metadata"}
_SPARSE = {"sparse": "sp"}, _ORDERED
_SPARSE_SATFINITE = tuple({**sparse, **satfinite} for sparse in _SPARSE for satfinite in _SATFINITE)
_SM_120_FAMILY = tuple(Target(number, suffix) for number in (120, 121) for suffix in "af")

_EVERY_N, _INTEGER_N = range(8, 257, 8), (8, 16, 24, *range(32, 257, 16))


def _wgmma() -> Iterator[_Family]:
    for inputs, accumulators, k, ns, options in (
        (_same("f16"), _F32_OR_F16, 16, _EVERY_N, ({},)),
        (_same("bf16"), _F32, 16, _EVERY_N, ({},)),
        (_same("tf32"), _F32, 8, _EVERY_N, ({},)),
        (_FP8, _F32_OR_F16, 32, _EVERY_N, ({},)),
        (_INT8, _S32, 32, _INTEGER_N, _SATFINITE),
        (_same("b1"), _S32, 256, _INTEGER_N, _AND),
    ):
        variants: list[tuple[int, _Options]] = [(k, options)]
        if options is not _AND:
            variants.append((2 * k, tuple({"sparse": "sp", **option} for option in options)))
        for depth, qualifiers in variants:
            shapes = {(64, n, depth): 90 for n in ns}
            yield _Family(inputs, accumulators, shapes, qualifiers, orders=((),), only=(Target(90, "a"),))


_MMA = (
    _Family(_same("f16"), (*_F32_OR_F16, ("f32", "f16")), {(8, 8, 4): 70}, orders=_ANY_ORDER),
    _Family(_same("f16"), _F32_OR_F16, {(16, 8, 8): 75, (16, 8, 16): 80}),
    _Family(_same("bf16"), _F32, _m16n8(8, 16, since=80)),
    _Family(_same("tf32"), _F32, _m16n8(4, 8, since=80)),
    _Family(_F64, _F64, {(8, 8, 4): 80, **_m16n8(4, 8, 16, since=90)}, _ROUNDING),
    _Family(_FP8, _F32_OR_F16, _m16n8(16, 32, since=89)),
    _Family(F8F6F4, _F32_OR_F16, _m16n8(32, since=120), (_KIND,), only=_SM_120_FAMILY),
    _Family(_INT8, _S32, {(8, 8, 16): 75, **_m16n8(16, 32, since=80)}, _SATFINITE),
    _Family(_INT4, _S32, {(8, 8, 32): 75, **_m16n8(32, 64, since=80)}, _SATFINITE),
    _Family(_same("b1"), _S32, {(8, 8, 128): 80, **_m16n8(128, 256, since=80)}, _AND),
    _Family(_same("b1"), _S32, {(8, 8, 128): 75, **_m16n8(128, 256, since=80)}, _XOR),
    _Family(_same("f16"), _F32_OR_F16, _m16n8(16, 32, since=80), _SPARSE),
    _Family(_same("bf16"), _F32, _m16n8(16, 32, since=80), _SPARSE),
    _Family(_same("tf32"), _F32, _m16n8(8, 16, since=80), _SPARSE),
    _Family(_FP8, _F32, _m16n8(64, since=89), _SPARSE),
    _Family(F8F6F4, _F32_OR_F16, _m16n8(64, since=120), ({**_ORDERED, **_KIND},), only=_SM_120_FAMILY),
    _Family(_INT8, _S32, _m16n8(32, 64, since=80), _SPARSE_SATFINITE),
    _Family(_INT4, _S32, _m16n8(64, 128, since=80), _SPARSE_SATFINITE),
)


def _block_scaled_mma() -> Iterator[_Family]:
    """Only mxf4nvf4 must say how many scales a row has."""
    for kind, elements, scale, block, k in SCALINGS:
        plain = {"kind": f"kind::{kind}", "block_scale": "block_scale", "scale_type": scale}
        options: _Options = ({**plain, "scale_vec": f"scale_vec::{k // block}X"},)
        if kind != "mxf4nvf4":
            options += (plain,)
        inputs, sparse = _any_pair(*elements), tuple({**_ORDERED, **option} for option in options)
        sparse_targets = _SM_120_FAMILY if kind == "mxf8f6f4" else (Target(120, "a"), Target(121, "a"))
        yield _Family(inputs, _F32, _m16n8(k, since=120), options, only=_SM_120_FAMILY)
        yield _Family(inputs, _F32, _m16n8(2 * k, since=120), sparse, only=sparse_targets)


_K16 = (16, 16, 16), (32, 8, 16), (8, 32, 16)
_WMMA = (
    _Family(_same("f16"), _any_pair("f32", "f16"), dict.fromkeys(_K16, 70), orders=_ANY_ORDER),
    _Family(_same("bf16"), _F32, dict.fromkeys(_K16, 80), orders=_ANY_ORDER),
    _Family(_same("s8", "u8"), _S32, dict.fromkeys(_K16, 72), _SATFINITE, _ANY_ORDER),
    _Family(_same("tf32"), _F32, {(16, 16, 8): 80}, orders=_ANY_ORDER),
    _Family(_F64, _F64, {(8, 8, 4): 80}, _ROUNDING, _ANY_ORDER),
    _Family(_same("s4", "u4"), _S32, {(8, 8, 32): 75}, _SATFINITE),
    _Family(_same("b1"), _S32, {(8, 8, 128): 80}, _AND),
    _Family(_same("b1"), _S32, {(8, 8, 128): 75}, _XOR),
)


@cache
def forms_of(unit: str) -> Mapping[Opcode, Needs]:
    """The legal opcodes of "wgmma", "mma" or "wmma", plain forms before those with options."""
    if unit == "wgmma":
        return _expand("wgmma.mma_async", tuple(_wgmma()))
    if unit == "mma":
        return _expand("mma", (*_MMA, *_block_scaled_mma()))
    forms = _expand("wmma.mma", _WMMA)
    for multiply, needs in sorted(forms.items(), key=lambda form: form[1].since):
        for transfer in _wmma_transfers(multiply):
            forms.setdefault(transfer, needs)
    return forms


def _expand(mnemonic: str, families: tuple[_Family, ...]) -> dict[Opcode, Needs]:
    forms = {}
    for family in families:
        choices = family.options, family.orders, family.accumulators, family.inputs, family.shapes.items()
        for option, orders, (d, c), (a, b), (shape, since) in product(*choices):
            types: tuple[str, ...] = d, a, b, c
            if mnemonic == "wgmma.mma_async":
                types = d, a, b
            elif mnemonic == "wmma.mma" and a == "f16":
                types = d, c
            forms[Opcode(mnemonic, *shape, types, orders, **option)] = Needs(since, family.only)
    return forms


def _wmma_transfers(multiply: Opcode) -> Iterator[Opcode]:
    """The loads that can feed `multiply`, and the stores that can follow it."""
    mnemonics = "wmma.load.a", "wmma.load.b", "wmma.load.c", "wmma.store.d"
    allowed_orders = multiply.orders[:1], multiply.orders[1:], ("row", "col"), ("row", "col")
    for mnemonic, type, orders in zip(mnemonics, multiply.operand_types, allowed_orders, strict=True):
        for order, space in product(orders, ("", "global", "shared", "shared::cta")):
            yield Opcode(mnemonic, multiply.m, multiply.n, multiply.k, (type,), (order,), space=space)

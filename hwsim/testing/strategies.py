"""Hypothesis strategies for bit patterns, operands, and legal instructions and layouts.

A large array is filled from one drawn seed, and cut down by a drawn window. So it costs a few draws, and a failure
shrinks to a few non-zero elements.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hwsim.amx import TileConfig
from hwsim.errors import InvalidInput, check_choice, check_int, check_ints
from hwsim.gemm.problem import default_accumulator
from hwsim.isa import Instruction, instruction, opcodes
from hwsim.layout.swizzles import Swizzle
from hwsim.numerics.arrays import Array, codes_of, operand_dtypes
from hwsim.numerics.conversion import convert
from hwsim.numerics.formats import FloatFormat, Format, TypeLike, format_of
from hwsim.numerics.scales import RECIPES
from hwsim.tcgen05.instruction_descriptor import KINDS, InstructionDescriptor, fields_of, kind_named
from hwsim.testing.operands import hard_codes, hard_problem, hard_scales
from hwsim.warpgroup import Descriptor, TensorMap, Tile
from hwsim.warpgroup.descriptor import MAJORS

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError("hwsim.testing.strategies needs Hypothesis. Install the 'testing' extra.") from error

__all__ = [
    "Operands",
    "ScaledOperands",
    "arrays",
    "bit_patterns",
    "descriptors",
    "instruction_descriptors",
    "instructions",
    "operands",
    "scaled_operands",
    "tensor_maps",
    "tile_configs",
    "tiles",
    "values",
]

AIMS = ("cancellation", "alignment", "overflow", "special", "exact")
_SWIZZLES = st.sampled_from((0, 32, 64, 128))
_SEEDS = st.integers(0, 2**32 - 1)


class Operands(NamedTuple):
    a: Array
    b: Array
    c: Array

    def __repr__(self) -> str:
        """Only what is not zero, since that is what a shrunk failure consists of."""
        parts = []
        for name, array in self._asdict().items():
            places = np.argwhere(codes_of(array))
            shown = [f"{place.tolist()} = {array[tuple(place)].item()!r}" for place in places[:16]] + ["..."] * (
                len(places) > 16
            )
            parts.append(f"{name}: {array.shape} {array.dtype}, {', '.join(shown) or 'zeros'}")
        return f"<Operands {'; '.join(parts)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class ScaledOperands(NamedTuple):
    """The names are `matmul`'s, so `matmul(**x._asdict(), arch=...)` takes them."""

    a: Array
    b: Array
    c: Array
    scale_a: Array
    scale_b: Array


def bit_patterns(dtype: TypeLike, *, finite: bool = False) -> st.SearchStrategy[int]:
    """Codes of a format, built field by field, so that NaN payloads, subnormals and ties are common."""
    format = format_of(dtype)
    if not isinstance(format, FloatFormat):
        return _field(format.bits)
    top, bias, low = (1 << format.exponent_bits) - 1, 1 - format.emin, format.fraction_bits + format.padding_bits
    exponents = st.one_of(st.sampled_from((0, top)), st.sampled_from((1, bias, top - 1, top)), st.integers(0, top))

    def joined(negative: bool, exponent: int, fraction: int) -> int:
        size = exponent << low | fraction
        code = format.sign_bit * negative | size
        return int(_made_finite(np.array(code, format.code_dtype), format)) if finite else code

    return st.builds(joined, st.booleans(), exponents, _field(low))


def _field(bits: int) -> st.SearchStrategy[int]:
    """Any bits; or a tie at some position, give or take one; or ones from the top or the bottom."""
    ones, anything, position = (1 << bits) - 1, st.integers(0, (1 << bits) - 1), st.integers(0, bits - 1)
    ties = st.builds(
        lambda x, at, by: ((x >> at | 1) << at) + by & ones, anything, position, st.sampled_from((0, 1, -1))
    )
    return st.one_of(
        anything,
        ties,
        position.map(lambda at: ones >> at),
        position.map(lambda at: ones << at & ones),
        st.integers(0, min(ones, 0xFFFF)).map(lambda x: ones - x),
    )


def values(dtype: TypeLike, *, finite: bool = False) -> st.SearchStrategy[Any]:
    """`bit_patterns`, as NumPy scalars of the type."""
    format = format_of(dtype)
    return bit_patterns(format, finite=finite).map(
        lambda code: np.array(code, format.code_dtype).view(format.dtype)[()]
    )


def arrays(dtype: TypeLike, shape: int | Sequence[int], *, finite: bool = False) -> st.SearchStrategy[Array]:
    """Arrays of such values. Each row has a range of exponents of its own."""
    format, sizes = format_of(dtype), shape if isinstance(shape, Sequence) else (shape,)
    sizes = check_ints("shape", sizes, max(1, len(sizes)), 1)

    @st.composite
    def array(draw: st.DrawFn) -> Array:
        count, row = math.prod(sizes), sizes[-1] if len(sizes) > 1 else 1
        codes = hard_codes(np.random.default_rng(draw(_SEEDS)), format, count // row, row).ravel()
        codes = (_made_finite(codes, format) if finite else codes) * draw(_windows(count, least=0))
        for index, code in draw(
            st.lists(st.tuples(st.integers(0, count - 1), bit_patterns(format, finite=finite)), max_size=8)
        ):
            codes[index] = code
        return np.asarray(codes).reshape(sizes).view(format.dtype)

    return array()


@st.composite
def _windows(draw: st.DrawFn, size: int, least: int = 1) -> Array:
    """Flags that are mostly all set, and shrink from both ends to the elements that matter."""
    stop, length = (min(size, draw(st.integers(least, 16 * size))) for _ in range(2))
    return (np.arange(size) < stop) & (np.arange(size) >= stop - length)


def _made_finite(codes: Array, format: Format) -> Array:
    if not isinstance(format, FloatFormat):
        return codes
    if format.specials == "fnuz":
        return np.asarray(codes * (codes != format.nan_code))
    return np.asarray(codes & format.sign_bit | np.minimum(codes & format.sign_bit - 1, format.max_code))


def operands(
    op: Instruction | str | None = None,
    *,
    shape: tuple[int, int, int] | None = None,
    dtype: TypeLike = None,
    acc: TypeLike = None,
    aim: str | Sequence[str] = AIMS[:4],
) -> st.SearchStrategy[Operands]:
    """A, B and C for an instruction, or for a `shape` (m, n, k) with inputs of `dtype`.

    Args:
        aim: One or more of "cancellation" (pairs of products that cancel), "alignment" (small terms beside a large
            one), "overflow", "special" (any bits, NaNs too), and "exact" (small integers, whose sum no order changes,
            and no chip but RDNA3: for testing layouts). Only "special" and "overflow" give results that are not finite.
    """
    if op is not None:
        if (op := instruction(op)).sparse or dtype or acc:
            raise InvalidInput("An instruction must be dense, and decides the types. Leave dtype and acc out.")
        formats, shape = (op.format("a"), op.format("b"), op.format("c")), shape or (op.m, op.n, op.k)
    elif shape is None or dtype is None:
        raise InvalidInput("Pass an instruction, or both shape=(m, n, k) and dtype.")
    else:
        a, b = map(format_of, operand_dtypes(dtype))
        formats = a, b, format_of(acc or default_accumulator(a))
    m, n, k = check_ints("shape", shape, 3, 1)
    aims = [check_choice("aim", each, AIMS) for each in ([aim] if isinstance(aim, str) or not aim else aim)]

    @st.composite
    def problem(draw: st.DrawFn) -> Operands:
        whole = _aimed(draw(st.sampled_from(aims)), draw(_SEEDS), formats, m, n, k)
        rows, cols, ks, with_c = draw(_windows(m))[:, None], draw(_windows(n)), draw(_windows(k)), draw(st.booleans())
        ks &= np.resize([draw(st.integers(0, 7)) > 0 for _ in range(min(k, 16))], k) | draw(st.booleans())
        masks = rows & ks, ks[:, None] & cols, rows & cols & with_c
        return Operands(*((codes_of(x) * mask).view(x.dtype) for x, mask in zip(whole, masks, strict=True)))

    return problem()


def scaled_operands(
    format: str | tuple[str, str], shape: tuple[int, int, int], *, aim: str | Sequence[str] = AIMS[:4]
) -> st.SearchStrategy[ScaledOperands]:
    """As `operands`, with block scales. `format` is one of `hwsim.scales.quantize`, or a pair for A and B.

    A failure shrinks to few scales other than one. With the aim "exact" alone, they are all 1 or 2.
    """
    first, second = (RECIPES[check_choice("format", each, tuple(RECIPES))] for each in operand_dtypes(format))
    if first.scale is not second.scale:
        raise InvalidInput(f"{format} mixes NVFP4 with an MX format, which no instruction does. Use one or the other.")
    m, n, k = check_ints("shape", shape, 3, 1)
    elements, blocks = operands(shape=(m, n, k), dtype=(first.element, second.element), aim=aim), -(-k // first.block)

    @st.composite
    def scales(draw: st.DrawFn, rows: int) -> Array:
        rng, ones = np.random.default_rng(draw(_SEEDS)), np.ones((rows, blocks), first.scale.dtype)
        if aim == "exact":
            drawn = rng.integers(1, 3, ones.shape).astype(np.float32).astype(ones.dtype)
        else:
            drawn = hard_scales(rng, first.scale, rows, blocks)
        return np.where(draw(_windows(ones.size, least=0)).reshape(ones.shape), drawn, ones)

    return st.builds(lambda x, of_a, of_b: ScaledOperands(x.a, x.b, x.c, of_a, of_b.T), elements, scales(m), scales(n))


def instruction_descriptors(
    kind: str | None = None, *, cta_group: int = 1, ws: bool = False, sparse: bool = False, arch: str = "sm_100"
) -> st.SearchStrategy[InstructionDescriptor]:
    """Those that a `tcgen05.mma` with these qualifiers may use, with its kind's default block size."""

    def is_legal(fields: InstructionDescriptor) -> bool:
        mixes_halves = fields.kind == "f16" and fields.a != fields.b
        return not mixes_halves and not fields.lint(cta_group=cta_group, ws=ws, arch=arch)

    def simplest(kind: str) -> InstructionDescriptor:
        return InstructionDescriptor(kind, 128 * cta_group, 64, next(iter(KINDS[kind].inputs)), sparse=sparse)

    starts = [simplest(name) for name in (KINDS if kind is None else [kind_named(kind)])]
    if not any(map(is_legal, starts)):
        raise InvalidInput(f"No such instruction is legal: {starts[0].lint(cta_group=cta_group, ws=ws, arch=arch)[0]}.")

    @st.composite
    def descriptor(draw: st.DrawFn) -> InstructionDescriptor:
        """One field after another takes any value that leaves it legal."""
        fields = draw(st.sampled_from(list(filter(is_legal, starts))))
        for each in fields_of(fields.kind):
            if each.name not in ("sparse", "max_shift") and (each.name != "sparse_selector" or sparse):
                same_b = fields.kind == "f16" and each.name == "a"
                changes = ({each.name: value, **({"b": value} if same_b else {})} for value in each.codes)
                fields = draw(st.sampled_from([x for x in (replace(fields, **y) for y in changes) if is_legal(x)]))
        return fields

    return descriptor()


def _aimed(aim: str, seed: int, formats: tuple[Format, Format, Format], m: int, n: int, k: int) -> Sequence[Array]:
    rng, (a, _, c) = np.random.default_rng(seed), formats
    if aim != "exact" and (aim == "special" or not isinstance(a, FloatFormat)):
        return hard_problem(seed, formats, m, n, k)
    shapes = (m, k), (k, n), (m, n)
    if aim == "exact":
        # Every partial sum must fit a 16-bit accumulator, or the 14 bits that fp8 keeps.
        room = 2**13 if a.bits <= 8 and isinstance(a, FloatFormat) else 2**22
        if isinstance(c, FloatFormat) and c.bits == 16:
            room = 2 << c.fraction_bits
        most = max(1, min(4, math.isqrt(room // (k + 1))))
        drawn = [
            rng.integers(max(-most, getattr(f, "min", -most)), min(most, getattr(f, "max", most)) + 1, s)
            for f, s in zip(formats, shapes, strict=True)
        ]
        drawn[0][:, room - most :] = 0
        return [x.astype(format.dtype) for x, format in zip(drawn, formats, strict=True)]
    assert isinstance(a, FloatFormat)
    left, right, addend = (rng.uniform(1, 2, shape) * rng.choice((-1, 1), shape) for shape in shapes)
    if aim == "cancellation":
        pairs = k // 2 * 2
        left[:, 1:pairs:2] = -left[:, :pairs:2] * (1 + rng.integers(-1, 2, (m, k // 2)) * 2.0**-a.fraction_bits)
        right[1:pairs:2], addend = right[:pairs:2], addend * 2.0 ** -rng.integers(0, 30, addend.shape)
    elif aim == "alignment":
        scale = 2.0 ** -(rng.integers(0, min(15, 1 - a.emin), k) * (rng.random(k) < 0.8))
        left, right = left * scale, right * scale[:, None]
    else:
        top = 1 - int(getattr(c, "emin", -126))
        left, right = (x * 2.0 ** min(top // 2 - int(rng.integers(3)), 1 - a.emin) for x in (left, right))
        addend = addend * 2.0**top
    return [convert(x, format, satfinite=True) for x, format in zip((left, right, addend), formats, strict=True)]


def instructions(
    arch: str = "sm_90", unit: str | None = None, *, sparse: bool = False, match: str = ""
) -> st.SearchStrategy[Instruction]:
    """Legal multiplies that hwsim runs, whose opcodes have the regular expression `match` in them."""
    families: dict[str, list[str]] = {}
    for opcode in _runnable(arch, unit, sparse):
        if re.search(match, opcode):  # by family first, or wgmma's many widths would crowd out the rest
            families.setdefault(re.sub(r"m64n\d+", "", opcode), []).append(opcode)
    if not families:
        raise InvalidInput(f"No instruction of {arch} matches. `hwsim list instructions` shows them all.")
    return (
        st.sampled_from(list(families.values())).flatmap(st.sampled_from).map(lambda opcode: instruction(opcode, arch))
    )


@cache
def _runnable(arch: str, unit: str | None, sparse: bool) -> list[str]:
    """Sparse forms are wgmma's unless mma's are asked for."""
    return [x for x in opcodes(arch, unit or ("wgmma" if sparse else None)) if (".sp" in x) == sparse]


@st.composite
def tiles(draw: st.DrawFn, op: Instruction | str | None = None, operand: str | None = None) -> Tile:
    """Aligned tiles that hold one to four K steps of an operand of the wgmma `op`, or of any."""
    op = draw(instructions(unit="wgmma")) if op is None else instruction(op)
    if op.unit != "wgmma":
        raise InvalidInput(f"{op} reads no tiles. Pass a wgmma.")
    operand = operand or draw(st.sampled_from("ab"))
    format, steps, (rows, cols) = op.format(operand), draw(st.integers(1, 4)), op.shape(operand)
    major = draw(st.sampled_from(MAJORS if format.bits == 16 else MAJORS[:1]))
    swizzle = draw(_SWIZZLES.filter(lambda width: (width, op.sparse, operand, major) != (32, True, "b", "K")))
    shape, address = (rows, cols * steps) if operand == "a" else (rows * steps, cols), draw(st.integers(0, 64))
    return Tile.packed(
        shape, format, operand=operand, swizzle=swizzle, major=major, address=address * Swizzle(swizzle).atom_bytes
    )


@st.composite
def descriptors(draw: st.DrawFn, op: Instruction | str | None = None, operand: str | None = None) -> Descriptor:
    """With `op`, one that reads a K step of such a tile. Without, any values in every field."""
    if op is None:
        start, lbo, sbo = (16 * draw(_field(14)) for _ in range(3))
        return Descriptor(start, lbo, sbo, draw(_SWIZZLES), draw(st.integers(0, 7)))
    tile = draw(tiles(op, operand))
    step = instruction(op).shape(tile.operand)[tile.operand == "a"]
    return tile.descriptor(k=step * draw(st.integers(0, tile.k // step - 1)))


@st.composite
def tensor_maps(draw: st.DrawFn, dtype: TypeLike = None, *, max_rank: int = 5) -> TensorMap:
    """Valid maps over small arrays of random bits, whose boxes fit shared memory and fill their swizzle."""
    format = format_of(dtype or draw(st.sampled_from(("u8", "f16", "bf16", "f32", "f64"))))
    outer, swizzle, per_chunk = (
        draw(st.integers(0, check_int("max_rank", max_rank, 1, 5) - 1)),
        draw(_SWIZZLES),
        128 // format.bits,
    )
    most = (1, 64, 12, 5, 4)[outer]
    shape, box, steps = ([draw(st.integers(1, limit)) for _ in range(outer)] for limit in (most, most, 3))
    shape.append(per_chunk * draw(st.integers(1, 12)))
    box.append(per_chunk * (swizzle // 16 or draw(st.integers(1, 8))))
    fills = ("zero", "nan") if isinstance(format, FloatFormat) and format.bits > 8 else ("zero",)
    array = draw(arrays(format, shape))
    return TensorMap(
        array, box, swizzle, element_strides=[*steps, 1], oob_fill=draw(st.sampled_from(fills)), dtype=format
    )


@st.composite
def tile_configs(draw: st.DrawFn) -> TileConfig:
    """Legal AMX configurations, in which tiles 0, 1 and 2 fit together as C, A and B."""
    m, n, k = (draw(st.integers(1, 16)) for _ in range(3))
    others = draw(st.lists(st.tuples(st.integers(1, 16), st.integers(1, 16)), max_size=5))
    return TileConfig(
        [m, m, k, *(rows for rows, _ in others)], [4 * n, 4 * k, 4 * n, *(4 * words for _, words in others)]
    )

"""An explicit vector type for Numba kernels.

LLVM's loop vectoriser gives up on a loop that mixes 8-, 32- and 64-bit lanes with a reduction. With
vectors spelled out, the speed does not hang on its mood, and LLVM still maps them onto whatever
registers the host has. Operators work lane by lane, and a scalar operand is repeated in every lane.
Shift counts must be below the lane's width. `load`, `spread` and `store` check no bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

HAS_AVX512 = "+avx512f" in get_host_cpu_features()
LANES = 64 if HAS_AVX512 else 32
"""Four registers' worth on x86, so that the two vectors of the innermost loop never spill."""

Vector = Any
"""For annotations: a vector exists only inside compiled code."""


class VectorType(types.Type):
    def __init__(self, lane: Any) -> None:
        self.lane = lane
        self.is_float = isinstance(lane, types.Float)
        self.bits = 1 if lane == types.boolean else lane.bitwidth
        floats = {32: ir.FloatType(), 64: ir.DoubleType()}
        self.llvm = ir.VectorType(floats[self.bits] if self.is_float else ir.IntType(self.bits), LANES)
        super().__init__(f"Vector({lane})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


MASK = VectorType(types.boolean)


def _vector_among(*operands: Any) -> VectorType | None:
    """The type that these operands share once scalars are repeated."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    blank = ir.Constant(vector.llvm, ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, vector.lane), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _call_llvm(builder: Any, name: str, vector: VectorType, *arguments: Any) -> Any:
    signature = ir.FunctionType(vector.llvm, [argument.type for argument in arguments])
    suffix = f"v{LANES}{'f' if vector.is_float else 'i'}{vector.bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), arguments)


def _lane_wise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba lowering that calls `emit(builder, vector type, *vectors)`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _vector_among(*signature.args)
        assert vector is not None
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, vector, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return lower


def _define_operator(function: Any, emit: Callable[..., Any], result: VectorType | None = None) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, operands: Any, keywords: Any) -> Any:
            vector = _vector_among(*operands)
            return vector and (result or vector)(*operands)

    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(_lane_wise(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, vector, x, y: getattr(builder, "f" * vector.is_float + name)(x, y)


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: VectorType, x: Any, y: Any) -> Any:
        if not vector.is_float:
            return builder.icmp_signed(symbol, x, y)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, x, y)

    return emit


for _name, _instruction in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "lshift": "shl",
    "rshift": "ashr",
    "and_": "and_",
    "or_": "or_",
    "xor": "xor",
}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
    _define_operator(getattr(operator, "i" + _name.rstrip("_")), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), MASK)


def _binary(emit: Callable[..., Any]) -> Any:
    def typing(typer: Any, x: Any, y: Any) -> Any:
        vector = _vector_among(x, y)
        return vector and (vector(x, y), _lane_wise(emit))

    return intrinsic(typing)


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typer, x: (x(x), _lane_wise(emit)))


def _extreme(symbol: str) -> Any:
    compare = _comparison(symbol)
    return _binary(lambda builder, vector, x, y: builder.select(compare(builder, vector, x, y), x, y))


maximum = _extreme(">")
minimum = _extreme("<")
minimum_unsigned = _binary(lambda builder, vector, x, y: _call_llvm(builder, "umin", vector, x, y))
truncate = _unary(lambda builder, vector, x: _call_llvm(builder, "trunc", vector, x))
_fused_if_quicker = _lane_wise(lambda builder, vector, x, y, z: _call_llvm(builder, "fmuladd", vector, x, y, z))
multiply_add = intrinsic(lambda typer, x, y, z: (x(x, y, z), _fused_if_quicker))
"""`x * y + z`, for sums that are exact: the host may round once or twice."""
add_saturating = _binary(lambda builder, vector, x, y: _call_llvm(builder, "sadd.sat", vector, x, y))
floor = _unary(lambda builder, vector, x: _call_llvm(builder, "floor", vector, x))
rint = _unary(lambda builder, vector, x: _call_llvm(builder, "rint", vector, x))


def _magnitude(builder: Any, vector: VectorType, x: Any) -> Any:
    if vector.is_float:
        return _call_llvm(builder, "fabs", vector, x)
    return _call_llvm(builder, "abs", vector, x, cgutils.false_bit)


magnitude = _unary(_magnitude)


def _leading_zeros(builder: Any, vector: VectorType, x: Any) -> Any:
    if HAS_AVX512 or vector.bits != 32:
        return _call_llvm(builder, "ctlz", vector, x, cgutils.false_bit)
    # AVX2 has no such instruction, so read a float's exponent. With the second bit clear, rounding cannot raise it.
    zero, one, fraction_bits, width, top = (ir.Constant(vector.llvm, [n] * LANES) for n in (0, 1, 23, 32, 127 + 31))
    real = builder.sitofp(builder.and_(x, builder.not_(builder.lshr(x, one))), VectorType(types.float32).llvm)
    count = builder.sub(top, builder.lshr(builder.bitcast(real, vector.llvm), fraction_bits))
    return _call_llvm(builder, "smax", vector, _call_llvm(builder, "smin", vector, count, width), zero)


leading_zeros = _unary(_leading_zeros)


def _dot_of_halves(builder: Any, vector: VectorType, x: Any, y: Any) -> Any:
    """Each int32 lane holds two int16s. This is the pattern for which LLVM has one instruction on x86."""
    halves, words = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, halves), words) for each in (x, y)))
    even, odd = (ir.Constant(vector.llvm, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.add(
        builder.shuffle_vector(products, products, even), builder.shuffle_vector(products, products, odd)
    )


dot_of_halves = _binary(_dot_of_halves)


def _select(typer: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes where `mask` holds, else `other`. At least one of them is a vector."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(_as_vector(context, builder, *p, signature.return_type) for p in pairs))

    vector = _vector_among(chosen, other)
    return vector and (vector(mask, chosen, other), lower)


def _any_lane(typer: Any, mask: Any) -> Any:
    """Whether the mask holds in at least one lane."""
    bits = ir.IntType(LANES)
    return types.boolean(mask), lambda _, builder, __, x: builder.icmp_unsigned(
        "!=", builder.bitcast(x[0], bits), bits(0)
    )


def _repeat(typer: Any, scalar: Any, lane: Any) -> Any:
    """A vector of `lane`s that all hold `scalar`."""
    vector = VectorType(lane.instance_type)
    return vector(scalar, lane), lambda context, builder, _, x: _as_vector(context, builder, x[0], scalar, vector)


def _convert(typer: Any, source: Any, lane: Any) -> Any:
    """The same values in `lane`s. Floats are cut toward zero, and must fit; integers wrap."""
    vector = VectorType(lane.instance_type)
    if source.is_float:
        name = "fptosi" if not vector.is_float else "fpext" if vector.bits > source.bits else "fptrunc"
    else:
        name = "sitofp" if vector.is_float else "sext" if vector.bits > source.bits else "trunc"
    return vector(source, lane), lambda context, builder, _, x: getattr(builder, name)(x[0], vector.llvm)


def _reinterpret(typer: Any, source: Any, lane: Any) -> Any:
    """The same bits in `lane`s."""
    vector = VectorType(lane.instance_type)
    return vector(source, lane), lambda context, builder, _, x: builder.bitcast(x[0], vector.llvm)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    first = builder.gep(data, [builder.mul(row, row.type(LANES))])
    return builder.bitcast(first, VectorType(array.dtype).llvm.as_pointer())


def _load(typer: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous (rows, LANES) array."""
    return VectorType(array.dtype)(array, row), lambda *call: call[1].load(_row_pointer(*call), align=1)


def _spread(typer: Any, array: Any, row: Any, lane: Any) -> Any:
    """One element of a contiguous (rows, LANES) array, in every lane."""
    vector = VectorType(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.bitcast(_row_pointer(context, builder, signature, arguments), vector.llvm.element.as_pointer())
        return _as_vector(context, builder, builder.load(builder.gep(first, [arguments[2]])), array.dtype, vector)

    return vector(array, row, lane), lower


def _store(typer: Any, array: Any, row: Any, vector: Any) -> Any:
    """Overwrite row `row` of a contiguous (rows, LANES) array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return (types.none(array, row, vector), lower) if vector == VectorType(array.dtype) else None


select, any_lane, repeat, convert, reinterpret, load, spread, store = map(
    intrinsic, (_select, _any_lane, _repeat, _convert, _reinterpret, _load, _spread, _store)
)

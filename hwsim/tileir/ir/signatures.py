"""The types of the AMX and WMMA intrinsics, and of the shuffles that feed them."""

from __future__ import annotations

import re

from hwsim.isa.intel import MNEMONICS
from hwsim.numerics.formats import BF16, F16, F32, FORMATS, S32, Format
from hwsim.tileir.ir.nodes import FRESH_BUFFER, HANDLE, Node, Type
from hwsim.tileir.ir.spans import Span

WMMA = re.compile(
    r"wmma\.(?P<what>load\.[abc]|store\.d|mma)\.sync\.aligned\.(?P<orders>(?:row|col)(?:\.(?:row|col))?)"
    r"\.m(?P<m>16|32|8)n(?P<n>16|8|32)k16\.(?P<types>f(?:16|32)(?:\.f(?:16|32))?)(?P<zero>\.ZERO)?"
)

# "@" is a buffer, "*" a vector, "#" a positive immediate, and the rest are scalar integers.
_PARAMETERS = {
    "tile_zero": "rows colbytes",
    "tile_load": "rows colbytes @buffer offset stride",
    "tile_store": "rows colbytes @buffer offset stride *tile",
    "tile_matmul": "rows colbytes k *C *A *B",
    "KWayInterleave": "#k *x #rows",
    "ConvolutionShuffle": "@buffer base stride #taps #cols #step offset",
    "ConvolutionShuffle+": "@buffer base stride #taps #cols #step offset repeat_stride #repeat_count",
}
_WMMA_PARAMETERS = {"load": "@buffer offset stride", "store": "@buffer *tile offset stride", "mma": "*A *B *C"}


def is_intrinsic(name: str) -> bool:
    return name in _PARAMETERS or name.startswith("wmma.")


def check_call(form: Span, name: str, type: Type, arguments: list[Node]) -> tuple[Type, Format | None]:
    """The call's true type, and the element type of the buffer that it accesses, if any."""
    if name.startswith("wmma."):
        return _check_wmma(form, name, type, arguments)
    if name not in _PARAMETERS:
        raise form.unsupported(f"the call {name[:80]!r} is not modelled. Use wmma.* or {', '.join(_PARAMETERS)}.")
    _check_arguments(form, name, _PARAMETERS[name], arguments)
    if name == "KWayInterleave":  # HardBoiled labels it BFloat whatever the operand is
        k, x, rows = arguments[0].detail, arguments[1].type, arguments[2].detail
        if rows % k or x.lanes % rows or x.lanes != type.lanes:
            raise form.ill_typed(f"{x} is not {rows} rows, in groups of {k}, with the result's {type.lanes} lanes.")
        return x, None
    if name.startswith("Convolution"):
        taps, cols, step = (argument.detail for argument in arguments[3:6])
        lanes = (taps // step + cols) * cols * (arguments[8].detail if name.endswith("+") else 1)
        _expect(form, name, type, Type(F16, lanes))
        return type, F16

    if name == "tile_store":
        return _expect(form, name, type, Type(S32, 1)), _one_of(form, "A stored tile", arguments[5].format, S32, F32)
    if name == "tile_load":
        return type, _one_of(form, name, type.format, FORMATS["s8"], FORMATS["u8"], BF16)
    if name == "tile_matmul":
        c, a, b = (argument.format for argument in arguments[3:])
        if (a.name, b.name) not in MNEMONICS or not c is type.format is (S32 if a.bits == 8 else F32):
            raise form.ill_typed(f"AMX has no {c} + {a} x {b} that gives {type}.")
    _one_of(form, name, type.format, S32, F32)
    return type, None


def parameter_kind(name: str, position: int) -> str:
    """ "@" for a buffer, "*" for a vector, and else "#"."""
    action = "zero" if name.endswith(".ZERO") else name.removeprefix("wmma.").partition(".")[0]
    parameters = (_PARAMETERS.get(name) or _WMMA_PARAMETERS.get(action, "")).split()
    return parameters[position][0] if position < len(parameters) and parameters[position][0] in "@*" else "#"


def stored_format(node: Node) -> Format | None:
    """What `node` stores to the enclosing ExprVar's buffer, if it is such a store."""
    if node.op != "Call" or "store" not in node.detail:
        return None
    handle, tile = (node.children[i] for i in ((2, 5) if node.detail == "tile_store" else (0, 1)))
    return tile.format if handle.source.detail == FRESH_BUFFER else None


def wmma_shapes(match: re.Match[str]) -> dict[str, tuple[int, int]]:
    m, n = int(match["m"]), int(match["n"])
    return {"a": (m, 16), "b": (16, n), "c": (m, n), "d": (m, n)}


def _check_wmma(form: Span, name: str, type: Type, arguments: list[Node]) -> tuple[Type, Format | None]:
    match = WMMA.fullmatch(name)
    if match is None or not _is_real(match):
        raise form.ill_typed(
            f"{name[:80]!r} is no f16 wmma intrinsic. Write one like wmma.load.a.sync.aligned.row.m16n16k16.f16."
        )
    action, _, operand = match["what"].partition(".")
    _check_arguments(form, name, "zero" if match["zero"] else _WMMA_PARAMETERS[action], arguments)
    formats, lanes = (
        [FORMATS[each] for each in match["types"].split(".")],
        {x: r * c for x, (r, c) in wmma_shapes(match).items()},
    )
    if action == "store":
        _expect(form, "The stored tile", arguments[1].type, Type(formats[0], lanes["d"]))
        return _expect(form, name, type, Type(S32, 1)), formats[0]
    if action == "load":  # HardBoiled gives every A and B 256 lanes, so the size comes from the name
        true_type = Type(formats[0], lanes[operand])
        _expect(form, name, true_type if type == Type(formats[0], 256) else type, true_type)
        return true_type, None if match["zero"] else formats[0]

    for operand, argument, format in zip("abc", arguments, (F16, F16, formats[1]), strict=True):
        _expect(form, f"Operand {operand.upper()}", argument.type, Type(format, lanes[operand]))
    for operand, argument, order in zip(
        "ab", (each.source for each in arguments), match["orders"].split("."), strict=False
    ):
        wanted = f"wmma.load.{operand}.sync.aligned.{order}.m{match['m']}n{match['n']}k16.f16"
        if argument.op == "Call" and argument.detail.startswith("wmma.load") and argument.detail != wanted:
            raise form.ill_typed(f"{name} takes its {operand.upper()} from {wanted}, not from {argument.detail}.")
    return _expect(form, name, type, Type(formats[0], lanes["d"])), None


def _is_real(match: re.Match[str]) -> bool:
    paired = match["what"] == "mma"
    return (
        int(match["m"]) * int(match["n"]) == 256
        and ("." in match["orders"]) == ("." in match["types"]) == paired
        and (match["what"] not in ("load.a", "load.b") or match["types"] == "f16")
        and (match["what"] == "load.c" or not match["zero"])
    )


def _check_arguments(form: Span, name: str, parameters: str, arguments: list[Node]) -> None:
    names = parameters.split()
    if len(arguments) != len(names):
        raise form.ill_typed(
            f"{name} has {len(arguments)} arguments. Pass {', '.join(each.lstrip('@*#') for each in names)}."
        )
    for parameter, argument in zip(names, arguments, strict=True):
        type = argument.type
        fits, wanted = {
            "@": (type == HANDLE, f"a buffer, {HANDLE}"),
            "*": (type.format is not None, "a vector"),
            "#": (type.is_integer and argument.op == "Imm" and argument.detail > 0, "a positive immediate"),
        }.get(parameter[0], (type.is_integer and type.lanes == 1, "a scalar integer"))
        if not fits:
            raise argument.form.ill_typed(f"{parameter.lstrip('@*#')} of {name} is {type}, but must be {wanted}.")


def _expect(form: Span, what: str, given: Type, wanted: Type) -> Type:
    if given != wanted:
        raise form.ill_typed(f"{what} is typed {given}, but must be {wanted}.")
    return wanted


def _one_of(form: Span, what: str, format: Format | None, *allowed: Format) -> Format:
    if format is None or format not in allowed:
        raise form.ill_typed(f"{what} has {format or 'no'} elements, but must have one of {list(allowed)}.")
    return format

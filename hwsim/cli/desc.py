"""`hwsim desc`."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated, Any

import typer

from hwsim import tcgen05
from hwsim.cli.inputs import full_opcode, integer, integers
from hwsim.cli.output import TAKES_NEGATIVES, Arch, Json, Svg, Table, group, report, save_picture
from hwsim.errors import InvalidInput, check_choice
from hwsim.layout.swizzles import CHUNK_BYTES, Swizzle
from hwsim.memory import Allocation
from hwsim.numerics.formats import Format
from hwsim.warpgroup.descriptor import MAJORS, Descriptor, Major
from hwsim.warpgroup.linting import lint_descriptor, operand_of
from hwsim.warpgroup.meaning import fields_of, is_tcgen05, line_width, stray_bits
from hwsim.warpgroup.solving import NoDescriptor, solve_descriptor

app = group("Matrix descriptors.", "hwsim desc explain 0x4000004000010040")

Value = Annotated[str, typer.Argument(help="64 bits, in hexadecimal or decimal.")]
Op = Annotated[str | None, typer.Option(help="The wgmma that reads it. A whole PTX line will do.")]
Operand = Annotated[str, typer.Option(help="a or b, with --op.")]
Shape = Annotated[str | None, typer.Option(help="(M or N) x K, without --op.", show_default="64 x one K step")]
Dtype = Annotated[str | None, typer.Option(help="The elements' type, without --op.", show_default="f16")]
ForTcgen05 = Annotated[bool, typer.Option("--tcgen05", help="For tcgen05, and not for wgmma.")]
MajorName = Annotated[str | None, typer.Option("--major", help="K or MN.")]


@app.command(context_settings=TAKES_NEGATIVES)
def explain(
    value: Value,
    major: MajorName = None,
    shape: Shape = None,
    dtype: Dtype = None,
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """Decode a wgmma or tcgen05 descriptor, and say what each field means.

    \b
    Example:
      hwsim desc explain 0x4000004000010000 --major K
    """
    descriptor, chosen = _descriptor(value), _major(major)
    fields, (sizes, format), stray = (
        fields_of(descriptor, chosen),
        _operand(None, "a", shape, dtype),
        stray_bits(descriptor),
    )
    rows = [(x.name, x.bits, x.value, x.meaning) for x in fields]
    parts: list[object] = [f"{descriptor:#018x}", Table(["field", "bits", "value", "meaning"], rows)]
    parts += [f"The unassigned bits {stray} are set. A field may have overflowed."] * bool(stray)
    if is_tcgen05(descriptor) and descriptor.encode() >> 61 in (3, 5, 7):
        parts.append("No tcgen05 descriptor has this swizzle mode.")
    else:
        descriptor = _readable(value)
        if getattr(descriptor, "chunk", None) == 32 and not (major or shape or dtype):  # only one operand suits it
            chosen, (sizes, format) = "MN", _operand(None, "a", None, "tf32")
        addresses, per_chunk = descriptor.addresses(sizes, format, chosen), 8 * CHUNK_BYTES // format.bits
        ks = sorted({k for k in (0, 1, per_chunk, sizes[1] - 1) if 0 <= k < sizes[1]})
        lines = [[row, *(f"{addresses[row, k]:#x}" for k in ks)] for row in (0, 1, 7, 8, 9) if row < sizes[0]]
        parts += [f"\nWhere it reads {chosen or 'K'}-major {format}:", Table(["row", *(f"k={k}" for k in ks)], lines)]
    save_picture(svg, descriptor, shape=sizes, dtype=format, major=chosen)
    report(as_json, _data(descriptor) | {"fields": fields, "unassigned_bits": stray}, *parts)


@app.command()
def encode(
    start: Annotated[str, typer.Option(help="The address. All three are in bytes.")] = "0",
    lbo: str = "0",
    sbo: str = "0",
    swizzle: Annotated[str, typer.Option(help="none, 32, 64 or 128.")] = "none",
    base_offset: int = 0,
    for_tcgen05: ForTcgen05 = False,
    chunk: Annotated[
        int, typer.Option(help="For tcgen05: the bytes that the 128B swizzle moves as one, 16 or 32.")
    ] = 16,
    as_json: Json = False,
) -> None:
    """Build a descriptor.

    \b
    Example:
      hwsim desc encode --start 0x400 --lbo 16 --sbo 1024 --swizzle 128B
    """
    sizes = integer(start, "--start"), integer(lbo, "--lbo"), integer(sbo, "--sbo")
    descriptor = Descriptor(*sizes, Swizzle.of(swizzle).width, base_offset)
    if for_tcgen05 or chunk != 16:
        descriptor = dataclasses.replace(tcgen05.SharedDescriptor.of(descriptor), chunk=chunk)
    report(as_json, _data(descriptor), descriptor)


@app.command(context_settings=TAKES_NEGATIVES)
def advance(
    value: Value,
    by: Annotated[str, typer.Argument(help="Bytes; or with --dtype, a shape.")],
    dtype: Dtype = None,
    as_json: Json = False,
) -> None:
    """Move a descriptor's start.

    \b
    Example:
      hwsim desc advance 0x4000004000010000 576x64 --dtype bf16
    """
    size, factors = _operand(None, "a", None, dtype)[1].bits if dtype else 8, integers(by, "The distance")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", by):
        raise InvalidInput(f"{by} could be a number or a shape. Leave the comma out, or write it as x.")
    if len(factors) > 1 and not dtype:
        raise InvalidInput(f"{by} is a shape. Say what its elements are, with --dtype.")
    for factor in factors:
        size *= factor
    moved, added = _descriptor(value).advance(bytes=size // 8), size // 8 // CHUNK_BYTES
    report(
        as_json,
        _data(moved) | {"bytes": size // 8, "added": added},
        f"{size // 8} bytes, so add {added} to the descriptor:",
        moved,
    )


@app.command(context_settings=TAKES_NEGATIVES)
def compare(
    first: Value,
    second: Value,
    major: MajorName = None,
    shape: Shape = None,
    dtype: Dtype = None,
    as_json: Json = False,
) -> None:
    """Show how two descriptors differ. It exits with 1 if they read different addresses.

    \b
    Example:
      hwsim desc compare 0x4000004000010040 0x4000004000000040
    """
    pair, (sizes, format) = (_readable(first), _readable(second)), _operand(None, "a", shape, dtype)
    values = [_data(descriptor) for descriptor in pair]
    rows = [
        (key, x, y, "" if x == y else "differs")
        for (key, x), y in zip(values[0].items(), values[1].values(), strict=True)
    ]
    ours, theirs = (descriptor.addresses(sizes, format, _major(major)) for descriptor in pair)
    count = int((ours != theirs).sum())
    summary = (
        f"For {sizes[0]} x {sizes[1]} {_major(major) or 'K'}-major {format}, {count} of {ours.size} addresses differ."
    )
    data = {"first": values[0], "second": values[1], "different_addresses": count}
    report(as_json, data, Table(["field", "first", "second", ""], rows), summary, found=count > 0)


@app.command(context_settings=TAKES_NEGATIVES)
def lint(
    value: Value,
    op: Op = None,
    operand: Operand = "a",
    shape: Shape = None,
    dtype: Dtype = None,
    major: MajorName = None,
    tile: Annotated[list[str] | None, typer.Option(help="An allocation, as ADDRESS,BYTES. May be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Look for overlap, misalignment, reads outside the tile and ignored fields. All but the last exit with 1.

    \b
    Example:
      hwsim desc lint 0xC000001000010000 --shape 64x16 --dtype bf16 --tile 0,2048
    """
    sizes, format = _operand(op, operand, shape, dtype)
    memory = [Allocation(f"tile {i}", *integers(text, "--tile", 2)) for i, text in enumerate(tile or ())]
    descriptor = _readable(value)
    if is_tcgen05(descriptor) and not op:
        found = tcgen05.lint_descriptor(descriptor, sizes, format, _major(major), memory=memory)
    else:
        found = lint_descriptor(_descriptor(value), shape=sizes, dtype=format, major=_major(major), memory=memory)
    report(
        as_json,
        {"findings": found},
        *found,
        not found and "No finding.",
        found=any(x.code != "ignored-field" for x in found),
    )


@app.command()
def solve(
    addresses: Annotated[str, typer.Argument(help="An .npy of byte addresses [M or N, k], or a formula in row and k.")],
    shape: Shape = None,
    dtype: Dtype = None,
    major: MajorName = None,
    for_tcgen05: ForTcgen05 = False,
    as_json: Json = False,
) -> None:
    """Find the descriptor that reads what a writer stored, or say why there is none.

    \b
    Example:
      hwsim desc solve '1024 + row*128 + (2*k ^ row%8*16)'
    """
    from hwsim.cli.arrays import is_array_file, read_array
    from hwsim.cli.formulas import tabulate

    sizes, format = _operand(None, "a", shape, dtype)
    table = read_array(addresses) if is_array_file(addresses) else tabulate(addresses, row=sizes[0], k=sizes[1])
    try:
        descriptor = (tcgen05.solve_descriptor if for_tcgen05 else solve_descriptor)(table, format, _major(major))
    except NoDescriptor as reason:
        report(as_json, {"descriptor": None, "reason": str(reason)}, reason, found=True)
    else:
        report(as_json, _data(descriptor) | {"major": descriptor.major}, descriptor)


@app.command(context_settings=TAKES_NEGATIVES)
def instruction(
    kind: Annotated[str, typer.Argument(help="The .kind of the tcgen05.mma, such as f16 or mxf4nvf4.")],
    given: Annotated[
        list[str], typer.Argument(help="32 bits to decode; or fields to encode, such as m=128 n=64 a=bf16.")
    ],
    cta_group: int = 1,
    ws: Annotated[bool, typer.Option("--ws", help="It is weight-stationary.")] = False,
    block: Annotated[int | None, typer.Option(help="With scales: 16 or 32.")] = None,
    arch: Arch = "sm_100",
    as_json: Json = False,
) -> None:
    """Decode or build tcgen05's instruction descriptor. It exits with 1 if the instruction cannot use it.

    \b
    Example:
      hwsim desc instruction f16 0x08400490
    """
    from hwsim.tcgen05.instruction_descriptor import fields_of as bit_fields_of

    found = _instruction_descriptor(kind, given)
    bits, problems = found.encode(), found.lint(cta_group=cta_group, ws=ws, block=block, arch=arch)
    rows = [(x.name, x.span, (bits & x.mask) >> x.shift, getattr(found, x.name)) for x in bit_fields_of(found.kind)]
    data = {"descriptor": f"{bits:#010x}", "fields": {row[0]: row[3] for row in rows}, "problems": problems}
    table = Table(["field", "bits", "code", "meaning"], rows)
    report(as_json, data, found, table, *(f"Illegal: {problem}." for problem in problems), found=bool(problems))


def _instruction_descriptor(kind: str, given: list[str]) -> tcgen05.InstructionDescriptor:
    if len(given) == 1 and "=" not in given[0]:
        return tcgen05.InstructionDescriptor.decode(integer(given[0], "The descriptor"), kind)
    names = [each.name for each in dataclasses.fields(tcgen05.InstructionDescriptor)[1:-1]]
    values: dict[str, Any] = {}
    for name, _, text in (each.partition("=") for each in given):
        name = check_choice("A field", name.replace("-", "_"), names)
        flag = {"": "1", "true": "1", "false": "0"}.get(text.lower(), text)
        values[name] = text if name in ("a", "b", "d", "scale") else integer(flag, name)
    if missing := [name for name in "mna" if name not in values]:
        raise InvalidInput(f"The field {missing[0]} is missing. Give at least m, n and a, as in m=128 n=64 a=bf16.")
    return tcgen05.InstructionDescriptor(kind, **values)


def _descriptor(text: str) -> Descriptor:
    """A line of code will do, if it has just one long number."""
    numbers = re.findall(r"(?<![\w%])-?(?:0x[\w']{9,}|\d{10,}\w*)", text, re.I)
    return Descriptor.from_bits(numbers[0] if len(numbers) == 1 else text.strip().rstrip(",;"))


def _readable(text: str) -> Descriptor:
    descriptor = _descriptor(text)
    return tcgen05.SharedDescriptor.from_bits(descriptor.encode()) if is_tcgen05(descriptor) else descriptor


def _major(name: str | None) -> Major | None:
    spelt = name and re.sub(r"[-_ ]?major$", "", name.strip(), flags=re.I).upper()
    return check_choice("--major", "MN" if spelt in ("M", "N") else spelt, MAJORS) if spelt else None


def _operand(op: str | None, operand: str, shape: str | None, dtype: str | None) -> tuple[tuple[int, int], Format]:
    sizes = integers(shape, "--shape", 2) if shape else None
    return operand_of(op and full_opcode(op), operand, (sizes[0], sizes[1]) if sizes else None, dtype)


def _data(descriptor: Descriptor) -> dict[str, Any]:
    fields = {name: getattr(descriptor, name) for name in ("start", "lbo", "sbo", "base_offset")}
    fields["swizzle"] = line_width(descriptor)
    return {"descriptor": f"{descriptor:#018x}", **fields, "kind": "tcgen05" if is_tcgen05(descriptor) else "wgmma"}

"""`hwsim banks`."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from hwsim.cli.formulas import tabulate
from hwsim.cli.inputs import integer, words
from hwsim.cli.output import Json, Svg, report, save_picture
from hwsim.errors import check_choice
from hwsim.isa.chips import gpu_of, is_cdna4
from hwsim.layout.swizzles import CuteSwizzle, Swizzle
from hwsim.memory import bank_conflicts
from hwsim.numerics.arrays import as_numpy


def command(
    addresses: Annotated[list[str], typer.Argument(help="Each lane's byte address, or a formula in lane.")],
    width: Annotated[int, typer.Option(help="Bytes a lane: 1, 2, 4, 8 or 16, and on AMD 12. For ldmatrix, 16.")] = 4,
    swizzle: Annotated[str, typer.Option(help="Apply this first: 32, 64, 128, or any of CuTe's.")] = "none",
    dtype: Annotated[str, typer.Option(help="The elements that CuTe's swizzle counts. Addresses stay bytes.")] = "u8",
    pitch: Annotated[int | None, typer.Option(help="Bytes a row, for the advice on padding.")] = None,
    arch: Annotated[str, typer.Option(help="The chip. On AMD's, this is the LDS and a wave of 64.")] = "sm_90",
    write: Annotated[bool, typer.Option("--write", help="A write, whose phases on AMD are not a read's.")] = False,
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """The bank conflicts of one warp's access, and their cure. It exits with 1 if there are any.

    \b
    Example:
      hwsim banks 'lane*128' --width 16 --swizzle 128
      hwsim banks 'lane*64' --width 16 --arch MI300X
    """
    text = " ".join(addresses)
    is_formula = re.search(r"lane|[*+^%]", text, re.I)
    is_hex = any(re.fullmatch(r"[0-9]*[a-f][0-9a-f]*", word, re.I) for word in words(text))  # then all of them are
    numbers = (integer(word, "An address", hexadecimal=is_hex) for word in words(text))
    on_amd = is_cdna4(arch) or gpu_of(arch).vendor == "AMD"
    given = tabulate(text, lane=64 if on_amd else 32) if is_formula else as_numpy(list(numbers), "addresses")
    if on_amd:
        from hwsim.mfma import lds

        access = f"ds_{'write' if write else 'read'}_b{8 * check_choice('--width', width, (1, 2, 4, 8, 12, 16))}"
        found = lds.bank_conflicts(given, access, arch=arch, pitch=pitch)
    else:
        found = bank_conflicts(given, width, pitch=pitch)
    is_cutes = "," in swizzle
    pattern = CuteSwizzle.parse(swizzle, dtype) if is_cutes else Swizzle.of(swizzle).as_cute()
    found = found.swizzled(pattern)
    save_picture(svg, found)
    names = ("ways", "conflicts", "wavefronts", "phases", "collisions", "cures")
    data = {name: getattr(found, name) for name in names}
    report(as_json, data, is_cutes and pattern.describe(), found, found=found.conflicts > 0)

"""TMA boxes, over arrays whose elements name themselves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hwsim.conform.probes.writing import Built, Probe, Writer, vector
from hwsim.evidence import is_assumed
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of
from hwsim.warpgroup import SharedMemory, TensorMap, Warpgroup

_IMAGE_BYTES = 8192
_BOX = [16, 16]
_Cases = dict[str, tuple[str, dict[str, Any]]]
"""By a name, of which the first word counts: "load" or "store", and the arguments of `box`."""
_TRIES = 48  # of a millisecond each, so that a wrong byte count is recorded and not a hang


def probes(chip: Chip) -> Iterator[Probe]:
    for name, (way, case) in (_hoppers() if chip.number == 90 else _blackwells()).items():
        behaviour = _behaviour({"box": _BOX, **case}, format_of(case.get("type", "u16")).bits // 8)
        yield Probe(
            f"tma-{way}-{name.partition(' ')[0]}", partial(box, way, target=chip.target, **case), is_assumed(behaviour)
        )


def _both_ways(cases: dict[str, dict[str, Any]]) -> _Cases:
    return {f"{name} {way}": (way, case) for name, case in cases.items() for way in ("load", "store")}


def _hoppers() -> _Cases:
    cases: dict[str, dict[str, Any]] = {}
    for rank in range(1, 6):
        shape, size = [3, 4, 5, 9, 96][-rank:], [2, 2, 2, 4, 32][-rank:]
        cases[f"rank{rank}"] = {"shape": shape, "box": size, "corner": [1, 1, 2, 3, 8][-rank:]}
        cases[f"rank{rank}-edge"] = {"shape": shape, "box": size, "corner": [2, 3, 4, 7, 80][-rank:]}
    for swizzle in (32, 64, 128):
        cases[f"swizzle{swizzle}"] = {"box": [16, swizzle // 2], "swizzle": swizzle}
        cases[f"swizzle{swizzle}-off-repeat"] = {"box": [16, swizzle // 2], "swizzle": swizzle, "address": 384}
        cases[f"swizzle{swizzle}-narrow"] = {"box": [16, 8], "swizzle": swizzle}
    cases["strided"] = {"element_strides": [2, 1]}
    cases["strided-with-remainder"] = {"element_strides": [3, 1]}
    cases["ragged-row"] = {"view": {"shape": [24, 21], "strides": [192, 2]}}
    cases["u8"], cases["u64"] = {"type": "u8"}, {"type": "u64"}
    cube = {"shape": [4, 6, 64], "corner": [1, 1, 1]}
    cases["interleave-16"] = {**cube, "box": [2, 4, 2], "interleave": 16}
    cases["interleave-32"] = {**cube, "box": [2, 4, 1], "interleave": 32, "swizzle": 32}
    images = {"shape": [3, 5, 7, 32], "box": [48, 16], "corner": [1, 2, 3, 8]}
    cases["im2col"] = {**images, "corners": [[0, 1], [-1, -2]]}
    cases["im2col-strided"] = {**images, "corners": [[0, 1], [0, -1]], "element_strides": [1, 2, 2, 1]}

    loads: dict[str, dict[str, Any]] = {
        f"nan-{x}": {"type": x, "corner": [-3, -8], "oob_fill": "nan"} for x in ("f16", "bf16", "f32", "f64")
    }
    loads |= {"outside": {"corner": [-100, 400]}, "tf32": {"type": "f32", "dtype": "tf32"}}
    loads["im2col-padded"] = {**images, "corners": [[-1, -2], [-1, 0]], "offsets": [2, 1], "swizzle": 32}
    reductions = [("add", x) for x in ("u32", "u64", "f16", "bf16", "f32")] + [
        ("min", "s32"),
        ("min", "bf16"),
        ("max", "u32"),
    ]
    reductions += [(name, "u32") for name in ("inc", "dec", "and", "or", "xor")]
    return {
        **_both_ways(cases),
        **{name: ("load", case) for name, case in loads.items()},
        **{f"reduce-{name}-{type}": ("store", {"reduce": name, "type": type}) for name, type in reductions},
    }


def _blackwells() -> _Cases:
    wide = {"box": [16, 64], "swizzle": 128}
    cases: dict[str, dict[str, Any]] = {
        "swizzle128": wide,
        "atoms-32B": {**wide, "swizzle_atom": "32B"},
        "four-rows": {"box": [1, 32], "corner": [7, 2, 30, 11, 8], "swizzle": 64},
        "b4x16": {"type": "u8", "packing": "b4x16", "box": [16, 64], "corner": [2, 32]},
    }
    return {
        **_both_ways(cases),
        "atoms-32B-flipped": ("load", {**wide, "swizzle_atom": "32B_flip_8B"}),
        "atoms-64B": ("store", {**wide, "swizzle_atom": "64B"}),
    }


def _behaviour(options: dict[str, Any], item_bytes: int) -> str:
    """The guess that a map rests on, if any."""
    if options.get("interleave"):
        return "movement/tma/interleave"
    if "corners" in options and "element_strides" in options:
        return "movement/tma/im2col-strides"
    is_narrow = options["box"][-1] * item_bytes < options.get("swizzle", 0)
    return "movement/tma/narrow-box" if is_narrow else "movement/tma"


def box(
    way: str,
    shape: list[int] | None = None,
    corner: list[int] | None = None,
    type: str = "u16",
    address: int = 0,
    view: dict[str, Any] | None = None,
    extra_bytes: int = 0,
    target: object = "sm_90a",
    reduce: str | None = None,
    offsets: list[int] | None = None,
    **options: Any,
) -> Built:
    """Both the array and shared memory are read back, and for a load whether its barrier completed.

    A `corner` of five coordinates in a matrix is four rows to gather or scatter, and a column.
    """
    shape, corner, format = shape or [24, 96], corner or [2, 8 if format_of(type).bits > 8 else 16], format_of(type)
    options = {"box": _BOX, **options}
    codes = np.arange(math.prod(shape), dtype=np.uint64) * (0x9E3779B1 if format.bits >= 32 else 1)
    array = codes.astype(format.code_dtype).view(format.dtype).reshape(shape)
    image = 0x8000 + np.arange(_IMAGE_BYTES // 2, dtype=np.uint16)
    arrays = {"array": array, "image": image, "complete": np.zeros(32, np.uint32)}
    tensor_map = {"array": "array", **(view or {}), **options}
    steps = options.get("element_strides", [1] * len(shape))
    gathers, is_im2col = len(corner) > len(shape), "corners" in options

    def mapping(array: Array) -> TensorMap:
        whole = TensorMap(array[tuple(map(slice, view["shape"]))] if view else array, **options)
        return whole.gather4 if gathers else whole

    if gathers or options.keys() & {"corners", "interleave", "packing"}:
        size = mapping(array).bytes
    else:  # also for the maps that hwsim refuses
        size = array.itemsize * math.prod(-(-n // step) for n, step in zip(options["box"], steps, strict=True))

    writer = Writer(target, arrays, tensor_map)
    first, barrier = writer.compute("setp.eq.u32", "%thread", 0, bits=1), f"[%smem+{_IMAGE_BYTES}]"
    writer.add(f"@{first} mbarrier.init.shared::cta.b64 {barrier}, 1")
    writer.copy("image", to_shared=True, fence=True)
    coordinates = [corner[-1], *corner[:-1]] if gathers else corner[::-1]
    place = f"[%map, {vector([writer.compute('mov.b32', x) for x in coordinates])}]"
    copy = f"@{first} cp{'.reduce' if reduce else ''}.async.bulk.tensor.{len(shape)}d"
    if way == "store":
        mode = ".tile::scatter4" if gathers else ".im2col_no_offs" if is_im2col else f".{reduce}" if reduce else ""
        writer.add(f"{copy}.global.shared::cta{mode}.bulk_group {place}, [%smem+{address}]")
        writer.add("cp.async.bulk.commit_group", "cp.async.bulk.wait_group 0")
    else:
        mode, operands = ".tile::gather4" if gathers else "", f"[%smem+{address}], {place}, {barrier}"
        if is_im2col:
            taps = [writer.compute("mov.b16", x, bits=16) for x in reversed(offsets or [0] * (len(shape) - 2))]
            mode, operands = ".im2col", f"{operands}, {vector(taps)}"
        writer.add(f"@{first} mbarrier.arrive.expect_tx.shared::cta.b64 _, {barrier}, {size + extra_bytes}")
        writer.add(f"{copy}.shared::cluster.global{mode}.mbarrier::complete_tx::bytes {operands}")
        tries = writer.compute("mov.u32", 0)
        writer.add("WAIT:", "nanosleep.u32 1000000", f"add.u32 {tries}, {tries}, 1")
        done = writer.compute("mbarrier.test_wait.parity.shared::cta.b64", barrier, 0, bits=1)
        writer.add(f"@{writer.compute('setp.lt.and.u32', tries, _TRIES, f'!{done}', bits=1)} bra WAIT")
        writer.store("complete", [writer.compute("selp.u32", 1, 0, done)])
        writer.copy("image", to_shared=False)

    def expected() -> dict[str, Array]:
        smem, after = SharedMemory(), array.copy()
        whole = mapping(after)
        smem.write(0, image)
        (wg := Warpgroup(smem)).fence_proxy_async()
        if way == "store":
            wg.tma_store(whole, corner, address, reduce=reduce)
            return {"array": after}
        (full := wg.mbarrier()).arrive(expect_tx=whole.bytes)
        wg.tma_load(address, whole, corner, full, offsets=offsets)
        full.wait(0)
        return {"image": smem.read(0, image.size, "u16"), "complete": np.ones(32, np.uint32)}

    outputs = ["array"] if way == "store" else ["image", "complete"]
    return Built(
        writer.job(outputs, 1, 32, _IMAGE_BYTES + 8, behaviours=[_behaviour(options, array.itemsize)]), expected
    )

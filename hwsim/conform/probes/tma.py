"""TMA boxes, over arrays whose elements name themselves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hwsim.conform.probes.writing import Built, Probe, Writer, vector
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of
from hwsim.warpgroup import SharedMemory, TensorMap, Warpgroup

_IMAGE_BYTES = 8192
_TRIES = 48  # of a millisecond each, so that a wrong byte count is recorded and not a hang


def probes() -> Iterator[Probe]:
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
    for name, case in cases.items():
        yield from (Probe(f"tma-{way}-{name}", partial(box, way, **case)) for way in ("load", "store"))
    for type in ("f16", "bf16", "f32", "f64"):
        yield Probe(f"tma-load-nan-{type}", partial(box, "load", type=type, corner=[-3, -8], oob_fill="nan"))
    yield Probe("tma-load-outside", partial(box, "load", corner=[-100, 400]))
    yield Probe("tma-load-tf32", partial(box, "load", type="f32", dtype="tf32"))


def box(
    way: str,
    shape: list[int] | None = None,
    corner: list[int] | None = None,
    type: str = "u16",
    address: int = 0,
    view: dict[str, Any] | None = None,
    extra_bytes: int = 0,
    **options: Any,
) -> Built:
    """Both the array and shared memory are read back, and for a load whether its barrier completed."""
    shape, corner, format = shape or [24, 96], corner or [2, 8 if format_of(type).bits > 8 else 16], format_of(type)
    options = {"box": [16, 16], **options}
    codes = np.arange(math.prod(shape), dtype=np.uint64) * (0x9E3779B1 if format.bits >= 32 else 1)
    array = codes.astype(format.code_dtype).view(format.dtype).reshape(shape)
    image = 0x8000 + np.arange(_IMAGE_BYTES // 2, dtype=np.uint16)
    arrays = {"array": array, "image": image, "complete": np.zeros(32, np.uint32)}
    tensor_map = {"array": "array", **(view or {}), **options}
    steps = options.get("element_strides", [1] * len(shape))
    size = array.itemsize * math.prod(-(-n // step) for n, step in zip(options["box"], steps, strict=True))

    writer = Writer("sm_90a", arrays, tensor_map)
    first, barrier = writer.compute("setp.eq.u32", "%thread", 0, bits=1), f"[%smem+{_IMAGE_BYTES}]"
    writer.add(f"@{first} mbarrier.init.shared::cta.b64 {barrier}, 1")
    writer.copy("image", to_shared=True, fence=True)
    place = f"[%map, {vector([writer.compute('mov.b32', x) for x in reversed(corner)])}]"
    copy = f"@{first} cp.async.bulk.tensor.{len(shape)}d"
    if way == "store":
        writer.add(f"{copy}.global.shared::cta.bulk_group {place}, [%smem+{address}]")
        writer.add("cp.async.bulk.commit_group", "cp.async.bulk.wait_group 0")
    else:
        writer.add(f"@{first} mbarrier.arrive.expect_tx.shared::cta.b64 _, {barrier}, {size + extra_bytes}")
        writer.add(f"{copy}.shared::cluster.global.mbarrier::complete_tx::bytes [%smem+{address}], {place}, {barrier}")
        tries = writer.compute("mov.u32", 0)
        writer.add("WAIT:", "nanosleep.u32 1000000", f"add.u32 {tries}, {tries}, 1")
        done = writer.compute("mbarrier.test_wait.parity.shared::cta.b64", barrier, 0, bits=1)
        writer.add(f"@{writer.compute('setp.lt.and.u32', tries, _TRIES, f'!{done}', bits=1)} bra WAIT")
        writer.store("complete", [writer.compute("selp.u32", 1, 0, done)])
        writer.copy("image", to_shared=False)

    def expected() -> dict[str, Array]:
        smem, after = SharedMemory(), array.copy()
        whole = TensorMap(after[tuple(map(slice, view["shape"]))] if view else after, **options)
        smem.write(0, image)
        (wg := Warpgroup(smem)).fence_proxy_async()
        if way == "store":
            wg.tma_store(whole, corner, address)
            return {"array": after}
        (full := wg.mbarrier()).arrive(expect_tx=whole.bytes)
        wg.tma_load(address, whole, corner, full)
        full.wait(0)
        return {"image": smem.read(0, image.size, "u16"), "complete": np.ones(32, np.uint32)}

    narrow = options["box"][-1] * array.itemsize < options.get("swizzle", 0)
    outputs = ["array"] if way == "store" else ["image", "complete"]
    return Built(
        writer.job(outputs, 1, 32, _IMAGE_BYTES + 8, behaviours=[f"movement/tma{'/narrow-box' * narrow}"]), expected
    )

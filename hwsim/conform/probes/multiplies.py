"""wgmma, mma and wmma on hard operands. The registers are raw, so each probe tests its layouts too."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from hwsim import wmma
from hwsim.conform.job import Job
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of, vector
from hwsim.evidence import is_assumed
from hwsim.isa import Instruction, instruction, opcodes
from hwsim.isa.chips import Chip, chip_of
from hwsim.isa.sparsity import selectors, stored_columns
from hwsim.memory.space import bytes_of
from hwsim.numerics.arrays import Array, codes_of
from hwsim.numerics.packing import pack, unpack
from hwsim.testing.operands import hard_problem
from hwsim.warpgroup import Descriptor, SharedMemory
from hwsim.warpgroup.descriptor import MAJORS

_WIDTHS = (8, 16, 24, 8, 32, 16, 8, 48, 16, 8, 96, 24, 8, 16, 256, 8, 16, 64, 8)
_NIBBLES = (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)


def probes(chip: Chip) -> Iterator[Probe]:
    for index, opcode in enumerate(dense_opcodes(chip.name)):
        op = instruction(opcode, chip.name)
        if op.unit == "mma" or (op.unit == "wmma" and (op.ptx_form.orders == ("row", "col") or index % 7 == 0)):
            yield Probe(_short(op), partial(_on_hard_operands, op, 4), _is_open(op))
    for index, opcode in enumerate(x for x in opcodes(chip.name, "mma") if ".sp" in x and ".block_scale" not in x):
        if "ordered_metadata" in opcode or index % 3 == 0:
            op = instruction(opcode, chip.name)
            yield Probe(_short(op), partial(_on_hard_operands, op, 4), _is_open(op))
    for opcode in [x for x in opcodes(chip.name, "mma") if ".block_scale" in x and ".sp" not in x][::2]:
        op = instruction(opcode, chip.name)
        yield Probe(_short(op), partial(_block_scaled, op, False), _is_open(op))
        if "ue4m3" in opcode:
            yield Probe(f"{_short(op)}-zero-scales", partial(_block_scaled, op, True), is_open=True)
    widths = itertools.cycle(_WIDTHS)
    for opcode in (x for x in opcodes(chip.name, "wgmma") if "m64n8k" in x):
        majors = ("KK", "KM", "MK", "MM") if instruction(opcode).format("a").bits == 16 else ("KK",)
        for sources in (*majors, *(f"R{major}" for major in dict.fromkeys(pair[1] for pair in majors))):
            op = instruction(opcode.replace("n8k", f"n{next(widths)}k"))
            yield Probe(f"{_short(op)}-{sources}", partial(_on_hard_operands, op, 1, sources), _is_open(op))


@cache
def dense_opcodes(arch: str) -> list[str]:
    """Without block scales. wgmma only with N = 32, and on sm_70 wmma only where its layouts are known."""
    wanted = (
        x for x in opcodes(arch) if ".sp" not in x and ".block_scale" not in x and ("wgmma" not in x or "m64n32k" in x)
    )
    return [x for x in wanted if arch != "sm_70" or "wmma" not in x or "m16n16k16" in x]


def _short(op: Instruction) -> str:
    return op.opcode.replace(".sync.aligned", "").replace(".mma_async", "").replace("::", "-")


def _on_hard_operands(op: Instruction, cases: int, sources: str = "KK") -> Built:
    return multiplying(op, hard_operands(op, seed_of(op.opcode + sources), cases), sources, varied=True)


def hard_operands(op: Instruction, seed: int, cases: int) -> list[Array]:
    """A, B and C, each with a first axis of cases."""
    formats, batch = (op.format("a"), op.format("b"), op.format("c")), (cases, *op.layout("d").array_shape[:-2])
    problems = [hard_problem(seed + i, formats, op.m, op.n, op.k) for i in range(np.prod(batch))]
    a, b, c = (np.stack(parts).reshape(*batch, *parts[0].shape) for parts in zip(*problems, strict=True))
    return [a[..., : op.shape("a")[1]].copy(), b, c]


def multiplying(op: Instruction, operands: list[Array], sources: str = "KK", varied: bool = False) -> Built:
    """For wgmma, `sources` says whether A and B are K-major, MN-major or in registers."""
    a, b, c = operands
    if op.unit == "wgmma":
        return _wgmma(op, a[0], b[0], c[0], sources, varied)
    return (_mma if op.unit == "mma" else _wmma)(op, a, b, c)


def _behaviours(op: Instruction) -> list[str]:
    """Hard operands reach the limits of s32 and the NaNs of f64, where hwsim guesses."""
    guesses = {"arithmetic/satfinite": ".satfinite" in op.opcode, "arithmetic/f64-nan": op.format("d").name == "f64"}
    return [op.datapath.behaviour or "", *op.behaviours, *(name for name, applies in guesses.items() if applies)]


def _is_open(op: Instruction) -> bool:
    return any(map(is_assumed, _behaviours(op)))


def _about(op: Instruction) -> dict[str, Any]:
    return {"family": op.unit, "opcode": op.opcode, "behaviours": _behaviours(op)}


def _random_nibbles(op: Instruction, rng: np.random.Generator) -> Array:
    return rng.choice((0x4, 0xE) if op.format("a").bits == 32 else _NIBBLES, op.layout("meta").shape).astype(np.uint8)


def _mma(op: Instruction, a: Array, b: Array, c: Array) -> Built:
    arrays = {name: op.to_registers(name, x) for name, x in zip("abc", (a, b, c), strict=True)}
    layout, rng = op.layout("d"), np.random.default_rng(seed_of(op.opcode))
    arrays["d"] = np.zeros((len(a), 32, layout.registers), f"uint{layout.register_bits}")
    nibbles, selector = None, 0
    if op.sparse:  # the threads that the selector leaves out hold other metadata
        nibbles, selector = _random_nibbles(op, rng), int(rng.choice(selectors(op.layout("meta"))))
        others, chosen = op.metadata_registers(_random_nibbles(op, rng)), op.metadata_registers(nibbles)
        is_chosen = np.arange(32) % 4 * len(selectors(op.layout("meta"))) // 4 == selector
        arrays["meta"] = np.tile(np.where(is_chosen, chosen, others)[:, None], (len(a), 1, 1))
    writer = Writer(chip_of(op.chip).target, arrays)
    d = [writer.new(layout.register_bits) for _ in range(layout.registers)]
    operands = [vector(registers) for registers in (d, *map(writer.load, "abc"))]
    if op.sparse:
        operands += [*writer.load("meta"), str(selector)]
    writer.add(f"{op} {', '.join(operands)}")
    writer.store("d", d)
    job = writer.job(["d"], 1, 32 * len(a), **_about(op), selector=selector)
    return Built(job, lambda: {"d": op.to_registers("d", op(a, b, c, meta=nibbles))})


def _block_scaled(op: Instruction, has_zeros: bool) -> Built:
    """Every thread holds four scales of its own, so the probe also shows which of them count."""
    rng, operands = np.random.default_rng(seed_of(op.opcode)), hard_operands(op, seed_of(op.opcode), 4)
    arrays = {name: op.to_registers(name, x) for name, x in zip("abc", operands, strict=True)}
    scales = rng.integers(*((1, 0x7F) if "ue4m3" in op.opcode else (107, 147)), (4, 32, 8), np.uint8)
    if has_zeros:
        scales[rng.random(scales.shape) < 0.3] = 0
    writer = Writer(chip_of(op.chip).target, {**arrays, "scales": scales.view(np.uint32), "d": 0 * arrays["c"]})
    d, (scale_a, scale_b) = [writer.new() for _ in range(4)], writer.load("scales")
    registers = ", ".join(vector(each) for each in (d, *map(writer.load, "abc")))
    writer.add(f"{op} {registers}, {scale_a}, {{0, 1}}, {scale_b}, {{0, 2}}")
    writer.store("d", d)
    behaviours = ["arithmetic/zero-scale"] if has_zeros else [*_behaviours(op), "layouts/mma/scales"]
    return Built(writer.job(["d"], 1, 128, behaviours=behaviours))


def _wmma(op: Instruction, a: Array, b: Array, c: Array) -> Built:
    """A comes from shared memory and the rest from global, and every fragment is dumped."""
    orders = dict(zip("abc", (*op.ptx_form.orders, "row"), strict=True))
    matrices, types = dict(zip("abc", (a, b, c), strict=True)), {x: wmma.FragmentType.of(op, x) for x in "abcd"}
    arrays = {
        x: pack(y.swapaxes(1, 2) if orders[x] == "col" else y, "u64" if y.itemsize == 8 else "u32")
        for x, y in matrices.items()
    }
    arrays["d"] = np.zeros(c.shape, op.format("d").dtype)
    for name in "abc":
        layout = types[name].layout
        arrays[f"{name}_registers"] = np.zeros((len(a), 32, layout.registers), f"uint{layout.register_bits}")
    writer = Writer(chip_of(op.chip).target, arrays)
    writer.copy("a", to_shared=True)
    warp, fragments = writer.compute("shr.u32", "%thread", 5), {}
    for name, type in types.items():
        fragments[name] = [writer.new(type.layout.register_bits) for _ in range(type.layout.registers)]
    for name in "abc":
        size = arrays[name][0].nbytes
        at = writer.compute("mad.lo.u32", warp, size, "%smem") if name == "a" else writer.address(name, warp, size)
        qualifiers = f"{orders[name]}.{op.form.shape}.{'shared' if name == 'a' else 'global'}.{op.format(name)}"
        writer.add(f"wmma.load.{name}.sync.aligned.{qualifiers} {vector(fragments[name])}, [{at}]")
        writer.store(f"{name}_registers", fragments[name])
    writer.add(f"{op} {', '.join(vector(fragments[name]) for name in 'dabc')}")
    at = writer.address("d", warp, arrays["d"][0].nbytes)
    writer.add(
        f"wmma.store.d.sync.aligned.row.{op.form.shape}.global.{op.format('d')} [{at}], {vector(fragments['d'])}"
    )

    def expected() -> dict[str, Array]:
        held = {x: [wmma.Fragment.from_numpy(types[x], y).registers for y in matrices[x]] for x in "abc"}
        return {"d": op(a, b, c), **{f"{name}_registers": np.stack(each) for name, each in held.items()}}

    outputs = [name for name in arrays if name not in matrices]
    return Built(writer.job(outputs, 1, 32 * len(a), arrays["a"].nbytes, **_about(op)), expected)


def _wgmma(op: Instruction, a: Array, b: Array, c: Array, sources: str, varied: bool) -> Built:
    """One CTA for each swizzle, and a last with scale-d false."""
    rng, smem, majors = (
        np.random.default_rng(seed_of(op.opcode)),
        SharedMemory(),
        [MAJORS[x == "M"] for x in sources],
    )
    swizzles = [x for x in (0, 32, 64, 128) if (x, op.sparse, majors[1]) != (32, True, "K")] if varied else [128]
    pairs = [
        [
            smem.tile(x, name, swizzle, major, dtype=op.format(name)).descriptor().encode()
            for x, name, major in zip((a, b), "ab", majors, strict=True)
        ]
        for swizzle in swizzles
    ]
    pairs += pairs[-1:] * varied
    image = smem.read(0, max(allocation.end for allocation in smem.allocations.values()))
    scale_d = np.arange(len(pairs)) < len(swizzles)
    scales = rng.choice([1, 1, -1], 2).tolist() if varied and op.format("d").name != "s32" else [1, 1]
    nibbles = _random_nibbles(op, rng) if op.sparse else None
    meta = None if nibbles is None else op.metadata_registers(nibbles)
    fragment = op.to_registers("a", a) if sources[0] == "R" else None
    selector = int(rng.integers(2)) if op.format("a").bits > 8 else 0
    job = wgmma_job(
        op,
        image,
        np.array(pairs, np.uint64),
        op.to_registers("c", c),
        scale_d,
        fragment,
        meta,
        selector,
        scales,
        sources,
    )

    def expected() -> dict[str, Array]:
        left, right = (_scaled(x, scale) for x, scale in zip((a, b), scales, strict=True))
        return {"d": np.stack([op.to_registers("d", op(left, right, c if x else None, meta=nibbles)) for x in scale_d])}

    return Built(job, expected)


def _scaled(values: Array, scale: int) -> Array:
    codes = codes_of(values)
    return values if scale == 1 else (codes ^ 1 << 8 * values.itemsize - 1).view(values.dtype)


def wgmma_job(
    op: Instruction,
    image: Array,
    descriptors: Array,
    c: Array,
    scale_d: Array,
    a: Array | None = None,
    meta: Array | None = None,
    selector: int = 0,
    scales: list[int] | None = None,
    sources: str = "KK",
) -> Job:
    """`descriptors` are [CTA, A or B], or [CTA, warp, A or B], and count from the start of `image`."""
    per_warp = descriptors if descriptors.ndim == 3 else descriptors[:, None].repeat(4, axis=1)
    arrays = {
        "image": bytes_of(image, "image"),
        "descriptors": per_warp,
        "scale_d": scale_d.astype(np.uint32)[:, None],
        "c": c,
    }
    arrays |= {name: x.reshape(128, -1) for name, x in (("a", a), ("meta", meta)) if x is not None}
    arrays["d"] = np.zeros((len(descriptors), *c.shape), np.uint32)
    writer, scales = Writer("sm_90a", arrays), scales or [1, 1]
    writer.copy("image", to_shared=True, fence=True)
    start = writer.compute("cvt.u64.u32", writer.compute("shr.u32", "%smem", 4), bits=64)
    given = writer.load("descriptors", writer.compute("shr.u32", "%id", 5))
    operands = [writer.compute("add.u64", descriptor, start, bits=64) for descriptor in given]
    if a is not None:
        operands[0] = vector(writer.load("a", "%thread"))
    if meta is not None:
        operands += [*writer.load("meta", "%thread"), str(selector)]
    operands.append(writer.compute("setp.ne.u32", *writer.load("scale_d", "%cta"), 0, bits=1))
    operands += map(str, scales * (op.format("d").name != "s32"))
    operands += [str(int(major == "M")) for major in sources.replace("R", "")] * (op.format("a").bits == 16)
    d = writer.load("c", "%thread")
    writer.add("wgmma.fence.sync.aligned", f"{op} {vector(d)}, {', '.join(operands)}")
    writer.add("wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned 0")
    writer.store("d", d)
    return writer.job(
        ["d"], len(descriptors), 128, image.nbytes, **_about(op), sources=sources, scales=scales, selector=selector
    )


def logical_operands(job: Job, op: Instruction, case: int) -> list[Array]:
    """The A, B and C of one case, as the model reads them. A sparse A is spread out again."""
    arrays = job.arrays
    if op.unit == "mma":
        a, b, c = (op.from_registers(name, arrays[name][case]) for name in "abc")
        return [_spread_out(op, a, arrays["meta"][case], job.about["selector"]) if op.sparse else a, b, c]
    if op.unit == "wmma":
        stored = (unpack(arrays[name][case], op.format(name)) for name in "abc")
        return [x.T if order == "col" else x for x, order in zip(stored, (*op.ptx_form.orders, "row"), strict=True)]
    smem, operands = SharedMemory(), []
    smem.write(0, arrays["image"])
    for i, (name, source) in enumerate(zip("ab", job.about["sources"], strict=True)):
        if source == "R":
            values = op.from_registers("a", arrays["a"])
        else:
            descriptor, shape = Descriptor.from_bits(int(arrays["descriptors"][case, 0, i])), op.shape(name)
            addresses = descriptor.addresses(
                shape[::-1] if i else shape, op.format(name), "MN" if source == "M" else "K"
            )
            values = smem.gather_operand(addresses, op.format(name), name).to_numpy()
        operands.append(_scaled(values.T if i else values, job.about["scales"][i]))
    if op.sparse:
        operands[0] = _spread_out(op, operands[0], arrays["meta"], job.about["selector"])
    return [*operands, op.from_registers("c", arrays["c"] * arrays["scale_d"][case])]


def _spread_out(op: Instruction, stored: Array, meta: Array, selector: int) -> Array:
    nibbles, dense = op.read_metadata(meta.ravel(), selector), np.zeros((op.m, op.k), stored.dtype)
    assert nibbles is not None
    columns = stored_columns(nibbles, op.format("a"), pairs=stored.shape[-1] == 4 * nibbles.shape[-1])
    np.put_along_axis(dense, columns, stored, axis=1)
    return dense

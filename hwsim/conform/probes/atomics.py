"""Atomics and bulk reductions on hard operands. Each thread has words of its own, so no order is at stake."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.conform.probes.operands import hard_words
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of, vector
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import element_of

_THREADS = 128
_SLOT_BYTES = 16
_EVERYWHERE = (
    *(f"{name}.b{bits}" for name in ("and", "or", "xor", "exch", "cas") for bits in (32, 64)),
    *(f"{name}.{type}" for name in ("min", "max") for type in ("u32", "s32", "u64", "s64")),
    *("cas.b16", "inc.u32", "dec.u32", "add.u32", "add.u64", "add.f32", "add.f64", "add.noftz.f16", "add.noftz.f16x2"),
)
_FROM_SM_90 = ("add.noftz.bf16", "add.noftz.bf16x2")
_VECTORS = (
    "add.v4.f32",
    *(f"{name}.noftz.{shape}" for name in ("add", "min", "max") for shape in ("v8.f16", "v4.bf16x2")),
)
_BULK = (
    *(f"{name}.{type}" for name in ("min", "max") for type in ("u32", "s64", "f16", "bf16")),
    *("inc.u32", "dec.u32", "xor.b64", "add.s32", "add.f32", "add.f64", "add.noftz.f16", "add.noftz.bf16"),
)


def probes(chip: Chip) -> Iterator[Probe]:
    is_new = chip.number >= 90
    scalars = _EVERYWHERE + _FROM_SM_90 * is_new
    for space, forms in (("global", scalars + _VECTORS * is_new), ("shared", scalars)):
        yield Probe(f"atomics-atom-{space}", partial(_atomics, chip, "atom", space, forms))
        reductions = tuple(form for form in forms if not form.startswith(("exch", "cas")))
        yield Probe(f"atomics-red-{space}", partial(_atomics, chip, "red", space, reductions))
    if is_new:
        yield Probe("atomics-bulk", partial(_bulk, chip))


def _bits_of(form: str) -> int:
    format, count = element_of(form.rpartition(".")[2])
    return format.bits * count


def _operands(name: str, forms: tuple[str, ...]) -> dict[str, Array]:
    """Memory and operands as [form, thread, byte]. They are equal in every eighth thread."""
    rng = np.random.default_rng(seed_of(name))

    def draw(form: str) -> Array:
        count = 8 * _SLOT_BYTES * _THREADS // _bits_of(form)
        words = hard_words(rng, form.rpartition(".")[2], _bits_of(form), count)
        return rng.permutation(words).view(np.uint8).reshape(_THREADS, _SLOT_BYTES)

    memory, operands = (np.stack([draw(form) for form in forms]) for _ in range(2))
    operands[:, ::8] = memory[:, ::8]
    return {"memory": memory, "operands": operands}


def _atomics(chip: Chip, mnemonic: str, space: str, forms: tuple[str, ...]) -> Built:
    """A scalar form goes over its thread's slot word by word. What `atom` returns replaces its operand."""
    arrays = _operands(f"{mnemonic}.{space}", forms)
    writer = Writer(chip.target, arrays)
    if space == "shared":
        writer.copy("memory", to_shared=True)
        memory = writer.compute("mad.lo.u32", "%thread", _SLOT_BYTES, "%smem")
    else:
        memory = writer.address("memory", "%thread", _SLOT_BYTES)
    operands = writer.address("operands", "%thread", _SLOT_BYTES)
    for row, form in enumerate(forms):
        bits, start = _bits_of(form), row * _THREADS * _SLOT_BYTES
        offsets = range(start, start + _SLOT_BYTES, bits // 8)
        given = [writer.compute(f"ld.global.b{bits}", f"[{operands}+{offset}]", bits=bits) for offset in offsets]
        old = [writer.new(bits) for _ in offsets]
        uses = [(start, vector(old), vector(given))] if ".v" in form else zip(offsets, old, given, strict=True)
        for offset, result, operand in uses:
            sources = f"[{memory}+{offset}], {operand}" + (", 7" if form.startswith("cas") else "")
            writer.add(
                f"atom.{space}.{form} {result}, {sources}" if mnemonic == "atom" else f"red.{space}.{form} {sources}"
            )
        if mnemonic == "atom":
            writer.add(*(f"st.global.b{bits} [{operands}+{at}], {x}" for at, x in zip(offsets, old, strict=True)))
    if space == "shared":
        writer.copy("memory", to_shared=False)
    outputs = ["memory", "operands"] if mnemonic == "atom" else ["memory"]
    about = {"behaviours": [f"atomics/{space}"], "forms": forms}
    return Built(writer.job(outputs, 1, _THREADS, arrays["memory"].nbytes, **about))


def _bulk(chip: Chip) -> Built:
    arrays = _operands("bulk", _BULK)
    writer, size = Writer(chip.target, arrays), _THREADS * _SLOT_BYTES
    writer.copy("operands", to_shared=True, fence=True)
    first = writer.compute("setp.eq.u32", "%thread", 0, bits=1)
    for row, form in enumerate(_BULK):
        places = f"[%memory+{row * size}], [%smem+{row * size}]"
        writer.add(f"@{first} cp.reduce.async.bulk.global.shared::cta.bulk_group.{form} {places}, {size}")
    writer.add("cp.async.bulk.commit_group", "cp.async.bulk.wait_group 0")
    about = {"behaviours": ["atomics/bulk"], "forms": _BULK}
    return Built(writer.job(["memory"], 1, _THREADS, arrays["operands"].nbytes, **about))

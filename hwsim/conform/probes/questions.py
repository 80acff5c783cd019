"""What no manual settles. Most of these have no answer in the model, and are recorded for whoever extends it.

There is no probe without wgmma.fence or wgmma.wait_group, since ptxas puts back what is missing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes import descriptors, multiplies, tensor_memory, tma
from hwsim.conform.probes.writing import Built, Probe, Writer, vector
from hwsim.isa import instruction
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.warpgroup import Descriptor

_SPARSE = "wgmma.mma_async.sp.sync.aligned.m64n16k32.f16.f16.f16"
_TILE = Descriptor(0, 128, 256).encode()


def probes() -> Iterator[Probe]:
    def box(way: str, **case: object) -> Callable[[], Job]:
        return lambda: tma.box(way, **case).job  # type: ignore[arg-type]

    questions: dict[str, tuple[str, Callable[[], Job]]] = {
        "sparse-b-32B": ("Where does a sparse B with the 32B swizzle get its second half?", partial(_sparse, 32, 0x4)),
        **{
            f"sparse-nibble-{nibble:X}": ("What does this metadata nibble select?", partial(_sparse, 0, nibble))
            for nibble in (0, 1, 2, 3, 5, 6, 7, 10, 11, 15)
        },
        "wgmma-nan-fill": ("Does wgmma read TMA's NaN fill as zero?", _nan_fill),
        "wgmma-warps-differ": (
            "Which descriptor counts if the warps' differ?",
            partial(_reading, [[_TILE + 256 * i for i in range(4)]]),
        ),
        "wgmma-no-proxy-fence": ("What happens without the proxy fence?", partial(without, "fence.proxy")),
        "mbarrier-encoding": ("What are an mbarrier's 64 bits after each operation?", _mbarrier_bits),
        "mbarrier-stale-token": ("Is a token's phase complete 1 to 4 phases later?", _stale_token),
        **{
            f"banks-{opcode}": ("When do bank phases merge? Cycles by pattern.", partial(_timed, opcode))
            for opcode in _TIMED
        },
        "tma-inner-stride": ("Is the innermost element stride ignored?", box("load", element_strides=[1, 2])),
        "tma-zero-stride": ("May a stride be zero?", box("load", view={"shape": [24, 96], "strides": [0, 2]})),
        "tma-overlap": ("May rows overlap?", box("load", view={"shape": [24, 96], "strides": [32, 2]})),
        "tma-box-over-tensor": ("May a box be larger than its tensor?", box("load", box=[32, 128], corner=[0, 0])),
        **{
            f"tma-{way}-{type}-type": ("What does this data type do to the bits?", box(way, type="f32", dtype=type))
            for way, type in (("load", "f32_ftz"), ("load", "tf32_ftz"), ("store", "tf32"), ("store", "f32_ftz"))
        },
        "tma-too-many-bytes": ("Does a phase that expects more never complete?", box("load", extra_bytes=16)),
        "tma-too-few-bytes": ("Does a phase that expects less complete?", box("load", extra_bytes=-32)),
        **{
            f"wmma-misaligned-{offset}-{stride}": (
                "Does it fault, or what does it read?",
                partial(_wmma_at, offset, stride),
            )
            for offset, stride in ((16, 16), (8, 16), (4, 16), (0, 20), (0, 18), (2, 16), (0, 17))
        },
        "descriptor-past-the-end": ("What is read past the CTA's shared memory?", partial(_reading, [_TILE + 0x2000])),
        "descriptor-wraps": (
            "Does an address wrap at 2^18?",
            partial(_reading, [Descriptor(0x4000, 128, 0x3FF00).encode()]),
        ),
        "tma-box-over-shared": ("May a box be larger than shared memory?", box("load", type="u64", box=[256, 256])),
    }
    for name, (question, job) in questions.items():
        yield Probe(name, partial(_open, question, job), is_open=True)
    faults: dict[str, Callable[[], Job]] = {
        "tma-store-negative": box("store", corner=[-1, 0]),
        "tma-misaligned-shared": box("load", address=64),
        "tma-misaligned-corner": box("load", corner=[0, 3]),
        "mbarrier-too-many-arrivals": partial(_mbarrier_bits, 9),
    }
    for name, job in faults.items():
        yield Probe(f"fault-{name}", partial(_faulting, job))


def blackwell_probes(chip: Chip) -> Iterator[Probe]:
    def repeated_rows() -> Job:
        return tma.box("store", target=chip.target, box=[1, 32], corner=[5, 5, 2, 5, 8]).job

    question = "Which copy of a row that scatter4 repeats is stored?"
    yield Probe("tma-store-repeated-rows", partial(_open, question, repeated_rows), is_open=True)
    question = "Does .unpack::16b keep or clear the high half of a cell?"
    yield Probe("tcgen05-st-unpacked", partial(_open, question, partial(tensor_memory.unpacking, chip)), is_open=True)


def _open(question: str, build: Callable[[], Job]) -> Built:
    return Built(replace(build(), about={"undefined": question}))


def _faulting(build: Callable[[], Job]) -> Built:
    return Built(replace(build(), about={"behaviours": ["faults/tma-and-mbarrier"]}))


def _reading(values: list[int] | list[list[int]]) -> Job:
    return descriptors.job_reading(np.array(values, np.uint64))


def without(start: str) -> Job:
    """A wgmma, with the statements that start so left out."""
    job = _reading([_TILE] * 8)
    return replace(job, source="".join(line for line in job.source.splitlines(True) if start not in line))


def _nan_fill() -> Job:
    job = _reading([_TILE])
    job.arrays["image"].view(np.uint16)[:1024:37] = 0x7FF7
    return job


def _sparse(swizzle: int, nibble: int) -> Job:
    """Row m of A has a single 1, so D shows the elements of a self-naming B that it selects."""
    op, a = instruction(_SPARSE), np.eye(16, dtype=np.float16)[np.arange(64) % 16]
    nibbles = np.full(128, nibble * 0x11111111, np.uint32)
    nibbles[64:] = 0xEEEEEEEE if swizzle else nibbles[64:]
    b = np.array([[0, Descriptor(0, 1024, 2048, swizzle).encode()]], np.uint64)
    image, c = descriptors.self_naming()[0], np.zeros((128, 4), np.uint32)
    return multiplies.wgmma_job(op, image, b, c, np.zeros(1, bool), op.to_registers("a", a), nibbles, sources="RK")


def _mbarrier_bits(arrivals: int = 2) -> Job:
    operations = [
        "init {}, 5",
        "expect_tx {}, 48",
        f"arrive _, {{}}, {arrivals}",
        "complete_tx {}, 80",
        "expect_tx {}, 32",
    ]
    operations += ["arrive_drop _, {}, 1", "arrive _, {}, 2"]
    writer, states = Writer("sm_90a", {"d": np.zeros(len(operations), np.uint64)}), []
    for operation in operations:
        name, operands = operation.format("[%smem]").split(" ", 1)
        writer.add(f"mbarrier.{name}.shared::cta.b64 {operands}")
        states.append(writer.compute("ld.volatile.shared.b64", "[%smem]", bits=64))
    writer.store("d", states)
    return writer.job(["d"], 1, 1, 8)


def _stale_token() -> Job:
    writer, answers = Writer("sm_90a", {"d": np.zeros(4, np.uint32)}), []
    writer.add("mbarrier.init.shared::cta.b64 [%smem], 1")
    token = writer.compute("mbarrier.arrive.shared::cta.b64", "[%smem]", bits=64)
    for _ in range(4):
        is_complete = writer.compute("mbarrier.test_wait.shared::cta.b64", "[%smem]", token, bits=1)
        answers.append(writer.compute("selp.u32", 1, 0, is_complete))
        writer.add("mbarrier.arrive.shared::cta.b64 _, [%smem]")
    writer.store("d", answers)
    return writer.job(["d"], 1, 1, 8)


_TIMED = {
    "ld.8": "ld.volatile.shared.v2.b32 {two}, [{at}]",
    "ld.16": "ld.volatile.shared.v4.b32 {four}, [{at}]",
    "st.8": "st.volatile.shared.v2.b32 [{at}], {two}",
    "st.16": "st.volatile.shared.v4.b32 [{at}], {four}",
    "stmatrix.16": "stmatrix.sync.aligned.m8n8.x4.shared.b16 [{at}], {four}",
}


def _timed(name: str) -> Job:
    """Sixteen warps keep the pipeline full, so the cycles are in proportion to the wavefronts."""
    lane, width = np.arange(32), int(name.partition(".")[2])
    patterns = [lane, lane // 2, lane // 4 * 2 + lane % 2, lane // 4, lane % 8, lane % 16, 0 * lane, 2 * lane, 8 * lane]
    offsets = (width * np.array(patterns, np.uint32))[:, None, :, None].repeat(16, axis=1)
    writer = Writer("sm_90a", {"offsets": offsets, "cycles": np.zeros_like(offsets)})
    at, words = (
        writer.compute("add.u32", "%smem", *writer.load("offsets")),
        [writer.compute("mov.u32", "%id") for _ in range(4)],
    )
    count = writer.compute("mov.u32", 0)
    writer.add("bar.sync 0")
    start = writer.compute("mov.u32", "%clock")
    writer.add("AGAIN:", *[_TIMED[name].format(at=at, two=vector(words[:2]), four=vector(words))] * 16)
    writer.add(f"add.u32 {count}, {count}, 1")
    writer.add(f"@{writer.compute('setp.lt.u32', count, 64, bits=1)} bra AGAIN", "bar.sync 0")
    writer.store("cycles", [writer.compute("sub.u32", writer.compute("mov.u32", "%clock"), start)])
    return writer.job(["cycles"], len(patterns), 512, 4096)


def _wmma_at(offset: int, stride: int) -> Job:
    arrays: dict[str, Array] = {
        "memory": np.arange(512, dtype=np.uint16),
        "place": np.array([[offset, stride]], np.uint32),
    }
    writer = Writer("sm_90a", {**arrays, "d": np.zeros((32, 8), np.uint32)})
    (start, step), registers = writer.load("place", "%cta"), [writer.new() for _ in range(8)]
    at = writer.address("memory", start, 1)
    writer.add(f"wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {vector(registers)}, [{at}], {step}")
    writer.store("d", registers)
    return writer.job(["d"], 1, 32)

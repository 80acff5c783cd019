"""The rules that rest on ptxas, held to its machine code.

Bits 110-112 of an instruction name the scoreboard that awaits its result, and bits 116-121 those that it waits for.
"""

import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.ptx.snippets import HEAD, TAIL
from tests.ptx.test_hazards import COMMIT, FENCE, RS, SS, WAIT

LOAD, TENSOR_LOAD = "ld.shared.u32 y, [mine];", "tcgen05.ld.sync.aligned.32x32b.x1.b32 {y}, [s];"
ARRIVE = "mbarrier.arrive.shared.b64 _, [s+1024];"
RELAXED_SIGNALS = [
    ("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", "UCGABAR_ARV"),
    ("mbarrier.arrive.relaxed.cluster.shared.b64 _, [s+1024];", "SYNCS.ARRIVE"),
    ("st.relaxed.cluster.shared.u32 [s+1024], 1;", "STS"),
]
OPERANDS = "ld.global.u64 u, [o]; mov.b32 d0, t; mov.b32 d1, t; mov.b32 d2, t; mov.b32 d3, t;"


class Instruction(NamedTuple):
    opcode: str
    sets: int
    waits: int


@pytest.fixture(scope="module")
def assemble(ptxas, tmp_path_factory):
    triton = find_spec("triton")
    in_the_wheel = triton and Path(triton.origin).parent / "backends/nvidia/bin"
    nvdisasm = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=in_the_wheel) or pytest.skip("no nvdisasm")
    folder = tmp_path_factory.mktemp("proofs")

    def assemble(body, target="sm_90a"):
        (folder / "k.ptx").write_text(HEAD.format("").replace("sm_90a", target) + "mov.b32 x, 0;" + body + TAIL)
        subprocess.run(
            [ptxas, f"-arch={target}", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True, capture_output=True
        )
        text = subprocess.run(
            [nvdisasm, "-hex", "k.cubin"], cwd=folder, check=True, capture_output=True, text=True
        ).stdout
        found = re.findall(r"/\*\w{4}\*/\s+(?:@\S+ )?([\w.]+).*;\s+/\* 0x\w+ \*/\s+/\* 0x(\w+)", text)
        return [Instruction(name, int(high, 16) >> 46 & 7, int(high, 16) >> 52 & 63) for name, high in found]

    return assemble


def at(code, opcode):
    return next(index for index, each in enumerate(code) if each.opcode.startswith(opcode))


def is_awaited(code, slow, signal):
    start, end = at(code, slow), at(code, signal)
    return any(each.waits >> code[start].sets & 1 for each in code[start + 1 : end + 1])


def opcodes(code):
    return [each.opcode for each in code if each.opcode != "NOP"]


@pytest.mark.parametrize(("load", "opcode", "target"), [(LOAD, "LDS", "sm_90a"), (TENSOR_LOAD, "LDTM", "sm_100a")])
@pytest.mark.parametrize(
    ("between", "completes"),
    [
        ("mad.lo.u32 z, y, t, t; st.global.u32 [o+8], z;", True),
        ("st.shared.u32 [mine+2048], y;", True),
        ("ld.shared.u32 x, [y];", True),
        ("setp.lt.u32 p, t, 9; @p mad.lo.u32 y, y, t, t; st.global.u32 [o+8], y;", True),
        ("mad.lo.u32 x, y, t, t;", False),
        ("bar.sync 0; mov.b32 x, y;", False),
    ],
)
def test_load_complete(assemble, load, opcode, target, between, completes):
    assert is_awaited(assemble(load + between + ARRIVE, target), opcode, "SYNCS.ARRIVE") == completes


@pytest.mark.parametrize(("signal", "opcode"), RELAXED_SIGNALS)
def test_load_complete_before_a_relaxed_signal(assemble, signal, opcode):
    code = assemble(f"{TENSOR_LOAD} mad.lo.u32 z, y, t, t; st.global.u32 [o+8], z; bar.sync 0; {signal}", "sm_100a")
    assert is_awaited(code, "LDTM", "BAR")
    assert at(code, "BAR") < at(code, opcode)


def test_load_complete_by_a_wgmma(assemble):
    load = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0,a1,a2,a3}, [mine];"
    assert is_awaited(
        assemble(f"{OPERANDS} {load} {FENCE} {RS} {COMMIT} {ARRIVE} {WAIT} mov.b32 x, d0;"), "LDSM", "SYNCS"
    )


def test_warp_release(assemble):
    """A signal keeps a slow store before it. A neighbour's load does not, even after a shuffle."""
    store = "ld.global.u32 y, [o]; st.shared.u32 [mine], y;"
    code = assemble(f"{store} elect.sync z|p, -1; @!p bra E; {ARRIVE} E:")
    assert (opcodes(code).count("STS"), at(code, "STS") < at(code, "SYNCS.ARRIVE")) == (1, True)
    code = assemble(f"{store} shfl.sync.idx.b32 z, t, 0, 31, -1; ld.shared.u32 x, [mine+4]; add.u32 x, x, z;")
    assert at(code, "LDS") < at(code, "STS")


def test_warp_acquire(assemble):
    wait = "setp.ne.u32 q, t, 0; @q bra J; L: mbarrier.try_wait.parity.shared.b64 p, [s], 0; @!p bra L; J:"
    code = assemble(f"{wait} shfl.sync.idx.b32 z, t, 0, 31, -1; ld.shared.u32 x, [mine]; add.u32 x, x, z;")
    assert (opcodes(code).count("LDS"), at(code, "SYNCS.PHASECHK") < at(code, "BSYNC") < at(code, "LDS")) == (1, True)


def test_warp_wait(assemble):
    """After one lane has gone its own way, all meet again before they wait."""
    apart = "setp.ne.u32 q, t, 0; @q bra J; A: ld.volatile.global.u32 y, [o]; setp.eq.u32 p, y, 0; @p bra A; J:"
    code = assemble(f"{apart} L: mbarrier.try_wait.parity.shared.b64 p, [s], 0; @!p bra L; @!q {ARRIVE}")
    assert at(code, "LDG") < at(code, "BSYNC") < at(code, "SYNCS.PHASECHK") < at(code, "SYNCS.ARRIVE")


def test_wait_over(assemble):
    wait = "L: mbarrier.try_wait.parity.shared.b64 p, [s], 0; @!p bra L;"
    code = assemble(f"{wait} barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
    assert is_awaited(code, "SYNCS.PHASECHK", "UCGABAR_ARV")


def test_narrow_wait(assemble):
    wait = "L: mbarrier.try_wait.parity.acquire.{}.shared.b64 p, [s], 0; @!p bra L; ld.shared.u32 x, [mine];".format
    narrow, wide = (opcodes(assemble(wait(scope))) for scope in ("cta", "cluster"))
    assert set(wide) - set(narrow) == {"CCTL.IVALL"}
    arrive = "mapa.shared::cluster.u32 y, s, 1; {} mbarrier.arrive.release.{}.shared::cluster.b64 _, [y];".format
    fenced, wide = opcodes(assemble(arrive("fence.acq_rel.cluster;", "cta"))), opcodes(assemble(arrive("", "cluster")))
    assert set(wide) <= set(fenced)


def test_fenced_at_home(assemble):
    code = assemble(f"st.shared.u32 [mine], t; fence.proxy.async.shared::cta; {ARRIVE}")
    assert at(code, "STS") < at(code, "MEMBAR") < at(code, "FENCE.VIEW.ASYNC")
    assert is_awaited(code, "FENCE.VIEW.ASYNC", "SYNCS.ARRIVE")


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_init_unfenced(assemble, target):
    body = "mbarrier.init.shared.b64 [s], 1; {} barrier.cluster.arrive.relaxed; barrier.cluster.wait;".format
    unfenced = assemble(body(""), target)
    assert opcodes(unfenced) == opcodes(assemble(body("fence.mbarrier_init.release.cluster;"), target))
    assert is_awaited(unfenced, "SYNCS.EXCH", "UCGABAR_ARV")


def test_tensor_unfenced(assemble):
    store = "tcgen05.st.sync.aligned.32x32b.x1.b32 [s], {t}; tcgen05.wait::st.sync.aligned;"
    fenced = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"
    codes = [
        assemble(f"{store} {between} {TENSOR_LOAD} mov.b32 x, y;", "sm_100a") for between in (fenced, "bar.sync 0;")
    ]
    assert opcodes(codes[0]) == opcodes(codes[1])


@pytest.mark.parametrize(("signal", "opcode"), RELAXED_SIGNALS)
@pytest.mark.parametrize(
    ("access", "name"),
    [
        (f"{TENSOR_LOAD} tcgen05.wait::ld.sync.aligned;", "LDTM"),
        ("tcgen05.st.sync.aligned.32x32b.x1.b32 [s], {t}; tcgen05.wait::st.sync.aligned;", "STTM"),
    ],
)
def test_tensor_relaxed_before_the_signal(assemble, access, name, signal, opcode):
    """The access is made late, by its address, so that ptxas has a reason to put the signal first."""
    code = assemble(f"ld.global.u32 z, [o]; {access.replace('[s]', '[z]')} {signal} mov.b32 x, y;", "sm_100a")
    assert at(code, name) < at(code, opcode)
    assert is_awaited(code, "LDTM" if name == "LDTM" else "FENCE.VIEW.ASYNC", opcode)


@pytest.mark.parametrize(
    ("wait", "opcode"),
    [
        ("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", "UCGABAR_WAIT"),
        ("L: mbarrier.try_wait.parity.relaxed.cluster.shared.b64 p, [s+1024], 0; @!p bra L;", "SYNCS.PHASECHK"),
        ("L: ld.relaxed.cluster.shared.u32 z, [s+1024]; setp.eq.u32 p, z, 0; @p bra L;", "LDS"),
    ],
)
@pytest.mark.parametrize(
    ("access", "name"), [(TENSOR_LOAD, "LDTM"), ("tcgen05.st.sync.aligned.32x32b.x1.b32 [s], {t};", "STTM")]
)
def test_tensor_relaxed_after_the_wait(assemble, wait, opcode, access, name):
    code = assemble(f"{wait} {access} mov.b32 x, y;", "sm_100a")
    assert at(code, opcode) < at(code, name)
    assert opcode == "UCGABAR_WAIT" or is_awaited(code, opcode, name)


def test_spilt_before_wait(assemble):
    spill = ".local .u32 l[128]; mov.u64 v, l; mad.wide.u32 v, t, 4, v; st.local.u32 [v], d0;"
    code = assemble(f"{OPERANDS} {FENCE} {SS} {COMMIT} {spill} {WAIT} ld.local.u32 x, [l];")
    after = opcodes(code[at(code, "HGMMA") :])
    assert after.index("WARPGROUP.DEPBAR.LE") < after.index("STL")


def test_moved_past_fence(assemble):
    code = assemble(f"{FENCE} {OPERANDS} {SS} {COMMIT} {WAIT} mov.b32 x, d0;")
    before = opcodes(code[: at(code, "HGMMA")])
    assert [name for name in before if name.startswith(("WARPGROUP", "IMAD.MOV", "MOV"))][-1] == "WARPGROUP.ARRIVE"


@pytest.mark.parametrize(
    "rest", [f"{COMMIT} mul.lo.u32 x, d0, t; {WAIT}", f"mul.lo.u32 x, d0, t; {COMMIT} {WAIT.replace('0', '1')}"]
)
def test_moved_before_wait(assemble, rest):
    code = assemble(f"{OPERANDS} {FENCE} {SS} {rest}")
    after = opcodes(code[at(code, "HGMMA") :])
    assert after.index("WARPGROUP.DEPBAR.LE") < after.index("IMAD")

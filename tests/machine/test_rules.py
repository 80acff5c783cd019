"""For each rule, a kernel that it excuses and the nearest ones that it must not; the same for what is known.

Each verdict is worked out from the PTX manual and the rule's condition, and must hold under three schedules.
"""

import re
from copy import copy
from functools import partial

import numpy as np
import pytest

import hwsim
from hwsim.findings.known import Known
from hwsim.findings.rules import Rule
from hwsim.warpgroup import TensorMap
from tests.ptx import snippets
from tests.ptx.test_errors_and_notes import (
    BY_CTA,
    BY_WARP,
    EMPTY,
    FIRST,
    FULL,
    LOAD,
    LOAD_BOX,
    REPLACE,
    STORE,
    arrive,
    barriers,
    bulk_load,
    refill,
    wait,
)
from tests.ptx.test_hazards import COMMIT, DESCRIPTOR, FENCE, READY, SS, WAIT
from tests.tcgen05 import test_kernels as blackwell

SCHEDULES = {}, {"seed": 1}, {"seed": 2, "wave_size": 1}
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
RELAXED_SYNC = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
PEER = "xor.b32 y, c, 1; mapa.shared::cluster.u32 a0, s, y; mapa.shared::cluster.u32 a1, mine, y;"
ELECT = "elect.sync z|q, -1;"
SWAP = """{} L: mov.b32 a0, z; add.u32 y, a0, 1; atom.global.cas.b32 z, [{}], {}, y;
    setp.ne.u32 p, z, a0; @p bra L; mov.b32 x, a0;"""
GUESS = "ld.global.u32 z, [scratch];"
ALLOCATE = (
    "@warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [c+32], {0}; bar.sync 0; ld.shared.u32 z, [c+32];"
)
FREE = "@warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 z, {0};"
RELINQUISH = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"


def kernel(body, block=64, grid=1, **options):
    return lambda **more: snippets.launch(body, block, grid, **options, **more)[1]


def warpgroup(body, compiler="nvcc"):
    return kernel(f"{READY} {body}", 128, compiler=compiler)


def pair(first, second, count=32, start=SYNC, end=SYNC):
    """Two CTAs of one warp each, in a cluster."""
    init = f"{FIRST} @q mbarrier.init.shared.b64 {FULL}, {count}; @q mbarrier.init.shared.b64 {EMPTY}, 1;"
    return kernel(f"{PEER} {STORE} {init} {start} {BY_CTA.format(first, second)} {end}", 32, 2, cluster=2)


def tensor(story, more="", **options):
    return lambda **others: blackwell.launch(blackwell.spelt(story) + more, **options, **others)[1]


def remote_arrive(order="", barrier="[a0+1024]"):
    return f"mbarrier.arrive{order}.shared::cluster.b64 _, {barrier};"


def stored_after(arithmetic):
    """A loaded x goes through this, in which p holds for some lanes, and is stored before its buffer is released."""
    odd = "and.b32 y, t, 1; setp.eq.u32 p, y, 1;"
    return kernel(refill(f"{LOAD} {odd} {arithmetic} st.shared.u32 [mine+2048], x; {arrive(EMPTY)}"))


def by_one_lane(between, store=STORE):
    return kernel(barriers(1) + BY_WARP.format(f"{store} {between} @q {arrive(FULL)}", f"{wait(FULL)} {LOAD}"))


def one_lane_waits(after, before=""):
    consumer = f"setp.eq.u32 q, t, 32; {before} @!q bra J; {wait(FULL)} J: {after}"
    return kernel(barriers(32) + BY_WARP.format(STORE + arrive(FULL), consumer))


def two_phases(waits):
    """All lanes of a warp wait for the first, and only one of them lets the second come."""
    producer = f"@!q bra E; {arrive(FULL)} {wait(EMPTY)} {arrive(FULL)}"
    return kernel(barriers(1) + BY_WARP.format(producer, f"setp.eq.u32 q, t, 32; {waits} @q {arrive(EMPTY)}"))


def invalidated_after(waits):
    """By thread 0, while both warps wait."""
    return kernel(f"{barriers(1)} {waits} @q mbarrier.inval.shared.b64 {FULL};", grid=2, cluster=2)


def struct(first, second):
    """Each thread stores two members of its 16 bytes, and copies all of them out."""
    stores = f"mad.lo.u32 y, t, 16, s; st.shared.{first}, 1; st.shared.{second}, 2;"
    copy = "ld.shared.v4.u32 {a0,a1,a2,a3}, [y]; mad.wide.u32 u, t, 16, scratch; st.global.v4.u32 [u], {a0,a1,a2,a3};"
    return kernel(stores + copy)


def two_arrivals(first, second):
    """CTA 0 waits only for the second, and then exits."""
    init = f"{FIRST} @q mbarrier.init.shared.b64 {FULL}, 1; @q mbarrier.init.shared.b64 {EMPTY}, 1; {SYNC}"
    sender = f"setp.eq.u32 p, t, {first}; @p {remote_arrive('.relaxed.cluster', '[a0+1032]')}"
    sender += f"setp.eq.u32 p, t, {second}; @p {remote_arrive('.relaxed.cluster')}"
    return kernel(PEER + init + BY_CTA.format(wait(FULL, 0, ".relaxed.cluster"), sender), 64, 2, cluster=2)


REMOTE_LOAD = "ld.shared::cluster.u32 x, [a1];"
OTHERS = "xor.b32 y, mine, 128; ld.shared.u32 {}, [y];"
RULES = {
    Rule.UNUSED_VALUE: (kernel(STORE + OTHERS.format("z")), {"race": [kernel(STORE + OTHERS.format("x"))]}),
    Rule.EQUAL_STORES: (
        kernel("st.shared.u32 [s], 7; ld.shared.u32 x, [s];"),
        {
            "race": [
                kernel("st.shared.u32 [s], w;"),
                kernel("setp.eq.u32 p, w, 0; @p st.shared.u32 [s], 7; ld.shared.u32 x, [s];"),
                kernel("ld.global.u32 y, [scratch]; add.u32 y, y, 1; st.global.u32 [scratch], y;", 32),
            ]
        },
    ),
    Rule.CHECKED_GUESS: (
        kernel(SWAP.format(GUESS, "scratch", "a0"), 4, 2),
        {
            "race": [
                kernel(
                    SWAP.format(f"{GUESS} st.shared.u32 [mine], z; ld.shared.u32 d0, [mine];", "scratch", "a0")
                    + "mov.b32 x, d0;",
                    4,
                    2,
                ),
                kernel(f"{GUESS} atom.global.cas.b32 y, [scratch], 0, z;", 4, 2),
                kernel(f"red.global.add.u32 [scratch], 1; {GUESS} atom.global.cas.b32 y, [scratch+4], z, 1;", 4, 2),
                kernel(f"{GUESS} atom.global.cas.b32 y, [scratch], z, 1; mov.b32 x, z;", 4, 2),
            ]
        },
    ),
    Rule.PADDING: (
        struct("u32 [y]", "u64 [y+8]"),
        {"unwritten-memory": [struct("u32 [y]", "u32 [y+8]"), struct("u64 [y]", "u32 [y+4]")]},
    ),
    Rule.UNUSED_MBARRIER: (kernel(barriers(0)), {"unwritten-memory": [kernel(barriers(0) + arrive(FULL))]}),
    Rule.CLOCK: (
        kernel("mov.u32 x, %clock;"),
        {"unwritten-memory": [kernel("mov.u32 x, %clock; ld.shared.u32 y, [s]; add.u32 x, x, y;")]},
    ),
    Rule.WARP_RELEASE: (
        by_one_lane(ELECT),
        {
            "race": [
                by_one_lane(""),
                by_one_lane(ELECT, f"@!q {STORE} @q st.shared.u32 [s], 0;"),
                kernel(f"{STORE} {ELECT} xor.b32 y, mine, 4; ld.shared.u32 x, [y];"),
            ]
        },
    ),
    Rule.WARP_ACQUIRE: (
        one_lane_waits(f"{ELECT} {LOAD}"),
        {"race": [one_lane_waits(LOAD), one_lane_waits(f"{ELECT} @!q {LOAD}"), one_lane_waits(LOAD, ELECT)]},
    ),
    Rule.WARP_WAIT: (
        two_phases(wait(FULL)),
        {"phase-overrun|deadlock": [two_phases(f"@q bra A; {wait(FULL)} bra J; A: {wait(FULL)} J:")]},
    ),
    Rule.LOAD_COMPLETE: (
        kernel(refill(f"{LOAD} add.u32 x, x, 1; st.shared.u32 [mine+2048], x; {arrive(EMPTY)}")),
        {
            "missing-proxy-fence": [
                kernel(refill(f"{LOAD} add.u32 x, x, 1; {arrive(EMPTY)} st.shared.u32 [mine+2048], x;")),
                kernel(refill(f"{LOAD} bar.sync 1, 32; {arrive(EMPTY)}")),
                stored_after("mov.b32 y, 0; @p add.u32 y, x, 1; mov.b32 x, y;"),
                stored_after("@p mov.b32 x, t;"),
                kernel(refill(f"{LOAD} st.shared.u32 [mine+2048], t; {arrive(EMPTY)}")),
            ]
        },
    ),
    Rule.WAIT_OVER: (
        invalidated_after(wait(FULL, 1) + RELAXED_SYNC),
        {
            "race": [
                invalidated_after(RELAXED_SYNC + wait(FULL, 1)),
                invalidated_after(
                    f"mbarrier.test_wait.parity.shared.b64 p, {FULL}, 1; {RELAXED_SYNC} selp.b32 x, 1, 2, p;"
                ),
            ]
        },
    ),
    Rule.NARROW_WAIT: (
        pair(
            f"{wait(FULL)} ld.shared.u32 x, [mine];",
            f"st.shared::cluster.u32 [a1], 5; {remote_arrive('.release.cluster')}",
        ),
        {
            "race": [
                pair(f"{wait(FULL)} ld.shared.u32 x, [mine];", f"st.shared::cluster.u32 [a1], 5; {remote_arrive()}"),
                pair(
                    f"{wait(FULL)} ld.global.u32 x, [scratch];",
                    f"@q st.global.u32 [scratch], 5; {remote_arrive('.release.cluster')}",
                ),
            ]
        },
    ),
    Rule.FENCED_AT_HOME: (
        pair(f"{wait(FULL)} {REMOTE_LOAD}", f"st.shared.u32 [mine], 5; fence.proxy.async; {remote_arrive()}"),
        {
            "race": [
                pair(f"{wait(FULL)} {REMOTE_LOAD}", f"st.shared.u32 [mine], 5; {remote_arrive()} fence.proxy.async;")
            ]
        },
    ),
    Rule.INIT_UNFENCED: (
        pair(wait(FULL, 0, ".acquire.cluster"), remote_arrive(".release.cluster"), start=RELAXED_SYNC),
        {"race": [pair(REMOTE_LOAD, "", start=RELAXED_SYNC)]},
    ),
    Rule.TENSOR_RELAXED: (
        partial(blackwell.pair_that_frees, "st wait-st ld wait-ld"),
        {"overwritten-in-flight": [partial(blackwell.pair_that_frees, story) for story in ("st", "st sync")]},
    ),
    Rule.TENSOR_UNFENCED: (
        tensor("mma commit wait ld wait-ld sync free"),
        {
            "read-before-wait|overwritten-in-flight|unwritten-memory": [
                tensor("mma commit sync ld wait-ld wait sync free")
            ]
        },
    ),
    Rule.MOVED_PAST_FENCE: (
        warpgroup(f"{FENCE} mov.b32 d0, 0; {SS}"),
        {"missing-wgmma-fence": [warpgroup(f"mov.b32 d0, 0; {SS}"), warpgroup(f"{FENCE} mov.b32 d0, 0; {SS}", None)]},
    ),
    Rule.MOVED_BEFORE_WAIT: (
        warpgroup(f"{FENCE} {SS} {COMMIT} mov.b32 x, d0; .local .u32 l; st.local.u32 [l], d1; {WAIT}"),
        {
            "register-in-flight": [
                warpgroup(f"{FENCE} {SS} {COMMIT} mov.b32 x, d0;"),
                warpgroup(f"{FENCE} {SS} {COMMIT} st.shared.u32 [mine+8192], d0; {WAIT}"),
            ]
        },
    ),
    Rule.WEAK_HAND_BACK: (
        pair(f"{wait(FULL)} st.shared.u32 [mine], 5;", f"{REMOTE_LOAD} {remote_arrive()}"),
        {
            "race": [
                pair(f"{wait(FULL)} st.shared.u32 [mine], 5;", f"{REMOTE_LOAD} {remote_arrive('.relaxed.cluster')}"),
                pair(f"{RELAXED_SYNC} st.shared.u32 [mine], 5;", f"{REMOTE_LOAD} {RELAXED_SYNC}"),
            ]
        },
    ),
    Rule.LATE_ARRIVAL: (two_arrivals(0, 0), {"cta-lifetime": [two_arrivals(0, 32)]}),
    Rule.COMMIT_UNAWAITED: (
        tensor("other-mma other-commit wait late-commit sync inval fence free"),
        {"overwritten-in-flight": [tensor("other-mma late-commit sync inval other-commit wait free")]},
    ),
    Rule.GROWING_ALLOCATION: (
        tensor("free", (ALLOCATE + FREE).format(64)),
        {
            "tensor-allocation": [
                tensor("free", f"@warp0 {RELINQUISH}" + (ALLOCATE + FREE).format(32)),
                tensor("free", f"setp.ge.u32 p, t, 96; @p {RELINQUISH}" + (ALLOCATE + FREE).format(32)),
                tensor(
                    "free",
                    (ALLOCATE + FREE).format(32).replace("bar.sync", f"setp.ge.u32 p, t, 96; @p {RELINQUISH} bar.sync"),
                ),
            ]
        },
    ),
    Rule.DIVISION_BY_ZERO: (
        kernel("div.u32 x, 6, t;"),
        {"unspecified-value": [kernel("cvt.u64.u32 u, t; div.u64 u, 6, u; cvt.u32.u64 x, u;")]},
    ),
}


def named(symbol, body, *args, **options):
    """A kernel of a library, by its symbol."""
    text = (snippets.HEAD.format('.file 1 "/src/mine.cu"') + body + "}").replace(".entry k(", f".entry {symbol}(")
    loaded = hwsim.ptx.load(text, compiler="nvcc")
    return lambda **more: loaded.launch(args=[copy(each) for each in args], **options, **more)


def on_blackwell(body, compiler):
    text = snippets.HEAD.format("").replace("sm_90a", "sm_100a") + f".reg .b64 scratch; mov.u64 scratch, o; {body} }}"
    loaded = hwsim.ptx.load(text, compiler=compiler)
    return lambda **more: loaded.launch(1, 32, args=[np.zeros(1024, np.uint32)], **more)


REPLICAS = "mad.lo.u32 y, w, {}, {}; st.shared.u32 [s], y;"
AFTER_CP_ASYNC = f"""mad.lo.u32 z, t, 16, s; cp.async.cg.shared.global [z], [scratch], 16; cp.async.wait_all;
    bar.sync 0; {DESCRIPTOR} {FENCE} {SS} {COMMIT} {WAIT} mov.b32 x, d0;"""
REUSE = f"{STORE} {barriers(1)} {bulk_load()} {wait(FULL)}"
OVER_ADDRESS = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32; bar.sync 0; ld.shared.u32 z, [s];
    tcgen05.dealloc.cta_group::1.sync.aligned.b32 z, 32; {barriers(1)} {bulk_load()} {wait(FULL)}"""
MAP_UPDATE = (
    f"{barriers(1)} {LOAD_BOX} cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; {REPLACE} {wait(FULL)}"
)
IN_PLACE = """mov.u32 y, %ctaid.x; setp.eq.u32 p, y, 0;
    @p ld.global.u32 x, [o]; @p st.global.u32 [o+4], x; @!p st.global.u32 [o], 1;"""
STREAM_K = """mov.u32 y, %ctaid.x; setp.eq.u32 p, y, 0; @p bra L; st.global.u32 [o], 5; {} red.global.add.u32 [o+4], 1;
    exit; L: atom.global.exch.b32 y, [o+4], 0; setp.eq.u32 p, y, 0; @p bra L;
    ld.global.u32 x, [o]; st.global.u32 [o+8], x;"""
RECORD = "mov.u32 y, %clock; st.shared.u32 [s], y;"
PROFILED = """{} bar.sync 0; mov.u32 y, %smid; st.global.u32 [scratch], y;
    ld.shared.u32 y, [s+4]; st.global.u32 [scratch+4], y; {}"""
CUTLASS = "_ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalIiEEEEvi"
CUB = "_ZN3cub6detail23DeviceSelectSweepKernelILNS_10SelectImplE1EEEvPi"
a_map, words = TensorMap(np.zeros(16, "f4"), (16,)), np.zeros(3, "u4")
KNOWN = {
    Known.TRITON_REPLICAS: (
        kernel(REPLICAS.format(1, 0x3F800000), compiler="triton"),
        [
            kernel(REPLICAS.format(1, 0x3F800000), compiler="nvcc"),
            kernel(REPLICAS.format(0x400000, 0x3F800000), compiler="triton"),
            kernel(REPLICAS.format(1, 1000), compiler="triton"),
        ],
    ),
    Known.TRITON_CP_ASYNC: (
        kernel(AFTER_CP_ASYNC, 128, compiler="triton"),
        [kernel(AFTER_CP_ASYNC, 128, compiler="nvcc")],
    ),
    Known.TRITON_REUSE: (
        kernel(REUSE, compiler="triton"),
        [kernel(REUSE, compiler="nvcc"), kernel(refill(f"{LOAD} {arrive(EMPTY)}"), compiler="triton")],
    ),
    Known.TRITON_TENSOR_ADDRESS: (
        on_blackwell(OVER_ADDRESS, "gluon"),
        [on_blackwell(OVER_ADDRESS, "nvcc"), on_blackwell(STORE + OVER_ADDRESS, "gluon")],
    ),
    Known.TRITON_LAST_COMMIT: (
        tensor("other-mma late-commit sync inval other-commit wait free", compiler="triton"),
        [tensor("other-mma late-commit sync inval other-commit wait free", compiler="nvcc")],
    ),
    Known.MOSAIC_PROFILER: (
        kernel(PROFILED.format(RECORD, ""), 1, compiler="mosaic"),
        [
            kernel(PROFILED.format(RECORD, ""), 1, compiler="nvcc"),
            kernel(PROFILED.format("", ""), 1, compiler="mosaic"),
            kernel(PROFILED.format(RECORD, "bar.sync 0;"), 1, compiler="mosaic"),
            kernel(PROFILED.format(f"{RECORD} ld.shared.u32 x, [s+8];", ""), 1, compiler="mosaic"),
        ],
    ),
    Known.CUTLASS_MAP_UPDATE: (
        named(CUTLASS, MAP_UPDATE, a_map, block=1),
        [named("k", MAP_UPDATE, a_map, block=1), named(CUTLASS, f".loc 1 7 0\n{MAP_UPDATE}", a_map, block=1)],
    ),
    Known.CUTLASS_STREAM_K: (
        named(CUTLASS, STREAM_K.format("membar.gl;"), words, grid=2, block=1),
        [
            named("k", STREAM_K.format("membar.gl;"), words, grid=2, block=1),
            named(CUTLASS, STREAM_K.format(""), words, grid=2, block=1),
        ],
    ),
    Known.CUB_SELECT_IN_PLACE: (
        named(CUB, IN_PLACE, words, grid=2, block=1),
        [
            named(CUB.replace("ImplE1", "ImplE0"), IN_PLACE, words, grid=2, block=1),
            named(CUB, f".loc 1 7 0\n{IN_PLACE}", words, grid=2, block=1),
        ],
    ),
}


def test_every_row_has_its_pair():
    elsewhere = {Known.MOSAIC_SPLIT_WAIT, Known.CUB_MERGE_SORT}  # with the tests of tcgen05, and of streams
    assert (RULES.keys(), KNOWN.keys() | elsewhere) == (set(Rule), set(Known))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.label)
def test_what_a_rule_excuses(rule):
    launch = RULES[rule][0]
    for schedule in SCHEDULES:
        assert rule.label in {note.rule for note in launch(**schedule).notes}
    with pytest.raises(hwsim.Hazard):
        launch(checks="strict")


@pytest.mark.parametrize(
    ("launch", "codes"),
    [
        pytest.param(launch, codes, id=f"{rule.label}-{number}")
        for rule, (_, errors) in RULES.items()
        for codes, launches in errors.items()
        for number, launch in enumerate(launches)
    ],
)
def test_what_a_rule_must_not_excuse(launch, codes):
    for schedule in SCHEDULES:
        with pytest.raises(hwsim.Hazard) as caught:
            launch(**schedule)
        assert re.fullmatch(codes, caught.value.code), caught.value


@pytest.mark.parametrize("known", KNOWN, ids=lambda known: known.name)
def test_what_is_known_is_accepted_only_of_its_owner(known):
    theirs, a_users = KNOWN[known]
    for schedule in SCHEDULES:
        assert {finding.accept.reason for finding in theirs(**schedule).accepted} == {known.reason}
    for launch in a_users:
        with pytest.raises(hwsim.Hazard):
            launch()


def test_triton_may_load_over_the_scratch_of_a_tensor_map():
    publish = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    fill = "st.shared.u32 [mine], 0; fence.proxy.async; bar.sync 0;"
    body = f"{fill} {publish} [scratch+2048], [s], 128; {barriers(1)} {bulk_load()} {wait(FULL)}"
    accepted = kernel(body, 32, compiler="triton")().accepted
    assert {finding.accept.reason for finding in accepted} == {Known.TRITON_REUSE.reason}
    with pytest.raises(hwsim.Hazard, match=r"missing-proxy-fence.*cp_fenceproxy"):
        kernel(body, 32, compiler="gluon")()


def test_a_load_is_complete_if_its_value_is_stored_whichever_way_a_guard_goes():
    assert {note.rule for note in stored_after("@p add.u32 x, x, 1;")().notes} == {"load-complete"}

"""The verdict equals that of an independent twin, which is itself held to litmus tests of the manual and the notes."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from tests.ptx.oracle import ir
from tests.ptx.oracle.compare import Case, disagreement, twin_verdict, wrong_launch
from tests.ptx.oracle.events import Event, Place, Thread
from tests.ptx.oracle.execute import execute
from tests.ptx.oracle.generate import from_seed, kernels
from tests.ptx.oracle.ir import Access, Address, Arrive, Commit, Copy, Fence, ProxyFence, Spin, Wait, WaitGroup
from tests.ptx.oracle.render import render
from tests.ptx.oracle.settled import is_settled
from tests.ptx.oracle.verdict import Finding, hazards

RARE = Path(__file__).parent / "oracle" / "rare"
X, FLAG, GATE = (Address("global", offset) for offset in (0, 16, 32))
TILE, FULL, EMPTY = (Address("shared", offset, cta=0) for offset in (0, 16, 32))
WRITE, READ = Access("write", X), Access("read", X)
WRITE_TILE, READ_TILE = Access("write", TILE), Access("read", TILE)
CP_ASYNC, LOAD, STORE = Copy("cp.async", TILE, X, 16), Copy("mbarrier", TILE, X, 16, FULL), Copy("bulk", X, TILE, 16)
SYNC, CLUSTER_SYNC = ir.Barrier(aligned=False), [ir.ClusterArrive(), ir.ClusterWait()]

# Who runs a litmus test's first, second and third program: in one CTA, in one cluster, or in different clusters.
NEAR, PEERS, FAR = [(0, 0), (0, 32), (0, 1)], [(0, 0), (1, 0), (1, 1)], [(0, 0), (2, 0), (3, 0)]


def kernel_of(cast, *programs, mbarriers=(FULL, EMPTY)):
    """All other threads only take part in publishing the mbarriers, which each expect one arrival."""
    everyone = ir.Who((0, 1, 2, 3), tuple(range(33)))
    lines = [ir.Line(ir.Who((0,), (0,)), ir.Init(address, 1)) for address in mbarriers]
    lines += [ir.Line(everyone, op) for op in CLUSTER_SYNC]
    for (cta, tid), program in zip(cast, programs, strict=False):
        lines += [ir.Line(ir.Who((cta,), (tid,)), op) for op in program]
    return ir.Kernel(tuple(lines), block=33, ctas=4, cluster=2)


def post(sem, scope="gpu", kind="write", value=1, flag=FLAG):
    return Access(kind, flag, 4, sem, scope, value)


def spin(sem, scope="gpu", value=1, flag=FLAG):
    return Spin(flag, value, sem, scope)


def relayed(kind, value):
    relay = [spin("relaxed"), post("relaxed", kind=kind, value=value), post("relaxed", flag=GATE)]
    return [WRITE, post("release")], relay, [spin("relaxed", flag=GATE), spin("acquire", value=2), READ]


def fenced(first, second, scope="gpu"):
    return [WRITE, Fence(first, scope), post("relaxed")], [spin("relaxed"), Fence(second, scope), READ]


LITMUS = {
    "atomics (8.10.3)": ("clean", FAR, [post("relaxed", "sys", "atom")], [post("relaxed", "sys", "atom")]),
    "atomics of narrow scope (8.10.3)": ("race", FAR, [post("relaxed", "cta", "atom")], [post("relaxed", kind="atom")]),
    "mixed sizes (8.7.2)": ("race", FAR, [post("relaxed")], [Access("read", FLAG, 8, "relaxed")]),
    "equal values": ("race", NEAR, [WRITE], [], [WRITE]),
    "message passing (8.10.6)": ("clean", FAR, *fenced("sc", "sc")),
    "one-way fences": ("clean", FAR, *fenced("release", "acquire")),
    "swapped fences": ("race", FAR, *fenced("acquire", "release")),
    "narrow fences": ("race", FAR, *fenced("sc", "sc", "cluster")),
    "fences alone": ("race", FAR, [WRITE, Fence("sc", "sys")], [Fence("sc", "sys"), READ]),
    "second patterns (8.8)": (
        "clean",
        FAR,
        [WRITE, post("release", value=0), post("relaxed")],
        [spin("relaxed"), Access("read", FLAG, 4, "acquire"), READ],
    ),
    "a write inside a pattern (8.8)": (
        "race",
        FAR,
        [post("release", value=0), WRITE, post("relaxed")],
        [spin("acquire"), READ],
    ),
    "an observed write (8.9.5)": ("clean", FAR, [post("relaxed")], [spin("relaxed"), Access("write", FLAG)]),
    "an atomic continues a release": ("clean", FAR, *relayed("red", 1)),
    "a store ends a release": ("race", FAR, *relayed("write", 2)),
    "cumulativity (8.9.5)": (
        "clean",
        [(0, 0), (0, 32), (2, 0)],
        [WRITE, SYNC],
        [SYNC, post("release")],
        [spin("acquire"), READ],
    ),
    "an exit at a barrier": ("race", NEAR, [WRITE], [SYNC, READ]),
    "bar.arrive": ("clean", NEAR, [WRITE, ir.Barrier(1, 64, False)], [ir.Barrier(1, 64), READ]),
    "bar.arrive learns nothing": ("race", NEAR, [ir.Barrier(1, 64, False), WRITE], [READ, ir.Barrier(1, 64)]),
    "bar.warp.sync": ("clean", NEAR, [WRITE, ir.WarpSync((0, 1))], [], [ir.WarpSync((0, 1)), READ]),
    "a vote": ("race", NEAR, [WRITE, ir.Vote((0, 1))], [], [ir.Vote((0, 1)), READ]),
    "a relaxed cluster barrier": ("race", PEERS, [WRITE, ir.ClusterArrive("relaxed")], [*CLUSTER_SYNC, READ]),
    "a fenced cluster barrier": (
        "clean",
        PEERS,
        [WRITE, Fence("acq_rel", "cluster"), ir.ClusterArrive("relaxed")],
        [*CLUSTER_SYNC, READ],
    ),
    "an mbarrier": ("clean", NEAR, [WRITE, Arrive(FULL)], [Wait(FULL, 0), READ]),
    "an ignored wait": ("race", NEAR, [WRITE, Arrive(FULL)], [Wait(FULL, 0, ignored=True), READ]),
    "a remote arrival at .cta": ("race", PEERS, [Wait(FULL, 0), READ], [WRITE, Arrive(FULL)]),
    "a remote arrival at .cluster": (
        "clean",
        PEERS,
        [Wait(FULL, 0, scope="cluster"), READ],
        [WRITE, Arrive(FULL, scope="cluster")],
    ),
    "two phases at once": ("overrun", NEAR, [Arrive(FULL), Arrive(FULL)], [Wait(FULL, 1)]),
    "two phases in turn": (
        "clean",
        NEAR,
        [Arrive(FULL), Wait(EMPTY, 0, "relaxed"), Arrive(FULL)],
        [Wait(FULL, 0), Arrive(EMPTY, "relaxed"), Wait(FULL, 1)],
    ),
    "a skipped phase": ("overrun", NEAR, [Arrive(FULL)], [Wait(FULL, 0), Arrive(FULL)], [Wait(FULL, 1)]),
    "no arrival": ("deadlock", NEAR, [Wait(FULL, 0)]),
    "cp.async": ("clean", NEAR, [CP_ASYNC, Commit("cp.async"), WaitGroup("cp.async"), READ_TILE]),
    "a pending group": ("in-flight", NEAR, [CP_ASYNC, Commit("cp.async"), WaitGroup("cp.async", 1), READ_TILE]),
    "two copies (8.9.1.1)": ("in-flight", NEAR, [CP_ASYNC, CP_ASYNC]),
    "a tracked copy": ("clean", NEAR, [CP_ASYNC, ir.CopyArrive(FULL, True)], [Wait(FULL, 0), READ_TILE]),
    "only the copy is published (8.9.1.1)": (
        "race",
        NEAR,
        [Access("write", GATE), LOAD, Arrive(FULL, "relaxed", tx=16)],
        [Wait(FULL, 0), Access("read", GATE)],
    ),
    "a bulk load": ("clean", NEAR, [Arrive(FULL, tx=16), LOAD], [Wait(FULL, 0), READ_TILE]),
    "a load over a read": ("proxy", NEAR, [READ_TILE, Arrive(FULL, tx=16), LOAD, Wait(FULL, 0)]),
    "a load that nobody awaits": ("exit", NEAR, [Arrive(FULL, tx=16), LOAD]),
    "a bulk store": ("clean", NEAR, [WRITE_TILE, ProxyFence("shared::cta"), SYNC], [SYNC, STORE]),
    "a fence for another space": ("proxy", NEAR, [WRITE_TILE, ProxyFence("global"), STORE]),
    "a fence off the path": ("proxy", NEAR, [WRITE_TILE, SYNC, ProxyFence()], [SYNC, STORE]),
    "the source after .read": ("clean", NEAR, [STORE, Commit("bulk"), WaitGroup("bulk", 0, True), WRITE_TILE]),
    "the target after .read": ("in-flight", NEAR, [STORE, Commit("bulk"), WaitGroup("bulk", 0, True), READ]),
    "a remote store": ("clean", PEERS, CLUSTER_SYNC, [WRITE_TILE, *CLUSTER_SYNC]),
    "a remote store that may come late": ("exit", PEERS, [], [WRITE_TILE]),
}


@pytest.mark.parametrize("name", LITMUS)
def test_the_twin_on_litmus_tests(name):
    expected, cast, *programs = LITMUS[name]
    assert twin_verdict(kernel_of(cast, *programs)).kind == expected


@pytest.mark.parametrize(("fences", "expected"), [([ir.InitFence()], "clean"), ([], "init")])
def test_the_twin_on_publishing_an_mbarrier(fences, expected):
    owner = [ir.Init(FULL, 1), *fences, ir.ClusterArrive("relaxed"), ir.ClusterWait(), Wait(FULL, 0)]
    assert twin_verdict(kernel_of(PEERS, owner, [*CLUSTER_SYNC, Arrive(FULL)], mbarriers=())).kind == expected


def script(*lines):
    """Each line is a party and its operations. The two CTAs start and end together. An mbarrier expects one arrival."""
    everyone = ir.Who((0, 1), tuple(range(33)))
    start = (OWNER, ir.Init(FULL, 1), ir.Init(EMPTY, 1), ZERO_TILE, ProxyFence()), (everyone, *CLUSTER_SYNC)
    said = [ir.Line(who, op) for who, *ops in (*start, *lines, (everyone, *CLUSTER_SYNC)) for op in ops]
    return ir.Kernel(tuple(said), block=33, ctas=2, cluster=2)


OWNER, LANES, OTHER, PEER = ir.Who((0,), (0,)), ir.Who((0,), (0, 1)), ir.Who((0,), (32,)), ir.Who((1,), (0,))
ZERO_TILE, KEEP, VOTE = Access("write", TILE, 16, value=0), ir.Keep(0), ir.Vote((0, 1))
LOAD_TILE, WRITE_OWN = Access("read", TILE, 8, register=0), Access("write", TILE._replace(stride=4))
REFILL = Arrive(FULL, tx=16), LOAD, Wait(FULL, 0)
PUT, GET = Access("write", X, 4, "volatile"), Access("read", X, 4, "volatile", register=0)
POLLER = ir.Who((1,), (32,))
HANDED = OTHER, Wait(FULL, 0), LOAD_TILE, KEEP

# The rule that excuses each, or else its grade.
NOTES = {
    "a dropped value": ("unused-value", (OWNER, WRITE_TILE), (OTHER, LOAD_TILE)),
    "a kept value": ("error", (OWNER, WRITE_TILE), (OTHER, LOAD_TILE, KEEP)),
    "replicas": ("equal-stores", (OWNER, WRITE_TILE), (OTHER, WRITE_TILE, LOAD_TILE, KEEP)),
    "rivals": ("error", (OWNER, WRITE_TILE), (OTHER, Access("write", TILE, value=2))),
    "a replica after another value": (
        "error",
        (OWNER, Access("write", TILE, value=2), WRITE_TILE),
        (OTHER, WRITE_TILE),
    ),
    "a replica after a load": ("error", (OWNER, LOAD_TILE, KEEP, WRITE_TILE), (OTHER, WRITE_TILE)),
    "a replica twice": ("equal-stores", (OWNER, WRITE_TILE, WRITE_TILE), (OTHER, WRITE_TILE)),
    "a copy of a replica": ("equal-stores", (OWNER, WRITE_TILE, ProxyFence(), STORE), (OTHER, WRITE_TILE)),
    "a copy of two replicas": ("equal-stores", (OTHER, WRITE_TILE), (OWNER, WRITE_TILE), (OTHER, ProxyFence(), STORE)),
    "a load beside a store that a rule has excused": (
        "error",
        (PEER, WRITE_TILE, Arrive(FULL, scope="cluster")),
        (OTHER, Wait(FULL, 0), Access("write", TILE, value=2), Arrive(EMPTY, "relaxed")),
        (OWNER, Wait(EMPTY, 0, "relaxed"), post("relaxed")),
        (PEER, spin("relaxed"), LOAD_TILE, KEEP),
    ),
    "a copy over equal bits": ("error", (OWNER, ZERO_TILE), (OTHER, CP_ASYNC)),
    "a vote and one arrival": ("warp-release", (LANES, WRITE_OWN, VOTE), (OWNER, Arrive(FULL)), HANDED),
    "one arrival": ("error", (LANES, WRITE_OWN), (OWNER, Arrive(FULL)), HANDED),
    "one wait and a vote": (
        "warp-acquire",
        (OTHER, WRITE_TILE, Arrive(FULL)),
        (OWNER, Wait(FULL, 0)),
        (LANES, VOTE, LOAD_TILE, KEEP),
    ),
    "one wait": ("error", (OTHER, WRITE_TILE, Arrive(FULL)), (OWNER, Wait(FULL, 0)), (LANES, LOAD_TILE, KEEP)),
    "a joint wait": ("warp-wait", (OWNER, Arrive(FULL)), (LANES, Wait(FULL, 0)), (OWNER, Arrive(FULL))),
    "kept before a refill": ("load-complete", (OWNER, LOAD_TILE, KEEP, *REFILL)),
    "kept after a refill": ("error", (OWNER, LOAD_TILE, *REFILL, KEEP)),
    "a narrow wait": ("narrow-wait", (PEER, WRITE_TILE, Arrive(FULL, scope="cluster")), HANDED),
    "a narrow arrival": ("error", (PEER, WRITE_TILE, ProxyFence(), Arrive(FULL)), HANDED),
    "a narrow wait, and then the proxy fence": (
        "narrow-wait",
        (PEER, WRITE_TILE, Arrive(FULL, scope="cluster")),
        (OTHER, Wait(FULL, 0), ProxyFence(), STORE),
    ),
    "a narrow wait, and a proxy fence for the wrong CTA": (
        "error",
        (PEER, WRITE_TILE, ProxyFence("shared::cta"), Arrive(FULL, scope="cluster")),
        (OTHER, Wait(FULL, 0), STORE),
    ),
    "a hand-back": ("weak-hand-back", (PEER, LOAD_TILE, Arrive(FULL), KEEP), (OTHER, Wait(FULL, 0), WRITE_TILE)),
    "a relaxed hand-back": (
        "error",
        (PEER, LOAD_TILE, Arrive(FULL, "relaxed"), KEEP),
        (OTHER, Wait(FULL, 0), WRITE_TILE),
    ),
    "fenced volatile data": (
        "clean",
        (OWNER, PUT, Fence("sc", "gpu"), post("volatile")),
        (PEER, spin("volatile"), GET, KEEP),
    ),
    "unfenced volatile data": ("error", (OWNER, PUT, post("volatile")), (PEER, spin("volatile"), GET, KEEP)),
    "volatile data that another warp has polled for": (
        "error",
        (OWNER, PUT, Fence("sc", "gpu"), post("volatile")),
        (POLLER, spin("volatile")),
        (PEER, GET, KEEP),
    ),
}


@pytest.mark.parametrize("name", NOTES)
def test_the_twin_and_hwsim_on_the_rules_for_notes(name):
    expected, *lines = NOTES[name]
    verdict = twin_verdict(script(*lines))
    assert (verdict.rules or {verdict.grade}) == {expected}
    assert disagreement(script(*lines), seed=0) is None


@pytest.mark.parametrize(("kind", "expected"), [("atom", []), ("red", [Finding("race", 0, 4)])])
def test_a_reduction_is_no_acquire_pattern(kind, expected):
    """Section 8.11.1, as a plain list of events."""
    first, second, x, flag = Thread(0, 0, 0), Thread(1, 1, 0), Place(None, 0, 4), Place(None, 4, 4)
    events = [
        Event("write", first, x),
        Event("write", first, flag, "release", "gpu"),
        Event(kind, second, flag, "relaxed", "sys"),
        Event("fence", second, None, "acquire", "gpu"),
        Event("read", second, x),
    ]
    assert list(hazards(events)) == expected


def test_a_hazard_that_luck_may_hide_is_not_settled():
    assert not is_settled(kernel_of(FAR, [WRITE, post("release")], [Access("read", FLAG, 4, "acquire"), READ]))


def test_the_twins_verdict_does_not_depend_on_its_schedule():
    for seed in range(25):
        kernel = from_seed(seed)
        assert any(hazards(execute(kernel))) == any(hazards(execute(kernel, seed))), seed


def test_generated_kernels_assemble(ptxas, tmp_path):
    for seed in range(10):
        (tmp_path / "k.ptx").write_text(render(from_seed(seed)))
        subprocess.run([ptxas, "-O0", "-arch=sm_90a", "k.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.long) for first in range(50, 250, 50))])
def test_hwsim_agrees_on_seeded_kernels(first):
    """`python -m tests.ptx.oracle 1 SEED --shrink` shows one that fails."""
    problems = {seed: disagreement(from_seed(seed), seed) for seed in range(first, first + 50)}
    assert {seed: problem for seed, problem in problems.items() if problem} == {}


@pytest.mark.parametrize("path", sorted(RARE.glob("*/*.ptx")), ids=lambda path: path.stem)
def test_hwsim_agrees_on_rare_kernels(path):
    """They are kept as text, since a seed gives another kernel whenever the generator grows."""
    for seed in range(4):
        assert wrong_launch(Case.parse(path.read_text()), seed, grade=path.parent.name) is None


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(kernels())
def test_hwsim_agrees_on_drawn_kernels(kernel):
    assert disagreement(kernel, kernel.style) is None, render(kernel)

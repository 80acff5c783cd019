"""Each program is right by the PTX manual's rules, and each hazard comes from leaving one step out."""

import numpy as np
import pytest

import hwsim
from hwsim import Hazard, HazardWarning
from hwsim.warpgroup import SharedMemory, TensorMap, Warpgroup

OP = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16")
A, B = np.random.default_rng(0).standard_normal((2, 64, 192)).astype(np.float16)


def pipeline(without=None, checks="error"):
    """A B^T: A comes by TMA, B by cp.async, and the result leaves by TMA."""
    smem, out = SharedMemory(), np.zeros((64, 64), np.float32)
    a, b = smem.tile(0 * A[:, :64], "a"), smem.tile(0 * B[:, :64].T, "b")
    wg, a_map, staging = Warpgroup(smem, checks), TensorMap(A, (64, 64), 128), SharedMemory()
    acc, full = wg.accumulator(OP), wg.mbarrier()

    def step(name, action, *arguments):
        if name != without:
            action(*arguments)

    for block in range(3):
        image = staging.tile(B[:, 64 * block : 64 * block + 64].T, "b")
        wg.cp_async(b.address, staging.read(image.address, image.size))
        step("cp.async commit", wg.cp_async_commit)
        step("expect_tx", full.expect_tx, a_map.bytes)
        wg.tma_load(a.address, a_map, (0, 64 * block), full)
        full.arrive()
        step("mbarrier wait", full.wait, block % 2)
        step("cp.async wait", wg.cp_async_wait)
        step("fence after cp.async", wg.fence_proxy_async)
        step("wgmma fence", wg.fence)
        for k in range(0, 64, OP.k):
            wg.mma(OP, acc, a.descriptor(k=k), b.descriptor(k=k))
        step("wgmma commit", wg.commit)
        step("wgmma wait" if block < 2 else "last wgmma wait", wg.wait)
    step("store", lambda: acc.store_untiled(smem, address=0x8000))
    step("proxy fence", wg.fence_proxy_async)
    wg.tma_store(TensorMap(out, (64, 64)), (0, 0), 0x8000)
    step("bulk commit", wg.bulk_commit)
    step("bulk wait", wg.bulk_wait)
    smem.write(0x8000, bytes(16))
    return out, wg


NEEDED = {
    "cp.async commit": "read-before-wait",
    "cp.async wait": "read-before-wait",
    "mbarrier wait": "read-before-wait",
    "fence after cp.async": "missing-proxy-fence",
    "wgmma fence": "missing-wgmma-fence",
    "wgmma commit": "overwritten-in-flight",
    "wgmma wait": "overwritten-in-flight",
    "last wgmma wait": "register-in-flight",
    "store": "unwritten-memory",
    "proxy fence": "missing-proxy-fence",
    "bulk commit": "overwritten-in-flight",
    "bulk wait": "overwritten-in-flight",
    "expect_tx": "deadlock",
}


def test_the_whole_pipeline_equals_matmul():
    assert pipeline()[0].tobytes() == hwsim.matmul(A, B.T).tobytes()


@pytest.mark.parametrize(("step", "code"), NEEDED.items())
def test_leaving_a_step_out_is_caught(step, code):
    with pytest.raises(Hazard) as caught:
        pipeline(step)
    assert caught.value.code == code
    assert str(caught.value).count("test_hazards.py:") == {"deadlock": 0, "unwritten-memory": 1}.get(code, 2)


def test_warn_collects_each_finding_once_and_goes_on():
    with pytest.warns(HazardWarning, match="wgmma.fence"):
        out, wg = pipeline("wgmma fence", "warn")
    assert [finding.code for finding in wg.findings] == ["missing-wgmma-fence"]
    assert (out == pipeline()[0]).all()
    assert pipeline("wgmma wait", "off")[1].findings == []


@pytest.fixture
def unit():
    smem = SharedMemory()
    a, b, wg = smem.tile(A[:, :64], "a"), smem.tile(B[:, :64].T, "b"), Warpgroup(smem)
    acc, fragments = wg.accumulator(OP), [wg.fragment(OP, A[:, :16]) for _ in range(2)]
    wg.fence_proxy_async()
    wg.fence()
    return wg, acc, a, b, fragments


def test_a_store_after_the_proxy_fence_needs_another_only_where_it_is_read(unit):
    wg, acc, a, b, _ = unit
    address = int(a.addresses()[5, 17]) + 1
    wg.smem.write(address, b"\1")
    wg.mma(OP, acc, a.descriptor(), b.descriptor())
    with pytest.raises(Hazard, match=f"missing-proxy-fence.* at {address:#x}, which the store at"):
        wg.mma(OP, acc, a.descriptor(k=16), b.descriptor(k=16))
    assert wg.in_flight == 1


def test_wait_1_frees_only_the_older_group(unit):
    wg, acc, _, b, fragments = unit
    for fragment in fragments:
        wg.mma(OP, acc, fragment, b.descriptor())
        wg.commit()
    wg.wait(1)
    fragments[0].assign(A[:, 16:32])
    for touch in (lambda: fragments[1].assign(A[:, 16:32]), lambda: fragments[1].registers, lambda: acc * 2):
        with pytest.raises(Hazard, match="register-in-flight"):
            touch()
    with pytest.raises(Hazard, match="missing-wgmma-fence.*its A"):
        wg.mma(OP, acc, fragments[0], b.descriptor())
    wg.wait(0)
    assert (fragments[1].to_numpy() == A[:, :16]).all()


def test_another_shape_on_one_accumulator_needs_a_fence(unit):
    wg, acc, a, b, _ = unit
    wg.mma(OP, acc, a.descriptor(), b.descriptor())
    with pytest.raises(Hazard, match="missing-wgmma-fence"):
        wg.mma("wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32", acc, a.descriptor(), b.descriptor())


def test_one_warpgroups_wait_does_not_cover_anothers_read(unit):
    first, acc, a, b, _ = unit
    second = Warpgroup(first.smem)
    other = second.accumulator(OP)
    second.fence()
    for wg, registers in ((first, acc), (second, other)):
        wg.mma(OP, registers, a.descriptor(), b.descriptor())
        wg.commit()
    first.wait()
    assert (first.smem.load(a) == A[:, :64]).all()
    with pytest.raises(Hazard, match="overwritten-in-flight"):
        first.smem.store(a, B[:, :64])
    assert (first.smem.load(a) == A[:, :64]).all()
    second.wait()
    first.smem.store(a, B[:, :64])

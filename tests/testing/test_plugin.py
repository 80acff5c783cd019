import subprocess
import sys

from hwsim.isa import CHIPS

TESTS = """
import pytest

@pytest.mark.hwsim(arch=["H100", "amx"])
def test_chips(arch): assert arch in ("sm_90", "amx")

@pytest.mark.hwsim(unit="wgmma", match="m64n8k8")
def test_forms(arch, op): assert (arch, op.format("a").name) == ("sm_90", "tf32")

@pytest.mark.hwsim
def test_default(arch): assert arch.startswith("sm_")

@pytest.mark.hwsim(arch="amd", match="xf32")
def test_amd(op): assert op.arch == "gfx942"

def test_left_in_flight(warpgroup, tile_unit):
    import numpy as np
    tile = warpgroup.smem.tile(np.zeros((64, 16), np.float16), "a").descriptor()
    acc = warpgroup.accumulator(op := "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16")
    warpgroup.fence_proxy_async(), warpgroup.fence(), warpgroup.mma(op, acc, tile, tile)
"""


def pytest_on(source, folder):
    (folder / "test_it.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--strict-markers",
        "-p",
        "no:hypothesispytest",
        "-p",
        "no:jaxtyping",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_marker_and_fixtures(tmp_path):
    output = pytest_on(TESTS, tmp_path)
    assert f"{6 + len(CHIPS)} passed, 1 error" in output
    assert "1 wgmmas are still in flight" in output


def test_it_costs_nothing_when_unused(tmp_path):
    loaded = "{x for x in sys.modules if x.startswith(('hwsim', 'numpy', 'ml_dtypes'))}"
    wanted = {"hwsim", "hwsim.errors", "hwsim.lazy", "hwsim.testing", "hwsim.testing.plugin"}
    assert "1 passed" in pytest_on(f"import sys\ndef test(): assert {loaded} == {wanted}", tmp_path)

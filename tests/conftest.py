import os
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from conformance import vectors
from hwsim.ptx.host.ptxas import installed

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # outside a simulation, JAX's CUDA plugin would look for a driver
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each interpreter that a test starts compiles hwsim anew

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "hwsim", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("hwsim")


def pytest_collection_modifyitems(items):
    """Tests that are not about registers need no ptxas, even where warnings are errors."""
    if not installed():
        for item in items:
            item.add_marker(pytest.mark.filterwarnings("ignore:Registers were not counted"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, only absent hardware is a reason to skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hardware"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def vector_root():
    if not vectors.ROOT.is_dir():
        pytest.skip("no vectors: set HWSIM_VECTORS")
    return vectors.ROOT


def cuda_tool(name):
    from_wheel = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    return shutil.which(name) or shutil.which(name, path=from_wheel) or pytest.skip(f"no {name}")


@pytest.fixture(scope="session")
def ptxas():
    return cuda_tool("ptxas")


@pytest.fixture(scope="session")
def nvcc():
    return cuda_tool("nvcc")


@pytest.fixture(scope="session")
def ptx_of(nvcc, tmp_path_factory):
    """It compiles CUDA source, which findings know as k.cu."""

    def compile(source, *flags):
        folder = tmp_path_factory.mktemp("nvcc")
        (folder / "k.cu").write_text(source)
        subprocess.run([nvcc, "-arch=sm_90", "-ptx", "-lineinfo", "-w", *flags, "k.cu"], cwd=folder, check=True)
        return (folder / "k.ptx").read_text()

    return compile


@pytest.fixture(params=["numpy", "numba"])
def engine(request):
    return request.param


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored, and Python and its children then keep it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)

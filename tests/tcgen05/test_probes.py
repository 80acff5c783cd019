"""Every form runs in PTX as it does in the Python API, and ptxas takes it."""

import subprocess

import pytest

import hwsim
from hwsim.conform.probes import tensor_memory
from hwsim.isa import CHIPS
from tests.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
PROBES = {probe.name: (arch, probe) for arch in ("sm_103", "sm_100") for probe in tensor_memory.probes(CHIPS[arch])}


@pytest.mark.parametrize("name", PROBES)
def test_the_runner_agrees_with_the_python_api(name):
    arch, probe = PROBES[name]
    job, expected = probe.build()
    assert set(job.about["behaviours"]) <= set(hwsim.evidence.table())
    arrays, _ = job.launch(arch, checks="strict")
    for output, values in expected().items():
        assert_same_bits(arrays[output], values)


@pytest.mark.parametrize(
    "name", ["mma-k96-block16", "mma-mxf4-sparse", "mma-disabled-lanes-pair", "mma-ws-masked", "cp-fp4"]
)
def test_ptxas_assembles_the_longest_forms(name, ptxas, tmp_path):
    arch, probe = PROBES[f"tcgen05-{name}"]
    (tmp_path / "probe.ptx").write_text(probe.build().job.source)
    subprocess.run([ptxas, f"-arch={arch}a", "-O0", "probe.ptx"], cwd=tmp_path, check=True)

"""A probe is known to be sound before it meets hardware: it assembles, and the runner agrees with the Python API."""

import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import hwsim
from hwsim.conform import NoHardware, amx_program
from hwsim.conform.devices import run_c_program
from hwsim.conform.probes import all_probes
from hwsim.isa import CHIPS
from hwsim.numerics.lanewise.table import opcodes
from tests.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
PROBES = {probe.name: probe for arch in ("sm_90", "amx") for probe in all_probes(arch)}


@pytest.mark.parametrize("name", PROBES)
def test_the_runner_agrees_with_the_python_api(name):
    job, expected = PROBES[name].build()
    arch = "amx" if name.startswith("amx") else "sm_90"
    assert set(job.about.get("behaviours", ())) <= set(hwsim.evidence.table()) or not expected
    if name == "sfu-tanh-checksums":  # 2^32 inputs
        return
    try:
        outcome = job.simulate(arch)
    except hwsim.HwsimError:
        assert "undefined" in job.about or re.search("tanh|ex2.*16|f64|bf8", name)
        return
    if "undefined" not in job.about:
        assert outcome.ending == ("fault" if name.startswith("fault") else "ok")
    for output, values in expected().items() if expected else ():
        assert_same_bits(outcome.outputs[output], values)


@pytest.mark.parametrize(("arch", "every"), [("sm_90", 1), ("sm_80", 3), ("sm_100", 3), ("sm_120", 5)])
def test_ptxas_assembles_them(arch, every, ptxas, tmp_path):
    def complaint(probe):
        (source := tmp_path / f"{probe.name}.ptx").write_text(probe.build().job.source)
        command = [ptxas, f"-arch={CHIPS[arch].target}", source, "-o", source.with_suffix(".cubin")]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode and (probe.name, done.stderr[:300])

    probes = [x for i, x in enumerate(all_probes(arch)) if i % every == 0 or x.name.startswith(("cvt", "arithmetic"))]
    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(complaint, probes))) == []


def test_every_cvt_form_of_sm_90_and_every_trick_is_probed():
    probed = {x for name in PROBES if name.startswith("cvt") for x in PROBES[name].build().job.about["results"]}
    assert [
        x
        for x in opcodes("cvt")
        if x not in probed and not re.search(r"rs\.|e[23]m|ue8|x2\.bf16x2|bf16x2\.e|s2f6|rz.*\.e\dm|satfinite.tf32", x)
    ] == []
    assert [name for name in hwsim.tricks.CATALOGUE if f"trick-{name}" not in PROBES] == []


def test_amx_encodings_are_the_assemblers(tmp_path):
    if (
        not shutil.which("as")
        or "x86_64" not in subprocess.run(["as", "--version"], capture_output=True, text=True).stdout
    ):
        pytest.skip("no x86-64 assembler")
    cases = {("ldtilecfg",): "(%rdi)", ("sttilecfg",): "(%rdi)", ("tilezero", 5): "%tmm5"}
    cases |= {("tileloadd", 3): "(%rdi,%rsi,1), %tmm3", ("tilestored", 6): "%tmm6, (%rdi,%rsi,1)"}
    cases |= {(f"tdp{x}", 1, 2, 7): "%tmm7, %tmm2, %tmm1" for x in ("bssd", "bsud", "busd", "buud", "bf16ps")}
    text = "".join(f"{step[0]} {operands}\n" for step, operands in cases.items())
    subprocess.run(["as", "-o", tmp_path / "amx.o"], input=text, text=True, check=True)
    assert b"".join(amx_program.encoded(*step) for step in cases) in (tmp_path / "amx.o").read_bytes()


def test_the_amx_program_survives_faults_on_any_x86_cpu():
    """With its feature tests cut out and each instruction a trap, every case must end in SIGILL."""
    job = PROBES["amx-load-store"].build().job
    source = re.sub(r".*return 3;.*\n", "", re.sub(r'"\.byte [^"]*"', '"ud2"', job.source))
    try:
        outcome = run_c_program(hwsim.conform.Job(source, job.arrays, job.args, job.outputs))
    except NoHardware as error:
        pytest.skip(str(error))
    assert set(outcome.outputs["signal"]) == {signal.SIGILL}
    assert_same_bits(outcome.outputs["page"], job.arrays["page"])
    assert {0, signal.SIGILL, signal.SIGSEGV} == set(job.simulate("amx").outputs["signal"])

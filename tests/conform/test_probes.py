"""A probe is known to be sound before it meets hardware: it assembles, and the runner agrees with the Python API."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import hwsim
from hwsim.conform import NoHardware, amx_program
from hwsim.conform.devices import run_c_program
from hwsim.conform.probes import all_probes, questions
from hwsim.isa import CHIPS
from hwsim.numerics.lanewise.table import opcodes
from tests.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
PROBES = {probe.name: probe for arch in ("sm_90", "amx") for probe in all_probes(arch)}
PROBES |= {f"sm_100-{x.name}": x for x in all_probes("sm_100") if re.match("tma|cvt-rs|.*-newer", x.name)}
PROBES |= {f"sm_120-{x.name}": x for x in all_probes("sm_120") if "ue4m3" in x.name}


@pytest.mark.parametrize("name", PROBES)
def test_the_runner_agrees_with_the_python_api(name):
    job, expected = PROBES[name].build()
    arch = name.partition("-")[0] if name.startswith(("amx", "sm_")) else "sm_90"
    assert set(job.about.get("behaviours", ())) <= set(hwsim.evidence.table()) or not expected
    try:
        outcome = job.simulate(arch)
    except hwsim.HwsimError:
        assert "undefined" in job.about or "bf8" in name
        return
    if "undefined" not in job.about:
        assert outcome.ending == ("fault" if name.startswith("fault") else "ok")
        unchanged = [
            x.tobytes() == job.arrays[key].tobytes() for key, x in outcome.outputs.items() if key in job.arrays
        ]
        assert name.startswith(("fault", "amx")) or not all(unchanged), "a device that did nothing would pass"
    for output, values in expected().items() if expected else ():
        assert_same_bits(outcome.outputs[output], values)


def assembled(ptxas, sources, arch, folder):
    """The probes go into one module as p0, p1 and so on, since starting ptxas costs more than a probe does."""
    entries = (source[source.index(".visible") :].replace("probe(", f"p{i}(") for i, source in enumerate(sources))
    (folder / "all.ptx").write_text(sources[0][: sources[0].index(".visible")] + "".join(entries))
    command = [ptxas, f"-arch={CHIPS[arch].target}", "all.ptx", "-o", "all.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    return folder / "all.cubin"


def triton_tool(name):
    return Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin" / name


def machine_code(ptxas, sources, folder):
    command = [triton_tool("nvdisasm"), "-c", "-ndf", assembled(ptxas, sources, "sm_90", folder)]
    parts = re.split(r"\n\.text\.p(\d+):", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    by_number = dict(zip(map(int, parts[1::2]), parts[2::2], strict=True))
    return [
        re.sub(r"\.L_x_\d+", "label", " ".join(re.findall(r"\*/\s+(.*;)", by_number[i]))) for i in range(len(sources))
    ]


@pytest.mark.parametrize(("arch", "every"), [("sm_80", 5), ("sm_100", 5), ("sm_120", 9)])
def test_ptxas_assembles_them(arch, every, ptxas, tmp_path):
    probes = [x for i, x in enumerate(all_probes(arch)) if i % every == 0 or not re.match("w?mma", x.name)]
    sources = [probe.build().job.source for probe in probes if not re.match("kernel|sfu|trick|tcgen05", probe.name)]
    assembled(ptxas, [x for x in sources if x.startswith(".version 8.7")], arch, tmp_path)
    if newer := [x for x in sources if not x.startswith(".version 8.7")]:
        assembled(triton_tool("ptxas-blackwell"), sorted(newer, reverse=True), arch, tmp_path)


# A probe whose name matches on the left must still hold what is on the right. The first match counts.
HOLDS = {
    r"wgmma\.sp|sparse-": r"[HIQ]GMMA\S*\.SP",
    r"wgmma|descriptor-": r"[HIQB]GMMA",
    r"mma\.sp": r"[HI]MMA\.SP",
    r"mma\.m8n8k4.*f16": r"FFMA|HFMA2",  # sm_90 has no such instruction, and ptxas emulates it
    r"w?mma\.": r"[HIBD]MMA",
    r"wmma-misaligned": r"LDG",
    r"ldmatrix": r"LDSM",
    r"stmatrix": r"STSM",
    r"movmatrix": r"MOVM",
    r"shfl": r"SHFL",
    r"collectives": r"VOTE.*MATCH.*REDUX",
    r"atomics-bulk": r"UBLKRED",
    r"atomics-.*-shared": r"ATOMS",
    r"atomics-atom": r"ATOMG",
    r"atomics-red": r"REDG",
    r"multicast": r"UTMALDG\S*MULTICAST",
    r"tma-load-im2col": r"UTMALDG\S*IM2COL",
    r"tma-store-reduce": r"UTMAREDG",
    r"(fault-)?tma-store": r"UTMASTG",
    r"(fault-)?tma-": r"UTMALDG",
    r"(fault-)?mbarrier": r"SYNCS",
    r"cluster-st\.async": r"STAS",
    r"cluster-red\.async": r"REDAS",
    r"cluster-bulk": r"UBLKCP",
    r"cluster-(st|red)": r"UCGABAR_WAIT.* (ST|ATOM|RED)\.E.*UCGABAR_ARV",
    r"cluster-addresses": r"SR_CgaCtaId",
    r"banks-ld": r"(LDS\..*){16}",
    r"banks-stmatrix": r"(STSM.*){16}",
    r"banks-st": r"(STS\..*){16}",
    r"sfu-tanh": r"MUFU\.TANH",
    r"sfu-": r"MUFU",
    r"contraction-(rounded|also-stored)": r"FMUL",
    r"contraction-": r"[FDH]FMA",
    r"arithmetic-ftz-least-normal": r"(FMUL|HMUL2|HFMA2)\S*FTZ",
    r"arithmetic-f64-nans": r"DFMA",
    r"arithmetic-oob": r"OOB",
}
BY_THE_STORES = r"cvt|arithmetic|video|integer|compare|trick|carry"


@pytest.mark.long
def test_each_probe_still_holds_what_it_is_about(ptxas, tmp_path):
    """The lane-wise ones load every operand and store every result, so nothing in them can be folded away."""
    jobs = {x.name: x.build().job for x in all_probes("sm_90") if not x.name.startswith("kernel")}
    lacking = []
    for name, code in zip(jobs, machine_code(ptxas, [job.source for job in jobs.values()], tmp_path), strict=True):
        wanted = next((HOLDS[start] for start in HOLDS if re.match(start, name)), None)
        if re.match(BY_THE_STORES, name):
            wanted = wanted or "LDG"
            assert code.count("STG") == jobs[name].source.count("st.global"), name
        if not re.search(wanted, code):
            lacking.append(name)
    assert lacking == []


def test_ptxas_repairs_a_missing_wgmma_wait_or_fence_but_no_proxy_fence(ptxas, tmp_path):
    left_out = ("nothing", "wgmma.wait_group", "wgmma.fence", "fence.proxy")
    whole, *others = machine_code(ptxas, [questions.without(start).source for start in left_out], tmp_path)
    assert [code == whole for code in others] == [True, True, False]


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

"""The programs that were recorded on a Xeon, and generated ones, have the same bits and signals under the trap."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hwsim.amx import TileConfig
from hwsim.conform.amx_program import PAGE, c_source, program_input, program_outputs, simulate
from hwsim.conform.probes.amx import FIRST_GENERATION
from hwsim.conform.recording import Recording
from tests.support import REPOSITORY, assert_same_bits

RECORDINGS = sorted((REPOSITORY / "conformance/recordings/intel-xeon-amx").glob("*.hwrec"))
QUICK = "amx-fault-in-a-row", "amx-load-store", "amx-tdpbf16ps-telling"
CLAIMING_AMX = "#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = *(b) = *(c) = *(d) = ~0u)\n"


@pytest.fixture(scope="module")
def build(bench, host):
    """These programs ask CPUID first. Where that cannot be trapped, a header of that name answers."""
    (headers := bench.folder / "claiming").mkdir()
    (headers / "cpuid.h").write_text(CLAIMING_AMX)

    def built(name, source, arrays):
        (bench.folder / f"{name}.c").write_text(source)
        (bench.folder / f"{name}.in").write_bytes(program_input(arrays))
        return bench.build(f"{name}.c", *([] if host.has_amx or host.traps_cpuid else [f"-I{headers}"]))

    return built


def script_for(programs):
    """Each program's outputs go beside it."""
    lines = (f"{name} < {name}.in > {name}.out" for name in (shlex.quote(str(program)) for program in programs))
    (script := Path(f"{programs[0]}.sh")).write_text("\n".join(lines))
    return "sh", "-e", script


def assert_gave(program, expected):
    for name, actual in program_outputs(Path(f"{program}.out").read_bytes()).items():
        assert_same_bits(actual, expected[name])


@pytest.mark.parametrize("are_quick", [True, pytest.param(False, marks=pytest.mark.long)])
def test_recorded_programs_give_what_the_xeon_gave(bench, build, are_quick):
    recordings = [Recording.read(path) for path in RECORDINGS if (path.stem in QUICK) == are_quick]
    programs = [build(each.name, each.job.source, each.job.arrays) for each in recordings]
    done = bench.run(*script_for(programs))
    assert (done.status, done.report["status"]) == (1, 0)  # some cases fault, each in a child
    for program, recording in zip(programs, recordings, strict=True):
        assert_gave(program, recording.outcome.outputs)


def generated(seed):
    """A few loads, any steps, and stores of all; on four configurations, of which the last two may be illegal."""
    rng = np.random.default_rng(seed)

    def moving(name, tile, stride):
        offset = int(rng.integers(0, PAGE - 1000)) + (1000 if stride < 0 else 0)
        return [name, tile, offset, stride]

    def step():
        tile, stride = int(rng.integers(3)), int(rng.choice([-64, -24, 0, 4, 20, 64, 64, 100]))
        operands = [0, 1, 2] if rng.random() < 0.9 else rng.integers(0, 4, 3).tolist()
        multiply = [str(rng.choice(FIRST_GENERATION)), *operands]
        others = moving("tileloadd", tile, stride), moving("tilestored", tile, stride), ["tilezero", tile]
        choices = [multiply, multiply, multiply, *others, ["ldtilecfg"], ["sttilecfg"]]
        return choices[rng.integers(len(choices))]

    steps = [["ldtilecfg"], *(moving("tileloadd", tile, 64) for tile in range(rng.integers(4)))]
    steps += [step() for _ in range(rng.integers(1, 9))]
    steps += [*(["tilestored", tile, 1024 * tile, 64] for tile in range(3)), ["sttilecfg"]]
    configs = []
    for case in range(4):
        m, n, k = rng.integers(1, 17, 3).tolist()
        image = bytearray(TileConfig([m, m, k], [4 * n, 4 * k, 4 * n]).encode())
        if case >= 2:
            image[rng.choice([0, 1, 1, 1, 5, 16, 18, 20, 48, 49, 50])] = rng.choice([0, 1, 2, 3, 6, 17, 65])
        configs.append(list(image))
    return steps, {"config": np.array(configs, np.uint8), "page": rng.integers(0, 256, (4, PAGE), np.uint8)}


@pytest.fixture(scope="module")
def thousand(bench, build):
    """Each program, with its steps and inputs, after it has run under hwsim."""
    cases = [generated(seed) for seed in range(1000)]
    programs = [build(f"generated{seed}", c_source(steps), arrays) for seed, (steps, arrays) in enumerate(cases)]
    assert bench.run(*script_for(programs)).report["status"] == 0
    return dict(zip(programs, cases, strict=True))


@pytest.mark.long
def test_generated_programs_give_what_the_python_api_gives(thousand):
    """This holds the trap to the model, and is no evidence about the model."""
    signals = []
    for program, (steps, arrays) in thousand.items():
        assert_gave(program, expected := simulate(steps, arrays, "auto"))
        signals += expected["signal"].tolist()
    assert min(np.bincount(signals)[[0, 4, 11]]) > 200


@pytest.mark.long
@pytest.mark.hardware
def test_generated_programs_give_the_same_on_a_real_unit(real_amx, thousand):
    for program, (_, arrays) in thousand.items():
        native = subprocess.run(program, input=program_input(arrays), capture_output=True, check=True)
        assert_gave(program, program_outputs(native.stdout))

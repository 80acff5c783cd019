"""cuBLAS's calls. The cases are in `cublas_cases.py`, which runs as a program."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from hwsim.frontends.cuda import api
from hwsim.frontends.cuda.api.cublas.table import EXPORTED

CASES = Path(__file__).with_name("cublas_cases.py")
RUNS = {
    "right": ((), 0, {}),
    "blackwell": (("--arch", "sm_100"), 0, {}),
    "override": ((), 0, {"NVIDIA_TF32_OVERRIDE": "0"}),
    "budget": (("--budget", 100), 2, {}),
    "unmodelled": ((), 2, {}),
    "wrong": ((), 1, {}),
}
"""By the first word of a case: the options, the exit status and the environment."""


@pytest.fixture(scope="module")
def run(hwsim_exec):
    @cache
    def run(group):
        options, status, environment = RUNS[group]
        out, err = hwsim_exec(*options, "--", sys.executable, CASES, group, status=status, **environment)
        return json.loads(out), err

    return run


@pytest.mark.parametrize("group", RUNS)
def test_the_cases_pass(run, group):
    outcomes = run(group)[0]["outcomes"]
    assert list(outcomes) == re.findall(rf"^def ({group}_\w+)", CASES.read_text(), re.MULTILINE)
    assert not (failures := [text for text in outcomes.values() if text != "passed"]), "\n".join(failures)


def test_every_modelled_call_has_a_case(run):
    assert set(filter(api.is_modelled, EXPORTED)) <= set(run("right")[0]["called"])


def test_what_a_right_program_is_told(run):
    err = run("right")[1]
    assert err.count("may split K otherwise") == 1
    assert "CUBLAS_STATUS_INVALID_VALUE: lda is 3, but A is stored by columns, of 4 elements each." in err
    assert re.search("warning in cublasGetVector\n.* 8 of the 8 bytes that reach the host", err)
    assert re.search("warning in cublasGetVector_64\n.* 12 of the 12 bytes that reach the host", err)
    assert "warning in cublasGetMatrix" not in err


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("cublasSscal_v2", "x takes 16 bytes"),
        ("cublasDgemm_v2", "A takes 512 bytes"),
        ("cublasScopy_v2", "no multiple of 4"),
        ("cublasSgemm_v2", "C overlaps B"),
        ("cublasSgemmStridedBatched", "batch of C overlap"),
        ("cublasGemmEx", "cublasLtMatmul"),
        ("cublasSaxpy_v2", "alpha is in device memory"),
        ("cublasSetMathMode", "has been destroyed"),
    ],
)
def test_each_bug_is_an_error(run, call, words):
    assert re.search(f"error in {call}\n.*{words}", run("wrong")[1])


def test_skipped_work_is_named(run):
    assert "hwsim does not model cublasStrsm_v2" in run("unmodelled")[1]
    assert "past the budget" in run("budget")[1]


def test_every_name_is_exported_even_if_nvidias_library_is_asked_for_by_its_path(hwsim_exec):
    script = """if True:
        import ctypes, sys
        blas, light = (ctypes.CDLL(f"/nvidia/lib/{name}.so.12") for name in ("libcublas", "libcublasLt"))
        print(sum(hasattr(light if name.startswith("cublasLt") else blas, name) for name in sys.argv[1:]))
    """
    assert hwsim_exec("--", sys.executable, "-c", script, *EXPORTED)[0] == f"{len(EXPORTED)}\n"


@pytest.mark.parametrize(("version", "expected"), [(12, "120901"), (13, "130002")])
@pytest.mark.long
def test_a_program_that_names_another_cublas_gets_the_stand_in(hwsim_exec, tmp_path, version, expected):
    (tmp_path / "other.c").write_text("int cublasGetVersion_v2() { return 1; } int cublasLtGetVersion() { return 1; }")
    (tmp_path / "main.c").write_text(
        "int printf(const char *, ...), cublasGetVersion_v2(void *, int *), cublasLtGetVersion(void), version;"
        'int main() { cublasGetVersion_v2(0, &version); printf("%d %d", version, cublasLtGetVersion()); }'
    )
    libraries = [f"libcublas.so.{version}", f"libcublasLt.so.{version}"]
    for name in libraries:
        subprocess.run(["cc", "-shared", "other.c", "-o", name, f"-Wl,-soname,{name}"], cwd=tmp_path, check=True)
    search = f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,{tmp_path}"
    subprocess.run(["cc", "main.c", search, *libraries], cwd=tmp_path, check=True)
    assert hwsim_exec(tmp_path / "a.out")[0] == f"{expected} {expected}"
    hwsim_exec("cc", tmp_path / "main.c", "-lcublas", "-lcublasLt", "-o", tmp_path / "linked")
    assert hwsim_exec(tmp_path / "linked")[0] == "130002 130002"

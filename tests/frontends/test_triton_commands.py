"""`pytest --hwsim` and `hwsim exec python`, on files that know nothing of hwsim."""

import json
import os
import subprocess
import sys

import pytest

from hwsim.frontends.triton import child_environment
from tests.support import REPOSITORY

PROGRAM = """
import torch
import triton
import triton.language as tl

@triton.jit
def number(out, STRIDE: tl.constexpr):
    tl.store(out + STRIDE * tl.program_id(0), tl.program_id(0))

def numbers(stride):
    out = torch.zeros(torch.cuda.get_device_properties(0).multi_processor_count, dtype=torch.int32, device="cuda")
    number[(len(out),)](out, stride)
    return out.tolist()

def test_right():
    assert numbers(1) == [0, 1, 2]

def test_racing():
    numbers(0)

def test_caught():
    try:
        numbers(0)
    except Exception:
        pass

if __name__ == "__main__":
    test_right(), test_caught()
    print("the end")
"""


def python(folder, *arguments, **environment):
    (folder / "test_it.py").write_text(PROGRAM)
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), **environment}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def pytest_with(folder, *options):
    plugins = "-p", "hwsim.testing.plugin", "-p", "xdist.plugin"
    return python(folder, "-m", "pytest", "-q", *plugins, *options, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


@pytest.mark.long
def test_a_suite_under_xdist(tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    output = pytest_with(tmp_path, "--hwsim=H100", "--hwsim-sms=3", "-n1").stdout
    assert "2 failed, 1 passed" in output
    assert ">       tl.store(out + STRIDE * tl.program_id(0), tl.program_id(0))" in output
    assert "import triton.language" not in output  # only the kernel is shown
    assert "hwsim on sm_90: 3 launches, 1 error" in output
    assert "test_it.py:8 in number [race]" in output


def test_a_path_taken_for_the_chip_is_explained(tmp_path):
    assert "Write --hwsim=sm_90" in pytest_with(tmp_path, "--hwsim", "test_it.py").stderr


@pytest.mark.long
def test_exec_fails_on_a_finding_that_the_program_caught(tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    done = python(tmp_path, "-m", "hwsim", "exec", "--sms=3", "--json", sys.executable, "test_it.py")
    printed, report = done.stdout.splitlines()
    assert (done.returncode, printed, json.loads(report)["launches"]) == (1, "the end", {"number": 2})
    assert "test_it.py:8: [race]" in done.stderr


def test_any_other_python_child_is_left_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('its own')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = python(tmp_path, "-c", "import sys; print('numpy' in sys.modules)", **child_environment())
    assert (done.returncode, done.stdout, done.stderr) == (0, "its own\nFalse\n", "")


KNOWN = '[[accept]]\ncode = "race"\nat = "test_it.py:8"\n[[accept]]\nkernel = "gone"\n'


def test_a_suite_with_a_known_finding(tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    (tmp_path / "hwsim.toml").write_text(KNOWN)
    output = pytest_with(tmp_path, "--hwsim", "--hwsim-sms=3", "-n1").stdout
    assert "3 passed" in output
    assert "0 errors, 1 accepted" in output
    assert output.count("matched nothing") == output.count('matched nothing: kernel = "gone"') == 1


@pytest.mark.long
def test_exec_tells_a_python_child_what_is_known(tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    (tmp_path / "known.toml").write_text(KNOWN)
    done = python(
        tmp_path, "-m", "hwsim", "exec", "--sms=3", "--accept=known.toml", "--json", sys.executable, "test_it.py"
    )
    report = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, len(report["accepted"]), [entry["kernel"] for entry in report["unmatched"]]) == (
        0,
        1,
        ["gone"],
    )


def test_a_misspelt_setting_stops_pytest(tmp_path):
    (tmp_path / "hwsim.toml").write_text('[[accept]]\nkernal = "k"')
    assert "Did you mean 'kernel'?" in pytest_with(tmp_path, "--hwsim").stderr

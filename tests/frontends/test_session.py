"""One set of settings, one device and one report, whatever the front end."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hwsim
from hwsim.frontends.session.report import Event, Report
from hwsim.frontends.session.settings import Settings
from hwsim.frontends.session.summary import Summary
from hwsim.frontends.triton import child_environment, simulate
from tests.frontends.test_triton_commands import pytest_with, python
from tests.ptx import snippets
from tests.support import cli

SUITE = """
import os, subprocess, sys, unittest
import pytest, torch
from test_it import number, numbers, test_caught as catch

@pytest.fixture
def catching():
    catch()

@pytest.fixture
def catching_afterwards():
    yield
    catch()

def test_in_a_fixture(catching): pass
def test_in_a_teardown(catching_afterwards): pass
def test_right(): numbers(1)

def test_in_a_child():
    if not (child := os.fork()):
        catch()
        os._exit(0)
    os.waitpid(child, 0)

def test_in_a_new_python():
    subprocess.run([sys.executable, "test_it.py"])

def test_then_skipping():
    catch()
    pytest.skip()

@pytest.mark.xfail
def test_hidden_by_xfail():
    catch()
    assert False

class Old(unittest.TestCase):
    def test_raised(self): numbers(0)
    def test_caught(self): catch()

def test_large():
    number[(4000,)](torch.zeros(4000, dtype=torch.int32, device="cuda"), 1)

def test_large_and_caught():
    with pytest.raises(Exception):
        test_large()
"""
BOTH = """
import torch, triton
from cuda.bindings import driver
from test_it import number

def test_one_device():
    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    out, host = torch.zeros(3, dtype=torch.int32, device="cuda"), bytearray(12)
    number[(3,)](out, 1)
    assert driver.cuMemcpyDtoH(host, out.data_ptr(), 12) == (0,)
    assert list(host[::4]) == [0, 1, 2]
    assert driver.cuDeviceGetName(64, 0)[1].split(b"\\0")[0].decode() == torch.cuda.get_device_name()
    assert driver.cuDeviceTotalMem(0)[1] == torch.cuda.get_device_properties(0).total_memory
    return out

def test_a_race_between_them():
    out = test_one_device()
    number[(3,)](out, 1)
    driver.cuMemsetD8Async(out.data_ptr(), 9, 12, driver.cuStreamCreate(1)[1])

def test_after_that():
    test_one_device()

if __name__ == "__main__":
    log = open("log", "w")
    log.write("kept")
    test_a_race_between_them()
"""


@pytest.fixture
def libraries():
    pytest.importorskip("torch"), pytest.importorskip("triton")


def test_no_finding_leaves_pytest_green(tmp_path, libraries):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "hwsim.toml").write_text('arch = "A100"\nsms = 3\nbudget = 1e6\n')
    done = pytest_with(tmp_path, "--hwsim", "--junitxml=out.xml", "--hwsim-json=out.json", "test_suite.py")
    cases = {case.get("name"): case for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")}
    fates = {name: [each.tag for each in case if each.tag != "properties"] for name, case in cases.items()}
    assert fates == {
        **{f"test_in_a_{where}": ["error"] for where in ("fixture", "teardown")},
        **{
            f"test_{name}": ["failure"]
            for name in ("in_a_child", "in_a_new_python", "then_skipping", "hidden_by_xfail", "raised", "caught")
        },
        **{f"test_{name}": ["skipped"] for name in ("large", "large_and_caught")},
        "test_right": [],
    }, done.stdout
    assert "Nothing here failed" not in cases["test_raised"].find("failure").text
    assert "past the budget of 1,000,000" in cases["test_large"].find("skipped").get("message")
    assert "[race]" in cases["test_in_a_new_python"].find("failure").text
    properties = {each.get("name"): each.get("value") for each in cases["test_in_a_child"].iter("property")}
    assert (properties["hwsim.arch"], properties["hwsim.launches"]) == ("sm_80", "1")
    assert properties["hwsim.error"].startswith("test_it.py:8 in number [race]")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["ok"], len(report["findings"]), len(report["past_budget"])) == (False, 1, 1)


def test_a_run_that_launches_nothing_fails(tmp_path):
    (tmp_path / "test_idle.py").write_text("import pytest\ndef test_it():\n    pytest.skip('no GPU')\n")
    done = pytest_with(tmp_path, "--hwsim=sm_90", "test_idle.py")
    assert (done.returncode, "No test launched a kernel" in done.stdout) == (1, True)


def test_triton_and_the_driver_under_pytest(tmp_path, libraries):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "test_both.py").write_text(BOTH)
    output = pytest_with(tmp_path, "--hwsim=sm_90", "test_both.py").stdout
    assert "1 failed, 2 passed" in output
    assert "FAILED test_both.py::test_a_race_between_them" in output


@pytest.mark.long
def test_triton_and_the_driver_under_exec(tmp_path, libraries):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "both.py").write_text(BOTH)
    done = python(tmp_path, "-m", "hwsim", "exec", "--junit=out.xml", sys.executable, "both.py")
    assert (done.returncode, (tmp_path / "log").read_text()) == (1, "kept")
    assert done.stderr.count("[race] cuMemsetD8Async writes offset 0 of argument out") == 1
    assert "hwsim on sm_90: 2 launches, 1 error" in ElementTree.parse(tmp_path / "out.xml").find(".//failure").text


@pytest.mark.long
def test_a_child_keeps_its_files_and_fails(tmp_path, libraries):
    program = "import test_it; log = open('log', 'w'); log.write('kept'); test_it.test_caught()"
    environment = child_environment(sms=3)
    done = python(tmp_path, "-c", program, **environment)
    assert (done.returncode, (tmp_path / "log").read_text()) == (1, "kept")


def test_an_argument_outranks_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[tool.hwsim]\narch = "B200"\nchecks = "warn"\nmax_steps = 5e3\n')
    with simulate(checks="strict") as gpu:
        assert (gpu.settings.arch, gpu.settings.checks, gpu.settings.max_steps) == ("sm_100", "strict", 5000)
        assert Settings.from_json(gpu.settings.to_json()) == gpu.settings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("budget = 0.5", "hwsim.toml: budget is 0.5"),
        ('arch = "sm_91"', "hwsim.toml: Unknown"),
        ("bugdet = 5", "Did you mean 'budget'"),
        ('leaks = "yes"', "leaks cannot be"),
        ('[[accept]]\ncode = "race"\nsms = 3', "Put it above the first"),
    ],
)
def test_a_bad_setting(tmp_path, monkeypatch, text, words):
    monkeypatch.chdir(tmp_path)
    Path("hwsim.toml").write_text(text)
    assert words in cli("exec", "true", status=2)


def test_the_budget_counts_every_threads_instructions():
    loop = "mov.u32 x, 0; L: add.u32 x, x, 1; setp.lt.u32 p, x, 1000; @p bra L;"
    assert snippets.run(loop, 64, budget=64 * 3020)[0] == 1000
    with pytest.raises(hwsim.OverBudget):
        snippets.run(loop, 64, budget=64 * 3000)


def test_a_report_cannot_steer_the_terminal(capsys):
    report, summary = Report(is_live=True), Summary(Settings.of(accept=()))
    report.listeners.append(summary.add)
    report.add(Event("warning", "k\x1b[2J", "a\x1b]0;title\x07"))
    for text in (capsys.readouterr().err, str(summary), repr(summary.junit_properties()).replace("\\\\", "\\")):
        assert ("\x1b" in text, "\\x1b" in text) == (False, True)


def test_a_log_that_cannot_be_written_fails_the_run(tmp_path):
    (log := tmp_path / "log").symlink_to("/dev/full")
    Report(log).add(Event("launch", "k"))
    reader, summary = Report(log), Summary(Settings.of(accept=()))
    reader.listeners.append(summary.add)
    reader.catch_up()
    assert (summary.status, "disk space" in str(summary)) == (2, True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_a_launch():
    is_running = threading.Event()

    def slowly(done, total):
        is_running.set()
        time.sleep(0.05)

    thread = threading.Thread(target=lambda: snippets.run("mov.u32 x, 1;", progress=slowly))
    thread.start()
    is_running.wait()
    if not (child := os.fork()):
        threading.Timer(20, os._exit, [3]).start()
        os._exit(int(np.sum(snippets.run("mov.u32 x, 1;", 7))))
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

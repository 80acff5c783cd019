import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import REPOSITORY

PROGRAMS = Path(__file__).with_name("programs")
CAN_TRACE = sys.platform == "linux" and platform.machine() == "x86_64"

collect_ignore_glob = [] if CAN_TRACE else ["test_*.py"]


class Done(NamedTuple):
    status: int
    out: bytes
    err: str
    report: dict


class Bench:
    """Builds programs, and runs `hwsim exec` in a process of its own, as it waits for every child."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "PYTHONPATH": str(REPOSITORY)}

    def build(self, source, *flags, name=None):
        target = self.folder / (name or Path(source).stem)
        command = ["cc", "-O1", "-pthread", "-mamx-tile", "-mamx-int8", *flags, source, "-o", target]
        subprocess.run(command, cwd=self.folder, check=True)
        return target

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "hwsim", "exec", "--arch", "amx", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        return subprocess.Popen(command, **{"cwd": self.folder, "env": self.environment, **pipes, **options})

    def run(self, *arguments, **options):
        process = self.start("--json", *arguments, **options)
        out, err = process.communicate()
        before, brace, rest = out.rpartition(b'{"ok"')
        return Done(process.returncode, before, err.decode(), json.loads(brace + rest) if brace else {})


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    return Bench(tmp_path_factory.mktemp("amx"))


@pytest.fixture(scope="session")
def sound(bench):
    return bench.build(PROGRAMS / "sound.c")


@pytest.fixture(scope="session")
def mistaken(bench):
    return bench.build(PROGRAMS / "mistaken.c", "-g")


@pytest.fixture(scope="session")
def host():
    from hwsim.frontends.amx.cpuid import Host

    return Host.detect()


@pytest.fixture
def real_amx(host):
    if not host.has_amx:
        pytest.skip("no AMX in this CPU")

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.frontends.cuda.both import Both
from tests.frontends.cuda.calling import Cuda
from tests.support import REPOSITORY

HERE = Path(__file__).parent


class Exec:
    """Runs `hwsim exec` in a process of its own, as it forks and handles signals."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "XDG_CACHE_HOME": str(folder / "a cache")}

    def start(self, *arguments, **environment):
        command = [sys.executable, "-m", "hwsim", "exec", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment | environment, **pipes)

    def __call__(self, *arguments, status=0, **environment):
        process = self.start(*arguments, **environment)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, out + err
        return out, err


@pytest.fixture(scope="session")
def hwsim_exec(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("no Linux with a C compiler")
    return Exec(tmp_path_factory.mktemp("exec"))


@pytest.fixture(scope="session")
def driver_program(hwsim_exec):
    shutil.copy(HERE / "driver_program.ptx", hwsim_exec.folder)
    hwsim_exec("cc", HERE / "driver_program.c", "-o", "driver", "-lcuda")
    return "./driver"


@pytest.fixture(scope="session")
def stand_in(hwsim_exec):
    """It exports none of CUDA's names, so it cannot hide a real driver from other tests."""
    folder = hwsim_exec.folder / "nameless"
    folder.mkdir()
    (folder / "entry_points.h").touch()
    source = REPOSITORY / "hwsim/frontends/cuda/stand_in.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-I.", "-DRUNTIME=0", source, "-o", "it.so"], cwd=folder, check=True)
    return str(folder / "it.so")


@pytest.fixture(scope="module")
def kernels(request, ptx_of):
    return ptx_of(f'extern "C" {{ {request.module.KERNELS} }}')


@pytest.fixture
def new_cuda(stand_in, kernels):
    """For a module that has `KERNELS`."""
    made = []

    def new(**settings):
        made.append(Cuda(stand_in, kernels, **settings))
        return made[-1]

    yield new
    for cuda in made:
        cuda.driver.memory.free_all()


@pytest.fixture(params=[0, 13], ids=["driver", "runtime"])
def both(request, stand_in, kernels):
    made = Both(stand_in, kernels, request.param)
    yield made
    made.driver.memory.free_all()

"""The examples, the manual's code, and the package as users install it."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest

from docs import generate
from tests.support import REPOSITORY, run_python

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_the_demo(capsys):
    runpy.run_path(str(REPOSITORY / "examples/wgmma_gemm.py"))
    output = capsys.readouterr().out
    assert re.search(r"\n[1-9]\d+ of 16384 results differ from NumPy", output)
    assert "\n0 differ from hwsim.matmul" in output
    assert "rounded once" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(page, capsys, tmp_path, tmp_path_factory, monkeypatch):
    """A `text` block straight after a `python` block is what that code prints. A `console` block shows all output."""
    text, names = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    (tmp_path / "conformance").symlink_to(REPOSITORY / "conformance")
    monkeypatch.chdir(tmp_path)
    for kind, code, shown in re.findall(r"```(python|console)\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL):
        if kind == "console":
            assert generate.transcript(code) == code
            continue
        if "import triton" in code:
            pytest.importorskip("triton")
        if "import torch" in code:
            pytest.importorskip("torch")
        if "import halide" in code:
            pytest.importorskip("halide")
        (source := tmp_path_factory.mktemp("block") / "example.py").write_text(code)  # Triton reads a kernel's source
        exec(compile(code, source, "exec"), names)
        assert capsys.readouterr().out == shown
    links = re.findall(r"\]\(([^):#]+)[#)]", re.sub("`+[^`]*`+", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_generated_pages_and_figures_are_current():
    assert [path.name for path, text in generate.files().items() if path.read_text(encoding="utf-8") != text] == []


def test_the_manual_builds(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-q", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    assert {path.parent.name for path in tmp_path.glob("*/index.html")} == {page.stem for page in PAGES} - {
        "README",
        "index",
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_an_install_runs_outside_the_checkout(source, tmp_path):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    shutil.copytree(REPOSITORY / "hwsim", tmp_path / "copy/hwsim", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, tmp_path / "copy")
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "copy")
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("no git")
        for arguments in ("init", "add .", "commit --no-verify --no-gpg-sign --message=test"):
            call(
                "git", "-C", "copy", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments.split()
            )
        requirement = f"git+{(tmp_path / 'copy').as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
        requirement,
    )

    program = f"import hwsim; print(hwsim.__file__)\n{(REPOSITORY / 'examples/wgmma_gemm.py').read_text()}"
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    output = run_python(program, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path})
    assert output.startswith(str(tmp_path / "site"))
    assert "evidence: peer" in output
    assert (tmp_path / "site/hwsim/py.typed").exists()
    if source == "wheel":
        environment = {**os.environ, "PYTHONPATH": path}
        tests = [sys.executable, "-m", "pytest", shutil.copy(REPOSITORY / "examples/test_my_kernel.py", tmp_path)]
        for command in (tests, [tmp_path / "site/bin/hwsim", "explore"]):
            subprocess.run(command, cwd=tmp_path, env=environment, check=True)
        if sys.platform == "linux" and shutil.which("cc"):
            asking = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
            command = [tmp_path / "site/bin/hwsim", "exec", sys.executable, "-c", asking]
            environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
            assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"0\n"


@pytest.mark.parametrize(
    "example",
    [x for x in sorted(REPOSITORY.glob("examples/*.py")) if x.stem not in ("wgmma_gemm", "test_my_kernel")],
    ids=lambda path: path.name,
)
def test_the_other_examples_pass_their_own_checks(example, capsys):
    runpy.run_path(str(example))
    assert capsys.readouterr().out

"""The examples, the manual's code, and the package as users install it."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import REPOSITORY, run_python

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_the_demo(capsys):
    runpy.run_path(str(REPOSITORY / "examples/wgmma_gemm.py"))
    output = capsys.readouterr().out
    assert re.search(r"\n[1-9]\d+ of 16384 results differ from NumPy", output)
    assert "\n0 differ from hwsim.matmul" in output
    assert "rounded once" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(page, capsys):
    """A `text` block straight after a `python` block is what that code prints."""
    text, names = page.read_text(encoding="utf-8"), {}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL):
        exec(compile(code, page.name, "exec"), names)
        assert capsys.readouterr().out == shown
    assert [
        link
        for link in re.findall(r"\]\(([^):#]+)[#)]", re.sub("`+[^`]*`+", "", text))
        if not (page.parent / link).exists()
    ] == []


@pytest.mark.parametrize("source", ["wheel", "git"])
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


@pytest.mark.parametrize(
    "example",
    sorted(set(REPOSITORY.glob("examples/*.py")) - {REPOSITORY / "examples/wgmma_gemm.py"}),
    ids=lambda path: path.name,
)
def test_the_other_examples_pass_their_own_checks(example, capsys):
    runpy.run_path(str(example))
    assert capsys.readouterr().out

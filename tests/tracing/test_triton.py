"""Stories, watches, coverage and the report, for kernels that Triton really compiles."""

import json

import numpy as np
import pytest

import hwsim
from hwsim.frontends.triton import simulate
from tests.frontends.test_triton_commands import python
from tests.tracing.support import flags, line_of, operands

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

READS_A, READS_B = line_of(__file__, "# reads a"), line_of(__file__, "# reads b")
MULTIPLIES = line_of(__file__, "# multiplies")


@triton.jit(do_not_specialize=["a_step", "b_step", "a_stride", "start", "shift"])
def product(a, b, d, a_step, b_step, a_stride, start, shift):
    row, column, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for turn in range(start, 2):
        tile_a = tl.load(a + row * a_stride + turn * a_step + k[None, :])  # reads a
        tile_b = tl.load(b + (turn * b_step + (k[:, None] + shift) % 32) * 64 + column)  # reads b
        total = tl.dot(tile_a, tile_b, total)  # multiplies
    tl.store(d + row * 64 + column, total)


RIGHT = {"a_step": 32, "b_step": 32, "a_stride": 64, "start": 0, "shift": 0}


def launched(options, **mistakes):
    a, b, d = operands(64, np.float16)
    return a, b, d, hwsim.ptx.launch_triton(product, 1, a, b, d, **RIGHT | mistakes, launch_options=options)


@pytest.mark.parametrize(
    ("mistake", "words", "line"),
    [
        ({"a_step": 24}, "Counted twice: row 3, columns 24-31 of a.", READS_A),
        ({"b_step": 0}, "A gap in K, which never flows in: rows 32-63, column 5 of b.", READS_B),
        ({"a_stride": 32}, "Off the line of the others: row 2, columns 0-31 of a.", READS_A),
        ({"start": 1}, "A gap in K, which never flows in: row 3, columns 0-31 of a.", READS_A),
        ({"shift": 1}, "In 64 products the two factors have different k, as in a[3, 0] times b[1, 5].", READS_B),
    ],
)
def test_an_addressing_bug_shows_with_its_elements_and_its_line(mistake, words, line):
    *_, d, launch = launched({"trace": True}, **mistake)
    assert any(each.startswith(words) and line in each for each in launch.why(d, (3, 5)).oddities)


def test_a_simulated_gpu_answers_for_the_last_launch_that_wrote_a_tensor():
    with simulate(trace=True) as gpu:
        a, b, d = (torch.from_numpy(each).cuda() for each in operands(64, np.float16))
        product[(1,)](a, b, d, **RIGHT | {"start": 1})
        product[(1,)](a, b, d, **RIGHT)
        product[(1,)](b, a, torch.empty_like(d), **RIGHT)
        story = gpu.why(d, (3, 5))
        assert (story.inputs, story.oddities) == (["row 3 of a", "column 5 of b"], [])
        assert np.array_equal(story.inputs_from(b.T), flags((64, 64), 5))
        assert gpu.why(d[2:].T, (5, 1)).inputs == story.inputs
        assert "128B swizzle" in next(str(each) for each in story.chapters if each.where == MULTIPLIES)
        with pytest.raises(hwsim.InvalidInput, match="None of the last 3 launches"):
            gpu.why(a, (0, 0))
        d += 1
        with pytest.raises(hwsim.InvalidInput, match="has changed it"):
            gpu.why(d, (3, 5))


def test_a_watch_gives_what_a_line_computed_at_each_visit_and_the_tiles_that_it_read():
    a, b, d, launch = launched({"watch": MULTIPLIES})
    assert np.array_equal(d, a.astype(np.float32) @ b)
    layout = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16").layout("d")
    first, second = launch.watched
    assert np.array_equal(layout.collect(first.values()), a[:, :32].astype(np.float32) @ b[:32])
    assert np.array_equal(layout.collect(second.values()), d)
    tiles = [tile for name, tile in second.tiles.items() if name.startswith("A")]
    assert np.array_equal(np.concatenate(tiles[-2:], axis=1), a[:, 32:])


def test_under_a_simulated_gpu_only_kernels_that_have_the_line_stop():
    with simulate(stop_at=READS_A) as gpu:
        a, b, d = (torch.from_numpy(each).cuda() for each in operands(64, np.float16))
        product[(1,)](a, b, d, **RIGHT)
        assert sorted(gpu.last_launch.stopped.values("f16").ravel()) == sorted(a[:, :32].cpu().numpy().ravel())
        assert not d.any()
    with simulate(stop_at="other.py:1") as gpu:
        product[(1,)](*(each.cuda() for each in (a, b, d)), **RIGHT)
        assert gpu.last_launch.stopped is None


PROGRAM = """import torch
import triton
import triton.language as tl

@triton.jit
def scale(x, n, IS_DOUBLED: tl.constexpr):
    at = tl.arange(0, 32)
    factor = 3
    if IS_DOUBLED:
        factor = 6
    if n > 100:
        tl.atomic_add(x, 1)
    value = tl.load(
        x + at,
    ) * factor
    tl.store(x + at, value)

def test_it():
    scale[(1,)](torch.ones(32, dtype=torch.int32, device="cuda"), 5, False)
"""


@pytest.mark.parametrize("options", [[], ["--cov-branch", "-n", "1"]])
@pytest.mark.long
def test_pytest_counts_a_kernels_lines_and_shows_a_watched_one(tmp_path, options):
    pytest.importorskip("pytest_cov")
    (tmp_path / "test_scale.py").write_text(PROGRAM)
    ours = "--hwsim", "--hwsim-watch=test_scale.py:16", "--hwsim-html=report.html"
    done = python(tmp_path, "-m", "pytest", "test_scale.py", *ours, "--cov=.", "--cov-report=json", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "coverage.json").read_text())["files"]["test_scale.py"]["missing_lines"] == [10, 12]
    assert "scale: Line test_scale.py:16, for threads 0-127" in done.stdout
    assert " = 0x3" in done.stdout
    assert (tmp_path / "report.html").read_text().count("Never ran") == 1

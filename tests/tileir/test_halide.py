"""What Halide itself prints. The expected values are from its JIT, and for AMX from NumPy and `hwsim.matmul`."""

import re
from functools import cache

import numpy as np
import pytest

import hwsim
from hwsim.amx import vnni_pack
from hwsim.tileir import check, evaluate, parse
from tests.support import assert_same_bits, random_matrix
from tests.tileir.pipelines import BARE, GUARDED, PIPELINES, Case, amx_matmul, box_blur, gpu_blur, hl

QUICK = ("asynchronous", "equalize")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in PIPELINES]
AMX = "x86-64-linux-avx512_sapphirerapids"
BARE_AMX = f"{AMX}-no_asserts-no_bounds_query"
S8, U8, BF16 = hl.Int(8), hl.UInt(8), hl.BFloat(16)


def assert_equals_the_jit(case, texts):
    buffers, variables = case.arguments()
    expected = case.compiled(buffers)
    for program in map(parse, texts):
        outputs = sorted(program.pipeline.outputs)
        blanks = dict(zip(outputs, map(np.zeros_like, expected), strict=True))
        result = evaluate(program, buffers | blanks, variables)
        assert [result.buffers[name].tobytes() for name in outputs] == [array.tobytes() for array in expected]


@pytest.mark.parametrize("name", NAMES)
def test_evaluate_equals_the_jit(name):
    case = PIPELINES[name](scheduled=True)
    assert_equals_the_jit(case, [case.text(GUARDED), case.text(BARE), case.text(GUARDED, "conceptual_stmt")])


@pytest.mark.long
@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("target", [GUARDED, BARE])
def test_a_schedule_changes_nothing(name, target):
    plain, scheduled = (PIPELINES[name](each) for each in (False, True))
    assert_equals_the_jit(plain, [plain.text(target)])
    verdict = check(plain.text(target), scheduled.text(target), trials=6)
    assert verdict, verdict


@pytest.mark.long
def test_a_gpu_schedule_equals_the_jit_on_a_cpu():
    plain, text = box_blur()[1], gpu_blur().text("x86-64-linux-cuda", "conceptual_stmt")
    buffers, _ = plain.arguments()
    (expected,), (name,) = plain.compiled(buffers), parse(text).pipeline.outputs
    assert "gpu_thread_barrier" in text
    assert (evaluate(text, buffers | {name: np.zeros_like(expected)}).buffers[name] == expected).all()


@pytest.mark.long
def test_the_output_is_fitted_to_a_pinned_input():
    plain, tiled = (PIPELINES["tiled_blur"](each).text() for each in (False, True))
    image = np.arange(7 * 19, dtype=np.uint16).reshape(7, 19)
    assert check(plain, tiled, {"in": image}, {"in.min.0": 100}, trials=3)
    example = check(plain, tiled.replace("(uint16)3", "(uint16)5"), {"in": image}, {"in.min.0": 100}).counterexample
    assert (example.buffers["in"] == image).all()


def test_a_specialisation_for_an_input_smaller_than_a_vector_is_tried():
    texts = []
    for scheduled in (False, True):
        source, out, x = hl.ImageParam(U8, 1, "in"), hl.Func("out"), hl.Var("x")
        out[x] = source[x] + 1
        if scheduled:
            out.specialize(source.width() == 5)
            out.vectorize(x, 32, hl.TailStrategy.GuardWithIf)
        texts.append(Case(out, (5,), {source: (5,)}).text())
    assert check(*texts, trials=1)
    example = check(texts[0], texts[1].replace("] + (uint8)1", "] + (uint8)2"), trials=1).counterexample
    assert example.buffers["in"].shape == (5,)


def lowerings(target, *arguments):
    plain, on_amx = (amx_matmul(each, *arguments).text(target) for each in (False, True))
    assert "tile_matmul" in on_amx
    return plain, on_amx


@pytest.mark.long
@pytest.mark.parametrize("target", [AMX, BARE_AMX])
@pytest.mark.parametrize(
    ("a", "b", "tile", "depth"),
    [
        (S8, S8, (8, 8, 8), 32),
        (U8, S8, (16, 16, 64), 128),
        (S8, U8, (4, 8, 4), 16),
        (U8, U8, (8, 8, 16), 32),
        (BF16, BF16, (4, 4, 2), 8),
        (BF16, BF16, (16, 16, 32), 64),
    ],
)
def test_each_amx_lowering_is_equivalent_to_its_plain_schedule(target, a, b, tile, depth):
    verdict = check(*lowerings(target, a, b, tile, depth), trials=9)
    assert (verdict.equivalent, verdict.exact) == (True, True), verdict


def test_the_amx_lowering_has_the_hardwares_bits():
    a, b = random_matrix(0, (32, 64), "bf16"), random_matrix(1, (64, 32), "bf16")
    program = parse(amx_matmul(True, BF16, BF16, (16, 16, 32), 64).text(AMX))
    (name,) = program.pipeline.outputs
    buffers = {"a": a, "b": vnni_pack(b).reshape(32, 32, 2), name: np.zeros((32, 32), np.float32)}
    assert_same_bits(evaluate(program, buffers).buffers[name], hwsim.matmul(a, b, arch="amx"))


@cache
def int8_lowerings(target):
    return lowerings(target, S8, S8)


def test_a_type_that_only_the_lowering_gives_is_named():
    plain, on_amx = int8_lowerings(BARE_AMX)
    unsigned = re.sub(*FAULTS["A is unsigned"], on_amx)
    assert "only after says that a holds u8, so a wrong sign" in str(check(plain, unsigned, trials=1))

    def unnumbered(texts):
        return [re.sub(r"\$\d+|(?<=\bt)\d+", "", text) for text in texts]

    # No more can be said, since Halide prints just these two texts for a right lowering of u8 times s8.
    assert unnumbered(lowerings(BARE_AMX, U8, S8)) == unnumbered([plain, unsigned])


def test_the_amx_lowering_assumes_that_b_is_packed():
    sides = int8_lowerings(AMX)
    verdict = check(*sides, trials=3)
    example = verdict.layout_counterexample
    assert (verdict.equivalent, example.variables["b.stride.1"]) == (True, 8)
    (name,) = parse(sides[0]).pipeline.outputs
    a, b = example.buffers["a"].astype(np.int32), example.buffers["b"].transpose(0, 2, 1).reshape(32, -1)
    assert (evaluate(sides[0], example.buffers, example.variables).buffers[name] == a @ b).all()


@pytest.mark.long
def test_a_constraint_on_b_leaves_no_layout_on_which_they_differ():
    plain, on_amx = (amx_matmul(each, S8, S8) for each in (False, True))
    _, b = on_amx.images
    b.dim(0).set_min(0).dim(1).set_min(0).set_stride(4).dim(2).set_min(0)
    assert str(check(plain.text(AMX), on_amx.text(AMX), trials=6)) == "No difference in 6 trials."


FAULTS = {
    "A's stride is B's": (r"(tile_load\(8, 8, a, .*?), a.stride.1\)", r"\1, b.stride.2)"),
    "A is taken as dense": (r"(tile_load\(8, 8, a, .*?), a.stride.1\)", r"\1, 32)"),
    "B's stride is doubled": (r", b.stride.2\)", ", b.stride.2*2)"),
    "C's stride is in elements": (r"stride.1\*4\n", "stride.1\n"),
    "A's offset is one on": (r"tile_load\(8, 8, a, ", "tile_load(8, 8, a, 1 + "),
    "B's offset does not advance enough": (r"(tile_load\(2, 32, b, .*?)\*2", r"\1*1"),
    "C's offset is in half elements": (r"(tile_store\(.*?)\*4,", r"\1*2,"),
    "A's min is forgotten": (r"\) \+ a.min.0\n", ")\n"),
    "A is unsigned": (r"\(int8x1024\)tile_load\(8", "(uint8x1024)tile_load(8"),
    "B is unsigned": (r"\(int8x1024\)tile_load\(2", "(uint8x1024)tile_load(2"),
    "A has too few rows": (r"tile_load\(8, 8", "tile_load(4, 8"),
    "K is halved": (r"tile_load\(8, 8(.*)tile_load\(2,", r"tile_load(8, 4\1tile_load(1,"),
    "too few rows are zeroed": (r"tile_zero\(\(int16\)8", "tile_zero((int16)4"),
    "half of each row is stored": (r"tile_store\(8, 32", "tile_store(8, 16"),
    "the accumulator is not zeroed": (r".*tile_zero.*", ""),
    "the last step of K is left out": (r"(\.ko, 0), 4\)", r"\1, 3)"),
    "a ragged end overruns": (r"(min\(.*\.extent\.0) \+ -8\)", r"\1 + -7)"),
}


def faults():
    for name in FAULTS:
        for target in (AMX, BARE_AMX):
            is_quick = target == AMX and name in ("B's stride is doubled", "too few rows are zeroed")
            yield pytest.param(name, target, marks=[] if is_quick else pytest.mark.long)


@pytest.mark.parametrize(("name", "target"), list(faults()))
def test_a_planted_fault_is_found(name, target):
    plain, on_amx = int8_lowerings(target)
    start = on_amx.index("produce")
    body, count = re.subn(*FAULTS[name], on_amx[start:], count=1)
    assert count == 1
    sides = {"before": plain, "after": on_amx[:start] + body}
    verdict = check(*sides.values(), types={"a": "s8", "b": "s8"})
    assert not verdict
    if verdict.error is None:
        store = verdict.counterexample.first_store
        assert re.match(r"out\S*(\(-?\d+, -?\d+\)|\[\d+\]) is ", verdict.counterexample.difference)
        assert re.match(r" *(tile_store|out\S*\[)", sides[store.side].split("\n")[store.line - 1])


@pytest.mark.long
def test_a_counterexample_names_the_first_store_of_any_buffer():
    case = PIPELINES["tiled_blur"](scheduled=True)
    text = case.text()
    lines = text.split("\n")
    number = next(number for number, line in enumerate(lines) if re.match(r" *across\S*\[", line))
    lines[number:] = ["\n".join(lines[number:]).replace("(uint16)3", "(uint16)4", 1)]
    example = check(text, "\n".join(lines)).counterexample
    assert (example.first_store.side, example.first_store.line) == ("after", number + 1)
    assert set(example.first_store.loops.values()) == {0}

    (name,) = parse(text).pipeline.outputs
    before, after = (
        evaluate(side, example.buffers, example.variables).buffers[name] for side in (text, "\n".join(lines))
    )
    y, x = np.argwhere(before != after)[0]
    assert example.difference == f"{name}({x}, {y}) is {before[y, x]} before and {after[y, x]} after"

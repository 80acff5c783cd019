"""HardBoiled's rewrites, with values from an independent NumPy evaluator; and small pairs from first principles."""

import json

import numpy as np
import pytest

from hwsim import Fault, InvalidInput
from hwsim.amx import InvalidOpcode
from hwsim.tileir import IllTyped, ParseError, check, evaluate, parse
from tests.tileir.terms import bop, i32, load, ramp, var


@pytest.fixture(scope="module")
def read(vector_root):
    return lambda name: json.loads((vector_root / "tile-ir" / f"{name}.json").read_text())


def buffers_of(pair):
    return {name: buffer["values"] for name, buffer in pair["buffers"].items()}


def test_the_convolution_gives_the_stored_values(read, vector_root):
    example = read("conv1d_wmma")
    with np.load(vector_root / "tile-ir/conv1d_wmma_io.npz") as file:
        arrays = dict(file)
    sources = [[pair[side] for pair in example["pairs"]] for side in ("before", "after")]
    for source in [*sources, vector_root.parent / "references/hardboiled-rules.egg"]:
        final = evaluate(source, arrays, example["vars"]).buffers
        assert len(parse(source).terms) == 12
        assert all((final[name] == arrays[f"{name}_final"]).all() for name in ("conv", "output"))
    assert check(*sources, trials=4).equivalent


def test_each_convolution_pair_agrees(read):
    for pair in read("conv1d_wmma")["pairs"]:
        verdict = check(pair["before"], pair["after"], trials=10)
        assert (verdict.equivalent, verdict.exact) == (True, True), verdict
        assert str(verdict).startswith("No difference in 10 trials.")


def test_the_toeplitz_form_reads_one_element_too_far(read):
    pair = read("conv1d_wmma")["pairs"][2]
    verdict = check(pair["before"], pair["after"])
    assert {name: indices.tolist() for name, indices in verdict.extra_reads.items()} == {"image": [263]}
    example = verdict.special_counterexample
    assert np.flatnonzero(example.buffers["image"]).tolist() == [263]
    before, after = (
        evaluate(pair[side], example.buffers, example.variables).buffers["conv"] for side in ("before", "after")
    )
    assert (np.isfinite(before).all(), np.flatnonzero(np.isnan(after)).tolist()) == (True, list(range(248, 256)))
    assert "image[263] is read" in str(check(pair["before"], pair["after"], {"image": 263}).error)


def test_the_further_pairs_agree(read):
    for pair in read("more_pairs"):
        for side in ("before", "after"):
            result = evaluate(pair[side], buffers_of(pair))
            assert (result.buffers["c"] if "expect_c" in pair else result.value).tolist() == pair.get(
                "expect_c", pair.get("expect_value")
            )
        assert check(pair["before"], pair["after"]), pair["name"]


@pytest.mark.parametrize("seed", range(3))
def test_the_unsound_pairs_are_flagged(read, seed):
    pairs = read("unsound")
    assert len(pairs) >= 7
    for pair in pairs:
        verdict = check(pair["before"], pair["after"], seed=seed)
        assert not verdict.equivalent, pair["name"]
        assert evaluate(pair["before"], buffers_of(pair)).value.tolist() == pair["before_value"]
        if isinstance(pair["after_value"], str):
            assert isinstance(
                verdict.error, {"type error": IllTyped, "shape error": InvalidOpcode}[pair["after_value"]]
            )
            continue
        assert evaluate(pair["after"], buffers_of(pair)).value.tolist() == pair["after_value"]
        example = verdict.counterexample
        before, after = (evaluate(pair[side], example.buffers, example.variables).value for side in ("before", "after"))
        assert (before != after).any()
        assert sum(np.count_nonzero(array) for array in example.buffers.values()) <= 2


X, Y, Z = (load(name, "Float 16", 8) for name in "xyz")
TENTH = "(Broadcast (FloatImm 16 0.1) 8)"


@pytest.mark.parametrize(
    ("before", "after", "equivalent", "exact"),
    [
        (bop("Add", bop("Add", X, Y), Z), bop("Add", X, bop("Add", Y, Z)), True, True),
        (bop("Add", bop("Add", X, TENTH), Y), bop("Add", X, bop("Add", TENTH, Y)), True, False),
        (*(bop("Add", bop("Add", X, TENTH), TENTH.replace("0.1", end)) for end in ("7", "7.25")), False, False),
        (X, f"(Cast (Float 16 8) (Cast (BFloat 16 8) {X}))", False, True),
        (var("i"), bop("Max", var("i"), i32(0)), False, True),
        (load("x", "Int 8", 4, var("i")), load("x", "Int 8", 4, bop("Mod", var("i"), i32(16))), False, True),
        (f'(Store "y" {X} {ramp(8)})', f'(Store "y" {X} {ramp(8, 1)})', False, True),
        (i32(1), "(IntImm 16 1)", False, True),
    ],
)
def test_small_pairs(before, after, equivalent, exact):
    verdict = check(before, after)
    assert (verdict.equivalent, verdict.exact) == (equivalent, exact), verdict


def test_a_difference_only_with_special_values_is_reported_apart():
    verdict = check(bop("Sub", X, X), "(Broadcast (FloatImm 16 0) 8)")
    assert verdict.equivalent
    assert "is nan before and 0.0 after, with x[" in str(verdict.special_counterexample)
    assert check(bop("Add", X, Y), bop("Add", Y, X)).special_counterexample is None


def test_pins_and_mistakes_of_the_caller():
    assert check(var("i"), i32(7), variables={"i": 7})
    assert check(X, bop("Mul", X, Y), {"y": np.ones(8, np.float16)})
    with pytest.raises(InvalidInput, match="Did you mean 'index'"):
        check(var("index"), i32(7), variables={"indx": 7})
    with pytest.raises(ParseError):
        check(X, "(Load")
    with pytest.raises(Fault, match=r"before faults on all inputs.*x\[-1\]"):
        check(load("x", "Int 8", 1, -1), "(IntImm 8 0)")

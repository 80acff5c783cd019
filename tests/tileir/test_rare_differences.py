"""Pairs that differ only on inputs that chance would seldom give, and pairs that only look as if they differed."""

import re

import numpy as np
import pytest

from hwsim import Fault, InvalidInput, Unsupported
from hwsim.tileir import check, evaluate
from tests.tileir.terms import loop, pipeline


def mapping(value, inputs="a"):
    return pipeline(loop(f"out[x] = {value}"), inputs)


Q15 = "shift_right((int32(a[x])*int32(a[x + 1])) + 16384, (uint32)15)"
AT_AN_EDGE = {
    "a comparison's own constant": ("u16", "uint8(a[x] < (uint16)1000)", "uint8(a[x] <= (uint16)1000)"),
    "a sentinel": ("s32", "select(a[x] == -9999, 0, a[x])", "a[x]"),
    "the least value": ("s16", "(int16)saturating_sub((int16)0, a[x])", "(int16)0 - a[x]"),
    "the least value twice": ("s16", f"(int16)saturating_cast({Q15})", f"int16({Q15})"),
    "the top bit": ("u64", "a[x]/(uint64)2", "uint64(int64(a[x])/(int64)2)"),
    "a float's threshold": ("f32", "uint8(a[x] < 0.500000f)", "uint8(a[x] <= 0.500000f)"),
    "between two thresholds": ("f32", "uint8(a[x] < 0.300000f)", "uint8(a[x] < 0.310000f)"),
    "a clamp after rounding": ("f32", "min(a[x]*0.700000f, 65504.000000f)", "a[x]*0.700000f"),
}


@pytest.mark.parametrize("name", AT_AN_EDGE)
def test_a_difference_at_an_edge_is_found(name):
    type, *values = AT_AN_EDGE[name]
    sides = [mapping(value) for value in values]
    example = check(*sides, trials=12, types={"a": type}).counterexample
    before, after = (evaluate(side, example.buffers, example.variables).buffers["out"] for side in sides)
    assert (before != after).any()


def test_terms_are_tried_at_edges_too():
    x = "(int16x8)x[ramp(0, 1, 8)]"
    example = check(f"(int16x8)saturating_sub(x8((int16)0), {x})", f"x8((int16)0) - {x}").counterexample
    assert -32768 in example.buffers["x"]


def test_a_float_that_does_not_fit_may_be_cast_but_not_used():
    clamped, bare = mapping("(uint8)saturating_cast(a[x])"), mapping("uint8(a[x])")
    unchosen = mapping("select(a[x] < 0.000000f, (uint8)0, select(a[x] < 256.000000f, uint8(a[x]), (uint8)255))")
    buffers = {"a": np.float32([-3, 255.5, 256]), "out": np.zeros(3, np.uint8)}
    assert evaluate(unchosen, buffers).buffers["out"].tolist() == [0, 255, 255]
    with pytest.raises(Fault, match=r"line 7.*float that does not fit, and out\(0\) depends"):
        evaluate(bare, buffers)
    verdict = check(clamped, bare, trials=2, types={"a": "f32"})
    assert (verdict.equivalent, "line 7 of after casts a float that does not fit" in str(verdict)) == (False, True)
    assert check(clamped, unchosen, trials=2)
    assert check(bare, bare, trials=2, types={"a": "f32"})


def specialised(condition, rank=1):
    same = loop("out[x] = a[x]")
    special = pipeline(f"if ({condition}) {{\n{loop('out[x] = 1')}\n}} else {{\n{same}\n}}", rank=rank)
    return [text.replace("(a, out)", "(a, p, out)") for text in (pipeline(same, rank=rank), special)]


@pytest.mark.parametrize("condition", ["4096 <= out.extent.0", "p == 77", "(p == 77) && (a.extent.0 == 3000)"])
def test_each_specialisation_is_tried(condition):
    assert check(*specialised(condition), trials=1).counterexample


def test_a_specialisation_too_large_to_try_does_not_pass():
    sides = specialised("(600 <= a.extent.0) && (600 <= a.extent.1)", rank=2)
    with pytest.raises(Unsupported, match=r"line 10 of after runs only at sizes too large.*Pin a.extent.0 and a.ext"):
        check(*sides, trials=1)
    assert check(*sides, variables={"a.extent.0": 5}, trials=1)


def test_coordinates_far_from_zero_are_tried():
    start = "let m = _halide_buffer_get_min((struct halide_buffer_t *)out.buffer, 0)\nout[0] = "
    assert not check(pipeline(f"{start}m"), pipeline(f"{start}int32(int8(m))"))


def test_a_race_that_only_after_has_is_a_difference():
    plain = pipeline(loop("out[0] = out[0] + a[x]", "for (x, 0, 4)"))
    racy = plain.replace("for (", "parallel (")
    assert "line 6, column 1: the iterations of this parallel loop" in str(check(plain, racy, trials=1).error)
    assert check(racy, racy, trials=1)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("t[x + 1] = a[x]\nout[x] = t[x]", id="a load of an earlier iteration's store"),
        pytest.param("out[x] = t[0]\nif (x == 3) {\nt[0] = a[x]\n}", id="a store after earlier iterations' loads"),
        pytest.param("out[0] = a[x]", id="two stores"),
    ],
)
def test_a_race_that_running_in_order_hides(body):
    start = "allocate t[int32 * 5]\nt[0] = 7\n"
    plain = pipeline(start + loop(loop(body, "for (x, 0, 4)"), "parallel (once, 0, 1)"))
    racy = plain.replace("for (", "parallel (")
    verdict = check(plain, racy)
    assert not verdict
    assert re.search("after fails at line 9, column 1: the results change.*a race", str(verdict))
    assert check(racy, racy, trials=4)


def test_parallel_tiles_that_overlap_are_no_race():
    tiles = loop("out[ramp(min(x*4, 6), 1, 4)] = a[ramp(min(x*4, 6), 1, 4)]*x4(2)", "parallel (x, 0, 3)")
    assert check(pipeline(loop("out[x] = a[x]*2", "for (x, 0, 10)")), pipeline(tiles), trials=4)


def test_a_false_claim_of_alignment_is_a_difference_if_no_constraint_could_make_it_true():
    guard = 'assert(0 < 1, halide_error_bad_dimensions("Output buffer out", 1, 1))\n'
    plain = "out[0] = 1\nallocate t[int32 * 4]\nt[ramp(1, 1, 2)] = x2(0)"
    claimed = plain.replace("2)] =", "2) aligned(2, 0)] =")
    assert check(pipeline(guard + plain), pipeline(guard + claimed), trials=1).error.kind == "misaligned"
    assert "not aligned as claimed" in check(pipeline(plain), pipeline(claimed), trials=1).notes[0]


def test_a_sum_that_drops_a_far_smaller_addend_is_not_exact():
    a, b, c = (f"(float32)v[{number}]" for number in range(3))
    verdict = check(f"({a} + {b}) + {c}", f"{a} + ({b} + {c})", {"v": np.float32([1, 2.0**90, -(2.0**90)])}, trials=1)
    assert (verdict.equivalent, verdict.exact) == (True, False)


@pytest.mark.parametrize(("ours", "theirs"), [("in", "src"), ("src", "in"), ("t", "a"), ("x1", "x2")])
def test_arguments_match_whatever_their_names(ours, theirs):
    before = mapping(f"{ours}[x]*2", [ours])
    after = mapping(f"let t = {theirs}[x] in (t + t)", [theirs])
    assert check(before, after, trials=1)
    assert f"{ours}(" in str(check(before, after.replace("t + t", "t - t"), trials=1).counterexample)


def test_an_unused_argument_does_not_stop_a_match():
    before = mapping("a[x]*2")
    assert check(before, before.replace("out", "out$1").replace("(a, ", "(a, unused, "), trials=1)


def test_buffers_match_without_a_heading():
    def bare(text):
        return text.split("\n", 1)[1].removesuffix("}\n")

    before = mapping("a[x]*2")
    assert check(before, bare(before).replace("out", "result"), trials=1)
    assert check(bare(before), re.sub(r"\b(a|out)\b", r"\1$2", bare(before)), trials=1)


def test_a_type_that_one_side_settles_carries_over_to_other_buffers():
    assert check(mapping("a[x] + a[x]"), mapping("int16(int32(a[x])*2)"), trials=1)


def test_a_table_of_256_entries_speaks_for_bytes():
    table = "allocate t[int32 * 256]\n" + loop("t[i] = i*3", "for (i, 0, 256)")
    assert check(mapping("int32(a[x])*3"), pipeline(f"{table}\n{loop('out[x] = t[int32(a[x])]')}"), trials=2)


def test_a_type_that_contradicts_the_text_is_refused():
    guard = 'assert(0 < 1, halide_error_bad_type("Input buffer a", 0, (uint32)67585))\n'
    text = pipeline(guard + loop("out[x] = int32(a[x])"))
    with pytest.raises(InvalidInput, match="says that a holds u8, not s8"):
        check(text, text, types={"a": "s8"})

"""HardBoiled's rewrites, with values from an independent NumPy evaluator; and small pairs from first principles."""

import json

import numpy as np
import pytest

from hwsim import Fault, InvalidInput
from hwsim.amx import InvalidOpcode
from hwsim.tileir import IllTyped, ParseError, check, evaluate, parse
from tests.tileir.terms import address, bop, call, i32, load, ramp, var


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


def cast(type, x, lanes=8):
    return f"(Cast ({type} {lanes}) {x})"


def splat(value, bits=32, lanes=8):
    return f"(Broadcast (FloatImm {bits} {value}) {lanes})"


def total(type, x, lanes=1):
    return f"(VectorReduce ({type} {lanes}) (Add) {x})"


def store(name, x):
    return f'(Store "{name}" {x} {ramp(8)})'


def wmma_product(type="f32", b=None):
    result, shape = f"Float {type[1:]} 256", "sync.aligned.row.m16n16k16"
    a, row_b = (call(f"wmma.load.{x}.{shape}.f16", "Float 16 256", address(x), 0, 16) for x in "ab")
    zero = call(f"wmma.load.c.{shape}.{type}.ZERO", result, 0)
    return call(f"wmma.mma.sync.aligned.row.row.m16n16k16.{type}.{type}", result, a, b or row_b, zero)


def plain_product():
    a = ramp(16, f"(Broadcast {ramp(16)} 16)", f"(Broadcast {i32(16)} 256)")
    b = f"(Broadcast {ramp(16, ramp(16, 0, 16), f'(Broadcast {i32(1)} 16)')} 16)"
    a, b = (cast(F32, f'(Load (Float 16 4096) (V "{name}") {index})', 4096) for name, index in (("a", a), ("b", b)))
    return total(F32, bop("Mul", a, b), 256)


F32 = "Float 32"
W, N, LONG = load("w", F32, 8), load("n", "Int 32", 8), load("n", "Int 64", 8)
DOUBLE = load("d", "Float 64", 8)
LOSSY = {
    "an overflow excuses nothing": (bop("Mul", bop("Mul", X, splat(300, 16)), splat(300, 16)), splat(0, 16)),
    "f16 accumulator": (plain_product(), cast(F32, wmma_product("f16"), 256)),
    "f16 sum": (total(F32, cast(F32, X)), cast(F32, total("Float 16", X), 1)),
    "f16 product": (bop("Mul", cast(F32, X), cast(F32, Y)), cast(F32, bop("Mul", X, Y))),
    "through f16": (W, cast(F32, cast("Float 16", W))),
    "through f32": (DOUBLE, cast("Float 64", cast(F32, DOUBLE))),
    "through an integer": (W, cast(F32, cast("Int 32", W))),
    "no fractions": (bop("LT", W, splat(1)), bop("LE", W, splat(0))),
    "clamped": (W, bop("Min", W, splat(2048))),
    "s64 through s32": (LONG, cast("Int 64", cast("Int 32", LONG))),
    "s32 through f32": (N, cast("Int 32", cast(F32, N))),
    "a variable through s16": (var("i"), cast("Int 32", cast("Int 16", var("i"), 1), 1)),
}


@pytest.mark.parametrize("name", LOSSY)
def test_a_lossy_rewrite_gets_a_real_counterexample(name):
    example = check(*LOSSY[name]).counterexample
    before, after = (evaluate(side, example.buffers, example.variables).value for side in LOSSY[name])
    assert (before != after).any()


@pytest.mark.parametrize("type", ["Float 16", "BFloat 16", F32, "Float 64", "Int 32", "UInt 8"])
@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_reassociation_is_sound_in_every_type(type, op):
    x, y, z = (load(name, type, 8) for name in "xyz")
    assert all(check(bop(op, bop(op, x, y), z), bop(op, x, bop(op, y, z)), seed=seed) for seed in range(4))


@pytest.mark.parametrize("scale", [2.0**-20, 1, 1024])
def test_the_rounding_error_scales_with_the_value_and_passes_through_memory(scale):
    pins = dict(zip("ab", np.random.default_rng(0).standard_normal((2, 256)).astype(np.float16), strict=True))

    def staged(x):
        return [f'(Store "c" {x} {ramp(256)})', bop("Mul", load("c", F32, 256), splat(scale, lanes=256))]

    verdict = check(staged(plain_product()), staged(wmma_product()), pins, trials=2)
    assert (verdict.equivalent, verdict.exact) == (True, False)
    assert not check(staged(plain_product()), staged(splat(0, lanes=256)), pins, scratch="c")


def test_scratch_buffers_and_unused_pins():
    direct, staged = store("o", X), [store("t", X), store("o", load("t", "Float 16", 8))]
    assert "pass scratch=['t']" in str(check(direct, staged))
    assert check(direct, staged, scratch=["t"], arch="amx")
    assert "the pinned 'mm'" in str(check(var("n"), var("n"), variables={"n": 1, "mm": 4}))


def test_no_statement_of_an_egglog_file_is_lost_or_moved():
    first = f"(let a {store('o', X)})"
    for mistake in (store("o", Y).replace("Store", "Stor"), f"(let b ({store('o', Y)}))"):
        with pytest.raises(ParseError):
            parse(first + mistake)
    assert parse(f"{first} (let b {store('o', Y)}) (let keep a) (relation seen (Expr)) (seen a)").names == ("a", "b")


def test_let_binds_around_statements_buffers_and_fragments():
    assert check(store("o", X), f'(Let "t" {X} {store("o", var("t", "Float 16 8"))})')
    assert check(X, f'(Let "p" {address("x")} {load("p", "Float 16", 8)})')
    col = call("wmma.load.b.sync.aligned.col.m16n16k16.f16", "Float 16 256", address("b"), 0, 16)
    with pytest.raises(IllTyped, match="takes its B from"):
        parse(f'(Let "f" {col} {wmma_product(b=var("f", "Float 16 256"))})')


def test_a_store_intrinsic_is_a_statement():
    stored = call("tile_store", "Int 32 1", 1, 32, address("o"), 0, 32, call("tile_zero", "Float 32 8", 1, 32))
    assert check(store("o", splat(0)), stored)

"""Printed IR, written by hand. The expected values are from first principles."""

import contextlib
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwsim
from hwsim import Fault, InvalidInput, Unsupported
from hwsim.tileir import IllTyped, ParseError, check, evaluate, parse
from tests.support import assert_same_bits, cli, random_matrix
from tests.tileir.terms import bop, load, loop, pipeline

EXPRESSIONS = [
    ("(-7/2) + (-7 % 2)*10", [6]),
    ("1 + 2*3 - 4 < 4 && !(2 == 3)", [True]),
    ("ramp(ramp(0, 1, 2), x2(10), 2)", [0, 1, 10, 11]),
    ("(let t = (3 + 4) in (let t = (t*t) in (t - 1)))", [48]),
    ("int8((uint16)200)", [-56]),
    ("uint1x4(ramp(-1, 1, 4))", [True, False, True, False]),
    ("uint1x3(ramp(0.500000f, 0.500000f, 3))", [False, True, True]),
    ("reinterpret<uint16x2>(1.000000f)", [0, 0x3F80]),
    ("select((uint1)0, x2(1), ramp(5, 1, 2))", [5, 6]),
    ("shuffle(ramp(0, 1, 2), x2(7), 3, 1, 1)", [7, 1, 1]),
    ("interleave_vectors(ramp(0, 1, 2), ramp(5, 1, 2))", [0, 5, 1, 6]),
    ("slice_vectors(concat_vectors(ramp(0, 1, 3), 9), 3, -2, 2)", [9, 1]),
    ("extract_element(ramp(4, 2, 4), 3)", [10]),
    ("(uint8x2)vector_reduce_saturating_add(uint8x4(ramp(50, 50, 4)))", [150, 255]),
    ("(int16)widening_mul((uint8)200, (int8)-100)", [-20000]),
    ("(int16)widening_sub((uint8)1, (uint8)200)", [-199]),
    ("(int8x3)rounding_shift_right(x3((int8)127), int8x3(ramp(-1, 1, 3)))", [-2, 127, 64]),
    ("(uint64)rounding_halving_add((uint64)18446744073709551615, (uint64)18446744073709551612)", [2**64 - 2]),
    ("rounding_mul_shift_right(-2147483648, -2147483648, (uint32)31)", [2**31 - 1]),
    ("div_round_to_zero(-7, 2)*10 + mod_round_to_zero(-7, 2)", [-31]),
    ("(uint8)abs((int8)-128)", [128]),
    ("(uint8)lerp((uint8)10, (uint8)20, 0.500000f)", [15]),
    ("(uint8)extract_bits((uint32)4660, 4)", [0x23]),
    ("(uint16)concat_bits((uint8)1, (uint8)2)", [0x201]),
    ("(int32x3)mux(ramp(0, 1, 3), x3(7), x3(8))", [7, 8, 8]),
    ("(float32x2)round(ramp(0.500000f, 1.000000f, 2))", [0, 2]),
    ("min(-inff, (float32)inf_f32())", [-np.inf]),
    ("if_then_else(1 < 2, 3, halide_error_requirement_failed())", [3]),
    ("(int32x4)if_then_else(ramp(0, 1, 4) < x4(3), (int32x4)v[ramp(0, 1, 4)], x4(-1))", [5, 6, 7, -1]),
    ("((int32x4)v[ramp(-1, 1, 4) aligned(4, 3)] if (x4(0) < ramp(0, 1, 4)))", [0, 5, 6, 7]),
]


@pytest.mark.parametrize(("text", "expected"), EXPRESSIONS)
def test_each_expression(text, expected):
    assert evaluate(text, {"v": [5, 6, 7]}).value.tolist() == expected


@pytest.mark.parametrize("fraction", ["1/3", "-1/9", "5/7", "1/255", "1/1024", "1/65535", "1/10", "299/1000"])
def test_a_constant_that_printing_rounded_is_recovered(fraction):
    value = np.float32(Fraction(fraction))
    result = evaluate(f"{value:.6f}f")
    assert result.value == value
    assert any(f"{fraction} (line 1)" in note for note in result.notes) != fraction.endswith("0")


DOUBLE = pipeline(loop("out[x] = a[x]*2"))
FOUR = {"a": np.arange(4, dtype=np.int32), "out": np.zeros(4, np.int32)}

# A loop's first value and extent, and an index, each as a number and as multiples of the variables around it.
AFFINE = st.tuples(st.integers(0, 3), st.lists(st.integers(0, 2), min_size=3, max_size=3))
STORES = st.tuples(st.just("store"), st.sampled_from("abt"), AFFINE, st.sampled_from("abt"), AFFINE)
STATEMENTS = st.recursive(
    STORES,
    lambda inner: st.tuples(
        st.sampled_from(["for", "if", "allocate"]), AFFINE, st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=6,
)


def spelled(statement, depth):
    def affine(constant, factors):
        return " + ".join([str(constant), *(f"i{number}*{factor}" for number, factor in enumerate(factors[:depth]))])

    if statement[0] == "store":
        _, target, place, source, other = statement
        return f"{target}[({affine(*place)}) % 16] = ({source}[({affine(*other)}) % 16]*3 + {affine(*place)}) % 1000"
    kind, number, body = statement
    inner = "\n".join(spelled(each, depth + (kind == "for")) for each in body)
    if kind == "allocate":
        return f"produce t {{\nallocate t[int32 * 16]\n{loop('t[z] = 0', 'for (z, 0, 16)')}\n{inner}\n}}"
    return loop(
        inner,
        f"for (i{depth}, 1, ({affine(*number)}) % 5 + 1)" if kind == "for" else f"if (({affine(*number)}) % 3 != 1)",
    )


def run_in_order(statement, memory, counts):
    def affine(constant, factors):
        return constant + sum(count * factor for count, factor in zip(counts, factors, strict=False))

    if statement[0] == "store":
        _, target, place, source, other = statement
        memory[target][affine(*place) % 16] = (memory[source][affine(*other) % 16] * 3 + affine(*place)) % 1000
        return
    kind, number, body = statement
    memory = memory | ({"t": [0] * 16} if kind == "allocate" else {})
    if kind == "if" and affine(*number) % 3 == 1:
        return
    for inner in [[*counts, i] for i in range(1, affine(*number) % 5 + 2)] if kind == "for" else [counts]:
        for each in body:
            run_in_order(each, memory, inner)


def assert_runs_as_in_order(body):
    nest = "for", (3, []), [("for", (2, [1]), body), *body]
    memory = {name: list(range(start, start + 16)) for name, start in zip("abt", (0, 100, 200), strict=True)}
    result = evaluate(spelled(nest, 0), {name: np.array(values, np.int32) for name, values in memory.items()})
    run_in_order(nest, memory, [])
    assert {name: array.tolist() for name, array in result.buffers.items()} == memory


@pytest.mark.parametrize("examples", [15, pytest.param(200, marks=pytest.mark.long)])
def test_batched_loops_give_the_results_of_running_in_order(examples):
    settings(max_examples=examples)(given(st.lists(STATEMENTS, min_size=1, max_size=3))(assert_runs_as_in_order))()


def test_a_lerp_of_floats_is_noted():
    assert "lerp (line 1)" in evaluate("(float32)lerp(1.000000f, 2.000000f, (uint8)3)").notes[0]
    assert not evaluate("(uint8)lerp((uint8)1, (uint8)2, (uint8)3)").notes


def test_a_fault_is_the_first_in_the_programs_order():
    text = pipeline(loop("out[x] = a[x*2]\nout[x] = a[x*4]"))
    with pytest.raises(Fault, match=r"line 8, column 10: with x = 1, a\[4\] is read, outside its 4 elements"):
        evaluate(text, FOUR)


def test_memory_that_nothing_stored_may_be_loaded_but_not_used():
    text = pipeline(
        "allocate t[int32 * 4]\nt[0] = 5\nout[ramp(0, 1, 4)] = select(ramp(0, 1, 4) < x4(N), t[ramp(0, 1, 4)], x4(0))"
    )
    assert evaluate(text.replace("N", "1"), FOUR).buffers["out"].tolist() == [5, 0, 0, 0]
    with pytest.raises(Fault, match=r"line 8.*out\(1\) depends on such elements"):
        evaluate(text.replace("N", "2"), FOUR)
    assert "that nothing stored" in str(check(text.replace("N", "1"), text.replace("N", "2")))


def test_a_parallel_loop_that_depends_on_itself_is_noted():
    text = pipeline(loop("out[0] = out[0] + a[x]", "parallel (x, 0, 4)"))
    assert "may be a race" in evaluate(text, FOUR).notes[0]
    assert not evaluate(
        pipeline(loop(loop("out[0] = out[0] + a[x]", "atomic (out)"), "parallel (x, 0, 4)")), FOUR
    ).notes


def test_a_false_claim_of_alignment_is_noted():
    text = pipeline("out[ramp(0, 1, 2) aligned(2, 0)] = a[ramp(1, 1, 2) aligned(2, 1)]")
    assert not evaluate(text, FOUR).notes
    assert "line 6 is not aligned" in evaluate(text.replace("(2, 1)", "(2, 0)"), FOUR).notes[0]


def test_a_gpus_threads_meet_at_barriers():
    threads = loop(
        "t[i] = a[(b*2) + i]\ngpu_thread_barrier(2)\nout[(b*2) + i] = t[1 - i]", "gpu_thread<CUDA> (i, 0, 2)"
    )
    text = pipeline(loop(f"allocate t[int32 * 2] in GPUShared\n{threads}", "gpu_block<CUDA> (b, 0, 2)"))
    assert evaluate(text, FOUR).buffers["out"].tolist() == [1, 0, 3, 2]


def test_mins_strides_and_an_output_without_an_array():
    text = pipeline(
        loop(loop("out[(y*out.stride.1) + x] = a[(y*a.stride.1) + x] + a.stride.1"), "for (y, 0, 2)"), rank=2
    )
    variables = {"a.stride.1": -10, "out.extent.0": 3, "out.extent.1": 2}
    result = evaluate(text, {"a": np.arange(8, dtype=np.int32).reshape(2, 4)}, variables)
    assert result.buffers["out"].tolist() == [[-10, -9, -8], [-6, -5, -4]]
    assert result.reads["a"].tolist() == [0, 1, 2, 4, 5, 6]


def test_printed_wmma_calls_give_the_hardwares_bits():
    a, b, suffix = random_matrix(0, (2, 16, 16), "f16"), random_matrix(1, (16, 16), "f16"), "sync.aligned.row.m16n16k16"
    product = (
        f"(float32x256)wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32("
        f"(float16x256)wmma.load.a.{suffix}.f16((void *)a, i*256, 16), "
        f"(float16x256)wmma.load.b.{suffix}.f16((void *)b, 0, 16), "
        f"(float32x256)wmma.load.c.{suffix}.f32.ZERO(0))"
    )
    text = loop(f"wmma.store.d.{suffix}.f32((void *)d, {product}, i*256, 16)", "for (i, 0, 2)")
    result = evaluate(text, {"a": a, "b": b, "d": np.zeros((2, 16, 16), np.float32)})
    assert_same_bits(result.buffers["d"], hwsim.matmul(a, b, arch="sm_90"))


def test_a_printed_term_can_be_checked_against_an_s_expression():
    x = load("x", "Int 16", 8)
    assert check(bop("Add", x, x), "(int16x8)x[ramp(0, 1, 8)]*x8((int16)2)")
    assert not check(bop("Add", x, x), "(int16x8)x[ramp(0, 1, 8)]*x8((int16)3)")


SUM = pipeline(loop("out[x] = ((a[x]*0.333333f) + (a[x + 1]*0.333333f)) + (a[x + 2]*0.333333f)"))


def test_rounding_excuses_a_reordering_and_no_more():
    factored = pipeline(loop("out[x] = ((a[x] + a[x + 2]) + a[x + 1])*0.333333f"))
    assert check(SUM, factored, trials=6)
    assert not check(SUM, factored.replace("0.333333f", "0.333340f"), trials=6)

    def to_bytes(text):
        return re.sub(r"out\[x\] = (.*)", r"out[x] = int16(\1)", text)

    assert check(to_bytes(SUM), to_bytes(factored), trials=6, types={"a": "f32"})
    assert not check(to_bytes(SUM), to_bytes(factored).replace("x + 2", "x + 3"), trials=6)


def test_a_check_that_rounding_leaves_open_does_not_pass():
    def chaotic(first):
        return pipeline(loop(f"out[x] = {first}\n{loop('out[x] = (out[x]*3.000000f) % 1.000000f', 'for (i, 0, 30)')}"))

    with pytest.raises(Unsupported, match="cannot tell"):
        check(
            chaotic("(a[x]*0.100000f)*0.700000f"),
            chaotic("(a[x]*0.700000f)*0.100000f"),
            trials=4,
            variables={"out.extent.0": 40},
        )


def test_a_store_that_no_trial_reaches_is_named():
    guarded = DOUBLE.replace("out[x] = a[x]*2", "out[x] = a[x]*2\nif ((a[x]*3) + 1 == 123456789) {\nout[x] = 0\n}")
    assert "no trial ran the stores of after at line 9" in str(check(DOUBLE, guarded, trials=2))


def test_a_pinned_array_bounds_the_sizes_tried():
    assert check(DOUBLE, DOUBLE.replace("a[x]*2", "a[x] + a[x]"), {"a": np.int32([1, 2, 3])}, trials=6)
    built_in = pipeline("out[0] = a[5]*2").replace("let a.extent.0", "//")
    assert not check(built_in, built_in.replace("[5]", "[4]"), {"a": np.arange(6, dtype=np.int32).reshape(2, 3)})


def test_without_assertions_no_size_is_less_than_a_tile():
    tile = "let t = min(x*128, out.extent.0 + -128)\nlet s = min(y*128, out.extent.1 + -128)\n"
    tile += loop("out[ramp(((s + i)*out.stride.1) + t, 1, 128)] = x128(7)", "for (i, 0, 128)")
    tiled = loop(loop(tile, "for (x, 0, (out.extent.0 + 127)/128)"), "for (y, 0, (out.extent.1 + 127)/128)")
    plain = loop(loop("out[(y*out.stride.1) + x] = 7"), "for (y, 0, out.extent.1)")
    assert check(pipeline(plain, rank=2), pipeline(tiled, rank=2), trials=6)


def test_a_pipeline_that_does_nothing_differs():
    assert "and after does not" in str(check(DOUBLE, pipeline("")))


def test_a_specialisation_is_tried():
    special = DOUBLE.replace("out[x] = a[x]*2", "out[x] = select(out.extent.0 == 100, 0, a[x]*2)")
    assert check(DOUBLE, special).counterexample.buffers["out"].shape == (100,)


def test_an_unsigned_tile_does_not_pass_as_the_buffers_type():
    product = "(int32x1)vector_reduce_add(int32x4((int16x4)widening_mul(a[ramp(0, 1, 4)], b[ramp(0, 1, 4)])))"
    tiles = "(int32)tile_zero(1, 4), (uint8x4)tile_load(1, 4, a, 0, 4), (int8x4)tile_load(1, 4, b, 0, 4)"
    sides = (
        pipeline(f"out[0] = {product}", "ab"),
        pipeline(f"tile_store(1, 4, out, 0, 4, tile_matmul(1, 4, 4, {tiles}))", "ab"),
    )
    verdict = check(*sides, trials=3)
    assert (verdict.equivalent, "If a does hold u8" in str(verdict)) == (False, True)
    assert check(*sides, trials=3, types={"a": "u8"})


def test_types_that_the_text_leaves_open():
    text = pipeline(loop("out[x] = int32(a[x])"))
    assert (parse(text).unsettled, parse(text, {"a": "int8"}).buffers["a"].name) == ({"a"}, "s8")
    assert evaluate(parse(text), {"a": np.array([-1], np.int8)}, {"out.extent.0": 1}).buffers["out"] == -1
    with pytest.raises(InvalidInput, match="does not say what a holds"):
        evaluate(text, {"a": [-1], "out": [0]})
    absolute = text.replace("int32(a[x])", "max(int32(a[x]), 0)")
    assert "hwsim took a as u8" in str(check(text, text, trials=2))
    with pytest.raises(Unsupported, match="agree with a as u8, but differ with a as s16"):
        check(text, absolute, trials=2)
    assert check(text, absolute, trials=2, types={"a": "u8"})
    assert not check(text, absolute, types={"a": "s8"})


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (pipeline("out[0] = my_extern(1)"), Unsupported, "line 6, column 10: the call 'my_extern' is not modelled"),
        (pipeline("out[0] = int32(reinterpret<uint64>(a))"), Unsupported, "line 6.*computing with those"),
        ("realize f([0, 4]) {\n}", Unsupported, "line 1.*before storage flattening"),
        ("produce f {\n f(x) = 1\n}", Unsupported, "line 2.*before storage flattening"),
        ("module name=f\nbuffer cuda_gpu_source_kernels = {\n.version", Unsupported, "line 2.*conceptual_stmt"),
        (pipeline("out[0] = int32(3_u8)"), Unsupported, "a Halide after 21"),
        (pipeline(loop("out[0] = out[0] + i", "gpu_lane<CUDA> (i, 0, 32)")), Unsupported, "line 6.*no barrier"),
        (DOUBLE * 2, Unsupported, "a second pipeline"),
        (DOUBLE[:-4], ParseError, "the text ends where '}' belongs"),
        (pipeline("out[0] = 1 2"), ParseError, "line 6, column 12: '2' stands where the end of the line belongs"),
        (pipeline("out[0] = t9"), IllTyped, "'t9' is not defined"),
        (pipeline("out[ramp(0, 1, 2)] = 1"), IllTyped, "an integer index in each lane"),
        (pipeline("allocate t[int32 * 1]\nfree t\nout[0] = t[0]"), IllTyped, "line 8.*used after it was freed"),
        (pipeline('assert(a.extent.0 < 3, halide_error_x("a", a.extent.0))'), Fault, r'halide_error_x\("a", 4\)'),
        (pipeline("let s = (struct halide_semaphore_t *)alloca(16)\nacquire (s, 1) {\n}"), Fault, "no task releases"),
        (pipeline(loop("out[0] = 1", "for (x, 0, 2000000000)")), Unsupported, "iterations"),
        (pipeline("allocate t[int32 * 100000 * 100000]"), Unsupported, "elements"),
        ("if (1 < 2) {\n" * 101 + "}\n" * 101, ParseError, "100 deep"),
        ("if_then_else(2 < 1, 0, " * 600 + "7" + ")" * 600, ParseError, "100 deep"),
        ("min(" * 10**5, ParseError, "2000 deep"),
        ("<html><head>", InvalidInput, "HTML"),
        ("blur.stmt", InvalidInput, "pathlib.Path"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_give_the_place_and_cause(text, error, message):
    with pytest.raises(error, match=message):
        evaluate(text, FOUR)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \t\n\n\xa0 ").encode(),
        lambda text: text.replace("let", "\x1b[35;1mlet\x1b[0m").rstrip().encode(),
        lambda text: f"// before the pass\n{text}".encode(),
        lambda text: f"Lowering after vectorizing:\n{text}".encode(),
    ],
)
def test_a_file_however_it_was_saved(saved):
    assert evaluate(saved(DOUBLE), FOUR).buffers["out"].tolist() == [0, 2, 4, 6]


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scaled = pipeline(loop("out[x] = float32(a[x])*(float32)gain")).replace("(a, out)", "(a, gain, out)")
    (tmp_path / "f.stmt").write_text(scaled)
    (tmp_path / "g.stmt").write_text(scaled.replace("a[x]", "a[x/2]"))
    np.save("a.npy", np.array([-2, 4], np.int16))
    given = "--var", "gain=0.5", "--var", "out.extent.0=2"
    cli("ir", "evaluate", "f.stmt", "--buffer", "a=a.npy", *given, "--out", "out.npy")
    assert np.load("out.npy").tolist() == [-1, 2]
    assert "--dtype a=TYPE" in cli("ir", "evaluate", "f.stmt", "--buffer", "a=1,2", *given, status=2)
    assert "The first store that differs is at line 7 of after, x = 1" in cli(
        "ir", "check", "f.stmt", "g.stmt", status=1
    )
    for option, mistake, message in [
        ("--var", "a.mim.0=1", "A buffer has no a.mim.0"),
        ("--var", "aa.min.0=1", "Unknown variable 'aa.min.0'"),
        ("--var", "a.min.1=1", "a has no dimension 1"),
        ("--dtype", "aa=u8", "Unknown buffer 'aa'"),
    ]:
        assert message in cli("ir", "evaluate", "f.stmt", "--buffer", "a=a.npy", *given, option, mistake, status=2)
    assert "--var gain=" in cli("ir", "evaluate", "f.stmt", "--buffer", "a=a.npy", *given[2:], status=2)
    assert '"line": 7' in cli("ir", "check", "f.stmt", "g.stmt", "--dtype", "a=s16", "--json", status=1)


ON_AMX = """allocate t[int32x256 * 1] in AMXTile
t[ramp(0, 1, 256)] = (int32x256)tile_zero(1, 16)
let b = (int8x1024)tile_load(1, 16, a, 0, 4)
t[ramp(0, 1, 256)] = (int32x256)tile_matmul(1, 16, 4, t[ramp(0, 1, 256)], (int8x1024)tile_load(1, 4, a, 0, 4), b)
tile_store(1, 16, out, 0, 16, t[ramp(0, 1, 256)])
free t"""
WHOLE = [SUM, pipeline(ON_AMX), *(text for text, _ in EXPRESSIONS)]


def words_of(text):
    return re.findall(r"[\w.]+\(?|\s+|.", text)


WORDS = sorted({word for text in WHOLE for word in words_of(text)} | {"99999999999", '"s"', "1.5h", "fork"})


@pytest.mark.long
@settings(max_examples=400)
@given(st.sampled_from(WHOLE), st.data())
def test_mangled_text_raises_only_hwsims_errors(text, data):
    words = words_of(text)
    at = data.draw(st.integers(0, len(words) - 1))
    alike = [
        word for word in WORDS if (word[0].isalnum(), word[-1] == "(") == (words[at][0].isalnum(), words[at][-1] == "(")
    ]
    words[at] = data.draw(st.sampled_from(alike))
    with contextlib.suppress(hwsim.HwsimError):
        check(text, "".join(words), trials=1)

"""Digests of RTX 4090 dumps (the verity project), and outputs recorded on an A100 (SFU-Sim)."""

import hashlib

import numpy as np
import pytest

import hwsim
from hwsim.numerics import format_of
from tests.support import codes

A100 = """
ex2 3f7fffff:3fffffff 3f800001:40000001 3f000000:3fb504f3 3e800000:3f9837f1 3fc90fdb:403e1fbb 40490fdb:410d331d
ex2 807fffff:3f800000 80800000:3f800000 bf800000:3f000000 c2fc0000:00800000 c3000000:00000000 43000000:7f800000
lg2 00800000:c2fbffff 3f7fffff:b24b4000 3f800001:3495f600 3f000000:bf7ffffe 3e800000:bfffffff 40400000:3fcae00d
lg2 42c80000:40d49a78 42fe0000:40dfa34e 7f7fffff:42ffffff 3fc90fdb:3f26c875 40490fdb:3fd3643a 47c80000:4185269e
lg2 3f800000:00000000 40000000:3f800000 80000001:ff800000 80800000:7fffffff
rcp 3f7fffff:3f800001 3f800001:3f7ffffe 40400000:3eaaaaab c3160000:bbda740d ff7fffff:80000000 807fffff:ff800000
rsqrt 3f7fffff:3f800000 3f800001:3f7ffffe 40000000:3f3504f2 42fe0000:3db5bb09 7f7fffff:1f800000 80000001:ff800000
sqrt 3f7fffff:3f7fffff 3f800001:3f800000 40000000:3fb504f3 42fe0000:41344f93 7f7fffff:5f7fffff 807fffff:80000000
sin 3f800000:3f576aa3 3f800001:3f576aa4 40000000:3f68c7b6 3f000000:3ef57740 40400000:3e1081bf 41800000:be9367f9
sin 42c80000:bf01a1a1 42fe0000:3f78fe08 c2fc0000:bea8f280 43000000:3f389626 c3160000:3f3702b2 3e800000:3e7d5776
sin 3fc90fdb:3f800000 40490fdb:00000000 47c80000:3e605c0e 00800000:00000000 ff7fffff:80000000 7f800000:7fffffff
cos 3f800000:3f0a5141 3f800001:3f0a513e 40000000:bed51130 3f000000:3f60a940 40400000:bf7d7025 41800000:bf75292f
cos 42c80000:3f5cc0aa 42fe0000:3e6df3c8 c2fc0000:3f71a94d 43000000:bf316160 c3160000:3f330185 3e800000:3f780aa4
cos 3fc90fdb:00000000 40490fdb:bf800000 47c80000:bf79c79e 7f7fffff:3f800000
"""


def approx(name, *operands):
    return hwsim.alu(f"{name}.f32", *(codes(np.float32(x)) for x in operands)).view(np.float32)


@pytest.mark.parametrize(
    ("name", "count", "digest"),
    [
        ("rcp", 1 << 23, "c408381446132e07fa5581e930dc33fb790bea7ec4276ef3621e322df2492a55"),
        ("rsqrt", 1 << 24, "218fc04d271773269367dedf4cff9ff719081b1218c3d67d248d8d6126040246"),
        ("sqrt", 1 << 24, "4e017678de306e0be8bed66193c2ebf09e9c60a9600cad56cd05bb7b6c3f266f"),
        ("ex2", 1 << 23, "b2a42c4a626469c986e33e43f16f41bde9d84de94347cd9ceaa1bd68d36bcdf0"),
    ],
)
def test_digests(name, count, digest):
    steps = np.arange(count, dtype=np.uint32)
    inputs = codes(steps.astype(np.float32) / 2**23) if name == "ex2" else steps + 0x3F800000
    assert hashlib.sha256(hwsim.alu(f"{name}.approx.ftz.f32", inputs).astype("<u4")).hexdigest() == digest


@pytest.mark.parametrize("line", A100.strip().splitlines())
def test_recorded_outputs(line):
    name, *pairs = line.split()
    inputs, outputs = ([int(pair.split(":")[side], 16) for pair in pairs] for side in (0, 1))
    assert hwsim.alu(f"{name}.approx.ftz.f32", inputs).tolist() == outputs


@pytest.mark.parametrize(
    ("name", "ideal", "relative", "absolute"),
    [
        ("ex2", np.exp2, 2.5 * 2**-23, 2**-148),
        ("lg2", np.log2, 2**-22, 2**-22),
        ("rcp", np.reciprocal, 2**-23, 2**-149),
        ("rsqrt", lambda x: 1 / np.sqrt(x), 2**-22.9, 0),
        ("sqrt", np.sqrt, 2**-23, 0),
        ("sin", np.sin, 0, 2**-20.5),
        ("cos", np.cos, 0, 2**-20.5),
    ],
)
def test_the_manuals_bounds_and_special_values_hold_without_ftz(name, ideal, relative, absolute):
    x = np.r_[np.arange(0, 2**32, 9973), 0x80000000, 0x7F800000, 0xFF800000].astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        x = x[(np.abs(x) <= 2 * np.pi) | ~np.isfinite(x)] if name in ("sin", "cos") else x
        actual, expected = approx(f"{name}.approx", x), ideal(x.astype(np.float64))
        expected = np.where(np.abs(expected) >= 2.0**128, expected * np.inf, expected)
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)
    assert (codes(actual)[np.isnan(actual)] == 0x7FFFFFFF).all()


def test_subnormals_are_flushed_only_with_ftz():
    assert (approx("ex2.approx", -140), approx("ex2.approx.ftz", -140)) == (2.0**-140, 0)
    assert (approx("rcp.approx", 2.0**127), approx("rcp.approx.ftz", 2.0**127)) == (2.0**-127, 0)
    assert approx("rsqrt.approx.ftz", -(2.0**-140)) == -np.inf
    assert codes(approx("sqrt.approx.ftz", -(2.0**-140))) == 0x80000000


def test_division():
    a, b = np.random.default_rng(0).standard_normal((2, 9999)).astype(np.float32)
    for name in ("div.approx", "div.full", "div.full.ftz"):
        assert np.abs(codes(approx(name, a, b)).astype(int) - codes(a / b)).max() <= 2
    assert [approx(name, 2.0**127, 2.0**127) for name in ("div.approx", "div.full", "div.full.ftz")] == [0, 1, 1]
    assert [approx(name, 2.0**-100, 2.0**-140) for name in ("div.approx", "div.approx.ftz")] == [2.0**40, np.inf]


@pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
@pytest.mark.parametrize(
    ("opcode", "ideal", "relative", "absolute"),
    [
        ("ex2.approx.f16", np.exp2, 2**-9.9, 2**-24),
        ("ex2.approx.ftz.bf16", np.exp2, 2**-7, 2**-126),
        ("tanh.approx.f16", np.tanh, 0, 2**-10.987),
        ("tanh.approx.bf16", np.tanh, 0, 2**-8),
    ],
)
def test_16_bit_functions_keep_the_manuals_bounds(opcode, ideal, relative, absolute):
    format, every = format_of(opcode.rpartition(".")[2]), np.arange(1 << 16, dtype=np.uint16)
    results = hwsim.alu(opcode, every)
    with np.errstate(all="ignore"):
        expected = ideal(every.view(format.dtype).astype(np.float64))
        expected[expected >= 2.0 ** (2 - format.emin)] = np.inf
        np.testing.assert_allclose(results.view(format.dtype).astype(np.float64), expected, relative, absolute)
    assert (results[np.isnan(expected)] == 0x7FFF).all()
    np.testing.assert_array_equal(hwsim.alu(f"{opcode}x2", every.view(np.uint32)), results.view(np.uint32))


@pytest.mark.parametrize(
    ("opcode", "power", "bound"),
    [("rcp.approx.ftz.f64", -1, 2**-19), ("rsqrt.approx.ftz.f64", -0.5, 2**-19), ("rsqrt.approx.f64", -0.5, 2**-51)],
)
def test_f64_estimates(opcode, power, bound):
    x = np.exp2(np.random.default_rng(0).uniform(-1020 if "ftz" in opcode else -1070, 1020, 5000))
    results = hwsim.alu(opcode, x.view(np.uint64))
    np.testing.assert_allclose(results.view(np.float64), x**power, bound)
    if "ftz" in opcode:  # the high word goes through the f32 unit, which hardware dumps attest
        near_one = (1 + np.arange(0, 1 << 20, 97) / 2**20) * np.array([[1], [2]])
        in_f32 = hwsim.alu(opcode.replace("64", "32"), near_one.astype(np.float32).view(np.uint32)) & 0xFFFFFFF8
        expected = in_f32.view(np.float32).astype(np.float64)
        np.testing.assert_array_equal(hwsim.alu(opcode, near_one.view(np.uint64) | 0xFFFF).view(np.float64), expected)


@pytest.mark.parametrize(
    ("opcode", "high_words", "expected"),
    [
        (
            "rcp.approx.ftz.f64",
            [0x80000001, 0xFFF00000, 0x7FE00000, 0xFFF80000],
            [0xFFF00000, 0x80000000, 0, 0x7FFFFFFF],
        ),
        ("rsqrt.approx.ftz.f64", [0x80000001, 0x7FF00000, 0xBFF00000], [0xFFF00000, 0, 0x7FFFFFFF]),
        ("rsqrt.approx.f64", [0, 0x7FF00000, 0x80000001, 0x7FF00001], [0x7FF00000, 0, 0xFFF80000, 0x7FF80001]),
    ],
)
def test_f64_estimates_of_special_values(opcode, high_words, expected):
    assert hwsim.alu(opcode, [word << 32 for word in high_words]).tolist() == [word << 32 for word in expected]

"""`diagnose` across vendors. Each wrong output is made here, without the families that find it."""

import ml_dtypes
import numpy as np
import pytest

import hwsim
from hwsim.testing import diagnose
from tests.support import random_matrix


def operands(type, k=64):
    return random_matrix(0, (32, k), type), random_matrix(1, (k, 32), type)


@pytest.mark.parametrize(
    ("expected_on", "run_on", "unit", "type"),
    [
        ("sm_90", "gfx942", None, "f16"),
        ("gfx942", "sm_80", None, "bf16"),
        ("sm_80", "gfx1100", None, "f16"),
        ("gfx90a", "gfx90a", "v_mfma_f32_16x16x8bf16", "bf16"),
        ("gfx1201", "gfx1201", "v_wmma_f32_16x16x16_f16_w64", "f16"),
    ],
)
def test_another_way_of_adding(expected_on, run_on, unit, type):
    a, b = operands(type, k=128)
    found = diagnose(a, b, hwsim.matmul(a, b, arch=run_on, unit=unit), arch=expected_on)
    assert (found.verdict, found.cause.code, found.cause.harmless) == ("found", "other-architecture", True)
    assert run_on in found.cause.description
    assert (unit or "") in found.cause.description


def test_the_subnormal_that_an_mi250x_loses():
    a, b = np.float16([[2**-20]]), np.float16([[1024]])
    found = diagnose(a, b, np.float32([[0]]), arch="A100")
    assert (found.verdict, found.cause.code, found.cause.harmless) == ("found", "flushed-subnormals", False)


@pytest.mark.parametrize("run_on", ["gfx90a", "sm_80"])
def test_small_gradients_that_are_flushed(run_on):
    a, b = operands("f16")
    a = a * np.float16(2**-13)
    seen = a if run_on == "gfx90a" else a * (np.abs(a) >= 2**-14)
    found = diagnose(a, b, hwsim.matmul(seen, b, arch=run_on), arch="sm_80")
    assert (found.verdict, found.cause.code) == ("found", "flushed-subnormals")


@pytest.mark.parametrize(
    ("type", "expected_on", "taken_as", "run_on"),
    [
        ("e4m3fnuz", "gfx942", "e4m3", "sm_90"),
        ("e5m2fnuz", "gfx942", "e5m2", "gfx1201"),
        ("e4m3", "sm_90", "e4m3fnuz", "gfx942"),
    ],
)
def test_one_kind_of_fp8_read_as_the_other(type, expected_on, taken_as, run_on):
    a, b = operands(type)
    actual = hwsim.matmul(a.view(np.uint8), b.view(np.uint8), arch=run_on, dtype=taken_as)
    found = diagnose(a, b, actual, arch=expected_on)
    assert (found.verdict, found.cause.code) == ("found", "fnuz-fp8")


def test_a_kernel_that_decodes_one_fnuz_operand_as_ocp():
    a, b = operands("e4m3fnuz")
    misread = a.view(ml_dtypes.float8_e4m3fn).astype(np.float32).astype(a.dtype)
    found = diagnose(a, b, hwsim.matmul(misread, b, arch="gfx942"), arch="gfx942")
    assert (found.verdict, found.cause.code) == ("found", "fnuz-fp8")
    assert "one operand" in found.cause.description


def test_rdna4s_accumulator_stored_as_rdna3s():
    a, b = operands("f16")
    held, assumed = (hwsim.instruction("v_wmma_f32_16x16x16_f16", arch) for arch in ("gfx1201", "gfx1100"))
    tiles = hwsim.matmul(a, b, arch="gfx1201").reshape(2, 16, 2, 16).swapaxes(1, 2)
    actual = assumed.from_registers("d", held.to_registers("d", tiles)).swapaxes(1, 2).reshape(32, 32)
    found = diagnose(a, b, actual, arch="gfx1201")
    assert (found.verdict, found.cause.code) == ("found", "register-layout")
    assert "RDNA3" in found.cause.description

"""wmma layouts against index formulas: those read from ptxas's machine code, and wmma_extension's for sm_70."""

import numpy as np
import pytest

import hwsim

LANE = np.arange(32)[:, None]
NAMES = {"g": LANE >> 2, "t": LANE & 3, **{f"l{bit}": LANE >> bit & 1 for bit in range(5)}}

TABLE = """
sm_90  row.col.m16n16k16.f32.f32            a  16  g+8*e1             2*t+e0+8*e2
sm_90  col.row.m16n16k16.f32.bf16.bf16.f32  b   8  2*t+e0+8*e1        g+8*e2
sm_90  row.col.m16n16k16.s32.s8.s8.s32      a   8  g+8*e2             4*t+e%4
sm_90  row.col.m16n16k16.s32.s8.s8.s32      b   8  4*t+e%4            g+8*e2
sm_90  row.col.m16n16k16.f16.f16            d   8  g+8*e1             2*t+e0+8*e2
sm_90  row.col.m32n8k16.f32.f32             a  16  g+8*e1+16*e3       2*t+e0+8*e2
sm_90  row.col.m32n8k16.f32.f32             b  16  2*t+e0+8*e1        g
sm_90  row.col.m32n8k16.s32.s8.s8.s32       a  16  g+8*e2+16*e3       4*t+e%4
sm_90  row.col.m32n8k16.s32.s8.s8.s32       b   4  4*t+e              g
sm_90  row.col.m32n8k16.f32.f32             c   8  g+8*e1+16*e2       2*t+e0
sm_90  row.col.m8n32k16.f32.f32             a  16  g                  2*t+e0+8*e1
sm_90  row.col.m8n32k16.f32.bf16.bf16.f32   b  16  2*t+e0+8*e2        g+8*e1+16*e3
sm_90  row.col.m8n32k16.s32.s8.s8.s32       a   4  g                  4*t+e
sm_90  row.col.m8n32k16.s32.s8.s8.s32       b  16  4*t+e%4            g+8*e2+16*e3
sm_80  row.col.m8n32k16.s32.s8.s8.s32       d   8  2*t+e0             g+8*e1+16*e2
sm_75  row.col.m8n32k16.s32.s8.s8.s32       d   8  g                  2*t+e0+8*e1+16*e2
sm_90  row.col.m16n16k8.f32.tf32.tf32.f32   a   4  g+8*e0             t+4*e1
sm_90  row.col.m16n16k8.f32.tf32.tf32.f32   b   4  t+4*e0             g+8*e1
sm_90  row.col.m8n8k4.f64.f64.f64.f64       b   1  t                  g
sm_90  row.col.m8n8k4.f64.f64.f64.f64       d   2  g                  2*t+e
sm_90  row.col.m8n8k32.s32.s4.s4.s32        a   8  g                  8*t+e
sm_70  row.col.m16n16k16.f32.f32            a  16  t+4*l4+8*l2        e
sm_70  col.row.m16n16k16.f32.f32            a  16  e%4+4*l4+8*l2      t+(e&12)
sm_70  row.col.m16n16k16.f32.f32            b  16  e                  t+4*l4+8*l3
sm_70  col.row.m16n16k16.f32.f32            b  16  t+(e&12)           e%4+4*l4+8*l3
sm_70  row.col.m16n16k16.f16.f16            d   8  t+4*l4+8*l2        e+8*l3
sm_70  row.col.m16n16k16.f32.f32            d   8  l0+2*e1+4*l4+8*l2  e0+2*l1+4*e2+8*l3
"""


@pytest.mark.parametrize("line", TABLE.strip().splitlines())
def test_wmma_fragment(line):
    arch, form, operand, count, *formulas = line.split()
    e = np.arange(int(count))
    names = {**NAMES, "e": e, **{f"e{bit}": e >> bit & 1 for bit in range(4)}}
    expected = np.stack([eval(formula, names) + 0 * (LANE + e) for formula in formulas], axis=-1)
    layout = hwsim.instruction(f"wmma.mma.sync.aligned.{form}", arch).layout(operand)
    np.testing.assert_array_equal(layout.coords, expected)

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import hwsim
from hwsim.amx import TileUnit
from hwsim.testing import assert_bits_equal, strategies
from hwsim.warpgroup import SharedMemory, Warpgroup, lint_descriptor
from tests.support import codes

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
WGMMA = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16")
FEW = settings(max_examples=40, suppress_health_check=[])


def within_100(strategy, condition, seed, phases=(Phase.generate,)):
    limits = settings(max_examples=100, derandomize=False, phases=phases)
    return find(strategy, condition, settings=limits, random=random.Random(seed))


def loses_its_nan(x):
    return np.any(np.isnan(x) & ~np.isnan(hwsim.tricks.get("f32_to_bf16_rn")(codes(x))[..., 0].astype(np.float32)))


def differs_from_ieee(operands):
    a, b, c = (x.astype(float) for x in operands)
    with np.errstate(all="ignore"):
        ieee = (a @ b + c).astype(np.float32)
    return bool((np.isfinite(ieee) & (hwsim.matmul(*operands) != ieee)).any())


@pytest.mark.parametrize("seed", range(10))
def test_known_bugs_are_found_within_100_examples(seed):
    assert loses_its_nan(within_100(strategies.values("f32"), loses_its_nan, seed))
    assert loses_its_nan(within_100(strategies.arrays("f32", (64, 64)), loses_its_nan, seed))
    assert differs_from_ieee(within_100(strategies.operands(shape=(1, 1, 16), dtype="f16"), differs_from_ieee, seed))


def test_a_large_tile_shrinks_to_a_few_elements():
    phases = Phase.generate, Phase.shrink
    assert np.count_nonzero(codes(within_100(strategies.arrays("f32", (128, 256)), loses_its_nan, 0, phases))) == 1
    operands = within_100(strategies.operands(WGMMA), differs_from_ieee, 0, phases)
    assert sum(np.count_nonzero(codes(x)) for x in operands) <= 12, operands


@pytest.mark.parametrize(
    "wanted",
    [lambda x: 0 < x & 0x7FFFFFFF < 1 << 23, lambda x: x & 0xFFFF == 0x8000, lambda x: x & 0x7FFFFFFF == 0x7F800000],
)
def test_subnormals_ties_and_infinities_occur(wanted):
    assert wanted(
        find(strategies.bit_patterns("f32"), wanted, settings=settings(max_examples=2000, phases=[Phase.generate]))
    )


@FEW
@given(st.sampled_from(list(hwsim.numerics.formats.FORMATS)), st.data())
def test_finite_arrays_of_any_format(type, data):
    array = data.draw(strategies.arrays(type, (3, 5), finite=True))
    assert array.dtype == hwsim.numerics.format_of(type).dtype
    assert np.isfinite(array.astype(float)).all()


@FEW
@given(strategies.instructions(), st.data())
def test_exact_operands_sum_exactly_on_any_instruction(op, data):
    a, b, c = data.draw(strategies.operands(op, aim="exact"))
    if op.form.bit_op != "xor":
        np.testing.assert_array_equal(op(a, b, c).astype(float), a.astype(float) @ b.astype(float) + c.astype(float))
    assert op(*data.draw(strategies.operands(op))).shape == (op.m, op.n)


def test_each_aim_hits():
    def terms(operands):
        return [Fraction(float(x)) * Fraction(float(y)) for x, y in zip(operands.a[0], operands.b[:, 0], strict=True)]

    conditions = {
        "cancellation": lambda x: 0 < 100 * abs(sum(terms(x))) < max(terms(x)),
        "alignment": lambda x: any(term.lost for term in hwsim.explain(x.a[0], x.b[:, 0]).steps[0].terms),
        "overflow": lambda x: math.isinf(hwsim.matmul(*x).item()),
    }
    for aim, condition in conditions.items():
        assert condition(within_100(strategies.operands(shape=(1, 1, 16), dtype="bf16", aim=aim), condition, 0))


@FEW
@given(
    st.booleans().flatmap(lambda x: strategies.instructions(unit="wgmma", sparse=x)), st.sampled_from("ab"), st.data()
)
def test_descriptors_of_tiles_pass_the_lint(op, operand, data):
    descriptor = data.draw(strategies.descriptors(op, operand))
    tile = descriptor.origin[0]
    found = lint_descriptor(descriptor, op, operand, memory=[hwsim.memory.Allocation("it", tile.address, tile.size)])
    assert {lint.code for lint in found} <= {"ignored-field"}


@FEW
@given(strategies.tensor_maps(), strategies.tile_configs(), strategies.descriptors())
def test_tensor_maps_configurations_and_descriptors_are_legal(tensor_map, config, descriptor):
    full = (wg := Warpgroup(SharedMemory())).mbarrier()
    full.arrive(expect_tx=tensor_map.bytes)
    wg.tma_load(0, tensor_map, [0] * len(tensor_map.box), full)
    full.wait(0)
    assert_bits_equal(wg.smem.read(0, 1, tensor_map.format)[0], tensor_map.array.flat[0])
    (unit := TileUnit()).ldtilecfg(config)
    unit.tdpbssd(0, 1, 2)
    assert type(descriptor).decode(descriptor.encode()) == descriptor

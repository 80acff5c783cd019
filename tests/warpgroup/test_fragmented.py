import operator
from functools import reduce

import numpy as np
import pytest

import hwsim
from hwsim import InvalidInput, LintWarning, Unsupported
from hwsim.warpgroup import FragmentedArray, SharedMemory, Warpgroup
from tests.support import assert_same_bits, codes, random_matrix

load = FragmentedArray.from_numpy
X = random_matrix(0, (128, 32), "f32")
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("layout", ["wgmma", "strided"])
@pytest.mark.parametrize("type", ["f64", "f32", "f16", "bf16", "s8", "u8", "u16", "s32", "u32", "s64"])
def test_operators_equal_numpys(layout, type):
    x, y = (random_matrix(seed, (64, 16), type) for seed in (0, 1))
    y[y == 0], y[0] = 1, np.where(x[0] == 0, 1, x[0])
    own = [operator.truediv] if "f" in type else [operator.and_, operator.or_, operator.xor]
    with np.errstate(all="ignore"):
        for operation in [operator.add, operator.sub, operator.mul, *own, *COMPARISONS]:
            assert_same_bits(operation(load(x, layout), load(y, layout)).to_numpy(), operation(x, y))
            for scalar in (3, x.dtype.type(3), FragmentedArray.splat(3, (1, 16), dtype=type)):
                assert_same_bits(operation(scalar, load(y, layout)).to_numpy(), operation(np.full_like(y, 3), y))
    x_fragment, y_fragment = load(x, layout), load(y, layout)
    assert_same_bits((-x_fragment).to_numpy(), -x)
    assert_same_bits(x_fragment.max(y_fragment).to_numpy(), np.maximum(x, y))
    assert_same_bits((x_fragment < y_fragment).select(x_fragment, 1).to_numpy(), np.where(x < y, x, np.ones_like(x)))
    assert_same_bits((~(x_fragment < y_fragment) & (x_fragment != 1)).to_numpy(), ~(x < y) & (x != 1))
    if "f" not in type:
        assert_same_bits((x_fragment % y_fragment).to_numpy(), np.fmod(x, y))


def test_nans():
    nan = FragmentedArray.splat(np.float32(np.nan))
    assert [operation(nan, 1).to_numpy() for operation in COMPARISONS] == [False, True, False, False, False, False]
    assert codes(nan.max(1).to_numpy()) == codes((nan + 1).to_numpy()) == 0x7FFFFFFF


def test_casts():
    every = np.resize(np.arange(256, dtype=np.uint8), (64, 8))
    for source in (every, every.view(np.int8)):
        for type in ("bf16", "s32", "u64", "f32"):
            assert (load(source).astype(type).to_numpy() == source.astype(hwsim.numerics.format_of(type).dtype)).all()
    assert_same_bits(load(X * 9).astype("s8").to_numpy(), (X * 9).astype(np.int8))
    assert_same_bits(load(X * 999).astype("e4m3").to_numpy(), hwsim.convert(X * 999, "e4m3", satfinite=True))
    assert_same_bits(load(X).bitcast("u32").to_numpy(), codes(X))


def test_special_functions():
    x = np.abs(X)
    for name, ideal in (("exp", np.exp), ("sin", np.sin), ("cos", np.cos), ("rsqrt", lambda x: x**-0.5)):
        opcode, argument = ("ex2", x * np.float32(1.4426950408889634)) if name == "exp" else (name, x)
        assert_same_bits(
            codes(getattr(load(x), name)(approx=True).to_numpy()), hwsim.alu(f"{opcode}.approx.f32", codes(argument))
        )
        np.testing.assert_allclose(getattr(load(x), name)().to_numpy(), ideal(x.astype(np.float64)), rtol=2**-24)


def test_registers_of_each_layout():
    numbers = np.arange(128 * 16, dtype=np.uint32).reshape(128, 16)
    assert (
        load(numbers).registers[33, [0, 1, 2, 4, 8]].tolist()
        == numbers[[16, 16, 24, 16, 80], [2, 3, 2, 10, 2]].tolist()
    )
    assert FragmentedArray.load_strided(numbers).registers[3, :4].tolist() == [6, 7, 262, 263]
    assert load(numbers[:, 0] // 16, "wgmma_row").registers[[36, 39]].tolist() == [[17, 25, 81, 89]] * 2
    assert FragmentedArray.splat(7, (3, 5)).registers.tolist() == [[7]] * 128


def test_shapes():
    assert_same_bits(load(X)[64:, 8:24].to_numpy(), X[64:, 8:24])
    assert_same_bits(load(X[:, 0], "wgmma_row").broadcast_minor(24).to_numpy(), np.repeat(X[:, :1], 24, axis=1))
    assert FragmentedArray.splat(1.5, (2, 1)).broadcast((4, 2, 3)).reshape((24,)).to_numpy().tolist() == [1.5] * 24
    seen = []
    FragmentedArray.load_strided(X).foreach(lambda value, index: seen.append((index, value)))
    assert [index for index, _ in seen[:3]] == [(0, 0), (0, 1), (8, 0)]
    assert sorted(seen) == list(np.ndenumerate(X))


@pytest.mark.parametrize("op", ["add", operator.add])
def test_a_row_is_summed_by_register_and_then_by_shuffle(op):
    lanes = [reduce(np.add, X[:, 2 * q :: 8].T) + reduce(np.add, X[:, 2 * q + 1 :: 8].T) for q in range(4)]
    rows = load(X).reduce(op, axis=1)
    assert rows.kind == "wgmma_row"
    assert_same_bits(rows.to_numpy(), (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]))
    assert (rows.to_numpy() != reduce(np.add, X.T)).any()
    assert_same_bits(load(X).reduce(FragmentedArray.max).to_numpy(), X.max(axis=1))


@pytest.mark.parametrize(("type", "vec_size"), [("f32", 2), ("f16", 4), ("s32", 2)])
def test_reduce_sum_goes_by_vector_thread_warp_and_scratch(type, vec_size):
    x = random_matrix(0, 2048, type)
    partial = reduce(np.add, [reduce(np.add, vectors.T) for vectors in x.reshape(-1, 128, vec_size)])
    while len(partial) > 4:
        partial = partial[0::2] + partial[1::2]
    scratch = np.zeros(4, x.dtype)
    total = FragmentedArray.load_strided(x).reduce_sum(scratch)
    assert_same_bits(scratch, np.array([np.add.accumulate(partial, dtype=x.dtype)[-1], *partial[1:]]))
    assert total == scratch[0]


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("type", ["s8", "f16", "f32"])
def test_a_descriptor_reads_back_a_tiled_store(type, swizzle):
    x, smem = random_matrix(0, (128, 128), type), SharedMemory()
    smem.allocate(16)
    tile, k = load(x).store_tiled(smem, swizzle), 32 // x.itemsize
    memory = smem.read(0, smem.size // x.itemsize, type)
    for row, at in np.ndindex(2, 128 // k):
        addresses = tile.descriptor(64 * row, k * at).addresses((64, k), type)
        assert_same_bits(memory[addresses // x.itemsize], x[64 * row :, k * at :][:64, :k])
    assert_same_bits(
        FragmentedArray.load_tiled(smem, swizzle, address=tile.address, shape=x.shape, dtype=type).to_numpy(), x
    )

    tiles = np.zeros((2, 128 * x.itemsize // swizzle, 64, swizzle // x.itemsize), x.dtype)
    load(x).store_tiled(tiles, swizzle)
    assert tiles.tobytes() == smem.read(tile.address, x.nbytes).tobytes()
    assert_same_bits(FragmentedArray.load_tiled(tiles, swizzle).to_numpy(), x)


def test_a_narrow_matrix_takes_one_partly_filled_tile():
    x, smem = random_matrix(0, (64, 24), "f16"), SharedMemory()
    assert_same_bits(smem.load(load(x).store_tiled(smem, 128))[:, :24], x)
    with pytest.warns(LintWarning, match="Align the tile to 1024"):
        assert (smem.load(load(x).store_tiled(smem, 128, address=0x4080))[:, :24] != x).any()


@pytest.mark.parametrize("swizzle", [64, 128])
def test_the_stagger_removes_the_bank_conflicts_of_32_bit_types(swizzle):
    plain, staggered = (FragmentedArray.transfer_tiled((64, 64), "f32", swizzle, stagger) for stagger in (False, True))
    # Each of 16 accesses by 4 warps has 2 phases, and without the stagger each phase takes 2 wavefronts.
    assert (plain.conflicts, staggered.conflicts) == (16 * 4 * 2, 0)
    np.testing.assert_array_equal(plain.element_offsets(), staggered.element_offsets())
    assert FragmentedArray.transfer_tiled((64, 64), "f16", swizzle).conflicts == 0


def test_untiled_stores():
    out, smem = np.zeros((128, 64), np.float32), SharedMemory()
    load(X).store_untiled(out[:, ::2])
    FragmentedArray.load_strided(X).store_untiled(smem, address=64)
    assert_same_bits(out[:, ::2], X)
    assert_same_bits(smem.read(64, X.shape, "f32"), X)


def test_a_cast_accumulator_feeds_wgmma_only_at_16_bits():
    smem, x = SharedMemory(), X[:64]
    wg = Warpgroup(smem)
    op = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16")
    b = random_matrix(1, (16, 8), "f16")
    acc, a, descriptor = wg.accumulator(op), load(x).astype("f16")[:, 16:], smem.tile(b, "b").descriptor()
    wg.fence_proxy_async()
    wg.fence()
    wg.mma(op, acc, a, descriptor)
    wg.commit()
    wg.wait(0)
    assert_same_bits(acc.to_numpy(), hwsim.matmul(x[:, 16:].astype(np.float16), b))
    with pytest.raises(InvalidInput, match="must move between lanes"):
        wg.mma("wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3", acc, load(x).astype("e4m3"), descriptor)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: load(X[:60]), InvalidInput, r"multiples of \(64, 8\)"),
        (lambda: load(X[:3], "strided"), InvalidInput, "multiple of 128"),
        (lambda: load(X) + load(X, "strided"), InvalidInput, "one shape and layout"),
        (lambda: load(X) + load(X).reduce("max"), InvalidInput, "broadcast_minor"),
        (lambda: load(X) + load(X).astype("f16"), InvalidInput, "astype"),
        (lambda: load(X) + X, InvalidInput, "from_numpy"),
        (lambda: load(X) & 1, InvalidInput, "bitcast"),
        (lambda: load(X).astype("s8") + 300, InvalidInput, "cannot hold"),
        (lambda: load(X).astype("f16").exp(approx=True), InvalidInput, "f32"),
        (lambda: load(X)[:, 4:12], InvalidInput, "multiples of 8"),
        (lambda: load(X).assign(load(X, "strided")), InvalidInput, "another layout"),
        (lambda: load(X).store_untiled(SharedMemory()), InvalidInput, "address="),
        (lambda: load(X).store_tiled(SharedMemory(), 128, operand="b"), InvalidInput, "MN-major"),
        (lambda: load(X).astype("s8").astype(bool), InvalidInput, "Compare with 0"),
        (lambda: load(X)[0], InvalidInput, "slices"),
        (lambda: load(X).reshape((64, 64)), InvalidInput, "splat or strided"),
        (lambda: load(X).reduce(operator.sub), InvalidInput, "commutative"),
        (lambda: load(X).reduce("add", axis=0), InvalidInput, "axis"),
        (lambda: bool(load(X) == 0), InvalidInput, "truth value"),
        (lambda: load(X).store_untiled(np.broadcast_to(X, X.shape)), InvalidInput, "writable"),
        (lambda: load(X).store_tiled(np.zeros((2, 1, 64, 32), np.float32), 64), InvalidInput, r"\(2, 2, 64, 16\)"),
        (lambda: FragmentedArray.transfer_tiled((64, 8), "f32", 32, stagger=True), Unsupported, "stagger=False"),
    ],
)
def test_bad_input_names_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwsim
from hwsim import AssumedWarning, Fault, IllegalInstruction, InvalidInput, LintWarning, Unsupported, isa
from hwsim.warpgroup import Descriptor, FragmentedArray, SharedMemory, Tile, Warpgroup
from tests.support import assert_same_bits, codes, random_matrix, seeds

OPS = [hwsim.instruction(opcode) for opcode in isa.opcodes(unit="wgmma")]
OP = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16")
SPARSE = hwsim.instruction("wgmma.mma_async.sp.sync.aligned.m64n64k32.f32.f16.f16")
INT8 = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8")
A, B, C = (random_matrix(0, (64, 16), "f16"), random_matrix(1, (16, 64), "f16"), random_matrix(2, (64, 64), "f32"))

allow_assumptions = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")


def run(smem, op, a, b, c=None, **options):
    wg = Warpgroup(smem)
    acc = wg.accumulator(op, c)
    a = wg.fragment(op, a) if isinstance(a, np.ndarray) else a
    wg.fence_proxy_async()
    wg.fence()
    wg.mma(op, acc, a, b, **options)
    wg.commit()
    wg.wait(0)
    return acc.to_numpy()


def tiles(smem, a=A, b=B, **options):
    return smem.tile(a, "a", **options).descriptor(), smem.tile(b, "b", **options).descriptor()


@allow_assumptions
def test_every_form_and_n_multiplies_small_integers_exactly():
    """Expected values are NumPy's integer products. Swizzle, major and A's source are drawn per form."""
    rng = np.random.default_rng(0)
    for op in OPS:
        a_format, b_format, d_format = map(op.format, "abd")
        a, b = (
            rng.integers(-3 * getattr(format, "signed", True), 2 if format.bits == 1 else 4, shape)
            for format, shape in ((a_format, (64, op.k)), (b_format, (op.k, op.n)))
        )
        c, options = rng.integers(-9, 9, (64, op.n)), {}
        if op.sparse:
            chunk = 2 if a_format.bits == 32 else 4
            a *= rng.permuted(np.arange(a.size).reshape(-1, chunk) % 2, axis=1).reshape(a.shape)
        stored = a.astype(a_format.dtype)
        if op.sparse:
            stored, meta = op.compress(stored)
            options = {"sp_meta": op.metadata_registers(meta), "sp_sel": rng.integers(1 + (a_format.bits > 8))}

        smem = SharedMemory()
        majors = rng.choice(["K", "MN"] if a_format.bits == 16 else ["K"], 2)
        b_swizzle = rng.choice([0, 64, 128] if op.sparse and majors[1] == "K" else [0, 32, 64, 128])
        b_source = smem.tile(b.astype(b_format.dtype), "b", b_swizzle, majors[1]).descriptor()
        a_source = (
            stored
            if rng.random() < 0.3
            else smem.tile(stored, "a", rng.choice([0, 32, 64, 128]), majors[0]).descriptor()
        )
        d = run(smem, op, a_source, b_source, c.astype(d_format.dtype), **options)
        assert (d == a @ b + c).all(), op


def gather(memory, bits, transposed, rows, k, dtype):
    """The operand [row, k], one element at a time, from the descriptor's documented fields."""
    start, lbo, sbo = ((bits >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    width, size = (16, 128, 64, 32)[bits >> 62], dtype.itemsize
    found = bytearray()
    for row, col in np.ndindex(rows, k):
        if not transposed:
            address = start + row // 8 * sbo + row % 8 * width + col * size
            address += col * size // 16 * (lbo - 16) if width == 16 else 0
        else:
            stretch, within = divmod(row * size, width)
            address = start + within + col % 8 * width
            address += stretch * sbo + col // 8 * lbo if width == 16 else stretch * lbo + col // 8 * sbo
        address ^= ((address // 128 - (bits >> 49 & 7)) % (width // 16)) * 16
        found += memory[address : address + size]
    return np.frombuffer(found, dtype).reshape(rows, k)


@allow_assumptions
@pytest.mark.filterwarnings("ignore::hwsim.LintWarning")
@settings(max_examples=150)
@given(st.sampled_from([op for op in OPS if not op.sparse and op.format("a").bits > 1]) | st.just(OP), seeds)
def test_random_descriptor_bits_over_random_memory(op, seed):
    rng, smem = np.random.default_rng(seed), SharedMemory()
    memory = rng.integers(0, 256, smem.size, np.uint8)
    memory = (memory & 0xBF if seed % 4 else memory).tobytes()  # mostly without NaNs, which would hide a wrong address
    smem.write(0, memory)
    keep_inside = ~(0x3000 | 0x3F00 << 16 | 0x3F00 << 32)
    bits = [int(word) & keep_inside for word in rng.integers(0, 2**64, 2, np.uint64)]
    trans_a, trans_b = rng.random(2) < 0.5 * (op.format("a").bits == 16)
    a = gather(memory, bits[0], trans_a, 64, op.k, op.format("a").dtype)
    b = gather(memory, bits[1], trans_b, op.n, op.k, op.format("b").dtype).T
    c = random_matrix(seed, (64, op.n), op.format("d"))
    assert_same_bits(run(smem, op, *bits, c, trans_a=trans_a, trans_b=trans_b), hwsim.matmul(a, b, c, unit=op))


@pytest.mark.parametrize("major", ["K", "MN"])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_a_gemm_over_sub_tiles_equals_matmul(swizzle, major, engine):
    a, b, smem = random_matrix(0, (128, 150), "f16"), random_matrix(1, (150, 128), "f16"), SharedMemory()
    a_tile, b_tile = smem.tile(a, "a", swizzle, major), smem.tile(b, "b", swizzle, major)
    wg = Warpgroup(smem, engine=engine)
    acc = wg.accumulator(OP)
    wg.fence_proxy_async()
    wg.fence()
    for k in range(0, 150, OP.k):
        wg.mma(OP, acc, a_tile.descriptor(row=64, k=k), b_tile.descriptor(row=64, k=k))
    wg.commit()
    wg.wait(0)
    expected = hwsim.matmul(a[64:], b[:, 64:])
    assert_same_bits(acc.to_numpy(), expected)
    assert acc.registers[37, :3].tolist() == codes(expected)[[17, 17, 25], [2, 3, 2]].tolist()


def test_scales():
    smem = SharedMemory()
    a, b = tiles(smem)
    assert_same_bits(run(smem, OP, a, b, C * np.nan, scale_d=False), hwsim.matmul(A, B))
    assert_same_bits(run(smem, OP, A, b, C, scale_a=-1), hwsim.matmul(-A, B, C))
    assert_same_bits(run(smem, OP, a, b, C, scale_b=-1), hwsim.matmul(A, -B, C))


def test_registers_pack_from_the_low_bits():
    fragment = Warpgroup(SharedMemory()).fragment(OP, A)
    assert fragment.registers[0, 1] == int(codes(A)[8, 1]) << 16 | int(codes(A)[8, 0])
    assert_same_bits(FragmentedArray.from_registers(fragment.registers, OP.layout("a"), "f16").to_numpy(), A)


@allow_assumptions
@pytest.mark.parametrize("sp_sel", [0, 1])
def test_only_the_selected_lanes_supply_metadata(sp_sel):
    smem, b = SharedMemory(), random_matrix(1, (32, 64), "f16")
    registers = np.where(np.arange(128) % 4 // 2 == sp_sel, 0xDDDDDDDD, 0).astype(np.uint32)
    assert_same_bits(run(smem, SPARSE, *tiles(smem, b=b), sp_meta=registers, sp_sel=sp_sel), hwsim.matmul(A, b[1::2]))


def test_a_contradicted_major_is_obeyed_with_a_warning():
    smem = SharedMemory()
    a, b = tiles(smem, major="MN")
    smem.write(0x1000, bytes(0x2000))  # a K-major read reaches past both tiles
    with pytest.warns(LintWarning, match="its tile is MN-major"):
        d = run(smem, OP, a, b, trans_a=False)
    assert_same_bits(d, run(smem, OP, a.encode(), b))
    assert (d != hwsim.matmul(A, B)).mean() > 0.9


def test_a_tile_swizzled_by_its_own_offsets_is_misread_off_the_repeat():
    smem = SharedMemory()
    a, b = tiles(smem)
    smem.write(0x8080, smem.read(a.start, 8192))
    with pytest.warns(AssumedWarning, match="absolute address"):
        assert (run(smem, OP, a.advance(bytes=0x8080), b) != hwsim.matmul(A, B)).mean() > 0.9
    with pytest.warns(AssumedWarning, match="base offset"):
        assert_same_bits(run(smem, OP, Descriptor(0x8080, 16, 1024, 128, base_offset=1), b), hwsim.matmul(A, B))


def test_wait_covers_all_but_the_newest_groups():
    smem = SharedMemory()
    sources, wg = tiles(smem), Warpgroup(smem)
    acc = wg.accumulator(OP)
    wg.fence_proxy_async()
    wg.fence()
    for count in (2, 1, 0):
        for _ in range(count):
            wg.mma(OP, acc, *sources)
        wg.commit()
    wg.mma(OP, acc, *sources)
    for pending, left in ((3, 4), (2, 2), (1, 1), (0, 1)):
        wg.wait(pending)
        assert wg.in_flight == left


@pytest.mark.parametrize(
    ("op", "change", "error", "message"),
    [
        (OP, {"a": Descriptor(0x3FF00, 16, 1024, 128)}, Fault, "outside the 233472 bytes of shared memory"),
        (OP, {"a": A}, InvalidInput, "smem.tile"),
        (OP, {"a": "text"}, InvalidInput, "not a descriptor"),
        (OP, {"b": FragmentedArray.from_numpy(A, OP.layout("a"))}, IllegalInstruction, "shared memory only"),
        (OP, {"a": FragmentedArray.from_numpy(A, OP.layout("a")), "trans_a": True}, IllegalInstruction, "registers"),
        (OP, {"acc": C}, InvalidInput, "wg.accumulator"),
        (OP, {"op": INT8}, InvalidInput, "of s32"),
        (OP, {"op": "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"}, InvalidInput, "one warp"),
        (OP, {"scale_a": 2}, InvalidInput, "1 or -1"),
        (OP, {"sp_meta": 0}, InvalidInput, "dense"),
        (INT8, {"scale_b": -1}, IllegalInstruction, "cannot negate"),
        (INT8, {"trans_b": True}, IllegalInstruction, "K-major"),
        (SPARSE, {"sp_meta": 0x44444444, "sp_sel": 2}, IllegalInstruction, "0 or 1"),
        (SPARSE, {"sp_meta": 0}, InvalidInput, "undefined"),
        (SPARSE, {"sp_meta": 0x44444444, "b": Descriptor(0, swizzle=32)}, Unsupported, "32B swizzle"),
    ],
)
def test_a_refused_mma_changes_nothing(op, change, error, message):
    smem = SharedMemory()
    (a, b), wg = tiles(smem), Warpgroup(smem)
    acc = wg.accumulator(op)
    wg.fence_proxy_async()
    wg.fence()
    with pytest.raises(error, match=message):
        wg.mma(**{"op": op, "acc": acc, "a": a, "b": b, **change})
    assert (wg.in_flight, acc.registers.any()) == (0, False)


@allow_assumptions
@pytest.mark.parametrize(
    ("tile", "problem"),
    [
        (Tile.from_tiled((2, 2, 16, 64), dtype="f16", operand="b", swizzle=128), "one stride"),
        (Tile.packed((16, 64), "f16", operand="b", swizzle=0), "reach past"),
    ],
)
def test_reading_more_than_a_tiles_descriptor_reaches_is_flagged(tile, problem):
    smem = SharedMemory()
    smem.write(0, bytes(smem.size))
    with pytest.warns(LintWarning, match=problem):
        run(smem, SPARSE, A, tile.descriptor(), 0.5, sp_meta=0x44444444)

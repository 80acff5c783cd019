"""`mma.sp`, in Python and in PTX. The registers are filled here by the PTX manual's formulas and figures."""

import numpy as np
import pytest

import hwsim
from hwsim import IllegalInstruction, InvalidInput
from tests.support import assert_same_bits, codes, random_matrix

pytestmark = pytest.mark.filterwarnings("ignore:The arithmetic of mma.sp:hwsim.AssumedWarning")

# Each with the number of selectors that the manual gives it.
FORMS = {
    "m16n8k16.row.col.f32.f16.f16.f32": 4,
    "m16n8k32.row.col.f16.f16.f16.f16": 2,
    "m16n8k32.row.col.f32.bf16.bf16.f32": 2,
    "m16n8k8.row.col.f32.tf32.tf32.f32": 4,
    "m16n8k16.row.col.f32.tf32.tf32.f32": 2,
    "m16n8k32.row.col.s32.s8.u8.s32": 2,
    "m16n8k64.row.col.satfinite.s32.s8.s8.s32": 1,
    "m16n8k64.row.col.f32.e4m3.e5m2.f32": 1,
    "m16n8k64.row.col.s32.s4.u4.s32": 2,
    "m16n8k128.row.col.s32.u4.s4.s32": 1,
}
F16 = hwsim.instruction("mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sm_80")


def instruction(form):
    return hwsim.instruction(f"mma.sp::ordered_metadata.sync.aligned.{form}", "sm_120")


def problem(op, seed, bits=None):
    """A pruned A, B and C of small integers, and each chunk's two positions."""
    rng, bits = np.random.default_rng(seed), bits or op.format("a").bits
    chunks = op.k // {32: 2, 4: 8}.get(bits, 4)
    positions = np.sort(rng.random((16, chunks, 4)).argsort()[..., :2])
    if bits == 32:
        positions = 2 * rng.integers(2, size=(16, chunks, 1)) + (0, 1)
    kept = (positions[..., None] == np.arange(4)).any(axis=-2).reshape(16, -1)
    kept = kept[:, ::2] if bits == 32 else kept.repeat(2 if bits == 4 else 1, axis=1)
    tiles = rng.integers(1, 4, (16, op.k)) * kept, rng.integers(0, 4, (op.k, 8)), rng.integers(0, 9, (16, 8))
    return *(x.astype(op.format(name).dtype) for name, x in zip("abc", tiles, strict=True)), positions


def metadata(op, positions, selector):
    """Lanes that are not selected get nibbles that are undefined."""
    nibbles, words = positions[..., 0] | positions[..., 1] << 2, np.full(32, 0x55555555, np.uint32)
    givers = nibbles.shape[1] // 4
    for group, giver in np.ndindex(8, givers):
        if op.format("a").bits > 8:
            own = nibbles[[group, group + 8], 4 * giver : 4 * giver + 4].ravel()
        else:
            own = nibbles[group + 8 * (giver % 2), 8 * (giver // 2) :][:8]
        words[4 * group + givers * selector + giver] = sum(int(x) << 4 * i for i, x in enumerate(own))
    return words


def registers(op, a, b, c):
    return [op.to_registers(name, x) for name, x in zip("abc", (op.compress(a)[0], b, c), strict=True)]


def exact(op, a, b, c):
    return (a.astype(float) @ b.astype(float) + c.astype(float)).astype(op.format("d").dtype)


def through_ptx(op, words, selector, metadata_line="", scales=""):
    """`words` are A, B, C and the metadata, each as [thread, register]."""
    table, ends = np.ascontiguousarray(np.hstack(words)), np.cumsum([0, *(x.shape[1] for x in words)])
    a, b, c, e = (", ".join(f"r{i}" for i in range(*ends[n : n + 2])) for n in range(4))
    loads = "".join(f"ld.global.b32 r{i}, [at + {4 * i}];" for i in range(ends[3]))
    stores = "".join(f"st.global.b32 [at + {4 * i}], r{i};" for i in range(*ends[2:4]))
    hwsim.ptx.load(f""".version 8.8\n.target sm_120a\n.address_size 64\n.entry k(.param .u64 table) {{
        .reg .b32 r<16>, t; .reg .b64 at; .reg .pred p; mov.u32 t, %tid.x; ld.param.u64 at, [table];
        mad.wide.u32 at, t, {table.strides[0]}, at; {loads} {metadata_line} ld.global.b32 {e}, [at + {4 * ends[3]}];
        {op} {{{c}}}, {{{a}}}, {{{b}}}, {{{c}}}, {e}, {selector}{scales}; {stores} ret; }}""").launch(
        1, len(table), args=[table]
    )
    return table[:, ends[2] : ends[3]]


@pytest.mark.parametrize(("form", "selectors"), FORMS.items())
def test_every_shape_and_selector_gives_the_dense_product(form, selectors):
    op = instruction(form)
    warps = [problem(op, seed) for seed in range(2)]
    expected = np.stack([op.to_registers("d", exact(op, *warp[:3])) for warp in warps])
    operands = [np.stack(each) for each in zip(*(registers(op, *warp[:3]) for warp in warps), strict=True)]
    for selector in range(selectors):
        words = np.stack([metadata(op, warp[3], selector) for warp in warps])
        assert_same_bits(hwsim.warp.mma(op, *operands, sp_meta=words, sp_sel=selector), expected)
        by_thread = [x.reshape(64, -1) for x in (*operands, words)]
        assert_same_bits(through_ptx(op, by_thread, selector), expected.reshape(64, -1))
        assert (op.metadata_registers(op.compress(warps[0][0])[1]) == words[0])[words[0] != 0x55555555].all()
    if selectors < 4:
        with pytest.raises(IllegalInstruction, match=f"sp_sel={selectors}"):
            hwsim.warp.mma(op, *operands, sp_meta=words, sp_sel=selectors)


def test_every_form_runs_on_tiles():
    for opcode in (x for x in hwsim.isa.opcodes("sm_120", "mma") if ".sp" in x):
        op = hwsim.instruction(opcode, "sm_120")
        a, b, c, _ = problem(op, 0, op.layout("a").bits)
        stored, nibbles = op.compress(a)
        assert_same_bits(op(stored, b, c, meta=nibbles), exact(op, a, b, c))


@pytest.mark.parametrize("scales", ["r14, {0, 0}, r15", "{r14}, {0, 0}, {r15}"], ids=["bare", "in braces"])
def test_block_scales_cover_twice_the_columns(scales):
    op = instruction("m16n8k128.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0")
    a, b, c, positions = problem(op, 0)
    words = [*registers(op, a, b, c), metadata(op, positions, 0)[:, None]]
    d = through_ptx(op, words, 0, "mov.b32 r14, 0x807F; mov.b32 r15, 0x7F7E;", f", {scales}, {{0, 0}}")
    assert_same_bits(op.from_registers("d", d), exact(op, a.astype(float) * np.repeat([0.5, 2], 64), b, c))


def test_the_stored_elements_are_added_by_the_dense_rule(engine):
    a, b, c = (
        random_matrix(i, shape, type)
        for i, (shape, type) in enumerate([((16, 8), "f16"), ((16, 8), "f16"), ((16, 8), "f32")])
    )
    with pytest.warns(hwsim.AssumedWarning, match="mma.sp"):
        d = F16(a, b, c, meta=np.full((16, 4), 0b0111), engine=engine)  # positions 3 and 1
    assert_same_bits(
        d,
        hwsim.matmul(
            a, b[[3, 1, 7, 5, 11, 9, 15, 13]], c, unit="mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", arch="sm_80"
        ),
    )


def test_undefined_metadata():
    op, ones = instruction("m16n8k16.row.col.f32.f16.f16.f32"), np.ones((16, 8), np.float16)
    with pytest.raises(InvalidInput, match="0x7.*increasing order"):
        op(ones, ones, meta=0x77777777)
    with pytest.raises(InvalidInput, match="0x0.*two different positions"):
        F16(ones, ones, meta=0)
    assert not codes(F16(0 * ones, ones, meta=0)).any()  # as a kernel loads them past a matrix's edge
    a, b, c, _ = problem(op, 0)
    with pytest.raises(hwsim.HwsimError, match="(?s)line 7.*0x5"):
        through_ptx(op, [*registers(op, a, b, c), np.full((32, 1), 0x55555555, np.uint32)], 0)


def test_only_the_selected_lanes_need_metadata():
    op = instruction("m16n8k16.row.col.f32.f16.f16.f32")
    a, b, c, positions = problem(op, 0)
    words = [*registers(op, a, b, c), metadata(op, positions, 2)[:, None]]
    d = through_ptx(op, words, 2, "and.b32 t, t, 3; setp.eq.u32 p, t, 2; @p")
    assert_same_bits(op.from_registers("d", d), exact(op, a, b, c))

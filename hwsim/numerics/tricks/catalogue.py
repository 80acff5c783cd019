"""The tricks themselves. The constants and instruction sequences are those of the projects named with each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from hwsim.errors import unknown_name
from hwsim.numerics.tricks.program import Program
from hwsim.numerics.tricks.trick import KnownFailure, Trick

_IN_ORDER, _EVEN_THEN_ODD = tuple(range(8)), (0, 2, 1, 3)
_NIBBLES_INTERLEAVED = (0, 4, 1, 5, 2, 6, 3, 7)


def _trick(
    name: str, users: str, idea: str, steps: str | Iterable[str], order: tuple[int, ...], **details: Any
) -> Trick:
    """The registers named d0, d1, ... are the outputs."""
    program = Program(steps if isinstance(steps, str) else "\n".join(steps))
    outputs = sorted(line.split()[0] for line in str(program).splitlines() if line.startswith("d"))
    return Trick(name, users, idea, program, tuple(outputs), order, **details)


def _either_sign(first: int, last: int, sign_bit: int) -> tuple[range, ...]:
    return range(first, last + 1), range(sign_bit + first, sign_bit + last + 1)


def _f32(first: int, last: int) -> tuple[range, ...]:
    return _either_sign(first, last, 1 << 31)


def _bytes() -> Iterator[Trick]:
    yield _trick(
        "s8_to_bf16",
        "Mosaic GPU",
        "0x43 above a byte is a bf16 whose last exponent bit is the byte's sign. One mask leaves 128 plus the low "
        "seven bits, and the other 128, or 256 for a negative byte. sub.bf16x2 needs sm_90.",
        (
            f"""p{i} = prmt.b32 q, 0x43, {selector}
                low{i} = and.b32 p{i}, 0xFF7FFF7F
                base{i} = and.b32 p{i}, 0xFF80FF80
                d{i} = sub.bf16x2 low{i}, base{i}"""
            for i, selector in enumerate(("0x4140", "0x4342"))
        ),
        _IN_ORDER[:4],
    )
    for suffix, offset in (("", 0), ("_minus_128", 128)):
        yield _trick(
            f"u8_to_f16{suffix}",
            "FasterTransformer, vLLM",
            "0x64 above a byte is the f16 1024 + byte. bf16 has too few fraction bits for this.",
            (
                f"""p{i} = prmt.b32 q, 0x64646464, {selector}
                    d{i} = sub.f16x2 p{i}, 0x{(0x6400 + offset) * 0x10001:X}"""
                for i, selector in enumerate(("0x5250", "0x5351"))
            ),
            _EVEN_THEN_ODD,
            offset=offset,
        )
        floats = (
            f"""p{i} = prmt.b32 q, 0x4B000000, 0x765{i}
                f{i} = sub.f32 p{i}, 0x{0x4B000000 + offset:X}"""
            for i in range(4)
        )
        yield _trick(
            f"u8_to_bf16{suffix}",
            "FasterTransformer, vLLM",
            "Each byte goes into the f32 2^23 + byte. After the subtraction, its upper half is the bf16.",
            [*floats, "d0 = prmt.b32 f0, f2, 0x7632", "d1 = prmt.b32 f1, f3, 0x7632"],
            _EVEN_THEN_ODD,
            offset=offset,
        )
    yield _trick(
        "s8_to_f16",
        "CUTLASS",
        "Each byte is sign-extended to ten bits and XORed into 1536, which gives the f16 1536 + byte.",
        (
            f"""p{i} = prmt.b32 q, q, {selector}
                h{i} = lop3.b32 p{i}, 0x03FF03FF, 0x66006600, 0x6A
                d{i} = sub.f16x2 h{i}, 0x66006600"""
            for i, selector in enumerate(("0x9180", "0xB3A2"))
        ),
        _IN_ORDER[:4],
    )
    yield _trick(
        "s8_to_f32",
        "CUTLASS",
        "Each byte is sign-extended and added, as an integer, to the f32 1.5 * 2^23, whose last place is 1.",
        (
            f"""p{i} = prmt.b32 q, q, 0x{0x8880 + 0x1111 * i:X}
                f{i} = add.s32 p{i}, 0x4B400000
                d{i} = sub.f32 f{i}, 0x4B400000"""
            for i in range(4)
        ),
        _IN_ORDER[:4],
    )


def _nibbles() -> Iterator[Trick]:
    for suffix, offset, users in (("", 0, "AWQ"), ("_minus_8", 8, "Marlin, FasterTransformer")):
        halves = (
            f"""low{i} = lop3.b32 {word}, 0x000F000F, 0x64006400, 0xEA
                d{2 * i} = sub.f16x2 low{i}, 0x{(0x6400 + offset) * 0x10001:X}
                high{i} = lop3.b32 {word}, 0x00F000F0, 0x64006400, 0xEA
                d{2 * i + 1} = fma.rn.f16x2 high{i}, 0x2C002C00, 0x{(0xD400 + 16 * offset) * 0x10001:X}"""
            for i, word in enumerate(("q", "top"))
        )
        yield _trick(
            f"u4_to_f16{suffix}",
            users,
            "A nibble ORed into 1024 gives 1024 + n, or 1024 + 16 n where it lies. Weights are interleaved beforehand.",
            ["top = shr.u32 q, 8", *halves],
            _NIBBLES_INTERLEAVED,
            offset=offset,
        )
        yield _trick(
            f"u4_to_bf16{suffix}",
            "vLLM",
            "A nibble ORed into 128 gives 128 + n. Each needs its own shift, since bit 7 of a bf16 is in the exponent.",
            (
                f"""s{i} = shr.u32 q, {4 * i}
                    h{i} = lop3.b32 s{i}, 0x000F000F, 0x43004300, 0xEA
                    d{i} = sub.bf16x2 h{i}, 0x{(0x4300 + offset) * 0x10001:X}"""
                for i in range(4)
            ),
            _NIBBLES_INTERLEAVED,
            offset=offset,
        )
    pairs = (
        f"""p{i} = prmt.b32 q, odd, 0x{0xF4F0 + 0x101 * i:X}
            h{i} = lop3.b32 p{i}, 0x000F000F, 0x43084308, 0x6A
            d{i} = sub.bf16x2 h{i}, 0x43084308"""
        for i in range(4)
    )
    idea = "XOR with 8 turns two's complement into n + 8, which lands in the bf16 136 + n."
    yield _trick("s4_to_bf16", "CUTLASS, Mosaic GPU", idea, ["odd = shr.u32 q, 4", *pairs], _IN_ORDER)
    yield _trick(
        "s4_to_f16",
        "CUTLASS",
        "Both halves get the same byte. One keeps its low nibble, and the other its high one, scaled by 1/16.",
        (
            f"""p{i} = prmt.b32 q, 0, 0x{0x4040 + 0x101 * i:X}
                h{i} = lop3.b32 p{i}, 0xFFF0FF0F, 0x64806408, 0x6A
                d{i} = fma.rn.f16x2 h{i}, 0x2C003C00, 0xD480E408"""
            for i in range(4)
        ),
        _IN_ORDER,
    )
    yield _trick(
        "s4_to_e4m3",
        "Mosaic GPU",
        "prmt looks up the low three bits in a table of 0..7 and in one of -8..-1, and the sign picks between them.",
        """index = and.b32 q, 0x77777777
           plus = prmt.b32 0x44403800, 0x4E4C4A48, index
           minus = prmt.b32 0xCACCCED0, 0xB8C0C4C8, index
           signs = and.b32 q, 0x88888888
           fours = shr.u32 signs, 1
           pick = or.b32 fours, 0x32103210
           d0 = prmt.b32 plus, minus, pick""",
        _IN_ORDER[:4],
    )


def _shift_then_multiply() -> Iterator[Trick]:
    nan = (KnownFailure(_either_sign(0x7F, 0x7F, 0x80), "NaN becomes 480 of its sign"),)
    specials = (KnownFailure(_either_sign(0x7C, 0x7F, 0x80), "infinity becomes 65536, and NaNs 81920 to 114688"),)
    for name, users, bits, shift, scale, failures in (
        ("e4m3_to_f16", "vLLM", 8, 1, 0x5C00, nan),
        ("e4m3_to_bf16", "vLLM", 8, 4, 0x7B80, nan),
        ("e5m2_to_bf16", "vLLM's scheme", 8, 3, 0x7780, specials),
        ("e2m1_to_f16", "vLLM", 4, 3, 0x7400, ()),
        ("e2m1_to_bf16", "vLLM's scheme", 4, 6, 0x7E80, ()),
    ):
        count, mask = 16 // bits, 0x8000 - (0x10000 >> bits)
        yield _trick(
            name,
            users,
            "The top element of each half moves into the wider format's fields, and a multiply corrects the bias. "
            "That multiply must keep subnormal inputs.",
            (
                f"""s{i} = shl.b32 q, {bits * i}
                    size{i} = and.b32 s{i}, 0x{mask * 0x10001:X}
                    moved{i} = shr.u32 size{i}, {shift}
                    h{i} = lop3.b32 s{i}, 0x80008000, moved{i}, 0xEA
                    d{i} = mul.{name.split("_")[2]}x2 h{i}, 0x{scale * 0x10001:X}"""
                for i in range(count)
            ),
            tuple(element for i in reversed(range(count)) for element in (i, count + i)),
            failures=failures,
        )


def _small_floats() -> Iterator[Trick]:
    idea = "An e5m2 is the upper byte of an f16. Unlike cvt, this keeps a NaN's payload."
    yield _trick(
        "e5m2_to_f16", "widely used", idea, "d0 = prmt.b32 0, q, 0x5140\nd1 = prmt.b32 0, q, 0x7362", _IN_ORDER[:4]
    )

    gather = """h0 = and.b32 q, 0x81C081C0
                s1 = shl.b32 q, 3
                h1 = and.b32 s1, 0x81C081C0
                s2 = shl.b32 q, 6
                h2 = and.b32 s2, 0x81C081C0
                s3 = shl.b32 q, 1
                sign = and.b32 s3, 0x80008000
                e3 = shr.u32 q, 3
                upper = lop3.b32 e3, 0x01800180, sign, 0xEA
                m3 = shr.u32 q, 7
                h3 = lop3.b32 m3, 0x00400040, upper, 0xEA"""
    fields = (15, 8, 7, 6), (12, 5, 4, 3), (9, 2, 1, 0), (14, 11, 10, 13)
    for suffix, multiply, failures in (
        ("", "mul.bf16x2 h{0}, 0x7E807E80", ()),
        ("_sm80", "fma.rn.bf16x2 h{0}, 0x7E807E80, 0", (KnownFailure((range(8, 9),), "-0 becomes +0"),)),
    ):
        yield _trick(
            f"e2m1_to_bf16_preshuffled{suffix}",
            "Triton's Hopper MXFP4 layout",
            "The bits are rearranged in advance (see element_bits), so that a shift and a mask place each pair.",
            [gather, *(f"d{i} = {multiply.format(i)}" for i in range(4))],
            _IN_ORDER,
            failures=failures,
            element_bits=tuple(tuple(bit + half for bit in field) for field in fields for half in (0, 16)),
        )

    indices = """index = and.b32 q, 0x77777777
                 top = and.b32 q, 0x88888888
                 negative = shr.u32 top, 3
                 signs = prmt.b32 0x8000, 0, negative"""
    bf16 = """low = prmt.b32 0xC0800000, 0xC0804000, index
              size = prmt.b32 0x3F3F3F00, 0x40404040, index
              high = or.b32 size, signs
              d0 = prmt.b32 low, high, 0x5140
              d1 = prmt.b32 low, high, 0x7362"""
    f16 = """size = prmt.b32 0x3C383000, 0x4C484440, index
             bytes = or.b32 size, signs
             upper = shr.u32 bytes, 16
             pair0 = cvt.u16.u32 bytes
             pair1 = cvt.u16.u32 upper
             d0 = cvt.rn.f16x2.e4m3x2 pair0
             d1 = cvt.rn.f16x2.e4m3x2 pair1"""
    for target, steps, looked_up in (
        ("bf16", bf16, "both bytes of the result"),
        ("f16", f16, "an e4m3, which cvt widens"),
    ):
        idea = f"prmt serves as a table of eight entries, and gives {looked_up}."
        yield _trick(f"e2m1_to_{target}_lookup", "Triton", idea, [indices, steps], _IN_ORDER[:4])

    yield _trick(
        "ue8m0_to_f32",
        "MX block scales",
        "The code is an f32's exponent field.",
        "code = and.b32 q, 0xFF\nd0 = shl.b32 code, 23",
        (0,),
        failures=(
            KnownFailure((range(1),), "2^-127 becomes 0"),
            KnownFailure((range(0xFF, 0x100),), "NaN becomes infinity"),
        ),
    )


def _narrowing() -> Iterator[Trick]:
    def becomes_infinity(last: int) -> KnownFailure:
        return KnownFailure(_f32(0x7F800001, last), "NaN becomes infinity")

    def wraps(first: int) -> KnownFailure:
        return KnownFailure(_f32(first, 0x7FFFFFFF), "NaN wraps round to a zero of the other sign")

    nearest = """upper = shr.u32 q, 16
                 odd = and.b32 upper, 1
                 bias = add.u32 odd, 0x7FFF
                 sum = add.u32 q, bias"""
    yield _trick(
        "f32_to_bf16_rn",
        "widely used",
        "Adding 0x7FFF and the last kept bit carries just when nearest-even rounds up. The GPU's own NaN becomes -0.",
        [nearest, "d0 = shr.u32 sum, 16"],
        (0,),
        failures=(becomes_infinity(0x7F808000), wraps(0x7FFF8000)),
    )
    guard = "rounded = shr.u32 sum, 16\nnan = setp.nan.f32 q, q\nd0 = selp.b32 0x7FC0, rounded, nan"
    idea = "The same after a test for NaN, which gives 0x7FC0 where the GPU gives 0x7FFF."
    yield _trick("f32_to_bf16_rn_guarded", "PyTorch's CPU code", idea, [nearest, guard], (0,))

    idea, truncation = (
        "A bf16 is the upper half of an f32.",
        {"rounding": "rz", "failures": (becomes_infinity(0x7F80FFFF),)},
    )
    yield _trick("f32_to_bf16_rz", "widely used", idea, "d0 = shr.u32 q, 16", (0,), **truncation)
    pair = "d0 = prmt.b32 low, high, 0x7632"
    yield _trick("f32_to_bf16_rz_pair", "widely used", idea, pair, (0, 1), inputs=("low", "high"), **truncation)
    yield _trick(
        "f32_to_bf16_stochastic",
        "widely used",
        "With noise uniform on 0..65535, a dropped part d rounds up d times in 65536. NaNs fail for some noise.",
        "low = and.b32 noise, 0xFFFF\nsum = add.u32 q, low\nd0 = shr.u32 sum, 16",
        (0,),
        inputs=("q", "noise"),
        rounding="rs",
        failures=tuple(each._replace(always=False) for each in (becomes_infinity(0x7F80FFFF), wraps(0x7FFF0001))),
    )
    yield _trick(
        "f32_to_tf32_half_ulp",
        "CUTLASS",
        "Finite values get half a last place added. The low 13 bits stay dirty, since the tensor core ignores them.",
        "finite = testp.finite.f32 q\nsum = add.u32 q, 0x1000\nd0 = selp.b32 sum, q, finite",
        (0,),
        rounding="rna",
    )
    failures = (becomes_infinity(0x7F801FFF),)
    yield _trick(
        "f32_to_tf32_rz", "CUTLASS", "A mask.", "d0 = and.b32 q, 0xFFFFE000", (0,), rounding="rz", failures=failures
    )

    idea, up_to_2_22 = "Adding 1.5 * 2^23 leaves the nearest integer in the low bits.", _f32(0, 0x4A800000)
    shifted = "sum = add.f32 q, 0x4B400000"
    yield _trick("f32_to_s32", "CUTLASS", idea, [shifted, "d0 = sub.s32 sum, 0x4B400000"], (0,), domain=up_to_2_22)
    beyond = range(0x42FF0000, 0x4A800001), range(0xC3008001, 0xCA800001)
    failures = (KnownFailure(beyond, "it wraps where cvt would clamp", always=False),)
    yield _trick(
        "f32_to_s8", "CUTLASS", idea, [shifted, "d0 = and.b32 sum, 0xFF"], (0,), domain=up_to_2_22, failures=failures
    )


CATALOGUE: Mapping[str, Trick] = MappingProxyType(
    {
        trick.name: trick
        for group in (_bytes, _nibbles, _shift_then_multiply, _small_floats, _narrowing)
        for trick in group()
    }
)


def get(name: str) -> Trick:
    """The trick of this name, such as "s8_to_bf16"."""
    if trick := CATALOGUE.get(str(name).strip().lower().replace("-", "_")):
        return trick
    raise unknown_name("trick", name, CATALOGUE)

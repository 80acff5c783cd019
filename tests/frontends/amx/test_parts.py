"""The decoder, the patches and CPUID, which between them differ from host to host."""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import pytest

from hwsim.frontends.amx import cpuid
from hwsim.frontends.amx.cpuid import Host, Leaf, with_amx
from hwsim.frontends.amx.decoding import Kind, decode
from hwsim.frontends.amx.linux.memory import Mapping, ThreadMemory
from hwsim.frontends.amx.linux.ptrace import Registers
from hwsim.frontends.amx.patching import Patcher, unpatched
from hwsim.isa.intel import AMX_FP16, GENERATIONS

SAPPHIRE_RAPIDS = frozenset(GENERATIONS["sapphirerapids"])
AVX2_STATE, AVX512_STATE, AMX_STATE = 0x7, 0xE7, 0x600E7
REGISTERS = Registers(rip=0x1000, rsp=0x7000, rax=2**64 - 16, r12=0x100, r13=0x1_0000_0020, fs_base=0x50000)


def assembled(bench, lines):
    """By GNU as, which shares nothing with the decoder."""
    (bench.folder / "one.s").write_text(f".intel_syntax noprefix\n{lines}\n")
    subprocess.run("as one.s -o one.o && objcopy -O binary -j .text one.o", shell=True, cwd=bench.folder, check=True)
    return (bench.folder / "one.o").read_bytes()


@pytest.mark.parametrize(
    ("text", "tiles", "start", "stride"),
    [
        ("tileloadd tmm7, [rsp+r12*8-4]", (7,), 0x7000 - 4, 0x800),
        ("tileloaddt1 tmm1, [r12+rax+0x12345]", (1,), 0x12445, -16),
        ("tilestored [r13], tmm2", (2,), 0x1_0000_0020, 0),
        ("tilestored fs:[r13d+eax*2], tmm2", (2,), 0x50020, -32),
        ("tileloadd tmm0, [r12*4+64]", (0,), 64, 0x400),
        ("ldtilecfg [rip+7]", (), 0x1000 + 9 + 7, 0),
    ],
)
def test_an_address(bench, text, tiles, start, stride):
    code = assembled(bench, text)
    instruction = decode(code + b"\x90")
    assert (instruction.mnemonic, instruction.tiles, instruction.length) == (text.split()[0], tiles, len(code))
    assert instruction.address.start_and_stride(REGISTERS) == (start, stride)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("c4e2735ec1", Kind.TILE),  # one tile twice, which the model refuses
        ("c4e27b4b07", Kind.MISENCODED),  # no SIB byte
        ("66c4e27b49c0", Kind.MISENCODED),  # a prefix before VEX
        ("c4e27349c0", Kind.MISENCODED),  # vvvv is not 1111
        ("c4e2335ec2", Kind.MISENCODED),  # tmm9
        ("c4e26948c1", Kind.UNMODELLED),  # tmmultf32ps
        ("c4e27b4a0437", Kind.UNMODELLED),  # tileloaddrs
        ("62f26e484ac8", Kind.UNMODELLED),  # tcvtrowd2ps
        ("62f17c481007", Kind.VECTOR),
        ("0fa2", Kind.CPUID),
        ("0f0b", Kind.OTHER),
        ("c4e27b4b04", Kind.OTHER),  # cut short
        ("", Kind.OTHER),
    ],
)
def test_what_bytes_are(code, kind):
    assert decode(bytes.fromhex(code)).kind is kind


def test_patches_make_just_the_configuring_instructions_trap(bench, monkeypatch):
    sites = ["ldtilecfg [r9+r10]", "sttilecfg fs:[eax]", "tilerelease"]
    others = assembled(bench, "mov dword ptr [rax], 0x4978e2c4\n.byte 0x00, 0xc0\ntilezero tmm0")
    pieces = [assembled(bench, site) for site in sites]
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    page[:] = (others + b"".join(pieces)).rjust(mmap.PAGESIZE, b"\x90")

    only_this_page = [Mapping(range(address, address + len(page)), "rwxp", 0, "")]
    monkeypatch.setattr(ThreadMemory, "mappings", lambda _: only_this_page)
    Patcher().patch_new_code(ThreadMemory(os.getpid()))
    page.seek(page.find(others))
    assert page.read(len(others)) == others
    for piece in pieces:
        patched = page.read(len(piece))
        assert decode(patched).kind is not Kind.TILE
        assert unpatched(patched) == piece


def test_cpuid_is_that_of_a_xeon():
    """The figures are from Intel's manual."""
    assert with_amx(Leaf(0x10, 1, 2, 3), 0, 0, "sapphirerapids") == (0x1E, 1, 2, 3)
    assert with_amx(Leaf(0, 1, 2, 3), 7, 0, "sapphirerapids") == (1, 1, 2, 3 | 1 << 22 | 1 << 24 | 1 << 25)
    assert with_amx(Leaf(), 7, 1, "graniterapids") == (1 << 21, 0, 0, 0)
    assert with_amx(Leaf(), 7, 1, "graniterapids-d") == (1 << 21, 0, 0, 1 << 8)
    assert with_amx(Leaf(1 << 21 | 32, 0, 0, 1 << 8), 7, 1, "sapphirerapids") == (32, 0, 0, 0)
    assert with_amx(Leaf(), 0x1D, 0, "sapphirerapids") == (1, 0, 0, 0)
    assert with_amx(Leaf(), 0x1D, 1, "sapphirerapids") == (0x04002000, 0x00080040, 0x10, 0)
    assert with_amx(Leaf(), 0x1E, 0, "sapphirerapids") == (0, 0x4010, 0, 0)


def test_the_host_is_what_linux_says(host):
    described = Path("/proc/cpuinfo").read_text().split()
    vendor = cpuid.answer(0, 0, "sapphirerapids", os.getpid())
    assert b"".join(word.to_bytes(4, "little") for word in (vendor.ebx, vendor.edx, vendor.ecx)).decode() in described
    assert (host.has_amx, host.traps_cpuid) == ("amx_tile" in described, "cpuid_fault" in described)


@pytest.mark.hardware
@pytest.mark.parametrize(("generation", "expected"), [("sapphirerapids", "1 0 0"), ("graniterapids-d", "1 1 1")])
def test_a_program_finds_the_generation_in_cpuid(bench, host, generation, expected):
    if not host.traps_cpuid:
        pytest.skip("this host cannot trap CPUID")
    program = bench.build(Path(__file__).with_name("programs") / "features.c")
    done = bench.run("--generation", generation, "sh", "-c", f"{program}; {program}")
    assert (done.status, done.out.decode().splitlines()) == (0, [expected] * 2)


@pytest.mark.parametrize(
    ("machine", "generation", "ran", "named"),
    [
        (Host(frozenset(), AVX2_STATE, False), "sapphirerapids", [], "No tile|CPUID|XGETBV|no AVX-512|HL_TARGET"),
        (Host(frozenset(), AVX512_STATE, True), "sapphirerapids", [], "No tile|XGETBV|HL_TARGET"),
        (Host(frozenset(), AVX2_STATE, False), "sapphirerapids", ["tilezero"], ""),
        (Host(SAPPHIRE_RAPIDS, AMX_STATE, False), "sapphirerapids", [], "No tile"),
        (Host(SAPPHIRE_RAPIDS, AMX_STATE, False), "graniterapids", ["tdpbf16ps"], AMX_FP16.name),
        (Host(SAPPHIRE_RAPIDS, AMX_STATE, False), "graniterapids", ["tdpfp16ps"], ""),
        (Host(SAPPHIRE_RAPIDS, AMX_STATE, True), "graniterapids", ["tdpbf16ps"], ""),
    ],
)
def test_the_host_is_blamed_only_where_it_is_in_the_way(machine, generation, ran, named):
    for sentence, words in zip(machine.obstacles(generation, ran), filter(None, named.split("|")), strict=True):
        assert words in sentence

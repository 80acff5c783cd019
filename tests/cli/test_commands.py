import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import hwsim
from hwsim.cli import application
from hwsim.cli.arrays import read_array
from tests.support import REPOSITORY, assert_same_bits, cli, codes, random_matrix, run_python

KERNELS = REPOSITORY / "conformance/kernels"
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = random_matrix(0, (32, 32), "bf16"), random_matrix(1, (32, 32), "bf16")
    for name, array in {"a": a, "b": b, "d": hwsim.matmul(a, b)}.items():
        np.save(name, array)
    return a, b


def command_paths(command=None, path=()):
    yield path
    for name, each in getattr(command or typer.main.get_command(application()), "commands", {}).items():
        yield from command_paths(each, (*path, name))


# The example of exec needs nvcc and a process of its own, and is run in tests/frontends/cuda.
# That of fuzz needs Triton, and is run in tests/fuzz.
@pytest.mark.parametrize("path", [path for path in command_paths() if path not in [("exec",), ("fuzz",)]], ids=" ".join)
def test_each_help_has_an_example_that_works_and_gives_json(path):
    Path("conformance").symlink_to(REPOSITORY / "conformance")
    cli("conform", "record", "--out", "trial.zip", "--only", "shfl.up", "--simulate", "H100")
    example = shlex.split(re.search(r"Example:\n\s+hwsim (.*)", cli(*path, "--help"))[1])
    assert example[: len(path)] == list(path)
    assert "\x1b" not in cli(*example)
    assert json.loads(cli(*example, "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "text",
    [
        "0xC000_0008_0008_0000ULL",
        "c000000800080000",
        "0XC000000800080000",
        "-4611685984067125248",
        "or.b64 %rd4, %rd16, -4611685984067125248;",
    ],
)
def test_a_descriptor_as_people_paste_it(text):
    assert json.loads(cli("desc", "explain", text, "--json"))["descriptor"] == "0xc000000800080000"


def test_tcgen05_descriptors_decode():
    output = cli("desc", "explain", hex(1 << 61 | 1 << 46 | 64 << 32))
    assert "128B swizzle of 32-byte chunks" in output
    assert "unassigned" not in output


def test_a_negative_answer_is_printed():
    reuse = "layout", "wgmma.m64n32k16.f32.f16.f16", "--reuse-as", "wgmma.m64n8k32.f32.e4m3.e4m3"
    assert "Thread 0 holds (0,0) (0,1) (8,0) (8,1) (0,8) (0,9)" in cli(*reuse, status=1)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("convert 3F800000 40490000 1f 0f40000000 --to bf16", "0x4049 (3.140625)"),
        ("dot 3f80,4000 3f80,3f80 --dtype bf16", "result        3 "),
        ("dot 1 -0x1.cp3 --dtype tf32 --arch all", "-14.0"),
        ("swizzle 'Sw<3,4,3> o smem_ptr[16b]'", "128B swizzle"),
        ("desc encode --swizzle CU_TENSOR_MAP_SWIZZLE_64B", "0x8000000000000000"),
        ("desc lint 0x4000004000010040 --op wgmma.m64n64k16.f32.f16.f16", "No finding"),
    ],
)
def test_numbers_and_names_as_people_paste_them(line, shown):
    assert shown in cli(*shlex.split(line))


def test_any_of_cutes_swizzles_can_be_asked_about():
    rows = "banks", "lane*256", "--width", 16
    assert "8-way" in (plain := cli(*rows, status=1))
    assert "use Swizzle<3,4,4> on bytes" in plain
    for swizzle in (
        ["Swizzle<3,4,4>"],
        ["Swizzle<3,3,4>", "--dtype", "f16"],
        ["cute::Swizzle<3, 2, 4>{}", "--dtype", "f32"],
    ):
        assert "No bank conflict" in cli(*rows, "--swizzle", *swizzle)
    assert "in place of this swizzle, use Swizzle<3,4,4>" in cli(*rows, "--swizzle", 128, status=1)
    assert "pass their dtype" in cli(*rows, "--swizzle", "Swizzle<3,3,4>", status=2)
    assert "must not overlap" in cli(*rows, "--swizzle", "Swizzle<3,4,2>", status=2)
    assert "bits 8-10 flip bits 4-6" in cli("swizzle", "Swizzle<3,3,4>", "--dtype", "bf16")


def test_a_whole_ptx_line():
    places = json.loads(
        cli("layout", f"@%p1 {MMA.upper()} {{%f1, %f2}}, {{%r1}};", "A", "--element", "(9, 3)", "--json")
    )["places"]
    assert [(x["thread"], x["register"], x["bits"]) for x in places] == [(5, 1, "31:16")]


@pytest.mark.parametrize("type", ["bf16", "e4m3", "e5m2"])
def test_arrays_as_people_save_them(type):
    a, b = random_matrix(0, (8, 32), type), random_matrix(1, (32, 8), type)
    size = a.itemsize
    for save in (
        lambda x: x,
        codes,
        np.asfortranarray,
        lambda x: x.view(f"i{size}"),
        lambda x: codes(x).astype(f">u{size}"),
    ):
        np.save("x", save(a))
        np.savez_compressed("both", A=save(a), B=save(b))
        for inputs in (["both.npz"], ["x.npy", "both.npz:B"]):
            cli("matmul", *inputs, "--dtype", type, "-o", "out.npy")
            assert_same_bits(np.load("out.npy"), hwsim.matmul(a, b))


def test_run_writes_only_after_a_clean_run():
    a, b = random_matrix(0, (128, 128), "bf16"), random_matrix(1, (32, 128), "bf16")
    np.savez("in", a=a, b=b)
    text = (KERNELS / "specialised_gemm.ptx").read_text()
    arguments = ["in.npz:a,box=128x64,swizzle=128", "in.npz:b,box=32x64,swizzle=128", "d=zeros:f32:128x32", 32, 128]
    arguments += ["--block", 384, "--shared", 41984, "--out", "out.npy"]
    Path("k.ptx").write_text(text.replace("wgmma.fence.sync.aligned;", ""))
    assert (
        json.loads(cli("run", "k.ptx", *arguments, "--json", status=1))["findings"][0]["code"] == "missing-wgmma-fence"
    )
    assert "missing-wgmma-fence" in cli("run", "k.ptx", *arguments, "--checks", "warn", status=1)
    assert not Path("out.npy").exists()
    cli("run", KERNELS / "specialised_gemm.ptx", *arguments)
    assert_same_bits(read_array("out.npy"), hwsim.matmul(a, b.T))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("desc explain 0xZZ", "not a descriptor"),
        ("desc encode --sbo 8", "multiple of 16"),
        ("desc solve '__import__(1)'", "Cannot work out"),
        (f"layout {MMA} --element 16,0", "from 0 to 15"),
        ("layout mma.m16n8k17.row.col.f32.f16.f16.f32", "nearest legal"),
        ("swizzle 48", "cannot be"),
        ("banks 1 2 3", "multiple of 4"),
        ("convert 3e800000 --to bf16", "could be bits or a number"),
        ("desc compare 0x4000404000010040 0x6000404000010040", "swizzle mode 3"),
        ("matmul fp8.npy fp8.npy -o out.npy", "does not say what type"),
        ("matmul none.npz -o out.npy", "Cannot read none.npz"),
        ("matmul a.npy b.npy --dtype bf16 -o out.csv", ".npy or .npz"),
        (f"matmul a.npy b.npy --dtype bf16 -o {'x' * 300}", "Cannot write"),
        ("dot 0.1 1", "cannot hold exactly"),
        ("dot 1e999 1", "cannot hold exactly"),
        ("dot 2^-2000 1", "cannot hold exactly"),
        ("convert 0x1FFFF --from f16 --to f32", "wider than"),
        ("matmul a.npy b.npy -o out.npy", "--dtype"),
        ("matmul a.npy b.npy --dtype bf16 -o a.npy", "would be lost"),
        ("matmul a.npy cut.npy --dtype bf16 -o out.npy", "truncated"),
        ("matmul a.npy objects.npy --dtype bf16 -o out.npy", "Python objects"),
        ("matmul a.npy b.npy --dtype bf16 -o no/such/out.npy", "Cannot write"),
        ("run none.ptx", "Cannot read"),
        ("amx config 01ff", "exactly 64"),
        ("ir check '(Ramp' '(Ramp'", "line 1"),
    ],
)
def test_bad_input_gets_one_message(line, message):
    Path("cut.npy").write_bytes(Path("b.npy").read_bytes()[:-1])
    np.save("fp8", random_matrix(0, (32, 32), "e4m3"))
    np.save("objects", np.array([None]))
    output = cli(*shlex.split(line), status=2)
    assert message in output
    assert output.count("\n") == 1


def test_address_queries_never_import_ml_dtypes_and_a_terminal_gets_colour():
    program = f"""if True:
        import contextlib, sys
        from hwsim.cli import main
        sys.stdout.isatty = lambda: True
        for line in ("desc lint 0x4000004000010000 --dtype bf16", "layout {MMA}", "swizzle --dtype e4m3"):
            with contextlib.suppress(SystemExit):
                main(line.split())
        print("ml_dtypes" in sys.modules)"""
    output = run_python(program, env={"TERM": "xterm"})
    assert "\x1b[1;36m" in output
    assert output.endswith("False")

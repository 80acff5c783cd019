"""Whole programs under `hwsim exec --arch amx`. Many share one run, since hwsim takes a moment to start."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hwsim
from docs.entries import HAZARDS
from tests.support import REPOSITORY, cli

PROGRAMS = Path(__file__).with_name("programs")
ILL, SEGV, BUS = (128 + number for number in (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS))

# The status that a shell gives on a Xeon, the fault's kind, and words that its message must have.
FAULTS = {
    "unconfigured": (ILL, "invalid-opcode", "no configuration since the program's start"),
    "released": (ILL, "invalid-opcode", r"since tilerelease at mistaken.c:\d+"),
    "shapes": (ILL, "invalid-opcode", "tmm0, tmm1, tmm2.*B has 8 rows. Give.*ldtilecfg at.*tmm2: 8 rows x 64 bytes"),
    "no_shapes": (ILL, "invalid-opcode", "tmm0 has no shape.*GCC 12"),
    "too_many_rows": (SEGV, "general-protection", "at most 16 x 64.*tmm0: 17 rows x 64 bytes"),
    "null_configuration": (SEGV, "out-of-bounds", "0x0 is not mapped"),
    "stride_too_long": (SEGV, "out-of-bounds", r"row 8 .* is not mapped.*ldtilecfg at tiles.h:\d+"),
    "read_only": (SEGV, "out-of-bounds", "row 0 .* may not be written"),
    "past_the_file": (BUS, "out-of-bounds", "past the end of /memfd:empty"),
    "fault_with_signals_blocked": (SEGV, "out-of-bounds", "no valid address"),
    "ninth_tile": (ILL, "invalid-opcode", "c4 62 7b 49 c0.*above tmm7"),
    "f16": (ILL, "invalid-opcode", r"sapphirerapids does not have it.*to graniterapids\."),
    "complex": (ILL, "invalid-opcode", "to graniterapids-d"),
    "crash_handler": (3, "invalid-opcode", "not configured"),
    "in_a_handler": (ILL, "invalid-opcode", "since the start of a signal's handler"),
    "in_a_child": (0, "invalid-opcode", "not configured"),
}
WARNINGS = {
    "no_permission": ("tile-permission", "has not asked Linux"),
    "reconfigured": ("zeroed-tile", r"reads tmm1, whose contents ldtilecfg at tiles.h:\d+ has zeroed"),
    "probe": ("fault", "not configured"),
}
SOUND = re.findall(r"^CASE\((\w+)\)", (PROGRAMS / "sound.c").read_text(), re.MULTILINE)


def each_case(program, names):
    return "sh", "-c", f"for name in {' '.join(names)}; do {program} $name; echo $name $?; done"


def statuses(out):
    return {name: int(status) for name, status in map(str.split, out.decode().splitlines())}


def blamed_for(name, findings):
    """The one finding on the line that has this name in a comment."""
    lines = (PROGRAMS / "mistaken.c").read_text().splitlines()
    (line,) = (number for number, text in enumerate(lines, 1) if text.endswith(f"/* {name} */"))
    frame = {"file": str(PROGRAMS / "mistaken.c"), "line": line}
    (finding,) = (each for each in findings if each["accesses"][0]["frames"][0] == frame)
    return finding


@pytest.fixture(scope="module")
def faulted(bench, mistaken):
    return bench.run(*each_case(mistaken, FAULTS))


@pytest.fixture(scope="module")
def warned(bench, mistaken):
    return bench.run(*each_case(mistaken, [*WARNINGS, "data_from_before_a_fork"]))


def test_sound_programs_pass_with_nothing_to_report(bench, sound):
    done = bench.run(*each_case(sound, SOUND))
    assert statuses(done.out) == dict.fromkeys(SOUND, 0), done.err
    assert (done.status, done.err) == (0, "")


@pytest.mark.long
def test_busy_threads_starve_no_other_on_one_core(bench, sound):
    one_core = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    assert bench.run(sound, "exit_while_threads_multiply", preexec_fn=one_core).status == 0


@pytest.mark.hardware
def test_a_real_unit_agrees_with_what_these_tests_expect(real_amx, sound, mistaken):
    faults = {name: status for name, (status, *_) in FAULTS.items() if name not in ("f16", "complex")}
    passing = dict.fromkeys(("reconfigured", "data_from_before_a_fork", "probe"), 0)
    unasked = dict.fromkeys(("no_permission", "permission_before_exec"), ILL)
    for program, expected in ((sound, dict.fromkeys(SOUND, 0)), (mistaken, faults | passing | unasked)):
        assert statuses(subprocess.run(each_case(program, expected), capture_output=True).stdout) == expected


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_its_signal_its_line_and_its_cause(faulted, name):
    status, kind, words = FAULTS[name]
    finding = blamed_for(name, faulted.report["findings"])
    assert (faulted.status, statuses(faulted.out)[name], finding["kind"]) == (1, status, kind)
    assert re.search(words, finding["message"], re.DOTALL), finding["message"]
    assert all(line in faulted.err for line in finding["message"].splitlines())


@pytest.mark.parametrize("name", WARNINGS)
def test_what_a_program_survives_is_a_warning(warned, name):
    code, words = WARNINGS[name]
    finding = blamed_for(name, warned.report["warnings"])
    assert (warned.status, statuses(warned.out)[name], finding["code"]) == (0, 0, code)
    assert re.search(words, finding["message"]), finding["message"]


def test_a_child_has_none_of_its_parents_data(warned):
    assert statuses(warned.out)["data_from_before_a_fork"] == 0
    assert re.search(r"at tiles.h:\d+ reads tmm1, whose contents a fork or a new thread has zeroed", warned.err)


def test_strict_checks_fail_on_warnings_that_are_not_accepted(bench, mistaken, tmp_path):
    (tmp_path / "hwsim.toml").write_text('checks = "strict"\n[[accept]]\ncode = "zeroed-tile"\nat = "mistaken.c"')
    done = bench.run(*each_case(mistaken, ["permission_before_exec", "reconfigured", "probe"]), cwd=tmp_path)
    codes = {kind: [each["code"] for each in done.report[kind]] for kind in ("findings", "accepted", "warnings")}
    assert (done.status, codes) == (
        1,
        {"findings": ["tile-permission", "fault"], "accepted": ["zeroed-tile"], "warnings": []},
    )


def test_a_newer_generation_has_more_multiplies_and_what_none_has_is_refused(bench, mistaken):
    done = bench.run("--generation", "Granite Rapids-D", *each_case(mistaken, ["f16", "complex", "fp8", "avx512"]))
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    assert statuses(done.out) == {"f16": 0, "complex": 0, "fp8": ILL, "avx512": 0 if has_avx512 else ILL}
    needed = [re.search("needs ([^,]+)", each["message"])[1] for each in done.report["refusals"]]
    assert (done.status, needed) == (2, ["AMX-FP8"] if has_avx512 else ["AMX-FP8", "AVX512F"])
    assert done.report["instructions"] == {"ldtilecfg": 3, "tdpfp16ps": 1, "tcmmrlfp16ps": 1}


def test_a_static_program_is_counted_and_captured(bench, tmp_path):
    static = bench.build(PROGRAMS / "sound.c", "-static", name="static")
    (tmp_path / "00041-tdpbuud.npz").touch()
    process = bench.start("--capture", tmp_path, "--junit", "j.xml", "--html", "r.html", static, "product")
    lines = [line.removeprefix("=========").strip() for line in process.communicate()[1].decode().splitlines()]
    ran = "ldtilecfg tilezero tileloadd tileloaddt1 tdpbssd tilestored tilerelease sttilecfg"
    headline = "hwsim on amx (sapphirerapids): 8 tile instructions, 0 errors"
    assert (process.returncode, lines) == (0, [*(f"1 {name}" for name in ran.split()), headline])
    assert headline in (bench.folder / "r.html").read_text()
    assert ElementTree.parse(bench.folder / "j.xml").find(".//property[@name='hwsim.tdpbssd']").get("value") == "1"

    file = tmp_path / "00042-tdpbssd.npz"
    a, b, c, d = (np.load(file)[name] for name in "abcd")
    assert a.tolist() == (37 * np.arange(1024) + 1).astype(np.int8).reshape(16, 64).tolist()
    assert (d == c + a.astype(int) @ b).all()
    assert hwsim.explain(a[3], b[:, 5], c[3, 5], arch="amx").result == d[3, 5]
    assert "correct" in cli("diagnose", file, "--arch", "amx", "--json")


def test_a_program_with_no_tile_instruction_keeps_its_status_and_is_told_of(bench):
    done = bench.run("sh", "-c", "(sleep 0.1; echo later) & yes | head -1; exit 7")
    assert (done.status, done.out, done.report["instructions"]) == (7, b"y\nlater\n", {})
    assert "No tile instruction ran" in done.err
    assert "Broken pipe" not in done.err


@pytest.mark.long
def test_a_signal_that_is_not_from_a_tile_is_the_programs_own(bench):
    done = bench.run("sh", "-c", "kill -ILL $$")
    assert (done.status, done.report["findings"]) == (ILL, [])
    assert "A signal ended it: Illegal instruction" in done.err


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGTERM, 128 + signal.SIGTERM), pytest.param(signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.long)],
)
def test_ending_hwsim_ends_the_program(bench, number, status):
    process = bench.start("sh", "-c", "sleep 1000 & echo started; wait")
    assert process.stdout.readline() == b"started\n"
    process.send_signal(number)
    process.communicate()  # the pipes close only when sleep has ended too
    assert process.returncode == status


@pytest.mark.long
def test_a_program_that_ignores_the_interruption_is_killed(bench):
    process = bench.start("sh", "-c", "trap '' TERM; echo started; sleep 1000")
    assert process.stdout.readline() == b"started\n"
    process.terminate()
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.long
@pytest.mark.parametrize(
    "flags", ["-gdwarf-4 -no-pie", "-g -O2 -gz", "-g -gsplit-dwarf", "-g -fsanitize=address", "-s"]
)
def test_a_fault_is_found_however_the_program_was_built(bench, flags):
    done = bench.run(
        *each_case(bench.build(PROGRAMS / "mistaken.c", *flags.split(), name="other"), ["probe", "shapes"])
    )
    assert statuses(done.out) == {"probe": 0, "shapes": ILL}
    if flags == "-s":
        address = re.search(r"tdpbssd tmm0, tmm1, tmm2 at other\+0x(\w+)", done.err)[1]
        listing = subprocess.check_output(["objdump", "-d", "other"], cwd=bench.folder, text=True)
        assert re.search(rf"\b{address}:.*tdpbssd", listing)
    else:
        assert blamed_for("shapes", done.report["findings"])["kind"] == "invalid-opcode"


@pytest.mark.long
def test_a_program_that_is_not_there(bench):
    done = bench.run("./absent")
    assert done.status == 2
    assert "Cannot run ./absent: No such file" in done.err


@pytest.mark.long
def test_a_debugger_around_hwsim_is_named(bench):
    done = bench.run(sys.executable, "-m", "hwsim", "exec", "--arch", "amx", "true")
    assert done.status == 2
    assert "outside any debugger" in done.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--arch amx --generation graniterapid", "Did you mean 'graniterapids'"),
        ("--arch amx --sms 4", "--sms does not apply to amx"),
        ("--generation graniterapids", "--generation does not apply to sm_90"),
    ],
)
def test_bad_options(options, words):
    assert words in cli("exec", *options.split(), "true", status=2)


@pytest.mark.long
@pytest.mark.parametrize(
    "entry", [each for each in HAZARDS.values() if each.language == "c"], ids=lambda each: each.name
)
def test_the_manuals_example_gives_just_its_finding_until_it_is_fixed(bench, entry):
    for is_fixed, codes in ((False, [entry.name]), (True, [])):
        (bench.folder / "example.c").write_text(entry.source(is_fixed=is_fixed))
        done = bench.run("--checks", "strict", bench.build("example.c"))
        assert (done.status, [finding["code"] for finding in done.report["findings"]]) == (len(codes), codes)


@pytest.mark.long
def test_an_ordinary_product_waits_for_neither_numba_nor_the_ptx_runner(bench):
    program = bench.build(REPOSITORY / "benchmarks" / "amx_product.c", "-mamx-bf16")
    done = bench.run(program, env={**bench.environment, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", done.err, re.MULTILINE))
    assert done.report["instructions"]["tdpbf16ps"] == 512**3 // (16 * 16 * 32)
    assert "hwsim.amx" in imported
    assert not imported & {"numba", "hwsim.ptx"}

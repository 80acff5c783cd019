"""Recording, replay and fuzzing. The recordings here come from the simulator, and test only the harness."""

import json
import os
import shutil
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hwsim
from conformance.evidence import RECORDINGS, recorded
from hwsim import conform
from hwsim.conform import differences
from hwsim.conform.isolation import Isolated
from hwsim.conform.job import Outcome
from hwsim.conform.probes import all_probes
from hwsim.conform.recording import FORMAT
from hwsim.conform.replaying import compare
from hwsim.conform.status import status
from hwsim.evidence import Entry, Level
from hwsim.numerics.formats import F16
from hwsim.warpgroup import Descriptor
from tests.support import REPOSITORY, cli, run_python

PROBES = {probe.name: probe for probe in all_probes("sm_90")}
GUESSES = {
    "movement/tma/narrow-box": "tma-load-swizzle64-narrow",
    "movement/tma/interleave": "tma-load-interleave-16",
    "movement/tma/im2col-strides": "tma-load-im2col-strided",
    "arithmetic/satfinite": next(x for x in PROBES if x.startswith("mma.m16n8k32") and "satfinite" in x),
    "arithmetic/f64-nan": next(x for x in PROBES if x.startswith("mma.m16n8k16") and "f64" in x),
    "lanewise/cvt/open-nans": "cvt-nans-f64",
    "lanewise/ftz-rounding-up": "arithmetic-ftz-least-normal-f32",
    "lanewise/oob-nan": "arithmetic-oob-f16",
}
SOME = [
    PROBES[next(x for x in PROBES if x.startswith(start))]
    for start in (
        "mma.m16n8k16.row.col.f32.bf16",
        "wgmma.m64",
        "wgmma.sp",
        "descriptor-aligned-K",
        "cvt-f16",
        "fault-tma-store",
    )
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    list(conform.record(conform.Simulator(), SOME, folder := tmp_path_factory.mktemp("recordings")))
    return folder


def test_simulated_recordings_replay_but_are_no_evidence(folder):
    results = list(conform.replay(folder))
    assert [(x.verdict, x.origin) for x in results] == [("same", "simulator")] * len(SOME)
    assert status(results) == status()
    assert status([replace(x, origin="gpu") for x in results])["addressing/wgmma"].level == "recorded"
    data = json.loads(cli("conform", "replay", folder, "--json"))
    assert (data["cases"], data["mismatches"], data["hardware_cases"]) == (sum(x.cases for x in results), 0, 0)
    assert {result for _, result in conform.record(conform.Simulator(), SOME, folder)} == {"kept"}


@pytest.mark.parametrize(
    ("file", "right", "wrong", "shown"),
    [
        ("isa/arithmetic.py", '("f16", "bf16"),  16, 25', '("f16", "bf16"),  16, 24', "a = "),
        ("layout/swizzles.py", "address // ROW_BYTES - base", "address // ROW_BYTES // 2 - base", "the device read"),
        (
            "isa/operands.py",
            "fragments.b_fragment(opcode.k, opcode.n, bits)",
            "replace(x := fragments.b_fragment(opcode.k, opcode.n, bits), value_modes=x.value_modes[::-1])",
            "a = ",
        ),
    ],
)
def test_a_mistake_planted_in_the_model_is_caught(file, right, wrong, shown, folder, tmp_path):
    shutil.copytree(REPOSITORY / "hwsim", tmp_path / "hwsim", ignore=shutil.ignore_patterns("*.nb?"))
    text = (tmp_path / "hwsim" / file).read_text()
    assert right in text
    (tmp_path / "hwsim" / file).write_text(text.replace(right, wrong))
    program = f"from hwsim.cli import main\ntry: main(['conform', 'replay', {str(folder)!r}])\n"
    program += "except SystemExit as e: print(e.code)"
    output = run_python(program, cwd=tmp_path)
    assert output.endswith("\n1")
    assert shown in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("cut", "truncated"),
        ("data", "altered"),
        ("origin", "altered"),
        ("format", f"format {FORMAT + 1}"),
        ("none", "no recordings"),
    ],
)
def test_a_damaged_recording_is_refused(change, message, folder, tmp_path):
    source, target = next(folder.glob("mma*")), tmp_path / "x.hwrec"
    if change == "cut":
        target.write_bytes(source.read_bytes()[:-30])
    elif change != "none":
        edits = {
            "data": (b"mma.sync", b"mma.synk"),
            "origin": (b"simulator", b"gpu"),
            "format": (b'"format": %d' % FORMAT, b'"format": %d' % (FORMAT + 1)),
        }
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(*edits[change]))
    assert message in cli("conform", "replay", tmp_path, status=2)


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_file_of_each_format_still_opens(format):
    (result,) = conform.replay(Path(__file__).with_name(f"simulated-format-{format}.hwrec"))
    assert (result.origin, result.cases, result.mismatches) == ("simulator", 32, 0)


def test_an_amx_case_is_one_run_of_the_program(tmp_path):
    cli("conform", "record", "--out", tmp_path, "--only", "amx-tdpbssd", "--simulate", "amx")
    recording = conform.Recording.read(next(tmp_path.glob("*.hwrec")))
    page = recording.outcome.outputs["page"].copy()
    page[3, 3072:3080] ^= 1
    result = compare(replace(recording, outcome=Outcome(recording.outcome.outputs | {"page": page})))
    assert (result.cases, result.mismatches) == (len(page), 1)


def test_the_public_recordings(vector_root, tmp_path):
    data = json.loads(cli("conform", "replay", vector_root / "gpu-dot-products", "--json"))
    assert (data["cases"], data["mismatches"]) == (60_000, 0)
    shutil.copytree(vector_root / "gpu-dot-products/A100/bf16", tmp_path / "bf16", copy_function=shutil.copyfile)
    lines = (results := tmp_path / "bf16/d_A100_fp32.txt").read_text().split()
    results.write_text("\r\n".join([*lines[:4], lines[4][:-1] + "10"[int(lines[4][-1])], *lines[5:]]), "utf-8-sig")
    assert "case 5: the device gave" in cli("conform", "replay", tmp_path, status=1)
    results.write_text("\n".join(lines[:-1]))
    assert "truncated" in cli("conform", "replay", tmp_path, status=2)


def test_the_projects_own_recordings_are_from_hardware_and_every_difference_is_reviewed():
    results = recorded()
    assert sum(x.cases for x in results) > 0
    assert [x for x in results if x.is_new_difference or x.origin == "simulator"] == []
    assert {x.known for x in results if x.known} == set(differences.known_differences()), "an entry is out of date"
    assert sum(path.stat().st_size for path in RECORDINGS.rglob("*") if path.name.startswith(("x86-", "amx-"))) < 2e6


def test_the_readme_says_what_has_not_been_recorded():
    kinds, readme = {x.origin for x in recorded()}, " ".join((REPOSITORY / "README.md").read_text().split())
    assert ("No GPU has been recorded" in readme) == ("gpu" not in kinds)
    assert ("It has recorded an Intel Xeon's AMX unit" in readme) == ("amx" in kinds)


@dataclass(frozen=True)
class WrongAboutSparsity(conform.Simulator):
    """It poses as a GPU."""

    @property
    def origin(self):
        return super().origin._replace(kind="gpu", device="Posing")

    def run(self, job):
        outcome = super().run(job)
        if ".sp." in job.source:
            outcome.outputs["d"].flat[0] ^= 1
        return outcome


def test_one_wrong_guess_takes_no_other_evidence_with_it(tmp_path, monkeypatch):
    list(conform.record(WrongAboutSparsity(), SOME[1:3], archive := tmp_path / "run.zip"))
    guess, *others = SOME[2].build().job.about["behaviours"]
    table = status(conform.replay(archive))
    assert table[guess] == Entry(Level.ASSUMED, "CONTRADICTED by Posing (not reviewed)", 1)
    assert [name for name in others if "CONTRADICTED" in table[name].source] == []
    assert table["addressing/wgmma"].level == "recorded"
    assert "DIFFERS" in cli("conform", "replay", archive, status=1)

    review = differences.Difference("wgmma.sp*", "sm_90", guess, "it flips a bit")
    monkeypatch.setattr(differences, "known_differences", lambda: [review])
    assert "1 of them known" in cli("conform", "replay", archive)
    assert "CONTRADICTED by Posing (known difference: it flips a bit)" in cli("conform", "status", archive)


def descriptor_doubt(**fields):
    if doubt := Descriptor(**{"start": 0, "lbo": 1024, "sbo": 1024, "swizzle": 128} | fields).assumption(
        64, 16, F16, "K"
    ):
        warnings.warn(doubt, hwsim.AssumedWarning, stacklevel=1)


@pytest.mark.parametrize(
    ("behaviour", "use"),
    [
        ("addressing/wgmma/base-offset", partial(descriptor_doubt, base_offset=1)),
        ("addressing/wgmma/mid-line", partial(descriptor_doubt, start=112)),
        ("addressing/wgmma/off-repeat", partial(descriptor_doubt, start=128)),
        ("addressing/wgmma/unassigned-bits", partial(descriptor_doubt, unassigned=1 << 14)),
        *((name, PROBES[probe].build) for name, probe in GUESSES.items()),
    ],
)
def test_a_recorded_behaviour_gives_no_warning(behaviour, use, monkeypatch):
    def run():
        if built := use():
            assert behaviour in built.job.about["behaviours"]
            built.expected()

    with pytest.warns(hwsim.AssumedWarning):
        run()
    table = {**hwsim.evidence.table(), behaviour: Entry(Level.RECORDED, "a device")}
    monkeypatch.setattr(hwsim.evidence, "table", lambda: table)
    with warnings.catch_warnings(action="error", category=hwsim.AssumedWarning):
        run()


@pytest.mark.hardware
def test_recording_here(tmp_path):
    try:
        devices = conform.present_hardware()
    except conform.NoHardware:
        devices = []
    if not any(device.origin.kind == "gpu" for device in devices):
        assert "GPU: " in cli("conform", "record", "--out", tmp_path / "new", "--device", "gpu", status=2)
        assert not (tmp_path / "new").exists()
    if not devices:
        return
    for device in devices:
        list(conform.record(device, all_probes(device.origin.arch)[6:10], tmp_path))
    assert sum(result.mismatches for result in conform.replay(tmp_path)) == 0


@dataclass(frozen=True)
class Unreliable(conform.Simulator):
    def run(self, job):
        if "shfl.sync.up" in job.source:
            time.sleep(60)
        if "shfl.sync.down" in job.source:
            os._exit(1)
        if "ldmatrix" in job.source:
            raise ValueError("a fault in the bindings")
        return Outcome({}, "fault", str(os.getpid())) if "shfl.sync.bfly" in job.source else super().run(job)


def test_recording_survives_a_hang_a_crash_and_a_fault(tmp_path):
    raising = next(probe for name, probe in PROBES.items() if name.startswith("ldmatrix"))
    probes = [raising, *(PROBES[f"shfl.{mode}"] for mode in ("up", "down", "bfly", "idx"))]
    results = [result.split()[0] for _, result in conform.record(Isolated(Unreliable, timeout=3), probes, tmp_path)]
    assert results == ["skipped:", "hang", "skipped:", "fault", "ok"]
    assert {x.name: x.verdict for x in conform.replay(tmp_path)} == {
        "shfl.up": "DIFFERS",
        "shfl.bfly": "DIFFERS",
        "shfl.idx": "same",
    }


@dataclass(frozen=True)
class AnotherChip(conform.Simulator):
    """It claims to be an A100, and adds as an H100 does."""

    def run(self, job):
        return job.simulate("sm_90")


def test_fuzzing_shrinks_a_mismatch_to_one_dot_product(tmp_path):
    trial = next(x for x in conform.fuzz(partial(AnotherChip, "sm_80"), trials=60) if x.recording)
    arrays = trial.recording.job.arrays
    assert 0 < np.count_nonzero(arrays["a"]) <= 8
    assert 0 < np.count_nonzero(arrays["b"]) <= 8
    (result,) = conform.replay(trial.recording.save(tmp_path))
    assert (result.mismatches, result.note) == (1, trial.note)


@pytest.mark.parametrize("arch", ["sm_90", "amx"])
def test_the_engines_agree_and_an_executor_changes_nothing(arch):
    device = partial(conform.Simulator, arch, "numba")
    alone = list(conform.fuzz(device, 3, trials=6))
    with ThreadPoolExecutor(2) as pool:
        assert list(conform.fuzz(device, 3, trials=6, executor=pool)) == alone
    assert all(trial.cases and not trial.recording for trial in alone)


@pytest.mark.long
def test_campaigns_and_audits_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    device = partial(conform.Simulator, "sm_90", "numpy")
    audit = partial(
        hwsim.audit,
        lambda x: (x >> 16).astype(np.uint16),
        "f32",
        "bf16",
        "rz",
        bits=True,
        inputs=range(0x7E000000, 1 << 31),
    )
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        assert list(conform.fuzz(device, trials=8, executor=client.get_executor())) == list(
            conform.fuzz(device, trials=8)
        )
        assert str(audit(executor=client.get_executor())) == str(audit())

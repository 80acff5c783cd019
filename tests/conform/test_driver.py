"""The GPU's side of the harness, through the real cuda-bindings, against a stub that enforces the driver's rules."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from hwsim.conform.stores import recordings_in
from tests.support import REPOSITORY, cli, run_python


@pytest.fixture(scope="module")
def stub_environment(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    tmp_path = tmp_path_factory.mktemp("driver")
    stub = Path(__file__).with_name("stub_driver.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", stub, "-o", tmp_path / "libcuda.so.1"], check=True
    )
    return {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}


def test_the_driver_calls_through_the_real_bindings(stub_environment):
    """The enums' numbers are those of the driver's reference."""
    program = """if True:
        from dataclasses import replace
        from hwsim.conform import cuda, probes
        job = probes.tma.box("load", box=[16, 32], swizzle=64, element_strides=[2, 1]).job
        outcome = (gpu := cuda.Gpu()).run(replace(job, shared=98304, grid=[3, 2]))
        print(*gpu.origin, outcome.ending, outcome.detail or outcome.outputs["complete"][:2])"""
    assert run_python(program, env={**stub_environment, "STUB_TMA": "1"}).splitlines() == [
        "load .version",
        "entry probe",
        "attribute 8 = 98304",
        "map type 1 rank 2 data 5 sizes 96 24 stride 192 box 32 16 steps 1 2 modes 0 2 0 0",
        "launch 3 2 1, 32 1 1, 98304, map 0..127",
        "gpu Stub sm_90 CUDA 13.0 ok [ 0 77]",
    ]
    assert run_python(program, env={**stub_environment, "STUB_FAULT": "1"}).endswith("CUDA_ERROR_MISALIGNED_ADDRESS")


def test_the_driver_gets_clusters_cooperative_launches_and_structs(stub_environment):
    program = """if True:
        from dataclasses import replace
        from hwsim.conform import cuda, probes
        job = probes.tma.box("load", box=[16, 32]).job
        struct = {"struct": bytes(range(192)).hex(), "fields": [[0, "complete"], [64, job.args[3]]]}
        source = ".version 8.0 .target sm_90 .entry k(.param .align 64 .b8 fields[192]) {}"
        job = replace(job, source=source)
        outcome = cuda.Gpu().run(replace(job, args=[struct], grid=[4, 3], shared=0, cluster=[2, 3], cooperative=True))
        print(outcome.outputs["complete"][:2])"""
    assert run_python(program, env={**stub_environment, "STUB_STRUCT": "1"}).splitlines()[-4:] == [
        "launch attribute 4 = 2 3 1",
        "launch attribute 2 = 1 0 0",
        "launch 4 3 1, 32 1 1, 0, plain 8..63, map 0..127",
        "[ 0 77]",
    ]


def start_recording(environment, *options):
    """The stub's lines and hwsim's come out together."""
    command = [sys.executable, "-m", "hwsim", "conform", "record", "--device", "gpu", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=environment, cwd=REPOSITORY, text=True, **pipes)


def finish(process):
    output = process.communicate()[0]
    return process.returncode, output


def test_a_run_that_is_killed_halfway_resumes(stub_environment, tmp_path):
    options = "--out", (archive := tmp_path / "run.zip"), "--only", "[ls]*matrix*"
    with start_recording(stub_environment, *options) as process:
        assert any(line.startswith("[6/12]") for line in process.stdout)
        process.kill()
    assert zipfile.ZipFile(archive).testzip() is None
    saved = len(list(recordings_in(archive)))
    assert saved >= 6

    status, output = finish(start_recording(stub_environment, *options))
    assert (status, output.count(": kept"), output.count("launch ")) == (0, saved, 12 - saved)
    assert list(tmp_path.iterdir()) == [archive]
    # The stub computes nothing, so it must be found to differ.
    data = json.loads(cli("conform", "replay", archive, "--json", status=1))
    assert [(x["device"], x["verdict"]) for x in data["probes"]] == [("Stub", "DIFFERS")] * 12
    assert "CONTRADICTED by Stub" in cli("conform", "status", archive)


def test_a_probe_that_was_refused_keeps_the_log_and_is_tried_again(stub_environment, tmp_path):
    options = "--out", (archive := tmp_path / "run.zip"), "--only", "descriptor-aligned-K"
    status, output = finish(start_recording({**stub_environment, "STUB_OLD": "1"}, *options))
    assert status == 2
    assert "No probe ran: 1 refused" in output
    replayed = cli("conform", "replay", archive)
    assert "not run" in replayed
    assert "Unsupported .version 8.7" in replayed

    assert finish(start_recording(stub_environment, *options))[0] == 0
    assert [x.outcome[1:] for x in recordings_in(archive)] == [("ok", "ptxas info: a remark")]


def test_no_probe_breaks_a_rule_of_the_driver_but_those_that_ask_about_one(stub_environment):
    program = """if True:
        from hwsim.conform import all_probes, cuda
        gpu = cuda.Gpu()
        for probe in all_probes("sm_90"):
            if "mma." not in probe.name or "k16" in probe.name:  # the other multiplies launch as these do
                print("ran", probe.name, gpu.run(probe.build().job).ending, flush=True)"""
    lines = run_python(program, env=stub_environment).splitlines()
    assert sum(line.startswith("ran") for line in lines) > 200
    assert [line for line in lines if line.startswith("broke") or line.endswith("refused")] == [
        "broke: strides[i - 1] >= covered in check_map",
        "ran tma-zero-stride refused",
        "broke: strides[i - 1] >= covered in check_map",
        "ran tma-overlap refused",
    ]


def test_the_stub_refuses_a_misaligned_map(stub_environment):
    program = """if True:
        import ctypes
        from hwsim.conform import cuda
        gpu, room, one = cuda.Gpu(), ctypes.create_string_buffer(256), (ctypes.c_uint64 * 1)(16)
        place = ctypes.c_void_p(ctypes.addressof(room) // 64 * 64 + 80)
        encode = ctypes.CFUNCTYPE(ctypes.c_int)(int(gpu._call("cuGetProcAddress", b"cuTensorMapEncodeTiled", 12000, 0)))
        print(encode(place, 0, 1, None, one, one, one, one, 0, 0, 0, 0))"""
    assert run_python(program, env=stub_environment).splitlines() == [
        "broke: (uintptr_t)map % 64 == 0 in check_map",
        "1",
    ]

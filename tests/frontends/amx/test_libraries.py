"""Libraries that choose AMX by themselves, unedited. They need AVX-512 around it, and so a Xeon."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
@pytest.mark.hardware
@pytest.mark.parametrize(("library", "script"), [("torch", "torch_products.py"), ("halide", "halide_product.py")])
def test_a_library_has_the_same_bits_with_hwsim_as_without(bench, real_amx, library, script):
    pytest.importorskip(library)
    command = sys.executable, Path(__file__).with_name("programs") / script
    done = bench.run(*command)
    assert (done.status, done.out) == (0, subprocess.check_output(command)), done.err
    assert done.report["warnings"] == []
    assert "tdpbf16ps" in done.report["instructions"]
    assert done.report["instructions"].keys() & {"tdpbssd", "tdpbusd"}

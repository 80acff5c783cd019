"""Helpers that several test modules share."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from hwsim.numerics import format_of

REPOSITORY = Path(__file__).resolve().parents[1]

seeds = st.integers(0, 2**32 - 1)


def codes(values):
    values = np.asarray(values)
    return values.view(f"u{values.itemsize}")


def values(patterns, type):
    format = format_of(type)
    return np.array(patterns, format.code_dtype).view(format.dtype)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(codes(actual), codes(expected))


def random_matrix(seed, shape, type):
    """Ordinary values: normal for floats, uniform for integers."""
    rng, format = np.random.default_rng(seed), format_of(type)
    if hasattr(format, "signed"):
        return values(rng.integers(0, 1 << format.bits, shape, np.uint64), type)
    return rng.standard_normal(shape).astype(format.dtype)


def run_python(source, **options):
    """What a new process prints."""
    options.setdefault("cwd", REPOSITORY)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def cli(*arguments, status=0):
    """What `hwsim ARGUMENTS` prints: standard output, or for bad input its one message."""
    from hwsim.cli import main

    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit,
    ):
        main([str(argument) for argument in arguments])
    assert exit.value.code == status, out.getvalue() + err.getvalue()
    return (err if status == 2 else out).getvalue()

"""Results from GPUs, from MMA-Sim and from CuTe."""

import numpy as np
import pytest

from conformance import evidence as generator
from conformance import vectors
from hwsim import evidence
from hwsim.conform.published import read_published

pytestmark = pytest.mark.usefixtures("vector_root")


def test_gpu_recordings(engine):
    mismatches = {path: read_published(path).count_mismatches(engine) for path in vectors.gpu_result_files()}
    assert len(mismatches) >= 30
    assert {path: count for path, count in mismatches.items() if count} == {}


def test_hard_dot_products(engine):
    mismatches = {path: vectors.read_hard_results(path).count_mismatches(engine) for path in vectors.hard_files()}
    assert len(mismatches) >= 48
    assert {path: count for path, count in mismatches.items() if count} == {}


def test_gb300_conversions():
    differing = {opcode: np.count_nonzero(ours != theirs) for opcode, ours, theirs in vectors.gb300_conversions()}
    assert len(differing) == 51
    assert {opcode: count for opcode, count in differing.items() if count} == {}


def test_another_chips_rule_is_caught():
    cases = read_published(vectors.ROOT / "gpu-dot-products/H100/fp16/d_H100_fp32.txt")
    assert vectors.DotProducts(**{**vars(cases), "arch": "sm_80"}).count_mismatches("numpy") > 100


def test_fragment_tables(vector_root):
    compared = set()
    for name, _, ours, theirs in vectors.fragment_tables():
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
        compared.add(name)
    with np.load(vector_root / "layouts/fragments.npz") as tables:
        assert compared == {name for name in tables if "mma_" in name and not name.endswith("lanes")}


def test_the_evidence_table_is_current():
    """This also runs MMA-Sim on every form that it has."""
    pytest.importorskip("torch")
    assert generator.generate() == evidence.TABLE_PATH.read_text(encoding="utf-8"), "run: make evidence"

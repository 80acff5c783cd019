"""MMA-Sim's dot products, and CuTe's layouts and descriptors."""

import numpy as np
import pytest

from conformance import blackwell_vectors as vectors
from hwsim import tcgen05

pytestmark = [pytest.mark.usefixtures("vector_root"), pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")]


def test_dot_products(engine):
    results = [x for path in vectors.dot_product_files() for x in vectors.dot_products(path, engine)]
    assert sum(cases for _, cases, _ in results) > 11_000
    assert [behaviour for behaviour, _, mismatches in results if mismatches] == []


def test_layouts(vector_root):
    compared = set()
    for name, _, ours, theirs in vectors.layout_tables():
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
        compared.add(name)
    assert len(compared) > 100


def test_shared_memory_descriptors_read_and_solve():
    for case, descriptor, addresses in vectors.shared_tiles():
        dtype = f"u{8 * case['elem_bytes']}"
        np.testing.assert_array_equal(descriptor.addresses(addresses.shape, dtype, case["major"]), addresses)
        solved = tcgen05.solve_descriptor(addresses, dtype)
        assert (solved.start, solved.swizzle, solved.chunk) == (descriptor.start, case["swizzle"], case["atomicity"])
        assert [
            x
            for x in tcgen05.lint_descriptor(descriptor, addresses.shape, dtype, case["major"])
            if x.code != "ignored-field"
        ] == []


def test_instruction_descriptors():
    for fields, bits in vectors.instruction_descriptors():
        assert fields.encode() == bits
        assert tcgen05.InstructionDescriptor.decode(bits, fields.kind) == fields

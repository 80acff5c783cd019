import numpy as np
import pytest

from hwsim import Fault, InvalidInput
from hwsim.memory import Memory


def test_bytes_are_little_endian_whatever_the_array():
    memory = Memory(64)
    memory.write(3, np.array([[0x0102, 0x0304], [0x0506, 0x0708]], ">u2").T)
    assert memory.read(3, 8).tolist() == [2, 1, 6, 5, 4, 3, 8, 7]
    assert memory.read(3, (1, 2), "u16").tolist() == [[0x0102, 0x0506]]


def test_allocation_avoids_what_is_claimed_or_written():
    memory = Memory(1024)
    memory.write(0, b"mine")
    first, second = memory.allocate(10, align=256, name="x"), memory.allocate(16)
    assert (first.address, second.address) == (256, 16)
    assert memory.allocations["x"] is memory.allocation_at(265) is first
    assert memory.allocation_at(266) is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda memory: memory.write(60, bytes(8)), Fault, "0x3c..0x44, outside"),
        (lambda memory: memory.write(-1, b"x"), Fault, "outside"),
        (lambda memory: memory.write(0, [1, 2]), InvalidInput, "no width"),
        (lambda memory: memory.write(0, np.ones(8, bool)), InvalidInput, "Pack"),
        (lambda memory: memory.read(0, 10**15), Fault, "outside"),
        (lambda memory: memory.allocate(64), InvalidInput, "largest such gap .* is 48"),
        (lambda memory: memory.allocate(8, name="x"), InvalidInput, "already"),
        (lambda memory: memory.allocate(8, address=0), InvalidInput, "overlap 'x'"),
    ],
)
def test_a_refused_call_changes_nothing(call, error, message):
    memory = Memory(64)
    memory.allocate(16, name="x")
    with pytest.raises(error, match=message):
        call(memory)
    assert list(memory.allocations) == ["x"]
    assert not memory.read(0, 64).any()

"""torch's storages as a device's global memory. None is copied, and none is kept alive."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, NamedTuple

import numpy as np

from hwsim.ptx import Device


class _Mapped(NamedTuple):
    """`release` takes it off the device. It is also called when the storage dies."""

    host_span: tuple[int, int]
    address: int
    release: weakref.finalize[..., Any]


class Storages:
    """A pointer is good for as long as its storage lives, as on a GPU. After that, using it is a `Fault`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._mapped: weakref.WeakKeyDictionary[Any, _Mapped] = weakref.WeakKeyDictionary()
        self._users: dict[tuple[int, int], int] = {}

    def address_of(self, tensor: Any, name: str | None = None) -> int:
        """`name` is what errors will call the tensor's storage."""
        storage = tensor.untyped_storage()
        span = _host_span(storage)
        if not storage.nbytes():
            return 0
        mapped = self._mapped.get(storage)
        if mapped and mapped.host_span != span:
            mapped.release()
            mapped = None
        if name or not mapped:
            is_whole = tensor.numel() * tensor.element_size() == storage.nbytes()
            label = "a tensor" if name is None else name if is_whole else f"the storage of {name}"
            address = self._device.address_of(_bytes_at(span), label)
        if not mapped:
            self._users[span] = self._users.get(span, 0) + 1
            mapped = self._mapped[storage] = _Mapped(span, address, weakref.finalize(storage, self._release, span))
        return mapped.address + int(tensor.storage_offset() * tensor.element_size())

    def drop_moved(self) -> None:
        """`resize_` frees a living storage's memory."""
        for storage, mapped in list(self._mapped.items()):
            if mapped.host_span != _host_span(storage):
                self._mapped.pop(storage).release()

    def clear(self) -> None:
        while self._mapped:
            self._mapped.popitem()[1].release()

    def _release(self, span: tuple[int, int]) -> None:
        """Two storages can lie over the same memory, as `from_numpy` makes them."""
        self._users[span] -= 1
        if not self._users[span]:
            del self._users[span]
            self._device.free(_bytes_at(span))


def _host_span(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


def _bytes_at(span: tuple[int, int]) -> np.ndarray[Any, Any]:
    address, size = span
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)

"""What a probe is, and a small writer for its PTX."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from hwsim.conform.job import Job
from hwsim.numerics.arrays import Array

_DYNAMIC = ".extern .shared .align 16 .b8 dynamic[];"


class Built(NamedTuple):
    """`expected` works out the outputs with the Python API, without the PTX runner. None if that has no answer."""

    job: Job
    expected: Callable[[], dict[str, Array]] | None = None


class Probe(NamedTuple):
    """One that `is_open` asks what nothing has settled: hwsim guesses the answer, or has none."""

    name: str
    build: Callable[[], Built]
    is_open: bool = False


def seed_of(name: str) -> int:
    return zlib.crc32(name.encode())


def vector(registers: list[str]) -> str:
    return "{" + ", ".join(registers) + "}"


class Writer:
    """An entry whose parameters are arrays. `%thread` is the thread in its block, and `%id` in the grid.

    `%NAME` points to an array, and `%smem` to dynamic shared memory, rounded up to 1024.
    """

    def __init__(self, target: object, arrays: dict[str, Array], tensor_map: dict[str, Any] | None = None) -> None:
        self._target, self._arrays, self._map = target, arrays, tensor_map
        self._lines: list[str] = []
        self._count = 0
        self.version = "8.7"
        self.add(
            ".reg .b32 %thread, %cta, %id, %smem",
            "mov.u32 %thread, %tid.x",
            "mov.u32 %cta, %ctaid.x",
            "mov.u32 %id, %ntid.x",
            "mad.lo.u32 %id, %cta, %id, %thread",
            "mov.u32 %smem, dynamic",
            "add.u32 %smem, %smem, 1023",
            "and.b32 %smem, %smem, -1024",
        )
        for name in arrays:
            self.add(f".reg .b64 %{name}", f"ld.param.u64 %{name}, [{name}_]", f"cvta.to.global.u64 %{name}, %{name}")
        if tensor_map:
            self.add(".reg .b64 %map", "mov.u64 %map, map_", "cvta.param.u64 %map, %map")

    def add(self, *statements: str) -> None:
        self._lines += [line if line.endswith(":") else f"  {line};" for line in statements]

    def new(self, bits: int = 32) -> str:
        self._count += 1
        self.add(f".reg {'.pred' if bits == 1 else f'.b{bits}'} %t{self._count}")
        return f"%t{self._count}"

    def compute(self, opcode: str, *sources: object, bits: int = 32) -> str:
        self.add(f"{opcode} {', '.join(map(str, (result := self.new(bits), *sources)))}")
        return result

    def address(self, name: str, index: str, stride: int) -> str:
        return self.compute("mad.wide.u32", index, stride, f"%{name}", bits=64)

    def load(self, name: str, index: str = "%id", count: int | None = None) -> list[str]:
        """Row `index` of an array, whose rows are its last axis unless `count` says otherwise."""
        size, count = self._arrays[name].itemsize, count or self._arrays[name].shape[-1]
        at = self.address(name, index, count * size)
        return [self.compute(f"ld.global.b{8 * size}", f"[{at}+{size * i}]", bits=8 * size) for i in range(count)]

    def store(self, name: str, registers: list[str], index: str = "%id") -> None:
        size = self._arrays[name].itemsize
        at = self.address(name, index, len(registers) * size)
        self.add(*(f"st.global.b{8 * size} [{at}+{size * i}], {register}" for i, register in enumerate(registers)))

    def copy(self, name: str, *, to_shared: bool, fence: bool = False) -> None:
        """A whole array to or from `%smem`, between barriers."""
        offset, words, loop = (
            self.compute("mul.lo.u32", "%thread", 16),
            vector([self.new() for _ in range(4)]),
            self._count,
        )
        self.add("bar.sync 0", f"AGAIN{loop}:")
        self.add(f"@{self.compute('setp.ge.u32', offset, self._arrays[name].nbytes, bits=1)} bra DONE{loop}")
        places = {"global": self.address(name, offset, 1), "shared": self.compute("add.u32", "%smem", offset)}
        source, target = ("global", "shared") if to_shared else ("shared", "global")
        self.add(f"ld.{source}.v4.b32 {words}, [{places[source]}]", f"st.{target}.v4.b32 [{places[target]}], {words}")
        self.add(f"mad.lo.u32 {offset}, {self.compute('mov.u32', '%ntid.x')}, 16, {offset}", f"bra AGAIN{loop}")
        self.add(f"DONE{loop}:", *["fence.proxy.async"] * fence, "bar.sync 0")

    def job(self, outputs: list[str], grid: int, block: int, shared: int = 0, **about: Any) -> Job:
        parameters = [f".param .u64 {name}_" for name in self._arrays] + [".param .align 64 .b8 map_[128]"] * bool(
            self._map
        )
        head = f".version {self.version}\n.target {self._target}\n.address_size 64\n{_DYNAMIC}"
        source = "\n".join(
            [head, f".visible .entry probe({', '.join(parameters)})\n.maxntid {block}\n{{", *self._lines, "  ret;\n}\n"]
        )
        args = [*self._arrays, *[self._map] * bool(self._map)]
        return Job(source, self._arrays, args, outputs, [grid], block, shared + 1024 * bool(shared), about)

"""`TileUnit`: AMX's architectural state, with a method for each instruction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partialmethod
from typing import NamedTuple, NoReturn

import numpy as np

from hwsim.accumulate.engine import ENGINES, OUTPUTS_PER_CALL, engine_for
from hwsim.amx.config import MAX_ROWS, TILES, TileConfig
from hwsim.amx.faults import GeneralProtection, InvalidOpcode
from hwsim.amx.rows import Rows, rows_in
from hwsim.amx.vnni import unpacked
from hwsim.errors import Fault, InvalidInput, Unsupported, check_choice, check_int
from hwsim.isa.arithmetic import Datapath
from hwsim.isa.intel import DWORD_BYTES, GENERATIONS, NEWEST_GENERATION, ROW_BYTES, amx_datapath, generation_named
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, ArrayLike, BitArray
from hwsim.numerics.formats import F16, FORMATS, TypeLike, format_of

_RELEASED = TileConfig(palette=0)


class Form(NamedTuple):
    """A multiply's mnemonic, and its arithmetic for one length of A's rows."""

    name: str
    datapath: Datapath


class Product(NamedTuple):
    """What one multiply did: d = c + a @ b, where b is no longer packed."""

    a: BitArray
    b: BitArray
    c: BitArray
    d: BitArray


class TileUnit:
    """Eight tiles of 16 rows x 64 bytes in `data`, and their `config`. Operands are in the C intrinsics' order.

    Memory is a `Memory`, or an array whose bytes stand at address 0. Offsets and strides are bytes.
    A multiply that the `generation` of Xeon lacks raises #UD.
    """

    def __init__(self, *, generation: str = NEWEST_GENERATION, engine: str = "auto") -> None:
        self.generation = generation_named(generation)
        self.engine = check_choice("engine", engine, ENGINES)
        self.config = _RELEASED
        self.data = np.zeros((TILES, MAX_ROWS, ROW_BYTES), np.uint8)
        self.on_multiply: Callable[[str, Product], object] | None = None

    @property
    def start_row(self) -> int:
        """Where the next load or store begins. All tiles share it."""
        return self.config.start_row

    def tile(self, tile: int, dtype: TypeLike = "u8") -> Array:
        """A copy of a tile's configured rows, as elements of `dtype`."""
        tile, format = check_int("tile", tile, 0, TILES - 1), format_of(dtype)
        colsb = self.config.colsb[tile]
        if format.bits < 8 or 8 * colsb % format.bits:
            raise InvalidInput(f"tmm{tile}'s rows of {colsb} bytes are not whole {format} items. Read them as 'u8'.")
        return self._bytes_of(tile).view(format.dtype)

    def ldtilecfg(self, config: TileConfig | bytes | ArrayLike) -> None:
        """Configure the tiles, and zero all of them."""
        config = config if isinstance(config, TileConfig) else TileConfig.decode(config)
        if problems := list(config.problems()):
            raise GeneralProtection(f"LDTILECFG raises #GP: {'; '.join(problems)}.")
        self.config = config if config.palette else _RELEASED
        self.data[...] = 0

    def sttilecfg(self, memory: Memory | ArrayLike | None = None, offset: int = 0) -> bytes:
        """The configuration with the current start_row, or zeros if there is none. It is also stored, if told where."""
        image = self.config.encode()
        if memory is not None:
            Memory.over(memory, writable=True).write(offset, image)
        return image

    def tilerelease(self) -> None:
        """Return to the unconfigured state."""
        self.ldtilecfg(_RELEASED)

    def tilezero(self, tile: int) -> None:
        self._shape("TILEZERO", tile, whole_dwords=False)
        self.data[tile] = 0
        self._resume_at(0)

    def tileloadd(self, tile: int, memory: Memory | Rows | ArrayLike, offset: int = 0, stride: int = ROW_BYTES) -> None:
        """Rows from start_row on come from `offset + row * stride`. The rest of the tile from there on is zeroed."""
        space = rows_in(memory)
        addresses, colsb = self._row_addresses("TILELOADD", tile, offset, stride)
        rows, first = space.read_rows(addresses, colsb), self.start_row
        self.data[tile, first:] = 0
        self.data[tile, first : first + len(rows), :colsb] = rows
        if len(rows) < len(addresses):
            self._stop_at("TILELOADD", first + len(rows), space.fault(addresses[len(rows)], colsb, is_write=False))
        self._resume_at(0)

    tileloaddt1 = tileloadd  # it differs only by a cache hint

    def tilestored(
        self, tile: int, memory: Memory | Rows | ArrayLike, offset: int = 0, stride: int = ROW_BYTES
    ) -> None:
        """Rows from start_row on go to `offset + row * stride`, in order. An array is written in place."""
        space = rows_in(memory, writable=True)
        addresses, colsb = self._row_addresses("TILESTORED", tile, offset, stride)
        first = self.start_row
        written = space.write_rows(addresses, self._bytes_of(tile)[first:])
        if written < len(addresses):
            self._stop_at("TILESTORED", first + written, space.fault(addresses[written], colsb, is_write=True))
        self._resume_at(0)

    def _multiply(self, name: str, a_type: str, b_type: str, c: int, a: int, b: int) -> None:
        """C += A @ B, where B is VNNI-packed."""
        _check_generation(name, self.generation)
        self._check_shapes(name, c, a, b)
        self._accumulate(c, _form(name, a_type, b_type, self.config.colsb[a]), self._bytes_of(a), self._bytes_of(b))
        self._resume_at(0)

    def _accumulate(self, c: int, form: Form, a: Array, b: Array) -> None:
        """The operands are bytes. Those of several instructions may be joined along K."""
        path = form.datapath
        left = a.view(path.a.code_dtype)
        right = unpacked(b.view(path.b.code_dtype), DWORD_BYTES // left.itemsize)
        if form.name == "TCMMRLFP16PS":
            left[:, 1::2] ^= F16.sign_bit
        elif form.name == "TCMMIMFP16PS":
            left = left[:, np.arange(left.shape[1]) ^ 1]
        total = self._bytes_of(c).view(np.uint32)
        operands = BitArray(left[None], path.a), BitArray(right[None], path.b), BitArray(total[None], path.d)
        work = 0 if path.rule.is_easy(*operands) else OUTPUTS_PER_CALL * left.shape[1]
        result = path.rule.apply(*operands, engine_for(path.rule, self.engine, work))
        self.data[c] = 0
        self.data[c].view(np.uint32)[: total.shape[0], : total.shape[1]] = result.codes[0]
        if self.on_multiply:
            self.on_multiply(form.name, Product(*(batch[0] for batch in (*operands, result))))

    tdpbssd = partialmethod(_multiply, "TDPBSSD", "s8", "s8")
    tdpbsud = partialmethod(_multiply, "TDPBSUD", "s8", "u8")
    tdpbusd = partialmethod(_multiply, "TDPBUSD", "u8", "s8")
    tdpbuud = partialmethod(_multiply, "TDPBUUD", "u8", "u8")
    tdpbf16ps = partialmethod(_multiply, "TDPBF16PS", "bf16", "bf16")
    tdpfp16ps = partialmethod(_multiply, "TDPFP16PS", "f16", "f16")
    tcmmrlfp16ps = partialmethod(_multiply, "TCMMRLFP16PS", "f16", "f16")
    tcmmimfp16ps = partialmethod(_multiply, "TCMMIMFP16PS", "f16", "f16")

    def _unmodelled(self, c: int, a: int, b: int) -> NoReturn:
        raise Unsupported("No hardware evidence settles AMX's FP8 and TF32 multiplies. Widen the operands to bf16.")

    tdpbf8ps = tdpbhf8ps = tdphbf8ps = tdphf8ps = tmmultf32ps = _unmodelled

    def _bytes_of(self, tile: int) -> Array:
        return self.data[tile, : self.config.rows[tile], : self.config.colsb[tile]].copy()

    def _resume_at(self, row: int) -> None:
        if row != self.start_row:
            self.config = replace(self.config, start_row=row)

    def _shape(self, name: str, tile: int, *, whole_dwords: bool = True) -> tuple[int, int]:
        tile = check_int("A tile number", tile)
        if not self.config.palette:
            raise InvalidOpcode(f"{name} raises #UD: the tiles are not configured. Call ldtilecfg first.")
        if not 0 <= tile < TILES:
            raise InvalidOpcode(f"{name} raises #UD: there is no tmm{tile}. Use 0 to 7.")
        rows, colsb = self.config.rows[tile], self.config.colsb[tile]
        if not rows:
            raise InvalidOpcode(
                f"{name} raises #UD: tmm{tile} has no shape. Give it rows and colsb in the configuration."
            )
        if whole_dwords and colsb % DWORD_BYTES:
            raise InvalidOpcode(f"{name} raises #UD: tmm{tile} has rows of {colsb} bytes. Use a multiple of 4.")
        return rows, colsb

    def _check_shapes(self, name: str, c: int, a: int, b: int) -> None:
        (c_rows, c_bytes), (a_rows, a_bytes), (b_rows, b_bytes) = (self._shape(name, tile) for tile in (c, a, b))
        if len({c, a, b}) < 3:
            reason = f"C, A and B are tmm{c}, tmm{a} and tmm{b}. Use three different tiles"
        elif c_rows != a_rows:
            reason = f"C has {c_rows} rows and A {a_rows}. Give both M rows"
        elif c_bytes != b_bytes:
            reason = f"C has rows of {c_bytes} bytes and B of {b_bytes}. Give both 4 N bytes, with B VNNI-packed"
        elif a_bytes != DWORD_BYTES * b_rows:
            reason = f"A has rows of {a_bytes} bytes and B has {b_rows} rows. Give B one for every 4 bytes of A"
        else:
            return
        raise InvalidOpcode(f"{name} raises #UD: {reason}.")

    def _row_addresses(self, name: str, tile: int, offset: int, stride: int) -> tuple[list[int], int]:
        """From start_row on. Addresses wrap at 64 bits, so a stride may be negative in either spelling."""
        offset = check_int("offset", offset, -(2**63), 2**64 - 1)
        stride = check_int("stride", stride, -(2**63), 2**64 - 1)
        rows, colsb = self._shape(name, tile)
        if self.start_row >= rows:
            raise InvalidOpcode(
                f"{name} raises #UD: start_row is {self.start_row}, but tmm{tile} has {rows} rows. Lower it."
            )
        return [(offset + row * stride) % 2**64 for row in range(self.start_row, rows)], colsb

    def _stop_at(self, name: str, row: int, fault: Fault) -> NoReturn:
        """As on a CPU, a fault leaves the earlier rows done and start_row at this one, so a retry resumes."""
        self._resume_at(row)
        raise fault.reworded(
            f"{name}: row {row} is {fault}. Check that offset and stride are in bytes. start_row is now {row}."
        )


@cache
def _form(name: str, a_type: str, b_type: str, a_colsb: int) -> Form:
    a, b = FORMATS[a_type], FORMATS[b_type]
    return Form(name, amx_datapath(a, b, k_step=8 * a_colsb // a.bits))


@cache
def _check_generation(name: str, generation: str) -> None:
    having = [each for each, features in GENERATIONS.items() if any(name in one.mnemonics for one in features)]
    if generation not in having:
        raise InvalidOpcode(
            f"{name} raises #UD: {generation} does not have it. Test CPUID first, or set the generation to {having[0]}."
        )

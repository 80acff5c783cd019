"""`Tiles`: one thread's `TileUnit`, and where its state came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hwsim.amx import TileConfig, TileUnit
from hwsim.frontends.amx.decoding import Instruction
from hwsim.frontends.amx.linux.memory import ThreadMemory
from hwsim.frontends.amx.linux.ptrace import Registers

_CONFIG_BYTES = 64


class Origin(NamedTuple):
    """What reset the tiles: an instruction, with its address if that is known, or something that Linux did."""

    what: str
    address: int | None = None


class Tiles:
    def __init__(self, new_unit: Callable[[], TileUnit], origin: Origin) -> None:
        self._new_unit = new_unit
        self.unit = new_unit()
        self.origin = origin
        """Of the configuration, or of its absence."""
        self.attempted: TileConfig | None = None
        """What LDTILECFG last read, legal or not."""
        self._filled: set[int] = set()
        self._zeroed_by: dict[int, Origin] = {}

    @property
    def is_configured(self) -> bool:
        return bool(self.unit.config.palette)

    def inherited(self) -> Tiles:
        """Linux gives a new thread or process the configuration, and none of the data."""
        tiles = Tiles(self._new_unit, self.origin)
        tiles.unit.ldtilecfg(self.unit.config)
        tiles._zeroed_by = self._zeroed_by | dict.fromkeys(self._filled, Origin("a fork or a new thread"))
        return tiles

    def configure(self, config: TileConfig, origin: Origin) -> None:
        self.attempted = config
        self.unit.ldtilecfg(config)
        self.origin = origin
        self._zeroed_by |= dict.fromkeys(self._filled, origin)
        self._filled.clear()

    def run(self, instruction: Instruction, registers: Registers, memory: ThreadMemory) -> dict[int, Origin]:
        """It gives the tiles that the instruction has read although their contents were lost, and what to."""
        name, tiles, address = instruction.mnemonic, instruction.tiles, instruction.address
        if not tiles:
            self._run_on_configuration(name, address.whole(registers) if address else 0, registers.rip, memory)
            return {}
        place = (memory, *address.start_and_stride(registers)) if address else ()
        getattr(self.unit, name)(*tiles, *place)

        read = () if name.startswith(("tileload", "tilezero")) else tiles
        lost = {tile: self._zeroed_by.pop(tile) for tile in read if tile in self._zeroed_by}
        self._zeroed_by.pop(tiles[0], None)
        if name == "tilezero":
            self._filled.discard(tiles[0])
        elif name != "tilestored":
            self._filled.add(tiles[0])
        return lost

    def _run_on_configuration(self, name: str, address: int, rip: int, memory: ThreadMemory) -> None:
        if name == "tilerelease":
            self.configure(TileConfig(palette=0), Origin(name, rip))
        elif name == "ldtilecfg" and (image := memory.read(address, _CONFIG_BYTES)):
            self.configure(TileConfig.decode(image), Origin(name, rip))
        elif name == "ldtilecfg" or not memory.write(address, self.unit.sttilecfg()):
            fault = memory.fault(address, _CONFIG_BYTES, is_write=name == "sttilecfg")
            raise fault.reworded(f"{name.upper()}: the configuration is {fault}. Check the pointer.")

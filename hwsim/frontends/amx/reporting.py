"""A run's faults and warnings, as events with source lines, and its counts."""

from __future__ import annotations

from dataclasses import replace

from hwsim.amx import GeneralProtection
from hwsim.errors import FAULT_KINDS, Fault
from hwsim.findings import Accept, Access, Finding
from hwsim.findings.problems import Problem
from hwsim.findings.record import Place
from hwsim.frontends.amx.decoding import Instruction, Kind
from hwsim.frontends.amx.linux.memory import BadAddress, ThreadMemory
from hwsim.frontends.amx.linux.symbols import Location, locate
from hwsim.frontends.amx.tiles import Origin, Tiles
from hwsim.frontends.session.report import Event, Report
from hwsim.frontends.session.settings import Settings
from hwsim.frontends.session.summary import Summary

_DELETED_STORES = (
    "No tile has a shape. If the source sets them, the compiler may have deleted those stores: GCC 12's "
    '_tile_loadconfig declares only 8 bytes as read. Put asm volatile("" :: "r"(&config) : "memory") before it.'
)


class Site:
    """An instruction at an address of a stopped thread."""

    def __init__(self, instruction: Instruction, address: int, memory: ThreadMemory) -> None:
        self.instruction = instruction
        self._memory = memory
        self._location = locate(memory, address)
        self.place = _place(instruction.text, self._location)

    def fault(self, fault: Fault, tiles: Tiles) -> Event:
        address = fault.signal.address if isinstance(fault, BadAddress) else None
        operands = ", ".join(f"tmm{tile}" for tile in self.instruction.tiles)
        access = Access(self.place, space="register", memory=operands, address=address)
        cause = "\n".join([f"{self.place}:", str(fault), self._state(fault, tiles)]).rstrip()
        finding = self._named(Finding("fault", cause, FAULT_KINDS[fault.kind], (access,), kind=fault.kind))
        return Event.of("error", finding.kernel, finding)

    def refusal(self) -> Event:
        """For an instruction that neither the model nor the host has."""
        if self.instruction.kind is Kind.UNMODELLED:
            why = "which is newer than the modelled generations. Use the bf16, f16 or int8 forms."
        else:
            why = "which this CPU lacks. Only tile instructions are simulated: build without it, or use another host."
        message = f"{self.place} needs {self.instruction.feature}, {why}"
        return Event("refusal", self._location.function, message)

    def without_permission(self) -> Finding:
        return self._named(Problem.NO_TILE_PERMISSION.found(Access(self.place)))

    def reading_zeroed(self, tile: int, origin: Origin) -> Finding:
        reading = Access(self.place, action="read", space="register", memory=f"tmm{tile}")
        zeroing = reading._replace(place=self._place_of(origin), action="write")
        return self._named(Problem.ZEROED_TILE.found(reading, zeroing))

    def _state(self, fault: Fault, tiles: Tiles) -> str:
        if isinstance(fault, GeneralProtection):
            return f"The configuration is:\n{tiles.attempted and tiles.attempted.describe_tiles()}"
        if not self.instruction.tiles:
            return ""
        origin, config = self._place_of(tiles.origin), tiles.unit.config
        if not tiles.is_configured:
            return f"This thread has had no configuration since {origin}."
        state = f"The configuration is from {origin}:\n{config}"
        return state if any(config.rows) else f"{state}\n{_DELETED_STORES}"

    def _place_of(self, origin: Origin) -> Place:
        return (
            Place(origin.what) if origin.address is None else _place(origin.what, locate(self._memory, origin.address))
        )

    def _named(self, finding: Finding) -> Finding:
        """One cause is one line of source, or without debug information one instruction."""
        function = self._location.function
        return replace(finding, kernel=function, symbol=function if self._location.frames else self._location.code)


def _place(what: str, location: Location) -> Place:
    return Place(what, frames=location.frames) if location.frames else Place(f"{what} at {location.code}")


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.summary = Summary(settings)
        self._report = Report(is_live=True)
        self._report.listeners.append(self.summary.add)
        self.add = self._report.add

    def add_suspicious(self, finding: Finding) -> None:
        """It is a warning, unless the settings say otherwise."""
        if self.settings.checks == "off":
            return
        if entry := next((each for each in self.settings.accept if each.matches(finding)), None):
            self.add(Event.of("accepted", finding.kernel, replace(finding, accept=entry)))
        elif self.settings.checks == "strict":
            self.add(Event.of("error", finding.kernel, replace(finding, accept=Accept.covering(finding))))
        else:
            self.add(Event.of("warning", finding.kernel, finding))

    def add_caught(self, event: Event, *, has_failed: bool) -> None:
        """A process that handles a signal and ends well does the same on a Xeon. It may have been trying the CPU."""
        if has_failed or (event.finding and self.settings.checks == "strict"):
            self.add(event)
        else:
            self.add(event._replace(kind="warning", message=f"{event.message}\nThe program's own handler caught it."))

"""What becomes of a hazard: it is raised, collected, noted or dropped."""

from __future__ import annotations

from collections.abc import Callable

from hwsim.errors import Hazard, HazardWarning, check_choice, warn

CHECKS = ("error", "strict", "warn", "off")


class Findings:
    """Each code and pair of places in the program is kept, and warned of, once."""

    def __init__(self, checks: str) -> None:
        self.checks = check_choice("checks", checks, CHECKS)
        self.raises = self.checks in ("error", "strict")
        self._errors: dict[tuple[object, ...], Hazard] = {}
        self._notes: dict[tuple[object, ...], Hazard] = {}

    @property
    def collected(self) -> list[Hazard]:
        return list(self._errors.values())

    @property
    def notes(self) -> list[Hazard]:
        return [note for key, note in self._notes.items() if key not in self._errors]

    def report(self, code: str, message: str, *places: object) -> None:
        """An error."""
        if self.raises:
            raise Hazard(code, message)
        key = code, *places
        if self.checks == "warn" and key not in self._errors:
            self._errors[key] = Hazard(code, message)
            warn(HazardWarning, str(self._errors[key]))

    def note(self, code: str, message: Callable[[], str], *places: object) -> None:
        """What only `checks="strict"` raises. Notes recur, so the message is written only if it is needed."""
        if self.checks == "strict":
            raise Hazard(code, message())
        key = code, *places
        if self.checks != "off" and key not in self._notes:
            self._notes[key] = Hazard(code, message())

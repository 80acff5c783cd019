"""What becomes of a hazard: it is raised, collected or dropped."""

from __future__ import annotations

from hwsim.errors import Hazard, HazardWarning, check_choice, warn


class Findings:
    """With `checks="warn"`, each pair of places in the program is kept and warned of once."""

    def __init__(self, checks: str) -> None:
        self.checks = check_choice("checks", checks, ("error", "warn", "off"))
        self._by_places: dict[tuple[object, ...], Hazard] = {}

    @property
    def collected(self) -> list[Hazard]:
        return list(self._by_places.values())

    def report(self, code: str, message: str, *places: object) -> None:
        if self.checks == "error":
            raise Hazard(code, message)
        if self.checks == "warn" and (key := (code, *places)) not in self._by_places:
            self._by_places[key] = Hazard(code, message)
            warn(HazardWarning, str(self._by_places[key]))

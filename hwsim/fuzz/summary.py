"""`Summary`: a campaign's trials, counted and grouped."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from hwsim.fuzz.causes import family_of
from hwsim.fuzz.trials import Campaign, Cause, Trial
from hwsim.fuzz.verdicts import Verdict


class Summary:
    """`groups` has the numbers of the trials with each cause, and `scripts` the file that is saved for it."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.verdicts: Counter[Verdict] = Counter()
        self.groups: defaultdict[Cause, list[int]] = defaultdict(list)
        self.scripts: dict[Cause, Path] = {}
        self.opcodes: Counter[str] = Counter()
        self.accepted: Counter[str] = Counter()
        self.compiler_seconds = 0.0
        self.hwsim_seconds = 0.0
        self.device_programs = 0
        self.device_elements = 0
        self.resumed = 0
        self.was_interrupted = False

    def add(self, trial: Trial) -> None:
        self.verdicts[trial.verdict] += 1
        if trial.verdict is not Verdict.PASSED:
            self.groups[trial.cause].append(trial.number)
        self.opcodes.update(trial.opcodes)
        self.accepted.update(trial.accepted)
        self.compiler_seconds += trial.compiler_seconds
        self.hwsim_seconds += trial.hwsim_seconds
        self.device_programs += bool(trial.device_elements)
        self.device_elements += trial.device_elements

    @property
    def trials(self) -> int:
        return self.verdicts.total()

    @property
    def failures(self) -> list[dict[str, Any]]:
        groups = [cause for cause in self._causes if cause.verdict.is_failure]
        return [{**self._group(cause), "script": self.scripts.get(cause)} for cause in groups]

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """What the compiler has declined, or hwsim could not run."""
        return [self._group(cause) for cause in self._causes if not cause.verdict.is_failure]

    @property
    def opcode_families(self) -> list[str]:
        return sorted(set(map(family_of, self.opcodes)))

    def to_json(self) -> dict[str, Any]:
        campaign, device = self.campaign, self.campaign.device
        return {
            "compiler": campaign.target.compiler.name,
            "arch": campaign.target.chip.name,
            "seed": campaign.seed,
            "versions": campaign.versions,
            "trials": self.trials,
            "resumed": self.resumed,
            "interrupted": self.was_interrupted,
            "verdicts": {verdict.value: self.verdicts[verdict] for verdict in Verdict},
            "failures": self.failures,
            "skipped": self.skipped,
            "accepted": dict(self.accepted.most_common()),
            "opcodes": dict(sorted(self.opcodes.items())),
            "compiler_seconds": round(self.compiler_seconds, 2),
            "hwsim_seconds": round(self.hwsim_seconds, 2),
            "device": device
            and {**device._asdict(), "programs": self.device_programs, "elements": self.device_elements},
        }

    @property
    def _causes(self) -> list[Cause]:
        return sorted(self.groups, key=lambda cause: min(self.groups[cause]))

    def _group(self, cause: Cause) -> dict[str, Any]:
        return {"verdict": cause.verdict.value, "cause": cause.words, "trials": sorted(self.groups[cause])}

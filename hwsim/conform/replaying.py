"""Holding the model against recordings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hwsim.conform import stores
from hwsim.conform.differences import Difference, known_difference
from hwsim.conform.failing import describe_case, dot_product
from hwsim.conform.published import RESULT_NAME, read_published
from hwsim.conform.recording import SUFFIX, Recording
from hwsim.errors import Hazard, IllegalInstruction, InvalidInput, Unsupported
from hwsim.numerics.arrays import Array, codes_of

_NOT_THE_CHIPS_DOING = re.compile(r"^cuModuleLoad|OUT_OF_MEMORY|COOPERATIVE_LAUNCH_TOO_LARGE")
"""Refusals that come of an old driver, or of a device that is full."""


@dataclass(frozen=True)
class Result:
    """One probe. A case is one output element, one run of an AMX program, or one fault.

    `origin` is the device's kind, or "published". `note` has the smallest failing case, or says why nothing was
    compared. `known` is the review of a mismatch.
    """

    name: str
    origin: str
    device: str
    cases: int
    mismatches: int
    note: str = ""
    behaviours: list[str] = field(default_factory=list)
    known: Difference | None = None
    ran: bool = True

    @property
    def is_new_difference(self) -> bool:
        return self.mismatches > 0 and not self.known

    @property
    def verdict(self) -> str:
        if self.mismatches:
            return "known difference" if self.known else "DIFFERS"
        return "same" if self.cases else "not modelled" if self.ran else "not run"


def replay(*paths: str | os.PathLike[str], engine: str = "auto") -> Iterator[Result]:
    """A result for each recording in these files, archives and folders, and for each public result file."""
    for path in _files(map(Path, paths)):
        if RESULT_NAME.fullmatch(path.name):
            yield _published(path, engine)
            continue
        for recording in stores.recordings_in(path) if stores.is_zip(path) else [Recording.read(path)]:
            yield compare(recording, engine)


def compare(recording: Recording, engine: str = "auto") -> Result:
    job, theirs, origin = recording.job, recording.outcome, recording.origin

    def result(cases: int, mismatches: int, note: str = "") -> Result:
        known = known_difference(recording.name, origin.arch) if mismatches and origin.kind != "simulator" else None
        behaviours = job.about.get("behaviours", [])
        return Result(recording.name, origin.kind, origin.device, cases, mismatches, note, behaviours, known)

    ending = f"{theirs.ending} {theirs.detail}".strip()
    if theirs.ending == "refused" and _NOT_THE_CHIPS_DOING.search(theirs.detail):
        return replace(result(0, 0, ending), ran=False)
    if "undefined" in job.about:
        return result(0, 0, f"{job.about['undefined']} (the device: {ending})")
    try:
        ours = job.simulate(origin.arch, engine)
    except Unsupported as error:
        return result(0, 0, " ".join(str(error).split()))
    except (Hazard, IllegalInstruction, InvalidInput) as error:  # a probe that is meant to be undefined says so
        return result(1, 1, f"The device: {ending}. The model: {error}")
    if ours.ending != theirs.ending:
        return result(1, 1, f"The device: {ending}. The model: {ours.ending} {ours.detail}")
    if ours.ending != "ok":
        return result(1, 0)
    note, differences = "", []
    for name, model in ours.outputs.items():
        if name not in theirs.outputs or theirs.outputs[name].shape != model.shape:
            raise InvalidInput(f"The recording {recording.name} lacks its output {name}. Record it again.")
        got, wanted = codes_of(theirs.outputs[name]), codes_of(model)
        differences.append(got != wanted)
        if differences[-1].any() and not note:
            note = describe_case(job, origin.arch, name, np.argwhere(differences[-1]), got, wanted)
    if origin.arch == "amx":
        differences = [_by_run(differences)]
    return result(sum(each.size for each in differences), sum(int(each.sum()) for each in differences), note)


def _by_run(differences: list[Array]) -> Array:
    """AMX programs return whole pages, of which most bytes are inputs. To count those would overstate the evidence."""
    return np.asarray(np.any([each.reshape(len(each), -1).any(axis=1) for each in differences], axis=0))


def _published(path: Path, engine: str) -> Result:
    cases = read_published(path)
    got, wanted, note = codes_of(cases.d), codes_of(cases.model(engine)), ""
    if (wrong := np.flatnonzero(got != wanted)).size:
        i = min(wrong, key=lambda row: np.count_nonzero(cases.a[row]))
        note = f"case {i + 1}: the device gave {got[i]:#x}, the model {wanted[i]:#x}, for "
        note += dot_product(cases.a[i], cases.b[i], cases.c[i])
    name, behaviour = "/".join(path.absolute().parts[-3:]), cases.datapath.behaviour or ""
    return Result(name, "published", path.name.split("_")[1], got.size, wrong.size, note, [behaviour])


def _holds_results(path: Path) -> bool:
    return stores.is_recording(path) or stores.is_archive(path) or bool(RESULT_NAME.fullmatch(path.name))


def _files(paths: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InvalidInput(f"{path} does not exist. Pass a recording, or a folder that holds some.")
        if path.is_dir():
            files = [x for x in sorted(path.rglob("*")) if _holds_results(x)]
        else:
            files = stores.parts_of(path) if stores.is_zip(path) else [path]
        if not files:
            raise InvalidInput(
                f"{path} holds no recordings. Pass a folder with archives, *{SUFFIX} or d_GPU_fp32.txt files."
            )
        found |= {file.resolve(): file for file in files}
    if not found:
        raise InvalidInput("No path is given. Pass a recording, or a folder that holds some.")
    return list(found.values())

"""The file that holds one job and its outcome.

It is a zip of `header.json`, `source`, and the raw little-endian bytes of `inputs/NAME` and `outputs/NAME`. A last
member, `sha256`, is the digest of the others' names, sizes and bytes, in the order of their names.

Format 2 added a job's `cluster`, `cooperative` and struct arguments. Format 3 added what captured launches need:
`entry`, `variables`, `pointers` and a block of three axes. An older job has the defaults.
"""

from __future__ import annotations

import datetime
import hashlib
import io
import json
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

import hwsim
from hwsim.conform import zips
from hwsim.conform.devices import Origin
from hwsim.conform.job import Job, Outcome
from hwsim.errors import InvalidInput
from hwsim.files import write_atomically
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of

FORMAT = 3
SUFFIX = ".hwrec"
MAX_BYTES = zips.MAX_BYTES
_JOB_FIELDS = [each.name for each in fields(Job) if each.name not in ("source", "arrays")]


@dataclass(frozen=True)
class Recording:
    """One job, with what a device made of it."""

    name: str
    origin: Origin
    job: Job
    outcome: Outcome
    date: str = field(default_factory=lambda: datetime.datetime.now(datetime.UTC).date().isoformat())

    def save(self, folder: Path) -> Path:
        write_atomically(path := folder / f"{self.name}{SUFFIX}", self.encode())
        return path

    def encode(self) -> bytes:
        groups = {"inputs": self.job.arrays, "outputs": self.outcome.outputs}
        header = {
            "format": FORMAT,
            "hwsim": hwsim.__version__,
            "name": self.name,
            "date": self.date,
            "origin": self.origin._asdict(),
            "job": {name: getattr(self.job, name) for name in _JOB_FIELDS},
            "ending": self.outcome.ending,
            "detail": self.outcome.detail,
            **{
                group: {name: [format_of(x.dtype).name, *x.shape] for name, x in arrays.items()}
                for group, arrays in groups.items()
            },
        }
        members = {"header.json": json.dumps(header, indent=1).encode(), "source": self.job.source.encode()}
        members |= {f"{group}/{name}": x.tobytes() for group, arrays in groups.items() for name, x in arrays.items()}
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, data in {**members, "sha256": _digest(members)}.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_LZMA)
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path | str) -> Recording:
        with zips.reading(path):
            data = zips.bytes_of(Path(path))
        return cls.decode(data, path)

    @classmethod
    def decode(cls, data: bytes, place: object) -> Recording:
        """`place` names the file in an error."""
        with zips.reading(place):
            members = zips.unpack(data)
            header = json.loads(members["header.json"])
            if header["format"] > FORMAT:
                raise InvalidInput(
                    f"it has format {header['format']}, and this hwsim reads up to {FORMAT}. Upgrade hwsim"
                )
            if members.pop("sha256") != _digest(members):
                raise InvalidInput("it has been altered, since its digest is wrong. Record it again")
            return cls._of(header, members)

    @classmethod
    def _of(cls, header: dict[str, Any], members: dict[str, bytes]) -> Recording:
        def arrays(group: str) -> dict[str, Array]:
            return {
                name: np.frombuffer(members[f"{group}/{name}"], format_of(type).dtype).reshape(shape)
                for name, (type, *shape) in header[group].items()
            }

        job = Job(members["source"].decode(), arrays("inputs"), **header["job"])
        outcome = Outcome(arrays("outputs"), header["ending"], header["detail"])
        return cls(header["name"], Origin(**header["origin"]), job, outcome, header["date"])


def _digest(members: dict[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name, data in sorted(members.items()):
        digest.update(f"{name}\0{len(data)}\0".encode() + data)
    return digest.hexdigest().encode()

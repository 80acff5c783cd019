"""The one device, and the versions of the driver and the runtime."""

from __future__ import annotations

from hwsim.frontends.cuda import properties
from hwsim.frontends.cuda.api.table import Int, Needs, Unsigned, Word, entry
from hwsim.frontends.cuda.memory import TOTAL_BYTES
from hwsim.frontends.cuda.session import Session
from hwsim.frontends.cuda.status import CudaError, Status, require

DRIVER_VERSION = 13090  # no older than any CUDA 13 toolkit, or a program would ask for a newer driver
_RUNTIME_VERSIONS = {12: 12090, 13: 13000}


def require_device(device: int) -> None:
    require(device == 0, f"There is one device, and {device} was asked for.", Status.INVALID_DEVICE)


@entry("cuInit", Needs.NOTHING)
def initialise(session: Session, flags: Unsigned) -> None:
    require(flags == 0, "The flags must be 0.")
    session.is_initialised = True


@entry("cuDriverGetVersion cudaDriverGetVersion", Needs.NOTHING)
def driver_version(session: Session, out: Word) -> None:
    session.client.put(out, "i", DRIVER_VERSION)


@entry("cudaRuntimeGetVersion", Needs.NOTHING)
def runtime_version(session: Session, out: Word) -> None:
    session.client.put(out, "i", _RUNTIME_VERSIONS[session.call.runtime])


@entry("cuDeviceGetCount cudaGetDeviceCount", Needs.DRIVER)
def count(session: Session, out: Word) -> None:
    session.client.put(out, "i", 1)


@entry("cuDeviceGet", Needs.DRIVER)
def by_ordinal(session: Session, out: Word, ordinal: Int) -> None:
    require_device(ordinal)
    session.client.put(out, "i", 0)


@entry("cudaGetDevice cudaChooseDevice cuCtxGetDevice", Needs.DRIVER)
def current(session: Session, out: Word) -> None:
    if not session.call.runtime and not session.thread.contexts:
        raise CudaError(Status.INVALID_CONTEXT)  # libraries ask this to learn whether there is one
    session.client.put(out, "i", 0)


@entry("cuDeviceGetName", Needs.DRIVER)
def name(session: Session, out: Word, room: Int, device: Int) -> None:
    require_device(device)
    require(room > 0, "The buffer has no room.")
    session.client.write(out, properties.device_name(session.chip).encode()[: room - 1] + b"\0")


@entry("cuDeviceGetUuid", Needs.DRIVER)
def uuid(session: Session, out: Word, device: Int) -> None:
    require_device(device)
    session.client.write(out, properties.UUID)


@entry("cuDeviceTotalMem", Needs.DRIVER)
def total_memory(session: Session, out: Word, device: Int) -> None:
    require_device(device)
    session.client.put(out, "Q", TOTAL_BYTES)


@entry("cuDeviceComputeCapability", Needs.DRIVER)
def compute_capability(session: Session, major: Word, minor: Word, device: Int) -> None:
    require_device(device)
    session.client.put(major, "i", session.chip.number // 10)
    session.client.put(minor, "i", session.chip.number % 10)


@entry("cuDeviceGetAttribute cudaDeviceGetAttribute", Needs.DRIVER)
def attribute(session: Session, out: Word, which: Int, device: Int) -> None:
    require_device(device)
    require(1 <= which <= properties.LAST_ATTRIBUTE, f"There is no attribute {which}.")
    session.client.put(out, "i", properties.attribute_values(session.chip, session.device.sms).get(which, 0))


@entry("cudaGetDeviceProperties", Needs.DRIVER)
def all_properties(session: Session, out: Word, device: Int) -> None:
    require_device(device)
    session.client.write(out, properties.device_properties(session.chip, session.device.sms, session.call.runtime))


@entry("cuDeviceCanAccessPeer cudaDeviceCanAccessPeer", Needs.DRIVER)
def can_access_peer(session: Session, out: Word, device: Int, peer: Int) -> None:
    require_device(device)
    require_device(peer)
    session.client.put(out, "i", 0)

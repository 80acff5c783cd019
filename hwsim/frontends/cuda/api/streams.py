"""Streams and events. All work is done before the call that asks for it returns, so nothing ever has to wait."""

from __future__ import annotations

import time
from dataclasses import dataclass

from hwsim.frontends.cuda.api.table import Int, Unsigned, Word, entry
from hwsim.frontends.cuda.session import Session
from hwsim.frontends.cuda.status import CudaError, Status

_DEFAULT_STREAMS = (0, 1, 2)  # the null, legacy and per-thread ones
_DISABLE_TIMING = 2
_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -5


@dataclass
class Stream:
    flags: int = 0
    priority: int = 0


@dataclass
class Event:
    flags: int = 0
    recorded_at: float | None = None


def stream_of(session: Session, handle: int) -> Stream:
    return Stream() if handle in _DEFAULT_STREAMS else session.handles.get(handle, Stream)


@entry("cuStreamCreateWithPriority cudaStreamCreateWithPriority")
def create_with_priority(session: Session, out: Word, flags: Unsigned, priority: Int) -> None:
    priority = min(max(priority, _GREATEST_PRIORITY), _LEAST_PRIORITY)
    session.client.put(out, "Q", session.handles.add(Stream(flags, priority)))


@entry("cuStreamCreate cudaStreamCreateWithFlags")
def create_with_flags(session: Session, out: Word, flags: Unsigned) -> None:
    create_with_priority(session, out, flags, 0)


@entry("cudaStreamCreate")
def create(session: Session, out: Word) -> None:
    create_with_priority(session, out, 0, 0)


@entry("cuStreamDestroy cudaStreamDestroy")
def destroy(session: Session, stream: Word) -> None:
    session.handles.remove(stream, Stream)


@entry("cuStreamGetFlags cudaStreamGetFlags")
def get_flags(session: Session, stream: Word, out: Word) -> None:
    session.client.put(out, "I", stream_of(session, stream).flags)


@entry("cuStreamGetPriority cudaStreamGetPriority")
def get_priority(session: Session, stream: Word, out: Word) -> None:
    session.client.put(out, "i", stream_of(session, stream).priority)


@entry("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange")
def priority_range(session: Session, least: Word, greatest: Word) -> None:
    session.client.put_if_wanted(least, "i", _LEAST_PRIORITY)
    session.client.put_if_wanted(greatest, "i", _GREATEST_PRIORITY)


@entry("cuStreamIsCapturing cudaStreamIsCapturing cuStreamGetCaptureInfo cudaStreamGetCaptureInfo")
def is_capturing(session: Session, stream: Word, out: Word) -> None:
    stream_of(session, stream)
    session.client.put(out, "i", 0)


@entry("cuStreamGetDevice cudaStreamGetDevice")
def get_device(session: Session, stream: Word, out: Word) -> None:
    stream_of(session, stream)
    session.client.put(out, "i", 0)


@entry("cuCtxSynchronize cudaDeviceSynchronize cudaThreadSynchronize")
def wait_for_device(session: Session) -> None:
    """Like any call that needs a context, it fails if a kernel has."""


@entry("cuStreamSynchronize cudaStreamSynchronize cuStreamQuery cudaStreamQuery")
def wait_for_stream(session: Session, stream: Word) -> None:
    stream_of(session, stream)


@entry("cuEventSynchronize cudaEventSynchronize cuEventQuery cudaEventQuery")
def wait_for_event(session: Session, event: Word) -> None:
    session.handles.get(event, Event)


@entry("cuStreamWaitEvent cudaStreamWaitEvent")
def make_stream_wait(session: Session, stream: Word, event: Word) -> None:
    stream_of(session, stream)
    session.handles.get(event, Event)


@entry("cuLaunchHostFunc cudaLaunchHostFunc")
def call_host_function(session: Session, stream: Word, function: Word, data: Word) -> None:
    stream_of(session, stream)
    session.client.call_back(function, data)


@entry("cuStreamAddCallback cudaStreamAddCallback")
def call_back(session: Session, stream: Word, function: Word, data: Word) -> None:
    stream_of(session, stream)
    session.client.call_back(function, stream, Status.SUCCESS.code, data)


@entry("cuEventCreate cudaEventCreateWithFlags")
def create_event_with_flags(session: Session, out: Word, flags: Unsigned) -> None:
    session.client.put(out, "Q", session.handles.add(Event(flags)))


@entry("cudaEventCreate")
def create_event(session: Session, out: Word) -> None:
    create_event_with_flags(session, out, 0)


@entry("cuEventDestroy cudaEventDestroy")
def destroy_event(session: Session, event: Word) -> None:
    session.handles.remove(event, Event)


@entry("cuEventRecord cudaEventRecord cuEventRecordWithFlags cudaEventRecordWithFlags")
def record(session: Session, event: Word, stream: Word) -> None:
    stream_of(session, stream)
    session.handles.get(event, Event).recorded_at = time.monotonic()


@entry("cuEventElapsedTime cudaEventElapsedTime")
def elapsed_milliseconds(session: Session, out: Word, start: Word, end: Word) -> None:
    """The simulator's own time, which says nothing of a GPU's."""
    first, last = session.handles.get(start, Event), session.handles.get(end, Event)
    if first.recorded_at is None or last.recorded_at is None or (first.flags | last.flags) & _DISABLE_TIMING:
        raise CudaError(Status.INVALID_HANDLE, "An event has not been recorded, or was made without timing.")
    session.client.put(out, "f", 1000 * (last.recorded_at - first.recorded_at))

"""The last error, and the names of errors."""

from __future__ import annotations

from hwsim.frontends.cuda.api.table import Int, Needs, Word, entry
from hwsim.frontends.cuda.session import Session
from hwsim.frontends.cuda.status import BY_CODE, CudaError, Status

_UNKNOWN = "unrecognized error code"


@entry("cudaPeekAtLastError", Needs.NOTHING)
def peek(session: Session) -> int:
    sticky = session.sticky_error if session.has_given_sticky_error else None
    return (sticky or session.thread.last_error).code


@entry("cudaGetLastError", Needs.NOTHING)
def take(session: Session) -> int:
    code = peek(session)
    session.thread.last_error = Status.SUCCESS
    return code


@entry("cudaGetErrorName", Needs.NOTHING)
def runtime_name(session: Session, code: Int) -> int:
    return session.client.keep(BY_CODE[code].runtime_name if code in BY_CODE else _UNKNOWN)


@entry("cudaGetErrorString", Needs.NOTHING)
def runtime_text(session: Session, code: Int) -> int:
    return session.client.keep(BY_CODE[code].text if code in BY_CODE else _UNKNOWN)


@entry("cuGetErrorName cuGetErrorString", Needs.NOTHING)
def driver_name_or_text(session: Session, code: Int, out: Word) -> None:
    if code not in BY_CODE:
        session.client.put(out, "Q", 0)
        raise CudaError(Status.INVALID_VALUE)
    text = BY_CODE[code].driver_name if session.call.name == "cuGetErrorName" else BY_CODE[code].text
    session.client.put(out, "Q", session.client.keep(text))

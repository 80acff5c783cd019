"""These names are in `hwsim.ptx.host`, and stay importable from here."""

from hwsim.ptx.host.kernel import DEFAULT_MAX_STEPS, Kernel, load
from hwsim.ptx.host.results import Launch, Snapshot, Stop

__all__ = ["DEFAULT_MAX_STEPS", "Kernel", "Launch", "Snapshot", "Stop", "load"]

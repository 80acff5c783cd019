"""The exceptions that tile instructions raise on a CPU."""

from hwsim.errors import Fault


class InvalidOpcode(Fault):
    """#UD, which a Linux process sees as SIGILL."""


class GeneralProtection(Fault):
    """#GP, which a Linux process sees as SIGSEGV."""

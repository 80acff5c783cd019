"""Where elements live: which thread and register holds each one, and how swizzles move them in memory."""

from hwsim.layout.reuse import Reuse
from hwsim.layout.swizzles import Swizzle
from hwsim.layout.threadmap import Layout, Mode, Place

__all__ = ["Layout", "Mode", "Place", "Reuse", "Swizzle"]

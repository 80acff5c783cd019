"""Number formats, rounding, and lane-wise arithmetic on bit patterns."""

from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import FORMATS, Format, format_of

__all__ = ["FORMATS", "BitArray", "Format", "format_of"]

"""hwsim in your own tests: bit assertions, the diagnosis of a wrong tile, and Hypothesis strategies."""

from typing import TYPE_CHECKING

from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim.testing import strategies
    from hwsim.testing.comparison import Mismatch, assert_bits_equal, compare_bits
    from hwsim.testing.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "Mismatch", "assert_bits_equal", "compare_bits", "diagnose", "strategies"]

_HOMES = dict.fromkeys(("Mismatch", "assert_bits_equal", "compare_bits"), "comparison")
__getattr__, __dir__ = on_first_use(globals(), _HOMES | {"Diagnosis": "diagnosis", "diagnose": "diagnosis"})

"""Naming the mistake behind a wrong product, by making each known mistake and comparing the bits.

`catalogue` lists the families of mistakes, `screening` tries each on a few outputs, `judging` weighs the survivors
on all of them, and `search` gives the verdict.
"""

from hwsim.testing.diagnosis.search import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]

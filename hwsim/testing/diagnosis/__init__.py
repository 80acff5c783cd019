"""Naming the mistake behind a wrong product, by making each known mistake and comparing the bits."""

from hwsim.testing.diagnosis.search import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]

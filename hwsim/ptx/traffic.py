"""This name is in `hwsim.ptx.checks`, and stays importable from here."""

from hwsim.ptx.checks.banks import BankUse

__all__ = ["BankUse"]

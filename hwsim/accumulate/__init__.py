"""Every dot-product rule, and the two engines that run them."""

from hwsim.accumulate.block import BlockRule
from hwsim.accumulate.double import FmaRule
from hwsim.accumulate.groups import GroupRule
from hwsim.accumulate.integer import IntegerRule
from hwsim.accumulate.rule import Rule
from hwsim.accumulate.two_chains import TwoChainRule

__all__ = ["BlockRule", "FmaRule", "GroupRule", "IntegerRule", "Rule", "TwoChainRule"]

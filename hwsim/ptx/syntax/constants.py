"""Constant expressions (PTX manual, section 4.5). Integers have 64 bits, signed or not, and floats are doubles."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from hwsim.ptx.syntax.tokens import Real, Token, Tokens, error_at

_STRENGTHS = {
    symbol: strength
    for strength, symbols in enumerate(("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), 1)
    for symbol in symbols.split()
}
_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
_COMPARISONS |= {"<=": operator.le, ">=": operator.ge}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


class _Integer(NamedTuple):
    value: int
    is_unsigned: bool

    @classmethod
    def wrapping(cls, value: int, is_unsigned: bool = False) -> _Integer:
        return cls(value % 2**64 if is_unsigned else (value + 2**63) % 2**64 - 2**63, is_unsigned)


_Value = _Integer | Real


class Constants(Tokens):
    def constant(self) -> int | Real:
        value = self._conditional()
        return value.value if isinstance(value, _Integer) else value

    def integer(self) -> int:
        return self._as_integer(self._conditional()).value

    def count(self) -> int:
        """An integer that stands between `<` and `>`."""
        return self._as_integer(self._binary(_STRENGTHS["<<"])).value

    def _as_integer(self, value: _Value) -> _Integer:
        if isinstance(value, Real):
            raise self.error("the number before this must be an integer.")
        return value

    def _conditional(self) -> _Value:
        condition = self._binary(1)
        if not self.accept("?"):
            return condition
        with self.nested():
            first = self._conditional()
            self.expect(":")
            second = self._conditional()
        chosen = first if self._as_integer(condition).value else second
        if isinstance(first, Real) and isinstance(second, Real):
            return chosen
        is_unsigned = self._as_integer(first).is_unsigned | self._as_integer(second).is_unsigned
        return _Integer.wrapping(self._as_integer(chosen).value, is_unsigned)

    def _binary(self, weakest: int) -> _Value:
        left = self._unary()
        while _STRENGTHS.get(self.next.text, 0) >= weakest:
            symbol = self.take()
            right = self._binary(_STRENGTHS[symbol.text] + 1)
            if isinstance(left, _Integer) and isinstance(right, _Integer):
                left = _of_integers(symbol, left, right)
            else:
                left = _of_doubles(symbol, left, right)
        return left

    def _unary(self) -> _Value:
        if self.next.kind == "number":
            return _number(self.take())
        if self.accept("WARP_SZ"):
            return _Integer(32, False)
        if self.next.text not in tuple("-+~!("):
            raise self.expected("a number")
        with self.nested():
            symbol = self.take().text
            if symbol == "(":
                return self._in_parentheses()
            value = self._unary()
        if isinstance(value, Real) and symbol in "+-":
            return Real(value.code ^ 1 << value.bits - 1, value.bits) if symbol == "-" else value
        number, is_unsigned = self._as_integer(value)
        results = {
            "+": (number, is_unsigned),
            "-": (-number, is_unsigned),
            "~": (~number, True),
            "!": (not number, False),
        }
        return _Integer.wrapping(*results[symbol])

    def _in_parentheses(self) -> _Value:
        if self.next.text in (".s64", ".u64"):
            is_unsigned = self.take().text == ".u64"
            self.expect(")")
            return _Integer.wrapping(self._as_integer(self._unary()).value, is_unsigned)
        value = self._conditional()
        self.expect(")")
        return value


def _of_integers(token: Token, left: _Integer, right: _Integer) -> _Integer:
    symbol = token.text
    if symbol in ("<<", ">>"):
        shift = operator.lshift if symbol == "<<" else operator.rshift
        return _Integer.wrapping(shift(left.value, right.value % 64), left.is_unsigned)
    is_unsigned = left.is_unsigned or right.is_unsigned or symbol == "%"
    a, b = (_Integer.wrapping(each.value, is_unsigned).value for each in (left, right))
    if symbol in ("&&", "||"):
        return _Integer(int(bool(a and b if symbol == "&&" else a or b)), False)
    if symbol in _COMPARISONS:
        return _Integer(int(_COMPARISONS[symbol](a, b)), False)
    if symbol not in "/%":
        return _Integer.wrapping((_ARITHMETIC | _BITWISE)[symbol](a, b), is_unsigned)
    if not b:
        raise error_at(token.line, token.column, "this divides by zero.")
    quotient = abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))
    return _Integer.wrapping(quotient if symbol == "/" else a % b, is_unsigned)


def _of_doubles(token: Token, left: _Value, right: _Value) -> _Value:
    symbol, doubles = token.text, [each for each in (left, right) if isinstance(each, Real) and each.bits == 64]
    if len(doubles) < 2 or symbol not in (*_COMPARISONS, *_ARITHMETIC, "/"):
        raise error_at(token.line, token.column, f"{symbol} cannot take these numbers. Write its result.")
    a, b = (struct.unpack(">d", each.code.to_bytes(8))[0] for each in doubles)
    if symbol in _COMPARISONS:
        return _Integer(int(_COMPARISONS[symbol](a, b)), False)
    if symbol == "/" and not b:
        raise error_at(token.line, token.column, "this divides by zero.")
    result = a / b if symbol == "/" else _ARITHMETIC[symbol](a, b)
    if math.isnan(result):
        raise error_at(token.line, token.column, "this is not a number. Write its bits, as 0d7FF8000000000000.")
    return _double(result)


def _double(value: float) -> Real:
    return Real(int.from_bytes(struct.pack(">d", value)), 64)


def _number(token: Token) -> _Value:
    text = token.text.lower().removesuffix("u")
    if re.fullmatch(r"0f[0-9a-f]{8}|0d[0-9a-f]{16}", text):
        return Real(int(text[2:], 16), 4 * len(text[2:]))
    if re.fullmatch(r"0x[0-9a-f]{1,32}|0b[01]{1,64}|0[0-7]{0,32}|[1-9][0-9]{0,19}", text):
        value = int(text, 8 if text.isdigit() and text[0] == "0" else 0)
        if value < 2**64:
            return _Integer(value, token.text.endswith("U") or value >= 2**63)
    elif not text.isdigit() and re.fullmatch(r"[0-9.]+(e[-+]?[0-9]+)?", text):
        return _double(float(text))
    raise error_at(token.line, token.column, f"{token.text[:40]} is not a PTX number of at most 64 bits.")

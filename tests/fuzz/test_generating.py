from functools import cache, reduce
from typing import get_args

import pytest
from hypothesis import find as simplest
from hypothesis import given, settings

from hwsim.fuzz import evaluate, strategies
from hwsim.fuzz import language as tiles
from hwsim.fuzz.causes import ingredients
from hwsim.fuzz.compilers import NAMES, compiler_named
from hwsim.fuzz.dialect import AVOIDABLE, Dialect
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.generating import draw_program
from hwsim.fuzz.operators import OPERATORS
from hwsim.fuzz.shrinking import shrink
from hwsim.fuzz.trees import find, walk
from hwsim.isa.chips import chip_of
from hwsim.numerics.formats import F32
from tests.fuzz import toy


def dialect_of(compiler, arch="sm_90"):
    return compiler_named(compiler).dialect(chip_of(arch))


@cache
def drawn(dialect_name, count):
    return [draw_program(Dice.seeded(str(number)), dialect_of(*dialect_name.split())) for number in range(count)]


@pytest.mark.parametrize("count", [5, pytest.param(60, marks=pytest.mark.long)])
@pytest.mark.parametrize("dialect", [*NAMES, "triton sm_80"])
def test_every_program_has_one_right_answer(dialect, count):
    assert all(evaluate(program) for program in drawn(dialect, count))


def test_all_of_the_language_is_drawn():
    programs = tuple(drawn("triton", 200) + drawn("gluon", 5))
    nodes = [node for _, node in walk(programs)]
    assert {*get_args(tiles.Tile), *get_args(tiles.Statement), *get_args(tiles.Place)} <= set(map(type, nodes))
    assert {node.operator for node in nodes if isinstance(node, tiles.Lanewise)} == {*OPERATORS, "fma"}
    assert {node.to for node in nodes if isinstance(node, tiles.Cast)} == set(dialect_of("triton").dtypes)
    assert {program.ctas for program in programs} == {1, 2}
    assert any(node.is_specialised for node in nodes if isinstance(node, tiles.Loop))


def test_an_atomic_has_whole_words_to_swap():
    """This program's mask ends a buffer of bf16 at an odd element."""
    program = draw_program(Dice.seeded("80 98"), dialect_of("triton", "sm_80"))
    (buffer,) = {each.place.buffer for each in find(program, tiles.Atomic) if each.value.dtype.bits == 16}
    assert buffer.shape[0] % 2 == 0


def test_what_a_campaign_does_without_is_not_drawn():
    dialect = reduce(Dialect.without, AVOIDABLE, dialect_of("triton"))
    programs = tuple(draw_program(Dice.seeded(str(number)), dialect) for number in range(30))
    left = {word for program in programs for word in ingredients(program).replace(",", "").split()}
    assert "reduce" in left
    assert not left & {"window", "transpose", "reshape", "scan", "scaled", "specialised", "cluster", *AVOIDABLE}


@settings(max_examples=8)
@given(strategies.programs("gluon", "sm_100"))
def test_hypothesis_draws_such_programs_too(program):
    assert evaluate(program)


@pytest.mark.long
def test_hypothesis_shrinks_toward_a_plain_copy():
    assert ingredients(simplest(strategies.programs(), bool)) == "a plain copy"


def test_an_edit_whose_shapes_do_not_fit_is_passed_over():
    """A square tile cannot be flattened under its transpose."""

    def whole(name):
        return tiles.Pointers(tiles.Buffer(name, F32, (64,), (0, 7)), tiles.Iota((8, 8)))

    def fails(program):
        return bool(find(program, tiles.Transpose)) and toy.is_defined(program)

    program = tiles.Program((tiles.Store(whole("y"), tiles.Transpose(tiles.Load(whole("x")), (1, 0))),))
    (store,) = shrink(program, dialect_of("triton"), fails).body
    assert (type(store.value), store.value.shape) == (tiles.Transpose, (2, 2))


def test_shrinking_leaves_only_what_fails():
    def fails(program):
        return any(each.operator == "max" for each in find(program, tiles.Reduce)) and toy.is_defined(program)

    program = max(filter(fails, drawn("triton", 30)), key=lambda program: len(find(program, tiles.Load)))
    (store,) = shrink(program, dialect_of("triton"), fails).body
    assert len(find(program, tiles.Load)) > 5
    assert (type(store.value), store.value.operator) == (tiles.Reduce, "max")
    assert ingredients(tiles.Program((store,))) == "reduce"
    assert max(store.value.x.shape) <= 2

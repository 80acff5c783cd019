"""From a parsed entry to a `Program`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

from hwsim.errors import InvalidInput, Unsupported
from hwsim.isa.chips import Chip, Target
from hwsim.ptx.link import variables
from hwsim.ptx.link.addresses import RESERVED_BYTES
from hwsim.ptx.link.calls import RETURN, Calls
from hwsim.ptx.link.problems import Problems
from hwsim.ptx.link.program import Effect, Position, Program, Step
from hwsim.ptx.link.scopes import Scope
from hwsim.ptx.link.site import Presets, Site
from hwsim.ptx.link.variables import ModuleVariables
from hwsim.ptx.syntax.tree import Block, Declaration, Function, Label, Module, Name, Statement

MAX_STEPS = 500_000
MAX_REGISTERS_USED = 200_000
SPARE_STACK_BYTES = 16 << 10
"""For recursion and `alloca`, beyond one frame of each function."""

Decode = Callable[[Site], Callable[..., Any]]
"""Checks one statement, and gives the function that runs it."""


class Options(NamedTuple):
    """As `hwsim.ptx.load` has them."""

    fmad: bool = True
    lazy: bool = False


def shared_start(chip: Chip) -> int:
    return RESERVED_BYTES if chip.number >= 80 else 0


class Linker:
    """It links one entry."""

    def __init__(
        self, module: Module, variables: ModuleVariables, chip: Chip, target: Target, decode: Decode, options: Options
    ) -> None:
        self.module, self._chip, self._target, self._decode, self._options = module, chip, target, decode, options
        self.program, self.problems = Program(module.is_compiled), Problems(module.version)
        self.presets, self.globals = Presets(self.program), Scope(self.program, variables)
        self._calls, self._statements = Calls(self), 0

    def link(self, entry: Function) -> Program:
        program, scope = self.program, self.globals.inner()
        program.sizes["shared"] = shared_start(self._chip)
        self.globals.declare_module(self.module)
        self._declare(self.globals, self.module.variables)
        with self.problems.noting(entry, entry.name):
            if self.module.address_size != 64:
                raise Unsupported("only .address_size 64 is modelled")
        for parameter in entry.parameters:
            with self.problems.noting(parameter, parameter.name):
                program.parameters.append(scope.place(parameter, "param"))
        self.add_block(entry.body or Block(), scope)
        self._add_exit(scope)
        self._calls.link_real_functions()
        if program.frames:
            self._add_exit(scope)  # so that every step but the last has a next
        self._check_size()
        self.problems.raise_all(entry.name)
        program.unsupported = self.problems.deferred
        self._lay_out_stack()
        self._lay_out_shared_memory()
        self._note_touches()
        return program

    def add_block(self, block: Block, outer: Scope) -> None:
        scope = outer.inner()
        self._declare(scope, [item for item in block.items if isinstance(item, Declaration)])
        labels = {item: Position(targets=item.targets) for item in block.items if isinstance(item, Label)}
        for label, position in labels.items():
            with self.problems.noting(label, label.name):
                if scope.symbols.setdefault(label.name, position) is not position:
                    raise InvalidInput("this label is defined twice")
        for item in block.items:
            self._check_size()
            if isinstance(item, Block):
                self.add_block(item, scope)
            elif isinstance(item, Label):
                labels[item].step = len(self.program.steps)
            elif isinstance(item, Statement):
                self._add_statement(item, scope)

    def add_step(self, statement: Statement, scope: Scope) -> None:
        self._statements += 1
        with self.problems.noting(statement, statement.opcode, partial(self._defer, statement, scope)):
            site = self._site_of(statement, scope)
            site.step.run = self._decode(site)
            self.program.steps.append(site.step)

    def _add_statement(self, statement: Statement, scope: Scope) -> None:
        mnemonic = statement.opcode.partition(".")[0]
        if mnemonic == "call":
            with self.problems.noting(statement, "call", partial(self._defer, statement, scope)):
                self._calls.call(statement, scope)
        elif mnemonic == "ret" and self._calls.active:
            self.add_step(replace(statement, opcode="bra", operands=(Name(RETURN),)), scope)
        else:
            self.add_step(statement, scope)

    def _add_exit(self, scope: Scope) -> None:
        self.add_step(Statement(0, 0, "exit", ()), scope)

    def _site_of(self, statement: Statement, scope: Scope) -> Site:
        step = Step(statement.line, statement.opcode, self._place_of(statement), scope, len(self.program.steps))
        site = Site(step, statement.operands, self.presets, self._chip, self._target)
        if statement.guard:
            step.guard = site.source(statement.guard, 1)
        return site

    def _defer(self, statement: Statement, scope: Scope, cause: str) -> bool:
        def refuse(wave: object, threads: object) -> NoReturn:
            raise Unsupported(f"{threads}: {cause}.")

        if self._options.lazy:
            step = self._site_of(statement, scope).step
            step.run, step.effects = refuse, Effect.ENDS
            self.program.steps.append(step)
        return self._options.lazy

    def _check_size(self) -> None:
        if self._statements > MAX_STEPS or len(self.program.registers) > MAX_REGISTERS_USED:
            raise InvalidInput(
                f"The kernel is over the limit of {MAX_STEPS} instructions or {MAX_REGISTERS_USED} registers."
            )

    def _lay_out_stack(self) -> None:
        program = self.program
        if (program.stack, 0) in program.presets.values():
            program.stack.size = sum(frame.size + frame.align for frame in program.frames) + SPARE_STACK_BYTES
            program.sizes["local"] = variables.append(program.stack, program.sizes["local"])

    def _lay_out_shared_memory(self) -> None:
        """Only a kernel that asks where CUDA's own bytes are may use them."""
        program = self.program
        specials = [value for value in program.presets.values() if isinstance(value, str)]
        # Halide declares no shared variable, and counts its dynamic shared memory from address 0.
        has_variables = any(each.space == "shared" for each in program.variables)
        if has_variables and not any(name.startswith("%reserved") for name in specials):
            program.shared_start = shared_start(self._chip)
        dynamic = [each for each in program.variables if each.space == "shared" and not each.size]
        align = max([16, *(variable.align for variable in dynamic)]) if dynamic else 1
        program.dynamic_start = -(-program.sizes["shared"] // align) * align
        for variable in dynamic:
            variable.address = program.dynamic_start

    def _note_touches(self) -> None:
        held = {register for step in self.program.steps for register in step.held}
        for step in self.program.steps if held else ():
            step.touches = sorted(held.intersection([*step.reads, *step.writes]).difference(step.held))

    def _declare(self, scope: Scope, declarations: list[Declaration]) -> None:
        is_in_entry = not self._calls.active and scope is not self.globals
        for declaration in declarations:
            with self.problems.noting(declaration, f".{declaration.space}"):
                scope.declare(declaration)
                if declaration.space == "shared" and is_in_entry:
                    scope.find(declaration.name)  # so that they lie in the order of their declarations

    def _place_of(self, statement: Statement) -> str:
        place, files = f"{statement.opcode} on line {statement.line}", self.module.files
        sources = [f"{files[file]}:{line}" for file, line in statement.sources if file in files and line != "0"]
        return f"{place} from {' via '.join(sources)}" if sources else place

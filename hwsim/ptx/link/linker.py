"""From a parsed entry to a `Program`. Calls are inlined, and every problem is gathered before any is raised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hwsim.errors import HwsimError, IllegalInstruction, InvalidInput, Unsupported
from hwsim.isa.chips import Chip, Target
from hwsim.numerics.lanewise.table import NEWEST_PTX
from hwsim.ptx.link.addresses import RESERVED_BYTES
from hwsim.ptx.link.program import Position, Program, Register, Step, Variable
from hwsim.ptx.link.scopes import FUNCTION, Scope
from hwsim.ptx.link.site import Presets, Site, items_of
from hwsim.ptx.link.variables import ModuleVariables, bits_of_type
from hwsim.ptx.syntax.tree import Block, Declaration, Function, Label, Module, Name, Operand, Statement

MAX_STEPS = 500_000
MAX_REGISTERS_USED = 200_000
MAX_CALL_DEPTH = 12
_RETURN, _PASSED = "the function's end", "the passed value"

Decode = Callable[[Site], Callable[..., Any]]
"""Checks one statement, and gives the function that runs it."""
Passing = list[tuple[Declaration, Operand]]
"""A function's parameters or results, each with what the call has in its place."""


def shared_start(chip: Chip) -> int:
    return RESERVED_BYTES if chip.number >= 80 else 0


class Linker:
    """It links one entry."""

    def __init__(self, module: Module, variables: ModuleVariables, chip: Chip, target: Target, decode: Decode) -> None:
        self._module, self._chip, self._target, self._decode = module, chip, target, decode
        self._program = Program(module.is_compiled)
        self._presets, self._globals = Presets(self._program), Scope(self._program, variables)
        self._problems: dict[str, tuple[type[HwsimError], dict[str, None]]] = {}
        self._callers: list[str] = []
        self._statements = 0

    def link(self, entry: Function) -> Program:
        program, scope = self._program, self._globals.inner()
        program.sizes["shared"] = shared_start(self._chip)
        self._globals.symbols |= dict.fromkeys(self._module.functions, FUNCTION)
        self._declare(self._globals, self._module.variables)
        with self._noting(entry, entry.name):
            if self._module.address_size != 64:
                raise Unsupported("only .address_size 64 is modelled")
        for parameter in entry.parameters:
            with self._noting(parameter, parameter.name):
                program.parameters.append(scope.place(parameter, "param"))
        self._block(entry.body or Block(), scope)
        self._statement(Statement(0, 0, "exit", ()), scope)
        self._raise_problems(entry)
        self._lay_out_shared_memory()
        self._note_touches()
        return program

    def _lay_out_shared_memory(self) -> None:
        """Only a kernel that asks where CUDA's own bytes are may use them."""
        program = self._program
        specials = [value for value in program.presets.values() if isinstance(value, str)]
        if not any(name.startswith("%reserved") for name in specials):
            program.shared_start = shared_start(self._chip)
        dynamic = [each for each in program.variables if each.space == "shared" and not each.size]
        align = max([16, *(variable.align for variable in dynamic)]) if dynamic else 1
        program.dynamic_start = -(-program.sizes["shared"] // align) * align
        for variable in dynamic:
            variable.address = program.dynamic_start

    def _note_touches(self) -> None:
        held = {register for step in self._program.steps for register in step.held}
        for step in self._program.steps if held else ():
            step.touches = sorted(held.intersection([*step.reads, *step.writes]).difference(step.held))

    def _declare(self, scope: Scope, declarations: list[Declaration]) -> None:
        is_in_entry = not self._callers and scope is not self._globals
        for declaration in declarations:
            with self._noting(declaration, f".{declaration.space}"):
                scope.declare(declaration)
                if declaration.space == "shared" and is_in_entry:
                    scope.find(declaration.name)  # so that they lie in the order of their declarations

    def _block(self, block: Block, outer: Scope) -> None:
        scope = outer.inner()
        self._declare(scope, [item for item in block.items if isinstance(item, Declaration)])
        labels = {item: Position(targets=item.targets) for item in block.items if isinstance(item, Label)}
        for label, position in labels.items():
            with self._noting(label, label.name):
                if scope.symbols.setdefault(label.name, position) is not position:
                    raise InvalidInput("this label is defined twice")
        for item in block.items:
            if isinstance(item, Block):
                self._block(item, scope)
            elif isinstance(item, Label):
                labels[item].step = len(self._program.steps)
            elif isinstance(item, Statement):
                self._statement(item, scope)

    def _statement(self, statement: Statement, scope: Scope) -> None:
        self._statements += 1
        if self._statements > MAX_STEPS or len(self._program.registers) > MAX_REGISTERS_USED:
            raise InvalidInput(
                f"With its calls inlined, the kernel is over the limit of {MAX_STEPS} instructions "
                f"or {MAX_REGISTERS_USED} registers."
            )
        mnemonic = statement.opcode.partition(".")[0]
        if mnemonic == "call":
            self._call(statement, scope)
            return
        if mnemonic == "ret" and self._callers:
            statement = replace(statement, opcode="bra", operands=(Name(_RETURN),))
        step = Step(statement.line, statement.opcode, self._place_of(statement), scope, len(self._program.steps))
        with self._noting(statement, statement.opcode):
            site = Site(step, statement.operands, self._presets, self._chip, self._target)
            if statement.guard:
                step.guard = site.source(statement.guard, 1)
            step.run = self._decode(site)
            self._program.steps.append(step)

    def _place_of(self, statement: Statement) -> str:
        place, files = f"{statement.opcode} on line {statement.line}", self._module.files
        sources = [f"{files[file]}:{line}" for file, line in statement.sources if file in files and line != "0"]
        return f"{place} from {' via '.join(sources)}" if sources else place

    def _call(self, call: Statement, outer: Scope) -> None:
        operands = list(call.operands)
        results = items_of(operands[0], "(") if operands else None
        if results is not None:
            operands.pop(0)
        name = operands[0].text if operands and isinstance(operands[0], Name) else ""
        arguments = items_of(operands[1], "(") if len(operands) > 1 else None
        if name == "__assertfail":
            self._statement(replace(call, opcode="trap", operands=()), outer)
            return
        function = None
        with self._noting(call, f"call {name}"):
            function = self._callee(name, len(results or ()), len(arguments or ()))
        if function:
            inputs = list(zip(function.parameters, arguments or (), strict=True))
            self._inline(call, function, inputs, list(zip(function.results, results or (), strict=True)), outer)

    def _callee(self, name: str, results: int, arguments: int) -> Function:
        function = self._module.functions.get(name)
        if function is None or function.body is None or name in self._callers or len(self._callers) > MAX_CALL_DEPTH:
            raise Unsupported(
                f"calls that are indirect, external, recursive or over {MAX_CALL_DEPTH} deep are not modelled"
            )
        if (results, arguments) != (len(function.results), len(function.parameters)):
            raise InvalidInput(f"it takes {len(function.parameters)} arguments and gives {len(function.results)}")
        return function

    def _inline(self, call: Statement, function: Function, inputs: Passing, outputs: Passing, outer: Scope) -> None:
        scope, end, after = self._globals.inner(), Position(), Position()
        scope.symbols[_RETURN] = end
        if call.guard:
            skip = outer.inner()
            skip.symbols[_RETURN] = after
            unless = Name(call.guard.text, not call.guard.negated)
            self._statement(replace(call, opcode="bra", operands=(Name(_RETURN),), guard=unless), skip)
        for formal, actual in inputs + outputs:
            with self._noting(call, f"call {function.name}"):
                self._bind(formal, actual, scope, outer)
        self._copy(call, inputs, scope, outer, inward=True)
        self._callers.append(function.name)
        self._block(function.body or Block(), scope)
        self._callers.pop()
        end.step = len(self._program.steps)
        self._copy(call, outputs, scope, outer, inward=False)
        after.step = len(self._program.steps)

    def _bind(self, formal: Declaration, actual: Operand, scope: Scope, outer: Scope) -> None:
        """A .param is the caller's own variable."""
        if formal.space == "reg":
            scope.declare(formal)
            return
        variable = outer.find(actual.text) if isinstance(actual, Name) else None
        if not isinstance(variable, Variable):
            raise Unsupported(f"passing {formal.name} other than in a .param is not modelled")
        scope.symbols[formal.name] = variable

    def _copy(self, call: Statement, passing: Passing, scope: Scope, outer: Scope, *, inward: bool) -> None:
        """What is passed in registers is moved."""
        for formal, actual in passing:
            register = scope.find(formal.name) if formal.space == "reg" else None
            if register is None:
                continue
            both = outer.inner()
            both.symbols[_PASSED] = register
            opcode = "mov.pred" if formal.type == "pred" else f"mov.b{bits_of_type(formal.type)}"
            if not isinstance(register, Register):
                opcode = opcode.replace("mov", f"mov.v{formal.vector}")
            operands = (Name(_PASSED), actual) if inward else (actual, Name(_PASSED))
            self._statement(replace(call, opcode=opcode, operands=operands, guard=None), both)

    @contextmanager
    def _noting(self, where: Statement | Declaration | Label | Function, what: str) -> Iterator[None]:
        try:
            yield
        except HwsimError as error:
            if isinstance(error, IllegalInstruction) and self._module.version > NEWEST_PTX:
                known = ".".join(map(str, NEWEST_PTX))
                error = Unsupported(f"{str(error).rstrip('.')}. That holds up to PTX {known}, the newest hwsim knows")
            place = f"line {where.line}"
            if not isinstance(error, Unsupported):
                place += f", column {getattr(where, 'column', 1)}"
            cause = str(error).rstrip(".")
            text = cause if cause.startswith(what[:80]) else f"{what[:120]}: {cause}"
            self._problems.setdefault(text, (type(error), {}))[1][place] = None

    def _raise_problems(self, entry: Function) -> None:
        kinds = {kind for kind, _ in self._problems.values()}
        if kinds:
            lines = [f"{'; '.join(places)}: {text}." for text, (_, places) in self._problems.items()]
            kind = next((each for each in (Unsupported, IllegalInstruction) if each in kinds), InvalidInput)
            raise kind("\n  ".join([f"{entry.name} cannot run:", *lines]))

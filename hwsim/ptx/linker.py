"""From a parsed entry to a `Program`. Calls are inlined, and every problem is gathered before any is raised."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hwsim.errors import HwsimError, IllegalInstruction, InvalidInput, Unsupported
from hwsim.isa.chips import Chip, Target
from hwsim.ptx.holds import note_touches
from hwsim.ptx.instructions import decode
from hwsim.ptx.program import Position, Program, Register, Step, Variable
from hwsim.ptx.scopes import FUNCTION, Scope, bits_of_type
from hwsim.ptx.site import Presets, Site, is_group
from hwsim.ptx.special import RESERVED_BYTES
from hwsim.ptx.syntax import Block, Declaration, Function, Label, Module, Name, Operand, Statement
from hwsim.ptx.tokens import MAX_DEPTH

MAX_STEPS = 500_000
MAX_REGISTERS_USED = 200_000
_CLUSTER_DIRECTIVES = (".reqnctapercluster", ".explicitcluster", ".blocksareclusters")
_RETURN, _PASSED = "the function's end", "the passed value"


def link(module: Module, entry: Function, chip: Chip, target: Target) -> Program:
    return _Linker(module, chip, target).link(entry)


def shared_start(chip: Chip) -> int:
    return RESERVED_BYTES if chip.number >= 80 else 0


class _Linker:
    def __init__(self, module: Module, chip: Chip, target: Target) -> None:
        self._module, self._chip, self._target, self._program = module, chip, target, Program()
        self._presets, self._globals = Presets(self._program), Scope(self._program)
        self._problems: dict[str, tuple[type[HwsimError], dict[str, None]]] = {}
        self._callers: list[str] = []
        self._labelled: set[int] = set()
        self._statements = 0

    def link(self, entry: Function) -> Program:
        program, scope = self._program, Scope(self._program, self._globals)
        program.sizes["shared"] = shared_start(self._chip)
        self._globals.symbols |= dict.fromkeys(self._module.functions, FUNCTION)
        self._declare(self._globals, self._module.variables)
        with self._noting(entry, entry.name):
            if any(max(entry.tuning.get(word) or (word in entry.tuning and 2,)) > 1 for word in _CLUSTER_DIRECTIVES):
                raise Unsupported("clusters are not modelled")
            if self._module.address_size != 64:
                raise Unsupported("only .address_size 64 is modelled")
        for parameter in entry.parameters:
            with self._noting(parameter, parameter.name):
                program.parameters.append(scope.place(parameter, "param"))
        self._block(entry.body or Block(), scope)
        self._statement(Statement(0, 0, "exit", ()), scope)
        self._raise_problems(entry)

        dynamic = [each for each in program.variables if each.space == "shared" and not each.size]
        align = max([16, *(variable.align for variable in dynamic)])
        program.dynamic_start = -(-program.sizes["shared"] // align) * align if dynamic else program.sizes["shared"]
        for variable in dynamic:
            variable.address = program.dynamic_start
        note_touches(program.steps, self._labelled, self._module.is_compiled)
        return program

    def _declare(self, scope: Scope, declarations: list[Declaration]) -> None:
        for declaration in declarations:
            with self._noting(declaration, f".{declaration.space}"):
                scope.declare(declaration)
                if declaration.space == "shared" and self._callers == [] and scope is not self._globals:
                    scope.find(declaration.name)  # so that they lie in the order of their declarations

    def _block(self, block: Block, outer: Scope) -> None:
        scope = Scope(self._program, outer)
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
                self._labelled.add(labels[item].step)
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
        file, line = statement.source or ("", "")
        source = f" from {self._module.files[file]}:{line}" if file in self._module.files and line != "0" else ""
        step = Step(statement.line, statement.opcode, f"{statement.opcode} on line {statement.line}{source}", scope)
        with self._noting(statement, statement.opcode):
            site = Site(step, statement.operands, self._presets, self._chip, self._target)
            if statement.guard:
                step.guard = site.control(statement.guard, 1)
                step.controls.clear()
            step.run = decode(site)
            self._program.steps.append(step)

    def _call(self, call: Statement, outer: Scope) -> None:
        operands, found = list(call.operands), None
        results = operands.pop(0).items if operands and is_group(operands[0], "(") else ()  # type: ignore[union-attr]
        name = operands[0].text if operands and isinstance(operands[0], Name) else ""
        arguments = operands[1].items if len(operands) > 1 and is_group(operands[1], "(") else ()  # type: ignore[union-attr]
        if name == "__assertfail":
            self._statement(replace(call, opcode="trap", operands=()), outer)
            return
        with self._noting(call, f"call {name}"):
            function = self._module.functions.get(name)
            if (
                function is None
                or function.body is None
                or name in self._callers
                or len(self._callers) > MAX_DEPTH // 4
            ):
                raise Unsupported("calls that are indirect, external, recursive or over 12 deep are not modelled")
            if (len(results), len(arguments)) != (len(function.results), len(function.parameters)):
                raise InvalidInput(f"it takes {len(function.parameters)} arguments and gives {len(function.results)}")
            found = function
        if found is None or found.body is None:
            return
        scope, end, after = Scope(self._program, self._globals), Position(), Position()
        scope.symbols[_RETURN] = end
        if call.guard:
            skip = Scope(self._program, outer)
            skip.symbols[_RETURN] = after
            unless = Name(call.guard.text, not call.guard.negated)
            self._statement(replace(call, opcode="bra", operands=(Name(_RETURN),), guard=unless), skip)
        inputs, outputs = [*zip(found.parameters, arguments, strict=True)], [*zip(found.results, results, strict=True)]
        for formal, actual in inputs + outputs:
            with self._noting(call, f"call {name}"):
                self._bind(formal, actual, scope, outer)
        self._copy(call, inputs, scope, outer, inward=True)
        self._callers.append(name)
        self._block(found.body, scope)
        self._callers.pop()
        end.step = len(self._program.steps)
        self._copy(call, outputs, scope, outer, inward=False)
        after.step = len(self._program.steps)

    def _bind(self, formal: Declaration, actual: Operand, scope: Scope, outer: Scope) -> None:
        """A .param is the caller's own variable."""
        if formal.space == "reg":
            scope.declare(formal)
        elif isinstance(actual, Name) and isinstance(variable := outer.find(actual.text), Variable):
            scope.symbols[formal.name] = variable
        else:
            raise Unsupported(f"passing {formal.name} other than in a .param is not modelled")

    def _copy(
        self, call: Statement, pairs: list[tuple[Declaration, Operand]], scope: Scope, outer: Scope, *, inward: bool
    ) -> None:
        for formal, actual in pairs:
            if formal.space == "reg" and isinstance(register := scope.find(formal.name), Register):
                both = Scope(self._program, outer)
                both.symbols[_PASSED] = register
                opcode = "mov.pred" if formal.type == "pred" else f"mov.b{bits_of_type(formal.type)}"
                operands = (Name(_PASSED), actual) if inward else (actual, Name(_PASSED))
                self._statement(replace(call, opcode=opcode, operands=operands, guard=None), both)

    @contextmanager
    def _noting(self, where: Statement | Declaration | Label | Function, what: str) -> Iterator[None]:
        try:
            yield
        except HwsimError as error:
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

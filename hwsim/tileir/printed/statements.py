"""From printed statements to typed terms."""

from __future__ import annotations

from collections.abc import Sequence

from hwsim.numerics.formats import B1, S32
from hwsim.tileir.ir.builder import require, require_condition
from hwsim.tileir.ir.nodes import HANDLE, STATEMENT, Allocation, Loop, Node, Type, nodes_under
from hwsim.tileir.ir.spans import Walk
from hwsim.tileir.limits import MAX_NESTING
from hwsim.tileir.printed.expressions import Expressions
from hwsim.tileir.printed.inference import stored_as
from hwsim.tileir.printed.runtime import INT, Address, Closure, Struct, Value
from hwsim.tileir.printed.syntax import Form, Function

_TASK_MEMBERS = 9
"""Of a halide_parallel_task_t."""
_EFFECTS = (
    "halide_do_par_for",
    "halide_do_parallel_tasks",
    "halide_semaphore_init",
    "halide_semaphore_release",
    "gpu_thread_barrier",
)


class Statements:
    """A form gives a list of terms: none if it has no effect, and several if it is only a scope around them."""

    def __init__(self, expressions: Expressions, closures: dict[str, Function]) -> None:
        self._expressions, self._build = expressions, expressions.builder
        self._closures = dict(closures)
        self._nesting = 0

    def terms(self, form: Form) -> Walk[list[Node]]:
        match form.kind:
            case "block":
                return (yield from self._block(form))
            case "let":
                return (yield from self._let(form))
            case "store":
                return (yield from self._store(form))
            case "allocate" | "tile":
                return (yield from self._allocate(form))
            case "free":
                handle = self._expressions.scope.get(form.text)
                if isinstance(handle, Node):  # on a GPU, it may have been merged into another
                    self._expressions.freed.add(handle.source)
                return []
            case "assert":
                self._expressions.is_in_assertion = True
                condition, message = yield from self._expressions.nodes(form)
                self._expressions.is_in_assertion = False
                require_condition(form, condition)
                return [self._statement(form, "Assert", condition, message)]
            case "if":
                return (yield from self._if(form))
            case "loop":
                first, extent = (yield self._integer(form.parts[1])), (yield self._integer(form.parts[2]))
                counter = self._build.node(form, "Counter", INT, (), form.parts[0].text)
                body = yield from self._body(form.parts[3], {counter.detail: self._bound(counter)})
                return [self._loop(form, form.text, counter, first, extent, body)]
            case "acquire":
                semaphore, count = (yield self._expressions.value(form.parts[0])), (yield self._integer(form.parts[1]))
                return [*self._acquire(form, semaphore, count), *(yield self.terms(form.parts[2]))]
            case "fork":
                tasks = []
                for block in form.parts:
                    tasks.append((yield from self._body(block)))
                return [self._statement(form, "Fork", *tasks)]
            case "call" if form.text in _EFFECTS:
                return (yield from self._effect(form))
        value = yield self._expressions.value(form)
        return [value] if isinstance(value, Node) and value.type != HANDLE else []

    def _block(self, form: Form) -> Walk[list[Node]]:
        outer, terms = self._expressions.scope, []
        self._expressions.scope = dict(outer)
        for statement in form.parts:
            terms += yield self.terms(statement)
        self._expressions.scope = outer
        return [self._statement(form, "Atomic", *terms)] if form.text == "atomic" else terms

    def _body(self, block: Form, names: dict[str, Value] | None = None, *, is_closure: bool = False) -> Walk[Node]:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise block.malformed(f"loops and conditions may nest {MAX_NESTING} deep. Check a part at a time.")
        outer = self._expressions.scope
        self._expressions.scope = {**({} if is_closure else outer), **(names or {})}
        terms = yield self.terms(block)
        self._expressions.scope = outer
        self._nesting -= 1
        return self._statement(block, "Block", *terms)

    def _let(self, form: Form) -> Walk[list[Node]]:
        definition, terms = form.parts[0], []
        if definition.kind == "call" and definition.text in _EFFECTS:
            terms = yield from self._effect(definition)
            value: Value = self._build.immediate(form, INT, 0)
        elif definition.kind == "call" and definition.text == "alloca" and "semaphore" in definition.excerpt:
            terms = [self._allocation(form, Allocation(form.text, S32), None, [])]
            value = self._bound(terms[0])
        else:
            value = yield self._expressions.value(definition)
            if isinstance(value, Node) and value.op not in ("Imm", "Var", "V", "Bound"):
                terms, value = [self._statement(form, "Bind", value)], self._bound(value)
        self._expressions.scope[form.text] = value
        return terms

    def _store(self, form: Form) -> Walk[list[Node]]:
        if isinstance(self._expressions.scope.get(form.text), Address) and form.text.startswith("profiling_"):
            return []
        if form.text.endswith(".cache_key"):  # the cache always misses
            return []
        index, value, *predicates = yield from self._expressions.nodes(form)
        handle, format = self._expressions.buffer(form)
        if form.text.startswith("allocgroup_") and value.format is not format:
            raise form.unsupported(f"{form.text} holds several types, and Halide does not print which a load reads.")
        if format is B1 and value.format is stored_as(B1):
            value = self._build.cast(form, Type(B1, value.type.lanes), value)
        return [self._build.store(form, handle, index, value, predicates[0] if predicates else None, form.alignment)]

    def _allocate(self, form: Form) -> Walk[list[Node]]:
        assert form.type is not None
        if form.type.format is None:
            self._expressions.scope[form.text] = Address()
            return []
        condition = None if form.parts[0].kind == "block" else (yield self._expressions.node(form.parts[0]))
        factors = [self._build.immediate(form, INT, form.type.lanes)]
        for part in form.parts[1:]:
            factors.append((yield self._integer(part)))
        allocation = self._allocation(
            form, Allocation(form.text, form.type.format, form.kind == "tile"), condition, factors
        )
        self._expressions.scope[form.text] = self._bound(allocation)
        return [allocation]

    def _allocation(self, form: Form, detail: Allocation, condition: Node | None, factors: list[Node]) -> Node:
        """A constant false means that only a device needs the memory."""
        if condition is None or condition.op == "Imm":
            condition = self._build.immediate(form, Type(B1, 1), 1)
        require_condition(form, condition)
        return self._build.node(form, "Allocate", STATEMENT, (condition, *factors), detail)

    def _if(self, form: Form) -> Walk[list[Node]]:
        """Its children are conditions and blocks in turn. The answer to a bounds query is never built."""
        children = []
        for position in range(0, len(form.parts), 2):
            *tests, block = form.parts[position : position + 2]
            condition = (
                (yield self._expressions.node(tests[0])) if tests else self._build.immediate(form, Type(B1, 1), 1)
            )
            require_condition(form, condition)
            if condition.op != "Imm" or condition.detail:
                children += [condition, (yield from self._body(block))]
        return [self._statement(form, "If", *children)]

    def _loop(self, form: Form, kind: str, counter: Node, first: Node, extent: Node, body: Node) -> Node:
        inside = list(nodes_under([body]))
        stored = frozenset(node.buffer_name for node in inside if node.stores)
        widest = max(1, *(node.type.lanes for node in inside))
        loop = Loop(counter, kind, stored, widest, frozenset(node.op for node in inside))
        return self._build.node(form, "For", STATEMENT, (first, extent, body), loop)

    def _effect(self, form: Form) -> Walk[list[Node]]:
        values: list[Value] = []
        for part in form.parts:
            values.append((yield self._expressions.value(part)))
        match form.text, values:
            case "gpu_thread_barrier", _:
                return [self._statement(form, "Barrier")]
            case "halide_semaphore_init", [semaphore, Node() as count]:
                return [self._set_semaphore(form, semaphore, None, count)]
            case "halide_semaphore_release", [semaphore, Node() as count]:
                return [self._set_semaphore(form, semaphore, "Add", count)]
            case "halide_do_par_for", [Closure() as closure, Node() as first, Node() as extent, captured]:
                function = self._called(form, closure, 3)
                counter = self._build.node(form, "Counter", INT, (), function.parameters[1])
                body = yield from self._inline(function, self._bound(counter), captured)
                return [self._loop(form, "parallel", counter, _integer(first), _integer(extent), body)]
            case "halide_do_parallel_tasks", [_, _, Struct(members), _]:
                tasks = []
                for start in range(0, len(members), _TASK_MEMBERS):
                    tasks.append((yield from self._task(form, members[start : start + _TASK_MEMBERS])))
                return tasks if len(tasks) == 1 else [self._statement(form, "Fork", *tasks)]
        raise form.unsupported(f"{form.text} is not modelled with these arguments.")

    def _task(self, form: Form, members: Sequence[Value]) -> Walk[Node]:
        """Its closure runs a range of iterations. Where it has semaphores, each iteration acquires them first."""
        match members:
            case [Closure() as closure, captured, _, Struct(pairs), _, Node() as first, Node() as extent, _, _]:
                function = self._called(form, closure, 5)
            case _:
                raise form.ill_typed("this is not a list of halide_parallel_task_t.")
        if not pairs:
            return (yield from self._inline(function, first, extent, captured, Address()))
        counter, waits = self._build.node(form, "Counter", INT, (), "iteration"), []
        for semaphore, count in zip(pairs[::2], pairs[1::2], strict=False):
            waits += self._acquire(form, semaphore, count)
        one = self._build.immediate(form, INT, 1)
        body = yield from self._inline(function, self._bound(counter), one, captured, Address())
        return self._loop(
            form, "for", counter, _integer(first), _integer(extent), self._statement(form, "Block", *waits, body)
        )

    def _called(self, form: Form, closure: Closure, parameters: int) -> Function:
        function = self._closures.pop(closure.name, None)  # Halide makes one for each call
        if function is None or len(function.parameters) != parameters:
            raise form.ill_typed(f"there is no unused function {closure.name[:80]} of {parameters} parameters.")
        return function

    def _inline(self, function: Function, *arguments: Value) -> Walk[Node]:
        names = dict(zip(function.parameters, (Address(), *arguments), strict=True))
        return (yield from self._body(function.body, names, is_closure=True))

    def _acquire(self, form: Form, semaphore: Value, count: Value) -> list[Node]:
        """A semaphore is a buffer of one integer."""
        taking = self._set_semaphore(form, semaphore, "Sub", count)
        held, wanted = taking.children[2].children
        return [self._statement(form, "Wait", self._build.binary(form, "GE", held, wanted)), taking]

    def _set_semaphore(self, form: Form, semaphore: Value, op: str | None, count: Value) -> Node:
        if not (isinstance(semaphore, Node) and semaphore.source.op == "Allocate" and isinstance(count, Node)):
            raise form.ill_typed("this needs a semaphore and a count.")
        zero = self._build.immediate(form, INT, 0)
        if op is not None:
            count = self._build.binary(form, op, self._build.load(form, INT, semaphore, zero), count)
        return self._build.store(form, semaphore, zero, count)

    def _integer(self, form: Form) -> Walk[Node]:
        return _integer((yield self._expressions.node(form)))

    def _bound(self, node: Node) -> Node:
        return self._build.node(node.form, "Bound", HANDLE if node.op == "Allocate" else node.type, (), node)

    def _statement(self, form: Form, op: str, *children: Node) -> Node:
        return self._build.node(form, op, STATEMENT, children)


def _integer(node: Node) -> Node:
    require(node.form, node.type.is_integer and node.type.lanes == 1, f"this is {node.type}, not a scalar integer")
    return node

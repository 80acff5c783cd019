"""Triton. Gluon's printer builds on this one."""

from __future__ import annotations

import re
import traceback
from functools import partial, reduce
from types import ModuleType
from typing import Any, NamedTuple, TypeGuard

from hwsim.errors import HwsimError, InvalidInput
from hwsim.frontends.internals import internal
from hwsim.frontends.session.properties import properties_of
from hwsim.frontends.triton.on_arrays import RefusedMap, compile_triton
from hwsim.frontends.triton.sources import with_true_lines
from hwsim.fuzz import language as tiles
from hwsim.fuzz.causes import first_complaint, in_general
from hwsim.fuzz.compilers.compiler import Compiled, Compiler, Device
from hwsim.fuzz.compilers.writer import INFIX, PREFIX, Writer, call, listed, with_new_axis
from hwsim.fuzz.dialect import Dialect, DotTypes, Feature
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.exactness import is_float, is_fp8
from hwsim.fuzz.language import Block, Buffer, Program, Shape, Statement, Tile, Window
from hwsim.fuzz.trees import buffers_of, find, outputs_of
from hwsim.fuzz.verdicts import Outcome, Verdict
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import B1, BF16, E4M3, E5M2, F16, F32, F64, INTEGERS, S32, Format
from hwsim.ptx import Launch, load
from hwsim.warpgroup import TensorMap

_DTYPE_NAMES: dict[Format, str] = {B1: "int1", E4M3: "float8e4nv", E5M2: "float8e5"}
_SCALED_NAMES = {"f16": "fp16"}
_FUNCTIONS = {"min": "minimum", "max": "maximum", "sqrt": "sqrt_rn", "div": "div_rn"}
_INTEGER_INFIX = {**INFIX, "div": "//", "rem": "%"}
_REDUCTIONS = {"add": "sum", "xor": "xor_sum"}
_CAST_KEYWORDS = {"rz": {"fp_downcast_rounding": "'rtz'"}, "bits": {"bitcast": "True"}}
_EXTENTS = (32, 16, 16, 32, 64, 64, 128, 8, 4, 2, 1)
_TENSOR_COLUMNS = 512

_POLITE = re.compile(
    r"unsupported|not (yet |currently )?(supported|implemented)|only supported|does not support|\bNYI\b", re.IGNORECASE
)

_FAILED_PASS = re.compile(r"Pipeline failed while executing \[`(\w+)`")
_DUMP = re.compile(r"^(#\w+ = [^\n]*\n)*module (attributes )?\{.*?^#-\}\n", re.MULTILINE | re.DOTALL)
"""The whole program in MLIR, which would bury the message."""

_LAUNCH = """

def launch(arrays):
{imports}

    raw = {{name: torch.from_numpy(array.view("uint8")).cuda() for name, array in arrays.items()}}
    {buffers}, = (raw[name].view(getattr(torch, array.dtype.name)) for name, array in arrays.items())
{allocator}    {call}
    return {{name: raw[name].cpu().numpy().view(arrays[name].dtype) for name in {outputs}}}
"""
_ALLOCATOR = '    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))\n'


class HostDescriptor(NamedTuple):
    buffer: Buffer
    block: Shape


class TritonWriter(Writer):
    """`parameters` has what each of the kernel's stands for."""

    language = "tl"
    decorator = "@triton.jit"

    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__()
        self.program = program
        self.chip = chip
        self.parameters: dict[str, Buffer | HostDescriptor | int] = {each.name: each for each in buffers_of(program)}
        self.parameters |= {each.name: each.value for each in find(program, tiles.Argument)}
        self._combiners: dict[str, str] = {}
        self._needs_allocator = False
        self.descriptors = {window: self.descriptor(window) for window in find(program, Window)}
        self.statements(program.body)

    @property
    def imports(self) -> str:
        return "import triton\nimport triton.language as tl"

    @property
    def options(self) -> dict[str, Any]:
        program = self.program
        options = {"num_warps": program.warps, "num_stages": program.stages, "enable_fp_fusion": program.fuses}
        if program.ctas > 1:
            options["num_ctas"] = program.ctas
        if any(each.operator in ("sqrt", "floor", "ceil", "div") for each in find(program, tiles.Lanewise)):
            options["enable_reflect_ftz"] = False  # by default these may flush subnormals
        return options

    def module(self) -> str:
        functions = [*self._combiners.values(), f"def kernel({listed(self.parameters)}):\n{self.body}"]
        imports = ["import torch"]
        if any(isinstance(each, HostDescriptor) for each in self.parameters.values()):
            imports.append("from triton.tools.tensor_descriptor import TensorDescriptor")
        launch = _LAUNCH.format(
            imports="\n".join(f"    {each}" for each in imports),
            buffers=listed(each.name for each in buffers_of(self.program)),
            allocator=_ALLOCATOR * self._needs_allocator,
            call=call(f"kernel[({self.program.grid},)]", *map(_argument, self.parameters.values()), **self.options),
            outputs=[each.name for each in outputs_of(self.program)],
        )
        return "\n\n\n".join([self.imports, *(f"{self.decorator}\n{each}" for each in functions)]) + f"\n{launch}"

    def builtin(self, function: str, *arguments: object, **keywords: object) -> str:
        return call(f"{self.language}.{function}", *arguments, **keywords)

    def dtype(self, dtype: Format) -> str:
        return f"{self.language}.{_DTYPE_NAMES.get(dtype, dtype.dtype_name)}"

    def descriptor(self, window: Window) -> str:
        if Dice.of_variant(window.variant, "descriptor").chance(40):
            return self.descriptor_on_device(f"{self.language}.make_tensor_descriptor", window)
        self.parameters[name := self.name("d")] = HostDescriptor(window.buffer, window.shape)
        return name

    def descriptor_on_device(self, maker: str, window: Window, *more: str) -> str:
        self._needs_allocator = True
        shapes = window.buffer.shape, tiles.row_strides(window.buffer.shape), window.shape
        return self.bound(call(maker, window.buffer.name, *map(list, shapes), *more), "d")

    def statements(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case tiles.Assign(variable, value):
                self.line(f"{variable.name} = {self.tile(value)}")
            case tiles.Store(Window() as window, value):
                self.line(call(f"{self.descriptors[window]}.store", self.origin(window), self.tile(value)))
            case tiles.Store(tiles.Pointers() as place, value):
                stored = self.tile(value)
                self.line(self.builtin("store", self.pointers(place), stored, mask=self.mask(place)))
            case tiles.Atomic(operator, Window() as window, value):
                self.line(call(f"{self.descriptors[window]}.atomic_{operator}", self.origin(window), self.tile(value)))
            case tiles.Atomic(operator, tiles.Pointers() as place, value, old):
                term, order = self.tile(value), Dice.of_variant(statement.variant, "sem").pick((None, "'relaxed'"))
                atomic = self.builtin(
                    f"atomic_{operator}", self.pointers(place), term, mask=self.mask(place), sem=order
                )
                self.line(f"{old.name} = {atomic}" if old else atomic)
            case tiles.Loop():
                self.loop(statement)
            case tiles.If(condition, then, otherwise):
                with self.block(f"if {self.tile(condition)}"):
                    self.statements(then)
                if otherwise:
                    with self.block("else"):
                        self.statements(otherwise)

    def loop(self, loop: tiles.Loop) -> None:
        counter, trips = loop.counter.name, self.number(loop.trips)
        if not loop.is_specialised and Dice.of_variant(loop.variant, "while").chance(8):
            self.line(f"{counter} = 0")
            with self.block(f"while {counter} < {trips}"):
                self.statements(loop.body)
                self.line(f"{counter} += 1")
        else:
            with self.block(f"for {counter} in {self.range(loop, trips)}"):
                self.statements(loop.body)

    def range(self, loop: tiles.Loop, trips: str) -> str:
        dice = Dice.of_variant(loop.variant, "range")
        hints = {
            "num_stages": loop.stages,
            "warp_specialize": loop.is_specialised or None,
            "loop_unroll_factor": 2 if dice.chance(10) else None,
            "flatten": True if dice.chance(50) and find(loop.body, tiles.Loop) else None,
            "disallow_acc_multi_buffer": dice.chance(10) or None,
        }
        return self.builtin("range", trips, **hints) if any(hints.values()) else call("range", trips)

    def origin(self, window: Window) -> str:
        return f"[{listed(map(self.number, window.origin))}]"

    def pointers(self, place: tiles.Pointers) -> str:
        """As people write it: a sum's terms are added to the pointer one by one."""
        terms = [place.offsets]
        while isinstance(first := terms[0], tiles.Lanewise) and first.operator == "add":
            terms[:1] = first.operands
        return self.short(" + ".join([place.buffer.name, *map(self.number, terms)]))

    def mask(self, place: tiles.Pointers) -> str | None:
        return self.tile(place.mask) if place.mask else None

    def number(self, tile: Tile) -> str:
        """For where a plain number takes the type of what is around it."""
        return f"({tile.value})" if _is_literal(tile) else self.tile(tile)

    def tile(self, tile: Tile) -> str:
        return self.short(self.expression(tile))

    def expression(self, tile: Tile) -> str:
        match tile:
            case tiles.Constant(value, dtype, shape):
                return self.full(shape, value, dtype)
            case tiles.Variable(name) | tiles.Argument(name):
                return name
            case tiles.ProgramId():
                return self.builtin("program_id", 0)
            case tiles.Iota(shape):
                return self.arange(shape[0]) if len(shape) == 1 else self.expression(_by_axes(tile))
            case tiles.Load():
                return self.bound(self.load(tile))
            case tiles.Lanewise():
                return self.lanewise(tile)
            case tiles.Cast(x, to, how):
                return call(f"{self.tile(x)}.to", self.dtype(to), **_CAST_KEYWORDS.get(how, {}))
            case tiles.Relayout(x):
                return self.expression(x)
            case tiles.Expand(x, axis):
                return with_new_axis(self.tile(x), axis, len(tile.shape))
            case tiles.Broadcast(x, to):
                return call(f"{self.tile(x)}.broadcast_to", to)
            case tiles.Reshape(x, to):
                return call(f"{self.tile(x)}.reshape", to)
            case tiles.Transpose(x, axes):
                return call(f"{self.tile(x)}.permute", *axes)
            case tiles.Join(x, y):
                return self.builtin("join", self.tile(x), self.tile(y))
            case tiles.Split(x, half):
                return f"{self.builtin('split', self.tile(x))}[{half}]"
            case tiles.Gather(x, indices, axis):
                return self.bound(self.builtin("gather", self.tile(x), self.tile(indices), axis))
            case tiles.Reduce(operator, x, axis):
                total = self.builtin(_REDUCTIONS.get(operator, operator), self.tile(x), axis)
                return self.bound(self.narrowed(total, tile.dtype))
            case tiles.Scan():
                return self.bound(self.scan(tile))
            case tiles.Dot():
                return self.dot(tile)
            case tiles.ScaledDot(a, a_scales, b, b_scales, c):
                operands = *self.scaled(a, a_scales), *self.scaled(b, b_scales)
                return self.builtin("dot_scaled", *operands, acc=None if tiles.is_zero(c) else self.tile(c))

    def full(self, shape: Shape, value: int, dtype: Format, **more: object) -> str:
        if is_fp8(dtype):  # it has no constants
            return f"{self.full(shape, value, F16, **more)}.to({self.dtype(dtype)})"
        return self.builtin("full", shape, value, self.dtype(dtype), **more)

    def arange(self, extent: int) -> str:
        return self.builtin("arange", 0, extent)

    def load(self, load: tiles.Load) -> str:
        if isinstance(place := load.place, Window):
            return call(f"{self.descriptors[place]}.load", self.origin(place))
        other = (float(load.other) if is_float(load.dtype) else load.other) if place.mask else None
        hints: list[dict[str, str]] = [{}] * 10 + [{"cache_modifier": "'.cg'"}, {"eviction_policy": "'evict_last'"}]
        hint = Dice.of_variant(load.variant, "hint").pick(hints)
        return self.builtin("load", self.pointers(place), mask=self.mask(place), other=other, **hint)

    def lanewise(self, tile: tiles.Lanewise) -> str:
        operator, operands = tile.operator, tile.operands
        if sign := (INFIX if is_float(operands[0].dtype) else _INTEGER_INFIX).get(operator):
            # Between two plain numbers, Python's rules would hold.
            write = self.tile if all(map(_is_literal, operands)) else self.number
            return f"({f' {sign} '.join(map(write, operands))})"
        if operator in PREFIX:
            return f"({PREFIX[operator]}{self.tile(operands[0])})"
        result = self.builtin(_FUNCTIONS.get(operator, operator), *map(self.tile, operands))
        return self.narrowed(result, tile.dtype) if operator in ("min", "max") else result

    def narrowed(self, result: str, dtype: Format) -> str:
        """Some functions widen a narrow type."""
        return f"{result}.to({self.dtype(dtype)})" if dtype.bits < 32 else result

    def scan(self, scan: tiles.Scan) -> str:
        name = f"{scan.operator}_{scan.dtype}"
        pair = f"a {INFIX[scan.operator]} b" if scan.operator in INFIX else None
        pair = pair or self.narrowed(self.builtin(_FUNCTIONS[scan.operator], "a", "b"), scan.dtype)
        self._combiners[name] = f"def {name}(a, b):\n    return {pair}"
        return self.builtin("associative_scan", self.tile(scan.x), scan.axis, name, reverse=scan.reverse or None)

    def dot(self, dot: tiles.Dot) -> str:
        dice, keywords = Dice.of_variant(dot.variant, "dot"), {}
        if dot.a.dtype is F32:
            is_small = dot.shape[-2] * dot.shape[-1] * dot.a.shape[-1] <= 1 << 15  # "ieee" is unrolled in full
            keywords["input_precision"] = dice.pick((None, None, "'tf32x3'", *["'ieee'"] * is_small))
        if is_fp8(dot.a.dtype):
            keywords["max_num_imprecise_acc"] = dice.pick((None, None, "32"))
        if dot.dtype is not F32:
            keywords["out_dtype"] = self.dtype(dot.dtype)
        operands = (dot.a, dot.b) if tiles.is_zero(dot.c) else (dot.a, dot.b, dot.c)
        return self.builtin("dot", *map(self.tile, operands), **keywords)

    def scaled(self, operand: Tile, scales: Tile | None) -> tuple[object, ...]:
        name = tiles.factor_format(operand).name
        return self.tile(operand), scales and self.tile(scales), repr(_SCALED_NAMES.get(name, name))


def _is_literal(tile: Tile) -> TypeGuard[tiles.Constant]:
    return isinstance(tile, tiles.Constant) and not tile.shape and tile.dtype is not B1


def _by_axes(iota: tiles.Iota) -> Tile:
    terms = []
    for axis, (extent, stride) in enumerate(zip(iota.shape, tiles.row_strides(iota.shape), strict=True)):
        term = tiles.along(tiles.Iota((extent,)), axis, len(iota.shape))
        terms.append(term if stride == 1 else tiles.lanewise("mul", term, stride))
    return reduce(partial(tiles.lanewise, "add"), terms)


def _argument(parameter: Buffer | HostDescriptor | int) -> object:
    if isinstance(parameter, HostDescriptor):
        return call("TensorDescriptor.from_tensor", parameter.buffer.name, list(parameter.block))
    return parameter.name if isinstance(parameter, Buffer) else parameter


class _TooLarge(Exception):
    """Triton itself says so only when it loads the kernel."""


class Triton(Compiler):
    name = "triton"
    extra = "triton"
    writer = TritonWriter

    def dialect(self, chip: Chip) -> Dialect:
        if chip.number < 80:
            raise InvalidInput(f"Triton does not compile for {chip}. Use sm_80 or a later chip.")
        features = ~Feature.LAYOUTS
        if chip.number < 89:
            features &= ~Feature.SATURATION
        if chip.number < 90:
            features &= ~(Feature.SPECIALISATION | Feature.WINDOW_ATOMICS)
        if chip.number // 10 not in (9, 10):
            features &= ~Feature.CLUSTERS
        fp8 = (E4M3, E5M2) if chip.number >= 89 else (E5M2,)
        integers = tuple(each for each in INTEGERS.values() if each.bits >= 8)
        dots = [DotTypes(F16, F32), DotTypes(BF16, F32)] * 3 + [DotTypes(each, F32) for each in (F32, *fp8)]
        return Dialect(
            features,
            dtypes=(F32, F16, BF16, S32) * 3 + (F64, *fp8, *integers),
            dots=(*dots, DotTypes(INTEGERS["s8"], S32), DotTypes(F16, F16)),
            extents={
                0: (),
                1: ((*_EXTENTS, 128, 256, 512, 1024),),
                2: (_EXTENTS, (*_EXTENTS, 256)),
                3: ((2, 4, 8, 1, 16, 32, 64, 128), _EXTENTS, _EXTENTS),
            },
            warps=(4, 4, 4, 4, 4, 4, 8, 8, 8, 2, 1),
        )

    def versions(self) -> dict[str, str]:
        import triton

        return {"triton": triton.__version__}

    def device(self) -> Device | None:
        import torch

        if not torch.cuda.is_available():
            return None
        return Device(torch.cuda.get_device_name(), "sm_{}{}".format(*torch.cuda.get_device_capability()))

    def source(self, program: Program, chip: Chip) -> str:
        return self.writer(program, chip).module()

    def compile(self, module: ModuleType, program: Program, arrays: dict[str, Array], chip: Chip) -> Compiled:
        def argument(parameter: Buffer | HostDescriptor | int) -> object:
            if isinstance(parameter, HostDescriptor):
                return TensorMap(arrays[parameter.buffer.name], parameter.block)
            return arrays[parameter.name] if isinstance(parameter, Buffer) else parameter

        writer = self.writer(program, chip)
        arguments = map(argument, writer.parameters.values())
        made = compile_triton(module.kernel, program.grid, *arguments, arch=chip.name, **writer.options)
        if made.shared > properties_of(chip, sms=1)["sharedMemPerBlockOptin"]:
            raise _TooLarge("out of shared memory")
        if made.tensor_columns > _TENSOR_COLUMNS:
            raise _TooLarge("out of tensor memory")

        def launch(ptx: str, **options: Any) -> Launch:
            kernel = load(with_true_lines(ptx), fmad=made.fmad, compiler=made.compiler)
            return kernel.launch(
                made.grid, made.block, made.shared, made.args, chip.name, cluster=made.cluster, **options
            )

        return Compiled(made.ptx, launch)

    def blame(self, error: Exception, printed: str) -> Outcome:
        said = "".join(traceback.format_exception_only(error))
        if isinstance(error, internal("triton.runtime.errors", "PTXASError")):
            by_ptxas = said.partition("\n")[2]  # Triton's own first line is the same for every cause
            return Outcome(Verdict.BAD_PTX, first_complaint(by_ptxas) or first_complaint(said), said)
        if isinstance(error, RefusedMap):
            return Outcome(Verdict.FAULT, in_general(str(error)), str(error))
        if isinstance(error, HwsimError):
            return Outcome(Verdict.UNSUPPORTED, in_general(str(error)), said)
        if isinstance(error, _TooLarge):
            return Outcome(Verdict.DECLINED, str(error), said)
        if isinstance(error, internal("triton.compiler.errors", "CompilationError")):
            while isinstance(error.__cause__, Exception):
                error = error.__cause__
            return Outcome(Verdict.DECLINED, in_general(str(error).strip().rpartition("\n")[2]), said)
        # A pass has failed. It has declined only if it says so: otherwise the compiler has broken its own rules.
        cause = first_complaint(printed) or in_general(said)
        if cause.startswith("Failures have been detected") and (failed := _FAILED_PASS.search(printed)):
            cause = f"{failed[1]} fails, and gives no reason"
        is_polite = _POLITE.search(cause) and not cause.startswith(("Assertion", "LLVM ERROR"))
        return Outcome(Verdict.DECLINED if is_polite else Verdict.CRASH, cause, f"{said}\n{_DUMP.sub('', printed)}")


COMPILER = Triton()

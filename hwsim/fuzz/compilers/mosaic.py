"""Pallas's Mosaic GPU, with one warpgroup to an instance.

As in Gluon, layouts are handed down. A tile changes its layout, or is transposed, on a trip through shared memory.
There are no extents of 1, so a row or a column is spread over the whole shape of its user.
"""

from __future__ import annotations

import shutil
import traceback
from types import ModuleType
from typing import Any, NamedTuple

from hwsim.errors import InvalidInput, Unsupported
from hwsim.frontends.internals import internal
from hwsim.frontends.mosaic import compiling, stand_in
from hwsim.frontends.patches import Patches
from hwsim.frontends.session.session import Session
from hwsim.frontends.session.settings import Settings
from hwsim.fuzz import language as tiles
from hwsim.fuzz.causes import first_complaint, in_general
from hwsim.fuzz.compilers.compiler import Compiled, Compiler, Device
from hwsim.fuzz.compilers.writer import INFIX, PREFIX, Writer, call, listed
from hwsim.fuzz.dialect import Dialect, DotTypes, Feature
from hwsim.fuzz.dice import PLAIN, Dice
from hwsim.fuzz.exactness import is_fp8
from hwsim.fuzz.language import Block, Program, Shape, Statement, Tile, Window
from hwsim.fuzz.trees import buffers_of, find, outputs_of
from hwsim.fuzz.verdicts import Outcome, Verdict
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import B1, BF16, E4M3, E5M2, F16, F32, INTEGERS, S32, Format
from hwsim.ptx import Device as SimulatedDevice
from hwsim.ptx import Launch
from hwsim.ptx.host import ptxas
from hwsim.ptx.host.device import load_module
from hwsim.ptx.link.linker import Options

_WGMMA, _TCGEN05, _STRIDED = "Layout.WGMMA", "Layout.TCGEN05", "Layout.WG_STRIDED"
_FUNCTIONS = {"where": "jnp.where", "min": "jnp.minimum", "max": "jnp.maximum"}
_REDUCTIONS = {"add": "sum"}
_SWIZZLES = (128, 64, 32)
_DECLINING = (NotImplementedError, ValueError, TypeError)
"""JAX's ways to say that it does not take a program."""

_MODULE = """import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

Layout = plgpu.Layout


def kernel({parameters}):
{body}


@jax.jit
def on_gpu(arrays):
    refs = {{name: jax.new_ref(array) for name, array in arrays.items()}}
    scratch = {{{scratch}}}
    mesh = plgpu.Mesh(grid=({grid},), grid_names=("p",))
    options = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.{semantics})
    body = lambda: pl.run_scoped(lambda **own: kernel(**refs, **own), **scratch)
    pl.kernel(body, out_type=(), mesh=mesh, compiler_params=options)()
    return {{name: refs[name][...] for name in {outputs}}}


def launch(arrays):
    return jax.device_get(on_gpu(arrays))
"""


class Frame(NamedTuple):
    """What an expression's user wants."""

    shape: Shape
    layout: str

    @property
    def is_strided(self) -> bool:
        """Then it has no rows and columns, and cannot be swizzled."""
        return self.layout.startswith(_STRIDED)


class MosaicWriter(Writer):
    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__()
        self._program = program
        self._chip = chip
        self._scratch: dict[str, str] = {}
        self._statements(program.body, set())

    def module(self) -> str:
        scratch = [f'\n        "{name}": {kind},' for name, kind in self._scratch.items()]
        return _MODULE.format(
            parameters=listed([*(each.name for each in buffers_of(self._program)), *self._scratch]),
            body=self.body,
            scratch="".join([*scratch, "\n    "]) if scratch else "",
            grid=self._program.grid,
            semantics="Warpgroup" if Dice.of_variant(self._program.variant, "semantics").chance(15) else "Lane",
            outputs=[each.name for each in outputs_of(self._program)],
        )

    # Statements

    def _statements(self, block: Block, outer: set[tiles.Variable]) -> None:
        in_scope = set(outer)
        for statement in block:
            self._statement(statement, in_scope)

    def _statement(self, statement: Statement, in_scope: set[tiles.Variable]) -> None:
        assigned = dict.fromkeys(each.variable for each in find(statement, tiles.Assign))
        carried = "(" + "".join(f"{each.name}, " for each in assigned if each in in_scope) + ")"

        def function(stem: str, block: Block, *parameters: str) -> str:
            with self.block(f"def {(name := self.name(stem))}({listed([*parameters, 'carried'])})"):
                if carried != "()":
                    self.line(f"{carried} = carried")
                self._statements(block, in_scope)
                self.line(f"return {carried}")
            return name

        match statement:
            case tiles.Assign(variable, value):
                self.line(f"{variable.name} = {self._tile(value, _own_frame(variable))}")
                in_scope.add(variable)
            case tiles.Store(Window() as window, value):
                self._write(window, value, None)
            case tiles.Atomic(operator, Window() as window, value):
                self._write(window, value, operator)
            case tiles.Loop(counter, trips, body):
                step = function("step", body, counter.name)
                self.line(f"{carried} = lax.fori_loop(0, {self._scalar(trips)}, {step}, {carried})")
            case tiles.If(condition, then, otherwise):
                sides = function("then", then), function("otherwise", otherwise)
                self.line(f"{carried} = {call('lax.cond', self._scalar(condition), *sides, carried)}")
            case _:
                raise InvalidInput("Mosaic GPU has no pointers. Draw programs in its own dialect.")

    def _write(self, window: Window, value: Tile, operator: str | None) -> None:
        frame, dice = _own_frame(value), Dice.of_variant(window.variant, "copy")
        text = self._tile(value, frame)
        if len(window.shape) == 2 and operator in (None, "add") and dice.chance(50):
            shared = self._shared(value, dice, text, is_tiled=not frame.is_strided)
            self.line("plgpu.commit_smem()")
            reduction = repr(operator) if operator else None
            self.line(call("plgpu.copy_smem_to_gmem", shared, self._window(window), reduction_op=reduction))
            self.line("plgpu.wait_smem_to_gmem(0)")
        elif operator:
            self.line(call(f"plgpu.atomic_{operator}", self._window(window), text))
        else:
            self.line(f"{window.buffer.name}[{self._slices(window)}] = {text}")

    # Memory

    def _slices(self, window: Window) -> str:
        starts = map(self._scalar, window.origin)
        return listed(call("pl.ds", start, extent) for start, extent in zip(starts, window.shape, strict=True))

    def _window(self, window: Window) -> str:
        return f"{window.buffer.name}.at[{self._slices(window)}]"

    def _allocated(self, stem: str, kind: str) -> str:
        self._scratch[name := self.name(stem)] = kind
        return name

    def _room(self, shape: Shape, dtype: Format, swizzle: int, *, stem: str = "s") -> str:
        """Shared memory. That of the stem "s" is only passed through, and so is reused."""
        transforms = f"(plgpu.TilingTransform((8, {8 * swizzle // dtype.bits})), plgpu.SwizzleTransform({swizzle}))"
        kind = call("plgpu.SMEM", shape, _dtype(dtype), transforms=transforms if swizzle else None)
        alike = (name for name in self._scratch if self._scratch[name] == kind and name[0] == stem == "s")
        return next(alike, None) or self._allocated(stem, kind)

    def _shared(self, like: Tile, dice: Dice, text: str, *, is_tiled: bool) -> str:
        shared = self._room(like.shape, like.dtype, _swizzle(like.shape[-1], like.dtype, dice) if is_tiled else 0)
        self.line(f"{shared}[...] = {text}")
        return shared

    def _copied_in(self, window: Window, swizzle: int, *, stem: str = "s") -> str:
        shared = self._room(window.shape, window.buffer.dtype, swizzle, stem=stem)
        barrier = self._allocated("b", "plgpu.Barrier()")
        self.line("plgpu.commit_smem()")  # threads may have used it before
        self.line(call("plgpu.copy_gmem_to_smem", self._window(window), shared, barrier))
        self.line(f"plgpu.barrier_wait({barrier})")
        return shared

    def _loaded(self, reference: str, frame: Frame) -> str:
        return self.bound(call("plgpu.load", reference, (), layout=frame.layout, optimized=False))

    def _moved(self, tile: Tile, text: str, source: Frame, wanted: Frame, dice: Dice) -> str:
        if source == wanted:
            return text
        if tile.dtype is B1:
            return f"({self._moved(tiles.Cast(tile, S32), f'{text}.astype(jnp.int32)', source, wanted, dice)} != 0)"
        is_tiled = len(tile.shape) == 2 and not (source.is_strided or wanted.is_strided)
        return self._loaded(self._shared(tile, dice, text, is_tiled=is_tiled), wanted)

    # Tiles

    def _scalar(self, tile: Tile) -> str:
        return str(tile.value) if isinstance(tile, tiles.Constant) and tile.dtype is S32 else self._tile(tile, _SCALAR)

    def _tile(self, tile: Tile, frame: Frame) -> str:
        return self.short(self._expression(tile, frame if tile.shape else _SCALAR))

    def _expression(self, tile: Tile, frame: Frame) -> str:
        match tile:
            case tiles.Constant(value, dtype):
                return _cast_to(frame, call("jnp.full", frame.shape, value, _dtype(dtype)))
            case tiles.Variable(name):
                return self._moved(tile, name, _own_frame(tile), frame, PLAIN)
            case tiles.ProgramId():
                return "lax.axis_index('p')"
            case tiles.Load(Window() as window):
                dice = Dice.of_variant(window.variant, "copy")
                if len(tile.shape) == 1 or not dice.chance(50):
                    return self._loaded(self._window(window), frame)
                swizzle = 0 if frame.is_strided else _swizzle(tile.shape[-1], tile.dtype, dice)
                return self._loaded(self._copied_in(window, swizzle), frame)
            case tiles.Lanewise(operator, operands):
                texts = [self._tile(each, frame) for each in operands]
                if operator in INFIX:
                    return f"({f' {INFIX[operator]} '.join(texts)})"
                if operator in PREFIX:
                    return f"({PREFIX[operator]}{texts[0]})"
                return call(_FUNCTIONS.get(operator, f"lax.{operator}"), *texts)
            case tiles.Cast(x, to, "bits"):
                return call("lax.bitcast_convert_type", self._tile(x, frame), _dtype(to))
            case tiles.Cast(x, to) if F32 not in (x.dtype, to) and (is_fp8(x.dtype) or is_fp8(to)):
                return self._expression(tiles.Cast(tiles.Cast(x, F32), to), frame)  # as it demands; f32 holds them all
            case tiles.Cast(x, to):
                return f"{self._tile(x, frame)}.astype({_dtype(to)})"
            case tiles.Broadcast(x) if x.shape:
                return self._tile(x, frame)
            case tiles.Broadcast(x):
                return _cast_to(frame, call("jnp.broadcast_to", self._tile(x, frame), frame.shape))
            case tiles.Relayout(x, variant):
                own = _own_frame(tile)
                return self._moved(tile, self._tile(x, own), own, frame, Dice.of_variant(variant, "swizzle"))
        # The rest need a layout that has rows and columns.
        own = Frame(frame.shape, _WGMMA) if frame.is_strided else frame
        text, own = self._tiled(tile, own)
        return self._moved(tiles.broadcast(tile, frame.shape), text, own, frame, PLAIN) if tile.shape else text

    def _tiled(self, tile: Tile, frame: Frame) -> tuple[str, Frame]:
        """With the frame that it has come out in."""
        match tile:
            case tiles.Iota():
                return call("plgpu.broadcasted_iota", "jnp.int32", tile.shape, 0, layout=frame.layout), frame
            case tiles.Expand(x, axis):
                vector = self._tile(x, Frame(x.shape, f"{frame.layout}.reduce({axis})"))
                return _cast_to(frame, call("lax.broadcast_in_dim", vector, frame.shape, (1 - axis,))), frame
            case tiles.Reduce(operator, x, axis):
                source = _own_frame(x)
                if source.is_strided:
                    source = Frame(x.shape, _WGMMA)
                total = call(f"lax.reduce_{_REDUCTIONS.get(operator, operator)}", self._tile(x, source), (axis,))
                return self.bound(total), Frame(tile.shape, f"{source.layout}.reduce({axis})")
            case tiles.Transpose(x):
                wide = tiles.Cast(x, S32) if x.dtype is B1 else x
                shared = self._room(tile.shape, wide.dtype, _swizzle(tile.shape[-1], wide.dtype, PLAIN))
                turned = call("plgpu.layout_cast", self._tile(wide, Frame(x.shape, _WGMMA)), "Layout.WGMMA_TRANSPOSED")
                self.line(f"plgpu.transpose_ref({shared}, (1, 0))[...] = {turned}")
                return f"({self._loaded(shared, frame)}{' != 0' * (x.dtype is B1)})", frame
            case tiles.Dot():
                return self._wgmma(tile) if self._chip.number == 90 else self._tcgen05(tile)
        raise InvalidInput(f"Mosaic GPU has no {type(tile).__name__}. Draw programs in its own dialect.")

    # Tensor cores

    def _factors(self, dot: tiles.Dot) -> tuple[str, str]:
        """In shared memory, with one swizzle for both."""
        dice = Dice.of_variant(dot.variant, "swizzle")
        depth, width = dot.b.shape
        if self._chip.number >= 100 and dot.shape[0] == 64:  # then N is multiplied in two halves
            width //= 2
        swizzle = _swizzle(min(depth, width), dot.a.dtype, dice)

        def factor(x: Tile) -> str:
            match tiles.without_layout(x):
                case tiles.Load(Window() as window):
                    return self._copied_in(window, swizzle, stem="f")
                case tiles.Transpose(tiles.Load(Window() as window)):
                    return f"plgpu.transpose_ref({self._copied_in(window, swizzle, stem='f')}, (1, 0))"
            text, shared = self._tile(x, Frame(x.shape, _WGMMA)), self._room(x.shape, x.dtype, swizzle, stem="f")
            self.line(f"{shared}[...] = {text}")
            self.line("plgpu.commit_smem()")
            return shared

        return factor(dot.a), factor(dot.b)

    def _wgmma(self, dot: tiles.Dot) -> tuple[str, Frame]:
        frame = Frame(dot.shape, _WGMMA)
        c, (a, b) = self.bound(self._tile(dot.c, frame)), self._factors(dot)
        return self.bound(f"pl.run_state(lambda total: plgpu.wgmma(total, {a}, {b}))(plgpu.ACC.init({c}))"), frame

    def _tcgen05(self, dot: tiles.Dot) -> tuple[str, Frame]:
        frame = Frame(dot.shape, _TCGEN05 if dot.shape[0] == 128 else _WGMMA)
        total = self._allocated("m", call("plgpu.TMEM", dot.shape, _dtype(dot.dtype)))
        barrier = self._allocated("b", "plgpu.Barrier(orders_tensor_core=True)")
        self.line(call("plgpu.async_store_tmem", total, self._tile(dot.c, frame)))
        self.line("plgpu.commit_tmem()")
        self.line(call("plgpu.tcgen05_mma", total, *self._factors(dot), barrier))
        self.line(f"plgpu.barrier_wait({barrier})")
        result = self.bound(call("plgpu.async_load_tmem", total, layout=frame.layout))
        self.line("plgpu.wait_load_tmem()")
        return result, frame


_SCALAR = Frame((), "")


def _dtype(dtype: Format) -> str:
    return f"jnp.{dtype.dtype_name}"


def _cast_to(frame: Frame, text: str) -> str:
    return call("plgpu.layout_cast", text, frame.layout) if frame.shape else text


def _own_frame(tile: Tile) -> Frame:
    dice = Dice.of_variant(tiles.layout_variant(tile), "layout")
    shape = tile.shape
    if len(shape) == 2:
        return Frame(
            shape, dice.pick([_WGMMA, _WGMMA, call(_STRIDED, shape, vec_size=2), *[_TCGEN05] * (shape[0] == 128)])
        )
    return Frame(shape, f"{_WGMMA}.reduce({dice.below(2) if shape[0] >= 64 else 0})") if shape else _SCALAR


def _swizzle(columns: int, dtype: Format, dice: Dice) -> int:
    """0 if its rows are too short for any."""
    fitting = [each for each in _SWIZZLES if 8 * each <= columns * dtype.bits]
    return dice.pick(fitting[:1] + fitting or [0])


def _kernel_in(lowered: Any) -> tuple[bytes, list[int]]:
    """Its module, and for each of its buffers which of the function's arguments that is."""
    (main,) = lowered.compiler_ir().body.operations
    (kernel,) = (each for each in main.body.blocks[0].operations if "mhlo.backend_config" in each.attributes)
    inputs = [list(main.arguments).index(operand) for operand in kernel.operands]
    aliases = map(internal("jaxlib.mlir.dialects.stablehlo", "OutputOperandAlias"), kernel.output_operand_aliases)
    outputs = sorted((alias.output_tuple_indices, inputs[alias.operand_index]) for alias in aliases)
    return kernel.attributes["mhlo.backend_config"]["module"].value_bytes, inputs + [each for _, each in outputs]


class Mosaic(Compiler):
    name = "mosaic"
    extra = "mosaic"

    def dialect(self, chip: Chip) -> Dialect:
        if chip.number // 10 not in (9, 10):
            raise InvalidInput(f"Mosaic GPU is not fuzzed for {chip}. Use sm_90, sm_100 or sm_103.")
        columns = (32, 64, 64, 16, 128)
        return Dialect(
            Feature.WINDOWS | Feature.WINDOW_ATOMICS | Feature.TRANSPOSES | Feature.LAYOUTS,
            dtypes=(F32, F16, BF16, S32) * 3 + (E4M3, E5M2, *(INTEGERS[name] for name in ("u32", "s16", "s8", "u8"))),
            dots=(DotTypes(F16, F32), DotTypes(BF16, F32)) * 3 + (DotTypes(F16, F16),) * (chip.number == 90),
            extents={0: (), 1: (columns,), 2: ((64, 64, 64, 128), columns)},
            warps=(4,),
            # Its division of floats is approximate.
            lacks=frozenset({"div", "fma", "floor", "ceil", "sqrt", "reduce xor", "reduce argmin", "reduce argmax"}),
            least_dot_extent=16 if chip.number == 90 else 32,
        )

    def versions(self) -> dict[str, str]:
        import jax

        if not compiling.plugin_path():
            raise ImportError("it lacks its CUDA 13 plugin")
        if not shutil.which("cc") or not ptxas.installed():  # the plugin would seem to crash on every program
            raise InvalidInput("Mosaic GPU's kernels cannot be compiled without cc and ptxas. Put them on PATH.")
        return {"jax": jax.__version__}

    def device(self) -> Device | None:
        import jax

        gpu = jax.devices()[0]
        return (
            Device(gpu.device_kind, f"sm_{gpu.compute_capability.replace('.', '')}") if gpu.platform == "gpu" else None
        )

    def source(self, program: Program, chip: Chip) -> str:
        return MosaicWriter(program, chip).module()

    def compile(self, module: ModuleType, program: Program, arrays: dict[str, Array], chip: Chip) -> Compiled:
        import jax

        with Patches() as patches:
            patches.callback(jax.clear_caches)
            stand_in.install(Session(Settings.of(arch=chip.name)), patches)  # JAX asks its device which chip it is
            kernel, order = _kernel_in(module.on_gpu.trace(arrays).lower(lowering_platforms=("cuda",)))
        plan = compiling.mosaic_plan(kernel, len(order), chip)

        def launch(ptx: str, **options: Any) -> Launch:
            device = SimulatedDevice(chip.name)
            addresses = [device.address_of(array, name) for name, array in sorted(arrays.items())]  # as JAX does
            kernel = load_module(device, ptx, Options(compiler=plan.compiler), plan.build)[plan.entry]
            return kernel.launch(**plan.arguments([addresses[number] for number in order]), **options)

        return Compiled(plan.ptx, launch)

    def blame(self, error: Exception, printed: str) -> Outcome:
        said = "".join(traceback.format_exception(error, limit=-3))
        if isinstance(error, Unsupported):  # the plugin, which has the passes and calls ptxas, has failed
            verdict = Verdict.BAD_PTX if "ptxas" in str(error).partition("The plugin said")[2] else Verdict.CRASH
            return Outcome(verdict, first_complaint(str(error)) or "the plugin has failed", str(error))
        cause = in_general(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
        return Outcome(Verdict.DECLINED if isinstance(error, _DECLINING) else Verdict.CRASH, cause, said)


COMPILER = Mosaic()

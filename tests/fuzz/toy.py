"""A compiler that is none: it runs the reference, on a program that it has first got wrong in one way."""

import os
import time
from dataclasses import dataclass, replace

from hwsim.errors import Unsupported
from hwsim.fuzz import Compiler, Outcome, Verdict, evaluate
from hwsim.fuzz import language as tiles
from hwsim.fuzz.compilers.compiler import Compiled, Device
from hwsim.fuzz.dialect import Dialect, DotTypes, Feature
from hwsim.fuzz.operators import Undefined
from hwsim.fuzz.trees import find, rewritten
from hwsim.numerics.formats import F16, F32, S32
from hwsim.ptx import Launch

EXTENTS = (2, 4, 8, 16, 32, 64, 128)
DIALECT = Dialect(
    Feature.POINTERS | Feature.TRANSPOSES | Feature.UNFUSED,
    dtypes=(F32, F16, S32),
    dots=(DotTypes(F16, F32),),
    extents={0: (), 1: (EXTENTS,), 2: (EXTENTS, EXTENTS)},
    warps=(1,),
)


def truncating(node):
    return replace(node, how="rz") if isinstance(node, tiles.Cast) and (node.x.dtype, node.to) == (F32, F16) else node


@dataclass(frozen=True)
class Toy(Compiler):
    """All faults but "truncates" show in programs that have a loop."""

    fault: str = ""
    name = "toy"
    extra = "toy"

    def dialect(self, chip):
        return DIALECT

    def versions(self):
        return {"toy": "1.0"}

    def device(self):
        return Device("A GPU that does nothing", "sm_80")

    def source(self, program, chip):
        return "\n\ndef launch(arrays):\n    return arrays\n"

    def compile(self, module, program, arrays, chip):
        fault = self.fault if find(program, tiles.Loop) else ""
        if fault == "aborts":
            os.write(2, b"toy.cpp:12: Assertion `trips < 0' failed.\n")
            os.abort()
        if fault == "sleeps":
            time.sleep(1000)
        if fault == "declines" or self.fault == "declines all":
            raise NotImplementedError("no loops")

        def launch(ptx, **options):
            if fault == "is too new" or options.get("trace"):
                raise Unsupported("A toy has no PTX.")
            made = rewritten(program, truncating) if self.fault == "truncates" else program
            for name, value in evaluate(made).items():
                arrays[name][...] = value.array
            return Launch()

        return Compiled("", launch)

    def blame(self, error, printed):
        return Outcome(Verdict.DECLINED, str(error))


def is_defined(program):
    try:
        return bool(evaluate(program))
    except Undefined:
        return False


def spin(inside, stage):
    inside.begin(stage)
    while True:
        pass


def whereabouts(inside):
    return os.getpid(), inside.folder

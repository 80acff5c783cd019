"""A program as a script that needs only its compiler, NumPy and a GPU. The very same text is what hwsim judges."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence

from hwsim.fuzz import data
from hwsim.fuzz.compilers.writer import call
from hwsim.fuzz.language import Buffer, Program
from hwsim.fuzz.reference import Value
from hwsim.fuzz.trees import buffers_of
from hwsim.fuzz.verdicts import Element
from hwsim.numerics.formats import Format

_ANNOTATION = re.compile(r"(?<=\w): (tuple\[.*?\]|Any|int|bool)(?=[,)])| -> \w+(?=:\n)")
_MAIN = """if __name__ == "__main__":
    outputs = launch({{
{arrays}
    }})
{samples}{checks}
    print("The results are right.")
"""


def script(source: str, program: Program, expected: dict[str, Value], wrong: Sequence[Element] = ()) -> str:
    """It ends with an error unless the results are `expected`. First it prints the elements that are named `wrong`.

    The kernel's lines are the same whatever those are.
    """
    buffers = buffers_of(program)
    helpers: list[Callable[..., object]] = [data.whole if buffer.span else data.awkward for buffer in buffers]
    main = _MAIN.format(
        arrays="\n".join(f'        "{buffer.name}": {_filling(buffer)},' for buffer in buffers),
        samples="".join(_sample(name, index, expected[name]) for name, index in wrong),
        checks="\n".join(_check(name, value) for name, value in expected.items()),
    )
    imports = "import zlib\n\n" + "import ml_dtypes\n" * ("ml_dtypes." in main) + "import numpy as np\n"
    functions = [_ANNOTATION.sub("", inspect.getsource(each)) for each in dict.fromkeys([*helpers, data.checksum])]
    return "\n\n".join([imports + source, *functions, main])


def _dtype(dtype: Format) -> str:
    return f"{dtype.dtype.type.__module__.replace('numpy', 'np')}.{dtype.dtype_name}"


def _filling(buffer: Buffer) -> str:
    if buffer.span:
        return call("whole", buffer.shape, _dtype(buffer.dtype), *buffer.span, seed=buffer.seed)
    fraction_bits = getattr(buffer.dtype, "fraction_bits", 0)
    return call("awkward", buffer.shape, _dtype(buffer.dtype), fraction_bits, seed=buffer.seed)


def _sample(name: str, index: tuple[int, ...], value: Value) -> str:
    right = value.array[index].item()
    return f'    print("{name}{list(index)} should be {right}, and is", outputs["{name}"]{list(index)}.item())\n'


def _check(name: str, value: Value) -> str:
    right = data.checksum(value.array, value.zero_signs)
    return f'    assert checksum(outputs["{name}"], zero_signs={value.zero_signs}) == {right}, "{name} is wrong"'

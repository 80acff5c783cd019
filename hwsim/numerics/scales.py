"""Quantising a matrix to MX or NVFP4 blocks, and the tiled layout in which kernels keep the scales.

A kernel reads scales in tiles of 128 rows by 4 blocks, which take 512 bytes. "Row" is the M index of A, or the N index
of B. Within a tile, each 16 bytes hold four rows that are 32 apart:

    bytes      0-3      4-7      8-11     12-15    16-19    ...   508-511
    row        0        32       64       96       1        ...   127          each with its blocks 0, 1, 2, 3

Tiles follow one another along K first. It is CUTLASS's and cuBLAS's layout, and what one `tcgen05.cp` spreads over
tensor memory.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.errors import InvalidInput, check_choice, check_ints
from hwsim.numerics.arrays import Array, ArrayLike, as_bits, as_numpy
from hwsim.numerics.conversion import convert
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import E2M1, E2M3, E3M2, E4M3, E5M2, UE8M0, FloatFormat, Format
from hwsim.numerics.scaled import UE8M0_BIAS

__all__ = ["Quantized", "dequantize", "quantize", "tile", "untile"]

TILE_ROWS, TILE_BLOCKS = 128, 4


class _Recipe(NamedTuple):
    element: FloatFormat
    scale: Format
    block: int


RECIPES = {
    **{f"mxfp{format.bits}_{format}": _Recipe(format, UE8M0, 32) for format in (E4M3, E5M2, E2M3, E3M2)},
    "mxfp8": _Recipe(E4M3, UE8M0, 32),
    "mxfp4": _Recipe(E2M1, UE8M0, 32),
    "nvfp4": _Recipe(E2M1, E4M3, 16),
}


class Quantized(NamedTuple):
    """`values` has the matrix's shape, and `scales` one entry for each block along K."""

    values: Array
    scales: Array


def quantize(x: ArrayLike, format: str, operand: str = "a", *, scale_rounding: str | None = None) -> Quantized:
    """`x` in blocks along K, as `matmul` takes it: the rows of "a" (m, k), or the columns of "b" (k, n).

    Elements are divided by their scale, rounded to nearest even, and clamped. A block with an infinity or NaN gets a
    NaN scale, and zeros. NVFP4's second scale, for the whole tensor, is left to the caller: divide `x` by it first.

    Args:
        format: "mxfp8" (e4m3), "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4" or "nvfp4".
        scale_rounding: For MX: "floor", the OCP standard's rule and the default, takes the scale from the exponent of
            the block's largest magnitude, which may then be clamped. "up" takes the least scale that clamps nothing.
            NVFP4's scale is that magnitude over 6, rounded to nearest.
    """
    recipe = RECIPES[check_choice("format", format, tuple(RECIPES))]
    if recipe.scale is not UE8M0 and scale_rounding is not None:
        raise InvalidInput("NVFP4 rounds its scales to nearest. Leave scale_rounding out.")
    rounding = check_choice("scale_rounding", scale_rounding or "floor", ("floor", "up"))
    values, axis = _along_k(x, "x", operand)
    k = values.shape[-1]
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -k % recipe.block)])
    blocks = padded.reshape(*values.shape[:-1], padded.shape[-1] // recipe.block, recipe.block)

    scales = _scales_for(np.abs(blocks).max(axis=-1), recipe, rounding)
    factors = to_float64(as_bits(scales, "scales"))[..., None]
    quotients = np.divide(blocks, factors, out=np.zeros_like(blocks), where=factors > 0)
    elements = convert(quotients.reshape(padded.shape)[..., :k], recipe.element, satfinite=True)
    return Quantized(*(np.ascontiguousarray(np.moveaxis(each, -1, axis)) for each in (elements, scales)))


def dequantize(values: ArrayLike, scales: ArrayLike, operand: str = "a") -> Array:
    """Each element times its scale, exactly, as float64."""
    (elements, axis), (factors, _) = _along_k(values, "values", operand), _along_k(scales, "scales", operand)
    k = elements.shape[-1]
    fitting = [block for block in (32, 16) if factors.shape == (*elements.shape[:-1], -(-k // block))]
    if not fitting:
        raise InvalidInput(
            f"values has shape {np.shape(values)} and scales {np.shape(scales)}. "
            f"Pass one scale for every 32 or 16 along K, which is axis {axis} of operand {operand!r}."
        )
    with np.errstate(invalid="ignore"):
        return np.moveaxis(elements * factors.repeat(fitting[0], axis=-1)[..., :k], -1, axis)


def tile(scales: ArrayLike, operand: str = "a") -> Array:
    """The `scale_a` (m, blocks) or `scale_b` (blocks, n) of `matmul` in the tiled layout, padded with zero bytes.

    The result is [tile of rows, tile of blocks, row % 32, row // 32 % 4, block % 4], and contiguous.
    """
    matrix = as_numpy(scales, "scales")
    if matrix.ndim != 2 or matrix.itemsize != 1:
        raise InvalidInput(f"scales is {matrix.dtype} of shape {matrix.shape}. Pass a matrix of 8-bit scales.")
    by_row = (matrix if check_choice("operand", operand, ("a", "b")) == "a" else matrix.T).view(np.uint8)
    padded = np.pad(by_row, ((0, -by_row.shape[0] % TILE_ROWS), (0, -by_row.shape[1] % TILE_BLOCKS)))
    split = padded.reshape(padded.shape[0] // TILE_ROWS, 4, 32, padded.shape[1] // TILE_BLOCKS, TILE_BLOCKS)
    return np.ascontiguousarray(split.transpose(0, 3, 2, 1, 4)).view(matrix.dtype)


def untile(tiled: ArrayLike, shape: tuple[int, int], operand: str = "a") -> Array:
    """The inverse of `tile`, from an array of any shape. `shape` is that of the result."""
    data, is_a = as_numpy(tiled, "tiled"), check_choice("operand", operand, ("a", "b")) == "a"
    rows, blocks = check_ints("shape", shape, 2, 0)[:: 1 if is_a else -1]
    down, across = -(-rows // TILE_ROWS), -(-blocks // TILE_BLOCKS)
    if data.itemsize != 1 or data.size != down * across * TILE_ROWS * TILE_BLOCKS:
        raise InvalidInput(
            f"tiled has {data.size} of {data.dtype}, but {rows} rows of {blocks} blocks take {down} x {across} tiles "
            "of 512 one-byte scales. Check shape and operand."
        )
    split = data.reshape(down, across, 32, 4, TILE_BLOCKS).transpose(0, 3, 2, 1, 4)
    by_row = split.reshape(down * TILE_ROWS, across * TILE_BLOCKS)[:rows, :blocks]
    return np.ascontiguousarray(by_row if is_a else by_row.T)


def _along_k(array: ArrayLike, what: str, operand: str) -> tuple[Array, int]:
    """As float64 with K last, and the axis that K was."""
    bits = as_bits(array, what)
    if not bits.shape:
        raise InvalidInput(f"{what} is a scalar. Pass a matrix or a vector.")
    axis = -2 if check_choice("operand", operand, ("a", "b")) == "b" and len(bits.shape) > 1 else -1
    return np.moveaxis(to_float64(bits), axis, -1), axis


def _scales_for(largest: Array, recipe: _Recipe, rounding: str) -> Array:
    limit = float(np.array(recipe.element.max_code, np.uint8).view(recipe.element.dtype))
    if recipe.scale is E4M3:
        return convert(np.where(np.isfinite(largest), largest / limit, np.nan), E4M3, satfinite=True)
    (fraction, exponent), (limit_fraction, limit_exponent) = np.frexp(largest), np.frexp(limit)
    exponent = exponent - limit_exponent
    if rounding == "up":
        exponent += fraction > limit_fraction
    codes = np.where(largest == 0, 0, np.clip(exponent + UE8M0_BIAS, 0, 0xFE))
    return np.where(np.isfinite(largest), codes, 0xFF).astype(np.uint8).view(UE8M0.dtype)

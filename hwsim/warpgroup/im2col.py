"""TMA's im2col mode, where each row of a box is one pixel's channels.

The pixels walk through a bounding box, W fastest, and on into the next image. For an image 3 wide, with corners of -1
and -1, a walk from (h, w) = (-1, 0) goes

    (-1, 0)  (-1, 1)  (0, -1)  (0, 0)  (0, 1)  (1, -1) ...

and each pixel is read at its place plus the copy's offsets, which are the filter's tap. This is meta-pytorch/ptxv's
account of a GB300, for strides of 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array

MOST_PIXELS = 1024
CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""By the tensor's rank."""


class Corners(NamedTuple):
    """On each spatial axis, outermost first, the bounding box goes from `lower` to `extent - 1 + upper`."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]


def pixel_coordinates(
    starts: Array, offsets: Array, pixels: int, corners: Corners, extents: tuple[int, ...], steps: tuple[int, ...]
) -> list[Array]:
    """For the image and each spatial axis, [copy, pixel]. `starts` is [copy, axis]; `offsets` lacks the image."""
    moves = np.broadcast_to(np.arange(pixels), (len(starts), pixels))
    coordinates = []
    for axis in range(starts.shape[1] - 1, 0, -1):
        start, step, lower = starts[:, axis, None], steps[axis], corners.lower[axis - 1]
        last = extents[axis] - 1 + corners.upper[axis - 1]
        in_first_pass, in_a_pass = np.maximum(last - start, 0) // step + 1, (last - lower) // step + 1
        passes, along = np.divmod(moves - in_first_pass, in_a_pass)
        has_wrapped = moves >= in_first_pass
        coordinates.append(
            np.where(has_wrapped, lower + step * along, start + step * moves) + offsets[:, axis - 1, None]
        )
        moves = np.where(has_wrapped, passes + 1, 0)
    return [starts[:, :1] + steps[0] * moves, *coordinates[::-1]]

"""Encoding tensor maps, with the checks that `cuda.h` documents."""

from __future__ import annotations

from hwsim.frontends.cuda.api.table import Needs, Unsigned, Word, entry
from hwsim.frontends.cuda.session import Session
from hwsim.frontends.cuda.status import Status, require
from hwsim.warpgroup import map_encoding

_ELEMENT_BITS = (8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8)  # in shared memory, by data type
_FLOATS = range(6, 13)
_SWIZZLE_BYTES = (0, 32, 64, 128, 128, 128, 128)
_INTERLEAVE_32 = 2


@entry("cuTensorMapEncodeTiled", Needs.DRIVER)
def encode_tiled(
    session: Session,
    out: Word,
    data_type: Unsigned,
    rank: Unsigned,
    address: Word,
    dims_at: Word,
    strides_at: Word,
    box_at: Word,
    steps_at: Word,
    interleave: Unsigned,
    swizzle: Unsigned,
    l2_promotion: Unsigned,
    oob_fill: Unsigned,
) -> None:
    require(session.chip.number >= 90, f"{session.chip} has no tensor maps.", Status.NOT_SUPPORTED)
    require(out % 64 == 0, "The CUtensorMap must be aligned to 64 bytes.")
    require(data_type < len(_ELEMENT_BITS), f"There is no data type {data_type}.")
    require(interleave <= 2 and swizzle < len(_SWIZZLE_BYTES) and l2_promotion <= 3, "A mode is out of range.")
    require((3 if interleave else 1) <= rank <= 5, f"The rank cannot be {rank}.")
    client = session.client
    dims, strides = client.unpack(dims_at, f"{rank}Q"), client.unpack(strides_at, f"{rank - 1}Q")
    box, steps = client.unpack(box_at, f"{rank}I"), client.unpack(steps_at, f"{rank}I")

    unit = 32 if interleave == _INTERLEAVE_32 else 16
    require(address % unit == 0, f"The address {address:#x} is no multiple of {unit}.")
    require(all(1 <= size <= 2**32 for size in dims), f"globalDim is {dims}. Keep each from 1 to 2^32.")
    are_aligned = all(stride % unit == 0 and stride < 2**40 for stride in strides)
    require(are_aligned, f"globalStrides is {strides}. Make each a multiple of {unit}, and under 2^40.")
    require(all(1 <= size <= 256 for size in box), f"boxDim is {box}. Keep each from 1 to 256.")
    require(all(1 <= step <= 8 for step in steps), f"elementStrides is {steps}. Keep each from 1 to 8.")
    if not interleave:
        row, span = box[0] * _ELEMENT_BITS[data_type] // 8, _SWIZZLE_BYTES[swizzle]
        require(row % 16 == 0, f"The box's rows are {row} bytes. Make them a multiple of 16.")
        require(row <= (span or row), f"The box's rows are {row} bytes. Keep them within the swizzle's {span}.")
    require(interleave != _INTERLEAVE_32 or swizzle == 1, "The 32-byte interleave needs the 32-byte swizzle.")
    require(oob_fill == 0 or (oob_fill == 1 and data_type in _FLOATS), "Only floats can be filled with NaN.")
    modes = interleave, swizzle, l2_promotion, oob_fill
    client.write(out, map_encoding.encode_tiled(data_type, address, dims, strides, box, steps, *modes))


@entry("cuTensorMapReplaceAddress", Needs.DRIVER)
def replace_address(session: Session, tensor_map: Word, address: Word) -> None:
    require(address % 16 == 0, f"The address {address:#x} is no multiple of 16.")
    session.client.put(tensor_map, "Q", address)

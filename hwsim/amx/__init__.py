"""Intel AMX: the tile unit, its configuration and faults, VNNI packing, and AVX-512's dot products."""

from hwsim.amx.config import TileConfig
from hwsim.amx.faults import GeneralProtection, InvalidOpcode
from hwsim.amx.unit import TileUnit
from hwsim.amx.vector import vdpbf16ps, vpdpbusd, vpdpwssd
from hwsim.amx.vnni import vnni_pack, vnni_unpack

__all__ = [
    "GeneralProtection",
    "InvalidOpcode",
    "TileConfig",
    "TileUnit",
    "vdpbf16ps",
    "vnni_pack",
    "vnni_unpack",
    "vpdpbusd",
    "vpdpwssd",
]

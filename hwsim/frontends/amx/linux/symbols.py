"""An address as a function and its source lines, from DWARF.

addr2line would be less to write, but that of binutils 2.40 puts a header's lines into the file that includes it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from hwsim.findings.record import Frame
from hwsim.frontends.amx.linux.memory import ThreadMemory

_ELF_TYPE, _FIXED_ADDRESSES = slice(16, 18), b"\x02\x00"
_FUNCTIONS = "DW_TAG_subprogram", "DW_TAG_inlined_subroutine"
_COMPILERS_HEADER = "intrin.h"

Entry = Any
"""pyelftools' DIE: a compilation unit, a function, an inlined call, a namespace and so on."""


class Location(NamedTuple):
    """`code` is such as "a.out+0x1234", an address that objdump shows. `frames` has the innermost first."""

    code: str
    function: str
    frames: tuple[Frame, ...] = ()


def locate(memory: ThreadMemory, address: int) -> Location:
    mappings = memory.mappings()
    path = next((each.name for each in mappings if address in each.span and each.is_file), None)
    starts = [each.span.start for each in mappings if each.name == path and each.offset == 0]
    base = max((start for start in starts if start <= address), default=None)
    if path is None or base is None:
        return Location(f"{address:#x}", "generated code")
    is_fixed = memory.peek(base, _ELF_TYPE.stop)[_ELF_TYPE] == _FIXED_ADDRESSES
    return _in_file(Path(path), address if is_fixed else address - base)


@lru_cache(maxsize=1024)
def _in_file(path: Path, address: int) -> Location:
    calls = []
    with suppress(Exception):  # the file may be gone, or in a form that the parser fails on, and lines are only a help
        calls = [(name, frame) for name, frame in _calls(path, address) if not frame.file.endswith(_COMPILERS_HEADER)]
    function = calls[0][0] if calls else ""
    return Location(f"{path.name}+{address:#x}", function or path.name, tuple(frame for _, frame in calls))


def _calls(path: Path, address: int) -> Iterator[tuple[str, Frame]]:
    """The function and line at the address, and then those of each call that it is inlined in."""
    dwarf = _dwarf_of(path)
    unit = next(each for each in dwarf.iter_CUs() if _covers(each.get_top_DIE(), address))
    table = dwarf.line_program_for_CU(unit)
    rows = pairwise(entry.state for entry in table.get_entries() if entry.state)
    row = next(row for row, after in rows if not row.end_sequence and row.address <= address < after.address)
    frame = Frame(_file_name(unit, table, row.file), row.line)
    functions = _functions_at(unit.get_top_DIE(), address)
    if not functions:  # as in assembly, or after -gsplit-dwarf
        yield "", frame
    for function in reversed(functions):
        yield _name_of(function), frame
        if call_file := function.attributes.get("DW_AT_call_file"):
            frame = Frame(_file_name(unit, table, call_file.value), function.attributes["DW_AT_call_line"].value)


@lru_cache(maxsize=8)
def _dwarf_of(path: Path) -> Any:
    from elftools.elf.elffile import ELFFile  # it is slow to import

    with ELFFile.load_from_path(str(path)) as file:
        return file.get_dwarf_info()


def _functions_at(parent: Entry, address: int) -> list[Entry]:
    """The outermost first. A function may lie in a scope that does not cover it, as a lambda and OpenMP's do."""
    for child in parent.iter_children():
        inner = _functions_at(child, address) if child.has_children else []
        is_complete = inner and inner[0].tag == "DW_TAG_subprogram"
        if child.tag in _FUNCTIONS and not is_complete and _covers(child, address):
            return [child, *inner]
        if inner:
            return inner
    return []


def _covers(entry: Entry, address: int) -> bool:
    attributes = entry.attributes
    if high := attributes.get("DW_AT_high_pc"):
        low = attributes["DW_AT_low_pc"].value
        return bool(low <= address < (high.value if high.form.startswith("DW_FORM_addr") else low + high.value))
    if "DW_AT_ranges" not in attributes:
        return False
    unit_start = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = unit_start.value if unit_start else 0
    for each in entry.dwarfinfo.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
        if hasattr(each, "base_address"):
            base = each.base_address
        elif each.begin_offset <= (address if each.is_absolute else address - base) < each.end_offset:
            return True
    return False


def _name_of(function: Entry) -> str:
    if name := function.attributes.get("DW_AT_name"):
        return os.fsdecode(name.value)
    for link in function.attributes.keys() & {"DW_AT_abstract_origin", "DW_AT_specification"}:
        return _name_of(function.get_DIE_from_attribute(link))
    return ""


def _file_name(unit: Any, table: Any, number: int) -> str:
    """Before DWARF 5, files and folders count from 1, and folder 0 is the compiler's working one."""
    working = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    files, folders = list(table["file_entry"]), list(table["include_directory"])
    if table["version"] < 5:
        files, folders = [None, *files], [b"", *folders]
    parts = working.value if working else b"", folders[files[number].dir_index], files[number].name
    return str(Path(*map(os.fsdecode, parts)))

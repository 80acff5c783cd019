"""The output of `cuobjdump -ptx`, which has a header before each of an executable's modules."""

from __future__ import annotations

import re

from hwsim.errors import InvalidInput

_HEADER = re.compile(r"^(?:member .*\n\s*)?Fatbin \w+ code:\n=+\n(?:[^\n/.].*\n)*", re.MULTILINE)


def module_in(text: str, entry: str | None, latest_target: int) -> str:
    """The module with that entry, for the latest target that will do. Lines keep their numbers."""
    text = text.replace("\r\n", "\n")
    headers = list(_HEADER.finditer(text))
    if not headers:
        return text
    choices: dict[tuple[str, ...], list[tuple[bool, int, str]]] = {}
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(text)], strict=True):
        module = text[header.end() : end]
        entries, target = re.findall(r"\.entry\s+([\w$]+)", module), re.search(r"\.target\s+sm_(\d{1,4})", module)
        if target and any(str(entry or "") in name for name in entries):
            placed = "\n" * text.count("\n", 0, header.end()) + module
            number = int(target[1])
            choices.setdefault(tuple(sorted(entries)), []).append((number <= latest_target, number, placed))
    if not choices:
        wanted = f"the entry {entry}" if entry else "a kernel"
        raise InvalidInput(
            f"This dump has no PTX with {wanted}. Compile with -gencode arch=compute_90,code=compute_90."
        )
    exact = [modules for entries, modules in choices.items() if entry in entries]
    if len(choices) > 1 and not exact:
        raise InvalidInput("This dump has several modules. Name the entry, or extract one with cuobjdump -xptx all.")
    return max((exact or list(choices.values()))[0])[2]

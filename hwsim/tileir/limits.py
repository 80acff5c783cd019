"""What the IR tools refuse, far above any real kernel's needs."""

MAX_CHARACTERS = 1 << 22
MAX_DEPTH = 2000
MAX_NESTING = 100
"""Loops and conditions inside each other."""
MAX_LANES = 1 << 22
"""In one value."""
MAX_TOTAL_LANES = 1 << 26
"""In all the values of one program."""
MAX_ELEMENTS = 1 << 24
"""In one buffer, and in all that one trial generates."""
MAX_ITERATIONS = 1 << 28
"""Of all loops, in one run."""

"""The explorer: one HTML page on layouts, swizzles and descriptors.

The model supplies its data: `families` the instructions, and `accesses` the bank conflicts. Of the scripts, `state`,
`grid` and `addresses` are shared, `registers`, `banks` and `descriptors` are a lesson each, and `main` joins them.
"""

from hwsim.viz.explorer.page import explorer_page

__all__ = ["explorer_page"]

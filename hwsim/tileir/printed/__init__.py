"""The text that Halide prints: a .stmt file, or any statement or expression of one.

    text -> tokens -> syntax -> inference of the types that are not printed -> statements, expressions and runtime

Whatever has no value that a pipeline computes with is settled while the terms are built: structs, buffer descriptors
and closures. A closure's body takes the place of the call that runs it, so parallel tasks become loops and forks again.
"""

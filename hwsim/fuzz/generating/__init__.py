"""Drawing programs that have one right answer.

A tile is drawn from the top down. Its user asks for a shape, a dtype and a *bound*, and passes that demand on:

    the sum of 64 f16, which must be exact    needs   whole numbers up to 2048 / 64 = 32
    a product of two, up to 32                needs   whole numbers up to 5
    a load, up to 5                           gets    a buffer that is filled with such

With no bound, any bits will do, and loads get ties, subnormals and NaNs. So nothing that is drawn is thrown away.

| Module       | Draws                                                              |
| ------------ | ------------------------------------------------------------------ |
| `statements` | Programs: stores, atomics, loops and branches                      |
| `values`     | Tiles                                                              |
| `scaled`     | Dots with block scales                                             |
| `places`     | Pointers and windows, and the buffers that are just large enough   |
| `indices`    | Index arithmetic, whose range is known                             |
| `draft`      | Nothing. It is the program so far, and its scope                   |
"""

from hwsim.fuzz.generating.statements import draw_program

__all__ = ["draw_program"]

"""Running an addition as the fused multiply-add that ptxas makes of it (see `link.products`)."""

from __future__ import annotations

import numpy as np

from hwsim.errors import AssumedWarning
from hwsim.numerics.lanewise.approximate import division_factors
from hwsim.numerics.lanewise.table import element_of, operation_of
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.link.products import Choice, choices
from hwsim.ptx.link.program import Program, Register, Source, Step
from hwsim.ptx.machine.threads import Threads


def contract(program: Program) -> None:
    factors_of: dict[Step, list[Register]] = {}
    for choice in choices(program):
        product = choice.term.product
        if product not in factors_of:
            factors_of[product] = _keep_factors(program, product)
        _fuse(choice, factors_of[product])


def _keep_factors(program: Program, step: Step) -> list[Register]:
    """In registers of their own, since the kernel may reuse theirs before the addition."""
    factors = [program.new_register(step.writes[0].bits, f"a factor of {step.writes[0].name}") for _ in range(2)]
    multiply, form = step.run, operation_of(step.opcode).form

    def run(wave: CheckedWave, threads: Threads) -> None:
        a, b = (wave.read(source, threads) for source in step.data)
        for register, values in zip(
            factors, division_factors(form, a, b) if form.mnemonic == "div" else (a, b), strict=True
        ):
            wave.write(register, threads, values)
        multiply(wave, threads)

    step.run, step.writes = run, [*step.writes, *factors]
    return factors


def _fuse(choice: Choice, factors: list[Register]) -> None:
    product, step, index, is_negated = choice.term
    mnemonic, _, modifiers = step.opcode.partition(".")
    fma, add = operation_of(f"fma.rn.{modifiers}"), operation_of(step.opcode)
    multiply = operation_of(f"mul.{modifiers.replace('sat.', '').replace('.sat', '')}")
    format, count = element_of(add.form.types[0])
    signs = sum(1 << format.bits * (element + 1) - 1 for element in range(count))
    product_sign, addend_sign = signs if is_negated else 0, signs if (mnemonic, index) == ("sub", 0) else 0
    sources, spread = [*step.data, *map(Source, factors)], step.spread
    message = f"ptxas may or may not fuse {product.place} into it, and the bits differ. Write fma.rn, or mul.rn."

    def run(wave: CheckedWave, threads: Threads) -> None:
        *operands, a, b = (wave.read(source, threads) for source in sources)
        (result,) = fma.on_lanes(a ^ product_sign, b, operands[1 - index] ^ addend_sign)
        if not choice.is_sure:
            (rounded_twice,) = add.on_lanes(*operands)
            is_the_product = multiply.on_lanes(a, b)[0] | signs == operands[index] | signs
            if np.count_nonzero(is_the_product & (result != rounded_twice)):
                wave.setup.remark(step, AssumedWarning, message)
            result = result if choice.fuses else rounded_twice
        wave.write(step.writes[0], threads, result)

    if choice.fuses or not choice.is_sure:
        step.run, step.data = run, sources
        step.spread = spread and (lambda wave, threads, masks: spread(wave, threads, masks[:2]))

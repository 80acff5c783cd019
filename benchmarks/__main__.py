"""`python -m benchmarks [GROUP...]` prints a table, and exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys

from benchmarks import (
    amx_programs,
    blackwell,
    conversions,
    fuzzing,
    halide_ir,
    interpreter,
    kernels,
    live_tensors,
    matmul,
    misdiagnosis,
    opencl,
    ordinary,
    patterns,
    registers,
    tools,
)

GROUPS = {
    "gemm": matmul.against_blas,
    "amx": matmul.amx_against_blas,
    "trap": amx_programs.under_the_trap,
    "scaled": blackwell.scaled_against_blas,
    "awkward": matmul.awkward_values,
    "threads": matmul.thread_scaling,
    "instruction": matmul.against_mmasim,
    "startup": matmul.startup,
    "memory": matmul.peak_memory,
    "convert": conversions.against_ml_dtypes,
    "audit": conversions.full_audit,
    "fragment": registers.fragment_arithmetic,
    "layout": registers.layout_table,
    "ordinary": ordinary.against_scalar_c,
    "opencl": opencl.against_peers,
    "cores": ordinary.thread_scaling,
    "cold": ordinary.first_launch,
    "footprint": ordinary.peak_memory,
    "ptx": kernels.against_matmul,
    "interpreter": interpreter.against_tritons_interpreter,
    "tensors": live_tensors.launch_among_many,
    "waves": kernels.peak_memory,
    "why": kernels.story,
    "patterns": patterns.growth,
    "ir": halide_ir.against_numpy,
    "diagnose": tools.diagnosis,
    "misdiagnose": misdiagnosis.false_findings,
    "fuzz": fuzzing.campaigns,
    "cli": tools.queries,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; all by default")
    groups = parser.parse_args().groups or list(GROUPS)
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {', '.join(unknown)}; use {', '.join(GROUPS)}")

    print("| Work | Ratio | Target | Measured |\n| --- | --- | --- | --- |")
    all_met = True
    for ratio in (ratio for group in groups for ratio in GROUPS[group]()):
        target = "" if ratio.target is None else f"at {'least' if ratio.at_least else 'most'} {ratio.target:g}"
        target += "" if ratio.met else ", MISSED"
        print(f"| {ratio.work} | {ratio.value:.3g} | {target} | {ratio.detail} |", flush=True)
        all_met &= ratio.met
    return 0 if all_met else 1


sys.exit(main())

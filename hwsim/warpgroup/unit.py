"""`Warpgroup`: 128 threads that issue wgmma instructions on one shared memory."""

from __future__ import annotations

from collections import deque

from hwsim.accumulate.engine import ENGINES
from hwsim.errors import InvalidInput, LintWarning, check_choice, check_int, check_type, warn
from hwsim.isa import Instruction, instruction
from hwsim.numerics.arrays import ArrayLike
from hwsim.numerics.formats import TypeLike
from hwsim.warpgroup.fragmented import FragmentedArray
from hwsim.warpgroup.shared import SharedMemory
from hwsim.warpgroup.wgmma import Source, Wgmma


class Warpgroup:
    """The methods are the PTX instructions, as all four warps execute them together.

    A wgmma takes effect as it is issued, which is what a correctly ordered program sees on hardware.
    Missing fences and waits are not detected. `checks="off"` silences lint warnings.
    """

    def __init__(self, smem: SharedMemory, checks: str = "error", *, engine: str = "auto") -> None:
        self.smem = check_type("smem", smem, SharedMemory, "hwsim.warpgroup.SharedMemory()")
        self.checks = check_choice("checks", checks, ("error", "warn", "off"))
        self.engine = check_choice("engine", engine, ENGINES)
        self._uncommitted = 0
        self._groups: deque[int] = deque()

    @property
    def in_flight(self) -> int:
        """How many wgmmas no `wait` has covered yet."""
        return self._uncommitted + sum(self._groups)

    def accumulator(self, op: Instruction | str, c: ArrayLike | None = None) -> FragmentedArray:
        """Registers for the D of `op`, holding the (64, N) matrix `c`, or zeros."""
        op = _wgmma(op)
        return FragmentedArray.from_numpy(op.read_tile("c", 0 if c is None else c), op.layout("d"))

    def fragment(self, op: Instruction | str, a: ArrayLike, *, dtype: TypeLike = None) -> FragmentedArray:
        """Registers that hold one instruction's A: (64, K), or (64, K / 2) if it is sparse."""
        op = _wgmma(op)
        return FragmentedArray.from_numpy(op.read_tile("a", a, dtype), op.layout("a"))

    def mma(
        self,
        op: Instruction | str,
        acc: FragmentedArray,
        a: Source,
        b: Source,
        scale_d: bool = True,
        scale_a: int = 1,
        scale_b: int = 1,
        trans_a: bool | None = None,
        trans_b: bool | None = None,
        sp_meta: ArrayLike | None = None,
        sp_sel: int = 0,
    ) -> None:
        """`wgmma.mma_async`: `acc = (scale_a * A) @ (scale_b * B) + (acc if scale_d else 0)`.

        `a` and `b` are descriptors or their bits, and `a` may be a fragment. A descriptor is followed
        wherever it leads: a wrong one gives the wrong bits that hardware would.

        `trans_a` and `trans_b` mean MN-major. They default to the major of the descriptor's tile, else to
        K-major. `sp_meta` is each thread's register, or the nibbles from `op.compress`.
        """
        wgmma = Wgmma(_wgmma(op), self.smem)
        d = wgmma.run(acc, (a, b), scale_d, (scale_a, scale_b), (trans_a, trans_b), sp_meta, sp_sel, self.engine)
        for category, message in wgmma.remarks:
            if category is not LintWarning or self.checks != "off":
                warn(category, message)
        acc.take_over(d)
        self._uncommitted += 1

    def fence(self) -> None:
        """`wgmma.fence`: orders earlier register accesses before later wgmmas. It changes no value."""

    def fence_proxy_async(self) -> None:
        """`fence.proxy.async`: orders earlier stores to shared memory before later wgmmas. It changes no value."""

    def commit(self) -> None:
        """`wgmma.commit_group`: puts all uncommitted wgmmas in a new group, which counts even if empty."""
        self._groups.append(self._uncommitted)
        self._uncommitted = 0

    def wait(self, pending: int = 0) -> None:
        """`wgmma.wait_group`: completes all committed groups but the newest `pending`."""
        pending = check_int("pending", pending, 0)
        while len(self._groups) > pending:
            self._groups.popleft()


def _wgmma(op: Instruction | str) -> Instruction:
    op = op if isinstance(op, Instruction) else instruction(op)
    if op.unit != "wgmma":
        raise InvalidInput(f"{op} is run by one warp. A warpgroup takes wgmma.mma_async opcodes.")
    return op
